"""A node's histograms, as integer sums over its rows. Twin: histogram.cuh.

Most trees fill histograms for a few candidate columns at a time, one to a slot. A tree that tries
every column with two sums keeps node histograms, of all columns at once, for histogram
subtraction: a child's are its parent's less its sibling's, so only the smaller child reads its
rows. The sums are integers, so the tree is the same either way.
"""

from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    add_pair,
    advance,
    clear_line,
    pointer,
    prefetch,
    take_flags,
    trailing_zeros,
    wide,
)
from gpuml.kernels._cpu.jit import helper, inlined, kernel
from gpuml.kernels._cpu.references import by_reference
from gpuml.kernels.trees.binning import N_BINS
from gpuml.kernels.trees.grow.cpu_pairs import ROWS_AT_ONCE, add_staged_rows, stage_row
from gpuml.kernels.trees.grow.cpu_state import (
    ORDER_STRIDE,
    SLOT_GAP,
    Bins,
    Column,
    Node,
    Problem,
    Work,
)
from gpuml.kernels.trees.grow.cpu_totals import add_responses, quantised, scale_for
from gpuml.kernels.trees.grow.nodes import COLUMN_CELLS, ROW_MASK
from gpuml.runtime.backend import HostArray

_PREFETCH_ROWS = 16
MIN_HISTOGRAM_ROWS = 400
"""A smaller node is searched sooner without node histograms."""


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
        add_responses(problem, work, sample, node.scale, advance(sums, 1))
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
