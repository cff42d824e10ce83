"""From the estimator's parameters to the settings of a fit."""

from typing import Any

import numpy as np

from gpuml.models._base import params
from gpuml.models.decomposition.posterior import Settings
from gpuml.runtime.backend import HostArray, to_host

_STD_RANGE = 1e-110, 1e110
_VARIANCE_RANGE = 1e-220, 1e220


def checked_settings(model: Any, shape: tuple[int, int]) -> tuple[Settings, HostArray | None]:
    """The settings, and as columns the eigenvectors of a weights' prior given as a matrix."""
    count, prior, turn = min(shape), model.weight_prior_var, None
    if model.n_components is not None:
        count = params.whole_number("n_components", model.n_components, 1)
    elif _is_array(prior):
        count = len(prior)
    if count > min(shape):
        raise ValueError(
            f"n_components is {count}, but X has n_samples={shape[0]} and n_features={shape[1]}, "
            "and it cannot exceed either."
        )
    prior = _covariance("weight_prior_var", prior, count)
    if isinstance(prior, np.ndarray):
        prior, turn = (part[..., ::-1].copy() for part in np.linalg.eigh(prior))
    elif prior is not None:
        prior = np.full(count, prior)
    noise_var = None
    if model.noise_std is not None:
        noise_var = params.real_number("noise_std", model.noise_std, *_STD_RANGE) ** 2
    settings = Settings(
        n_components=count,
        noise_var=noise_var,
        prior_var=prior,
        mean_prior=_covariance("mean_prior_var", model.mean_prior_var, shape[1]),
        max_iter=params.whole_number("max_iter", model.max_iter, 1),
        tol=params.real_number("tol", model.tol, 0),
        seed=params.seed(0 if model.random_state is None else model.random_state),
    )
    return settings, turn


def _is_array(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _covariance(name: str, value: Any, size: int) -> float | HostArray | None:
    if not _is_array(value):
        return None if value is None else params.real_number(name, value, *_VARIANCE_RANGE)
    matrix = to_host(value)
    if matrix.shape != (size, size) or matrix.dtype.kind not in "iuf":
        raise ValueError(
            f"{name} must be a number or a {size} x {size} covariance matrix, but it has shape "
            f"{matrix.shape} and dtype {matrix.dtype}."
        )
    matrix = matrix.astype(np.float64)
    if not (
        np.isfinite(matrix).all()
        and np.abs(matrix - matrix.T).max() <= 1e-6 * np.abs(matrix).max()
        and np.linalg.eigvalsh(matrix)[0] > 0
    ):
        raise ValueError(f"{name} must be symmetric and positive definite.")
    symmetric: HostArray = (matrix + matrix.T) / 2
    return symmetric
