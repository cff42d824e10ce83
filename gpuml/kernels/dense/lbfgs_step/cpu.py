import math

import numpy as np

from gpuml.kernels._cpu.jit import kernel
from gpuml.kernels.dense.lbfgs_step import CHANGE, GRADIENT, POINT, SLOPE, STEP, Terms
from gpuml.runtime.backend import Backend, HostArray


def assess(
    backend: Backend,
    point: HostArray,
    loss: float,
    sums: HostArray,
    count: int,
    terms: Terms,
    earlier: HostArray,
    vectors: HostArray,
) -> HostArray:
    return np.array([_assess(point, float(loss), sums, 1 / count, *terms, earlier, vectors)])


@kernel
def _assess(
    point: HostArray,
    loss: float,
    sums: HostArray,
    share: float,
    is_fitted: HostArray,
    ridge: HostArray,
    lasso: HostArray,
    earlier: HostArray,
    vectors: HostArray,
) -> tuple[float, float, float, float]:
    """Twin: lbfgs_step.cu."""
    penalty = expected = bend = steepest = step = change = 0.0
    for output in range(len(point) // len(ridge)):
        for unit in range(len(ridge)):
            at = output * len(ridge) + unit
            weight, limit = point[at], lasso[unit]
            gradient = sums[unit, output] * share * is_fitted[unit] + ridge[unit] * weight
            pull = math.copysign(limit, weight) if weight else -min(max(gradient, -limit), limit)
            slope = gradient + pull
            if len(earlier):
                step, change = weight - earlier[POINT, at], gradient - earlier[GRADIENT, at]
                expected += step * earlier[SLOPE, at]
                bend += step * change
            penalty += (ridge[unit] * weight / 2 + pull) * weight
            steepest = math.inf if math.isnan(slope) else max(steepest, abs(slope))
            vectors[POINT, at], vectors[GRADIENT, at], vectors[SLOPE, at] = weight, gradient, slope
            vectors[STEP, at], vectors[CHANGE, at] = step, change
    return loss * share + penalty, expected, bend, steepest
