"""An open file of delimited text: its header, its rows and their columns."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpuml.data.encoding.cells import Kind
from gpuml.data.encoding.columns import Columns
from gpuml.data.tables.delimited.cell_store import CellStore, open_cells
from gpuml.data.tables.delimited.column_types import ColumnTyper, mostly
from gpuml.data.tables.delimited.dates import looks_like_date
from gpuml.data.tables.delimited.dialect import find_dialect, table_text
from gpuml.data.tables.delimited.numbers import is_missing, looks_like_number
from gpuml.data.tables.options import ReadOptions, TableLayout
from gpuml.data.tables.table_file import TableFile

_TOTAL = re.compile(r"((grand|sub) ?)?(total[es]?|sum(me)?|gesamt):?", re.IGNORECASE)
_AVERAGE = re.compile(r"(average|avg\.?|mean|mittelwert|durchschnitt|moyenne):?", re.IGNORECASE)
_SUBTOTAL = re.compile(r"(sub|.+ )total:?", re.IGNORECASE)


class DelimitedFile(TableFile):
    def __init__(
        self,
        store: CellStore,
        options: ReadOptions,
        columns: Columns | None,
        layout: TableLayout,
        *,
        must_keep_rows: bool,
    ) -> None:
        self._store, self._options, self.width = store, options, store.width
        self.notes = []
        if not must_keep_rows:
            self._drop_summaries()
        elif store.n_empty_last_rows:
            self.notes.append(f"Left out {store.n_empty_last_rows} empty row(s) below the table.")
        is_named = store.dialect.has_row_names or options.header
        if is_named is None:
            is_named = _has_header(store) if columns is None else _has_header_for(store, columns)
            self._refuse_doubtful_start(is_named, must_keep_rows=must_keep_rows)
        self.names, store.start = (store.first_row, 1) if is_named else (None, 0)
        if store.stop <= store.start:
            raise ValueError("it has a header but no rows. If that line is data, give --no-header.")
        if is_named and (
            repeats := [row for row in store.repeats_of_first_row if store.row(row) == store.row(0)]
        ):
            raise ValueError(f"data row {repeats[0]} repeats the header. Remove such rows.")
        self._typer = ColumnTyper(store, self.place, options, layout)
        self.units = self._typer.units

    def batches(self, kinds: Mapping[int, Kind | None]) -> Iterator[Any]:
        return self._typer.batches(kinds)

    def texts(self, position: int) -> Any:
        """A column's cells as they were written, in a Categorical."""
        return self._store.texts(position)

    def is_blank(self, position: int) -> bool:
        batches = (self._store.texts(position, rows) for rows in self._store.batches())
        return not self._store.first_row[position] and all(texts.isna().all() for texts in batches)

    def conventions(self) -> dict[str, Any]:
        return {
            "decimal": self._typer.decimal,
            "date_formats": self._typer.date_formats,
            "first_year": self._typer.first_year,
            "has_fractions": self._typer.has_fractions,
            "missing": list(self._options.missing),
        }

    def _refuse_doubtful_start(self, is_named: bool, *, must_keep_rows: bool) -> None:
        store, (separator, width, skipped, _) = self._store, self._store.dialect
        n_unnamed = store.first_row[1:-1].count("")
        n_unnamed += not store.first_row[-1] and not self.is_blank(width - 1)
        if is_named and n_unnamed * 3 >= width:
            raise ValueError(
                "many column names are empty. If the real header is the next line, give "
                f"--skip-rows {len(skipped) + 1}; otherwise give --header."
            )
        could_be_rows = any(line.count(separator) == width - 1 > 0 for line in skipped)
        if must_keep_rows and could_be_rows and not is_named and self._options.skip_rows is None:
            raise ValueError(
                f"its first line could be a title or a row. Give --skip-rows {len(skipped)} or "
                "--skip-rows 0."
            )

    def _drop_summaries(self) -> None:
        """Rows of totals and averages at the end, in any order."""
        store, labels = self._store, list[tuple[int, str]]()
        while store.stop - len(labels) > 3 and (label := self._summary_label(len(labels))):
            labels.append(label)
        n_data = store.stop - len(labels)
        while labels and not self._summarises(n_data, *labels[-1]):
            n_data, labels = n_data + 1, labels[:-1]
        store.stop = n_data
        self.notes += [f"Left out the last row, which starts with {text!r}." for _, text in labels]

    def _summary_label(self, n_below: int) -> tuple[int, str] | None:
        """The place and the text of a row's first cell, if that is such a word and stands once."""
        row = self._store.row(self._store.stop - 1 - n_below)
        at = next((at for at, cell in enumerate(row) if cell), 0)
        text = row[at] or ""
        is_word = _TOTAL.fullmatch(text) or _AVERAGE.fullmatch(text)
        return (at, text) if is_word and np.sum(self._store.texts(at) == text) == 1 else None

    def _summarises(self, index: int, at: int, text: str) -> bool:
        """Whether a row sums up those above it. Total is also a company, and Average a rating."""
        store, row, is_total = self._store, self._store.row(index), _TOTAL.fullmatch(text)
        if subtotal := next(
            filter(_SUBTOTAL.fullmatch, store.texts(at, range(index)).categories), 0
        ):
            raise ValueError(f"it has rows of subtotals, such as {subtotal!r}. Remove them.")
        tables = [store.numbers(list(range(self.width)), mark, range(index + 1)) for mark in ".,"]
        values = np.ma.masked_invalid(np.hstack(tables))
        expected = values[:-1].sum(axis=0) if is_total else values[:-1].mean(axis=0)
        is_close = np.isclose(
            values[-1].filled(0), expected.filled(0), 0.01, 0.005 * (not is_total)
        )
        agrees = is_close[values[-1].filled(0) != 0]
        if is_total:
            return " " in text or not all(row) or agrees.any() or not len(agrees)
        # An ordinary cell is often near its column's mean, so one is not enough.
        return bool(len(agrees) and 2 * agrees.sum() > len(agrees))


@contextmanager
def open_delimited(
    opening: list[str],
    rest: Iterator[str],
    options: ReadOptions,
    columns: Columns | None,
    layout: TableLayout,
    batch_cells: int | None,
) -> Iterator[DelimitedFile]:
    """`batch_cells` is given for prediction, where every row needs an output."""
    dialect, footer = find_dialect(opening, options, columns), list[str]()
    text = table_text(opening, rest, dialect, footer)
    with open_cells(text, dialect, options, batch_cells) as store:
        file = DelimitedFile(store, options, columns, layout, must_keep_rows=bool(batch_cells))
        above = dialect.skipped if options.skip_rows is None else []
        for side, lines in (("above", above), ("below", footer)):
            if remarks := [line.strip() for line in lines if line.strip()]:
                file.notes.append(
                    f"Skipped {len(remarks)} line(s) {side} the table, from {remarks[0][:60]!r}."
                )
        yield file


def _has_header(store: CellStore) -> bool:
    """It is a header if it has words above numbers. In a table of text alone, it is data if its
    values recur in their columns."""
    if _counts_columns(store):
        return True
    if "?" in store.first_row:
        return False
    if store.stop == 1:
        return not any(map(_is_quantity, store.first_row))
    # Files joined end to end repeat their header a few times.
    n_repeats = len(store.repeats_of_first_row)
    n_repeats *= 10 * n_repeats < store.stop
    above_numbers, recurs, stands_out = [], [], False
    for at, (cell, below) in enumerate(zip(store.row(0), store.sample(1), strict=True)):
        values = [text for text in below if not is_missing(text)]
        if is_missing(cell) or not values:
            continue
        if mostly(_is_quantity, values):
            above_numbers.append(_is_quantity(cell) or values.count(cell) > n_repeats)
            continue
        recurs.append(values.count(cell) > n_repeats)
        if 5 * len(set(values)) <= len(values) and not (stands_out or any(recurs)):
            stands_out = np.count_nonzero(store.texts(at) == cell) == 1
    signs_of_data = above_numbers or recurs
    if not any(signs_of_data) or (above_numbers and 2 * sum(above_numbers) <= len(above_numbers)):
        return bool(signs_of_data)
    # Years or wavelengths as names look like data, but for the name over a column of labels.
    may_be_names = stands_out and not any(recurs)
    if all(above_numbers) and 2 * sum(signs_of_data) >= len(signs_of_data) and not may_be_names:
        return False
    raise ValueError(
        "its first row could be names or data, as only some of its cells are like those below. "
        "Give --header or --no-header."
    )


def _has_header_for(store: CellStore, columns: Columns) -> bool:
    """As `_has_header`, with the help of what a model knows, so that even one row is enough."""
    first = {cell.casefold() for cell in store.first_row}
    names = {name.casefold() for name in columns.names or ()}
    known = {str(value).casefold() for values in columns.categories.values() for value in values}
    n_named = len(first & names - known)
    has_quantities = any(map(_is_quantity, store.first_row))
    if 2 * n_named > len(names) or (n_named and not has_quantities):
        return True
    if has_quantities:
        return _counts_columns(store)
    return not first & known and not all(map(is_missing, store.row(0)))


def _counts_columns(store: CellStore) -> bool:
    """pandas writes 0, 1, 2 and so on for columns without names, perhaps after an index."""
    has_index = store.first_row[0] == ""
    counted = [cell for cell in store.first_row[has_index:] if looks_like_number(cell)]
    if len(counted) < 2 or counted != [str(number) for number in range(len(counted))]:
        return False
    below = store.sample(1)[has_index : has_index + len(counted)]
    are_fractions = all(any("." in (cell or "") for cell in column) for column in below)
    return has_index or len(counted) > 3 or are_fractions


def _is_quantity(cell: str | None) -> bool:
    return looks_like_number(cell or "") or looks_like_date(cell or "")
