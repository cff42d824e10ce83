"""One update of RPROP (Riedmiller and Braun, 1993), as OpenCV makes it.

Each weight moves by a step of its own, which grows while its gradient keeps its sign. When the
sign flips the step shrinks, is still taken, and the sign is forgotten.
"""

from typing import NamedTuple

from gpuml.runtime.backend import Array, Backend


class StepRule(NamedTuple):
    growth: float
    shrinkage: float
    least: float
    most: float
    penalty: float
    """A penalised weight w adds `penalty` w^2 / 2 to the loss."""


def rprop_step(
    backend: Backend,
    weights: Array,
    state: Array,
    penalised: Array,
    loss: Array,
    gradient: Array,
    rule: StepRule,
) -> float:
    """Update the flat `weights` and their `state`, which is (steps, signs). Returns `loss` with
    the penalty of the weights as they were.

    `loss` and its `gradient` are float64. `penalised` is 1 or 0, and like `state` has the weights'
    dtype. The weights agree exactly but for subnormal numbers, and the losses to rounding.
    """
    body = backend.body(__name__)
    return float(body.rprop_step(backend, weights, state, penalised, loss, gradient, rule))
