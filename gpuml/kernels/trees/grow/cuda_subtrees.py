"""Most of a deep tree's nodes have few rows. A warp finishes the whole subtree of each."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.kernels._cuda.pacing import items_per_launch
from gpuml.kernels.trees.grow import ENTROPY, GINI, SQUARED_ERROR, BinnedTable, Limits, Targets
from gpuml.kernels.trees.grow.cuda_nodes import Level, defines_for
from gpuml.runtime.backend import Array

ROOT_WORDS = 3
_MOST_ROWS, _WARPS, _MOST_OPEN, _SHARED_COLUMNS = 32, 4, 16, 128  # as in the kernel
_MOST_SHUFFLED_COLUMNS = 4096  # A warp keeps a list of them for each open node.
# Each subtree in a launch needs room for all the nodes that it might have.
_FEWEST_IN_A_LAUNCH, _MOST_IN_A_LAUNCH, _NODE_BYTES = 2**8, 2**17, 64
_BLOCKS_PER_MULTIPROCESSOR = 16  # more than are resident, to even out the load
_CANDIDATE_COST = 2**11  # over a subtree's levels and lanes, in float64 multiply-adds


def _defines(criterion: int, has_probes: bool) -> dict[str, Any]:
    return defines_for(criterion, False, False, True, has_probes)


SOURCE = Path(__file__).with_name("subtrees.cu")
VARIANTS = [_defines(criterion, False) for criterion in (GINI, ENTROPY, SQUARED_ERROR)]
VARIANTS.append(_defines(ENTROPY, True))


def most_rows(source: BinnedTable, targets: Targets, limits: Limits) -> int:
    """The largest root of such a subtree, or 0 if the search needs histograms."""
    is_wide = not limits.in_column_order and source.values.shape[1] > _MOST_SHUFFLED_COLUMNS
    is_plain = not (source.has_categories or limits.n_surrogates or targets.n_responses > 1)
    return 0 if is_wide or not is_plain else _MOST_ROWS


def grow(
    source: BinnedTable,
    targets: Targets,
    limits: Limits,
    problem: dict[str, Any],
    samples: Array,
    roots_by_level: list[Array],
) -> Iterator[Level]:
    """The nodes of the subtrees, their roots among them."""
    if not roots_by_level:
        return
    backend, xp = source.backend, source.backend.xp
    roots = xp.concatenate(roots_by_level)
    most_nodes = 2 * blocks_for(_MOST_ROWS, limits.min_samples_leaf)  # of one subtree
    most_roots = min(
        items_per_launch(_CANDIDATE_COST * limits.n_candidates, np.float64),
        max(backend.memory_budget() // 8 // (most_nodes * _NODE_BYTES), _FEWEST_IN_A_LAUNCH),
        _MOST_IN_A_LAUNCH,
    )
    step = blocks_for(len(roots), blocks_for(len(roots), most_roots))
    room = Level.empty(source, targets, limits, min(step * most_nodes, samples.size))

    n_columns = source.values.shape[1]
    is_shared = limits.in_column_order or n_columns <= _SHARED_COLUMNS
    block_columns = 0 if is_shared else _WARPS * _MOST_OPEN * n_columns
    n_blocks = min(
        blocks_for(step, _WARPS),
        _BLOCKS_PER_MULTIPROCESSOR * multiprocessor_count(backend),
        1 + backend.memory_budget() // 8 // (2 * block_columns + 1),
    )
    global_columns = xp.empty(n_blocks * block_columns, np.uint16)
    for first in range(0, len(roots), step):
        own, n_nodes = roots[first : first + step], xp.zeros(1, np.uint32)
        Kernel(SOURCE, "grow_subtrees", **_defines(targets.criterion, bool(source.probes))).launch(
            backend,
            n_blocks,
            32 * _WARPS,
            problem=problem,
            roots=own,
            n_roots=len(own),
            samples=samples,
            buffer_size=samples.shape[1],
            nodes=room.fields(),
            n_nodes=n_nodes,
            global_columns=global_columns,
        )
        count = n_nodes.item()
        used = [column[:count] for column in room.columns()]
        yield Level.of(used if step == len(roots) else [column.copy() for column in used])
