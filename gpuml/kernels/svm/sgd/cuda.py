from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("sgd.cu")
VARIANTS: list[dict[str, Any]] = [{"REAL": np.dtype(real)} for real in (np.float32, np.float64)]
_WARP, _MOST_WARPS, _COLUMNS_PER_THREAD = 32, 16, 4


def descend(
    backend: Backend,
    rows: Array,
    signs: Array,
    centres: Array,
    scale: float,
    state: Array,
    picks: Array,
    rates: Array,
    alpha: float,
) -> None:
    n_warps = min(blocks_for(state.shape[1], _WARP * _COLUMNS_PER_THREAD), _MOST_WARPS)
    Kernel(SOURCE, "descend", REAL=rows.dtype).launch(
        backend,
        1,
        n_warps * _WARP,
        rows=rows,
        n_columns=rows.shape[1],
        signs=signs,
        centres=centres,
        scale=scale,
        weights=state,
        picks=picks,
        rates=rates,
        n_steps=len(picks),
        alpha=alpha,
    )
