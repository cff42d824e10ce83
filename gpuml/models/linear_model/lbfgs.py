"""Preconditioned L-BFGS for a smooth convex function plus a weighted L1 norm.

With an L1 term each step stays in one orthant, and a coordinate that would leave it becomes
exactly zero. Vectors stay on the device; their inner products come to the host.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg.blas import dtrsv

from gpuml.kernels.dense.lbfgs_step import CHANGE, POINT, SLOPE, STEP, Assessment
from gpuml.models.linear_model.line_search import LEAST_VALUE, Spot, search
from gpuml.runtime.backend import Array, Backend, to_host

USUAL_TOL = 1e-4
_MEMORY, _FEWEST_PAIRS, _HISTORY_CELLS = 30, 5, 2**24
_CLIFF = 0.01  # Curvatures from above such a fall in value say nothing of those below.
_LEAST_WORTH, _WORTH_PER_NOISE = 1e-6, 1e4  # Smaller values count as this much.
_NEGLIGIBLE = 1e-6  # share of the value
_SLIDE_EVERY = 8
_FIRST_REFRESH, _REFRESH_GROWTH = 4, 3
_EVALUATIONS_PER_ITERATION = 12  # A problem that has taken long earns a dearer preconditioner.


class Objective(Protocol):
    is_penalised: Array | None
    """Which coordinates count in the L1 norm, if there is one."""
    noise: float
    """The relative error of a value."""
    least_clear: float
    """Below this value, rounding would move the minimum."""

    def evaluate(self, point: Array, earlier: Array | None = None) -> Assessment:
        """`earlier` holds the vectors of the point that a step came from."""

    def slid(self, point: Array) -> Array | None:
        """A better point that takes no search to find, if there is a way to one."""

    def preconditioner(self, point: Array, n_evaluations: float) -> Callable[[Array], Array]:
        """Roughly the inverse of the Hessian there, to apply to the rows of a matrix. It should
        take no longer to make than `n_evaluations` do."""


class Outcome(NamedTuple):
    point: Array
    n_iter: int
    has_converged: bool
    steepest: float
    value: float = math.nan
    is_blurred: bool = False
    """Whether it stopped where finer arithmetic might gain more."""


class _History:
    """The latest steps, and the changes of gradient that they brought. They lie in slots from 1 on.
    Slot 0 takes the other vector of each sum over them, which is then a single product."""

    def __init__(self, backend: Backend, size: int) -> None:
        self._xp, self._capacity = (
            backend.xp,
            max(_FEWEST_PAIRS, min(_MEMORY, _HISTORY_CELLS // size)),
        )
        self._pairs = backend.xp.empty((2, 1 + self._capacity, size))
        self._by_age: list[int] = []
        # Each step times the slope, in column 0, and times each change that is no older.
        self._products = np.zeros((1 + self._capacity, 1 + self._capacity))
        self._newest_bend = 0.0

    def add(self, spot: Spot) -> None:
        by_age = self._by_age
        by_age.append(by_age.pop(0) if len(by_age) == self._capacity else len(by_age) + 1)
        self._pairs[:, by_age[-1]] = spot.vectors[STEP : CHANGE + 1]
        self._newest_bend = spot.figures.bend

    def clear(self) -> bool:
        """Say whether there was anything to forget."""
        had_any, self._by_age = bool(self._by_age), []
        return had_any

    def newton_step(
        self, slope: Array, free: Array | None, precondition: Callable[[Array], Array]
    ) -> tuple[Array, float]:
        """The two-loop recursion as two triangular systems, within the `free` coordinates, and
        the gain that its slope promises. It is called once after each `add`."""
        xp, end = self._xp, 1 + len(self._by_age)
        self._pairs[1, 0] = slope
        pairs = self._pairs[:, :end] if free is None else self._pairs[:, :end] * free
        steps, changes, products = pairs[0], pairs[1], self._products[:end, :end]
        if end > 1 and free is None:  # The newest change is the difference of two slopes.
            along, newest = to_host(steps[1:] @ slope), self._by_age[-1]
            products[1:, newest], products[1:, 0] = along - products[1:, 0], along
            products[newest, newest] = self._newest_bend
        elif end > 1:
            products[1:] = to_host(steps[1:] @ changes.T)
        used = np.array([slot for slot in self._by_age if products[slot, slot] > 0], np.intp)
        if len(used) == 0:
            direction = -precondition(slope[None])[0]
            return direction, -float(slope @ direction)
        upper, along = products[used[:, None], used], products[used, 0]  # Only that half is read.
        first, factors = dtrsv(upper, along), np.zeros((2, end))
        factors[0, 0], factors[0, used], factors[1, used[-1]] = 1, -first, 1
        both = precondition(xp.asarray(factors) @ changes)
        guessed, scaled = to_host(both @ changes.T)
        size = upper[-1, -1] / scaled[used[-1]]
        second = dtrsv(upper, upper.diagonal() * first - size * guessed[used], trans=1)
        steps[0], factors[0, 0], factors[0, used] = both[0], -size, -second
        return xp.asarray(factors[0]) @ steps, float(size * guessed[0] + second @ along)


def minimise(
    backend: Backend,
    objective: Objective,
    point: Array,
    tol: float,
    max_iter: int,
    advance: Callable[[int], None],
) -> Outcome:
    """It has converged when no slope is above `tol` and the next step promises to gain less than
    10 tol^2 of a small value (tol^2 of a large one), or when rounding hides any further gain."""
    xp, is_penalised = backend.xp, objective.is_penalised
    history, refresh_at = _History(backend, len(point)), 0
    least_worth = max(_LEAST_WORTH, _WORTH_PER_NOISE * objective.noise)
    slopes: list[float] = []
    spot = Spot.of(objective.evaluate(point))
    for iteration in range(max_iter + 1):
        if iteration % _SLIDE_EVERY == _SLIDE_EVERY - 1:
            spot = _slid(objective, spot)
        point, slope = spot.vectors[POINT], spot.vectors[SLOPE]
        value, steepest = spot.figures.value, spot.figures.steepest
        if value < objective.least_clear:
            return Outcome(point, iteration, False, steepest, value, is_blurred=True)
        if iteration == refresh_at:
            worth = min(_EVALUATIONS_PER_ITERATION * (iteration + 1), _iterations_left(slopes, tol))
            precondition = objective.preconditioner(point, worth)
            refresh_at = max(_FIRST_REFRESH, _REFRESH_GROWTH * iteration)
        if is_penalised is None:
            orthant, (direction, promise) = None, history.newton_step(slope, None, precondition)
        else:
            is_zero = point == 0
            orthant = xp.sign(xp.where(is_zero, -slope, point)) * is_penalised
            free = (orthant != 0) | ~is_penalised
            direction, _ = history.newton_step(slope, free, precondition)
            direction = direction * (free & ~(is_zero & (direction * orthant < 0)))
            promise = -float(slope @ direction)
        slopes.append(steepest)
        if steepest <= tol and promise <= tol * tol * max(value, min(10 * value, 1), least_worth):
            return Outcome(point, iteration, True, steepest, value)
        if iteration == max_iter:
            break
        found = search(xp, objective.evaluate, objective.noise, spot, direction, orthant)
        if found is not None and found.figures.value < _CLIFF * value:
            spot, refresh_at = found, iteration + 1
            history.clear()
        elif found is not None:
            history.add(spot := found)
        elif not history.clear():
            is_spent = promise <= objective.noise**0.5 * max(value, LEAST_VALUE)
            is_blurred = steepest > max(tol, USUAL_TOL) or promise > _NEGLIGIBLE * value
            return Outcome(point, iteration, is_spent, steepest, value, is_blurred)
        advance(1)
    return Outcome(point, max_iter, False, steepest, value)


def _slid(objective: Objective, spot: Spot) -> Spot:
    point = objective.slid(spot.vectors[POINT])
    if point is None:
        return spot
    moved = Spot.of(objective.evaluate(point))
    return moved if moved.figures.value <= spot.figures.value * (1 + objective.noise) else spot


def _iterations_left(slopes: list[float], tol: float) -> float:
    """If the steepest slope goes on falling as it has in the later half of the run."""
    half = len(slopes) // 2
    if half == 0 or not 0 < tol < slopes[-1] < slopes[-1 - half]:
        return math.inf
    return half * math.log(slopes[-1] / tol) / math.log(slopes[-1 - half] / slopes[-1])
