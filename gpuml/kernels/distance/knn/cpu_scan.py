"""A scan of all rows, with the filter fused into the product.

Where the rows have sketches, similar rows share a panel and similar queries a tile. Most pairs of
those are then passed over after a product of the sketches alone.
"""

from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cpu import packs, simd
from gpuml.kernels._cpu.intrinsics import advance, pointer, pointers, trailing_zeros
from gpuml.kernels._cpu.jit import inlined, kernel, read_only
from gpuml.kernels._cpu.pack_tiles import TILE, sum_gaps, sum_products
from gpuml.kernels.distance.knn.bounds import Bounded, Gauge, Metric, scattering_step
from gpuml.kernels.distance.knn.cpu_shortlist import Problem, Shortlists, finish, list_rows
from gpuml.kernels.distance.knn.cpu_single import SingleScan
from gpuml.kernels.distance.knn.cpu_sketch import LEADING, Sketcher
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import new_stop_flag, run_tasks, spans

_QUERY_CACHE_BYTES = 2**20  # The queries of a task share each panel while it is in the cache.
_CELLS_FOR_A_THREAD = 2**20
_SLIGHT_CELLS = 2**20  # Up to here, preparing tiles takes longer than they save.
_BRIEF_CELLS = 2**32  # A task up to this size needs no flag to call it off.


class _Coarse(NamedTuple):
    """One task's sketches; of no columns where there are none."""

    n_columns: int
    values: Any
    floors: Any
    tiles: Any
    offsets: Any
    """For each query, what turns its limit into that for the sketches."""


_NO_PANELS = np.empty((0, 0, 0), np.float32)
_NO_SKETCHES = _Coarse(0, _NO_PANELS, np.empty(0, np.float32), _NO_PANELS, np.empty(0))


class Scan:
    def __init__(self, backend: Backend, rows: HostArray, metric: Metric) -> None:
        self._rows, self._gauge = read_only(rows), Gauge.of(backend, rows, metric)
        self._sketcher = Sketcher.of(backend, rows, self._gauge)
        self._order: HostArray = np.arange(len(rows), dtype=np.int32)
        if self._sketcher:
            sketches, self._order = self._sketcher.sketch(backend, rows)
            self._coarse = self._sketcher.gauge.bound(backend, sketches, self._order)
            self._panel_centres = self._coarse.values[:, :LEADING].mean(axis=2)
        self._bounded = self._gauge.bound(backend, rows, self._order)
        is_plain = self._sketcher is None and metric != Metric.COSINE
        self._single = SingleScan(self._rows, self._gauge, self._bounded) if is_plain else None

    def find(self, backend: Backend, queries: HostArray, k: int) -> tuple[HostArray, HostArray]:
        single = self._single
        if single and len(queries) * (self._rows.size + 2**10 * k) <= _SLIGHT_CELLS:
            return single.find(queries, k, single.panels)
        if single and len(queries) == 1:
            n_parts = self._part_count(backend.n_threads, k)
            # The caller gets through about this much before another thread has woken.
            head = len(single.panels) * _CELLS_FOR_A_THREAD // self._rows.size
            cuts = [head + (len(single.panels) - head) * at // n_parts for at in range(n_parts)]
            shares = [single.panels[slice(*own)] for own in pairwise([0, *cuts[1:], None])]
            parts = run_tasks(partial(single.find, queries, k), shares, n_parts)
            return _merged(*zip(*parts, strict=True))
        return self._find_by_tiles(backend, queries, k)

    def _part_count(self, n_threads: int, k: int) -> int:
        """Among how many threads the rows are worth sharing out."""
        n_panels, _, width = self._bounded.values.shape
        worthwhile = min(self._rows.size // _CELLS_FOR_A_THREAD, n_panels // (8 * k // width + 2))
        return int(max(min(n_threads, worthwhile), 1))

    def _find_by_tiles(
        self, backend: Backend, queries: HostArray, k: int
    ) -> tuple[HostArray, HostArray]:
        (n_queries, n_columns), n_threads = queries.shape, backend.n_threads
        n_tiles, width = -(-n_queries // TILE), self._bounded.values.shape[2]
        n_parts = self._part_count(n_threads, k) if n_tiles < 4 * n_threads else 1
        most_tiles = max(_QUERY_CACHE_BYTES // (TILE * (4 * n_columns + 24 * k + 256)), 4)
        fewest_tiles = _CELLS_FOR_A_THREAD // self._rows.size
        tile_spans = spans(n_tiles, n_threads // n_parts, fewest_tiles, most_tiles)
        shape, stop = (n_parts, n_queries, k), new_stop_flag()
        distances, neighbors = np.empty(shape), np.empty(shape, np.int32)
        sizes = len(self._rows), n_columns, k, int(self._gauge.metric)
        order = coarse = None
        if self._sketcher:
            sketches, order = self._sketcher.sketch(backend, queries)
            queries, coarse = queries[order], self._sketcher.gauge.bound(backend, sketches, order)
        bounded = self._gauge.bound(backend, queries)

        def work(task: tuple[int, int, int]) -> None:
            part, first_tile, last_tile = task
            own = slice(first_tile * TILE, min(last_tile * TILE, n_queries))
            tiles, asked = (
                self._tiles(bounded, own),
                (read_only(queries[own]), bounded.margins[own]),
            )
            problem = Problem(*sizes, self._rows, self._order, *self._bounded, *asked)
            lists = Shortlists.of(own.stop - own.start, len(tiles) * TILE, k)
            if coarse is None:
                sketched, panels = _NO_SKETCHES, self._scattered(part, n_parts, len(tiles))
            else:
                sketched, panels = self._nearest_first(bounded, coarse, own)
                panels = panels[part::n_parts].copy()
            spilled = np.empty(TILE * width, np.float32)
            found = distances[part, own], neighbors[part, own]
            _scan(problem, lists, sketched, tiles, panels, spilled, *found, stop)

        tasks = [(part, *span) for part in range(n_parts) for span in tile_spans]
        is_brief = TILE * most_tiles * (self._rows.size + 2**10 * k) < _BRIEF_CELLS
        run_tasks(work, tasks, n_threads, None if is_brief or n_tiles == 1 else stop)
        nearest = _merged(distances, neighbors) if n_parts > 1 else (distances[0], neighbors[0])
        as_asked = slice(None) if order is None else np.argsort(order)
        return nearest[0][as_asked], nearest[1][as_asked]

    def _tiles(self, bounded: Bounded, own: slice) -> HostArray:
        shape = -((own.start - own.stop) // TILE), bounded.values.shape[1], TILE
        tiles, factor = (
            np.empty(shape, np.float32),
            1 if self._gauge.metric == Metric.MANHATTAN else -2,
        )
        _tile_queries(bounded.values, own.start, own.stop, factor, tiles)
        return tiles

    def _scattered(self, part: int, n_parts: int, n_tiles: int) -> HostArray:
        first, last = (len(self._bounded.values) * at // n_parts for at in (part, part + 1))
        if n_tiles == 1:  # One tile waits for memory, which is fastest in order.
            return np.arange(first, last)
        return first + np.arange(last - first) * scattering_step(last - first) % (last - first)

    def _nearest_first(
        self, fine: Bounded, coarse: Bounded, own: slice
    ) -> tuple[_Coarse, HostArray]:
        """Some queries' sketches, and the panels in the order that narrows their limits soonest."""
        tiles = self._tiles(coarse, own)
        offsets = packs.padded(fine.floors[own].astype(np.float64) - coarse.floors[own], TILE)
        gaps = self._panel_centres - tiles[:, :LEADING].mean(axis=(0, 2)) / -2
        sketched = _Coarse(tiles.shape[1], self._coarse.values, self._coarse.floors, tiles, offsets)
        return sketched, np.argsort((gaps**2).sum(axis=1))


def _merged(distances: Any, neighbors: Any) -> tuple[HostArray, HostArray]:
    """The k nearest over all the parts of (parts, queries, k)."""
    n_queries, k = distances[0].shape
    distances, neighbors = np.concatenate(distances, axis=1), np.concatenate(neighbors, axis=1)
    best = np.arange(n_queries)[:, None], np.lexsort((neighbors, distances))[:, :k]
    return distances[best], neighbors[best]


@kernel
def _tile_queries(
    values: HostArray, first: int, n_queries: int, factor: int, tiles: HostArray
) -> None:
    for place in range(len(tiles) * TILE):
        panel, lane = divmod(min(first + place, n_queries - 1), values.shape[2])
        for column in range(values.shape[1]):
            tiles[place // TILE, column, place % TILE] = factor * values[panel, column, lane]


@inlined
def _may_be_near(coarse: _Coarse, lists: Shortlists, query: int, first_place: int) -> bool:
    floors, depth = (
        packs.load(coarse.floors, first_place, packs.zeros(coarse.floors)),
        coarse.n_columns,
    )
    tile, panel = advance(coarse.tiles, query * depth), advance(coarse.values, first_place * depth)
    sums, hits = sum_products(floors, tile, TILE, panel, simd.lane_count(floors), depth), 0
    for at in range(TILE):
        hits |= packs.at_most(sums[at], lists.limits[query + at] + coarse.offsets[query + at])
    return hits != 0


@kernel
def _scan(
    problem_arrays: Problem,
    list_arrays: Shortlists,
    coarse: _Coarse,
    tiles: HostArray,
    panels: HostArray,
    spilled: HostArray,
    distances: HostArray,
    neighbors: HostArray,
    stop: HostArray,
) -> None:
    problem, lists, zero = pointers(problem_arrays), pointers(list_arrays), packs.zeros(tiles)
    width, n_columns, k = simd.lane_count(zero), problem.n_columns, problem.k
    for index in panels:
        if stop[0]:
            return
        first_place = index * width
        panel = advance(problem.values, first_place * n_columns)
        for query in range(0, len(distances), TILE):
            if coarse.n_columns and not _may_be_near(pointers(coarse), lists, query, first_place):
                continue
            floors = packs.load(problem.floors, first_place, zero)
            tile = advance(pointer(tiles), query * n_columns)
            if problem.metric == Metric.MANHATTAN.value:
                sums = sum_gaps(floors, tile, TILE, panel, width, n_columns)
            else:
                sums = sum_products(floors, tile, TILE, panel, width, n_columns)
            near = 0
            for at in range(TILE):
                near |= (packs.at_most(sums[at], lists.limits[query + at]) != 0) << at
            if not near:
                continue
            for at in range(TILE):
                simd.store(pointer(spilled), at * width, sums[at])
            while near:
                at = trailing_zeros(near)
                near &= near - 1
                own = advance(pointer(spilled), at * width)
                list_rows(problem, lists, query + at, first_place, own)
    for query in range(len(distances)):
        if stop[0]:
            return
        found = advance(pointer(distances), query * k), advance(pointer(neighbors), query * k)
        finish(problem, lists, query, found[0], found[1])
