"""What the steps of best-first growth pass to one another. Inside kernels, arrays are pointers.

A tree is grown by a team of tasks. Each owns a shard of the rows, for which it keeps every node's
lists, and a range of the columns, which it searches.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer_at, recast
from gpuml.kernels._cpu.jit import inlined
from gpuml.kernels._cpu.simd import aligned_zeros
from gpuml.kernels.trees.binning import N_BINS, Codes
from gpuml.kernels.trees.grow.best_first import NODE, Features, NewtonLimits
from gpuml.kernels.trees.grow.cpu_newton import Newton
from gpuml.kernels.trees.grow.cpu_pairs import STAGED_WORDS

COLUMN_STRIDE = 2 * N_BINS + 40
"""With a gap, or a code that many columns share would crowd one set of the cache."""
NO_SLOT = NO_NODE = -1
_MAX_STRETCH, _MIN_STRETCH = 2**14, 2**8
_ROWS_FOR_A_BIN = 0.25  # Reading so many rows of another core costs as much as adding a bin of its.

# The words of the tree under way. Those from GRADIENT_UNIT on are float64.
(
    N_NODES,
    N_OPEN,
    N_FREE,
    FIRST_RECORD,
    PARENT,
    FILLED,  # the node whose histograms are summed from its rows
    DERIVED,  # its sibling, if that has their parent's less these; or else 0
    WAITING,  # its sibling, if that must be summed from its rows next; or else 0
    N_PARTS,  # how many histograms share the rows of FILLED
    WORK,  # cells filled and searched since the caller last cleared it
    GRADIENT_UNIT,
    HESSIAN_UNIT,
    PENALTY,
) = range(13)

# A node's words: its cell, its left child's, and more. LOWER and UPPER are float64.
FIRST, SECOND, LEFT_FIRST, LEFT_SECOND, DEPTH, KEY, SLOT, LOWER, UPPER, NODE_WORDS = range(10)

# A NODE record as float64, and as int32.
VALUE, GAIN = range(2)
N_ROWS, LEFT_CHILD, FEATURE, LAST_LEFT_BIN, SIDES = range(4, 9)

# A task's best split of a node. SCORE is float64, and the sides are uint32.
SCORE, BEST_FEATURE, BEST_BIN, BEST_FIRST, BEST_SECOND, BEST_SIDES = range(6)
BEST_WORDS = 16


class Table(NamedTuple):
    """Read by all trees of a fit."""

    by_row: Pointer
    by_column: Pointer
    n_bins: Pointer
    is_categorical: Pointer
    directions: Pointer
    groups: Pointer
    n_rows: int
    n_columns: int
    n_group_words: int
    count_bits: int
    rows_worth_parts: int
    """In a larger node, tasks share out the rows and not the columns."""
    is_bounded: bool
    has_categories: bool
    is_shared: bool
    """Whether other machines hold rows too."""
    subtracts: bool
    limits: NewtonLimits

    @staticmethod
    def of(
        codes: Codes,
        features: Features,
        limits: NewtonLimits,
        n_all_rows: int,
        is_shared: bool,
        subtracts: bool,
    ) -> "Table":
        return Table(
            codes.by_row,
            codes.by_column,
            features.n_bins,
            features.is_categorical,
            features.directions,
            features.groups,
            len(codes.by_row),
            len(features.n_bins),
            features.groups.shape[1],
            n_all_rows.bit_length(),
            int(features.n_bins.sum() * _ROWS_FOR_A_BIN),
            bool(features.directions.any()),
            bool(features.is_categorical.any()),
            is_shared,
            subtracts,
            limits,
        )


class Frontier(NamedTuple):
    """One team's scratch space."""

    words: Pointer
    nodes: Pointer
    records: Pointer
    """As int32: room for the NODE records of one or more trees."""
    rows: Pointer
    """Shard after shard, and then as much spare room."""
    spans: Pointer
    """By task and node: where its rows in the bag start and stop, and where its others do."""
    open_leaves: Pointer
    """Those that may be split, the best last."""
    histograms: Pointer
    """By slot. After the nodes' slots, each task but the first has one for its part of the rows."""
    free_slots: Pointer
    holders: Pointer
    """By slot: the open leaf that has it, or NO_NODE."""
    squares: Pointer
    """By task"""
    staged: Pointer
    best: Pointer
    """By task, for FILLED and for DERIVED."""
    candidates: Pointer
    """By side and column: whether that child tries it."""
    draws: Pointer
    live_groups: Pointer
    """By node: the groups that hold every column on its path."""
    n_tasks: int
    n_slots: int
    max_nodes: int
    stretch: int
    """The shards take turns at this many rows, so that a sorted table shares out evenly too."""

    @staticmethod
    def sized_for(table: Table, n_tasks: int, n_slots: int) -> "Frontier":
        def zeros(*shape: int, dtype: Any = np.int64) -> Any:
            return aligned_zeros(shape, dtype).reshape(-1)

        max_nodes = 2 * table.limits.max_leaves - 1
        stretch = np.clip(table.n_rows // (16 * n_tasks), _MIN_STRETCH, _MAX_STRETCH)
        return Frontier(
            words=zeros(PENALTY + 1),
            nodes=zeros(max_nodes, NODE_WORDS),
            records=zeros(0, dtype=np.int32),
            rows=zeros(2, table.n_rows + n_tasks * int(stretch) + 64, dtype=np.uint32),
            spans=zeros(n_tasks, max_nodes, 4),
            open_leaves=zeros(max_nodes),
            histograms=zeros(n_slots + n_tasks - 1, table.n_columns, COLUMN_STRIDE),
            free_slots=zeros(n_slots),
            holders=zeros(n_slots),
            squares=zeros(n_tasks),
            staged=zeros(n_tasks, STAGED_WORDS),
            best=zeros(n_tasks, 2, BEST_WORDS),
            candidates=np.ones(2 * table.n_columns, np.uint8),
            draws=zeros(table.n_columns, dtype=np.uint64),
            live_groups=zeros(max_nodes, table.n_group_words, dtype=np.uint64),
            n_tasks=n_tasks,
            n_slots=n_slots,
            max_nodes=max_nodes,
            stretch=int(stretch),
        )


_RECORD_WORDS = NODE.itemsize // 4


@inlined
def record_of(tree: Frontier, node: int) -> Pointer:
    return advance(tree.records, (tree.words[FIRST_RECORD] + node) * _RECORD_WORDS)


@inlined
def words_of(tree: Frontier, node: int) -> Pointer:
    return advance(tree.nodes, node * NODE_WORDS)


@inlined
def span_of(tree: Frontier, task: int, node: int) -> Pointer:
    return advance(tree.spans, 4 * (task * tree.max_nodes + node))


@inlined
def spare_rows(table: Table, tree: Frontier) -> Pointer:
    return advance(tree.rows, table.n_rows + tree.n_tasks * tree.stretch + 64)


@inlined
def cells_of(table: Table, tree: Frontier, slot: int, column: int) -> Pointer:
    return advance(tree.histograms, (slot * table.n_columns + column) * COLUMN_STRIDE)


@inlined
def part_of(table: Table, tree: Frontier, part: int, column: int) -> Pointer:
    """One of the N_PARTS histograms of FILLED. The first is in its own slot."""
    slot = tree.n_slots + part - 1 if part else words_of(tree, tree.words[FILLED])[SLOT]
    return cells_of(table, tree, slot, column)


@inlined
def newton_of(table: Table, tree: Frontier, node: int) -> Newton:
    units, own = reals(tree.words), words_of(tree, node)
    return Newton(
        table.limits,
        table.count_bits,
        units[GRADIENT_UNIT],
        units[HESSIAN_UNIT],
        table.is_bounded,
        reals(own)[LOWER],
        reals(own)[UPPER],
        own[FIRST],
        own[SECOND],
    )


@inlined
def reals(words: Pointer) -> Pointer:
    return recast(words, pointer_at(0, np.float64))


@inlined
def bits(words: Pointer) -> Pointer:
    return recast(words, pointer_at(0, np.uint32))
