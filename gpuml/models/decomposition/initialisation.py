"""The spectral start.

On complete data with a free mean, the update equations hold for each singular component by
itself, and their fixed point has a closed form (Nakajima, Sugiyama, Babacan and Tomioka, 2013).
Only the noise level takes a search, in one dimension.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from gpuml.models.decomposition.posterior import (
    Posterior,
    Settings,
    inactive_variances,
    positive_root,
)
from gpuml.models.decomposition.spectrum import Spectrum
from gpuml.runtime.backend import Array, Backend, HostArray

_LEAST_RISE, _JUST_BELOW = 1.002, 1 - 1e-9
_EDGE_WIDTHS = 4.0  # Noise passes its edge by this many Tracy-Widom widths once in 5,000 times.
MOST_SPURIOUS = 2


class Solution(NamedTuple):
    """For each component: the lengths of its two mean vectors, and its variances."""

    weight_norms: HostArray
    score_norms: HostArray
    weight_var: HostArray
    score_var: HostArray
    prior_var: HostArray
    noise_var: float

    @property
    def rank(self) -> int:
        """The number of leading components whose means are not zero."""
        return int(np.count_nonzero(self.weight_norms))

    def posterior(self, backend: Backend, left: Array, right: Array, mean: Array) -> Posterior:
        """Along singular vectors: the columns of `left` and the rows of `right`."""
        count = self.rank
        weights, scores, weight_var, score_var, prior_var = (
            backend.asarray(values[:count]) for values in self[:-1]
        )
        identity = backend.xp.eye(count)
        return Posterior(
            weights=weights[:, None] * right[:count],
            weight_cov=identity * weight_var,
            scores=left[:, :count] * scores,
            score_cov=identity * score_var,
            mean=mean,
            prior_var=prior_var,
            noise_var=backend.asarray(self.noise_var),
            inactive_prior_var=backend.asarray(self.prior_var[count:]),
        )


def noise_edge(n_rows: int, n_columns: int) -> float:
    """The largest squared singular value of noise of unit variance."""
    return (math.sqrt(n_rows) + math.sqrt(n_columns)) ** 2


def least_noise_var(spectrum: Spectrum) -> float:
    return spectrum.resolution / noise_edge(spectrum.n_rows, spectrum.n_columns)


def most_learnable(n_rows: int, n_columns: int) -> int:
    """More components would have more unknowns than there are cells to measure the noise by."""
    return (n_rows - 1) * n_columns // (n_rows + n_columns)


def solve(spectrum: Spectrum, settings: Settings) -> Solution:
    """The fixed point, without the components that a learned prior switches off."""
    solution = _solve_first(spectrum, settings, settings.n_components)
    if settings.prior_var is None:
        # Noise alone lifts one or two singular values just past the edge. Where more lie near,
        # the spectrum runs on smoothly, and they belong to the data.
        n, d, rank = spectrum.n_rows, spectrum.n_columns, len(solution.prior_var)
        edge = noise_edge(n, d)
        margin = _EDGE_WIDTHS * math.sqrt(edge) * (n**-0.5 + d**-0.5) ** (1 / 3)
        margins = (spectrum.values[:rank] ** 2 / solution.noise_var - edge) / margin
        n_spurious = int((margins < 1).sum())
        if n_spurious and (margins < 2).sum() <= MOST_SPURIOUS:
            return _solve_first(spectrum, settings, rank - n_spurious)
    return solution


def _solve_first(spectrum: Spectrum, settings: Settings, count: int) -> Solution:
    n, d, values = spectrum.n_rows, spectrum.n_columns, spectrum.values[:count]
    if settings.noise_var is not None:
        return _at_noise(values, n, d, settings.noise_var, settings.prior_var)

    beyond = cache(spectrum.energy_beyond)

    @cache
    def updated(noise_var: float) -> float:
        if settings.prior_var is None:  # The same errors, at the prior that is learned.
            prior = _learned_prior(values / math.sqrt(noise_var), n, d)
            errors = noise_var * (n + d + 1 / prior)
        else:
            w, x, w_var, x_var, *_ = _at_noise(values, n, d, noise_var, settings.prior_var)
            errors = (
                (values[: len(w)] - w * x) ** 2 + n * x_var * (w**2 + d * w_var) + d * w_var * x**2
            )
        return (beyond(len(errors)) + float(errors.sum())) / ((n - 1) * d)

    def following(low: float, high: float) -> float:
        """The next level to try. With a learned prior the update is convex until the next
        component is switched off, so a secant from below cannot pass a fixed point."""
        plain, limits = max(updated(high), _LEAST_RISE * high), values**2 / noise_edge(n, d)
        limit = float(limits[limits > low * _JUST_BELOW].min(initial=math.inf)) * _JUST_BELOW
        if settings.prior_var is not None or not low < high < limit:
            return plain
        fall = 1 - (updated(high) - updated(low)) / (high - low)
        secant = high + (updated(high) - high) / fall if fall > 0 else limit
        return max(updated(high), min(max(secant, plain), limit))

    # Rise from below to the first fixed point. No more components than this can survive there.
    most = min(count, most_learnable(n, d))
    low = high = max(beyond(most) / (n * d), least_noise_var(spectrum))
    while updated(high) > high:
        low, high = high, following(low, high)
    if low < high:
        from scipy.optimize import brentq

        high = low * brentq(
            lambda rise: updated(low * rise) / low - rise, 1, high / low, xtol=1e-10
        )
    return _at_noise(values, n, d, high, settings.prior_var)


def _learned_prior(gamma: HostArray, n: int, d: int) -> HostArray:
    """The prior variance of each leading component that survives, in units of the noise."""
    squares = gamma * gamma
    squares = squares[squares > noise_edge(n, d)]
    kept = 1 - (n + d) / squares
    root = np.sqrt(np.maximum(kept * kept - 4 * n * d / squares / squares, 0))
    prior: HostArray = squares * (kept + root) / (2 * n * d)
    return prior


def _at_noise(
    values: HostArray, n: int, d: int, noise_var: float, prior_var: HostArray | None
) -> Solution:
    # In units of the noise, so that no power of the data's scale can overflow.
    unit = math.sqrt(noise_var)
    gamma = values / unit
    if prior_var is None:
        prior = _learned_prior(gamma, n, d)
        gamma = gamma[: len(prior)]
    else:
        prior = prior_var / noise_var
    weight_var, score_var = inactive_variances(prior, n, d)
    product = gamma**2 - (n + d + np.sqrt((n - d) ** 2 + 4 * gamma**2 / prior)) / 2
    is_on = product > 0
    gamma = np.where(is_on, gamma, 1)
    product = np.where(is_on, product / gamma, 0)  # of the two norms
    ratio = positive_root(gamma / prior, n - d, gamma)  # of the two norms
    return Solution(
        weight_norms=unit * np.sqrt(product * ratio),
        score_norms=np.sqrt(product / ratio),
        weight_var=noise_var * np.where(is_on, ratio / gamma, weight_var),
        score_var=np.where(is_on, 1 / (ratio * gamma), score_var),
        prior_var=noise_var * prior,
        noise_var=noise_var,
    )
