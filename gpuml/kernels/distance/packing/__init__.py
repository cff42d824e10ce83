"""Rows, centred and scaled, in the panels that the distance and density kernels read."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from gpuml.runtime.backend import Array, Backend, HostArray

ZERO_LENGTH_SQUARED = 1e-280
"""A row whose squares sum to less has no direction."""


class AffineScaler(NamedTuple):
    """Coordinates in which float32 neither cancels nor overflows: (x - centre) * scale."""

    centre: Array
    """float64 (columns,)"""
    scale: Array
    """float64 (columns,): powers of two, so that scaling is exact."""

    def on(self, backend: Backend) -> "AffineScaler":
        return AffineScaler(backend.contiguous(self.centre), backend.contiguous(self.scale))


class Norm(IntEnum):
    """What `Panels.norms` holds of a row's coordinates."""

    SQUARED_L2 = 0
    L1 = 1
    NORMALISED = 2
    """The squared L2 norm, where each row is first divided by its length. One with no direction
    becomes zero, and has the square of the first scale added to its norm, as if it pointed along
    an axis of its own."""


class Panels(NamedTuple):
    values: Array
    """(panels, columns, width): row r is `values[r // width, :, r % width]`. The width is the
    device's choice, and the last panel is filled up with copies of the last row."""
    norms: Array
    """(panels * width,)"""
    n_rows: int


class Unpacked(NamedTuple):
    """Rows for a primitive that reads them once, and so packs them on the fly.

    Their values need not be finite. The primitive gives back `max_abs`: a bound on the absolute
    values in X, which is infinite or NaN if it has not made sure of one.
    """

    X: Array
    """C-contiguous, float32 or float64."""
    scaler: AffineScaler

    @property
    def n_rows(self) -> int:
        return len(self.X)


class PanelCache:
    """Rows that may be read again. Where packing on the fly is faster, the first reader does so."""

    def __init__(self, backend: Backend, rows: Unpacked) -> None:
        self._backend, self.unpacked = backend, rows
        self._next: Panels | Unpacked = rows
        self._packs_next = not backend.body(__name__).PACKS_ON_THE_FLY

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
    scaler: AffineScaler,
    dtype: Any = None,
    norm: Norm = Norm.SQUARED_L2,
    order: Array | None = None,
) -> Panels:
    """The rows of X, which is C-contiguous, scaled. `dtype` defaults to that of X.
    They are taken in `order`, an int32 permutation, if there is one.

    A coordinate is computed in float64, clipped to `largest_coordinate` and rounded once. The
    bodies agree exactly on those that are not subnormal, and within rounding on the norms.
    """
    body, rows = backend.body(__name__), Unpacked(X, scaler)
    order = backend.xp.empty(0, np.int32) if order is None else order
    values, norms = body.pack_rows(backend, rows, order, np.dtype(dtype or X.dtype), norm)
    return Panels(values, norms, len(X))


def packed(backend: Backend, rows: Panels | Unpacked) -> Panels:
    return rows if isinstance(rows, Panels) else pack_rows(backend, *rows)


def interleave(backend: Backend, vectors: Array, count: int) -> Array:
    """(vectors, columns) as (groups, columns, count): the layout for what meets a panel `count`
    vectors at a time. The last group is filled up with zeros."""
    n_vectors, n_columns = vectors.shape
    filled = backend.xp.zeros((n_vectors + -n_vectors % count, n_columns), vectors.dtype)
    filled[:n_vectors] = vectors
    return backend.contiguous(filled.reshape(-1, count, n_columns).transpose(0, 2, 1))
