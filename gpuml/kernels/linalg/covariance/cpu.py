"""Rows are centred into panels that stay in the cache, and only one triangle is multiplied.

Small whole numbers, such as pixels and counts, go two rows to a word as 16-bit integers. Their
products are exact, and take half the time of float32's.
"""

from typing import Any

import numpy as np

from gpuml.kernels._cpu import packs, simd
from gpuml.kernels._cpu.intrinsics import advance, pointer, prefetch
from gpuml.kernels._cpu.jit import inlined, kernel, read_only
from gpuml.kernels._cpu.outer_products import HAS_FAST_PAIRS, TILE_BYTES, TILE_ROWS, add_tile
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks

_DEPTH = 160  # words summed in registers: one panel of them fits the first-level cache
_LARGEST_WHOLE = 2047  # so that 2 * _DEPTH products fit 31 bits
_LEAST_PART_WORK = 2**24
_LEAST_PART_ROWS = 1024  # Each part has its own matrix to clear and to add.
_MOST_PARTS = 32
_PARTS_BYTES = 24 * 2**20
_BLOCK_CELLS = 2**20  # Strided rows are copied this many at a time.
_LINE_BYTES = 64
_MOST_LINES = 80
_vector_of_zeros = packs.zeros_of(TILE_BYTES // 3)


def scatter(backend: Backend, rows: HostArray, origin: HostArray) -> tuple[HostArray, HostArray]:
    origin = read_only(np.ascontiguousarray(origin))
    is_long = rows.size * rows.shape[1] >= _LEAST_PART_WORK
    if HAS_FAST_PAIRS and is_long and (origin == np.rint(origin)).all():
        products, sums, were_whole = _scatter(backend, rows, origin, _add_whole_rows, np.int32)
        if were_whole:
            return products, sums
    return _scatter(backend, rows, origin, _add_rows, origin.dtype)[:2]


def _scatter(
    backend: Backend, rows: HostArray, origin: HostArray, add_rows: Any, word: Any
) -> tuple[HostArray, HostArray, bool]:
    n_rows, n_columns = rows.shape
    width = TILE_BYTES // np.dtype(word).itemsize
    n_panels = -(-n_columns // width)
    padded = n_panels * width
    # The parts depend on the data alone, and how panels are grouped changes no sum.
    work_parts = n_rows * padded**2 // _LEAST_PART_WORK
    affordable = min(_PARTS_BYTES // (8 * padded**2), n_rows // _LEAST_PART_ROWS)
    most_parts = min(work_parts, affordable, _MOST_PARTS)
    n_parts = 1 << max(most_parts.bit_length() - 1, 0)
    n_groups = min(-(-backend.n_threads // n_parts), n_panels, max(work_parts, 1))
    tiles = simd.aligned((n_parts, n_panels, padded, width), np.float64, np.zeros)
    sums = np.zeros((n_groups, n_parts, n_columns))
    step = 2 * _DEPTH * max(_BLOCK_CELLS // (2 * _DEPTH * padded), 1)
    refused: list[tuple[int, int]] = []

    def add(task: tuple[int, int]) -> None:
        part, group = task
        panels = simd.aligned((n_panels, _DEPTH, width), word, np.zeros)
        own_sums, stop = np.zeros(padded), n_rows * (part + 1) // n_parts
        for start in range(n_rows * part // n_parts, stop, step):
            block = read_only(np.ascontiguousarray(rows[start : min(start + step, stop)]))
            if refused or not add_rows(
                block, origin, group, n_groups, panels, tiles[part], own_sums
            ):
                refused.append(task)
                return
        sums[group, part] = own_sums[:n_columns]

    tasks = [(part, group) for part in range(n_parts) for group in range(n_groups)]
    run_tasks(add, tasks, backend.n_threads)
    products = np.empty((n_columns, n_columns))
    if not refused:
        _gather(tiles, products)
    return products, sums[0].sum(axis=0), not refused


@kernel
def _add_rows(
    rows: HostArray,
    origin: HostArray,
    group: int,
    n_groups: int,
    panels: HostArray,
    tiles: HostArray,
    sums: HostArray,
) -> bool:
    (n_rows, n_columns), width = rows.shape, panels.shape[2]
    zero = _vector_of_zeros(origin)
    for start in range(0, n_rows, _DEPTH):
        depth = min(_DEPTH, n_rows - start)
        for left in range(0, n_columns, simd.lane_count(zero)):
            cells, count = advance(pointer(rows), start * n_columns + left), n_columns - left
            target = advance(pointer(panels), (left - left % width) * _DEPTH + left % width)
            centre = packs.load_first(pointer(origin), left, count, zero)
            total = packs.load(pointer(sums), left, zero)
            for k in range(depth):
                values = zero + packs.load_first(cells, k * n_columns, count, zero)
                values = values - centre
                simd.store(target, k * width, values)
                total = total + values
            simd.store(pointer(sums), left, total)
        _add_products(panels, depth, rows, start + _DEPTH, _DEPTH, group, n_groups, tiles)
    return True


@kernel
def _add_whole_rows(
    rows: HostArray,
    origin: HostArray,
    group: int,
    n_groups: int,
    panels: HostArray,
    tiles: HostArray,
    sums: HostArray,
) -> bool:
    """False, with the sums left unfinished, if a centred value is not a small whole number."""
    (n_rows, n_columns), width = rows.shape, panels.shape[2]
    for start in range(0, n_rows, 2 * _DEPTH):
        depth, n_odd = min(_DEPTH, (n_rows - start + 1) // 2), np.int32(0)
        for k in range(depth):
            row = start + 2 * k
            has_pair = row + 1 < n_rows
            for first in range(0, n_columns, width):
                cells = advance(pointer(rows), row * n_columns + first)
                below = advance(cells, n_columns * has_pair)
                centre, own_sums = advance(pointer(origin), first), advance(pointer(sums), first)
                target = advance(pointer(panels), first * _DEPTH + k * width)
                for j in range(min(width, n_columns - first)):
                    upper, is_upper_odd = _whole(cells[j] - centre[j])
                    lower, is_lower_odd = _whole(below[j] - centre[j])
                    lower = lower if has_pair else np.int32(0)
                    n_odd = np.int32(n_odd | is_upper_odd | is_lower_odd)
                    target[j] = (upper & 0xFFFF) | (lower << 16)
                    own_sums[j] += np.int32(upper + lower)
        if n_odd:
            return False
        _add_products(panels, depth, rows, start + 2 * _DEPTH, 2 * _DEPTH, group, n_groups, tiles)
    return True


@inlined
def _whole(value: Any) -> tuple[Any, Any]:
    """The value as an integer, and whether that is wrong or too large."""
    is_small = abs(value) <= np.float32(_LARGEST_WHOLE)
    integer = np.int32(value if is_small else np.float32(0))
    return integer, np.int32(np.float32(integer) != value)


@inlined
def _add_products(
    panels: HostArray,
    depth: int,
    rows: HostArray,
    following: int,
    n_following: int,
    group: int,
    n_groups: int,
    tiles: HostArray,
) -> None:
    n_panels, padded, width = tiles.shape
    n_columns, line = rows.shape[1], _LINE_BYTES // rows.itemsize
    # The following rows are fetched from memory a few lines at a time, behind the arithmetic.
    ahead, stop = following * n_columns, min(following + n_following, len(rows)) * n_columns
    per_tile = min(2 * TILE_ROWS * n_following // (line * n_panels) + 1, _MOST_LINES)
    for panel in range(group, n_panels, n_groups):
        right = advance(pointer(panels), panel * width * _DEPTH)
        for first in range(panel * width, n_columns, width):
            for i in range(0, min(width, n_columns - first), TILE_ROWS):
                left = advance(pointer(panels), first * _DEPTH + i)
                tile = advance(pointer(tiles), (panel * padded + first + i) * width)
                for _ in range(min(per_tile, (stop - ahead) // line)):
                    prefetch(advance(pointer(rows), ahead))
                    ahead += line
                add_tile(left, width, right, depth, tile, width)


@kernel
def _gather(tiles: HostArray, products: HostArray) -> None:
    n_parts, n_panels, _, width = tiles.shape
    for panel in range(n_panels):
        first = panel * width
        for i in range(first, len(products)):
            for j in range(min(width, i + 1 - first)):
                total = 0.0
                for part in range(n_parts):
                    total += tiles[part, panel, i, j]
                products[i, first + j] = products[first + j, i] = total
