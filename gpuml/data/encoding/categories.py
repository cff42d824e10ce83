"""Categorical columns: their distinct values, and each cell's code among them."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from gpuml.data.encoding.cells import is_plain_number, numbers, parse_scalar
from gpuml.data.validation import has_long_integers
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, HostArray, namespace_of, to_host

_STORED_TYPES = (str, int, float, bytes, np.number, np.bool_)
_INTERVAL = re.compile(r"([\[(])([^,]+), ([^,]+)([\])])")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:.*)?")


class CellTypeError(ValueError, TypeError):
    """A cell holds a list or the like. scikit-learn's conventions want a TypeError for it."""


def distinct_values(column: Any, place: str) -> HostArray:
    """A column's categories in sorted order, without the missing value."""
    if is_plain_number(column.dtype):
        values = numbers(column, place)
        distinct = to_host(namespace_of(values).unique(values))
        distinct = distinct[distinct == distinct]
    else:
        distinct = _factorize(column, place)[1]
        if distinct.dtype == object:  # Intervals, periods and the like are saved as text.
            stored = (
                value if isinstance(value, _STORED_TYPES) else str(value) for value in distinct
            )
            distinct = np.fromiter(stored, object)
        try:
            distinct = np.sort(distinct)
        except TypeError:  # Text beside numbers
            distinct = distinct[np.argsort(distinct.astype(str), kind="stable")]
    limits.refuse_above(limits.MAX_CATEGORIES, len(distinct), f"categories in {place}")
    return distinct


class CategoryIndex:
    """Finds cells among a column's sorted categories by value, whatever their dtype. Its hash
    tables are built once, so a look-up's cost does not grow with the number of categories."""

    def __init__(self, categories: HostArray, place: str) -> None:
        self._categories, self._place = categories, place

    def codes(self, column: Any) -> Array:
        """Each cell's index as a float, or NaN if it is missing or not among the categories."""
        is_numeric = is_plain_number(self._categories.dtype) and len(self._categories)
        if is_numeric and is_plain_number(column.dtype):
            return self._search(numbers(column, self._place))
        xp = namespace_of(column)
        cell_codes, distinct = _factorize(column if xp is np else to_host(column), self._place)
        if is_numeric and is_plain_number(distinct.dtype):
            found = self._search(distinct)
        else:
            values = _scalars(distinct)
            found = np.array([self._look_up(value) for value in values], np.float64)
            if np.isnan(found).all():
                self._refuse_other_coding(values)
        return xp.asarray(np.append(found, np.nan)[cell_codes])

    @cached_property
    def code_of(self) -> dict[Any, int]:
        return {category: code for code, category in enumerate(_scalars(self._categories))}

    @cached_property
    def _code_of_text(self) -> dict[str, int]:
        return {_normalized(category): code for category, code in self.code_of.items()}

    @cached_property
    def _code_of_value(self) -> dict[tuple[bool, Any], int]:
        return {(isinstance(c, str), _value_of(c)): code for c, code in self.code_of.items()}

    @cached_property
    def _kinds(self) -> set[bool]:
        return {isinstance(value, int | float) for _, value in self._code_of_value}

    def _look_up(self, cell: Any) -> float:
        """A reader types and trims each file by itself: " 7" in one may be "7" or 7 in the next.
        Two texts, such as "7" and "007", stay apart."""
        if (code := self.code_of.get(cell)) is not None:
            return code
        if (code := self._code_of_text.get(_normalized(cell))) is not None:
            return code
        value, known = _value_of(cell), self._code_of_value
        as_text = np.nan if isinstance(cell, str) else known.get((True, value), np.nan)
        return known.get((False, value), as_text)

    def _refuse_other_coding(self, unseen: list[Any]) -> None:
        """Codes in place of labels, or the reverse, would turn the whole column into NaN. One
        text alone may be no more than a new category."""
        kinds = {isinstance(_value_of(cell), int | float) for cell in unseen}
        is_evident = len(unseen) > 1 or not all(isinstance(cell, str) for cell in unseen)
        if is_evident and self._kinds and kinds.isdisjoint(self._kinds):
            raise ValueError(
                f"{self._place} holds values such as {unseen[0]!r}, but in training its categories "
                f"were such as {next(iter(self.code_of))!r}. Code it as it was in training."
            )

    def _search(self, values: Array) -> Array:
        """Binary search in a dtype that rounds no category."""
        xp, known = namespace_of(values), self._categories
        common = np.result_type(values.dtype, known.dtype)
        if values.dtype.kind == known.dtype.kind == "f":
            common = min(values.dtype, known.dtype)  # 0.1 is one category in both widths.
        elif common.kind == "f" and has_long_integers(known[[0, -1]]):
            if values.dtype.kind != "f":  # Signed against unsigned: a cast wraps around.
                cast = values.astype(known.dtype)
                return xp.where((cast < 0) == (values < 0), self._search(cast), np.nan)
            if (xp.abs(values) >= 2.0**53).any():
                raise ValueError(
                    f"{self._place} holds floats, which cannot tell its categories above 2**53 "
                    "apart. Give it as integers (pandas' Int64 allows missing values) or as text."
                )
        known, values = xp.asarray(known, dtype=common), values.astype(common)
        if xp is np and known[0] >= 0 and known[-1] < len(values) and (known % 1 == 0).all():
            table = np.zeros(int(known[-1]) + 1, np.intp)  # Direct addressing is much faster.
            table[known.astype(np.intp)] = np.arange(len(known))
            with np.errstate(invalid="ignore"):
                codes = table.take(values.astype(np.intp), mode="clip")
        else:
            codes = xp.minimum(xp.searchsorted(known, values), len(known) - 1)
        return xp.where(known[codes] == values, codes.astype(np.float64), np.nan)


def numbers_as_text(parts: Sequence[HostArray]) -> list[HostArray]:
    """The distinct values of each chunk. If any chunk has text, numbers of those that have none
    become the text that they were read from: 7 in one chunk and "7" in the next are one value."""
    texts = [[value for value in part.tolist() if isinstance(value, str)] for part in parts]
    if all(texts) or not any(texts):
        return list(parts)
    # Of several spellings the shortest wins, as it does when a number is looked up.
    longest_first = sorted({text for own in texts for text in own}, key=lambda t: (-len(t), t))
    text_of = {parse_scalar(text): text for text in longest_first}

    def text(value: Any) -> str:  # Integers become floats in a chunk with missing values.
        return text_of.get(value) or str(value).removesuffix(".0")

    return [
        part if own else np.array([text(value) for value in part.tolist()], object)
        for part, own in zip(parts, texts, strict=True)
    ]


def joined_as_text(columns: Sequence[Any]) -> HostArray:
    """pandas Series end to end, through `numbers_as_text`, with NaN for missing cells."""
    codes, values = zip(*(column.factorize() for column in columns), strict=True)
    texts = numbers_as_text([np.asarray(own, object) for own in values])
    return np.concatenate([np.append(t, np.nan)[c] for t, c in zip(texts, codes, strict=True)])


def _factorize(column: Any, place: str) -> tuple[HostArray, HostArray]:
    import pandas as pd

    is_text_array = isinstance(column, np.ndarray) and column.dtype.kind in "US"
    try:
        codes, distinct = pd.factorize(column.astype(object) if is_text_array else column)
    except TypeError as error:
        raise CellTypeError(
            f"{place}: each argument must be a string or a number, not an {error}."
        ) from None
    return codes, np.asarray(distinct)


def _scalars(values: HostArray) -> list[Any]:
    """NumPy would give times as integers or as objects, depending on their unit."""
    if values.dtype.kind not in "mM":
        return list(values.tolist())
    import pandas as pd

    return list(pd.Index(values))


def _value_of(cell: Any) -> Any:
    """What is equal for equal numbers, times and intervals, also once they are saved as text."""
    import pandas as pd

    text = str(cell)
    if interval := _INTERVAL.fullmatch(text):
        return tuple(map(_value_of, interval.groups()))
    if _ISO_DATE.fullmatch(text):
        with suppress(ValueError):
            return pd.Timestamp(text)
    return parse_scalar(cell)


def _normalized(value: Any) -> str:
    return unicodedata.normalize("NFC", str(value)).replace("\xa0", " ").strip()
