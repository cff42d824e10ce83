"""The tree walk: each row follows its own path. Twin: predict.cu."""

from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    advance,
    choose,
    flip_top_bit,
    pointer,
    pointers,
    prefetch,
    recast,
    scale_down,
    wide,
)
from gpuml.kernels._cpu.jit import inlined, kernel
from gpuml.kernels.trees.float_keys import rank_of
from gpuml.kernels.trees.forest import IS_REVERSED, IS_SUBSET, MISSING_LEFT, SUBSET_WORDS
from gpuml.kernels.trees.hashing import FOR_SHUFFLE, draw
from gpuml.kernels.trees.predict import (
    FLAG_BITS,
    LOSS_UNIT,
    MAX_DENSE_WIDTH,
    SURROGATE_WORDS,
    NodeTable,
    Votes,
)
from gpuml.runtime.backend import HostArray

N_WALK_ARRAYS = 5
_STEPS_BETWEEN_COMPACTIONS = 3
_FEW_ROWS = 16  # With more, a tree's votes are read often enough to be in the cache.
_MOST_LOCKSTEP_NODES = 4096  # The votes of a larger tree miss the cache, and need a prefetch.
_WALKS_TOGETHER = 128  # Their rows stay in the nearest cache from step to step.


@inlined
def feature_of(table: Any, node: int) -> Any:
    return wide(table.nodes[2 * node + 1]) & (1 << table.feature_bits) - 1


@inlined
def distance(table: Any, node: int) -> Any:
    return wide(table.nodes[2 * node + 1]) >> table.feature_bits + FLAG_BITS


@inlined
def is_leaf(table: Any, node: int) -> Any:
    return distance(table, node) == 0


@inlined
def _category_of(value: Any) -> Any:
    return wide(np.ceil(choose((value >= 0) & (value <= 255), np.float64(value), 0.0)))


@inlined
def _surrogate_side(table: Any, node: int, row: Pointer) -> Any:
    """0 for left, 1 for right, or -1 if no surrogate can answer."""
    for index in range(table.surrogate_starts[node], table.surrogate_starts[node + 1]):
        record = advance(table.surrogates, index * SURROGATE_WORDS)
        value, flags = row[record[0]], record[1]
        if value != value:
            continue
        if not flags & IS_SUBSET:
            return wide((rank_of(value) > record[2]) != (flags == IS_REVERSED))
        category = _category_of(value)
        for side in range(2):
            if record[3 + 4 * side + (category >> 6)] >> (category & 63) & 1:
                return side
    return -1


@inlined
def child_of(table: Any, node: int, value: Any, row: Pointer, has_surrogates: bool) -> Any:
    if has_surrogates and value != value:
        side = _surrogate_side(table, node, row)
        if side >= 0:
            return node + distance(table, node) + side
    test, flags = table.nodes[2 * node], wide(table.nodes[2 * node + 1]) >> table.feature_bits
    is_subset = flags & IS_SUBSET != 0
    category = _category_of(value)
    # A node with no subset reads a word of the table instead, so that nothing branches.
    word = advance(table.subsets, wide(test) * SUBSET_WORDS + (category >> 5))
    word = choose(is_subset, word, recast(table.nodes, table.subsets))
    is_listed = wide(word[0]) >> (category & 31) & 1 != 0
    goes_right = choose(is_subset, not is_listed, flip_top_bit(rank_of(value), table.nodes) > test)
    goes_right = choose(value != value, flags & MISSING_LEFT == 0, goes_right)
    return node + distance(table, node) + goes_right


@inlined
def plain_child_of(table: Any, node: int, rank: int) -> Any:
    """For a node without a subset."""
    return node + distance(table, node) + (rank > table.nodes[2 * node])


@inlined
def add_vote(votes: Any, is_dense: bool, leaf: int, sums: Pointer, width: int) -> None:
    if is_dense:
        sums[0] += votes.values[leaf * width]
        for place in range(1, MAX_DENSE_WIDTH):
            if place < width:
                sums[place] += votes.values[leaf * width + place]
        return
    entry, end = wide(votes.starts[leaf]), votes.starts[leaf + 1]
    while entry < end:
        sums[votes.columns[entry]] += votes.values[entry]
        entry += 1


@inlined
def _prefetch_votes(votes: Any, leaves: Pointer, count: int) -> None:
    """`add_vote` branches on what it loads, so it would wait for one leaf after another."""
    for i in range(count):
        entry = votes.starts[leaves[i]]
        prefetch(advance(votes.columns, entry))
        prefetch(advance(votes.values, entry))


class Walks(NamedTuple):
    """Pairs of a row and a tree, which go down together so that their loads overlap."""

    rows: Pointer
    leaves: Pointer
    # Of the walks still under way
    numbers: Pointer
    offsets: Pointer
    nodes: Pointer


@inlined
def _walks_in(scratch: HostArray, start: int) -> Walks:
    first, size = advance(pointer(scratch), start), scratch.shape[1]
    return Walks(
        first,
        advance(first, size),
        advance(first, 2 * size),
        advance(first, 3 * size),
        advance(first, 4 * size),
    )


class Ranked(NamedTuple):
    """A block of rows as ranks. If it has NaN, each row is there twice: with the highest rank for
    NaN, and then with the lowest. A node's MISSING_LEFT flag is the bit above its feature, so a
    wider `mask` picks the copy, and a step costs no more."""

    ranks: Pointer
    stride: int
    mask: int


def ranks_for(table: NodeTable, X: HostArray) -> HostArray:
    return np.empty(X.size + (len(X) << table.feature_bits), table.nodes.dtype)


@inlined
def _rank(table: Any, X: HostArray, ranks: Pointer, is_wanted: bool) -> Ranked:
    values, any_missing, n_columns = pointer(X), False, X.shape[1]
    for i in range(X.size * is_wanted):
        any_missing |= values[i] != values[i]
        ranks[i] = flip_top_bit(rank_of(values[i]), ranks)
    second = wide(any_missing) << table.feature_bits
    for row in range(len(X) * any_missing):
        own, high = advance(values, row * n_columns), advance(ranks, row * (second + n_columns))
        for column in range(n_columns):
            key, is_missing = flip_top_bit(rank_of(own[column]), ranks), own[column] != own[column]
            high[column] = choose(is_missing, key | ~key, key)
            high[second + column] = choose(is_missing, key & ~key, key)
    return Ranked(ranks, second + n_columns, second | (1 << table.feature_bits) - 1)


@inlined
def _ranked_child_of(table: Any, node: int, row: Pointer, mask: int) -> Any:
    return plain_child_of(table, node, row[wide(table.nodes[2 * node + 1]) & mask])


@inlined
def _walk(
    table: Any,
    values: Pointer,
    ranked: Ranked,
    walks: Walks,
    n_walks: int,
    is_plain: bool,
    reads_few: bool,
    has_surrogates: bool,
) -> None:
    """Walk at most _WALKS_TOGETHER. Those that have reached a leaf are dropped now and then."""
    for i in range(n_walks):
        walks.numbers[i] = i
    n_steps = table.mean_depth
    while n_walks:
        for _ in range(n_steps + 1 >> 1 if is_plain else n_steps):
            if is_plain:
                for i in range(n_walks):  # Two steps share one load and store of the walk.
                    node, own = wide(walks.nodes[i]), advance(ranked.ranks, walks.offsets[i])
                    node = _ranked_child_of(table, node, own, ranked.mask)
                    walks.nodes[i] = _ranked_child_of(table, node, own, ranked.mask)
            else:
                for i in range(n_walks):
                    node, row = wide(walks.nodes[i]), advance(values, walks.offsets[i])
                    value = row[feature_of(table, node)]
                    if reads_few and value == value:  # Short steps let more slow loads overlap.
                        rank = flip_top_bit(rank_of(value), table.nodes)
                        node = plain_child_of(table, node, rank)
                        prefetch(advance(row, feature_of(table, node)))
                    else:
                        node = child_of(table, node, value, row, has_surrogates)
                    walks.nodes[i] = node
        n_left = 0
        for i in range(n_walks):
            node, number = walks.nodes[i], walks.numbers[i]
            walks.leaves[number] = node
            walks.nodes[n_left], walks.numbers[n_left] = node, number
            walks.offsets[n_left] = walks.offsets[i]
            n_left += not is_leaf(table, node)
        n_walks, n_steps = n_left, _STEPS_BETWEEN_COMPACTIONS


@inlined
def _start_walks(
    walks: Walks, root: int, shape: tuple[int, int], skipped: HostArray, tree: int, first_row: int
) -> int:
    count, stride = shape
    if count == 1 and not skipped.size:
        walks.rows[0], walks.offsets[0], walks.nodes[0] = 0, 0, root
        return 1
    if skipped.size:
        skips, count = advance(pointer(skipped), tree * skipped.shape[1] + first_row), 0
        for row in range(shape[0]):
            walks.rows[count] = row
            count += skips[row] == 0
    else:
        for row in range(count):
            walks.rows[row] = row
    for i in range(count):
        walks.offsets[i], walks.nodes[i] = walks.rows[i] * stride, root
    return int(count)


@kernel
def walk_block(
    table_arrays: NodeTable,
    vote_arrays: Votes,
    X: HostArray,
    skipped: HostArray,
    first_row: int,
    sums: HostArray,
    leaves: HostArray,
    scratch: HostArray,
    ranks: HostArray,
) -> None:
    """Fill in `leaves` for the rows of X or, if it is empty, add their votes to `sums`.

    `ranks` is from `ranks_for`, or is empty if the walks are to read the values.
    """
    table, votes, walks = pointers(table_arrays), pointers(vote_arrays), _walks_in(scratch, 0)
    n_rows, n_trees = len(X), len(table_arrays.roots)
    has_surrogates, is_dense = table_arrays.surrogate_starts.size > 0, vote_arrays.starts.size == 0
    ranked = _rank(table, X, pointer(ranks), ranks.size > 0)
    is_plain = ranks.size > 0 and not (has_surrogates and ranked.stride > X.shape[1])
    shape = n_rows, ranked.stride if is_plain else X.shape[1]
    own_sums, width = advance(pointer(sums), first_row * sums.shape[1]), sums.shape[1]
    is_small_and_even = table.is_even and table.max_nodes <= _MOST_LOCKSTEP_NODES
    if (
        is_plain
        and is_small_and_even
        and is_dense
        and leaves.size + skipped.size == 0
        and n_rows >= 32
    ):
        _vote_in_lockstep(table, n_trees, votes, ranked, n_rows, walks.nodes, own_sums, width)
        return
    trees_at_once = scratch.shape[1] // n_rows
    for first_tree in range(0, n_trees, trees_at_once):
        trees, n_walks = range(first_tree, min(first_tree + trees_at_once, n_trees)), 0
        for tree in trees:
            n_walks += _start_walks(
                _walks_in(scratch, n_walks), table.roots[tree], shape, skipped, tree, first_row
            )
        for start in range(0, n_walks, _WALKS_TOGETHER):
            count = min(_WALKS_TOGETHER, n_walks - start)
            _walk(
                table,
                pointer(X),
                ranked,
                _walks_in(scratch, start),
                count,
                is_plain,
                ranks.size + table_arrays.subsets.size == 0,
                has_surrogates,
            )
            # These loads miss the cache, and so overlap with the next walks.
            for i in range(start, start + count * (leaves.size == 0)):
                leaf = wide(walks.leaves[i])
                if is_dense:
                    prefetch(advance(votes.values, leaf * width))
                else:
                    prefetch(advance(votes.starts, leaf))
        if leaves.size:
            for tree in trees:
                for row in range(n_rows):
                    leaf = walks.leaves[(tree - first_tree) * n_rows + row]
                    leaves[first_row + row, tree] = leaf - table.roots[tree]
        else:
            if n_rows < _FEW_ROWS and not is_dense:
                _prefetch_votes(votes, walks.leaves, n_walks)
            for i in range(n_walks):
                row_sums = advance(own_sums, walks.rows[i] * width)
                add_vote(votes, is_dense, wide(walks.leaves[i]), row_sums, width)


@inlined
def _vote_in_lockstep(
    table: Any,
    n_trees: int,
    votes: Any,
    ranked: Ranked,
    n_rows: int,
    nodes: Pointer,
    sums: Pointer,
    width: int,
) -> None:
    """For trees of even depth, where keeping lists of walks would cost more than it saves."""
    stride = ranked.stride
    for tree in range(n_trees):
        root = wide(table.roots[tree])
        for first in range(0, n_rows, _WALKS_TOGETHER):
            count, left = min(_WALKS_TOGETHER, n_rows - first), root + distance(table, root)
            place, threshold = wide(table.nodes[2 * root + 1]) & ranked.mask, table.nodes[2 * root]
            column = advance(ranked.ranks, first * stride + place)
            for i in range(count):
                nodes[i] = left + (column[i * stride] > threshold)
            for _ in range(table.mean_depth - 1):
                for i in range(count):
                    row = advance(ranked.ranks, (first + i) * stride)
                    nodes[i] = _ranked_child_of(table, wide(nodes[i]), row, ranked.mask)
            for i in range(count):
                node, row = wide(nodes[i]), advance(ranked.ranks, (first + i) * stride)
                while not is_leaf(table, node):
                    node = _ranked_child_of(table, node, row, ranked.mask)
                add_vote(votes, True, node, advance(sums, (first + i) * width), width)


@inlined
def _loss(answer: float, truth: float) -> int:
    return int(min((answer - truth) * (answer - truth), 1.0) * LOSS_UNIT)


@inlined
def _leaf_from(
    table: Any, node: int, own: Pointer, swapped: int, donor: Pointer, has_surrogates: bool
) -> int:
    while not is_leaf(table, node):
        feature = feature_of(table, node)
        node = child_of(
            table, node, (donor if feature == swapped else own)[feature], own, has_surrogates
        )
    return node


@kernel
def add_permutation_losses(
    table_arrays: NodeTable,
    answers: HostArray,
    X: HostArray,
    truth: HostArray,
    rows: HostArray,
    span: tuple[int, int],
    root: int,
    key: int,
    last_visitor: HostArray,
    losses: HostArray,
) -> None:
    """Only a column that a row's path tests can change its leaf, from the first test on."""
    table, n_listed, n_columns = pointers(table_arrays), len(rows), X.shape[1]
    has_surrogates = table_arrays.surrogate_starts.size > 0
    for place in range(*span):
        own, own_truth = advance(pointer(X), rows[place] * n_columns), truth[rows[place]]
        own_leaf = _leaf_from(table, root, own, -1, own, has_surrogates)
        own_loss, node = _loss(answers[own_leaf], own_truth), root
        while not is_leaf(table, node):
            feature = feature_of(table, node)
            if last_visitor[feature] != place:
                last_visitor[feature] = place
                shift = 1 + scale_down(draw(key, FOR_SHUFFLE, feature), n_listed - 1)
                donor = advance(pointer(X), rows[(place + shift) % n_listed] * n_columns)
                leaf = _leaf_from(table, node, own, feature, donor, has_surrogates)
                losses[feature] += _loss(answers[leaf], own_truth) - own_loss
            node = child_of(table, node, own[feature], own, has_surrogates)
