"""The gradient boosting classifier."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.encoding.labels import (
    check_largest_weight,
    class_factors,
    decode_labels,
    encode_labels,
    positions_in,
    union_of_labels,
)
from gpuml.data.validation import as_weights
from gpuml.kernels.trees.boost import BINOMIAL, MULTINOMIAL
from gpuml.models._base import params
from gpuml.models._base.supervised import Classifier
from gpuml.models.ensemble.gradient_boosting.base import GradientBoosting
from gpuml.models.ensemble.gradient_boosting.glossary import GLOSSARY
from gpuml.models.ensemble.gradient_boosting.losses import (
    Loss,
    Sample,
    relative_weights,
)
from gpuml.models.tree.machines import Machines
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray


@documented(GLOSSARY)
class HistGradientBoostingClassifier(Classifier, GradientBoosting):
    """Gradient-boosted trees on binned columns, for classes.

    Each round takes a Newton step on the log loss with one tree or, for more than two classes,
    with a tree for each.

    Parameters
    ----------
    loss : {"log_loss"}, default="log_loss"
        Logistic for two classes, and softmax for more.
    $boosting_parameters
    $random_state
    $class_weight
    $n_jobs
    $device

    Attributes
    ----------
    $classes_
    $boosting_attributes
    $columns_

    Notes
    -----
    $boosting_differences

    Examples
    --------
    >>> import gpuml
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = gpuml.HistGradientBoostingClassifier(max_iter=30).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    loss: str
    class_weight: Any

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        subsample: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        category_penalty: float = 1.0,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: str | bool = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Any = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def decision_function(self, X: Any) -> Array:
        """The scores: the baseline plus the leaves.

        Parameters
        ----------
        $X

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the log-odds of the second.
        """
        return self._map_scores(X, self._decisions)

    def predict(self, X: Any) -> Array:
        """The likeliest class.

        Parameters
        ----------
        $X

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            From `classes_`.
        """
        return self._map_scores(X, self._labels)

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability.

        Parameters
        ----------
        $X

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            Columns follow `classes_`.
        """
        return self._map_scores(X, self._probabilities)

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """`decision_function` after each round.

        Parameters
        ----------
        $X

        Yields
        ------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            From the trees so far.
        """
        return self._stages(X, self._decisions)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict` after each round.

        Parameters
        ----------
        $X

        Yields
        ------
        labels : ndarray of shape (n_samples,)
            From the trees so far.
        """
        return self._stages(X, self._labels)

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """`predict_proba` after each round.

        Parameters
        ----------
        $X

        Yields
        ------
        probabilities : ndarray of shape (n_samples, n_classes)
            From the trees so far.
        """
        return self._stages(X, self._probabilities)

    def check_loaded(self) -> None:
        super().check_loaded()
        loss = _loss_for(len(self.classes_))
        if self.classes_.ndim != 1 or not 2 <= len(self.classes_) <= limits.MAX_CLASSES:
            raise ValueError("classes_ does not hold two or more labels")
        if (loss.link, loss.n_outputs) != (self.link_, self._width):
            raise ValueError("link_ and baseline_ do not fit classes_")

    def _responses(
        self,
        backend: Backend,
        n_rows: int,
        y: Any,
        weights: Any,
        machines: Machines,
        *,
        is_validation: bool = False,
    ) -> tuple[Loss, Array, Array | None]:
        params.choice("loss", self.loss, ("log_loss",))
        seen, codes = encode_labels(backend, y, n_rows)
        classes = reduce(union_of_labels, machines.gather(seen))
        known = self.__dict__.setdefault("classes_", classes)
        if is_validation:
            if unknown := sorted(set(classes.tolist()) - set(known.tolist())):
                raise ValueError(f"y holds labels that the training rows lack: {unknown[:10]}.")
        elif not np.array_equal(classes, known):
            raise ValueError("warm_start needs y to have the same classes as in the first fit.")
        if len(known) < 2:
            raise ValueError("Boosting needs at least two classes, but y has one class.")
        if len(seen) < len(known):
            codes = backend.asarray(positions_in(known, seen))[codes]
        targets = codes.astype(np.float64)
        weights = None if weights is None else as_weights(backend, weights, n_rows)
        if self.class_weight is not None:
            weights = self._class_weighted(backend, targets, weights, machines)
        return _loss_for(len(known)), targets, weights

    def _class_weighted(
        self, backend: Backend, targets: Array, weights: Array | None, machines: Machines
    ) -> Array:
        def totals() -> HostArray:
            sample = Sample(targets, relative_weights(weights, machines)[0], machines)
            return sample.class_weights(len(self.classes_)).astype(np.float64)

        factors = class_factors(self.class_weight, self.classes_, totals)
        with np.errstate(over="ignore"):
            weighted = backend.asarray(factors)[targets.astype(np.int32)]
            weighted *= 1.0 if weights is None else weights
        check_largest_weight(max(machines.gather(float(weighted.max()))))
        return weighted

    def _decisions(self, backend: Backend, sums: Array, n_rounds: int) -> Array:
        scores = self._raw(backend, sums)
        return scores[:, 0] if self._width == 1 else scores

    def _labels(self, backend: Backend, sums: Array, n_rounds: int) -> Array:
        scores = self._decisions(backend, sums, n_rounds)
        codes = (scores > 0).astype(np.int32) if self._width == 1 else scores.argmax(axis=1)
        return decode_labels(backend, self.classes_, codes)

    def _probabilities(self, backend: Backend, sums: Array, n_rounds: int) -> Array:
        xp, scores = backend.xp, self._raw(backend, sums)
        with np.errstate(under="ignore", over="ignore"):
            if self._width == 1:
                return 1 / (1 + xp.exp(xp.hstack([scores, -scores])))
            odds = xp.exp(scores - scores.max(axis=1, keepdims=True))
            return odds / odds.sum(axis=1, keepdims=True)


def _loss_for(n_classes: int) -> Loss:
    return Loss(BINOMIAL) if n_classes == 2 else Loss(MULTINOMIAL, n_classes)
