"""All components share a patch's mask, so each takes one lane of the same factorisation."""

import math
from typing import Any

import numpy as np

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.intrinsics import Pointer, advance, on_stack, pointer
from gpuml.kernels._cpu.jit import helper, inlined, kernel, read_only
from gpuml.kernels._cpu.simd import Vector
from gpuml.kernels.image.conditional import N_COMPONENTS, SIZE, Expectations, PatchPrior
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_spans

_LANES = simd.VECTOR_BYTES // 4
_N_GROUPS = N_COMPONENTS // _LANES
_ROW = (SIZE + 1) * _LANES  # One more, so that rows fall into different sets of the cache.
_PATCH_COST = 2**19
_LEAST_PIVOT = 1e-6


def expectations(backend: Backend, known: HostArray, prior: PatchPrior, out: Expectations) -> None:
    n_planes = out.patches.shape[1]
    grouped = simd.aligned((_N_GROUPS, SIZE, SIZE, _LANES), np.float32)
    grouped[...] = prior.precisions.reshape(_N_GROUPS, _LANES, SIZE, SIZE).transpose(0, 2, 3, 1)
    inputs = read_only(known), grouped, read_only(prior.offsets), prior.floor

    def work(start: int, stop: int) -> None:
        factor = simd.aligned_zeros((SIZE + n_planes + 3, _ROW), np.float32)
        means = simd.aligned((_N_GROUPS, n_planes, SIZE * _LANES), np.float32)
        centred = np.empty((n_planes, SIZE), np.float32)
        _expectations(*inputs, (start, stop), (factor, means, centred), out)

    run_spans(work, len(known), _PATCH_COST, backend.n_threads)


@kernel
def _expectations(
    known: HostArray,
    precisions: HostArray,
    offsets: HostArray,
    floor: float,
    span: tuple[int, int],
    scratch: Any,
    out: Expectations,
) -> None:
    factor, means, centred = scratch
    n_planes, order = len(centred), on_stack(np.int64)
    distances, log_dets = on_stack(np.float32), on_stack(np.float32)
    for patch in range(span[0], span[1]):
        n_missing, n_known, pixels = 0, 0, out.patches[patch]
        for pixel in range(SIZE):
            if known[patch, pixel]:
                n_known += 1
                order[SIZE - n_known] = pixel
            else:
                order[n_missing] = pixel
                n_missing += 1
        for plane in range(n_planes):
            for i in range(n_missing, SIZE):
                centred[plane, i] = pixels[plane, order[i]] - pixels[plane, order[SIZE - 1]]
        for group in range(_N_GROUPS):
            sizes, lanes = (n_missing, n_planes), group * _LANES
            distance = _gather(pointer(precisions[group]), order, sizes, pointer(centred), factor)
            _factorise(pointer(factor), sizes, advance(log_dets, lanes))
            explained = _solve(pointer(factor), sizes, pointer(means[group]))
            simd.store(distances, lanes, simd.maximum(distance - explained, 0) / n_known + floor)
        weights, peak, total, spread = out.responsibilities[patch], -np.inf, 0.0, 0.0
        for c in range(N_COMPONENTS):
            fit = (n_known - 1) * math.log(distances[c])
            weights[c] = offsets[patch, c] - (log_dets[c] + fit) / 2
            peak = max(peak, weights[c])
        for c in range(N_COMPONENTS):
            weights[c] = math.exp(np.float32(max(weights[c] - peak, -40)))
            total += weights[c]
        for c in range(N_COMPONENTS):
            weights[c] /= total
            spread += weights[c] * distances[c]
        out.spreads[patch] = spread
        for plane in range(n_planes):
            for i in range(n_missing):
                mean = _zeros(distances)
                for group in range(_N_GROUPS):
                    own = simd.load(pointer(means[group, plane]), i * _LANES)
                    mean = simd.fma(own, simd.load(pointer(weights), group * _LANES), mean)
                pixels[plane, order[i]] = pixels[plane, order[SIZE - 1]] - simd.reduce_sum(mean)


@inlined
def _zeros(base: Pointer) -> Vector:
    return simd.broadcast(base, np.float32(0))


@helper
def _gather(
    precision: Pointer, order: Pointer, sizes: Any, centred: Pointer, factor: HostArray
) -> Vector:
    """The lower triangle of P[M, M], and under it a row P[M, K] x for each plane. Returns
    x P[K, K] x for the first plane."""
    (n_missing, n_planes), half = sizes, _zeros(precision)
    for i in range(n_missing):
        source, target = advance(precision, order[i] * SIZE * _LANES), pointer(factor[i])
        for j in range(i + 1):
            simd.store(target, j * _LANES, simd.load(source, order[j] * _LANES))
        for plane in range(n_planes):
            product = _dot(source, order, advance(centred, plane * SIZE), n_missing, SIZE)
            simd.store(pointer(factor[n_missing + plane]), i * _LANES, product)
    for i in range(n_missing, SIZE):
        source = advance(precision, order[i] * SIZE * _LANES)
        own = simd.load(source, order[i] * _LANES) * (centred[i] / 2)
        half = simd.fma(own + _dot(source, order, centred, n_missing, i), centred[i], half)
    return half + half


@inlined
def _dot(row: Pointer, order: Pointer, values: Pointer, start: int, stop: int) -> Vector:
    even = odd = _zeros(row)
    for j in range(start, stop - 1, 2):
        even = simd.fma(simd.load(row, order[j] * _LANES), values[j], even)
        odd = simd.fma(simd.load(row, order[j + 1] * _LANES), values[j + 1], odd)
    if (stop - start) & 1:
        even = simd.fma(simd.load(row, order[stop - 1] * _LANES), values[stop - 1], even)
    return even + odd


@helper
def _factorise(factor: Pointer, sizes: Any, log_dets: Pointer) -> None:
    """Cholesky in place, a column at a time and four rows at once, which also solves the rows
    below forwards. The diagonal keeps its reciprocals."""
    n_missing, n_rows = sizes[0], sizes[0] + sizes[1]
    products, latest = on_stack(np.float64), on_stack(np.float32)
    for lane in range(_LANES):
        products[lane] = 1
    for j in range(n_missing):
        own, at, scale = advance(factor, j * _ROW), j * _LANES, _zeros(factor)
        for i in range(j, n_rows, 4):
            rows = advance(factor, i * _ROW)
            a = b = c = d = _zeros(factor)
            for k in range(0, at, _LANES):
                times = simd.load(own, k)
                a = simd.fma(simd.load(rows, k), times, a)
                b = simd.fma(simd.load(rows, k + _ROW), times, b)
                c = simd.fma(simd.load(rows, k + 2 * _ROW), times, c)
                d = simd.fma(simd.load(rows, k + 3 * _ROW), times, d)
            if i == j:
                scale = 1 / simd.sqrt(simd.maximum(simd.load(own, at) - a, _LEAST_PIVOT))
            for below, total in enumerate((a, b, c, d)):
                if i + below < n_rows:
                    place = at + below * _ROW
                    simd.store(rows, place, (simd.load(rows, place) - total) * scale)
        simd.store(own, at, scale)
        simd.store(latest, 0, scale)
        for lane in range(_LANES):
            products[lane] *= latest[lane]
    for lane in range(_LANES):
        log_dets[lane] = -2 * math.log(products[lane])


@helper
def _solve(factor: Pointer, sizes: Any, means: Pointer) -> Vector:
    """Back substitution, to the negated means. Returns the first plane's squared length before."""
    (n_missing, n_planes), squares = sizes, _zeros(factor)
    for plane in range(n_planes):
        rest = advance(factor, (n_missing + plane) * _ROW)
        for j in range(n_missing if plane == 0 else 0):
            squares = simd.fma(simd.load(rest, j * _LANES), simd.load(rest, j * _LANES), squares)
        for j in range(n_missing - 1, -1, -1):
            row, at = advance(factor, j * _ROW), j * _LANES
            value = simd.load(rest, at) * simd.load(row, at)
            simd.store(means, plane * SIZE * _LANES + at, value)
            for k in range(0, at, _LANES):
                simd.store(rest, k, simd.load(rest, k) - simd.load(row, k) * value)
    return squares
