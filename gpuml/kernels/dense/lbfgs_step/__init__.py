"""What a solver needs to know of a point, from the sums over a linear model's rows.

Everything is float64 and C-contiguous. The bodies agree within rounding.
"""

from typing import NamedTuple

import numpy as np

from gpuml.runtime.backend import Array, Backend, to_host

POINT, GRADIENT, STEP, CHANGE, SLOPE = range(5)
"""The rows of `Assessment.vectors`. The gradient is that of the smooth part. The step and the
change are those of the point and of the gradient. The slope is the least subgradient."""


class Terms(NamedTuple):
    """(inputs,) each. A weight w adds `ridge` w^2 / 2 + `lasso` |w| to the objective."""

    is_fitted: Array
    """1, or 0 for an input whose loss is to give no gradient."""
    ridge: Array
    lasso: Array


class Figures(NamedTuple):
    value: float
    expected: float
    """The step times the earlier slope."""
    bend: float
    """The step times the change."""
    steepest: float
    """The largest magnitude of a slope, where NaN counts as infinite."""


class Assessment(NamedTuple):
    vectors: Array
    """(5, outputs * inputs)"""
    parts: Array
    """(parts, 4): shares of the figures."""

    def figures(self) -> Figures:
        values, expected, bends, steepest = to_host(self.parts).T.tolist()
        return Figures(sum(values), sum(expected), sum(bends), max(steepest))


def assess(
    backend: Backend,
    point: Array,
    loss: Array,
    sums: Array,
    count: int,
    terms: Terms,
    earlier: Array | None = None,
) -> Assessment:
    """`point` is the flat (outputs, inputs) matrix of weights. `loss` is the sum over `count` rows,
    and `sums` its gradient as (inputs, outputs), perhaps with further rows and columns.

    `earlier` holds the vectors of another point. Without it, the step and the change are zero.
    """
    vectors = backend.xp.empty((SLOPE + 1, len(point)), np.float64)
    earlier = vectors[:0] if earlier is None else earlier
    body = backend.body(__name__)
    return Assessment(
        vectors, body.assess(backend, point, loss, sums, count, terms, earlier, vectors)
    )
