"""`ParamGrid`: the values that `SVM.trainAuto` tries for one parameter."""

import math
from typing import Self

from gpuml._persistence import Persistent

_MOST_VALUES = 10_000


class ParamGrid(Persistent):
    def __init__(self, minVal: float = 0.0, maxVal: float = 0.0, logstep: float = 1.0) -> None:
        self.minVal, self.maxVal = sorted((float(minVal), float(maxVal)))
        self.logStep = max(float(logstep), 1.0)

    @classmethod
    def create(cls, minVal: float = 0.0, maxVal: float = 0.0, logstep: float = 1.0) -> Self:
        return cls(minVal, maxVal, logstep)


def values_of(grid: ParamGrid, current: float) -> list[float]:
    """From the least, by factors of the step, while below the most. A step of 1 keeps `current`."""
    if grid.logStep <= 1:
        return [current]
    if not (
        0 < grid.minVal <= grid.maxVal
        and math.log(grid.maxVal / grid.minVal, grid.logStep) < _MOST_VALUES
    ):
        raise ValueError(
            f"A ParamGrid needs 0 < minVal <= maxVal, and at most {_MOST_VALUES:,} values."
        )
    values = [grid.minVal]
    while values[-1] * grid.logStep < grid.maxVal:
        values.append(values[-1] * grid.logStep)
    return values
