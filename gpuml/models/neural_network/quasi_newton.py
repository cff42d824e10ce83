"""Training on all rows at once by L-BFGS."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from gpuml.kernels.dense.lbfgs_step import Iterate, Penalty, iterate_at
from gpuml.models._base import params
from gpuml.models._base.progress import progress_bar
from gpuml.models.linear_model.lbfgs import minimise
from gpuml.models.neural_network.epochs import Run
from gpuml.models.neural_network.solvers import Training
from gpuml.runtime.backend import Array
from gpuml.runtime.blas import serial_blas


class _OutOfEvaluations(Exception):
    pass


class _Objective:
    """The network's penalised mean loss. Its weights follow the best point so far."""

    is_penalised = None
    min_resolved = -math.inf

    def __init__(self, training: Training, max_evaluations: int) -> None:
        backend, size = training.backend, len(training.weights)
        self._training, self._evaluations_left = training, max_evaluations
        self._trial = training.weights.copy()
        self.noise, self.least = 8 * float(np.finfo(self._trial.dtype).eps), math.inf
        is_weight = np.zeros(size)
        is_weight[training.indices] = 1
        ridge = training.penalised.astype(np.float64) * (training.penalty / training.n_rows)
        self._penalty = Penalty(backend.asarray(is_weight), ridge, backend.xp.zeros(size))

    def evaluate(self, point: Array, earlier: Array | None = None) -> Iterate:
        if self._evaluations_left == 0:
            raise _OutOfEvaluations
        self._evaluations_left -= 1
        training, self._trial[...] = self._training, point
        backend, n_rows = training.backend, training.n_rows
        loss, gradient = training.training_loss.gradient(self._trial)
        loss, sums = backend.asarray(loss, np.float64), backend.asarray(gradient, np.float64)
        iterate = iterate_at(backend, point, loss, sums[:, None], n_rows, self._penalty, earlier)
        if iterate.stats.value < self.least:
            self.least, training.weights[...] = iterate.stats.value, self._trial
        return iterate

    def shifted(self, point: Array) -> None:
        return None

    def preconditioner(self, point: Array, n_evaluations: float) -> Callable[[Array], Array]:
        return lambda vectors: vectors


def run_lbfgs(model: Any, training: Training, max_iter: int) -> Run:
    """Train with the settings of `model`. Each iteration counts as an epoch."""
    objective = _Objective(training, params.whole_number("max_fun", model.max_fun, 1))
    tol, run = params.real_number("tol", model.tol, 0), Run(training.weights)
    start = training.weights.astype(np.float64)
    with (
        progress_bar(max_iter, "step", shown=bool(model.verbose)) as advance,
        serial_blas(),
        np.errstate(over="ignore", invalid="ignore"),
        suppress(_OutOfEvaluations),
    ):

        def record(count: int) -> None:
            run.losses.append(objective.least)
            advance(count)

        result = minimise(training.backend, objective, start, tol, max_iter, record)
        # At a kink of the loss no step gains, although the gradient is not small.
        run.has_converged = result.has_converged or result.n_iter < max_iter
    if not math.isfinite(objective.least):
        raise ValueError("The loss of the initial weights overflows. Scale the data.")
    run.losses = run.losses or [objective.least]
    training.n_rows_seen += len(run.losses) * training.n_rows
    return run
