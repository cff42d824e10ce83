"""The launches in which blocks share out the rows of large nodes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.kernels.trees.grow import GINI, SQUARED_ERROR, BinnedTable, Targets
from gpuml.kernels.trees.grow.cuda_nodes import defines_for
from gpuml.kernels.trees.grow.cuda_tiles import Tiling, code_words
from gpuml.kernels.trees.grow.nodes import COLUMN_CELLS
from gpuml.runtime.backend import Array

Launch: TypeAlias = Callable[[], None]
"""Its arrays are allocated, so it can be repeated, or captured in a graph."""

SOURCE = Path(__file__).with_name("large_nodes.cu")
VARIANTS = [defines_for(criterion, False, False, True) for criterion in (GINI, SQUARED_ERROR)]
_TOTAL_WORDS = 8  # of a NodeTotals
_BLOCKS_PER_MULTIPROCESSOR, _CELLS_PER_BLOCK = 8, 4096


class Parents(NamedTuple):
    """The level above in a heap, whose histograms spare the larger children a pass."""

    start: Array
    n_rows: Array
    n_left: Array
    histograms: Array


def empty_stats(
    source: BinnedTable, cell: Any, n_nodes: int, n_columns: int, pending: Array
) -> dict[str, Any]:
    """A `NodeStats`. With no nodes, `split_nodes` sums the rows itself."""
    xp = source.backend.xp
    return {
        "histograms": xp.empty((n_nodes, n_columns, COLUMN_CELLS), cell),
        "words": xp.empty((n_nodes, _TOTAL_WORDS), np.uint64),
        "pending": pending,
        "n_columns": n_columns,
        "is_summed": n_nodes > 0,
    }


def launches(
    source: BinnedTable,
    targets: Targets,
    given: dict[str, Any],
    shares: dict[str, Any],
    parents: Parents | None,
) -> tuple[list[Launch], Launch]:
    """Those that fill the stats for the search, and the one that routes the rows after it. `given`
    has the problem, the frontier, the nodes and the stats."""
    backend, xp, stats = source.backend, source.backend.xp, given["all_stats"]
    n_nodes, n_samples = len(stats["words"]), len(given["frontier"]["own_samples"])
    tiling = Tiling.of(backend, source.n_rows, stats["n_columns"], n_samples // source.n_rows)
    max_tiles = n_samples // tiling.tile_rows + n_nodes
    listed, count = xp.empty((max_tiles, 2), np.int32), xp.empty(1, np.int32)
    tiles = {"listed": listed, "count": count, "rows": tiling.tile_rows}
    unused = Parents(given["nodes"]["start"], count, count, stats["histograms"])
    above = (parents or unused)._asdict() | {"are_given": parents is not None}
    if "code words" not in source.scratch:
        source.scratch["code words"] = code_words(backend, source.codes)
    n_blocks = _BLOCKS_PER_MULTIPROCESSOR * multiprocessor_count(backend)

    def launch(name: str, grid: tuple[int, ...], *names: str, **others: Any) -> Launch:
        kernel = Kernel(SOURCE, name, **VARIANTS[targets.criterion == SQUARED_ERROR])
        arguments = {name: given[name] for name in ("nodes", "all_stats", *names)} | others
        return partial(kernel.launch, backend, grid, tiling.threads, **arguments)

    def on_tiles(name: str, width: int, **others: Any) -> Launch:
        grid = width, min(max_tiles, blocks_for(n_blocks, width))
        return launch(name, grid, "problem", "frontier", tiles=tiles, **others)

    n_clearing = min(1 + stats["histograms"].size // _CELLS_PER_BLOCK, n_blocks)
    words = source.scratch["code words"]
    summing = [
        launch("open_level", (n_clearing,), "frontier", parents=above, tiles=tiles),
        on_tiles("sum_nodes", tiling.n_groups + 1, parents=above, code_words=words),
    ]
    if parents:
        grid = blocks_for(stats["n_columns"] * COLUMN_CELLS, tiling.threads), n_nodes // 2
        summing.append(launch("subtract_siblings", grid, parents=above))
    return summing, on_tiles("route_nodes", tiling.n_parts, shares=shares)
