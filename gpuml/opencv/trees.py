"""`DTrees`, `RTrees` and `Boost`."""

from typing import Any, ClassVar

import numpy as np

from gpuml._warnings import silenced
from gpuml.files.opencv.tree_writing import with_missing_as_category
from gpuml.files.opencv.trees import BOOST_SETTINGS, BOOST_TYPES
from gpuml.models.ensemble.boost_classifier import BoostClassifier
from gpuml.models.ensemble.random_forest import RandomForestClassifier, RandomForestRegressor
from gpuml.models.tree.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from gpuml.models.tree.leaves import largest_classes
from gpuml.opencv import constants as ml
from gpuml.opencv.arrays import MISSING, handed_out
from gpuml.opencv.seeds import next_seed
from gpuml.opencv.settings import (
    Setting,
    array,
    as_in_files,
    criteria,
    flag,
    integer,
    limits_of,
    real,
)
from gpuml.opencv.stat_model import StatModel, class_weights, configured, with_first
from gpuml.opencv.train_data import TrainData
from gpuml.runtime.backend import HostArray

_UNLIMITED, _MAX_DEPTH = 2**31 - 1, 25
_MAX_TREES = 10_000
_DISTINCT_SHARE = 0.632  # of a bootstrap's draws. OpenCV counts draws, and gpuml distinct rows.


def _defaults(depth: int, accuracy: float, folds: int, prunes: bool) -> dict[str, Setting]:
    return {
        "MaxDepth": integer(depth, 0, lambda value: min(value, _MAX_DEPTH)),
        "MinSampleCount": integer(10, clamp=lambda value: max(value, 1)),
        "RegressionAccuracy": real(accuracy, 0, np.float32),
        "MaxCategories": integer(10, 2, lambda value: min(value, 15)),
        "CVFolds": integer(folds, 0, lambda value: value * (value > 1)),
        "Use1SERule": flag(prunes),
        "TruncatePrunedTree": flag(prunes),
        "UseSurrogates": flag(False),
        "Priors": array(),
    }


class DTrees(StatModel):
    """A decision tree (CART), as `cv2.ml.DTrees`.

    Categorical responses give a classifier, and ordered ones a regressor. `predict` gives a
    float32 column, or int32 with DTREES_PREDICT_MAX_VOTE. STAT_MODEL_RAW_OUTPUT gives
    positions among the sorted labels; but for two classes and no DTREES_PREDICT_MAX_VOTE it
    acts as DTREES_PREDICT_SUM, which gives the sum of the trees' labels. Without surrogates
    a missing value counts as 0, or as the category -1.

    Notes
    -----
    Unlike in cv2, the defaults, pruning and surrogates work, the best subset of categories
    is found, NaN is missing, and an unseen category is taken.

    $settings

    Examples
    --------
    >>> import numpy as np
    >>> import gpuml.opencv as ml
    >>> X = np.float32([[0], [1], [2], [3], [10], [11], [12], [13]])
    >>> model = ml.DTrees_create()
    >>> model.setMinSampleCount(2)
    >>> model.setCVFolds(0)
    >>> model.train(X, ml.ROW_SAMPLE, np.int32([4, 4, 4, 4, 7, 7, 7, 7]))
    True
    >>> model.predict(np.float32([[1], [12]]))[1].ravel().tolist()
    [4.0, 7.0]
    """

    _NAME = "dtree"
    _SETTINGS: ClassVar[dict[str, Setting]] = _defaults(_UNLIMITED, 0.01, 10, prunes=True)

    def isClassifier(self) -> bool:
        return hasattr(self.estimator, "classes_")

    def _fit(self, data: TrainData, flags: int) -> Any:
        rows, settings = data._train_rows(), self._settings
        is_categorical = data._narrowed(data._types.reshape(1, -1)[:, : data.getNAllVars()])[0] == 1
        if not settings["UseSurrogates"]:
            self._facts["MissingSubst"] = self._facts["Fill"] = np.float32(-1) * is_categorical + 0
        options = {
            "max_depth": min(max(settings["MaxDepth"], 1), len(rows)),
            "min_samples_split": self._min_samples_split() if settings["MaxDepth"] else _UNLIMITED,
            "use_surrogates": settings["UseSurrogates"],
            "categorical_features": np.flatnonzero(is_categorical).tolist(),
            "random_state": next_seed() if isinstance(self, RTrees) else 0,
        }
        is_classifier = isinstance(self, Boost) or bool(data.getResponseType())
        targets = data._train_labels() if is_classifier else data._train_targets()
        if is_classifier:
            options["class_weight"] = class_weights(settings["Priors"], targets, "Priors")
        estimator = configured(self._estimator(is_classifier, *rows.shape), **options)
        with silenced("Every tree drew"):
            estimator.fit(self._filled(rows), targets, data._train_weights())
        if "Fill" in self._facts and is_categorical.any():
            estimator.forest_ = with_missing_as_category(estimator)
        return estimator

    def _min_samples_split(self) -> int:
        return int(self._settings["MinSampleCount"]) + 1

    def _estimator(self, is_classifier: bool, n_rows: int, n_columns: int) -> Any:
        settings = self._settings
        pruning = {
            "cv_folds": settings["CVFolds"] if settings["CVFolds"] and n_rows > 1 else None,
            "one_standard_error": settings["Use1SERule"],
        }
        if is_classifier:
            most = settings["MaxCategories"]
            return DecisionTreeClassifier(max_categories=most, pruning_cost="error", **pruning)
        return DecisionTreeRegressor(regression_accuracy=settings["RegressionAccuracy"], **pruning)

    def _filled(self, rows: HostArray) -> HostArray:
        """With OpenCV's substitutes for missing values, or NaN where the trees place those."""
        if rows.size == 0 or np.maximum.reduce(rows, None) < MISSING:
            return rows
        fill = self._facts.get("Fill", np.float32(np.nan))
        return np.where((rows == MISSING) | (rows != rows), fill, rows)

    def _rows(self, samples: Any, flags: int = 0) -> HostArray:
        rows = super()._rows(samples)
        if flags & ml.STAT_MODEL_PREPROCESSED_INPUT:
            rows = rows.copy()
            for at, values in self.estimator.columns_.categories.items():
                places = rows[:, at]
                is_known = (places >= 0) & (places < len(values))
                places[is_known], places[~is_known] = values[places[is_known].astype(int)], MISSING
        return rows

    def _predict(self, rows: HostArray, flags: int) -> tuple[float, HostArray]:
        if not self.isClassifier():
            return with_first(self._predictions(rows))
        mode, is_raw = flags & ml.DTREES_PREDICT_MASK, flags & ml.STAT_MODEL_RAW_OUTPUT
        classes = self.estimator.classes_
        if mode == ml.DTREES_PREDICT_SUM or (is_raw and not mode and len(classes) == 2):
            return with_first(self._label_sums(rows))
        return self._labelled(self._predictions(rows), flags)

    def _predictions(self, rows: HostArray) -> HostArray:
        """Each row's label, or its number."""
        return np.asarray(self.estimator.predict(self._filled(rows)))

    _label_sums = _predictions  # over one tree

    def _labelled(self, labels: HostArray, flags: int) -> tuple[float, HostArray]:
        is_vote = flags & ml.DTREES_PREDICT_MASK == ml.DTREES_PREDICT_MAX_VOTE
        if flags & ml.STAT_MODEL_RAW_OUTPUT:
            order = self.estimator.classes_.argsort()  # A file may list them in any order.
            labels = order[self.estimator.classes_.searchsorted(labels, sorter=order)]
        return with_first(labels, np.int32 if is_vote else np.float32)


class RTrees(DTrees):
    """A random forest, as `cv2.ml.RTrees`.

    Each tree has one vote, and a regressor takes their mean. `predict` has the flags of
    `DTrees`.

    Notes
    -----
    Unlike in cv2, epsilon cannot stop it below ten trees, the out-of-bag error covers all
    samples, and importances neither credit noise nor alter the forest.

    $settings

    Examples
    --------
    >>> import numpy as np
    >>> import gpuml.opencv as ml
    >>> X = np.float32([[0], [1], [2], [3], [10], [11], [12], [13]])
    >>> model = ml.RTrees_create()
    >>> model.setMinSampleCount(2)
    >>> model.train(X, ml.ROW_SAMPLE, np.int32([4, 4, 4, 4, 7, 7, 7, 7]))
    True
    >>> model.predict(np.float32([[1], [12]]))[1].ravel().tolist()
    [4.0, 7.0]
    """

    _NAME = "rtrees"
    _SETTINGS: ClassVar[dict[str, Setting]] = _defaults(5, 0, 0, prunes=False) | {
        "ActiveVarCount": integer(0),
        "CalculateVarImportance": flag(False),
        "TermCriteria": criteria(50, 0.1),
    }

    def getOOBError(self) -> float:
        """Return the out-of-bag share of wrong classes, or mean squared error.

        It is 0 unless the TermCriteria has an epsilon or importances were computed.
        """
        return float(self._facts.get("OOBError", 0.0))

    def getVarImportance(self) -> Any:
        """Return out-of-bag permutation importances as a float32 column that sums to 1.

        It is None unless `setCalculateVarImportance(True)` came before training.
        """
        importances = self._facts.get("VarImportance")
        return None if importances is None else importances.copy()

    def getVotes(self, samples: Any, flags: int, results: Any = None) -> Any:
        """Count the trees' votes, or give each tree's answer.

        Parameters
        ----------
        $samples
        flags : int
            DTREES_PREDICT_SUM makes a classifier give each tree's answer, as a regressor does.
        $results

        Returns
        -------
        results : ndarray
            int32 of shape (n_samples + 1, n_classes), with the labels in the first row and the
            votes below; or float32 of shape (n_samples, n_trees).
        """
        rows, forest = self._rows(samples, flags), self.estimator.forest_
        if self.isClassifier() and flags & ml.DTREES_PREDICT_MASK != ml.DTREES_PREDICT_SUM:
            table = np.vstack([self.estimator.classes_, self._votes(rows)]).astype(np.int32)
        else:
            answers = forest.mean
            if self.isClassifier():
                answers = self.estimator.classes_[largest_classes(forest)]
            leaves = self.estimator.apply(self._filled(rows)) + forest.roots
            table = answers[leaves].astype(np.float32)
        return handed_out(table, results, samples)

    def _fit(self, data: TrainData, flags: int) -> Any:
        forest = super()._fit(data, flags)
        self._facts["OOBError"] = getattr(forest, "oob_error_", 0.0)
        if hasattr(forest, "oob_importances_"):
            importances = np.zeros((data.getNAllVars(), 1), np.float32)
            importances[self._facts.get("VarIdx", slice(None)), 0] = forest.oob_importances_
            self._facts["VarImportance"] = importances
        return forest

    def _min_samples_split(self) -> int:
        return max(int(self._settings["MinSampleCount"] * _DISTINCT_SHARE), 1) + 1

    def _estimator(self, is_classifier: bool, n_rows: int, n_columns: int) -> Any:
        settings = self._settings
        n_trees, tolerance = limits_of(settings["TermCriteria"], _MAX_TREES, 0)
        n_candidates = max(settings["ActiveVarCount"], 0) or round(n_columns**0.5)
        forest = (
            RandomForestClassifier(voting="hard", max_categories=settings["MaxCategories"])
            if is_classifier
            else RandomForestRegressor(regression_accuracy=settings["RegressionAccuracy"])
        )
        return configured(
            forest,
            n_estimators=n_trees,
            category_penalty=0.0,
            max_features=min(n_candidates, n_columns),
            oob_tol=tolerance or None,
            oob_importance=settings["CalculateVarImportance"],
        )

    def _label_sums(self, rows: HostArray) -> HostArray:
        return np.asarray(self._votes(rows) @ self.estimator.classes_)

    def _votes(self, rows: HostArray) -> HostArray:
        shares = self.estimator.predict_proba(self._filled(rows))
        votes: HostArray = np.rint(shares * self.estimator.n_estimators_)
        return votes


class Boost(DTrees):
    """Boosted trees for classification, as `cv2.ml.Boost`.

    `predict` gives a float32 column of labels. DTREES_PREDICT_SUM gives the score, which is
    positive for the larger label, and STAT_MODEL_RAW_OUTPUT positions among the sorted
    labels. The settings for pruning and RegressionAccuracy have no effect.

    Notes
    -----
    Unlike in cv2, it takes more than two classes. Each is boosted against the rest and has
    a column of scores, and OpenCV's format cannot hold the model.

    $settings

    Examples
    --------
    >>> import numpy as np
    >>> import gpuml.opencv as ml
    >>> X = np.float32([[0], [1], [2], [3], [10], [11], [12], [13]])
    >>> model = ml.Boost_create()
    >>> model.setMinSampleCount(2)
    >>> model.train(X, ml.ROW_SAMPLE, np.int32([4, 4, 4, 4, 7, 7, 7, 7]))
    True
    >>> model.predict(np.float32([[1], [12]]))[1].ravel().tolist()
    [4.0, 7.0]
    """

    _NAME = "boost"
    _SETTINGS: ClassVar[dict[str, Setting]] = _defaults(1, 0.01, 0, prunes=True) | {
        **as_in_files(BOOST_SETTINGS),
        "WeakCount": integer(100, 1),
    }

    def isClassifier(self) -> bool:
        return True

    def _estimator(self, is_classifier: bool, n_rows: int, n_columns: int) -> Any:
        variant, rate = self._settings["BoostType"], self._settings["WeightTrimRate"]
        return BoostClassifier(
            list(BOOST_TYPES.values())[variant],
            self._settings["WeakCount"],
            weight_trim_rate=rate if 0 < rate < 1 else 1.0,
            calibrate=False,
            category_penalty=0.0,
        )

    def _predict(self, rows: HostArray, flags: int) -> tuple[float, HostArray]:
        scores = self.estimator.decision_function(self._filled(rows))
        if flags & ml.DTREES_PREDICT_MASK == ml.DTREES_PREDICT_SUM:
            width = 1 if scores.ndim == 1 else scores.shape[1]
            first, results = with_first(scores)
            return first, results.reshape(len(rows), width)
        codes = (scores > 0).view(np.uint8) if scores.ndim == 1 else scores.argmax(axis=1)
        return self._labelled(self.estimator.classes_.take(codes), flags)
