"""Histograms of every column at once, whose cells are pairs of int64.

Rows are first staged, a block at a time: each one's pair is worked out once for all columns.
"""

from gpuml.kernels._cpu.intrinsics import Pointer, add_pair, advance, prefetch, wide
from gpuml.kernels._cpu.jit import inlined

ROWS_AT_ONCE = 2048
_PREFETCH_ROWS = 24
# Fewer would keep their cells in the nearest cache, but where neighbouring rows share a code, each
# row's sums would wait for those of the last.
_STRIP_COLUMNS = 20
_OFFSETS = 2 * ROWS_AT_ONCE
STAGED_WORDS = _OFFSETS + ROWS_AT_ONCE + 64


@inlined
def stage_row(
    staged: Pointer, place: int, by_row: Pointer, offset: int, first: int, second: int
) -> None:
    """`offset` is that of the row's codes, which start to load meanwhile."""
    prefetch(advance(by_row, offset))
    staged[2 * place], staged[2 * place + 1], staged[_OFFSETS + place] = first, second, offset


@inlined
def add_staged_rows(
    staged: Pointer, count: int, by_row: Pointer, n_columns: int, histograms: Pointer, stride: int
) -> None:
    """Add them to the histograms of `n_columns`, which lie a constant `stride` apart."""
    n_strips = (n_columns + _STRIP_COLUMNS - 1) // _STRIP_COLUMNS
    for strip in range(n_strips):
        start = n_columns * strip // n_strips
        width, table = n_columns * (strip + 1) // n_strips - start, advance(by_row, start)
        for i in range(count):
            prefetch(advance(table, staged[_OFFSETS + _PREFETCH_ROWS + i] + 2 * width))
            pair = staged[2 * i], staged[2 * i + 1]
            place = advance(table, staged[_OFFSETS + i]), advance(histograms, start * stride)
            # Fixed widths unroll.
            place = _add_columns(place, pair, stride, 16) if width & 16 else place
            place = _add_columns(place, pair, stride, 8) if width & 8 else place
            place = _add_columns(place, pair, stride, 4) if width & 4 else place
            place = _add_columns(place, pair, stride, 2) if width & 2 else place
            if width & 1:
                _add_columns(place, pair, stride, 1)


@inlined
def _add_columns(
    place: tuple[Pointer, Pointer], pair: tuple[int, int], stride: int, width: int
) -> tuple[Pointer, Pointer]:
    """`place` is a row's next code, and that column's histogram."""
    codes, cells = place
    for column in range(width):
        add_pair(advance(cells, column * stride + 2 * wide(codes[column])), pair[0], pair[1])
    return advance(codes, width), advance(cells, width * stride)
