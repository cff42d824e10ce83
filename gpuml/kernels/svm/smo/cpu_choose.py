"""The choice of working sets. Twin: choose.cuh."""

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer, pointers
from gpuml.kernels._cpu.jit import helper, kernel
from gpuml.kernels._cpu.simd import lane_count, larger, largest, load, spread, total, where
from gpuml.kernels.svm.smo import N_BINS, Duals, Rules, WorkingSets
from gpuml.runtime.backend import HostArray


@helper
def _extremes(duals: Duals, side: int) -> tuple[float, float]:
    """A side's highest score that can rise and lowest that can fall. NaN if one is not finite."""
    start, stop, is_second = duals.bounds[side], duals.bounds[side + 1], side % 2
    whole = stop - (stop - start) % lane_count(duals.scores)
    highs = lows = spread(duals.scores, -np.inf)
    poison = spread(duals.scores, 0.0)
    for at in range(start, whole, lane_count(duals.scores)):
        score, value, limit = load(duals.scores, at), load(duals.values, at), load(duals.limits, at)
        highs = larger(highs, where(value < limit * (1 - is_second), score, -np.inf))
        lows = larger(lows, where(value > limit * -is_second, 0 - score, -np.inf))
        poison += score * 0
    high, low, spoilt = largest(highs), -largest(lows), total(poison)
    for at in range(whole, stop):
        if duals.values[at] < duals.limits[at] * (1 - is_second):
            high = max(high, duals.scores[at])
        if duals.values[at] > duals.limits[at] * -is_second:
            low = min(low, duals.scores[at])
        spoilt += duals.scores[at] * 0
    return high + spoilt, low + spoilt


@helper
def _rank(
    duals: Duals, side: int, direction: float, best: float, scale: float, bins: Pointer
) -> None:
    """Each variable's distance from the best score, in bins. N_BINS if it is no candidate."""
    start = duals.bounds[side]
    scores, values = advance(duals.scores, start), advance(duals.values, start)
    limits, taken = advance(duals.limits, start), advance(duals.taken, start)
    reach = 1.0 if (direction > 0) == (side % 2 == 0) else 0.0
    for at in range(duals.bounds[side + 1] - start):
        distance = (best - scores[at]) * direction * scale
        is_open = (values[at] * direction < limits[at] * reach) & (taken[at] == 0)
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
    rules: Rules,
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
        if not duals.gaps[problem] > rules.tolerance:
            continue
        side, members = 2 * problem, advance(pointer(sets.members), problem * capacity)
        start, middle, end = duals.bounds[side], duals.bounds[side + 1], duals.bounds[side + 2]
        (high, low), (other_high, other_low) = _extremes(duals, side), _extremes(duals, side + 1)
        is_spoilt = np.isnan(high) or np.isnan(other_high)
        if rules.n_parts == 1:
            high, low = max(high, other_high), min(low, other_low)
        gap = duals.gaps[problem] = np.nan if is_spoilt else max(high - low, other_high - other_low)
        for at in range(capacity):
            sets.changes[problem, at] = 0
        if not gap > rules.tolerance or duals.steps[problem] >= rules.most_steps:
            continue
        size = n_kept = 0
        if end - start <= capacity:
            size = end - start
            for at in range(size):
                members[at] = at
        else:
            for at in range(n_before):
                variable = start + members[at]
                is_free = 0 < abs(duals.values[variable]) < duals.limits[variable]
                if is_free and n_kept < capacity * 3 // 4:
                    kept[n_kept], duals.taken[variable] = members[at], 1
                    n_kept += 1
            for turn in range(2 * rules.n_parts):
                part, direction = turn // 2, 1.0 - 2 * (turn % 2)
                best = (high, low, other_high, other_low)[turn]
                for index in range(2):
                    home = advance(bins, index * (middle - start))
                    if rules.n_parts == 1 or index == part:
                        _rank(duals, side + index, direction, best, N_BINS / (2 * gap), home)
                offset = part * (middle - start)
                length = (middle if rules.n_parts - part == 2 else end) - start - offset
                quota = (capacity - n_kept - size) // (2 * rules.n_parts - turn)
                chosen, ranks = advance(members, size), advance(bins, offset)
                count = _take_best(ranks, length, quota, pointer(counts), listed, chosen)
                for at in range(count):
                    chosen[at] += offset
                    duals.taken[start + chosen[at]] = 1
                size += count
            for at in range(n_kept):
                members[size + at] = kept[at]
        sets.sizes[problem] = size + n_kept
        for at in range(size + n_kept):
            variable = start + members[at]
            own = side + (variable >= middle)
            sets.rows[problem, at] = duals.first_rows[own] + variable - duals.bounds[own]
            duals.taken[variable] = 0
