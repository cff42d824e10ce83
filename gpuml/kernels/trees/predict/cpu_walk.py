"""Walking blocks of rows down trees. Twin: predict.cu."""

from typing import Any, NamedTuple

from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    advance,
    flip_top_bit,
    pointer,
    pointers,
    prefetch,
    wide,
)
from gpuml.kernels._cpu.jit import inlined, kernel
from gpuml.kernels.trees.float_keys import rank_of
from gpuml.kernels.trees.predict import NodeTable, Votes
from gpuml.kernels.trees.predict.cpu_step import (
    add_vote,
    child_of,
    distance,
    feature_of,
    is_leaf,
    plain_child_of,
)
from gpuml.runtime.backend import HostArray

N_WALK_ARRAYS = 5
_STEPS_BETWEEN_SWEEPS = 3
_WALKS_TOGETHER = 128  # Their rows stay in the nearest cache from step to step.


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


@inlined
def _rank_if_plain(X: HostArray, ranks: Pointer) -> bool:
    values, any_missing = pointer(X), False
    for i in range(X.size):
        any_missing |= values[i] != values[i]
        ranks[i] = flip_top_bit(rank_of(values[i]), ranks)
    return not any_missing


@inlined
def _walk(
    table: Any,
    values: Pointer,
    ranks: Pointer,
    walks: Walks,
    n_walks: int,
    is_plain: bool,
    reads_few: bool,
    has_surrogates: bool,
) -> None:
    """Walk at most _WALKS_TOGETHER. Those that have reached a leaf are swept out now and then."""
    for i in range(n_walks):
        walks.numbers[i] = i
    n_steps = table.mean_depth
    while n_walks:
        for _ in range(n_steps):
            if is_plain:
                for i in range(n_walks):
                    node = wide(walks.nodes[i])
                    rank = ranks[walks.offsets[i] + feature_of(table, node)]
                    walks.nodes[i] = plain_child_of(table, node, rank)
            else:
                for i in range(n_walks):
                    node, row = wide(walks.nodes[i]), advance(values, walks.offsets[i])
                    value = row[feature_of(table, node)]
                    if reads_few and value == value:  # Short steps let more slow loads overlap.
                        node = plain_child_of(table, node, flip_top_bit(rank_of(value), ranks))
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
        n_walks, n_steps = n_left, _STEPS_BETWEEN_SWEEPS


@inlined
def _start_walks(
    walks: Walks, root: int, X: HostArray, skipped: HostArray, tree: int, first_row: int
) -> int:
    count, n_columns = X.shape
    if skipped.size:
        skips, count = advance(pointer(skipped), tree * skipped.shape[1] + first_row), 0
        for row in range(len(X)):
            walks.rows[count] = row
            count += skips[row] == 0
    else:
        for row in range(count):
            walks.rows[row] = row
    for i in range(count):
        walks.offsets[i], walks.nodes[i] = walks.rows[i] * n_columns, root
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

    `ranks` has room for the cells of X, or is empty if the walks are to read the values.
    """
    table, votes, walks = pointers(table_arrays), pointers(vote_arrays), _walks_in(scratch, 0)
    n_rows, n_trees = len(X), len(table_arrays.roots)
    is_plain = ranks.size > 0 and _rank_if_plain(X, pointer(ranks))
    has_surrogates, is_dense = table_arrays.surrogate_starts.size > 0, vote_arrays.starts.size == 0
    own_sums, width = advance(pointer(sums), first_row * sums.shape[1]), sums.shape[1]
    if is_plain and table.is_even and is_dense and leaves.size + skipped.size == 0 and n_rows >= 32:
        _vote_in_step(table, n_trees, votes, pointer(ranks), X.shape, walks.nodes, own_sums, width)
        return
    trees_at_once = scratch.shape[1] // n_rows
    for first_tree in range(0, n_trees, trees_at_once):
        trees, n_walks = range(first_tree, min(first_tree + trees_at_once, n_trees)), 0
        for tree in trees:
            n_walks += _start_walks(
                _walks_in(scratch, n_walks), table.roots[tree], X, skipped, tree, first_row
            )
        for start in range(0, n_walks, _WALKS_TOGETHER):
            count = min(_WALKS_TOGETHER, n_walks - start)
            _walk(
                table,
                pointer(X),
                pointer(ranks),
                _walks_in(scratch, start),
                count,
                is_plain,
                ranks.size + table_arrays.subsets.size == 0,
                has_surrogates,
            )
        if leaves.size:
            for tree in trees:
                for row in range(n_rows):
                    leaf = walks.leaves[(tree - first_tree) * n_rows + row]
                    leaves[first_row + row, tree] = leaf - table.roots[tree]
        else:
            for i in range(n_walks):
                row_sums = advance(own_sums, walks.rows[i] * width)
                add_vote(votes, is_dense, wide(walks.leaves[i]), row_sums, width)


@inlined
def _vote_in_step(
    table: Any,
    n_trees: int,
    votes: Any,
    ranks: Pointer,
    shape: tuple[int, int],
    nodes: Pointer,
    sums: Pointer,
    width: int,
) -> None:
    """For trees of even depth, where keeping lists of walks would cost more than it saves."""
    n_rows, n_columns = shape
    for tree in range(n_trees):
        root = wide(table.roots[tree])
        for first in range(0, n_rows, _WALKS_TOGETHER):
            count, rows = min(_WALKS_TOGETHER, n_rows - first), advance(ranks, first * n_columns)
            column, left = advance(rows, feature_of(table, root)), root + distance(table, root)
            threshold = table.nodes[2 * root]
            for i in range(count):
                nodes[i] = left + (column[i * n_columns] > threshold)
            for _ in range(table.mean_depth - 1):
                for i in range(count):
                    node = wide(nodes[i])
                    nodes[i] = plain_child_of(
                        table, node, rows[i * n_columns + feature_of(table, node)]
                    )
            for i in range(count):
                node = wide(nodes[i])
                while not is_leaf(table, node):
                    node = plain_child_of(
                        table, node, rows[i * n_columns + feature_of(table, node)]
                    )
                add_vote(votes, True, node, advance(sums, (first + i) * width), width)
