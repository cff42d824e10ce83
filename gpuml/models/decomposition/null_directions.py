"""The noise level of data in which some directions do not vary at all.

A constant, duplicated or total column gives such a direction. It shows no noise, so the bound grows
without limit as the noise goes to zero. The level is measured in the other directions, and held.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpuml.models.decomposition.initialisation import solve
from gpuml.models.decomposition.missing import Gaps, fit_with_gaps
from gpuml.models.decomposition.posterior import Settings
from gpuml.models.decomposition.spectrum import Spectrum, decompose
from gpuml.runtime.backend import Backend, namespace_of, to_host

_DIRECTIONS_PER_NULL = 8  # With this many that vary for each null one, the rank is not low.
_LEAST_PLATEAU, _LEAST_STEP = 3, 3.0  # Noise shows as level singular values below a step.
_NO_SHARE = 1e-12  # of a column in the axes


def with_noise_held(spectrum: Spectrum, settings: Settings) -> Settings:
    """Unchanged if there are no null directions, or if they show low rank without noise."""
    n, rank = spectrum.n_rows, int(np.count_nonzero(spectrum.values))
    has_nulls = 0 < rank < min(n - 1, spectrum.n_columns) and not spectrum.energy_beyond(rank)
    if settings.noise_var is not None or not has_nulls:
        return settings
    n_varying = int(((spectrum.axes[:rank] ** 2).sum(axis=0) > _NO_SHARE).sum())
    # The nulls are dependent columns if the data is tall, and dependent rows if it is wide.
    n_rows, n_columns = (n, rank) if n_varying < n else (rank + 1, n_varying)
    values = spectrum.values[:rank]
    rest = replace(spectrum, n_rows=n_rows, mean=spectrum.mean[:n_columns], values=values)
    solution = solve(rest, Settings(rank))
    found, n_dependent = solution.rank, min(n - 1, n_varying) - rank
    are_few = rank >= _DIRECTIONS_PER_NULL * max(n_dependent, 1)
    are_constants = found > 0 and n_dependent == 0
    shows_noise = (
        0 < found <= rank - _LEAST_PLATEAU and values[found - 1] > _LEAST_STEP * values[found]
    )
    if are_few or are_constants or shows_noise:
        return replace(settings, noise_var=solution.noise_var)
    return settings


def with_noise_held_for_gaps(
    backend: Backend, data: Gaps, settings: Settings, advance: Callable[[int], None]
) -> Settings:
    """Filling the gaps would hide nulls and add noise, so only cells that are present are used."""
    if settings.noise_var is not None:
        return settings
    xp, width = backend.xp, data.n_columns
    is_whole = data.row_counts == width
    varies = data.varying_columns()
    n_whole, n_varying = to_host(xp.stack([is_whole.sum(), varies.sum()])).tolist()
    if n_whole >= 2 * width:
        whole = data.made(lambda values, present: values[present.all(axis=1)])
        spectrum = decompose(whole, settings.n_components, settings.seed)
        return with_noise_held(spectrum, settings)
    if 1 < n_varying < width:
        backend.require_host_memory(data.X.nbytes, "the columns that vary")
        rest = Gaps(backend, data.X[:, namespace_of(data.X).asarray(to_host(varies))])
        count = min(settings.n_components, n_varying)
        plain = replace(settings, n_components=count, prior_var=None, mean_prior=None)
        fit, _ = fit_with_gaps(backend, rest, plain, advance)
        if len(fit.posterior.weights) or n_varying >= _DIRECTIONS_PER_NULL:
            return replace(settings, noise_var=float(fit.posterior.noise_var))
    return settings
