"""Standardising, and the step from a model's arrays to those of the network kernels."""

from typing import Any

import numpy as np

from gpuml.kernels.dense.mlp import Inputs, Network, Targets, placed
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray


def scales_for(variances: HostArray, dtype: Any) -> HostArray:
    """Standard deviations, with 1 for a column that is constant or too narrow to divide by."""
    deviations = np.sqrt(variances)
    return np.where(deviations > np.finfo(dtype).tiny, deviations, 1.0)


def inputs_of(backend: Backend, rows: Array, centres: HostArray, scales: HostArray) -> Inputs:
    return Inputs(rows, *(backend.contiguous(array, rows.dtype) for array in (centres, 1 / scales)))


def targets_of(
    backend: Backend, wanted: Array, weights: Array | None, dtype: Any, levels: tuple[float, float]
) -> Targets:
    """From class codes, or from a matrix of values."""
    xp, has_codes = backend.xp, wanted.ndim == 1
    return Targets(
        wanted if has_codes else xp.empty(0, np.int32),
        xp.empty((0, 1), dtype) if has_codes else backend.contiguous(wanted, dtype),
        xp.empty(0, dtype) if weights is None else weights.astype(dtype),
        *levels,
    )


def flat_weights(
    backend: Backend, network: Network, coefs: list[HostArray], biases: list[HostArray], dtype: Any
) -> Array:
    flat = np.zeros(network.offsets[-1], dtype)
    for layer, matrix, bias in zip(network.layers(flat), coefs, biases, strict=True):
        layer[:-1], layer[-1] = matrix, bias
    return placed(backend, flat)


def refuse_too_many_weights(sizes: list[int]) -> None:
    count = sum((sizes[layer] + 1) * sizes[layer + 1] for layer in range(len(sizes) - 1))
    limits.refuse_above(limits.MAX_NETWORK_WEIGHTS, count, "weights")


def log_probabilities(backend: Backend, scores: Array, *, exclusive: bool) -> Array:
    """From a network's scores: a softmax, or else a sigmoid for each column. A lone column of
    exclusive classes is the second of two."""
    xp = backend.xp
    if not exclusive:
        return xp.minimum(scores, 0) - xp.log1p(xp.exp(-xp.abs(scores)))
    if scores.shape[1] == 1:
        return log_probabilities(backend, xp.concatenate([-scores, scores], 1), exclusive=False)
    below = scores - scores.max(axis=1, keepdims=True)
    return below - xp.log(xp.exp(below).sum(axis=1, keepdims=True))


def best_classes(scores: Array) -> Array:
    return (scores[:, 0] > 0).astype(np.int32) if scores.shape[1] == 1 else scores.argmax(axis=1)
