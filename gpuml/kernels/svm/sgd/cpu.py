import numpy as np

from gpuml.kernels._cpu.intrinsics import advance, choose, pointer, prefetch
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.kernels._cpu.simd import (
    aligned_zeros,
    fma,
    lane_count,
    load,
    padded,
    spread,
    store,
    total,
)
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

_STEPS_AHEAD, _CELLS_AHEAD = 4, 1024
_FEWEST_CELLS, _MOST_CELLS = 2**18, 2**26  # for a thread
_MOST_COPIED_CELLS = 2**16  # so that the copy stays in the cache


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


def linear_scores(backend: Backend, rows: HostArray, weights: HostArray, shift: float) -> HostArray:
    scores = np.empty(len(rows))
    weights = read_only(np.ascontiguousarray(weights, np.float64))

    def score(span: tuple[int, int]) -> None:
        own = read_only(np.ascontiguousarray(rows[slice(*span)]))
        _score(own, weights, shift, np.empty(16), scores[slice(*span)])

    if rows.size < 2 * _FEWEST_CELLS:
        score((0, len(rows)))
    else:
        most = _MOST_CELLS if rows.flags.c_contiguous else _MOST_COPIED_CELLS
        bounds = (cells // len(weights) for cells in (_FEWEST_CELLS, most))
        run_tasks(score, spans(len(rows), backend.n_threads, *bounds), backend.n_threads)
    return scores


@kernel
def _score(
    rows: HostArray,
    weights: HostArray,
    shift: float,
    room: HostArray,
    scores: HostArray,
) -> None:
    """`room` takes a vector of cells on their way to float64."""
    factors, wide, width = pointer(weights), pointer(room), len(weights)
    step, half = lane_count(pointer(rows)), lane_count(factors)
    whole = width & -step
    for row in range(len(rows)):
        cells, first, second = advance(pointer(rows), row * width), spread(wide, 0), spread(wide, 0)
        for at in range(0, whole, step):
            prefetch(advance(cells, at + _CELLS_AHEAD))
            store(wide, 0, load(cells, at))
            first = fma(load(wide, 0), load(factors, at), first)
            if step > half:
                second = fma(load(wide, half), load(factors, at + half), second)
        score = total(first + second) + shift
        for at in range(whole, width):
            score += cells[at] * factors[at]
        scores[row] = score
