"""Preconditioned L-BFGS for a smooth convex function plus a weighted L1 norm.

With an L1 term each step stays in one orthant, and a coordinate that would leave it becomes
exactly zero. Vectors stay on the device; their inner products come to the host.
"""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy.linalg.blas import dtrsv

from gpuml.backend import Array, Backend, to_host

_MEMORY, _FEWEST_PAIRS, _HISTORY_CELLS = 30, 5, 2**24
_SUFFICIENT = 1e-4
_MOST_TRIALS = 300  # One huge value in X can make the first step too long by its square.
_PLUNGE, _STRETCH = 0.5, 3
_FIRST_REFRESH, _REFRESH_GROWTH = 4, 3
_EVALUATIONS_PER_ITERATION = 12  # A problem that has taken long earns a dearer preconditioner.


class Objective(Protocol):
    lasso: Array | None
    """Each coordinate's weight in the L1 norm."""
    noise: float
    """The relative error of a value."""

    def evaluate(self, point: Array) -> tuple[Array, Array]:
        """The smooth part and its gradient."""

    def preconditioner(self, point: Array, n_evaluations: float) -> Callable[[Array], Array]:
        """Roughly the inverse of the Hessian there, to apply to the rows of a matrix. It should
        take no longer to make than `n_evaluations` do."""


class _History:
    """The latest steps, and the changes of gradient that they brought."""

    def __init__(self, backend: Backend, size: int) -> None:
        capacity = max(_FEWEST_PAIRS, min(_MEMORY, _HISTORY_CELLS // size))
        self._xp, self._n_added = backend.xp, 0
        self._steps, self._changes = (backend.xp.zeros((capacity, size)) for _ in range(2))

    def add(self, step: Array, change: Array) -> None:
        slot = self._n_added % len(self._steps)
        self._steps[slot], self._changes[slot] = step, change
        self._n_added += 1

    def clear(self) -> bool:
        """Say whether there was anything to forget."""
        had_any, self._n_added = self._n_added > 0, 0
        return had_any

    def newton_step(
        self, slope: Array, free: Array | None, precondition: Callable[[Array], Array]
    ) -> Array:
        """The two-loop recursion as two triangular systems, within the `free` coordinates."""
        xp, count = self._xp, min(self._n_added, len(self._steps))
        # One slot at least, so that no product is empty.
        steps, changes = self._steps[: max(count, 1)], self._changes[: max(count, 1)]
        if free is not None:
            steps, changes = steps * free, changes * free
        products = to_host(xp.concatenate([steps @ changes.T, (steps @ slope)[:, None]], 1))
        by_age = np.arange(self._n_added - count, self._n_added) % len(self._steps)
        used = by_age[products[by_age, by_age] > 0]
        if len(used) == 0:
            return -precondition(slope[None])[0]
        upper, factors = products[used[:, None], used], np.zeros(count)  # Only that half is read.
        factors[used] = dtrsv(upper, products[used, -1])
        newest = changes[int(used[-1])]
        both = precondition(xp.stack([slope - xp.asarray(factors) @ changes, newest]))
        guess = both[0] * (upper[-1, -1] / (newest @ both[1]))
        residuals = upper.diagonal() * factors[used] - to_host(changes @ guess)[used]
        factors[used] = dtrsv(upper, residuals, trans=1)
        return -(guess + xp.asarray(factors) @ steps)


def minimise(
    backend: Backend,
    objective: Objective,
    point: Array,
    tol: float,
    max_iter: int,
    advance: Callable[[int], None],
) -> tuple[Array, int, bool]:
    """The last point, the iterations taken, and whether it converged.

    It has converged when no slope is above `tol` and the next step promises to gain less than
    tol^2 of the value, or when rounding hides any further gain.
    """
    xp, lasso = backend.xp, objective.lasso
    history, refresh_at = _History(backend, len(point)), 0
    slopes: list[float] = []
    smooth, gradient = objective.evaluate(point)
    value = float(smooth if lasso is None else smooth + lasso @ xp.abs(point))
    for iteration in range(max_iter + 1):
        if iteration == refresh_at:
            worth = min(_EVALUATIONS_PER_ITERATION * (iteration + 1), _iterations_left(slopes, tol))
            precondition = objective.preconditioner(point, worth)
            refresh_at = max(_FIRST_REFRESH, _REFRESH_GROWTH * iteration)
        slope, free, orthant = gradient, None, None
        if lasso is not None:
            at_zero = xp.sign(gradient) * xp.maximum(xp.abs(gradient) - lasso, 0)
            slope = xp.where(point == 0, at_zero, gradient + lasso * xp.sign(point))
            orthant = xp.where(point == 0, -xp.sign(slope), xp.sign(point)) * (lasso > 0)
            free = (orthant != 0) | (lasso == 0)
        direction = history.newton_step(slope, free, precondition)
        if orthant is not None:
            direction = direction * (free & ((point != 0) | (direction * orthant >= 0)))
        steepest, promise = xp.stack([xp.abs(slope).max(), -(slope @ direction)]).tolist()
        slopes.append(steepest)
        if steepest <= tol and promise <= tol * tol * max(value, 0.01):
            return point, iteration, True
        if iteration == max_iter:
            break
        found = _search(backend, objective, point, value, gradient, slope, direction, orthant)
        if found is not None:
            history.add(found[0] - point, found[2] - gradient)
            point, value, gradient = found
        elif not history.clear():
            return point, iteration, promise <= objective.noise**0.5 * value
        advance(1)
    return point, max_iter, False


def _iterations_left(slopes: list[float], tol: float) -> float:
    """If the steepest slope goes on falling as it has in the later half of the run."""
    half = len(slopes) // 2
    if half == 0 or not 0 < tol < slopes[-1] < slopes[-1 - half]:
        return math.inf
    return half * math.log(slopes[-1] / tol) / math.log(slopes[-1 - half] / slopes[-1])


def _search(
    backend: Backend,
    objective: Objective,
    start: Array,
    value: float,
    gradient: Array,
    slope: Array,
    direction: Array,
    orthant: Array | None,
) -> tuple[Array, float, Array] | None:
    """A point that is better by enough, with its value and gradient."""
    xp, lasso, length = backend.xp, objective.lasso, 1.0
    found: tuple[Array, float, Array] | None = None
    for _ in range(_MOST_TRIALS):
        point = start + length * direction
        if orthant is not None:
            point = xp.where(point * orthant < 0, 0.0, point)
        smooth, new_gradient = objective.evaluate(point)
        total, step = smooth if lasso is None else smooth + lasso @ xp.abs(point), point - start
        figures = [total, slope @ step, (new_gradient - gradient) @ step]
        new_value, expected, bend = xp.stack(figures).tolist()
        change = new_value - value
        if abs(change) <= objective.noise * value:  # The slopes at both ends then tell more.
            change = expected + bend / 2
            if -expected <= objective.noise**2 * value and length < 1:
                return None
        if found is not None and not new_value < found[1]:
            break
        if expected < 0 and change <= _SUFFICIENT * expected:
            # Where classes separate, the loss is far from quadratic, and a step of another size
            # can gain much more.
            is_plunging = new_value < _PLUNGE * (value if found is None else found[1])
            factor = _STRETCH if expected + bend < 0 else 1 / _STRETCH
            found = point, new_value, new_gradient
            if not is_plunging or (length - 1) * (factor - 1) < 0:
                break
            length *= factor
            continue
        if found is not None:
            break
        best = expected / (2 * (expected - change)) if expected < 0 < change < np.inf else 0.5
        length *= min(max(best, 0.1), 0.5) if np.isfinite(change) else 0.1
    return found
