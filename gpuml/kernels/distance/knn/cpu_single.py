"""A scan for one query at a time, where a tile of queries would be mostly empty.

It reads the panels of `cpu_scan.py`, and at once measures each row whose lower bound is within
the k-th distance so far. So it needs no lists, and one call does everything.
"""

import numpy as np

from gpuml.kernels._cpu import packs, simd
from gpuml.kernels._cpu.intrinsics import advance, pointer, trailing_zeros
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.kernels._cpu.pack_tiles import add_gap
from gpuml.kernels.distance.knn.bounds import Bounded, Gauge, Metric, scattering_step
from gpuml.kernels.distance.knn.cpu_pairs import NO_ROW, PENDING_RANGES, offer, sort_pairs
from gpuml.kernels.distance.knn.cpu_shortlist import direct_distance
from gpuml.kernels.distance.packing import largest_coordinate
from gpuml.runtime.backend import HostArray

_STRETCH_BYTES = 2**17  # Memory is fastest in order, but sorted rows must not come in order.
_LARGEST = largest_coordinate(np.float32)


class SingleScan:
    """For Euclidean and Manhattan distances, over panels that hold the rows in their order."""

    def __init__(self, rows: HostArray, gauge: Gauge, bounded: Bounded) -> None:
        n_panels, n_columns, _ = bounded.values.shape
        length = max(_STRETCH_BYTES // bounded.values[0].nbytes, 1)
        count = -(-n_panels // length)
        starts = np.arange(count) * scattering_step(count) % count * length
        panels = (starts[:, None] + np.arange(length)).ravel()
        self.panels, self._room = panels[panels < n_panels], n_columns
        self._index = (
            *(rows, bounded.values, bounded.floors, gauge.frame.centre, gauge.scale),
            *(gauge.stretch, *gauge.allowance(), int(gauge.metric)),
        )

    def find(self, queries: HostArray, k: int, panels: HostArray) -> tuple[HostArray, HostArray]:
        distances, neighbors = np.empty((len(queries), k)), np.empty((len(queries), k), np.int32)
        room = np.empty(self._room, np.float32), np.empty(PENDING_RANGES, np.int64)
        _scan(*self._index, read_only(queries), panels, *room, distances, neighbors)
        return distances, neighbors


@kernel
def _scan(
    rows: HostArray,
    values: HostArray,
    floors: HostArray,
    centre: HostArray,
    scale: float,
    stretch: float,
    share: float,
    slack: float,
    metric: int,
    queries: HostArray,
    panels: HostArray,
    room: HostArray,
    pending: HostArray,
    all_distances: HostArray,
    all_neighbors: HostArray,
) -> None:
    (n_rows, n_columns), k, zero = rows.shape, all_distances.shape[1], packs.zeros(values)
    width, is_manhattan = simd.lane_count(zero), metric == Metric.MANHATTAN.value
    numbers = pointer(room)
    for query in range(len(queries)):
        point, size = advance(pointer(queries), query * n_columns), 0.0
        distances = advance(pointer(all_distances), query * k)
        neighbors = advance(pointer(all_neighbors), query * k)
        for column in range(n_columns):
            exact = min(max((point[column] - pointer(centre)[column]) * scale, -_LARGEST), _LARGEST)
            size += abs(exact) if is_manhattan else exact * exact
            numbers[column] = exact if is_manhattan else -2 * exact
        floor, limit = (0 if is_manhattan else size) - (size * share + slack), np.inf
        for at in range(k):
            distances[at], neighbors[at] = np.inf, NO_ROW - at
        for index in panels:
            first = index * width
            panel = advance(pointer(values), first * n_columns)
            sums = packs.load(pointer(floors), first, zero)
            if is_manhattan:
                for column in range(n_columns):
                    sums = add_gap(packs.load(panel, column * width, zero), numbers[column], sums)
            else:
                for column in range(n_columns):
                    pack = packs.load(panel, column * width, zero)
                    sums = simd.fma(pack, numbers[column], sums)
            hits = packs.at_most(sums, limit)
            while hits:
                row = first + trailing_zeros(hits)
                if row >= n_rows:
                    break
                own = advance(pointer(rows), row * n_columns)
                offer(distances, neighbors, k, direct_distance(point, own, n_columns, metric), row)
                limit = distances[0] * stretch - floor
                hits &= (hits - 1) & packs.at_most(sums, limit)
        sort_pairs(distances, neighbors, k, pointer(pending))
