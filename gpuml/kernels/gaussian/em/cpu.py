import math
from collections.abc import Callable

import numpy as np

from gpuml.kernels._cpu import packs, simd
from gpuml.kernels._cpu.intrinsics import advance, pointer, pointers
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.kernels._cpu.ordered_sums import fixed_spans, summed_in_order
from gpuml.kernels._cpu.pack_tiles import TILE
from gpuml.kernels.distance.packing import Panels, Size, Unpacked
from gpuml.kernels.distance.packing.cpu_transpose import (
    IN_ORDER,
    aligned_start,
    on_stack,
    pack_panel,
    room_for,
)
from gpuml.kernels.gaussian.em import Components, Moments, Rows, farthest, negligible_share
from gpuml.kernels.gaussian.em.cpu_density import exponential, log_joints, peak_of
from gpuml.kernels.gaussian.em.cpu_moments import BLOCK, Listing, Source, add_listed, add_shares
from gpuml.kernels.gaussian.em.cpu_posterior import posterior
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks

__all__ = ["SET", "expected_moments", "labelled_moments", "posterior", "shared_moments"]

SET = TILE
_FEWEST_TERMS = 2**24  # that are worth a task of their own
_FEWEST_SUMMED_TERMS = 2**24  # for a task that must also set up sums of its own
_MOST_TERMS = 2**35  # in one task, so that Ctrl-C is heard


def expected_moments(
    backend: Backend, rows: Rows, panels: Panels | Unpacked, components: Components
) -> Moments:
    source, X = Source.of(rows, components.means, components.is_full), rows.X
    values = panels.values.reshape(-1) if isinstance(panels, Panels) else np.empty(0, X.dtype)
    inputs = source, values, *rows.frame, *components, farthest(X.dtype), negligible_share(X.dtype)

    def add_span(span: tuple[int, int], sums: list[HostArray]) -> None:
        shares = np.empty((source.n_components + 1) * BLOCK, X.dtype)
        _add_expected(*inputs, *span, Listing.of(source), room_for(X, 2), shares, Moments(*sums))

    return _summed(backend, source, add_span)


def shared_moments(
    backend: Backend, rows: Rows, shares: HostArray, anchors: HostArray, is_full: bool
) -> Moments:
    source = Source.of(rows, anchors, is_full)

    def add_span(span: tuple[int, int], sums: list[HostArray]) -> None:
        _add_shared(source, read_only(shares), *span, Listing.of(source), Moments(*sums))

    return _summed(backend, source, add_span)


def labelled_moments(
    backend: Backend, rows: Rows, labels: HostArray, anchors: HostArray, is_full: bool
) -> Moments:
    """The rows are sorted by label, so that a task needs sums for only a few components."""
    source = Source.of(rows, anchors, is_full)
    starts, order = np.zeros(len(anchors) + 2, np.int64), np.empty(len(labels), np.int32)
    _sort_by_label(read_only(labels), starts, order)
    terms = source.stride * (source.n_columns + 32 if is_full else 32)
    tasks = fixed_spans(len(labels), max(_FEWEST_TERMS // terms, 16 * BLOCK), _MOST_TERMS // terms)

    def work(span: tuple[int, int]) -> tuple[slice, list[HostArray]]:
        first, last = int(labels[order[span[0]]]), int(labels[order[span[1] - 1]]) + 1
        sums = [np.zeros(shape) for shape in source.sum_shapes(last - first)]
        _add_labelled(source, order, starts, first, last, *span, Listing.of(source), Moments(*sums))
        return slice(first, last), sums

    totals = [np.zeros(shape) for shape in source.sum_shapes(len(anchors))]
    wave = max(backend.memory_budget() // totals[2][0].nbytes, 2)
    for start in range(0, len(tasks), wave):
        for own, sums in run_tasks(work, tasks[start : start + wave], backend.n_threads):
            for total, part in zip(totals[:3], sums, strict=False):
                total[own] += part
    return source.trimmed(totals)


def _summed(
    backend: Backend, source: Source, add_span: Callable[[tuple[int, int], list[HostArray]], None]
) -> Moments:
    shapes, tasks = source.sum_shapes(source.n_components), _block_spans(source)
    if len(tasks) != 1:
        return source.trimmed(summed_in_order(backend, add_span, tasks, shapes))
    sums = [np.zeros(shape) for shape in shapes]
    add_span(tasks[0], sums)
    return source.trimmed(sums)


def _block_spans(source: Source) -> list[tuple[int, int]]:
    height = source.n_columns + 8 if source.is_full else 8
    terms = BLOCK * source.n_components * source.stride * height
    fewest = max(_FEWEST_SUMMED_TERMS // terms, 8 if source.is_full else 2)
    return fixed_spans(-(-len(source.X) // BLOCK), fewest, _MOST_TERMS // terms)


@kernel
def _add_expected(
    arrays: Source,
    values: HostArray,
    centre: HostArray,
    scale: HostArray,
    means: HostArray,
    whiteners: HostArray,
    offsets: HostArray,
    farthest: float,
    negligible: float,
    first_block: int,
    last_block: int,
    listing: Listing,
    room: HostArray,
    share_room: HostArray,
    sums: Moments,
) -> None:
    """Without `values`, it packs the panels."""
    components = Components(pointer(means), pointer(whiteners), pointer(offsets))
    gaps, block_shares, spilled = aligned_start(room), aligned_start(share_room), on_stack(room)
    source, zero = pointers(arrays), packs.zeros(values)
    width, n_components = simd.lane_count(zero), source.n_components
    shape, log_likelihood = (n_components, source.n_columns, source.is_full), 0.0
    for start in range(first_block * BLOCK, last_block * BLOCK, BLOCK):
        stop = min(start + BLOCK, len(arrays.X))
        for first in range(start, stop, width):
            panel = advance(pointer(values), first * source.n_columns)
            if len(values) == 0:
                panel, size = advance(gaps, width * source.n_columns), Size.SQUARES.value
                frame = pointer(centre), pointer(scale)
                pack_panel(arrays.X, IN_ORDER, first, frame[0], frame[1], size, panel, spilled)
            shares = advance(block_shares, first - start)
            log_joints(panel, components, shape, farthest, gaps, shares, BLOCK)
            peak, total = peak_of(shares, BLOCK, n_components)[0], zero
            for at in range(0, n_components * BLOCK, BLOCK):
                share = exponential(packs.load(shares, at, zero) - peak)
                simd.store(shares, at, share)
                total = total + share
            inverse = (zero + 1.0) / total
            for at in range(0, n_components * BLOCK, BLOCK):
                share = packs.load(shares, at, zero) * inverse
                simd.store(shares, at, simd.where(share < negligible, 0.0, share))
            simd.store(spilled, 0, total)
            simd.store(spilled, width, peak)
            for lane in range(min(width, stop - first)):
                log_density = np.float64(spilled[width + lane]) + math.log(spilled[lane])
                log_likelihood += source.weights[first + lane] * log_density
        for component in range(n_components):
            shares = advance(block_shares, component * BLOCK)
            add_shares(source, pointers(listing), shares, start, stop, pointers(sums), component)
    sums.log_likelihood[0] += log_likelihood


@kernel
def _add_shared(
    arrays: Source,
    all_shares: HostArray,
    first_block: int,
    last_block: int,
    listing: Listing,
    sums: Moments,
) -> None:
    source, n_rows = pointers(arrays), len(arrays.X)
    for start in range(first_block * BLOCK, last_block * BLOCK, BLOCK):
        stop = min(start + BLOCK, n_rows)
        for component in range(source.n_components):
            shares = advance(pointer(all_shares), component * n_rows + start)
            add_shares(source, pointers(listing), shares, start, stop, pointers(sums), component)


@kernel
def _sort_by_label(labels: HostArray, starts: HostArray, order: HostArray) -> None:
    """Afterwards the rows with label c are `order[starts[c] : starts[c + 1]]`."""
    cursors = advance(pointer(starts), 1)
    for label in labels:
        cursors[label + 1] += 1
    for label in range(len(starts) - 2):
        cursors[label + 1] += cursors[label]
    for row, label in enumerate(labels):
        pointer(order)[cursors[label]] = row
        cursors[label] += 1


@kernel
def _add_labelled(
    arrays: Source,
    order: HostArray,
    starts: HostArray,
    first_label: int,
    last_label: int,
    first_place: int,
    last_place: int,
    room: Listing,
    sums: Moments,
) -> None:
    source, listing = pointers(arrays), pointers(room)
    for label in range(first_label, last_label):
        stop = min(starts[label + 1], last_place)
        for start in range(max(starts[label], first_place), stop, BLOCK):
            count = 0
            for place in range(start, min(start + BLOCK, stop)):
                row = pointer(order)[place]
                listing.rows[count], listing.weights[count] = row, source.weights[row]
                count += source.weights[row] > 0
            add_listed(source, listing, count, label, pointers(sums), label - first_label, True)
