"""Whole histograms of nodes that are large, and too few to fill a card with a block each."""

from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.kernels.trees.grow import BinnedTable, Limits, Targets
from gpuml.kernels.trees.grow.cuda_variants import BLOCK_SHAPES, MAX_SLOTS, SOURCE, BlockShape
from gpuml.kernels.trees.grow.nodes import WHOLE_CELLS, Nodes, whole_size
from gpuml.runtime.backend import Array

_ROWS_WORTH_A_BLOCK = 2048


class Wholes:
    def __init__(
        self,
        source: BinnedTable,
        targets: Targets,
        limits: Limits,
        defines: dict[str, Any],
        tree_weights: Array,
    ) -> None:
        self._source, self._targets, self._defines = source, targets, defines
        self._tree_weights, self._backend = tree_weights, source.backend
        self._n_columns = whole_size(source, targets, limits) // WHOLE_CELLS
        self._room = 2 * multiprocessor_count(self._backend)

    def shares_of_rows(self, n_rows_of_blocks: int) -> int:
        """The blocks for each node, or each node and group of columns, that fill the card."""
        worthwhile = blocks_for(self._source.n_rows, _ROWS_WORTH_A_BLOCK)
        return min(blocks_for(2 * self._room, n_rows_of_blocks), worthwhile)

    def of(
        self, shape: BlockShape, listed: Array, nodes: Nodes, items: Array, *, may_split: bool
    ) -> dict[str, Any]:
        """The arguments for `split_nodes`, with `whole_columns` of 0 if there are no histograms.
        One column is enough for the sums of a leaf."""
        source, xp, count = self._source, self._backend.xp, len(listed)
        are_few_and_large = shape == BLOCK_SHAPES[-1] and count < self._room
        n_columns = (self._n_columns if may_split else min(self._n_columns, 1)) * are_few_and_large
        n_groups = blocks_for(n_columns, MAX_SLOTS)
        n_shares = self.shares_of_rows(count * n_groups) if n_columns else 0
        allocate = xp.zeros if n_columns else xp.empty
        results = {
            "whole_columns": n_columns,
            "wholes": allocate(count * n_columns * WHOLE_CELLS, self._defines["CELL"]),
            "extremes": xp.empty((count, n_shares, 2)),
            "routed": xp.empty((count if n_columns else 0, 3), np.int32),
        }
        if n_columns:
            Kernel(SOURCE, "fill_wholes", **self._defines).launch(
                self._backend,
                (n_shares, n_groups, count),
                self._defines["MAX_THREADS"],
                by_row=source.codes.by_row,
                by_column=source.codes.by_column,
                targets=self._targets.values,
                bound=self._targets.bound,
                n_rows=source.n_rows,
                n_columns=source.values.shape[1],
                listed=listed,
                tree_weights=self._tree_weights,
                items=items,
                starts=nodes.start,
                row_counts=nodes.n_rows,
                **results,
            )
        held = xp.empty(len(items) if n_columns and may_split else 0, np.int64)
        return results | {"n_extremes": n_shares, "held": held}
