"""The estimator. docs/pca.md describes the model."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from gpuml._warnings import warn
from gpuml.data.encoding.columns import Columns
from gpuml.data.streaming.chunks import Encoding
from gpuml.data.streaming.inference import infer_in_chunks
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.sources import ArraySource, RowSource
from gpuml.data.train_data import source_of
from gpuml.data.validation import as_array
from gpuml.models._base.estimator import Estimator
from gpuml.models._base.likelihood import mean_and_count
from gpuml.models._base.progress import progress_bar
from gpuml.models.decomposition.complete import fit_complete
from gpuml.models.decomposition.initialisation import rank_out_of_reach
from gpuml.models.decomposition.iteration import Fit
from gpuml.models.decomposition.latent import LatentSpace
from gpuml.models.decomposition.missing import Gaps, fit_with_gaps
from gpuml.models.decomposition.null_directions import with_noise_held_for_gaps
from gpuml.models.decomposition.posterior import Settings
from gpuml.models.decomposition.settings import checked_settings
from gpuml.models.decomposition.spectrum import NotFinite
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_LEAST_SIGNAL = 1e-3  # A component whose mean is a smaller share of its energy is off.
_SCORING_COPIES = 4  # It works in float64.


class VariationalPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """PCA by variational Bayes: y ~ N(W'x + mu, s^2 I), with samples in rows and NaN for gaps.

    n_components : int or None
        Rows of `components_`. None keeps as many as the data supports.
    noise_std : float or None
        s. None is learned.
    weight_prior_var : float, (components, components) matrix or None
        The prior covariance of each column of W. None learns a variance for each component,
        which switches off those that the data does not support.
    mean_prior_var : float, (columns, columns) matrix or None
        The prior covariance of mu, about zero. None leaves mu to the data.
    max_iter, tol : int, float
        The fit stops once an iteration raises the bound by no more than `tol` per cell.
    random_state : int, generator or None
        Starts the search for leading eigenvectors in large problems. None is a fixed start.
    verbose : bool
    device : "auto", "cpu", "cuda", "cuda:N" or None
    """

    _accepts_nan = True

    n_components: int | None
    weight_prior_var: Any
    max_iter: int
    verbose: bool

    components_: HostArray
    mean_: HostArray
    noise_variance_: float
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
    def n_components_(self) -> int:
        return len(self.components_)

    @property
    def explained_variance_(self) -> HostArray:
        """The variance that each component adds to the noise."""
        variances: HostArray = np.square(self.components_, dtype=np.float64).sum(axis=1)
        return variances

    @property
    def lower_bound_(self) -> float:
        return float(self.lower_bounds_[-1])

    @property
    def n_iter_(self) -> int:
        return len(self.lower_bounds_)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def fit(self, X: Any, y: Any = None) -> "VariationalPCA":
        with self._fitting(X) as backend:
            source = self._learn_source(backend, X, None, None)
            for index in self.columns_.categories:
                raise ValueError(f"{self.columns_.place(index)} holds categories, not numbers.")
            rows = ChunkedRows(backend, source, self._encoding(), 0, is_reread=False)
            if len(rows) == 1:
                raise ValueError("X has 1 sample, and a spread takes at least 2.")
            settings, turn = checked_settings(self, (len(rows), rows.n_columns))
            try:
                fit, total_variance = self._fit(rows, settings)
            except np.linalg.LinAlgError:
                raise ValueError(
                    "The fit broke down: noise_std or a prior variance is too far from the scale "
                    "of X. Leave them at None to have them learned."
                ) from None
            self._keep(fit, settings, turn, total_variance)
        if not fit.converged:
            warn(
                f"The bound was still rising after max_iter={self.max_iter} iterations. Raise "
                "max_iter or tol.",
                ConvergenceWarning,
            )
        return self

    def transform(self, X: Any, return_std: bool = False) -> Any:
        """The posterior mean of each row's scores, and on request their standard deviations."""

        def scores(backend: Backend, rows: Array) -> Array:
            return self._space(backend).scores(backend, rows, with_std=return_std)

        result, count = self._map_finite(X, scores), self.n_components_
        return (result[:, :count], result[:, count:]) if return_std else result

    def inverse_transform(self, X: Any) -> Array:
        """Rows from their scores: `X @ components_ + mean_`."""
        backend, scores = self._backend_for(X), as_array(X, "X")
        count = self.n_components_
        if scores.ndim != 2 or scores.shape[1] != count:
            raise ValueError(
                f"X must hold {count} scores in a row, but its shape is {scores.shape}."
            )
        with backend.activate():
            columns, space = Columns(count, None, {}, [], self.columns_.dtype), self._space(backend)
            encode = partial(columns.encode, allow_nan=False)
            sizes = self._row_bytes(), count * self.components_.itemsize
            return infer_in_chunks(backend, ArraySource(scores), encode, space.rows, *sizes, X)

    def impute(self, X: Any) -> Array:
        """A copy of X with each NaN replaced by its posterior mean, in the fitted column order."""
        return self._map_finite(
            X, lambda backend, rows: self._space(backend).imputed(backend, rows)
        )

    def score_samples(self, X: Any) -> Array:
        """Each row's log-likelihood under N(mean_, components_' components_ + noise_variance_ I),
        as float64. A row with gaps has that of the cells that are present."""

        def logs(backend: Backend, rows: Array) -> Array:
            return self._space(backend).log_likelihoods(backend, rows)

        return self._map_finite(X, logs, _SCORING_COPIES)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of a row."""
        return mean_and_count(self, X, sample_weight)[0]

    def check_loaded(self) -> None:
        super().check_loaded()
        count, width = len(self.components_), self.columns_.count
        shapes = {
            "components_": (count, width),
            "mean_": (width,),
            "explained_variance_ratio_": (count,),
            "components_covariance_": (count, count),
            "latent_covariance_": (count, count),
        }
        for name, shape in shapes.items():
            array = getattr(self, name)
            if array.shape != shape or array.dtype.kind != "f" or not np.isfinite(array).all():
                raise ValueError(f"its {name} is not {shape} finite numbers")
        if not (count and 0 < self.noise_variance_ < math.inf):
            raise ValueError("it has no components or no noise level")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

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
                if settings.noise_var is None and (rank := rank_out_of_reach(spectrum)):
                    level = spectrum.values[rank] / math.sqrt(max(len(rows), rows.n_columns) - rank)
                    warn(
                        f"X seems to have rank {rank}, more than can be found at its shape while "
                        f"the noise is learned. Give noise_std (about {level:.1g}) to keep it all.",
                    )
                return fit, spectrum.total / (len(rows) - 1)
            except NotFinite:
                self._refuse_infinity(backend, rows.source)
            data = Gaps(backend, rows.matrix("a table with missing values"))
            for index in np.flatnonzero(to_host(data.column_counts) == 0).tolist():
                raise ValueError(f"{self.columns_.place(index)} is missing (NaN) in every row.")
            settings = with_noise_held_for_gaps(backend, data, settings, advance)
            fit, spectrum = fit_with_gaps(backend, data, settings, advance)
            return fit, spectrum.total * data.n_columns / max(data.n_cells - data.n_columns, 1)

    def _keep(self, fit: Fit, settings: Settings, turn: HostArray | None, total: float) -> None:
        q, width = fit.posterior, self.columns_.count
        weights, weight_cov = to_host(q.weights), to_host(q.weight_cov)
        squares = (weights**2).sum(axis=1)
        self.effective_rank_ = int((squares > _LEAST_SIGNAL * width * np.diag(weight_cov)).sum())
        count = settings.n_components
        if self.n_components is None and turn is None:
            count = max(self.effective_rank_, 1)
        # Rows of `basis` are the reported components: those switched off are rows of zeros.
        basis = np.eye(count, len(weights)) if turn is None else turn
        weights = weights[:count] if turn is None else turn @ weights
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

    def _row_bytes(self) -> int:
        self._require_fitted()
        return 2 * self.components_.itemsize * (self.columns_.count + self.n_components_)

    def _space(self, backend: Backend) -> LatentSpace:
        fitted = self.components_, self.mean_, self.components_covariance_, self.noise_variance_
        return self._cached(
            backend, "space", lambda: LatentSpace.of(backend, *fitted, dtype=self.columns_.dtype)
        )
