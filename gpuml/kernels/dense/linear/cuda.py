import numpy as np

from gpuml.runtime.backend import Array, Backend


def linear_scores(backend: Backend, rows: Array, weights: Array, intercept: float) -> Array:
    with np.errstate(all="ignore"):
        return (rows.astype(np.float64) @ weights[:, None])[:, 0] + intercept
