"""Coordinate ascent on the evidence lower bound, for complete data and for incomplete data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from gpuml.models.decomposition.initialisation import MOST_SPURIOUS
from gpuml.models.decomposition.posterior import (
    MeanPrior,
    Posterior,
    Settings,
    diagonal,
    inactive_variances,
    inverse,
    log_det,
    positive_root,
)
from gpuml.runtime.backend import Array, Backend, to_host

_NOISE_FACTORS = 0.8, 1.5  # the least and the most that one iteration may multiply the variance by
_UNMOVED = 1e-8
_LEAST_VIABLE = 0.25  # of the strength that the weakest surviving component can have


class Observations(Protocol):
    """The data, as the updates see it."""

    n_rows: int
    n_columns: int
    n_cells: int
    """That are not missing."""
    least_noise_var: float
    ones: Array
    """The vector that the mean is multiplied by: one value for each row of the scores."""
    row_counts: Array
    column_counts: Array
    """Cells present in each row and each column, or a single count that holds for all."""

    def weights(self, q: Posterior) -> Array:
        """The best weights given the rest of q, or better ones than q's."""

    def scores(self, q: Posterior) -> Array:
        """Likewise for the scores."""

    def residuals(self, q: Posterior) -> tuple[Array, Array]:
        """The sum of all squared residuals, and the residuals' sum in each column."""


@dataclass
class Fit:
    posterior: Posterior
    bounds: list[float]
    converged: bool


class CoordinateAscent:
    """Each step maximises the bound over one part of q, so the bound cannot fall."""

    def __init__(self, backend: Backend, data: Observations, settings: Settings) -> None:
        self.xp, self.data, self.settings = backend.xp, data, settings
        self.mean_prior = MeanPrior(self.xp, settings.mean_prior, data.n_columns)

    def run(
        self, q: Posterior, advance: Callable[[int], None], start: Literal["exact", "near", "rough"]
    ) -> Fit:
        """Iterate from q.

        An exact start is the best for its noise level, so it is done if that level stays.
        From a rough one, a learned noise level moves slowly: a sudden rise would switch
        components off for good, and a sudden fall would freeze needless ones in place. And at the
        end the weakest components, which may be noise, must earn their part of the bound.
        """
        is_rough = start == "rough"
        factors = _NOISE_FACTORS if is_rough else (0.0, math.inf)
        n_trials = MOST_SPURIOUS * (is_rough and self.settings.prior_var is None)
        bounds: list[float] = []
        for _ in range(self.settings.max_iter):
            if len(q.weights) and (bounds or start != "exact"):
                self._update_factors(q)
            if len(q.weights) and start != "exact":
                self._recentre(q)
                self._rotate(q)
            noise_range = q.noise_var * factors[0], q.noise_var * factors[1]
            noise_before = q.noise_var
            bound, n_viable, is_held = self._update_rest(q, noise_range)
            gain = bound - bounds[-1] if bounds else math.inf
            if start == "exact" and not bounds and abs(q.noise_var / noise_before - 1) < _UNMOVED:
                gain = 0.0
            is_done = gain <= self.settings.tol * self.data.n_cells and not is_held
            if is_done and n_trials and len(q.weights):
                n_viable, n_trials = min(n_viable, len(q.weights) - 1), n_trials - 1
            if n_viable < len(q.weights):
                fewer = q.leading(n_viable)
                other_bound, _, _ = self._update_rest(fewer, noise_range)
                if other_bound >= bound:
                    q, bound, is_done = fewer, other_bound, False
            bounds.append(bound)
            advance(1)
            if is_done:
                return Fit(self._with_inactive(q), bounds, converged=True)
        return Fit(self._with_inactive(q), bounds, converged=False)

    def _inactive(self, q: Posterior) -> tuple[Array, Array]:
        cells, n, d = self.data.n_cells, self.data.n_rows, self.data.n_columns
        weight_var, score_var = inactive_variances(
            q.inactive_prior_var / q.noise_var, cells / d, cells / n
        )
        return weight_var * q.noise_var, score_var

    def _inactive_terms(self, q: Posterior) -> tuple[Array, Array]:
        """What the inactive components add to the squared error, and twice their divergence."""
        if not len(q.inactive_prior_var):
            return 0.0, 0.0
        weight_var, score_var = self._inactive(q)
        pairs = (
            (self.data.n_columns, weight_var / q.inactive_prior_var),
            (self.data.n_rows, score_var),
        )
        cost = sum(count * (ratio - 1 - self.xp.log(ratio)).sum() for count, ratio in pairs)
        return self.data.n_cells * (weight_var @ score_var), cost

    def _with_inactive(self, q: Posterior) -> Posterior:
        """q with its inactive components written out."""
        xp, count, n_inactive = self.xp, len(q.weights), len(q.inactive_prior_var)
        if not n_inactive:
            return q
        widen = xp.eye(count + n_inactive, count)
        weight_cov, score_cov = (
            widen @ cov @ widen.T + xp.eye(len(widen)) * xp.concatenate([xp.zeros(count), inactive])
            for cov, inactive in zip((q.weight_cov, q.score_cov), self._inactive(q), strict=True)
        )
        return replace(
            q,
            weights=widen @ q.weights,
            weight_cov=weight_cov,
            scores=q.scores @ widen.T,
            score_cov=score_cov,
            prior_var=xp.concatenate([q.prior_var, q.inactive_prior_var]),
            inactive_prior_var=q.inactive_prior_var[:0],
        )

    def _score_moment(self, q: Posterior) -> Array:
        """The sum of x x' over the cells that are present."""
        return (q.scores.T * self.data.row_counts) @ q.scores + self.data.n_cells * q.score_cov

    def _weight_moment(self, q: Posterior) -> Array:
        counts = self.data.column_counts
        return (q.weights * counts) @ q.weights.T + self.data.n_cells * q.weight_cov

    def _update_factors(self, q: Posterior) -> None:
        xp, data, identity = self.xp, self.data, self.xp.eye(len(q.weights))
        evidence = self._score_moment(q) / (data.n_columns * q.noise_var)
        q.weight_cov = inverse(xp, evidence + identity / q.prior_var)
        q.weights = data.weights(q)
        q.score_cov = inverse(xp, self._weight_moment(q) / (data.n_rows * q.noise_var) + identity)
        q.scores = data.scores(q)

    def _recentre(self, q: Posterior) -> None:
        """Trade an offset of the scores for one of the mean. Plain updates do it very slowly."""
        xp, data = self.xp, self.data
        uncertainty, weighted = q.weight_cov / q.noise_var, self.mean_prior.apply(q.weights)
        curvature = (
            data.n_rows * xp.eye(len(uncertainty))
            + data.n_cells * uncertainty
            + weighted @ q.weights.T
        )
        gradient = data.ones @ q.scores + (data.ones * data.row_counts) @ q.scores @ uncertainty
        shift = xp.linalg.solve(curvature, gradient - weighted @ q.mean)
        q.scores = q.scores - data.ones[:, None] * shift
        q.mean = q.mean + shift @ q.weights

    def _rotate(self, q: Posterior) -> None:
        """Rotate and scale the latent space to suit the priors best, which leaves the likelihood
        as it is (Luttinen and Ilin, 2010). It also sorts the components."""
        xp, n, d = self.xp, self.data.n_rows, self.data.n_columns
        root = xp.linalg.cholesky(q.scores.T @ q.scores / n + q.score_cov)
        energies, rotation = xp.linalg.eigh(
            root.T @ (q.weights @ q.weights.T + d * q.weight_cov) @ root
        )
        forward = root @ rotation[:, ::-1]
        if self.settings.prior_var is not None:
            ratios = xp.maximum(energies[::-1] / q.prior_var, np.finfo(np.float64).eps ** 4)
            forward = forward * xp.sqrt(positive_root(ratios, n - d, n))
        backward = xp.linalg.inv(forward)
        q.weights, q.weight_cov = forward.T @ q.weights, forward.T @ q.weight_cov @ forward
        q.scores, q.score_cov = q.scores @ backward.T, backward @ q.score_cov @ backward.T

    def _update_rest(
        self, q: Posterior, noise_range: tuple[Array, Array]
    ) -> tuple[float, int, bool]:
        """Update the mean and the hyperparameters. Returns the bound, the number of leading
        components that may yet survive, and whether the range held the noise back."""
        xp, data, settings = self.xp, self.data, self.settings
        n, d, count = data.n_rows, data.n_columns, len(q.weights)
        inactive_error, inactive_cost = self._inactive_terms(q)
        error = self._update_mean(q) + self._factor_uncertainty(q) + inactive_error
        wanted = q.noise_var
        if settings.noise_var is None:
            wanted = xp.maximum(error / data.n_cells, data.least_noise_var)
            q.noise_var = xp.minimum(xp.maximum(wanted, noise_range[0]), noise_range[1])
        weight_squares, score_squares = (q.weights**2).sum(axis=1), (q.scores**2).sum(axis=0)
        weight_energy = weight_squares + d * diagonal(q.weight_cov)
        score_energy = score_squares + n * diagonal(q.score_cov)
        is_viable = xp.ones(count)
        if settings.prior_var is None:
            q.prior_var = weight_energy / d
            strength = weight_squares / weight_energy * score_squares / score_energy
            is_viable = strength > _LEAST_VIABLE * math.sqrt(n * d) / (n**0.5 + d**0.5) ** 2
        deviance = (
            data.n_cells * xp.log(2 * math.pi * q.noise_var)
            + error / q.noise_var
            + inactive_cost
            + (weight_energy / q.prior_var + d * xp.log(q.prior_var) + score_energy - n - d).sum()
            - d * log_det(xp, q.weight_cov)
            - n * log_det(xp, q.score_cov)
        )
        bound = -deviance / 2 - self.mean_prior.divergence(q.mean, q.mean_cov)
        report = [bound, is_viable.sum(dtype=np.float64), wanted - q.noise_var]
        bound, n_viable, excess = to_host(xp.stack(report)).tolist()
        if not math.isfinite(bound):
            raise np.linalg.LinAlgError("the bound is not finite")
        return bound, int(n_viable), excess != 0

    def _update_mean(self, q: Posterior) -> Array:
        """Returns the expected squared error, but for the factors' own uncertainty."""
        counts = self.data.column_counts
        squares, sums = self.data.residuals(q)
        information = sums / q.noise_var - self.mean_prior.apply(q.mean)
        q.mean_cov, step = self.mean_prior.posterior(counts / q.noise_var, information)
        q.mean = q.mean + step
        uncertainty = self.data.n_columns * (counts * self.mean_prior.variances(q.mean_cov)).mean()
        return squares + (step * (counts * step - 2 * sums)).sum() + uncertainty

    def _factor_uncertainty(self, q: Posterior) -> Array:
        shared = self.data.n_cells * q.weight_cov * q.score_cov
        moments = self._score_moment(q) * q.weight_cov + self._weight_moment(q) * q.score_cov
        return (moments - shared).sum()
