"""Primitives for host rows whose work is less than that of moving them to a GPU.

That is one row of any model, or one pass over many rows, so they have no CUDA body. A single row
is a C-contiguous (1, columns) array. Any thread may call them.
"""

import numpy as np

from gpuml.backend import HostArray
from gpuml.kernels.direct.sweeps import finite_copy, row_signs, whitened_squares
from gpuml.kernels.jit import read_only
from gpuml.kernels.neighbors.cpu_direct import NearestRows
from gpuml.kernels.traverse import NodeTable, Votes
from gpuml.kernels.traverse.cpu_direct import lone_leaves
from gpuml.kernels.traverse.cpu_walk import N_WALK_ARRAYS, walk_block

__all__ = [
    "NearestRows",
    "finite_copy",
    "lone_leaves",
    "row_signs",
    "sum_votes",
    "whitened_squares",
]

_NO_SKIPS, _NO_LEAVES = np.empty((0, 0), np.uint32), np.empty((0, 0), np.int32)
_WALKS = 128


def sum_votes(table: NodeTable, votes: Votes, row: HostArray, width: int) -> HostArray:
    """As `add_votes` from zero: float64 (1, width)."""
    sums, scratch = np.zeros((1, width)), np.empty((N_WALK_ARRAYS, _WALKS), np.int32)
    ranks = np.empty(row.size, table.nodes.dtype)
    walk_block(table, votes, read_only(row), _NO_SKIPS, 0, sums, _NO_LEAVES, scratch, ranks)
    return sums
