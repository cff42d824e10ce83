"""The mean and the spread of each column."""

import numpy as np

from gpuml.runtime.backend import Array, Backend, HostArray, to_host


def column_moments(
    backend: Backend, rows: Array, weights: Array | None = None
) -> tuple[HostArray, HostArray]:
    """Weighted means and population variances of C-ordered rows, as float64 on the host.

    Sums are float64, in a fixed order, and taken about the heaviest row, so that an offset
    costs no accuracy and a constant column has a variance of exactly zero. `weights` is float64.
    The bodies agree to rounding.
    """
    if weights is None:
        origin, mass, weights = rows[0], float(len(rows)), backend.xp.empty(0)
    else:
        origin, mass = rows[int(weights.argmax())], float(weights.sum())
    with np.errstate(over="ignore", invalid="ignore"):
        partials = backend.body(__name__).sum_deviations(backend, rows, origin, weights)
        shift, square = to_host(partials.sum(axis=0)) / mass
        variances = np.maximum(square - shift**2, 0)
    if not np.isfinite(variances).all():
        column = int(np.isfinite(variances).argmin())
        raise ValueError(f"X column {column} holds values whose squares overflow. Rescale it.")
    return to_host(origin) + shift, variances
