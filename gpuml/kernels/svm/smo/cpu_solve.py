"""SMO inside a working set. Twin: solve.cuh."""

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer, pointers
from gpuml.kernels._cpu.jit import helper, inlined, kernel
from gpuml.kernels._cpu.simd import (
    Lanes,
    fma,
    lane_count,
    lane_numbers,
    larger,
    largest,
    load,
    spread,
    store,
    where,
    whole_vectors,
)
from gpuml.kernels.svm.smo import FLATTEST, Duals, Rules, WorkingSets
from gpuml.runtime.backend import HostArray

# Scores, the diagonal, and for each part what bars a variable from rising and from falling.
N_SCRATCH_ROWS = 6


@inlined
def _winner(values: Lanes, places: Lanes) -> int:
    return int(largest(where(values == largest(values), places, 0)))


@helper
def _highest(scores: Pointer, bars: Pointer, width: int) -> int:
    best, places, here = spread(scores, -np.inf), lane_numbers(scores), lane_numbers(scores)
    for at in range(0, width, lane_count(scores)):
        score = load(scores, at) + load(bars, at)
        best, places = larger(score, best), where(score > best, here, places)
        here += lane_count(scores)
    return _winner(best, places)


@helper
def _partner(
    scores: Pointer, bars: Pointer, width: int, diagonal: Pointer, row: Pointer, i: int
) -> tuple[int, float]:
    """The variable whose pair with `i` gains most, and the gap."""
    best, places, here = spread(scores, -1.0), lane_numbers(scores), lane_numbers(scores)
    widest = spread(scores, 0.0)
    for at in range(0, width, lane_count(scores)):
        slope = scores[i] - load(scores, at) + load(bars, at)
        curvature = larger(fma(load(row, at), -2, load(diagonal, at) + diagonal[i]), FLATTEST)
        gain = where(slope > 0, slope * slope / curvature, -1)
        best, places = larger(gain, best), where(gain > best, here, places)
        widest = larger(slope, widest)
        here += lane_count(scores)
    return _winner(best, places), largest(widest)


@inlined
def _range_of(duals: Duals, variable: int, middle: int) -> tuple[float, float]:
    limit = duals.limits[variable]
    return (0.0, limit) if variable < middle else (-limit, 0.0)


@inlined
def _set_bars(
    duals: Duals, variable: int, middle: int, n_parts: int, bars: Pointer, capacity: int
) -> None:
    least, most = _range_of(duals, variable, middle)
    own = 2 * capacity * (n_parts - 1) * (variable >= middle)
    bars[own] = 0 if duals.values[variable] < most else -np.inf
    bars[own + capacity] = 0 if duals.values[variable] > least else -np.inf


@kernel
def solve(
    problems: Duals,
    sets: WorkingSets,
    rules: Rules,
    first: int,
    blocks: HostArray,
    scratch: HostArray,
) -> None:
    duals, capacity, n_parts = pointers(problems), blocks.shape[1], rules.n_parts
    scores, diagonal = pointer(scratch), advance(pointer(scratch), capacity)
    bars = advance(diagonal, capacity)
    for problem in range(first, first + len(blocks)):
        size, members = sets.sizes[problem], advance(pointer(sets.members), problem * capacity)
        if size == 0:
            continue
        start, middle = duals.bounds[2 * problem], duals.bounds[2 * problem + 1]
        block = advance(pointer(blocks), (problem - first) * capacity * capacity)
        width = whole_vectors(scores, size)
        # Only differences within a part matter, and small numbers keep more of their digits.
        origin = other_origin = -np.inf
        for at in range(size):
            variable = start + members[at]
            if duals.values[variable] < _range_of(duals, variable, middle)[1]:
                if n_parts == 1 or variable < middle:
                    origin = max(origin, duals.scores[variable])
                if n_parts == 1 or variable >= middle:
                    other_origin = max(other_origin, duals.scores[variable])
        origin = origin if origin > -np.inf else 0.0
        other_origin = other_origin if other_origin > -np.inf else 0.0
        for at in range(width):
            scores[at] = diagonal[at] = 0
            for index in range(4):
                bars[index * capacity + at] = -np.inf
        for at in range(size):
            variable = start + members[at]
            scores[at] = duals.scores[variable] - (origin if variable < middle else other_origin)
            diagonal[at], sets.changes[problem, at] = (
                block[at * capacity + at],
                duals.values[variable],
            )
            _set_bars(duals, variable, middle, n_parts, advance(bars, at), capacity)
            for unused in range(size, width):
                block[at * capacity + unused] = 0

        is_whole = size == duals.bounds[2 * problem + 2] - start
        goal = max(0.9 * rules.tolerance, 0.0 if is_whole else 0.1 * duals.gaps[problem])
        allowed = min(64 * capacity, rules.most_steps - duals.steps[problem])
        n_steps = n_settled = part = 0
        while n_settled < n_parts and n_steps < allowed:
            part = (part + 1) & (n_parts - 1)
            rising = advance(bars, 2 * capacity * part)
            i = _highest(scores, rising, width)
            n_settled += 1
            if rising[i] < 0:
                continue
            row = advance(block, i * capacity)
            j, gap = _partner(scores, advance(rising, capacity), width, diagonal, row, i)
            if not gap > goal or j >= size:
                continue
            up, down = start + members[i], start + members[j]
            most, least = _range_of(duals, up, middle)[1], _range_of(duals, down, middle)[0]
            headroom, depth = most - duals.values[up], duals.values[down] - least
            curvature = max(FLATTEST, np.float64(diagonal[i]) + diagonal[j] - 2.0 * row[j])
            step = min(headroom, depth, (scores[i] - scores[j]) / curvature)
            duals.values[up] = most if step == headroom else duals.values[up] + step
            duals.values[down] = least if step == depth else duals.values[down] - step
            _set_bars(duals, up, middle, n_parts, advance(bars, i), capacity)
            _set_bars(duals, down, middle, n_parts, advance(bars, j), capacity)
            other = advance(block, j * capacity)
            for at in range(0, width, lane_count(scores)):
                store(scores, at, fma(load(other, at) - load(row, at), step, load(scores, at)))
            n_steps, n_settled = n_steps + 1, 0
        duals.steps[problem] += n_steps
        for at in range(size):
            sets.changes[problem, at] = (
                duals.values[start + members[at]] - sets.changes[problem, at]
            )
