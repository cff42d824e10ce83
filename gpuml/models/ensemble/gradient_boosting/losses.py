"""The losses: the targets that each allows, its best constant, and its units.

Targets and weights are scaled by powers of two, which changes no result and lets kernels keep
gradients in float32. Sums are of integers, and so the same wherever the rows lie.
"""

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from gpuml.kernels.trees import boost
from gpuml.kernels.trees.float_keys import from_ranks, to_ranks
from gpuml.models.tree.machines import Machines
from gpuml.runtime.backend import Array, HostArray, namespace_of

REGRESSION_LOSSES = {
    "squared_error": boost.SQUARED,
    "absolute_error": boost.PINBALL,
    "gamma": boost.GAMMA,
    "poisson": boost.POISSON,
    "quantile": boost.PINBALL,
}
_LEAST_SHARE = 10 * np.finfo(np.float64).eps  # of a class that has no weight
_DIGIT_BITS = 16
_OUTLIER_ROOM, _FLOAT32_ROOM = 2.0**12, 2.0**120


class Loss(NamedTuple):
    kind: int
    n_outputs: int = 1
    quantile: float = 0.5
    factor: float = 1.0
    """The absolute error is twice the pinball loss of the median."""

    @property
    def n_classes(self) -> int:
        return {boost.BINOMIAL: 2, boost.MULTINOMIAL: self.n_outputs}.get(self.kind, 0)

    @property
    def link(self) -> str:
        if self.n_classes:
            return "logit" if self.n_outputs == 1 else "softmax"
        return "log" if self.kind in (boost.POISSON, boost.GAMMA) else "identity"


class Units(NamedTuple):
    """What 1 stands for in the kernels."""

    score: float
    weight: float
    gradient: float
    """A further factor on `weight`, where scores cannot be scaled."""
    loss: float
    """Of the mean loss."""


def power_of_two_above(value: float) -> float:
    """The least that is not below it, or 1 for 0."""
    mantissa, exponent = math.frexp(value)
    return math.ldexp(1.0, min(exponent - (mantissa == 0.5), 1023))


def relative_weights(weights: Array | None, machines: Machines) -> tuple[Array | None, float]:
    """The weights in a unit that none is above, and that unit."""
    if weights is None:
        return None, 1.0
    unit = power_of_two_above(max(machines.gather(float(weights.max()))))
    return weights / unit, unit


def range_of(values: Array, machines: Machines) -> tuple[float, float]:
    own = [float(values.min()), float(values.max())] if len(values) else []
    ends = [end for pair in machines.gather(own) for end in pair]
    return min(ends), max(ends)


class Sample:
    """The targets and weights that a fit learns from, on all machines."""

    def __init__(self, targets: Array, weights: Array | None, machines: Machines) -> None:
        """No weight is above 1."""
        self.targets, self.machines, xp = targets, machines, namespace_of(targets)
        self.n_rows = machines.place(len(targets))[1]
        self.one = 2.0 ** (62 - self.n_rows.bit_length())
        if weights is None:
            self.weights = xp.full(len(targets), int(self.one))
        else:
            self.weights = xp.ceil(weights * self.one).astype(np.int64)
        self.total = self._sum(self.weights)
        self.least, self.most = range_of(
            targets if weights is None else targets[weights > 0], machines
        )
        self.spread = power_of_two_above(self.most - self.least)

    def clipped(self, least: float, most: float) -> "Sample":
        other = copy(self)
        other.targets, other.least, other.most = self.targets.clip(least, most), least, most
        other.spread = power_of_two_above(most - least)
        return other

    def weighted(self, values: Array) -> Array:
        """Numbers from -1 to 1, times the weights."""
        return (values * self.weights).astype(np.int64)

    def class_weights(self, n_classes: int) -> HostArray:
        return self.machines.sums_by_group(self.targets.astype(np.int32), self.weights, n_classes)

    def mean(self) -> float:
        above = self._sum(self.weighted((self.targets - self.least) / self.spread))
        return self.least + above / self.total * self.spread

    def quantile(self, share: float) -> float:
        """The least target at which the weight so far reaches this share, by radix selection."""
        keys = to_ranks(namespace_of(self.targets), self.targets) ^ np.int64(-(2**63))
        weights, n_values = self.weights, 2**_DIGIT_BITS
        to_pass, found = min(max(math.ceil(share * self.total), 1), self.total), 0
        for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
            digits = keys >> shift & n_values - 1
            so_far = np.append(0, self.machines.sums_by_group(digits, weights, n_values).cumsum())
            digit = int(np.searchsorted(so_far, to_pass)) - 1
            to_pass, found = to_pass - int(so_far[digit]), found << _DIGIT_BITS | digit
            weights = weights * (digits == digit)  # To select the rows, a GPU would have to wait.
        return float(from_ranks(np, np.array([found - 2**63]), np.dtype(np.float64))[0])

    def _sum(self, integers: Array) -> int:
        return int(sum(self.machines.gather(int(integers.sum()))))


def units_of(loss: Loss, sample: Sample, weight_unit: float) -> Units:
    if loss.kind == boost.POISSON:
        scale = power_of_two_above(sample.most)
        return Units(1.0, weight_unit, scale, scale)
    if loss.link != "identity":
        return Units(1.0, weight_unit, 1.0, 1.0)
    scale = sample.spread
    if loss.kind == boost.SQUARED:
        return Units(scale, weight_unit, 1.0, scale * scale)
    # These losses are chosen for outliers, beside which the other residuals must not vanish.
    if usual := sample.quantile(0.75) - sample.quantile(0.25):
        scale = min(max(power_of_two_above(usual) * _OUTLIER_ROOM, scale / _FLOAT32_ROOM), scale)
    return Units(scale, weight_unit, 1.0, scale * loss.factor)


def check_targets(loss: Loss, targets: Array, machines: Machines) -> None:
    if loss.link != "log":
        return
    least, most = range_of(targets, machines)
    if loss.kind == boost.GAMMA and least <= 0:
        raise ValueError(f"loss='gamma' requires strictly positive y, but y holds {least}.")
    if least < 0 or most == 0:
        raise ValueError(
            "loss='poisson' requires non-negative y and sum(y) > 0, but y runs from "
            f"{least} to {most}."
        )


def baseline_of(loss: Loss, sample: Sample) -> HostArray:
    """The constant scores of the least loss."""
    if loss.n_classes:
        shares = sample.class_weights(loss.n_classes) / sample.total
        logs: HostArray = np.array([math.log(max(share, _LEAST_SHARE)) for share in shares])
        logs -= logs[0] if loss.n_outputs == 1 else logs.mean()
        return logs[-loss.n_outputs :]
    if loss.kind == boost.PINBALL:
        return np.array([sample.quantile(loss.quantile)])
    mean = sample.mean()
    return np.array(
        [math.log(mean or sample.spread * _LEAST_SHARE) if loss.link == "log" else mean]
    )
