"""From a file's text cells to columns of numbers, dates and categories."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuml.data.encoding.cells import Kind
from gpuml.data.tables.cell_store import CellStore
from gpuml.data.tables.dates import UnreadDate, choose_format, looks_like_date, read_dates
from gpuml.data.tables.numbers import MISSING_WORDS, TRUTH
from gpuml.runtime.backend import HostArray
from gpuml.runtime.spill import page_out, spool

_NUMBERLIKE = re.compile(r"[^\w]*\d[\d.,' ]*([eE][-+]?\d+)?[^\w]*")
_FEW_VALUES = 16


def is_missing(cell: str | None) -> bool:
    return cell is None or cell.lower() in MISSING_WORDS


def looks_like_number(text: str) -> bool:
    is_numeral = _NUMBERLIKE.fullmatch(text) is not None and not looks_like_date(text)
    return is_numeral or text.lower() in ("true", "false", "inf", "-inf")


def mostly(is_so: Callable[[Any], bool], cells: list[Any]) -> bool:
    """Whether more than half are so. Usually half of them show it."""
    half = len(cells) // 2 + 1
    count = sum(map(is_so, cells[:half]))
    return count == half or (count > 0 and count + sum(map(is_so, cells[half:])) >= half)


def with_columns(frame: Any, columns: dict[int, Any], order: list[int]) -> Any:
    """Replace or add some columns. The rest stay one array: pandas is slow with thousands."""
    if not columns:
        return frame
    parts = [frame.drop(columns=list(columns), errors="ignore"), pd.DataFrame(columns, copy=False)]
    return pd.concat([part for part in parts if part.shape[1]], axis=1)[order]


class _Reading(NamedTuple):
    """A whole column as numbers with one decimal mark; infinite where that fails."""

    values: HostArray
    n_unread: int


_Reader = Callable[[range], Any]


class ColumnTyper:
    """Types a store's columns, and learns the file's decimal mark and date formats on the way.

    Every choice rests on the whole file, so the size of the store's batches changes nothing.
    """

    def __init__(
        self,
        store: CellStore,
        place: Callable[[int], str],
        decimal: str | None,
        usual_decimal: str | None,
        date_formats: list[str],
    ) -> None:
        self._store, self._place = store, place
        self._given_decimal, self.decimal = decimal, decimal or usual_decimal
        # Where commas separate, a cell with one is quoted, and says nothing of the others.
        self._commas_separate = store.dialect.separator == "," and not decimal
        if self._commas_separate and usual_decimal == ",":
            self.decimal = None
        self.date_formats = list(date_formats)
        self._spooled: list[HostArray] = []

    def batches(self, kinds: Mapping[int, Kind | None]) -> Iterator[Any]:
        """The columns at the given positions, each as the kind asked for or as what it holds."""
        found = {at: kind or self._likely_kind(at) for at, kind in kinds.items()}
        numeric = [at for at, kind in found.items() if kind == "number"]
        table, readings = self._try_numbers(numeric)
        readers: dict[int, _Reader] = {}
        for at, kind in found.items():
            if kind != "number":
                readers[at] = self._dates(at) if kind == "date" else partial(self._store.texts, at)
            elif len(readings[at]) > 1:
                readers[at] = self._numbers(at, readings[at], is_fixed=kinds[at] is not None)

        def frame(rows: range) -> Any:
            plain = pd.DataFrame(table[self._part(rows)], columns=numeric, copy=False)
            return with_columns(
                plain, {at: read(rows) for at, read in readers.items()}, list(kinds)
            )

        return map(frame, self._stretches())

    def _stretches(self) -> Iterator[range]:
        """The store's batches, for reading the numbers that wait in files."""
        for rows in self._store.batches():
            yield rows
            for table in self._spooled:
                page_out(table)

    def _likely_kind(self, at: int) -> Kind:
        """What most of a column's cells look like."""
        cells = [
            cell
            for cell in self._store.sample(self._store.start)[at]
            if cell and not is_missing(cell)
        ]
        cells = cells or [cell for cell in self._store.texts(at).categories if not is_missing(cell)]
        if mostly(looks_like_number, cells):
            return "number"
        return "date" if mostly(looks_like_date, cells) else "category"

    def _try_numbers(
        self, positions: list[int]
    ) -> tuple[HostArray, dict[int, dict[str, _Reading]]]:
        """The columns as plain numbers, and each under each decimal mark that it may have."""
        readings: dict[int, dict[str, _Reading]] = {at: {} for at in positions}

        def read(chosen: list[int], mark: str | None) -> HostArray:
            if not chosen:
                return np.empty((self._store.stop, 0))
            batches, n_unread = self._store.batches(), np.zeros(len(chosen), np.int64)

            def numbers(rows: range) -> HostArray:
                values = self._store.numbers(chosen, mark, rows)
                if (is_unread := np.isinf(values)).any():
                    n_unread[:] += is_unread.sum(axis=0)
                return values

            table = numbers(batches[0]) if len(batches) == 1 else spool(map(numbers, batches))
            self._spooled += [table] * (len(batches) > 1)
            for at, values, count in zip(chosen, np.asarray(table).T, n_unread, strict=True):
                readings[at][mark or "."] = _Reading(values, int(count))
            return table

        plain = read(positions, None)
        formatted = [at for at in positions if readings[at]["."].n_unread]
        read(formatted, TRUTH)
        for at in formatted:
            if readings[at][TRUTH].n_unread:
                del readings[at][TRUTH]
        formatted = [at for at in formatted if TRUTH not in readings[at]]
        for mark in ".,":
            read(formatted, mark)
        shows_commas = any([*_complete(readings[at])] == [","] for at in formatted)
        if (self.decimal == "," or shows_commas) and not self._commas_separate:
            read([at for at in positions if len(readings[at]) == 1], ",")  # 1.234 may be whole.
        fitting = [_complete(both) for both in readings.values() if "," in both]
        proven = {mark for complete in fitting if len(complete) == 1 for mark in complete}
        if proven and not self._given_decimal:
            self.decimal = proven.pop() if len(proven) == 1 else None
        return plain, readings

    def _numbers(self, at: int, readings: dict[str, _Reading], *, is_fixed: bool) -> _Reader:
        complete, store = _complete(readings), self._store
        if len(complete) == 2 and self.decimal not in complete:
            point, comma = (complete[mark].values for mark in ".,")
            if cell := self._first_cell(at, lambda part: np.abs(point[part] - comma[part]) > 0):
                raise ValueError(
                    f"in {self._place(at)}, {cell!r} could have decimals or thousands. "
                    "Give --decimal , or --decimal ."
                )
        if complete and TRUTH not in complete and len(signs := store.unit_signs(at)) > 1:
            raise ValueError(
                f"{self._place(at)} mixes amounts in {' and '.join(signs)}. Convert them."
            )
        if complete:
            values = complete.get(self.decimal or "", next(iter(complete.values()))).values
            return lambda rows: values[self._part(rows)]
        best = min(readings.values(), key=lambda reading: reading.n_unread).values
        cell = self._first_cell(at, lambda part: np.isinf(best[part])) or ""
        if not is_fixed and "inf" not in cell.lower():
            # A few recurring values such as 2, 3, 4 and "5 or more" are categories.
            texts = store.texts(at)
            recur = 1 not in np.bincount(texts.codes[np.isinf(best)])
            if recur and len(texts.categories) <= _FEW_VALUES:
                return partial(store.texts, at)
        raise self._unreadable(at, cell, "numbers", "--categorical" * (not is_fixed))

    def _part(self, rows: range) -> slice:
        return slice(rows.start - self._store.start, rows.stop - self._store.start)

    def _first_cell(self, at: int, is_sought: Callable[[slice], HostArray]) -> str | None:
        for rows in self._stretches():
            if (found := is_sought(self._part(rows))).any():
                return self._store.row(rows[found.argmax()])[at]
        return None

    def _dates(self, at: int) -> _Reader:
        def present(rows: range) -> Any:
            texts = self._store.texts(at, rows)
            return texts.remove_categories([cell for cell in texts.categories if is_missing(cell)])

        *earlier, last_rows = self._store.batches()
        last = present(last_rows)
        distinct = (list(texts.categories) for texts in chain(map(present, earlier), [last]))
        try:
            found, last_moments = choose_format(distinct, self.date_formats, self._place(at))
        except UnreadDate as error:
            options = "--date-format or --categorical"
            raise self._unreadable(at, error.args[0], "dates", options) from None
        if found:
            self.date_formats = list(dict.fromkeys([*self.date_formats, found]))

        def read(rows: range) -> HostArray:
            texts, nothing = (
                last if rows == last_rows else present(rows),
                np.datetime64("NaT", "us"),
            )
            if found is None or len(texts.categories) == 0:
                return np.full(len(texts), nothing)
            moments = last_moments if texts is last else read_dates(list(texts.categories), found)
            column: HostArray = np.append(moments.to_numpy(), nothing)[texts.codes]
            return column

        return read

    def _unreadable(self, at: int, cell: str, kind: str, option: str) -> ValueError:
        store = self._store
        places = (
            rows[i] - store.start
            for rows in store.batches()
            for i in np.flatnonzero(store.texts(at, rows) == cell)
        )
        return ValueError(
            f"{self._place(at)} holds {kind}, but data row {next(places) + 1} has {cell!r}. "
            f"Mend that cell, or give --missing {cell!r}{f', or {option}' * bool(option)}."
        )


def _complete(readings: dict[str, _Reading]) -> dict[str, _Reading]:
    return {mark: reading for mark, reading in readings.items() if not reading.n_unread}
