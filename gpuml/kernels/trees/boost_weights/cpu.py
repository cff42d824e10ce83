from typing import Any

import numpy as np

from gpuml.kernels._cpu.intrinsics import add_pair, advance, choose, pointer, reinterpret, wide
from gpuml.kernels._cpu.jit import inlined, kernel
from gpuml.kernels.trees.boost_weights import (
    LARGEST,
    MANTISSA_BITS,
    N_WEIGHT_BINS,
    RESPONSE_RANGE,
    SMALLEST,
)
from gpuml.runtime.backend import Backend, HostArray

_N_ACCUMULATORS = 4  # Neighbouring rows add to different sums, so that none waits for another.


def reweight(
    backend: Backend,
    weights: HostArray,
    leaves: HostArray,
    labels: HostArray,
    factors: HostArray,
    rescale: bool,
) -> None:
    _reweight(weights, leaves, labels, factors / weights.max() if rescale else factors)


def trimmed_units(backend: Backend, weights: HostArray, rate: float) -> HostArray:
    units = np.empty(len(weights), np.uint32)
    _trim(weights, 2.0**31 / weights.max(), rate, np.zeros(N_WEIGHT_BINS, np.int64), units)
    return units


def leaf_sums(
    backend: Backend, weights: HostArray, responses: HostArray, leaves: HostArray, n_nodes: int
) -> HostArray:
    sums = np.zeros((n_nodes, _N_ACCUMULATORS, 2), np.int64)
    _sum_leaves(weights, 2.0**61 / len(weights) / weights.max(), responses, leaves, sums)
    totals: HostArray = sums.sum(axis=1)
    return totals


@kernel
def _sum_leaves(
    weights: HostArray, to_fixed: float, responses: HostArray, leaves: HostArray, sums: HostArray
) -> None:
    for row in range(len(weights)):
        fixed = weights[row] * to_fixed
        product = fixed * responses[row] * (1 / RESPONSE_RANGE)
        cell = leaves[row] * _N_ACCUMULATORS + (row & _N_ACCUMULATORS - 1)
        add_pair(advance(pointer(sums), 2 * cell), int(fixed), int(product))


@kernel
def _reweight(weights: HostArray, leaves: HostArray, labels: HostArray, factors: HostArray) -> None:
    for row in range(len(weights)):
        product = weights[row] * pointer(factors)[2 * leaves[row] + wide(labels[row])]
        weights[row] = choose(weights[row] > 0, min(max(product, SMALLEST), LARGEST), 0.0)


@inlined
def _weight_bin(fixed: int) -> Any:
    """The exponent and the first bits of the mantissa."""
    return (reinterpret(np.float64(fixed + 1), np.int64) >> 52 - MANTISSA_BITS) - (
        1023 << MANTISSA_BITS
    )


@kernel
def _trim(
    weights: HostArray, to_fixed: float, rate: float, bin_sums: HostArray, units: HostArray
) -> None:
    for row in range(len(weights)):
        fixed = int(weights[row] * to_fixed)
        pointer(bin_sums)[_weight_bin(fixed)] += fixed
    total = kept = first_kept = 0
    for weight_bin in range(N_WEIGHT_BINS):
        total += bin_sums[weight_bin]
    for weight_bin in range(N_WEIGHT_BINS - 1, -1, -1):
        if kept < rate * total or rate >= 1:
            kept, first_kept = kept + bin_sums[weight_bin], weight_bin
    to_units = to_fixed * (2.0**30 / (kept + len(weights)))
    for row in range(len(weights)):
        is_kept = (_weight_bin(int(weights[row] * to_fixed)) >= first_kept) & (weights[row] > 0)
        units[row] = choose(is_kept, max(int(weights[row] * to_units), 1), 0)
