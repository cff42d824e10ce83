"""The E-step takes a panel, with a row in each lane. The M-step lists the rows that have weight in
a component, and sums over them with a column in each lane."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.gemm import BLOCK_ROWS, add_products, block_products
from gpuml.kernels._cpu.intrinsics import Pointer, advance, on_stack, pointer, pointers, prefetch
from gpuml.kernels._cpu.jit import helper, inlined, kernel, read_only
from gpuml.kernels._cpu.ordered_sums import fixed_spans, summed_in_order
from gpuml.kernels._cpu.simd import Vector
from gpuml.kernels._cpu.simd_math import exp
from gpuml.kernels.distance.packing import PanelCache, Panels, Unpacked
from gpuml.kernels.distance.packing.cpu import PACKING_COST, as_input, pack_panel, panel_scratch
from gpuml.kernels.gaussian.em import (
    Components,
    Moments,
    Posterior,
    Rows,
    largest_distance,
    negligible_responsibility,
)
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_spans, run_tasks

__all__ = ["BLOCK_ROWS", "expected_moments", "labelled_moments", "posterior", "weighted_moments"]

_BATCH = 256  # rows in a list, and so terms in a sum before it passes into float64
_LEAST_COST, _MOST_COST = 2**24, 2**34  # multiply-adds in a task that has sums of its own
_LEAST_EXPONENT = -60.0  # Its exponential is negligible, and far from subnormal.
_ROWS_AHEAD = 16


def posterior(
    backend: Backend, rows: Unpacked, components: Components, best_only: bool
) -> Posterior:
    (n_rows, n_columns), dtype, n_components = rows.X.shape, rows.X.dtype, len(components.means)
    width = simd.WIDE_BYTES // dtype.itemsize
    n_panels, best = -(-n_rows // width), np.empty(n_rows, np.int32)
    inputs = as_input(rows), components, largest_distance(dtype), best_only
    shared = None if best_only else np.empty((n_components + 1, n_panels * width), dtype)

    def work(start: int, stop: int) -> float:
        logs = np.empty((n_components, width), dtype) if shared is None else shared
        return _posterior(*inputs, (start, stop), panel_scratch(rows.X, 2), logs, best)

    cost = width * (2 * components.whiteners.size + 32 * n_components + PACKING_COST * n_columns)
    max_abs = sum(run_spans(work, n_panels, cost, backend.n_threads))
    if shared is None:
        return Posterior(None, None, best, max_abs)
    return Posterior(shared[:-1, :n_rows], shared[-1, :n_rows], best, max_abs)


@kernel
def _posterior(
    rows: Unpacked,
    components: Components,
    largest: float,
    best_only: bool,
    span: tuple[int, int],
    scratch: HostArray,
    logs: HostArray,
    labels: HostArray,
) -> float:
    """`logs` takes the log responsibilities and the log densities, or is one panel's scratch."""
    (n_components, n_columns), zero, max_abs = components.means.shape, simd.wide_zeros(logs), 0.0
    width, stride, panel = simd.lane_count(zero), logs.shape[1], simd.aligned_start(scratch)
    centred, spilled = advance(panel, n_columns * width), on_stack(panel)
    for first in range(span[0] * width, span[1] * width, width):
        count = min(width, len(labels) - first)
        joints = advance(pointer(logs), 0 if best_only else first)
        max_abs += pack_panel(rows, first, panel, spilled)
        _log_joints(panel, components, largest, centred, joints, stride)
        (peak, best), total = _max_and_argmax(joints, stride, n_components), zero
        simd.store(spilled, 0, best)
        for lane in range(count):
            pointer(labels)[first + lane] = np.int32(spilled[lane])
        if best_only:
            continue
        for at in range(0, n_components * stride, stride):
            total += exp(simd.maximum(simd.load(joints, at, zero) - peak, _LEAST_EXPONENT))
        simd.store(spilled, 0, total)
        for lane in range(count):
            spilled[lane] = math.log(spilled[lane])
        log_total = simd.load(spilled, 0, zero)
        simd.store(joints, n_components * stride, peak + log_total)
        for at in range(0, n_components * stride, stride):
            simd.store(joints, at, (simd.load(joints, at, zero) - peak) - log_total)
    return max_abs


@helper
def _log_joints(
    panel: Pointer,
    components: Components,
    largest: float,
    centred: Pointer,
    out: Pointer,
    stride: int,
) -> None:
    """Component c's log joint densities go to `out[c * stride]`. `centred` takes a panel."""
    zero, n_columns = simd.wide_zeros(panel), components.means.shape[1]
    width = simd.lane_count(zero)
    for component in range(len(components.means)):
        mean, squares = pointer(components.means[component]), zero
        whitener = pointer(components.whiteners[component])
        if components.whiteners.ndim > 2:
            for column in range(n_columns):
                at = column * width
                simd.store(centred, at, simd.load(panel, at, zero) - mean[column])
            for first in range(0, n_columns, BLOCK_ROWS):
                depth = min(first + BLOCK_ROWS, n_columns)  # The rest of the triangle is zero.
                block = block_products(zero, depth, advance(whitener, first * n_columns), centred)
                for at in range(BLOCK_ROWS):
                    squares = simd.fma(block[at], block[at], squares)
        else:
            for column in range(n_columns):
                value = (simd.load(panel, column * width, zero) - mean[column]) * whitener[column]
                squares = simd.fma(value, value, squares)
        joint = simd.fma(simd.minimum(squares, largest), -0.5, components.offsets[component])
        simd.store(out, component * stride, joint)


@inlined
def _max_and_argmax(joints: Pointer, stride: int, n_components: int) -> tuple[Vector, Vector]:
    best = simd.wide_zeros(joints)
    peak = simd.load(joints, 0, best)
    for component in range(1, n_components):
        joint = simd.load(joints, component * stride, peak)
        best, peak = simd.where(peak < joint, component, best), simd.maximum(joint, peak)
    return peak, best


class _Source(NamedTuple):
    """What the M-step reads. Vectors over the columns are filled up with zeros to `stride`."""

    n_components: int
    n_columns: int
    stride: int
    is_full: bool
    X: Any
    weights: Any
    centre: Any
    scale: Any
    anchors: Any

    @classmethod
    def of(cls, rows: Rows, anchors: HostArray, is_full: bool) -> "_Source":
        X, width = rows.X, simd.ROW_BYTES // rows.X.itemsize
        vectors = [simd.zero_padded(v.astype(X.dtype), width) for v in (*rows.scaler, anchors)]
        sizes = len(anchors), X.shape[1], len(vectors[0])
        return cls(*sizes, is_full, read_only(X), read_only(rows.weights), *vectors)

    def sum_shapes(self, count: int) -> list[tuple[int, ...]]:
        """Of the arrays of `Moments` while they are summed for `count` components."""
        height = self.n_columns if self.is_full else 1
        return [(count,), (count, self.stride), (count, height, self.stride), (1,)]

    def trimmed(self, sums: list[HostArray]) -> Moments:
        (weights, differences, products, log_likelihood), n = sums, self.n_columns
        products = products[..., :n] if self.is_full else products[:, 0, :n]
        return Moments(weights, differences[:, :n], products, log_likelihood.reshape(()))


class _Batch(NamedTuple):
    """One thread's list of weighted rows."""

    stride: int
    rows: Any
    weights: Any
    roots: Any
    staged: Any
    """(_BATCH, stride): each row's difference from the anchor, times the root of its weight."""

    @classmethod
    def of(cls, source: _Source) -> "_Batch":
        dtype = source.X.dtype
        # One more cache line keeps long rows from meeting in a few cache sets.
        stride = source.stride + (64 // dtype.itemsize if source.stride > 64 else 0)
        shape = min(len(source.X), _BATCH), stride
        staged = simd.aligned(shape, dtype) if source.is_full else np.empty((0, 0), dtype)
        weights, roots = np.empty((2, _BATCH + 1), dtype)
        return cls(stride, np.empty(_BATCH + 1, np.int64), weights, roots, staged)


def expected_moments(
    backend: Backend, rows: Rows, cache: PanelCache, components: Components
) -> Moments:
    source, X = _Source.of(rows, components.means, components.is_full), rows.X
    panels = cache.read()
    values = panels.values.reshape(-1) if isinstance(panels, Panels) else np.empty(0, X.dtype)
    limits = largest_distance(X.dtype), negligible_responsibility(X.dtype)
    inputs = source, as_input(Unpacked(X, rows.scaler)), values, components, limits

    def add_span(span: tuple[int, int], sums: list[HostArray]) -> None:
        scratch = panel_scratch(X, 2), np.empty((source.n_components + 1) * _BATCH, X.dtype)
        _add_expected(*inputs, span, _Batch.of(source), scratch, Moments(*sums))

    return _summed(backend, source, add_span)


def weighted_moments(
    backend: Backend, rows: Rows, responsibilities: HostArray, anchors: HostArray, is_full: bool
) -> Moments:
    source = _Source.of(rows, anchors, is_full)

    def add_span(span: tuple[int, int], sums: list[HostArray]) -> None:
        _add_weighted(source, read_only(responsibilities), span, _Batch.of(source), Moments(*sums))

    return _summed(backend, source, add_span)


def _summed(
    backend: Backend, source: _Source, add_span: Callable[[tuple[int, int], list[HostArray]], None]
) -> Moments:
    height = source.n_columns + 8 if source.is_full else 8
    cost = _BATCH * source.n_components * source.stride * height
    fewest = max(_LEAST_COST // cost, 8 if source.is_full else 2)
    tasks = fixed_spans(-(-len(source.X) // _BATCH), fewest, _MOST_COST // cost)
    shapes = source.sum_shapes(source.n_components)
    return source.trimmed(summed_in_order(backend, add_span, tasks, shapes))


def labelled_moments(
    backend: Backend, rows: Rows, labels: HostArray, anchors: HostArray, is_full: bool
) -> Moments:
    """The rows are sorted by label, so that a task needs sums for only a few components."""
    source = _Source.of(rows, anchors, is_full)
    starts, order = np.zeros(len(anchors) + 2, np.int64), np.empty(len(labels), np.int32)
    _counting_sort(read_only(labels), starts, order)
    cost = source.stride * (source.n_columns + 32 if is_full else 32)
    tasks = fixed_spans(len(labels), max(_LEAST_COST // cost, 16 * _BATCH), _MOST_COST // cost)

    def work(span: tuple[int, int]) -> tuple[slice, list[HostArray]]:
        first, last = int(labels[order[span[0]]]), int(labels[order[span[1] - 1]]) + 1
        sums = [np.zeros(shape) for shape in source.sum_shapes(last - first)]
        _add_labelled(source, order, starts, first, span, _Batch.of(source), Moments(*sums))
        return slice(first, last), sums

    totals = [np.zeros(shape) for shape in source.sum_shapes(len(anchors))]
    wave = max(backend.memory_budget() // totals[2][0].nbytes, 2)
    for start in range(0, len(tasks), wave):
        for own, sums in run_tasks(work, tasks[start : start + wave], backend.n_threads):
            for total, part in zip(totals[:3], sums, strict=False):
                total[own] += part
    return source.trimmed(totals)


@kernel
def _add_expected(
    arrays: _Source,
    rows: Unpacked,
    values: HostArray,
    components: Components,
    limits: tuple[float, float],
    span: tuple[int, int],
    batch: _Batch,
    scratch: tuple[HostArray, HostArray],
    sums: Moments,
) -> None:
    """Without `values`, it packs the panels."""
    centred, responsibilities = simd.aligned_start(scratch[0]), simd.aligned_start(scratch[1])
    source, zero, spilled = pointers(arrays), simd.wide_zeros(values), on_stack(values)
    width, n_components, (largest, negligible) = simd.lane_count(zero), source.n_components, limits
    log_likelihood = 0.0
    for start in range(span[0] * _BATCH, span[1] * _BATCH, _BATCH):
        stop = min(start + _BATCH, len(arrays.X))
        for first in range(start, stop, width):
            panel = advance(pointer(values), first * source.n_columns)
            if len(values) == 0:
                panel = advance(centred, width * source.n_columns)
                pack_panel(rows, first, panel, spilled)
            own = advance(responsibilities, first - start)
            _log_joints(panel, components, largest, centred, own, _BATCH)
            peak, total = _max_and_argmax(own, _BATCH, n_components)[0], zero
            for at in range(0, n_components * _BATCH, _BATCH):
                density = exp(simd.maximum(simd.load(own, at, zero) - peak, _LEAST_EXPONENT))
                simd.store(own, at, density)
                total += density
            inverse = 1.0 / total
            for at in range(0, n_components * _BATCH, _BATCH):
                value = simd.load(own, at, zero) * inverse
                simd.store(own, at, simd.where(value < negligible, 0.0, value))
            simd.store(spilled, 0, total)
            simd.store(spilled, width, peak)
            for lane in range(min(width, stop - first)):
                log_density = np.float64(spilled[width + lane]) + math.log(spilled[lane])
                log_likelihood += source.weights[first + lane] * log_density
        for component in range(n_components):
            own = advance(responsibilities, component * _BATCH)
            _add_range(source, pointers(batch), own, start, stop, pointers(sums), component)
    sums.log_likelihood[0] += log_likelihood


@kernel
def _add_weighted(
    arrays: _Source,
    responsibilities: HostArray,
    span: tuple[int, int],
    batch: _Batch,
    sums: Moments,
) -> None:
    source = pointers(arrays)
    for start in range(span[0] * _BATCH, span[1] * _BATCH, _BATCH):
        stop = min(start + _BATCH, len(arrays.X))
        for component in range(source.n_components):
            own = advance(pointer(responsibilities[component]), start)
            _add_range(source, pointers(batch), own, start, stop, pointers(sums), component)


@kernel
def _counting_sort(labels: HostArray, starts: HostArray, order: HostArray) -> None:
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
    arrays: _Source,
    order: HostArray,
    starts: HostArray,
    first_label: int,
    span: tuple[int, int],
    batch_arrays: _Batch,
    sums: Moments,
) -> None:
    source, batch = pointers(arrays), pointers(batch_arrays)
    for label in range(first_label, first_label + len(sums.weights)):
        stop = min(starts[label + 1], span[1])
        for start in range(max(starts[label], span[0]), stop, _BATCH):
            count = 0
            for place in range(start, min(start + _BATCH, stop)):
                row = pointer(order)[place]
                batch.rows[count], batch.weights[count] = row, source.weights[row]
                count += source.weights[row] > 0
            _add_batch(source, batch, count, label, pointers(sums), label - first_label, True)


@inlined
def _add_range(
    source: _Source, batch: _Batch, factors: Pointer, start: int, stop: int, sums: Moments, to: int
) -> None:
    """Add up to _BATCH rows to component `to`, weighted by `factors[row - start]`."""
    count = 0
    for row in range(start, stop):
        weight = factors[row - start] * source.weights[row]
        batch.rows[count], batch.weights[count] = row, weight
        count += weight > 0
    if count:
        _add_batch(source, batch, count, to, sums, to, False)


@helper
def _add_batch(
    source: _Source, batch: _Batch, count: int, anchor: int, sums: Moments, to: int, fetches: bool
) -> None:
    """Add the listed rows, about the anchor of this index, to the sums at `to`."""
    n_columns, stride, zero = source.n_columns, source.stride, simd.row_zeros(source.X)
    width, total = simd.lane_count(zero), 0.0
    for at in range(count):
        total += batch.weights[at]
    for at in range(count if source.is_full else 0):
        batch.roots[at] = math.sqrt(batch.weights[at])
    sums.weights[to] += total
    for left in range(0, n_columns, width):
        centre, scale = simd.load(source.centre, left, zero), simd.load(source.scale, left, zero)
        minus_anchor = zero - simd.load(source.anchors, anchor * stride + left, zero)
        differences = squares = zero
        for at in range(count):
            if fetches:
                ahead = batch.rows[min(at + _ROWS_AHEAD, count - 1)] * n_columns + left
                prefetch(advance(source.X, ahead))
                prefetch(advance(source.X, ahead + width - 1))
            cell = batch.rows[at] * n_columns + left
            values = simd.load_masked(source.X, cell, n_columns - left, zero)
            difference = simd.fma(values - centre, scale, minus_anchor)
            weighted = difference * batch.weights[at]
            differences += weighted
            if source.is_full:
                simd.store(batch.staged, at * batch.stride + left, difference * batch.roots[at])
            else:
                squares = simd.fma(weighted, difference, squares)
        simd.accumulate(sums.differences, to * stride + left, differences)
        if not source.is_full:
            simd.accumulate(sums.products, to * stride + left, squares)
    for left in range(0, n_columns if source.is_full else 0, width):
        staged, step, height = advance(batch.staged, left), batch.stride, n_columns - left
        out, n = advance(sums.products, (to * n_columns + left) * stride + left), min(width, height)
        add_products(height, n, count, staged, 1, step, staged, step, out, stride, True)
