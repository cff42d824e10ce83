"""Fitting a random forest: the part that the classifier and the regressor share."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuml._docstrings import documented
from gpuml._warnings import warn
from gpuml.data.streaming.chunks import Encoding
from gpuml.data.validation import as_sample_weight
from gpuml.kernels.trees.forest import Forest
from gpuml.kernels.trees.grow import Targets
from gpuml.kernels.trees.hashing import FOR_TREE, draws
from gpuml.models._base import params
from gpuml.models._base.progress import progress_bar
from gpuml.models.ensemble.out_of_bag import Bags, OutOfBag
from gpuml.models.tree import sklearn_view
from gpuml.models.tree.glossary import GLOSSARY
from gpuml.models.tree.protocol import GrowsInShares
from gpuml.models.tree.pruning import prune
from gpuml.models.tree.sampling import RowSampler
from gpuml.models.tree.settings import growth_limits
from gpuml.models.tree.tree_model import VotingTrees
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_MAX_TREES_FOR_OOB_TOL = 1000
_FIRST_BATCH = 16


class ForestPlan(NamedTuple):
    keys: HostArray
    """Of all trees, beginning with the `n_kept` that a warm start keeps."""
    n_kept: int
    needs_out_of_bag: bool
    encoding: Encoding
    category_places: dict[int, HostArray]
    classes: HostArray | None = None
    """To be given if each share sees only a shard of the rows, which may lack a class."""


@dataclass(frozen=True)
class ForestShare:
    forest: Forest
    checksum: int
    """Of the bags. Only the first new share has it."""
    classes: HostArray | None
    columns_with_nan: list[int]


@documented(GLOSSARY)
class BaggedTrees(VotingTrees, GrowsInShares[ForestPlan, ForestShare]):
    _tree_class: ClassVar[Any]

    n_estimators: int | None
    bootstrap: bool
    max_samples: float | None
    oob_score: Any
    oob_importance: bool
    oob_tol: float | None
    max_leaf_nodes: int | None
    ccp_alpha: float
    random_state: Any
    verbose: int
    warm_start: bool

    tree_keys_: HostArray
    bag_check_: int
    """0 if the trees' rows differ."""
    n_shards_: int
    oob_score_: float
    oob_error_: float
    oob_tree_counts_: HostArray
    oob_importances_: HostArray

    @property
    def n_estimators_(self) -> int:
        """The number of trees, which `oob_tol` can make smaller than `n_estimators`."""
        return self.forest_.n_trees

    @property
    def estimators_(self) -> list[Any]:
        """The trees one by one, as fitted single-tree estimators."""
        self._require_fitted()
        names = self._tree_class().get_params().keys() & self.get_params().keys() - {"class_weight"}
        shared = ("columns_", "table_layout_", "category_places_", "columns_with_nan_", "classes_")
        trees = []
        for tree in self.forest_.split():
            trees.append(self._tree_class(**{name: getattr(self, name) for name in names}))
            vars(trees[-1]).update(
                {name: vars(self)[name] for name in shared if name in vars(self)}
            )
            trees[-1].forest_, trees[-1].ccp_alpha_ = tree, self.ccp_alpha
        return trees

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the forest. `X` may hold NaN, text and categories.

        Parameters
        ----------
        $X_fit
        $y_responses
        $sample_weight

        Returns
        -------
        $self
        """
        with self._fitting(X) as backend:
            keys = self._start_fit()
            bags = self._bags(backend, *self._training_arrays(backend, X, y, sample_weight))
            new_keys = keys[self._n_kept() :]
            with progress_bar(len(new_keys), "tree", shown=bool(self.verbose)) as advance:
                self._keep_trees(keys, self._grown(bags, new_keys, advance), bags.checksum(), bags)
        return self

    def decision_path(self, X: Any) -> tuple[Any, HostArray]:
        """The nodes that each row passes through in each tree.

        Parameters
        ----------
        $X

        Returns
        -------
        indicator : scipy.sparse.csr_matrix of shape (n_samples, n_nodes)
            Ones from each root down to the row's leaf. It is on the host, wherever `X` is.
        n_nodes_ptr : ndarray of shape (n_estimators_ + 1,)
            Tree i has the columns from ``n_nodes_ptr[i]`` to ``n_nodes_ptr[i + 1]``.
        """
        leaves, forest = self.apply(X), self.forest_
        ends = np.append(forest.roots, len(forest.feature))
        return sklearn_view.decision_paths(forest, leaves), ends

    def to_sklearn(self) -> Any:
        """This forest as scikit-learn's, for shap, treelite and the like.

        Returns
        -------
        forest : sklearn.ensemble.RandomForestClassifier or RandomForestRegressor
            Fitted, with the same trees. Like all of them, it rounds its input to float32.

        Raises
        ------
        ValueError
            If a tree splits on categories, has surrogates, or came from an OpenCV file.
        """
        from sklearn import ensemble, tree

        self._require_fitted()
        task = "Classifier" if self.forest_.n_classes else "Regressor"
        kinds = getattr(ensemble, f"RandomForest{task}"), getattr(tree, f"DecisionTree{task}")
        return sklearn_view.converted(self, *kinds)

    def check_loaded(self) -> None:
        super().check_loaded()
        if self.tree_keys_.shape != (self.forest_.n_trees,) or self.tree_keys_.dtype != np.uint64:
            raise ValueError("tree_keys_ does not hold one uint64 for each tree of forest_")

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> None:
        state.setdefault("category_penalty", 0.0)  # as their trees were grown
        super()._upgrade(state, version)

    def _balances_each_bag(self) -> bool:
        return False

    def _keep_oob_outputs(self, outputs: HostArray, truth: HostArray, scored: HostArray) -> None:
        raise NotImplementedError

    def _draw_count(self, n_rows: int, weights: Array | None) -> int | None:
        if not params.flag("bootstrap", self.bootstrap):
            if self.max_samples is not None:
                raise ValueError("max_samples needs bootstrap=True.")
            return None
        if self.max_samples is None:
            return n_rows
        if isinstance(self.max_samples, float | np.floating):
            total = n_rows if weights is None else float(to_host(weights).sum())
            count = params.real_number("max_samples", self.max_samples, 0) * total
            if count < 1 and (weights is not None or self.max_samples == 0):
                raise ValueError(
                    f"max_samples={self.max_samples} of a total weight of {total:g} is less than "
                    "one draw. Give max_samples as an integer."
                )
        else:
            count = params.whole_number("max_samples", self.max_samples, 1)
        limits.refuse_above(limits.MAX_ROWS, count, "draws for max_samples")
        return max(int(count), 1)

    def _plan(self, backend: Backend, X: Any) -> ForestPlan:
        keys = self._start_fit()
        self._learn_table(backend, X, None, None)
        return ForestPlan(
            keys, self._n_kept(), self._needs_out_of_bag(), self._encoding(), self.category_places_
        )

    def _grow_share(
        self, backend: Backend, plan: ForestPlan, numbers: range, arrays: Sequence[Any]
    ) -> ForestShare:
        model = copy.copy(self)
        bags = model._bags(backend, *arrays, all_classes=plan.classes)
        forest = Forest.join(list(model._grown(bags, plan.keys[numbers.start : numbers.stop])))
        checksum = bags.checksum() if numbers.start == plan.n_kept else 0
        return ForestShare(forest, checksum, vars(model).get("classes_"), model.columns_with_nan_)

    def _merge_shares(
        self,
        backend: Backend,
        plan: ForestPlan,
        shares: Iterable[ForestShare],
        arrays: Sequence[Any] | None = None,
    ) -> bool:
        grown = list(shares)
        bags = None if arrays is None else self._bags(backend, *arrays)
        if grown and grown[0].classes is not None:
            self._keep_classes(grown[0].classes)
        self._note_nan(column for share in grown for column in share.columns_with_nan)
        checksum = bags.checksum() if bags else grown[0].checksum if grown else self.bag_check_
        return self._keep_trees(plan.keys, [share.forest for share in grown], checksum, bags)

    def _start_fit(self) -> HostArray:
        """The keys of all trees, those that a warm start keeps among them."""
        params.flag("warm_start", self.warm_start)
        self._needs_out_of_bag()
        self._votes_are_hard()
        self._forget(*(name for name in vars(self) if name[:4] == "oob_" and name[-1] == "_"))
        earlier = vars(self).get("tree_keys_", np.empty(0, np.uint64))
        if self.n_estimators is None and self.oob_tol is not None:
            n_trees = max(_MAX_TREES_FOR_OOB_TOL, len(earlier))
        else:
            n_trees = params.whole_number("n_estimators", self.n_estimators, 1, limits.MAX_TREES)
        if n_trees < len(earlier):
            raise ValueError(
                f"n_estimators={n_trees} is below the {len(earlier)} trees that warm_start keeps."
            )
        if n_trees == len(earlier):
            warn("warm_start adds no trees until n_estimators is raised.")
        new = draws(params.seed(self.random_state), FOR_TREE, len(earlier), n_trees)
        return np.concatenate([earlier, new])

    def _n_kept(self) -> int:
        return len(vars(self).get("tree_keys_", ()))

    def _bags(self, backend: Backend, *arrays: Any, all_classes: HostArray | None = None) -> Bags:
        matrix, y, sample_weight = arrays
        matrix, n_rows = backend.kernel_input(matrix), len(matrix)
        given_weights = as_sample_weight(backend, sample_weight, n_rows)
        targets = self._targets(backend, y, n_rows, all_classes)
        weights = self._class_weighted(backend, targets.values, given_weights)
        codes = targets.values.astype(np.int32) if self._balances_each_bag() else None
        sampler = RowSampler(backend, n_rows, self._draw_count(n_rows, weights), weights, codes)
        growth = growth_limits(self, *matrix.shape, alone=False)
        return Bags(backend, matrix, targets, sampler, given_weights, growth)

    def _grown(
        self, bags: Bags, keys: HostArray, advance: Callable[[int], None] = lambda count: None
    ) -> Iterator[Forest]:
        """The trees for some keys: at once, or in batches if `oob_tol` may not want them all."""
        n_grown = 0
        source = self._binned(bags.backend, bags.matrix)
        while n_grown < len(keys):
            step = len(keys) if self.oob_tol is None else max(_FIRST_BATCH, n_grown // 2)
            batch = keys[n_grown : n_grown + step]
            part = self._grow_trees(source, bags.targets, bags.sampler, batch, bags.growth, advance)
            yield prune(part, self.ccp_alpha, self.max_leaf_nodes, bags.targets.criterion)
            n_grown += len(batch)

    def _keep_trees(
        self, keys: HostArray, new_parts: Iterable[Forest], checksum: int, bags: Bags | None
    ) -> bool:
        """Take trees until `oob_tol` is met, and say whether it was. Only out-of-bag results
        need the bags."""
        n_grown, n_needed, out_of_bag = self._n_kept(), None, None
        parts = [self.forest_] if n_grown else []
        self.bag_check_ = checksum if not n_grown or checksum == self.bag_check_ else 0
        if self._needs_out_of_bag():
            assert bags is not None
            if not self.bag_check_:
                raise ValueError(
                    "Out-of-bag results need the same rows, weights and max_samples in every fit "
                    "of a warm start."
                )
            out_of_bag = OutOfBag(bags, hard=self._votes_are_hard())
            if parts:
                out_of_bag.add(parts[0], keys[:n_grown], None)
        for part in new_parts:
            batch = keys[n_grown : n_grown + part.n_trees]
            if out_of_bag and (n_needed := out_of_bag.add(part, batch, self.oob_tol)):
                part = part.keeping(part.tree_of_nodes() < n_needed)
            parts.append(part)
            n_grown += part.n_trees
            if n_needed:
                break
        self.forest_, self.tree_keys_ = Forest.join(parts), keys[:n_grown]
        if self.n_estimators is None and n_needed is None:
            message = f"The out-of-bag error is still above oob_tol after {n_grown} trees."
            warn(message, ConvergenceWarning)
        if out_of_bag and bags:
            self._keep_diagnostics(out_of_bag, bags.targets)
        return n_needed is not None

    def _needs_out_of_bag(self) -> bool:
        if self.oob_tol is not None:
            params.real_number("oob_tol", self.oob_tol, 0)
        wants_score = callable(self.oob_score) or params.flag("oob_score", self.oob_score)
        wants_importance = params.flag("oob_importance", self.oob_importance)
        if not (wants_score or wants_importance or self.oob_tol is not None):
            return False
        if not self.bootstrap:
            raise ValueError("oob_score, oob_importance and oob_tol need bootstrap=True.")
        return True

    def _keep_diagnostics(self, out_of_bag: OutOfBag, targets: Targets) -> None:
        error = out_of_bag.error()
        self.oob_tree_counts_ = to_host(out_of_bag.tree_counts)
        n_never_out = np.count_nonzero(self.oob_tree_counts_ == 0)
        if n_never_out:
            outcome = "there is no score" if error is None else "they are left out of the score"
            warn(
                f"Every tree drew {n_never_out} of the rows, so they have no out-of-bag "
                f"prediction and {outcome}. More trees or a smaller max_samples would help.",
            )
        if error is None:
            return
        self.oob_error_ = error
        arrays = out_of_bag.outputs(), targets.values, out_of_bag.scored()
        self._keep_oob_outputs(*map(to_host, arrays))
        if self.oob_importance:
            self.oob_importances_ = out_of_bag.permutation_importances(
                self.forest_, self.tree_keys_, verbose=bool(self.verbose)
            )
