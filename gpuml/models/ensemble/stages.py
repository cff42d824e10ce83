"""A boosted model's answers, at the end and after each round."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from gpuml.data.arguments import in_memory_samples, source_of
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.validation import as_table
from gpuml.kernels.trees.forest import LEAF
from gpuml.kernels.trees.predict import Votes, add_votes
from gpuml.models.tree.tree_model import TreeModel
from gpuml.models.tree.tree_sum import TreeSum
from gpuml.runtime.backend import Array, Backend, HostArray, deliver

Finish: TypeAlias = Callable[..., Array]
"""The answers, from the backend, the leaves' sums, which it may overwrite, and `n_rounds`."""
_BYTES_PER_SCORE = 48


class BoostedTrees(TreeModel):
    """Each round has a tree for each of `_width` scores."""

    @property
    def _width(self) -> int:
        raise NotImplementedError

    @property
    def _n_rounds(self) -> int:
        return self.forest_.n_trees // self._width

    def _by_round(self, by_tree: Array) -> Array:
        """A view of the shape (rounds, width)."""
        raise NotImplementedError

    def _leaf_values(self) -> HostArray:
        """By node"""
        raise NotImplementedError

    def _tree_sum(self) -> TreeSum:
        forest, outputs = self.forest_, np.empty(self.forest_.n_trees, np.int64)
        self._by_round(outputs)[:] = np.arange(self._width)
        leaves = np.flatnonzero(forest.feature == LEAF)
        entries = leaves, outputs[forest.tree_of_nodes()[leaves]], self._leaf_values()[leaves]
        return TreeSum(forest, np.zeros(self._width), *entries, forest.n_rows)

    def _votes(self, backend: Backend) -> Votes:
        def build() -> Votes:
            if self._width == 1:
                return Votes.dense(backend, self._leaf_values())
            leaves = self._tree_sum()
            return Votes.sparse(
                backend, leaves.values, self.forest_.feature == LEAF, leaves.outputs
            )

        return self._cached(backend, "votes", build)

    def _map_scores(self, X: Any, finish: Finish) -> Array:
        self._require_fitted()
        last = partial(finish, n_rounds=self._n_rounds)
        return self._map_votes(X, self._width, last, _BYTES_PER_SCORE * self._width)

    def _stages(self, X: Any, finish: Finish) -> Iterator[Array]:
        backend, like = self._backend_for(X), in_memory_samples(X)
        with backend.activate():
            if like is not None and len(as_table(like)) == 0:
                rows = backend.kernel_input(self._encode(like))
            else:
                work_bytes = _BYTES_PER_SCORE * self._width
                chunked = ChunkedRows(backend, source_of(X), self._encoding(), work_bytes)
                rows = self._whole_matrix(chunked)
        n_rounds = range(1, self._n_rounds + 1)
        staged = self._staged_sums(backend, rows, n_rounds)
        for count in n_rounds:
            with backend.activate():  # not across the yield, where the caller's code runs
                stage = deliver(finish(backend, next(staged), count), like)
            yield stage

    def _staged_sums(self, backend: Backend, rows: Array, stages: Iterable[int]) -> Iterator[Array]:
        """The sums of the leaves after each of these rising numbers of rounds."""
        table, votes = self._node_table(backend), self._votes(backend)
        sums, rows = backend.xp.zeros((len(rows), self._width)), backend.kernel_input(rows)
        for start, stop in pairwise([0, *stages]):
            roots = backend.contiguous(self._by_round(table.roots)[start:stop]).ravel()
            add_votes(backend, table._replace(roots=roots), votes, rows, sums)
            yield sums.copy()
