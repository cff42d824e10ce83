"""The single-tree estimators."""

from typing import Any

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.encoding.labels import weigh_classes
from gpuml.kernels.trees.grow import Targets
from gpuml.models._base import params
from gpuml.models.tree.cart import SingleTree
from gpuml.models.tree.glossary import GLOSSARY
from gpuml.models.tree.tree_model import VotingClassifier, VotingRegressor
from gpuml.runtime.backend import Array, Backend, HostArray


@documented(GLOSSARY)
class DecisionTreeClassifier(VotingClassifier, SingleTree):
    """A CART tree for classes, with surrogate splits and pruning by cross-validation.

    Parameters
    ----------
    $class_criterion
    $splitter
    $max_depth
    $node_sizes
    max_features : int, float, {"sqrt", "log2"} or None, default=None
        $max_features_meaning
    $pruning
    $cross_validation
    pruning_cost : {"impurity", "error"}, default="impurity"
        The cost in pruning: impurity, as in scikit-learn, or the weight misclassified, as in CART
        and rpart.
    priors : array-like of shape (n_classes,), dict or None, default=None
        Each class's fraction of the population. Rows are weighted to match, before `class_weight`.
    $class_weight
    $surrogates
    $categorical_features
    $max_categories
    $random_state
    $n_jobs
    $device

    Attributes
    ----------
    $classes_
    $n_classes_
    tree_ : sklearn.tree._tree.Tree
        A copy of the nodes in scikit-learn's form, if all splits are on numbers.
    $pruning_attributes
    $tree_attributes
    $columns_

    Notes
    -----
    $differences

    When every column is tried, a tie goes to the first, so the tree does not depend on
    `random_state`. Nodes are numbered breadth first.

    Examples
    --------
    >>> import gpuml, pandas as pd
    >>> X = pd.DataFrame({"town": ["Bern", "Graz", "Oslo", "Graz"], "age": [30, 41, 52, None]})
    >>> tree = gpuml.DecisionTreeClassifier().fit(X, ["stays", "leaves", "stays", "leaves"])
    >>> tree.get_n_leaves(), tree.predict(X[:2]).tolist()
    (2, ['stays', 'leaves'])
    """

    class_weight: Any
    priors: Any
    pruning_cost: str

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
        use_surrogates: bool = False,
        max_surrogates: int = 5,
        cv_folds: Any = None,
        one_standard_error: bool = True,
        pruning_cost: str = "impurity",
        priors: Any = None,
        categorical_features: Any = None,
        max_categories: int = 10,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def _class_weighted(self, backend: Backend, codes: Array, weights: Array | None) -> Array:
        if self.priors is not None:
            weights = weigh_classes(backend, "balanced", self.classes_, codes, weights)
            weights = weights * backend.asarray(self._prior_shares())[codes]
        return weigh_classes(backend, self.class_weight, self.classes_, codes, weights)

    def _prior_shares(self) -> HostArray:
        priors, labels = self.priors, self.classes_.tolist()
        if hasattr(priors, "keys"):  # a dict or a pandas Series
            priors = [priors[label] for label in labels if label in priors]
        if np.shape(priors) != (len(labels),):
            raise ValueError(f"priors needs a share for each of the {len(labels)} classes in y.")
        shares = np.array([params.real_number("Each of priors", share, 0) for share in priors])
        if not shares.all():
            raise ValueError("Each of priors must be above 0; leave a class out of y to drop it.")
        return shares

    def _cost_criterion(self, targets: Targets) -> int | None:
        cost = params.choice("pruning_cost", self.pruning_cost, ("impurity", "error"))
        return targets.criterion if cost == "impurity" else None


@documented(GLOSSARY)
class DecisionTreeRegressor(VotingRegressor, SingleTree):
    """A CART tree for one or several numbers, with surrogates and pruning by cross-validation.

    Parameters
    ----------
    $regression_criterion
    $splitter
    $max_depth
    $node_sizes
    max_features : int, float, {"sqrt", "log2"} or None, default=None
        $max_features_meaning
    $pruning
    $cross_validation
    $regression_accuracy
    $surrogates
    $categorical_features
    $random_state
    $n_jobs
    $device

    Attributes
    ----------
    tree_ : sklearn.tree._tree.Tree
        A copy of the nodes in scikit-learn's form, if all splits are on numbers.
    $pruning_attributes
    $tree_attributes
    $columns_

    Notes
    -----
    $differences

    When every column is tried, a tie goes to the first, so the tree does not depend on
    `random_state`. Nodes are numbered breadth first.

    Examples
    --------
    >>> import gpuml
    >>> tree = gpuml.DecisionTreeRegressor(max_depth=1).fit([[0], [1], [8], [9]], [1, 2, 7, 8])
    >>> tree.predict([[2], [7]]).tolist()
    [1.5, 7.5]
    """

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
        use_surrogates: bool = False,
        max_surrogates: int = 5,
        cv_folds: Any = None,
        one_standard_error: bool = True,
        regression_accuracy: float = 0.0,
        categorical_features: Any = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())
