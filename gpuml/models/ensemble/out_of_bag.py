"""Scoring a forest on the rows that each of its trees did not draw."""

from typing import NamedTuple

import numpy as np

from gpuml.data.streaming.chunks import row_chunks
from gpuml.kernels.trees.forest import Forest
from gpuml.kernels.trees.grow import Limits, Targets
from gpuml.kernels.trees.hashing import FOR_SHUFFLE, draws
from gpuml.kernels.trees.predict import NodeTable, add_votes, node_table, permutation_losses
from gpuml.models._base.progress import progress_bar
from gpuml.models.tree.leaves import largest_classes, leaf_votes, normalised
from gpuml.models.tree.sampling import RowSampler
from gpuml.runtime.backend import Array, Backend, HostArray

_PROGRESS_STEPS = 20
_TREES_BEFORE_STOPPING = 10  # By then 99% of the rows have been out of some bag.


class Bags(NamedTuple):
    """What the trees draw from, and how far they grow."""

    backend: Backend
    matrix: Array
    targets: Targets
    sampler: RowSampler
    weights: Array | None
    growth: Limits

    def checksum(self) -> int:
        values = self.targets.values
        if values.ndim > 1:
            odd = self.backend.xp.arange(1, 2 * values.shape[1], 2)
            values = (values.view(np.int64) * odd).sum(axis=1)
        return self.sampler.checksum(values)


class OutOfBag:
    """Running out-of-bag sums. Add the trees in order."""

    def __init__(self, bags: Bags, *, hard: bool) -> None:
        backend, X, targets, sampler, weights, _ = bags
        xp = backend.xp
        self._backend, self._X, self._targets, self._sampler = backend, X, targets, sampler
        self._hard, self._n_trees = hard, 0
        self._has_weight = xp.ones(len(X), bool) if weights is None else weights > 0
        self.sums = xp.zeros((len(X), targets.n_classes or targets.n_responses))
        self.tree_counts = xp.zeros(len(X), np.int64)

    def add(self, forest: Forest, tree_keys: HostArray, tolerance: float | None) -> int | None:
        """Add trees until the error is within `tolerance`. If it gets there, say how many."""
        table = node_table(self._backend, forest)
        votes = leaf_votes(self._backend, forest, hard=self._hard)
        batches = self._batches(forest.n_trees)
        if tolerance is not None:
            batches = [slice(tree, tree + 1) for tree in range(forest.n_trees)]
        for trees in batches:
            counts = self._sampler.draw_counts(tree_keys[trees])
            add_votes(self._backend, _only(table, trees), votes, self._X, self.sums, counts)
            self.tree_counts += (counts == 0).sum(axis=0)
            self._n_trees += len(counts)
            may_stop = tolerance is not None and self._n_trees >= _TREES_BEFORE_STOPPING
            if may_stop and (error := self.error()) is not None and error <= (tolerance or 0):
                return int(trees.stop)
        return None

    def outputs(self) -> Array:
        """Each row's mean vote; zeros for a row that every tree drew."""
        return self.sums / self._backend.xp.maximum(self.tree_counts, 1)[:, None]

    def scored(self) -> Array:
        """A mask of the rows that count: those with weight that some tree left out."""
        return self._has_weight & (self.tree_counts > 0)

    def error(self) -> float | None:
        """The share of rows that are wrong, or their mean squared error; None with no rows."""
        scored = self.scored()
        n_scored = int(scored.sum())
        if n_scored == 0:
            return None
        if self._targets.n_classes:
            is_wrong = self.sums.argmax(axis=1) != self._targets.values
            return int((is_wrong & scored).sum()) / n_scored
        # Summed in fixed point, so that every device stops at the same tree.
        squares = (
            (self.outputs() - self._targets.values.reshape(self.sums.shape)) * scored[:, None]
        ) ** 2
        n_cells = n_scored * int(squares.shape[1])
        largest, n_units = float(squares.max()) or 1.0, 2.0 ** (62 - n_cells.bit_length())
        total = int((squares / largest * n_units).astype(np.int64).sum())
        return total / n_units / n_cells * largest

    def permutation_importances(
        self, forest: Forest, tree_keys: HostArray, *, verbose: bool
    ) -> HostArray:
        """Breiman's measure: how much a tree's loss on its out-of-bag rows grows when one
        column is shuffled among them, averaged over the trees."""
        backend, truth = self._backend, self._targets.values.astype(np.float64)
        answers = largest_classes(forest).astype(np.float64) if forest.n_classes else forest.mean
        truth, answers = (
            truth.reshape(len(truth), -1),
            backend.asarray(answers.reshape(len(answers), -1)),
        )
        if not forest.n_classes:  # No error may exceed 1.
            low = truth.min(axis=0)
            extent = float((truth.max(axis=0) - low).max()) or 1.0
            truth, answers = (truth - low) / extent, (answers - low) / extent
        table = node_table(backend, forest)
        by_response = list(zip(*map(backend.contiguous, (answers.T, truth.T)), strict=True))
        # Files are often sorted by class, so rows must not take their neighbours' values.
        shuffled = backend.asarray(np.argsort(draws(0, FOR_SHUFFLE, 0, len(truth))), np.int32)
        shuffled = shuffled[self._has_weight[shuffled]]
        growth = []
        with progress_bar(forest.n_trees, "tree", shown=verbose, title="Importances") as advance:
            for trees in self._batches(forest.n_trees, _PROGRESS_STEPS if verbose else 1):
                counts = self._sampler.draw_counts(tree_keys[trees])
                rows = [shuffled[counts[tree][shuffled] == 0] for tree in range(len(counts))]
                own, keys = _only(table, trees), tree_keys[trees]
                losses = sum(
                    permutation_losses(backend, own, own_answers, self._X, own_truth, rows, keys)
                    for own_answers, own_truth in by_response
                )
                growth.append(losses / np.maximum([len(listed) for listed in rows], 1)[:, None])
                advance(len(rows))
        return normalised(np.concatenate(growth).sum(axis=0))

    def _batches(self, n_trees: int, n_steps: int = 1) -> list[slice]:
        """About `n_steps` or more, as long as each has a tree for every thread."""
        size = next(iter(row_chunks(self._backend, n_trees, bytes_per_row=32 * len(self._X)))).stop
        size = min(size, max(n_trees // n_steps, self._backend.n_threads))
        return [slice(first, min(first + size, n_trees)) for first in range(0, n_trees, size)]


def _only(table: NodeTable, trees: slice) -> NodeTable:
    return table._replace(roots=table.roots[trees])
