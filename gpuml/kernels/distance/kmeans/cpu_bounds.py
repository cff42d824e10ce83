"""Nearest centres that have moved a little, by Elkan's bounds (2003).

Each row keeps a distance that its own centre is within, and one for each other centre that this
is beyond. Only pairs that the bounds leave open are measured. A panel with many of those, or with a
near tie, is measured whole, so the labels are those of `nearest_centres`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cpu import packs, simd
from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    advance,
    pointer,
    pointers,
    prefetch,
    trailing_zeros,
)
from gpuml.kernels._cpu.jit import helper, inlined, kernel, read_only
from gpuml.kernels._cpu.simd import lane_count, load, spread, total
from gpuml.kernels.distance.kmeans import Centres, least_safe_share
from gpuml.kernels.distance.kmeans.cpu_panel import nearest_in_panel
from gpuml.kernels.distance.packing import Frame, Size, Unpacked, largest_coordinate
from gpuml.kernels.distance.packing.cpu_transpose import (
    IN_ORDER,
    aligned_start,
    on_stack,
    pack_panel,
    room_for,
)
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

# Of a panel's pairs, before and after its rows' own distances are known: more are done whole.
_MOST_LOOSE_SHARE, _MOST_OPEN_SHARE = 0.75, 0.4
_ROUNDINGS = 4  # times the root of the number of columns: what a sum may be off by
_TASK_TERMS = 2**27


class _State(NamedTuple):
    """For each place in the panels. Lower bounds are (panels, centres, width)."""

    labels: Any
    sizes: Any
    upper: Any
    lower: Any


class _Round(NamedTuple):
    """Vectors over the columns are filled up with zeros to `stride`."""

    n_centres: int
    stride: int
    slack: float
    largest: float
    centre: Any
    scale: Any
    centres: Any
    moves: Any


class Bounds:
    def __init__(self, backend: Backend, rows: Unpacked, n_centres: int) -> None:
        self._backend, self._X, dtype = backend, read_only(rows.X), rows.X.dtype
        self._width = packs.PACK_BYTES // dtype.itemsize
        self._frame = Frame(*(packs.padded(vector, self._width) for vector in rows.frame))
        shape = -(-rows.n_rows // self._width), self._width
        lower = simd.aligned((shape[0], n_centres, self._width), dtype)
        sizes, upper = np.empty((2, *shape), dtype)
        self._state = _State(np.empty(shape, np.int32), sizes, upper, lower)
        self._round: _Round | None = None

    @staticmethod
    def are_worthwhile(n_columns: int, n_centres: int) -> bool:
        """They then also take less room than panels would."""
        return n_centres >= 32 and n_columns >= max(2 * n_centres, 128)

    def nearest(self, centres: Centres) -> HostArray:
        X, state, (sets, sizes), earlier = self._X, self._state, centres, self._round
        count, n_columns, dtype = len(sizes), X.shape[1], X.dtype
        vectors = simd.aligned((count, len(self._frame.centre)), dtype, np.zeros)
        vectors[:, :n_columns] = sets.transpose(0, 2, 1).reshape(-1, n_columns)[:count]
        slack = _ROUNDINGS * math.sqrt(n_columns) * float(np.finfo(dtype).eps)
        moves = np.empty(0, dtype)
        if earlier is not None:
            moves = np.linalg.norm(vectors - earlier.centres, axis=1) * dtype.type(1 + 4 * slack)
        limits = slack, largest_coordinate(dtype)
        now = self._round = _Round(count, vectors.shape[1], *limits, *self._frame, vectors, moves)

        def work(span: tuple[int, int]) -> None:
            room, masks = room_for(vectors, 1), np.empty(count, np.int64)
            _follow(X, now, sets, sizes, least_safe_share(dtype), *span, room, masks, state)

        self._run(work, sets.size)
        labels: HostArray = state.labels.reshape(-1)[: len(X)].copy()
        return labels

    def distances(self) -> HostArray:
        X, now, distances = self._X, self._round, np.empty(len(self._X), self._X.dtype)
        assert now is not None

        def work(span: tuple[int, int]) -> None:
            first, last = span[0] * self._width, min(span[1] * self._width, len(X))
            room = np.empty(now.stride, X.dtype)
            _own_distances(X, now, self._state.labels, first, last, room, distances)

        self._run(work, 32 * now.stride)
        return distances

    def _run(self, work: Any, row_terms: int) -> None:
        n_threads, most = self._backend.n_threads, _TASK_TERMS // (row_terms * self._width)
        run_tasks(work, spans(len(self._state.labels), n_threads, most // 8, most), n_threads)


@kernel
def _follow(
    X: HostArray,
    arrays: _Round,
    sets: HostArray,
    centre_sizes: HostArray,
    safe_share: float,
    start: int,
    stop: int,
    room: HostArray,
    masks: HostArray,
    state: _State,
) -> None:
    now, kept, panel = pointers(arrays), pointers(state), aligned_start(room)
    width, size = simd.lane_count(packs.zeros(X)), Size.SQUARES.value
    for first in range(start * width, stop * width, width):
        labels, sizes = advance(kept.labels, first), advance(kept.sizes, first)
        upper, lower = advance(kept.upper, first), advance(kept.lower, first * now.n_centres)
        own = _State(labels, sizes, upper, lower)
        if len(arrays.moves) and _is_settled(X, first, now, own, panel, pointer(masks)):
            continue
        pack_panel(X, IN_ORDER, first, now.centre, now.scale, size, panel, sizes)
        nearest_in_panel(panel, sizes, sets, centre_sizes, safe_share, labels, upper, lower)
        for centre in range(now.n_centres):
            bounds = advance(lower, centre * width)
            for lane in range(width):
                square = bounds[lane] + sizes[lane]
                bounds[lane] = math.sqrt(square if square > 0 else square - square)
        for lane in range(width):
            upper[lane], lower[labels[lane] * width + lane] = math.sqrt(upper[lane]), np.inf


@helper
def _is_settled(
    X: HostArray, first: int, now: _Round, own: _State, rows: Pointer, masks: Pointer
) -> bool:
    """Bring one panel's labels and bounds up to date, or give up. `rows` is room for its rows."""
    zero, squares = packs.zeros(rows), on_stack(rows)
    width = simd.lane_count(zero)
    n_pairs = width * now.n_centres
    for lane in range(width):
        own.upper[lane] += now.moves[own.labels[lane]]
    for centre in range(now.n_centres):
        bounds = packs.load(own.lower, centre * width, zero) - now.moves[centre]
        simd.store(own.lower, centre * width, bounds)
    doubtful, n_open = _open_pairs(now, own, masks)
    if n_open > _MOST_LOOSE_SHARE * n_pairs:
        return False
    while doubtful:
        lane, doubtful = trailing_zeros(doubtful), doubtful & (doubtful - 1)
        upcoming = first + (trailing_zeros(doubtful) if doubtful else width)
        row = advance(rows, lane * now.stride)
        _frame_row(X, min(first + lane, len(X) - 1), upcoming, now, row)
        squares[lane] = _squared_distance(row, now, own.labels[lane])
        own.upper[lane] = math.sqrt(squares[lane])
    if _open_pairs(now, own, masks)[1] > _MOST_OPEN_SHARE * n_pairs:
        return False
    for centre in range(now.n_centres):
        doubtful = masks[centre]
        while doubtful:
            lane, doubtful = trailing_zeros(doubtful), doubtful & (doubtful - 1)
            square = _squared_distance(advance(rows, lane * now.stride), now, centre)
            if abs(square - squares[lane]) <= now.slack * (square + own.sizes[lane]):
                return False
            own.lower[centre * width + lane] = math.sqrt(square)
            if square < squares[lane]:
                own.lower[own.labels[lane] * width + lane] = own.upper[lane]
                own.lower[centre * width + lane] = np.inf
                own.labels[lane], own.upper[lane], squares[lane] = centre, math.sqrt(square), square
    return True


@inlined
def _open_pairs(now: _Round, own: _State, masks: Pointer) -> tuple[int, int]:
    """Each centre's mask gets the lanes that it might win. Returns all such lanes, and a count."""
    zero, reaches = packs.zeros(own.upper), on_stack(own.upper)
    width, doubtful, count = simd.lane_count(zero), 0, 0
    for lane in range(width):
        square = own.upper[lane] * own.upper[lane]
        reaches[lane] = math.sqrt(square + 2 * now.slack * (square + own.sizes[lane]))
    reach = packs.load(reaches, 0, zero)
    for centre in range(now.n_centres):
        mask = masks[centre] = packs.at_most(packs.load(own.lower, centre * width, zero), reach)
        doubtful |= mask
        while mask:
            mask, count = mask & (mask - 1), count + 1
    return doubtful, count


@inlined
def _frame_row(X: HostArray, row: int, upcoming: int, now: _Round, out: Pointer) -> None:
    n_columns, zero = X.shape[1], packs.narrow_zeros(now.centre)
    for left in range(0, now.stride, simd.lane_count(zero)):
        prefetch(advance(pointer(X), upcoming * n_columns + left))
        cells = packs.load_first(pointer(X), row * n_columns + left, n_columns - left, zero)
        gaps = (zero + cells) - packs.load(now.centre, left, zero)
        framed = gaps * packs.load(now.scale, left, zero)
        simd.store(out, left, simd.smaller(simd.larger(framed, -now.largest), now.largest))


@inlined
def _squared_distance(row: Pointer, now: _Round, centre: int) -> Any:
    sums, other = packs.zeros(row), advance(now.centres, centre * now.stride)
    for left in range(0, now.stride, simd.lane_count(sums)):
        gaps = packs.load(row, left, sums) - packs.load(other, left, sums)
        sums = simd.fma(gaps, gaps, sums)
    spilled, folded = on_stack(row), spread(row, 0)
    simd.store(spilled, 0, sums)
    for at in range(0, simd.lane_count(sums), lane_count(row)):
        folded += load(spilled, at)
    return total(folded)


@kernel
def _own_distances(
    X: HostArray,
    arrays: _Round,
    labels: HostArray,
    start: int,
    stop: int,
    room: HostArray,
    distances: HostArray,
) -> None:
    now = pointers(arrays)
    for row in range(start, stop):
        _frame_row(X, row, row + 1, now, pointer(room))
        distances[row] = _squared_distance(pointer(room), now, pointer(labels)[row])
