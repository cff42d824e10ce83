"""How far to go along a direction, on a convex function that is never negative."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from gpuml.kernels.dense.lbfgs_step import POINT, Assessment, Figures
from gpuml.runtime.backend import Array

LEAST_VALUE = 0.01
"""Smaller values are known no better, in absolute terms, than this one."""
_SUFFICIENT = 1e-4
_MOST_TRIALS = 300  # One huge value in X can make the first step too long by its square.
_PLUNGE, _STRETCH = 0.5, 3
_NEAREST, _FARTHEST = 0.1, 0.7  # shares of a bracket


class Spot(NamedTuple):
    """An assessment whose figures have come to the host."""

    vectors: Array
    figures: Figures

    @classmethod
    def of(cls, assessment: Assessment) -> "Spot":
        return cls(assessment.vectors, assessment.figures())


class _Tangent(NamedTuple):
    length: float
    change: float
    slope: float


def search(
    xp: Any,
    evaluate: Callable[[Array, Array], Assessment],
    noise: float,
    start: Spot,
    direction: Array,
    orthant: Array | None,
) -> Spot | None:
    """A point that is better by enough. `noise` is the relative error of a value.

    Where classes separate, the loss is far from quadratic, and a step of another size can gain
    much more. So the search goes on for as long as the value might still be halved.
    """
    value, length = start.figures.value, 1.0
    blur = noise * max(value, LEAST_VALUE)
    found, least, short, long, corner = None, value, None, None, math.inf
    for _ in range(_MOST_TRIALS):
        point = start.vectors[POINT] + (direction if length == 1 else length * direction)
        if orthant is not None:
            point = xp.where(point * orthant < 0, 0.0, point)
        trial = Spot.of(evaluate(point, start.vectors))
        new_value, expected, bend, _ = trial.figures
        change = new_value - value
        if abs(change) <= blur:  # The slopes at both ends then tell more.
            change = expected + bend / 2
            if -expected <= noise * blur and length < 1:
                break
        is_enough = expected < 0 and change <= _SUFFICIENT * expected and math.isfinite(bend)
        is_plunging = new_value < _PLUNGE * least
        if is_enough and (found is None or new_value < least):
            found, least = trial, new_value
        tangent = _Tangent(length, change, (expected + bend) / length)
        short, long = (tangent, long) if is_enough and tangent.slope < 0 else (short, tangent)
        if long is None:
            if not is_plunging:
                break
            length *= _STRETCH
            continue
        near = short or _Tangent(0.0, 0.0, expected / length)
        if found is not None and not value + _lowest(near, long) < _PLUNGE * least - blur:
            break
        length = near.length + _share_to_minimum(near, long) * (long.length - near.length)
        if found is None and orthant is not None and long.length == 1:
            corner = _first_zero(xp, start.vectors[POINT], direction, orthant)
        if found is None and length < corner < long.length:
            length = corner  # Shorter steps would creep up on that zero without end.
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
