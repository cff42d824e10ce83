"""What the three writers share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuml.backend import HostArray

_PER_LINE, _PER_PIECE = 8, 2**16
_MATRIX_TYPES = {"int32": "i", "float32": "f", "float64": "d"}


class OneLine(dict[str, Any]):
    """A map that YAML puts between braces."""


class Slot:
    """The place of a number in a template."""


@dataclass
class Records:
    """A long list of maps in few layouts, each of which is spelled once and then filled in."""

    layout: Callable[[Any, Sequence[Any]], dict[str, Any]]
    """From a key and a row to the map, which holds the row's numbers in their order."""
    keys: list[Any]
    rows: list[tuple[Any, ...]]

    def maps(self) -> list[dict[str, Any]]:
        return list(map(self.layout, self.keys, self.rows))

    def spelled(self, spell: Callable[[Any], Iterable[str]], separator: str = "") -> str:
        templates = {
            key: "".join(spell(self.layout(key, [Slot()] * len(row))))
            for key, row in dict(zip(self.keys, self.rows, strict=True)).items()
        }
        return separator.join(map(str.__mod__, map(templates.__getitem__, self.keys), self.rows))


def is_matrix(node: Any) -> bool:
    return isinstance(node, np.ndarray) and node.ndim == 2


def matrix_fields(matrix: HostArray) -> dict[str, Any]:
    rows, cols = matrix.shape
    dt = _MATRIX_TYPES[matrix.dtype.name]
    return {"rows": rows, "cols": cols, "dt": dt, "data": matrix.ravel()}


def is_scalar(node: Any) -> bool:
    return isinstance(node, int | float | str | Slot)


def is_flat(node: Any) -> bool:
    """Whether it is a list of numbers."""
    if isinstance(node, np.ndarray):
        return node.ndim == 1
    return isinstance(node, list) and all(map(is_scalar, node))


def spelled(value: Any) -> str:
    return "%s" if isinstance(value, Slot) else str(value)


def flat_pieces(values: HostArray | list[Any], separator: str, line_break: str) -> Iterator[str]:
    """Numbers in short lines, since OpenCV reads a line into a buffer of limited size."""
    for start in range(0, len(values), _PER_PIECE):
        spec, cells = _cells(values[start : start + _PER_PIECE])
        n_full, n_last = divmod(len(cells) - 1, _PER_LINE)
        line = separator.join([spec] * _PER_LINE) + line_break
        template = line * n_full + separator.join([spec] * (n_last + 1))
        yield line_break * (start > 0) + template % cells


def _cells(values: HostArray | list[Any]) -> tuple[str, tuple[Any, ...]]:
    """A format that loses no digit, and its arguments."""
    if isinstance(values, list):
        return "%s", tuple(map(spelled, values))
    if values.dtype.kind == "i":
        return "%d", tuple(values.tolist())
    if (values == np.rint(values)).all() and np.abs(values).max() < 2**31:
        return "%d.0", tuple(values.astype(np.int32).tolist())
    return "%.9g" if values.dtype == np.float32 else "%r", tuple(values.tolist())
