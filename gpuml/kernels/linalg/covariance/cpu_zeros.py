"""Where most cells are zero, as in one-hot columns, only pairs of the others are multiplied."""

import numpy as np

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.intrinsics import advance, pointer, trailing_zeros
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks

_COLUMNS_PER_CELL = 12
_PARTS_BYTES, _MOST_PARTS, _CELLS_PER_PRODUCT = 2**24, 16, 16
_BLOCK_CELLS = 2**20


def scatter_of_pairs(
    backend: Backend, rows: HostArray, sample: HostArray, origin: HostArray, beside: HostArray
) -> tuple[HostArray, HostArray, HostArray] | None:
    """As `scatter`, but in float64 and about the centre that it also returns, which is zero in all
    but the full columns. None if the sample of rows has too few zeros."""
    width = rows.shape[1] + beside.shape[1]
    centre = np.where(2 * np.count_nonzero(sample, axis=0) > len(sample), origin, 0)
    centre = read_only(centre.astype(rows.dtype))
    if (
        _COLUMNS_PER_CELL * (np.count_nonzero(sample != centre) / len(sample) + beside.shape[1])
        > width
    ):
        return None
    most = min(
        _PARTS_BYTES // (8 * width**2), len(rows) // (_CELLS_PER_PRODUCT * width), _MOST_PARTS
    )
    n_parts, step = 1 << max(most.bit_length() - 1, 0), _BLOCK_CELLS // width + 1

    def add(part: int) -> HostArray:
        totals, stop = np.zeros((width + 1, width)), len(rows) * (part + 1) // n_parts
        for start in range(len(rows) * part // n_parts, stop, step):
            span = slice(start, min(start + step, stop))
            block, further = (read_only(np.ascontiguousarray(own[span])) for own in (rows, beside))
            _add_pairs(block, further, centre, np.empty(width, np.int64), np.empty(width), totals)
        return totals

    totals, *others = run_tasks(add, range(n_parts), backend.n_threads)
    for other in others:
        totals += other
    products = totals[:-1] + totals[:-1].T
    np.fill_diagonal(products, totals.diagonal())
    return products, totals[-1], centre


@kernel
def _add_pairs(
    rows: HostArray,
    beside: HostArray,
    centre: HostArray,
    columns: HostArray,
    values: HostArray,
    totals: HostArray,
) -> None:
    """To the upper triangle of `totals`, whose last row takes the sums."""
    n_columns, width, zero = rows.shape[1], totals.shape[1], simd.broadcast(pointer(rows), 0)
    column, value, lanes = pointer(columns), pointer(values), simd.lane_count(zero)
    sums = advance(pointer(totals), width * width)
    for row in range(len(rows)):
        cells, count = advance(pointer(rows), row * n_columns), 0
        for left in range(0, n_columns, lanes):
            own = simd.load_masked(cells, left, n_columns - left, zero)
            own -= simd.load_masked(pointer(centre), left, n_columns - left, zero)
            hits = ~simd.at_most(simd.absolute(own), 0.0) & ((1 << lanes) - 1)
            while hits:
                at, hits = left + trailing_zeros(hits), hits & (hits - 1)
                column[count], value[count] = at, np.float64(cells[at]) - pointer(centre)[at]
                count += 1
        for at in range(n_columns, width):
            column[count], value[count] = at, beside[row, at - n_columns]
            count += 1
        for first in range(count):
            total, x = advance(pointer(totals), column[first] * width), value[first]
            sums[column[first]] += x
            for later in range(first, count):
                total[column[later]] += x * value[later]
