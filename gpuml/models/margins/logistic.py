"""Logistic regression."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuml.backend import Array, Backend, HostArray, to_host
from gpuml.data.chunks import Chunk
from gpuml.data.describing import class_codes, classes_of
from gpuml.data.labels import class_factors, class_totals, decode_labels, refuse_weightless
from gpuml.data.rows import ChunkedRows
from gpuml.kernels.network import LOGISTIC, SOFTMAX, Network
from gpuml.kernels.serial_blas import serial_blas
from gpuml.models import params
from gpuml.models import weight_checks as checks
from gpuml.models.base import Classifier
from gpuml.models.margins.logistic_descent import descend
from gpuml.models.margins.logistic_objective import LogisticObjective
from gpuml.models.margins.logistic_scores import Scorer
from gpuml.models.margins.logistic_units import WIDEST_SCALE, Units
from gpuml.models.margins.quasi_newton import Outcome, minimise
from gpuml.models.measuring import MeasuringEstimator
from gpuml.models.networks import inputs
from gpuml.models.networks.examples import ExampleSet, Selection, codes_wanted
from gpuml.models.networks.learning import Learning, rows_to_learn
from gpuml.models.networks.predictor import needs_of
from gpuml.models.progress import progress_bar

_MULTI_CLASS = ("multinomial", "ovr")
_MAX_ITER, _TOL = 1000, 1e-4
_FEWEST_TERMS_FOR_THREADS = 2**14  # in an evaluation; BLAS keeps less on one thread by itself
_EXTREME_SWELLING = 1000


class LogisticRegression(Classifier, MeasuringEstimator):
    """A linear classifier with probabilities. See docs/logistic.md."""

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
    """Subtracted before the product, so that an offset costs no accuracy."""

    def __init__(
        self,
        penalty: str | None = "elasticnet",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        tol: float = _TOL,
        fit_intercept: bool = True,
        class_weight: Any = None,
        multi_class: str = "multinomial",
        solver: str = "lbfgs",
        max_iter: int = _MAX_ITER,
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
        """Minimise C times the weighted sum of the rows' losses, plus the penalty."""
        with self._fitting(X) as backend:
            params.choice("solver", self.solver, ("lbfgs", "batch", "minibatch"))
            self.multi_class_ = params.choice("multi_class", self.multi_class, _MULTI_CLASS)
            source = self._learn_source(backend, X, y, sample_weight)
            rows = rows_to_learn(backend, source, self._encoding())
            self.classes_ = classes_of(rows)
            checks.several_classes(self.classes_)
            examples = self._examples(rows)
            units = self._units(examples)
            swelling = units.swellings.max()
            if swelling > 1 and rows.dtype == np.float32:
                self.columns_ = replace(self.columns_, dtype="float64")
                examples = self._examples(rows_to_learn(backend, source, self._encoding()))
            objective, scales = self._objective(examples, units), units.scales
            point = objective.centred(backend.asarray(self._first_point(objective.shape, scales)))
            tol = params.real_number("tol", self.tol, 0)
            max_iter = params.whole_number("max_iter", self.max_iter, 1)
            solve = minimise if self.solver == "lbfgs" else partial(descend, self)
            bar = progress_bar(max_iter, "step", shown=bool(self.verbose))
            is_slight = len(rows) * point.size < _FEWEST_TERMS_FOR_THREADS
            with (
                bar as advance,
                nullcontext() if is_slight else serial_blas(),
                np.errstate(all="ignore"),
            ):
                aim = tol / WIDEST_SCALE if swelling > 1 else tol  # as the usual values count
                outcome = solve(backend, objective, point.ravel(), aim, max_iter, advance)
            if _is_stuck(outcome, tol, max_iter) and swelling > _EXTREME_SWELLING:
                units.refuse_stray(examples, self.columns_.place)
            point = to_host(outcome.point).reshape(objective.shape)
            self._keep_point(objective.centred(point), scales)
            self.n_iter_ = np.array([n_iter := outcome.n_iter], np.int32)
            if not outcome.has_converged:
                message = f"No convergence after {n_iter} iterations, with max_iter={max_iter}."
                warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def decision_function(self, X: Any) -> Array:
        """A score for each class, or for two classes the log-odds of the second."""
        return self._run(X, lambda _, scores: scores[:, 0] if scores.shape[1] == 1 else scores)

    def predict(self, X: Any) -> Array:
        return self._map_scorer(
            X, lambda b, scorer, rows: decode_labels(b, self.classes_, scorer.best_classes(rows))
        )

    def predict_proba(self, X: Any) -> Array:
        return self._run(X, lambda backend, z: backend.xp.exp(self._logarithms(backend, z)))

    def predict_log_proba(self, X: Any) -> Array:
        return self._run(X, self._logarithms)

    def check_loaded(self) -> None:
        super().check_loaded()
        params.choice("its multi_class", self.multi_class_, _MULTI_CLASS)
        if self.classes_.ndim != 1 or len(self.classes_) < 2:
            raise ValueError("it does not list two or more classes")
        n_columns, n_outputs = self._network().sizes.tolist()
        checks.finite_array(self.coef_, (n_outputs, n_columns), "weights")
        checks.finite_array(self.intercept_, (n_outputs,), "intercepts")
        checks.finite_array(self.input_centres_, (n_columns,), "centres")

    def _network(self) -> Network:
        n_outputs = len(self.classes_) if len(self.classes_) > 2 else 1
        loss = SOFTMAX if n_outputs > 1 and self.multi_class_ == "multinomial" else LOGISTIC
        inputs.refuse_too_many_weights([self.columns_.count, n_outputs])
        return Network.of([self.columns_.count, n_outputs], self.columns_.dtype, loss)

    def _examples(self, rows: ChunkedRows) -> ExampleSet:
        classes, factors = self.classes_, None
        if self.class_weight is not None:
            totals = partial(rows.map_responses, _class_totals, classes)
            factors = (
                classes,
                class_factors(self.class_weight, classes, lambda: np.sum([*totals()], 0)),
            )
        wanted = partial(codes_wanted, classes, len(classes) == 2)
        examples = ExampleSet(rows, Selection("all", wanted, factors))
        refuse_weightless(examples.total_weight)
        return examples

    def _units(self, examples: ExampleSet) -> Units:
        """Plain descent takes the columns as they are."""
        has_intercept, rows = params.flag("fit_intercept", self.fit_intercept), examples.rows
        if self.solver != "lbfgs":
            ones = np.ones(rows.n_columns)
            return Units(np.zeros(rows.n_columns, rows.dtype), ones, ones)
        lasso, ridge = self._strengths(examples.total_weight)
        return Units.of(examples, has_intercept, max(lasso, ridge**0.5))

    def _objective(self, examples: ExampleSet, units: Units) -> LogisticObjective:
        self.input_centres_ = units.centres.astype(examples.rows.dtype)
        learning = Learning(examples, self._network(), self.input_centres_, units.scales)
        strengths = self._strengths(examples.total_weight)
        return LogisticObjective(learning, strengths, self.fit_intercept)

    def _strengths(self, total_weight: float) -> tuple[float, float]:
        if self.penalty is None or np.array_equal(self.C, np.inf):
            return 0.0, 0.0
        given = params.real_number("l1_ratio", self.l1_ratio or 0.0, 0, 1)
        ratios = {"elasticnet": given, "l1": 1.0, "l2": 0.0}
        ratio = ratios[params.choice("penalty", self.penalty, ratios)]
        strength = 1 / (checks.positive("C", self.C) * total_weight)
        return strength * ratio, strength * (1 - ratio)

    def _first_point(self, shape: tuple[int, int], scales: HostArray) -> HostArray:
        point = np.zeros(shape)
        if params.flag("warm_start", self.warm_start) and hasattr(self, "coef_"):
            if self.coef_.shape != point[:, :-1].shape:
                raise ValueError(
                    "warm_start needs as many columns and classes as the last fit had."
                )
            point[:, :-1] = self.coef_ * scales
            point[:, -1] = self.fit_intercept * self._centred_intercepts()
        return point

    def _keep_point(self, point: HostArray, scales: HostArray) -> None:
        self.coef_ = point[:, :-1] / scales
        self.intercept_ = point[:, -1] - self.coef_ @ self.input_centres_
        if self._network().loss == SOFTMAX:  # Adding one number to them all changes nothing.
            self.intercept_ -= self.intercept_.mean()

    def _run(self, X: Any, finish: Callable[[Backend, Array], Array]) -> Array:
        return self._map_scorer(X, lambda b, scorer, rows: finish(b, scorer.scores(rows)))

    def _map_scorer(self, X: Any, answer: Callable[[Backend, Scorer, Array], Array]) -> Array:
        def ready(backend: Backend) -> Scorer:
            functions, dtype = (self.coef_, self._centred_intercepts()), self.columns_.dtype
            return Scorer(backend, self._network(), functions, self.input_centres_, dtype)

        def compute(backend: Backend, rows: Array) -> Array:
            return answer(backend, self._cached(backend, "ready", lambda: ready(backend)), rows)

        self._require_fitted()
        row_bytes, _ = self._cached(None, "needs", lambda: needs_of(self._network()))
        return self._map_rows(X, compute, row_bytes, refuses_bad_cells=True)

    def _centred_intercepts(self) -> HostArray:
        shifts: HostArray = self.intercept_ + self.coef_ @ self.input_centres_
        return shifts

    def _logarithms(self, backend: Backend, scores: Array) -> Array:
        if self.multi_class_ == "ovr" and scores.shape[1] > 1:
            scores = inputs.log_probabilities(backend, scores, exclusive=False)
        return inputs.log_probabilities(backend, scores, exclusive=True)


def _is_stuck(outcome: Outcome, tol: float, max_iter: int) -> bool:
    """Whether slopes remain although the solver had its chance. Beside a stray value nothing else
    proves an optimum: that one row's curvature hides what the others have to gain."""
    had_time = outcome.n_iter < max_iter or max_iter >= _MAX_ITER
    return had_time and not outcome.steepest <= max(tol, _TOL)


def _class_totals(backend: Backend, chunk: Chunk, classes: HostArray) -> HostArray:
    return class_totals(class_codes(backend, chunk, classes), chunk.weights, len(classes))
