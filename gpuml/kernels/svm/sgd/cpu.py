import numpy as np

from gpuml.kernels._cpu.intrinsics import advance, choose, pointer, prefetch
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.kernels._cpu.simd import (
    aligned_zeros,
    broadcast,
    fma,
    lane_count,
    load,
    padded,
    reduce_sum,
    store,
)
from gpuml.runtime.backend import Backend, HostArray

_STEPS_AHEAD = 4


def descend(
    backend: Backend,
    rows: HostArray,
    signs: HostArray,
    centres: HostArray,
    scale: float,
    state: HostArray,
    picks: HostArray,
    rates: HostArray,
    alpha: float,
) -> None:
    width = state.shape[1]
    scratch = aligned_zeros((3, padded(width, np.float64)), np.float64)
    scratch[:2, :width], scratch[2, width - 1] = state, 1
    _descend(read_only(rows), signs, centres, scale, scratch, picks, rates, alpha)
    state[:] = scratch[:2, :width]


@kernel
def _descend(
    rows: HostArray,
    signs: HostArray,
    centres: HostArray,
    scale: float,
    scratch: HostArray,
    picks: HostArray,
    rates: HostArray,
    alpha: float,
) -> None:
    n_columns, width, centre, weights = (
        len(centres),
        scratch.shape[1],
        pointer(centres),
        pointer(scratch),
    )
    sums, scaled = advance(weights, width), advance(weights, 2 * width)
    for step in range(len(picks)):
        coming = picks[min(step + _STEPS_AHEAD, len(picks) - 1)]
        prefetch(advance(pointer(rows), coming * n_columns))
        row = advance(pointer(rows), picks[step] * n_columns)
        for column in range(n_columns):
            scaled[column] = (row[column] - centre[column]) * scale
        products = broadcast(weights, 0.0)
        for at in range(0, width, lane_count(weights)):
            products = fma(load(weights, at), load(scaled, at), products)
        sign, decay = signs[picks[step]], 1 - rates[step] * alpha
        gain = choose(sign * reduce_sum(products) <= 1, rates[step] * sign, 0.0)
        for at in range(0, width, lane_count(weights)):
            moved = load(weights, at) * decay + load(scaled, at) * gain
            store(weights, at, moved)
            store(sums, at, load(sums, at) + moved)
