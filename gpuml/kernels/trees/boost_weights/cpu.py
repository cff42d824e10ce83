from typing import Any

import numpy as np

from gpuml.kernels._cpu.intrinsics import add_pair, advance, choose, pointer, reinterpret, wide
from gpuml.kernels._cpu.jit import inlined, kernel
from gpuml.kernels.trees.boost_weights import (
    GRADE_BITS,
    LARGEST,
    N_GRADES,
    RESPONSE_RANGE,
    SMALLEST,
)
from gpuml.runtime.backend import Backend, HostArray

_LANES = 4  # Neighbouring rows add to different sums, so that none waits for the one before.


def reweigh(
    backend: Backend,
    weights: HostArray,
    leaves: HostArray,
    labels: HostArray,
    factors: HostArray,
    rescale: bool,
) -> None:
    _reweigh(weights, leaves, labels, factors / weights.max() if rescale else factors)


def trimmed_units(backend: Backend, weights: HostArray, rate: float) -> HostArray:
    units = np.empty(len(weights), np.uint32)
    _trim(weights, 2.0**31 / weights.max(), rate, np.zeros(N_GRADES, np.int64), units)
    return units


def leaf_sums(
    backend: Backend, weights: HostArray, responses: HostArray, leaves: HostArray, n_nodes: int
) -> HostArray:
    sums = np.zeros((n_nodes, _LANES, 2), np.int64)
    _sum_leaves(weights, 2.0**61 / len(weights) / weights.max(), responses, leaves, sums)
    totals: HostArray = sums.sum(axis=1)
    return totals


@kernel
def _sum_leaves(
    weights: HostArray, to_parts: float, responses: HostArray, leaves: HostArray, sums: HostArray
) -> None:
    for row in range(len(weights)):
        parts = weights[row] * to_parts
        product = parts * responses[row] * (1 / RESPONSE_RANGE)
        add_pair(
            advance(pointer(sums), 2 * (leaves[row] * _LANES + (row & _LANES - 1))),
            int(parts),
            int(product),
        )


@kernel
def _reweigh(weights: HostArray, leaves: HostArray, labels: HostArray, factors: HostArray) -> None:
    for row in range(len(weights)):
        product = weights[row] * pointer(factors)[2 * leaves[row] + wide(labels[row])]
        weights[row] = choose(weights[row] > 0, min(max(product, SMALLEST), LARGEST), 0.0)


@inlined
def _grade(parts: int) -> Any:
    """The exponent and the first bits of the mantissa."""
    return (reinterpret(np.float64(parts + 1), np.int64) >> 52 - GRADE_BITS) - (1023 << GRADE_BITS)


@kernel
def _trim(
    weights: HostArray, to_parts: float, rate: float, grade_sums: HostArray, units: HostArray
) -> None:
    for row in range(len(weights)):
        parts = int(weights[row] * to_parts)
        pointer(grade_sums)[_grade(parts)] += parts
    total = kept = first_kept = 0
    for grade in range(N_GRADES):
        total += grade_sums[grade]
    for grade in range(N_GRADES - 1, -1, -1):
        if kept < rate * total or rate >= 1:
            kept, first_kept = kept + grade_sums[grade], grade
    to_units = to_parts * (2.0**30 / (kept + len(weights)))
    for row in range(len(weights)):
        is_kept = (_grade(int(weights[row] * to_parts)) >= first_kept) & (weights[row] > 0)
        units[row] = choose(is_kept, max(int(weights[row] * to_units), 1), 0)
