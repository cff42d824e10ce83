"""From a file's text cells to columns of numbers, dates and categories."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuml.data.encoding.cells import Kind
from gpuml.data.tables.delimited.cell_store import CellStore
from gpuml.data.tables.delimited.dates import UnreadDate, choose_format, looks_like_date, read_dates
from gpuml.data.tables.delimited.numbers import (
    BOOLEAN,
    NULLS,
    is_missing,
    looks_like_number,
    unit_of,
)
from gpuml.data.tables.options import CURRENCY, ReadOptions, TableLayout
from gpuml.data.tables.table_file import with_columns
from gpuml.runtime.backend import HostArray
from gpuml.runtime.spill import page_out, spool

_FEW_VALUES = 16
_ROWS_IN_CACHE = 1024
_MAYBE_THOUSANDS = re.compile(r"[-+]?(0|[1-9]\d{0,2}(\.\d{3})?)")
_FRACTION = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")


def mostly(is_so: Callable[[Any], bool], cells: list[Any]) -> bool:
    """Whether more than half are so. Usually half of them show it."""
    half = len(cells) // 2 + 1
    count = sum(map(is_so, cells[:half]))
    return count == half or (count > 0 and count + sum(map(is_so, cells[half:])) >= half)


class _Parse(NamedTuple):
    """A whole column as numbers with one decimal mark; infinite where that fails."""

    values: HostArray
    n_unread: int
    has_fractions: bool


_Reader = Callable[[range], Any]


class ColumnTyper:
    """Types a store's columns, and learns the file's decimal mark and date formats on the way.

    Every choice rests on the whole file, so the size of the store's batches changes nothing.
    """

    def __init__(
        self,
        store: CellStore,
        place: Callable[[int], str],
        options: ReadOptions,
        trained: TableLayout,
    ) -> None:
        self._store, self._place = store, place
        self._given_decimal, self.decimal = options.decimal, options.decimal or trained.decimal
        # Where commas separate, a cell with one is quoted, and says nothing of the others.
        self._commas_separate = store.dialect.separator == "," and not options.decimal
        if self._commas_separate and self.decimal == ",":
            self.decimal = None
        self.date_formats = [options.date_format] if options.date_format else trained.date_formats
        self.first_year = options.first_year or trained.first_year
        self.has_fractions = trained.has_fractions or any(
            _FRACTION.fullmatch(cell) and not _MAYBE_THOUSANDS.fullmatch(cell)
            for cell in chain.from_iterable(store.sample(store.start))
            if cell and "." in cell
        )
        self.units: dict[int, str] = {}
        self._spilled: list[HostArray] = []

    def batches(self, kinds: Mapping[int, Kind | None]) -> Iterator[Any]:
        """The columns at the given positions, each as the kind asked for or as what it holds."""
        found = {at: kind or self._likely_kind(at) for at, kind in kinds.items()}
        numeric = [at for at, kind in found.items() if kind == "number"]
        table, parses = self._try_numbers(numeric)
        readers: dict[int, _Reader] = {}
        for at, kind in found.items():
            if kind == "date":
                readers[at] = self._dates(at)
            elif kind == "category":
                readers[at] = partial(self._store.texts if kinds[at] else self._non_null, at)
            elif len(parses[at]) > 1:
                readers[at] = self._numbers(at, parses[at], is_fixed=kinds[at] is not None)

        def frame(rows: range) -> Any:
            plain = pd.DataFrame(table[self._part(rows)], columns=numeric, copy=False)
            return with_columns(
                plain, {at: read(rows) for at, read in readers.items()}, list(kinds)
            )

        return map(frame, self._paged_batches())

    def _paged_batches(self) -> Iterator[range]:
        """The store's batches, for reading numbers that were spilled to disk."""
        for rows in self._store.batches():
            yield rows
            for table in self._spilled:
                page_out(table)

    def _non_null(self, at: int, rows: range) -> Any:
        texts = self._store.texts(at, rows)
        return texts.remove_categories([null for null in NULLS if null in texts.categories])

    def _sample(self, at: int) -> list[str]:
        """Some of a column's cells that are not missing."""
        sample = self._store.sample(self._store.start)[at]
        cells = [cell for cell in sample if cell and not is_missing(cell)]
        return cells or [cell for cell in self._store.texts(at).categories if not is_missing(cell)]

    def _likely_kind(self, at: int) -> Kind:
        """What most of a column's cells look like."""
        cells = self._sample(at)
        if mostly(looks_like_number, cells) or (
            cells and all(map(unit_of, cells)) and self._unit(at)
        ):
            return "number"
        return "date" if mostly(looks_like_date, cells) else "category"

    def _unit(self, at: int) -> str:
        """A column's currency, or the word that follows every one of its numbers, or "". A word
        after only some may be a factor, as in 900 and 1.2k."""
        affixes = self._store.affixes(at)
        currencies = sorted(filter(CURRENCY.fullmatch, affixes))
        currencies += ["bare numbers"] * ({"%", ""} <= affixes)  # Is 0.2 meant as 20%?
        if len(currencies) > 1:
            raise ValueError(
                f"{self._place(at)} mixes amounts in {' and '.join(currencies)}. Convert them."
            )
        if currencies:
            return currencies[0]
        return (len(affixes) == 1 and unit_of(self._sample(at)[0])) or ""

    def _try_numbers(self, positions: list[int]) -> tuple[HostArray, dict[int, dict[str, _Parse]]]:
        """The columns as plain numbers, and each under each decimal mark that it may have."""
        parses: dict[int, dict[str, _Parse]] = {at: {} for at in positions}

        def read(chosen: list[int], notation: str) -> None:
            for unit in {self.units.get(at, "") for at in chosen}:
                group = [at for at in chosen if self.units.get(at, "") == unit]
                for at, parse in zip(group, self._parse(group, notation, unit)[1], strict=True):
                    parses[at][notation] = parse

        table, plain = self._parse(positions, None, "")
        for at, parse in zip(positions, plain, strict=True):
            parses[at]["."] = parse
        formatted = [at for at in positions if parses[at]["."].n_unread]
        read(formatted, BOOLEAN)
        for at in formatted:
            if parses[at][BOOLEAN].n_unread:
                del parses[at][BOOLEAN]
        formatted = [at for at in formatted if BOOLEAN not in parses[at]]
        self.units |= {at: self._unit(at) for at in formatted}
        for mark in ".,":
            read(formatted, mark)
        shows_commas = any([*_complete(parses[at])] == [","] for at in formatted)
        if (self.decimal == "," or shows_commas) and not self._commas_separate:
            read([at for at in positions if len(parses[at]) == 1], ",")  # 1.234 may be whole.
        fitting = [_complete(both) for both in parses.values() if "," in both]
        proven = {mark for complete in fitting if len(complete) == 1 for mark in complete}
        if proven and not self._given_decimal:
            self.decimal = proven.pop() if len(proven) == 1 else None
        if not (self.decimal or self.has_fractions):
            sample = self._store.sample(self._store.start)
            self._settle_points(
                [
                    at
                    for at, parse in zip(positions, plain, strict=True)
                    if not parse.n_unread
                    and (parse.has_fractions or "." in "".join(filter(None, sample[at])))
                ]
            )
        return table, parses

    def _parse(
        self, positions: list[int], notation: str | None, unit: str
    ) -> tuple[HostArray, list[_Parse]]:
        """Some columns as one table of numbers, which is spilled to disk if there are batches."""
        if not positions:
            return np.empty((self._store.stop, 0)), []
        n_unread, has_fractions = np.zeros(len(positions), int), np.zeros(len(positions), bool)

        def numbers(rows: range) -> HostArray:
            values = self._store.numbers(positions, notation, rows, unit)
            if (is_unread := np.isinf(values)).any():
                n_unread[:] += is_unread.sum(axis=0)
            for first in range(0, 0 if self.has_fractions else len(values), _ROWS_IN_CACHE):
                part = values[first : first + _ROWS_IN_CACHE]
                has_fractions[:] |= (part > np.floor(part)).any(axis=0)
            return values

        batches = self._store.batches()
        table = numbers(batches[0]) if len(batches) == 1 else spool(map(numbers, batches))
        self._spilled += [table] * (len(batches) > 1)
        return table, list(map(_Parse, np.asarray(table).T, n_unread, has_fractions))

    def _settle_points(self, positions: list[int]) -> None:
        """Refuse if the points in these columns could all group thousands, and there is a sign
        that they do: semicolons, or 1.200 beside 950, which no one format for fractions gives."""
        doubtful = []
        for at in positions:
            cells = [cell for cell in self._store.texts(at).categories if not is_missing(cell)]
            if not all(map(_MAYBE_THOUSANDS.fullmatch, cells)):
                break
            grouped, bare = [c for c in cells if "." in c], {c for c in cells if "." not in c}
            is_mixed = bare - {"0"} and any(cell.endswith("0") for cell in grouped)
            doubtful += [(at, grouped[0])] * bool(is_mixed or self._store.dialect.separator == ";")
        else:
            if doubtful:
                raise self._ambiguous(*doubtful[0])
        self.has_fractions = bool(positions)

    def _ambiguous(self, at: int, cell: str) -> ValueError:
        return ValueError(
            f"in {self._place(at)}, {cell!r} could have decimals or thousands. "
            "Give --decimal , or --decimal ."
        )

    def _numbers(self, at: int, parses: dict[str, _Parse], *, is_fixed: bool) -> _Reader:
        complete, store = _complete(parses), self._store
        if len(complete) == 2 and self.decimal not in complete:
            point, comma = (complete[mark].values for mark in ".,")
            if cell := self._first_cell(at, lambda part: np.abs(point[part] - comma[part]) > 0):
                raise self._ambiguous(at, cell)
        if complete:
            values = complete.get(self.decimal or "", next(iter(complete.values()))).values
            return lambda rows: values[self._part(rows)]
        best = min(parses.values(), key=lambda parse: parse.n_unread).values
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
        for rows in self._paged_batches():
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
            found, last_times = choose_format(
                distinct, self.date_formats, self.first_year, self._place(at)
            )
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
            times = (
                last_times
                if texts is last
                else read_dates(list(texts.categories), found, self.first_year)
            )
            column: HostArray = np.append(times.to_numpy(), nothing)[texts.codes]
            return column

        return read

    def _unreadable(self, at: int, cell: str, kind: str, option: str) -> ValueError:
        store = self._store
        places = (
            rows[i] - store.start
            for rows in store.batches()
            for i in np.flatnonzero(store.texts(at, rows) == cell)
        )
        row = next(places) + 1
        mend = "Mend that cell" + " (or remove the row, if it gives units)" * (row == 1)
        return ValueError(
            f"{self._place(at)} holds {kind}, but data row {row} has {cell!r}. "
            f"{mend}, or give --missing {cell!r}{f', or {option}' * bool(option)}."
        )


def _complete(parses: dict[str, _Parse]) -> dict[str, _Parse]:
    return {mark: parse for mark, parse in parses.items() if not parse.n_unread}
