"""One step down a tree. Twin: Table in predict.cu."""

from typing import Any

import numpy as np

from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    advance,
    choose,
    flip_top_bit,
    recast,
    wide,
)
from gpuml.kernels._cpu.jit import inlined
from gpuml.kernels.trees.float_keys import rank_of
from gpuml.kernels.trees.forest import IS_REVERSED, IS_SUBSET, MISSING_LEFT, SUBSET_WORDS
from gpuml.kernels.trees.predict import FLAG_BITS, MAX_DENSE_WIDTH, SURROGATE_WORDS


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
    """For rows without NaN in trees without subsets."""
    return node + distance(table, node) + (rank > table.nodes[2 * node])


@inlined
def add_vote(votes: Any, is_dense: bool, leaf: int, sums: Pointer, width: int) -> None:
    if is_dense:
        sums[0] += votes.shares[leaf * width]
        for place in range(1, MAX_DENSE_WIDTH):
            if place < width:
                sums[place] += votes.shares[leaf * width + place]
        return
    entry, end = wide(votes.starts[leaf]), votes.starts[leaf + 1]
    while entry < end:
        sums[votes.columns[entry]] += votes.shares[entry]
        entry += 1
