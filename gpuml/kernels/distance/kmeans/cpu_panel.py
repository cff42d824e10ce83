"""Distances from the rows of one panel, with a row in each lane."""

from collections.abc import Callable

import numpy as np

from gpuml.kernels._cpu import packs, simd
from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels._cpu.pack_tiles import TILE, Tile, sum_products, sum_squared_gaps
from gpuml.kernels.distance.packing.cpu_transpose import on_stack
from gpuml.runtime.backend import HostArray


def _of_first(sweep: Callable[..., Tile], name: str) -> Callable[..., Tile]:
    """A sweep that makes sure of only `count` sums. The compiler drops those that are not used."""

    def some(count: int, centres: Pointer, panel: Pointer, depth: int, upcoming: Pointer) -> Tile:
        zero = packs.zeros(panel)
        width = simd.lane_count(zero)
        if count <= 2:
            a, b, _, _, _, _ = sweep(zero, centres, TILE, panel, width, depth, upcoming)
            return a, b, b, b, b, b
        if count <= 4:
            a, b, c, d, _, _ = sweep(zero, centres, TILE, panel, width, depth, upcoming)
            return a, b, c, d, d, d
        return sweep(zero, centres, TILE, panel, width, depth, upcoming)

    some.__name__ = some.__qualname__ = name  # Numba names the machine code after these.
    return inlined(some)


_products = _of_first(sum_products, "products")
_squared_gaps = _of_first(sum_squared_gaps, "squared_gaps")


@inlined
def _part_of_next(panel: Pointer, first: int, n_columns: int) -> Pointer:
    """Each of the first sweeps fetches a part of the next panel."""
    width, line = simd.lane_count(packs.zeros(panel)), packs.line_length(packs.zeros(panel))
    return advance(panel, (width + min(first // TILE * line, width - line)) * n_columns)


@helper
def all_distances(
    panel: Pointer, sets: HostArray, n_centres: int, out: Pointer, stride: int
) -> None:
    n_columns = sets.shape[1]
    for first in range(0, n_centres, TILE):
        centres = advance(pointer(sets), first * n_columns)
        sums = _squared_gaps(n_centres - first, centres, panel, n_columns, panel)
        for at in range(TILE):
            if first + at < n_centres:
                simd.store(out, (first + at) * stride, sums[at])


@helper
def nearest_in_panel(
    panel: Pointer,
    row_sizes: Pointer,
    sets: HostArray,
    centre_sizes: HostArray,
    safe_share: float,
    labels: Pointer,
    distances: Pointer,
    scores: Pointer,
) -> None:
    """`scores`, unless None, takes a pack for each centre: the distances less the rows' sizes."""
    zero, found = packs.zeros(panel), on_stack(panel)
    width = simd.lane_count(zero)
    _least_scores(panel, sets, centre_sizes, False, found, scores)
    sizes = packs.load(row_sizes, 0, zero)
    best = packs.load(found, 0, zero) + sizes
    simd.store(distances, 0, best)
    for lane in range(width):
        labels[lane] = np.int32(found[width + lane])
    unsafe = packs.at_most(best, sizes * safe_share)
    if unsafe:
        _least_scores(panel, sets, centre_sizes, True, found, None)
        for lane in range(width):
            if unsafe >> lane & 1:
                distances[lane], labels[lane] = found[lane], np.int32(found[width + lane])


@inlined
def _least_scores(
    panel: Pointer,
    sets: HostArray,
    centre_sizes: HostArray,
    is_direct: bool,
    found: Pointer,
    scores: Pointer,
) -> None:
    """A pack of scores and a pack of labels. They wait in memory: the sums need the registers."""
    n_columns, n_centres, zero = sets.shape[1], len(centre_sizes), packs.zeros(panel)
    width = simd.lane_count(zero)
    simd.store(found, 0, zero + np.inf)
    simd.store(found, width, zero)
    for first in range(0, n_centres, TILE):
        centres = advance(pointer(sets), first * n_columns)
        if is_direct:
            sums = sum_squared_gaps(zero, centres, TILE, panel, width, n_columns)
        else:
            upcoming = _part_of_next(panel, first, n_columns)
            sums = _products(n_centres - first, centres, panel, n_columns, upcoming)
        best, label = packs.load(found, 0, zero), packs.load(found, width, zero)
        for at in range(TILE):
            if first + at < n_centres:
                score = sums[at]
                if not is_direct:
                    score = simd.fma(score, -2.0, centre_sizes[first + at])
                if scores is not None:
                    simd.store(scores, (first + at) * width, score)
                label = simd.where(score < best, first + at, label)
                best = simd.smaller(score, best)
        simd.store(found, 0, best)
        simd.store(found, width, label)
