"""Each query's list of the rows that may still be among its neighbours.

Now and then the k-th least upper bound in the list becomes the query's limit, and the rows whose
lower bounds are past it are dropped. So few rows beyond k are ever measured directly.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cpu import packs
from gpuml.kernels._cpu.intrinsics import Pointer, advance, trailing_zeros, wide
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels.distance.knn.bounds import Metric
from gpuml.kernels.distance.knn.cpu_pairs import PENDING_RANGES, precedes, select_pairs, sort_pairs
from gpuml.kernels.distance.packing import ZERO_LENGTH_SQUARED

_CROWD = 64  # rows beyond 2k that may stay listed unmeasured
_SPARE = 8  # rows beyond k between two reviews, so that a small k is not reviewed all the time


class Problem(NamedTuple):
    n_rows: int
    n_columns: int
    k: int
    metric: int
    rows: Any
    order: Any
    """The row at each place of the panels."""
    values: Any
    floors: Any
    margins: Any
    queries: Any
    query_margins: Any


class Shortlists(NamedTuple):
    capacity: int
    limits: Any
    """For each query, the largest F that a neighbour can have."""
    counts: Any
    due_counts: Any
    sums: Any
    places: Any
    measured: Any
    """This and the rest are room to order one list."""
    keys: Any
    key_rows: Any
    pending: Any

    @classmethod
    def of(cls, n_queries: int, n_slots: int, k: int) -> "Shortlists":
        """The slots past the queries have a limit that no row meets."""
        capacity = 3 * k + _CROWD + _SPARE
        limits = np.full(n_slots, -np.inf, np.float32)
        limits[:n_queries] = np.inf
        return cls(
            *(capacity, limits, np.zeros(n_queries, np.int64), np.full(n_queries, 2 * k + _SPARE)),
            np.empty((n_queries, capacity), np.float32),
            np.empty((n_queries, capacity), np.int32),
            np.empty(capacity),
            np.empty(capacity),
            np.empty(capacity, np.int32),
            np.empty(PENDING_RANGES, np.int64),
        )


@inlined
def list_rows(
    problem: Problem, lists: Shortlists, query: int, first_place: int, sums: Pointer
) -> None:
    """List the rows of a panel whose `sums` are within the query's limit."""
    pack = packs.load(sums, 0, packs.zeros(sums))
    hits = packs.at_most(pack, lists.limits[query])
    while hits:
        lane, slot = trailing_zeros(hits), query * lists.capacity + lists.counts[query]
        hits &= hits - 1
        lists.sums[slot], lists.places[slot] = sums[lane], first_place + lane
        lists.counts[query] += first_place + lane < problem.n_rows
        if lists.counts[query] == lists.due_counts[query]:
            _review(problem, lists, query)
            hits &= packs.at_most(packs.load(sums, 0, pack), lists.limits[query])


@helper
def finish(
    problem: Problem, lists: Shortlists, query: int, distances: Pointer, neighbors: Pointer
) -> None:
    if lists.counts[query] > problem.k:
        _review(problem, lists, query)
    _measure(problem, lists, query)
    sort_pairs(lists.keys, lists.key_rows, problem.k, lists.pending)
    for at in range(problem.k):
        distances[at], neighbors[at] = lists.keys[at], lists.key_rows[at]


@helper
def _review(problem: Problem, lists: Shortlists, query: int) -> None:
    start, k = query * lists.capacity, problem.k
    sums, places = advance(lists.sums, start), advance(lists.places, start)
    for at in range(lists.counts[query]):
        lists.keys[at] = np.float64(sums[at]) + problem.margins[places[at]]
        lists.key_rows[at] = places[at]
    select_pairs(lists.keys, lists.key_rows, lists.counts[query], k - 1)
    # F is a float32 itself, so rounding the limit cannot put it on the wrong side.
    lists.limits[query] = min(lists.keys[k - 1] + problem.query_margins[query], lists.limits[query])
    count = 0
    for at in range(lists.counts[query]):
        is_kept = sums[at] <= lists.limits[query]
        sums[count], places[count] = sums[at], places[at]
        count += is_kept
    lists.counts[query] = count
    if count > 2 * k + _CROWD:  # The bounds cannot tell these rows apart.
        _measure(problem, lists, query)
        last_distance, last_row, kept = lists.keys[k - 1], lists.key_rows[k - 1], 0
        for at in range(count):
            sums[kept], places[kept] = sums[at], places[at]
            kept += not precedes(
                last_distance, last_row, lists.measured[at], problem.order[places[at]]
            )
        lists.counts[query] = count = kept
    lists.due_counts[query] = count + k + _SPARE


@helper
def _measure(problem: Problem, lists: Shortlists, query: int) -> None:
    """Leave the k nearest of the listed rows, and their distances, at the start of the keys."""
    n_columns, count = problem.n_columns, lists.counts[query]
    point = advance(problem.queries, query * n_columns)
    for at in range(count):
        row = wide(problem.order[lists.places[query * lists.capacity + at]])
        values = advance(problem.rows, row * n_columns)
        lists.keys[at] = lists.measured[at] = direct_distance(
            point, values, n_columns, problem.metric
        )
        lists.key_rows[at] = row
    if count > problem.k:
        select_pairs(lists.keys, lists.key_rows, count, problem.k - 1)


@inlined
def direct_distance(query: Pointer, row: Pointer, n_columns: int, metric: int) -> float:
    total = 0.0
    if metric != Metric.COSINE.value:
        for column in range(n_columns):
            gap = query[column] - row[column]
            total += abs(gap) if metric == Metric.MANHATTAN.value else gap * gap
        return total
    query_squares = row_squares = 0.0
    for column in range(n_columns):
        total += query[column] * row[column]
        query_squares += query[column] * query[column]
        row_squares += np.float64(row[column]) * row[column]
    if min(query_squares, row_squares) < ZERO_LENGTH_SQUARED:
        return 1.0
    return min(max(1 - total / (math.sqrt(query_squares) * math.sqrt(row_squares)), 0.0), 2.0)
