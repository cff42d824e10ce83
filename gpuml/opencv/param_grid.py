"""The grids and the folds of `SVM.trainAuto`. They are OpenCV's, so the same settings win."""

import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from gpuml._docstrings import documented
from gpuml._persistence import Persistent
from gpuml.opencv.glossary import GLOSSARY
from gpuml.opencv.seeds import fixed_draws
from gpuml.runtime.backend import HostArray

_MAX_VALUES = 10_000


@documented(GLOSSARY)
class ParamGrid(Persistent):
    """The geometric series of values that `SVM.trainAuto` tries for one setting.

    Parameters
    ----------
    $grid

    Attributes
    ----------
    minVal, maxVal, logStep : float
        The parameters, which may be assigned.

    Examples
    --------
    >>> import gpuml.opencv as ml
    >>> ml.ParamGrid_create(0.1, 500, 5).logStep
    5.0
    """

    def __init__(self, minVal: float = 0.0, maxVal: float = 0.0, logstep: float = 1.0) -> None:
        self.minVal, self.maxVal = sorted((float(minVal), float(maxVal)))
        self.logStep = max(float(logstep), 1.0)

    @classmethod
    def create(cls, minVal: float = 0.0, maxVal: float = 0.0, logstep: float = 1.0) -> Self:
        """Return a grid.

        Parameters
        ----------
        $grid
        """
        return cls(minVal, maxVal, logstep)


def values_of(grid: ParamGrid, current: float) -> list[float]:
    """From the least, by factors of the step, while below the most. A step of 1 keeps `current`."""
    if grid.logStep <= 1:
        return [current]
    if not (
        0 < grid.minVal <= grid.maxVal
        and math.log(grid.maxVal / grid.minVal, grid.logStep) < _MAX_VALUES
    ):
        raise ValueError(
            f"A ParamGrid needs 0 < minVal <= maxVal, and at most {_MAX_VALUES:,} values."
        )
    values = [grid.minVal]
    while values[-1] * grid.logStep < grid.maxVal:
        values.append(values[-1] * grid.logStep)
    return values


def folds_of(n_rows: int, n_folds: int, labels: HostArray | None) -> Iterator[list[HostArray]]:
    """Each fold's training and held-out rows. They are stratified by any `labels`."""
    draws = iter(fixed_draws(4 * n_rows).tolist())

    def shuffled(rows: HostArray) -> HostArray:
        mixed = rows.tolist()
        for _ in rows:
            first, second = next(draws) % len(rows), next(draws) % len(rows)
            mixed[first], mixed[second] = mixed[second], mixed[first]
        return np.array(mixed, np.intp)

    def cuts(count: int) -> HostArray:
        return (np.arange(1, n_folds) * count + n_folds // 2) // n_folds

    order = shuffled(np.arange(n_rows))
    if labels is not None:
        classes = [order[labels[order] == label] for label in np.unique(labels)]
        parts = zip(*(np.split(own, cuts(len(own))) for own in classes), strict=True)
        order = np.concatenate([shuffled(np.concatenate(part)) for part in parts])
    starts = cuts(n_rows).tolist()
    for start in (0, *starts):
        yield np.split(np.roll(order, -start), [n_rows - starts[0]])
