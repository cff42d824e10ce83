"""The Gram matrix of centred rows as a sum over chunks, and a root of it that is as exact as QR's.

A *labelled* table has its regression targets as further columns, and its rows are weighted.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpuml.data.streaming.chunks import Chunk, Encoding, row_chunks
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.sources import RowSource
from gpuml.data.validation import as_target_columns
from gpuml.kernels.linalg.covariance import scatter
from gpuml.kernels.linalg.moments import Moments, column_moments
from gpuml.kernels.sparse import products as sparse
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime.backend import Array, Backend, to_host

GRAM_COPIES = 3  # a chunk's, the sum so far, and the next sum
_ORIGIN_ROWS = 128
_SMALL_OFFSET = 16  # a squared mean, beside the variance
_BAND_CELLS = 2**20
_SMALL_WORK = 2**28  # Below this many multiply-adds, float32 saves no time that matters.
_SINGLE_SQUARES = 1e-20, 1e30
_WEAK, _FLOOR = 1e-6, 1e-14  # eigenvalues, as shares of the largest


class NotFinite(Exception):
    """The data has NaN or infinity."""


@contextmanager
def checked_by_products(
    backend: Backend, source: RowSource, encoding: Encoding
) -> Iterator[Encoding]:
    """The encoding without its check of the cells, which saves a pass over them. That is made only
    to name the place, if the block raises NotFinite."""
    try:
        yield encoding._replace(check=None)
    except NotFinite:
        ChunkedRows(backend, source, encoding, 0, is_reread=False, sparse_work_bytes=0)
        raise ValueError("The sums of squares overflow. Rescale the data or its weights.") from None


def product_types(rows: ChunkedRows) -> tuple[Any, ...]:
    """The precisions to try in turn."""
    is_large = len(rows) * rows.n_columns * min(len(rows), rows.n_columns) > _SMALL_WORK
    is_single = rows.dtype == np.float32 and is_large and not rows.is_sparse
    return (np.float32, np.float64) if is_single else (np.float64,)


def column_scatter(rows: ChunkedRows, real: Any, *, labelled: bool = False) -> Moments:
    """With products in `real`. Means are merged about one origin, so an offset costs nothing.
    NaN, infinity and overflow show on the diagonal."""
    backend, total, first_origin = rows.backend, None, None
    backend.require_memory(GRAM_COPIES * 8 * rows.n_columns**2, "the Gram matrix")
    with np.errstate(all="ignore"):
        for *arrays, weight in filter(None, rows.map(_chunk_scatter, real, labelled)):
            products, origin, shift = map(backend.asarray, arrays)
            first_origin = origin if first_origin is None else first_origin
            part = Moments(weight, origin - first_origin + shift, products)
            total = part if total is None else total.merged(part)
        assert total is not None
        return total._replace(mean=first_origin + total.mean)


def about_zero(moments: Moments) -> Array:
    """The Gram matrix of the rows as they are."""
    with np.errstate(all="ignore"):
        return moments.scatter + moments.weight * moments.mean * moments.mean[:, None]


def fits_float32(backend: Backend, gram: Array) -> bool:
    """Whether no column's squares have overflowed or underflowed."""
    squares = gram.diagonal()
    is_in_range = (squares > _SINGLE_SQUARES[0]) & (squares < _SINGLE_SQUARES[1])
    return bool(is_in_range.all() or (is_in_range == gram.any(axis=0)).all())


def scatter_root(rows: ChunkedRows, moments: Moments, *, labelled: bool = False) -> Array:
    """R with R'R equal to the scatter of `moments`, which come from float64 products.

    A Gram matrix squares the condition number, and so loses the weak directions. As in CholeskyQR2,
    a second pass measures those again, after they have been scaled up.
    """
    backend, xp = rows.backend, rows.backend.xp
    varying = xp.flatnonzero(moments.scatter.diagonal() > 0)
    root = xp.zeros((max(len(varying), 1), len(moments.mean)))
    if not len(varying):
        return root
    scales = xp.sqrt(moments.scatter.diagonal()[varying])
    correlations = moments.scatter[varying][:, varying] / scales / scales[:, None]
    squares, vectors = xp.linalg.eigh(correlations)
    n_weak = int((to_host(squares) < _WEAK * float(squares[-1])).sum())
    lengths = xp.sqrt(xp.maximum(squares, _FLOOR * squares[-1]))
    found = (vectors * lengths).T * scales
    if n_weak:
        whitener = xp.zeros(root.shape[::-1])
        whitener[varying] = vectors / lengths / scales[:, None]
        weak = backend.contiguous(whitener[:, :n_weak])
        with_columns, with_weak = rows.total(_products_along, moments.mean, weak, labelled)
        whitened = xp.eye(len(varying))
        whitened[:, :n_weak] = whitener.T @ with_columns
        whitened[:n_weak] = whitened[:, :n_weak].T.copy()
        whitened[:n_weak, :n_weak] = with_weak
        squares, vectors = xp.linalg.eigh(whitened)
        found = (vectors * xp.sqrt(xp.maximum(squares, 0))).T @ found
    root[:, varying] = found
    return root


def targets_of(backend: Backend, chunk: Chunk) -> Array:
    return chunk.cached("targets", lambda: as_target_columns(backend, chunk.y, len(chunk)))


def _chunk_scatter(
    backend: Backend, chunk: Chunk, real: Any, labelled: bool
) -> tuple[Array, Array, Array, float] | None:
    """The scatter, an origin near the mean, the mean's shift from it, and the rows' weight."""
    xp, matrix, weight = backend.xp, chunk.matrix, float(len(chunk))
    with np.errstate(all="ignore"):
        weights = chunk.weights if labelled else None
        if weights is not None and (weight := float(weights.sum())) == 0:
            return None
        if isinstance(matrix, SparseRows):
            products, sums, origin = _sparse_scatter(backend, chunk, labelled)
        elif weights is not None:
            products, sums, origin = _weighted_scatter(backend, chunk, real, weights)
        elif labelled:
            targets = targets_of(backend, chunk)
            origins = _origin(xp, matrix).astype(real), _origin(xp, targets)
            beside = (targets - origins[1]).astype(real, copy=False)
            products, sums = scatter(backend, matrix, origins[0], beside)
            origin = xp.concatenate(origins)
        else:
            origin = _origin(xp, matrix).astype(real)
            products, sums = scatter(backend, matrix, origin)
        shift, band = sums / weight, _BAND_CELLS // len(sums) + 1
        for start in range(0, len(sums), band):  # A second whole matrix would cost more.
            products[start : start + band] -= shift[start : start + band, None] * sums
    return products, origin.astype(np.float64), shift, weight


def _sparse_scatter(backend: Backend, chunk: Chunk, labelled: bool) -> tuple[Array, Array, Array]:
    """As `_weighted_scatter`. Only a column whose offset would cancel is centred: it is full."""
    xp, weights = backend.xp, chunk.weights if labelled else None
    own = sparse.sparse_moments(backend, chunk.X, weights)[0]
    origin = np.where(own.mean**2 > _SMALL_OFFSET * own.variance, own.mean, 0)
    rows, shares = chunk.X.minus(origin), xp.ones(len(chunk)) if weights is None else weights
    products, origin = sparse.gram(backend, rows, weights), backend.asarray(origin)
    sums = sparse.transposed_product(backend, rows, shares)
    if not labelled:
        return products, sums, origin
    targets = targets_of(backend, chunk)
    centre = backend.asarray(column_moments(backend, targets, weights).mean)
    weighted = (targets - centre) * shares[:, None]
    cross = sparse.transposed_product(backend, rows, weighted)
    below = xp.concatenate([cross.T, weighted.T @ (targets - centre)], axis=1)
    products = xp.concatenate([xp.concatenate([products, cross], axis=1), below])
    return products, xp.concatenate([sums, weighted.sum(axis=0)]), xp.concatenate([origin, centre])


def _origin(xp: Any, matrix: Array) -> Array:
    sample = matrix[:: len(matrix) // _ORIGIN_ROWS + 1].astype(np.float64)
    origin = sample[0] + (sample - sample[0]).sum(axis=0) / len(sample)
    # Whole numbers stay whole, which makes their products exact.
    return xp.where((sample == xp.rint(sample)).all(), xp.rint(origin), origin)


def _weighted_scatter(
    backend: Backend, chunk: Chunk, real: Any, weights: Array
) -> tuple[Array, Array, Array]:
    """The products, the sums and their origin. Each row is multiplied by its weight's root."""
    xp, targets, weight = backend.xp, targets_of(backend, chunk), weights.sum()
    shares: Array = weights / weight
    centres = [column_moments(backend, part, shares).mean for part in (chunk.X, targets)]
    origins = backend.asarray(centres[0], real), backend.asarray(centres[1])
    products: Array = 0
    zeros = xp.zeros_like(origins[0])
    for part in row_chunks(backend, len(chunk), 256 * len(zeros)):  # They stay in the cache.
        roots = xp.sqrt(shares[part] * len(chunk))[:, None]
        centred = chunk.X[part] - origins[0]
        centred *= roots.astype(real)
        beside = xp.concatenate([(targets[part] - origins[1]) * roots, roots], axis=1)
        products += scatter(backend, centred, zeros, beside.astype(real))[0]
    products *= weight / len(chunk)
    return products[:-1, :-1], products[-1, :-1], xp.concatenate(origins)


def _products_along(
    backend: Backend, chunk: Chunk, mean: Array, directions: Array, labelled: bool
) -> tuple[Array, Array]:
    """C'Z and Z'Z, for the centred and weighted rows C and their scores Z along the directions."""
    xp, mean, directions = backend.xp, backend.asarray(mean), backend.asarray(directions)
    with_columns, with_scores = 0, 0
    for part in row_chunks(backend, len(chunk), 256 * len(mean)):  # They stay in the cache.
        block = chunk.matrix[part]
        block = block.dense() if isinstance(block, SparseRows) else block
        if labelled:
            block = xp.concatenate([block, targets_of(backend, chunk)[part]], axis=1)
        block = block - mean
        if labelled and chunk.weights is not None:
            block *= xp.sqrt(chunk.weights[part])[:, None]
        scores = block @ directions
        with_columns, with_scores = with_columns + block.T @ scores, with_scores + scores.T @ scores
    return with_columns, with_scores
