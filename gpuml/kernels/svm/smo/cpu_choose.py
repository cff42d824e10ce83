"""The choice of working sets. Twin: choose.cuh."""

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer, pointers
from gpuml.kernels._cpu.jit import helper, kernel
from gpuml.kernels._cpu.simd import (
    broadcast,
    lane_count,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    where,
)
from gpuml.kernels.svm.smo import N_BINS, Duals, Settings, WorkingSets
from gpuml.runtime.backend import HostArray


@helper
def _extremes(duals: Duals, side: int) -> tuple[float, float]:
    """A side's highest residual that can rise and lowest that can fall. NaN if any overflowed."""
    start, stop, is_second = duals.offsets[side], duals.offsets[side + 1], side % 2
    whole = stop - (stop - start) % lane_count(duals.residuals)
    highs = lows = broadcast(duals.residuals, -np.inf)
    nan_probe = broadcast(duals.residuals, 0.0)
    for at in range(start, whole, lane_count(duals.residuals)):
        residual, value, cost = (
            load(duals.residuals, at),
            load(duals.values, at),
            load(duals.costs, at),
        )
        highs = maximum(highs, where(value < cost * (1 - is_second), residual, -np.inf))
        lows = maximum(lows, where(value > cost * -is_second, 0 - residual, -np.inf))
        nan_probe += residual * 0
    high, low, nan_sum = reduce_max(highs), -reduce_max(lows), reduce_sum(nan_probe)
    for at in range(whole, stop):
        if duals.values[at] < duals.costs[at] * (1 - is_second):
            high = max(high, duals.residuals[at])
        if duals.values[at] > duals.costs[at] * -is_second:
            low = min(low, duals.residuals[at])
        nan_sum += duals.residuals[at] * 0
    return high + nan_sum, low + nan_sum


@helper
def _rank(
    duals: Duals, side: int, direction: float, best: float, scale: float, bins: Pointer
) -> None:
    """Each variable's distance from the best residual, in bins. N_BINS if it is no candidate."""
    start = duals.offsets[side]
    residuals, values = advance(duals.residuals, start), advance(duals.values, start)
    costs, is_chosen = advance(duals.costs, start), advance(duals.is_chosen, start)
    is_away_from_zero = 1.0 if (direction > 0) == (side % 2 == 0) else 0.0
    for at in range(duals.offsets[side + 1] - start):
        distance = (best - residuals[at]) * direction * scale
        is_open = (values[at] * direction < costs[at] * is_away_from_zero) & (is_chosen[at] == 0)
        bins[at] = np.int32(distance if is_open & (distance < N_BINS) else float(N_BINS))


@helper
def _take_best(
    bins: Pointer, length: int, quota: int, counts: Pointer, listed: Pointer, chosen: Pointer
) -> int:
    n_listed = 0
    for at in range(length):
        listed[n_listed] = at
        n_listed += bins[at] < N_BINS
    for index in range(N_BINS + 1):
        counts[index] = 0
    for at in range(n_listed):
        counts[bins[listed[at]]] += 1
    last, spare, count = 0, quota, 0
    while last < N_BINS and counts[last] < spare:
        spare -= counts[last]
        last += 1
    for at in range(n_listed):
        index = bins[listed[at]]
        if index < last or (index == last and spare > 0):
            spare -= index == last
            chosen[count] = listed[at]
            count += 1
    return count


@kernel
def choose(
    problems: Duals,
    sets: WorkingSets,
    settings: Settings,
    first: int,
    stop: int,
    kept: HostArray,
    counts: HostArray,
    scratch: HostArray,
) -> None:
    duals, capacity = pointers(problems), len(kept)
    bins, listed = pointer(scratch), advance(pointer(scratch), scratch.shape[1])
    for problem in range(first, stop):
        n_before, sets.sizes[problem] = sets.sizes[problem], 0
        if not duals.gaps[problem] > settings.tolerance:
            continue
        side, members = 2 * problem, advance(pointer(sets.members), problem * capacity)
        start, boundary, end = duals.offsets[side], duals.offsets[side + 1], duals.offsets[side + 2]
        (high, low), (other_high, other_low) = _extremes(duals, side), _extremes(duals, side + 1)
        has_nan = np.isnan(high) or np.isnan(other_high)
        if settings.n_constraints == 1:
            high, low = max(high, other_high), min(low, other_low)
        gap = duals.gaps[problem] = np.nan if has_nan else max(high - low, other_high - other_low)
        for at in range(capacity):
            sets.changes[problem, at] = 0
        if not gap > settings.tolerance or duals.steps[problem] >= settings.max_steps:
            continue
        size = n_kept = 0
        if end - start <= capacity:
            size = end - start
            for at in range(size):
                members[at] = at
        else:
            for at in range(n_before):
                variable = start + members[at]
                is_free = 0 < abs(duals.values[variable]) < duals.costs[variable]
                if is_free and n_kept < capacity * 3 // 4:
                    kept[n_kept], duals.is_chosen[variable] = members[at], 1
                    n_kept += 1
            for turn in range(2 * settings.n_constraints):
                part, direction = turn // 2, 1.0 - 2 * (turn % 2)
                best = (high, low, other_high, other_low)[turn]
                for index in range(2):
                    home = advance(bins, index * (boundary - start))
                    if settings.n_constraints == 1 or index == part:
                        _rank(duals, side + index, direction, best, N_BINS / (2 * gap), home)
                offset = part * (boundary - start)
                length = (boundary if settings.n_constraints - part == 2 else end) - start - offset
                quota = (capacity - n_kept - size) // (2 * settings.n_constraints - turn)
                chosen, ranks = advance(members, size), advance(bins, offset)
                count = _take_best(ranks, length, quota, pointer(counts), listed, chosen)
                for at in range(count):
                    chosen[at] += offset
                    duals.is_chosen[start + chosen[at]] = 1
                size += count
            for at in range(n_kept):
                members[size + at] = kept[at]
        sets.sizes[problem] = size + n_kept
        for at in range(size + n_kept):
            variable = start + members[at]
            own = side + (variable >= boundary)
            sets.rows[problem, at] = duals.first_rows[own] + variable - duals.offsets[own]
            duals.is_chosen[variable] = 0
