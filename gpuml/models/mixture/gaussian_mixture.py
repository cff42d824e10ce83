"""The Gaussian mixture estimator. docs/gaussian.md describes its parameters."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning

from gpuml._warnings import warn
from gpuml.data.train_data import source_of
from gpuml.kernels.distance.packing import Frame
from gpuml.models._base import params
from gpuml.models._base.likelihood import mean_and_count
from gpuml.models._base.progress import progress_bar
from gpuml.models.mixture import initialisation as starts
from gpuml.models.mixture.covariances import TYPES, is_full, outer, refuse_too_many_cells
from gpuml.models.mixture.density import DensityEstimator, Gaussians
from gpuml.models.mixture.em import Run, Updater, run_em
from gpuml.models.mixture.parameter_checks import given_array, given_points, given_shares
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, HostArray, to_host


class GaussianMixture(DensityMixin, DensityEstimator):
    """A mixture of Gaussians, fitted by EM. It takes scikit-learn's parameters, `n_jobs`, `device`,
    and a different default for

    reg_covar : float or None
        None floors the covariances' eigenvalues in units of each column's standard deviation.
        A number is added to their diagonals.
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
        return factors @ factors.mT if is_full(self.covariance_type_) else factors**2

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, responsibilities: Any = None
    ) -> Self:
        """With `responsibilities`, (rows, components), the fit starts with an M-step on them."""
        is_warm = params.flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        with self._fitting(X) as backend:
            self._check_params()
            random = np.random.default_rng(params.seed(self.random_state))
            source = (
                source_of(X, None, sample_weight)
                if is_warm
                else self._learn_source(backend, X, None, sample_weight)
            )
            has_shares = responsibilities is not None or self.init_params == "random"
            share_bytes = (32 if has_shares else 8) * self.n_components
            rows, spread = self._measured(backend, source, 2, share_bytes)
            self._check_size(len(rows), rows.n_columns)
            is_resumed = is_warm and responsibilities is None
            known = self._fitted_start() if is_resumed else self._given_start()
            earlier = self.lower_bound_ if is_resumed and self._is_same_type() else -np.inf
            updater = Updater(backend, self.covariance_type, self.reg_covar, spread, rows.dtype)
            starter = starts.Starter(updater, rows, spread, self.n_components, random)
            n_starts = self.n_init if known.means is None and responsibilities is None else 1
            with progress_bar(None, "iteration", shown=bool(self.verbose)) as advance:

                def run(_: int) -> Run:
                    start = starter.start(known, self.init_params, responsibilities)
                    return run_em(updater, rows, start, self.max_iter, self.tol, earlier, advance)

                best = max(map(run, range(n_starts)), key=lambda run: run.log_likelihoods[-1:])
            self._keep(best, updater.frame)
        if self.max_iter and not self.converged_:
            warn(
                f"EM stopped at max_iter={self.max_iter}, before it had converged.",
                ConvergenceWarning,
            )
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        return self.fit(X, y, sample_weight).predict(X)

    def predict(self, X: Any) -> Array:
        """The likeliest component; of equals, the first."""
        return self._map_posterior(
            X, lambda _, found, __: found.best.astype(np.int64), best_only=True
        )

    def score_samples(self, X: Any) -> Array:
        """The logarithm of the density at each row, as float64."""
        return self._map_posterior(
            X, lambda _, found, shift: found.log_densities.astype(float) + shift
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of a row."""
        return mean_and_count(self, X, sample_weight)[0]

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion; lower is better. Weights count as repetitions."""
        mean, count = mean_and_count(self, X, sample_weight)
        return self._parameter_count() * math.log(count) - 2 * count * mean

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion; lower is better. Weights count as repetitions."""
        mean, count = mean_and_count(self, X, sample_weight)
        return 2 * self._parameter_count() - 2 * count * mean

    def sample(self, n_samples: int = 1) -> tuple[HostArray, HostArray]:
        """Rows drawn from the mixture, in order of their components, and those components."""
        from scipy.linalg import solve_triangular

        self._require_fitted()
        random = np.random.default_rng(params.seed(self.random_state))
        weights, means, whiteners = self._gaussians()
        counts = random.multinomial(params.whole_number("n_samples", n_samples, 1), weights)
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
        public = starts.public_shape(
            params.choice("its type", self.covariance_type_, TYPES), *shape
        )
        params.whole_number("its number of components", shape[0], 1, limits.MAX_COMPONENTS)
        given_shares("weights_", self.weights_, shape[0])
        self.weights_ = given_array("weights_", self.weights_, shape[:1])
        self.means_ = given_points("means_", self.means_, shape)
        for name in ("covariances_", "precisions_cholesky_"):
            setattr(self, name, given_array(name, getattr(self, name), public))
        self._check_whiteners()

    def _check_params(self) -> None:
        params.whole_number("n_components", self.n_components, 1, limits.MAX_COMPONENTS)
        params.choice("covariance_type", self.covariance_type, TYPES)
        params.real_number("tol", self.tol, 0)
        params.whole_number("max_iter", self.max_iter, 0)
        params.whole_number("n_init", self.n_init, 1)
        params.choice("init_params", self.init_params, starts.METHODS)
        if self.reg_covar is not None:
            params.real_number("reg_covar", self.reg_covar, 0)

    def _check_size(self, n_rows: int, n_columns: int) -> None:
        if n_rows < self.n_components:
            raise ValueError(f"n_samples={n_rows} is less than n_components={self.n_components}.")
        if is_full(self.covariance_type):
            refuse_too_many_cells(self.n_components, n_columns)

    def _is_same_type(self) -> bool:
        return self.covariance_type == self.covariance_type_

    def _given_start(self) -> starts.Known:
        shape = self.n_components, self.n_features_in_
        weights, means, precisions = self.weights_init, self.means_init, self.precisions_init
        return starts.Known(
            None if weights is None else given_shares("weights_init", weights, shape[0]),
            None if means is None else given_points("means_init", means, shape),
            None
            if precisions is None
            else starts.covariances_from(precisions, self.covariance_type, shape),
        )

    def _fitted_start(self) -> starts.Known:
        count, old_type = len(self.weights_), self.covariance_type_
        if count != self.n_components:
            raise ValueError(f"warm_start needs n_components to stay {count}.")
        covariances = starts.stacked(self.covariances_, old_type, self.n_features_in_)
        covariances = starts.widened(covariances, old_type, self.covariance_type, count)
        return starts.Known(self.weights_, self.means_, covariances)

    def _keep(self, run: Run, frame: Frame) -> None:
        kind, (gaussians, covariances) = self.covariance_type, run.mixture
        self.covariance_type_ = kind
        self.weights_, self.means_, whiteners = gaussians.out_of(frame)
        sizes = outer(frame.scale) if is_full(kind) else frame.scale**2
        self.covariances_ = starts.unstacked(to_host(covariances / sizes), kind)
        self.precisions_cholesky_ = starts.unstacked(whiteners, kind)
        self.lower_bounds_, self.converged_ = run.log_likelihoods, run.converged
        self.n_iter_ = len(self.lower_bounds_)
        self.lower_bound_ = self.lower_bounds_[-1] if self.n_iter_ else -np.inf

    def _gaussians(self) -> Gaussians:
        factors = starts.stacked(
            self.precisions_cholesky_, self.covariance_type_, self.n_features_in_
        )
        return Gaussians(self.weights_, self.means_, factors)

    def _parameter_count(self) -> int:
        n_columns, n_cells = self.n_features_in_, self.covariances_.size
        if is_full(self.covariance_type_):
            n_cells = n_cells // n_columns * (n_columns + 1) // 2
        return n_cells + self.means_.size + len(self.weights_) - 1
