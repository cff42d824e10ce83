"""Products with the Gram matrix of centred rows, dense or sparse, which is never formed."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from gpuml.data.streaming.chunks import Chunk, row_chunks
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.linalg.moments import Moments, column_moments
from gpuml.kernels.sparse.products import round_trip, sparse_moments, transposed_product
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime.backend import Array, Backend, HostArray

_DENSE_WORK_PER_CELL = 2**10  # multiply-adds, as long as an iteration for one vector spends
_COLUMNS_PER_CELL = 8
_SMALL_OFFSET = 16  # standard deviations


class Centring(NamedTuple):
    mean: Array
    is_weighted: bool = False
    comes_first: bool = False
    """Whether dense rows are centred before the product, since it would cancel."""


def is_worth_densifying(cells_per_row: float | None, n_columns: int, n_vectors: int = 1) -> bool:
    """Whether a direct method on dense chunks costs no more than an iteration on sparse rows."""
    work = _DENSE_WORK_PER_CELL * n_vectors
    return cells_per_row is None or n_columns**2 <= work * max(cells_per_row, 1)


def suits_sparse_gram(cells_per_row: float | None, n_columns: int) -> bool:
    """Whether the pairs of stored cells cost less than the products of dense rows."""
    return cells_per_row is not None and _COLUMNS_PER_CELL * cells_per_row < n_columns


def moments_of(rows: ChunkedRows, *, is_weighted: bool = False) -> Moments:
    """Each column's, on the host."""
    return reduce(Moments.merged, filter(None, rows.map(_moments, is_weighted)))


def has_large_offset(mean: HostArray, total_variance: float) -> bool:
    return bool(np.square(mean, dtype=np.float64).sum() > _SMALL_OFFSET**2 * total_variance)


def gram_product(rows: ChunkedRows, centring: Centring, vectors: Array) -> Array:
    """C'WC times (columns, k), for the centred rows C and their weights W. It is float64."""
    return rows.total(_gram_product, centring, vectors)


def transposed_centred_product(
    backend: Backend, matrix: Array, mean: Array, scores: Array
) -> Array:
    """C' times (rows, k), as float64."""
    is_sparse = isinstance(matrix, SparseRows)
    sums = transposed_product(backend, matrix, scores) if is_sparse else (scores.T @ matrix).T
    return sums - backend.asarray(mean)[:, None] * scores.sum(axis=0, dtype=np.float64)


def _moments(backend: Backend, chunk: Chunk, is_weighted: bool) -> Moments | None:
    weights = chunk.weights if is_weighted else None
    if weights is not None and not weights.any():
        return None
    if isinstance(chunk.X, SparseRows):
        return sparse_moments(backend, chunk.X, weights)[0]
    return column_moments(backend, chunk.X, weights)


def _gram_product(backend: Backend, chunk: Chunk, centring: Centring, vectors: Array) -> Array:
    def of(matrix: Array, mean: Array, weights: Array | None) -> Array:
        scores = matrix @ vectors.astype(matrix.dtype, copy=False)
        scores -= (mean @ vectors).astype(scores.dtype)
        if weights is not None:
            scores *= weights[:, None]
        return transposed_centred_product(backend, matrix, mean, scores)

    matrix, mean, vectors = chunk.matrix, backend.asarray(centring.mean), backend.asarray(vectors)
    weights = chunk.weights if centring.is_weighted else None
    if isinstance(matrix, SparseRows):
        products, sums = round_trip(backend, matrix, vectors, mean @ vectors, weights)
        return products - mean[:, None] * sums
    if not centring.comes_first:
        return of(matrix, mean, weights)
    origin, parts = mean.astype(matrix.dtype), row_chunks(backend, len(chunk), 64 * len(mean))
    return sum(
        of(matrix[part] - origin, mean - origin, None if weights is None else weights[part])
        for part in parts
    )
