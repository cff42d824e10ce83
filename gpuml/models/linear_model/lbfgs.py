"""Preconditioned L-BFGS for a smooth convex function plus a weighted L1 norm.

With an L1 term each step stays in one orthant, as in OWL-QN (Andrew and Gao, 2007), and a
coordinate that would leave it becomes exactly zero. Vectors stay on the device, and a few of their
inner products come to the host.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from gpuml.kernels.dense.lbfgs_history import Preconditioner, history_for
from gpuml.kernels.dense.lbfgs_step import POINT, SUBGRADIENT, Iterate
from gpuml.runtime.backend import Array, Backend

DEFAULT_TOL = 1e-4
_VALUE_FLOOR = 0.01
"""Smaller values are known no better, in absolute terms, than this one."""
_RESTART_RATIO = 0.01  # A value that falls this far makes the stored pairs useless.
_MIN_SCALE, _MIN_SCALE_PER_NOISE = 1e-6, 1e4  # Smaller values count as this much.
_NEGLIGIBLE = 1e-6  # share of the value
_SHIFT_EVERY = 8
_FIRST_REFRESH, _REFRESH_GROWTH = 4, 3
_EVALUATIONS_PER_ITERATION = 12  # A long run justifies a costlier preconditioner.
_ARMIJO = 1e-4
_MAX_TRIALS = 300  # One huge value in X can make the first step too long by its square.
_LARGE_GAIN, _EXPANSION = 0.5, 3
_NEAREST, _FARTHEST = 0.1, 0.7  # shares of a bracket


class Objective(Protocol):
    is_penalised: Array | None
    """Which coordinates count in the L1 norm, if there is one."""
    noise: float
    """The relative error of a value."""
    min_resolved: float
    """Below this value, rounding would move the minimum."""

    def evaluate(self, point: Array, earlier: Array | None = None) -> Iterate:
        """`earlier` holds the vectors of the point that a step came from."""

    def shifted(self, point: Array) -> Array | None:
        """A better point that takes no search to find, if there is a way to one."""

    def preconditioner(self, point: Array, n_evaluations: float) -> Preconditioner:
        """Roughly the inverse of the Hessian there, to apply to the rows of a matrix. It should
        take no longer to make than `n_evaluations` do."""


class Result(NamedTuple):
    point: Array
    n_iter: int
    has_converged: bool
    is_rounding_limited: bool = False
    """Whether it stopped where finer arithmetic might gain more."""


def minimise(
    backend: Backend,
    objective: Objective,
    point: Array,
    tol: float,
    max_iter: int,
    advance: Callable[[int], None],
    observe: Callable[[Array], None] | None = None,
) -> Result:
    """It has converged when the subgradient is within `tol` and the squared Newton decrement is
    below 10 tol^2 of a small value (tol^2 of a large one), or when rounding hides any more gain.
    `observe` is given the point after each iteration."""
    xp, is_penalised = backend.xp, objective.is_penalised
    history, refresh_at = history_for(backend, len(point)), 0
    min_scale = max(_MIN_SCALE, _MIN_SCALE_PER_NOISE * objective.noise)
    norms: list[float] = []
    iterate = objective.evaluate(point)
    for iteration in range(max_iter + 1):
        if iteration % _SHIFT_EVERY == _SHIFT_EVERY - 1:
            iterate = _shifted(objective, iterate)
        point, subgradient = iterate.vectors[POINT], iterate.vectors[SUBGRADIENT]
        value, _, _, norm = iterate.stats
        if value < objective.min_resolved:
            return Result(point, iteration, False, is_rounding_limited=True)
        if iteration == refresh_at:
            earned = _EVALUATIONS_PER_ITERATION * (iteration + 1)
            precondition = objective.preconditioner(point, min(earned, _steps_left(norms, tol)))
            refresh_at = max(_FIRST_REFRESH, _REFRESH_GROWTH * iteration)
        if is_penalised is None:
            orthant = None
            direction, decrement = history.newton_step(subgradient, None, precondition)
        else:
            is_zero = point == 0
            orthant = xp.sign(xp.where(is_zero, -subgradient, point)) * is_penalised
            free = (orthant != 0) | ~is_penalised
            direction, _ = history.newton_step(subgradient, free, precondition)
            direction = direction * (free & ~(is_zero & (direction * orthant < 0)))
            decrement = -(subgradient @ direction)
        norms.append(norm)
        scale = max(value, min(10 * value, 1), min_scale)
        if norm <= tol and float(decrement) <= tol * tol * scale:
            return Result(point, iteration, True)
        if iteration == max_iter:
            break
        found = _line_search(xp, objective.evaluate, objective.noise, iterate, direction, orthant)
        if found is not None and found.stats.value < _RESTART_RATIO * value:
            iterate, refresh_at = found, iteration + 1
            history.clear()
        elif found is not None:
            history.add(iterate := found)
        elif not history.clear():
            decrement = float(decrement)
            has_converged = decrement <= objective.noise**0.5 * max(value, _VALUE_FLOOR)
            is_limited = norm > max(tol, DEFAULT_TOL) or decrement > _NEGLIGIBLE * value
            return Result(point, iteration, has_converged, is_limited)
        advance(1)
        if observe is not None:
            observe(iterate.vectors[POINT])
    return Result(point, max_iter, False)


def _shifted(objective: Objective, iterate: Iterate) -> Iterate:
    point = objective.shifted(iterate.vectors[POINT])
    if point is None:
        return iterate
    moved = objective.evaluate(point)
    return moved if moved.stats.value <= iterate.stats.value * (1 + objective.noise) else iterate


def _steps_left(norms: list[float], tol: float) -> float:
    """If the largest subgradient goes on falling as it has in the later half of the run."""
    half = len(norms) // 2
    if half == 0 or not 0 < tol < norms[-1] < norms[-1 - half]:
        return math.inf
    return half * math.log(norms[-1] / tol) / math.log(norms[-1 - half] / norms[-1])


class _Tangent(NamedTuple):
    length: float
    change: float
    slope: float


def _line_search(
    xp: Any,
    evaluate: Callable[[Array, Array], Iterate],
    noise: float,
    start: Iterate,
    direction: Array,
    orthant: Array | None,
) -> Iterate | None:
    """A point that meets Armijo's condition, by cubic interpolation on a convex function that is
    never negative. `noise` is the relative error of a value.

    Where classes separate, the loss is far from quadratic, and a step of another size can gain
    much more. So the search goes on for as long as the value might still be halved.
    """
    value, length = start.stats.value, 1.0
    resolution = noise * max(value, _VALUE_FLOOR)
    found, least, short, long, kink = None, value, None, None, math.inf
    for _ in range(_MAX_TRIALS):
        point = start.vectors[POINT] + (direction if length == 1 else length * direction)
        if orthant is not None:
            point = xp.where(point * orthant < 0, 0.0, point)
        trial = evaluate(point, start.vectors)
        new_value, predicted, curvature, _ = trial.stats
        change = new_value - value
        if abs(change) <= resolution:  # The slopes at both ends then tell more.
            change = predicted + curvature / 2
            if -predicted <= noise * resolution and length < 1:
                break
        is_sufficient = predicted < 0 and change <= _ARMIJO * predicted and math.isfinite(curvature)
        is_large_gain = new_value < _LARGE_GAIN * least
        if is_sufficient and (found is None or new_value < least):
            found, least = trial, new_value
        tangent = _Tangent(length, change, (predicted + curvature) / length)
        short, long = (tangent, long) if is_sufficient and tangent.slope < 0 else (short, tangent)
        if long is None:
            if not is_large_gain:
                break
            length *= _EXPANSION
            continue
        near = short or _Tangent(0.0, 0.0, predicted / length)
        if found is not None and not value + _lowest(near, long) < _LARGE_GAIN * least - resolution:
            break
        length = near.length + _share_to_minimum(near, long) * (long.length - near.length)
        if found is None and orthant is not None and long.length == 1:
            kink = _first_zero(xp, start.vectors[POINT], direction, orthant)
        if found is None and length < kink < long.length:
            length = kink  # Shorter steps would creep up on that zero without end.
    return found


def _first_zero(xp: Any, point: Array, direction: Array, orthant: Array) -> float:
    """The length that just takes a coordinate out of the orthant."""
    is_leaving = direction * orthant < 0
    lengths = xp.where(is_leaving, -point, math.inf) / xp.where(is_leaving, direction, 1.0)
    return float(lengths.min()) * (1 + 1e-12)


def _lowest(near: _Tangent, far: _Tangent) -> float:
    """The change where two tangents cross, below which a convex function cannot go."""
    if not near.slope < 0 < far.slope:
        return math.inf
    rise = far.change - near.change - far.slope * (far.length - near.length)
    return near.change + near.slope * rise / (near.slope - far.slope)


def _share_to_minimum(near: _Tangent, far: _Tangent) -> float:
    """By the cubic that has both tangents."""
    width, rise = far.length - near.length, far.change - near.change
    first, last = near.slope * width, far.slope * width
    if not first < 0 < last:
        return 0.5 if math.isfinite(rise + last) else _NEAREST
    mixed = first + last - 3 * rise
    root = math.sqrt(mixed * mixed - first * last)
    share = 1 - (last + root - mixed) / (last - first + 2 * root)
    return min(share, _FARTHEST) if share > _NEAREST else _NEAREST
