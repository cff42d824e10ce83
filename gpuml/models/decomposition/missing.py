"""The fit on data with missing cells.

Only the cells that are present enter the likelihood. All rows share C_x and all columns share C_w,
as on complete data. Each mean vector has a linear system of its own, on which a few conjugate
gradient steps cost matrix products where an exact solution would cost an inverse for each row.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpuml.data.streaming.chunks import row_chunks
from gpuml.data.streaming.rows import ChunkedRows, plain_encoding
from gpuml.data.streaming.sources import BatchSource, is_mapped
from gpuml.models.decomposition.initialisation import least_noise_var, noise_edge, solve
from gpuml.models.decomposition.iteration import CoordinateAscent, Fit
from gpuml.models.decomposition.latent import row_precisions
from gpuml.models.decomposition.posterior import Posterior, Settings
from gpuml.models.decomposition.spectrum import Spectrum, decompose, divisors, project
from gpuml.runtime.backend import Array, Backend

_STEPS = 2
# In a short row each missing cell matters so much that the shared covariance guides the steps
# badly. With few components the systems are solved exactly instead.
_SHORT, _MOST_SOLVED = 128, 32
_BYTES_PER_CELL = 40
_KEPT_COPIES, _SCORE_COPIES = 3, 4
# While missing cells are badly filled their error looks like noise, and would switch components off
# for good. So the noise starts low.
_FIRST_NOISE_SHARE = 0.01


class IncompleteData:
    """Rows with NaN where a cell is missing. They are kept on the device if they fit, and
    otherwise read a block at a time from where they lie."""

    def __init__(self, backend: Backend, X: Array) -> None:
        xp, self.backend = backend.xp, backend
        self.X, (self.n_rows, self.n_columns) = X, X.shape
        self.row_chunks = list(row_chunks(backend, self.n_rows, _BYTES_PER_CELL * self.n_columns))
        self.column_chunks = list(row_chunks(backend, self.n_columns, _BYTES_PER_CELL * len(X)))
        self._kept: tuple[Array, Array] | None = None
        if backend.can_keep(_KEPT_COPIES * X.nbytes, is_in_memory=not is_mapped(X)):
            self._kept = self.block(slice(None))
        row_counts, self.column_counts, self._sums = [], xp.zeros(X.shape[1]), xp.zeros(X.shape[1])
        for values, present in map(self.block, self.row_chunks):
            row_counts.append(present.sum(axis=1, dtype=np.float64))
            self.column_counts += present.sum(axis=0, dtype=np.float64)
            self._sums += values.sum(axis=0, dtype=np.float64)
        self.row_counts = xp.concatenate(row_counts)
        self.n_cells = int(self.row_counts.sum())
        self.ones = xp.ones(self.n_rows)
        self.least_noise_var = 0.0

    def block(self, rows: slice, columns: slice = slice(None)) -> tuple[Array, Array]:
        """The values, with zero in missing cells, and whether each is present."""
        if self._kept is not None:
            return self._kept[0][rows, columns], self._kept[1][rows, columns]
        xp, values = self.backend.xp, self.backend.asarray(self.X[rows, columns])
        present = ~xp.isnan(values)
        return xp.where(present, values, values.dtype.type(0)), present

    def mapped(self, function: Callable[[Array, Array], Array]) -> ChunkedRows:
        """Complete rows, which `function` gives for each block."""
        if self._kept is not None:
            return ChunkedRows.of_matrix(self.backend, function(*self._kept))
        source = BatchSource(
            lambda: ((function(*self.block(r)), None, None) for r in self.row_chunks)
        )
        return ChunkedRows(self.backend, source, plain_encoding(self.X), 0, is_reread=False)

    def filled(self) -> ChunkedRows:
        """The rows with each column's mean in its missing cells."""
        means = (self._sums / self.column_counts).astype(self.X.dtype)
        return self.mapped(lambda values, present: self.backend.xp.where(present, values, means))

    def varying_columns(self) -> Array:
        xp, highest, lowest = self.backend.xp, -np.inf, np.inf
        for values, present in map(self.block, self.row_chunks):
            highest = xp.maximum(xp.where(present, values, -np.inf).max(axis=0), highest)
            lowest = xp.minimum(xp.where(present, values, np.inf).min(axis=0), lowest)
        return highest > lowest

    def weights(self, q: Posterior) -> Array:
        parts = [
            self._improved(
                q.weights.T[columns],
                q.scores.T,
                residuals.T,
                present.T,
                self.column_counts[columns],
                (q.weight_cov, q.score_cov, 1 / q.prior_var, q.noise_var),
            )
            for columns in self.column_chunks
            for residuals, present in [self._residuals(q, slice(None), columns)]
        ]
        return self.backend.xp.concatenate(parts).T

    def scores(self, q: Posterior) -> Array:
        parts = [
            self._improved(
                q.scores[rows],
                q.weights,
                *self._residuals(q, rows, slice(None)),
                self.row_counts[rows],
                (q.score_cov, q.weight_cov, 1.0, q.noise_var),
            )
            for rows in self.row_chunks
        ]
        return self.backend.xp.concatenate(parts)

    def residuals(self, q: Posterior) -> tuple[Array, Array]:
        squares = sums = 0.0
        for rows in self.row_chunks:
            residuals, _ = self._residuals(q, rows, slice(None))
            sums += self.ones[rows] @ residuals
            squares += residuals.ravel() @ residuals.ravel()
        return squares, sums

    def _residuals(self, q: Posterior, rows: slice, columns: slice) -> tuple[Array, Array]:
        """Zero in missing cells. Also whether each cell is present."""
        values, present = self.block(rows, columns)
        residuals = values - q.mean[columns]
        residuals -= q.scores[rows] @ q.weights[:, columns]
        residuals *= present
        return residuals, present

    def _improved(
        self,
        own: Array,
        other: Array,
        residuals: Array,
        present: Array,
        counts: Array,
        covariances: tuple[Array, Array, Array, Array],
    ) -> Array:
        """Each row of one factor, moved towards its optimum given the `other` factor."""
        xp, (own_cov, other_cov, prior_precision, noise_var) = self.backend.xp, covariances
        weighted, uncertainty = other.T / noise_var, other_cov / noise_var

        def penalty(vectors: Array) -> Array:
            return counts[:, None] * (vectors @ uncertainty) + vectors * prior_precision

        def ratio(top: Array, bottom: Array) -> Array:
            return (top / xp.where(bottom > 0, bottom, np.inf))[:, None]

        gradient = residuals @ weighted - penalty(own)
        if len(other) <= _MOST_SOLVED and other.shape[1] <= _SHORT:
            prior = xp.eye(len(other)) * prior_precision
            parts = row_precisions(
                self.backend, other / xp.sqrt(noise_var), uncertainty, prior, present
            )
            steps = [xp.linalg.solve(matrices, gradient[rows, :, None]) for rows, matrices in parts]
            return own + xp.concatenate(steps)[:, :, 0]
        direction = last_size = None
        for _ in range(_STEPS):
            descent = gradient @ own_cov
            size = (gradient * descent).sum(axis=1)
            direction = (
                descent if direction is None else descent + ratio(size, last_size) * direction
            )
            change = direction @ other
            change *= present
            curvature = change @ weighted + penalty(direction)
            step = ratio(size, (direction * curvature).sum(axis=1))
            own, gradient, last_size = own + step * direction, gradient - step * curvature, size
        return own


def fit_incomplete(
    backend: Backend, data: IncompleteData, settings: Settings, advance: Callable[[int], None]
) -> tuple[Fit, Spectrum]:
    """Every column must have a value. The spectrum is that of the data filled with means."""
    n, d, count = data.n_rows, data.n_columns, settings.n_components
    if settings.prior_var is None:  # More components would have more unknowns than there are cells.
        most = data.n_cells // (n + d)
        if settings.noise_var is not None:  # The root of r (n + d - r) = cells.
            most = int(n + d - math.sqrt((n + d) ** 2 - 4 * data.n_cells)) // 2
        count = min(count, max(most, 1))
    backend.require_memory(8 * n * (_SCORE_COPIES * count + _BYTES_PER_CELL // 8), "the scores")
    filled = data.filled()
    spectrum = decompose(filled, count, settings.seed)
    data.least_noise_var = least_noise_var(spectrum)
    # A component that starts at zero stays there, and the filling has weakened them all.
    level = settings.noise_var or spectrum.values[-1] ** 2 / noise_edge(n, d)
    noise_var = max(_FIRST_NOISE_SHARE * level, data.least_noise_var)
    solution = solve(spectrum, replace(settings, n_components=count, noise_var=noise_var))
    left = project(filled, spectrum.mean, spectrum.axes) / divisors(backend, spectrum.values)
    del filled
    start = solution.posterior(backend, left, spectrum.axes, spectrum.mean)
    start.noise_var = backend.asarray(settings.noise_var or noise_var)
    return CoordinateAscent(backend, data, settings).run(start, advance, "rough"), spectrum
