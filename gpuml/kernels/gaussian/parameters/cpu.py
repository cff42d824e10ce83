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
    differences: HostArray,
    products: HostArray,
    anchors: HostArray,
    least: float,
    found: Estimates,
) -> None:
    shape = len(differences), -1, differences.shape[1]
    outputs = found.weights, found.means, found.covariances.reshape(shape)
    found.total_weight[0] = _estimate(
        weights, differences, products.reshape(shape), anchors, least, *outputs
    )


@kernel
def _estimate(
    weights: HostArray,
    differences: HostArray,
    products: HostArray,
    anchors: HostArray,
    least: float,
    priors: HostArray,
    means: HostArray,
    covariances: HostArray,
) -> float:
    (count, height, n), total = products.shape, 0.0
    for weight in weights:
        total += weight
    for at in range(count):
        priors[at] = (weights[at] + least) / (total + count * least)
        inverse, shifts = 1 / max(weights[at], _TINY), means[at]
        for i in range(n):
            shifts[i] = differences[at, i] * inverse
        for i in range(height):
            for j in range(i + 1 if height > 1 else n):
                own = products[at, i, j] * inverse - shifts[i if height > 1 else j] * shifts[j]
                covariances[at, i, j] = own
                if height > 1:
                    covariances[at, j, i] = own
        for i in range(n):
            shifts[i] += anchors[at, i]
    return total


def pack_gaussians(
    backend: Backend,
    weights: HostArray,
    means: HostArray,
    whiteners: HostArray,
    largest: float,
    log_factor: float,
    out: tuple[HostArray, HostArray, HostArray],
) -> None:
    (anchors, packed, offsets), n = out, means.shape[1]
    given = (
        read_only(weights),
        read_only(means),
        read_only(whiteners).reshape(len(whiteners), -1, n),
    )
    packed = packed if whiteners.ndim == 3 else packed[:, None, None]
    _pack_gaussians(*given, largest, log_factor, anchors, packed, offsets)


@kernel
def _pack_gaussians(
    weights: HostArray,
    means: HostArray,
    whiteners: HostArray,
    largest: float,
    log_factor: float,
    anchors: HostArray,
    packed: HostArray,
    offsets: HostArray,
) -> None:
    count, n_groups, height, size = packed.shape
    for at in range(count):
        own, log_root = whiteners[at % len(whiteners)], 0.0
        for i in range(means.shape[1]):
            anchors[at, i] = min(max(means[at, i], -largest), largest)
            log_root += math.log(own[i % height, i])
        offsets[at] = math.log(weights[at]) + log_root + log_factor
        for group in range(n_groups):
            for i in range(height):
                for lane in range(size):
                    j = group * size + lane
                    packed[at, group, i, lane] = own[i, j] if j < means.shape[1] else 0
