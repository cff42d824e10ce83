"""The order of best-first growth: what one task decides between the steps of its team."""

import math
from typing import Any

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, reinterpret, wide
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels.trees.binning import N_BINS
from gpuml.kernels.trees.forest import SUBSET_WORDS
from gpuml.kernels.trees.grow import cpu_frontier as at
from gpuml.kernels.trees.grow.best_first import FOUR_OVER_PI, MIN_RELATIVE_GAIN, SMALLEST_BOUND
from gpuml.kernels.trees.grow.cpu_frontier import (
    NO_NODE,
    NO_SLOT,
    Frontier,
    Table,
    bits,
    newton_of,
    part_of,
    reals,
    record_of,
    words_of,
)
from gpuml.kernels.trees.grow.cpu_newton import (
    MISSING_CELL,
    hessian_of,
    own_score,
    rows_in,
    value_of,
)
from gpuml.kernels.trees.grow.cpu_state import NO_SCORE
from gpuml.kernels.trees.grow.cpu_team import may_split
from gpuml.kernels.trees.hashing import FOR_CANDIDATE, FOR_CHILD, draw

_NO_DRAW = np.uint64(2**64 - 1)


@inlined
def _unit_for(largest: float, n_bits: int) -> Any:
    """The power of two in which a number up to `largest` takes `n_bits`."""
    exponent = (reinterpret(max(np.float64(largest), SMALLEST_BOUND), np.int64) >> 52) + 1
    return reinterpret((exponent - n_bits) << 52, np.float64)


@inlined
def square_scale(table: Table, bounds: Pointer) -> float:
    """What gradients are multiplied by before they are squared, or 0 if that sum is not needed."""
    return float(table.has_categories / _unit_for(bounds[0], (62 - table.count_bits) // 2))


@helper
def start_tree(table: Table, tree: Frontier, key: int, bounds: Pointer) -> None:
    """Make the root FILLED. `bounds` are the largest |gradient| and hessian."""
    words, root = tree.words, words_of(tree, 0)
    reals(words)[at.GRADIENT_UNIT] = _unit_for(bounds[0], 62 - table.count_bits)
    reals(words)[at.HESSIAN_UNIT] = _unit_for(bounds[1], 63 - 2 * table.count_bits)
    words[at.N_NODES], words[at.N_OPEN], words[at.N_FREE] = 1, 0, tree.n_slots
    for slot in range(tree.n_slots):
        tree.free_slots[slot], tree.holders[slot] = tree.n_slots - 1 - slot, NO_NODE
    root[at.DEPTH], root[at.KEY], root[at.SLOT] = 0, key, NO_SLOT
    reals(root)[at.LOWER], reals(root)[at.UPPER] = -table.limits.max_value, table.limits.max_value
    for word in range(table.n_group_words):
        tree.live_groups[word] = _NO_DRAW
    words[at.DERIVED] = words[at.WAITING] = 0
    _choose_candidates(table, tree, wide(0))
    _fill_next(table, tree, wide(0), table.n_rows)


@helper
def total_root(table: Table, tree: Frontier, bounds: Pointer) -> None:
    """Once the root is filled, take its cell from its first column."""
    root, squares = words_of(tree, 0), 0
    root[at.FIRST] = root[at.SECOND] = 0
    for part in range(tree.words[at.N_PARTS]):
        cells = part_of(table, tree, part, 0)
        for code in range(table.n_bins[0] + 1):
            cell = advance(cells, 2 * code if code < table.n_bins[0] else MISSING_CELL)
            root[at.FIRST] += cell[0]
            root[at.SECOND] += cell[1]
    _record(table, tree, wide(0))
    if table.has_categories:
        for task in range(tree.n_tasks):
            squares += tree.squares[task]
        scale, newton = square_scale(table, bounds), newton_of(table, tree, 0)
        dispersion = squares / scale / scale / hessian_of(newton, newton.second)
        reals(tree.words)[at.PENALTY] = FOUR_OVER_PI * table.limits.category_penalty * dispersion


@helper
def _record(table: Table, tree: Frontier, node: int) -> None:
    newton, record = newton_of(table, tree, node), record_of(tree, node)
    record[at.N_ROWS], record[at.LEFT_CHILD] = rows_in(newton, newton.second), 0
    reals(record)[at.VALUE] = value_of(newton, newton.first, newton.second) if newton.second else 0


@helper
def _fill_next(table: Table, tree: Frontier, node: int, n_rows: int) -> None:
    words = tree.words
    if words[at.N_FREE] == 0:  # The open leaf that would be split last gives way.
        last = NO_NODE
        for slot in range(tree.n_slots):
            holder = tree.holders[slot]
            if holder != NO_NODE and (last == NO_NODE or _comes_before(tree, last, holder)):
                last = holder
        _release(tree, last)
    words[at.WORK] += (n_rows + N_BINS) * table.n_columns
    words[at.N_FREE] -= 1
    words[at.FILLED], words_of(tree, node)[at.SLOT] = node, tree.free_slots[words[at.N_FREE]]
    words[at.N_PARTS] = tree.n_tasks if n_rows > table.rows_worth_parts else 1


@inlined
def _comes_before(tree: Frontier, node: int, other: int) -> bool:
    gains = reals(record_of(tree, node))[at.GAIN], reals(record_of(tree, other))[at.GAIN]
    return bool(gains[0] > gains[1] or (gains[0] == gains[1] and node < other))


@inlined
def _release(tree: Frontier, node: int) -> None:
    own = words_of(tree, node)
    if own[at.SLOT] != NO_SLOT:
        tree.holders[own[at.SLOT]] = NO_NODE
        tree.free_slots[tree.words[at.N_FREE]], own[at.SLOT] = own[at.SLOT], NO_SLOT
        tree.words[at.N_FREE] += 1


@helper
def _choose_candidates(table: Table, tree: Frontier, node: int) -> None:
    n_words, share = table.n_group_words, table.limits.max_features
    if n_words == 0 and share == 1:
        return
    chosen = advance(tree.candidates, (node & 1) * table.n_columns)
    live, key, n_allowed = (
        advance(tree.live_groups, node * n_words),
        words_of(tree, node)[at.KEY],
        0,
    )
    for column in range(table.n_columns):
        is_allowed = n_words == 0
        for word in range(n_words):
            is_allowed |= (live[word] & table.groups[column * n_words + word]) != 0
        chosen[column], n_allowed = is_allowed, n_allowed + is_allowed
        tree.draws[column] = draw(key, FOR_CANDIDATE, column) if is_allowed else _NO_DRAW
    # The bound below which as many draws lie as are wanted, found bit by bit.
    n_wanted, bound = math.ceil(share * n_allowed), np.uint64(0)
    for bit in range(63, -1, -1):
        trial, n_below = bound | np.uint64(1) << np.uint64(bit), 0
        for column in range(table.n_columns):
            n_below += tree.draws[column] < trial
        if n_below <= n_wanted:
            bound = trial
        if n_below == n_wanted:
            break
    for column in range(table.n_columns):
        chosen[column] &= tree.draws[column] < bound


@helper
def open_searched(table: Table, tree: Frontier) -> bool:
    """Queue FILLED and DERIVED by their best splits. Says whether another node is FILLED now."""
    words = tree.words
    for child in range(1 + (words[at.DERIVED] != 0)):
        best = advance(tree.best, child * at.BEST_WORDS)
        for task in range(1, tree.n_tasks):
            other = advance(tree.best, (2 * task + child) * at.BEST_WORDS)
            if reals(other)[at.SCORE] > reals(best)[at.SCORE]:
                best = other
        _open(table, tree, words[at.DERIVED] if child else words[at.FILLED], best)
    waiting, words[at.WAITING] = words[at.WAITING], 0
    if waiting:
        _fill_next(table, tree, waiting, wide(record_of(tree, waiting)[at.N_ROWS]))
    return bool(waiting)


@inlined
def _open(table: Table, tree: Frontier, node: int, best: Pointer) -> None:
    score, before = reals(best)[at.SCORE], own_score(newton_of(table, tree, node))
    if score == NO_SCORE or not score - before > MIN_RELATIVE_GAIN * before:
        _release(tree, node)
        return
    record, own, gain = record_of(tree, node), words_of(tree, node), score - before
    reals(record)[at.GAIN] = gain
    record[at.FEATURE], record[at.LAST_LEFT_BIN] = best[at.BEST_FEATURE], best[at.BEST_BIN]
    for word in range(SUBSET_WORDS):
        bits(record)[at.SIDES + word] = bits(advance(best, at.BEST_SIDES))[word]
    own[at.LEFT_FIRST], own[at.LEFT_SECOND] = best[at.BEST_FIRST], best[at.BEST_SECOND]
    leaves, place, stop = tree.open_leaves, 0, tree.words[at.N_OPEN]
    while place < stop:
        middle = (place + stop) // 2
        is_later = _comes_before(tree, node, leaves[middle])
        place, stop = (middle + 1, stop) if is_later else (place, middle)
    for later in range(tree.words[at.N_OPEN], place, -1):
        leaves[later] = leaves[later - 1]
    leaves[place] = tree.holders[own[at.SLOT]] = node
    tree.words[at.N_OPEN] += 1


@helper
def split_best(table: Table, tree: Frontier) -> bool:
    """Make the best leaf PARENT and give it children, unless the tree is finished."""
    words, left = tree.words, tree.words[at.N_NODES]
    if left == tree.max_nodes or words[at.N_OPEN] == 0:
        return False
    words[at.N_OPEN] -= 1
    words[at.PARENT] = parent = tree.open_leaves[words[at.N_OPEN]]
    own, record, newton = (
        words_of(tree, parent),
        record_of(tree, parent),
        newton_of(table, tree, parent),
    )
    record[at.LEFT_CHILD], words[at.N_NODES], feature = left, left + 2, record[at.FEATURE]
    first, second = own[at.LEFT_FIRST], own[at.LEFT_SECOND]
    for side in range(2):
        child = words_of(tree, left + side)
        child[at.FIRST] = newton.first - first if side else first
        child[at.SECOND] = newton.second - second if side else second
        child[at.DEPTH], child[at.KEY] = own[at.DEPTH] + 1, draw(own[at.KEY], FOR_CHILD, side)
        child[at.LOWER], child[at.UPPER], child[at.SLOT] = own[at.LOWER], own[at.UPPER], NO_SLOT
        _record(table, tree, left + side)
        n_words = table.n_group_words
        for word in range(n_words):
            live = (
                tree.live_groups[parent * n_words + word] & table.groups[feature * n_words + word]
            )
            tree.live_groups[(left + side) * n_words + word] = live
    if table.directions[feature]:
        values = reals(record_of(tree, left))[at.VALUE], reals(record_of(tree, left + 1))[at.VALUE]
        lower = left + (table.directions[feature] < 0)
        reals(words_of(tree, lower))[at.UPPER] = middle = (values[0] + values[1]) / 2
        reals(words_of(tree, 2 * left + 1 - lower))[at.LOWER] = middle
    return True


@helper
def fill_children(table: Table, tree: Frontier) -> bool:
    """Make the smaller child of PARENT FILLED, unless neither child needs a search."""
    words, left = tree.words, tree.words[at.N_NODES] - 2
    parent = words_of(tree, words[at.PARENT])
    is_needed = table.is_shared or may_split(table, tree, left) or may_split(table, tree, left + 1)
    if words[at.N_NODES] == tree.max_nodes or not is_needed:
        _release(tree, words[at.PARENT])
        return False
    if not table.subtracts:
        _release(tree, words[at.PARENT])
    smaller = left + (record_of(tree, left + 1)[at.N_ROWS] < record_of(tree, left)[at.N_ROWS])
    larger = 2 * left + 1 - smaller
    words_of(tree, larger)[at.SLOT], parent[at.SLOT] = parent[at.SLOT], NO_SLOT
    is_derived = words_of(tree, larger)[at.SLOT] != NO_SLOT
    if is_derived:
        tree.holders[words_of(tree, larger)[at.SLOT]] = NO_NODE
    words[at.DERIVED], words[at.WAITING] = larger * is_derived, larger * (not is_derived)
    for side in range(2):
        _choose_candidates(table, tree, left + side)
    _fill_next(table, tree, smaller, wide(record_of(tree, smaller)[at.N_ROWS]))
    return True
