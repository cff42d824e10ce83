"""The rows are taken in stages, each several times the size of all before it. A query's k-th
distance so far lets only a few times k rows of the next stage through the filter, and those are
measured directly and merged in. Where ties overflow a query's list, it measures the whole stage."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels._cuda.pacing import items_per_launch, paced
from gpuml.kernels.distance.knn.bounds import ErrorBound, Metric, scattered_order
from gpuml.kernels.distance.knn.cuda_plain import PlainFilter
from gpuml.kernels.distance.knn.cuda_tensor import TensorFilter, suits_tensor_cores
from gpuml.kernels.distance.packing import ZERO_LENGTH_SQUARED
from gpuml.kernels.distance.packing.cuda import PANEL
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("merge.cu")
_REALS = np.dtype(np.float32), np.dtype(np.float64)
VARIANTS = [{"REAL": real, "QUERY": query} for real in _REALS for query in _REALS]
_GROWTH = 8
_MERGE_THREADS = 64
_FULL_GRID = 64  # merging blocks that keep a small card's float64 units busy


class Index(NamedTuple):
    rows: Array
    order: Array
    """int32: the row at each of the filter's places. Each stage is then a fair sample."""
    filter: PlainFilter | TensorFilter


def build_index(backend: Backend, rows: Array, metric: Metric, tree: bool | None) -> Index:
    bound = ErrorBound.of(backend, rows, metric)
    order = scattered_order(backend.xp, len(rows)).astype(np.int32)
    kind = TensorFilter if suits_tensor_cores(backend, rows, bound) else PlainFilter
    return Index(rows, order, kind.of(backend, rows, bound, order))


def find_neighbors(
    backend: Backend, index: Index, queries: Array, k: int, reach: float
) -> tuple[Array, Array]:
    distances = backend.xp.empty((len(queries), k), np.float64)
    neighbors = backend.xp.empty((len(queries), k), np.int32)
    (n_rows, n_columns), capacity = index.rows.shape, min(2 * _GROWTH * k + 256, len(index.rows))
    step = PANEL * min(
        items_per_launch(PANEL * n_rows * max(n_columns, 32) // index.filter.speed, np.float32),
        items_per_launch(PANEL * capacity * _merge_cost(n_columns, k), np.float64),
    )
    for own in paced(backend, len(queries), step):
        _search(backend, index, queries[own], capacity, distances[own], neighbors[own])
    return distances, neighbors


def find_within(backend: Backend, index: Index, queries: Array, reaches: Array) -> None:
    """Lists of unknown length do not suit a card, so it is asked for ever more neighbours."""


def _merge_cost(n_columns: int, k: int) -> int:
    """Of measuring a candidate and merging it in, in float64 multiply-adds."""
    return 4 * max(n_columns, 32) + k // 8


def _search(
    backend: Backend,
    index: Index,
    queries: Array,
    capacity: int,
    distances: Array,
    neighbors: Array,
) -> None:
    xp, (n_queries, k), (n_rows, n_columns) = backend.xp, distances.shape, index.rows.shape
    packed: Any = index.filter.pack(backend, queries)
    counts = xp.empty(n_queries, np.int32)
    lists = {
        "thresholds": xp.full(len(packed.offsets), -np.inf, np.float32),
        "counts": counts,
        "places": xp.empty((n_queries, capacity), np.int32),
        "n_queries": n_queries,
        "capacity": capacity,
    }
    metric = {
        "kind": int(index.filter.bound.metric),
        "n_columns": n_columns,
        "zero_length_squared": ZERO_LENGTH_SQUARED,
        "distance_scale": index.filter.distance_scale,
    }
    most_rows = items_per_launch(max(n_queries, _FULL_GRID) * _merge_cost(n_columns, k), np.float64)
    start, stop = 0, min(PANEL * blocks_for(k, PANEL), n_rows)
    while start < n_rows:
        if start:
            index.filter.list_candidates(backend, packed, start, stop, lists)
        # Only a stage that would be too long to measure whole is worth waiting for its counts.
        is_cut = stop - start > most_rows and (start == 0 or int(counts.max()) > capacity)
        for piece in paced(backend, stop - start, most_rows if is_cut else stop - start):
            Kernel(SOURCE, "merge_nearest", REAL=index.rows.dtype, QUERY=queries.dtype).launch(
                backend,
                n_queries,
                _MERGE_THREADS,
                rows=index.rows,
                order=index.order,
                queries=queries,
                query_offsets=packed.offsets,
                metric=metric,
                piece={
                    "start": start + piece.start,
                    "stop": start + piece.stop,
                    "is_filtered": start > 0,
                    "is_last": start + piece.stop == stop,
                },
                lists=lists,
                k=k,
                all_distances=distances,
                all_neighbors=neighbors,
            )
        start, stop = stop, min(stop * _GROWTH, n_rows)
