import numpy as np

from gpuml.backend import Backend, HostArray
from gpuml.kernels.intrinsics import advance, choose, pointer, prefetch
from gpuml.kernels.jit import kernel, read_only
from gpuml.kernels.lanes import aligned_zeros, fma, lane_count, load, padded, spread, store, total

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
    room = aligned_zeros((3, padded(width, np.float64)), np.float64)
    room[:2, :width], room[2, width - 1] = state, 1
    _descend(read_only(rows), signs, centres, scale, room, picks, rates, alpha)
    state[:] = room[:2, :width]


@kernel
def _descend(
    rows: HostArray,
    signs: HostArray,
    centres: HostArray,
    scale: float,
    room: HostArray,
    picks: HostArray,
    rates: HostArray,
    alpha: float,
) -> None:
    n_columns, width, centre, weights = len(centres), room.shape[1], pointer(centres), pointer(room)
    sums, scaled = advance(weights, width), advance(weights, 2 * width)
    for step in range(len(picks)):
        coming = picks[min(step + _STEPS_AHEAD, len(picks) - 1)]
        prefetch(advance(pointer(rows), coming * n_columns))
        row = advance(pointer(rows), picks[step] * n_columns)
        for column in range(n_columns):
            scaled[column] = (row[column] - centre[column]) * scale
        products = spread(weights, 0.0)
        for at in range(0, width, lane_count(weights)):
            products = fma(load(weights, at), load(scaled, at), products)
        sign, kept = signs[picks[step]], 1 - rates[step] * alpha
        push = choose(sign * total(products) <= 1, rates[step] * sign, 0.0)
        for at in range(0, width, lane_count(weights)):
            moved = load(weights, at) * kept + load(scaled, at) * push
            store(weights, at, moved)
            store(sums, at, load(sums, at) + moved)
