"""What the estimators that hold a Forest over a table's columns share."""

import math
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.arguments import source_of
from gpuml.data.encoding.labels import decode_labels, encode_batch
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.sources import ReadPlan, RowSource
from gpuml.data.validation import as_target_columns
from gpuml.kernels.trees.forest import Forest
from gpuml.kernels.trees.grow import ENTROPY, GINI, SQUARED_ERROR, BinnedTable, Targets, grow_trees
from gpuml.kernels.trees.predict import (
    NodeTable,
    Votes,
    add_votes,
    find_leaves,
    finished_votes,
    node_table,
)
from gpuml.models._base import params
from gpuml.models._base.estimator import Estimator
from gpuml.models._base.supervised import Classifier, Regressor
from gpuml.models._base.weight_checks import finite_array
from gpuml.models.tree.absolute_error import ABSOLUTE_ERROR, grow_by_medians
from gpuml.models.tree.binning import (
    apply_places,
    bin_table,
    binned_bytes,
    choose_places,
    placed_matrix,
)
from gpuml.models.tree.glossary import GLOSSARY
from gpuml.models.tree.leaves import (
    impurity_importances,
    largest_classes,
    leaf_values,
    leaf_votes,
)
from gpuml.models.tree.tree_sum import TreeSum
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, namespace_of, requested_device, to_host
from gpuml.runtime.spill import spill

_CLASS_CRITERIA = {"gini": GINI, "entropy": ENTROPY, "log_loss": ENTROPY}
_REGRESSION_CRITERIA = {
    "squared_error": SQUARED_ERROR,
    "friedman_mse": SQUARED_ERROR,
    "absolute_error": ABSOLUTE_ERROR,
}
CRITERIA = _CLASS_CRITERIA | _REGRESSION_CRITERIA
_HOST_NAMES = "cpu", "auto"  # "auto" answers a lone row on the CPU.


class UnsupportedTreeError(ValueError, AttributeError):
    """As scikit-learn's NotFittedError, it lets `hasattr(model, "tree_")` say False."""


@documented(GLOSSARY)
class TreeModel(Estimator):
    _accepts_nan = True

    categorical_features: Any

    forest_: Forest
    category_places_: dict[int, HostArray]
    columns_with_nan_: list[int]
    """In the others, no split has learnt where a missing value goes."""

    @property
    def feature_importances_(self) -> HostArray:
        """Each column's share of the fall in impurity. They sum to 1, unless no tree splits."""
        self._require_fitted()
        return impurity_importances(self.forest_)

    @property
    def n_outputs_(self) -> int:
        self._require_fitted()
        return 1 if self.forest_.n_classes else self.forest_.n_outputs

    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches in each tree.

        Parameters
        ----------
        $X

        Returns
        -------
        leaves : ndarray of shape (n_samples, n_trees)
            Node numbers, counted breadth first from each tree's root.
        """

        def leaves(backend: Backend, rows: Array) -> Array:
            return find_leaves(backend, self._node_table(backend), rows)

        self._require_fitted()
        return self._map_rows(X, leaves, 4 * self.forest_.n_trees)

    def check_loaded(self) -> None:
        super().check_loaded()
        forest, columns = self.forest_, self.columns_
        if not isinstance(forest, Forest):
            raise ValueError("forest_ holds no trees")
        if (forest.n_features, forest.threshold.dtype.name) != (columns.count, columns.dtype):
            raise ValueError("forest_ does not fit the number and dtype of columns_")
        if forest.mean.ndim > 1 and not isinstance(self, VotingRegressor):
            raise ValueError("forest_ has several values in each leaf")
        for index, places in self.category_places_.items():
            if index not in columns.categories:
                raise ValueError("category_places_ names a column that has no categories")
            finite_array(places, columns.categories[index].shape, "category_places_")
        if not set(vars(self).get("columns_with_nan_", ())) <= set(range(columns.count)):
            raise ValueError("columns_with_nan_ names a column that does not exist")

    def _training_arrays(
        self, backend: Backend, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Array, Any, Any]:
        """The matrix to bin, with all responses and weights."""
        rows = self._learn_table(backend, X, y, sample_weight)()
        backend.require_memory(len(rows) * binned_bytes(rows.n_columns), "the binned rows")
        return self._whole_matrix(rows), *rows.responses()

    def _learn_table(
        self, backend: Backend, X: Any, y: Any, sample_weight: Any
    ) -> Callable[[], ChunkedRows]:
        """Learn the columns, unless a warm start has kept some. The rows are read on demand."""
        rows = cache(lambda: self._chunked(backend, source))
        if self.__sklearn_is_fitted__():
            source = source_of(X, y, sample_weight)
        else:
            source = self._learn_source(backend, X, y, sample_weight, self.categorical_features)
            self.category_places_ = choose_places(self.columns_, rows)
        return rows

    def _chunked(self, backend: Backend, source: RowSource) -> ChunkedRows:
        return ChunkedRows(backend, source, self._encoding(), binned_bytes(self.columns_.count))

    def _binned(self, backend: Backend, matrix: Array) -> BinnedTable:
        table = bin_table(backend, matrix, list(self.columns_.categories))
        self._note_nan(to_host(table.codes.has_missing).nonzero()[0].tolist())
        return table

    def _note_nan(self, columns: Iterable[int]) -> None:
        self.columns_with_nan_ = sorted({*vars(self).get("columns_with_nan_", []), *columns})

    def _whole_matrix(self, rows: ChunkedRows, matrices: Iterable[Array] | None = None) -> Array:
        """Where kernels can read it: in the device's memory only if the budget has room.
        `matrices` are those of the chunks, if not as `category_places_` would have them."""
        matrices = matrices or rows.map(placed_matrix, self.category_places_)
        chunks = map(rows.backend.kernel_input, matrices)
        first = next(chunks)
        if len(first) == len(rows):
            return first
        uncopied = rows.source.uncopied(ReadPlan(rows.encoding))
        return spill(rows.backend, chain([first], chunks), len(rows), uncopied)

    def _encode(self, X: Any) -> Array:
        return apply_places(super()._encode(X), self.category_places_)

    def _node_table(self, backend: Backend) -> NodeTable:
        return self._cached(backend, "nodes", lambda: node_table(backend, self.forest_))

    def _votes(self, backend: Backend) -> Votes:
        raise NotImplementedError

    def _tree_sum(self) -> TreeSum:
        raise NotImplementedError

    def _require_node_weights(self, purpose: str) -> None:
        if not self.forest_.n_rows[0]:
            raise UnsupportedTreeError(
                f"This model lacks the node weights for {purpose}: it came from an OpenCV file, "
                "which does not say how many rows reached each node. Fit it again with gpuml."
            )

    def _map_votes(
        self, X: Any, width: int, finish: Callable[[Backend, Array], Array], bytes_per_row: int
    ) -> Array:
        """`finish` of each row's summed votes, which it may overwrite."""

        def compute(backend: Backend, rows: Array) -> Array:
            table, votes = self._node_table(backend), self._votes(backend)
            return finished_votes(backend, table, votes, rows, width, partial(finish, backend))

        return self._map_walks(X, compute, bytes_per_row)

    def _map_walks(
        self, X: Any, compute: Callable[[Backend, Array], Array], bytes_per_row: int
    ) -> Array:
        """As `_map_rows`. A lone row needs neither threads nor a budget, and looking those up
        would take longer than its walks."""
        is_lone = type(X) is np.ndarray and X.shape[:1] == (1,) and "columns_" in self.__dict__
        if is_lone and self.columns_.is_encoded(X) and requested_device(self.device) in _HOST_NAMES:
            if not math.isfinite(np.vdot(X, X)):
                self._check_values(self.columns_, X)
            return compute(self._cached(None, "host", lambda: self._backend_for(X)), X)
        return self._map_rows(X, compute, bytes_per_row)


class VotingTrees(TreeModel):
    criterion: str

    def _votes_are_hard(self) -> bool:
        return False

    def _votes(self, backend: Backend) -> Votes:
        hard = self._votes_are_hard()
        return self._cached(
            backend, ("votes", hard), lambda: leaf_votes(backend, self.forest_, hard=hard)
        )

    def _tree_sum(self) -> TreeSum:
        forest = self.forest_
        leaves, outputs, values = leaf_values(forest, hard=self._votes_are_hard())
        base = np.zeros(forest.n_outputs)
        return TreeSum(forest, base, leaves, outputs, values / forest.n_trees, forest.weight)

    def _mean_votes(self, backend: Backend, rows: Array) -> Array:
        sums = backend.xp.zeros((len(rows), self.forest_.n_outputs))
        add_votes(backend, self._node_table(backend), self._votes(backend), rows, sums)
        sums /= float(self.forest_.n_trees)
        return sums

    def _targets(
        self, backend: Backend, y: Any, n_rows: int, all_classes: HostArray | None = None
    ) -> Targets:
        raise NotImplementedError

    def _grow_trees(self, source: BinnedTable, targets: Targets, *arguments: Any) -> Forest:
        grow = grow_by_medians if targets.criterion == ABSOLUTE_ERROR else grow_trees
        return grow(source, targets, *arguments)

    def _keep_classes(self, classes: HostArray) -> None:
        if not np.array_equal(classes, self.__dict__.setdefault("classes_", classes)):
            raise ValueError("warm_start needs y to have the same classes as in the first fit.")

    def _class_weighted(self, backend: Backend, codes: Array, weights: Array | None) -> Array:
        return weights


@documented(GLOSSARY)
class VotingClassifier(Classifier, VotingTrees):
    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def predict(self, X: Any) -> Array:
        """The class with the largest vote.

        Parameters
        ----------
        $X

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Of equal classes, the first in `classes_`.
        """

        def labels(backend: Backend, sums: Array) -> Array:
            sums /= float(n_trees)  # The rounding may make ties, as in `predict_proba`.
            return decode_labels(backend, self.classes_, sums.argmax(axis=1))

        def leaf_labels(backend: Backend, rows: Array) -> Array:
            codes = self._cached(
                backend, "classes", lambda: backend.asarray(largest_classes(self.forest_), np.intp)
            )
            leaves = find_leaves(backend, self._node_table(backend), rows)[:, 0]
            return decode_labels(backend, self.classes_, backend.xp.take(codes, leaves))

        self._require_fitted()
        n_trees, n_classes = self.forest_.n_trees, len(self.classes_)
        if n_trees == 1:
            return self._map_walks(X, leaf_labels, 32)
        return self._map_votes(X, n_classes, labels, 8 * n_classes + 16)

    def predict_proba(self, X: Any) -> Array:
        """The mean vote for each class.

        Parameters
        ----------
        $X

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        self._require_fitted()
        return self._map_walks(X, self._mean_votes, 8 * self.n_classes_)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`.

        Parameters
        ----------
        $X

        Returns
        -------
        logs : ndarray of shape (n_samples, n_classes)
            Minus infinity for a class with no votes.
        """
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return namespace_of(probabilities).log(probabilities)

    def check_loaded(self) -> None:
        super().check_loaded()
        if self.classes_.shape != (self.forest_.n_classes,) or not self.forest_.n_classes:
            raise ValueError("classes_ does not have one label for each class of forest_")

    def _targets(
        self, backend: Backend, y: Any, n_rows: int, all_classes: HostArray | None = None
    ) -> Targets:
        criterion = _CLASS_CRITERIA[params.choice("criterion", self.criterion, _CLASS_CRITERIA)]
        classes, codes = encode_batch(backend, y, n_rows, all_classes)
        self._keep_classes(classes)
        return Targets(codes.astype(np.uint16), len(classes), criterion)


@documented(GLOSSARY)
class VotingRegressor(Regressor, VotingTrees):
    def predict(self, X: Any) -> Array:
        """The mean of the trees' answers.

        Parameters
        ----------
        $X

        Returns
        -------
        values : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            As float64.
        """
        values = self._map_walks(X, self._mean_votes, 8 * (n_outputs := self.n_outputs_))
        return values if n_outputs > 1 else values[:, 0]

    def check_loaded(self) -> None:
        super().check_loaded()
        if self.forest_.n_classes:
            raise ValueError("forest_ holds classes, not numbers")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _targets(
        self, backend: Backend, y: Any, n_rows: int, all_classes: HostArray | None = None
    ) -> Targets:
        criterion = CRITERIA[params.choice("criterion", self.criterion, _REGRESSION_CRITERIA)]
        targets = Targets(as_responses(backend, y, n_rows), 0, criterion)
        if "forest_" in vars(self) and targets.n_responses != self.forest_.n_outputs:
            raise ValueError("warm_start needs y to have as many columns as in the first fit.")
        return targets


def as_responses(backend: Backend, y: Any, n_rows: int) -> Array:
    """Regression targets as `Targets` holds them."""
    columns = as_target_columns(backend, y, n_rows)
    limits.refuse_above(limits.MAX_CLASSES, columns.shape[1], "columns in y")
    return columns if columns.shape[1] > 1 else columns[:, 0]
