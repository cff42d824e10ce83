"""Branch-free evaluation of small trees, such as boosting's, on a SIMD vector of rows at a time.

Each split in turn looks at every row of the vector, and moves on those that have reached it. For a
few dozen splits that is two to three times as fast as the walk. Its keys are the ranks of new
rows, with all bits set for NaN, or the bin codes of training rows. It knows no surrogates.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    advance,
    choose,
    flip_top_bit,
    on_stack,
    pointer,
    pointers,
    prefetch,
    recast,
    wide,
)
from gpuml.kernels._cpu.jit import inlined, kernel, read_only
from gpuml.kernels._cpu.simd import emit_broadcast, emit_call
from gpuml.kernels.trees.binning import N_BINS, NO_EDGE
from gpuml.kernels.trees.float_keys import rank_of
from gpuml.kernels.trees.forest import IS_SUBSET, MISSING_LEFT, SUBSET_WORDS
from gpuml.kernels.trees.grow import BinnedTable
from gpuml.kernels.trees.predict import NodeTable, Votes
from gpuml.kernels.trees.predict.cpu_walk import add_vote, distance, feature_of, is_leaf
from gpuml.runtime.backend import HostArray

MAX_CODE_NODES = 255
# Costs, in steps of one row's walk: of a node for a whole vector, and of transposing one cell.
_NODE_STEPS, _CELL_STEPS = 1.25, 0.4
_STEPS_WITH_SUBSETS = 5  # what one step of the walk costs in a forest that has any
_MIN_ROWS, _MAX_LISTED_SPLITS = 64, 2**14
# A split's words: its node, the lowest key that goes right, its left child, its keys' offset, and
# its flags. A subset has its index, plus one, for that key.
_NODE, _BOUND, _LEFT, _OFFSET, _FLAGS, _SPLIT_WORDS = range(6)
_LAST_CATEGORY = 255.0
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def sweep_pays(table: NodeTable, X: HostArray) -> bool:
    if len(X) < _MIN_ROWS or len(table.surrogate_starts) or table.nodes.itemsize != X.itemsize:
        return False
    n_lanes = simd.WIDE_BYTES // table.nodes.itemsize
    walk = (table.mean_depth + 1) * (_STEPS_WITH_SUBSETS if len(table.subsets) else 1)
    saved = walk - table.max_nodes * _NODE_STEPS / n_lanes
    return bool(len(table.roots) * saved > X.shape[1] * _CELL_STEPS)


def sweep_votes(table: NodeTable, votes: Votes, X: HostArray, sums: HostArray) -> None:
    """As `add_votes`, for X with any strides."""
    X = X if X.flags.aligned else X.copy()
    word, n_lanes = table.nodes.dtype, simd.WIDE_BYTES // table.nodes.itemsize
    panel = simd.aligned((X.shape[1] + 1, n_lanes), word)
    most_splits = table.max_nodes // 2 + 1
    n_together = min(max(_MAX_LISTED_SPLITS // most_splits, 1), len(table.roots))
    splits = np.empty((n_together, most_splits + 1, _SPLIT_WORDS), np.int64)
    steps = X.strides[0] // X.itemsize, X.strides[1] // X.itemsize
    first = read_only(np.ascontiguousarray(X[:1, 0]))  # Numba would compile for each order.
    _sweep_ranks(table, votes, first, steps, sums, panel, splits)


def sweep_codes(
    table: NodeTable, source: BinnedTable, leaves: HostArray, span: tuple[int, int]
) -> HostArray:
    """Fill in a span of training rows' leaves in one tree. Returns the rows left undecided: those
    in a bin that a threshold on their path divides, and those after the last whole vector."""
    splits = np.empty((2, len(table.nodes), _SPLIT_WORDS), np.int64)
    undecided, places = np.empty(span[1] - span[0], np.int32), np.empty((2, simd.WIDE_BYTES), "u1")
    codes = source.codes.by_column, source.edges, source.codes.mixed
    return undecided[: _sweep_codes(table, *codes, span, leaves, splits, places, undecided)]


def _emit_word(builder: Any, kind: Any, split: Any, place: int) -> Any:
    word = builder.load(builder.gep(split, [ir.IntType(64)(place)]))
    return emit_broadcast(builder, kind, builder.trunc(word, kind.element))


def _emit_step(builder: Any, places: Any, split: Any, goes_right: Any) -> Any:
    kind = places.type
    node, left = (_emit_word(builder, kind, split, place) for place in (_NODE, _LEFT))
    onward = builder.select(goes_right, builder.add(left, kind([1] * kind.count)), left)
    return builder.select(builder.icmp_unsigned("==", places, node), onward, places)


@_intrinsic
def _descend(_: Any, places: Any, keys: Any, split: Any, shift: Any) -> Any:
    """The rows' nodes after one split. A `shift` of 1 wraps NaN round to the lowest key."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[0].type
        step = emit_broadcast(builder, kind, builder.trunc(values[3], kind.element))
        bound = builder.add(_emit_word(builder, kind, values[2], _BOUND), step)
        goes_right = builder.icmp_unsigned(">=", builder.add(values[1], step), bound)
        return _emit_step(builder, values[0], values[2], goes_right)

    return places(places, keys, split, types.int64), emit


@_intrinsic
def _descend_by_subset(_: Any, places: Any, keys: Any, split: Any, subset: Any) -> Any:
    """As `_descend`. Each lane picks its word of the subset by halving, and then its bit."""
    width = keys.dtype.bitwidth
    real = np.dtype(f"f{width // 8}")

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[0].type

        def every(number: int) -> Any:
            return kind([number] * kind.count)

        def has(bits: Any, mask: int) -> Any:
            return builder.icmp_unsigned("!=", builder.and_(bits, every(mask)), every(0))

        bits = builder.xor(values[1], every(1 << width - 1))
        last = every(int(real.type(_LAST_CATEGORY).view(f"i{real.itemsize}")))
        bits = builder.select(builder.icmp_unsigned("<=", bits, last), bits, every(0))
        reals = ir.VectorType(ir.FloatType() if width == 32 else ir.DoubleType(), kind.count)
        rounded = emit_call(builder, "ceil", builder.bitcast(bits, reals))
        category = builder.fptosi(rounded, ir.VectorType(ir.IntType(32), kind.count))
        category = builder.zext(category, kind) if width > 32 else category
        start = builder.bitcast(values[3], kind.element.as_pointer())
        places = (builder.gep(start, [kind.element(at)]) for at in range(N_BINS // width))
        words = [emit_broadcast(builder, kind, builder.load(at, align=4)) for at in places]
        while len(words) > 1:
            half = len(words) // 2
            is_high = has(category, half * width)
            words = [builder.select(is_high, words[half + at], words[at]) for at in range(half)]
        listed = builder.lshr(words[0], builder.and_(category, every(width - 1)))
        is_missing = builder.icmp_unsigned("==", values[1], every(-1))
        left = builder.select(is_missing, _emit_word(builder, kind, values[2], _FLAGS), listed)
        return _emit_step(builder, values[0], values[2], builder.not_(has(left, MISSING_LEFT)))

    return places(places, keys, split, subset), emit


@inlined
def _list_splits(table: Any, root: int, column_step: int, splits: Pointer) -> int:
    node = count = 0
    while node <= 2 * count:
        split = advance(splits, _SPLIT_WORDS * count)
        split[_NODE], split[_BOUND] = node, wide(table.nodes[2 * (root + node)]) + 1
        split[_LEFT] = node + distance(table, root + node)
        split[_OFFSET] = feature_of(table, root + node) * column_step
        split[_FLAGS] = wide(table.nodes[2 * (root + node) + 1]) >> table.feature_bits
        node, count = node + 1, count + (not is_leaf(table, root + node))
    return count


@inlined
def _sweep(splits: Pointer, count: int, keys: Pointer, zero: Any, leaves: Pointer) -> None:
    places = zero
    for number in range(count):
        split = advance(splits, _SPLIT_WORDS * number)
        places = _descend(places, simd.load(keys, split[_OFFSET], zero), split, 0)
    simd.store(leaves, 0, places)


@inlined
def _sweep_any(
    splits: Pointer, count: int, subsets: Pointer, keys: Pointer, zero: Any, leaves: Pointer
) -> None:
    """As `_sweep`, with NaN and subsets."""
    places = zero
    for number in range(count):
        split = advance(splits, _SPLIT_WORDS * number)
        own = simd.load(keys, split[_OFFSET], zero)
        if split[_FLAGS] & IS_SUBSET:
            subset = advance(subsets, (split[_BOUND] - 1) * SUBSET_WORDS)
            places = _descend_by_subset(places, own, split, subset)
        else:
            places = _descend(places, own, split, split[_FLAGS] & MISSING_LEFT)
    simd.store(leaves, 0, places)


@inlined
def _fill_panel(
    values: Pointer, steps: tuple[int, int], n_rows: int, n_columns: int, panel: Pointer, zero: Any
) -> bool:
    """The keys of a vector's worth of rows, column after column. Says whether any is NaN."""
    cells, n_lanes, side = recast(panel, values), simd.lane_count(zero), simd.lane_count(values)
    if steps[1] == 1 and n_columns >= side:
        square = on_stack(values)
        for first in range(0, n_lanes, side):
            for tile in range(0, n_columns, side):
                column = min(tile, n_columns - side)
                for i in range(side):
                    row = min(first + i, n_rows - 1)
                    prefetch(advance(values, row * steps[0] + column + 4 * side))
                    simd.store(square, i * side, simd.load(values, row * steps[0] + column))
                simd.transpose(square)
                for i in range(side):
                    simd.store(cells, (column + i) * n_lanes + first, simd.load(square, i * side))
    else:
        for column in range(n_columns):
            own, source = advance(cells, column * n_lanes), advance(values, column * steps[1])
            for row in range(n_rows):
                own[row] = source[row * steps[0]]
            for row in range(n_rows, n_lanes):
                own[row] = 0
    any_missing = False
    for i in range(n_columns * n_lanes):
        is_missing = cells[i] != cells[i]
        any_missing |= is_missing
        key = flip_top_bit(rank_of(cells[i]), panel)
        panel[i] = choose(is_missing, key | ~key, key)
    return any_missing


@kernel
def _sweep_ranks(
    table_arrays: NodeTable,
    vote_arrays: Votes,
    first_value: HostArray,
    steps: tuple[int, int],
    sums: HostArray,
    panel_array: HostArray,
    splits: HostArray,
) -> None:
    """`splits` has, for as many trees as it can, their number of splits and then the splits."""
    table, votes, zero = pointers(table_arrays), pointers(vote_arrays), simd.wide_zeros(panel_array)
    (n_rows, width), n_columns, n_lanes = sums.shape, len(panel_array) - 1, simd.lane_count(zero)
    panel, is_dense = pointer(panel_array), vote_arrays.starts.size == 0
    leaves, tree_words = advance(panel, n_columns * n_lanes), splits.shape[1] * _SPLIT_WORDS
    for first_tree in range(0, len(table_arrays.roots), len(splits)):
        roots = advance(table.roots, first_tree)
        n_trees = min(len(splits), len(table_arrays.roots) - first_tree)
        for tree in range(n_trees):
            own = advance(pointer(splits), tree * tree_words)
            own[0] = _list_splits(table, roots[tree], n_lanes, advance(own, _SPLIT_WORDS))
        for first in range(0, n_rows, n_lanes):
            values = advance(pointer(first_value), first * steps[0])
            own_sums, n_here = advance(pointer(sums), first * width), min(n_lanes, n_rows - first)
            any_missing = _fill_panel(values, steps, n_here, n_columns, panel, zero)
            for tree in range(n_trees):
                own, root = advance(pointer(splits), tree * tree_words), wide(roots[tree])
                if any_missing or table_arrays.subsets.size:
                    _sweep_any(
                        advance(own, _SPLIT_WORDS), own[0], table.subsets, panel, zero, leaves
                    )
                else:
                    _sweep(advance(own, _SPLIT_WORDS), own[0], panel, zero, leaves)
                _add_leaves(votes, is_dense, root, leaves, n_here, own_sums, width)


@inlined
def _add_leaves(
    votes: Any, is_dense: bool, root: int, leaves: Pointer, count: int, sums: Pointer, width: int
) -> None:
    if width == 1 and is_dense:
        scores = advance(votes.values, root)
        for i in range(count):
            sums[i] += scores[wide(leaves[i])]
    else:
        for i in range(count):
            add_vote(votes, is_dense, root + wide(leaves[i]), advance(sums, i * width), width)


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
