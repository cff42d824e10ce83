import numpy as np

from gpuml.kernels._cpu.intrinsics import advance, pointer, prefetch
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.kernels._cpu.simd import (
    broadcast,
    fma,
    lane_count,
    load,
    reduce_sum,
    store,
)
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

_CELLS_AHEAD = 1024
_FEWEST_CELLS, _MOST_CELLS = 2**18, 2**26  # for a thread
_MOST_COPIED_CELLS = 2**16  # so that the copy stays in the cache


def linear_scores(
    backend: Backend, rows: HostArray, weights: HostArray, intercept: float
) -> HostArray:
    scores = np.empty(len(rows))
    weights = read_only(np.ascontiguousarray(weights, np.float64))

    def score(span: tuple[int, int]) -> None:
        own = read_only(np.ascontiguousarray(rows[slice(*span)]))
        _score(own, weights, intercept, np.empty(16), scores[slice(*span)])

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
    intercept: float,
    scratch: HostArray,
    scores: HostArray,
) -> None:
    """`scratch` takes a vector of cells on their way to float64."""
    factors, wide, width = pointer(weights), pointer(scratch), len(weights)
    step, half = lane_count(pointer(rows)), lane_count(factors)
    whole = width & -step
    for row in range(len(rows)):
        cells, first, second = (
            advance(pointer(rows), row * width),
            broadcast(wide, 0),
            broadcast(wide, 0),
        )
        for at in range(0, whole, step):
            prefetch(advance(cells, at + _CELLS_AHEAD))
            store(wide, 0, load(cells, at))
            first = fma(load(wide, 0), load(factors, at), first)
            if step > half:
                second = fma(load(wide, half), load(factors, at + half), second)
        score = reduce_sum(first + second) + intercept
        for at in range(whole, width):
            score += cells[at] * factors[at]
        scores[row] = score
