"""One linear function of many rows."""

from gpuml.runtime.backend import Array, Backend


def linear_scores(backend: Backend, rows: Array, weights: Array, intercept: float) -> Array:
    """Each row . weights + intercept. Both `weights` and the sums are float64, so that an offset
    in the columns costs no accuracy. A row with NaN or infinity has no finite score."""
    if weights.shape != rows.shape[1:]:
        raise ValueError(f"There are {weights.size} weights for {rows.shape[1]} columns.")
    return backend.body(__name__).linear_scores(backend, rows, weights, intercept)
