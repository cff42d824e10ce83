"""A usable SVM from a bounded number of steps."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from gpuml.runtime.backend import HostArray

_C_FACTOR, _NU_FACTOR, _MOST_EASINGS = 1 / 30, 1.5, 8


def fit_in_steps(model: Any, X: HostArray, y: HostArray | None) -> Any:
    """The fitted model, or if its `max_iter` runs out, the best of several softer ones.

    A dual solver that is cut short can be worse than chance, and a softer margin takes fewer
    steps. The result keeps the parameters of `model`, and has a `fit_status_` of 1.
    """
    # A lasting filter for this module's calls: catch_warnings is not safe among threads.
    warnings.filterwarnings("ignore", category=ConvergenceWarning, module=__name__)
    fits = [model.fit(X, y)]
    for softer in _softer_margins(model, y):
        if not _ran_out(fits[-1]):
            break
        fits.append(clone(model).set_params(**softer).fit(X, y))
    if len(fits) == 1:
        return model
    weights = None
    if hasattr(model, "classes_"):
        weights = np.zeros(len(X))
        for label, weight in zip(model.classes_, model.class_weight_, strict=True):
            weights[y == label] = weight
    best = max(fits, key=lambda fit: fit.score(X, y, weights))
    best.fit_status_ = 1
    return best.set_params(**model.get_params())


def _softer_margins(model: Any, y: Any) -> Iterator[dict[str, float]]:
    easings = range(1, _MOST_EASINGS + 1)
    if hasattr(model, "C"):
        yield from ({"C": model.C * _C_FACTOR**n} for n in easings)
    elif hasattr(model, "classes_"):
        counts = np.unique_counts(y).counts
        feasible = 2 * counts.min() / (counts.min() + counts.max())
        yield from ({"nu": nu} for n in easings if (nu := model.nu * _NU_FACTOR**n) < feasible)


def _ran_out(model: Any) -> bool:
    return bool(model.fit_status_ and np.max(model.n_iter_) >= model.max_iter)
