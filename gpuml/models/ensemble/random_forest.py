"""The random forest estimators."""

from typing import Any

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.encoding.labels import weigh_classes
from gpuml.models._base import params
from gpuml.models.ensemble.bagging import BaggedTrees
from gpuml.models.tree.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from gpuml.models.tree.glossary import GLOSSARY
from gpuml.models.tree.tree_model import VotingClassifier, VotingRegressor
from gpuml.runtime.backend import Array, Backend, HostArray


@documented(GLOSSARY)
class RandomForestClassifier(VotingClassifier, BaggedTrees):
    """A random forest for classes (Breiman, 2001).

    Parameters
    ----------
    $n_trees
    $class_criterion
    $max_depth
    $node_sizes
    max_features : int, float, {"sqrt", "log2"} or None, default="sqrt"
        $max_features_meaning
    $pruning
    $bagging
    class_weight : dict, {"balanced", "balanced_subsample"} or None, default=None
        A factor on the weights of each label's rows. "balanced" gives all classes the same total
        weight, and "balanced_subsample" does so within each tree's bootstrap sample.
    voting : {"soft", "hard"}, default="soft"
        Whether to average the trees' class proportions, or to give each tree one vote, as OpenCV
        does. Ties go to the first class.
    $surrogates
    $categorical_features
    $category_penalty
    $max_categories
    $random_state
    $n_jobs
    verbose : int, default=0
        Whether to show a progress bar.
    $device

    Attributes
    ----------
    $classes_
    $n_classes_
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        Each row's mean vote from the trees that did not draw it, or zeros if there are none.
    $forest_attributes
    $tree_attributes
    $columns_

    Notes
    -----
    $differences

    A callable `oob_score` is given the labels themselves, not their indices.

    Examples
    --------
    >>> import gpuml
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> forest = gpuml.RandomForestClassifier(30, oob_score=True, random_state=0).fit(X, y)
    >>> forest.oob_score_ > 0.9, forest.predict(X[:1]).tolist()
    (True, [0])
    """

    _tree_class = DecisionTreeClassifier

    class_weight: Any
    voting: str

    oob_decision_function_: HostArray

    def __init__(
        self,
        n_estimators: int | None = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        voting: str = "soft",
        categorical_features: Any = None,
        category_penalty: float = 1.0,
        max_categories: int = 10,
        use_surrogates: bool = False,
        max_surrogates: int = 5,
        oob_importance: bool = False,
        oob_tol: float | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def _votes_are_hard(self) -> bool:
        return params.choice("voting", self.voting, ("soft", "hard")) == "hard"

    def _balances_each_bag(self) -> bool:
        is_asked = isinstance(self.class_weight, str) and self.class_weight == "balanced_subsample"
        return is_asked and self.bootstrap

    def _class_weighted(self, backend: Backend, codes: Array, weights: Array | None) -> Array:
        class_weight = self.class_weight
        if isinstance(class_weight, str) and class_weight == "balanced_subsample":
            class_weight = None if self.bootstrap else "balanced"
        return weigh_classes(backend, class_weight, self.classes_, codes, weights)

    def _keep_oob_outputs(self, outputs: HostArray, truth: HostArray, scored: HostArray) -> None:
        self.oob_decision_function_, self.oob_score_ = outputs, 1 - self.oob_error_
        if callable(self.oob_score):
            labels = self.classes_[truth[scored]], self.classes_[outputs[scored].argmax(axis=1)]
            self.oob_score_ = float(self.oob_score(*labels))


@documented(GLOSSARY)
class RandomForestRegressor(VotingRegressor, BaggedTrees):
    """A random forest for one or several numbers (Breiman, 2001).

    Parameters
    ----------
    $n_trees
    $regression_criterion
    $max_depth
    $node_sizes
    max_features : int, float, {"sqrt", "log2"} or None, default=1.0
        $max_features_meaning
    $pruning
    $bagging
    $regression_accuracy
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
    oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        Each row's mean answer from the trees that did not draw it, or 0 if there are none.
    $forest_attributes
    $tree_attributes
    $columns_

    Notes
    -----
    $differences

    Examples
    --------
    >>> import gpuml
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(500, random_state=0)
    >>> forest = gpuml.RandomForestRegressor(30, random_state=0).fit(X[:400], y[:400])
    >>> forest.score(X[400:], y[400:]) > 0.7
    True
    """

    _tree_class = DecisionTreeRegressor

    oob_prediction_: HostArray

    def __init__(
        self,
        n_estimators: int | None = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        regression_accuracy: float = 0.0,
        categorical_features: Any = None,
        category_penalty: float = 1.0,
        use_surrogates: bool = False,
        max_surrogates: int = 5,
        oob_importance: bool = False,
        oob_tol: float | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def _keep_oob_outputs(self, outputs: HostArray, truth: HostArray, scored: HostArray) -> None:
        self.oob_prediction_ = outputs.reshape(truth.shape)
        truth, predicted = truth[scored], self.oob_prediction_[scored]
        if callable(self.oob_score):
            self.oob_score_ = float(self.oob_score(truth, predicted))
            return
        errors, variances = np.square(predicted - truth).mean(axis=0), truth.var(axis=0)
        # As in scikit-learn: the targets' mean R squared, where a constant one scores 1 or 0.
        shares = np.where(variances > 0, errors / np.where(variances > 0, variances, 1), errors > 0)
        self.oob_score_ = 1 - float(shares.mean())
