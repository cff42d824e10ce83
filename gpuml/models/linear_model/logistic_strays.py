"""The optimum beside stray values.

Strays that the model puts on their own side cost nothing, and the usual values then set their
column's weights. Otherwise they pin those weights near zero, where only wider units resolve them.
So the solver starts in the narrowest units, and widens those of the columns that prove pinned.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuml.kernels.dense.mlp import Inputs
from gpuml.models.linear_model.line_search import LEAST_VALUE
from gpuml.models.linear_model.logistic_units import Units
from gpuml.models.neural_network.learning import Lesson
from gpuml.runtime.backend import Array, Backend, HostArray

REACH = 1e5
"""The solver sees no value farther than this many scales from its centre."""
_PINNED = 1e-3  # a weight, in the units of its column's scale
_SILENCED = 0.5  # of the weight that the usual values ask for
_MOST_WIDENINGS = 4
_SAME, _CLOSE = 1e-6, 1e-4  # shares of the objective


class Attempt(NamedTuple):
    units: Units
    point: HostArray
    """(outputs, columns + 1), in those units."""
    n_iter: int
    has_converged: bool
    is_level: bool
    """Whether no slope remains. Beside a stray nothing else proves an optimum: that one row's
    curvature hides what the others have to gain."""
    seen: float
    """The objective as the solver saw it."""
    value: float
    """The objective on the rows as they are."""

    def is_proven(self) -> bool:
        return self.is_level and abs(_excess(self.value, self.seen)) <= _SAME

    def strongest(self) -> HostArray:
        """Each column's largest weight, in the column's own units."""
        weights: HostArray = np.abs(self.point[:, :-1]).max(axis=0) / self.units.scales
        return weights

    def pinned_columns(self) -> HostArray:
        return (self.units.swellings > 1) & (self.strongest() * self.units.scales < _PINNED)


class ReinedLesson(Lesson):
    """Pulls in the values beyond `REACH`. Those of one row keep their proportions, so weights that
    put it far on its own side do so for the true row too."""

    def inputs(self, backend: Backend, rows: Array) -> Inputs:
        xp, centres = backend.xp, backend.asarray(self.centres, np.float64)
        limits = backend.asarray(REACH * self.scales)
        far = xp.flatnonzero(((rows > centres + limits) | (rows < centres - limits)).any(axis=1))
        if len(far):
            own, rows = rows[far], rows.copy()
            excess = xp.abs(own - centres) / limits
            pulled = centres + (own - centres) / excess.max(axis=1, keepdims=True)
            rows[far] = xp.where(excess > 1, pulled, own)
        return super().inputs(backend, rows)


def best_attempt(units: Units, attempt: Callable[[Units, bool], Attempt]) -> tuple[Attempt, bool]:
    """And whether the usual values showed a gain that no attempt could keep. `attempt` is also
    told whether it may pull far values in."""
    factors = np.maximum(units.swellings ** (1 / _MOST_WIDENINGS), REACH)
    attempts = [last := attempt(units, True)]
    while (is_pinned := last.pinned_columns()).any() and not last.is_proven():
        attempts.append(last := attempt(last.units.widened(np.where(is_pinned, factors, 1)), True))
    if last.is_proven() or not last.units.has_strays:
        return _least(attempts), False
    # Strays tie some classes' weights together, and leave the others free.
    attempts.append(attempt(units.widened(units.swellings), False))
    if _excess(attempts[-1].value, last.seen) > _SAME and last.value != last.seen:
        attempts.append(attempt(last.units, False))
        if attempts[-1].is_proven():
            return _least(attempts), False
    best = _least(attempts)
    if last.has_converged and _excess(best.value, last.seen) <= _CLOSE:
        return best._replace(has_converged=True), False
    is_narrowest = (units.swellings > 1) & (last.units.scales == units.scales)
    if not is_narrowest.any() or _excess(best.value, last.seen) <= _CLOSE:
        return best, False
    # Values that were pulled in act as a flag, so a lower objective alone raises only a doubt.
    is_silenced = is_narrowest & (best.strongest() < _SILENCED * last.strongest())
    return best._replace(has_converged=False), bool(is_silenced.any())


def _least(attempts: list[Attempt]) -> Attempt:
    """Of those that are as good, the latest that converged."""
    least = min(own.value for own in attempts)
    equals = (own for own in reversed(attempts) if not _excess(own.value, least) > _SAME)
    return max(equals, key=lambda own: own.has_converged)


def _excess(value: float, least: float) -> float:
    return (value - least) / max(least, LEAST_VALUE)
