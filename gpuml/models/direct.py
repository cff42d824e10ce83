"""Stand-ins for fitted estimators that answer for one row in a few microseconds.

Each has some of its estimator's methods, and gives the same answers to rounding. It skips the
checks and the choice of a device: the caller passes a (1, columns) float array on the host, with
nothing past `LARGEST` in magnitude. Only trees take NaN and larger values. The methods named
`sweep` take many float32 rows, for the models that read each cell at most once.
"""

from functools import cached_property
from typing import Any

import numpy as np

from gpuml.backend import Backend, HostArray
from gpuml.kernels.direct import (
    NearestRows,
    lone_leaves,
    row_signs,
    sum_votes,
    whitened_squares,
)
from gpuml.models.gaussian.covariances import diagonals
from gpuml.models.gaussian.density import DensityEstimator
from gpuml.models.margins.svm_sgd import SVMSGDClassifier
from gpuml.models.neighbors.search import NeighborSearch
from gpuml.models.trees.boost_classifier import BoostClassifier
from gpuml.models.trees.leaves import largest_classes, leaf_votes
from gpuml.models.trees.tree_model import TreeModel

LARGEST = 1e15
_CPU = Backend(np, None, 1)


def direct_form(estimator: Any) -> Any:
    """Built on first use, and dropped by the estimator's next fit."""

    def build() -> Any:
        return next((kind(estimator) for base, kind in _KINDS if isinstance(estimator, base)), None)

    return estimator._cached(_CPU, "direct", build) or estimator


class _Trees:
    def __init__(self, model: Any) -> None:
        self._table, self._dtype = model._node_table(_CPU), np.dtype(model.columns_.dtype)
        self._forest, self._count = model.forest_, model.forest_.n_trees
        if isinstance(model, BoostClassifier):
            self._votes, self._width = model._votes(_CPU), model._width
        else:
            self._votes = leaf_votes(_CPU, model.forest_, hard=model._votes_are_hard())
            self._width = max(model.forest_.n_classes, 1)
        self._codes = {}
        for column, categories in model.columns_.categories.items():
            codes = model.category_places_.get(column, range(len(categories)))
            self._codes[column] = dict(zip(categories.tolist(), map(float, codes), strict=True))

    def decision_function(self, row: HostArray) -> HostArray:
        sums = self._sums(row)
        return sums[0] if self._width == 1 else sums

    def predict_proba(self, row: HostArray) -> HostArray:
        shares: HostArray = self._sums(row) / self._count
        return shares

    def predict(self, row: HostArray) -> HostArray:
        """Of a regressor."""
        mean: HostArray = self._sums(row)[0] / self._count
        return mean

    @cached_property
    def can_sweep(self) -> bool:
        is_plain = not self._codes and self._forest.surrogates is None
        return bool(is_plain and self._count == 1 and self._dtype == np.float32)

    def sweep(self, rows: HostArray, fill: HostArray) -> HostArray:
        """Each row's class index or mean. `fill` replaces what `lone_leaves` takes for missing."""
        answers: HostArray = self._answers.take(lone_leaves(self._table, rows, fill))
        return answers

    @cached_property
    def _answers(self) -> HostArray:
        forest = self._forest
        return largest_classes(forest).astype(np.int64) if forest.n_classes else forest.mean

    def _sums(self, row: HostArray) -> HostArray:
        if self._codes:
            cells = row[0].tolist()
            for column, codes in self._codes.items():
                cells[column] = codes.get(cells[column], np.nan)
            row = np.array([cells])
        return sum_votes(self._table, self._votes, row.astype(self._dtype), self._width)


class _Neighbors:
    def __init__(self, model: Any) -> None:
        self._rows = NearestRows(model.rows_)

    def kneighbors(self, row: HostArray, n_neighbors: int) -> tuple[HostArray, HostArray]:
        """By Euclidean distance."""
        squares, indices = self._rows.find(row, n_neighbors)
        return np.sqrt(squares), indices


class _Gaussians:
    def __init__(self, model: Any) -> None:
        weights, means, whiteners = model._gaussians()
        is_full = whiteners.ndim == 3
        roots = diagonals(whiteners) if is_full else whiteners
        with np.errstate(divide="ignore"):
            self._offsets = np.log(weights) + np.log(roots / np.sqrt(2 * np.pi)).sum(axis=1)
        self._means = np.ascontiguousarray(means)
        self._whiteners = np.empty((len(means), *whiteners.shape[1:]))
        self._whiteners[...] = whiteners * np.sqrt(0.5)
        self._classes = getattr(model, "classes_", np.arange(len(means)))

    def predict_joint_log_proba(self, row: HostArray) -> HostArray:
        if self._whiteners.ndim == 3:
            squares = whitened_squares(row, self._means, self._whiteners)
        else:
            whitened = (row - self._means) * self._whiteners
            squares = np.vecdot(whitened, whitened)[None]
        joint: HostArray = self._offsets - squares
        return joint

    def predict(self, row: HostArray) -> HostArray:
        best: HostArray = self._classes[self.predict_joint_log_proba(row).argmax(axis=1)]
        return best


class _Linear:
    def __init__(self, model: Any) -> None:
        self._weights, self._intercepts = model.coef_.T.astype(np.float64), model.intercept_

    def decision_function(self, row: HostArray) -> HostArray:
        scores: HostArray = row.dot(self._weights) + self._intercepts
        return scores[0] if scores.shape[1] == 1 else scores

    def sweep(self, rows: HostArray) -> HostArray | None:
        """As `row_signs`, for the first decision function."""
        return row_signs(rows, *self._first_function)

    @cached_property
    def _first_function(self) -> tuple[HostArray, float]:
        return self._weights[:, 0].astype(np.float32), float(self._intercepts[0])


_KINDS: tuple[tuple[Any, Any], ...] = (
    (TreeModel, _Trees),
    (NeighborSearch, _Neighbors),
    (DensityEstimator, _Gaussians),
    (SVMSGDClassifier, _Linear),
)
