"""Small trees, such as boosting's, on a pack of rows at a time.

Each split in turn looks at every row of the pack, and moves on those that have reached it. For a
few dozen splits that beats following each row's own path.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.intrinsics import advance, flip_top_bit, pointer, pointers, wide
from gpuml.kernels._cpu.jit import kernel
from gpuml.kernels._cpu.simd import emit_broadcast
from gpuml.kernels.trees.float_keys import rank_of
from gpuml.kernels.trees.predict import NodeTable, Votes
from gpuml.kernels.trees.predict.cpu_step import add_vote, distance, feature_of, is_leaf
from gpuml.runtime.backend import HostArray

# Costs, in steps of one row's walk: of a node for a whole pack, and of turning one cell.
_NODE_STEPS, _CELL_STEPS = 1.25, 0.4
_FEWEST_ROWS = 64
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def sweep_pays(table: NodeTable, X: HostArray) -> bool:
    if len(X) < _FEWEST_ROWS:
        return False
    n_lanes = simd.WIDE_BYTES // table.nodes.itemsize
    saved = table.mean_depth + 1 - table.most_nodes * _NODE_STEPS / n_lanes
    return bool(len(table.roots) * saved > X.shape[1] * _CELL_STEPS)


def sweep_votes(table: NodeTable, votes: Votes, X: HostArray, sums: HostArray) -> bool:
    """As `add_votes`, for trees without subsets. If X holds NaN, it only returns False."""
    word, n_lanes = table.nodes.dtype, simd.WIDE_BYTES // table.nodes.itemsize
    ranks = simd.aligned((-(-len(X) // n_lanes) + 1, X.shape[1], n_lanes), word)
    return _sweep(table, votes, X, sums, ranks, np.empty((table.most_nodes, 4), word))


@_intrinsic
def _pass_on(_: Any, places: Any, ranks: Any, split: Any) -> Any:
    """`split` points to its node's number, its threshold and its left child's number."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[0].type
        fields = (builder.gep(values[2], [context.get_constant(types.intp, at)]) for at in range(3))
        node, threshold, left = (emit_broadcast(builder, kind, builder.load(at)) for at in fields)
        right = builder.add(left, kind([1] * kind.count))
        onward = builder.select(builder.icmp_unsigned(">", values[1], threshold), right, left)
        return builder.select(builder.icmp_unsigned("==", values[0], node), onward, values[0])

    return places(places, ranks, split), emit


@kernel
def _sweep(
    table_arrays: NodeTable,
    vote_arrays: Votes,
    X: HostArray,
    sums: HostArray,
    panels: HostArray,
    split_array: HostArray,
) -> bool:
    table, votes, zero = pointers(table_arrays), pointers(vote_arrays), simd.wide_zeros(panels)
    (n_rows, n_columns), width, n_lanes = X.shape, sums.shape[1], simd.lane_count(zero)
    splits, ranks, any_missing = pointer(split_array), pointer(panels), False
    is_dense = vote_arrays.starts.size == 0
    leaves = advance(ranks, (len(panels) - 1) * n_columns * n_lanes)
    for row in range(n_rows):
        values = advance(pointer(X), row * n_columns)
        own = advance(ranks, row // n_lanes * n_columns * n_lanes + row % n_lanes)
        for column in range(n_columns):
            any_missing |= values[column] != values[column]
            own[column * n_lanes] = flip_top_bit(rank_of(values[column]), ranks)
    if any_missing:
        return False
    for root in table_arrays.roots:
        node = count = 0
        while node <= 2 * count:
            split = advance(splits, 4 * count)
            split[0], split[1] = node, table.nodes[2 * (root + node)]
            split[2] = node + distance(table, root + node)
            split[3] = feature_of(table, root + node) * n_lanes
            node, count = node + 1, count + (not is_leaf(table, root + node))
        for first in range(0, n_rows, n_lanes):
            panel, places = advance(ranks, first * n_columns), zero
            for number in range(count):
                split = advance(splits, 4 * number)
                places = _pass_on(places, simd.load(panel, wide(split[3]), zero), split)
            simd.store(leaves, 0, places)
            own_sums, n_here = advance(pointer(sums), first * width), min(n_lanes, n_rows - first)
            if width == 1 and is_dense:
                shares = advance(votes.shares, root)
                for i in range(n_here):
                    own_sums[i] += shares[wide(leaves[i])]
            else:
                for i in range(n_here):
                    leaf = root + wide(leaves[i])
                    add_vote(votes, is_dense, leaf, advance(own_sums, i * width), width)
    return True
