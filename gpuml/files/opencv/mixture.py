"""EM."""

from contextlib import suppress
from typing import Any

import numpy as np

from gpuml.files.opencv.fields import Fields, criteria_nodes
from gpuml.files.opencv.fitting import fitted
from gpuml.files.opencv.kinds import Settings
from gpuml.files.opencv.storage.writing import Records
from gpuml.models.mixture.covariances import diagonals, is_full, stacked, unstacked
from gpuml.models.mixture.gaussian_mixture import GaussianMixture
from gpuml.runtime.backend import HostArray

_TYPES = {"spherical": "spherical", "diagonal": "diag", "generic": "full"}
LEAST_VARIANCE = float(np.finfo(float).eps)
# OpenCV computes spherical densities wrongly, so they are written as diagonal, with this key.
_SPHERICAL = "gpuml_is_spherical"


def read(fields: Fields) -> tuple[Any, Settings]:
    is_legacy = "covMatType" in fields  # OpenCV 2 kept its settings at the top.
    training = fields if is_legacy else fields.child("training_params")
    type_key, means = "covMatType" if is_legacy else "cov_mat_type", fields.trained_matrix("means")
    count, n = means.shape
    if training.integer("nclusters", 1) != count:
        fields.refuse("means", "do not fit nclusters")
    type_index = 0 if _SPHERICAL in fields else training.word(type_key, list(_TYPES))
    kind, weights = list(_TYPES.values())[type_index], fields.reals("weights", count)
    covariances = fields.stacked("covs", count, n * n).reshape(count, n, n)
    if (weights < 0).any() or not weights.any() or (diagonals(covariances) < 0).any():
        raise ValueError("its weights or variances are negative")
    if is_full(kind):
        whiteners = np.stack([_whitener(covariance) for covariance in covariances])
    else:
        covariances = np.maximum(diagonals(covariances), LEAST_VARIANCE)
        whiteners = 1 / np.sqrt(covariances)
    settings = {"ClustersNumber": count, "CovarianceMatrixType": type_index, **training.criteria()}
    return fitted(
        GaussianMixture(count, covariance_type=kind),
        n,
        "float64",
        covariance_type_=kind,
        weights_=weights / weights.sum(),
        means_=means,
        covariances_=unstacked(covariances, kind),
        precisions_cholesky_=unstacked(whiteners, kind),
        converged_=True,
        n_iter_=0,
        lower_bound_=-np.inf,
        lower_bounds_=[],
    ), settings


def whiteners_of(axes: HostArray, precisions: HostArray) -> HostArray:
    """Upper triangular factors, from eigenvectors in columns and inverse eigenvalues. No product is
    formed first, since that would square the range of the numbers."""
    roots = axes * np.sqrt(precisions)[..., None, :]
    upper = np.asarray(np.linalg.qr(roots.mT[..., ::-1], mode="r")).mT[..., ::-1, ::-1]
    signed: HostArray = upper * np.sign(upper.diagonal(axis1=-2, axis2=-1))[..., None, :]
    return signed


def _whitener(covariance: HostArray) -> HostArray:
    with suppress(np.linalg.LinAlgError):  # Unlike eigenvalues, this does not mind the units.
        whitener: HostArray = np.triu(np.linalg.inv(np.linalg.cholesky(covariance).T))
        if np.square(whitener).sum() * LEAST_VARIANCE < 1:
            return whitener
    values, axes = np.linalg.eigh(covariance)
    return whiteners_of(axes, 1 / np.maximum(np.abs(values), LEAST_VARIANCE))


def write(model: Any, settings: Settings) -> dict[str, Any]:
    kind, (count, n) = model.covariance_type_, model.means_.shape
    covariances = stacked(model.covariances_, kind, n)
    if not is_full(kind):
        covariances = covariances[:, None] * np.eye(n)
    return {
        "training_params": {
            "nclusters": count,
            "cov_mat_type": "generic" if is_full(kind) else "diagonal",
            **criteria_nodes(settings, model.max_iter, 1e-6),
        },
        **({_SPHERICAL: 1} if kind == "spherical" else {}),
        "weights": model.weights_[None],
        "means": model.means_,
        "covs": Records.of(np.broadcast_to(covariances, (count, n, n))),
    }
