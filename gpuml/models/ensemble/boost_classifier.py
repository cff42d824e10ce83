"""The boosting estimator. docs/boosting.md describes its parameters."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np

from gpuml.data.encoding.labels import decode_labels, encode_labels, weigh_classes
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.train_data import in_memory_samples, source_of
from gpuml.data.validation import as_sample_weight, as_table
from gpuml.kernels.trees.forest import LEAF, Forest
from gpuml.kernels.trees.hashing import FOR_TREE, draws
from gpuml.kernels.trees.predict import Votes, add_votes, finished_votes
from gpuml.models._base import params
from gpuml.models._base.progress import progress_bar
from gpuml.models._base.supervised import Classifier
from gpuml.models.ensemble.boosting import VARIANTS
from gpuml.models.tree.leaves import column_gains, normalised
from gpuml.models.tree.settings import growth_limits
from gpuml.models.tree.tree_model import TreeModel
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, deliver, namespace_of
from gpuml.runtime.threads import share_out

_MAX_LEARNING_RATE = 10
_FEW_CELLS = 2**18  # A round on fewer is mostly Python, which threads cannot share.


class BoostClassifier(Classifier, TreeModel):
    """Boosted trees. With more than two classes, each is boosted against the rest.

    variant : "discrete", "real", "logit" or "gentle"
    n_estimators : the number of rounds
    weight_trim_rate : float
        A round's tree sees only the heaviest rows that hold this share of the weight.
    learning_rate : a factor on every tree's scores

    The other parameters are those of DecisionTreeClassifier.
    """

    variant: str
    n_estimators: int
    weight_trim_rate: float
    learning_rate: float
    class_weight: Any
    random_state: Any
    verbose: int

    leaf_scores_: HostArray
    """By node. The trees lie class after class, each class's in the order of the rounds."""
    log_odds_per_score_: float

    def __init__(
        self,
        variant: str = "real",
        n_estimators: int = 100,
        max_depth: int | None = 1,
        weight_trim_rate: float = 0.95,
        learning_rate: float = 1.0,
        *,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = None,
        class_weight: Any = None,
        use_surrogates: bool = False,
        max_surrogates: int = 5,
        categorical_features: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    @property
    def n_estimators_(self) -> int:
        return self.forest_.n_trees // self._width

    @property
    def feature_importances_(self) -> HostArray:
        """Each column's share of the fall in weighted impurity, over all rounds."""
        self._require_fitted()
        return normalised(column_gains(self.forest_, self.forest_.weight[self.forest_.roots]))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Run the rounds. X may hold NaN, text and categories, or be a TrainData."""
        with self._fitting(X) as backend:
            variant = VARIANTS[params.choice("variant", self.variant, VARIANTS)]
            n_rounds = params.whole_number("n_estimators", self.n_estimators, 1)
            trim_rate = params.real_number("weight_trim_rate", self.weight_trim_rate, 0, 1) or 1.0
            rate = params.real_number(
                "learning_rate", self.learning_rate, 1e-12, _MAX_LEARNING_RATE
            )
            rows, y, sample_weight = self._training_arrays(backend, X, y, sample_weight)
            growth = growth_limits(self, *rows.shape, alone=True)
            self.classes_, codes = encode_labels(backend, y, len(rows))
            if len(self.classes_) < 2:
                raise ValueError("Boosting needs at least two classes, but y has one class.")
            limits.refuse_above(limits.MAX_TREES, n_rounds * self._width, "trees")
            weights = as_sample_weight(backend, sample_weight, len(rows))
            weights = weigh_classes(backend, self.class_weight, self.classes_, codes, weights)
            weights = backend.xp.ones(len(rows)) if weights is None else weights / weights.max()
            keys = draws(params.seed(self.random_state), FOR_TREE, 0, n_rounds * self._width)
            source = self._binned(backend, rows)

            def boost(own: Backend, index: int, stop: HostArray) -> list[tuple[Forest, HostArray]]:
                is_positive, rounds = codes == index + (self._width == 1), []
                own_source = replace(source, backend=own, stop=stop)
                booster = variant(own_source, is_positive, weights, growth, trim_rate, rate)
                for key in keys.reshape(self._width, -1, 1)[index]:
                    rounds.append(booster.add_tree(key))
                    advance(1)
                return rounds

            with progress_bar(len(keys), "tree", shown=bool(self.verbose)) as advance:
                by_class = share_out(backend, boost, self._width, in_turn=rows.size < _FEW_CELLS)
            trees, scores = zip(*chain.from_iterable(by_class), strict=True)
            self.forest_, self.leaf_scores_ = Forest.join(trees), np.concatenate(scores)
            self.log_odds_per_score_ = variant.LOG_ODDS_PER_SCORE
        return self

    def decision_function(self, X: Any) -> Array:
        """The sum of the trees' scores: (rows,), positive for the second of two classes, or
        (rows, classes)."""
        return self._map_scores(X, self._decisions)

    def predict(self, X: Any) -> Array:
        return self._map_scores(X, self._labels)

    def predict_proba(self, X: Any) -> Array:
        """The logistic function of the scores, normalised if there are more than two classes."""
        return self._map_scores(X, self._probabilities)

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """`decision_function` after each round."""
        return self._stages(X, self._decisions)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        return self._stages(X, self._labels)

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        return self._stages(X, self._probabilities)

    def check_loaded(self) -> None:
        super().check_loaded()
        scores = self.leaf_scores_
        if not (
            self.classes_.ndim == 1
            and 2 <= len(self.classes_) <= limits.MAX_CLASSES
            and self.forest_.n_trees % self._width == 0
            and (scores.shape, scores.dtype.name) == (self.forest_.feature.shape, "float64")
            and np.isfinite([np.abs(scores).sum(), self.log_odds_per_score_]).all()
        ):
            raise ValueError("its scores do not fit its trees and classes")

    @property
    def _width(self) -> int:
        return 1 if len(self.classes_) == 2 else len(self.classes_)

    def _votes(self, backend: Backend) -> Votes:
        def build() -> Votes:
            if self._width == 1:
                return Votes.dense(backend, self.leaf_scores_)
            is_leaf = self.forest_.feature == LEAF
            labels = self.forest_.tree_of_nodes()[is_leaf] // self.n_estimators_
            return Votes.sparse(backend, self.leaf_scores_[is_leaf], is_leaf, labels)

        return self._cached(backend, "votes", build)

    def _map_scores(self, X: Any, finish: Any) -> Array:
        def compute(backend: Backend, rows: Array) -> Array:
            table, votes = self._node_table(backend), self._votes(backend)
            return finished_votes(
                backend, table, votes, rows, self._width, partial(finish, backend)
            )

        self._require_fitted()
        return self._map_rows(X, compute, 48 * self._width)

    def _stages(self, X: Any, finish: Any) -> Iterator[Array]:
        backend, like = self._backend_for(X), in_memory_samples(X)
        with backend.activate():
            if like is not None and len(as_table(like)) == 0:
                rows = backend.kernel_input(self._encode(like))
            else:
                chunked = ChunkedRows(backend, source_of(X), self._encoding(), 48 * self._width)
                rows = self._whole_matrix(chunked)
            table, votes = self._node_table(backend), self._votes(backend)
            sums = backend.xp.zeros((len(rows), self._width))
        n_rounds = self.n_estimators_
        for number in range(n_rounds):
            with backend.activate():  # not across the yield, where the caller's code runs
                roots = backend.contiguous(table.roots[number::n_rounds])
                add_votes(backend, table._replace(roots=roots), votes, rows, sums)
                stage = deliver(finish(backend, sums.copy()), like)
            yield stage

    def _decisions(self, backend: Backend, sums: Array) -> Array:
        return sums[:, 0] if self._width == 1 else sums

    def _labels(self, backend: Backend, sums: Array) -> Array:
        codes = (sums[:, 0] > 0).astype(np.int32) if self._width == 1 else sums.argmax(axis=1)
        return decode_labels(backend, self.classes_, codes)

    def _probabilities(self, backend: Backend, sums: Array) -> Array:
        xp, log_odds = namespace_of(sums), sums * self.log_odds_per_score_
        if self._width == 1:
            log_odds = xp.concatenate([-log_odds, log_odds], axis=1)
        with np.errstate(under="ignore"):
            logs = xp.minimum(log_odds, 0) - xp.log1p(xp.exp(-xp.abs(log_odds)))
            shares = xp.exp(logs - logs.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)
