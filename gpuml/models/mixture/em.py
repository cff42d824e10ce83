"""EM as sums over rows and an update. The rows may come in any chunks, from anywhere: their
`Moments` add up. All state stays on the device, in one frame."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.distance.packing import Frame, Reread, Unpacked
from gpuml.kernels.gaussian.em import Moments, Rows, expected_moments
from gpuml.kernels.gaussian.parameters import Estimates, estimate
from gpuml.models.cluster.scaler import Sample, Spread
from gpuml.models.mixture.covariances import Safeguard, secured
from gpuml.models.mixture.density import Gaussians, log_volume
from gpuml.runtime.backend import Array, Backend


class Mixture(NamedTuple):
    gaussians: Gaussians
    covariances: Array
    """In the shape of the whiteners."""


class Run(NamedTuple):
    mixture: Mixture
    log_likelihoods: list[float]
    """The mean over the rows before each update, in the units of X."""
    converged: bool


class Updater:
    """The M-step for one type of covariance and one table's units."""

    def __init__(
        self,
        backend: Backend,
        covariance_type: str,
        reg_covar: float | None,
        spread: Spread,
        dtype: Any,
    ) -> None:
        self.backend, self.covariance_type, self.dtype = backend, covariance_type, dtype
        frame, deviations = spread.units.frame(dtype), spread.units.deviations
        self.frame, self.log_volume = frame.on(backend), log_volume(frame)
        steady = spread.steady_deviations()
        if covariance_type == "spherical":  # One variance must respect every column's floor.
            steady = deviations = np.full_like(steady, spread.comparable_deviations().max())

        def variances(deviations: Array) -> Array:
            return backend.asarray((np.where(deviations > 0, deviations, 1) * frame.scale) ** 2)

        added = None if reg_covar is None else backend.asarray(reg_covar * frame.scale**2)
        widest = variances(deviations) if (deviations > steady).any() else None
        self._guard = Safeguard(added, variances(steady), dtype, widest)

    def update(self, found: Estimates) -> Mixture:
        return self.mixture(found.shares, found.means, found.covariances, is_estimate=True)

    def mixture(
        self, weights: Array, means: Array, covariances: Array, *, is_estimate: bool
    ) -> Mixture:
        """Make covariances fit the type and safe. Given ones have nothing added to them."""
        guard = self._guard
        if guard.added is not None and not is_estimate:
            guard = guard._replace(added=0 * guard.added)
        if self.covariance_type == "tied" and len(covariances) > 1:
            covariances = (covariances * weights[:, None, None]).sum(axis=0, keepdims=True)
        elif self.covariance_type == "spherical":
            squares = self.frame.scale**2
            covariances = (covariances / squares).mean(axis=1, keepdims=True) * squares
        covariances, whiteners = secured(self.backend, covariances, guard)
        return Mixture(Gaussians(weights, means, whiteners), covariances)

    def from_membership(
        self, moments_about: Callable[[Array, bool], Moments], count: int, near: Array | None
    ) -> Mixture:
        """A first M-step. `moments_about(anchors, is_final)` sums over given labels or
        responsibilities: once for the means, when diagonals will do, and once about those.
        Points `near` the means spare the first sum."""
        if near is None:
            origins = self.backend.xp.zeros((count, len(self.frame.centre)), self.dtype)
            near = estimate(self.backend, *moments_about(origins, False)[:3], origins).means
        anchors = self.backend.contiguous(near, self.dtype)
        return self.update(estimate(self.backend, *moments_about(anchors, True)[:3], anchors))


def run_em(
    updater: Updater,
    rows: ChunkedRows,
    mixture: Mixture,
    max_iter: int,
    tol: float,
    earlier: float = -np.inf,
    advance: Callable[[int], None] = lambda steps: None,
) -> Run:
    """Iterate until the mean log-likelihood, `earlier` at first, changes by less than `tol`."""
    history: list[float] = []
    backend = updater.backend
    while len(history) < max_iter:
        gaussians = mixture.gaussians
        moments = rows.total(_moments_under, updater.frame, rows.largest_weight, gaussians)
        found = estimate(backend, *moments[:3], gaussians.anchors(backend, updater.dtype))
        mixture = updater.update(found)
        history.append((moments.log_likelihood / found.mass).item() + updater.log_volume)
        advance(1)
        if abs(history[-1] - earlier) < tol:
            return Run(mixture, history, converged=True)
        earlier = history[-1]
    return Run(mixture, history, converged=False)


def framed_rows(backend: Backend, chunk: Chunk, frame: Frame, weight_unit: float) -> Rows:
    sample = Sample.of(chunk, weight_unit)
    return chunk.kept("framed", lambda: sample.rows_in(backend, frame.on(backend)))


def _moments_under(
    backend: Backend, chunk: Chunk, frame: Frame, weight_unit: float, gaussians: Gaussians
) -> Moments:
    rows = framed_rows(backend, chunk, frame, weight_unit)
    panels = chunk.kept("panels", lambda: Reread(backend, Unpacked(rows.X, rows.frame))).read()
    components = gaussians.components(backend, rows.X.dtype)
    return expected_moments(backend, rows, panels, components)
