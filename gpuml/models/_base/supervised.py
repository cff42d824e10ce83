"""The `score` of classifiers and of regressors."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from gpuml._docstrings import documented
from gpuml.data.arguments import predictions_and_targets
from gpuml.data.validation import as_array, as_vector
from gpuml.runtime.backend import HostArray, to_host


@documented()
class Classifier(ClassifierMixin):
    """scikit-learn's mixin, with a `score` that also takes device arrays."""

    classes_: HostArray

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy on labelled rows.

        Parameters
        ----------
        $X
        $y_labels
        $sample_weight

        Returns
        -------
        score : float
            The weighted share of the rows that are predicted rightly.
        """
        return _score(_accuracy, self, X, y, sample_weight)


@documented()
class Regressor(RegressorMixin):
    """scikit-learn's mixin, with a `score` that also takes device arrays."""

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R squared.

        Parameters
        ----------
        $X
        $y_values
        $sample_weight

        Returns
        -------
        score : float
            1 for exact predictions, 0 for those of the targets' mean, and less for worse ones.
        """
        from sklearn.metrics import r2_score

        return _score(r2_score, self, X, y, sample_weight)


def _score(metric: Callable[..., float], model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    predicted, y, sample_weight = predictions_and_targets(model.predict, X, y, sample_weight)
    truth = to_host(as_vector(y, "y", len(predicted)) if predicted.ndim == 1 else as_array(y, "y"))
    if truth.shape != predicted.shape:
        raise ValueError(f"y has the shape {truth.shape}, but the answers have {predicted.shape}.")
    weights = None if sample_weight is None else to_host(sample_weight)
    return float(metric(truth, predicted, sample_weight=weights))


def _accuracy(truth: HostArray, predicted: HostArray, sample_weight: HostArray | None) -> float:
    """Unlike scikit-learn's, it takes every kind of label that `fit` does."""
    if len(truth) and isinstance(truth[0], str) != isinstance(predicted[0], str):
        raise ValueError(
            f"y holds labels like {truth[0]!r}, but the model's are like {predicted[0]!r}."
        )
    is_right = (truth == predicted).reshape(len(truth), -1).all(axis=1)
    return float(np.average(is_right, weights=sample_weight))
