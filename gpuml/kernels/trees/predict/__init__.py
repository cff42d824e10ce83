"""Walking rows down trees.

In every function X is (rows, n_features) in the forest's dtype, C-contiguous on a GPU, and may
hold NaN. The bodies agree exactly.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cpu.jit import read_only
from gpuml.kernels.trees.float_keys import to_ranks
from gpuml.kernels.trees.forest import (
    IS_SUBSET,
    LEAF,
    MISSING_LEFT,
    Forest,
    Surrogates,
    left_children,
)
from gpuml.runtime.backend import Array, Backend, HostArray

FLAG_BITS = 2
SURROGATE_WORDS = 11
MAX_DENSE_WIDTH = 4
LOSS_UNIT = 2**30
_FEW_NODES = 2**12  # The host lays these out in less time than the launches would take.


class NodeTable(NamedTuple):
    """A forest laid out for walking, on one device."""

    nodes: Array
    """(nodes, 2), uint32 if all fits and otherwise uint64. The first word is a subset's index, or
    the threshold's rank with its top bit flipped: unsigned words compare in fewer instructions.
    The second holds, from the lowest bit, the feature, the flags and the distance to the left
    child. A leaf has distance 0 and sends every row left."""
    feature_bits: int
    subsets: Array
    roots: Array
    """int32 (trees,)"""
    mean_depth: int
    """Of the first tree, rounded up."""
    is_even: bool
    """Whether no row takes more than `mean_depth` steps in the first tree."""
    max_nodes: int
    """In any tree."""
    surrogate_starts: Array
    """int64 (nodes + 1,), or empty if the forest has no surrogates."""
    surrogates: Array
    """int64 (surrogates, SURROGATE_WORDS): feature, flags, rank, and the two sets of categories."""


class Votes(NamedTuple):
    """What each leaf adds to a row's sums: `values[starts[node]:starts[node + 1]]` to the
    `columns` at the same places or, if `starts` is empty, its own row of `values`."""

    values: Array
    starts: Array
    columns: Array

    @staticmethod
    def dense(backend: Backend, values: Array) -> "Votes":
        xp = backend.xp
        return Votes(_input(backend, values), xp.empty(0, np.int64), xp.empty(0, np.uint16))

    @staticmethod
    def sparse(
        backend: Backend, values: HostArray, counts: HostArray, columns: HostArray
    ) -> "Votes":
        """`counts` is the number of values that each node has."""
        starts = np.append(0, np.cumsum(counts, dtype=np.int64))
        places = map(backend.contiguous, (starts, columns.astype(np.uint16)))
        return Votes(_input(backend, values), *places)


def _input(backend: Backend, array: Array) -> Array:
    """A model's arrays are writable during its fit and not after it, and Numba would compile the
    walks for each case."""
    array = backend.contiguous(array)
    return read_only(array) if backend.xp is np else array


def node_table(backend: Backend, forest: Forest) -> NodeTable:
    xp = backend.xp if len(forest.feature) > _FEW_NODES else np
    place = np.asarray if xp is np else backend.asarray
    feature, roots = place(forest.feature), place(forest.roots, np.int32)
    is_leaf, flags = feature == LEAF, place(forest.flags)
    feature_bits = (forest.n_features - 1).bit_length()
    max_nodes = int(forest.tree_sizes.max())
    # A child lies at most half a tree further on.
    link_bits = feature_bits + FLAG_BITS + (max_nodes // 2 + 1).bit_length()
    word: Any = np.dtype("i4" if link_bits < 32 and forest.threshold.itemsize == 4 else "i8")
    nodes = xp.empty((len(feature), 2), word)
    ranks = to_ranks(xp, place(forest.threshold))
    largest = 2 ** (8 * word.itemsize - 1) - 1
    nodes[:, 0] = xp.where(is_leaf, word.type(largest), ranks) ^ ~largest
    if len(forest.subsets):
        nodes[xp.flatnonzero(flags & IS_SUBSET), 0] = xp.arange(len(forest.subsets), dtype=word)
    distances = left_children(xp, feature, roots) - xp.arange(len(feature), dtype=word)
    links = (distances << FLAG_BITS | flags) << feature_bits | feature
    nodes[:, 1] = xp.where(is_leaf, word.type(MISSING_LEFT << feature_bits), links)
    return NodeTable(
        backend.asarray(nodes.view(f"u{word.itemsize}")),
        feature_bits,
        _input(backend, forest.subsets),
        backend.asarray(roots),
        *_depth_hints(forest),
        max_nodes,
        *map(backend.contiguous, _surrogate_table(forest.surrogates)),
    )


def _depth_hints(forest: Forest) -> tuple[int, bool]:
    size = int(forest.tree_sizes[0])
    is_split = forest.feature[:size] != LEAF
    mean_depth = min(math.ceil(forest.weight[:size][is_split].sum() / forest.weight[0]), size)
    n_reached = 1
    for _ in range(mean_depth):
        n_reached = 1 + 2 * int(is_split[:n_reached].sum())
    return mean_depth, n_reached == size


def _surrogate_table(surrogates: Surrogates | None) -> tuple[HostArray, HostArray]:
    if surrogates is None:
        return np.empty(0, np.int64), np.empty((0, SURROGATE_WORDS), np.int64)
    words = np.zeros((len(surrogates.feature), SURROGATE_WORDS), np.int64)
    words[:, 0], words[:, 1] = surrogates.feature, surrogates.flags
    words[:, 2] = to_ranks(np, surrogates.threshold)
    words[surrogates.flags & IS_SUBSET != 0, 3:] = surrogates.subsets.view(np.int64)
    return np.append(0, np.cumsum(surrogates.counts, dtype=np.int64)), words


def find_leaves(backend: Backend, table: NodeTable, X: Array) -> Array:
    """Each row's leaf in each tree, counted from that tree's root: int32 (rows, trees)."""
    return backend.body(__name__).find_leaves(backend, table, X)


def add_votes(
    backend: Backend,
    table: NodeTable,
    votes: Votes,
    X: Array,
    sums: Array,
    skipped: Array | None = None,
) -> None:
    """Add each tree's vote to `sums`, float64 (rows, width), one tree after another.

    Dense votes are at most MAX_DENSE_WIDTH wide. A tree leaves out the rows where `skipped`,
    uint32 (trees, rows), is not zero.
    """
    backend.body(__name__).add_votes(backend, table, votes, X, sums, skipped)


def finished_votes(
    backend: Backend,
    table: NodeTable,
    votes: Votes,
    X: Array,
    width: int,
    finish: Callable[[Array], Array],
) -> Array:
    """`finish` of the sums that `add_votes` makes from zero. It must treat each row by itself, and
    may overwrite them: the CPU's threads call it on each block while that is in the cache."""
    return backend.body(__name__).finished_votes(backend, table, votes, X, width, finish)


def permutation_losses(
    backend: Backend,
    table: NodeTable,
    answers: Array,
    X: Array,
    truth: Array,
    tree_rows: list[Array],
    tree_keys: HostArray,
) -> HostArray:
    """How much each tree's loss grows when a column is permuted: int64 (trees, columns).

    `answers` (by node) and `truth` (by row) are float64. A row's loss is its squared error,
    capped at 1, in units of 1 / LOSS_UNIT. For column j, each of the m int32 rows in a tree's
    list takes the value of the row 1 + scale_down(draw(key, FOR_SHUFFLE, j), m - 1) places on.
    Surrogates see the row's own values.
    """
    body = backend.body(__name__)
    losses: HostArray = body.permutation_losses(
        backend, table, answers, X, truth, tree_rows, tree_keys
    )
    return losses
