"""A graph's inputs, and their encoding as the matrix that `Columns.encode` gives."""

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from gpuml.data.encoding.categories import CategoryIndex
from gpuml.data.encoding.columns import Columns
from gpuml.data.validation import has_long_integers
from gpuml.files.onnx.graph import Graph, Value, concatenate, looked_up
from gpuml.runtime.backend import HostArray


class Input(NamedTuple):
    """Consecutive columns of the table, as (rows, width)."""

    value: Value
    width: int


def float_type(columns: Columns) -> Any:
    """The narrowest that rounds none of the table's numbers."""
    known = [_numbers(values) for values in columns.categories.values()]
    with np.errstate(over="ignore"):
        fits = all((own.astype(np.float32) == own).all() for own in known if own is not None)
    return np.dtype(columns.dtype if fits else np.float64)


def declare_inputs(graph: Graph, columns: Columns, dtype: Any) -> list[Input]:
    """One matrix or, if floats cannot hold some column's categories, an input for each column."""
    dtypes = [dtype] * columns.count
    for index, categories in columns.categories.items():
        known = _numbers(categories)
        if known is None or has_long_integers(known):
            dtypes[index] = object if known is None else known.dtype
    if all(own is dtype for own in dtypes):
        return [Input(graph.value(dtype, "X"), columns.count)]
    names = input_names(columns)
    return [Input(graph.value(own, name), 1) for own, name in zip(dtypes, names, strict=True)]


def input_names(columns: Columns) -> list[str]:
    """The table's own, unless one is empty or repeated."""
    names = columns.names or columns.labels or []
    is_usable = len(set(names) - {""}) == columns.count
    return names if is_usable else [f"x{index}" for index in range(columns.count)]


def encoded(columns: Columns, inputs: Sequence[Input], dtype: Any) -> Value:
    n_given = sum(width for _, width in inputs)
    if n_given != columns.count:
        raise ValueError(f"it takes {columns.count} columns, but the inputs have {n_given}")
    return concatenate([part.astype(dtype) for part in _encoded_runs(columns, inputs)])


def _encoded_runs(columns: Columns, inputs: Sequence[Input]) -> Iterator[Value]:
    """Each categorical column by itself, and the numbers between them together."""
    first = 0
    for value, width in inputs:
        indices = range(first, first + width)
        for _, group in groupby(indices, lambda at: at if at in columns.categories else None):
            run = list(group)
            index, start = run[0], run[0] - first
            part = value if len(run) == width else value.columns(start, start + len(run))
            if index in columns.categories:
                yield _codes(part, columns.categories[index], columns.place(index))
            elif part.dtype == object:
                kind = "seconds since 1970" if index in columns.dates else "numbers"
                raise ValueError(f"{columns.place(index)} takes {kind}, but its input is text")
            elif index in columns.dates and part.dtype == np.float32:
                raise ValueError(f"{columns.place(index)} holds dates, which float32 would round")
            else:
                yield part
        first += width


def _codes(cells: Value, categories: HostArray, place: str) -> Value:
    """Each cell's index among the categories, or NaN."""
    if not len(categories):
        (shape,) = cells.graph.add("Shape", [cells], [np.int64])
        return cells.graph.constant(np.nan).apply("Expand", shape)
    if cells.dtype == object:
        return _text_codes(cells, CategoryIndex(categories, place))
    known = _numbers(categories)
    if known is None:
        raise ValueError(f"{place} holds text, but its input is {cells.dtype}")
    if cells.dtype.kind != "f":
        return _search(cells, known, np.float64 if known.dtype.kind == "f" else np.int64)
    if known.dtype.kind == "f":  # 0.1 is one category in both widths.
        dtype = min(cells.dtype, known.dtype)
        is_told_apart = len(np.unique(known.astype(dtype))) == len(known)
    else:
        dtype = cells.dtype
        is_told_apart = not has_long_integers(known) and (known.astype(dtype) == known).all()
    if not is_told_apart:
        raise ValueError(f"{place} has categories that {cells.dtype} cannot tell apart")
    return _search(cells, known, dtype)


def _text_codes(cells: Value, index: CategoryIndex) -> Value:
    """ONNX cannot trim or normalise text, so each category is listed in its usual spellings."""
    codes = {str(category): code for category, code in index.code_of.items()}
    for category, code in index.code_of.items():
        text = category.isoformat() if hasattr(category, "isoformat") else str(category).strip()
        day = text.removesuffix("T00:00:00") if hasattr(category, "isoformat") else text
        for spelling in (day, text, f" {text}", f"{text} "):
            for form in ("NFC", "NFD"):
                codes.setdefault(unicodedata.normalize(form, spelling), code)
    (found,) = cells.graph.add(
        "LabelEncoder",
        [cells],
        [np.float32],
        keys_strings=list(codes),
        values_floats=[float(code) for code in codes.values()],
        default_float=np.nan,
    )
    return found


def _search(cells: Value, known: HostArray, dtype: Any) -> Value:
    """Branchless binary search, since `LabelEncoder` takes no float64 keys."""
    cells, order = cells.astype(dtype), np.argsort(known.astype(dtype))
    n_steps = max((len(known) - 1).bit_length(), 1)
    order = np.pad(order, (0, 2**n_steps - len(order)), mode="edge")
    keys, places = cells.graph.constant(known[order], dtype), cells.graph.constant(0)
    for step in 2 ** np.arange(n_steps)[::-1]:
        further = places + step
        places = (cells < keys.take(further)).where(places, further)
    is_known = cells.apply("Equal", keys.take(places))
    return is_known.where(looked_up(order.astype(np.float32), places), np.nan)


def _numbers(categories: HostArray) -> HostArray | None:
    """The categories as an array of numbers, or None if they are not all numbers."""
    known = np.array(categories.tolist()) if categories.dtype == object else categories
    if known.dtype.kind not in "biuf":
        return None
    return known.astype(np.float32) if known.dtype in (bool, np.float16) else known
