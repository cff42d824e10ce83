"""The random forest estimators. docs/forests.md describes their parameters."""

from typing import Any

import numpy as np

from gpuml.data.encoding.labels import encode_batch, weigh_classes
from gpuml.data.validation import as_targets
from gpuml.kernels.trees.grow import Targets
from gpuml.models._base import params
from gpuml.models.ensemble.bagging import BaggedTrees
from gpuml.models.tree.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from gpuml.models.tree.sampling import RowSampler
from gpuml.models.tree.settings import CLASS_CRITERIA, REGRESSION_CRITERIA
from gpuml.models.tree.voting import VotingClassifier, VotingRegressor
from gpuml.runtime.backend import Array, Backend, HostArray


class RandomForestClassifier(VotingClassifier, BaggedTrees):
    """A random forest for classes. One seed gives the same forest on every device.

    It takes scikit-learn's parameters, and these:

    voting : "soft" or "hard"
        Average the trees' class shares, or count one vote for each tree.
    categorical_features : indices, names or a mask
        Columns to split by subsets, beside those that hold text or pandas categories.
    max_categories : int
        With three or more classes, more categories than this are clustered before the search.
    use_surrogates : bool
        Place rows with a missing value by up to `max_surrogates` splits on other columns.
    oob_importance : bool
        Compute `oob_importances_` by permuting each column among the out-of-bag rows.
    oob_tol : float or None
        Stop once the out-of-bag error is this low. `n_estimators` may then be None.
    device : "auto", "cpu", "cuda", "cuda:N" or None
    """

    _tree_class = DecisionTreeClassifier

    criterion: str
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

    def _targets_and_sampler(
        self, backend: Backend, y: Any, n_rows: int, weights: Array | None, all_classes: Any
    ) -> tuple[Targets, RowSampler]:
        criterion = CLASS_CRITERIA[params.choice("criterion", self.criterion, CLASS_CRITERIA)]
        self._votes_are_hard()
        classes, codes = encode_batch(backend, y, n_rows, all_classes)
        self._keep_classes(classes)
        class_weight, balanced_codes = self.class_weight, None
        if isinstance(class_weight, str) and class_weight == "balanced_subsample":
            class_weight, balanced_codes = (None, codes) if self.bootstrap else ("balanced", None)
        weights = weigh_classes(backend, class_weight, classes, codes, weights)
        n_draws = self._draw_count(n_rows, weights)
        sampler = RowSampler(backend, n_rows, n_draws, weights, balanced_codes)
        return Targets(codes.astype(np.uint16), len(classes), criterion), sampler

    def _keep_oob_outputs(self, outputs: HostArray, truth: HostArray, judged: HostArray) -> None:
        self.oob_decision_function_, self.oob_score_ = outputs, 1 - self.oob_error_
        if callable(self.oob_score):
            labels = self.classes_[truth[judged]], self.classes_[outputs[judged].argmax(axis=1)]
            self.oob_score_ = float(self.oob_score(*labels))


class RandomForestRegressor(VotingRegressor, BaggedTrees):
    """A random forest for a number. One seed gives the same forest on every device.

    It takes scikit-learn's parameters, and these:

    regression_accuracy : float
        A node whose standard deviation is below this is not split.
    categorical_features : indices, names or a mask
        Columns to split by subsets, beside those that hold text or pandas categories.
    use_surrogates : bool
        Place rows with a missing value by up to `max_surrogates` splits on other columns.
    oob_importance : bool
        Compute `oob_importances_` by permuting each column among the out-of-bag rows.
    oob_tol : float or None
        Stop once the out-of-bag mean squared error is this low. `n_estimators` may then be None.
    device : "auto", "cpu", "cuda", "cuda:N" or None
    """

    _tree_class = DecisionTreeRegressor

    criterion: str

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
        use_surrogates: bool = False,
        max_surrogates: int = 5,
        oob_importance: bool = False,
        oob_tol: float | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def _targets_and_sampler(
        self, backend: Backend, y: Any, n_rows: int, weights: Array | None, all_classes: Any
    ) -> tuple[Targets, RowSampler]:
        name = params.choice("criterion", self.criterion, REGRESSION_CRITERIA)
        targets = Targets(as_targets(backend, y, n_rows), 0, REGRESSION_CRITERIA[name])
        return targets, RowSampler(backend, n_rows, self._draw_count(n_rows, weights), weights)

    def _keep_oob_outputs(self, outputs: HostArray, truth: HostArray, judged: HostArray) -> None:
        self.oob_prediction_, spread = outputs[:, 0], float(truth[judged].var())
        if callable(self.oob_score):
            self.oob_score_ = float(self.oob_score(truth[judged], outputs[judged, 0]))
        else:
            self.oob_score_ = 1 - self.oob_error_ / spread if spread else float(not self.oob_error_)
