"""The CUDA body: batches of trees, a level at a time, with one read-back per level. Nodes of few
rows are set aside, and their subtrees finished at the end."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.kernels._cuda.pacing import items_per_launch, paced
from gpuml.kernels.trees.forest import Forest
from gpuml.kernels.trees.grow import (
    ENTROPY,
    GINI,
    MAX_GROUPS,
    SQUARED_ERROR,
    BinnedTable,
    Limits,
    Probes,
    Targets,
    cuda_large_nodes,
    cuda_probes,
    cuda_subtrees,
)
from gpuml.kernels.trees.grow.cuda_large_nodes import Launch, Parents
from gpuml.kernels.trees.grow.cuda_nodes import CHOICE_WORDS, Level, as_forest, defines_for
from gpuml.kernels.trees.grow.nodes import (
    Nodes,
    can_share_candidates,
    node_histogram_size,
    surrogate_words,
)
from gpuml.runtime.backend import Array, HostArray, to_host


class BlockShape(NamedTuple):
    max_rows: int
    threads: int
    cell_bytes: int
    """Room for histograms. Less room lets more blocks share a multiprocessor."""


SOURCE = Path(__file__).with_name("grow.cu")
VARIANTS = [
    defines_for(criterion, *extras, in_shared)
    for criterion in (GINI, ENTROPY, SQUARED_ERROR)
    for extras in ((False, False), (True, False), (True, True))
    for in_shared in (True, False)
    if in_shared or criterion != SQUARED_ERROR
] + [defines_for(ENTROPY, False, False, in_shared, probes=True) for in_shared in (True, False)]
VARIANTS += [
    defines_for(SQUARED_ERROR, *extras, several_responses=True)
    for extras in ((False, False, True), (True, True, False))
]

SHARED_CELL_BYTES = 40 * 1024  # The kernel's own arrays take the rest of the default 48 KB.
_BLOCK_SHAPES = (
    BlockShape(256, 32, 9 * 1024),
    BlockShape(8192, 128, 36 * 1024),
    BlockShape(2**30, 512, SHARED_CELL_BYTES),
)
_SPLIT, _SEARCH, _SPLIT_BY_BEST = range(3)
_MAX_SLOTS, _SHARED_FEATURES = 8, 256  # as in the kernel
_THREADS_PER_MULTIPROCESSOR = 4096  # several times what is resident, to even out the load
_ROWS_WORTH_A_BLOCK = 2048
_STEP_COST = 4  # of a histogram update or a scored cell, in float64 multiply-adds
_BYTES_PER_ROW, _BYTES_PER_PENDING_ROW, _BYTES_PER_NODE, _BYTES_PER_SUBSET = 21, 8, 160, 64
_MOST_TERMS = 2**18  # in the table of n log n


def grow_trees(
    source: BinnedTable,
    targets: Targets,
    weights: Callable[[HostArray], Array],
    tree_keys: HostArray,
    limits: Limits,
    on_trees_done: Callable[[int], None],
) -> list[Forest]:
    n_rows = source.n_rows
    max_nodes = 2 * min(n_rows // limits.min_samples_leaf + 1, 2 ** min(limits.max_depth, 31))
    node_bytes = _BYTES_PER_NODE + _BYTES_PER_SUBSET * source.has_categories
    node_bytes += 24 * max(targets.n_responses - 1, 0)
    node_bytes += 16 * limits.n_surrogates * surrogate_words(source)
    row_bytes = _BYTES_PER_ROW + _BYTES_PER_PENDING_ROW * (
        node_histogram_size(source, targets, limits) > 0
    )
    fitting = source.backend.memory_budget() // (n_rows * row_bytes + max_nodes * node_bytes)
    batch_size = max(1, min(fitting, 2**30 // max_nodes))
    n_batches = blocks_for(len(tree_keys), batch_size)
    parts = []
    for keys in np.array_split(tree_keys, n_batches):
        parts.append(Batch(source, targets, limits, len(keys), max_nodes).grow(keys, weights))
        on_trees_done(len(keys))
    return parts


class Batch:
    """Trees that grow together: their rows, and the sizes of a block's scratch space."""

    def __init__(
        self, source: BinnedTable, targets: Targets, limits: Limits, n_trees: int, max_levels: int
    ) -> None:
        self.source, self.targets, self.limits = source, targets, limits
        self.backend, xp = source.backend, source.backend.xp
        self.n_rows, self.n_columns = source.n_rows, source.values.shape[1]
        self.samples = xp.empty((2, n_trees * self.n_rows), np.int64)
        self.local_codes = xp.empty(n_trees * self.n_rows, np.uint8)
        self.root_rows, tree_weights = xp.zeros((2, n_trees), np.int32)
        self.subtree_roots: list[Array] = []
        self.n_multiprocessors = multiprocessor_count(self.backend)
        self.scratch_budget = self.backend.memory_budget() // 8

        n_sums, has_surrogates = targets.n_sums, limits.n_surrogates > 0
        plane = source.n_bins + 1 + MAX_GROUPS * source.has_categories
        self.cells_per_slot = plane * (n_sums + (limits.min_samples_leaf > 1 or has_surrogates))
        self.cells_for_totals = 4 * (n_sums + 1)
        self.cell = defines_for(targets.criterion, False, False, False)["CELL"]
        min_bytes = (self.cells_per_slot + self.cells_for_totals) * self.cell.itemsize
        self.in_shared = min_bytes <= SHARED_CELL_BYTES
        extras = source.has_categories, has_surrogates, self.in_shared, bool(source.probes)
        self.defines = defines_for(targets.criterion, *extras, targets.n_responses > 1)
        self.root_shape = next(shape for shape in _BLOCK_SHAPES if self.n_rows <= shape.max_rows)
        self.n_tried = self.n_columns if has_surrogates else limits.n_candidates

        unused = ((0, 0, 0), "u2"), (0, "i4"), (0, "f4"), (0, "u1")
        probes = source.probes or Probes(*(xp.empty(*layout) for layout in unused))
        height, width = probes.images.shape[1:]
        row_bits = self.n_rows.bit_length()
        row_bits = row_bits if targets.n_classes << row_bits <= 2**32 else 32
        terms = self._entropy_terms()
        self.problem = {
            "by_row": source.codes.by_row,
            "by_column": source.codes.by_column,
            "mixed": source.codes.mixed,
            "traits": source.traits,
            "values": source.values.reshape(-1).view(np.uint8),
            "edges": source.edges,
            "targets": targets.values,
            "tree_weights": tree_weights.view(np.uint32),
            "n_rows": self.n_rows,
            "n_columns": self.n_columns,
            "n_bins": source.n_bins,
            "n_classes": targets.n_classes,
            "n_responses": targets.n_responses,
            "surrogate_words": surrogate_words(source),
            "n_cells": 0,
            "plane": plane,
            "row_bits": row_bits,
            "row_mask": 2**row_bits - 1,
            "entropy_terms": terms,
            "n_terms": len(terms),
            "max_levels": max_levels,
            "bound": targets.bound,
            "is_double": source.values.itemsize == 8,
            "limits": limits._asdict(),
            "probes": probes._asdict() | {"height": height, "width": width},
        }

    def grow(self, tree_keys: HostArray, weights: Callable[[HostArray], Array]) -> Forest:
        xp, n_trees = self.backend.xp, len(tree_keys)
        level = Level.empty(self.source, self.targets, self.limits, n_trees, n_rows=self.root_rows)
        self.listing(weights(tree_keys), level.nodes)()
        lists = {self.root_shape: xp.arange(n_trees, dtype=np.int32)}
        keys, levels = self.backend.contiguous(tree_keys), []
        for depth in count():
            for shape, listed in lists.items():
                for own in paced(
                    self.backend, len(listed), self._nodes_per_launch(shape, len(listed))
                ):
                    self._split_nodes(shape, listed[own], level, keys, depth)
            levels.append(level)
            if depth == self.limits.max_depth:
                break
            level, keys, lists = self._open_children(level, keys, depth + 1)
            if not lists:
                break
        levels += cuda_subtrees.grow(
            self.source, self.targets, self.limits, self.problem, self.samples, self.subtree_roots
        )
        keys_per_tree = self.problem["max_levels"] * self.n_rows
        return as_forest(self.source, self.targets, levels, n_trees, keys_per_tree, self.samples[0])

    def _entropy_terms(self) -> Array:
        """Most nodes are light, and a look-up spares them a logarithm per class and cut."""
        size = min(2 * self.n_rows, _MOST_TERMS) * (self.targets.criterion == ENTROPY)
        size = self.n_rows + 1 if self.source.probes else size
        terms = self.backend.xp.empty(size, np.int64)
        Kernel(SOURCE, "tabulate_entropy", **self.defines).launch(
            self.backend, blocks_for(size, 256), 256, n_terms=size, terms=terms
        )
        return terms

    def listing(self, weights: Array, roots: Nodes) -> Launch:
        """Lists the roots' samples. Their counts of rows, and the trees' weights, must be zero."""
        n_trees = len(weights)
        n_shares = blocks_for(4 * self.n_multiprocessors, n_trees)
        return partial(
            Kernel(SOURCE, "init_roots", **self.defines).launch,
            self.backend,
            (n_trees, min(n_shares, blocks_for(self.n_rows, _ROWS_WORTH_A_BLOCK))),
            min(self.root_shape.threads, self.defines["MAX_THREADS"]),
            problem=self.problem,
            weights=weights,
            samples=self.samples[0],
            starts=roots.start,
            root_rows=roots.n_rows,
            tree_weights=self.problem["tree_weights"],
        )

    def _nodes_per_launch(self, shape: BlockShape, n_nodes: int) -> int:
        n_cuts, n_sums = self.source.n_bins, self.targets.n_sums
        if self.source.has_categories and self.targets.n_classes > 2:
            n_cuts += 2**self.limits.max_categories
        n_rows = min(shape.max_rows, self.samples.shape[1] // n_nodes)
        cost = (
            _STEP_COST
            * self.n_tried
            * (n_rows * max(self.targets.n_responses, 1) + n_cuts * n_sums)
        )
        return max(items_per_launch(cost, np.float64), 2 * self.n_multiprocessors)

    def _split_nodes(
        self, shape: BlockShape, listed: Array, level: Level, keys: Array, depth: int
    ) -> None:
        # Blocks share nodes that are large, and too few to fill a card with a block each.
        are_shared = shape == _BLOCK_SHAPES[-1] and len(listed) < 2 * self.n_multiprocessors
        are_shared &= node_histogram_size(self.source, self.targets, self.limits) > 0
        stats = self.stats_for(len(listed) * are_shared, depth)
        for launch in self.splitting(shape, self.frontier(listed, keys, depth), level, stats):
            launch()

    def frontier(self, listed: Array, keys: Array, depth: int) -> dict[str, Any]:
        return {
            "listed": listed,
            "n_listed": len(listed),
            "depth": depth,
            "keys": keys,
            "own_samples": self.samples[depth % 2],
            "other_samples": self.samples[1 - depth % 2],
            "entries": self.samples[0],
            "local_codes": self.local_codes,
            "is_heap": False,
        }

    @cached_property
    def _pending(self) -> Array:
        return self.backend.xp.empty_like(self.samples[0])

    def stats_for(self, n_nodes: int, depth: int) -> dict[str, Any]:
        """Room for the sums of nodes that blocks share. Leaves need no histograms."""
        n_columns = self.n_columns * (n_nodes > 0 and depth < self.limits.max_depth)
        pending = self._pending if n_columns else self.samples[0]
        return cuda_large_nodes.empty_stats(self.source, self.cell, n_nodes, n_columns, pending)

    def splitting(
        self,
        shape: BlockShape,
        frontier: dict[str, Any],
        level: Level,
        stats: dict[str, Any],
        parents: Parents | None = None,
    ) -> list[Launch]:
        """Splits each of the frontier's nodes, or makes it a leaf."""
        xp, n_listed = self.backend.xp, frontier["n_listed"]
        # Nodes that lack some classes fit more slots into the same room.
        room = shape.cell_bytes // self.cell.itemsize - self.cells_for_totals
        useful = self.cells_per_slot * (1 if self.source.probes else min(self.n_tried, _MAX_SLOTS))
        n_cells = max(min(room, useful), self.cells_per_slot)
        all_cells = n_cells + self.cells_for_totals
        global_cells = 0 if self.in_shared else all_cells
        global_features = self.n_columns if self.n_columns > _SHARED_FEATURES else 0
        global_bytes = global_cells * self.cell.itemsize + 4 * global_features
        max_blocks = min(
            self.n_multiprocessors * _THREADS_PER_MULTIPROCESSOR // shape.threads,
            max(1, self.scratch_budget // max(global_bytes, 1)),
        )
        n_nodes, n_shares, is_routed = min(n_listed, max_blocks), 1, stats["n_columns"] > 0
        may_split = frontier["depth"] < self.limits.max_depth
        may_share = can_share_candidates(self.source, self.limits) or is_routed
        if may_share and may_split and not self.source.probes:
            n_shares = min(max_blocks // n_nodes, blocks_for(self.n_columns, _MAX_SLOTS))
        has_search = is_routed or n_shares > 1
        choices = xp.empty((n_listed * has_search, n_shares, CHOICE_WORDS), np.int64)
        shares = {"choices": choices, "count": n_shares}
        given = {
            "problem": self.problem | {"n_cells": n_cells},
            "nodes": level.fields(),
            "frontier": frontier,
            "all_stats": stats,
        }
        scratch = {
            "global_cells": xp.empty(n_nodes * n_shares * global_cells, self.cell),
            "global_features": xp.empty(n_nodes * n_shares * global_features, np.uint32),
        }

        def launch(action: int, blocks_per_node: int) -> Launch:
            return partial(
                Kernel(SOURCE, "split_nodes", **self.defines).launch,
                self.backend,
                (n_nodes, blocks_per_node),
                min(shape.threads, self.defines["MAX_THREADS"]),
                all_cells * self.cell.itemsize * self.in_shared,
                **given | scratch,
                shares=shares,
                action=action,
            )

        if self.source.probes and may_split:
            are_large = shape == _BLOCK_SHAPES[-1]
            search, shares = cuda_probes.searching(self.source, given, are_large=are_large)
            return [search, launch(_SPLIT_BY_BEST, 1)]
        steps = [launch(_SEARCH, n_shares), launch(_SPLIT_BY_BEST, 1)]
        steps = steps if has_search else [launch(_SPLIT, 1)]
        if not stats["is_summed"]:
            return steps
        summing, routing = cuda_large_nodes.launches(
            self.source, self.targets, given, shares, parents
        )
        return [*summing, steps[0], routing, steps[1]] if is_routed else summing + steps

    def _open_children(
        self, parents: Level, keys: Array, depth: int
    ) -> tuple[Level, Array, dict[BlockShape, Array]]:
        xp, room = self.backend.xp, 2 * len(keys)
        starts, row_counts = xp.empty(room, np.int64), xp.empty(room, np.int32)
        child_keys, lists = xp.empty(room, np.uint64), xp.empty((3, room), np.int32)
        roots, counts = xp.empty((room, cuda_subtrees.ROOT_WORDS), np.int64), xp.zeros(5, np.uint32)
        Kernel(SOURCE, "open_children", **self.defines).launch(
            self.backend,
            blocks_for(room, 256),
            256,
            n_parents=len(keys),
            left_counts=parents.nodes.left_child,
            starts=parents.nodes.start,
            row_counts=parents.nodes.n_rows,
            keys=keys,
            child_depth=depth,
            subtree_rows=cuda_subtrees.most_rows(self.source, self.targets, self.limits),
            small_rows=_BLOCK_SHAPES[0].max_rows,
            medium_rows=_BLOCK_SHAPES[1].max_rows,
            child_starts=starts,
            child_row_counts=row_counts,
            child_keys=child_keys,
            lists=lists,
            subtree_roots=roots,
            counts=counts,
        )
        *sizes, total, n_subtrees = to_host(counts).tolist()
        if n_subtrees:
            self.subtree_roots.append(roots[:n_subtrees])
        known = {"start": starts[:total], "n_rows": row_counts[:total]}
        children = Level.empty(self.source, self.targets, self.limits, total, **known)
        by_shape = {_BLOCK_SHAPES[i]: lists[i, :size] for i, size in enumerate(sizes) if size}
        return children, child_keys[:total], by_shape
