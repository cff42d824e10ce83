"""The perceptron for one or several real targets."""

from functools import partial
from typing import Any, Self

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.validation import as_target_columns
from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.models._base.supervised import Regressor
from gpuml.models._dense.examples import ExampleSet, Selection, TargetReader, target_count
from gpuml.models.neural_network.glossary import GLOSSARY
from gpuml.models.neural_network.perceptron import SCALING_ROWS, Perceptron, running_scaling
from gpuml.models.preprocessing.scaler import (
    Scaler,
    check_scaling,
    divisors,
    is_code,
    warn_of_imputing,
)
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_SAMPLE_ROWS = 1000


@documented(GLOSSARY)
class MLPRegressor(Regressor, Perceptron):
    """A multilayer perceptron that learns one or several real targets.

    Parameters
    ----------
    $layers
    loss : {"squared_error"}, default="squared_error"
        Half the squared error is the only loss.
    $network
    scale_targets : bool, default=True
        Whether to standardise the targets, or to map them into an activated output's range.
        Missing-value codes such as -999 then take the median, with a warning.
    activate_output : bool, default=False
        Whether the outputs go through `activation` too, as in OpenCV.
    $training
    $n_jobs
    $device

    Attributes
    ----------
    target_centres_, target_scales_ : ndarray of shape (n_outputs,)
        A prediction is the network's output times the scale, plus the centre.
    target_moments_ : ndarray of shape (3, n_outputs) or None
        As `input_moments_`, for the targets.
    $fitted
    $columns_

    Notes
    -----
    Unlike scikit-learn's, it scales its inputs and targets itself, and has OpenCV's activations
    and solvers. There is no Poisson loss.

    Examples
    --------
    >>> import gpuml
    >>> X, y = [[0], [1], [2], [3]], [0, 100, 400, 900]
    >>> model = gpuml.MLPRegressor(learning_rate_init=0.01, random_state=0).fit(X, y)
    >>> model.score(X, y) > 0.99
    True
    """

    loss: str
    scale_targets: bool
    activate_output: bool

    target_centres_: HostArray
    target_scales_: HostArray
    target_moments_: HostArray | None = None

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        loss: str = "squared_error",
        activation_alpha: float | None = None,
        activation_beta: float | None = None,
        init: str = "auto",
        scale_inputs: bool = True,
        scale_targets: bool = True,
        activate_output: bool = False,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 1e-3,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: int = 10,
        max_fun: int = 15000,
        rprop_step_init: float = 0.1,
        rprop_step_min: float = 2.0**-23,
        rprop_step_max: float = 50.0,
        rprop_growth: float = 1.2,
        rprop_shrinkage: float = 0.5,
        initial_temperature: float = 10.0,
        final_temperature: float = 0.1,
        cooling_ratio: float = 0.95,
        moves_per_step: int = 10,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """One epoch over these rows, going on from the present weights and solver state.

        The first thousand rows, over any number of calls, set the scaling.

        Parameters
        ----------
        $X_fit
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            The target values.
        $sample_weight

        Returns
        -------
        $self
        """
        return self._train(X, y, sample_weight, is_partial=True)

    def predict(self, X: Any) -> Array:
        """The network's outputs, in the targets' units.

        Parameters
        ----------
        $X

        Returns
        -------
        values : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            As float64.
        """

        def unscaled(backend: Backend, outputs: Array) -> Array:
            values = outputs * backend.asarray(self.target_scales_)
            values += backend.asarray(self.target_centres_)
            return values[:, 0] if self.n_outputs_ == 1 else values

        return self._map_outputs(X, unscaled)

    def check_loaded(self) -> None:
        super().check_loaded()
        check_scaling("target_", self.target_centres_, self.target_scales_, self.n_outputs_)
        if self.target_moments_ is not None:
            checks.finite_array(self.target_moments_, (3, self.n_outputs_), "target_moments_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _learn_targets(
        self, rows: ChunkedRows, is_new: bool, is_partial: bool, classes: Any
    ) -> tuple[TargetReader, int]:
        count = target_count(rows)
        if is_new:
            self.loss_function_ = params.choice("loss", self.loss, ("squared_error",))
            is_activated = params.flag("activate_output", self.activate_output)
            self.out_activation_ = self.activation if is_activated else "identity"
            self.target_centres_, self.target_scales_ = np.zeros(count), np.ones(count)
        elif count != self.n_outputs_:
            raise ValueError(
                f"y has {count} columns, but the network has {self.n_outputs_} outputs."
            )
        scaler = None
        if params.flag("scale_targets", self.scale_targets):
            scaler = self._fill_values(ExampleSet(rows, Selection("raw", _raw_targets)), is_partial)
            if is_new or (is_partial and self.target_moments_ is not None):
                unscaled = Selection("unscaled", partial(_scaled_targets, scaler, 0.0, 1.0))
                self._learn_target_scaling(ExampleSet(rows, unscaled), is_partial)
        return partial(_scaled_targets, scaler, self.target_centres_, self.target_scales_), count

    def _fill_values(self, examples: ExampleSet, is_partial: bool) -> Scaler | None:
        """What imputes the targets, if any may need it. It sees a sample, and the extremes."""
        backend, extremes = examples.backend, np.stack(examples.target_range())
        if not is_code(extremes).any():
            return None
        positions = np.arange(0, examples.n_rows, -(-examples.n_rows // _SAMPLE_ROWS))
        sample = np.concatenate([to_host(examples.take(positions).targets), extremes])
        earlier = self.target_centres_, self.target_scales_, self.target_moments_
        scaler = self._scaler(ChunkedRows.of_matrix(backend, sample), is_partial, *earlier)
        warn_of_imputing(backend, scaler, backend.asarray(extremes))
        return scaler

    def _learn_target_scaling(self, examples: ExampleSet, is_partial: bool) -> None:
        is_linear, earlier = self.out_activation_ == "identity", self.target_moments_
        if is_linear or is_partial:
            moments = examples.moments(of_targets=True)
            means, deviations, self.target_moments_ = running_scaling(
                earlier, (len(examples.rows), moments.mean, moments.variance), is_partial
            )
        if is_linear:
            self.target_centres_, self.target_scales_ = means, divisors(deviations, np.float64)
            return
        (least, most), (low, high) = examples.target_range(), self._target_range()
        if earlier is not None:  # The range grows for as long as the moments do.
            ends = self.target_centres_ + np.outer([low, high], self.target_scales_)
            ends = np.where(earlier[2] > 0, ends, earlier[1])
            wider = np.minimum(least, ends[0]), np.maximum(most, ends[1])
            least, most = np.where(earlier[0] < SCALING_ROWS, wider, ends)
        self.target_scales_ = np.where(most > least, (most - least) / (high - low), 1.0)
        self.target_centres_ = (least + most - (low + high) * self.target_scales_) / 2

    def _validation_score(
        self, backend: Backend, outputs: Array, targets: Array, shares: Array
    ) -> float:
        """R squared, averaged over the outputs."""
        xp = backend.xp
        variances = shares @ xp.square(targets - shares @ targets)
        return float(
            (
                1 - shares @ xp.square(targets - outputs) / xp.where(variances > 0, variances, 1)
            ).mean()
        )


def _raw_targets(backend: Backend, chunk: Chunk) -> Array:
    return chunk.cached("targets", lambda: as_target_columns(backend, chunk.y, len(chunk)))


def _scaled_targets(
    scaler: Scaler | None, centres: Any, scales: Any, backend: Backend, chunk: Chunk
) -> Array:
    targets = _raw_targets(backend, chunk)
    targets = targets if scaler is None else scaler.imputed(backend, targets)
    return (targets - backend.xp.asarray(centres)) / backend.xp.asarray(scales)
