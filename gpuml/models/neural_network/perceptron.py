"""What the two perceptrons share: their fitted state, scaling, and the forward pass."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuml._warnings import warn
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.train_data import source_of
from gpuml.kernels.dense.mlp import (
    IDENTITY,
    LOGISTIC,
    SOFTMAX,
    SQUARED,
    Network,
    placed,
)
from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.models._base.numeric import NumericEstimator
from gpuml.models.neural_network import activations, inputs
from gpuml.models.neural_network.epochs import hold_out, run_epochs
from gpuml.models.neural_network.examples import ExampleSet, Selection, Wanted
from gpuml.models.neural_network.learning import Learning, rows_to_learn
from gpuml.models.neural_network.predictor import Predictor, needs_of
from gpuml.models.neural_network.solvers import Training
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_CROSS_ENTROPIES = {"softmax": SOFTMAX, "logistic": LOGISTIC}


class Perceptron(NumericEstimator):
    """`coefs_` and `intercepts_` act on (X - `input_centres_`) / `input_scales_`."""

    hidden_layer_sizes: Any
    activation: str
    activation_alpha: float | None
    activation_beta: float | None
    solver: str
    init: str
    alpha: float
    max_iter: int
    random_state: Any
    verbose: bool | int
    warm_start: bool
    early_stopping: bool
    validation_fraction: float
    scale_inputs: bool

    _editable_until_used = ("coefs_", "intercepts_")

    coefs_: list[HostArray]
    intercepts_: list[HostArray]
    activation_: tuple[str, float, float]
    """The hidden layers' activation, alpha and beta, as they were fitted."""
    out_activation_: str
    loss_function_: str
    input_centres_: HostArray
    input_scales_: HostArray
    loss_curve_: list[float]
    validation_scores_: list[float] | None
    n_iter_: int
    t_: int
    solver_state_: tuple[str, int, HostArray]
    """For `partial_fit`: the solver, its steps so far, and its two numbers for each weight."""

    @property
    def n_layers_(self) -> int:
        return len(self.coefs_) + 1

    @property
    def n_outputs_(self) -> int:
        return len(self.intercepts_[-1])

    @property
    def loss_(self) -> float:
        return self.loss_curve_[-1]

    @property
    def best_loss_(self) -> float | None:
        return None if self.validation_scores_ else min(self.loss_curve_)

    @property
    def best_validation_score_(self) -> float | None:
        return max(self.validation_scores_) if self.validation_scores_ else None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train for up to `max_iter` epochs, from the present weights if `warm_start`."""
        return self._train(X, y, sample_weight, is_partial=False)

    def check_loaded(self) -> None:
        super().check_loaded()
        activations.settled(*self.activation_)
        params.choice("its loss", self.loss_function_, ("log_loss", "squared_error"))
        is_squared = self.loss_function_ == "squared_error"
        allowed = ("identity", self.activation_[0]) if is_squared else _CROSS_ENTROPIES
        params.choice("its output activation", self.out_activation_, allowed)
        sizes = self._sizes()
        if len(sizes) < 2 or min(sizes) < 1:
            raise ValueError("it has an empty layer")
        for matrix, bias, shape in zip(self.coefs_, self.intercepts_, pairwise(sizes), strict=True):
            checks.finite_array(matrix, shape, "weights")
            checks.finite_array(bias, shape[1:], "biases")
        checks.scaling(self.input_centres_, self.input_scales_, sizes[0])
        n_weights = sum((n_in + 1) * n_out for n_in, n_out in pairwise(sizes))
        checks.finite_array(self.solver_state_[2], (2, n_weights), "solver's numbers")

    def _learn_targets(self, rows: ChunkedRows, is_new: bool, classes: Any) -> tuple[Wanted, int]:
        """What gives a chunk's targets, and the number of outputs. For a new network it also sets
        `loss_function_` and `out_activation_`."""
        raise NotImplementedError

    def _validation_score(
        self, backend: Backend, outputs: Array, wanted: Array, shares: Array
    ) -> float:
        raise NotImplementedError

    def _levels(self) -> tuple[float, float]:
        """The least and the greatest target of an output."""
        is_squared = self.loss_function_ == "squared_error"
        return activations.TARGET_RANGES.get(self.out_activation_ if is_squared else "", (0.0, 1.0))

    def _train(
        self, X: Any, y: Any, sample_weight: Any, is_partial: bool, classes: Any = None
    ) -> Self:
        before = {name: value for name, value in vars(self).items() if name.endswith("_")}
        with self._fitting(X) as backend:
            goes_on = params.flag("warm_start", self.warm_start) or is_partial
            is_new = not (goes_on and "columns_" in before)
            if params.flag("early_stopping", self.early_stopping) and is_partial:
                raise ValueError("partial_fit does not support early_stopping=True.")
            if is_new:
                self.activation_ = activations.settled(
                    self.activation, self.activation_alpha, self.activation_beta
                )
            else:
                self.__dict__.update(before)
            source = (
                self._learn_source(backend, X, y, sample_weight)
                if is_new
                else source_of(X, y, sample_weight)
            )
            rows = rows_to_learn(backend, source, self._encoding())
            wanted, n_outputs = self._learn_targets(rows, is_new, classes)
            examples = ExampleSet(rows, Selection("all", wanted))
            sizes = [rows.n_columns, *self._hidden_sizes(), n_outputs]
            key = [params.seed(self.random_state), 0 if is_new else self.t_]
            random = np.random.default_rng(key)
            if is_new:
                self._start(examples, sizes, random)
            elif sizes != self._sizes():
                raise ValueError(f"The fitted network has layers of {self._sizes()}, not {sizes}.")
            self._optimise(examples, random, is_partial)
        return self

    def _start(self, examples: ExampleSet, sizes: list[int], random: Any) -> None:
        inputs.refuse_too_many_weights(sizes)
        self.input_centres_, self.input_scales_ = np.zeros(sizes[0]), np.ones(sizes[0])
        if params.flag("scale_inputs", self.scale_inputs):
            means, variances = examples.moments()
            self.input_centres_ = means.astype(examples.rows.dtype)
            self.input_scales_ = inputs.scales_for(variances, examples.rows.dtype)
        activation = activations.activation_of(*self.activation_)
        self._keep_layers(activations.first_weights(random, sizes, activation, self.init))
        self.loss_curve_, self.t_, self.solver_state_ = [], 0, ("", 0, np.empty(0))

    def _optimise(self, examples: ExampleSet, random: Any, is_partial: bool) -> None:
        n_epochs = 1 if is_partial else params.whole_number("max_iter", self.max_iter, 1)
        network, validate = self._network(), None
        if self.early_stopping:
            examples, held = hold_out(examples, self.validation_fraction, random)
            validate = partial(self._validate, self._learning(held))
        places = network.places()
        state, n_steps = np.zeros((2, network.offsets[-1]), examples.rows.dtype), 0
        if is_partial and self.solver_state_[0] == self.solver:
            _, n_steps, state[:, places] = self.solver_state_
        work = self._training(self._learning(examples), state, n_steps)
        run = run_epochs(self, work, random, n_epochs, validate)
        self._keep_layers(network.layers(to_host(run.weights)))
        self.solver_state_ = self.solver, work.n_steps, to_host(work.state)[:, places]
        self.loss_curve_, self.validation_scores_ = (
            self.loss_curve_ + run.losses,
            run.scores or None,
        )
        self.n_iter_, self.t_ = len(run.losses), work.n_rows_seen
        if not (run.has_settled or is_partial):
            message = f"Training had not settled after max_iter={n_epochs} epochs."
            warn(message, ConvergenceWarning)

    def _learning(self, examples: ExampleSet) -> Learning:
        centres, scales = self.input_centres_, self.input_scales_
        return Learning(examples, self._network(), centres, scales, self._levels())

    def _training(self, learning: Learning, state: HostArray, n_steps: int) -> Training:
        backend, network, dtype = learning.backend, learning.lesson.network, state.dtype
        return Training(
            backend,
            learning,
            learning.n_rows,
            inputs.flat_weights(backend, network, self.coefs_, self.intercepts_, dtype),
            placed(backend, state),
            network.places(),
            backend.asarray(network.penalised(dtype)),
            params.real_number("alpha", self.alpha, 0) / learning.lesson.mean_weight,
            n_steps,
            self.t_,
        )

    def _validate(self, held: Learning, flat: Array) -> float:
        return self._validation_score(held.backend, *held.answers(flat))

    def _run(self, X: Any, finish: Callable[[Backend, Array], Array]) -> Array:
        """`finish` applied to the network's outputs, which for a cross-entropy are scores."""

        def ready(backend: Backend) -> Predictor:
            layers, scaling = (
                (self.coefs_, self.intercepts_),
                (self.input_centres_, self.input_scales_),
            )
            return Predictor(backend, self._network(), layers, scaling, self.columns_.dtype)

        def compute(backend: Backend, rows: Array) -> Array:
            return finish(backend, self._cached(backend, "ready", lambda: ready(backend))(rows))

        self._require_fitted()
        row_bytes, is_open = self._cached(None, "needs", lambda: needs_of(self._network()))
        return self._map_rows(X, compute, row_bytes, refuses_bad_cells=is_open)

    def _network(self) -> Network:
        hidden, name = activations.activation_of(*self.activation_), self.out_activation_
        loss = _CROSS_ENTROPIES[name] if self.loss_function_ == "log_loss" else SQUARED
        output = hidden if loss == SQUARED and name != "identity" else IDENTITY
        return Network.of(self._sizes(), self.columns_.dtype, loss, hidden, output)

    def _sizes(self) -> list[int]:
        return [self.columns_.count, *map(len, self.intercepts_)]

    def _hidden_sizes(self) -> list[int]:
        given = self.hidden_layer_sizes
        sizes = list(given) if hasattr(given, "__iter__") else [given]
        return [params.whole_number("Each of hidden_layer_sizes", size, 1) for size in sizes]

    def _keep_layers(self, layers: list[HostArray]) -> None:
        self.coefs_ = [layer[:-1].astype(self.columns_.dtype) for layer in layers]
        self.intercepts_ = [layer[-1].astype(self.columns_.dtype) for layer in layers]
