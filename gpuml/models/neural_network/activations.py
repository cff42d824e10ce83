"""The activations by name, and the first weights that suit them."""

from itertools import pairwise
from typing import Any

import numpy as np

from gpuml.kernels.dense.mlp import GAUSSIAN, IDENTITY, LEAKY, TANH, Activation
from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.runtime.backend import HostArray

DEFAULT_ALPHA_AND_BETA = {
    "identity": (1.0, 1.0),
    "relu": (0.0, 1.0),
    "leaky_relu": (0.01, 1.0),
    "tanh": (1.0, 1.0),
    "logistic": (1.0, 1.0),
    "symmetric_sigmoid": (2 / 3, 1.7159),
    "gaussian": (1.0, 1.0),
}
TARGET_RANGES = {
    "tanh": (-0.95, 0.95),
    "logistic": (0.05, 0.95),
    "symmetric_sigmoid": (-0.95, 0.95),
    "gaussian": (0.05, 1.0),
}
"""For the bounded activations: where targets go when the output layer is activated too."""


def checked_activation(name: Any, alpha: Any, beta: Any) -> tuple[str, float, float]:
    """An activation's name, alpha and beta, checked and with the defaults filled in."""
    default_alpha, default_beta = DEFAULT_ALPHA_AND_BETA[
        params.choice("activation", name, DEFAULT_ALPHA_AND_BETA)
    ]
    return (
        name,
        default_alpha if alpha is None else params.real_number("activation_alpha", alpha, 0),
        default_beta if beta is None else checks.positive("activation_beta", beta),
    )


def activation_of(name: str, alpha: float, beta: float) -> Activation:
    return {
        "identity": IDENTITY,
        "relu": Activation(LEAKY, 0.0),
        "leaky_relu": Activation(LEAKY, alpha),
        "tanh": Activation(TANH, 1.0),
        "logistic": Activation(TANH, 0.5, 0.5, 0.5),
        "symmetric_sigmoid": Activation(TANH, alpha / 2, beta),
        "gaussian": Activation(GAUSSIAN, alpha * alpha, beta),
    }[name]


def initial_weights(
    random: np.random.Generator, sizes: list[int], activation: Activation, method: Any
) -> list[HostArray]:
    """Each layer's (inputs + 1, outputs) matrix, with the biases last."""
    if params.choice("init", method, ("auto", "glorot", "nguyen_widrow")) == "auto":
        method = "nguyen_widrow" if activation.kind == TANH else "glorot"
    layers = []
    for index, (n_in, n_out) in enumerate(pairwise(sizes)):
        layer = random.uniform(-1, 1, (n_in + 1, n_out))
        if method == "glorot" or index == len(sizes) - 2:
            layer *= np.sqrt(6 / (n_in + n_out))
        else:  # Equal lengths, and biases that spread the units' steep parts over the inputs.
            layer *= 0.7 * n_out ** (1 / n_in) / np.linalg.norm(layer[:-1], axis=0)
        layers.append(layer)
    return layers
