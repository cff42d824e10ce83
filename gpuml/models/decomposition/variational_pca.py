"""The variational PCA estimator."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuml._docstrings import documented
from gpuml._warnings import warn
from gpuml.data.arguments import source_of
from gpuml.data.streaming.chunks import Encoding
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.sources import RowSource
from gpuml.models._base import params
from gpuml.models._base.progress import progress_bar
from gpuml.models._base.weight_checks import finite_array
from gpuml.models.decomposition.base import Decomposition, refuse_too_many
from gpuml.models.decomposition.complete import fit_complete
from gpuml.models.decomposition.gram import NotFinite
from gpuml.models.decomposition.iteration import Fit
from gpuml.models.decomposition.latent import LatentSpace
from gpuml.models.decomposition.missing import IncompleteData
from gpuml.models.decomposition.noise import fit_with_noise_held
from gpuml.models.decomposition.posterior import Settings
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_LEAST_SIGNAL = 1e-3  # A component whose mean is a smaller share of its energy is off.
_SCORING_COPIES = 4  # It works in float64.
_STD_RANGE, _VARIANCE_RANGE = (1e-110, 1e110), (1e-220, 1e220)


@documented()
class VariationalPCA(Decomposition):
    """PCA by variational Bayes, which finds its rank and noise level and takes NaN as missing.

    Each row is ``y ~ N(W'x + mu, s^2 I)`` with ``x ~ N(0, I)``. All columns share one noise
    level, so standardise those that are in different units.

    Parameters
    ----------
    n_components : int or None, default=None
        The rows of `components_`; those that the data does not support are zero. None keeps
        as many as it supports, and at least one.
    noise_std : float or None, default=None
        s. None learns it.
    weight_prior_var : float, array of shape (n_components, n_components) or None, default=None
        The prior covariance of each column of W. None learns a variance for each component
        (automatic relevance determination).
    mean_prior_var : float, array of shape (n_features, n_features) or None, default=None
        The prior covariance of mu, about zero. None is a flat prior, so that an offset changes
        nothing but `mean_`.
    max_iter : int, default=1000
        The most iterations. A fit that reaches it warns.
    tol : float, default=1e-6
        The fit stops once an iteration raises the bound by at most this much for each cell.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the search for a few eigenvectors among many, and for the noise floor of
        incomplete data. None is a fixed seed.
    $n_jobs
    $verbose
    $device

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        The posterior mean of W, longest row first.
    n_components_ : int
        Its number of rows.
    effective_rank_ : int
        The number of components that are not switched off.
    explained_variance_ : ndarray of shape (n_components_,)
        The components' squared lengths: the variance that each adds to the noise.
    explained_variance_ratio_ : ndarray of shape (n_components_,)
        Their shares of the total variance, which includes the noise.
    mean_ : ndarray of shape (n_features,)
        The posterior mean of mu.
    noise_variance_ : float
        The square of s.
    components_covariance_, latent_covariance_ : ndarray of shape (n_components_, n_components_)
        The posterior covariance of a column of W, and of a training row's scores.
    mean_covariance_ : ndarray of shape (n_features,) or (n_features, n_features)
        That of mu: its diagonal, or all of it if `mean_prior_var` is a matrix.
    weight_prior_covariance_ : ndarray of shape (n_components_, n_components_)
        The weights' prior, in the order and with the signs of `components_`.
    lower_bounds_ : ndarray of shape (n_iter_,)
        The evidence lower bound after each iteration, without the flat prior's constant. It
        never falls by more than rounding.
    lower_bound_ : float
        The last of those.
    n_iter_ : int
        The number of iterations.
    converged_ : bool
        Whether the fit met `tol`.
    $columns_

    Notes
    -----
    Unlike in `PCA`, components are not unit vectors, scores have a variance near
    1, and weak components are shrunk towards zero.

    Examples
    --------
    >>> import numpy as np, gpuml
    >>> random = np.random.default_rng(0)
    >>> X = random.normal(size=(200, 2)) @ random.normal(size=(2, 10))
    >>> gpuml.VariationalPCA().fit(X + random.normal(0, 0.1, X.shape)).effective_rank_
    2
    """

    _accepts_nan = True

    n_components: int | None
    weight_prior_var: Any
    max_iter: int
    verbose: bool

    effective_rank_: int
    explained_variance_ratio_: HostArray
    components_covariance_: HostArray
    latent_covariance_: HostArray
    mean_covariance_: HostArray
    weight_prior_covariance_: HostArray
    lower_bounds_: HostArray
    converged_: bool

    def __init__(
        self,
        n_components: int | None = None,
        noise_std: float | None = None,
        weight_prior_var: Any = None,
        mean_prior_var: Any = None,
        max_iter: int = 1000,
        tol: float = 1e-6,
        random_state: Any = None,
        *,
        n_jobs: int | None = None,
        verbose: bool = False,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    @property
    def explained_variance_(self) -> HostArray:
        variances: HostArray = np.square(self.components_, dtype=np.float64).sum(axis=1)
        return variances

    @property
    def lower_bound_(self) -> float:
        return float(self.lower_bounds_[-1])

    @property
    def n_iter_(self) -> int:
        return len(self.lower_bounds_)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model. NaN marks a missing cell, and every column needs a value.

        Parameters
        ----------
        $X_fit
        $y_ignored

        Returns
        -------
        $self
        """
        with self._fitting(X) as backend:
            source = self._learn_source(backend, X, None, None)
            for index in self.columns_.categories:
                raise ValueError(f"{self.columns_.place(index)} holds categories, not numbers.")
            rows = ChunkedRows(backend, source, self._encoding(), 0, is_reread=False)
            if len(rows) == 1:
                raise ValueError("X has 1 sample, and a variance takes at least 2.")
            settings, rotation = _checked_settings(self, (len(rows), rows.n_columns))
            try:
                fit, total_variance = self._fit(rows, settings)
            except np.linalg.LinAlgError:
                raise ValueError(
                    "The fit broke down: noise_std or a prior variance is too far from the scale "
                    "of X. Leave them at None to have them learned."
                ) from None
            self._keep(fit, settings, rotation, total_variance)
        if not fit.converged:
            warn(
                f"The bound was still rising after max_iter={self.max_iter} iterations. Raise "
                "max_iter or tol.",
                ConvergenceWarning,
            )
        return self

    def transform(self, X: Any, return_std: bool = False) -> Any:
        """Return the posterior mean of each row's scores.

        Parameters
        ----------
        $X
        return_std : bool, default=False
            Whether to return the posterior standard deviations too.

        Returns
        -------
        scores : array of shape (n_samples, n_components_)
            From the cells that are present.
        stds : array of shape (n_samples, n_components_)
            Only with `return_std`.
        """

        def scores(backend: Backend, rows: Array) -> Array:
            return self._space(backend).scores(backend, rows, with_std=return_std)

        result, count = self._map_finite(X, scores), self.n_components_
        return (result[:, :count], result[:, count:]) if return_std else result

    def impute(self, X: Any) -> Array:
        """Replace each NaN by its posterior mean.

        Parameters
        ----------
        $X

        Returns
        -------
        rows : array of shape (n_samples, n_features)
            A copy, with its columns in the fitted order.
        """
        return self._map_finite(
            X, lambda backend, rows: self._space(backend).imputed(backend, rows)
        )

    def score_samples(self, X: Any) -> Array:
        """Return each row's log-likelihood, over the cells that are present.

        Parameters
        ----------
        $X

        Returns
        -------
        log_likelihoods : array of shape (n_samples,)
            float64, under ``N(mean_, components_' components_ + noise_variance_ I)``.
        """

        def logs(backend: Backend, rows: Array) -> Array:
            return self._space(backend).log_likelihoods(backend, rows)

        return self._map_finite(X, logs, _SCORING_COPIES)

    def check_loaded(self) -> None:
        super().check_loaded()
        count = len(self.components_)
        shapes = {
            "explained_variance_ratio_": (count,),
            "components_covariance_": (count, count),
            "latent_covariance_": (count, count),
        }
        for name, shape in shapes.items():
            finite_array(getattr(self, name), shape, name)
        params.whole_number("len(components_)", count, 1)
        params.real_number("noise_variance_", self.noise_variance_, np.finfo(float).tiny)

    def _encoding(self) -> Encoding:
        """The products that follow show NaN and infinity, which saves a pass over the data."""
        return super()._encoding()._replace(check=None)

    def _map_finite(
        self, X: Any, compute: Callable[[Backend, Array], Array], n_copies: int = 1
    ) -> Array:
        try:
            with np.errstate(invalid="ignore"):
                return self._map_rows(X, compute, n_copies * self._row_bytes())
        except NotFinite:
            backend = self._backend_for(X)
            with backend.activate():
                self._refuse_infinity(backend, source_of(X))
            raise

    def _refuse_infinity(self, backend: Backend, source: RowSource) -> None:
        """Making the rows checks them, and names the place."""
        ChunkedRows(backend, source, super()._encoding(), 0, is_reread=False)

    def _fit(self, rows: ChunkedRows, settings: Settings) -> tuple[Fit, float]:
        """The fit, and the sum of the columns' variances."""
        backend = rows.backend
        with progress_bar(None, "iteration", shown=bool(self.verbose)) as advance:
            try:
                fit, spectrum = fit_complete(rows, settings, advance)
                return fit, spectrum.total / (len(rows) - 1)
            except NotFinite:
                self._refuse_infinity(backend, rows.source)
            data = IncompleteData(backend, rows.matrix("a table with missing values"))
            for index in np.flatnonzero(to_host(data.column_counts) == 0).tolist():
                raise ValueError(f"{self.columns_.place(index)} is missing (NaN) in every row.")
            fit, spectrum = fit_with_noise_held(backend, data, settings, advance)
            return fit, spectrum.total * data.n_columns / max(data.n_cells - data.n_columns, 1)

    def _keep(self, fit: Fit, settings: Settings, rotation: HostArray | None, total: float) -> None:
        q, width = fit.posterior, self.columns_.count
        weights, weight_cov = to_host(q.weights), to_host(q.weight_cov)
        squares = (weights**2).sum(axis=1)
        self.effective_rank_ = int((squares > _LEAST_SIGNAL * width * np.diag(weight_cov)).sum())
        count = settings.n_components
        if self.n_components is None and rotation is None:
            count = max(self.effective_rank_, 1)
        # Rows of `basis` are the reported components: those switched off are rows of zeros.
        basis = np.eye(count, len(weights)) if rotation is None else rotation
        weights = weights[:count] if rotation is None else rotation @ weights
        weights = np.concatenate([weights, np.zeros((count - len(weights), width))])
        order = np.argsort(-(weights**2).sum(axis=1), kind="stable")
        signs = np.where(weights[order, np.abs(weights[order]).argmax(axis=1)] < 0, -1, 1)[:, None]
        basis = signs * basis[order]
        self.components_ = (signs * weights[order]).astype(self.columns_.dtype)
        self.components_covariance_ = basis @ weight_cov @ basis.T
        self.weight_prior_covariance_ = basis * to_host(q.prior_var) @ basis.T
        unused = np.diag(~basis.any(axis=1))
        self.latent_covariance_ = basis @ to_host(q.score_cov) @ basis.T + unused
        self.mean_ = to_host(q.mean).astype(self.columns_.dtype)
        mean_cov = to_host(q.mean_cov)
        self.mean_covariance_ = mean_cov if mean_cov.ndim == 2 else mean_cov * np.ones(width)
        self.noise_variance_ = float(q.noise_var)
        self.explained_variance_ratio_ = self.explained_variance_ / (total or 1)
        self.lower_bounds_, self.converged_ = np.array(fit.bounds), fit.converged

    def _reconstructor(self, backend: Backend) -> Callable[[Backend, Array], Array]:
        return self._space(backend).rows

    def _space(self, backend: Backend) -> LatentSpace:
        fitted = self.components_, self.mean_, self.components_covariance_, self.noise_variance_
        return self._cached(
            backend, "space", lambda: LatentSpace.of(backend, *fitted, dtype=self.columns_.dtype)
        )


def _checked_settings(model: Any, shape: tuple[int, int]) -> tuple[Settings, HostArray | None]:
    """The settings, and as columns the eigenvectors of a weights' prior given as a matrix."""
    count, prior, rotation = min(shape), model.weight_prior_var, None
    if model.n_components is not None:
        count = params.whole_number("n_components", model.n_components, 1)
    elif _is_array(prior):
        count = len(prior)
    refuse_too_many(count, shape)
    prior = _covariance("weight_prior_var", prior, count)
    if isinstance(prior, np.ndarray):
        prior, rotation = (part[..., ::-1].copy() for part in np.linalg.eigh(prior))
    elif prior is not None:
        prior = np.full(count, prior)
    noise_var = None
    if model.noise_std is not None:
        noise_var = params.real_number("noise_std", model.noise_std, *_STD_RANGE) ** 2
    settings = Settings(
        n_components=count,
        noise_var=noise_var,
        prior_var=prior,
        mean_prior=_covariance("mean_prior_var", model.mean_prior_var, shape[1]),
        max_iter=params.whole_number("max_iter", model.max_iter, 1),
        tol=params.real_number("tol", model.tol, 0),
        seed=params.seed(0 if model.random_state is None else model.random_state),
    )
    return settings, rotation


def _is_array(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _covariance(name: str, value: Any, size: int) -> float | HostArray | None:
    if not _is_array(value):
        return None if value is None else params.real_number(name, value, *_VARIANCE_RANGE)
    matrix = to_host(value)
    if matrix.shape != (size, size) or matrix.dtype.kind not in "iuf":
        raise ValueError(
            f"{name} must be a number or a {size} x {size} covariance matrix, but it has shape "
            f"{matrix.shape} and dtype {matrix.dtype}."
        )
    matrix = matrix.astype(np.float64)
    if not (
        np.isfinite(matrix).all()
        and np.abs(matrix - matrix.T).max() <= 1e-6 * np.abs(matrix).max()
        and np.linalg.eigvalsh(matrix)[0] > 0
    ):
        raise ValueError(f"{name} must be symmetric and positive definite.")
    symmetric: HostArray = (matrix + matrix.T) / 2
    return symmetric
