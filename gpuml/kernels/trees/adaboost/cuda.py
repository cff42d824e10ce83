"""The CUDA body. With trees that fit a heap, an attempt at a round is one graph, and the card
itself decides whether it counts. Other trees come from `grow_trees`."""

from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.graphs import Replay
from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.kernels.trees.adaboost import LOGIT, N_WEIGHT_BINS, Settings, own_means
from gpuml.kernels.trees.forest import LEAF, Forest
from gpuml.kernels.trees.grow import GINI, SQUARED_ERROR, BinnedTable, Limits, grow_trees
from gpuml.kernels.trees.grow.cuda_heap import Heap, fits_a_heap
from gpuml.kernels.trees.grow.cuda_nodes import defines_for
from gpuml.kernels.trees.leaf_sums.cuda import add_leaf_sums
from gpuml.kernels.trees.predict import find_leaves, node_table
from gpuml.runtime.backend import Array, HostArray, to_host

SOURCE = Path(__file__).with_name("adaboost.cu")
VARIANTS = [defines_for(criterion, False, False, True) for criterion in (GINI, SQUARED_ERROR)]
_THREADS, _STEP_WORDS = 256, 10  # as in the kernels
_MOST_ATTEMPTS = 128  # whose trees the card holds


class Rounds:
    def __init__(
        self,
        source: BinnedTable,
        labels: Array,
        weights: Array,
        limits: Limits,
        settings: Settings,
        keys: HostArray,
    ) -> None:
        self.source, self.backend, self.limits, self.keys = source, source.backend, limits, keys
        xp, n_rows, is_logit = source.backend.xp, len(labels), settings.variant == LOGIT
        self.n_cells, self.defines = source.values.size, VARIANTS[is_logit]
        self.rows = settings._asdict() | {
            "labels": labels,
            "given_weights": weights,
            "n_rows": n_rows,
            "odds": xp.empty(n_rows * is_logit),
            "weights": xp.empty(n_rows),
            "responses": xp.empty(n_rows),
            "units": xp.empty((1, n_rows), np.uint32),
            "largest": xp.zeros(1),
            "bin_sums": xp.zeros(N_WEIGHT_BINS, np.uint64),
            "pauses": xp.asarray(np.array([-1, 1], np.int64)),
        }
        self.targets = settings.targets(labels, self.rows["responses"])
        self.n_blocks = min(blocks_for(n_rows, _THREADS), 4 * multiprocessor_count(self.backend))
        self._launch("start_weights", self.n_blocks, rows=self.rows)
        self.grown: list[tuple[Forest, HostArray]] = []
        self.n_wanted = self.n_grown = self.n_attempts = 0
        """The attempts are those since the last trees were fetched."""

        self.heap = None
        if fits_a_heap(source, self.targets, limits):
            self.heap = heap = Heap(source, self.targets, limits, self.rows["units"])
            size = len(heap.values)
            self.leaves, self.steps = (
                xp.empty(n_rows, np.int32),
                xp.empty((size, _STEP_WORDS), np.int32),
            )
            self.tree = self._tree_fields(xp.empty(size, np.uint32), xp.empty(size), heap.values)
            self.attempts = xp.empty((min(len(keys), _MOST_ATTEMPTS), len(heap.buffer)), np.int64)
            self.replay = Replay(self.backend)

    def add_rounds(self, count: int) -> None:
        self.n_wanted += count
        self._catch_up()

    def trees(self) -> tuple[Forest, HostArray]:
        while self.n_attempts:
            self._fetch()
            self._catch_up()
        trees, scores = zip(*self.grown, strict=True)
        return Forest.join(trees), np.concatenate(scores)

    def _catch_up(self) -> None:
        """Make as many attempts as there are rounds to go, if all of them count."""
        while self.n_grown + self.n_attempts < self.n_wanted:
            if not self.heap:
                self._attempt_any_tree()
                continue
            self.replay.run(self._attempt_heap)
            self.attempts[self.n_attempts] = self.heap.buffer
            self.n_attempts += 1
            if self.n_attempts == len(self.attempts):
                self._fetch()
        if self.heap:
            self.replay.end_batch()

    def _fetch(self) -> None:
        assert self.heap
        forest, scores = self.heap.trees(self.backend.to_host(self.attempts[: self.n_attempts]))
        counts = ~np.isnan(scores)
        self.n_attempts = 0
        if counts.any():
            self._keep(forest if counts.all() else forest.keeping(counts), scores[counts])

    def _keep(self, forest: Forest, scores: HostArray) -> None:
        self.grown.append((forest, scores))
        self.n_grown += forest.n_trees

    def _attempt_heap(self) -> None:
        assert self.heap
        heap = self.heap
        self._trim()
        heap.grow()
        self._launch(
            "describe_heap",
            blocks_for(len(heap.values), _THREADS),
            problem=heap.problem,
            nodes=heap.level.fields(),
            entries=heap.entries,
            tree=self.tree,
            steps=self.steps,
        )
        given = {
            "thresholds": heap.level.nodes.threshold,
            "steps": self.steps,
            "leaves": self.leaves,
        }
        self._launch("walk_heap", 2 * self.n_blocks, problem=heap.problem, **given)
        self._update(self.tree, self.leaves)

    def _attempt_any_tree(self) -> None:
        backend, key = self.backend, self.keys[self.n_grown :][:1]
        self._trim()
        tree = grow_trees(self.source, self.targets, lambda _: self.rows["units"], key, self.limits)
        weights, means = map(
            backend.asarray, (tree.weight * (tree.feature == LEAF), own_means(tree))
        )
        fields = self._tree_fields(weights, means, backend.xp.empty(len(tree.feature)))
        self._update(fields, find_leaves(backend, node_table(backend, tree), self.source.values))
        if not np.isnan(scores := to_host(fields["scores"])).any():
            self._keep(tree, scores)

    def _tree_fields(self, own_weights: Array, means: Array, scores: Array) -> dict[str, Any]:
        xp, n_nodes = self.backend.xp, len(scores)
        return {
            "own_weights": own_weights,
            "own_means": means,
            "sums": xp.zeros((n_nodes, 2), np.uint64),
            "scores": scores,
            "factors": xp.empty((n_nodes, 2)),
            "n_nodes": n_nodes,
        }

    def _trim(self) -> None:
        self._launch("sum_weight_bins", self.n_blocks, rows=self.rows)
        self._launch("trim", self.n_blocks, rows=self.rows)

    def _update(self, tree: dict[str, Any], leaves: Array) -> None:
        weights, largest, responses = (
            self.rows[name] for name in ("weights", "largest", "responses")
        )
        add_leaf_sums(self.backend, weights, largest, responses, leaves, tree["sums"])
        self._launch("score_leaves", 1, rows=self.rows, tree=tree)
        self._launch("reweight", self.n_blocks, rows=self.rows, tree=tree, leaves=leaves)

    def _launch(self, name: str, n_blocks: int, **arguments: Any) -> None:
        Kernel(SOURCE, name, **self.defines).launch(self.backend, n_blocks, _THREADS, **arguments)
