"""What the two perceptrons share: their fitted state, scaling, and the forward pass."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuml._docstrings import documented
from gpuml._warnings import warn
from gpuml.data.arguments import source_of
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.dense.mlp import (
    IDENTITY,
    LEAKY,
    LOGISTIC,
    SOFTMAX,
    SQUARED,
    Network,
    forward_of,
    placed,
)
from gpuml.kernels.linalg.moments import Moments
from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.models._base.numeric import NumericEstimator
from gpuml.models._dense import forward
from gpuml.models._dense.examples import ExampleSet, Selection, TargetReader
from gpuml.models._dense.loss import TrainingLoss, training_rows
from gpuml.models.neural_network import activations
from gpuml.models.neural_network.epochs import hold_out, run_epochs
from gpuml.models.neural_network.quasi_newton import run_lbfgs
from gpuml.models.neural_network.solvers import Training
from gpuml.models.preprocessing.scaler import Scaler, check_scaling, clipped, divisors, is_clear
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_SOLVERS = ("adam", "sgd", "lbfgs", "backprop", "rprop", "anneal")
_CROSS_ENTROPIES = {"softmax": SOFTMAX, "logistic": LOGISTIC}
SCALING_ROWS = 1000  # `partial_fit` refines the scaling until it has seen this many
_FIRST_ROWS, _FIRST_SCALE = 8, 1000  # So few rows give no scale to judge a code by.


@documented()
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
    input_bounds_: HostArray | None = None
    input_moments_: HostArray | None = None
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
        """Train for up to `max_iter` epochs, from the present weights if `warm_start`.

        Weights count relative to their mean, and rows of zero weight are left out.

        Parameters
        ----------
        $X_fit
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            A regressor's targets. A classifier takes labels, or 0 and 1 with a column for each
            label. Leave it out with a `TrainData`.
        $sample_weight

        Returns
        -------
        $self
        """
        return self._train(X, y, sample_weight, is_partial=False)

    def check_loaded(self) -> None:
        super().check_loaded()
        activations.checked_activation(*self.activation_)
        params.choice("its loss", self.loss_function_, ("log_loss", "squared_error"))
        is_squared = self.loss_function_ == "squared_error"
        allowed = ("identity", self.activation_[0]) if is_squared else _CROSS_ENTROPIES
        params.choice("its output activation", self.out_activation_, allowed)
        sizes = self._sizes()
        if len(sizes) < 2 or min(sizes) < 1 or len(self.coefs_) != len(self.intercepts_):
            raise ValueError("its coefs_ and intercepts_ have an empty layer, or lack one")
        for matrix, bias, shape in zip(self.coefs_, self.intercepts_, pairwise(sizes), strict=True):
            checks.finite_array(matrix, shape, "weights (coefs_)")
            checks.finite_array(bias, shape[1:], "biases (intercepts_)")
        check_scaling(
            "input_", self.input_centres_, self.input_scales_, sizes[0], self.input_bounds_
        )
        if self.input_moments_ is not None:
            checks.finite_array(self.input_moments_, (3, sizes[0]), "input_moments_")
        n_weights = forward.weight_count(sizes)
        checks.finite_array(self.solver_state_[2], (2, n_weights), "numbers in solver_state_")

    def _learn_targets(
        self, rows: ChunkedRows, is_new: bool, is_partial: bool, classes: Any
    ) -> tuple[TargetReader, int]:
        """What gives a chunk's targets, and the number of outputs. For a new network it also sets
        `loss_function_` and `out_activation_`."""
        raise NotImplementedError

    def _validation_score(
        self, backend: Backend, outputs: Array, targets: Array, shares: Array
    ) -> float:
        raise NotImplementedError

    def _target_range(self) -> tuple[float, float]:
        """The least and the greatest target of an output."""
        is_squared = self.loss_function_ == "squared_error"
        return activations.TARGET_RANGES.get(self.out_activation_ if is_squared else "", (0.0, 1.0))

    def _train(
        self, X: Any, y: Any, sample_weight: Any, is_partial: bool, classes: Any = None
    ) -> Self:
        continues = params.flag("warm_start", self.warm_start) or is_partial
        is_new = not (continues and self.__sklearn_is_fitted__())
        with self._fitting_batch(X, append=not is_new) as backend:
            if params.flag("early_stopping", self.early_stopping) and is_partial:
                raise ValueError("partial_fit does not support early_stopping=True.")
            if is_new:
                self.loss_curve_, self.t_ = [], 0
                self.activation_ = activations.checked_activation(
                    self.activation, self.activation_alpha, self.activation_beta
                )
                source = self._learn_source(backend, X, y, sample_weight)
            else:
                source = source_of(X, y, sample_weight)
            rows = training_rows(backend, source, self._encoding())
            targets, n_outputs = self._learn_targets(rows, is_new, is_partial, classes)
            sizes = [rows.n_columns, *self._hidden_sizes(), n_outputs]
            key = [params.seed(self.random_state), self.t_]
            random = np.random.default_rng(key)
            if is_new:
                self._initialise(sizes, random)
            elif sizes != self._sizes():
                raise ValueError(f"The fitted network has layers of {self._sizes()}, not {sizes}.")
            if (bounds := self._learn_scaling(rows, is_new, is_partial)) is not None:
                rows = training_rows(backend, source, self._encoding(), is_clipped=True)
            self._optimise(ExampleSet(rows, Selection("all", targets)), bounds, random, is_partial)
        return self

    def _initialise(self, sizes: list[int], random: Any) -> None:
        forward.refuse_too_many_weights(sizes)
        self.input_centres_, self.input_scales_ = np.zeros(sizes[0]), np.ones(sizes[0])
        activation = activations.activation_of(*self.activation_)
        self._keep_layers(activations.initial_weights(random, sizes, activation, self.init))
        self.solver_state_ = "", 0, np.zeros((2, forward.weight_count(sizes)))

    def _learn_scaling(self, rows: ChunkedRows, is_new: bool, is_partial: bool) -> HostArray | None:
        """The bounds to clip these rows to. Only a new `fit` keeps its own for later calls, since
        a small batch does not show the range of the real values."""
        moments = self.input_moments_ if is_partial else None
        is_open = is_new or (moments is not None and moments[0].min() < SCALING_ROWS)
        if not params.flag("scale_inputs", self.scale_inputs) or (
            not is_open and (chunk := rows.kept_chunk()) is not None and is_clear(chunk.X)
        ):
            return self.input_bounds_
        scaler = self._scaler(rows, is_partial, self.input_centres_, self.input_scales_, moments)
        if is_open:
            batch = len(rows), scaler.centres, scaler.scales**2
            means, scales, self.input_moments_ = running_scaling(moments, batch, is_partial)
            self.input_centres_ = means.astype(rows.dtype)
            self.input_scales_ = divisors(scales, rows.dtype)
        if is_new and not is_partial:
            self.input_bounds_ = scaler.bounds
        if scaler.bounds is None or self.input_bounds_ is None:
            return self.input_bounds_ if scaler.bounds is None else scaler.bounds
        return np.where(np.isfinite(self.input_bounds_), self.input_bounds_, scaler.bounds)

    def _scaler(
        self,
        rows: ChunkedRows,
        is_partial: bool,
        centres: HostArray,
        scales: HostArray,
        moments: HostArray | None,
    ) -> Scaler:
        """Of inputs or targets, given their scaling so far."""
        if not is_partial:
            return Scaler.of(rows, fills_only=True)
        if self.t_ < _FIRST_ROWS:
            scales = np.maximum(scales, _FIRST_SCALE)
        elif moments is not None:  # A constant column takes any value.
            scales = np.where(moments[2] > 0, scales, np.inf)
        return Scaler.of_batch(rows, centres, scales)

    def _optimise(
        self, examples: ExampleSet, bounds: HostArray | None, random: Any, is_partial: bool
    ) -> None:
        n_epochs = 1 if is_partial else params.whole_number("max_iter", self.max_iter, 1)
        network, validate = self._network(), None
        is_lbfgs = params.choice("solver", self.solver, _SOLVERS) == "lbfgs"
        if is_lbfgs and is_partial:
            raise ValueError("partial_fit does not support solver='lbfgs'.")
        if self.early_stopping and not is_lbfgs:
            examples, held_out = hold_out(examples, self.validation_fraction, random)
            validate = partial(self._validate, self._training_loss(held_out, bounds))
        indices = network.places()
        state, n_steps = np.zeros((2, network.offsets[-1]), examples.rows.dtype), 0
        if is_partial and self.solver_state_[0] == self.solver:
            _, n_steps, state[:, indices] = self.solver_state_
        training = self._training(self._training_loss(examples, bounds), state, n_steps)
        if is_lbfgs:
            run = run_lbfgs(self, training, n_epochs)
        else:
            run = run_epochs(self, training, random, n_epochs, validate)
        self._keep_layers(network.layers(to_host(run.weights)))
        self.solver_state_ = self.solver, training.n_steps, to_host(training.state)[:, indices]
        self.loss_curve_, self.validation_scores_ = (
            self.loss_curve_ + run.losses,
            run.scores or None,
        )
        self.n_iter_, self.t_ = len(run.losses), training.n_rows_seen
        if not (run.has_converged or is_partial):
            message = (
                f"Training had not converged after {self.n_iter_} epochs (max_iter={n_epochs})."
            )
            warn(message, ConvergenceWarning)

    def _training_loss(self, examples: ExampleSet, bounds: HostArray | None) -> TrainingLoss:
        centres, scales = self.input_centres_, self.input_scales_
        return TrainingLoss(
            examples, self._network(), centres, scales, bounds, self._target_range()
        )

    def _training(self, training_loss: TrainingLoss, state: HostArray, n_steps: int) -> Training:
        backend, network, dtype = training_loss.backend, training_loss.spec.network, state.dtype
        return Training(
            backend,
            training_loss,
            training_loss.n_rows,
            forward.flat_weights(backend, network, self.coefs_, self.intercepts_, dtype),
            placed(backend, state),
            network.places(),
            backend.asarray(network.penalised(dtype)),
            params.real_number("alpha", self.alpha, 0) / training_loss.spec.mean_weight,
            n_steps,
            self.t_,
        )

    def _validate(self, held_out: TrainingLoss, flat: Array) -> float:
        return self._validation_score(held_out.backend, *held_out.outputs(flat))

    def _map_outputs(self, X: Any, finish: Callable[[Backend, Array], Array]) -> Array:
        """`finish` applied to the network's outputs, which for a cross-entropy are scores."""

        def ready(backend: Backend) -> Callable[[Array], Array]:
            network, dtype = self._network(), self.columns_.dtype
            weights = forward.flat_weights(backend, network, self.coefs_, self.intercepts_, dtype)
            scaling = forward.kernel_scaling(
                backend, self.input_centres_, self.input_scales_, dtype
            )
            return forward_of(backend, network, weights, *scaling)

        def compute(backend: Backend, rows: Array) -> Array:
            rows = backend.contiguous(clipped(backend, rows, self.input_bounds_))
            outputs = self._cached(backend, "forward", lambda: ready(backend))(rows)
            checks.refuse_overflow(backend, outputs)
            return finish(backend, outputs)

        self._require_fitted()
        network = self._cached(None, "network", self._network)
        row_bytes = self._cached(None, "row bytes", lambda: 16 * int(network.widths.sum()))
        # Only unbounded units pass every NaN and infinity on to the outputs.
        is_unbounded = network.hidden.kind == network.output.kind == LEAKY
        shows_bad_cells = is_unbounded and self.input_bounds_ is None
        return self._map_rows(X, compute, row_bytes, refuses_bad_cells=shows_bad_cells)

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


def running_scaling(
    earlier: HostArray | None, batch: tuple[int, HostArray, HostArray], is_partial: bool
) -> tuple[HostArray, HostArray, HostArray | None]:
    """The means and standard deviations after a batch's (rows, means, variances), and for
    `partial_fit` the stacked `Moments` to go on from.

    A column stays as it is once enough rows have set it. Those count only from its first change,
    since until then no weight has learnt from it.
    """
    count, means, variances = batch
    moments = np.stack([np.full(len(means), float(count)), means, variances * count])
    if earlier is not None:
        merged = Moments(*earlier).merged(Moments(*moments))
        moments = np.where(earlier[0] < SCALING_ROWS, merged, earlier)
    deviations = np.sqrt(moments[2] / moments[0])
    moments[0, deviations == 0] = 1
    return moments[1], deviations, moments if is_partial else None
