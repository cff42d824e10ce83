"""Searching stored rows a slab at a time. Distances do not depend on what else a slab holds, and
ties go to the lower row, so the merged answer has the same bits as that of one search."""

from typing import Any, NamedTuple

from gpuml.kernels.distance.knn import Metric, build_index, find_neighbors
from gpuml.runtime.backend import Array, Backend
from gpuml.runtime.staging import staged


class Nearest(NamedTuple):
    """As `find_neighbors` gives them: (queries, k), nearest first, Euclidean distances squared."""

    distances: Array
    rows: Array


def index_bytes(rows: Array) -> int:
    """For each row: itself, its float32 copy for the filter, its sketch and its place."""
    return int(rows.shape[1] * (rows.itemsize + 6) + 32)


def search_in_slabs(
    backend: Backend, rows: Array, metric: Metric, tree: bool | None, queries: Array, k: int
) -> Nearest:
    row_bytes = rows.shape[1] * rows.itemsize
    step = backend.chunk_rows(2 * index_bytes(rows), row_bytes, None)  # Half is for the queries.
    slabs = ((start, rows[start : start + step]) for start in range(0, len(rows), step))
    best: list[Nearest] = []
    for start, slab in staged(backend, slabs):
        index = build_index(backend, backend.contiguous(slab), metric, tree)
        distances, places = find_neighbors(backend, index, queries, min(k, len(slab)))
        best = [merged(backend.xp, [*best, Nearest(distances, places + start)], k)]
    return best[0]


def merged(xp: Any, parts: list[Nearest], k: int) -> Nearest:
    """The k nearest of answers from slabs, which are given in row order."""
    distances, rows = (xp.concatenate(own, axis=1) for own in zip(*parts, strict=True))
    order = xp.argsort(distances, axis=1, kind="stable")[:, :k]
    return Nearest(*(xp.take_along_axis(own, order, axis=1) for own in (distances, rows)))


def finished(xp: Any, found: Nearest, metric: Metric, first_own: int | None) -> Nearest:
    """True distances. If the queries are the stored rows from `first_own` on, each loses its own
    row, or the last if duplicates have crowded its own out."""
    if first_own is not None:
        own = xp.arange(first_own, first_own + len(found.rows))[:, None]
        is_past = xp.cumsum(found.rows == own, axis=1)[:, :-1] > 0
        found = Nearest(*(xp.where(is_past, part[:, 1:], part[:, :-1]) for part in found))
    if metric == Metric.EUCLIDEAN:
        return Nearest(xp.sqrt(found.distances), found.rows)
    return found
