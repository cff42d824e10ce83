"""The posterior of new rows' scores under a fitted model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuml.data.streaming.chunks import row_chunks
from gpuml.kernels.linalg.reconstruct import reconstruct
from gpuml.models.decomposition.gram import NotFinite
from gpuml.models.decomposition.posterior import diagonal, log_det
from gpuml.runtime.backend import Array, Backend, HostArray

_SMALL_MEAN = 4  # standard deviations of a column


@dataclass(frozen=True)
class LatentSpace:
    """A fitted model on a device. The matrices that meet complete rows are in their dtype."""

    weights: Array
    mean: Array
    projection: Array
    """b W' C_x: (columns, components)"""
    mean_scores: Array | None
    """`mean @ projection`, if the mean is so small that rows need not be centred first."""
    score_cov: Array
    uncertainty: Array
    """b C_w"""
    noise_std: float

    @classmethod
    def of(
        cls,
        backend: Backend,
        weights: HostArray,
        mean: HostArray,
        weight_cov: HostArray,
        noise_var: float,
        *,
        dtype: str,
    ) -> "LatentSpace":
        weights = weights.astype(np.float64)
        weighted, uncertainty = weights / noise_var, weight_cov / noise_var
        # For a complete row, which after a fit on incomplete data is not the training rows' C_x.
        score_cov = np.linalg.inv(
            weighted @ weights.T + len(mean) * uncertainty + np.eye(len(weights))
        )
        projection = weighted.T @ score_cov
        is_small = (
            np.abs(mean) < _SMALL_MEAN * np.sqrt((weights**2).sum(axis=0) + noise_var)
        ).all()
        return cls(
            weights=backend.contiguous(weights, dtype),
            mean=backend.contiguous(mean, dtype),
            projection=backend.contiguous(projection, dtype),
            mean_scores=backend.asarray(mean @ projection, dtype) if is_small else None,
            score_cov=backend.asarray(score_cov),
            uncertainty=backend.asarray(uncertainty),
            noise_std=math.sqrt(noise_var),
        )

    def scores(self, backend: Backend, rows: Array, *, with_std: bool = False) -> Array:
        """The posterior means, and `with_std` the standard deviations in further columns."""
        xp = backend.xp
        if self.mean_scores is None:
            result = (rows - self.mean) @ self.projection
        else:
            result = rows @ self.projection
            result -= self.mean_scores
        if with_std:
            stds = xp.zeros_like(result) + xp.sqrt(diagonal(self.score_cov)).astype(rows.dtype)
            result = xp.concatenate([result, stds], axis=1)
        incomplete = xp.flatnonzero(~xp.isfinite(result[:, 0]))
        if len(incomplete):
            chosen = rows[incomplete]
            if xp.isinf(chosen).any():
                raise NotFinite
            result[incomplete] = self._incomplete(backend, chosen - self.mean, with_std)
        return result

    def rows(self, backend: Backend, scores: Array) -> Array:
        left = backend.contiguous(scores.T, self.weights.dtype)
        return reconstruct(backend, left, self.weights, self.mean, 1, left.dtype)

    def imputed(self, backend: Backend, rows: Array) -> Array:
        estimates = self.rows(backend, self.scores(backend, rows))
        return backend.xp.where(backend.xp.isnan(rows), estimates, rows)

    def log_likelihoods(self, backend: Backend, rows: Array) -> Array:
        """Under the mean weights. The squares are those of the best scores and of what they leave,
        so that a low noise level cancels nothing."""
        xp, identity = backend.xp, backend.xp.eye(len(self.weights))
        if xp.isinf(rows).any():
            raise NotFinite
        present, weights = ~xp.isnan(rows), self.weights.astype(np.float64) / self.noise_std
        centred = xp.where(present, rows - self.mean.astype(np.float64), 0.0) / self.noise_std
        precision, information = weights @ weights.T + identity, centred @ weights.T
        scores = information @ xp.linalg.inv(precision)
        volumes = xp.zeros(len(rows)) + log_det(xp, precision)
        incomplete = xp.flatnonzero(~present.all(axis=1))
        for part, own in row_precisions(
            backend, weights, 0 * identity, identity, present[incomplete]
        ):
            chosen, roots = incomplete[part], xp.linalg.cholesky(own).reshape(len(own), -1)
            scores[chosen] = xp.linalg.solve(own, information[chosen][:, :, None])[:, :, 0]
            volumes[chosen] = 2 * xp.log(roots[:, :: len(identity) + 1]).sum(axis=1)
        squares = (((centred - scores @ weights) * present) ** 2).sum(axis=1)
        volumes += present.sum(axis=1) * math.log(2 * math.pi * self.noise_std**2)
        return -(squares + (scores**2).sum(axis=1) + volumes) / 2

    def _incomplete(self, backend: Backend, centred: Array, with_std: bool) -> Array:
        """Each row has its own C_x, from the columns that it has."""
        xp, count = backend.xp, len(self.weights)
        present = ~xp.isnan(centred)
        weights = self.weights.astype(np.float64) / self.noise_std
        information = xp.where(present, centred, 0) @ (weights.T / self.noise_std)
        result = xp.empty((len(centred), count * (1 + with_std)), centred.dtype)
        for rows, matrices in row_precisions(
            backend, weights, self.uncertainty, xp.eye(count), present
        ):
            result[rows, :count] = xp.linalg.solve(matrices, information[rows, :, None])[:, :, 0]
            if with_std:
                covariances = xp.linalg.inv(matrices).reshape(len(matrices), -1)
                result[rows, count:] = xp.sqrt(covariances[:, :: count + 1])
        return result


def row_precisions(
    backend: Backend, factor: Array, uncertainty: Array, prior: Array, present: Array
) -> Iterator[tuple[slice, Array]]:
    """For chunks of the rows of `present`, each row's `prior` plus the sum of f f' + `uncertainty`
    over the columns f of `factor` where it is true."""
    count, n_columns = factor.shape
    is_narrow = 8 * count**2 * n_columns <= backend.memory_budget() // 2
    if is_narrow:
        terms = (factor.T[:, :, None] * factor.T[:, None, :] + uncertainty).reshape(n_columns, -1)
    row_bytes = 32 * count**2 + 8 * n_columns * (1 if is_narrow else count)
    for rows in row_chunks(backend, len(present), row_bytes):
        if is_narrow:
            matrices = (present[rows].astype(np.float64) @ terms).reshape(-1, count, count)
        else:
            seen = (present[rows, None, :] * factor).reshape(-1, n_columns)
            matrices = (seen @ factor.T).reshape(-1, count, count)
            matrices += present[rows].sum(axis=1)[:, None, None] * uncertainty
        matrices += prior
        yield rows, matrices
