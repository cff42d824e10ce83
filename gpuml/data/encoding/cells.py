"""One column's cells as numbers. A column is a pandas Series, or a NumPy or CuPy vector."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from gpuml.data.row_numbers import row_number
from gpuml.data.validation import is_frame, numbers_from_cells
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, HostArray, namespace_of, to_host

Kind = Literal["number", "category", "date"]

_NUMBER_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")
_KEPT_TYPES = (str, int, float, bytes, np.number, np.bool_)
_DATE_OBJECTS = ("datetime64", "datetime", "date")
_WHOLE = re.compile(r"\s*([-+]?[0-9]{1,300})(\.0*)?\s*")


class CellTypeError(ValueError, TypeError):
    """A cell holds a list or the like. scikit-learn's conventions want a TypeError for it."""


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

    series = pd.Series(column)
    moments = pd.to_datetime(series, utc=True, format="ISO8601", errors="coerce")
    unread = (moments.isna() & series.notna()).to_numpy()
    if unread.any():
        row = int(unread.argmax())
        raise ValueError(
            f"{place} must hold dates, but row {row_number(row)} holds {series.iloc[row]!r}. "
            "Give dates as datetimes, or as ISO 8601 text such as 2024-01-31."
        )
    microseconds = moments.dt.tz_localize(None).to_numpy("datetime64[us]")
    return (microseconds - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def distinct_values(column: Any, place: str) -> HostArray:
    """A column's categories in sorted order, without the missing value."""
    if is_plain_number(column.dtype):
        values = numbers(column, place)
        distinct = to_host(namespace_of(values).unique(values))
        distinct = distinct[distinct == distinct]
    else:
        try:
            distinct = _factorize(column)[1]
        except TypeError as error:
            raise CellTypeError(
                f"{place}: each argument must be a string or a number, not an {error}."
            ) from None
        try:
            distinct = np.sort(distinct)
        except TypeError:  # Text beside numbers
            distinct = distinct[np.argsort(distinct.astype(str), kind="stable")]
    limits.refuse_above(limits.MAX_CATEGORIES, len(distinct), f"categories in {place}")
    return distinct


def category_codes(column: Any, categories: HostArray) -> Array:
    """Each cell's index in `categories` as a float, or NaN if it is missing or not among them."""
    if is_plain_number(column.dtype) and is_plain_number(categories.dtype) and len(categories):
        values = numbers(column, "")
        xp = namespace_of(values)
        common = np.result_type(values.dtype, categories.dtype)
        if values.dtype.kind == categories.dtype.kind == "f":
            common = min(values.dtype, categories.dtype)  # 0.1 is one category in both widths.
        known, values = xp.asarray(categories, dtype=common), values.astype(common)
        codes = _only_candidates(known, values)
        return xp.where(known[codes] == values, codes.astype(np.float64), np.nan)
    xp = namespace_of(column)
    cell_codes, distinct = _factorize(column if xp is np else to_host(column))
    return xp.asarray(np.append(_positions(distinct, categories), np.nan)[cell_codes])


def _only_candidates(known: Array, values: Array) -> Array:
    """For each value, the one index among the sorted `known` at which it could be."""
    xp = namespace_of(values)
    is_compact = xp is np and known[0] >= 0 and known[-1] < len(values)
    if not (is_compact and (known % 1 == 0).all()):
        return xp.minimum(xp.searchsorted(known, values), len(known) - 1)
    table = np.zeros(int(known[-1]) + 1, np.intp)  # A look-up is much faster than a search.
    table[known.astype(np.intp)] = np.arange(len(known))
    with np.errstate(invalid="ignore"):
        return table.take(values.astype(np.intp), mode="clip")


def _factorize(column: Any) -> tuple[HostArray, HostArray]:
    import pandas as pd

    is_text_array = isinstance(column, np.ndarray) and column.dtype.kind in "US"
    codes, distinct = pd.factorize(column.astype(object) if is_text_array else column)
    distinct = np.asarray(distinct)
    if distinct.dtype == object:  # Intervals, periods and the like are kept as text, to be saved.
        spelled = (value if isinstance(value, _KEPT_TYPES) else str(value) for value in distinct)
        distinct = np.fromiter(spelled, object)
    return codes, distinct


def _positions(values: HostArray, categories: HostArray) -> HostArray:
    index_of = {category: index for index, category in enumerate(categories.tolist())}
    positions = np.array([index_of.get(value, np.nan) for value in values.tolist()], np.float64)
    unseen = np.flatnonzero(np.isnan(positions))
    if len(unseen):
        # A reader types and trims each file by itself: " 7" in one may be "7" or 7 in the next.
        by_meaning = {(isinstance(c, str), meaning_of(c)): i for c, i in index_of.items()}
        by_text = {_trimmed(c): i for c, i in index_of.items()}
        for at, value in zip(unseen, values[unseen].tolist(), strict=True):
            other_type = by_meaning.get((not isinstance(value, str), meaning_of(value)), np.nan)
            positions[at] = by_text.get(_trimmed(value), other_type)
    return positions


def meaning_of(value: Any) -> Any:
    """The number or truth value that a cell spells, or else the cell. Whole numbers, which may be
    long identifiers, are not rounded."""
    if whole := _WHOLE.fullmatch(str(value)):
        return int(whole[1])
    try:
        return float({"true": 1, "false": 0}.get(str(value).lower(), value))
    except (TypeError, ValueError):
        return value


def _trimmed(value: Any) -> str:
    return unicodedata.normalize("NFC", str(value)).replace("\xa0", " ").strip()
