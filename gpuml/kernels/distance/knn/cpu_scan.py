"""Brute-force search, with the filter fused into the product.

Each query keeps a list of candidates. Now and then the k-th least upper bound in the list becomes
its threshold, and the rows whose lower bounds are past that are pruned. So few rows beyond k are
ever measured directly.

Where the rows have sketches, similar rows share a panel and similar queries a tile. Most pairs of
those are then passed over after a product of the sketches alone.
"""

import math
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.gemm import BLOCK_ROWS as TILE
from gpuml.kernels._cpu.gemm import block_absolute_differences, block_products
from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer, pointers, trailing_zeros, wide
from gpuml.kernels._cpu.jit import helper, inlined, kernel, read_only
from gpuml.kernels.distance.knn.bounds import BoundedPanels, ErrorBound, Metric, scattered_order
from gpuml.kernels.distance.knn.cpu_selection import (
    STACK_SIZE,
    clear_heap,
    precedes,
    push,
    select_pairs,
    sort_pairs,
)
from gpuml.kernels.distance.knn.cpu_sketch import LEADING, Sketcher
from gpuml.kernels.distance.packing import ZERO_LENGTH_SQUARED, largest_coordinate
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import new_stop_flag, run_tasks, spans

_QUERY_CACHE_BYTES = 2**20  # The queries of a task share each panel while it is in the cache.
_CELLS_FOR_A_THREAD = 2**20
_FEWEST_CELLS_FOR_TILES = 2**20  # Up to here, preparing tiles takes longer than they save.
_SHORT_TASK_CELLS = 2**32  # A task up to this size needs no flag to call it off.
_SEQUENTIAL_BYTES = 2**17  # Memory is fastest in order, but sorted rows must not come in order.
_MOST_TIES = 64  # rows beyond 2k that may stay listed unmeasured
_SPARE = 8  # rows beyond k between two prunings, so that a small k is not pruned all the time
_LARGEST = largest_coordinate(np.float32)


class ScanIndex(NamedTuple):
    n_rows: int
    n_columns: int
    metric: int
    rows: Any
    order: Any
    """The row at each place of the panels."""
    values: Any
    offsets: Any
    margins: Any


class _Candidates(NamedTuple):
    """The lists of one task's queries."""

    k: int
    capacity: int
    queries: Any
    query_margins: Any
    thresholds: Any
    """For each query, the largest F that a neighbour can have."""
    counts: Any
    prune_at: Any
    sums: Any
    places: Any
    measured: Any
    """This and the rest are scratch to order one list."""
    keys: Any
    key_rows: Any
    stack: Any

    @classmethod
    def of(
        cls, queries: HostArray, margins: HostArray, k: int, first_thresholds: HostArray
    ) -> "_Candidates":
        """The last tile is filled up with thresholds that no row meets."""
        count, capacity = len(queries), 3 * k + _MOST_TIES + _SPARE
        thresholds = np.full(count + -count % TILE, np.nan, np.float32)
        thresholds[:count] = first_thresholds
        counts = np.zeros(count, np.int64), np.full(count, 2 * k + _SPARE)
        lists = np.empty((count, capacity), np.float32), np.empty((count, capacity), np.int32)
        keys = np.empty(capacity), np.empty(capacity), np.empty(capacity, np.int32)
        stack = np.empty(STACK_SIZE, np.int64)
        return cls(
            k, capacity, read_only(queries), margins, thresholds, *counts, *lists, *keys, stack
        )


class _Sketches(NamedTuple):
    """One task's; of no columns where there are none."""

    n_columns: int
    values: Any
    offsets: Any
    tiles: Any
    shifts: Any
    """For each query, what turns its threshold into that for the sketches."""


_NO_PANELS = np.empty((0, 0, 0), np.float32)
_NO_SKETCHES = _Sketches(0, _NO_PANELS, np.empty(0, np.float32), _NO_PANELS, np.empty(0))


class Scan:
    def __init__(self, backend: Backend, rows: HostArray, metric: Metric) -> None:
        bound = self._bound = ErrorBound.of(backend, rows, metric)
        self._sketcher = Sketcher.of(backend, rows, bound)
        order: HostArray = np.arange(len(rows), dtype=np.int32)
        if self._sketcher:
            sketches, order = self._sketcher.sketch(backend, rows)
            self._sketches = self._sketcher.bound.pack(backend, sketches, order)
            self._panel_centres = self._sketches.values[:, :LEADING].mean(axis=2)
        panels = bound.pack(backend, rows, order)
        self.arrays = ScanIndex(
            len(rows), rows.shape[1], int(metric), read_only(rows), order, *panels
        )
        self._constants = bound.scale, bound.distance_scale, *bound.errors()
        length = max(_SEQUENTIAL_BYTES // panels.values[0].nbytes, 1)
        starts = length * scattered_order(np, -(-len(panels.values) // length))
        visits = (starts[:, None] + np.arange(length)).ravel()
        self._visits = visits[visits < len(panels.values)]

    @property
    def has_sketches(self) -> bool:
        return self._sketcher is not None

    def find(
        self, backend: Backend, queries: HostArray, k: int, reach: float
    ) -> tuple[HostArray, HostArray]:
        visits, n_cells = self._visits, self.arrays.rows.size
        if self._sketcher or not self._bound.metric.is_minkowski:
            return self._find_by_tiles(backend, queries, k, reach)
        if len(queries) * (n_cells + 2**10 * k) <= _FEWEST_CELLS_FOR_TILES:
            return self._find_singly(queries, k, visits)
        if len(queries) != 1:
            return self._find_by_tiles(backend, queries, k, reach)
        n_parts = self._part_count(backend.n_threads, k)
        # The caller gets through about this much before another thread has woken.
        head = len(visits) * _CELLS_FOR_A_THREAD // n_cells
        cuts = [head + (len(visits) - head) * at // n_parts for at in range(1, n_parts)]
        parts = [visits[slice(*own)] for own in pairwise([0, *cuts, None])]
        found = run_tasks(partial(self._find_singly, queries, k), parts, n_parts)
        return _merged(*zip(*found, strict=True))

    def _part_count(self, n_threads: int, k: int) -> int:
        """Among how many threads the rows are worth sharing out."""
        (n_panels, _, width), n_cells = self.arrays.values.shape, self.arrays.rows.size
        worthwhile = min(n_cells // _CELLS_FOR_A_THREAD, n_panels // (8 * k // width + 2))
        return int(max(min(n_threads, worthwhile), 1))

    def _find_singly(
        self, queries: HostArray, k: int, visits: HostArray
    ) -> tuple[HostArray, HostArray]:
        found = np.empty((len(queries), k)), np.empty((len(queries), k), np.int32)
        scratch = np.empty(queries.shape[1], np.float32), np.empty(STACK_SIZE, np.int64)
        scaling = self._bound.scaler.centre, self._constants
        _scan_singly(self.arrays, *scaling, read_only(queries), visits, scratch, found)
        return found

    def _find_by_tiles(
        self, backend: Backend, queries: HostArray, k: int, reach: float
    ) -> tuple[HostArray, HostArray]:
        (n_queries, n_columns), n_threads, index = queries.shape, backend.n_threads, self.arrays
        n_tiles, width = -(-n_queries // TILE), index.values.shape[2]
        n_parts = self._part_count(n_threads, k) if n_tiles < 4 * n_threads else 1
        most_tiles = max(_QUERY_CACHE_BYTES // (TILE * (4 * n_columns + 24 * k + 256)), 4)
        fewest_tiles = _CELLS_FOR_A_THREAD // index.rows.size
        tile_spans = spans(n_tiles, n_threads // n_parts, fewest_tiles, most_tiles)
        shape, stop = (n_parts, n_queries, k), new_stop_flag()
        distances, neighbors = np.empty(shape), np.empty(shape, np.int32)
        order = coarse = None
        if self._sketcher:
            sketches, order = self._sketcher.sketch(backend, queries)
            queries, coarse = queries[order], self._sketcher.bound.pack(backend, sketches, order)
        fine, thresholds = self.packed(backend, queries, reach)

        def work(task: tuple[int, int, int]) -> None:
            part, first_tile, last_tile = task
            own = slice(first_tile * TILE, min(last_tile * TILE, n_queries))
            tiles, lists = (
                self.tiles(fine, own),
                _Candidates.of(queries[own], fine.margins[own], k, thresholds[own]),
            )
            if coarse is None:
                first, last = (len(index.values) * at // n_parts for at in (part, part + 1))
                sketched, visits = _NO_SKETCHES, np.arange(first, last)
                if len(tiles) > 1:  # One tile waits for memory, which is fastest in order.
                    visits = first + scattered_order(np, last - first)
            else:
                sketched, visits = self._nearest_first(fine, coarse, own)
                visits = visits[part::n_parts].copy()
            found = distances[part, own], neighbors[part, own]
            _scan(index, lists, sketched, tiles, visits, np.empty(TILE * width, "f4"), found, stop)

        tasks = [(part, *span) for part in range(n_parts) for span in tile_spans]
        is_short = TILE * most_tiles * (index.rows.size + 2**10 * k) < _SHORT_TASK_CELLS
        run_tasks(work, tasks, n_threads, None if is_short or n_tiles == 1 else stop)
        nearest = _merged(distances, neighbors) if n_parts > 1 else (distances[0], neighbors[0])
        as_asked = slice(None) if order is None else np.argsort(order)
        return nearest[0][as_asked], nearest[1][as_asked]

    def packed(
        self, backend: Backend, queries: HostArray, reach: float | HostArray
    ) -> tuple[BoundedPanels, HostArray]:
        """The queries' panels, and for each the largest F that a row within reach can have."""
        panels = self._bound.pack(backend, queries)
        with np.errstate(over="ignore", invalid="ignore"):
            offsets = panels.offsets[: len(queries)].astype(np.float64)
            thresholds = np.fmin(reach * self._bound.distance_scale - offsets, np.inf)
            return panels, thresholds.astype(np.float32)

    def tiles(self, queries: BoundedPanels, own: slice) -> HostArray:
        tiles = np.empty((-((own.start - own.stop) // TILE), queries.values.shape[1], TILE), "f4")
        factor = 1 if self._bound.metric == Metric.MANHATTAN else -2
        _tile_queries(queries.values, own.start, own.stop, factor, tiles)
        return tiles

    def _nearest_first(
        self, fine: BoundedPanels, coarse: BoundedPanels, own: slice
    ) -> tuple[_Sketches, HostArray]:
        """Some queries' sketches, and the panels in the order that lowers thresholds soonest."""
        tiles, (values, offsets, _) = self.tiles(coarse, own), self._sketches
        shifts = simd.zero_padded(fine.offsets[own].astype(np.float64) - coarse.offsets[own], TILE)
        differences = self._panel_centres - tiles[:, :LEADING].mean(axis=(0, 2)) / -2
        visits = np.argsort((differences**2).sum(axis=1))
        return _Sketches(tiles.shape[1], values, offsets, tiles, shifts), visits


def _merged(distances: Any, neighbors: Any) -> tuple[HostArray, HostArray]:
    """The k nearest over all the parts of (parts, queries, k)."""
    n_queries, k = distances[0].shape
    distances, neighbors = np.concatenate(distances, axis=1), np.concatenate(neighbors, axis=1)
    best = np.arange(n_queries)[:, None], np.lexsort((neighbors, distances))[:, :k]
    return distances[best], neighbors[best]


@kernel
def _tile_queries(values: HostArray, first: int, stop: int, factor: int, tiles: HostArray) -> None:
    for place in range(len(tiles) * TILE):
        panel, lane = divmod(min(first + place, stop - 1), values.shape[2])
        for column in range(values.shape[1]):
            tiles[place // TILE, column, place % TILE] = factor * values[panel, column, lane]


@kernel
def _scan(
    index_arrays: ScanIndex,
    list_arrays: _Candidates,
    sketches: _Sketches,
    tiles: HostArray,
    visits: HostArray,
    spilled: HostArray,
    found: tuple[HostArray, HostArray],
    stop: HostArray,
) -> None:
    index, lists, zero = pointers(index_arrays), pointers(list_arrays), simd.wide_zeros(tiles)
    width, n_columns, (distances, neighbors) = simd.lane_count(zero), index.n_columns, found
    for visit in visits:
        if stop[0]:
            return
        first = visit * width
        panel = advance(index.values, first * n_columns)
        for query in range(0, len(distances), TILE):
            if sketches.n_columns and not _may_be_near(pointers(sketches), lists, query, first):
                continue
            offsets = simd.load(index.offsets, first, zero)
            tile = advance(pointer(tiles), query * n_columns)
            if index.metric == Metric.MANHATTAN.value:
                sums = block_absolute_differences(offsets, n_columns, tile, panel)
            else:
                sums = block_products(offsets, n_columns, tile, panel)
            near = 0
            for at in range(TILE):
                near |= (simd.at_most(sums[at], lists.thresholds[query + at]) != 0) << at
            if not near:
                continue
            for at in range(TILE):
                simd.store(pointer(spilled), at * width, sums[at])
            while near:
                at, near = trailing_zeros(near), near & (near - 1)
                _list_rows(index, lists, query + at, first, advance(pointer(spilled), at * width))
    for query in range(len(distances)):
        if stop[0]:
            return
        if lists.counts[query] > lists.k:
            _prune(index, lists, query)
        _measure(index, lists, query)
        count = min(lists.counts[query], lists.k)
        sort_pairs(lists.keys, lists.key_rows, count, lists.stack)
        for at in range(count):
            distances[query, at], neighbors[query, at] = lists.keys[at], lists.key_rows[at]
        for at in range(count, lists.k):
            distances[query, at], neighbors[query, at] = np.inf, 0


@inlined
def _may_be_near(sketches: _Sketches, lists: _Candidates, query: int, first: int) -> bool:
    offsets = simd.load(sketches.offsets, first, simd.wide_zeros(sketches.offsets))
    depth, hits = sketches.n_columns, 0
    tile, panel = advance(sketches.tiles, query * depth), advance(sketches.values, first * depth)
    sums = block_products(offsets, depth, tile, panel)
    for at in range(TILE):
        hits |= simd.at_most(sums[at], lists.thresholds[query + at] + sketches.shifts[query + at])
    return hits != 0


@inlined
def _list_rows(index: ScanIndex, lists: _Candidates, query: int, first: int, sums: Pointer) -> None:
    """List the rows of a panel whose `sums` are within the query's threshold."""
    zero = simd.wide_zeros(sums)
    hits = simd.at_most(simd.load(sums, 0, zero), lists.thresholds[query])
    while hits:
        lane, slot = trailing_zeros(hits), query * lists.capacity + lists.counts[query]
        hits &= hits - 1
        lists.sums[slot], lists.places[slot] = sums[lane], first + lane
        lists.counts[query] += first + lane < index.n_rows
        if lists.counts[query] == lists.prune_at[query]:
            _prune(index, lists, query)
            hits &= simd.at_most(simd.load(sums, 0, zero), lists.thresholds[query])


@helper
def _prune(index: ScanIndex, lists: _Candidates, query: int) -> None:
    start, k, thresholds = query * lists.capacity, lists.k, lists.thresholds
    sums, places = advance(lists.sums, start), advance(lists.places, start)
    for at in range(lists.counts[query]):
        margin = index.margins[places[at]]
        lists.keys[at] = np.float64(sums[at]) + margin if margin < np.inf else np.inf
        lists.key_rows[at] = places[at]
    select_pairs(lists.keys, lists.key_rows, lists.counts[query], k - 1)
    # F is a float32 itself, so rounding the threshold cannot put it on the wrong side.
    thresholds[query] = min(lists.keys[k - 1] + lists.query_margins[query], thresholds[query])
    count = 0
    for at in range(lists.counts[query]):
        is_kept = sums[at] <= thresholds[query]
        sums[count], places[count] = sums[at], places[at]
        count += is_kept
    lists.counts[query] = count
    if count > 2 * k + _MOST_TIES:  # The bounds cannot tell these rows apart.
        _measure(index, lists, query)
        farthest, last_row, kept = lists.keys[k - 1], lists.key_rows[k - 1], 0
        for at in range(count):
            sums[kept], places[kept] = sums[at], places[at]
            kept += not precedes(farthest, last_row, lists.measured[at], index.order[places[at]])
        lists.counts[query] = count = kept
    lists.prune_at[query] = count + k + _SPARE


@helper
def _measure(index: ScanIndex, lists: _Candidates, query: int) -> None:
    """Leave the k nearest of the listed rows, and their distances, at the start of the keys."""
    count, point = lists.counts[query], advance(lists.queries, query * index.n_columns)
    for at in range(count):
        row = wide(index.order[lists.places[query * lists.capacity + at]])
        lists.keys[at] = lists.measured[at] = direct_distance(index, point, row)
        lists.key_rows[at] = row
    if count > lists.k:
        select_pairs(lists.keys, lists.key_rows, count, lists.k - 1)


@inlined
def direct_distance(index: ScanIndex, query: Pointer, row: int) -> float:
    total, values = 0.0, advance(index.rows, row * index.n_columns)
    if index.metric == Metric.INNER_PRODUCT.value:
        for column in range(index.n_columns):
            total -= query[column] * values[column]
        return total
    if index.metric != Metric.COSINE.value:
        for column in range(index.n_columns):
            difference = query[column] - values[column]
            total += abs(difference) if index.metric == Metric.MANHATTAN.value else difference**2
        return total
    query_squares = row_squares = 0.0
    for column in range(index.n_columns):
        total += query[column] * values[column]
        query_squares += query[column] * query[column]
        row_squares += np.float64(values[column]) * values[column]
    if min(query_squares, row_squares) < ZERO_LENGTH_SQUARED:
        return 1.0
    return min(max(1 - total / (math.sqrt(query_squares) * math.sqrt(row_squares)), 0.0), 2.0)


@kernel
def _scan_singly(
    index_arrays: ScanIndex,
    centre: HostArray,
    constants: tuple[float, float, float, float],
    queries: HostArray,
    visits: HostArray,
    scratch: tuple[HostArray, HostArray],
    found: tuple[HostArray, HostArray],
) -> None:
    """For so few queries that a tile would be mostly empty, and rows in their own order. It at once
    measures each row whose lower bound is within the k-th distance so far, and needs no lists."""
    index, scaled, k = pointers(index_arrays), pointer(scratch[0]), found[0].shape[1]
    scale, distance_scale, relative_error, absolute_error = constants
    zero, is_manhattan = simd.wide_zeros(scaled), index.metric == Metric.MANHATTAN.value
    width, n_columns = simd.lane_count(zero), index.n_columns
    for query in range(len(queries)):
        point, norm = pointer(queries[query]), 0.0
        distances, neighbors = pointer(found[0][query]), pointer(found[1][query])
        for column in range(n_columns):
            exact = min(max((point[column] - pointer(centre)[column]) * scale, -_LARGEST), _LARGEST)
            norm += abs(exact) if is_manhattan else exact * exact
            scaled[column] = exact if is_manhattan else -2 * exact
        offset = (0 if is_manhattan else norm) - (norm * relative_error + absolute_error)
        threshold = np.inf
        clear_heap(distances, neighbors, k)
        for visit in visits:
            first = visit * width
            panel, sums = (
                advance(index.values, first * n_columns),
                simd.load(index.offsets, first, zero),
            )
            if is_manhattan:
                for column in range(n_columns):
                    sums += simd.absolute(simd.load(panel, column * width, zero) - scaled[column])
            else:
                for column in range(n_columns):
                    sums = simd.fma(simd.load(panel, column * width, zero), scaled[column], sums)
            hits = simd.at_most(sums, threshold)
            while hits and first + trailing_zeros(hits) < index.n_rows:
                row = first + trailing_zeros(hits)
                push(distances, neighbors, k, direct_distance(index, point, row), row)
                threshold = distances[0] * distance_scale - offset
                hits &= (hits - 1) & simd.at_most(sums, threshold)
        sort_pairs(distances, neighbors, k, pointer(scratch[1]))
