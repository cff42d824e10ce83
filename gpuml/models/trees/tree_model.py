"""What every estimator that holds a Forest over a table's columns shares."""

import math
from itertools import chain
from typing import Any

from gpuml.backend import Array, Backend, HostArray, namespace_of, to_host
from gpuml.data.chunks import Chunk
from gpuml.data.rows import ChunkedRows
from gpuml.data.sources import Reading
from gpuml.data.train_data import source_of
from gpuml.kernels.aside import set_aside
from gpuml.kernels.forest import Forest
from gpuml.kernels.traverse import NodeTable, Votes, add_votes, find_leaves, node_table
from gpuml.models.base import Estimator
from gpuml.models.trees.binning import binned_bytes
from gpuml.models.trees.categories import apply_places, choose_places, placed_matrix
from gpuml.models.trees.leaves import impurity_importances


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

    def _learn_rows(self, backend: Backend, X: Any, y: Any, sample_weight: Any) -> ChunkedRows:
        """The training rows. Their columns are learnt, unless a warm start has kept some."""
        is_new = not self.__sklearn_is_fitted__()
        if is_new:
            source = self._learn_source(backend, X, y, sample_weight, self.categorical_features)
        else:
            source = source_of(X, y, sample_weight)
        rows = ChunkedRows(backend, source, self._encoding(), binned_bytes(self.columns_.count))
        if is_new:
            self.category_places_ = choose_places(rows)
        earlier = vars(self).get("columns_with_nan_", [])
        self.columns_with_nan_ = sorted(set(earlier).union(*rows.map(_columns_with_nan)))
        return rows

    def _training_arrays(
        self, backend: Backend, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Array, Any, Any]:
        """The matrix to bin, with all responses and weights."""
        rows = self._learn_rows(backend, X, y, sample_weight)
        backend.require_memory(len(rows) * binned_bytes(rows.n_columns), "the binned rows")
        return self._whole_matrix(rows), *rows.responses()

    def _whole_matrix(self, rows: ChunkedRows) -> Array:
        """Where kernels can read it: in the device's memory only if the budget has room."""
        chunks = map(rows.backend.kernel_input, rows.map(placed_matrix, self.category_places_))
        first = next(chunks)
        if len(first) == len(rows):
            return first
        whole = rows.source.uncopied(Reading(rows.encoding))
        return set_aside(rows.backend, chain([first], chunks), len(rows), whole)

    def _encode(self, X: Any) -> Array:
        return apply_places(super()._encode(X), self.category_places_)

    def _node_table(self, backend: Backend) -> NodeTable:
        return self._cached(backend, "nodes", lambda: node_table(backend, self.forest_))

    def _sum_votes(self, backend: Backend, rows: Array, votes: Votes, width: int) -> Array:
        sums = backend.xp.zeros((len(rows), width))
        add_votes(backend, self._node_table(backend), votes, rows, sums)
        return sums


def _columns_with_nan(backend: Backend, chunk: Chunk) -> list[int]:
    matrix = chunk.matrix
    if not math.isnan(float(matrix.min())):  # far quicker than a reduction by column
        return []
    has_nan = to_host(namespace_of(matrix).isnan(matrix).any(axis=0))
    return [column for column, found in enumerate(has_nan) if found]
