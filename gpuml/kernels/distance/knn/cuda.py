"""The rows are taken in slabs, each several times the size of all before it. A query's k-th
distance so far lets only a few times k rows of the next slab through the filter, and those are
measured directly and merged in. Nothing is read back."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.distance.knn.bounds import Bounded, Gauge, Metric, scattering_step
from gpuml.kernels.distance.packing import ZERO_LENGTH_SQUARED
from gpuml.kernels.distance.packing.cuda import PANEL
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("knn.cu")
VARIANTS = [
    {"REAL": np.dtype(real), "IS_MANHATTAN": is_manhattan, "QUERY_RUN": run}
    for real in (np.float32, np.float64)
    for is_manhattan in (False, True)
    for run in (1, 8)
]
_GROWTH = 8
_FILTER_THREADS = 256
_MERGE_THREADS = 64
_QUERY_THREADS = 16  # of a filtering block, along the queries
_CELLS_IN_A_BATCH = 2**42  # query x row x column: a fraction of a second, so that Ctrl-C is heard


class Index(NamedTuple):
    rows: Array
    gauge: Gauge
    order: Array
    """int32: the row at each place of the panels. Each slab is then a fair sample."""
    bounded: Bounded


def build_index(backend: Backend, rows: Array, metric: Metric, tree: bool | None) -> Index:
    gauge = Gauge.of(backend, rows, metric)
    places = backend.xp.arange(len(rows), dtype=np.int64)
    order = (places * scattering_step(len(rows)) % len(rows)).astype(np.int32)
    return Index(rows, gauge, order, gauge.bound(backend, rows, order))


def find_neighbors(backend: Backend, index: Index, queries: Array, k: int) -> tuple[Array, Array]:
    distances = backend.xp.empty((len(queries), k), np.float64)
    neighbors = backend.xp.empty((len(queries), k), np.int32)
    step = PANEL * max(
        _CELLS_IN_A_BATCH // (PANEL * len(index.rows) * max(queries.shape[1], 32)), 1
    )
    for start in range(0, len(queries), step):
        if start:
            backend.xp.cuda.Device().synchronize()
        batch = slice(start, start + step)
        _search(backend, index, queries[batch], distances[batch], neighbors[batch])
    return distances, neighbors


def _search(
    backend: Backend, index: Index, queries: Array, distances: Array, neighbors: Array
) -> None:
    xp, gauge = backend.xp, index.gauge
    (n_queries, k), (n_rows, n_columns) = distances.shape, index.rows.shape
    run = 1 if n_queries <= 2 * _QUERY_THREADS else 8
    is_manhattan = gauge.metric == Metric.MANHATTAN
    defines = {"REAL": index.rows.dtype, "IS_MANHATTAN": is_manhattan, "QUERY_RUN": run}
    bounded, capacity = gauge.bound(backend, queries), min(2 * _GROWTH * k + 256, n_rows)
    query_values = bounded.values if is_manhattan else bounded.values * -2
    lists = {
        "n_columns": n_columns,
        "limits": xp.full(len(bounded.floors), -np.inf, np.float32),
        "capacity": capacity,
        "n_listed": xp.empty(n_queries, np.int32),
        "listed": xp.empty((n_queries, capacity), np.int32),
    }
    start, stop = 0, min(PANEL * blocks_for(k, PANEL), n_rows)
    while start < n_rows:
        if start:
            n_tiles = blocks_for(n_queries, _QUERY_THREADS * run)
            Kernel(SOURCE, "filter_rows", **defines).launch(
                backend,
                n_tiles * blocks_for(stop - start, PANEL),
                _FILTER_THREADS,
                values=index.bounded.values,
                floors=index.bounded.floors,
                query_values=query_values,
                n_tiles=n_tiles,
                start=start,
                stop=stop,
                **lists,
            )
        Kernel(SOURCE, "merge_nearest", **defines).launch(
            backend,
            n_queries,
            _MERGE_THREADS,
            rows=index.rows,
            order=index.order,
            queries=queries,
            query_floors=bounded.floors,
            is_cosine=int(gauge.metric == Metric.COSINE),
            zero_length_squared=ZERO_LENGTH_SQUARED,
            stretch=gauge.stretch,
            start=start,
            stop=stop,
            k=k,
            all_distances=distances,
            all_neighbors=neighbors,
            **lists,
        )
        start, stop = stop, min(stop * _GROWTH, n_rows)
