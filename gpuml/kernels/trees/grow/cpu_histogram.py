"""Integer sums over a node's rows: its totals and its histograms. Twin: histogram.cuh.

Most trees fill histograms for a few candidate columns at a time, one to a slot. A tree that tries
every column with two sums keeps node histograms, of all columns at once, for histogram
subtraction: a child's are its parent's less its sibling's, so only the smaller child reads its
rows. The sums are integers, so the tree is the same either way.
"""

from typing import Any

import numpy as np

from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    add_pair,
    advance,
    clear_line,
    pointer,
    pointer_at,
    prefetch,
    recast,
    reinterpret,
    take_flags,
    trailing_zeros,
    wide,
)
from gpuml.kernels._cpu.jit import helper, inlined, kernel
from gpuml.kernels._cpu.references import by_reference
from gpuml.kernels.trees.binning import N_BINS
from gpuml.kernels.trees.depth_features import FAR, probe_depth, probe_place
from gpuml.kernels.trees.grow.cpu_pairs import ROWS_AT_ONCE, add_staged_rows, stage_row
from gpuml.kernels.trees.grow.cpu_state import (
    MAX_SLOTS,
    ORDER_STRIDE,
    SLOT_GAP,
    Bins,
    Column,
    Node,
    Problem,
    Work,
)
from gpuml.kernels.trees.grow.nodes import COLUMN_CELLS, ROW_MASK
from gpuml.runtime.backend import HostArray

_MIN_RANGE = 1e-100
_NEARLY_ALL = 1 - 2.0**-30  # so that rounding does not decide between equal numbers
SUM_RANGE, SQUARE_UNIT = 2.0**61, 2.0**31
_PREFETCH_ROWS = 16
MIN_HISTOGRAM_ROWS = 400
"""A smaller node is searched sooner without node histograms."""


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
        _add_responses(problem, work, samples[i], scale, advance(work.totals, 1))
    return weight, scale


@inlined
def _add_responses(problem: Problem, work: Work, sample: int, scale: float, sums: Pointer) -> None:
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


@inlined
def cells_per_slot(problem: Problem, node: Node) -> int:
    """With a gap, or a code that many columns share would crowd one set of the cache."""
    return problem.n_bins * node.n_channels + SLOT_GAP


@inlined
def slot_cells(problem: Problem, work: Work, node: Node, slot: int) -> Pointer:
    return advance(work.cells, slot * cells_per_slot(problem, node))


@inlined
def slot_order(work: Work, slot: int) -> Pointer:
    """There is room before the first bin, to put the missing one there."""
    return advance(work.orders, slot * ORDER_STRIDE + 1)


@inlined
def fill_histograms(
    problem: Problem,
    work: Work,
    node: Node,
    n_rows: int,
    table: Column,
    n_slots: int,
    extras: bool | None,
) -> None:
    """Add the first `n_rows` samples to each slot, whose column lies at `work.offsets[slot]`."""
    if extras is not None and node.scale != 0 and problem.n_responses > 1:
        _fill_with_several_responses(problem, work, node, n_rows, table, n_slots)
        return
    n_channels, slot_size = node.n_channels, cells_per_slot(problem, node)
    for i in range(n_rows):
        sample, row_target = node.samples[i], work.row_targets[i]
        codes = advance(table.codes, (sample & ROW_MASK) * table.row_stride)
        ahead = node.samples[i + _PREFETCH_ROWS] & ROW_MASK
        prefetch(advance(table.codes, ahead * table.row_stride + work.offsets[0]))
        flags = work.bin_flags
        if node.scale == 0:
            cells = advance(work.cells, row_target)
            for slot in range(n_slots):
                code = codes[work.offsets[slot]]
                cells[code * n_channels] += sample >> 32
                flags[code] = 1
                cells, flags = advance(cells, slot_size), advance(flags, N_BINS)
        else:
            cells = work.cells
            for slot in range(n_slots):
                code = codes[work.offsets[slot]]
                add_pair(advance(cells, code * n_channels), sample >> 32, row_target)
                flags[code] = 1
                cells, flags = advance(cells, slot_size), advance(flags, N_BINS)
        if n_channels > node.n_sums:
            cells = advance(work.cells, node.n_sums)
            for slot in range(n_slots):
                cells[slot * slot_size + codes[work.offsets[slot]] * n_channels] += 1


@helper
def _fill_with_several_responses(
    problem: Problem, work: Work, node: Node, n_rows: int, table: Column, n_slots: int
) -> None:
    sums = work.row_sums
    for i in range(n_rows):
        sample = node.samples[i]
        for channel in range(node.n_sums):
            sums[channel] = 0
        sums[0], sums[node.n_sums] = sample >> 32, 1
        _add_responses(problem, work, sample, node.scale, advance(sums, 1))
        codes = advance(table.codes, (sample & ROW_MASK) * table.row_stride)
        for slot in range(n_slots):
            code = wide(codes[work.offsets[slot]])
            cell = advance(slot_cells(problem, work, node, slot), code * node.n_channels)
            for channel in range(node.n_channels):
                cell[channel] += sums[channel]
            work.bin_flags[slot * N_BINS + code] = 1


@inlined
def list_bins(problem: Problem, work: Work, node: Node, slot: int) -> Bins:
    """Put a slot's occupied bins into its order, rising."""
    order, count = slot_order(work, slot), 0
    for first in range(0, problem.n_bins, 64):
        occupied = take_flags(advance(work.bin_flags, slot * N_BINS + first))
        while occupied:
            order[count] = first + trailing_zeros(occupied)
            occupied &= occupied - 1
            count += 1
    work.order_sizes[slot] = count
    return Bins(slot_cells(problem, work, node, slot), order, count)


@inlined
def cell_at(node: Node, bins: Bins, position: int) -> Pointer:
    return advance(bins.cells, bins.order[position] * node.n_channels)


@inlined
def add_to_base(work: Work, node: Node, bins: Bins, count: int) -> None:
    for position in range(count):
        cell = cell_at(node, bins, position)
        for channel in range(node.n_channels):
            work.base[channel] += cell[channel]


@inlined
def clear_histograms(problem: Problem, work: Work, node: Node, n_slots: int) -> None:
    for slot in range(n_slots):
        cells, order = slot_cells(problem, work, node, slot), slot_order(work, slot)
        for first in range(0, node.n_channels, 8):
            for position in range(work.order_sizes[slot]):
                clear_line(advance(cells, order[position] * node.n_channels + first))


@kernel
def build_node_histograms(
    problem: Problem, staged: HostArray, samples: HostArray, tree_weight: int, histograms: HostArray
) -> None:
    fill_node_histograms(
        by_reference(problem),
        pointer(staged),
        pointer(samples),
        len(samples),
        tree_weight,
        pointer(histograms),
    )


@helper
def fill_node_histograms(
    problem: Problem,
    staged: Pointer,
    samples: Pointer,
    n_rows: int,
    tree_weight: int,
    histograms: Pointer,
) -> None:
    for cell in range(problem.n_columns * COLUMN_CELLS):
        histograms[cell] = 0
    scale = scale_for(2 * problem.bound * tree_weight)
    for first in range(0, n_rows, ROWS_AT_ONCE):
        count = min(ROWS_AT_ONCE, n_rows - first)
        for i in range(count):
            sample = samples[first + i]
            row, weight = sample & ROW_MASK, sample >> 32
            if problem.n_classes:
                second = weight & -wide(problem.labels[row])
                weight -= second
            else:
                second = quantised(sample, problem.responses[row], -problem.bound, scale)
            stage_row(staged, i, problem.by_row, row * problem.n_columns, weight, second)
        add_staged_rows(staged, count, problem.by_row, problem.n_columns, histograms, COLUMN_CELLS)


@inlined
def subtract_histograms(problem: Problem, histograms: Pointer, part: Pointer) -> None:
    for cell in range(problem.n_columns * COLUMN_CELLS):
        histograms[cell] -= part[cell]


@inlined
def list_filled_bins(problem: Problem, cells: Pointer, order: Pointer) -> Bins:
    count = 0
    for code in range(problem.n_bins):
        order[count] = code
        count += cells[2 * code] | cells[2 * code + 1] != 0
    return Bins(cells, order, count)


@inlined
def _place_probes(problem: Problem, work: Work, sample: int, n_probes: int) -> Any:
    """Fill in where the first offsets in `work.probe_offsets` lead, and return the row's image."""
    pixel = advance(problem.pixels, 2 * (sample & ROW_MASK))
    width, height = problem.width, problem.height
    image = advance(pointer_at(problem.images_address, np.uint16), wide(pixel[0]) * width * height)
    column, row = pixel[1] & 0xFFFF, pixel[1] >> 16
    reach = np.float32(1) / np.float32(image[row * width + column])
    x, y = np.float32(column) + np.float32(0.5), np.float32(row) + np.float32(0.5)
    across, down = work.probe_offsets, advance(work.probe_offsets, 2 * MAX_SLOTS)
    for i in range(n_probes):
        work.probe_places[i] = probe_place(x, y, across[i], down[i], reach, width, height)
    return image


@inlined
def _load_offsets(problem: Problem, work: Work, slot: int, feature: int) -> None:
    for probe in range(2):
        offset = advance(problem.probe_offsets, 4 * feature + 2 * probe)
        work.probe_offsets[2 * slot + probe] = offset[0]
        work.probe_offsets[2 * (MAX_SLOTS + slot) + probe] = offset[1]


@inlined
def _code(problem: Problem, work: Work, image: Any, slot: int) -> Any:
    first, second = work.probe_places[2 * slot], work.probe_places[2 * slot + 1]
    return problem.response_bins[FAR + probe_depth(image, first) - probe_depth(image, second)]


@helper
def fill_probe_histograms(
    problem: Problem, work: Work, node: Node, features: Any, n_slots: int
) -> None:
    for slot in range(n_slots):
        _load_offsets(problem, work, slot, features[slot])
    slot_size = cells_per_slot(problem, node)
    for i in range(node.n_rows):
        sample = node.samples[i]
        image = _place_probes(problem, work, sample, 2 * n_slots)
        cells, flags = advance(work.cells, work.row_targets[i]), work.bin_flags
        for slot in range(n_slots):
            code = _code(problem, work, image, slot)
            cells[code * node.n_channels] += sample >> 32
            flags[code] = 1
            cells, flags = advance(cells, slot_size), advance(flags, N_BINS)


@helper
def store_probe_codes(problem: Problem, work: Work, node: Node, feature: int) -> None:
    """Put one feature's codes into the local codes, to partition by."""
    _load_offsets(problem, work, 0, feature)
    for i in range(node.n_rows):
        image = _place_probes(problem, work, node.samples[i], 2)
        work.local_codes[node.samples[i] & ROW_MASK] = _code(problem, work, image, 0)
