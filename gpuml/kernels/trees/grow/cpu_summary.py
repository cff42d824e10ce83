"""A node's totals, and whether its rows differ enough to split. Twin: summary.cuh."""

from typing import Any

import numpy as np

from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    advance,
    reinterpret,
    take_flags,
    trailing_zeros,
    wide,
)
from gpuml.kernels._cpu.jit import inlined
from gpuml.kernels.trees.grow.cpu_state import Node, Problem, Work
from gpuml.kernels.trees.grow.nodes import ROW_MASK

_SMALLEST_RANGE = 1e-100
_SPREAD_UNIT = 2**30


@inlined
def summarise(
    problem: Problem,
    work: Work,
    items: Pointer,
    n_rows: int,
    min_weight: int,
    tree_weight: int,
    whole: Pointer,
    has_whole: bool,
) -> tuple[Node, bool]:
    """Fill in the totals and the marks. Also says whether the node is impure.

    With whole histograms of classes, no marks are needed and no rows are read.
    """
    lowest, scale = 0.0, 0.0
    if problem.n_classes:
        weight, n_sums = _total_classes(problem, work, items, n_rows, whole, has_whole)
        is_impure = n_sums > 1
    else:
        weight, lowest, scale, is_impure = _total_responses(
            problem, work, items, n_rows, tree_weight
        )
        n_sums = 2
    work.totals[n_sums] = n_rows
    n_channels = n_sums + (problem.limits.min_rows_leaf > 1)
    node = Node(items, n_rows, weight, work.totals, n_sums, n_channels, min_weight, lowest, scale)
    return node, is_impure


@inlined
def without(problem: Problem, work: Work, node: Node, cell: Pointer) -> Node:
    """The node less the rows summed in a cell. Its row count holds only if rows are counted."""
    weight = 0
    for channel in range(node.n_channels):
        work.present_totals[channel] = node.totals[channel] - cell[channel]
    for channel in range(node.n_sums if problem.n_classes else 1):
        weight += work.present_totals[channel]
    return Node(
        node.items,
        work.present_totals[node.n_sums],
        weight,
        work.present_totals,
        node.n_sums,
        node.n_channels,
        node.min_weight,
        node.lowest,
        node.scale,
    )


@inlined
def _total_classes(
    problem: Problem, work: Work, items: Pointer, n_rows: int, whole: Pointer, has_whole: bool
) -> tuple[int, int]:
    if problem.n_classes == 2:  # Sums in memory would each wait for the one before.
        both = second = 0
        for code in range(problem.n_bins * has_whole):
            both, second = (
                both + whole[2 * code] + whole[2 * code + 1],
                second + whole[2 * code + 1],
            )
        for i in range(0 if has_whole else n_rows):
            item = items[i]
            work.marks[i] = label = wide(problem.labels[item & ROW_MASK])
            both, second = both + (item >> 32), second + (item >> 32 & -label)
        work.class_totals[0], work.class_flags[0] = both - second, both > second
        work.class_totals[1], work.class_flags[1] = second, second > 0
    else:
        for i in range(n_rows):
            item = items[i]
            work.marks[i] = label = wide(problem.labels[item & ROW_MASK])
            work.class_totals[label] += item >> 32
            work.class_flags[label] = 1
    weight = n_present = 0
    for first in range(0, problem.n_classes, 64):
        present = take_flags(advance(work.class_flags, first))
        while present:
            label = first + trailing_zeros(present)
            present &= present - 1
            total = work.class_totals[label]
            work.class_totals[label] = 0
            work.channel_of_class[label] = n_present
            work.class_of_channel[n_present] = label
            work.totals[n_present] = total
            weight += total
            n_present += 1
    if 1 < n_present < problem.n_classes:
        for i in range(n_rows):
            work.marks[i] = work.channel_of_class[work.marks[i]]
    return weight, n_present


@inlined
def _total_responses(
    problem: Problem, work: Work, items: Pointer, n_rows: int, tree_weight: int
) -> tuple[int, float, float, bool]:
    weight, lowest, highest = 0, np.inf, -np.inf
    for i in range(n_rows):
        item = items[i]
        value = problem.responses[item & ROW_MASK]
        work.marks[i] = reinterpret(value, np.int64)
        weight += item >> 32
        lowest, highest = min(lowest, value), max(highest, value)
    # Each node has its own scale, so an outlier costs precision only in the nodes that hold it.
    is_impure, scale, total = highest - lowest > _SMALLEST_RANGE, 0.0, 0
    if is_impure:
        if problem.bound:
            lowest, scale = -problem.bound, scale_for(2 * problem.bound * tree_weight)
        else:
            scale = scale_for((highest - lowest) * weight)
        for i in range(n_rows):
            value = reinterpret(work.marks[i], np.float64)
            work.marks[i] = quantised(items[i], value, lowest, scale)
            total += work.marks[i]
    work.totals[0], work.totals[1] = weight, total
    return weight, lowest, scale, is_impure


@inlined
def scale_for(largest_sum: float) -> Any:
    """The power of two that brings a sum just below 2**61."""
    exponent = (reinterpret(largest_sum, np.int64) >> 52) - 1022
    return reinterpret((1023 + 61 - exponent) << 52, np.float64)


@inlined
def quantised(item: int, value: float, lowest: float, scale: float) -> int:
    return int((item >> 32) * (value - lowest) * scale)


@inlined
def mark_of(problem: Problem, work: Work, node: Node, item: int) -> int:
    if problem.n_classes:
        return int(work.channel_of_class[problem.labels[item & ROW_MASK]])
    return quantised(item, problem.responses[item & ROW_MASK], node.lowest, node.scale)


@inlined
def mean_of(work: Work, node: Node) -> float:
    return node.lowest + (work.totals[1] / node.weight / node.scale if node.scale else 0.0)


@inlined
def is_close_enough(problem: Problem, work: Work, node: Node) -> bool:
    """Whether the weighted standard deviation is below `regression_accuracy`."""
    mean, spread = mean_of(work, node), 0
    for i in range(node.n_rows):
        item = node.items[i]
        error = (problem.responses[item & ROW_MASK] - mean) / problem.limits.regression_accuracy
        spread += int(min((item >> 32) * error * error / node.weight, 1.0) * _SPREAD_UNIT + 0.5)
    return spread < _SPREAD_UNIT
