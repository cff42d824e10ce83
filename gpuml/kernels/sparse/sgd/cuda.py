from pathlib import Path

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.kernels.sparse.sgd import LEAST_SHRINK
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("sgd.cu")
VARIANTS = [{"REAL": np.dtype(real)} for real in (np.float32, np.float64)]
_THREADS = 128  # More than one warp, so that the kernel's reductions are barriers too.


def descend(
    backend: Backend,
    rows: SparseRows,
    signs: Array,
    centres: Array,
    scale: float,
    state: Array,
    picks: Array,
    rates: Array,
    alpha: float,
) -> None:
    Kernel(SOURCE, "descend", REAL=rows.dtype).launch(
        backend,
        1,
        _THREADS,
        starts=rows.starts,
        columns=rows.columns,
        values=rows.values,
        width=rows.n_columns,
        signs=signs,
        centres=centres,
        scale=scale,
        v=state,
        picks=picks,
        rates=rates,
        n_steps=len(picks),
        alpha=alpha,
        least_shrink=LEAST_SHRINK,
    )
