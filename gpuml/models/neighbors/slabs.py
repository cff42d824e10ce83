"""Searching stored rows a slab at a time. Distances do not depend on what else a slab holds, and
ties go to the lower row, so the merged answer has the same bits as that of one search."""

import math
from typing import Any, NamedTuple

from gpuml.data.streaming.chunks import Batch, in_c_order, staged_matrices
from gpuml.kernels.distance import knn
from gpuml.kernels.distance.knn import Metric
from gpuml.kernels.sparse import knn as sparse_knn
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime.backend import Array, Backend, HostArray


class Nearest(NamedTuple):
    """As `find_neighbors` gives them: (queries, k), nearest first, Euclidean distances squared."""

    distances: Array
    rows: Array


class Index:
    """Of dense or sparse rows. The queries must be of the same kind."""

    def __init__(self, backend: Backend, rows: Array, metric: Metric, tree: bool | None) -> None:
        rows = in_c_order(backend, rows)
        if isinstance(rows, SparseRows):
            self._built = sparse_knn.build_index(backend, rows, metric)
        else:
            self._built = knn.build_index(backend, rows, metric, tree)

    def nearest(self, backend: Backend, queries: Array, k: int, reach: float = math.inf) -> Nearest:
        if isinstance(queries, SparseRows):
            return Nearest(*sparse_knn.find_neighbors(backend, self._built, queries, k))
        return Nearest(*knn.find_neighbors(backend, self._built, queries, k, reach))

    def within(
        self, backend: Backend, queries: Array, reaches: HostArray
    ) -> tuple[HostArray, HostArray, HostArray] | None:
        """As `find_within`."""
        if isinstance(queries, SparseRows) or not len(queries):
            return None
        return knn.find_within(backend, self._built, queries, reaches)


def index_bytes(rows: Array) -> int:
    """For each row: itself, its float32 copy for the filter, its sketch and its place."""
    if isinstance(rows, SparseRows):
        return sparse_knn.index_bytes(rows)
    return int(rows.shape[1] * (rows.itemsize + 6) + 32)


def search_in_slabs(
    backend: Backend, rows: Array, metric: Metric, tree: bool | None, queries: Array, k: int
) -> Nearest:
    cells = rows.cells_per_row if isinstance(rows, SparseRows) else None
    row_bytes = rows.nbytes // len(rows)
    step = backend.chunk_rows(2 * index_bytes(rows), row_bytes, None)  # Half is for the queries.
    slabs = ((piece.start, piece.table) for piece in Batch(rows).pieces(step, cells))
    best: list[Nearest] = []
    for start, slab in staged_matrices(backend, slabs, is_sparse=cells is not None):
        index = Index(backend, slab, metric, tree)
        distances, places = index.nearest(backend, queries, min(k, len(slab)))
        best = [merged(backend.xp, [*best, Nearest(distances, places + start)], k)]
    return best[0]


def merged(xp: Any, parts: list[Nearest], k: int) -> Nearest:
    """The k nearest of answers from slabs, which are given in row order."""
    distances, rows = (xp.concatenate(own, axis=1) for own in zip(*parts, strict=True))
    order = xp.argsort(distances, axis=1, kind="stable")[:, :k]
    return Nearest(*(xp.take_along_axis(own, order, axis=1) for own in (distances, rows)))


def finished(xp: Any, found: Nearest, metric: Metric | None, first_own: int | None) -> Nearest:
    """True distances. If the queries are the stored rows from `first_own` on, each loses its own
    row, or the last if duplicates have crowded its own out."""
    if first_own is not None:
        own = xp.arange(first_own, first_own + len(found.rows))[:, None]
        is_past = xp.cumsum(found.rows == own, axis=1)[:, :-1] > 0
        found = Nearest(*(xp.where(is_past, part[:, 1:], part[:, :-1]) for part in found))
    if metric == Metric.EUCLIDEAN:
        return Nearest(xp.sqrt(found.distances), found.rows)
    return found
