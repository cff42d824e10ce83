"""Plain proximal gradient descent for logistic regression, on all rows or on minibatches."""

from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

import numpy as np

from gpuml.kernels.dense.lbfgs_step import GRADIENT
from gpuml.models.linear_model.lbfgs import Result
from gpuml.models.linear_model.logistic_objective import LogisticObjective
from gpuml.runtime.backend import Array, Backend, HostArray

_STEPS_BETWEEN_CHECKS = 100


def descend(
    backend: Backend,
    objective: LogisticObjective,
    point: Array,
    tol: float,
    max_iter: int,
    advance: Callable[[int], None],
    *,
    rate: float,
    batching: tuple[HostArray, int] | None = None,
) -> Result:
    """An L1 penalty soft-thresholds the weights after each step. `batching` is the order of the
    rows and the size of a minibatch."""
    xp, check_every = backend.xp, _STEPS_BETWEEN_CHECKS
    minibatches: Iterator[Any] = repeat(None)
    if batching is not None:
        minibatches = objective.training_loss.minibatches(*batching)
        check_every = max(check_every, -(-objective.n_rows // batching[1]))

    def stepped(minibatch: Any = None) -> Array:
        moved = point - rate * objective.evaluate(point, None, minibatch).vectors[GRADIENT]
        if objective.is_penalised is None:
            return moved
        shrunk = xp.abs(moved).reshape(objective.shape) - rate * objective.penalty.lasso
        return xp.sign(moved) * xp.maximum(shrunk, 0).ravel()

    for step in range(1, max_iter + 1):
        point = stepped(next(minibatches))
        advance(1)
        if step == max_iter or step % check_every == 0:
            largest = float(xp.abs(stepped() - point).max()) / rate
            if not np.isfinite(largest):
                raise ValueError("Gradient descent diverged. Lower learning_rate, or scale X.")
            if largest <= tol:
                return Result(point, step, True)
    return Result(point, max_iter, False)
