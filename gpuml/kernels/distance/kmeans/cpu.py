from typing import Any

import numpy as np

from gpuml.kernels._cpu import packs, simd
from gpuml.kernels._cpu.intrinsics import advance, pointer
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.kernels._cpu.pack_tiles import TILE
from gpuml.kernels.distance.kmeans import Centres
from gpuml.kernels.distance.kmeans.cpu_bounds import Bounds
from gpuml.kernels.distance.kmeans.cpu_panel import all_distances, nearest_in_panel
from gpuml.kernels.distance.packing import Frame, Panels, Size, Unpacked, largest_coordinate
from gpuml.kernels.distance.packing.cpu import PACKING_TERMS, over_panels
from gpuml.kernels.distance.packing.cpu_transpose import (
    IN_ORDER,
    aligned_start,
    pack_panel,
    room_for,
)
from gpuml.runtime.backend import Backend, HostArray

SET = TILE
_NO_VECTOR = np.empty(0)


def bounds_for(backend: Backend, rows: Unpacked, n_centres: int) -> Bounds | None:
    is_worthwhile = Bounds.are_worthwhile(rows.X.shape[1], n_centres)
    return Bounds(backend, rows, n_centres) if is_worthwhile else None


def place(backend: Backend, centres: HostArray, frame: Frame, placed: Centres) -> None:
    _place(centres, *frame, largest_coordinate(placed.sets.dtype), *placed)


@kernel
def _place(
    centres: HostArray,
    origin: HostArray,
    scale: HostArray,
    largest: float,
    sets: HostArray,
    sizes: HostArray,
) -> None:
    """Twin: `place_centres` in kmeans.cu."""
    for centre in range(len(sets) * SET):
        own, size = advance(pointer(sets), centre // SET * SET * len(scale) + centre % SET), 0.0
        for column in range(len(scale)):
            gap = centres[centre, column] - origin[column] if centre < len(sizes) else 0.0
            own[column * SET] = min(max(gap * scale[column], -largest), largest)
            size += np.float64(own[column * SET]) ** 2
        if centre < len(sizes):
            sizes[centre] = size


def move(backend: Backend, *arguments: Any) -> HostArray:
    return np.array([_move(*arguments)])


@kernel
def _move(
    centres: HostArray,
    weights: HostArray,
    gaps: HostArray,
    anchor: HostArray,
    rounding: float,
    means: HostArray,
) -> tuple[float, float, float]:
    """Twin: `move_centres` in kmeans.cu."""
    widest = squares = n_empty = 0.0
    for centre in range(len(centres)):
        weight = weights[centre]
        n_empty += weight == 0
        for column in range(len(anchor)):
            old = centres[centre, column]
            new = anchor[column] + gaps[centre, column] / weight if weight else old
            widest = max(widest, abs(new - old) - rounding * abs(old - anchor[column]))
            squares += (new - old) ** 2
            means[centre, column] = new
    return widest, squares, n_empty


def measure(
    backend: Backend, rows: Panels | Unpacked, centres: Centres, share: float, keeps_all: bool
) -> tuple[HostArray, HostArray, float]:
    sets, sizes = centres
    dtype, n_columns = sets.dtype, sets.shape[1]
    width = packs.PACK_BYTES // dtype.itemsize
    n_panels = -(-rows.n_rows // width)
    labels = np.empty(0 if keeps_all else n_panels * width, np.int32)
    distances = np.empty((len(sizes) if keeps_all else 1, n_panels * width), dtype)

    def work(span: tuple[int, int]) -> float:
        if isinstance(rows, Panels):
            X, frame = np.empty((0, n_columns), dtype), (_NO_VECTOR, _NO_VECTOR)
            packed = rows.values.reshape(-1), rows.sizes
        else:
            X, frame = rows
            packed = room_for(X, 1), np.empty(width, dtype)
        return _measure(read_only(X), *frame, *packed, sets, sizes, share, *span, labels, distances)

    terms = width * (sets.size + n_columns * PACKING_TERMS * isinstance(rows, Unpacked))
    return labels, distances, over_panels(backend, work, n_panels, terms)


@kernel
def _measure(
    X: HostArray,
    centre: HostArray,
    scale: HostArray,
    values: HostArray,
    row_sizes: HostArray,
    sets: HostArray,
    centre_sizes: HostArray,
    safe_share: float,
    start: int,
    stop: int,
    labels: HostArray,
    distances: HostArray,
) -> float:
    """If there are rows in X, `values` and `row_sizes` are room for one panel."""
    n_columns, width, reach = X.shape[1], simd.lane_count(packs.zeros(X)), 0.0
    for first in range(start * width, stop * width, width):
        if len(X):
            panel, sizes, frame = aligned_start(values), pointer(row_sizes), pointer(centre)
            size = Size.SQUARES.value
            reach += pack_panel(X, IN_ORDER, first, frame, pointer(scale), size, panel, sizes)
        else:
            panel = advance(pointer(values), first * n_columns)
            sizes = advance(pointer(row_sizes), first)
        out = advance(pointer(distances), first)
        if len(labels):
            own = advance(pointer(labels), first)
            nearest_in_panel(panel, sizes, sets, centre_sizes, safe_share, own, out, None)
        else:
            all_distances(panel, sets, len(centre_sizes), out, distances.shape[1])
    return reach
