"""Twin: parameters.cu. Diagonals pass as matrices of one row."""

import math

import numpy as np

from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.kernels.gaussian.parameters import Estimates
from gpuml.runtime.backend import Backend, HostArray

_TINY = float(np.finfo(float).tiny)


def estimate(
    backend: Backend,
    weights: HostArray,
    gaps: HostArray,
    products: HostArray,
    anchors: HostArray,
    least: float,
    found: Estimates,
) -> None:
    shape = len(gaps), -1, gaps.shape[1]
    outputs = found.shares, found.means, found.covariances.reshape(shape)
    found.mass[0] = _estimate(weights, gaps, products.reshape(shape), anchors, least, *outputs)


@kernel
def _estimate(
    weights: HostArray,
    gaps: HostArray,
    products: HostArray,
    anchors: HostArray,
    least: float,
    shares: HostArray,
    means: HostArray,
    covariances: HostArray,
) -> float:
    (count, height, n), mass = products.shape, 0.0
    for weight in weights:
        mass += weight
    for at in range(count):
        shares[at] = (weights[at] + least) / (mass + count * least)
        inverse, shifts = 1 / max(weights[at], _TINY), means[at]
        for i in range(n):
            shifts[i] = gaps[at, i] * inverse
        for i in range(height):
            for j in range(i + 1 if height > 1 else n):
                own = products[at, i, j] * inverse - shifts[i if height > 1 else j] * shifts[j]
                covariances[at, i, j] = own
                if height > 1:
                    covariances[at, j, i] = own
        for i in range(n):
            shifts[i] += anchors[at, i]
    return mass


def lay_out(
    backend: Backend,
    weights: HostArray,
    means: HostArray,
    whiteners: HostArray,
    largest: float,
    log_factor: float,
    laid: tuple[HostArray, HostArray, HostArray],
) -> None:
    (anchors, sets, offsets), n = laid, means.shape[1]
    given = (
        read_only(weights),
        read_only(means),
        read_only(whiteners).reshape(len(whiteners), -1, n),
    )
    sets = sets if whiteners.ndim == 3 else sets[:, None, None]
    _lay_out(*given, largest, log_factor, anchors, sets, offsets)


@kernel
def _lay_out(
    weights: HostArray,
    means: HostArray,
    whiteners: HostArray,
    largest: float,
    log_factor: float,
    anchors: HostArray,
    sets: HostArray,
    offsets: HostArray,
) -> None:
    count, n_sets, height, size = sets.shape
    for at in range(count):
        own, log_root = whiteners[at % len(whiteners)], 0.0
        for i in range(means.shape[1]):
            anchors[at, i] = min(max(means[at, i], -largest), largest)
            log_root += math.log(own[i % height, i])
        offsets[at] = math.log(weights[at]) + log_root + log_factor
        for strip in range(n_sets):
            for i in range(height):
                for lane in range(size):
                    j = strip * size + lane
                    sets[at, strip, i, lane] = own[i, j] if j < means.shape[1] else 0
