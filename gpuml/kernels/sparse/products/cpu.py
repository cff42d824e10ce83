from collections.abc import Callable

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, on_stack, pointer, prefetch
from gpuml.kernels._cpu.jit import inlined, kernel, read_only
from gpuml.kernels._cpu.simd import (
    aligned_zeros,
    broadcast,
    fma,
    lane_count,
    load,
    load_masked,
    padded,
    store,
)
from gpuml.kernels.sparse.cpu_rows import arrays_of, row_spans, run_rows
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

_CELLS_PER_SUM = 16  # so that clearing and adding up a task's own sums costs little
_AHEAD = 24  # cells, for the rows of a dense array that they will need
_STREAM_AHEAD = 512  # cells
_FEWEST_CELLS, _MOST_TASKS = 2**16, 32


def product(backend: Backend, rows: SparseRows, dense: HostArray) -> HostArray:
    found, arrays = np.empty((len(rows), dense.shape[1])), (*arrays_of(rows), read_only(dense))
    multiply = _gather_one if dense.shape[1] == 1 else _gather
    run_rows(
        backend, rows, dense.shape[1], lambda first, last: multiply(*arrays, first, last, found)
    )
    return found


def transposed_product(backend: Backend, rows: SparseRows, dense: HostArray) -> HostArray:
    count, arrays = dense.shape[1], (*arrays_of(rows), read_only(dense))
    add, width = (_scatter_one, 1) if count == 1 else (_scatter, padded(count, np.float64))
    return _added(_scattered(backend, rows, width, lambda *span: add(*arrays, *span)))[:-1, :count]


def gram(backend: Backend, rows: SparseRows, weights: HostArray | None) -> HostArray:
    arrays, width = (*arrays_of(rows), _or_empty(weights)), rows.n_columns
    upper = _added(_scattered(backend, rows, width, lambda *span: _add_pairs(*arrays, *span)))[:-1]
    total: HostArray = upper + upper.T
    np.fill_diagonal(total, upper.diagonal())
    return total


def round_trip(
    backend: Backend,
    rows: SparseRows,
    dense: HostArray,
    shifts: HostArray,
    weights: HostArray | None,
) -> HostArray | None:
    """Both results as one matrix, or None for several vectors, where two passes are as fast."""
    if dense.shape[1] > 1:
        return None
    given = *arrays_of(rows), read_only(dense), float(shifts[0]), _or_empty(weights)
    return _added(_scattered(backend, rows, 1, lambda *span: _round_trip(*given, *span)))


def sums_by_group(
    backend: Backend, rows: SparseRows, groups: HostArray, n_groups: int, weights: HostArray
) -> HostArray:
    sums, given = np.zeros((n_groups, rows.n_columns)), (read_only(groups), read_only(weights))
    tasks = spans(n_groups, backend.n_threads if rows.nnz > _FEWEST_CELLS else 1, 1, n_groups)
    run_tasks(
        lambda own: _add_groups(*arrays_of(rows), *given, *own, sums), tasks, backend.n_threads
    )
    return sums


def sum_stored(
    backend: Backend, rows: SparseRows, origin: HostArray, weights: HostArray
) -> HostArray:
    arrays = *arrays_of(rows), read_only(origin), read_only(weights)
    total, *others = _scattered(backend, rows, 4, lambda *span: _sum_stored(*arrays, *span))
    for other in others:
        largest = np.maximum(total[:, 3], other[:, 3])
        total += other
        total[:, 3] = largest
    return total[:-1]


def _or_empty(weights: HostArray | None) -> HostArray:
    return read_only(np.empty(0) if weights is None else np.ascontiguousarray(weights))


def _added(parts: list[HostArray]) -> HostArray:
    for other in parts[1:]:
        parts[0] += other
    return parts[0]


def _scattered(
    backend: Backend, rows: SparseRows, width: int, add: Callable[[int, int, HostArray], None]
) -> list[HostArray]:
    """The (columns + 1, width) sums of each span of rows. Only the sizes decide the spans."""

    def work(span: tuple[int, int]) -> HostArray:
        sums = aligned_zeros((rows.n_columns + 1, width), np.float64)
        add(*span, sums)
        return sums

    cells_per_task = max(max(_CELLS_PER_SUM, width) * rows.n_columns, _FEWEST_CELLS)
    n_tasks = min(1 << max((rows.nnz // cells_per_task).bit_length() - 1, 0), _MOST_TASKS)
    return run_tasks(work, row_spans(rows, n_tasks), backend.n_threads)


@inlined
def _prefetch_cells(column: Pointer, value: Pointer, start: int, end: int) -> None:
    for cell in range(start + _STREAM_AHEAD, end + _STREAM_AHEAD, 16):
        prefetch(advance(column, cell))
        prefetch(advance(value, cell))
        prefetch(advance(value, cell + 8))


@inlined
def _prefetch_span(first: Pointer, count: int) -> None:
    for at in range(0, count - 1, 8):
        prefetch(advance(first, at))
    prefetch(advance(first, count - 1))


@inlined
def _dot(column: Pointer, value: Pointer, factor: Pointer, start: int, end: int) -> float:
    cell, even, odd = start, 0.0, 0.0
    while cell + 1 < end:
        even += value[cell] * factor[column[cell]]
        odd += value[cell + 1] * factor[column[cell + 1]]
        cell += 2
    if cell < end:
        even += value[cell] * factor[column[cell]]
    return even + odd


@kernel
def _gather_one(
    starts: HostArray,
    columns: HostArray,
    values: HostArray,
    dense: HostArray,
    first: int,
    last: int,
    found: HostArray,
) -> None:
    column, value, factor = pointer(columns), pointer(values), pointer(dense)
    for row in range(first, last):
        start, end = starts[row], starts[row + 1]
        _prefetch_cells(column, value, start, end)
        found[row, 0] = _dot(column, value, factor, start, end)


@kernel
def _gather(
    starts: HostArray,
    columns: HostArray,
    values: HostArray,
    dense: HostArray,
    first: int,
    last: int,
    found: HostArray,
) -> None:
    column, value, factors, width = (
        pointer(columns),
        pointer(values),
        pointer(dense),
        dense.shape[1],
    )
    final = len(columns) - 1
    zero, lanes, sums = broadcast(factors, 0.0), lane_count(factors), on_stack(factors)
    for row in range(first, last):
        _prefetch_cells(column, value, starts[row], starts[row + 1])
        for at in range(0, width, 3 * lanes):
            low, middle, high, left = zero, zero, zero, width - at
            for cell in range(starts[row], starts[row + 1]):
                own, x = (
                    advance(factors, column[cell] * width + at),
                    broadcast(factors, value[cell]),
                )
                coming = advance(factors, column[min(cell + _AHEAD, final)] * width + at)
                _prefetch_span(coming, min(left, 3 * lanes))
                low = fma(x, load_masked(own, 0, left, zero), low)
                if left > lanes:
                    middle = fma(x, load_masked(own, lanes, left - lanes, zero), middle)
                    high = fma(x, load_masked(own, 2 * lanes, left - 2 * lanes, zero), high)
            store(sums, 0, low)
            store(sums, lanes, middle)
            store(sums, 2 * lanes, high)
            for output in range(min(left, 3 * lanes)):
                found[row, at + output] = sums[output]


@kernel
def _scatter_one(
    starts: HostArray,
    columns: HostArray,
    values: HostArray,
    dense: HostArray,
    first: int,
    last: int,
    sums: HostArray,
) -> None:
    column, value, total = pointer(columns), pointer(values), pointer(sums)
    for row in range(first, last):
        factor = dense[row, 0]
        _prefetch_cells(column, value, starts[row], starts[row + 1])
        for cell in range(starts[row], starts[row + 1]):
            total[column[cell]] += value[cell] * factor


@kernel
def _scatter(
    starts: HostArray,
    columns: HostArray,
    values: HostArray,
    dense: HostArray,
    first: int,
    last: int,
    sums: HostArray,
) -> None:
    column, value, totals, count = pointer(columns), pointer(values), pointer(sums), dense.shape[1]
    zero, lanes, width = broadcast(totals, 0.0), lane_count(totals), sums.shape[1]
    final = len(columns) - 1
    for row in range(first, last):
        _prefetch_cells(column, value, starts[row], starts[row + 1])
        factors = advance(pointer(dense), row * count)
        for cell in range(starts[row], starts[row + 1]):
            own, x = advance(totals, column[cell] * width), broadcast(totals, value[cell])
            coming = advance(totals, column[min(cell + _AHEAD, final)] * width)
            for at in range(0, width, lanes):
                prefetch(advance(coming, at))
                store(own, at, fma(x, load_masked(factors, at, count - at, zero), load(own, at)))


@kernel
def _round_trip(
    starts: HostArray,
    columns: HostArray,
    values: HostArray,
    dense: HostArray,
    shift: float,
    weights: HostArray,
    first: int,
    last: int,
    sums: HostArray,
) -> None:
    column, value, factor, total = pointer(columns), pointer(values), pointer(dense), pointer(sums)
    all_scores = 0.0
    for row in range(first, last):
        start, end = starts[row], starts[row + 1]
        product = _dot(column, value, factor, start, end)
        score = (product - shift) * (weights[row] if len(weights) else 1.0)
        all_scores += score
        for cell in range(start, end):
            total[column[cell]] += value[cell] * score
    sums[len(sums) - 1, 0] = all_scores


@kernel
def _add_pairs(
    starts: HostArray,
    columns: HostArray,
    values: HostArray,
    weights: HostArray,
    first: int,
    last: int,
    sums: HostArray,
) -> None:
    column, value = pointer(columns), pointer(values)
    for row in range(first, last):
        weight, end = weights[row] if len(weights) else 1.0, starts[row + 1]
        for cell in range(starts[row], end):
            total, x = advance(pointer(sums), column[cell] * sums.shape[1]), weight * value[cell]
            for later in range(cell, end):
                total[column[later]] += x * value[later]


@kernel
def _add_groups(
    starts: HostArray,
    columns: HostArray,
    values: HostArray,
    groups: HostArray,
    weights: HostArray,
    first_group: int,
    last_group: int,
    sums: HostArray,
) -> None:
    column, value = pointer(columns), pointer(values)
    for row in range(len(groups)):
        if first_group <= groups[row] < last_group:
            total, weight = advance(pointer(sums), groups[row] * sums.shape[1]), weights[row]
            for cell in range(starts[row], starts[row + 1]):
                total[column[cell]] += value[cell] * weight


@kernel
def _sum_stored(
    starts: HostArray,
    columns: HostArray,
    values: HostArray,
    origin: HostArray,
    weights: HostArray,
    first: int,
    last: int,
    sums: HostArray,
) -> None:
    column, value, centre = pointer(columns), pointer(values), pointer(origin)
    for row in range(first, last):
        weight = weights[row]
        if weight == 0:
            continue
        _prefetch_cells(column, value, starts[row], starts[row + 1])
        for cell in range(starts[row], starts[row + 1]):
            prefetch(advance(pointer(sums), 4 * column[min(cell + _AHEAD, len(columns) - 1)]))
            own, x = advance(pointer(sums), 4 * column[cell]), np.float64(value[cell])
            deviation = x - centre[column[cell]]
            own[0] += weight
            own[1] += weight * deviation
            own[2] += weight * deviation * deviation
            own[3] = max(own[3], abs(x))
