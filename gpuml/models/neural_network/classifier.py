"""The perceptron for classes, and for sets of labels."""

from functools import partial
from typing import Any, Self

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.encoding.labels import decode_labels, encode_labels
from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.schema import classes_of
from gpuml.data.validation import as_target_columns
from gpuml.models._base import params
from gpuml.models._base.supervised import Classifier
from gpuml.models._dense import forward
from gpuml.models._dense.examples import TargetReader, class_targets, target_count
from gpuml.models.neural_network.activations import TARGET_RANGES
from gpuml.models.neural_network.glossary import GLOSSARY
from gpuml.models.neural_network.perceptron import Perceptron
from gpuml.runtime.backend import Array, Backend

SMALL_SHARE = 1e-3


@documented(GLOSSARY)
class MLPClassifier(Classifier, Perceptron):
    """A multilayer perceptron that learns classes, or sets of labels.

    Parameters
    ----------
    $layers
    loss : {"log_loss", "squared_error"}, default="log_loss"
        "squared_error" fits one-hot targets as OpenCV does, and sends the outputs through the
        activation if it is bounded. Its probabilities are normalised outputs, not calibrated.
    $network
    $training
    $n_jobs
    $device

    Attributes
    ----------
    $classes_
    is_multilabel_ : bool
        Whether y had a column for each label.
    $fitted
    $columns_

    Notes
    -----
    Unlike scikit-learn's, it scales its inputs itself, and has OpenCV's activations
    and solvers.

    Examples
    --------
    >>> import gpuml
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["even", "even", "odd", "odd"]
    >>> model = gpuml.MLPClassifier(16, learning_rate_init=0.05, random_state=0).fit(X, y)
    >>> model.predict([[1, 0], [1, 1]]).tolist()
    ['odd', 'even']
    """

    loss: str

    is_multilabel_: bool

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        loss: str = "log_loss",
        activation_alpha: float | None = None,
        activation_beta: float | None = None,
        init: str = "auto",
        scale_inputs: bool = True,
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

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, classes: Any = None
    ) -> Self:
        """One epoch over these rows, going on from the present weights and solver state.

        The first thousand rows, over any number of calls, set the scaling.

        Parameters
        ----------
        $X_fit
        y : array-like of shape (n_samples,) or (n_samples, n_labels), default=None
            Class labels, or 0 and 1 with a column for each label.
        $sample_weight
        classes : array-like of shape (n_classes,), default=None
            All classes that will ever occur. The first call needs it.

        Returns
        -------
        $self
        """
        if classes is None and not self.__sklearn_is_fitted__():
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return self._train(X, y, sample_weight, True, classes)

    def predict(self, X: Any) -> Array:
        """The most probable class, or set of labels.

        Parameters
        ----------
        $X

        Returns
        -------
        labels : ndarray of shape (n_samples,) or (n_samples, n_labels)
            One of `classes_` for each row, or 0 and 1 for each label.
        """

        def labels(backend: Backend, outputs: Array) -> Array:
            codes = self._codes(outputs)
            return codes if self.is_multilabel_ else decode_labels(backend, self.classes_, codes)

        return self._map_outputs(X, labels)

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, or of each label.

        Parameters
        ----------
        $X

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return self._map_outputs(X, lambda backend, z: backend.xp.exp(self._logarithms(backend, z)))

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
        return self._map_outputs(X, self._logarithms)

    def check_loaded(self) -> None:
        super().check_loaded()
        if self.classes_.ndim != 1 or self.n_outputs_ != self._output_count():
            raise ValueError("its outputs do not fit its classes_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _learn_targets(
        self, rows: ChunkedRows, is_new: bool, is_partial: bool, classes: Any
    ) -> tuple[TargetReader, int]:
        backend, width = rows.backend, target_count(rows)
        is_multilabel = width > 1
        found = np.arange(width) if is_multilabel else classes_of(rows)
        listed = (
            None
            if classes is None or is_multilabel
            else encode_labels(backend, classes, len(classes))[0]
        )
        if is_new:
            self.classes_, self.is_multilabel_ = found if listed is None else listed, is_multilabel
            self._choose_outputs()
        elif listed is not None and listed.tolist() != self.classes_.tolist():
            raise ValueError(
                f"classes is {listed.tolist()}, but was {self.classes_.tolist()} before."
            )
        if is_multilabel != self.is_multilabel_ or (
            is_multilabel and len(found) != len(self.classes_)
        ):
            raise ValueError("y has another number of columns than the network was fitted on.")
        if is_multilabel:
            return partial(_label_sets, self._target_range()), len(found)
        known = set(self.classes_.tolist())
        if unknown := [label for label in found.tolist() if label not in known]:
            raise ValueError(f"y has labels that are not among the classes: {unknown[:10]}.")
        return partial(
            class_targets, self.classes_, self._output_count() == 1
        ), self._output_count()

    def _choose_outputs(self) -> None:
        self.loss_function_ = params.choice("loss", self.loss, ("log_loss", "squared_error"))
        if self.loss == "squared_error":
            self.out_activation_ = (
                self.activation if self.activation in TARGET_RANGES else "identity"
            )
        else:
            is_separate = self.is_multilabel_ or len(self.classes_) == 2
            self.out_activation_ = "logistic" if is_separate else "softmax"

    def _output_count(self) -> int:
        is_binary = len(self.classes_) == 2 and not self.is_multilabel_
        return 1 if is_binary and self.loss_function_ == "log_loss" else len(self.classes_)

    def _codes(self, outputs: Array) -> Array:
        if self.is_multilabel_:
            middle = sum(self._target_range()) / 2 if self.loss_function_ == "squared_error" else 0
            return (outputs > middle).astype(np.int64)
        return forward.best_classes(outputs) * (len(self.classes_) > 1)

    def _logarithms(self, backend: Backend, outputs: Array) -> Array:
        xp, (off, on) = backend.xp, self._target_range()
        if len(self.classes_) == 1:
            return xp.zeros_like(outputs)
        if self.loss_function_ == "log_loss":
            return forward.log_probabilities(backend, outputs, exclusive=not self.is_multilabel_)
        shares = (outputs - off) / (on - off)
        # An output below its least target still gets a positive share, and keeps its rank.
        tail = SMALL_SHARE**2 / (SMALL_SHARE + xp.abs(SMALL_SHARE - shares))
        shares = xp.maximum(shares, tail)
        totals = xp.maximum(shares, 1) if self.is_multilabel_ else shares.sum(axis=1, keepdims=True)
        return xp.log(shares / totals)

    def _validation_score(
        self, backend: Backend, outputs: Array, targets: Array, shares: Array
    ) -> float:
        truth = targets if targets.ndim == 1 else targets > sum(self._target_range()) / 2
        is_right = self._codes(outputs).reshape(len(truth), -1) == truth.reshape(len(truth), -1)
        return float((is_right.all(axis=1) * shares).sum())


def _label_sets(target_range: tuple[float, float], backend: Backend, chunk: Chunk) -> Array:
    indicators, (off, on) = as_target_columns(backend, chunk.y, len(chunk)), target_range
    if ((indicators != 0) & (indicators != 1)).any():
        raise ValueError("A y of several columns must hold only 0 and 1, one column a label.")
    return off + (on - off) * indicators
