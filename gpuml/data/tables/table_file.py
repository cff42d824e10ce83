"""An open table file of any format, whose columns are typed when they are asked for."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable

from gpuml.data.encoding.cells import Kind, is_plain_number, numbers
from gpuml.data.row_numbers import counting_rows_from
from gpuml.data.tables.options import ReadOptions


class TableFile:
    names: list[str] | None
    width: int
    default_target = -1
    has_hidden_index = False
    units: dict[int, str]
    """By position, what was dropped from the numbers of the columns that have been read."""
    notes: list[str]
    """What was left out, for the user to see."""

    def batches(self, kinds: Mapping[int, Kind | None]) -> Iterator[Any]:
        """DataFrames of the columns at some positions, which label them, for one batch of rows
        after another."""
        raise NotImplementedError

    def columns(self, kinds: Mapping[int, Kind | None]) -> Any:
        """Whole columns, of a file that was opened without `batch_cells`."""
        (whole,) = self.batches(kinds)
        return whole

    def is_blank(self, position: int) -> bool:
        """Whether a column has no name and no values, as when lines end in a separator."""
        return False

    def conventions(self) -> dict[str, Any]:
        """The fields of TableLayout that reading has settled."""
        return {}

    def place(self, position: int) -> str:
        return f"column {repr(self.names[position]) if self.names else position}"


class FrameFile(TableFile):
    """A file that states its own types. `frames` gives a DataFrame of no rows and then the rows,
    in one DataFrame if `is_whole`."""

    def __init__(
        self, frames: Callable[[], Generator[Any, None, None]], options: ReadOptions, is_whole: bool
    ) -> None:
        self._options, self._frames = options, frames
        with closing(frames()) as first:
            empty = next(first)
            self.names, self.has_hidden_index = list(empty.columns), "has_index" in empty.attrs
            self._whole = next(first) if is_whole else None
        self.width, self.notes, self.units = len(self.names), [], {}

    def batches(self, kinds: Mapping[int, Kind | None]) -> Iterator[Any]:
        n_rows = 0
        for frame in islice(self._frames(), 1, None) if self._whole is None else [self._whole]:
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
                raise ValueError(
                    f"{self.place(at)} holds lists or binary data. Leave it out with --drop."
                )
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


def with_columns(frame: Any, columns: dict[int, Any], order: list[int]) -> Any:
    """Replace or add some columns. The rest stay one array: pandas is slow with thousands."""
    if not columns:
        return frame
    parts = [frame.drop(columns=list(columns), errors="ignore"), pd.DataFrame(columns, copy=False)]
    return pd.concat([part for part in parts if part.shape[1]], axis=1)[order]
