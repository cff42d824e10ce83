"""Runs of a solver on a logistic regression, in the units and the precision that it needs."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuml.kernels.dense.mlp import Network
from gpuml.models.linear_model.lbfgs import USUAL_TOL, Outcome
from gpuml.models.linear_model.logistic_objective import LogisticObjective
from gpuml.models.linear_model.logistic_strays import REACH, Attempt, ReinedLesson
from gpuml.models.linear_model.logistic_units import WIDEST_SCALE, Units
from gpuml.models.neural_network.examples import ExampleSet
from gpuml.models.neural_network.learning import Learning
from gpuml.runtime.backend import Backend, HostArray, to_host
from gpuml.runtime.blas import serial_blas

_FEWEST_TERMS_FOR_THREADS = 2**14  # in an evaluation; BLAS keeps less on one thread by itself
_SWELLING_WITHIN_REACH = REACH / 100


@dataclass
class Problem:
    backend: Backend
    read: Callable[[Any, bool], ExampleSet]
    """The examples afresh in a dtype, and if so asked with room for a copy of the rows."""
    network: Callable[[Any], Network]
    strengths: tuple[float, float]
    fit_intercept: bool
    start: HostArray
    """(outputs, columns + 1), in the columns' own units but about their centres."""
    solve: Callable[..., Outcome]
    tol: float
    max_iter: int
    advance: Callable[[int], None]

    def plain_attempt(self, examples: ExampleSet, units: Units) -> Attempt:
        """It goes on in float64 where float32 blurs the objective."""
        first = self._run(self._objective(examples, units), self._first_point(units), self.tol)
        if not first.is_blurred or examples.rows.dtype != np.float32:
            return self._attempt(units, first)
        objective = self._objective(self.read(np.float64, False), units)
        return self._attempt(units, self._run(objective, first.point, self.tol, first.n_iter))

    def stray_attempt(self, units: Units, may_rein: bool) -> Attempt:
        is_reined = may_rein and bool(units.swellings.max() > _SWELLING_WITHIN_REACH)
        objective = self._objective(self.read(np.float64, is_reined), units, is_reined)
        aim = self.tol / WIDEST_SCALE  # as the usual values count
        outcome = self._run(objective, self._first_point(units), aim)
        attempt = self._attempt(units, outcome)
        if not is_reined:
            return attempt
        objective = self._objective(self.read(np.float64, False), units)
        with np.errstate(all="ignore"):
            value = objective.evaluate(self.backend.asarray(outcome.point.ravel())).figures().value
        return attempt._replace(value=value if np.isfinite(value) else np.inf)

    def _first_point(self, units: Units) -> HostArray:
        point: HostArray = self.start * np.append(units.scales, 1)
        return point

    def _objective(
        self, examples: ExampleSet, units: Units, is_reined: bool = False
    ) -> LogisticObjective:
        dtype = examples.rows.dtype
        learning = Learning(
            examples, self.network(dtype), units.centres.astype(dtype), units.scales
        )
        if is_reined:
            learning.lesson = ReinedLesson(*learning.lesson)
        return LogisticObjective(learning, self.strengths, self.fit_intercept)

    def _run(
        self, objective: LogisticObjective, start: HostArray, tol: float, n_done: int = 0
    ) -> Outcome:
        """Its point comes to the host."""
        point, n_left = objective.centred(self.backend.asarray(start)), self.max_iter - n_done
        is_slight = objective.n_rows * point.size < _FEWEST_TERMS_FOR_THREADS
        with nullcontext() if is_slight else serial_blas(), np.errstate(all="ignore"):
            outcome = self.solve(self.backend, objective, point.ravel(), tol, n_left, self.advance)
        reached = objective.centred(to_host(outcome.point).reshape(objective.shape))
        return outcome._replace(point=reached, n_iter=n_done + outcome.n_iter)

    def _attempt(self, units: Units, outcome: Outcome) -> Attempt:
        point, n_iter, has_converged, steepest, value, _ = outcome
        is_level = has_converged and steepest <= max(self.tol, USUAL_TOL)
        return Attempt(units, point, n_iter, has_converged, is_level, value, value)
