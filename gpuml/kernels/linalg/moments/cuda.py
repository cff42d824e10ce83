from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("moments.cu")
VARIANTS: list[dict[str, Any]] = [{"REAL": np.dtype(real)} for real in (np.float32, np.float64)]
_THREADS, _MOST_THREADS, _FEWEST_ROWS = 256, 2**17, 64


def sum_deviations(backend: Backend, rows: Array, origin: Array, weights: Array) -> Array:
    n_rows, n_columns = rows.shape
    n_shares = min(blocks_for(n_rows, _FEWEST_ROWS), blocks_for(_MOST_THREADS, n_columns))
    partials = backend.xp.empty((n_shares, 3, n_columns))
    Kernel(SOURCE, "sum_deviations", REAL=rows.dtype).launch(
        backend,
        blocks_for(n_shares * n_columns, _THREADS),
        _THREADS,
        rows=rows,
        n_rows=n_rows,
        n_columns=n_columns,
        n_shares=n_shares,
        origin=origin,
        weights=weights,
        is_weighted=len(weights) > 0,
        partials=partials,
    )
    return partials
