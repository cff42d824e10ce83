"""Predicting by the mean vote of one tree or of many."""

from typing import Any

import numpy as np

from gpuml.data.encoding.labels import decode_labels
from gpuml.kernels.trees.predict import Votes, add_votes, find_leaves, finished_votes
from gpuml.models._base.supervised import Classifier, Regressor
from gpuml.models.tree.leaves import largest_classes, leaf_votes
from gpuml.models.tree.tree_model import TreeModel
from gpuml.runtime.backend import Array, Backend, namespace_of


class VotingTrees(TreeModel):
    def _votes_are_hard(self) -> bool:
        return False

    def _votes(self, backend: Backend) -> Votes:
        hard = self._votes_are_hard()
        return self._cached(
            backend, ("votes", hard), lambda: leaf_votes(backend, self.forest_, hard=hard)
        )

    def _mean_votes(self, backend: Backend, rows: Array) -> Array:
        sums = backend.xp.zeros((len(rows), max(self.forest_.n_classes, 1)))
        add_votes(backend, self._node_table(backend), self._votes(backend), rows, sums)
        sums /= self.forest_.n_trees
        return sums


class VotingClassifier(Classifier, VotingTrees):
    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def predict(self, X: Any) -> Array:
        """The class with the largest vote; of equals, the first in `classes_`."""

        def winners(sums: Array) -> Array:
            sums /= self.forest_.n_trees  # The rounding may make ties, as in `predict_proba`.
            return sums.argmax(axis=1)

        def labels(backend: Backend, rows: Array) -> Array:
            table, votes = self._node_table(backend), self._votes(backend)
            codes = finished_votes(backend, table, votes, rows, self.n_classes_, winners)
            return decode_labels(backend, self.classes_, codes)

        def leaf_labels(backend: Backend, rows: Array) -> Array:
            codes = self._cached(
                backend, "classes", lambda: backend.asarray(largest_classes(self.forest_), np.intp)
            )
            leaves = find_leaves(backend, self._node_table(backend), rows)[:, 0]
            return decode_labels(backend, self.classes_, backend.xp.take(codes, leaves))

        self._require_fitted()
        if self.forest_.n_trees == 1:
            return self._map_rows(X, leaf_labels, 32)
        return self._map_rows(X, labels, 8 * self.n_classes_ + 16)

    def predict_proba(self, X: Any) -> Array:
        """The mean vote for each class in `classes_`: (rows, classes)."""
        self._require_fitted()
        return self._map_rows(X, self._mean_votes, 8 * self.n_classes_)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`; minus infinity for a class with no votes."""
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return namespace_of(probabilities).log(probabilities)

    def check_loaded(self) -> None:
        super().check_loaded()
        if self.classes_.shape != (self.forest_.n_classes,) or not self.forest_.n_classes:
            raise ValueError("its trees do not fit its classes")


class VotingRegressor(Regressor, VotingTrees):
    def predict(self, X: Any) -> Array:
        """The mean of the trees' answers, as float64."""
        return self._map_rows(X, lambda backend, rows: self._mean_votes(backend, rows)[:, 0], 8)

    def check_loaded(self) -> None:
        super().check_loaded()
        if self.forest_.n_classes:
            raise ValueError("its trees hold classes, not numbers")
