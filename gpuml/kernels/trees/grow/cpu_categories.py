"""Orders of categories in which a good subset comes first. Twin: categories.cuh."""

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, trailing_zeros, wide
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels.trees.grow.cpu_cuts import better_cut, score_after_moving
from gpuml.kernels.trees.grow.cpu_state import NO_SCORE, Cut, Node, Problem, Work

_CLUSTER_ROUNDS = 8


@helper
def order_categories(
    problem: Problem, work: Work, node: Node, cells: Pointer, order: Pointer, count: int
) -> None:
    """Rearrange `order`, so that a scan of its cuts finds the subset."""
    if node.n_sums == 2:
        for position in range(count):
            cell = advance(cells, order[position] * node.n_channels)
            work.shares[position] = cell[1] / (cell[0] + cell[1] if problem.n_classes else cell[0])
    else:
        n_groups = _group_categories(problem, work, node, cells, order, count)
        subset = _best_subset(problem, work, node, n_groups)
        for position in range(count):
            work.shares[position] = 1 - (subset >> wide(work.group_of[position]) & 1)
    for position in range(1, count):
        share, category, place = work.shares[position], order[position], position
        while place > 0 and work.shares[place - 1] > share:
            work.shares[place], order[place] = work.shares[place - 1], order[place - 1]
            place -= 1
        work.shares[place], order[place] = share, category


@inlined
def _best_subset(problem: Problem, work: Work, node: Node, n_groups: int) -> int:
    """Subsets are tried in Gray-code order, so that each differs from the last by one group."""
    for channel in range(node.n_channels):
        work.left[channel] = 0
    best = Cut(NO_SCORE, 0, 0)
    for index in range(1, 1 << (n_groups - 1)):
        subset, moved = index ^ (index >> 1), trailing_zeros(index)
        cell = advance(work.group_cells, moved * node.n_channels)
        score, left = score_after_moving(problem, work, node, cell, 2 * (subset >> moved & 1) - 1)
        best = better_cut(best, score, subset, left)
    return best.position


@inlined
def _group_categories(
    problem: Problem, work: Work, node: Node, cells: Pointer, order: Pointer, count: int
) -> int:
    """Fill in each position's group and the groups' cells: k-means on the class shares."""
    n_groups, rounds_left = count, 0
    if count <= problem.limits.max_categories:
        for position in range(count):
            work.group_of[position] = position
    else:
        n_groups = _seed_groups(problem, work, node, cells, order, count)
        rounds_left = _CLUSTER_ROUNDS
    while True:
        for index in range(n_groups * node.n_channels):
            work.group_cells[index] = 0
        for position in range(count):
            cell = advance(cells, order[position] * node.n_channels)
            group = advance(work.group_cells, work.group_of[position] * node.n_channels)
            for channel in range(node.n_channels):
                group[channel] += cell[channel]
        if rounds_left == 0 or not _reassign(work, node, cells, order, count, n_groups):
            return n_groups
        rounds_left -= 1


@inlined
def _seed_groups(
    problem: Problem, work: Work, node: Node, cells: Pointer, order: Pointer, count: int
) -> int:
    """Each seed is the category with the largest weight times distance to the seeds so far."""
    distances = work.shares
    for n_groups in range(problem.limits.max_categories):
        seed, largest = 0, 0.0
        for position in range(count):
            weight = _weight_of(advance(cells, order[position] * node.n_channels), node.n_sums)
            claim = weight * (distances[position] if n_groups else 1.0)
            if claim > largest:
                seed, largest = position, claim
        if largest == 0:
            return n_groups
        centre = advance(cells, order[seed] * node.n_channels)
        for position in range(count):
            cell = advance(cells, order[position] * node.n_channels)
            distance = _distance(cell, centre, node.n_sums)
            if n_groups == 0 or distance < distances[position]:
                distances[position], work.group_of[position] = distance, n_groups
    return problem.limits.max_categories


@inlined
def _reassign(
    work: Work, node: Node, cells: Pointer, order: Pointer, count: int, n_groups: int
) -> bool:
    changed = False
    for position in range(count):
        cell = advance(cells, order[position] * node.n_channels)
        nearest, least = 0, np.inf
        for group in range(n_groups):
            # An empty group's distance is NaN, which is never the least.
            centre = advance(work.group_cells, group * node.n_channels)
            distance = _distance(cell, centre, node.n_sums)
            if distance < least:
                nearest, least = group, distance
        changed |= nearest != work.group_of[position]
        work.group_of[position] = nearest
    return changed


@inlined
def _weight_of(cell: Pointer, n_classes: int) -> int:
    weight = 0
    for channel in range(n_classes):
        weight += cell[channel]
    return weight


@helper
def _distance(cell: Pointer, centre: Pointer, n_classes: int) -> float:
    """The squared distance between two cells' class shares."""
    weight, centre_weight = _weight_of(cell, n_classes), _weight_of(centre, n_classes)
    squares = 0.0
    for channel in range(n_classes):
        difference = float(cell[channel] * centre_weight - centre[channel] * weight)
        squares += difference * difference
    common = float(weight * centre_weight)
    return squares / (common * common)
