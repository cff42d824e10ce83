"""The steps of best-first growth that all tasks of a team take side by side."""

from gpuml.kernels._cpu.intrinsics import Pointer, add_pair, advance, prefetch, wide
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels.trees.binning import MISSING_BIN
from gpuml.kernels.trees.grow import cpu_frontier as at
from gpuml.kernels.trees.grow.cpu_frontier import (
    COLUMN_STRIDE,
    Frontier,
    Table,
    bits,
    cells_of,
    newton_of,
    part_of,
    reals,
    record_of,
    span_of,
    spare_rows,
    words_of,
)
from gpuml.kernels.trees.grow.cpu_newton import (
    MISSING_CELL,
    Cut,
    rows_in,
    search_categories,
    search_ordered,
)
from gpuml.kernels.trees.grow.cpu_pairs import (
    ROWS_AT_ONCE,
    STAGED_WORDS,
    add_staged_rows,
    stage_row,
)
from gpuml.kernels.trees.grow.cpu_partition import partition_in_order
from gpuml.kernels.trees.grow.cpu_state import NO_SCORE

_PREFETCH_ROWS = 32


@inlined
def _own_columns(table: Table, tree: Frontier, task: int) -> tuple[int, int]:
    return table.n_columns * task // tree.n_tasks, table.n_columns * (task + 1) // tree.n_tasks


@helper
def list_rows(table: Table, tree: Frontier, task: int, pairs: Pointer, unit: float) -> None:
    """Put the shard's rows in the root. With a `unit`, also sum their squared gradients in it."""
    step = tree.n_tasks * tree.stretch
    start = task * ((table.n_rows + step - 1) // step) * tree.stretch
    rows, others = advance(tree.rows, start), advance(spare_rows(table, tree), start)
    n_in_bag = n_others = squares = 0
    for first in range(task * tree.stretch, table.n_rows, step):
        count, own, n_here = min(tree.stretch, table.n_rows - first), advance(pairs, 2 * first), 0
        for i in range(count):
            rows[n_in_bag + i] = first + i
            n_here += own[2 * i + 1] > 0
            squares += int(own[2 * i] * unit) * int(own[2 * i] * unit)
        if n_here == count:
            n_in_bag += count
            continue
        for i in range(count):
            rows[n_in_bag] = others[n_others] = first + i
            is_in_bag = wide(own[2 * i + 1] > 0)
            n_in_bag, n_others = n_in_bag + is_in_bag, n_others + 1 - is_in_bag
    for i in range(n_others):
        rows[n_in_bag + i] = others[i]
    span, tree.squares[task] = span_of(tree, task, 0), squares
    span[0], span[1] = start, start + n_in_bag
    span[2], span[3] = span[1], span[1] + n_others


@helper
def partition_rows(table: Table, tree: Frontier, task: int) -> None:
    """Send the shard's rows in PARENT to its children."""
    parent = tree.words[at.PARENT]
    record, span = record_of(tree, parent), span_of(tree, task, parent)
    left = span_of(tree, task, wide(record[at.LEFT_CHILD]))
    right, sides = advance(left, 4), bits(advance(record, at.SIDES))
    codes = advance(table.by_column, record[at.FEATURE] * table.n_rows)
    for kind in range(0, 4, 2):
        start, stop = span[kind], span[kind + 1]
        rows, spare = advance(tree.rows, start), advance(spare_rows(table, tree), start)
        middle = start + partition_in_order(sides, codes, rows, spare, stop - start)
        left[kind], left[kind + 1], right[kind], right[kind + 1] = start, middle, middle, stop


@helper
def fill_histograms(table: Table, tree: Frontier, task: int, pairs: Pointer) -> None:
    """For FILLED: sum the task's own rows in all columns or, if there is one part, all rows in its
    own columns."""
    first, stop, shards, part = 0, table.n_columns, (task, task + 1), task
    if tree.words[at.N_PARTS] == 1:
        (first, stop), shards, part = _own_columns(table, tree, task), (0, tree.n_tasks), 0
    cells, staged = part_of(table, tree, part, first), advance(tree.staged, task * STAGED_WORDS)
    for column in range(stop - first):
        own = advance(cells, column * COLUMN_STRIDE)
        for word in range(2 * table.n_bins[first + column]):
            own[word] = 0
        own[MISSING_CELL] = own[MISSING_CELL + 1] = 0
    units, codes = reals(tree.words), advance(table.by_row, first)
    gradient_scale, hessian_scale = 1 / units[at.GRADIENT_UNIT], 1 / units[at.HESSIAN_UNIT]
    for shard in range(shards[0], shards[1]):
        span = span_of(tree, shard, tree.words[at.FILLED])
        for start in range(span[0], span[1], ROWS_AT_ONCE):
            rows, count = advance(tree.rows, start), min(ROWS_AT_ONCE, span[1] - start)
            for i in range(count):
                row = wide(rows[i])
                prefetch(advance(pairs, 2 * wide(rows[i + _PREFETCH_ROWS])))
                gradient = int(pairs[2 * row] * gradient_scale)
                hessian = max(int(pairs[2 * row + 1] * hessian_scale + 0.5), 1)
                second = hessian << table.count_bits | 1
                stage_row(staged, i, codes, row * table.n_columns, gradient, second)
            add_staged_rows(staged, count, codes, stop - first, cells, COLUMN_STRIDE)


@helper
def search_columns(table: Table, tree: Frontier, task: int, extras: bool | None) -> None:
    """Finish the histograms of FILLED and DERIVED in the task's columns, and search them."""
    filled, derived = tree.words[at.FILLED], tree.words[at.DERIVED]
    first, stop = _own_columns(table, tree, task)
    for child in range(2):
        reals(advance(tree.best, (2 * task + child) * at.BEST_WORDS))[at.SCORE] = NO_SCORE
    for column in range(first, stop):
        cells, n_bins = part_of(table, tree, 0, column), wide(table.n_bins[column])
        for part in range(1, tree.words[at.N_PARTS]):
            _add_cells(cells, part_of(table, tree, part, column), n_bins, 1)
        if not table.is_categorical[column]:
            _accumulate(cells, n_bins)
        if derived:
            parent = cells_of(table, tree, words_of(tree, derived)[at.SLOT], column)
            _add_cells(parent, cells, n_bins, -1)
        for child in range(1 + (derived != 0)):
            best = advance(tree.best, (2 * task + child) * at.BEST_WORDS)
            _search(table, tree, derived if child else filled, column, best, extras)


@inlined
def _add_cells(cells: Pointer, others: Pointer, n_bins: int, sign: int) -> None:
    for word in range(2 * n_bins):
        cells[word] += sign * others[word]
    add_pair(
        advance(cells, MISSING_CELL), sign * others[MISSING_CELL], sign * others[MISSING_CELL + 1]
    )


@inlined
def _accumulate(cells: Pointer, n_bins: int) -> None:
    """Running sums can be subtracted too, so a sibling needs no such pass."""
    first = second = 0
    for code in range(n_bins):
        first, second = first + cells[2 * code], second + cells[2 * code + 1]
        cells[2 * code], cells[2 * code + 1] = first, second


@inlined
def may_split(table: Table, tree: Frontier, node: int) -> bool:
    own, limits = words_of(tree, node), table.limits
    n_rows = rows_in(newton_of(table, tree, node), own[at.SECOND])
    return bool((n_rows >= 2 * limits.min_samples_leaf) & (own[at.DEPTH] < limits.max_depth))


@inlined
def _search(
    table: Table, tree: Frontier, node: int, column: int, best: Pointer, extras: bool | None
) -> None:
    if not (
        may_split(table, tree, node) and tree.candidates[(node & 1) * table.n_columns + column]
    ):
        return
    newton, n_bins = newton_of(table, tree, node), wide(table.n_bins[column])
    cells = cells_of(table, tree, words_of(tree, node)[at.SLOT], column)
    so_far, sides = Cut(reals(best)[at.SCORE], 0, 0, 0), bits(advance(best, at.BEST_SIDES))
    if extras is not None and table.is_categorical[column]:
        cut = search_categories(newton, cells, n_bins, reals(tree.words)[at.PENALTY], so_far, sides)
    else:
        cut = search_ordered(newton, cells, n_bins, wide(table.directions[column]), so_far, sides)
    if cut.score > so_far.score:
        reals(best)[at.SCORE], best[at.BEST_FEATURE] = cut.score, column
        best[at.BEST_BIN] = cut.last_left_bin
        best[at.BEST_FIRST], best[at.BEST_SECOND] = cut.first, cut.second
        if cells[MISSING_CELL + 1] == 0 and 2 * rows_in(newton, cut.second) > rows_in(
            newton, newton.second
        ):
            sides[MISSING_BIN >> 5] |= 1 << (MISSING_BIN & 31)
