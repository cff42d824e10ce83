"""The Gaussian mixture estimator."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning

from gpuml._docstrings import documented
from gpuml._warnings import warn
from gpuml.data.arguments import source_of
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.distance.packing import AffineScaler
from gpuml.models._base import params
from gpuml.models._base.likelihood import mean_and_count
from gpuml.models._base.progress import progress_bar
from gpuml.models.cluster.base import (
    checked_array,
    checked_points,
    checked_probabilities,
    distance_scales,
)
from gpuml.models.mixture import covariances as cov
from gpuml.models.mixture.density import DensityEstimator, Gaussians
from gpuml.models.mixture.em import MStep, Run, run_em
from gpuml.models.mixture.initialisation import METHODS, Initial, Initialiser
from gpuml.models.preprocessing.scaler import Scaler
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, HostArray, to_host


@documented()
class GaussianMixture(DensityMixin, DensityEstimator):
    """A mixture of Gaussians, fitted by expectation-maximisation (EM).

    Parameters
    ----------
    n_components : int, default=1
        The number of Gaussians.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix for each component, one matrix for all, a diagonal for each, or one variance
        for each.
    tol : float, default=1e-3
        EM stops when the mean log-likelihood changes by less.
    reg_covar : float or None, default=None
        A number is added to the covariances' diagonals. None instead floors their eigenvalues
        at 1e-6 (1e-5 for float32), in units of each column's robust standard deviation, or of
        the width of its narrowest cluster, or of what the other columns leave unexplained, if
        that is far less.
    max_iter : int, default=100
        The most iterations in a run. A fit that reaches it warns. With 0 the start is kept.
    n_init : int, default=1
        The number of runs, of which the likeliest is kept.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        The first responsibilities: from k-means, from the nearest of the centres that
        k-means++ draws, at random, or from the nearest of randomly drawn rows.
    weights_init : array-like of shape (n_components,), default=None
        The weights to start from.
    means_init : array-like of shape (n_components, n_features), default=None
        The means to start from. What else is not given comes from the rows nearest to each.
    precisions_init : array-like, default=None
        The inverse covariances to start from, in the shape of `covariances_`.
    $random_state
    warm_start : bool, default=False
        Whether `fit` goes on from the last fit. `covariance_type` may then move along
        "spherical", "diag", "tied", "full".
    verbose : int, default=0
        Whether to show a progress bar.
    verbose_interval : int, default=10
        Has no effect.
    $n_jobs
    $device

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        The mixing weights. They may be edited in place.
    means_ : ndarray of shape (n_components, n_features)
        The means. They may be edited in place.
    covariances_ : ndarray
        Of shape (n_components, n_features, n_features) if "full", (n_features, n_features) if
        "tied", (n_components, n_features) if "diag" and (n_components,) if "spherical".
    precisions_ : ndarray
        Their inverses, in the same shape.
    precisions_cholesky_ : ndarray
        The upper triangular factors of the precisions. Predictions use these.
    covariance_type_ : str
        The type that was fitted.
    converged_ : bool
        Whether the run that was kept met `tol`.
    n_iter_ : int
        Its number of iterations.
    lower_bounds_ : list of float
        Its mean log-likelihood before each update.
    lower_bound_ : float
        The last of those.
    $columns_

    Notes
    -----
    scikit-learn's `reg_covar` is 1e-6 by default, which depends on the data's units. From the
    same start and `reg_covar` the fits agree. This one also takes sample weights, and fits
    collinear columns and collapsed components. Fitted parameters are always float64.

    Examples
    --------
    >>> import gpuml
    >>> X = [[0.0], [1.0], [2.0], [10.0], [11.0], [12.0]]
    >>> model = gpuml.GaussianMixture(2, random_state=0).fit(X)
    >>> sorted(model.means_.ravel().round(3).tolist())
    [1.0, 11.0]
    """

    _edited_in_place = ("weights_", "means_")

    n_components: int
    covariance_type: str
    tol: float
    reg_covar: float | None
    max_iter: int
    n_init: int
    init_params: str
    weights_init: Any
    means_init: Any
    precisions_init: Any
    random_state: Any
    warm_start: bool
    verbose: int

    covariance_type_: str
    weights_: HostArray
    covariances_: HostArray
    converged_: bool
    n_iter_: int
    lower_bound_: float
    lower_bounds_: list[float]

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | None = None,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    @property
    def precisions_(self) -> HostArray:
        factors = self.precisions_cholesky_
        return factors @ factors.mT if cov.is_full(self.covariance_type_) else factors**2

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, responsibilities: Any = None
    ) -> Self:
        """Estimate the mixture.

        Parameters
        ----------
        $X_fit
        $y_ignored
        $sample_weight
        responsibilities : array-like of shape (n_samples, n_components), default=None
            If given, the fit starts with an M-step on them. Rows are scaled to a sum of 1.

        Returns
        -------
        $self
        """
        is_warm = params.flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        with self._fitting(X) as backend:
            self._check_params()
            seed = params.seed(self.random_state)
            source = (
                source_of(X, None, sample_weight)
                if is_warm
                else self._learn_source(backend, X, None, sample_weight)
            )
            has_responsibilities = responsibilities is not None or self.init_params == "random"
            extra_bytes = (32 if has_responsibilities else 8) * self.n_components
            rows = self._chunked(backend, source, 2, extra_bytes)
            self._check_size(len(rows), rows.n_columns)
            is_resumed = is_warm and responsibilities is None
            given = self._fitted_start() if is_resumed else self._given_start()
            earlier = self.lower_bound_ if is_resumed and self._is_same_type() else -np.inf
            scaler = Scaler.of(rows)
            if self._promoted(scaler.deviations, distance_scales(scaler)):
                rows = self._chunked(backend, source, 2, extra_bytes)
            self._run(rows, scaler, given, responsibilities, earlier, seed)
            # Fitting centres rows on the medians, and predicting on the heaviest component.
            centres = np.stack([scaler.medians, self.means_[self.weights_.argmax()]])[:, None]
            widths = 1 / cov.diagonals(self._gaussians().whiteners)
            if self._promoted((self.means_ - centres) * (self.weights_ > 1e-12)[:, None], widths):
                rows = self._chunked(backend, source, 2, extra_bytes)
                self._run(rows, scaler, given, responsibilities, earlier, seed)
        if self.max_iter and not self.converged_:
            warn(
                f"EM stopped at max_iter={self.max_iter}, before it had converged.",
                ConvergenceWarning,
            )
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Estimate the mixture, and find each row's likeliest component.

        Parameters
        ----------
        $X_fit
        $y_ignored
        $sample_weight

        Returns
        -------
        labels : array of shape (n_samples,)
            Its index; of equally likely ones, the first.
        """
        return self.fit(X, y, sample_weight).predict(X)

    def predict(self, X: Any) -> Array:
        """Find each row's likeliest component.

        Parameters
        ----------
        $X

        Returns
        -------
        labels : array of shape (n_samples,)
            Its index; of equally likely ones, the first.
        """
        return self._map_posterior(
            X, lambda _, found, __: found.best.astype(np.int64), best_only=True
        )

    def score_samples(self, X: Any) -> Array:
        """Return the logarithm of the density at each row.

        Parameters
        ----------
        $X

        Returns
        -------
        log_densities : array of shape (n_samples,)
            float64.
        """
        return self._map_posterior(
            X, lambda _, found, shift: found.log_densities.astype(float) + shift
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log-likelihood of a row.

        Parameters
        ----------
        $X
        $y_ignored
        $sample_weight

        Returns
        -------
        score : float
            Higher is better.
        """
        return mean_and_count(self, X, sample_weight)[0]

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion. Weights count as repetitions.

        Parameters
        ----------
        $X
        $sample_weight

        Returns
        -------
        bic : float
            Lower is better.
        """
        mean, count = mean_and_count(self, X, sample_weight)
        return self._parameter_count() * math.log(count) - 2 * count * mean

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Return Akaike's information criterion. Weights count as repetitions.

        Parameters
        ----------
        $X
        $sample_weight

        Returns
        -------
        aic : float
            Lower is better.
        """
        mean, count = mean_and_count(self, X, sample_weight)
        return 2 * self._parameter_count() - 2 * count * mean

    def sample(self, n_samples: int = 1) -> tuple[HostArray, HostArray]:
        """Draw rows from the mixture.

        Parameters
        ----------
        n_samples : int, default=1
            How many. `random_state` seeds them.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The rows, in order of their components.
        labels : ndarray of shape (n_samples,)
            Each row's component.
        """
        from scipy.linalg import solve_triangular

        self._require_fitted()
        random = np.random.default_rng(params.seed(self.random_state))
        weights, means, whiteners = self._gaussians()
        counts = random.multinomial(
            params.whole_number("n_samples", n_samples, 1), weights / weights.sum()
        )
        rows = random.standard_normal((n_samples, means.shape[1]))
        for component, own in enumerate(np.split(rows, np.cumsum(counts)[:-1])):
            whitener = whiteners[component % len(whiteners)]
            is_matrix = whitener.ndim == 2
            own[:] = solve_triangular(whitener, own.T, trans="T").T if is_matrix else own / whitener
            own += means[component]
        return rows, np.repeat(np.arange(len(counts)), counts)

    def check_loaded(self) -> None:
        super().check_loaded()
        shape = len(self.weights_), self.columns_.count
        public = cov.public_shape(
            params.choice("covariance_type_", self.covariance_type_, cov.TYPES), *shape
        )
        params.whole_number("len(weights_)", shape[0], 1, limits.MAX_COMPONENTS)
        checked_probabilities("weights_", self.weights_, shape[0])
        self.weights_ = self.weights_.astype(np.float64)
        self.means_ = checked_points("means_", self.means_, shape)
        for name in ("covariances_", "precisions_cholesky_"):
            setattr(self, name, checked_array(name, getattr(self, name), public))
        self._check_whiteners()

    def _run(
        self,
        rows: ChunkedRows,
        scaler: Scaler,
        given: Initial,
        responsibilities: Any,
        earlier: float,
        seed: int,
    ) -> None:
        """Run EM from each start, and keep the best."""
        m_step = MStep(rows, scaler, self.covariance_type, self.reg_covar)
        random = np.random.default_rng(seed)
        initialiser = Initialiser(m_step, rows, scaler, self.n_components, random)
        n_starts = self.n_init if given.means is None and responsibilities is None else 1
        with progress_bar(None, "iteration", shown=bool(self.verbose)) as advance:

            def run(_: int) -> Run:
                start = initialiser.start(given, self.init_params, responsibilities)
                return run_em(m_step, rows, start, self.max_iter, self.tol, earlier, advance)

            best = max(map(run, range(n_starts)), key=lambda run: run.log_likelihoods[-1:])
        self._keep(best, m_step.affine)

    def _check_params(self) -> None:
        params.whole_number("n_components", self.n_components, 1, limits.MAX_COMPONENTS)
        params.choice("covariance_type", self.covariance_type, cov.TYPES)
        params.real_number("tol", self.tol, 0)
        params.whole_number("max_iter", self.max_iter, 0)
        params.whole_number("n_init", self.n_init, 1)
        params.choice("init_params", self.init_params, METHODS)
        if self.reg_covar is not None:
            params.real_number("reg_covar", self.reg_covar, 0)

    def _check_size(self, n_rows: int, n_columns: int) -> None:
        if n_rows < self.n_components:
            raise ValueError(f"n_samples={n_rows} is less than n_components={self.n_components}.")
        if cov.is_full(self.covariance_type):
            cov.refuse_too_many_cells(self.n_components, n_columns)

    def _is_same_type(self) -> bool:
        return self.covariance_type == self.covariance_type_

    def _given_start(self) -> Initial:
        shape = self.n_components, self.n_features_in_
        weights, means, precisions = self.weights_init, self.means_init, self.precisions_init
        return Initial(
            None if weights is None else checked_probabilities("weights_init", weights, shape[0]),
            None if means is None else checked_points("means_init", means, shape),
            None
            if precisions is None
            else cov.covariances_from(precisions, self.covariance_type, shape),
        )

    def _fitted_start(self) -> Initial:
        count, old_type = len(self.weights_), self.covariance_type_
        if count != self.n_components:
            raise ValueError(f"warm_start needs n_components to stay {count}.")
        covariances = cov.stacked(self.covariances_, old_type, self.n_features_in_)
        covariances = cov.widened(covariances, old_type, self.covariance_type, count)
        return Initial(self.weights_, self.means_, covariances)

    def _keep(self, run: Run, affine: AffineScaler) -> None:
        kind, (gaussians, covariances) = self.covariance_type, run.mixture
        self.covariance_type_ = kind
        self.weights_, self.means_, whiteners = gaussians.out_of(affine)
        sizes = cov.outer(affine.scale) if cov.is_full(kind) else affine.scale**2
        self.covariances_ = cov.unstacked(to_host(covariances / sizes), kind)
        self.precisions_cholesky_ = cov.unstacked(whiteners, kind)
        self.lower_bounds_, self.converged_ = run.log_likelihoods, run.converged
        self.n_iter_ = len(self.lower_bounds_)
        self.lower_bound_ = self.lower_bounds_[-1] if self.n_iter_ else -np.inf

    def _gaussians(self) -> Gaussians:
        factors = cov.stacked(self.precisions_cholesky_, self.covariance_type_, self.n_features_in_)
        return Gaussians(self.weights_, self.means_, factors)

    def _parameter_count(self) -> int:
        n_columns, n_cells = self.n_features_in_, self.covariances_.size
        if cov.is_full(self.covariance_type_):
            n_cells = n_cells // n_columns * (n_columns + 1) // 2
        return n_cells + self.means_.size + len(self.weights_) - 1
