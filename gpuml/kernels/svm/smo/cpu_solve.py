"""SMO inside a working set. Twin: solve.cuh."""

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer, pointers
from gpuml.kernels._cpu.jit import helper, inlined, kernel
from gpuml.kernels._cpu.simd import (
    Vector,
    broadcast,
    fma,
    lane_count,
    lane_numbers,
    load,
    maximum,
    reduce_max,
    store,
    where,
    whole_vectors,
)
from gpuml.kernels.svm.smo import TAU, Duals, Settings, WorkingSets
from gpuml.runtime.backend import HostArray

# Residuals, the diagonal, and for each part masks (0 or -inf) for rising and falling.
N_SCRATCH_ROWS = 6


@inlined
def _argmax(values: Vector, indices: Vector) -> int:
    return int(reduce_max(where(values == reduce_max(values), indices, 0)))


@helper
def _first_index(residuals: Pointer, masks: Pointer, width: int) -> int:
    best, indices, here = (
        broadcast(residuals, -np.inf),
        lane_numbers(residuals),
        lane_numbers(residuals),
    )
    for at in range(0, width, lane_count(residuals)):
        residual = load(residuals, at) + load(masks, at)
        best, indices = maximum(residual, best), where(residual > best, here, indices)
        here += lane_count(residuals)
    return _argmax(best, indices)


@helper
def _second_index(
    residuals: Pointer, masks: Pointer, width: int, diagonal: Pointer, row: Pointer, i: int
) -> tuple[int, float]:
    """The variable whose pair with `i` gains most, and the gap."""
    best, indices, here = (
        broadcast(residuals, -1.0),
        lane_numbers(residuals),
        lane_numbers(residuals),
    )
    gaps = broadcast(residuals, 0.0)
    for at in range(0, width, lane_count(residuals)):
        violation = residuals[i] - load(residuals, at) + load(masks, at)
        curvature = maximum(fma(load(row, at), -2, load(diagonal, at) + diagonal[i]), TAU)
        gain = where(violation > 0, violation * violation / curvature, -1)
        best, indices = maximum(gain, best), where(gain > best, here, indices)
        gaps = maximum(violation, gaps)
        here += lane_count(residuals)
    return _argmax(best, indices), reduce_max(gaps)


@inlined
def _range_of(duals: Duals, variable: int, boundary: int) -> tuple[float, float]:
    cost = duals.costs[variable]
    return (0.0, cost) if variable < boundary else (-cost, 0.0)


@inlined
def _set_masks(
    duals: Duals, variable: int, boundary: int, n_constraints: int, masks: Pointer, capacity: int
) -> None:
    least, most = _range_of(duals, variable, boundary)
    own = 2 * capacity * (n_constraints - 1) * (variable >= boundary)
    masks[own] = 0 if duals.values[variable] < most else -np.inf
    masks[own + capacity] = 0 if duals.values[variable] > least else -np.inf


@kernel
def solve(
    problems: Duals,
    sets: WorkingSets,
    settings: Settings,
    first: int,
    blocks: HostArray,
    scratch: HostArray,
) -> None:
    duals, capacity, n_constraints = pointers(problems), blocks.shape[1], settings.n_constraints
    residuals, diagonal = pointer(scratch), advance(pointer(scratch), capacity)
    masks = advance(diagonal, capacity)
    for problem in range(first, first + len(blocks)):
        size, members = sets.sizes[problem], advance(pointer(sets.members), problem * capacity)
        if size == 0:
            continue
        start, boundary = duals.offsets[2 * problem], duals.offsets[2 * problem + 1]
        block = advance(pointer(blocks), (problem - first) * capacity * capacity)
        width = whole_vectors(residuals, size)
        # Only differences within a part matter, and small numbers keep more of their digits.
        origin = other_origin = -np.inf
        for at in range(size):
            variable = start + members[at]
            if duals.values[variable] < _range_of(duals, variable, boundary)[1]:
                if n_constraints == 1 or variable < boundary:
                    origin = max(origin, duals.residuals[variable])
                if n_constraints == 1 or variable >= boundary:
                    other_origin = max(other_origin, duals.residuals[variable])
        origin = origin if origin > -np.inf else 0.0
        other_origin = other_origin if other_origin > -np.inf else 0.0
        for at in range(width):
            residuals[at] = diagonal[at] = 0
            for index in range(4):
                masks[index * capacity + at] = -np.inf
        for at in range(size):
            variable = start + members[at]
            residuals[at] = duals.residuals[variable] - (
                origin if variable < boundary else other_origin
            )
            diagonal[at], sets.changes[problem, at] = (
                block[at * capacity + at],
                duals.values[variable],
            )
            _set_masks(duals, variable, boundary, n_constraints, advance(masks, at), capacity)
            for unused in range(size, width):
                block[at * capacity + unused] = 0

        is_whole = size == duals.offsets[2 * problem + 2] - start
        goal = max(0.9 * settings.tolerance, 0.0 if is_whole else 0.1 * duals.gaps[problem])
        allowed = min(64 * capacity, settings.max_steps - duals.steps[problem])
        n_steps = n_settled = part = 0
        while n_settled < n_constraints and n_steps < allowed:
            part = (part + 1) & (n_constraints - 1)
            rising = advance(masks, 2 * capacity * part)
            i = _first_index(residuals, rising, width)
            n_settled += 1
            if rising[i] < 0:
                continue
            row = advance(block, i * capacity)
            j, gap = _second_index(residuals, advance(rising, capacity), width, diagonal, row, i)
            if not gap > goal or j >= size:
                continue
            up, down = start + members[i], start + members[j]
            most, least = _range_of(duals, up, boundary)[1], _range_of(duals, down, boundary)[0]
            headroom, depth = most - duals.values[up], duals.values[down] - least
            curvature = max(TAU, np.float64(diagonal[i]) + diagonal[j] - 2.0 * row[j])
            step = min(headroom, depth, (residuals[i] - residuals[j]) / curvature)
            duals.values[up] = most if step == headroom else duals.values[up] + step
            duals.values[down] = least if step == depth else duals.values[down] - step
            _set_masks(duals, up, boundary, n_constraints, advance(masks, i), capacity)
            _set_masks(duals, down, boundary, n_constraints, advance(masks, j), capacity)
            other = advance(block, j * capacity)
            for at in range(0, width, lane_count(residuals)):
                store(
                    residuals, at, fma(load(other, at) - load(row, at), step, load(residuals, at))
                )
            n_steps, n_settled = n_steps + 1, 0
        duals.steps[problem] += n_steps
        for at in range(size):
            sets.changes[problem, at] = (
                duals.values[start + members[at]] - sets.changes[problem, at]
            )
