from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.dense.rprop_step import StepRule
from gpuml.runtime.backend import Array, Backend, to_host

SOURCE = Path(__file__).with_name("rprop_step.cu")
VARIANTS: list[dict[str, Any]] = [{"REAL": np.dtype(real)} for real in (np.float32, np.float64)]
_THREADS, _MOST_BLOCKS = 256, 512


def rprop_step(
    backend: Backend,
    weights: Array,
    state: Array,
    penalised: Array,
    loss: Array,
    gradient: Array,
    rule: StepRule,
) -> Any:
    losses = backend.xp.empty(min(blocks_for(len(weights), _THREADS), _MOST_BLOCKS))
    Kernel(SOURCE, "rprop_step", REAL=weights.dtype).launch(
        backend,
        len(losses),
        _THREADS,
        rule={name: float(value) for name, value in rule._asdict().items()},
        n_weights=len(weights),
        penalised=penalised,
        loss=backend.asarray(loss),
        gradient=gradient,
        weights=weights,
        steps=state[0],
        signs=state[1],
        losses=losses,
    )
    return to_host(losses).sum()
