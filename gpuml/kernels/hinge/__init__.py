"""Stochastic descent on the hinge loss, one row at a time."""

import numpy as np

from gpuml.backend import Array, Backend, HostArray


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
