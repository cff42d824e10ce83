import math

import numpy as np

from gpuml.kernels._cpu.jit import kernel
from gpuml.kernels.dense.lbfgs_step import CHANGE, GRADIENT, POINT, STEP, SUBGRADIENT, Penalty
from gpuml.runtime.backend import Backend, HostArray


def iterate_at(
    backend: Backend,
    point: HostArray,
    loss: float,
    sums: HostArray,
    count: int,
    penalty: Penalty,
    earlier: HostArray,
    vectors: HostArray,
) -> HostArray:
    return np.array([_iterate_at(point, float(loss), sums, 1 / count, *penalty, earlier, vectors)])


@kernel
def _iterate_at(
    point: HostArray,
    loss: float,
    sums: HostArray,
    row_share: float,
    is_fitted: HostArray,
    ridge: HostArray,
    lasso: HostArray,
    earlier: HostArray,
    vectors: HostArray,
) -> tuple[float, float, float, float]:
    """Twin: lbfgs_step.cu."""
    penalty_value = predicted = curvature = max_subgradient = step = change = 0.0
    for output in range(len(point) // len(ridge)):
        for column in range(len(ridge)):
            at = output * len(ridge) + column
            weight, limit = point[at], lasso[column]
            gradient = sums[column, output] * row_share * is_fitted[column] + ridge[column] * weight
            l1_part = math.copysign(limit, weight) if weight else -min(max(gradient, -limit), limit)
            subgradient = gradient + l1_part
            if len(earlier):
                step, change = weight - earlier[POINT, at], gradient - earlier[GRADIENT, at]
                predicted += step * earlier[SUBGRADIENT, at]
                curvature += step * change
            penalty_value += (ridge[column] * weight / 2 + l1_part) * weight
            max_subgradient = (
                math.inf if math.isnan(subgradient) else max(max_subgradient, abs(subgradient))
            )
            vectors[POINT, at], vectors[GRADIENT, at], vectors[SUBGRADIENT, at] = (
                weight,
                gradient,
                subgradient,
            )
            vectors[STEP, at], vectors[CHANGE, at] = step, change
    return loss * row_share + penalty_value, predicted, curvature, max_subgradient
