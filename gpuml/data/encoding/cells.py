"""One column's cells as numbers. A column is a pandas Series, or a NumPy or CuPy vector."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from gpuml.data.row_numbers import row_number
from gpuml.data.validation import is_frame, numbers_from_cells
from gpuml.runtime.backend import Array

Kind = Literal["number", "category", "date"]

_NUMBER_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")
_DATE_OBJECTS = ("datetime64", "datetime", "date")
_WHOLE = re.compile(r"\s*([-+]?[0-9]{1,300})(\.0*)?\s*")


def column_of(table: Any, index: int) -> Any:
    return table.iloc[:, index] if is_frame(table) else table[:, index]


def each_column(table: Any) -> Iterator[Any]:
    """Several times faster than `column_of` for each, on a DataFrame."""
    if is_frame(table):
        return (column for _, column in table.items())
    return (table[:, index] for index in range(table.shape[1]))


def is_plain_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def fits_float32(dtype: Any) -> bool:
    return is_plain_number(dtype) and np.can_cast(dtype, np.float32)


def kind_of(column: Any) -> Kind:
    if is_plain_number(column.dtype):
        return "number"
    import pandas as pd

    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if column.dtype.kind in "biufm":
        return "number"
    if isinstance(column, np.ndarray) and column.dtype.kind in "US":
        # In an array of text, a column of numerals has no other way to be numbers.
        with suppress(ValueError):
            column.astype(np.float64)
            return "number"
    inferred = "datetime64" if column.dtype.kind == "M" else pd.api.types.infer_dtype(column)
    if inferred in _DATE_OBJECTS:
        return "date"
    return "number" if inferred in _NUMBER_OBJECTS else "category"


def numbers(column: Any, place: str) -> Array:
    if is_plain_number(column.dtype):
        return column.to_numpy() if hasattr(column, "to_numpy") else column
    import pandas as pd

    if column.dtype.kind == "m":
        return pd.Series(column).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    return numbers_from_cells(column, place)


def seconds(column: Any, place: str) -> Array:
    """Seconds since 1970. Text must be ISO 8601; numbers are taken to be seconds already."""
    if is_plain_number(column.dtype):
        return numbers(column, place)
    import pandas as pd

    series = pd.Series(column, dtype=object if str(column.dtype) == "category" else None)
    times = pd.to_datetime(series, utc=True, format="ISO8601", errors="coerce")
    unread = (times.isna() & series.notna()).to_numpy()
    if unread.any():
        row = int(unread.argmax())
        raise ValueError(
            f"{place} must hold dates, but row {row_number(row)} holds {series.iloc[row]!r}. "
            "Give dates as datetimes, or as ISO 8601 text such as 2024-01-31."
        )
    microseconds = times.dt.tz_localize(None).to_numpy("datetime64[us]")
    return (microseconds - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def parse_scalar(value: Any) -> Any:
    """The number or truth value that a cell spells, or else the cell. Whole numbers, which may be
    long identifiers, are not rounded."""
    if whole := _WHOLE.fullmatch(str(value)):
        return int(whole[1])
    try:
        return float({"true": 1, "false": 0}.get(str(value).lower(), value))
    except (TypeError, ValueError):
        return value
