"""An open table file of either format, whose columns are typed when they are asked for."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pandas.api.types import is_hashable

from gpuml.data.encoding.cells import Kind, is_plain_number, numbers
from gpuml.data.encoding.columns import Columns
from gpuml.data.row_numbers import counting_rows_from
from gpuml.data.tables.cell_store import CellStore, open_cells
from gpuml.data.tables.column_types import ColumnTyper, with_columns
from gpuml.data.tables.header import has_header, has_header_for
from gpuml.data.tables.options import PARQUET_SUFFIXES, ReadOptions, TableLayout

_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum):?", re.IGNORECASE)


class Sheet:
    is_text = False
    names: list[str] | None
    width: int
    notes: list[str]
    """What was left out, for the user to see."""

    def batches(self, kinds: Mapping[int, Kind | None]) -> Iterator[Any]:
        """DataFrames of the columns at some positions, which label them, for one stretch of rows
        after another."""
        raise NotImplementedError

    def columns(self, kinds: Mapping[int, Kind | None]) -> Any:
        """Whole columns, of a sheet that was opened without `batch_cells`."""
        (whole,) = self.batches(kinds)
        return whole

    def spelled(self, position: int) -> Any:
        """A column's cells as they were written, in a Categorical. Only for a file of text."""
        raise NotImplementedError

    def is_blank(self, position: int) -> bool:
        """Whether a column has no name and no values, as when lines end in a separator."""
        return False

    def conventions(self) -> dict[str, Any]:
        """The fields of TableLayout that reading has settled."""
        return {}

    def place(self, position: int) -> str:
        return f"column {repr(self.names[position]) if self.names else position}"


class _TextSheet(Sheet):
    is_text = True

    def __init__(
        self,
        store: CellStore,
        options: ReadOptions,
        columns: Columns | None,
        layout: TableLayout,
        with_target: bool,
    ) -> None:
        self._store, self._options, self.width = store, options, store.width
        captions = [line.strip() for line in store.dialect.skipped if line.strip()]
        self.notes = []
        if captions and options.skip_rows is None:
            self.notes.append(
                f"Skipped {len(captions)} line(s) above the table, from {captions[0][:60]!r}."
            )
        if columns is None or with_target:
            self._drop_total()
        elif store.n_empty_last_rows:
            self.notes.append(f"Left out {store.n_empty_last_rows} empty row(s) below the table.")
        is_named = options.header
        if is_named is None:
            is_named = has_header(store) if columns is None else has_header_for(store, columns)
            self._refuse_doubtful_start(is_named, must_keep_rows=not with_target)
        self.names, store.start = (store.first_row, 1) if is_named else (None, 0)
        if store.stop <= store.start:
            raise ValueError("it has a header but no rows. If that line is data, give --no-header.")
        if is_named and (
            repeats := [row for row in store.repeats_of_first_row if store.row(row) == store.row(0)]
        ):
            raise ValueError(f"data row {repeats[0]} repeats the header. Remove such rows.")
        formats = [options.date_format] if options.date_format else layout.date_formats
        self._typer = ColumnTyper(store, self.place, options.decimal, layout.decimal, formats)

    def batches(self, kinds: Mapping[int, Kind | None]) -> Iterator[Any]:
        return self._typer.batches(kinds)

    def spelled(self, position: int) -> Any:
        return self._store.texts(position)

    def is_blank(self, position: int) -> bool:
        batches = self._store.texts_in_batches(position)
        return not self._store.first_row[position] and all(texts.isna().all() for texts in batches)

    def conventions(self) -> dict[str, Any]:
        return {
            "decimal": self._typer.decimal,
            "date_formats": self._typer.date_formats,
            "missing": list(self._options.missing),
        }

    def _refuse_doubtful_start(self, is_named: bool, *, must_keep_rows: bool) -> None:
        store, (separator, width, skipped) = self._store, self._store.dialect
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

    def _drop_total(self) -> None:
        store = self._store
        last = store.row(store.stop - 1)
        at = next((at for at, cell in enumerate(last) if cell), 0)
        is_total = _TOTAL.fullmatch(last[at] or "") and store.stop > 3
        if is_total and np.count_nonzero(store.texts(at) == last[at]) == 1:
            store.stop -= 1
            self.notes.append(f"Left out the last row, which starts with {last[at]!r}.")


class _ParquetSheet(Sheet):
    def __init__(self, path: Path, options: ReadOptions, batch_cells: int | None) -> None:
        from gpuml.data.tables.parquet import parquet_frames

        self._options, self._frames = options, partial(parquet_frames, path, batch_cells)
        with closing(self._frames()) as frames:
            self.names = list(next(frames).columns)
            self._whole = None if batch_cells else next(frames)
        self.width, self.notes = len(self.names), []

    def batches(self, kinds: Mapping[int, Kind | None]) -> Iterator[Any]:
        if self._whole is not None:
            yield self._typed(self._whole, kinds)
            return
        n_rows = 0
        for frame in islice(self._frames(), 1, None):
            with counting_rows_from(n_rows):
                typed = self._typed(frame, kinds)
            yield typed
            n_rows += len(frame)

    def conventions(self) -> dict[str, Any]:
        return {"missing": list(self._options.missing)}

    def _typed(self, frame: Any, kinds: Mapping[int, Kind | None]) -> Any:
        typed = frame.set_axis(range(self.width), axis=1)[list(kinds)]
        marks, changed = self._options.missing_marks, {}
        for at, dtype in typed.dtypes.items():
            if is_plain_number(dtype) and kinds[at] != "category" and not self._options.missing:
                continue
            first = typed[at].dropna().head(1) if dtype.kind == "O" else ()
            if any(isinstance(cell, bytes) or not is_hashable(cell) for cell in first):
                raise ValueError(f"{self.place(at)} holds lists or binary data. Leave it out.")
            changed[at] = _without_marks(typed[at], marks)
            if kinds[at] == "number":
                changed[at] = numbers(changed[at], self.place(at))
            elif kinds[at] == "category":
                changed[at] = changed[at].astype("category")
        return with_columns(typed, changed, list(kinds))


def _without_marks(column: Any, marks: set[Any]) -> Any:
    if column.dtype.kind in "iuf":
        marks = {mark for mark in marks if not isinstance(mark, str)}
    if not marks or not (is_marked := column.isin(np.array(list(marks), object))).any():
        return column
    # As floats, large whole numbers would be rounded.
    return (column.convert_dtypes() if column.dtype.kind in "iu" else column).mask(is_marked)


@contextmanager
def open_sheet(
    path: str | os.PathLike[str],
    options: ReadOptions,
    columns: Columns | None = None,
    layout: TableLayout | None = None,
    *,
    with_target: bool = True,
    batch_cells: int | None = None,
) -> Iterator[Sheet]:
    """Open a table, for training or for a model with `columns`, to be read whole or about
    `batch_cells` at a time. Errors in the block name it."""
    file, layout = Path(path), layout or TableLayout(1, [], None, None)
    options = replace(options, missing=(*options.missing, *layout.missing))
    file.stat()
    try:
        if file.suffix.lower() in PARQUET_SUFFIXES:
            yield _with_distinct_names(_ParquetSheet(file, options, batch_cells))
            return
        with open_cells(file, options, columns, batch_cells) as store:
            yield _with_distinct_names(_TextSheet(store, options, columns, layout, with_target))
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    finally:  # Arrow would keep the file's memory for itself, where training cannot use it.
        pa.default_memory_pool().release_unused()


def _with_distinct_names(sheet: Sheet) -> Sheet:
    if repeated := [name for name, n in Counter(sheet.names or ()).items() if name and n > 1]:
        raise ValueError(
            f"several columns are named {repeated[0]!r}. Rename one or, if the first "
            "row is not the header, give --skip-rows or --no-header."
        )
    return sheet
