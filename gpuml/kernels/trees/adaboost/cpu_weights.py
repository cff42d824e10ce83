"""The rows' weights from round to round."""

from typing import Any

import numpy as np

from gpuml.kernels._cpu.intrinsics import choose, pointer, reinterpret, wide
from gpuml.kernels._cpu.jit import inlined, kernel
from gpuml.kernels.trees.adaboost import (
    LARGEST,
    MANTISSA_BITS,
    N_WEIGHT_BINS,
    SMALLEST,
)
from gpuml.runtime.backend import HostArray


def trimmed_units(weights: HostArray, rate: float) -> HostArray:
    """uint32 weights for the grower, with 0 for the lightest rows that `rate` leaves out."""
    units = np.empty(len(weights), np.uint32)
    _trim(weights, 2.0**31 / weights.max(), rate, np.zeros(N_WEIGHT_BINS, np.int64), units)
    return units


@kernel
def reweight(weights: HostArray, leaves: HostArray, labels: HostArray, factors: HostArray) -> None:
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
