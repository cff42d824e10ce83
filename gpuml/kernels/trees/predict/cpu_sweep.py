"""Branch-free evaluation of small trees, such as boosting's, on a SIMD vector of rows at a time.

Each split in turn looks at every row of the vector, and moves on those that have reached it. For a
few dozen splits that is two to three times as fast as the walk. It knows neither NaN nor subsets.
Its keys are the ranks of new rows, or the bin codes of training rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.intrinsics import Pointer, advance, flip_top_bit, pointer, pointers, wide
from gpuml.kernels._cpu.jit import inlined, kernel
from gpuml.kernels._cpu.simd import emit_broadcast
from gpuml.kernels.trees.binning import N_BINS, NO_EDGE
from gpuml.kernels.trees.float_keys import rank_of
from gpuml.kernels.trees.grow import BinnedTable
from gpuml.kernels.trees.predict import NodeTable, Votes
from gpuml.kernels.trees.predict.cpu_walk import add_vote, distance, feature_of, is_leaf
from gpuml.runtime.backend import HostArray

MAX_CODE_NODES = 255
# Costs, in steps of one row's walk: of a node for a whole vector, and of transposing one cell.
_NODE_STEPS, _CELL_STEPS = 1.25, 0.4
_MIN_ROWS = 64
# A split's words: its node, the lowest key that goes right, its left child, its keys' offset.
_NODE, _BOUND, _LEFT, _OFFSET, _SPLIT_WORDS = range(5)
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def sweep_pays(table: NodeTable, X: HostArray) -> bool:
    n_lanes = simd.WIDE_BYTES // table.nodes.itemsize
    saved = table.mean_depth + 1 - table.max_nodes * _NODE_STEPS / n_lanes
    return bool(len(X) >= _MIN_ROWS and len(table.roots) * saved > X.shape[1] * _CELL_STEPS)


def sweep_votes(table: NodeTable, votes: Votes, X: HostArray, sums: HostArray) -> bool:
    """As `add_votes`, for trees without subsets. If X holds NaN, it only returns False."""
    word, n_lanes = table.nodes.dtype, simd.WIDE_BYTES // table.nodes.itemsize
    ranks = simd.aligned((-(-len(X) // n_lanes) + 1, X.shape[1], n_lanes), word)
    splits = np.empty((table.max_nodes, _SPLIT_WORDS), np.int64)
    return _sweep_ranks(table, votes, X, sums, ranks, splits)


def sweep_codes(
    table: NodeTable, source: BinnedTable, leaves: HostArray, span: tuple[int, int]
) -> HostArray:
    """Fill in a span of training rows' leaves in one tree. Returns the rows left undecided: those
    in a bin that a threshold on their path divides, and those after the last whole vector."""
    splits = np.empty((2, len(table.nodes), _SPLIT_WORDS), np.int64)
    undecided, places = np.empty(span[1] - span[0], np.int32), np.empty((2, simd.WIDE_BYTES), "u1")
    codes = source.codes.by_column, source.edges, source.codes.mixed
    return undecided[: _sweep_codes(table, *codes, span, leaves, splits, places, undecided)]


@_intrinsic
def _descend(_: Any, places: Any, keys: Any, split: Any) -> Any:
    """The rows' nodes after one split."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[0].type
        fields = (builder.gep(values[2], [context.get_constant(types.intp, at)]) for at in range(3))
        words = (builder.trunc(builder.load(field), kind.element) for field in fields)
        node, bound, left = (emit_broadcast(builder, kind, word) for word in words)
        right = builder.add(left, kind([1] * kind.count))
        onward = builder.select(builder.icmp_unsigned(">=", values[1], bound), right, left)
        return builder.select(builder.icmp_unsigned("==", values[0], node), onward, values[0])

    return places(places, keys, split), emit


@inlined
def _list_splits(table: Any, root: int, column_step: int, splits: Pointer) -> int:
    node = count = 0
    while node <= 2 * count:
        split = advance(splits, _SPLIT_WORDS * count)
        split[_NODE], split[_BOUND] = node, wide(table.nodes[2 * (root + node)]) + 1
        split[_LEFT] = node + distance(table, root + node)
        split[_OFFSET] = feature_of(table, root + node) * column_step
        node, count = node + 1, count + (not is_leaf(table, root + node))
    return count


@inlined
def _sweep(splits: Pointer, count: int, keys: Pointer, zero: Any, leaves: Pointer) -> None:
    places = zero
    for number in range(count):
        split = advance(splits, _SPLIT_WORDS * number)
        places = _descend(places, simd.load(keys, split[_OFFSET], zero), split)
    simd.store(leaves, 0, places)


@kernel
def _sweep_ranks(
    table_arrays: NodeTable,
    vote_arrays: Votes,
    X: HostArray,
    sums: HostArray,
    panels: HostArray,
    splits: HostArray,
) -> bool:
    table, votes, zero = pointers(table_arrays), pointers(vote_arrays), simd.wide_zeros(panels)
    (n_rows, n_columns), width, n_lanes = X.shape, sums.shape[1], simd.lane_count(zero)
    ranks, any_missing, is_dense = pointer(panels), False, vote_arrays.starts.size == 0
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
        count = _list_splits(table, root, n_lanes, pointer(splits))
        for first in range(0, n_rows, n_lanes):
            _sweep(pointer(splits), count, advance(ranks, first * n_columns), zero, leaves)
            own_sums, n_here = advance(pointer(sums), first * width), min(n_lanes, n_rows - first)
            if width == 1 and is_dense:
                scores = advance(votes.values, root)
                for i in range(n_here):
                    own_sums[i] += scores[wide(leaves[i])]
            else:
                for i in range(n_here):
                    leaf = root + wide(leaves[i])
                    add_vote(votes, is_dense, leaf, advance(own_sums, i * width), width)
    return True


@kernel
def _sweep_codes(
    table_arrays: NodeTable,
    by_column: HostArray,
    edges: HostArray,
    mixed: HostArray,
    span: tuple[int, int],
    leaves: HostArray,
    splits: HostArray,
    places: HostArray,
    undecided: HostArray,
) -> int:
    """Divided bins are sent right, and then left. A row in none reaches the same leaf twice."""
    table, zero, n_lanes = pointers(table_arrays), simd.wide_zeros(places), places.shape[1]
    rightward, leftward = pointer(splits), advance(pointer(splits), splits.size // 2)
    _list_splits(table, 0, by_column.shape[1], rightward)
    count, n_undecided = _list_splits(table, 0, by_column.shape[1], leftward), 0
    for number in range(count):
        node = splits[0, number, _NODE]
        column, threshold = feature_of(table, node), table.nodes[2 * node]
        code, step = 0, N_BINS // 2
        while step:
            is_below = flip_top_bit(edges[column, code + step - 1], table.nodes) < threshold
            code += step * (edges[column, code + step] != NO_EDGE and is_below)
            step >>= 1
        is_left = flip_top_bit(edges[column, code], table.nodes) <= threshold
        splits[0, number, _BOUND] = code + (is_left and not mixed[column, code])
        splits[1, number, _BOUND] = code + (is_left or mixed[column, code] != 0)
    one, other, stop = pointer(places), advance(pointer(places), n_lanes), span[0]
    for first in range(span[0], span[1] - n_lanes + 1, n_lanes):
        codes, own = advance(pointer(by_column), first), advance(pointer(leaves), first)
        _sweep(rightward, count, codes, zero, one)
        _sweep(leftward, count, codes, zero, other)
        for i in range(n_lanes):
            own[i] = one[i]
        for i in range(n_lanes):
            pointer(undecided)[n_undecided] = first + i
            n_undecided += one[i] != other[i]
        stop = first + n_lanes
    for row in range(stop, span[1]):
        undecided[n_undecided + row - stop] = row
    return n_undecided + span[1] - stop
