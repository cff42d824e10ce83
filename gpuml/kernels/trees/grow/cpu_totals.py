"""A node's totals, as integer sums over its rows. Twin: histogram.cuh."""

from typing import Any

import numpy as np

from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    advance,
    recast,
    reinterpret,
    take_flags,
    trailing_zeros,
    wide,
)
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels.trees.grow.cpu_state import (
    Node,
    Problem,
    Work,
)
from gpuml.kernels.trees.grow.nodes import ROW_MASK

_MIN_RANGE = 1e-100
_NEARLY_ALL = 1 - 2.0**-30  # so that rounding does not decide between equal numbers
SUM_RANGE, SQUARE_UNIT = 2.0**61, 2.0**31


@helper
def summarise(
    problem: Problem,
    work: Work,
    samples: Pointer,
    n_rows: int,
    min_weight: int,
    tree_weight: int,
    histograms: Pointer,
    has_histograms: bool,
    extras: bool | None,
) -> tuple[Node, bool]:
    """Fill in the totals and `row_targets`. Also says whether the node is impure.

    With node histograms of classes, no `row_targets` are needed and no rows are read.
    """
    lowest, scale = 0.0, 0.0
    if problem.n_classes:
        weight, n_sums = _total_classes(problem, work, samples, n_rows, histograms, has_histograms)
        is_impure = n_sums > 1
    elif extras is not None and problem.n_responses > 1:
        weight, scale = _total_several_responses(problem, work, samples, n_rows)
        n_sums, is_impure = problem.n_responses + 1, scale != 0
    else:
        weight, lowest, scale, is_impure = _total_responses(
            problem, work, samples, n_rows, tree_weight
        )
        n_sums = 2
    work.totals[n_sums] = n_rows
    n_channels = n_sums + (problem.limits.min_samples_leaf > 1)
    node = Node(samples, n_rows, weight, work.totals, n_sums, n_channels, min_weight, lowest, scale)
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
        node.samples,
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
    problem: Problem,
    work: Work,
    samples: Pointer,
    n_rows: int,
    histograms: Pointer,
    has_histograms: bool,
) -> tuple[int, int]:
    if problem.n_classes == 2:  # Sums in memory would each wait for the one before.
        both = second = 0
        for code in range(problem.n_bins * has_histograms):
            both += histograms[2 * code] + histograms[2 * code + 1]
            second += histograms[2 * code + 1]
        for i in range(0 if has_histograms else n_rows):
            sample = samples[i]
            work.row_targets[i] = label = wide(problem.labels[sample & ROW_MASK])
            both, second = both + (sample >> 32), second + (sample >> 32 & -label)
        work.class_totals[0], work.class_flags[0] = both - second, both > second
        work.class_totals[1], work.class_flags[1] = second, second > 0
    else:
        for i in range(n_rows):
            sample = samples[i]
            work.row_targets[i] = label = wide(problem.labels[sample & ROW_MASK])
            work.class_totals[label] += sample >> 32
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
            work.row_targets[i] = work.channel_of_class[work.row_targets[i]]
    return weight, n_present


@inlined
def _total_responses(
    problem: Problem, work: Work, samples: Pointer, n_rows: int, tree_weight: int
) -> tuple[int, float, float, bool]:
    weight, lowest, highest = 0, np.inf, -np.inf
    for i in range(n_rows):
        sample = samples[i]
        value = problem.responses[sample & ROW_MASK]
        work.row_targets[i] = reinterpret(value, np.int64)
        weight += sample >> 32
        lowest, highest = min(lowest, value), max(highest, value)
    # Each node has its own scale, so an outlier costs precision only in the nodes that hold it.
    is_impure, scale, total = highest - lowest > _MIN_RANGE, 0.0, 0
    if is_impure:
        if problem.bound:
            lowest, scale = -problem.bound, scale_for(2 * problem.bound * tree_weight)
        else:
            scale = scale_for((highest - lowest) * weight)
        for i in range(n_rows):
            value = reinterpret(work.row_targets[i], np.float64)
            work.row_targets[i] = quantised(samples[i], value, lowest, scale)
            total += work.row_targets[i]
    work.totals[0], work.totals[1], work.lowests[0] = weight, total, lowest
    return weight, lowest, scale, is_impure


@helper
def _total_several_responses(
    problem: Problem, work: Work, samples: Pointer, n_rows: int
) -> tuple[int, float]:
    """They share the scale of the widest, so that their squares can be added."""
    count, highests, weight = problem.n_responses, recast(work.row_sums, work.lowests), 0
    for response in range(count):
        work.lowests[response], highests[response], work.totals[1 + response] = np.inf, -np.inf, 0
    for i in range(n_rows):
        values = advance(problem.responses, (samples[i] & ROW_MASK) * count)
        weight += samples[i] >> 32
        for response in range(count):
            work.lowests[response] = min(work.lowests[response], values[response])
            highests[response] = max(highests[response], values[response])
    work.totals[0], widest = weight, 0.0
    for response in range(count):
        widest = max(widest, highests[response] - work.lowests[response])
    if not widest > _MIN_RANGE:
        return weight, 0.0
    scale = scale_for(widest * weight)
    for i in range(n_rows):
        add_responses(problem, work, samples[i], scale, advance(work.totals, 1))
    return weight, scale


@inlined
def add_responses(problem: Problem, work: Work, sample: int, scale: float, sums: Pointer) -> None:
    values = advance(problem.responses, (sample & ROW_MASK) * problem.n_responses)
    for response in range(problem.n_responses):
        sums[response] += quantised(sample, values[response], work.lowests[response], scale)


@inlined
def scale_for(largest_sum: float) -> Any:
    """The power of two that brings a sum just below 2**61."""
    exponent = (reinterpret(largest_sum, np.int64) >> 52) - 1022
    return reinterpret((1023 + 61 - exponent) << 52, np.float64)


@inlined
def quantised(sample: int, value: float, lowest: float, scale: float) -> int:
    return int((sample >> 32) * (value - lowest) * scale)


@inlined
def row_target_of(problem: Problem, work: Work, node: Node, sample: int) -> int:
    if problem.n_classes:
        return int(work.channel_of_class[problem.labels[sample & ROW_MASK]])
    value = problem.responses[sample & ROW_MASK] if problem.n_responses == 1 else 0.0
    return quantised(sample, value, node.lowest, node.scale)


@inlined
def mean_of(work: Work, node: Node, response: int) -> float:
    total = work.totals[1 + response]
    return float(work.lowests[response] + (total / node.weight / node.scale if node.scale else 0.0))


@helper
def squared_errors(problem: Problem, work: Work, node: Node, response: int) -> float:
    """An impure node's weighted variance, times (weight * scale) ** 2, summed in fixed point."""
    mean, unit, total = mean_of(work, node, response), node.weight / SUM_RANGE, 0
    for i in range(node.n_rows):
        sample = node.samples[i]
        value = problem.responses[(sample & ROW_MASK) * problem.n_responses + response]
        error = (value - mean) * node.scale
        total += int((sample >> 32) * unit * error * error)
    return total * SUM_RANGE


@inlined
def variance_of(problem: Problem, work: Work, node: Node) -> float:
    """The mean over the responses."""
    total = 0.0
    for response in range(problem.n_responses):
        total += squared_errors(problem, work, node, response)
    return total / node.weight / node.weight / node.scale / node.scale / problem.n_responses


@inlined
def is_close_enough(problem: Problem, work: Work, node: Node) -> bool:
    """Whether the weighted standard deviation is below `regression_accuracy`."""
    accuracy = problem.limits.regression_accuracy
    return variance_of(problem, work, node) < accuracy * accuracy * _NEARLY_ALL


@inlined
def square_sums(problem: Problem, node: Node, scaled_weight: float) -> tuple[int, int]:
    """The sum of squared weights; and the weighted sum of squared responses in fixed point, with
    the responses brought into [0, 1]. `scaled_weight` is the one that `node.scale` was made for."""
    weights = responses = 0
    to_unit = node.scale * scaled_weight / SUM_RANGE
    for i in range(node.n_rows):  # A loop of its own is vectorised.
        weights += (node.samples[i] >> 32) * (node.samples[i] >> 32)
    for i in range(node.n_rows if problem.n_responses == 1 else 0):
        response = (problem.responses[node.samples[i] & ROW_MASK] - node.lowest) * to_unit
        responses += int((node.samples[i] >> 32) * response * response * SQUARE_UNIT)
    return weights, responses
