"""The state of a fit, its priors, and the small pieces of algebra that its steps share."""

import math
from dataclasses import dataclass, replace
from typing import Any

from gpuml.runtime.backend import Array, HostArray


@dataclass
class Posterior:
    """q(W) q(X) q(mu), with the hyperparameters. Everything is float64 on the device.

    Components lie along the eigenvectors of the weights' prior, which makes it diagonal.
    """

    weights: Array
    """(components, columns)"""
    weight_cov: Array
    scores: Array
    """(rows, components)"""
    score_cov: Array
    mean: Array
    prior_var: Array
    noise_var: Array
    inactive_prior_var: Array
    """Of further components, whose means a fixed prior holds at zero. They need no matrices."""
    mean_cov: Array = None
    """A matrix, its diagonal, or one value for the whole diagonal."""

    def leading(self, count: int) -> "Posterior":
        return replace(
            self,
            weights=self.weights[:count],
            weight_cov=self.weight_cov[:count, :count],
            scores=self.scores[:, :count],
            score_cov=self.score_cov[:count, :count],
            prior_var=self.prior_var[:count],
        )


@dataclass(frozen=True)
class Settings:
    """The user's choices. None is learned, except that a mean without a prior is left free."""

    n_components: int
    noise_var: float | None = None
    prior_var: HostArray | None = None
    """The eigenvalues of the weights' prior covariance, falling."""
    mean_prior: float | HostArray | None = None
    max_iter: int = 1
    tol: float = 0.0
    seed: int = 0


class MeanPrior:
    """The prior of mu: flat, a multiple of the identity, or a matrix."""

    def __init__(self, xp: Any, variance: float | HostArray | None, n_columns: int) -> None:
        self.xp, self.n_columns = xp, n_columns
        self.is_matrix = getattr(variance, "ndim", 0) == 2
        self.precision: Array = 0.0
        self.log_det: Array = 0.0
        if self.is_matrix:
            matrix = xp.asarray(variance)
            self.precision, self.log_det = xp.linalg.inv(matrix), log_det(xp, matrix)
        elif variance is not None:
            self.precision, self.log_det = 1 / variance, n_columns * math.log(variance)

    def apply(self, vectors: Array) -> Array:
        return vectors @ self.precision if self.is_matrix else vectors * self.precision

    def posterior(self, evidence: Array, information: Array) -> tuple[Array, Array]:
        """C_mu and C_mu @ information, where `evidence` is the precision that each column gives."""
        if not self.is_matrix:
            cov = 1 / (evidence + self.precision)
            return cov, cov * information
        cov = self.xp.linalg.inv(self.precision + self.xp.eye(self.n_columns) * evidence)
        return cov, cov @ information

    def variances(self, cov: Array) -> Array:
        return diagonal(cov) if self.is_matrix else cov

    def divergence(self, mean: Array, cov: Array) -> Array:
        """KL(q(mu) || p(mu)). For the flat prior its infinite constant is left out."""
        if self.is_matrix:
            trace = (self.precision * cov).sum() - log_det(self.xp, cov)
        else:
            trace = self.n_columns * (self.precision * cov - self.xp.log(cov)).mean()
        return (trace + (self.apply(mean) * mean).sum() + self.log_det - self.n_columns) / 2


def diagonal(matrix: Array) -> Array:
    return matrix.ravel()[:: len(matrix) + 1]


def log_det(xp: Any, cov: Array) -> Array:
    return 2 * xp.log(diagonal(xp.linalg.cholesky(cov))).sum() if len(cov) else 0.0


def inverse(xp: Any, precision: Array) -> Array:
    """Of a symmetric matrix, and exactly symmetric itself."""
    cov = xp.linalg.inv(precision) if len(precision) else precision
    return (cov + cov.T) / 2


def inactive_variances(prior_var: Array, per_column: float, per_row: float) -> tuple[Array, Array]:
    """C_w and C_x of components whose means are zero, for noise of variance 1, given the cells
    in each column and in each row."""
    weight_var = positive_root(per_row / prior_var, per_column - per_row + 1 / prior_var, 1.0)
    return weight_var, 1 / (per_row * weight_var + 1)


def positive_root(a: Array, b: Array, c: Array) -> Array:
    """Of a x^2 + b x = c with a and c positive, free of cancellation for either sign of b."""
    larger = abs(b) + (b * b + 4 * a * c) ** 0.5
    return (b >= 0) * (2 * c / larger) + (b < 0) * (larger / (2 * a))
