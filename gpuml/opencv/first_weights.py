"""The weights that OpenCV's networks start from, so that training takes the same path."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gpuml.backend import HostArray

_MULTIPLIER, _LOW_BITS = 4164903690, 2**32 - 1


def first_layers(sizes: list[int]) -> list[HostArray]:
    """Each layer's (inputs + 1, outputs) matrix, with the biases last."""
    draws, layers = _uniform_draws(), []
    for index, (n_in, n_out) in enumerate(pairwise(sizes)):
        layer = np.fromiter(draws, np.float64, (n_in + 1) * n_out).reshape(n_out, -1).T * 2 - 1
        if index < len(sizes) - 2:
            reach = 0.7 * n_in ** (1 / (n_out - 1)) if n_out > 2 else 1
            layer /= np.abs(layer[:-1]).sum(axis=0)
            layer[-1] *= reach * (2 * np.arange(n_out) / n_out - 1)
        layers.append(layer)
    return layers


def _uniform_draws() -> Iterator[float]:
    """Multiply-with-carry, from a state of all ones. Two steps make a number in [0, 1)."""
    state = 2**64 - 1
    while True:
        first = (state & _LOW_BITS) * _MULTIPLIER + (state >> 32)
        state = (first & _LOW_BITS) * _MULTIPLIER + (first >> 32)
        yield ((first & _LOW_BITS) << 32 | state & _LOW_BITS) * 2.0**-64
