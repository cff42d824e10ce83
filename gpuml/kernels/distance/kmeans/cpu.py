"""A panel meets BLOCK_ROWS centres at a time, with a row in each lane."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.gemm import BLOCK_ROWS, block_products, block_squared_differences
from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    advance,
    on_stack,
    pointer,
    pointers,
    prefetch,
    trailing_zeros,
)
from gpuml.kernels._cpu.jit import helper, inlined, kernel, read_only
from gpuml.kernels.distance.kmeans import Centres, cancellation_limit
from gpuml.kernels.distance.packing import AffineScaler, Panels, Unpacked, largest_coordinate
from gpuml.kernels.distance.packing.cpu import PACKING_COST, as_input, pack_panel, panel_scratch
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_spans, run_tasks, spans

__all__ = [
    "BLOCK_ROWS",
    "assign",
    "assign_and_sum",
    "elkan_bounds",
    "move_centres",
    "pack_centres",
    "steps_per_check",
]

_NO_SCALER = AffineScaler(np.empty(0), np.empty(0))
# The share of a panel's pairs that Elkan bounds may leave open, before and after its rows' own
# distances are known. With more, the whole panel is faster.
_MOST_OPEN_AT_FIRST, _MOST_OPEN_AT_LAST = 0.75, 0.4
_ROUNDINGS = 4  # times the root of the number of columns: what a sum may be off by
_ELKAN_TASK_COST = 2**27  # Tasks are small, because their times differ.


def steps_per_check(work: int) -> int:
    return 1


def assign_and_sum(*arguments: Any) -> None:
    """Two passes cost no more, since the second reads only the rows that moved."""


def pack_centres(backend: Backend, centres: HostArray, scaler: AffineScaler, out: Centres) -> None:
    inputs = read_only(centres), read_only(scaler.centre), read_only(scaler.scale)
    _pack_centres(*inputs, largest_coordinate(out.values.dtype), out)


@kernel
def _pack_centres(
    centres: HostArray, origin: HostArray, scale: HostArray, largest: float, out: Centres
) -> None:
    """Twin: `pack_centres` in kmeans.cu."""
    for centre in range(len(out.values) * BLOCK_ROWS):
        own, norm = advance(pointer(out.values[centre // BLOCK_ROWS]), centre % BLOCK_ROWS), 0.0
        for column in range(len(scale)):
            centred = centres[centre, column] - origin[column] if centre < len(centres) else 0.0
            own[column * BLOCK_ROWS] = min(max(centred * scale[column], -largest), largest)
            norm += np.float64(own[column * BLOCK_ROWS]) * own[column * BLOCK_ROWS]
        if centre < len(centres):
            out.norms[centre] = norm


def move_centres(backend: Backend, centres: HostArray, *arguments: Any) -> HostArray:
    return np.array([_move_centres(read_only(centres), *arguments)])


@kernel
def _move_centres(
    centres: HostArray,
    weights: HostArray,
    sums: HostArray,
    anchor: HostArray,
    rounding: float,
    means: HostArray,
) -> tuple[float, float, float]:
    """Twin: `move_centres` in kmeans.cu."""
    max_shift = squares = n_empty = 0.0
    for centre in range(len(centres)):
        weight = weights[centre]
        n_empty += weight == 0
        for column in range(len(anchor)):
            old = centres[centre, column]
            new = anchor[column] + sums[centre, column] / weight if weight else old
            max_shift = max(max_shift, abs(new - old) - rounding * abs(old - anchor[column]))
            squares += (new - old) * (new - old)
            means[centre, column] = new
    return max_shift, squares, n_empty


def assign(
    backend: Backend, rows: Panels | Unpacked, centres: Centres, limit: float, keeps_all: bool
) -> tuple[HostArray, HostArray, float]:
    dtype, n_columns = centres.values.dtype, centres.values.shape[1]
    width = simd.WIDE_BYTES // dtype.itemsize
    n_panels = -(-rows.n_rows // width)
    labels = np.empty(0 if keeps_all else n_panels * width, np.int32)
    distances = np.empty((len(centres.norms) if keeps_all else 1, n_panels * width), dtype)

    def work(start: int, stop: int) -> float:
        if isinstance(rows, Panels):
            unpacked = Unpacked(np.empty((0, n_columns), dtype), _NO_SCALER)
            panels = rows.values.reshape(-1), rows.norms
        else:
            unpacked, panels = rows, (panel_scratch(rows.X, 1), np.empty(width, dtype))
        return _assign(as_input(unpacked), panels, centres, limit, (start, stop), labels, distances)

    cost = width * (centres.values.size + n_columns * PACKING_COST * isinstance(rows, Unpacked))
    return labels, distances, sum(run_spans(work, n_panels, cost, backend.n_threads))


@kernel
def _assign(
    rows: Unpacked,
    panels: tuple[HostArray, HostArray],
    centres: Centres,
    limit: float,
    span: tuple[int, int],
    labels: HostArray,
    distances: HostArray,
) -> float:
    """`panels` is values and norms. If there are unpacked rows, it is scratch for one panel."""
    zero, n_columns, n_centres, max_abs = (
        simd.wide_zeros(rows.X),
        rows.X.shape[1],
        len(centres.norms),
        0.0,
    )
    width = simd.lane_count(zero)
    for first in range(span[0] * width, span[1] * width, width):
        if len(rows.X):
            panel, norms = simd.aligned_start(panels[0]), pointer(panels[1])
            max_abs += pack_panel(rows, first, panel, norms)
        else:
            panel = advance(pointer(panels[0]), first * n_columns)
            norms = advance(pointer(panels[1]), first)
        out = advance(pointer(distances), first)
        if len(labels):
            _assign_panel(panel, norms, centres, limit, advance(pointer(labels), first), out, None)
            continue
        for top in range(0, n_centres, BLOCK_ROWS):
            group = advance(pointer(centres.values), top * n_columns)
            sums = block_squared_differences(zero, n_columns, group, panel, n_centres - top)
            for at in range(BLOCK_ROWS):
                if top + at < n_centres:
                    simd.store(out, (top + at) * distances.shape[1], sums[at])
    return max_abs


@helper
def _assign_panel(
    panel: Pointer,
    row_norms: Pointer,
    centres: Centres,
    limit: float,
    labels: Pointer,
    distances: Pointer,
    scores: Pointer,
) -> None:
    """`scores`, unless None, takes a vector for each centre: the distances less the rows' norms."""
    zero, found = simd.wide_zeros(panel), on_stack(panel)
    width = simd.lane_count(zero)
    _least_scores(panel, centres, False, found, scores)
    norms = simd.load(row_norms, 0, zero)
    best = simd.load(found, 0, zero) + norms
    simd.store(distances, 0, best)
    for lane in range(width):
        labels[lane] = np.int32(found[width + lane])
    cancelled = simd.at_most(best, norms * limit)
    if cancelled:
        _least_scores(panel, centres, True, found, None)
        for lane in range(width):
            if cancelled >> lane & 1:
                distances[lane], labels[lane] = found[lane], np.int32(found[width + lane])


@inlined
def _least_scores(
    panel: Pointer, centres: Centres, is_direct: bool, found: Pointer, scores: Pointer
) -> None:
    """A vector of scores and one of labels. They wait in memory: the sums need the registers."""
    n_columns, n_centres, zero = centres.values.shape[1], len(centres.norms), simd.wide_zeros(panel)
    width, line = simd.lane_count(zero), simd.lane_count(panel)
    simd.store(found, 0, zero + np.inf)
    simd.store(found, width, zero)
    for top in range(0, n_centres, BLOCK_ROWS):
        group = advance(pointer(centres.values), top * n_columns)
        if is_direct:
            sums = block_squared_differences(zero, n_columns, group, panel)
        else:  # Each of the first groups prefetches a part of the next panel.
            ahead = advance(
                panel, (width + min(top // BLOCK_ROWS * line, width - line)) * n_columns
            )
            sums = block_products(zero, n_columns, group, panel, n_centres - top, ahead)
        best, label = simd.load(found, 0, zero), simd.load(found, width, zero)
        for at in range(BLOCK_ROWS):
            if top + at < n_centres:
                score = sums[at] if is_direct else simd.fma(sums[at], -2.0, centres.norms[top + at])
                if scores is not None:
                    simd.store(scores, (top + at) * width, score)
                label = simd.where(score < best, top + at, label)
                best = simd.minimum(score, best)
        simd.store(found, 0, best)
        simd.store(found, width, label)


class _Bounds(NamedTuple):
    """For each place in the panels. Lower bounds are (panels, centres, width)."""

    labels: Any
    norms: Any
    upper: Any
    lower: Any


class _Iteration(NamedTuple):
    """Vectors over the columns are filled up with zeros to `stride`."""

    n_centres: int
    stride: int
    error: float
    """A bound on the relative error of a sum."""
    largest: float
    centres: Any
    shifts: Any
    """How far each centre has moved. Empty the first time."""


def elkan_bounds(backend: Backend, rows: Unpacked, n_centres: int) -> "ElkanBounds | None":
    """Where they pay, they also take less memory than panels would."""
    pays = n_centres >= 32 and rows.X.shape[1] >= max(2 * n_centres, 128)
    return ElkanBounds(backend, rows, n_centres) if pays else None


class ElkanBounds:
    """Each row keeps an upper bound on the distance to its own centre, and a lower bound for each
    other centre (Elkan, 2003). Only pairs that these leave open are measured. A panel with many of
    those, or with a near tie, is measured whole, so the labels are those of `nearest_centres`."""

    def __init__(self, backend: Backend, rows: Unpacked, n_centres: int) -> None:
        (X, scaler), width = rows, simd.WIDE_BYTES // rows.X.itemsize
        scaler = AffineScaler(*(simd.zero_padded(vector, width) for vector in scaler))
        self._n_threads, self._rows = backend.n_threads, as_input(Unpacked(X, scaler))
        shape = -(-len(X) // width), width
        lower = simd.aligned((shape[0], n_centres, width), X.dtype)
        norms, upper = np.empty((2, *shape), X.dtype)
        self._bounds = _Bounds(np.empty(shape, np.int32), norms, upper, lower)
        self._iteration: _Iteration | None = None

    def nearest(self, centres: Centres) -> HostArray:
        (X, scaler), bounds, earlier = self._rows, self._bounds, self._iteration
        count, n_columns, dtype = len(centres.norms), X.shape[1], X.dtype
        vectors = simd.aligned_zeros((count, len(scaler.centre)), dtype)
        vectors[:, :n_columns] = centres.values.transpose(0, 2, 1).reshape(-1, n_columns)[:count]
        error = _ROUNDINGS * math.sqrt(n_columns) * float(np.finfo(dtype).eps)
        shifts = np.empty(0, dtype)
        if earlier is not None:
            shifts = np.linalg.norm(vectors - earlier.centres, axis=1) * dtype.type(1 + 4 * error)
        now = _Iteration(count, vectors.shape[1], error, largest_coordinate(dtype), vectors, shifts)
        self._iteration, limit = now, cancellation_limit(dtype)

        def work(span: tuple[int, int]) -> None:
            scratch = panel_scratch(vectors, 1), np.empty(count, np.int64)
            _reassign(self._rows, now, centres, limit, span, scratch, bounds)

        n_panels, width = bounds.labels.shape
        most = _ELKAN_TASK_COST // (centres.values.size * width)
        run_tasks(work, spans(n_panels, self._n_threads, most // 8, most), self._n_threads)
        labels: HostArray = bounds.labels.reshape(-1)[: len(X)].copy()
        return labels

    def distances(self) -> HostArray:
        X = self._rows.X
        distances = np.empty(len(X), X.dtype)

        def work(start: int, stop: int) -> None:
            inputs = self._rows, self._iteration, self._bounds.labels
            _own_distances(
                *inputs, (start, stop), np.empty(len(self._rows.scaler.centre), X.dtype), distances
            )

        run_spans(work, len(X), 8 * X.shape[1], self._n_threads)
        return distances


@kernel
def _reassign(
    rows: Unpacked,
    iteration: _Iteration,
    centres: Centres,
    limit: float,
    span: tuple[int, int],
    scratch: tuple[HostArray, HostArray],
    bounds: _Bounds,
) -> None:
    now, kept, width = pointers(iteration), pointers(bounds), bounds.labels.shape[1]
    panel, masks = simd.aligned_start(scratch[0]), pointer(scratch[1])
    for first in range(span[0] * width, span[1] * width, width):
        labels, norms = advance(kept.labels, first), advance(kept.norms, first)
        upper, lower = advance(kept.upper, first), advance(kept.lower, first * now.n_centres)
        own = _Bounds(labels, norms, upper, lower)
        if len(iteration.shifts) and _settled_by_bounds(rows, first, now, own, panel, masks):
            continue
        pack_panel(rows, first, panel, norms)
        _assign_panel(panel, norms, centres, limit, labels, upper, lower)
        zero = simd.wide_zeros(panel)
        for at in range(0, now.n_centres * width, width):
            squares = simd.load(lower, at, zero) + simd.load(norms, 0, zero)
            simd.store(lower, at, simd.sqrt(simd.where(squares > 0, squares, squares - squares)))
        for lane in range(width):
            upper[lane], lower[labels[lane] * width + lane] = math.sqrt(upper[lane]), np.inf


@helper
def _settled_by_bounds(
    rows: Unpacked, first: int, now: _Iteration, own: _Bounds, scratch: Pointer, masks: Pointer
) -> bool:
    """Bring one panel's labels and bounds up to date, or give up. `scratch` takes its rows."""
    zero, squares = simd.wide_zeros(scratch), on_stack(scratch)
    width = simd.lane_count(zero)
    n_pairs = width * now.n_centres
    for lane in range(width):
        own.upper[lane] += now.shifts[own.labels[lane]]
    for centre in range(now.n_centres):
        simd.accumulate(own.lower, centre * width, zero - now.shifts[centre])
    open_lanes, n_open = _open_pairs(now, own, masks)
    if n_open > _MOST_OPEN_AT_FIRST * n_pairs:
        return False
    while open_lanes:
        lane, open_lanes = trailing_zeros(open_lanes), open_lanes & (open_lanes - 1)
        upcoming = first + (trailing_zeros(open_lanes) if open_lanes else width)
        row = advance(scratch, lane * now.stride)
        _scale_row(rows, min(first + lane, len(rows.X) - 1), upcoming, now, row)
        squares[lane] = _squared_distance(row, now, own.labels[lane])
        own.upper[lane] = math.sqrt(squares[lane])
    if _open_pairs(now, own, masks)[1] > _MOST_OPEN_AT_LAST * n_pairs:
        return False
    for centre in range(now.n_centres):
        open_lanes = masks[centre]
        while open_lanes:
            lane, open_lanes = trailing_zeros(open_lanes), open_lanes & (open_lanes - 1)
            square = _squared_distance(advance(scratch, lane * now.stride), now, centre)
            if abs(square - squares[lane]) <= now.error * (square + own.norms[lane]):
                return False
            own.lower[centre * width + lane] = math.sqrt(square)
            if square < squares[lane]:
                own.lower[own.labels[lane] * width + lane] = own.upper[lane]
                own.lower[centre * width + lane] = np.inf
                own.labels[lane], own.upper[lane], squares[lane] = centre, math.sqrt(square), square
    return True


@inlined
def _open_pairs(now: _Iteration, own: _Bounds, masks: Pointer) -> tuple[int, int]:
    """Each centre's mask gets the lanes that it might win. Returns all such lanes, and a count."""
    zero, open_lanes, count = simd.wide_zeros(own.upper), 0, 0
    upper, width = simd.load(own.upper, 0, zero), simd.lane_count(zero)
    margin = (upper * upper + simd.load(own.norms, 0, zero)) * (2 * now.error)
    upper = simd.sqrt(upper * upper + margin)
    for centre in range(now.n_centres):
        mask = masks[centre] = simd.at_most(simd.load(own.lower, centre * width, zero), upper)
        open_lanes |= mask
        while mask:
            mask, count = mask & (mask - 1), count + 1
    return open_lanes, count


@inlined
def _scale_row(rows: Unpacked, row: int, upcoming: int, now: _Iteration, out: Pointer) -> None:
    X, (centre, scale), n_columns = pointer(rows.X), pointers(rows.scaler), rows.X.shape[1]
    zero = simd.row_zeros(centre)
    for left in range(0, now.stride, simd.lane_count(zero)):
        prefetch(advance(X, upcoming * n_columns + left))
        cells = zero + simd.load_masked(X, row * n_columns + left, n_columns - left, zero)
        scaled = (cells - simd.load(centre, left, zero)) * simd.load(scale, left, zero)
        simd.store(out, left, simd.minimum(simd.maximum(scaled, -now.largest), now.largest))


@inlined
def _squared_distance(row: Pointer, now: _Iteration, centre: int) -> Any:
    sums, other = simd.wide_zeros(row), advance(now.centres, centre * now.stride)
    for left in range(0, now.stride, simd.lane_count(sums)):
        differences = simd.load(row, left, sums) - simd.load(other, left, sums)
        sums = simd.fma(differences, differences, sums)
    spilled, folded = on_stack(row), simd.broadcast(row, 0)
    simd.store(spilled, 0, sums)
    for at in range(0, simd.lane_count(sums), simd.lane_count(row)):
        folded += simd.load(spilled, at)
    return simd.reduce_sum(folded)


@kernel
def _own_distances(
    rows: Unpacked,
    iteration: Any,
    labels: HostArray,
    span: tuple[int, int],
    scratch: HostArray,
    distances: HostArray,
) -> None:
    now = pointers(iteration)
    for row in range(span[0], span[1]):
        _scale_row(rows, row, row + 1, now, pointer(scratch))
        distances[row] = _squared_distance(pointer(scratch), now, pointer(labels)[row])
