"""The fit on complete data, whose iterations see only a square root of the Gram matrix."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.linalg.small import backend_for_algebra
from gpuml.models.decomposition.eigen import leading_eigenpairs
from gpuml.models.decomposition.initialisation import least_noise_var, solve
from gpuml.models.decomposition.iteration import CoordinateAscent, Fit
from gpuml.models.decomposition.noise import spectrum_for, with_noise_held
from gpuml.models.decomposition.posterior import Posterior, Settings
from gpuml.models.decomposition.spectrum import ROUNDING, Spectrum, divisors
from gpuml.runtime.backend import Array, Backend

_LEAST_ROWS_OF_A_START = 64  # Weaker components hardly rotate the leading ones, so they can wait.


class Summary:
    """The data with its rows and columns rotated so that nearly all of it is zero.

    Row 0 is the mean times the root of N, and each other row is one singular component. Both
    priors are unchanged by such rotations, so the updates are those on the data itself.
    """

    def __init__(self, backend: Backend, spectrum: Spectrum, rows: Array) -> None:
        xp, self._rows, self._offset = backend.xp, rows, rows[0].copy()
        self.n_rows, self.n_columns = spectrum.n_rows, spectrum.n_columns
        self.n_cells = self.n_rows * self.n_columns
        self.least_noise_var = least_noise_var(spectrum)
        self.ones = xp.eye(1, len(rows))[0] * math.sqrt(self.n_rows)
        self.row_counts = xp.full(1, float(self.n_columns))
        self.column_counts = xp.full(1, float(self.n_rows))
        self.leftover = spectrum.energy_beyond(len(rows) - 1)

    def weights(self, q: Posterior) -> Array:
        return q.weight_cov / q.noise_var @ (q.scores.T @ self._centred(q))

    def scores(self, q: Posterior) -> Array:
        return self._centred(q) @ (q.weights.T / q.noise_var) @ q.score_cov

    def residuals(self, q: Posterior) -> tuple[Array, Array]:
        excess = q.scores @ q.weights
        excess -= self._centred(q)
        return excess.ravel() @ excess.ravel() + self.leftover, -math.sqrt(self.n_rows) * excess[0]

    def _centred(self, q: Posterior) -> Array:
        """Only row 0 depends on the mean, so it is rewritten in place."""
        self._rows[0] = self._offset - math.sqrt(self.n_rows) * q.mean
        return self._rows


def fit_complete(
    rows: ChunkedRows, settings: Settings, advance: Callable[[int], None]
) -> tuple[Fit, Spectrum]:
    """The posterior's scores are those of the summary's rows, not of X's. It may be on the host."""
    backend, is_free = rows.backend, settings.mean_prior is None
    spectrum = spectrum_for(rows, settings)
    settings = with_noise_held(spectrum, settings)
    fit = (_fit_free_mean if is_free else _fit_held_mean)(backend, spectrum, settings, advance)
    return fit, spectrum


def _fit_free_mean(
    backend: Backend, spectrum: Spectrum, settings: Settings, advance: Callable[[int], None]
) -> Fit:
    solution = solve(spectrum, settings)
    count = max(solution.rank, 1)
    backend = backend_for_algebra(backend, count)
    xp = backend.xp
    left = xp.eye(count + 1, count, -1)
    data = Summary(backend, spectrum, left * backend.asarray(spectrum.values[:count]))
    start = solution.posterior(backend, left, xp.eye(count), xp.zeros(count))
    fit = CoordinateAscent(backend, data, settings).run(start, advance, "exact")
    q, axes = fit.posterior, backend.asarray(spectrum.axes[:count])
    q.weights, q.mean = q.weights @ axes, q.mean @ axes + backend.asarray(spectrum.mean)
    return fit


def _fit_held_mean(
    backend: Backend, spectrum: Spectrum, settings: Settings, advance: Callable[[int], None]
) -> Fit:
    """The data's offset may end up in mu or in the components. Each is tried as a start."""
    xp, count = backend.xp, len(spectrum.values)
    offset = math.sqrt(spectrum.n_rows) * spectrum.mean
    rows = xp.concatenate([offset[None], backend.asarray(spectrum.values)[:, None] * spectrum.axes])
    axes, mean, basis = spectrum.axes, spectrum.mean, None
    if count + 1 < spectrum.n_columns and isinstance(settings.mean_prior, float):
        basis, _ = xp.linalg.qr(rows.T)
        rows, axes, mean = rows @ basis, axes @ basis, mean @ basis
    strongest = rows[: max(settings.n_components, _LEAST_ROWS_OF_A_START) + 1]
    squares, left = leading_eigenpairs(
        backend, strongest @ strongest.T, settings.n_components, np.float64, settings.seed
    )
    left = xp.concatenate([left, xp.zeros((len(left), len(rows) - len(strongest)))], axis=1)
    values = np.sqrt(np.where(squares > ROUNDING * np.finfo(float).eps * squares[0], squares, 0))
    right = left @ rows / divisors(backend, values)[:, None]
    uncentred = replace(spectrum, values=values, total=spectrum.total + float(offset @ offset))
    starts = (
        solve(spectrum, settings).posterior(backend, xp.eye(count + 1, count, -1), axes, mean),
        solve(uncentred, settings).posterior(backend, left.T, right, xp.zeros_like(mean)),
    )
    ascent = CoordinateAscent(backend, Summary(backend, spectrum, rows), settings)
    fit = max(
        (ascent.run(start, advance, "near") for start in starts), key=lambda fit: fit.bounds[-1]
    )
    if basis is not None:
        q = fit.posterior
        q.weights, q.mean = q.weights @ basis.T, basis @ q.mean
    return fit
