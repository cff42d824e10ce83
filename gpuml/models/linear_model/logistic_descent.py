"""Plain gradient descent for logistic regression, with the settings that a model names."""

from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

import numpy as np

from gpuml.kernels.dense.lbfgs_step import GRADIENT
from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.models.linear_model.lbfgs import Outcome
from gpuml.models.linear_model.logistic_objective import LogisticObjective
from gpuml.models.neural_network.learning import Learning
from gpuml.runtime.backend import Array, Backend

_STEPS_BETWEEN_CHECKS = 100


def descend(
    model: Any,
    backend: Backend,
    objective: LogisticObjective,
    point: Array,
    tol: float,
    max_iter: int,
    advance: Callable[[int], None],
) -> Outcome:
    """Gradient descent, where an L1 penalty shrinks the weights after each step."""
    xp = backend.xp
    rate = checks.positive("learning_rate", model.learning_rate)
    minibatches, n_batches = _minibatches(model, objective.learning)

    def stepped(minibatch: Any = None) -> Array:
        moved = point - rate * objective.evaluate(point, None, minibatch).vectors[GRADIENT]
        if objective.is_penalised is None:
            return moved
        shrunk = xp.abs(moved).reshape(objective.shape) - rate * objective.terms.lasso
        return xp.sign(moved) * xp.maximum(shrunk, 0).ravel()

    for step in range(1, max_iter + 1):
        point = stepped(next(minibatches))
        advance(1)
        if step == max_iter or step % max(_STEPS_BETWEEN_CHECKS, n_batches) == 0:
            steepest = float(xp.abs(stepped() - point).max()) / rate
            if not np.isfinite(steepest):
                raise ValueError("Gradient descent diverged. Lower learning_rate, or scale X.")
            if steepest <= tol:
                return Outcome(point, step, True, steepest)
    return Outcome(point, max_iter, False, steepest)


def _minibatches(model: Any, learning: Learning) -> tuple[Iterator[Any], int]:
    """Without end, and how many make an epoch. None stands for all the rows."""
    if model.solver == "batch":
        return repeat(None), 1
    batch, order = (
        params.whole_number("batch_size", model.batch_size, 1),
        np.arange(learning.n_rows),
    )
    if params.flag("shuffle", model.shuffle):
        np.random.default_rng(params.seed(model.random_state)).shuffle(order)
    return learning.minibatches(order, batch), -(-len(order) // batch)
