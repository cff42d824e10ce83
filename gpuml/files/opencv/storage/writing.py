"""What the three writers share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from gpuml.runtime.backend import HostArray

_PER_LINE, _PER_PIECE = 8, 2**16
_MATRIX_TYPES = {"int32": "i", "float32": "f", "float64": "d"}
_SINGLE, _DOUBLE, _OTHER = 1, 2, 3  # Kinds of numeral; an integer is 0.
_WORDS = {"inf": ".Inf", "-inf": "-.Inf", "nan": ".Nan"}


class OneLine(dict[str, Any]):
    """A map that YAML puts between braces."""


@dataclass
class Slots:
    """In a layout, the place of a number, a list or a matrix."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def ravel(self) -> "Slots":
        return Slots(self.dtype, (int(np.prod(self.shape)),))


@dataclass
class Records:
    """A long list in few layouts, each of which is formatted once and then filled in."""

    layout: Callable[[int], Any]
    """From a key to a node with `Slots`. Lists that share it should share `templates` too."""
    keys: HostArray
    sizes: HostArray
    """By record, how many of the flat `values` it takes, in the order of its slots."""
    values: HostArray
    templates: dict[int, str]

    @staticmethod
    def of(stack: HostArray) -> "Records":
        """The lists or matrices along the first axis."""
        slots, keys = Slots(stack.dtype, stack.shape[1:]), np.zeros(len(stack), np.int64)
        return Records(lambda _: slots, keys, keys + stack[0].size, stack.ravel(), {})

    def nodes(self) -> list[Any]:
        values = iter(self.values.tolist())
        return [_with_values(self.layout(key), values) for key in self.keys.tolist()]

    def formatted(
        self, format_node: Callable[[Any], Iterable[str]], separator: str = ""
    ) -> Iterator[str]:
        keys, bounds = self.keys.tolist(), np.append(0, np.cumsum(self.sizes))
        for key in set(keys).difference(self.templates):
            self.templates[key] = "".join(format_node(self.layout(key)))
        cuts = bounds.searchsorted(np.arange(0, bounds[-1], _PER_PIECE)).tolist()
        for start, stop in pairwise(dict.fromkeys([*cuts, len(keys)])):
            template = separator.join(map(self.templates.__getitem__, keys[start:stop]))
            yield separator * (start > 0)
            yield _filled_in(template, self.values[bounds[start] : bounds[stop]])


def _with_values(node: Any, values: Iterator[float]) -> Any:
    if isinstance(node, dict):
        return {key: _with_values(child, values) for key, child in node.items()}
    if isinstance(node, list):
        return [_with_values(child, values) for child in node]
    array = np.array([*islice(values, node.ravel().shape[0])], node.dtype).reshape(node.shape)
    return array if node.ndim else array.item()


def is_matrix(node: Any) -> bool:
    return isinstance(node, np.ndarray | Slots) and node.ndim == 2


def matrix_fields(matrix: HostArray | Slots) -> dict[str, Any]:
    rows, cols = matrix.shape
    dt = _MATRIX_TYPES[matrix.dtype.name]
    return {"rows": rows, "cols": cols, "dt": dt, "data": matrix.ravel()}


def is_scalar(node: Any) -> bool:
    return node.ndim == 0 if isinstance(node, Slots) else isinstance(node, int | float | str)


def is_flat(node: Any) -> bool:
    """Whether it is a list of numbers."""
    return isinstance(node, np.ndarray | Slots) and node.ndim == 1


def formatted(value: Any) -> str:
    return _placeholder(value.dtype) if isinstance(value, Slots) else str(value)


def flat_pieces(values: HostArray | Slots, separator: str, line_break: str) -> Iterator[str]:
    """Numbers in short lines, since OpenCV reads a line into a buffer of limited size."""
    field, count = _placeholder(values.dtype), values.shape[0]
    line = (field + separator) * (_PER_LINE - 1) + field + line_break
    for start in range(0, count, _PER_PIECE):
        n_full, n_last = divmod(min(count - start, _PER_PIECE) - 1, _PER_LINE)
        piece = line_break * (start > 0) + line * n_full + (field + separator) * n_last + field
        if not isinstance(values, Slots):
            piece = _filled_in(piece, values[start : start + _PER_PIECE])
        yield piece


def _placeholder(dtype: np.dtype[Any]) -> str:
    return chr(_SINGLE if dtype == np.float32 else _DOUBLE)


def _filled_in(template: str, values: HostArray) -> str:
    """Arrow prints the shortest numerals that lose no bit, and gathers them between the text."""
    codes = np.frombuffer(template.encode("ascii"), np.uint8)
    places = np.flatnonzero(codes <= _DOUBLE)
    bounds = np.concatenate([[0], np.column_stack([places, places + 1]).ravel(), [len(codes)]])
    order = np.arange(len(bounds) - 1)
    parts = [pa.LargeStringArray.from_buffers(len(order), *map(pa.py_buffer, (bounds, codes)))]
    sizes = np.abs(values, dtype=float)
    # OpenCV reads bare digits as an int32, and rounds a float32 twice, which can miss a tiny one.
    is_plain = (values >= -(2**31)) & (values < 2.0**31) & ((sizes > 1e-20) | (sizes == 0))
    kinds = np.where(is_plain, codes[places] * (sizes != np.rint(sizes)), _OTHER)
    for kind, dtype in enumerate((np.int32, np.float32, np.float64, np.float64)):
        own = np.flatnonzero(kinds == kind)
        order[2 * own + 1] = sum(map(len, parts)) + np.arange(len(own))
        numbers: Any = values[own].astype(dtype)
        if kind == _OTHER:
            numbers = [_WORDS.get(text, text) for text in map(repr, numbers.tolist())]
        parts.append(pa.array(numbers).cast(pa.large_string()))
    _, ends, text = pa.concat_arrays(parts).take(order).buffers()
    return str(text[: np.frombuffer(ends, np.int64)[len(order)]], "ascii")
