"""Putting categories in an order whose cuts are the subsets worth trying. Twin: search.cuh."""

import numpy as np

from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    advance,
    on_stack,
    trailing_zeros,
    wide,
)
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels.trees.forest import SUBSET_WORDS
from gpuml.kernels.trees.grow.cpu_histogram import cell_at
from gpuml.kernels.trees.grow.cpu_scores import better_cut, score_after_moving
from gpuml.kernels.trees.grow.cpu_state import (
    NO_SCORE,
    Bins,
    Cut,
    Node,
    Problem,
    Work,
)

_CLUSTER_ROUNDS = 8


@helper
def order_categories(problem: Problem, work: Work, node: Node, bins: Bins) -> None:
    """Rearrange `order`, so that a scan of its cuts finds the subset. With two sums, the order of
    the means holds the best one (Fisher, 1958; Breiman et al., 1984)."""
    order, keys = bins.order, work.sort_keys
    if node.n_sums == 2 or problem.n_responses:
        channel = _most_telling_channel(node, bins) if node.n_sums > 2 else 1
        for position in range(bins.size):
            cell = cell_at(node, bins, position)
            keys[position] = cell[channel] / (cell[0] + cell[1] if problem.n_classes else cell[0])
    else:
        n_groups = _group_categories(problem, work, node, bins)
        subset = _best_subset(problem, work, node, n_groups)
        for position in range(bins.size):
            keys[position] = 1 - (subset >> wide(work.group_of[position]) & 1)
    sort_by_keys(order, keys, bins.size)


@inlined
def _most_telling_channel(node: Node, bins: Bins) -> int:
    """That of the first response with the largest sum of squares between the categories."""
    best, largest = 1, 0.0
    for channel in range(1, node.n_sums):
        mean, squares = node.totals[channel] / node.weight, 0.0
        for position in range(bins.size):
            cell = cell_at(node, bins, position)
            excess = cell[channel] - mean * cell[0]
            squares += excess * excess / cell[0]
        if squares > largest:
            best, largest = channel, squares
    return best


@helper
def sort_by_keys(order: Pointer, keys: Pointer, count: int) -> None:
    """A stable sort of `order` alone. Counting the keys before each takes no branch."""
    unsorted = on_stack(order)
    for position in range(count):
        unsorted[position] = order[position]
    for position in range(count):
        key, place = keys[position], 0
        for other in range(count):
            place += (keys[other] < key) | ((keys[other] == key) & (other < position))
        order[place] = unsorted[position]


@inlined
def _best_subset(problem: Problem, work: Work, node: Node, n_groups: int) -> int:
    """Subsets are tried in Gray-code order, so that each differs from the last by one group."""
    for channel in range(node.n_channels):
        work.left[channel] = 0
    best = Cut(NO_SCORE, 0, 0)
    for index in range(1, 0 if problem.stop[0] else 1 << (n_groups - 1)):
        subset, moved = index ^ (index >> 1), trailing_zeros(index)
        cell = advance(work.group_cells, moved * node.n_channels)
        score, left = score_after_moving(problem, work, node, cell, 2 * (subset >> moved & 1) - 1)
        best = better_cut(best, score, subset, left)
    return best.position


@inlined
def _group_categories(problem: Problem, work: Work, node: Node, bins: Bins) -> int:
    """Fill in each position's group and the groups' cells: k-means on the class proportions."""
    n_groups, rounds_left = bins.size, 0
    if bins.size <= problem.limits.max_categories:
        for position in range(bins.size):
            work.group_of[position] = position
    else:
        n_groups = _seed_groups(problem, work, node, bins)
        rounds_left = _CLUSTER_ROUNDS
    while True:
        for index in range(n_groups * node.n_channels):
            work.group_cells[index] = 0
        for position in range(bins.size):
            cell = cell_at(node, bins, position)
            group = advance(work.group_cells, work.group_of[position] * node.n_channels)
            for channel in range(node.n_channels):
                group[channel] += cell[channel]
        if rounds_left == 0 or not _reassign(work, node, bins, n_groups):
            return n_groups
        rounds_left -= 1


@inlined
def _seed_groups(problem: Problem, work: Work, node: Node, bins: Bins) -> int:
    """Each seed is the category with the largest weight times distance to the seeds so far."""
    distances = work.sort_keys
    for n_groups in range(problem.limits.max_categories):
        seed, largest = 0, 0.0
        for position in range(bins.size):
            weight = _weight_of(cell_at(node, bins, position), node.n_sums)
            priority = weight * (distances[position] if n_groups else 1.0)
            if priority > largest:
                seed, largest = position, priority
        if largest == 0:
            return n_groups
        centre = cell_at(node, bins, seed)
        for position in range(bins.size):
            cell = cell_at(node, bins, position)
            distance = _distance(cell, centre, node.n_sums)
            if n_groups == 0 or distance < distances[position]:
                distances[position], work.group_of[position] = distance, n_groups
    return problem.limits.max_categories


@inlined
def _reassign(work: Work, node: Node, bins: Bins, n_groups: int) -> bool:
    changed = False
    for position in range(bins.size):
        cell = cell_at(node, bins, position)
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
    """The squared distance between two cells' class proportions."""
    weight, centre_weight = _weight_of(cell, n_classes), _weight_of(centre, n_classes)
    squares = 0.0
    for channel in range(n_classes):
        difference = float(cell[channel] * centre_weight - centre[channel] * weight)
        squares += difference * difference
    common = float(weight * centre_weight)
    return squares / (common * common)


@inlined
def list_sides(sides: Pointer, order: Pointer, start: int, stop: int) -> None:
    """Set the bits of the categories in this stretch of the order, and no others."""
    for word in range(SUBSET_WORDS):
        sides[word] = 0
    for position in range(start, stop):
        sides[order[position] >> 5] |= 1 << (order[position] & 31)
