"""Other primitives call `pack_panel` on each panel just before they read it, so that a table that
is read once is never copied."""

import math
from functools import partial
from typing import Any

import numpy as np

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    advance,
    on_stack,
    pointer,
    pointers,
    prefetch,
    wide,
)
from gpuml.kernels._cpu.jit import helper, inlined, kernel, read_only
from gpuml.kernels.distance.packing import (
    ZERO_LENGTH_SQUARED,
    AffineScaler,
    Norm,
    Unpacked,
    largest_coordinate,
)
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_spans

PACKS_ON_THE_FLY = True
PACKING_COST = 24
"""Packing a cell takes about as long as this many multiply-adds."""
_IN_ORDER = np.empty(0, np.int32)
_LARGEST = largest_coordinate(np.float32), largest_coordinate(np.float64)
_LINES_AHEAD = 4


def pack_rows(
    backend: Backend, rows: Unpacked, order: HostArray, dtype: np.dtype[Any], norm: Norm
) -> tuple[HostArray, HostArray]:
    width, n_columns = simd.WIDE_BYTES // dtype.itemsize, rows.X.shape[1]
    n_panels = -(-rows.n_rows // width)
    values = simd.aligned((n_panels, n_columns, width), dtype)
    norms = np.empty(n_panels * width, dtype)
    work = partial(_pack_rows, as_input(rows), read_only(order), int(norm), values, norms)
    run_spans(work, n_panels, width * n_columns * PACKING_COST, backend.n_threads)
    return values, norms


def as_input(rows: Unpacked) -> Unpacked:
    """In the one form that kernels are compiled for."""
    X, (centre, scale) = rows
    return Unpacked(read_only(X), AffineScaler(read_only(centre), read_only(scale)))


def panel_scratch(X: HostArray, n_panels: int) -> HostArray:
    """Space for this many panels from `aligned_start` on."""
    return np.empty((n_panels * X.shape[1] + 1) * simd.WIDE_BYTES // X.itemsize, X.dtype)


@kernel
def _pack_rows(
    rows: Unpacked,
    order: HostArray,
    norm: int,
    values: HostArray,
    norms: HostArray,
    start: int,
    stop: int,
) -> None:
    _, n_columns, width = values.shape
    for first in range(start * width, stop * width, width):
        panel = advance(pointer(values), first * n_columns)
        _pack_panel(rows, order, first, norm, panel, advance(pointer(norms), first))


@inlined
def pack_panel(rows: Unpacked, first: int, panel: Pointer, squared_norms: Pointer) -> float:
    """As `pack_rows`, for one panel from row `first` on. It takes values that are not finite too,
    and returns the sum of all absolute values."""
    return _pack_panel(rows, _IN_ORDER, first, wide(Norm.SQUARED_L2.value), panel, squared_norms)


@helper
def _pack_panel(
    rows: Unpacked, order: HostArray, first: int, norm: int, panel: Pointer, norms: Pointer
) -> float:
    """Squares of the table are transposed in registers."""
    X, (centre, scale), n_columns = pointer(rows.X), pointers(rows.scaler), rows.X.shape[1]
    n_places = len(order) if len(order) else len(rows.X)
    width, side = simd.lane_count(simd.wide_zeros(panel)), simd.lane_count(X)
    square, starts, factors = on_stack(X), on_stack(np.int64), on_stack(np.float64)
    zero, normalises = simd.broadcast(X, 0), norm == Norm.NORMALISED.value
    largest = _LARGEST[0] if simd.lane_count(panel) * 4 == simd.VECTOR_BYTES else _LARGEST[1]
    ahead = _LINES_AHEAD * side if n_columns > 2 * _LINES_AHEAD * side else width * n_columns
    absolute_sums = zero
    for top in range(0, width, side):
        for lane in range(side):
            place = min(first + top + lane, n_places - 1)
            starts[lane] = (wide(pointer(order)[place]) if len(order) else place) * n_columns
            factors[lane] = (
                _inverse_length(advance(X, starts[lane]), n_columns) if normalises else 1
            )
        sums, row_factors = simd.load_masked(norms, 0, 0, zero), simd.load(factors, 0, zero)
        for left in range(0, n_columns, side):
            square_sums = zero
            for lane in range(side):
                prefetch(advance(X, starts[lane] + left + ahead))
                cells = simd.load_masked(X, starts[lane] + left, n_columns - left, zero)
                square_sums += simd.absolute(cells)
                simd.store(square, lane * side, cells)
            absolute_sums += square_sums
            simd.transpose(square)
            for column in range(left, min(left + side, n_columns)):
                at, exact = (
                    column * width + top,
                    row_factors * simd.load(square, (column - left) * side),
                )
                simd.store(panel, at, (exact - centre[column]) * scale[column])
                values = simd.minimum(simd.maximum(simd.load(panel, at, zero), -largest), largest)
                simd.store(panel, at, values)
                if norm == Norm.L1.value:
                    sums += simd.absolute(values)
                else:
                    sums = simd.fma(values, values, sums)
        simd.store(norms, top, sums)
        for lane in range(side if normalises else 0):
            if factors[lane] == 0:
                norms[top + lane] += scale[0] * scale[0]
    return np.float64(simd.reduce_sum(absolute_sums))


@inlined
def _inverse_length(row: Pointer, n_columns: int) -> float:
    squares = 0.0
    for column in range(n_columns):
        squares += np.float64(row[column]) * row[column]
    return 0 if squares < ZERO_LENGTH_SQUARED else 1 / math.sqrt(squares)
