"""Integer histograms of a node's rows. Twin: histogram.cuh."""

from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    add_pair,
    advance,
    clear_line,
    prefetch,
    take_flags,
    trailing_zeros,
)
from gpuml.kernels._cpu.jit import inlined
from gpuml.kernels.trees.binning import N_BINS
from gpuml.kernels.trees.grow.cpu_state import ORDER_STRIDE, SLOT_GAP, Column, Node, Problem, Work
from gpuml.kernels.trees.grow.nodes import ROW_MASK

_PREFETCH_ROWS = 12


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
    problem: Problem, work: Work, node: Node, n_rows: int, table: Column, n_slots: int
) -> None:
    """Add the first `n_rows` items to each slot, whose column lies at `work.offsets[slot]`."""
    n_channels, slot_size = node.n_channels, cells_per_slot(problem, node)
    for i in range(n_rows):
        item, mark = node.items[i], work.marks[i]
        codes = advance(table.codes, (item & ROW_MASK) * table.row_stride)
        ahead = node.items[i + _PREFETCH_ROWS] & ROW_MASK
        prefetch(advance(table.codes, ahead * table.row_stride + work.offsets[0]))
        flags = work.bin_flags
        if node.scale == 0:
            cells = advance(work.cells, mark)
            for slot in range(n_slots):
                code = codes[work.offsets[slot]]
                cells[code * n_channels] += item >> 32
                flags[code] = 1
                cells, flags = advance(cells, slot_size), advance(flags, N_BINS)
        else:
            cells = work.cells
            for slot in range(n_slots):
                code = codes[work.offsets[slot]]
                add_pair(advance(cells, code * n_channels), item >> 32, mark)
                flags[code] = 1
                cells, flags = advance(cells, slot_size), advance(flags, N_BINS)
        if n_channels > node.n_sums:
            cells = advance(work.cells, node.n_sums)
            for slot in range(n_slots):
                cells[slot * slot_size + codes[work.offsets[slot]] * n_channels] += 1


@inlined
def list_bins(problem: Problem, work: Work, slot: int) -> int:
    """Put a slot's occupied bins into its order, rising, and return their number."""
    order, count = slot_order(work, slot), 0
    for first in range(0, problem.n_bins, 64):
        occupied = take_flags(advance(work.bin_flags, slot * N_BINS + first))
        while occupied:
            order[count] = first + trailing_zeros(occupied)
            occupied &= occupied - 1
            count += 1
    work.order_sizes[slot] = count
    return count


@inlined
def add_to_base(work: Work, node: Node, cells: Pointer, order: Pointer, count: int) -> None:
    for position in range(count):
        cell = advance(cells, order[position] * node.n_channels)
        for channel in range(node.n_channels):
            work.base[channel] += cell[channel]


@inlined
def clear_histograms(problem: Problem, work: Work, node: Node, n_slots: int) -> None:
    for slot in range(n_slots):
        cells, order = slot_cells(problem, work, node, slot), slot_order(work, slot)
        for first in range(0, node.n_channels, 8):
            for position in range(work.order_sizes[slot]):
                clear_line(advance(cells, order[position] * node.n_channels + first))
