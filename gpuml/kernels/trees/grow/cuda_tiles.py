"""The sizes of the launches in which blocks share out large nodes, as in tiles.cuh."""

from typing import NamedTuple

import numpy as np

from gpuml.kernels._cuda.launcher import blocks_for, multiprocessor_count
from gpuml.kernels.trees.binning import Codes
from gpuml.runtime.backend import Array, Backend

_MOST_THREADS, ROUTED_ROWS, GROUP_COLUMNS = 512, 2048, 8  # as in the kernels
_BLOCKS_PER_MULTIPROCESSOR = 4
_MOST_PARTS = 16  # of ROUTED_ROWS in a tile


class Tiling(NamedTuple):
    """Tiles are as long as they can be while the roots' still fill the card, since each block ends
    by adding all its cells to global memory."""

    tile_rows: int
    n_groups: int
    n_root_tiles: int
    threads: int

    @staticmethod
    def of(backend: Backend, n_rows: int, n_columns: int, n_trees: int) -> "Tiling":
        n_groups = blocks_for(n_columns, GROUP_COLUMNS)
        n_blocks = _BLOCKS_PER_MULTIPROCESSOR * multiprocessor_count(backend)
        n_parts = blocks_for(n_rows * max(n_groups, 1) * n_trees, n_blocks * ROUTED_ROWS)
        tile_rows = min(max(n_parts, 1), _MOST_PARTS) * ROUTED_ROWS
        threads = min(128 * (1 + 4 * n_rows // ROUTED_ROWS), _MOST_THREADS)
        return Tiling(tile_rows, n_groups, blocks_for(n_rows, tile_rows), threads)

    @property
    def n_parts(self) -> int:
        """The blocks that route one tile."""
        return self.tile_rows // ROUTED_ROWS


def code_words(backend: Backend, codes: Codes) -> Array:
    """uint64 (rows, groups): the codes by row, padded to whole words."""
    by_row = codes.by_row
    n_rows, n_columns = by_row.shape
    if n_columns % GROUP_COLUMNS or by_row.data.ptr % GROUP_COLUMNS:
        by_row = backend.xp.zeros((n_rows, n_columns + -n_columns % GROUP_COLUMNS), np.uint8)
        by_row[:, :n_columns] = codes.by_row
    return by_row.view(np.uint64)
