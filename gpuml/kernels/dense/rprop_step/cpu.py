from typing import Any

import numpy as np

from gpuml.kernels.dense.rprop_step import StepRule
from gpuml.runtime.backend import Backend, HostArray


def rprop_step(
    backend: Backend,
    weights: HostArray,
    state: HostArray,
    penalised: HostArray,
    loss: Any,
    gradient: HostArray,
    rule: StepRule,
) -> Any:
    pulls, steps = rule.penalty * penalised * weights, state[0]
    loss = loss + (pulls * weights).sum() / 2
    signs = np.sign(gradient + pulls).astype(weights.dtype)
    agreement = signs * state[1]
    grown = np.where(agreement > 0, np.minimum(steps * rule.growth, rule.most), steps)
    state[0] = np.where(agreement < 0, np.maximum(steps * rule.shrinkage, rule.least), grown)
    state[1] = signs * (agreement >= 0)
    weights -= signs * state[0]
    return loss
