"""The weights that OpenCV's networks start from, so that training takes the same path."""

from itertools import pairwise

import numpy as np

from gpuml.opencv.seeds import fixed_draws
from gpuml.runtime.backend import HostArray


def first_layers(sizes: list[int]) -> list[HostArray]:
    """Each layer's (inputs + 1, outputs) matrix, with the biases last."""
    ends = np.cumsum([2 * (n_in + 1) * n_out for n_in, n_out in pairwise(sizes)])
    draws, layers = np.split(fixed_draws(int(ends[-1])).astype(float), ends), []
    for index, (n_in, n_out) in enumerate(pairwise(sizes)):
        high, low = draws[index].reshape(n_out, -1, 2).T
        layer = (high * 2**32 + low) * 2.0**-63 - 1
        if index < len(sizes) - 2:
            reach = 0.7 * n_in ** (1 / (n_out - 1)) if n_out > 2 else 1
            layer /= np.abs(layer[:-1]).sum(axis=0)
            layer[-1] *= reach * (2 * np.arange(n_out) / n_out - 1)
        layers.append(layer)
    return layers
