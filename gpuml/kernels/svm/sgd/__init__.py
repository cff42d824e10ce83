"""Stochastic descent on the hinge loss, one row at a time."""

from gpuml.runtime.backend import Array, Backend

_CELLS_IN_A_CALL = 2**26  # so that Ctrl-C is answered, and no launch runs for long


def descend(
    backend: Backend,
    rows: Array,
    signs: Array,
    centres: Array,
    scale: float,
    state: Array,
    picks: Array,
    rates: Array,
    alpha: float,
) -> None:
    """Take one step for each of `picks`, which are int32 row numbers, at the matching rate.

    `state` is float64 (2, columns + 1): the weights with the bias last, and their sum over all
    steps. With x as the C-ordered row, centred, times `scale` and followed by a 1, a step shrinks
    the weights by 1 - rate * alpha, and adds rate * sign * x if sign * weights . x was at most 1.
    The other arrays are float64. The bodies agree to rounding.
    """
    body, count = backend.body(__name__), max(1, _CELLS_IN_A_CALL // rows.shape[1])
    for start in range(0, len(picks), count):
        span = slice(start, start + count)
        body.descend(backend, rows, signs, centres, scale, state, picks[span], rates[span], alpha)
