"""Stochastic descent on the hinge loss, one row at a time, and the scores that it learns."""

import numpy as np

from gpuml.runtime.backend import Array, Backend, HostArray


def descend(
    backend: Backend,
    rows: Array,
    signs: Array,
    centres: Array,
    scale: float,
    state: Array,
    picks: HostArray,
    rates: HostArray,
    alpha: float,
) -> None:
    """Take one step for each of `picks`, which are row numbers, at the matching rate.

    `state` is float64 (2, columns + 1): the weights with the bias last, and their sum over all
    steps. With x as the C-ordered row, centred, times `scale` and followed by a 1, a step shrinks
    the weights by 1 - rate * alpha, and adds rate * sign * x if sign * weights . x was at most 1.
    `signs` and `centres` are float64. The bodies agree to rounding.
    """
    steps = backend.contiguous(picks, np.int64), backend.contiguous(rates, np.float64)
    backend.body(__name__).descend(backend, rows, signs, centres, scale, state, *steps, alpha)


def linear_scores(backend: Backend, rows: Array, weights: Array, shift: float) -> Array:
    """Each row . weights + shift. Both `weights` and the sums are float64, so that an offset in
    the columns costs no accuracy. A row with NaN or infinity has no finite score."""
    if weights.shape != rows.shape[1:]:
        raise ValueError(f"There are {weights.size} weights for {rows.shape[1]} columns.")
    return backend.body(__name__).linear_scores(backend, rows, weights, shift)
