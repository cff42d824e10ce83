"""Histograms of every column at once, whose cells are pairs of int64.

Rows are first staged, a block at a time: each one's pair is worked out once for all columns.
"""

from gpuml.kernels._cpu.intrinsics import Pointer, add_pair, advance, prefetch, wide
from gpuml.kernels._cpu.jit import inlined

ROWS_AT_ONCE = 2048
_PREFETCH_ROWS = 24
_OFFSETS = 2 * ROWS_AT_ONCE
STAGED_WORDS = _OFFSETS + ROWS_AT_ONCE + 64


@inlined
def stage_row(staged: Pointer, place: int, offset: int, first: int, second: int) -> None:
    """`offset` is that of the row's codes."""
    staged[2 * place], staged[2 * place + 1], staged[_OFFSETS + place] = first, second, offset


@inlined
def add_staged_rows(
    staged: Pointer, count: int, by_row: Pointer, n_columns: int, histograms: Pointer, stride: int
) -> None:
    """Add them to the histograms of `n_columns`, which lie a constant `stride` apart."""
    column = 0
    # A few columns at a time keep their cells in the nearest cache; fixed widths unroll.
    while column < n_columns:
        codes, cells = advance(by_row, column), advance(histograms, column * stride)
        if n_columns - column >= 8:
            column += _add_columns(staged, count, codes, cells, stride, 8)
        elif n_columns - column >= 4:
            column += _add_columns(staged, count, codes, cells, stride, 4)
        elif n_columns - column >= 2:
            column += _add_columns(staged, count, codes, cells, stride, 2)
        else:
            column += _add_columns(staged, count, codes, cells, stride, 1)


@inlined
def _add_columns(
    staged: Pointer, count: int, table: Pointer, cells: Pointer, stride: int, width: int
) -> int:
    for i in range(count):
        codes, first, second = (
            advance(table, staged[_OFFSETS + i]),
            staged[2 * i],
            staged[2 * i + 1],
        )
        prefetch(advance(table, staged[_OFFSETS + _PREFETCH_ROWS + i] + 2 * width))
        for column in range(width):
            add_pair(advance(cells, column * stride + 2 * wide(codes[column])), first, second)
    return width
