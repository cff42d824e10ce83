"""The memory in which a GPU grows a batch of trees: `Growth` in state.cuh."""

from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cuda.launcher import blocks_for
from gpuml.kernels.trees.binning import N_BINS
from gpuml.kernels.trees.boost import MAX_SHARED_BYTES, Rows
from gpuml.kernels.trees.grow.best_first import NODE, Features, NewtonLimits
from gpuml.kernels.trees.grow.cuda_tiles import Tiling, code_words
from gpuml.runtime.backend import Backend

ROUND, LAST_ROUND, FIRST_KEPT_ROUND, FIRST_OUTPUT = range(4)
"""The first words of `Control`."""
TREE = np.dtype([("squares", "i8"), ("n_jobs", "i4"), ("others", "i4", 5)])
JOB = np.dtype([("others", "i4", 8), ("filled", "i4"), ("smaller", "i4"), ("slots", "i4", 2)])
_CONTROL_WORDS, _NODE_WORDS, _CUT_WORDS = 6, 18, 8
_BYTES_PER_ROW = 24  # of a tree: its sums, and its place in two lists
_MOST_JOBS = 1024
_MOST_KEPT_ROUNDS, _MOST_KEPT_BYTES = 128, 2**26


class Sizes(NamedTuple):
    batch_size: int
    max_nodes: int
    max_jobs: int
    n_slots: int
    subtracts: bool

    @staticmethod
    def of(backend: Backend, rows: Rows, limits: NewtonLimits, is_shared: bool) -> "Sizes":
        """As many trees at once as there is room for, each with a histogram for every leaf and as
        many again for guesses. With less room no histogram is kept, and none subtracted."""
        (n_outputs, n_rows), n_leaves = rows.scores.shape, limits.max_leaves
        slot_bytes, budget = rows.codes.by_row.shape[1] * N_BINS * 16, backend.memory_budget() // 2
        if is_shared:  # The machines agree on one leaf at a time.
            subtracts = n_leaves * slot_bytes <= MAX_SHARED_BYTES
            return Sizes(1, 2 * n_leaves - 1, 1, n_leaves if subtracts else 2, subtracts)
        max_nodes, max_jobs = 4 * n_leaves - 3, min(n_leaves, _MOST_JOBS)
        n_slots = 2 * n_leaves - 1
        if fitting := budget // (n_slots * slot_bytes + n_rows * _BYTES_PER_ROW):
            batch_size = blocks_for(n_outputs, blocks_for(n_outputs, fitting))
            return Sizes(batch_size, max_nodes, max_jobs, n_slots, subtracts=True)
        max_jobs = min(max_jobs, max(budget // (2 * slot_bytes), 1))
        return Sizes(1, max_nodes, max_jobs, 2 * max_jobs, subtracts=False)


def growth_fields(
    backend: Backend, rows: Rows, features: Features, limits: NewtonLimits, is_shared: bool
) -> tuple[dict[str, Any], Tiling]:
    xp, (n_outputs, n_rows), n_columns = backend.xp, rows.scores.shape, len(features.n_bins)
    sizes, n_words = Sizes.of(backend, rows, limits, is_shared), features.groups.shape[1]
    n_trees, n_records = sizes.batch_size, 2 * limits.max_leaves - 1
    tiling = Tiling.of(backend, n_rows, n_columns, n_trees)
    max_tiles = tiling.n_root_tiles + sizes.max_jobs
    round_bytes = n_outputs * n_records * NODE.itemsize
    n_kept = min(max(_MOST_KEPT_BYTES // round_bytes, 1), _MOST_KEPT_ROUNDS)
    fields = {
        **sizes._asdict(),
        **{name: backend.contiguous(part) for name, part in features._asdict().items()},
        "code_words": code_words(backend, rows.codes),
        "by_column": rows.codes.by_column,
        "n_rows": n_rows,
        "n_columns": n_columns,
        "n_group_words": n_words,
        "count_bits": rows.n_all_rows.bit_length(),
        "n_outputs": n_outputs,
        "max_tiles": max_tiles,
        "tile_rows": tiling.tile_rows,
        "is_bounded": bool(features.directions.any()),
        "has_categories": bool(features.is_categorical.any()),
        "is_shared": is_shared,
        "limits": limits._asdict(),
        "controls": xp.zeros(_CONTROL_WORDS, np.int64),
        "bounds": xp.zeros((n_outputs, 2), np.int32),
        "records": xp.empty((n_kept * n_outputs, n_records, NODE.itemsize // 8), np.int64),
        "tree_sizes": xp.empty(n_kept * n_outputs, np.int32),
        "trees": xp.zeros((n_trees, TREE.itemsize // 8), np.int64),
        "nodes": xp.empty((n_trees, sizes.max_nodes, _NODE_WORDS), np.int64),
        "jobs": xp.zeros((n_trees, sizes.max_jobs, JOB.itemsize // 8), np.int64),
        "cuts": xp.empty((n_trees, 2 * sizes.max_jobs, n_columns, _CUT_WORDS), np.int64),
        "row_sums": xp.empty((n_trees, n_rows, 2), np.int64),
        "tiles": xp.empty((n_trees, max_tiles, 2), np.int32),
        "open_leaves": xp.empty((n_trees, limits.max_leaves), np.int32),
        "rows": xp.empty((n_trees, 2, n_rows), np.uint32),
        "histograms": xp.empty((n_trees, sizes.n_slots, n_columns, 2, N_BINS), np.uint64),
        "live_groups": xp.empty((n_trees, sizes.max_nodes, n_words), np.uint64),
        "leaf_bounds": xp.empty((n_trees, sizes.max_nodes, 2)),
    }
    return fields, tiling
