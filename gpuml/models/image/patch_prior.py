"""The mixture over patches from which missing pixels are predicted, and its adaptation by EM.

It starts from stationary textures of many directions. Patches are taken without their level and
their contrast, so a component is a covariance of unit mean variance.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from gpuml.kernels.distance.packing import AffineScaler
from gpuml.kernels.gaussian.cholesky import eigen_pairs, inverse_factors
from gpuml.kernels.gaussian.em import Rows, given_moments
from gpuml.kernels.image.conditional import N_COMPONENTS, SIDE, SIZE, Expectations, PatchPrior
from gpuml.runtime.backend import Array, Backend, HostArray

_NOISE_VAR = 5e-4
_SMOOTH_LENGTH = 2.0  # in pixels
_LEAST_CONTRAST = 15.0  # a variance, where the known values span 255
_PRIOR_PATCHES = 30.0
_LEAST_RESPONSIBILITY = 0.02


class Mixture(NamedTuple):
    weights: Array
    covariances: Array
    """float64 (N_COMPONENTS, SIZE, SIZE), with the flat patch as a null vector."""


def _power_law(power: float) -> Callable[[HostArray], HostArray]:
    return lambda distance: -(distance**power)


def _smooth(distance: HostArray) -> HostArray:
    """Matern's covariance of order 3/2. Unlike a power law, it carries a slope into a hole."""
    return (1 + distance / _SMOOTH_LENGTH) * np.exp(-distance / _SMOOTH_LENGTH)


@cache
def _oriented_covariances() -> HostArray:
    places = np.indices((SIDE, SIDE)).reshape(2, -1).T @ [1j, 1]
    lags, centring = places[:, None] - places, np.eye(SIZE) - 1 / SIZE
    # A covariance function, the stretch along one direction, and the number of directions.
    kinds = [(shape, 1.0, 1) for shape in (*map(_power_law, (0.6, 1.4, 1.85)), _smooth)]
    kinds += [(_power_law(1.7), 8.0, 16), (_power_law(1.2), 2.5, 6), (_smooth, 2.5, 6)]
    covariances = []
    for shape, stretch, count in kinds:
        for angle in np.pi * np.arange(count) / count:
            turned = lags * np.exp(1j * angle)
            covariance = centring @ shape(np.hypot(turned.real, turned.imag / stretch)) @ centring
            covariances.append(covariance / covariance.diagonal().mean())
    return np.array(covariances)


def first_mixture(backend: Backend) -> Mixture:
    weights = backend.xp.full(N_COMPONENTS, 1 / N_COMPONENTS)
    return Mixture(weights, backend.asarray(_oriented_covariances()))


def as_prior(backend: Backend, mixture: Mixture, rank: int) -> PatchPrior:
    """Each component as a probabilistic PCA with `rank` axes, and noise in all other directions."""
    xp, covariances = backend.xp, mixture.covariances
    if rank < SIZE - 1:
        values, vectors = eigen_pairs(backend, covariances)
        values[:, 1:-rank] = values[:, 1:-rank].mean(axis=1, keepdims=True)
        covariances = vectors * values[:, None] @ vectors.swapaxes(1, 2)
    # The flat patch gets unit variance for the inversion, and no precision after it.
    factors, _ = inverse_factors(backend, covariances + 1 / SIZE + _NOISE_VAR * xp.eye(SIZE))
    precisions = factors @ factors.swapaxes(1, 2) - 1 / (SIZE * (1 + _NOISE_VAR))
    offsets = xp.log(mixture.weights) + xp.log(factors.diagonal(0, 1, 2)).sum(axis=1)
    return PatchPrior(
        backend.contiguous(precisions, np.float32),
        offsets.astype(np.float32),
        _LEAST_CONTRAST,
    )


def adapted(
    backend: Backend, start: Mixture, patches: Array, weights: Array, found: Expectations
) -> Mixture:
    """The M-step for filled `patches` of some `weights`, with `start` as a conjugate prior.
    Dividing a patch by its spread gives Tyler's estimator of the shape."""
    xp = backend.xp
    shapes = (patches - patches.mean(axis=1, keepdims=True)) / xp.sqrt(found.spreads)[:, None]
    shares = found.responsibilities * (found.responsibilities > _LEAST_RESPONSIBILITY)
    rows = Rows(shapes, AffineScaler(xp.zeros(SIZE), xp.ones(SIZE)), weights)
    origins = xp.zeros((N_COMPONENTS, SIZE), np.float32)
    moments = given_moments(backend, rows, backend.contiguous(shares.T), origins, is_full=True)
    sums = xp.tril(moments.products) + xp.tril(moments.products, -1).swapaxes(1, 2)
    sums += _PRIOR_PATCHES * start.covariances
    counts = moments.weights + _PRIOR_PATCHES * N_COMPONENTS * start.weights
    variances = sums.diagonal(0, 1, 2).mean(axis=1)
    return Mixture(counts / counts.sum(), sums / variances[:, None, None])
