"""Logistic regression."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuml.backend import Array, Backend, HostArray, to_host
from gpuml.data.labels import decode_labels, encode_labels, weigh_classes
from gpuml.data.train_data import unpack
from gpuml.data.validation import as_sample_weight
from gpuml.kernels.moments import column_moments
from gpuml.kernels.network import LOGISTIC, SOFTMAX, Network, forward
from gpuml.kernels.serial_blas import serial_blas
from gpuml.models import params, typical
from gpuml.models import weight_checks as checks
from gpuml.models.base import Classifier
from gpuml.models.margins.logistic_objective import LogisticObjective
from gpuml.models.margins.quasi_newton import minimise
from gpuml.models.measuring import MeasuringEstimator
from gpuml.models.networks import inputs
from gpuml.models.progress import progress_bar

_MULTI_CLASS = ("multinomial", "ovr")
_STEPS_BETWEEN_CHECKS = 100
_WIDEST_SCALE = 100  # times a column's typical spread


class LogisticRegression(Classifier, MeasuringEstimator):
    """A linear classifier with probabilities. See docs/logistic.md."""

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
        _, y, sample_weight = unpack(X, y, sample_weight)
        with self._fitting(X) as backend:
            params.choice("solver", self.solver, ("lbfgs", "batch", "minibatch"))
            self.multi_class_ = params.choice("multi_class", self.multi_class, _MULTI_CLASS)
            rows = checks.training_matrix(backend, self._learn_columns(X))
            self.classes_, codes = encode_labels(backend, y, len(rows))
            checks.several_classes(self.classes_)
            given = as_sample_weight(backend, sample_weight, len(rows))
            weights = weigh_classes(backend, self.class_weight, self.classes_, codes, given)
            kept = checks.weighted_rows(backend, weights)
            rows, codes = rows[kept], codes[kept]
            weights = None if weights is None else weights[kept]
            objective, scales = self._objective(backend, rows, codes, weights)
            point = objective.centred(backend.asarray(self._first_point(objective.shape, scales)))
            tol = params.real_number("tol", self.tol, 0)
            max_iter = params.whole_number("max_iter", self.max_iter, 1)
            solve = minimise if self.solver == "lbfgs" else self._descend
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

    def _objective(
        self, backend: Backend, rows: Array, codes: Array, weights: Array | None
    ) -> tuple[LogisticObjective, HostArray]:
        """Also the columns' scales. Plain descent takes the columns as they are."""
        has_intercept = params.flag("fit_intercept", self.fit_intercept)
        centres, scales = np.zeros(rows.shape[1], rows.dtype), np.ones(rows.shape[1])
        if self.solver == "lbfgs":
            some = to_host(rows[typical.spaced_rows(len(rows))])
            centres, scales = _units(*column_moments(backend, rows, weights), some, has_intercept)
        elif self.solver == "minibatch" and params.flag("shuffle", self.shuffle):
            random = np.random.default_rng(params.seed(self.random_state))
            order = backend.asarray(random.permutation(len(rows)))
            rows, codes, weights = (
                rows[order],
                codes[order],
                None if weights is None else weights[order],
            )
        self.input_centres_ = centres
        wanted = codes[:, None] if len(self.classes_) == 2 else codes
        return LogisticObjective(
            backend,
            self._network(),
            inputs.inputs_of(backend, rows, centres, scales),
            inputs.targets_of(backend, wanted, weights, rows.dtype, (0.0, 1.0)),
            scales,
            self._strengths(len(rows) if weights is None else float(weights.sum())),
            has_intercept,
        ), scales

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

    def _descend(
        self,
        backend: Backend,
        objective: LogisticObjective,
        point: Array,
        tol: float,
        max_iter: int,
        advance: Callable[[int], None],
    ) -> tuple[Array, int, bool]:
        """Gradient descent, where an L1 penalty shrinks the weights after each step."""
        xp, n_rows = backend.xp, objective.n_rows
        rate = checks.positive("learning_rate", self.learning_rate)
        batch = (
            n_rows
            if self.solver == "batch"
            else params.whole_number("batch_size", self.batch_size, 1)
        )
        n_batches = -(-n_rows // batch)

        def stepped(start: int, stop: int) -> Array:
            moved = point - rate * objective.evaluate(point, start, stop)[1]
            if objective.lasso is None:
                return moved
            return xp.sign(moved) * xp.maximum(xp.abs(moved) - rate * objective.lasso, 0)

        for step in range(1, max_iter + 1):
            start = (step - 1) % n_batches * batch
            point = stepped(start, min(start + batch, n_rows))
            advance(1)
            if step == max_iter or step % max(_STEPS_BETWEEN_CHECKS, n_batches) == 0:
                steepest = float(xp.abs(stepped(0, n_rows) - point).max()) / rate
                if not np.isfinite(steepest):
                    raise ValueError("Gradient descent diverged. Lower learning_rate, or scale X.")
                if steepest <= tol:
                    return point, step, True
        return point, max_iter, False

    def _run(self, X: Any, finish: Callable[[Backend, Array], Array]) -> Array:
        def compute(backend: Backend, rows: Array) -> Array:
            dtype, centres = self.columns_.dtype, self.input_centres_
            biases = self.intercept_ + self.coef_ @ centres
            weights = inputs.flat_weights(backend, network, [self.coef_.T], [biases], dtype)
            rows = backend.contiguous(rows, dtype)
            given = inputs.inputs_of(backend, rows, centres, np.ones(len(centres)))
            scores = forward(backend, network, weights, given)
            checks.refuse_overflow(backend, scores)
            return finish(backend, scores)

        self._require_fitted()
        network = self._network()
        return self._map_rows(X, compute, 16 * int(network.widths.sum()))

    def _logarithms(self, backend: Backend, scores: Array) -> Array:
        if self.multi_class_ == "ovr" and scores.shape[1] > 1:
            scores = inputs.log_probabilities(backend, scores, exclusive=False)
        return inputs.log_probabilities(backend, scores, exclusive=True)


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
