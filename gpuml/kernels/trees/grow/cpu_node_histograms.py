"""Whole histograms, of every column at once, for trees that try every column with two sums.

A child's is then its parent's less its sibling's, so only the smaller child reads its rows. The
sums are integers, so the tree is the same as without them.
"""

from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    add_pair,
    advance,
    pointer,
    pointers,
    prefetch,
    wide,
)
from gpuml.kernels._cpu.jit import helper, inlined, kernel
from gpuml.kernels.trees.grow.cpu_state import Problem
from gpuml.kernels.trees.grow.cpu_summary import quantised, scale_for
from gpuml.kernels.trees.grow.nodes import ROW_MASK, WHOLE_CELLS
from gpuml.runtime.backend import HostArray

FEWEST_ROWS = 400
"""A smaller node is searched sooner without them."""
_ROWS_AT_ONCE, _PREFETCH_ROWS = 2048, 16


@kernel
def fill_whole_array(
    problem: Problem, items: HostArray, tree_weight: int, whole: HostArray
) -> None:
    fill_whole(pointers(problem), pointer(items), len(items), tree_weight, pointer(whole))


@helper
def fill_whole(
    problem: Problem, items: Pointer, n_rows: int, tree_weight: int, whole: Pointer
) -> None:
    for cell in range(problem.n_columns * WHOLE_CELLS):
        whole[cell] = 0
    scale = scale_for(2 * problem.bound * tree_weight)
    for first in range(0, n_rows, _ROWS_AT_ONCE):
        rows, count, column = advance(items, first), min(_ROWS_AT_ONCE, n_rows - first), 0
        # A few columns at a time keep their cells in the nearest cache; fixed widths unroll.
        while column < problem.n_columns:
            remaining = problem.n_columns - column
            if remaining >= 8:
                column = _add_columns(problem, rows, count, scale, whole, column, 8)
            elif remaining >= 4:
                column = _add_columns(problem, rows, count, scale, whole, column, 4)
            else:
                column = _add_columns(problem, rows, count, scale, whole, column, 1)


@inlined
def _add_columns(
    problem: Problem,
    items: Pointer,
    count: int,
    scale: float,
    whole: Pointer,
    first: int,
    width: int,
) -> int:
    cells, table = advance(whole, first * WHOLE_CELLS), advance(problem.by_row, first)
    for i in range(count):
        item = items[i]
        row, weight = item & ROW_MASK, item >> 32
        codes = advance(table, row * problem.n_columns)
        prefetch(advance(table, (items[i + _PREFETCH_ROWS] & ROW_MASK) * problem.n_columns))
        if problem.n_classes:
            own = advance(cells, problem.labels[row])
            for column in range(width):
                own[column * WHOLE_CELLS + 2 * wide(codes[column])] += weight
        else:
            response = quantised(item, problem.responses[row], -problem.bound, scale)
            for column in range(width):
                cell = advance(cells, column * WHOLE_CELLS + 2 * wide(codes[column]))
                add_pair(cell, weight, response)
    return first + width


@inlined
def subtract_whole(problem: Problem, whole: Pointer, part: Pointer) -> None:
    for cell in range(problem.n_columns * WHOLE_CELLS):
        whole[cell] -= part[cell]


@inlined
def list_whole_bins(problem: Problem, cells: Pointer, order: Pointer) -> int:
    count = 0
    for code in range(problem.n_bins):
        order[count] = code
        count += cells[2 * code] | cells[2 * code + 1] != 0
    return count
