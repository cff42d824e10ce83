"""Primitives prepared for one row at a time, where the cost of a call is what counts.

They have no CUDA body: moving one row to a GPU and its answer back takes longer than all the work.
A row is a C-contiguous (1, columns) array on the host. Any thread may call them.
"""

import numpy as np

from gpuml.backend import HostArray
from gpuml.kernels.gram.cpu_one_row import PairDecisions
from gpuml.kernels.jit import read_only
from gpuml.kernels.neighbors.cpu_one_row import NearestRows
from gpuml.kernels.traverse import NodeTable, Votes
from gpuml.kernels.traverse.cpu_walk import N_WALK_ARRAYS, walk_block

__all__ = ["NearestRows", "PairDecisions", "sum_votes"]

_NO_SKIPS, _NO_LEAVES = np.empty((0, 0), np.uint32), np.empty((0, 0), np.int32)
_WALKS = 128


def sum_votes(table: NodeTable, votes: Votes, row: HostArray, width: int) -> HostArray:
    """As `add_votes` from zero: float64 (1, width)."""
    sums, scratch = np.zeros((1, width)), np.empty((N_WALK_ARRAYS, _WALKS), np.int32)
    ranks = np.empty(row.size, table.nodes.dtype)
    walk_block(table, votes, read_only(row), _NO_SKIPS, 0, sums, _NO_LEAVES, scratch, ranks)
    return sums
