"""Runs of a solver on a logistic regression, in the scales and the precision that it needs.

The scales only precondition the problem: its optimum is that of the rows as they are. Outliers that
the model puts on their own side cost nothing, and the inliers then set their column's weights.
Otherwise they pin those weights near zero, where only a wider scale resolves them. So the solver
starts at the inliers' scale, and widens that of each column which proves to be pinned.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels.dense.mlp import Network
from gpuml.models._dense.examples import ExampleSet
from gpuml.models._dense.loss import Clip, TrainingLoss
from gpuml.models.linear_model.lbfgs import DEFAULT_TOL, VALUE_FLOOR, Result
from gpuml.models.linear_model.logistic_objective import LogisticObjective
from gpuml.models.preprocessing.scaler import Scaler, divisors
from gpuml.runtime.backend import Array, Backend, HostArray, to_host
from gpuml.runtime.blas import serial_blas

_FEWEST_TERMS_FOR_THREADS = 2**14  # in an evaluation; BLAS keeps less on one thread by itself
_WIDEST_SCALE = 100  # times the inliers' own
_CLIP_RADIUS = 1e5  # in scales
_PINNED = 1e-3  # a weight, in the units of its column's scale
_SUPPRESSED = 0.5  # of the weight that the inliers ask for
_MAX_WIDENINGS = 4
_SAME, _CLOSE = 1e-6, 1e-4  # relative differences of the objective


class Run(NamedTuple):
    result: Result
    """Its point is (outputs, columns + 1) on the host, in the columns' units about the centres."""
    scales: HostArray
    true_value: float
    """The objective on the rows as they are, where the solver may have seen them clipped."""

    def largest_weights(self) -> HostArray:
        weights: HostArray = np.abs(self.result.point[:, :-1]).max(axis=0)
        return weights


def solver_scaling(
    examples: ExampleSet, fit_intercept: bool, min_scale: float
) -> tuple[HostArray, HostArray, HostArray]:
    """The centres, the first scales, and the standard deviations, which exceed those scales only
    beside outliers or very heavy tails. Under the penalty, no scale below `min_scale` matters."""
    scaler, dtype = Scaler.of(examples.rows, examples.moments()), examples.rows.dtype
    means, deviations = scaler.moments.mean, scaler.deviations
    inliers = np.where(scaler.mads > 0, np.minimum(scaler.mads, scaler.scales), scaler.scales)
    if not fit_intercept:
        deviations, inliers = np.hypot(deviations, means), np.hypot(inliers, scaler.medians)
    widest = np.maximum(_WIDEST_SCALE * inliers, min_scale)
    is_inflated, deviations = deviations > widest, divisors(deviations, dtype)
    centres = np.where(is_inflated, scaler.medians, means) * fit_intercept
    return centres.astype(dtype), np.where(is_inflated, widest, deviations), deviations


@dataclass
class LogisticProblem:
    read: Callable[[Any, bool], ExampleSet]
    """The examples afresh in a dtype, and if so asked with room for a clipped copy."""
    network: Callable[[Any], Network]
    strengths: tuple[float, float]
    fit_intercept: bool
    centres: HostArray
    start: HostArray
    """As the point of a `Run`."""
    solve: Callable[..., Result]
    tol: float
    max_iter: int
    advance: Callable[[int], None]

    def solved(self, examples: ExampleSet, scales: HostArray) -> Result:
        """It goes on in float64 where float32 cannot resolve the objective."""
        result = self._minimise(examples, scales, self.start, self.tol)
        if result.is_rounding_limited and examples.rows.dtype == np.float32:
            examples = self.read(np.float64, False)
            result = self._minimise(examples, scales, result.point, self.tol, result.n_iter)
        return result

    def solved_beside_outliers(
        self, scales: HostArray, deviations: HostArray
    ) -> tuple[Result, bool]:
        """And whether the inliers showed a gain that rounding let no run keep."""
        factors = np.maximum((deviations / scales) ** (1 / _MAX_WIDENINGS), _CLIP_RADIUS)
        runs = [last := self._run(scales, deviations)]
        while not self._is_optimal(last):
            is_pinned = (last.scales < deviations) & (
                last.largest_weights() * last.scales < _PINNED
            )
            if not is_pinned.any():
                break
            wider = np.minimum(last.scales * np.where(is_pinned, factors, 1), deviations)
            runs.append(last := self._run(wider, deviations))
        if self._is_optimal(last) or (last.scales == deviations).all():
            return _best(runs).result, False
        # Outliers tie some classes' weights together, and leave the others free.
        runs.append(self._run(deviations, deviations))
        seen = last.result.value
        if _excess(runs[-1].true_value, seen) > _SAME and last.true_value != seen:
            runs.append(self._run(last.scales, last.scales))
            if self._is_optimal(runs[-1]):
                return _best(runs).result, False
        best, is_narrow = _best(runs), (scales < deviations) & (last.scales == scales)
        if (is_close := _excess(best.true_value, seen) <= _CLOSE) or not is_narrow.any():
            has_converged = best.result.has_converged or (is_close and last.result.has_converged)
            return best.result._replace(has_converged=has_converged), False
        # Clipped values act as an indicator, so a lower objective alone proves nothing.
        is_suppressed = is_narrow & (best.largest_weights() < _SUPPRESSED * last.largest_weights())
        return best.result._replace(has_converged=False), bool(is_suppressed.any())

    def _is_optimal(self, run: Run) -> bool:
        """Only a vanishing subgradient proves it: an outlier's curvature hides what the other rows
        have to gain."""
        result, tol = run.result, max(self.tol, DEFAULT_TOL)
        is_stationary = result.has_converged and result.max_subgradient <= tol
        return is_stationary and abs(_excess(run.true_value, result.value)) <= _SAME

    def _run(self, scales: HostArray, deviations: HostArray) -> Run:
        """In float64, on rows that are clipped if the deviations are far above the scales."""
        is_clipped = bool((deviations / scales).max() > _CLIP_RADIUS / 100)
        clip = partial(_pulled_in, self.centres, _CLIP_RADIUS * scales) if is_clipped else None
        tol = self.tol / _WIDEST_SCALE  # as the inliers count
        result = self._minimise(self.read(np.float64, is_clipped), scales, self.start, tol, 0, clip)
        if not is_clipped:
            return Run(result, scales, result.value)
        examples, point = self.read(np.float64, False), result.point * np.append(scales, 1)
        with np.errstate(all="ignore"):
            objective = self._objective(examples, scales, None)
            value = objective.evaluate(examples.backend.asarray(point.ravel())).stats.value
        return Run(result, scales, value if np.isfinite(value) else np.inf)

    def _objective(
        self, examples: ExampleSet, scales: HostArray, clip: Clip | None
    ) -> LogisticObjective:
        loss = TrainingLoss(
            examples, self.network(examples.rows.dtype), self.centres, scales, clip=clip
        )
        return LogisticObjective(loss, self.strengths, self.fit_intercept)

    def _minimise(
        self,
        examples: ExampleSet,
        scales: HostArray,
        start: HostArray,
        tol: float,
        n_done: int = 0,
        clip: Clip | None = None,
    ) -> Result:
        backend, objective = examples.backend, self._objective(examples, scales, clip)
        units, n_left = np.append(scales, 1), self.max_iter - n_done
        point = objective.centred(backend.asarray(start * units)).ravel()
        is_small = objective.n_rows * point.size < _FEWEST_TERMS_FOR_THREADS
        with nullcontext() if is_small else serial_blas(), np.errstate(all="ignore"):
            result = self.solve(backend, objective, point, tol, n_left, self.advance)
        point = objective.centred(to_host(result.point).reshape(objective.shape)) / units
        return result._replace(point=point, n_iter=n_done + result.n_iter)


def _pulled_in(centres: HostArray, radii: HostArray, backend: Backend, rows: Array) -> Array:
    """Clip to the radii. The far values of one row keep their proportions, so that weights which
    put it far on its own side do so for the true row too."""
    xp, centres, radii = backend.xp, backend.asarray(centres, np.float64), backend.asarray(radii)
    far = xp.flatnonzero(((rows > centres + radii) | (rows < centres - radii)).any(axis=1))
    if len(far):
        outliers, rows = rows[far], rows.copy()
        excess = xp.abs(outliers - centres) / radii
        pulled = centres + (outliers - centres) / excess.max(axis=1, keepdims=True)
        rows[far] = xp.where(excess > 1, pulled, outliers)
    return rows


def _best(runs: list[Run]) -> Run:
    """Of those that are as good, the latest that converged."""
    least = min(run.true_value for run in runs)
    equals = (run for run in reversed(runs) if not _excess(run.true_value, least) > _SAME)
    return max(equals, key=lambda run: run.result.has_converged)


def _excess(value: float, least: float) -> float:
    return (value - least) / max(least, VALUE_FLOOR)
