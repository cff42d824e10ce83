"""Logistic regression."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuml._warnings import warn
from gpuml.data.encoding.labels import class_factors, class_totals, decode_labels, refuse_weightless
from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.schema import class_codes, classes_of
from gpuml.data.streaming.sources import RowSource
from gpuml.kernels.dense.mlp import LOGISTIC, SOFTMAX, Network
from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.models._base.numeric import NumericEstimator
from gpuml.models._base.progress import progress_bar
from gpuml.models._base.supervised import Classifier
from gpuml.models.linear_model.lbfgs import USUAL_TOL, minimise
from gpuml.models.linear_model.logistic_descent import descend
from gpuml.models.linear_model.logistic_scores import Scorer
from gpuml.models.linear_model.logistic_solving import Problem
from gpuml.models.linear_model.logistic_strays import best_attempt
from gpuml.models.linear_model.logistic_units import Units
from gpuml.models.neural_network import inputs
from gpuml.models.neural_network.examples import ExampleSet, Selection, codes_wanted
from gpuml.models.neural_network.learning import rows_to_learn
from gpuml.models.neural_network.predictor import needs_of
from gpuml.runtime.backend import Array, Backend, HostArray

_MULTI_CLASS = ("multinomial", "ovr")
_MAX_ITER = 1000


class LogisticRegression(Classifier, NumericEstimator):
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
    """Subtracted before the product, so that an offset costs no accuracy. They have the dtype of
    the fitted table, as do the answers even where strays need float64 on the way."""

    def __init__(
        self,
        penalty: str | None = "elasticnet",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        tol: float = USUAL_TOL,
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
            units, strengths = self._units(examples), self._strengths(examples.total_weight)
            self.input_centres_ = units.centres
            tol = params.real_number("tol", self.tol, 0)
            max_iter = params.whole_number("max_iter", self.max_iter, 1)
            solve = minimise if self.solver == "lbfgs" else partial(descend, self)
            read = partial(self._read_again, backend, source, examples.selection)
            terms = read, self._network, strengths, self.fit_intercept, self._first_point()
            with progress_bar(max_iter, "step", shown=bool(self.verbose)) as advance:
                problem = Problem(backend, *terms, solve, tol, max_iter, advance)
                if units.has_strays:
                    self.columns_ = replace(self.columns_, dtype="float64")
                    best, falls_short = best_attempt(units, problem.stray_attempt)
                else:
                    best, falls_short = problem.plain_attempt(examples, units), False
            if falls_short and max_iter >= _MAX_ITER:
                units.report_stray(examples, self.columns_.place)
            elif not best.has_converged:
                message = f"No convergence after {best.n_iter} iterations, with {max_iter=}."
                warn(message, ConvergenceWarning)
            self._keep_point(best.point, best.units.scales)
            self.n_iter_ = np.array([best.n_iter], np.int32)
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

    def _network(self, dtype: Any = None) -> Network:
        n_outputs = len(self.classes_) if len(self.classes_) > 2 else 1
        loss = SOFTMAX if n_outputs > 1 and self.multi_class_ == "multinomial" else LOGISTIC
        inputs.refuse_too_many_weights([self.columns_.count, n_outputs])
        return Network.of([self.columns_.count, n_outputs], dtype or self.columns_.dtype, loss)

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

    def _read_again(
        self, backend: Backend, source: RowSource, selection: Selection, dtype: Any, is_copied: bool
    ) -> ExampleSet:
        columns = replace(self.columns_, dtype=np.dtype(dtype).name)
        if is_copied and backend.budget:
            backend = replace(backend, budget=backend.budget // 2)
        rows = rows_to_learn(backend, source, self._encoding()._replace(columns=columns))
        return ExampleSet(rows, selection)

    def _units(self, examples: ExampleSet) -> Units:
        """Plain descent takes the columns as they are."""
        has_intercept, rows = params.flag("fit_intercept", self.fit_intercept), examples.rows
        if self.solver != "lbfgs":
            ones = np.ones(rows.n_columns)
            return Units(np.zeros(rows.n_columns, rows.dtype), ones, ones)
        lasso, ridge = self._strengths(examples.total_weight)
        return Units.of(examples, has_intercept, max(lasso, ridge**0.5))

    def _strengths(self, total_weight: float) -> tuple[float, float]:
        if self.penalty is None or np.array_equal(self.C, np.inf):
            return 0.0, 0.0
        given = params.real_number("l1_ratio", self.l1_ratio or 0.0, 0, 1)
        ratios = {"elasticnet": given, "l1": 1.0, "l2": 0.0}
        ratio = ratios[params.choice("penalty", self.penalty, ratios)]
        strength = 1 / (checks.positive("C", self.C) * total_weight)
        return strength * ratio, strength * (1 - ratio)

    def _first_point(self) -> HostArray:
        n_columns, n_outputs = self._network().sizes.tolist()
        point = np.zeros((n_outputs, n_columns + 1))
        if params.flag("warm_start", self.warm_start) and hasattr(self, "coef_"):
            if self.coef_.shape != point[:, :-1].shape:
                raise ValueError(
                    "warm_start needs as many columns and classes as the last fit had."
                )
            point[:, :-1] = self.coef_
            point[:, -1] = self.fit_intercept * self._centred_intercepts()
        return point

    def _keep_point(self, point: HostArray, scales: HostArray) -> None:
        self.coef_ = point[:, :-1] / scales
        self.intercept_ = point[:, -1] - self.coef_ @ self.input_centres_
        if self._network().loss == SOFTMAX:  # Adding one number to them all changes nothing.
            self.intercept_ -= self.intercept_.mean()

    def _run(self, X: Any, finish: Callable[[Backend, Array], Array]) -> Array:
        def answer(backend: Backend, scorer: Scorer, rows: Array) -> Array:
            found = finish(backend, scorer.scores(rows))
            if self.input_centres_.itemsize >= found.dtype.itemsize:
                return found
            with np.errstate(over="ignore"):
                return found.astype(self.input_centres_.dtype)

        return self._map_scorer(X, answer)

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


def _class_totals(backend: Backend, chunk: Chunk, classes: HostArray) -> HostArray:
    return class_totals(class_codes(backend, chunk, classes), chunk.weights, len(classes))
