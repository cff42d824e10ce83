"""All the rows within a reach. One traversal or scan lists them, and a bucket sort orders them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.gemm import BLOCK_ROWS as TILE
from gpuml.kernels._cpu.gemm import block_absolute_differences, block_products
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
from gpuml.kernels.distance.knn.cpu_scan import Scan, ScanIndex, direct_distance
from gpuml.kernels.distance.knn.cpu_selection import insertion_sort, sort_pairs
from gpuml.kernels.distance.knn.cpu_tree import Nodes, Tree, box_distance, leaf_distances
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

_BATCH = 2**17  # neighbours that are listed before they are handed over
_MOST_TERMS, _MOST_QUERIES, _MOST_MASK_BYTES = 2**32, 1024, 2**19  # in a task
_LEAST_TERMS = 2**20
_TRIAL_QUERIES, _FEW = 2 * TILE, 64  # For few neighbours, a search that uses sketches is faster.
_AHEAD = 8  # rows that are prefetched
_SHORT_BUCKET = 16

Found = tuple[HostArray, HostArray, HostArray]


class _Lists(NamedTuple):
    """One query's neighbours as they are found, and some queries' in order."""

    keys: HostArray
    key_rows: HostArray
    buckets: HostArray
    distances: HostArray
    rows: HostArray

    @classmethod
    def of(cls, n_rows: int) -> "_Lists":
        """Only the pages that are used take memory."""
        keys = np.empty(n_rows + 1), np.empty(n_rows + 1, np.int32), np.empty(2 * n_rows + 2, "i8")
        return cls(*keys, np.empty(n_rows + _BATCH), np.empty(n_rows + _BATCH, np.int32))


def find_within(
    backend: Backend, index: Scan | Tree, queries: HostArray, reaches: HostArray
) -> Found | None:
    queries, reaches = read_only(queries.astype(np.float64, copy=False)), read_only(reaches)
    if isinstance(index, Scan) and index.has_sketches and len(queries) > _TRIAL_QUERIES:
        some = np.linspace(0, len(queries) - 1, _TRIAL_QUERIES, dtype=np.int64)
        trial = find_within(backend, index, queries[some], reaches[some])
        if trial is not None and trial[0].mean() < _FEW:
            return None
    n_rows, n_cells = index.arrays.n_rows, index.arrays.n_rows * queries.shape[1]
    counts, totals, spare = np.empty(len(queries), np.int64), [0], list[_Lists]()
    most = min(_MOST_TERMS // (n_cells + 32 * n_rows), _MOST_QUERIES)
    if isinstance(index, Scan):
        most = min(most, _MOST_MASK_BYTES // (8 * len(index.arrays.values)))
    search = _searcher(backend, index, queries, reaches)

    def work(span: tuple[int, int]) -> list[tuple[HostArray, HostArray]]:
        try:
            lists = spare.pop()
        except IndexError:
            lists = _Lists.of(n_rows)
        own, parts = slice(span[0] * TILE, min(span[1] * TILE, len(queries))), []
        for size in search(own, lists, counts[own]):
            totals[0] += size  # Roughly, since threads may race.
            backend.require_host_memory(32 * totals[0], "the neighbours within the radius")
            parts.append((lists.distances[:size].copy(), lists.rows[:size].copy()))
        spare.append(lists)
        return parts

    n_tiles, fewest = -(-len(queries) // TILE), _LEAST_TERMS // (TILE * n_cells)
    tasks = spans(n_tiles, backend.n_threads, fewest, most // TILE)
    parts = [part for own in run_tasks(work, tasks, backend.n_threads) for part in own]
    distances, rows = zip(*parts, strict=True)
    joins = [(distances, np.float64), (rows, np.int64)]
    n_threads = backend.n_threads if totals[0] > _BATCH else 1
    joined = run_tasks(lambda join: np.concatenate(join[0], dtype=join[1]), joins, n_threads)
    return counts, joined[0], joined[1]


def _searcher(
    backend: Backend, index: Scan | Tree, queries: HostArray, reaches: HostArray
) -> Callable[[slice, _Lists, HostArray], Iterator[int]]:
    """For some queries, it fills the lists time and again, and gives how many entries they have."""
    if isinstance(index, Scan):
        packed, thresholds = index.packed(backend, queries, reaches)
        thresholds = np.append(thresholds, np.full(TILE, np.nan, np.float32))

    def search(own: slice, lists: _Lists, counts: HostArray) -> Iterator[int]:
        first, arguments = 0, (queries[own], reaches[own], lists, counts)
        if isinstance(index, Scan):
            tiles = index.tiles(packed, own)
            masks = np.empty((len(tiles) * TILE, len(index.arrays.values)), np.int64)
            _filter(index.arrays, tiles, thresholds[own.start :], masks)
        while first < len(counts):
            if isinstance(index, Scan):
                first, size = _measure(index.arrays, masks, first, *arguments)
            else:
                first, size = _traverse(index.arrays, first, *arguments)
            yield size

    return search


@kernel
def _filter(arrays: ScanIndex, tiles: HostArray, thresholds: HostArray, masks: HostArray) -> None:
    """A bit for each row of each panel that the bounds cannot rule out."""
    index, zero = pointers(arrays), simd.wide_zeros(tiles)
    width, n_columns = simd.lane_count(zero), index.n_columns
    for visit in range(masks.shape[1]):
        panel = advance(index.values, visit * width * n_columns)
        for query in range(0, len(masks), TILE):
            offsets = simd.load(index.offsets, visit * width, zero)
            tile = advance(pointer(tiles), query * n_columns)
            if index.metric == Metric.MANHATTAN.value:
                sums = block_absolute_differences(offsets, n_columns, tile, panel)
            else:
                sums = block_products(offsets, n_columns, tile, panel)
            for at in range(TILE):
                masks[query + at, visit] = simd.at_most(sums[at], thresholds[query + at])


@kernel
def _measure(
    arrays: ScanIndex,
    masks: HostArray,
    first: int,
    queries: HostArray,
    reaches: HostArray,
    list_arrays: _Lists,
    counts: HostArray,
) -> tuple[int, int]:
    """From query `first` on, until the lists are full. It returns the next, and their length."""
    index, lists, width = pointers(arrays), pointers(list_arrays), arrays.values.shape[2]
    query, size = first, 0
    while query < len(queries) and size <= _BATCH:
        point, n_listed, count = advance(pointer(queries), query * index.n_columns), 0, 0
        for visit in range(masks.shape[1]):
            hits = masks[query, visit]
            while hits and visit * width + trailing_zeros(hits) < index.n_rows:
                lists.key_rows[n_listed] = index.order[visit * width + trailing_zeros(hits)]
                n_listed, hits = n_listed + 1, hits & (hits - 1)
        n_done = n_listed // 4 * 4 * (index.metric == Metric.EUCLIDEAN.value)
        for at in range(0, n_done, 4):
            for later in range(
                at + _AHEAD, min(at + _AHEAD + 4, n_listed) * (index.n_columns > 16)
            ):
                for column in range(0, min(index.n_columns, 128), 8):
                    prefetch(advance(index.rows, lists.key_rows[later] * index.n_columns + column))
            _four_squares(index, point, advance(lists.key_rows, at), advance(lists.keys, at))
        for at in range(n_done, n_listed):
            lists.keys[at] = direct_distance(index, point, wide(lists.key_rows[at]))
        for at in range(n_listed):
            distance = lists.keys[count] = lists.keys[at]
            lists.key_rows[count] = lists.key_rows[at]
            count += distance <= reaches[query]
        _append_sorted(lists, count, size)
        counts[query], query, size = count, query + 1, size + count
    return query, size


@inlined
def _four_squares(index: ScanIndex, point: Pointer, rows: Pointer, found: Pointer) -> None:
    """One sum in column order would wait for each of its additions."""
    width, a, b, c, d = index.n_columns, 0.0, 0.0, 0.0, 0.0
    first, second = advance(index.rows, rows[0] * width), advance(index.rows, rows[1] * width)
    third, fourth = advance(index.rows, rows[2] * width), advance(index.rows, rows[3] * width)
    for column in range(width):
        a += (point[column] - first[column]) ** 2
        b += (point[column] - second[column]) ** 2
        c += (point[column] - third[column]) ** 2
        d += (point[column] - fourth[column]) ** 2
    found[0], found[1], found[2], found[3] = a, b, c, d


@kernel
def _traverse(
    arrays: Nodes,
    first: int,
    queries: HostArray,
    reaches: HostArray,
    list_arrays: _Lists,
    counts: HostArray,
) -> tuple[int, int]:
    """As `_measure`."""
    t, lists, query, size = pointers(arrays), pointers(list_arrays), first, 0
    stack, spilled, depth = on_stack(np.int64), on_stack(np.float64), trailing_zeros(t.n_leaves)
    width = simd.lane_count(simd.row_zeros(spilled))
    while query < len(queries) and size <= _BATCH:
        point, reach, count = advance(pointer(queries), query * t.n_columns), reaches[query], 0
        stack[0], height = 1, 1
        while height:
            height -= 1
            node = stack[height]
            if box_distance(t, node, point) > reach:
                continue
            if node < t.n_leaves:
                stack[height], stack[height + 1], height = 2 * node + 1, 2 * node, height + 2
                continue
            stop = (node - t.n_leaves + 1) * t.n_rows >> depth
            for start in range((node - t.n_leaves) * t.n_rows >> depth, stop, width):
                sums = leaf_distances(t, start, point)
                hits = simd.at_most(sums, reach) & ((1 << min(width, stop - start)) - 1)
                simd.store(spilled, 0, sums)
                while hits:
                    lane, hits = trailing_zeros(hits), hits & (hits - 1)
                    lists.keys[count], lists.key_rows[count] = spilled[lane], t.order[start + lane]
                    count += 1
        _append_sorted(lists, count, size)
        counts[query], query, size = count, query + 1, size + count
    return query, size


@helper
def _append_sorted(lists: _Lists, count: int, size: int) -> None:
    """Distances are spread so evenly that few share one of twice as many buckets."""
    keys, ends, low, high = lists.keys, lists.buckets, np.inf, -np.inf
    distances, rows = advance(lists.distances, size), advance(lists.rows, size)
    for at in range(count):
        low, high = min(low, keys[at]), max(high, keys[at])
    scale = 2 * count / (high - low) if high - low > 1e-290 else 0.0
    for bucket in range(2 * count + 2):
        ends[bucket] = 0
    for at in range(count):
        ends[(int((keys[at] - low) * scale) if scale else 0) + 1] += 1
    total = longest = 0
    for bucket in range(2 * count + 2):
        total, longest = total + ends[bucket], max(longest, ends[bucket])
        ends[bucket] = total
    for at in range(count):
        bucket = int((keys[at] - low) * scale) if scale else 0
        distances[ends[bucket]], rows[ends[bucket]] = keys[at], lists.key_rows[at]
        ends[bucket] += 1
    start, stack = 0, on_stack(np.int64)
    for bucket in range(2 * count + 1 if longest > _SHORT_BUCKET else 0):
        length = ends[bucket] - start
        if length > _SHORT_BUCKET:
            sort_pairs(advance(distances, start), advance(rows, start), length, stack)
        start = ends[bucket]
    insertion_sort(distances, rows, count)
