"""EM as sums over rows and an update. The rows may come in any chunks, from anywhere: their
`Moments` add up. All state stays on the device, in scaled units."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.distance.packing import AffineScaler, PanelCache, Unpacked, scale_for
from gpuml.kernels.gaussian.em import Moments, Rows, expected_moments
from gpuml.kernels.gaussian.parameters import Estimates, estimate
from gpuml.models.cluster.base import distance_scales, relative_weights
from gpuml.models.mixture.covariances import Regulariser, attempted, is_full, outer, regularised
from gpuml.models.mixture.density import Gaussians, log_volume
from gpuml.models.preprocessing.scaler import Scaler
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_SAMPLE_CELLS, _FEWEST_ROWS, _MOST_ROWS = 2**18, 64, 4096
_SPACING = 8  # rows; fewer lie close together by chance
_RESIDUAL_WIDTH = 100  # deviations, which puts the floor at a hundredth of the residual variance
_RIDGE = 1e-14


class Mixture(NamedTuple):
    gaussians: Gaussians
    covariances: Array
    """In the shape of the whiteners."""


class Run(NamedTuple):
    mixture: Mixture
    log_likelihoods: list[float]
    """The mean over the rows before each update, in the units of X."""
    converged: bool


class MStep:
    """The M-step for one type of covariance and one table's units."""

    def __init__(
        self, rows: ChunkedRows, scaler: Scaler, covariance_type: str, reg_covar: float | None
    ) -> None:
        self.backend, self.covariance_type, self.dtype = rows.backend, covariance_type, rows.dtype
        backend, scale = rows.backend, scale_for(scaler.deviations, rows.dtype)
        affine = AffineScaler(scaler.medians, scale)
        self.affine, self.log_volume = affine.on(backend), log_volume(affine)
        widths = _narrowest_widths(rows, covariance_type) if reg_covar is None else np.inf
        units = np.minimum(scaler.scales, widths)
        if covariance_type == "spherical":  # One variance serves all columns.
            units[:] = np.minimum(distance_scales(scaler), widths).max()
        added = None if reg_covar is None else backend.asarray(reg_covar * scale**2)
        variances = backend.asarray((np.where(units > 0, units, 1) * scale) ** 2)
        self._regulariser = Regulariser(added, variances, rows.dtype)
        self._tests_floors: bool | None = None

    def update(self, found: Estimates, log_likelihood: Array) -> tuple[Mixture, float]:
        """The new mixture, and the mean of the summed log-likelihood in the units of X. One
        read-back brings that and the verdict on the covariances, which seldom asks for more."""
        backend, how = self.backend, self._regulariser
        pooled = self._pooled(found.weights, found.covariances)
        attempt = attempted(backend, pooled, how, self._tests_floors)
        numbers = log_likelihood / found.total_weight
        if attempt.evidence.size:
            numbers = backend.xp.concatenate([numbers, attempt.evidence])
        mean, *evidence = numbers.tolist()
        holds, self._tests_floors = attempt.verdict(evidence)
        covariances, whiteners = (
            attempt[:2] if holds else regularised(backend, pooled, how, attempt)
        )
        gaussians = Gaussians(found.weights, found.means, whiteners)
        return Mixture(gaussians, covariances), mean + self.log_volume

    def mixture(
        self, weights: Array, means: Array, covariances: Array, *, is_estimate: bool
    ) -> Mixture:
        """Make covariances fit the type, and regularise them. Nothing is added to given ones."""
        how = self._regulariser
        if how.added is not None and not is_estimate:
            how = how._replace(added=0 * how.added)
        covariances, whiteners = regularised(self.backend, self._pooled(weights, covariances), how)
        return Mixture(Gaussians(weights, means, whiteners), covariances)

    def _pooled(self, weights: Array, covariances: Array) -> Array:
        if self.covariance_type == "tied" and len(covariances) > 1:
            return (covariances * weights[:, None, None]).sum(axis=0, keepdims=True)
        if self.covariance_type == "spherical":
            squares = self.affine.scale**2
            return (covariances / squares).mean(axis=1, keepdims=True) * squares
        return covariances

    def from_membership(
        self, moments_about: Callable[[Array, bool], Moments], count: int, near: Array | None
    ) -> Mixture:
        """A first M-step. `moments_about(anchors, is_final)` sums over given labels or
        responsibilities: once for the means, when diagonals will do, and once about those.
        Points `near` the means spare the first sum."""
        if near is None:
            origins = self.backend.xp.zeros((count, len(self.affine.centre)), self.dtype)
            near = estimate(self.backend, *moments_about(origins, False)[:3], origins).means
        anchors = self.backend.contiguous(near, self.dtype)
        found = estimate(self.backend, *moments_about(anchors, True)[:3], anchors)
        return self.mixture(found.weights, found.means, found.covariances, is_estimate=True)


def run_em(
    m_step: MStep,
    rows: ChunkedRows,
    mixture: Mixture,
    max_iter: int,
    tol: float,
    earlier: float = -np.inf,
    advance: Callable[[int], None] = lambda steps: None,
) -> Run:
    """Iterate until the mean log-likelihood, `earlier` at first, changes by less than `tol`."""
    history: list[float] = []
    backend = m_step.backend
    while len(history) < max_iter:
        gaussians = mixture.gaussians
        moments = rows.total(_moments_under, m_step.affine, rows.largest_weight, gaussians)
        found = estimate(backend, *moments[:3], gaussians.anchors(backend, m_step.dtype))
        mixture, log_likelihood = m_step.update(found, moments.log_likelihood)
        history.append(log_likelihood)
        advance(1)
        if abs(history[-1] - earlier) < tol:
            return Run(mixture, history, converged=True)
        earlier = history[-1]
    return Run(mixture, history, converged=False)


def weighted_rows(backend: Backend, chunk: Chunk, affine: AffineScaler, weight_unit: float) -> Rows:
    def rows() -> Rows:
        X, weights = chunk.X, relative_weights(chunk, weight_unit)
        weights = backend.xp.ones(len(X), X.dtype) if weights is None else weights.astype(X.dtype)
        return Rows(X, affine.on(backend), weights)

    return chunk.cached("weighted rows", rows)


def _narrowest_widths(rows: ChunkedRows, covariance_type: str) -> HostArray:
    """For each column, how wide its values would spread if all lay as densely as in its narrowest
    mode, from the smallest m-spacing of a sample. It is above the standard deviation unless the
    column has narrow clusters, which a floor in units of that deviation would merge. Likewise if
    the other columns nearly determine it, as a start time does an end time."""
    xp, count = rows.backend.xp, min(max(_SAMPLE_CELLS // rows.n_columns, _FEWEST_ROWS), _MOST_ROWS)
    sample = rows.take(np.arange(0, len(rows), -(-len(rows) // count)))
    X = sample.X if sample.weights is None else sample.X[sample.weights > 0]
    if len(X) <= _SPACING:
        return np.full(rows.n_columns, np.inf)
    values = xp.sort(rows.backend.contiguous(X.T, np.float64), axis=1)
    spacings = values[:, _SPACING:] - values[:, :-_SPACING]
    n_distinct = 1 + (values[:, 1:] > values[:, :-1]).sum(axis=1)
    widths = to_host(xp.where(spacings > 0, spacings, np.inf).min(axis=1) * n_distinct)
    if is_full(covariance_type) and X.dtype == np.float64 and len(X) > 2 * rows.n_columns:
        centred = X - X.sum(axis=0) / len(X)
        residuals = _residual_deviations(to_host(centred.T @ centred) / len(X))
        widths = np.minimum(widths, _RESIDUAL_WIDTH * residuals)
    return widths


def _residual_deviations(covariance: HostArray) -> HostArray:
    """Of each column's regression on the others, or infinity where only rounding is left."""
    deviations, ridge = np.sqrt(np.diag(covariance)), _RIDGE * len(covariance)
    correlations = covariance / outer(np.where(deviations > 0, deviations, np.inf))
    shares = 1 / np.diag(np.linalg.inv(correlations + ridge * np.eye(len(covariance))))
    return np.where(shares > 100 * ridge, deviations * np.sqrt(np.abs(shares)), np.inf)


def _moments_under(
    backend: Backend, chunk: Chunk, affine: AffineScaler, weight_unit: float, gaussians: Gaussians
) -> Moments:
    rows = weighted_rows(backend, chunk, affine, weight_unit)
    panels = chunk.cached("panels", lambda: PanelCache(backend, Unpacked(*rows[:2])))
    components = gaussians.components(backend, rows.X.dtype)
    return expected_moments(backend, rows, panels, components)
