"""Rows are centred into panels that stay in the cache, and only one triangle is multiplied.

Small integers, such as pixels and counts, go two rows to a word as int16. Their products are exact,
and take half the time of float32's. So do such integers times one step, as pixels over 255 are.
A few other columns beside them are split into digits.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.gemm import STRIP_BYTES, STRIP_ROWS, add_products
from gpuml.kernels._cpu.intrinsics import advance, pointer
from gpuml.kernels._cpu.jit import inlined, kernel, read_only
from gpuml.kernels.linalg.covariance.cpu_zeros import scatter_of_pairs
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks

_DEPTH = 160  # words summed in registers: one panel of them fits the first-level cache
_LARGEST_INTEGER = 2047  # so that 2 * _DEPTH products fit 31 bits
_DIGIT_BITS, _N_DIGITS, _COLUMNS_PER_DIGIT = 10, {"float32": 3, "float64": 5}, 8
_SAMPLE_ROWS = 32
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
    if is_long:
        sample = rows[:: len(rows) // _SAMPLE_ROWS + 1]
        if pairs := scatter_of_pairs(backend, rows, sample, origin, beside):
            products, sums, centre = pairs
            return _converted(products, sums, 1.0, centre.astype(np.float64) - origin, len(rows))
        if simd.HAS_AVX2 and (found := _on_grid(backend, rows, sample, origin, beside)):
            return found
    return _scatter(backend, rows, origin, beside, _add_floats, origin.dtype)[:2]


def _on_grid(
    backend: Backend, rows: HostArray, sample: HostArray, origin: HostArray, beside: HostArray
) -> tuple[HostArray, HostArray] | None:
    """As `scatter` by integer products, or None if the cells are not small multiples of a step."""
    width, real, n_digits = rows.shape[1], origin.dtype.type, _N_DIGITS[origin.dtype.name]
    if _COLUMNS_PER_DIGIT * n_digits * beside.shape[1] > width:
        return None
    if (grid := _grid_of(sample, real)) is None:
        return None
    if not np.isfinite(beside).all():
        return None
    digits, values = _digits(beside, n_digits)
    centre, scale = read_only(np.rint(origin * grid[0]).astype(real)), grid[0]
    add = partial(_add_integers, real(scale), real(grid[1]))
    products, sums, is_complete = _scatter(backend, rows, centre, digits, add, np.int32)
    if not is_complete:
        return None
    if beside.size:
        for _ in range(2):  # The rows and then the columns of digits are joined.
            products = np.concatenate([products[:width], values @ products[width:]]).T
        sums = np.append(sums[:width], values @ sums[width:])
    shift = centre.astype(np.float64) / scale - origin
    # An origin that is a cell's value stays on the grid, so a constant column has no scatter.
    return _converted(
        products, sums, 1 / scale, shift * (abs(shift) > grid[1] * abs(origin)), len(rows)
    )


def _converted(
    products: HostArray, sums: HostArray, step: float, shift: HostArray, n_rows: int
) -> tuple[HostArray, HostArray]:
    """After the leading columns are multiplied by `step`, and then raised by `shift`."""
    units, shifts = np.ones(len(sums)), np.zeros(len(sums))
    units[: len(shift)], shifts[: len(shift)] = step, shift
    if step != 1 or shift.any():
        sums = sums * units
        _convert(products := np.ascontiguousarray(products), units, shifts, sums, n_rows)
    return products, sums + n_rows * shifts


def _grid_of(sample: HostArray, real: Any) -> tuple[float, float] | None:
    """A factor that makes the cells whole, and the relative error that is only their rounding."""
    if (sample == np.rint(sample)).all():
        return 1.0, 0.0
    sizes, tolerance = np.abs(sample), 2 * float(np.finfo(real).eps)
    least, most = float(sizes.min(initial=np.inf, where=sizes > 0)), float(sizes.max())
    if sample.dtype != real or not 1e-20 < least <= most < min(_LARGEST_INTEGER * least, 1e20):
        return None
    scaled = sizes * real(scale := round(most / least) / most)
    return (
        (scale, tolerance) if (abs(scaled - np.rint(scaled)) <= tolerance * scaled).all() else None
    )


def _digits(columns: HostArray, count: int) -> tuple[HostArray, HostArray]:
    """Small integers as further columns, and the matrix that adds them up to these columns."""
    by_column, width = np.ascontiguousarray(columns.T), columns.shape[1]
    exponents = np.frexp(np.abs(by_column).max(axis=1, initial=0))[1] - _DIGIT_BITS
    digits = np.empty((len(columns), count * width), columns.dtype)
    rest, values = np.ldexp(by_column, -exponents[:, None]), np.zeros((width, count * width))
    for place in range(count):
        whole, own = np.rint(rest), slice(place * width, (place + 1) * width)
        digits[:, own], values[:, own] = whole.T, np.diag(np.ldexp(1.0, exponents))
        rest, exponents = (rest - whole) * 2 ** (_DIGIT_BITS + 1), exponents - _DIGIT_BITS - 1
    return digits, values


@kernel
def _convert(
    products: HostArray, units: HostArray, shift: HostArray, sums: HostArray, n_rows: int
) -> None:
    """To other units, and then to another origin."""
    for i in range(len(units)):
        for j in range(len(units)):
            moved = shift[i] * sums[j] + sums[i] * shift[j] + n_rows * (shift[i] * shift[j])
            products[i, j] = products[i, j] * (units[i] * units[j]) + moved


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
def _add_integers(
    scale: float,
    tolerance: float,
    rows: HostArray,
    origin: HostArray,
    beside: HostArray,
    task: _Task,
) -> bool:
    """False, with the sums left unfinished, if a scaled and centred cell is no small integer."""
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
                    upper, upper_fails = _as_integer(cells[j] * scale, centre[j], tolerance)
                    lower, lower_fails = _as_integer(below[j] * scale, centre[j], tolerance)
                    lower = lower if has_pair else np.int32(0)
                    has_failed = np.int32(has_failed | upper_fails | lower_fails)
                    target[j] = (upper & 0xFFFF) | (lower << 16)
                    sums[j] += np.int32(upper + lower)
            for j in range(beside.shape[1]):
                panel, place = divmod(n_columns + j, width)
                upper = np.int32(beside[row, j])
                lower = np.int32(beside[row + 1, j]) if has_pair else np.int32(0)
                task.panels[panel, k, place] = (upper & 0xFFFF) | (lower << 16)
                task.sums[n_columns + j] += upper + lower
        if has_failed:
            return False
        upcoming = rows[start + 2 * _DEPTH : start + 4 * _DEPTH]
        _multiply_panels(task, depth, n_columns + beside.shape[1], upcoming)
    return True


@inlined
def _as_integer(value: Any, centre: Any, tolerance: Any) -> tuple[Any, Any]:
    """The value less the centre as an integer, and whether that is wrong or too large."""
    whole = np.rint(value)
    is_right = (abs(whole - centre) <= np.float32(_LARGEST_INTEGER)) & (
        abs(value - whole) <= tolerance * abs(value)
    )
    return np.int32(whole - centre if is_right else np.float32(0)), np.int32(not is_right)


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
