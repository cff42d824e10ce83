"""One panel from its rows. Other primitives call this to pack each panel just before they read it,
so that a table that is read once is never copied."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuml.kernels._cpu import packs, simd
from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer, prefetch, wide
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels._cpu.pack_tiles import add_gap
from gpuml.kernels._cpu.simd import VECTOR_BYTES, lane_count, spread
from gpuml.kernels.distance.packing import ZERO_LENGTH_SQUARED, Size, largest_coordinate
from gpuml.runtime.backend import HostArray

IN_ORDER = np.empty(0, np.int32)
_LARGEST = largest_coordinate(np.float32), largest_coordinate(np.float64)
_LINES_AHEAD = 4
_I32 = ir.IntType(32)
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def room_for(X: HostArray, n_panels: int) -> HostArray:
    """For this many panels from `aligned_start` on."""
    return np.empty((n_panels * X.shape[1] + 1) * packs.PACK_BYTES // X.itemsize, X.dtype)


@inlined
def aligned_start(room: HostArray) -> Pointer:
    return advance(pointer(room), -np.int64(room.ctypes.data) % VECTOR_BYTES // room.itemsize)


@_intrinsic
def on_stack(_: Any, scalar_type: Any) -> Any:
    """Room for 256 numbers, which lasts as long as the calling function."""
    dtype = getattr(scalar_type, "dtype", None) or scalar_type.instance_type

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        room = cgutils.alloca_once(builder, ir.ArrayType(context.get_data_type(dtype), 256))
        room.align = VECTOR_BYTES
        return builder.gep(room, [_I32(0), _I32(0)])

    return types.CPointer(dtype)(scalar_type), emit


@_intrinsic
def _transpose(_: Any, square: Any) -> Any:
    """In place, of as many vectors as one has lanes."""
    side = 8 * VECTOR_BYTES // square.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first = builder.bitcast(values[0], ir.VectorType(values[0].type.pointee, side).as_pointer())
        homes = [builder.gep(first, [_I32(at)]) for at in range(side)]
        vectors = [builder.load(home) for home in homes]
        zips = [
            ir.VectorType(_I32, side)([half + at // 2 + at % 2 * side for at in range(side)])
            for half in (0, side // 2)
        ]
        for _ in range(side.bit_length() - 1):
            pairs = zip(vectors, vectors[side // 2 :], strict=False)
            vectors = [builder.shuffle_vector(*pair, lanes) for pair in pairs for lanes in zips]
        for home, vector in zip(homes, vectors, strict=True):
            builder.store(vector, home)

    return types.void(square), emit


@helper
def pack_panel(
    X: HostArray,
    order: HostArray,
    first: int,
    centre: Pointer,
    scale: Pointer,
    size: int,
    panel: Pointer,
    sizes: Pointer,
) -> float:
    """As `pack_rows`, for the rows from place `first` on. It takes values that are not finite too,
    and returns the sum of all magnitudes."""
    n_columns, n_places = X.shape[1], len(order) if len(order) else len(X)
    width, side = simd.lane_count(packs.zeros(panel)), lane_count(pointer(X))
    square, starts, factors = on_stack(pointer(X)), on_stack(np.int64), on_stack(np.float64)
    like, is_direction = spread(square, 0), size == Size.SQUARES_OF_DIRECTION.value
    largest = _LARGEST[0] if lane_count(panel) * 4 == VECTOR_BYTES else _LARGEST[1]
    ahead = _LINES_AHEAD * side if n_columns > 2 * _LINES_AHEAD * side else width * n_columns
    magnitudes = packs.load_first(square, 0, 0, like)
    for top in range(0, width, side):
        for lane in range(side):
            place = min(first + top + lane, n_places - 1)
            starts[lane] = (wide(pointer(order)[place]) if len(order) else place) * n_columns
            factors[lane] = (
                _inverse_length(advance(pointer(X), starts[lane]), n_columns) if is_direction else 1
            )
        sums, row_factors = packs.load_first(sizes, 0, 0, like), packs.load(factors, 0, like)
        for left in range(0, n_columns, side):
            strip = packs.load_first(square, 0, 0, like)
            for lane in range(side):
                prefetch(advance(pointer(X), starts[lane] + left + ahead))
                cells = packs.load_first(pointer(X), starts[lane] + left, n_columns - left, like)
                strip = add_gap(cells, 0.0, strip)
                simd.store(square, lane * side, cells)
            magnitudes = magnitudes + strip
            _transpose(square)
            for column in range(left, min(left + side, n_columns)):
                pack = row_factors * packs.load(square, (column - left) * side, like)
                pack = (pack - centre[column]) * scale[column]
                simd.store(panel, column * width + top, pack)
                pack = packs.load(panel, column * width + top, like)
                pack = simd.smaller(simd.larger(pack, -largest), largest)
                simd.store(panel, column * width + top, pack)
                if size == Size.MAGNITUDES.value:
                    sums = add_gap(pack, 0.0, sums)
                else:
                    sums = simd.fma(pack, pack, sums)
        simd.store(sizes, top, sums)
        for lane in range(side if is_direction else 0):
            if factors[lane] == 0:
                sizes[top + lane] += scale[0] * scale[0]
    simd.store(square, 0, magnitudes)
    total = 0.0
    for lane in range(side):
        total += square[lane]
    return total


@inlined
def _inverse_length(row: Pointer, n_columns: int) -> float:
    squares = 0.0
    for column in range(n_columns):
        squares += np.float64(row[column]) ** 2
    return 0 if squares < ZERO_LENGTH_SQUARED else 1 / math.sqrt(squares)
