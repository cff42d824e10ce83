"""The singular values and axes of complete data, from the smaller of its two Gram matrices."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuml.data.streaming.chunks import Chunk, row_chunks
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.models.decomposition.eigen import leading_eigenpairs
from gpuml.models.decomposition.gram import GRAM_COPIES, NotFinite, column_scatter, product_types
from gpuml.runtime.backend import Array, Backend, HostArray

_WIDE_TABLE = "a table with more columns than rows"
_MOST_WORK = 2**35  # multiply-adds in one product, so that Ctrl-C is heard
_SINGLE_RANGE = 1e-4  # the least share of the whole that float32 products measure well
_TOTALS = {"float32": (1e-20, 1e30), "float64": (1e-220, 1e220)}
_EXTREME_SCALE = (
    "X varies on a scale whose square float64 cannot hold. Rescale it to between 1e-100 and 1e100."
)
ROUNDING = 8  # Eigenvalues below this many roundings of the total are rounding alone.


@dataclass(frozen=True)
class Spectrum:
    """The leading part of the singular value decomposition of centred rows."""

    n_rows: int
    mean: Array
    values: HostArray
    """Falling. Those that cannot be told from rounding are zero."""
    axes: Array
    """(values, columns)"""
    total: float
    """The sum of all squared singular values."""
    resolution: float
    """The least squared singular value that is more than rounding."""
    epsilon: float = 0.0
    """The relative precision of the cells."""
    left: Array = None
    """(values, rows): the left singular vectors, if there are more columns than rows."""

    @property
    def n_columns(self) -> int:
        return len(self.mean)

    def energy_beyond(self, rank: int) -> float:
        """The squared error that the best approximation of this rank leaves."""
        squares = self.values**2
        unlisted = self.total - float(squares.sum())
        return float(squares[rank:].sum()) + (unlisted if unlisted > self.resolution else 0.0)


def decompose(rows: ChunkedRows, count: int, seed: int) -> Spectrum:
    """The first `count` components."""
    size = min(len(rows), rows.n_columns)
    if np.float32 in product_types(rows) and count < size:
        spectrum = _decompose(rows, count, seed, np.float32)
        if spectrum is not None:
            least = min(spectrum.values[-1] ** 2, spectrum.energy_beyond(count))
            if least > _SINGLE_RANGE * spectrum.total:
                return spectrum
    spectrum = _decompose(rows, count, seed, np.float64)
    if spectrum is None:
        raise ValueError(_EXTREME_SCALE)
    return spectrum


def refuse_extreme_scale(rows: ChunkedRows, total: float) -> None:
    """Of the sum of squares about the mean, which may have underflowed to zero."""
    least, most = _TOTALS["float64"]
    if not least < total < most and (total or not _are_all_equal(rows)):
        raise ValueError(_EXTREME_SCALE)


def _decompose(rows: ChunkedRows, count: int, seed: int, real: Any) -> Spectrum | None:
    """None if the squares of the rows are out of the range of `real`."""
    backend, xp, is_tall = rows.backend, rows.backend.xp, len(rows) >= rows.n_columns
    size = min(len(rows), rows.n_columns)
    backend.require_memory(GRAM_COPIES * 8 * size**2, "the Gram matrix")
    wide = None if is_tall else _Wide(backend, rows.matrix(_WIDE_TABLE), real)
    with np.errstate(all="ignore"):
        mean, gram = column_scatter(rows, real)[1:] if wide is None else wide.mean_and_gram()
        total = float(gram.ravel()[:: len(gram) + 1].sum(dtype=np.float64))
    least, most = _TOTALS[np.dtype(real).name]
    if not least < total < most:
        if not math.isfinite(total) and not all(rows.map(_is_finite)):
            raise NotFinite
        if not total <= least or not _are_all_equal(rows):
            return None
        first, axes = rows.take(np.arange(1)).X[0], xp.zeros((count, rows.n_columns))
        return Spectrum(len(rows), first.astype(np.float64), np.zeros(count), axes, 0, least)
    precision = float(np.finfo(real).eps)
    squares, vectors = leading_eigenpairs(backend, gram, count, real, seed)
    # The cells' own rounding is not even noise, so it must not be taken for components.
    epsilon = float(np.finfo(rows.dtype).eps)
    resolution = max(ROUNDING * precision, epsilon**2) * total
    values = np.sqrt(np.where(squares > resolution, squares, 0))
    if wide is None:
        return Spectrum(len(rows), mean, values, vectors, total, resolution, epsilon)
    axes = wide.combined(vectors.astype(real)) / divisors(backend, values)[:, None]
    return Spectrum(len(rows), mean, values, axes, total, resolution, epsilon, vectors)


def _is_finite(backend: Backend, chunk: Chunk) -> bool:
    matrix = chunk.matrix
    return bool(backend.xp.isfinite(matrix.min()) & backend.xp.isfinite(matrix.max()))


def _are_all_equal(rows: ChunkedRows) -> bool:
    first = rows.take(np.arange(1)).X
    return not any(rows.map(_differs_from, (first.dense() if rows.is_sparse else first)[0]))


def _differs_from(backend: Backend, chunk: Chunk, row: Array) -> bool:
    matrix, row = chunk.matrix, backend.asarray(row)
    if isinstance(matrix, SparseRows):
        n_others = int((matrix.values != 0).sum()) - len(matrix) * int((row != 0).sum())
        return bool(
            n_others or ((matrix.values != row[matrix.columns]) & (matrix.values != 0)).any()
        )
    return bool(((matrix.min(axis=0) != row) | (matrix.max(axis=0) != row)).any())


class _Wide:
    """A table that is centred in slabs of columns. A lone slab is kept."""

    def __init__(self, backend: Backend, X: Array, real: Any) -> None:
        self._backend, self._X, self._real = backend, X, real
        for_time = backend.memory_budget() * len(X) ** 2 // _MOST_WORK
        self._columns = list(row_chunks(backend, X.shape[1], max(16 * len(X), for_time)))
        self._kept: tuple[Array, Array] | None = None

    def mean_and_gram(self) -> tuple[Array, Array]:
        """The mean, and the products of the centred rows."""
        gram, means = None, []
        for centred, mean in map(self._centred, range(len(self._columns))):
            part = centred @ centred.T
            gram = part if gram is None else gram.astype(np.float64, copy=False) + part
            means.append(mean)
        return self._backend.xp.concatenate(means), gram

    def combined(self, coefficients: Array) -> Array:
        parts = [coefficients @ self._centred(index)[0] for index in range(len(self._columns))]
        return self._backend.xp.concatenate(parts, axis=1)

    def _centred(self, index: int) -> tuple[Array, Array]:
        if self._kept is not None:
            return self._kept
        part = self._backend.asarray(self._X[:, self._columns[index]])
        first = part[0].astype(self._real)
        centred = part - first  # Exact for values near one another, however large.
        shift = self._backend.xp.ones(len(part), self._real) @ centred / len(part)
        centred -= shift
        slab = centred, first + shift.astype(np.float64)
        self._kept = slab if len(self._columns) == 1 else None
        return slab


def divisors(backend: Backend, values: HostArray) -> Array:
    """Singular values to divide by. One that is zero gives zero."""
    return backend.asarray(np.where(values > 0, values, np.inf))


def project(rows: ChunkedRows, mean: Array, directions: Array) -> Array:
    """`(X - mean) @ directions.T`"""
    parts = (rows.backend.asarray(part) for part in rows.map(_projected, mean, directions))
    return rows.backend.xp.concatenate(list(parts))


def _projected(backend: Backend, chunk: Chunk, mean: Array, directions: Array) -> Array:
    X, mean, directions = chunk.matrix, backend.asarray(mean), backend.asarray(directions)
    parts = row_chunks(backend, len(X), 24 * X.shape[1])
    return backend.xp.concatenate([(X[part] - mean) @ directions.T for part in parts])
