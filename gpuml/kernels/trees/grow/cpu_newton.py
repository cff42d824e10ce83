"""The search of one column's histogram by the Newton criterion, as best_first.py defines it."""

from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, choose, on_stack, reinterpret
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels.trees.binning import MISSING_BIN
from gpuml.kernels.trees.grow.best_first import MIN_CATEGORY_ROWS, NewtonLimits
from gpuml.kernels.trees.grow.cpu_categories import list_sides, sort_by_keys
from gpuml.kernels.trees.grow.cpu_partition import set_ordered_sides
from gpuml.kernels.trees.grow.cpu_scores import penalised
from gpuml.kernels.trees.grow.cpu_state import NO_SCORE

MISSING_CELL = 2 * MISSING_BIN


class Newton(NamedTuple):
    """What turns a node's integer sums into scores."""

    limits: NewtonLimits
    count_bits: int
    gradient_unit: float
    hessian_unit: float
    is_bounded: bool
    """Whether any column is monotonic."""
    lower: float
    upper: float
    first: int
    second: int
    """The two words of the node's own cell."""


class Cut(NamedTuple):
    score: float
    last_left_bin: int
    first: int
    second: int
    """The two words of the left child's cell."""


@inlined
def rows_in(node: Newton, second: int) -> int:
    return second & (1 << node.count_bits) - 1


@inlined
def hessian_of(node: Newton, second: int) -> float:
    return float(second >> node.count_bits) * node.hessian_unit


@inlined
def value_of(node: Newton, first: int, second: int) -> Any:
    value = -(float(first) * node.gradient_unit) / (hessian_of(node, second) + node.limits.l2)
    return choose(value < node.lower, node.lower, choose(value > node.upper, node.upper, value))


@inlined
def own_score(node: Newton) -> float:
    gradient = float(node.first) * node.gradient_unit
    if node.is_bounded:
        return float(-(gradient * value_of(node, node.first, node.second)))
    return gradient * gradient / (hessian_of(node, node.second) + node.limits.l2)


@inlined
def _score(node: Newton, first: int, second: int, direction: int, is_bounded: bool) -> Any:
    """Of the cut that has this cell on its left."""
    limits, first_rest, second_rest = node.limits, node.first - first, node.second - second
    left, right = float(first) * node.gradient_unit, float(first_rest) * node.gradient_unit
    left_hessian, right_hessian = hessian_of(node, second), hessian_of(node, second_rest)
    is_valid = min(rows_in(node, second), rows_in(node, second_rest)) >= limits.min_samples_leaf
    is_valid &= (left_hessian >= limits.min_hessian) & (right_hessian >= limits.min_hessian)
    if is_bounded:
        values = value_of(node, first, second), value_of(node, first_rest, second_rest)
        is_valid &= direction * (values[1] - values[0]) >= 0
        score = -(left * values[0] + right * values[1])
    else:
        left_hessian, right_hessian = left_hessian + limits.l2, right_hessian + limits.l2
        score = left * left * right_hessian + right * right * left_hessian
        score /= left_hessian * right_hessian
    return choose(is_valid, score, NO_SCORE)


@inlined
def _in_order(score: float) -> int:
    """An integer of the same order, since the compiler takes no maximum of several floats."""
    bits: int = reinterpret(score + 0.0, np.int64)
    return bits ^ (bits >> 63 & 0x7FFF_FFFF_FFFF_FFFF)


@inlined
def search_ordered(
    node: Newton, cells: Pointer, n_bins: int, direction: int, best: Cut, sides: Pointer
) -> Cut:
    """`best`, or a cut that beats it and its `sides`. The cells but the missing one are running
    sums, so that the compiler can score several cuts at once."""
    keys = on_stack(np.int64)
    for missing_left in range(1 + (cells[MISSING_CELL + 1] != 0)):
        first, second = cells[MISSING_CELL] * missing_left, cells[MISSING_CELL + 1] * missing_left
        highest = to_beat = _in_order(best.score)
        if node.is_bounded:
            for at in range(n_bins):
                left = first + cells[2 * at], second + cells[2 * at + 1]
                keys[at] = key = _in_order(_score(node, left[0], left[1], direction, True))
                highest = max(highest, key)
        else:
            for at in range(n_bins):
                left = first + cells[2 * at], second + cells[2 * at + 1]
                keys[at] = key = _in_order(_score(node, left[0], left[1], direction, False))
                highest = max(highest, key)
        if highest > to_beat:
            last = n_bins
            for at in range(n_bins):
                last = min(last, at if keys[at] == highest else n_bins)
            first, second = first + cells[2 * last], second + cells[2 * last + 1]
            best = Cut(_score(node, first, second, direction, node.is_bounded), last, first, second)
            set_ordered_sides(sides, last, missing_left == 1)
    return best


@helper
def search_categories(
    node: Newton, cells: Pointer, n_bins: int, penalty: float, best: Cut, sides: Pointer
) -> Cut:
    """`best`, or a subset that beats it and its `sides`."""
    order, keys, count = on_stack(np.uint8), on_stack(np.float64), 0
    rows_per_hessian = rows_in(node, node.second) / hessian_of(node, node.second)
    for at in range(n_bins + 1):
        code = at if at < n_bins else MISSING_BIN
        gradient = float(cells[2 * code]) * node.gradient_unit
        hessian = hessian_of(node, cells[2 * code + 1])
        order[count], keys[count] = code, gradient / (hessian + node.limits.category_smoothing)
        count += hessian * rows_per_hessian >= MIN_CATEGORY_ROWS
    sort_by_keys(order, keys, count)
    start = stop = 0
    for from_end in range(2 * (count > 1)):
        first = second = 0
        for position in range((count + 1) // 2 - from_end):
            code = order[count - 1 - position if from_end else position]
            first, second = first + cells[2 * code], second + cells[2 * code + 1]
            score = penalised(
                _score(node, first, second, 0, node.is_bounded), penalty, position, count
            )
            if score > best.score:
                best = Cut(score, 0, first, second)
                start, stop = (count - 1 - position, count) if from_end else (0, position + 1)
    if stop:
        list_sides(sides, order, start, stop)
    return best
