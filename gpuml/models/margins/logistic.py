"""Logistic regression."""

import warnings
from collections.abc import Callable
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
from gpuml.models import params, typical
from gpuml.models import weight_checks as checks
from gpuml.models.base import Classifier
from gpuml.models.margins.logistic_descent import descend
from gpuml.models.margins.logistic_objective import LogisticObjective
from gpuml.models.margins.quasi_newton import minimise
from gpuml.models.measuring import MeasuringEstimator
from gpuml.models.networks import inputs
from gpuml.models.networks.examples import ExampleSet, Selection, codes_wanted
from gpuml.models.networks.learning import Learning, rows_to_learn
from gpuml.models.networks.predictor import Predictor, needs_of
from gpuml.models.progress import progress_bar

_MULTI_CLASS = ("multinomial", "ovr")
_WIDEST_SCALE = 100  # times a column's typical spread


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
        tol: float = 1e-4,
        fit_intercept: bool = True,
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
        """Minimise C times the weighted sum of the rows' losses, plus the penalty."""
        with self._fitting(X) as backend:
            params.choice("solver", self.solver, ("lbfgs", "batch", "minibatch"))
            self.multi_class_ = params.choice("multi_class", self.multi_class, _MULTI_CLASS)
            source = self._learn_source(backend, X, y, sample_weight)
            rows = rows_to_learn(backend, source, self._encoding())
            self.classes_ = classes_of(rows)
            checks.several_classes(self.classes_)
            objective, scales = self._objective(self._examples(rows))
            point = objective.centred(backend.asarray(self._first_point(objective.shape, scales)))
            tol = params.real_number("tol", self.tol, 0)
            max_iter = params.whole_number("max_iter", self.max_iter, 1)
            solve = minimise if self.solver == "lbfgs" else partial(descend, self)
            bar = progress_bar(max_iter, "step", shown=bool(self.verbose))
            with bar as advance, serial_blas(), np.errstate(all="ignore"):
                point, n_iter, has_converged = solve(
                    backend, objective, point.ravel(), tol, max_iter, advance
                )
            self._keep_point(to_host(point).reshape(objective.shape), scales)
            self.n_iter_ = np.array([n_iter], np.int32)
            if not has_converged:
                message = f"No convergence after {n_iter} iterations, with max_iter={max_iter}."
                warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def decision_function(self, X: Any) -> Array:
        """A score for each class, or for two classes the log-odds of the second."""
        return self._run(X, lambda _, scores: scores[:, 0] if scores.shape[1] == 1 else scores)

    def predict(self, X: Any) -> Array:
        return self._run(X, lambda b, z: decode_labels(b, self.classes_, inputs.best_classes(z)))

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

    def _objective(self, examples: ExampleSet) -> tuple[LogisticObjective, HostArray]:
        """Also the columns' scales. Plain descent takes the columns as they are."""
        has_intercept, rows = params.flag("fit_intercept", self.fit_intercept), examples.rows
        centres, scales = np.zeros(rows.n_columns, rows.dtype), np.ones(rows.n_columns)
        if self.solver == "lbfgs":
            spaced = typical.spaced_rows(examples.n_rows)
            some = to_host(examples.take(np.arange(spaced.start, spaced.stop, spaced.step)).rows)
            centres, scales = _units(*examples.moments(), some, has_intercept)
        self.input_centres_ = centres
        learning = Learning(examples, self._network(), centres, scales)
        strengths = self._strengths(examples.total_weight)
        return LogisticObjective(learning, strengths, has_intercept), scales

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
            if self.coef_.T.shape != point[:-1].shape:
                raise ValueError(
                    "warm_start needs as many columns and classes as the last fit had."
                )
            point[:-1] = (self.coef_ * scales).T
            point[-1] = self.fit_intercept * (self.intercept_ + self.coef_ @ self.input_centres_)
        return point

    def _keep_point(self, point: HostArray, scales: HostArray) -> None:
        self.coef_ = np.ascontiguousarray(point[:-1].T / scales)
        self.intercept_ = point[-1] - self.coef_ @ self.input_centres_
        if self._network().loss == SOFTMAX:  # Adding one number to them all changes nothing.
            self.intercept_ -= self.intercept_.mean()

    def _run(self, X: Any, finish: Callable[[Backend, Array], Array]) -> Array:
        def ready(backend: Backend) -> Predictor:
            centres = self.input_centres_
            layers = [self.coef_.T], [self.intercept_ + self.coef_ @ centres]
            scaling = centres, np.ones(len(centres))
            return Predictor(backend, self._network(), layers, scaling, self.columns_.dtype)

        def compute(backend: Backend, rows: Array) -> Array:
            return finish(backend, self._cached(backend, "ready", lambda: ready(backend))(rows))

        self._require_fitted()
        row_bytes, _ = self._cached(None, "needs", lambda: needs_of(self._network()))
        return self._map_rows(X, compute, row_bytes, refuses_bad_cells=True)

    def _logarithms(self, backend: Backend, scores: Array) -> Array:
        if self.multi_class_ == "ovr" and scores.shape[1] > 1:
            scores = inputs.log_probabilities(backend, scores, exclusive=False)
        return inputs.log_probabilities(backend, scores, exclusive=True)


def _class_totals(backend: Backend, chunk: Chunk, classes: HostArray) -> HostArray:
    return class_totals(class_codes(backend, chunk, classes), chunk.weights, len(classes))


def _units(
    means: HostArray, variances: HostArray, some_rows: HostArray, has_intercept: bool
) -> tuple[HostArray, HostArray]:
    """Centres and scales. Were a stray value to set them, the other rows would hardly move the
    gradient, and the solver would stop before it had used them."""
    if not has_intercept:
        means, variances = np.zeros(len(means)), variances + means**2
    middles = typical.middles(some_rows) if has_intercept else means
    widest = (_WIDEST_SCALE * typical.spreads(some_rows, middles)) ** 2
    has_strays = (variances > widest) & (widest > 0)
    centres = np.where(has_strays, middles, means).astype(some_rows.dtype)
    return centres, inputs.scales_for(np.where(has_strays, widest, variances), some_rows.dtype)
