"""Activations and losses. Twin: units.cuh."""

from gpuml.kernels._cpu.intrinsics import Pointer
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels._cpu.simd import (
    Lanes,
    fma,
    lane_count,
    larger,
    load,
    magnitude,
    spread,
    store,
    where,
)
from gpuml.kernels._cpu.simd_math import exp, log1p, tanh
from gpuml.kernels.dense.mlp import (
    GAUSSIAN,
    LEAKY,
    LOGISTIC,
    SOFTMAX,
    Activation,
    Network,
)


@inlined
def _activated(activation: Activation, z: Lanes) -> Lanes:
    if activation.kind == LEAKY:
        return where(z > 0, z, z * activation.rate)
    if activation.kind == GAUSSIAN:
        return exp(z * z * -activation.rate) * activation.height
    return fma(tanh(z * activation.rate), activation.height, activation.shift)


@inlined
def times_slope(activation: Activation, error: Lanes, z: Lanes, value: Lanes) -> Lanes:
    if activation.kind == LEAKY:
        return where(value > 0, error, error * activation.rate)
    if activation.kind == GAUSSIAN:
        return error * z * value * (-2 * activation.rate)
    unit = (value - activation.shift) * (1 / activation.height)
    return error * (1 - unit * unit) * (activation.rate * activation.height)


@helper
def activate(activation: Activation, sums: Pointer, values: Pointer, count: int) -> None:
    for at in range(0, count, lane_count(sums)):
        store(values, at, _activated(activation, load(sums, at)))


@helper
def loss_and_errors(network: Network, z: Pointer, wanted: Pointer, weight: Lanes) -> Lanes:
    """Each lane is a row, and each vector an output. `z` is replaced by the errors."""
    outputs = range(0, network.sizes[-1] * lane_count(z), lane_count(z))
    loss = spread(z, 0.0)
    if network.loss == SOFTMAX:
        highest, mass = load(z, 0), spread(z, 0.0)
        for at in outputs:
            highest = larger(highest, load(z, at))
        for at in outputs:
            below = load(z, at) - highest
            share = exp(below)
            loss, mass = loss - load(wanted, at) * below, mass + share
            store(z, at, share)
        inverse = 1 / mass
        for at in outputs:
            store(z, at, (load(z, at) * inverse - load(wanted, at)) * weight)
        return (loss + log1p(mass - 1)) * weight
    for at in outputs:
        score, target = load(z, at), load(wanted, at)
        if network.loss == LOGISTIC:
            odds = exp(0 - magnitude(score))
            loss += log1p(odds) + (larger(score, 0) - target * score)
            error = where(score > 0, 1, odds) / (1 + odds) - target
        else:
            value = _activated(network.output, score)
            loss += (value - target) * (value - target) * 0.5
            error = times_slope(network.output, value - target, score, value)
        store(z, at, error * weight)
    return loss * weight
