"""Rows, centred and scaled, in the layout that the distance and density kernels read."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from gpuml.runtime.backend import Array, Backend, HostArray

ZERO_LENGTH_SQUARED = 1e-280
"""A row whose squares sum to less has no direction."""


class Frame(NamedTuple):
    """Coordinates in which float32 neither cancels nor overflows: (x - centre) * scale."""

    centre: Array
    """float64 (columns,)"""
    scale: Array
    """float64 (columns,): powers of two, so that scaling is exact."""

    def on(self, backend: Backend) -> "Frame":
        return Frame(backend.contiguous(self.centre), backend.contiguous(self.scale))


class Size(IntEnum):
    """What `Panels.sizes` sums over a row's coordinates."""

    SQUARES = 0
    MAGNITUDES = 1
    SQUARES_OF_DIRECTION = 2
    """Each row is first divided by its length. One with no direction becomes zero, and has the
    square of the first scale added to its size, as if it pointed along an axis of its own."""


class Panels(NamedTuple):
    values: Array
    """(panels, columns, width): row r is `values[r // width, :, r % width]`. The width is the
    device's choice, and the last panel is filled up with copies of the last row."""
    sizes: Array
    """(panels * width,)"""
    n_rows: int

    @property
    def width(self) -> int:
        return int(self.values.shape[2])


class Unpacked(NamedTuple):
    """Rows for a primitive that reads them once, and so packs them as it goes.

    Their values need not be finite. The primitive gives back their *reach*: a number that no
    magnitude in X exceeds, which is infinite or NaN if it has not made sure of one.
    """

    X: Array
    """C-contiguous, float32 or float64."""
    frame: Frame

    @property
    def n_rows(self) -> int:
        return len(self.X)


class Reread:
    """Rows that may be read again. Where packing as it goes is faster, the first reader does so."""

    def __init__(self, backend: Backend, rows: Unpacked) -> None:
        self._backend, self.unpacked = backend, rows
        self._next: Panels | Unpacked = rows
        self._packs_next = not backend.body(__name__).PACKS_IN_PASSING

    def read(self) -> Panels | Unpacked:
        if self._packs_next:
            self._next = packed(self._backend, self._next)
        self._packs_next = True
        return self._next


def scale_for(spread: Any, dtype: Any) -> HostArray:
    """The powers of two that bring each spread close to 1, within what `dtype` can square."""
    most = 120 if np.dtype(dtype) == np.float32 else 400
    scale: HostArray = np.ldexp(1.0, np.clip(-np.frexp(spread)[1], -most, most))
    return scale


def largest_coordinate(dtype: Any) -> float:
    return 2.0**40 if np.dtype(dtype) == np.float32 else 2.0**400


def pack_rows(
    backend: Backend,
    X: Array,
    frame: Frame,
    dtype: Any = None,
    size: Size = Size.SQUARES,
    order: Array | None = None,
) -> Panels:
    """The rows of X, which is C-contiguous, in `frame`. `dtype` defaults to that of X.
    They are taken in `order`, an int32 permutation, if there is one.

    A coordinate is computed in float64, cut to `largest_coordinate` and rounded once. The bodies
    agree exactly on those, but for subnormal numbers, and within rounding on the sizes.
    """
    body = backend.body(__name__)
    order = backend.xp.empty(0, np.int32) if order is None else order
    values, sizes = body.pack_rows(backend, X, order, frame, np.dtype(dtype or X.dtype), size)
    return Panels(values, sizes, len(X))


def packed(backend: Backend, rows: Panels | Unpacked) -> Panels:
    return rows if isinstance(rows, Panels) else pack_rows(backend, *rows)


def interleave(backend: Backend, vectors: Array, count: int) -> Array:
    """(..., vectors, columns) as (..., sets, columns, count): the layout for what is set against
    a panel `count` vectors at a time. The last set is filled up with zeros."""
    *outer, n_vectors, n_columns = vectors.shape
    n_sets, axis = -(-n_vectors // count), len(outer)
    filled = backend.xp.zeros((*outer, n_sets * count, n_columns), vectors.dtype)
    filled[..., :n_vectors, :] = vectors
    sets = filled.reshape(*outer, n_sets, count, n_columns)
    return backend.contiguous(sets.transpose(*range(axis + 1), axis + 2, axis + 1))
