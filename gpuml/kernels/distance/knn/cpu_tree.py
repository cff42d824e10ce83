"""A balanced k-d tree, for rows with few columns.

It needs no error bound: the distance to a box is summed as a row's is, and rounding keeps order.
Nodes are numbered from 1, the children of n being 2n and 2n + 1.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    advance,
    on_stack,
    pointer,
    pointers,
    prefetch,
    trailing_zeros,
    wide,
)
from gpuml.kernels._cpu.jit import helper, inlined, kernel, read_only
from gpuml.kernels.distance.knn.bounds import Metric
from gpuml.kernels.distance.knn.cpu_selection import NO_ROW, clear_heap, precedes, push, sort_pairs
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

LEAF_ROWS = 64
_CACHED_CELLS = 2**22  # Past this, the lines of a leaf are worth asking for all at once.
_TRIAL_QUERIES = 32
_TRIAL_NEIGHBORS = 4


class Nodes(NamedTuple):
    n_rows: int
    n_columns: int
    n_leaves: int
    is_manhattan: bool
    stride: int
    columns: Any
    """(columns, stride): the rows in the order of the leaves, and space to read past."""
    order: Any
    boxes: Any
    """(nodes, columns, 2): the least and the greatest value."""
    first_rows: Any
    """The lowest row number in each node, by which a box full of ties is passed over."""


class Tree:
    def __init__(
        self, backend: Backend, rows: HostArray, metric: Metric, leaf_rows: int = LEAF_ROWS
    ) -> None:
        n_rows, n_columns = rows.shape
        depth = ((n_rows - 1) // leaf_rows).bit_length()
        columns = np.zeros((n_columns, n_rows + LEAF_ROWS), rows.dtype)
        columns[:, :n_rows] = rows.T
        self.arrays = Nodes(
            *(n_rows, n_columns, 2**depth, metric == Metric.MANHATTAN, columns.shape[1], columns),
            np.arange(n_rows, dtype=np.int32),
            np.empty((2 << depth, n_columns, 2), rows.dtype),
            np.empty(2 << depth, np.int32),
        )
        for level in range(depth + 1):
            node_rows = n_rows >> level
            tasks = spans(2**level, backend.n_threads, 2**14 // node_rows, 2**21 // node_rows)
            run_tasks(partial(_split_nodes, self.arrays, level), tasks, backend.n_threads)

    @property
    def order(self) -> HostArray:
        """The rows, leaf by leaf."""
        return np.asarray(self.arrays.order)

    def find(self, backend: Backend, queries: HostArray, k: int) -> tuple[HostArray, HostArray]:
        distances, neighbors = np.empty((len(queries), k)), np.empty((len(queries), k), np.int32)
        if len(queries) == 1:  # Even cutting up the work would take as long as the search.
            self._search(queries, distances, neighbors)
            return distances, neighbors

        def work(span: tuple[int, int]) -> None:
            own = slice(*span)
            self._search(queries[own], distances[own], neighbors[own])

        longest = min(2**32 // (self.arrays.columns.size + 2**10 * k), 2048)
        run_tasks(work, spans(len(queries), backend.n_threads, 128, longest), backend.n_threads)
        return distances, neighbors

    def visit_exponent(self, rows: HostArray) -> float:
        """The power of the number of leaves that a query like these rows opens."""
        queries = np.array(rows[:: -(-len(rows) // _TRIAL_QUERIES)], np.float64)
        shape = len(queries), _TRIAL_NEIGHBORS
        n_visits = self._search(queries, np.empty(shape), np.empty(shape, np.int32))
        return math.log(n_visits / len(queries), self.arrays.n_leaves)

    def _search(self, queries: HostArray, distances: HostArray, neighbors: HostArray) -> int:
        return _search(self.arrays, read_only(queries), distances, neighbors)


@kernel
def _split_nodes(arrays: Nodes, level: int, span: tuple[int, int]) -> None:
    t = pointers(arrays)
    for place in range(span[0], span[1]):
        node = (1 << level) + place
        start, stop = place * t.n_rows >> level, (place + 1) * t.n_rows >> level
        widest, extent = 0, -1.0
        for column in range(t.n_columns):
            low, high = _range_of(advance(t.columns, column * t.stride), start, stop)
            box = advance(t.boxes, 2 * (node * t.n_columns + column))
            box[0], box[1] = low, high
            if np.float64(high) - low > extent:
                widest, extent = column, np.float64(high) - low
        first_row = NO_ROW
        for at in range(start, stop):
            first_row = min(first_row, t.order[at])
        t.first_rows[node] = first_row
        if node < t.n_leaves and extent > 0:
            _select(t, widest, start, stop - 1, (2 * place + 1) * t.n_rows >> level + 1)


@inlined
def _range_of(values: Pointer, start: int, stop: int) -> tuple[float, float]:
    low = high = other_low = other_high = values[stop - 1]
    for at in range(start, stop - 1, 2):
        low, high = min(low, values[at]), max(high, values[at])
        other_low, other_high = min(other_low, values[at + 1]), max(other_high, values[at + 1])
    return min(low, other_low), max(high, other_high)


@helper
def _select(t: Nodes, by: int, first: int, last: int, middle: int) -> None:
    """Quickselect on the rows from first to last: none before `middle` exceeds one after."""
    keys, draw = advance(t.columns, by * t.stride), middle
    while first < last:
        draw = (draw * 1103515245 + 12345) & (2**31 - 1)
        a, b, c = keys[first + draw % (last - first + 1)], keys[middle], keys[last]
        pivot, left, right = max(min(a, b), min(max(a, b), c)), first, last
        while left <= right:
            while keys[left] < pivot:
                left += 1
            while keys[right] > pivot:
                right -= 1
            if left <= right:
                t.order[left], t.order[right] = t.order[right], t.order[left]
                for column in range(t.n_columns):
                    values = advance(t.columns, column * t.stride)
                    values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        first, last = (left if right < middle else first), (right if middle < left else last)


@kernel
def _search(
    arrays: Nodes, queries: HostArray, all_distances: HostArray, all_neighbors: HostArray
) -> int:
    """Returns the number of leaves that it opened."""
    stack, bounds = on_stack(np.int64), on_stack(np.float64)
    t, k, n_visits = pointers(arrays), all_distances.shape[1], 0
    for query in range(len(queries)):
        point = advance(pointer(queries), query * t.n_columns)
        distances = advance(pointer(all_distances), query * k)
        neighbors = advance(pointer(all_neighbors), query * k)
        clear_heap(distances, neighbors, k)
        stack[0], bounds[0], height = 1, 0.0, 1
        while height:
            height -= 1
            node, bound = stack[height], bounds[height]
            while bound < distances[0] or (
                bound == distances[0] and t.first_rows[node] < neighbors[0]
            ):
                if node >= t.n_leaves:
                    _scan_leaf(t, node - t.n_leaves, point, distances, neighbors, k)
                    n_visits += 1
                    break
                left, right = (
                    box_distance(t, 2 * node, point),
                    box_distance(t, 2 * node + 1, point),
                )
                node = 2 * node + precedes(right, 1, left, 0)
                stack[height], bounds[height] = node ^ 1, max(left, right)
                bound, height = min(left, right), height + 1
        sort_pairs(distances, neighbors, k, stack)
    return n_visits


@inlined
def box_distance(t: Nodes, node: int, point: Pointer) -> float:
    box, total = advance(t.boxes, 2 * node * t.n_columns), 0.0
    for column in range(t.n_columns):
        outside = point[column] - min(max(point[column], box[2 * column]), box[2 * column + 1])
        total += abs(outside) if t.is_manhattan else outside * outside
    return total


@inlined
def leaf_distances(t: Nodes, start: int, point: Pointer) -> Any:
    """A vector of them, to the rows from place `start` on."""
    sums = zero = simd.row_zeros(point)
    for column in range(t.n_columns):
        differences = (zero + point[column]) - simd.load(t.columns, column * t.stride + start, zero)
        sums += simd.absolute(differences) if t.is_manhattan else differences * differences
    return sums


@inlined
def _scan_leaf(
    t: Nodes, leaf: int, point: Pointer, distances: Pointer, neighbors: Pointer, k: int
) -> None:
    zero, depth = simd.row_zeros(distances), trailing_zeros(t.n_leaves)
    width, stop = simd.lane_count(zero), (leaf + 1) * t.n_rows >> depth
    first, spilled = leaf * t.n_rows >> depth, on_stack(distances)
    for column in range(t.n_columns if t.n_rows * t.n_columns > _CACHED_CELLS else 0):
        for start in range(first + width, stop + width - 1, width):
            prefetch(advance(t.columns, column * t.stride + start))
    for start in range(first, stop, width):
        sums = leaf_distances(t, start, point)
        hits = simd.at_most(sums, distances[0]) & ((1 << min(width, stop - start)) - 1)
        simd.store(spilled, 0, sums)
        while hits:
            lane = trailing_zeros(hits)
            hits &= hits - 1
            push(distances, neighbors, k, spilled[lane], wide(t.order[start + lane]))
