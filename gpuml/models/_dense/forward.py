"""From a model's arrays to the outputs of the dense kernels, and from those to probabilities."""

from itertools import pairwise
from typing import Any

import numpy as np

from gpuml.kernels.dense.mlp import Network, placed
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray


def kernel_scaling(
    backend: Backend, centres: HostArray, scales: HostArray, dtype: Any
) -> tuple[Array, Array]:
    """The centres and factors that the kernels take."""
    return backend.contiguous(centres, dtype), backend.contiguous(1 / scales, dtype)


def flat_weights(
    backend: Backend, network: Network, coefs: list[HostArray], biases: list[HostArray], dtype: Any
) -> Array:
    flat = np.zeros(network.offsets[-1], dtype)
    for layer, matrix, bias in zip(network.layers(flat), coefs, biases, strict=True):
        layer[:-1], layer[-1] = matrix, bias
    return placed(backend, flat)


def weight_count(sizes: list[int]) -> int:
    return sum((n_in + 1) * n_out for n_in, n_out in pairwise(sizes))


def refuse_too_many_weights(sizes: list[int]) -> None:
    limits.refuse_above(limits.MAX_NETWORK_WEIGHTS, weight_count(sizes), "weights")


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
