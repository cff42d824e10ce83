"""Linear regression by least squares, plain and with a ridge penalty."""

from functools import partial
from typing import Any, Self

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.models._base.numeric import NumericEstimator
from gpuml.models._base.supervised import Regressor
from gpuml.models._dense.examples import target_count
from gpuml.models.decomposition.gram import checked_by_products
from gpuml.models.decomposition.implicit import is_worth_densifying
from gpuml.models.linear_model.conjugate_gradients import solve_sparse
from gpuml.models.linear_model.least_squares import solve_dense
from gpuml.models.linear_model.predictor import LinearPredictor
from gpuml.models.linear_model.problem import Problem, Solution
from gpuml.models.linear_model.tiny_cells import solve_in_range
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")
_WORK_BYTES = 24

GLOSSARY = {
    "fit_intercept": """
        fit_intercept : bool, default=True
            Whether to fit a constant, which has no penalty.
        copy_X : bool, default=True
            Accepted as in scikit-learn, and without effect: X is never changed.""",
    "positive": """
        positive : bool, default=False
            Whether to hold the coefficients at zero or above.""",
    "coef_": """
        coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
            The coefficients, as float64.
        intercept_ : float or ndarray of shape (n_targets,)
            The constant.
        input_centres_ : ndarray of shape (n_features,)
            The weighted mean of the training rows, from which `gpuml.explain` measures.""",
}


@documented()
class _LeastSquares(Regressor, NumericEstimator):
    _edited_in_place = ("coef_",)

    fit_intercept: bool
    positive: bool
    tol: float

    coef_: HostArray
    intercept_: Any
    input_centres_: HostArray

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Minimise the weighted sum of the squared errors, plus any penalty.

        Parameters
        ----------
        $X_fit
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            The target values. Leave it out with a `TrainData`.
        $sample_weight

        Returns
        -------
        $self
        """
        with self._fitting(X) as backend:
            fit_intercept = params.flag("fit_intercept", self.fit_intercept)
            positive = params.flag("positive", self.positive)
            tol = params.real_number("tol", self.tol, 0)
            source = self._learn_source(backend, X, y, sample_weight)
            with checked_by_products(backend, source, self._encoding()) as encoding:
                cells, work_bytes = source.cells_per_row, _WORK_BYTES
                read = partial(ChunkedRows, backend, source, encoding, work_bytes)
                is_direct = positive or is_worth_densifying(cells, self.columns_.count)
                rows = read(is_reread=False) if is_direct else read(sparse_work_bytes=work_bytes)
                alphas = np.zeros(target_count(rows))
                problem = self._problem(Problem(alphas, fit_intercept, positive, tol))
                solution = solve_in_range(solve_dense if is_direct else solve_sparse, rows, problem)
            self._keep(solution, any(rows.map_responses(_has_columns)))
        return self

    def predict(self, X: Any) -> Array:
        """The linear function of each row.

        Parameters
        ----------
        $X

        Returns
        -------
        values : ndarray of shape (n_samples,) or (n_samples, n_targets)
            As float64.
        """

        def ready(backend: Backend) -> LinearPredictor:
            weights, origin = np.atleast_2d(self.coef_), np.zeros(self.columns_.count)
            intercepts = np.broadcast_to(self.intercept_, len(weights))
            return LinearPredictor(backend, weights, intercepts, origin, np.float64)

        def compute(backend: Backend, rows: Array) -> Array:
            values = self._cached(backend, "predictor", lambda: ready(backend)).scores(rows)
            return values if self.coef_.ndim == 2 else values[:, 0]

        self._require_fitted()
        outputs = 16 * self.coef_.size // self.columns_.count
        work_bytes = 8 * self.columns_.count + outputs
        return self._map_rows(
            X, compute, work_bytes, refuses_bad_cells=True, sparse_bytes_per_row=outputs
        )

    def check_loaded(self) -> None:
        super().check_loaded()
        n_targets = max(len(self.coef_), 1) if np.ndim(self.coef_) == 2 else None
        shape = (n_targets, self.columns_.count) if n_targets else (self.columns_.count,)
        checks.finite_array(self.coef_, shape, "coefficients (coef_)")
        intercepts = np.asarray(self.intercept_, np.float64)
        count = (n_targets or 1,) * bool(n_targets or intercepts.ndim)
        checks.finite_array(intercepts, count, "intercepts (intercept_)")
        checks.finite_array(self.input_centres_, (self.columns_.count,), "input_centres_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _problem(self, unpenalised: Problem) -> Problem:
        raise NotImplementedError

    def _keep(self, solution: Solution, y_has_columns: bool) -> None:
        self.coef_, self.intercept_ = solution.weights, solution.intercepts
        self.input_centres_ = solution.column_means
        if not y_has_columns:
            self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]


@documented(GLOSSARY)
class LinearRegression(_LeastSquares):
    """Ordinary least squares, for one target or several.

    Where columns are collinear, or more than the rows, the coefficients are the shortest of those
    that fit best.

    Parameters
    ----------
    $fit_intercept
    tol : float, default=1e-6
        For sparse rows, the share of the first gradient's length at which the solver stops.
    $n_jobs
    $positive
    $device

    Attributes
    ----------
    $coef_
    rank_ : int
        The rank of the centred rows. Present only after a fit on dense rows.
    singular_ : ndarray of shape (min(n_samples, n_features),)
        Their singular values, falling. Present only after a fit on dense rows.
    $columns_

    Notes
    -----
    scikit-learn drops the singular values below `tol` times the largest, so its fit depends on the
    columns' units. Here a direction is dropped only if it is no more than the cells' rounding.

    Examples
    --------
    >>> import gpuml
    >>> model = gpuml.LinearRegression().fit([[0, 1], [1, 0], [2, 2]], [4, 3, 11])
    >>> model.coef_.round(6).tolist(), model.predict([[3, 0]]).round(6).tolist()
    ([2.0, 3.0], [7.0])
    """

    rank_: int
    singular_: HostArray

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def _problem(self, unpenalised: Problem) -> Problem:
        return unpenalised._replace(with_spectrum=True)

    def _keep(self, solution: Solution, y_has_columns: bool) -> None:
        super()._keep(solution, y_has_columns)
        if solution.singular_values is not None:
            self.rank_, self.singular_ = solution.rank, solution.singular_values


@documented(GLOSSARY)
class Ridge(_LeastSquares):
    """Least squares with a penalty of `alpha` times the squared coefficients.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
        The strength of the penalty, for all targets or for each.
    $fit_intercept
    max_iter : int or None, default=None
        For sparse rows, the most steps of conjugate gradients. None is 10,000.
    tol : float, default=1e-4
        For sparse rows, the share of the first gradient's length at which the solver stops. It goes
        on while the coefficients may be off by more than ten times that share.
    solver : str, default="auto"
        Any of scikit-learn's names. All have the same optimum, and the method follows the data.
    $positive
    random_state : int, RandomState, Generator or None, default=None
        Accepted as in scikit-learn, and without effect.
    $n_jobs
    $device

    Attributes
    ----------
    $coef_
    n_iter_ : ndarray of shape (n_targets,)
        The steps of conjugate gradients, or 1 for a direct solution.
    solver_ : {"cholesky", "sparse_cg"}
        scikit-learn's name for a direct solution, or for conjugate gradients.
    $columns_

    Examples
    --------
    >>> import gpuml
    >>> gpuml.Ridge(alpha=2).fit([[-1], [1]], [-4, 4]).coef_.round(6).tolist()
    [2.0]
    """

    alpha: Any
    solver: str
    max_iter: int | None

    n_iter_: HostArray
    solver_: str

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def _problem(self, unpenalised: Problem) -> Problem:
        params.choice("solver", self.solver, _SOLVERS)
        given, n_targets = to_host(self.alpha).ravel().tolist(), len(unpenalised.alphas)
        if len(given) not in (1, n_targets):
            raise ValueError(f"alpha has {len(given)} values, but y has {n_targets} target(s).")
        alphas = [params.real_number("alpha", alpha, 0) for alpha in given]
        steps = unpenalised.max_iter if self.max_iter is None else self.max_iter
        return unpenalised._replace(
            alphas=np.broadcast_to(alphas, n_targets),
            max_iter=params.whole_number("max_iter", steps, 1),
        )

    def _keep(self, solution: Solution, y_has_columns: bool) -> None:
        super()._keep(solution, y_has_columns)
        n_targets = len(solution.weights)
        if n_targets == 1:  # As in scikit-learn, even for a column of targets.
            self.coef_ = solution.weights[0]
        self.solver_ = "cholesky" if solution.n_iter is None else "sparse_cg"
        self.n_iter_ = np.ones(n_targets, np.int32) if solution.n_iter is None else solution.n_iter


def _has_columns(backend: Backend, chunk: Chunk) -> bool:
    return chunk.y is not None and chunk.y.ndim == 2
