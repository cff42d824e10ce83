"""What every estimator that holds a Forest over a table's columns shares."""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain
from typing import Any

from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.sources import ReadPlan, RowSource
from gpuml.data.train_data import source_of
from gpuml.kernels.trees.forest import Forest
from gpuml.kernels.trees.grow import BinnedTable
from gpuml.kernels.trees.predict import NodeTable, find_leaves, node_table
from gpuml.models._base.estimator import Estimator
from gpuml.models.tree.binning import bin_table, binned_bytes
from gpuml.models.tree.categories import apply_places, choose_places, placed_matrix
from gpuml.models.tree.leaves import impurity_importances
from gpuml.runtime.backend import Array, Backend, HostArray, to_host
from gpuml.runtime.spill import spill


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
        return 1

    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches in each tree, as (rows, trees) node numbers."""

        def leaves(backend: Backend, rows: Array) -> Array:
            return find_leaves(backend, self._node_table(backend), rows)

        self._require_fitted()
        return self._map_rows(X, leaves, 4 * self.forest_.n_trees)

    def check_loaded(self) -> None:
        super().check_loaded()
        forest, columns = self.forest_, self.columns_
        if not (
            isinstance(forest, Forest)
            and (forest.n_features, forest.threshold.dtype.name) == (columns.count, columns.dtype)
            and all(
                places.shape == columns.categories[index].shape
                for index, places in self.category_places_.items()
            )
        ):
            raise ValueError("its trees do not fit its columns")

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

    def _whole_matrix(self, rows: ChunkedRows) -> Array:
        """Where kernels can read it: in the device's memory only if the budget has room."""
        chunks = map(rows.backend.kernel_input, rows.map(placed_matrix, self.category_places_))
        first = next(chunks)
        if len(first) == len(rows):
            return first
        whole = rows.source.uncopied(ReadPlan(rows.encoding))
        return spill(rows.backend, chain([first], chunks), len(rows), whole)

    def _encode(self, X: Any) -> Array:
        return apply_places(super()._encode(X), self.category_places_)

    def _node_table(self, backend: Backend) -> NodeTable:
        return self._cached(backend, "nodes", lambda: node_table(backend, self.forest_))
