"""The single-tree estimators. docs/trees.md describes their parameters."""

from typing import Any

import numpy as np

from gpuml.data.encoding.labels import encode_labels, weigh_classes
from gpuml.data.validation import as_targets
from gpuml.kernels.trees.grow import Targets
from gpuml.models._base import params
from gpuml.models.tree.cart import SingleTree
from gpuml.models.tree.settings import CLASS_CRITERIA, REGRESSION_CRITERIA
from gpuml.models.tree.voting import VotingClassifier, VotingRegressor
from gpuml.runtime.backend import Array, Backend, HostArray


class DecisionTreeClassifier(VotingClassifier, SingleTree):
    """A CART tree for classes. It takes scikit-learn's parameters, and these:

    use_surrogates : bool
        Place rows with a missing value by up to `max_surrogates` splits on other columns.
    cv_folds : int, each row's fold, or None
        Prune to the subtree that cross-validation prefers.
    one_standard_error : bool
        Prefer the smallest subtree within one standard error of the best.
    pruning_cost : "impurity" or "error"
        What `ccp_alpha` is weighed against. "error" is CART's misclassification cost.
    priors : each class's share of the population, in class order or as a dict; or None
    categorical_features, max_categories, n_jobs, device : as for the forests
    """

    criterion: str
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

    def _targets_and_weights(
        self, backend: Backend, y: Any, n_rows: int, weights: Array | None
    ) -> tuple[Targets, Array | None]:
        criterion = CLASS_CRITERIA[params.choice("criterion", self.criterion, CLASS_CRITERIA)]
        self.classes_, codes = encode_labels(backend, y, n_rows)
        if self.priors is not None:
            weights = weigh_classes(backend, "balanced", self.classes_, codes, weights)
            weights = weights * backend.asarray(self._prior_shares())[codes]
        weights = weigh_classes(backend, self.class_weight, self.classes_, codes, weights)
        return Targets(codes.astype(np.uint16), self.n_classes_, criterion), weights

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


class DecisionTreeRegressor(VotingRegressor, SingleTree):
    """A CART tree for a number. It takes scikit-learn's parameters, and these:

    use_surrogates, max_surrogates, cv_folds, one_standard_error : as for the classifier
    regression_accuracy, categorical_features, n_jobs, device : as for the forests
    """

    criterion: str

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

    def _targets_and_weights(
        self, backend: Backend, y: Any, n_rows: int, weights: Array | None
    ) -> tuple[Targets, Array | None]:
        name = params.choice("criterion", self.criterion, REGRESSION_CRITERIA)
        return Targets(as_targets(backend, y, n_rows), 0, REGRESSION_CRITERIA[name]), weights
