"""The iterate of a solver for a penalised linear model, from the sums over its rows.

Everything is float64 and C-contiguous. The bodies agree within rounding.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuml.runtime.backend import Array, Backend, to_host

POINT, GRADIENT, STEP, CHANGE, SUBGRADIENT = range(5)
"""The rows of `Iterate.vectors`. The gradient is that of the smooth part. The step and the
change are those of the point and of the gradient. The subgradient is that of least norm."""


class Penalty(NamedTuple):
    """(inputs,) each. A weight w adds `ridge` w^2 / 2 + `lasso` |w| to the objective."""

    is_fitted: Array
    """1, or 0 for an input whose loss is to give no gradient."""
    ridge: Array
    lasso: Array


class Statistics(NamedTuple):
    value: float
    """The objective."""
    predicted: float
    """The step times the earlier subgradient: the change in value, to first order."""
    curvature: float
    """The step times the change in gradient."""
    max_subgradient: float
    """The largest magnitude in the subgradient, where NaN counts as infinite."""


@dataclass
class Iterate:
    vectors: Array
    """(5, outputs * inputs)"""
    partials: Array
    """(blocks, 4): partial results of the statistics."""

    @cached_property
    def stats(self) -> Statistics:
        """They come to the host when first asked for."""
        values, predicted, curvatures, largest = to_host(self.partials).T.tolist()
        return Statistics(sum(values), sum(predicted), sum(curvatures), max(largest))


def iterate_at(
    backend: Backend,
    point: Array,
    loss: Array,
    sums: Array,
    count: int,
    penalty: Penalty,
    earlier: Array | None = None,
) -> Iterate:
    """`point` is the flat (outputs, inputs) matrix of weights. `loss` is the sum over `count` rows,
    and `sums` its gradient as (inputs, outputs), perhaps with further rows and columns.

    `earlier` holds the vectors of another point. Without it, the step and the change are zero.
    """
    vectors = backend.xp.empty((SUBGRADIENT + 1, len(point)), np.float64)
    earlier = vectors[:0] if earlier is None else earlier
    body = backend.body(__name__)
    return Iterate(
        vectors, body.iterate_at(backend, point, loss, sums, count, penalty, earlier, vectors)
    )
