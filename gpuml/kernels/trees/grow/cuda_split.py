"""Launching the split of some nodes of one level."""

from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.kernels.trees.grow import (
    MAX_GROUPS,
    BinnedTable,
    Limits,
    Probes,
    Targets,
)
from gpuml.kernels.trees.grow.cuda_node_histograms import Wholes
from gpuml.kernels.trees.grow.cuda_variants import (
    MAX_SLOTS,
    SHARED_CELL_BYTES,
    SOURCE,
    BlockShape,
    defines_for,
)
from gpuml.kernels.trees.grow.nodes import (
    Nodes,
    can_share_candidates,
    surrogate_words,
)
from gpuml.runtime.backend import Array

_SPLIT, _SEARCH, _SPLIT_BY_BEST, _ROUTE, _SPLIT_ROUTED = range(5)
_SHARED_FEATURES = 256
_THREADS_PER_MULTIPROCESSOR = 4096  # several times what is resident, to even out the load


class Splitter:
    """Holds the rows of a batch of trees, and the sizes of a block's scratch space."""

    def __init__(self, source: BinnedTable, targets: Targets, limits: Limits, n_trees: int) -> None:
        self.source, self.targets, self.limits = source, targets, limits
        self.backend, xp = source.backend, source.backend.xp
        self.n_rows = source.n_rows
        self.items = xp.empty((2, n_trees * self.n_rows), np.int64)
        self.zoom_codes = xp.empty(n_trees * self.n_rows, np.uint8)
        self.root_rows, tree_weights = xp.zeros((2, n_trees), np.int32)
        self.tree_weights = tree_weights.view(np.uint32)

        n_sums, has_surrogates = max(targets.n_classes, 2), limits.n_surrogates > 0
        self.plane = source.n_bins + 1 + MAX_GROUPS * source.has_categories
        self.cells_per_slot = self.plane * (n_sums + (limits.min_rows_leaf > 1 or has_surrogates))
        self.cells_for_totals = 4 * (n_sums + 1)
        self.cell = defines_for(targets.criterion, False, False, False)["CELL"]
        least_bytes = (self.cells_per_slot + self.cells_for_totals) * self.cell.itemsize
        self.cells_in_shared = least_bytes <= SHARED_CELL_BYTES
        self.defines = defines_for(
            targets.criterion,
            source.has_categories,
            has_surrogates,
            self.cells_in_shared,
            bool(source.probes),
        )
        self.scratch_budget = self.backend.memory_budget() // 8
        self.wholes = Wholes(source, targets, limits, self.defines, self.tree_weights)

    def split_nodes(
        self,
        shape: BlockShape,
        listed: Array,
        nodes: Nodes,
        keys: Array,
        depth: int,
    ) -> None:
        source, limits, xp = self.source, self.limits, self.backend.xp
        n_columns, may_split = source.values.shape[1], depth < limits.max_depth
        wholes = self.wholes.of(shape, listed, nodes, self.items[depth % 2], may_split=may_split)
        is_routed = may_split and wholes["whole_columns"] > 0
        # Nodes that lack some classes fit more slots into the same room.
        room = shape.cell_bytes // self.cell.itemsize - self.cells_for_totals
        useful = self.cells_per_slot * min(
            n_columns if limits.n_surrogates else limits.n_candidates, MAX_SLOTS
        )
        n_cells = max(min(room, useful), self.cells_per_slot)
        all_cells = n_cells + self.cells_for_totals
        global_cells = 0 if self.cells_in_shared else all_cells
        global_features = n_columns if n_columns > _SHARED_FEATURES else 0
        global_bytes = global_cells * self.cell.itemsize + 4 * global_features
        most_blocks = min(
            multiprocessor_count(self.backend) * _THREADS_PER_MULTIPROCESSOR // shape.threads,
            max(1, self.scratch_budget // max(global_bytes, 1)),
        )
        n_nodes, n_shares = min(len(listed), most_blocks), 1
        if is_routed:
            n_shares = min(most_blocks // n_nodes, self.wholes.shares_of_rows(n_nodes))
        elif can_share_candidates(source, limits) and may_split:
            n_shares = min(most_blocks // n_nodes, blocks_for(n_columns, MAX_SLOTS))
        n_blocks = n_nodes * n_shares
        arguments = dict(
            by_row=source.codes.by_row,
            by_column=source.codes.by_column,
            mixed=source.codes.mixed,
            traits=source.traits,
            values=source.values.reshape(-1).view(np.uint8),
            is_double=source.values.itemsize == 8,
            edges=source.edges,
            targets=self.targets.values,
            n_rows=self.n_rows,
            n_columns=n_columns,
            n_bins=source.n_bins,
            n_classes=self.targets.n_classes,
            bound=self.targets.bound,
            n_surrogates=limits.n_surrogates,
            in_column_order=limits.in_column_order,
            n_candidates=limits.n_candidates,
            may_split=may_split,
            min_rows_split=limits.min_rows_split,
            min_rows_leaf=limits.min_rows_leaf,
            min_weight_share_leaf=limits.min_weight_share_leaf,
            min_gain_share=limits.min_gain_share,
            regression_accuracy=limits.regression_accuracy,
            max_categories=limits.max_categories,
            n_cells=n_cells,
            plane=self.plane,
            global_cells=xp.empty(n_blocks * global_cells, self.cell),
            global_features=xp.empty(n_blocks * global_features, np.uint32),
            zoom_codes=self.zoom_codes,
            listed=listed,
            n_listed=len(listed),
            keys=keys,
            tree_weights=self.tree_weights,
            own_items=self.items[depth % 2],
            other_items=self.items[1 - depth % 2],
            entries=self.items[0],
            starts=nodes.start,
            row_counts=nodes.n_rows,
            **wholes,
            left_counts=nodes.left_child,
            weights=nodes.weight,
            features=nodes.feature,
            thresholds=nodes.threshold,
            flags=nodes.flags,
            gains=nodes.gain,
            means=nodes.mean,
            entry_counts=nodes.n_entries,
            subsets=nodes.subsets,
            surrogate_counts=nodes.n_surrogates,
            surrogates=nodes.surrogates,
            surrogate_words=surrogate_words(source),
            **self._probe_arguments(),
        )
        scores, best = (
            xp.empty((len(listed), n_shares)),
            xp.empty((len(listed), n_shares), np.int32),
        )

        def launch(action: int, grid: tuple[int, int]) -> None:
            Kernel(SOURCE, "split_nodes", **self.defines).launch(
                self.backend,
                grid,
                min(shape.threads, self.defines["MAX_THREADS"]),
                all_cells * self.cell.itemsize if self.cells_in_shared else 0,
                action=action,
                share_scores=scores,
                share_features=best,
                **arguments,
            )

        if n_shares == 1:
            launch(_SPLIT, (n_nodes, 1))
        elif is_routed:
            launch(_ROUTE, (n_nodes, n_shares))
            launch(_SPLIT_ROUTED, (n_nodes, 1))
        else:
            launch(_SEARCH, (n_nodes, n_shares))
            best = best[xp.arange(len(listed)), scores.argmax(axis=1)]
            launch(_SPLIT_BY_BEST, (n_nodes, 1))

    def _probe_arguments(self) -> dict[str, Any]:
        empty = self.backend.xp.empty
        unused = ((0, 0, 0), "u2"), (0, "i4"), (0, "f4"), (0, "u1")
        probes = self.source.probes or Probes(*(empty(*layout) for layout in unused))
        return probes._asdict() | {
            "height": probes.images.shape[1],
            "width": probes.images.shape[2],
        }
