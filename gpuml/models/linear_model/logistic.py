"""Logistic regression."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuml._docstrings import documented
from gpuml._warnings import warn
from gpuml.data.encoding.labels import (
    check_largest_weight,
    class_factors,
    class_totals,
    decode_labels,
)
from gpuml.data.streaming.chunks import Chunk, Encoding
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.schema import class_codes, classes_of
from gpuml.data.streaming.sources import RowSource
from gpuml.kernels.dense.mlp import LOGISTIC, SOFTMAX, Network
from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.models._base.callbacks import Attributes, CallbackSupport
from gpuml.models._base.numeric import NumericEstimator
from gpuml.models._base.progress import progress_bar
from gpuml.models._base.supervised import Classifier
from gpuml.models._dense import forward
from gpuml.models._dense.examples import ExampleSet, Selection, class_targets
from gpuml.models._dense.loss import TrainingLoss, training_rows
from gpuml.models.linear_model.gradient_descent import descend
from gpuml.models.linear_model.lbfgs import DEFAULT_TOL, Result, minimise
from gpuml.models.linear_model.logistic_objective import LogisticObjective
from gpuml.models.linear_model.predictor import LinearPredictor
from gpuml.models.linear_model.sparse_loss import SparseLoss, sparse_work_bytes
from gpuml.models.linear_model.weak_directions import WeakDirections, weak_directions
from gpuml.models.preprocessing.scaler import Scaler, check_bounds, clipped, divisors
from gpuml.runtime.backend import Array, Backend, HostArray, to_host
from gpuml.runtime.blas import serial_blas

_MULTI_CLASS = ("multinomial", "ovr")
# scikit-learn's solvers all seek the optimum that L-BFGS finds here, with any penalty.
_LBFGS_NAMES = ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
_FEWEST_TERMS_FOR_THREADS = 2**14  # in an evaluation; BLAS keeps less on one thread by itself
_WIDEST_SCALE = 100  # times a column's median absolute deviation
_WEAK, _VERY_WEAK = 1e-4, 1e-6  # eigenvalues of the correlations


@documented()
class LogisticRegression(CallbackSupport, Classifier, NumericEstimator):
    """A linear classifier with probabilities.

    It minimises `C` times the weighted sum of the rows' log losses, plus a penalty on the weights.
    The intercepts have no penalty. The default solver converges on unscaled columns, though the
    penalty depends on their units. Sparse rows are never made dense.

    Parameters
    ----------
    penalty : {"elasticnet", "l1", "l2"} or None, default="elasticnet"
        The elastic net is ``l1_ratio * sum(|w|) + (1 - l1_ratio) * sum(w**2) / 2``. "l1" and "l2"
        are its two ends, and None is no penalty.
    C : float, default=1.0
        The inverse of the penalty's strength. Infinity means no penalty.
    l1_ratio : float or None, default=0.0
        The L1 share of the elastic net, from 0 to 1. So the default penalty is L2.
    dual : bool, default=False
        Has no effect, since the dual problem has the same optimum.
    tol : float, default=1e-4
        The solver stops when no entry of the mean objective's subgradient is larger, and its next
        step would gain less than about ``tol**2``.
    fit_intercept : bool, default=True
        Whether to add a constant to each decision function.
    intercept_scaling : float, default=1
        Has no effect. In scikit-learn it lessens liblinear's penalty on the intercept, and here
        there is none.
    class_weight : dict, "balanced" or None, default=None
        A factor on `sample_weight` for each class. "balanced" gives all classes one total weight.
    multi_class : {"multinomial", "ovr", "auto"}, default="multinomial"
        A softmax, or each class against the rest. Two classes always get one function. "auto"
        means "ovr" with the solver "liblinear", and otherwise "multinomial".
    solver : str, default="lbfgs"
        "lbfgs" is preconditioned L-BFGS. scikit-learn's "liblinear", "newton-cg",
        "newton-cholesky", "sag" and "saga" are other names for it. "batch" and "minibatch" are
        plain gradient descent, which needs scaled columns. Each takes every penalty.
    max_iter : int, default=1000
        The most iterations, or steps of plain descent. Running out gives a `ConvergenceWarning`.
    learning_rate : float, default=0.1
        The step size of "batch" and "minibatch".
    batch_size : int, default=32
        The rows in a step of "minibatch".
    shuffle : bool, default=True
        Whether "minibatch" shuffles the rows, once, before it starts.
    $random_state
    verbose : bool or int, default=0
        Whether to show a progress bar.
    warm_start : bool, default=False
        Whether `fit` starts from the last solution.
    $n_jobs
    $device

    Attributes
    ----------
    $classes_
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The weights, as float64 in the columns' own units. Two classes have one row.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The constant of each decision function.
    n_iter_ : ndarray of shape (1,)
        The iterations that the solver took.
    multi_class_ : str
        The `multi_class` that was fitted.
    input_centres_ : ndarray of shape (n_features,)
        The origin about which scores are computed, so that an offset costs no accuracy. Scores
        and probabilities have its dtype, which is that of the fitted table.
    input_means_ : ndarray of shape (n_features,) or None
        The training columns' weighted means, from which `gpuml.explain` measures. Older model files
        do not have them.
    input_deviations_ : ndarray of shape (n_features,) or None
        The training columns' standard deviations, if L-BFGS measured them.
    input_bounds_ : ndarray of shape (2, n_features) or None
        The low and high values that rows are clipped to, if L-BFGS met fill values.
    $columns_

    Notes
    -----
    Unlike in scikit-learn, `max_iter` is 1000, and every solver name leads to one optimum:
    "liblinear" does not penalise the intercept. Fill values such as 99999999 are clipped, where an
    exact fit would lose their whole column.

    Examples
    --------
    >>> import gpuml
    >>> X, y = [[0], [1], [2], [3]], ["no", "no", "yes", "yes"]
    >>> model = gpuml.LogisticRegression().fit(X, y)
    >>> model.predict([[0.5], [4]]).tolist()
    ['no', 'yes']
    >>> model.predict_proba([[1.5]]).round(2).tolist()
    [[0.5, 0.5]]
    """

    _edited_in_place = ("coef_", "intercept_")

    penalty: str | None
    C: float
    l1_ratio: float | None
    tol: float
    fit_intercept: bool
    class_weight: Any
    multi_class: str
    solver: str
    max_iter: int
    learning_rate: float
    batch_size: int
    shuffle: bool
    random_state: Any
    verbose: bool | int
    warm_start: bool

    coef_: HostArray
    intercept_: HostArray
    n_iter_: HostArray
    multi_class_: str
    input_centres_: HostArray
    input_means_: HostArray | None = None
    input_deviations_: HostArray | None = None
    input_bounds_: HostArray | None = None

    def __init__(
        self,
        penalty: str | None = "elasticnet",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = DEFAULT_TOL,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        multi_class: str = "multinomial",
        solver: str = "lbfgs",
        max_iter: int = 1000,
        learning_rate: float = 0.1,
        batch_size: int = 32,
        shuffle: bool = True,
        random_state: Any = None,
        verbose: bool | int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Minimise `C` times the weighted sum of the rows' losses, plus the penalty.

        Parameters
        ----------
        $X_fit
        $y_labels
        $sample_weight

        Returns
        -------
        $self
        """
        with self._fitting(X) as backend:
            solver = params.choice("solver", self.solver, (*_LBFGS_NAMES, "batch", "minibatch"))
            self.multi_class_ = params.choice(
                "multi_class", self.multi_class, (*_MULTI_CLASS, "auto")
            )
            if self.multi_class_ == "auto":
                self.multi_class_ = "ovr" if solver == "liblinear" else "multinomial"
            params.flag("fit_intercept", self.fit_intercept)
            tol = params.real_number("tol", self.tol, 0)
            max_iter = params.whole_number("max_iter", self.max_iter, 1)
            source = self._learn_source(backend, X, y, sample_weight)
            rows = _rows_of(backend, source, self._encoding(), 1)
            self.classes_ = classes_of(rows)
            checks.several_classes(self.classes_)
            if rows.is_sparse and len(self.classes_) > 2:
                rows.reserve(sparse_work_bytes(len(self.classes_)))
            examples = self._examples(rows)
            solve: Callable[..., Result] = minimise
            weak = None
            if solver in _LBFGS_NAMES:
                scales, robust_scales = self._learn_scaling(examples)
                weak = self._weak_directions(examples, robust_scales)
            else:  # Plain descent takes the columns as they are.
                solve, scales = self._plain_descent(examples.n_rows), np.ones(rows.n_columns)
                self.input_centres_, robust_scales = np.zeros(rows.n_columns, rows.dtype), scales
                self.input_deviations_ = self.input_bounds_ = None
                moments = Scaler.of(rows).moments if rows.is_sparse else examples.moments()
                self.input_means_ = moments.mean

            def read_again(dtype: str) -> ExampleSet:
                encoding = self._encoding()._replace(columns=replace(self.columns_, dtype=dtype))
                again = _rows_of(
                    backend, source, encoding, len(self.classes_), self.input_bounds_ is not None
                )
                return ExampleSet(again, examples.selection)

            is_heavy_tailed = (robust_scales < scales).any()
            cancels = weak is not None and weak.mean_squares.min() < _VERY_WEAK
            if is_heavy_tailed or cancels:
                self.columns_ = replace(self.columns_, dtype="float64")
            if (
                self.columns_.dtype != rows.dtype
                or is_heavy_tailed
                or self.input_bounds_ is not None
            ):
                examples = read_again(self.columns_.dtype)
            with (
                progress_bar(max_iter, "step", shown=bool(self.verbose)) as advance,
                self._calling_back("lbfgs-iter", max_iter, X, y, sample_weight) as iterated,
            ):
                iterated = iterated if solver in _LBFGS_NAMES else None
                run = partial(self._run, partial(solve, advance=advance), iterated, weak)
                result = run(examples, scales, Result(self._initial_point(), 0, False), tol)
                if is_heavy_tailed:  # The standard deviation hides what the usual values can gain.
                    finer = run(examples, robust_scales, result, tol / _WIDEST_SCALE)
                    result = finer if finer.has_converged else result._replace(point=finer.point)
                elif result.is_rounding_limited and rows.dtype == np.float32 and not rows.is_sparse:
                    result = run(read_again("float64"), scales, result, tol)
                self.__dict__.update(self._attributes_at(result.point))
                self.n_iter_ = np.array([result.n_iter], np.int32)
            if not result.has_converged:
                message = f"No convergence after {result.n_iter} iterations, with {max_iter=}."
                warn(message, ConvergenceWarning)
        return self

    def decision_function(self, X: Any) -> Array:
        """The linear scores, before the softmax or sigmoid.

        Parameters
        ----------
        $X

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes, the log-odds of the second.
        """
        return self._map_scores(
            X, lambda _, scores: scores[:, 0] if scores.shape[1] == 1 else scores
        )

    def predict(self, X: Any) -> Array:
        """The most probable class.

        Parameters
        ----------
        $X

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            One of `classes_` for each row.
        """

        def labels(backend: Backend, rows: Array) -> Array:
            codes = self._predictor(backend).best_classes(rows)
            return decode_labels(backend, self.classes_, codes)

        return self._map(X, labels)

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability.

        Parameters
        ----------
        $X

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return self._map_scores(X, lambda backend, z: backend.xp.exp(self._logarithms(backend, z)))

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithms of `predict_proba`, computed without underflow.

        Parameters
        ----------
        $X

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return self._map_scores(X, self._logarithms)

    def check_loaded(self) -> None:
        super().check_loaded()
        params.choice("its multi_class", self.multi_class_, _MULTI_CLASS)
        if self.classes_.ndim != 1 or len(self.classes_) < 2:
            raise ValueError("its classes_ does not list two or more classes")
        n_columns, n_outputs = self._network().sizes.tolist()
        checks.finite_array(self.coef_, (n_outputs, n_columns), "weights (coef_)")
        checks.finite_array(self.intercept_, (n_outputs,), "intercepts (intercept_)")
        checks.finite_array(self.input_centres_, (n_columns,), "centres (input_centres_)")
        for name in ("input_means_", "input_deviations_"):
            if getattr(self, name) is not None:
                checks.finite_array(getattr(self, name), (n_columns,), name)
        check_bounds("input_", self.input_bounds_, n_columns)

    def _network(self, dtype: Any = None) -> Network:
        n_outputs = len(self.classes_) if len(self.classes_) > 2 else 1
        loss = SOFTMAX if n_outputs > 1 and self.multi_class_ == "multinomial" else LOGISTIC
        forward.refuse_too_many_weights([self.columns_.count, n_outputs])
        return Network.of([self.columns_.count, n_outputs], dtype or self.columns_.dtype, loss)

    def _examples(self, rows: ChunkedRows) -> ExampleSet:
        classes, factors = self.classes_, None
        if self.class_weight is not None:
            totals = partial(rows.map_responses, _class_totals, classes)
            factors = (
                classes,
                class_factors(self.class_weight, classes, lambda: np.sum([*totals()], 0)),
            )
        targets = partial(class_targets, classes, len(classes) == 2)
        examples = ExampleSet(rows, Selection("all", targets, factors))
        check_largest_weight(examples.total_weight)
        return examples

    def _learn_scaling(self, examples: ExampleSet) -> tuple[HostArray, HostArray]:
        """The columns' standard deviations, and scales that are less where a tail inflates those.
        They only precondition the solver."""
        moments = None if examples.rows.is_sparse else examples.moments()
        scaler = Scaler.of(examples.rows, moments, fills_only=True)
        scales, mads = scaler.scales, np.where(scaler.mads > 0, scaler.mads, scaler.scales)
        if not self.fit_intercept:
            scales, mads = np.hypot(scales, scaler.centres), np.hypot(mads, scaler.medians)
        lasso, ridge = self._strengths(examples.total_weight)  # No smaller scale matters.
        widest = np.maximum(_WIDEST_SCALE * mads, max(lasso, ridge**0.5))
        is_inflated, scales = scales > widest, divisors(scales, examples.rows.dtype)
        centres = np.where(is_inflated, scaler.medians, scaler.centres) * self.fit_intercept
        self.input_centres_, self.input_means_ = centres.astype(examples.rows.dtype), scaler.centres
        self.input_deviations_, self.input_bounds_ = scales, scaler.bounds
        return scales, np.where(is_inflated, widest, scales)

    def _weak_directions(self, examples: ExampleSet, scales: HostArray) -> WeakDirections | None:
        lasso, ridge = self._strengths(examples.total_weight)
        most = _VERY_WEAK if lasso else _WEAK  # Long steps that an orthant cuts off gain little.
        scaling = self.input_centres_, scales, max(lasso, ridge**0.5) / most**0.5
        weak = weak_directions(examples.rows, *scaling, most, self.input_bounds_)
        return weak if len(weak.vectors) else None

    def _run(
        self,
        solve: Callable[..., Result],
        iterated: Callable[[Attributes], None] | None,
        weak: WeakDirections | None,
        examples: ExampleSet,
        scales: HostArray,
        start: Result,
        tol: float,
    ) -> Result:
        """Both results' points are (outputs, columns + 1) on the host, about the centres."""
        backend, network = examples.backend, self._network(examples.rows.dtype)
        kind = SparseLoss if examples.rows.is_sparse else TrainingLoss
        loss = kind(examples, network, self.input_centres_, scales, self.input_bounds_)
        strengths, units = self._strengths(examples.total_weight), np.append(scales, 1)
        objective = LogisticObjective(loss, strengths, bool(self.fit_intercept), weak)
        point = objective.centred(backend.asarray(start.point * units)).ravel()

        def unscaled(point: Array) -> Array:
            return objective.centred(to_host(point).reshape(objective.shape)) / units

        if iterated is not None:
            solve = partial(
                solve, observe=lambda at: iterated(lambda: self._attributes_at(unscaled(at)))
            )
        is_small = objective.n_rows * point.size < _FEWEST_TERMS_FOR_THREADS
        with nullcontext() if is_small else serial_blas(), np.errstate(all="ignore"):
            result = solve(backend, objective, point, tol, int(self.max_iter) - start.n_iter)
        return result._replace(point=unscaled(result.point), n_iter=start.n_iter + result.n_iter)

    def _plain_descent(self, n_rows: int) -> Callable[..., Result]:
        solve = partial(descend, rate=checks.positive("learning_rate", self.learning_rate))
        if self.solver == "batch":
            return solve
        size, order = params.whole_number("batch_size", self.batch_size, 1), np.arange(n_rows)
        if params.flag("shuffle", self.shuffle):
            np.random.default_rng(params.seed(self.random_state)).shuffle(order)
        return partial(solve, batching=(order, size))

    def _strengths(self, total_weight: float) -> tuple[float, float]:
        if self.penalty is None or np.array_equal(self.C, np.inf):
            return 0.0, 0.0
        given = params.real_number("l1_ratio", self.l1_ratio or 0.0, 0, 1)
        ratios = {"elasticnet": given, "l1": 1.0, "l2": 0.0}
        # scikit-learn's `get_params` gives "deprecated", which leaves the choice to `l1_ratio`.
        is_unset = isinstance(self.penalty, str) and self.penalty == "deprecated"
        ratio = given if is_unset else ratios[params.choice("penalty", self.penalty, ratios)]
        strength = 1 / (checks.positive("C", self.C) * total_weight)
        return strength * ratio, strength * (1 - ratio)

    def _initial_point(self) -> HostArray:
        n_columns, n_outputs = self._network().sizes.tolist()
        point = np.zeros((n_outputs, n_columns + 1))
        if params.flag("warm_start", self.warm_start) and hasattr(self, "coef_"):
            if self.coef_.shape != point[:, :-1].shape:
                raise ValueError(
                    "warm_start needs as many columns and classes as the last fit had."
                )
            point[:, :-1] = self.coef_
            point[:, -1] = self.fit_intercept * (self.intercept_ + self.coef_ @ self.input_centres_)
        return point

    def _attributes_at(self, point: HostArray) -> dict[str, HostArray]:
        coef = point[:, :-1].copy()
        intercept = point[:, -1] - coef @ self.input_centres_
        if self._network().loss == SOFTMAX:  # Adding one number to them all changes nothing.
            intercept -= intercept.mean()
        return {"coef_": coef, "intercept_": intercept}

    def _map_scores(self, X: Any, finish: Callable[[Backend, Array], Array]) -> Array:
        def answer(backend: Backend, rows: Array) -> Array:
            found = finish(backend, self._predictor(backend).scores(rows))
            if self.input_centres_.itemsize >= found.dtype.itemsize:
                return found
            with np.errstate(over="ignore"):
                return found.astype(self.input_centres_.dtype)

        return self._map(X, answer)

    def _map(self, X: Any, compute: Callable[[Backend, Array], Array]) -> Array:
        self._require_fitted()
        bounds, row_bytes = self.input_bounds_, 16 * (sum(self.coef_.shape) + 16)
        return self._map_rows(
            X,
            compute if bounds is None else lambda on, rows: compute(on, clipped(on, rows, bounds)),
            row_bytes,
            refuses_bad_cells=bounds is None,
            sparse_bytes_per_row=sparse_work_bytes(len(self.classes_)),
        )

    def _predictor(self, backend: Backend) -> LinearPredictor:
        arrays = self.coef_, self.intercept_, self.input_centres_
        return self._cached(
            backend, "predictor", lambda: LinearPredictor(backend, *arrays, self.columns_.dtype)
        )

    def _logarithms(self, backend: Backend, scores: Array) -> Array:
        if self.multi_class_ == "ovr" and scores.shape[1] > 1:
            scores = forward.log_probabilities(backend, scores, exclusive=False)
        return forward.log_probabilities(backend, scores, exclusive=True)


def _rows_of(
    backend: Backend,
    source: RowSource,
    encoding: Encoding,
    n_outputs: int,
    is_clipped: bool = False,
) -> ChunkedRows:
    if source.cells_per_row is None:
        return training_rows(backend, source, encoding, is_clipped)
    return ChunkedRows(backend, source, encoding, 0, sparse_work_bytes=sparse_work_bytes(n_outputs))


def _class_totals(backend: Backend, chunk: Chunk, classes: HostArray) -> HostArray:
    return class_totals(class_codes(backend, chunk, classes), chunk.weights, len(classes))
