"""Sorting each row's cells by column, on the host. scikit-learn's vectorizers leave them unsorted,
and SciPy's sort would take longer than a fit.

Short rows are sorted by counting ranks with SIMD instructions, which needs no branch.
"""

import numpy as np

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.intrinsics import advance, pointer
from gpuml.kernels._cpu.jit import kernel
from gpuml.kernels.sparse.cpu_rows import arrays_of, run_rows
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime.backend import Backend, HostArray

_LONGEST_COUNTED = 1024
_TERMS_PER_CELL = 4


def sorted_by_column(backend: Backend, rows: SparseRows) -> SparseRows:
    """A copy of rows that need not be canonical, with values of at most 8 bytes. Duplicates stay,
    in their order."""
    columns, values = np.empty_like(rows.columns), np.empty_like(rows.values)
    bits = f"u{rows.dtype.itemsize}"
    given = arrays_of(rows.with_values(rows.values.view(bits)))

    def sort(first: int, last: int) -> None:
        scratch = simd.aligned_zeros((3, _LONGEST_COUNTED), np.float32)
        _sort_short_rows(*given, first, last, scratch, columns, values.view(bits))
        for row in first + np.flatnonzero(
            np.diff(rows.starts[first : last + 1]) > _LONGEST_COUNTED
        ):
            own = slice(*rows.starts[row : row + 2])
            keys = np.sort(
                rows.columns[own].astype(np.int64) << 32 | np.arange(own.stop - own.start)
            )
            columns[own], values[own] = keys >> 32, rows.values[own][keys & 0xFFFFFFFF]

    run_rows(backend, rows, _TERMS_PER_CELL, sort)
    return SparseRows(rows.starts, columns, values, rows.n_columns)


@kernel
def _sort_short_rows(
    starts: HostArray,
    columns: HostArray,
    values: HostArray,
    first: int,
    last: int,
    scratch: HostArray,
    sorted_columns: HostArray,
    sorted_values: HostArray,
) -> None:
    keys, ranks, taken = pointer(scratch[0]), pointer(scratch[1]), pointer(scratch[2])
    zero, lanes = simd.broadcast(keys, 0.0), simd.lane_count(keys)
    one = zero + 1.0
    for row in range(first, last):
        start, count = starts[row], starts[row + 1] - starts[row]
        if count > _LONGEST_COUNTED:
            continue
        column, value = advance(pointer(columns), start), advance(pointer(values), start)
        for cell in range(count):
            keys[cell], taken[cell] = column[cell], 0  # float32 holds every column's number.
        for at in range(0, count, 2 * lanes):
            low, high = simd.load(keys, at), simd.load(keys, at + lanes)
            low_ranks = high_ranks = zero
            for cell in range(count):
                key = simd.broadcast(keys, keys[cell])
                low_ranks += simd.where(key < low, one, zero)
                high_ranks += simd.where(key < high, one, zero)
            simd.store(ranks, at, low_ranks)
            simd.store(ranks, at + lanes, high_ranks)
        for cell in range(count):
            rank = np.int64(ranks[cell])
            place = start + rank + np.int64(taken[rank])
            taken[rank] += 1
            pointer(sorted_columns)[place], pointer(sorted_values)[place] = (
                column[cell],
                value[cell],
            )
