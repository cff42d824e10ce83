"""Rows down a lone tree, reading only the cells that their paths meet."""

import numpy as np

from gpuml.kernels._cpu.intrinsics import advance, flip_top_bit, pointer, pointers
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.kernels.trees.float_keys import rank_of
from gpuml.kernels.trees.predict import NodeTable
from gpuml.kernels.trees.predict.cpu_step import child_of, feature_of, is_leaf, plain_child_of
from gpuml.runtime.backend import HostArray

_TOGETHER = 64  # rows, so that their loads overlap
_STEPS_BETWEEN_SWEEPS = 3
_GREATEST = np.finfo(np.float32).max


def lone_leaves(table: NodeTable, X: HostArray, fill: HostArray) -> HostArray:
    """Each float32 row's leaf in a tree without subsets or surrogates. NaN, the greatest float32
    and infinity are replaced by the column's `fill`."""
    leaves, rows = np.zeros(len(X), np.int64), read_only(np.ascontiguousarray(X))
    _walk(table, rows, fill, np.empty(_TOGETHER, np.int64), leaves)
    return leaves


@kernel
def _walk(
    table_arrays: NodeTable, X: HostArray, fill: HostArray, scratch: HostArray, leaves: HostArray
) -> None:
    table, walking, nodes = pointers(table_arrays), pointer(scratch), pointer(leaves)
    count = started = 0
    while count or started < len(X):
        while count < _TOGETHER and started < len(X):
            walking[count] = started
            count, started = count + 1, started + 1
        for _ in range(_STEPS_BETWEEN_SWEEPS):
            for at in range(count):
                row = walking[at]
                node, cells = nodes[row], advance(pointer(X), row * X.shape[1])
                column = feature_of(table, node)
                if cells[column] < _GREATEST:
                    rank = flip_top_bit(rank_of(cells[column]), table.nodes)
                    nodes[row] = plain_child_of(table, node, rank)
                else:
                    nodes[row] = child_of(table, node, fill[column], cells, False)
        n_left = 0
        for at in range(count):
            walking[n_left] = walking[at]
            n_left += not is_leaf(table, nodes[walking[at]])
        count = n_left
