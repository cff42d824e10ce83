import numpy as np

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.intrinsics import (
    advance,
    pointer,
    pointers,
    prefetch,
    take_flags,
    trailing_zeros,
    wide,
)
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.kernels._cpu.ordered_sums import fixed_spans, summed_in_order
from gpuml.kernels.linalg.group_sums import GroupSums
from gpuml.runtime.backend import Backend, HostArray

_NO_ROWS = np.empty(0, np.intp)
_ROWS_AHEAD, _FEW_ROWS = 24, 2**13
_CELLS_WORTH_THREADS = 2**19
_FLAGS = 64  # that `take_flags` reads


def sum_groups(
    backend: Backend,
    X: HostArray,
    groups: HostArray,
    n_groups: int,
    weights: HostArray,
    anchor: HostArray,
    earlier: HostArray,
) -> GroupSums:
    n_columns, anchor = X.shape[1], simd.zero_padded(anchor, simd.ROW_BYTES // 8)
    moved = _differing(groups, earlier) if len(earlier) else _NO_ROWS
    inputs = read_only(X), read_only(groups), earlier, moved, read_only(weights), anchor

    def add_span(span: tuple[int, int], sums: list[HostArray]) -> None:
        _add_rows(inputs, span, GroupSums(*sums))

    n_rows, fewest = len(moved if len(earlier) else X), max(2**17 // len(anchor), 8 * n_groups)
    shapes = [(n_groups,), (n_groups, len(anchor)), anchor.shape]
    tasks = [(0, n_rows)]
    if n_rows >= max(fewest, _CELLS_WORTH_THREADS // len(anchor)):
        fewest = max(fewest // 2, min(n_rows // 4, 8 * fewest))
        tasks = fixed_spans(n_rows, fewest, 2**28 // n_columns)
    sums = summed_in_order(backend, add_span, tasks, shapes)
    return GroupSums(sums[0], sums[1][:, :n_columns], sums[2][:n_columns])


def _differing(groups: HostArray, earlier: HostArray) -> HostArray:
    if len(groups) < _FEW_ROWS:
        return np.nonzero(groups != earlier)[0]
    flags = np.zeros(len(groups) + _FLAGS, bool)
    np.not_equal(groups, earlier, out=flags[: len(groups)])
    rows = np.empty(np.count_nonzero(flags), np.intp)
    _list_flags(flags.view(np.uint8), rows)
    return rows


@kernel
def _list_flags(flags: HostArray, rows: HostArray) -> None:
    """Where few are set, it is several times as fast as `np.flatnonzero`."""
    count = 0
    for first in range(0, len(flags) - _FLAGS, _FLAGS):
        bits = take_flags(advance(pointer(flags), first))
        while bits:
            pointer(rows)[count] = first + trailing_zeros(bits)
            bits, count = bits & (bits - 1), count + 1


@kernel
def _add_rows(inputs: tuple[HostArray, ...], span: tuple[int, int], sums: GroupSums) -> None:
    X, groups, earlier, moved, weights, anchor = inputs
    (start, stop), (totals, differences, squares) = span, pointers(sums)
    n_columns, zero, has_earlier = X.shape[1], simd.row_zeros(anchor), len(earlier) > 0
    for place in range(start, stop):
        row, upcoming = place, min(place + _ROWS_AHEAD, stop - 1)
        if has_earlier:
            row, upcoming = pointer(moved)[row], pointer(moved)[upcoming]
        weight = pointer(weights)[row] if len(weights) else 1.0
        new = wide(pointer(groups)[row])
        old = wide(pointer(earlier)[row]) if has_earlier else new
        totals[new] += weight
        if has_earlier:
            totals[old] -= weight
        prefetch(advance(pointer(X), (upcoming + 1) * n_columns - 1))
        for left in range(0, n_columns, simd.lane_count(zero)):
            prefetch(advance(pointer(X), upcoming * n_columns + left))
            values = simd.load_masked(pointer(X), row * n_columns + left, n_columns - left, zero)
            difference = (zero + values) - simd.load(pointer(anchor), left, zero)
            weighted = difference * weight
            simd.accumulate(differences, new * len(anchor) + left, weighted)
            if has_earlier:
                simd.accumulate(differences, old * len(anchor) + left, zero - weighted)
            else:
                simd.accumulate(squares, left, weighted * difference)
