"""Fitting and reading one tree: the part that the classifier and the regressor share."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import Bunch

from gpuml._docstrings import documented
from gpuml.data.validation import as_sample_weight, as_vector
from gpuml.kernels.trees.forest import LEAF, Forest
from gpuml.kernels.trees.grow import Targets
from gpuml.kernels.trees.hashing import FOR_SHUFFLE, FOR_TREE, draws
from gpuml.kernels.trees.predict import find_leaves
from gpuml.models._base import params
from gpuml.models._base.column_labels import column_labels
from gpuml.models.tree import drawing, pruning, sklearn_view
from gpuml.models.tree.glossary import GLOSSARY
from gpuml.models.tree.node_sums import cost_drops, leaf_costs, levels
from gpuml.models.tree.sampling import RowSampler
from gpuml.models.tree.settings import growth_limits
from gpuml.models.tree.tree_model import VotingTrees
from gpuml.runtime.backend import Array, HostArray, to_host


@documented(GLOSSARY)
class SingleTree(VotingTrees):
    max_leaf_nodes: int | None
    ccp_alpha: float
    cv_folds: Any
    one_standard_error: bool
    random_state: Any
    splitter: str

    ccp_alpha_: float
    cv_results_: dict[str, HostArray]

    @property
    def tree_(self) -> Any:
        """The nodes as scikit-learn has them, if all splits are on numbers. It is a copy."""
        self._require_fitted()
        key = "tree_", self.criterion
        return self._cached(None, key, lambda: sklearn_view.tree_structure(self))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the tree, and prune it if asked. `X` may hold NaN, text and categories.

        Parameters
        ----------
        $X_fit
        $y_responses
        $sample_weight

        Returns
        -------
        $self
        """
        self._fit(X, y, sample_weight)
        return self

    def cost_complexity_pruning_path(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """The subtrees that pruning would give. The estimator itself is not changed.

        Parameters
        ----------
        $X_fit
        $y_responses
        $sample_weight

        Returns
        -------
        path : Bunch
            The distinct `ccp_alphas` at which the unpruned tree loses splits, with the total cost
            (`impurities`) and the `n_leaves` of each subtree.
        """
        unpruned = clone(self).set_params(ccp_alpha=0.0, cv_folds=None)
        targets = unpruned._fit(X, y, sample_weight)
        tree, criterion = unpruned.forest_, unpruned._cost_criterion(targets)
        drops = cost_drops(tree, criterion)
        alphas = pruning.collapse_alphas(tree, drops)
        alphas, n_leaves, lost = pruning.subtree_sequence(alphas, drops)
        cost = leaf_costs(tree, criterion)[tree.feature == LEAF].sum() / tree.weight[0]
        return Bunch(ccp_alphas=alphas, impurities=cost + lost, n_leaves=n_leaves)

    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches.

        Parameters
        ----------
        $X

        Returns
        -------
        leaves : ndarray of shape (n_samples,)
            Node numbers, counted breadth first.
        """
        return super().apply(X)[:, 0]

    def decision_path(self, X: Any) -> Any:
        """The nodes that each row passes through.

        Parameters
        ----------
        $X

        Returns
        -------
        indicator : scipy.sparse.csr_matrix of shape (n_samples, n_nodes)
            Ones from the root down to the row's leaf. It is on the host, wherever `X` is.
        """
        leaves = self.apply(X)
        return sklearn_view.decision_paths(self.forest_, leaves)

    def to_sklearn(self) -> Any:
        """This tree as scikit-learn's, for `plot_tree`, shap, dtreeviz and the like.

        Returns
        -------
        tree : sklearn.tree.DecisionTreeClassifier or DecisionTreeRegressor
            Fitted, with the same nodes. Like all of them, it rounds its input to float32.

        Raises
        ------
        ValueError
            If the tree splits on categories, has surrogates, or came from an OpenCV file.
        """
        from sklearn import tree

        self._require_fitted()
        kind = tree.DecisionTreeClassifier if self.forest_.n_classes else tree.DecisionTreeRegressor
        return sklearn_view.converted(self, kind)

    def get_depth(self) -> int:
        """The tree's depth.

        Returns
        -------
        depth : int
            The most splits between the root and a leaf.
        """
        self._require_fitted()
        return len(levels(self.forest_, self.forest_.left_children()))

    def get_n_leaves(self) -> int:
        """The tree's size.

        Returns
        -------
        n_leaves : int
            The number of leaves.
        """
        self._require_fitted()
        return len(self.forest_.feature) // 2 + 1

    def export_text(
        self,
        max_depth: int | None = 10,
        *,
        feature_names: Sequence[str] | None = None,
        class_names: Sequence[str] | None = None,
        show_surrogates: bool = False,
    ) -> str:
        """The tree as text, with the table's names for columns, categories and labels.

        Parameters
        ----------
        max_depth : int or None, default=10
            The deepest level to show. None shows all.
        $node_names
        show_surrogates : bool, default=False
            Whether to list the surrogates of each split.

        Returns
        -------
        text : str
            A line for each node: the condition that leads there, and what it would answer.
        """
        formatter = self._formatter(feature_names, class_names, max_depth)
        return "\n".join(drawing.as_text(formatter, max_depth, with_surrogates=show_surrogates))

    def plot(
        self,
        max_depth: int | None = 3,
        *,
        feature_names: Sequence[str] | None = None,
        class_names: Sequence[str] | None = None,
        ax: Any = None,
    ) -> Any:
        """Draw the top of the tree. It needs Matplotlib, from the ``plot`` extra.

        Parameters
        ----------
        max_depth : int or None, default=3
            The deepest level to show. None shows all.
        $node_names
        ax : matplotlib.axes.Axes or None, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        ax : matplotlib.axes.Axes
            The axes that were drawn on.
        """
        return drawing.draw(self._formatter(feature_names, class_names, max_depth), max_depth, ax)

    def check_loaded(self) -> None:
        super().check_loaded()
        if self.forest_.n_trees != 1:
            raise ValueError("forest_ holds several trees where one belongs")

    def _cost_criterion(self, targets: Targets) -> int | None:
        """A leaf's cost in pruning: an impurity, or None for the weight that it gets wrong."""
        return targets.criterion

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Targets:
        with self._fitting(X) as backend:
            params.choice("splitter", self.splitter, ("best",))
            rows, y, sample_weight = self._training_arrays(backend, X, y, sample_weight)
            weights = as_sample_weight(backend, sample_weight, len(rows))
            targets = self._targets(backend, y, len(rows))
            weights = self._class_weighted(backend, targets.values, weights)
            growth = growth_limits(self, *rows.shape, alone=True)
            criterion, seed = self._cost_criterion(targets), params.seed(self.random_state)
            sampler = RowSampler(backend, len(rows), None, weights)
            units = to_host(sampler(np.zeros(1))[0])
            folds = self._folds(targets, units, seed)
            keys = draws(seed, FOR_TREE, 0, 1 if folds is None else int(folds.max()) + 2)
            held_out = None if folds is None else backend.asarray(keys[folds + 1])

            def tree_weights(batch: HostArray) -> Array:
                own = sampler(batch)
                if held_out is not None:
                    own *= backend.asarray(batch)[:, None] != held_out
                return own

            source = self._binned(backend, rows)
            trees = self._grow_trees(source, targets, tree_weights, keys, growth)
            self.forest_ = pruning.prune(trees, self.ccp_alpha, self.max_leaf_nodes, criterion)
            self.ccp_alpha_ = float(self.ccp_alpha)
            if folds is not None:
                leaves = to_host(find_leaves(backend, self._node_table(backend), source.values))
                own_leaves = (leaves + self.forest_.roots)[np.arange(len(rows)), folds + 1]
                self._prune_by_folds(own_leaves, to_host(targets.values), units, criterion)
        return targets

    def _folds(self, targets: Targets, units: HostArray, seed: int) -> HostArray | None:
        """Each row's fold. Those that are drawn hold each class in equal shares."""
        params.flag("one_standard_error", self.one_standard_error)
        if self.cv_folds is None:
            return None
        n_rows, n_weighted = len(units), int(np.count_nonzero(units))
        if hasattr(self.cv_folds, "__len__"):
            given = to_host(as_vector(self.cv_folds, "cv_folds", n_rows))
            folds = np.unique(given, return_inverse=True)[1]
        else:
            count = min(params.whole_number("cv_folds", self.cv_folds, 2), n_weighted)
            classes = to_host(targets.values) if targets.n_classes else np.zeros(n_rows)
            order = np.lexsort((draws(seed, FOR_SHUFFLE, 0, n_rows), classes, units == 0))
            folds = np.argsort(order) % count
        if len(np.unique(folds[units > 0])) < 2:
            raise ValueError(
                f"cv_folds needs two folds with rows, but n_samples={n_weighted} fill one."
            )
        return folds

    def _prune_by_folds(
        self, leaves: HostArray, truth: HostArray, units: HostArray, criterion: int | None
    ) -> None:
        """The first tree has all rows and the others lack a fold each. Keep only the first."""
        trees: Forest = self.forest_
        drops, is_first = cost_drops(trees, criterion), trees.tree_of_nodes() == 0
        node_alphas = pruning.collapse_alphas(trees, drops)
        alphas, n_leaves, _ = pruning.subtree_sequence(node_alphas[is_first], drops[is_first])
        errors, standard_errors = pruning.cross_validate(
            trees, node_alphas, leaves, truth, units / units.max(), alphas, criterion
        )
        chosen = pruning.choose_subtree(
            errors, standard_errors, one_standard_error=self.one_standard_error
        )
        self.forest_ = pruning.collapse(
            trees.keeping(is_first),
            node_alphas[is_first] > alphas[chosen] * pruning.SAME_ALPHA,
            criterion,
        )
        alpha = float(alphas[chosen] or alphas[:2].mean())  # 0 would prune nothing.
        self.ccp_alpha_ = max(alpha, self.ccp_alpha_)
        self.cv_results_ = {
            "ccp_alpha": alphas,
            "n_leaves": n_leaves,
            "error": errors,
            "standard_error": standard_errors,
        }

    def _formatter(
        self,
        feature_names: Sequence[str] | None,
        class_names: Sequence[str] | None,
        max_depth: int | None,
    ) -> drawing.TreeFormatter:
        params.whole_number("max_depth", max_depth or 0, 0)
        self._require_fitted()
        names = column_labels(self) if feature_names is None else list(feature_names)
        labels = list(getattr(self, "classes_", ()) if class_names is None else class_names)
        if (len(names), len(labels)) != (self.columns_.count, self.forest_.n_classes):
            raise ValueError(
                f"The tree has {self.columns_.count} columns and {self.forest_.n_classes} classes, "
                f"but got {len(names)} feature_names and {len(labels)} class_names."
            )
        places = self.category_places_
        return drawing.TreeFormatter(self.forest_, self.columns_, places, names, labels)
