"""Checks on arrays of parameters, whether a user gives them or a model file holds them."""

from typing import Any

import numpy as np

from gpuml.data.validation import as_array
from gpuml.runtime import limits
from gpuml.runtime.backend import HostArray, to_host

_SUM_TOLERANCE = 1e-5


def given_array(name: str, value: Any, shape: tuple[int, ...], most: float = np.inf) -> HostArray:
    """A float64 copy on the host, of this shape, finite and at most `most` in magnitude."""
    array = to_host(as_array(value, name))
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, not {array.dtype}.")
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    array = array.astype(np.float64)
    if np.abs(array).max(initial=0) > most:
        raise ValueError(f"{name} is larger than {most:g} in magnitude, which is the limit.")
    return array


def given_points(name: str, value: Any, shape: tuple[int, ...]) -> HostArray:
    # Twice the limit, since a mean of values at the limit may be rounded beyond it.
    return given_array(name, value, shape, 2 * limits.MAX_MEASURED_MAGNITUDE)


def given_shares(name: str, value: Any, count: int) -> HostArray:
    shares = given_array(name, value, (count,))
    if (shares < 0).any() or abs(shares.sum() - 1) > _SUM_TOLERANCE:
        raise ValueError(f"{name} must not be negative and must sum to 1, unlike {shares}.")
    shares /= shares.sum()
    return shares
