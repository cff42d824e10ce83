"""The boosting estimator."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.encoding.labels import decode_labels, encode_labels, weigh_classes
from gpuml.data.validation import as_sample_weight
from gpuml.kernels.trees import adaboost
from gpuml.kernels.trees.forest import Forest
from gpuml.kernels.trees.hashing import FOR_TREE, draws
from gpuml.models._base import params
from gpuml.models._base.progress import progress_bar
from gpuml.models._base.supervised import Classifier
from gpuml.models._base.weight_checks import finite_array
from gpuml.models.ensemble import calibration
from gpuml.models.ensemble.rounds import run_rounds
from gpuml.models.ensemble.stages import BoostedTrees
from gpuml.models.tree.glossary import GLOSSARY
from gpuml.models.tree.leaves import column_gains, normalised
from gpuml.models.tree.settings import growth_limits
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, namespace_of, to_host
from gpuml.runtime.threads import share_out

VARIANTS = {
    "discrete": adaboost.DISCRETE,
    "real": adaboost.REAL,
    "logit": adaboost.LOGIT,
    "gentle": adaboost.GENTLE,
}
LOG_ODDS_PER_SCORE = {"discrete": 1.0, "real": 2.0, "logit": 1.0, "gentle": 2.0}
_MAX_LEARNING_RATE = 10
_FEW_CELLS = 2**18  # A round on fewer is mostly Python, which threads cannot share.


@documented(GLOSSARY)
class BoostClassifier(Classifier, BoostedTrees):
    """Boosted trees, in the four variants of Friedman, Hastie and Tibshirani (2000).

    With more than two classes, each is boosted against the rest.

    Parameters
    ----------
    variant : {"discrete", "real", "logit", "gentle"}, default="real"
        Discrete AdaBoost, Real AdaBoost, LogitBoost or Gentle AdaBoost.
    n_estimators : int, default=100
        The number of rounds.
    max_depth : int or None, default=1
        The greatest depth of a tree. None sets no limit.
    weight_trim_rate : float, default=0.95
        Each tree is grown on the heaviest rows that hold this fraction of the weight. The others
        are still reweighted, and count in the leaves' scores. 0 or 1 turns trimming off.
    learning_rate : float, default=1.0
        A factor on every tree's scores, at most 10. Deep trees do better with 0.1 to 0.5.
    calibrate : bool, default=True
        Whether to calibrate `predict_proba` on held-out rows, if the trees are large enough to
        overfit the table. One with 20,000 rows or more, 2,000 of them outside its largest class,
        spares 1% to 5% of them. A smaller one keeps all its rows and takes an extra fit, which
        doubles the time. With False the scores are taken as log-odds.
    $node_sizes
    max_features : int, float, {"sqrt", "log2"} or None, default=None
        $max_features_meaning
    $class_weight
    $surrogates
    $categorical_features
    $category_penalty
    $random_state
    $n_jobs
    verbose : int, default=0
        Whether to show a progress bar.
    $device

    Attributes
    ----------
    $classes_
    n_estimators_ : int
        The number of rounds.
    leaf_scores_ : ndarray of shape (n_nodes,)
        What each node of `forest_` adds to a score. The trees lie class after class, each class's
        in the order of the rounds.
    log_odds_per_score_ : float
        The variant's own factor from a score to its log-odds.
    calibration_ : ndarray of shape (n_estimators_, 6)
        After each round, the coefficients of the map from scores to probabilities. Present only if
        the model was calibrated.
    $tree_attributes
    $columns_

    Notes
    -----
    scikit-learn's `AdaBoostClassifier` has only the discrete variant, which gives the same labels
    for two classes with ``weight_trim_rate=1, calibrate=False``. This class also takes NaN, text
    and categories, and gives the same model on every device.

    Examples
    --------
    >>> import gpuml
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = gpuml.BoostClassifier("gentle", n_estimators=20).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    variant: str
    n_estimators: int
    weight_trim_rate: float
    learning_rate: float
    calibrate: bool
    class_weight: Any
    random_state: Any
    verbose: int

    leaf_scores_: HostArray
    log_odds_per_score_: float
    calibration_: HostArray

    def __init__(
        self,
        variant: str = "real",
        n_estimators: int = 100,
        max_depth: int | None = 1,
        weight_trim_rate: float = 0.95,
        learning_rate: float = 1.0,
        *,
        calibrate: bool = True,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = None,
        class_weight: Any = None,
        use_surrogates: bool = False,
        max_surrogates: int = 5,
        categorical_features: Any = None,
        category_penalty: float = 1.0,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    @property
    def n_estimators_(self) -> int:
        return self._n_rounds

    @property
    def feature_importances_(self) -> HostArray:
        """Each column's share of the fall in weighted impurity, over all rounds."""
        self._require_fitted()
        return normalised(column_gains(self.forest_, self.forest_.weight[self.forest_.roots]))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Run the rounds. `X` may hold NaN, text and categories.

        Parameters
        ----------
        $X_fit
        $y_labels
        $sample_weight

        Returns
        -------
        $self
        """
        with self._fitting(X) as backend:
            variant = params.choice("variant", self.variant, VARIANTS)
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

            self.log_odds_per_score_, held_out = LOG_ODDS_PER_SCORE[variant], None
            if params.flag("calibrate", self.calibrate):
                # A learning rate above 1 overshoots, however few the splits.
                size = self._n_parameters(n_rounds, growth.max_depth) if rate <= 1 else np.inf
                held_out = calibration.hold_out(backend, codes, weights, size)

            def fit_trees(weights: Array) -> None:
                def boost(own: Backend, index: int, stop: HostArray) -> tuple[Forest, HostArray]:
                    own_source = replace(source, backend=own, stop=stop)
                    labels = (codes == self._positive_codes()[index]).astype(np.uint16)
                    settings = adaboost.Settings(VARIANTS[variant], trim_rate, rate)
                    options = growth, settings, keys.reshape(self._width, -1)[index]
                    booster = adaboost.start_rounds(own_source, labels, weights, *options)
                    return run_rounds(booster, n_rounds, advance)

                by_class = share_out(backend, boost, self._width, in_turn=rows.size < _FEW_CELLS)
                trees, scores = zip(*by_class, strict=True)
                self.forest_, self.leaf_scores_ = Forest.join(trees), np.concatenate(scores)

            n_fits, first_weights = 2 if held_out and held_out.needs_refit else 1, weights
            if held_out:
                first_weights = weights.copy()
                first_weights[held_out.rows] = 0
            with progress_bar(len(keys) * n_fits, "tree", shown=bool(self.verbose)) as advance:
                fit_trees(first_weights)
                if held_out:
                    parts = (part[held_out.rows] for part in (source.values, codes, weights))
                    self.calibration_ = self._calibration(backend, *parts)
                if n_fits == 2:
                    fit_trees(weights)
        return self

    def decision_function(self, X: Any) -> Array:
        """The sum of the trees' scores.

        Parameters
        ----------
        $X

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, positive for the second.
        """
        return self._map_scores(X, self._decisions)

    def predict(self, X: Any) -> Array:
        """The class with the highest score.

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
        """Each class's probability. They are in the same order as the scores.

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
        if self.classes_.ndim != 1 or not 2 <= len(self.classes_) <= limits.MAX_CLASSES:
            raise ValueError("classes_ does not hold two or more labels")
        if self.forest_.n_trees % self._width:
            raise ValueError("forest_ does not have equally many trees for each of classes_")
        finite_array(self.leaf_scores_, self.forest_.feature.shape, "leaf_scores_")
        if self.leaf_scores_.dtype != np.float64 or np.abs(self.leaf_scores_).sum() == np.inf:
            raise ValueError("leaf_scores_ are not float64 with a finite sum")
        params.real_number("log_odds_per_score_", self.log_odds_per_score_, 0)
        if "calibration_" in vars(self):
            shape = self.n_estimators_, calibration.N_COEFFICIENTS
            finite_array(self.calibration_, shape, "calibration_")
            if not (self.calibration_[:, 0] > 0).all():
                raise ValueError("the units in calibration_ are not all above zero")

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> None:
        state.setdefault("category_penalty", 0.0)  # as they were fitted
        state.setdefault("calibrate", False)
        super()._upgrade(state, version)

    @property
    def _width(self) -> int:
        return 1 if len(self.classes_) == 2 else len(self.classes_)

    def _positive_codes(self) -> range:
        """The classes that are each boosted against the rest."""
        return range(len(self.classes_))[-self._width :]

    def _n_parameters(self, n_rounds: int, max_depth: int) -> float:
        """The most splits that the trees can have, and one more for each category."""
        n_categories = sum(map(len, self.columns_.categories.values()))
        return self._width * (n_rounds * (2.0 ** min(max_depth, 64) - 1) + n_categories)

    def _calibration(self, backend: Backend, X: Array, codes: Array, weights: Array) -> HostArray:
        if not len(X):
            bounded = calibration.bounded(self.log_odds_per_score_, self._width)
            return np.tile(bounded, (self.n_estimators_, 1))
        stages = calibration.stages_to_fit(self.n_estimators_)
        scores = np.stack([*map(to_host, self._staged_sums(backend, X, stages))])
        is_positive = to_host(codes)[:, None] == self._positive_codes()
        return calibration.fit_calibration(stages, scores, is_positive, to_host(weights))

    def _by_round(self, by_tree: Array) -> Array:
        return by_tree.reshape(self._width, -1).T

    def _leaf_values(self) -> HostArray:
        return self.leaf_scores_

    def _decisions(self, backend: Backend, sums: Array, n_rounds: int) -> Array:
        return sums[:, 0] if self._width == 1 else sums

    def _labels(self, backend: Backend, sums: Array, n_rounds: int) -> Array:
        codes = (sums[:, 0] > 0).astype(np.int32) if self._width == 1 else sums.argmax(axis=1)
        return decode_labels(backend, self.classes_, codes)

    def _probabilities(self, backend: Backend, sums: Array, n_rounds: int) -> Array:
        xp, coefficients = namespace_of(sums), calibration.uncalibrated(self.log_odds_per_score_)
        if "calibration_" in vars(self):
            coefficients = self.calibration_[n_rounds - 1]
        with np.errstate(under="ignore"):
            odds = xp.exp(calibration.log_probabilities(xp, sums, coefficients))
        return odds / odds.sum(axis=1, keepdims=True)
