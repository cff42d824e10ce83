"""Rows are centred into panels that stay in the cache, and only one triangle is multiplied.

Small integers, such as pixels and counts, go two rows to a word as int16. Their products are exact,
and take half the time of float32's.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.gemm import STRIP_BYTES, STRIP_ROWS, add_products
from gpuml.kernels._cpu.intrinsics import advance, pointer
from gpuml.kernels._cpu.jit import inlined, kernel, read_only
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks

_DEPTH = 160  # words summed in registers: one panel of them fits the first-level cache
_LARGEST_INTEGER = 2047  # so that 2 * _DEPTH products fit 31 bits
_LEAST_PART_COST = 2**24
_LEAST_PART_ROWS = 1024  # Each part has its own matrix to clear and to add.
_MOST_PARTS = 32
_PARTS_BYTES = 24 * 2**20
_BLOCK_CELLS = 2**20  # Strided rows are copied this many at a time.


class _Task(NamedTuple):
    """It takes one part of the rows, and every `n_groups`-th panel of columns from `group` on."""

    group: int
    n_groups: int
    panels: HostArray
    products: HostArray
    """(panels, padded columns, width)"""
    sums: HostArray


def scatter(
    backend: Backend, rows: HostArray, origin: HostArray, beside: HostArray | None
) -> tuple[HostArray, HostArray]:
    origin = read_only(np.ascontiguousarray(origin))
    is_long = rows.size * rows.shape[1] >= _LEAST_PART_COST
    if beside is None:
        beside = np.empty((len(rows), 0), origin.dtype)
    if simd.HAS_AVX2 and is_long and not beside.size and (origin == np.rint(origin)).all():
        products, sums, were_integers = _scatter(
            backend, rows, origin, beside, _add_integers, np.int32
        )
        if were_integers:
            return products, sums
    return _scatter(backend, rows, origin, beside, _add_floats, origin.dtype)[:2]


def _scatter(
    backend: Backend,
    rows: HostArray,
    origin: HostArray,
    beside: HostArray,
    add_rows: Any,
    word: Any,
) -> tuple[HostArray, HostArray, bool]:
    n_rows, n_columns = len(rows), rows.shape[1] + beside.shape[1]
    width = STRIP_BYTES // np.dtype(word).itemsize
    n_panels = -(-n_columns // width)
    padded = n_panels * width
    # The parts depend on the data alone, and how panels are grouped changes no sum.
    worthwhile = n_rows * padded**2 // _LEAST_PART_COST
    affordable = min(_PARTS_BYTES // (8 * padded**2), n_rows // _LEAST_PART_ROWS)
    n_parts = 1 << max(min(worthwhile, affordable, _MOST_PARTS).bit_length() - 1, 0)
    n_groups = min(-(-backend.n_threads // n_parts), n_panels, max(worthwhile, 1))
    partials = simd.aligned_zeros((n_parts, n_panels, padded, width), np.float64)
    sums, is_going = np.zeros((n_groups, n_parts, n_columns)), True
    step = 2 * _DEPTH * max(_BLOCK_CELLS // (2 * _DEPTH * padded), 1)

    def add(index: int) -> None:
        nonlocal is_going
        part, group = divmod(index, n_groups)
        panels, stop = (
            simd.aligned_zeros((n_panels, _DEPTH, width), word),
            n_rows * (part + 1) // n_parts,
        )
        task = _Task(group, n_groups, panels, partials[part], np.zeros(padded))
        for start in range(n_rows * part // n_parts, stop, step):
            span = slice(start, min(start + step, stop))
            block, further = (read_only(np.ascontiguousarray(own[span])) for own in (rows, beside))
            if not (is_going and add_rows(block, origin, further, task)):
                is_going = False
                return
        sums[group, part] = task.sums[:n_columns]

    try:
        run_tasks(add, range(n_parts * n_groups), backend.n_threads)
    finally:  # After Ctrl-C, this stops the other threads.
        is_complete, is_going = is_going, False
    products = np.empty((n_columns, n_columns))
    if is_complete:
        _symmetric_sum(partials, products)
    return products, sums[0].sum(axis=0), is_complete


@kernel
def _add_floats(rows: HostArray, origin: HostArray, beside: HostArray, task: _Task) -> bool:
    (n_rows, n_columns), width = rows.shape, task.panels.shape[2]
    zero = simd.broadcast(pointer(origin), 0)
    for start in range(0, n_rows, _DEPTH):
        depth = min(_DEPTH, n_rows - start)
        for left in range(0, n_columns, simd.lane_count(zero)):
            cells, count = advance(pointer(rows), start * n_columns + left), n_columns - left
            target = advance(pointer(task.panels[left // width]), left % width)
            centre = simd.load_masked(pointer(origin), left, count, zero)
            total = simd.load(pointer(task.sums), left, zero)
            for k in range(depth):
                values = (zero + simd.load_masked(cells, k * n_columns, count, zero)) - centre
                simd.store(target, k * width, values)
                total += values
            simd.store(pointer(task.sums), left, total)
        for j in range(beside.shape[1]):
            panel, place = divmod(n_columns + j, width)
            own_total = 0.0
            for k in range(depth):
                task.panels[panel, k, place] = beside[start + k, j]
                own_total += beside[start + k, j]
            task.sums[n_columns + j] += own_total
        upcoming = rows[start + _DEPTH : start + 2 * _DEPTH]
        _multiply_panels(task, depth, n_columns + beside.shape[1], upcoming)
    return True


@kernel
def _add_integers(rows: HostArray, origin: HostArray, beside: HostArray, task: _Task) -> bool:
    """False, with the sums left unfinished, if a centred value is not a small integer."""
    (n_rows, n_columns), width = rows.shape, task.panels.shape[2]
    for start in range(0, n_rows, 2 * _DEPTH):
        depth, has_failed = min(_DEPTH, (n_rows - start + 1) // 2), np.int32(0)
        for k in range(depth):
            row = start + 2 * k
            has_pair = row + 1 < n_rows
            for first in range(0, n_columns, width):
                cells = advance(pointer(rows), row * n_columns + first)
                below = advance(cells, n_columns * has_pair)
                centre, sums = advance(pointer(origin), first), advance(pointer(task.sums), first)
                target = advance(pointer(task.panels), first * _DEPTH + k * width)
                for j in range(min(width, n_columns - first)):
                    upper, upper_fails = _as_integer(cells[j] - centre[j])
                    lower, lower_fails = _as_integer(below[j] - centre[j])
                    lower = lower if has_pair else np.int32(0)
                    has_failed = np.int32(has_failed | upper_fails | lower_fails)
                    target[j] = (upper & 0xFFFF) | (lower << 16)
                    sums[j] += np.int32(upper + lower)
        if has_failed:
            return False
        _multiply_panels(task, depth, n_columns, rows[start + 2 * _DEPTH : start + 4 * _DEPTH])
    return True


@inlined
def _as_integer(value: Any) -> tuple[Any, Any]:
    """The value as an integer, and whether that is wrong or too large."""
    is_small = abs(value) <= np.float32(_LARGEST_INTEGER)
    integer = np.int32(value if is_small else np.float32(0))
    return integer, np.int32(np.float32(integer) != value)


@inlined
def _multiply_panels(task: _Task, depth: int, n_columns: int, upcoming: HostArray) -> None:
    """The upcoming rows are fetched from memory behind the arithmetic."""
    n_panels, _, width = task.panels.shape
    step, fetched = depth * simd.lane_count(upcoming), 0
    for panel in range(task.group, n_panels, task.n_groups):
        right, n = pointer(task.panels[panel]), min(width, n_columns - panel * width)
        for first in range(panel * width, n_columns, width):
            for i in range(0, min(width, n_columns - first), STRIP_ROWS):
                left = advance(pointer(task.panels), first * _DEPTH + i)
                out = advance(pointer(task.products[panel]), (first + i) * width)
                operands = STRIP_ROWS, n, depth, left, 1, width, right, width, out, width, True
                if fetched < upcoming.size:
                    add_products(*operands, advance(pointer(upcoming), fetched))
                else:
                    add_products(*operands, None)
                fetched += step


@kernel
def _symmetric_sum(partials: HostArray, products: HostArray) -> None:
    n_parts, n_panels, _, width = partials.shape
    for panel in range(n_panels):
        first = panel * width
        for i in range(first, len(products)):
            for j in range(min(width, i + 1 - first)):
                total = 0.0
                for part in range(n_parts):
                    total += partials[part, panel, i, j]
                products[i, first + j] = products[first + j, i] = total
