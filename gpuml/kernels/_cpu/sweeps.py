"""Single passes over memory."""

import numpy as np

from gpuml.kernels._cpu.intrinsics import advance, choose, pointer, prefetch
from gpuml.kernels._cpu.jit import kernel
from gpuml.kernels._cpu.simd import fma, lane_count, load, spread, store, total
from gpuml.runtime.backend import HostArray

_CELLS_AHEAD = 1024


def finite_copy(rows: HostArray) -> HostArray | None:
    """A C-ordered copy of floats, or None if one of them is NaN or infinite."""
    copy = np.empty(rows.shape, rows.dtype)
    return copy if _copy(_in_c_order(rows), copy) == 0 else None


def row_signs(rows: HostArray, weights: HostArray, shift: float) -> HostArray | None:
    """A column with 1 where row . weights + shift >= 0, and otherwise -1; or None if some sum is
    not finite. Everything is float32."""
    signs = np.empty((len(rows), 1), np.float32)
    is_finite = _signs(_in_c_order(rows), weights, shift, signs)
    return signs if is_finite else None


def _in_c_order(rows: HostArray) -> HostArray:
    """Without the usual read-only view: beside one pass, each call of NumPy's counts."""
    return rows if rows.flags.c_contiguous else rows.copy()


@kernel
def _copy(rows: HostArray, copy: HostArray) -> float:
    """Returns the sum of each value times zero."""
    source, target = pointer(rows), pointer(copy)
    whole, zeros = rows.size & -lane_count(source), spread(source, 0)
    for at in range(0, whole, lane_count(source)):
        prefetch(advance(source, at + _CELLS_AHEAD))
        prefetch(advance(target, at + _CELLS_AHEAD))
        values = load(source, at)
        store(target, at, values)
        zeros += values - values
    rest: float = total(zeros)
    for at in range(whole, rows.size):
        target[at] = source[at]
        rest += source[at] * 0
    return rest


@kernel
def _signs(rows: HostArray, weights: HostArray, shift: float, signs: HostArray) -> bool:
    factors, width, is_finite = pointer(weights), len(weights), True
    whole = width & -lane_count(factors)
    for row in range(len(rows)):
        cells, sums = advance(pointer(rows), row * width), spread(factors, 0)
        for at in range(0, whole, lane_count(factors)):
            prefetch(advance(cells, at + _CELLS_AHEAD))
            sums = fma(load(cells, at), load(factors, at), sums)
        score = total(sums) + shift
        for at in range(whole, width):
            score += cells[at] * factors[at]
        pointer(signs)[row] = choose(score >= 0, np.float32(1), np.float32(-1))
        is_finite &= score - score == 0
    return is_finite
