"""Some queries at a time get bounds on their distances to all the rows. The rows are dealt into
groups, and the k-th least of the groups' least upper bounds is the threshold."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.distance.knn.bounds import Metric
from gpuml.kernels.distance.packing import ZERO_LENGTH_SQUARED
from gpuml.kernels.sparse.knn import UNDERFLOW, relative_error
from gpuml.kernels.sparse.products import row_totals
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("knn.cu")
_THREADS, _TILE = 128, 4096
VARIANTS = [
    {"REAL": np.dtype(real), "QUERY": np.dtype(query), "THREADS": _THREADS}
    for real in (np.float32, np.float64)
    for query in (np.float32, np.float64)
]
_MOST_PAIRS, _BYTES_PER_PAIR = 2**25, 96  # the latter if all rows tie
_GROUPS_PER_NEIGHBOR, _FEWEST_GROUPS = 4, 64


class Index(NamedTuple):
    rows: SparseRows
    metric: Metric
    norms: Array


def build_index(backend: Backend, rows: SparseRows, metric: Metric) -> Index:
    return Index(rows, metric, _norms(backend, rows, metric))


def find_neighbors(
    backend: Backend, index: Index, queries: SparseRows, k: int
) -> tuple[Array, Array]:
    xp, n_rows = backend.xp, len(index.rows)
    distances, neighbors = xp.empty((len(queries), k)), xp.empty((len(queries), k), np.int32)
    step = max(min(backend.memory_budget() // _BYTES_PER_PAIR, _MOST_PAIRS) // n_rows, 1)
    for start in range(0, len(queries), step):
        own = slice(start, start + step)
        distances[own], neighbors[own] = _search(backend, index, queries[own], k)
    return distances, neighbors


def _search(backend: Backend, index: Index, queries: SparseRows, k: int) -> tuple[Array, Array]:
    xp, rows, n_rows = backend.xp, index.rows, len(index.rows)
    defines = {"REAL": rows.dtype, "QUERY": queries.dtype, "THREADS": _THREADS}
    shared = {"n_rows": n_rows, "queries": _arrays(queries), "metric": int(index.metric)}
    overlaps = xp.empty((len(queries), n_rows))
    Kernel(SOURCE, "add_overlaps", **defines).launch(
        backend,
        len(queries) * blocks_for(n_rows, _TILE),
        _THREADS,
        inverted=_arrays(rows.T),
        overlaps=overlaps,
        **shared,
    )
    lower, upper = _bounds(xp, index, _norms(backend, queries, index.metric)[:, None], overlaps)
    n_groups = min(max(_GROUPS_PER_NEIGHBOR * k, _FEWEST_GROUPS), n_rows)
    groups = upper[:, : n_rows - n_rows % n_groups].reshape(len(queries), -1, n_groups)
    pairs = xp.flatnonzero(lower <= xp.sort(groups.min(axis=1), axis=1)[:, k - 1 : k])
    distances = xp.empty(len(pairs))
    Kernel(SOURCE, "measure", **defines).launch(
        backend,
        blocks_for(len(pairs), _THREADS),
        _THREADS,
        rows=_arrays(rows),
        zero_length_squared=ZERO_LENGTH_SQUARED,
        pairs=pairs,
        n_pairs=len(pairs),
        distances=distances,
        **shared,
    )
    order = xp.argsort(distances, kind="stable")
    order = order[xp.argsort(pairs[order] // n_rows, kind="stable")]
    firsts = xp.searchsorted(pairs, xp.arange(len(queries)) * n_rows)
    nearest = order[firsts[:, None] + xp.arange(k)]
    return distances[nearest], pairs[nearest] % n_rows


def _bounds(xp: Array, index: Index, norms: Array, overlaps: Array) -> tuple[Array, Array]:
    """On the distances, or for the cosine on the distances less 1."""
    error = relative_error(index.rows.n_columns)
    if index.metric == Metric.INNER_PRODUCT:  # The overlap is the direct sum.
        return (exact := -overlaps), exact
    if index.metric == Metric.COSINE:
        own, others = (
            xp.where(squares < ZERO_LENGTH_SQUARED, np.inf, squares) ** -0.5
            for squares in (norms, index.norms)
        )
        estimates, margins = overlaps * -own * others, error
    else:
        sums = norms + index.norms
        estimates = sums - overlaps * (2 if index.metric == Metric.EUCLIDEAN else 1)
        margins = sums * error + UNDERFLOW
    return estimates - margins, estimates + margins


def _norms(backend: Backend, rows: SparseRows, metric: Metric) -> Array:
    # A product widens each cell, which a cast would flush to zero if it is subnormal.
    cells = SparseRows(backend.xp.arange(rows.nnz + 1), rows.columns, rows.values, rows.n_columns)
    values = row_totals(backend, cells, rows.values)
    return row_totals(backend, rows, abs(values) if metric == Metric.MANHATTAN else values * values)


def _arrays(rows: SparseRows) -> dict[str, Array]:
    return {"starts": rows.starts, "columns": rows.columns, "values": rows.values}
