"""The noise level where variational Bayes would misjudge it. It is then measured, and held.

A constant, duplicated or total column gives a *null direction*. That shows no noise, so the bound
grows without limit as the noise goes to zero. The level is measured in the other directions.

The factorised posterior charges n + d degrees of freedom for each component, though r components
have only r (n + d - r). At a high rank it so overrates the noise, which switches components off
and raises the noise further. If the spectrum ends in a clear *noise floor*, the level is that one.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpuml.data.streaming.rows import ChunkedRows
from gpuml.models.decomposition.initialisation import least_noise_var, noise_edge, solve
from gpuml.models.decomposition.iteration import Fit
from gpuml.models.decomposition.missing import IncompleteData, fit_incomplete
from gpuml.models.decomposition.posterior import Settings
from gpuml.models.decomposition.spectrum import Spectrum, decompose
from gpuml.runtime.backend import Backend, HostArray, namespace_of, to_host

_DIRECTIONS_PER_NULL = 8  # With this many that vary for each null one, the rank is not low.
_LEAST_PLATEAU, _LEAST_STEP = 3, 3.0  # Noise shows as level singular values below a step.
_LEAST_ASPECT = 10  # of the table that a floor leaves, for its Marchenko-Pastur band to be narrow
_NULL_STEP = 20.0  # down to directions that are null but for rounding
_LEAST_SURPRISE = 20.0  # Noise falls by a factor c with a chance of about c ** -(its freedom).
_LEAST_PLUNGE, _LEAST_FALL = 1.3, 2.0  # of the level, over the last quarter of the components
_MOST_BIAS = 1.25  # of the learned noise variance
_NO_SHARE = 1e-12  # of a column in the axes
_SPARE_ROWS = 8  # beyond a square, for some rows to show a table's spectrum
_LEAST_FREEDOM = 20  # cells beyond the unknowns, to measure the noise by
_HIGH_RANK = 0.4  # of the rank whose unknowns are as many as the cells
_DRAWS, _MOST_DRAWN_ROWS, _MOST_WORK, _RIDGE = 100, 2048, 2**28, 1e-11


def overrates_noise(n_rows: int, n_columns: int, rank: int) -> bool:
    freedom = (n_rows - 1 - rank) * (n_columns - rank)
    return freedom > _MOST_BIAS * (freedom - rank * (rank + 1))


def with_noise_held(spectrum: Spectrum, settings: Settings) -> Settings:
    """Unchanged if the noise can be learned, or if the data has low rank without noise."""
    if settings.noise_var is not None:
        return settings
    rank = int(np.count_nonzero(spectrum.values))
    if 0 < rank < min(spectrum.n_rows - 1, spectrum.n_columns) and not spectrum.energy_beyond(rank):
        return _beside_nulls(spectrum, rank, settings, are_exact=True) or settings
    values = spectrum.values[:rank]
    steps = np.flatnonzero(values[:-1] > _NULL_STEP * values[1:])
    is_whole = rank >= min(spectrum.n_rows - 1, spectrum.n_columns)
    if is_whole and len(steps) and 2 * steps[-1] > rank:  # A longer tail is the noise itself.
        rank = int(steps[-1]) + 1
        if held := _beside_nulls(spectrum, rank, settings, are_exact=_is_rounding(spectrum, rank)):
            return held
    return _at_floor(spectrum, settings) or settings


def _beside_nulls(
    spectrum: Spectrum, rank: int, settings: Settings, *, are_exact: bool
) -> Settings | None:
    """The directions beyond `rank` are null, or unless they `are_exact` may be the noise itself."""
    n, values = spectrum.n_rows, spectrum.values[:rank]
    varies = to_host((spectrum.axes[:rank] ** 2).sum(axis=0) > _NO_SHARE)
    n_varying = int(varies.sum())
    n_dependent = min(n - 1, n_varying) - rank
    # The nulls are dependent columns if the data is tall, and dependent rows if it is wide.
    n_rows, n_columns = (n, rank) if n_varying < n else (rank + 1, n_varying)
    mean, total = spectrum.mean[:n_columns], float(values @ values)
    rest = replace(spectrum, n_rows=n_rows, mean=mean, values=values, total=total)
    if held := _at_floor(rest, settings, _LEAST_PLATEAU):
        return held
    solution = solve(rest, Settings(rank))
    found, least_plateau = solution.rank, _LEAST_PLATEAU + (0 if are_exact else n_dependent)
    shows_noise = (
        0 < found <= rank - least_plateau and values[found - 1] > _LEAST_STEP * values[found]
    )
    has_step = (values[:-1] > _LEAST_STEP * values[1:])[:found].any()
    is_generic = are_exact and n_dependent > 1 and _are_generic(spectrum, rank, varies)
    are_few = rank >= _DIRECTIONS_PER_NULL * max(n_dependent, 1) and (has_step or not is_generic)
    if shows_noise or (are_exact and (are_few or (found > 0 and n_dependent == 0))):
        return replace(settings, noise_var=solution.noise_var)
    if is_generic and overrates_noise(n, n_varying, rank):
        return replace(settings, noise_var=least_noise_var(spectrum))
    return None


def _are_generic(spectrum: Spectrum, rank: int, varies: HostArray) -> bool:
    """Whether the columns, or a wide table's rows, are in general position in the null space, as in
    a product of thin factors. Duplicates, totals and one-hot codes give parallel or zero ones."""
    if spectrum.left is None:
        vectors = to_host(spectrum.axes[:rank])[:, varies]
    else:  # Centring makes a null direction of its own.
        n = spectrum.n_rows
        vectors = np.r_[to_host(spectrum.left[:rank]), np.full((1, n), n**-0.5)]
    squares, some = 1 - (vectors**2).sum(axis=0), slice(0, None, vectors.shape[1] // 16 + 1)
    minors = squares[some, None] * squares - (vectors[:, some].T @ vectors) ** 2
    np.fill_diagonal(minors[:, some], 1)
    return bool((minors > _NO_SHARE * squares.mean() ** 2).all())


def _is_rounding(spectrum: Spectrum, rank: int) -> bool:
    """Whether the directions beyond `rank` vary no more than rounding their columns' cells does."""
    sizes = to_host(spectrum.axes[rank:] ** 2 @ (spectrum.epsilon * spectrum.mean) ** 2)
    edge = noise_edge(spectrum.n_rows, spectrum.n_columns)
    return bool((spectrum.values[rank:] ** 2 <= edge * sizes + spectrum.resolution).all())


def _at_floor(spectrum: Spectrum, settings: Settings, least_length: int = 1) -> Settings | None:
    """A floor lies a step below the components, and is as level as the Marchenko-Pastur law."""
    n, d = spectrum.n_rows, spectrum.n_columns
    squares = spectrum.values[: min(n - 1, d)] ** 2
    # A fixed prior switches no component off, so it would fit the floor too.
    if settings.prior_var is not None or len(squares) < 2:
        return None
    if not overrates_noise(n, d, len(squares) - 1):
        return None
    ranks = np.arange(1, len(squares))
    rows, columns = n - 1 - ranks, d - ranks
    energies = np.cumsum(squares[:0:-1])[::-1] + spectrum.energy_beyond(len(squares))
    levels = energies / (rows * columns)
    edges = np.maximum(levels * (np.sqrt(rows) + np.sqrt(columns)) ** 2, spectrum.resolution)
    lengths, lows = np.minimum(rows, columns), levels * (np.sqrt(rows) - np.sqrt(columns)) ** 2

    def held_at(first: int) -> Settings | None:
        rank = min(first, settings.n_components)
        held = replace(settings, n_components=rank, noise_var=float(levels[rank - 1]))
        return held if overrates_noise(n, d, rank) else None

    # Where the band is narrow, a floor that keeps to it is no chance, and the step down to it may
    # take as many singular values as it has itself.
    is_level = (np.cumsum(squares[1:] < 1.1 * edges) == 1) & (squares[-1] > 0.9 * lows)
    is_level &= (lengths > _LEAST_PLATEAU) & (rows * columns > _LEAST_ASPECT * lengths**2)
    for above, is_floor in ((ranks, squares[1:] < 2 * edges), (ranks - lengths, is_level)):
        steps = np.sqrt(np.maximum(squares[np.maximum(above - 1, 0)] / edges, 1))
        is_floor &= (steps > _LEAST_STEP) & (rows * columns * np.log(steps) > _LEAST_SURPRISE)
        for first in ranks[is_floor & (squares[1:] > 0) & (lengths >= least_length)].tolist():
            return held_at(first)
    if least_length > 1:  # Beside nulls, a plunge may be the end of a low rank without noise.
        return None
    # The weakest components may reach down to the floor. It is then the first rest that noise
    # explains (Kritchman and Nadler, 2008), if the level plunges to it. A smooth spectrum also ends
    # in such a rest, but its level falls no faster there than before.
    widths = (rows**-0.5 + columns**-0.5) ** (1 / 3) / (np.sqrt(rows) + np.sqrt(columns))
    for first in ranks[(squares[1:] < edges * (1 + widths)) & (squares[1:] > 0)][:1].tolist():
        span = first // 4
        high, middle, low = levels[first - 1 - span * np.arange(2, -1, -1)]
        is_long = lengths[first - 1] >= _LEAST_PLATEAU and span >= _LEAST_PLATEAU
        # A picture's level falls the most at the start, though it too ends in a floor.
        earlier = (high / middle) ** _LEAST_PLUNGE, (levels[0] / high) ** (1 / _LEAST_PLUNGE)
        if is_long and middle / low > max(*earlier, _LEAST_FALL):
            return held_at(first)
    return None


def fit_with_noise_held(
    backend: Backend, data: IncompleteData, settings: Settings, advance: Callable[[int], None]
) -> tuple[Fit, Spectrum]:
    """As `fit_incomplete`. Filling cells with means would hide nulls and floors, so they are sought
    in the complete rows. If those are too few, and a first fit has a high rank, they are sought in
    a table whose missing cells are drawn at random."""
    if settings.noise_var is not None:
        return fit_incomplete(backend, data, settings, advance)
    n, d, varies = data.n_rows, data.n_columns, data.varying_columns()
    counts = backend.xp.stack([(data.row_counts == d).sum(), varies.sum()])
    (n_complete, n_varying), held = to_host(counts).tolist(), settings
    if n_complete >= d + min(d, _SPARE_ROWS):
        complete = data.mapped(lambda values, present: values[present.all(axis=1)])
        held = with_noise_held(spectrum_for(complete, settings), settings)
    if held is settings and n_complete < 2 * d and 1 < n_varying < d:
        backend.require_host_memory(data.X.nbytes, "the columns that vary")
        rest = IncompleteData(backend, data.X[:, namespace_of(data.X).asarray(to_host(varies))])
        count = min(settings.n_components, n_varying)
        plain = replace(settings, n_components=count, prior_var=None, mean_prior=None)
        q = fit_with_noise_held(backend, rest, plain, advance)[0].posterior
        if len(q.weights) or n_varying >= _DIRECTIONS_PER_NULL:
            count = max(len(q.weights), 1) if settings.prior_var is None else settings.n_components
            held = replace(settings, n_components=count, noise_var=float(q.noise_var))
    fit, spectrum = fit_incomplete(backend, data, held, advance)
    is_high = len(fit.posterior.weights) * (n + d) > _HIGH_RANK * data.n_cells
    is_open = held is settings and settings.prior_var is None and n_complete < 2 * d and is_high
    if is_open and (drawn := _drawn_completion(backend, data, settings.seed)) is not None:
        held = with_noise_held(spectrum_for(drawn, settings), settings)
        if held is not settings:
            # A draw can show a floor that the cells do not have. Their residuals must confirm it.
            second = fit_incomplete(backend, data, held, advance)
            q = second[0].posterior
            freedom = data.n_cells - d - len(q.weights) * (n - 1 + d - len(q.weights))
            if freedom >= _LEAST_FREEDOM and data.residuals(q)[0] < 4 * freedom * q.noise_var:
                return second
    return fit, spectrum


def _drawn_completion(backend: Backend, data: IncompleteData, seed: int) -> ChunkedRows | None:
    """Some rows, completed by stochastic EM for a Gaussian with a full covariance. None if they
    cannot determine one, or if it would take too long."""
    xp, random, is_wide = backend.xp, np.random.default_rng(seed), data.n_rows < data.n_columns
    spaced = slice(0, None, -(-max(data.n_rows, data.n_columns) // _MOST_DRAWN_ROWS))
    X, present = data.block(*((slice(None), spaced) if is_wide else (spaced,)))
    X = (X - X.sum(axis=0, dtype=np.float64) / xp.maximum(present.sum(axis=0), 1)) * present
    if is_wide:  # Columns are the samples. Without offsets, their zero sums would be a null.
        X, present = (X + X.std() * backend.asarray(random.normal(size=X.shape[1]))).T, present.T
    is_useful = 2 * present.sum(axis=1) >= X.shape[1]
    X, present = X[is_useful], present[is_useful]
    (n, d), most = X.shape, X.shape[1] - int(present.sum(axis=1).min()) if len(X) else 0
    if not most or n < d + _SPARE_ROWS or n * (most**3 + d**2) > _MOST_WORK or not X.any():
        return None
    # Each row's missing columns come first, and are padded with present ones that do not move.
    rows, columns = xp.arange(n)[:, None], xp.argsort(present, axis=1, kind="stable")[:, :most]
    is_missing, X = ~present[rows, columns], X / (unit := xp.abs(X).max())
    pairs, usual = is_missing[:, :, None] & is_missing[:, None], int(is_missing.sum()) // n
    for _ in range(_DRAWS):
        centred = X - X.mean(axis=0)
        values, vectors = xp.linalg.eigh(centred.T @ centred / n)
        # As many directions as a row usually lacks cells could collapse for want of evidence.
        values = xp.maximum(values, xp.maximum(values[usual] / 2, _RIDGE * values[-1]))
        precision = vectors / values @ vectors.T
        blocks = xp.where(pairs, precision[columns[:, :, None], columns[:, None]], xp.eye(most))
        draws = xp.linalg.cholesky(blocks) @ backend.asarray(random.standard_normal((n, most, 1)))
        information = draws - (centred @ precision)[rows, columns][:, :, None]
        X[rows, columns] += xp.linalg.solve(blocks, information)[:, :, 0] * is_missing
    return ChunkedRows.of_matrix(backend, backend.contiguous((X.T if is_wide else X) * unit))


def spectrum_for(rows: ChunkedRows, settings: Settings) -> Spectrum:
    """As much of the spectrum as a fit with these settings, and `with_noise_held`, can need."""
    n, d, count = len(rows), rows.n_columns, settings.n_components
    is_high = settings.noise_var is None and overrates_noise(n, d, count)
    needs_all = is_high or settings.mean_prior is not None or count > min(n, d)
    return decompose(rows, min(n, d) if needs_all else count, settings.seed)
