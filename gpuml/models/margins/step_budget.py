"""A usable SVM from a bounded number of steps."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from gpuml.backend import HostArray

_EASING, _MOST_EASINGS = 30, 8


def fit_in_steps(model: Any, X: HostArray, y: HostArray | None) -> Any:
    """The fitted model, or if its `max_iter` runs out, the best of several fits with a lower C.

    A dual solver that is cut short can be worse than chance. With a lower C it needs fewer steps,
    and its solution is within the bounds of the higher one. `fit_status_` is then 1.
    """
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fits = [model.fit(X, y)]
        while _ran_out(fits[-1]) and hasattr(model, "C") and len(fits) <= _MOST_EASINGS:
            fits.append(clone(model).set_params(C=fits[-1].C / _EASING).fit(X, y))
    if len(fits) == 1:
        return model
    weights = None
    if hasattr(model, "classes_"):
        weights = np.zeros(len(X))
        for label, weight in zip(model.classes_, model.class_weight_, strict=True):
            weights[y == label] = weight
    best = max(fits, key=lambda fit: fit.score(X, y, weights))
    best.fit_status_ = 1
    return best.set_params(C=model.C)


def _ran_out(model: Any) -> bool:
    return bool(model.fit_status_ and np.max(model.n_iter_) >= model.max_iter)
