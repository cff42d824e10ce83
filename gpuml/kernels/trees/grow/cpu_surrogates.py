"""Finding a split's surrogates, and placing the rows that lack its column. Twin: surrogates.cuh."""

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, reinterpret, wide
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels.trees.binning import MISSING_BIN, N_BINS
from gpuml.kernels.trees.float_keys import infinite_rank, rank_at, rank_between
from gpuml.kernels.trees.forest import IS_REVERSED, IS_SUBSET
from gpuml.kernels.trees.grow import CATEGORICAL, HAS_MISSING
from gpuml.kernels.trees.grow.cpu_histogram import clear_histograms, fill_histograms, list_bins
from gpuml.kernels.trees.grow.cpu_partition import NO_BIN, Progress, partition, set_ordered_sides
from gpuml.kernels.trees.grow.cpu_search import layout_for, slots_that_fit
from gpuml.kernels.trees.grow.cpu_state import Bins, Column, Node, Problem, Work
from gpuml.kernels.trees.grow.nodes import (
    AGREEING,
    AGREEMENT,
    FEATURE,
    FLAGS,
    ROW_MASK,
    SIDES,
    THRESHOLD,
)

_LEFT, _RIGHT, _ROWS, _CHANNELS = range(4)


@helper
def place_by_surrogates(
    problem: Problem,
    work: Work,
    node: Node,
    destination: Pointer,
    feature: int,
    n_left: int,
    weights: tuple[int, int],
    records: Pointer,
) -> tuple[int, int]:
    """The rows are partitioned, with those that lack `feature` on the right, and `weights` are
    those of the others on each side. Returns the final left rows and the surrogates' number."""
    table, column_step = layout_for(problem, node)
    done = Progress(n_left, node.n_rows - n_left, 0)
    if problem.traits[feature] & HAS_MISSING:
        for i in range(done.n_right):
            node.samples[i] = destination[n_left + i]
        set_ordered_sides(work.sides, NO_BIN, False)
        column = Column(advance(table.codes, feature * column_step), table.row_stride)
        done = Progress(n_left, 0, done.n_right)
        done = partition(work.sides, node, destination, done, column, MISSING_BIN, NO_BIN)

    n_kept, room = 0, slots_that_fit(problem, _side(node, destination, 0))
    for first in range(0, problem.n_columns, room):
        if problem.stop[0]:
            break
        n_slots = min(room, problem.n_columns - first)
        for slot in range(n_slots):
            work.offsets[slot] = (first + slot) * column_step
        for channel in range(2):
            count = done.n_right if channel else n_left
            side = _side(node, advance(destination, channel * (node.n_rows - count)), count)
            for i in range(count):
                work.row_targets[i] = channel
            fill_histograms(problem, work, side, count, table, n_slots, True)
        for slot in range(n_slots):
            (cells, order, count), other = list_bins(problem, work, side, slot), first + slot
            count -= problem.traits[other] & HAS_MISSING != 0 and order[count - 1] == MISSING_BIN
            if other != feature:
                bins = Bins(cells, order, count)
                n_kept = _insert_surrogate(problem, bins, other, weights, records, n_kept)
        clear_histograms(problem, work, side, n_slots)

    for i in range(done.n_pending):
        row = node.samples[i] & ROW_MASK
        work.local_codes[row] = _side_of(problem, row, records, n_kept, weights)
    set_ordered_sides(work.sides, _LEFT, False)
    done = partition(
        work.sides, node, destination, done, Column(work.local_codes, 1), NO_BIN, NO_BIN
    )
    return done.n_left, n_kept


@inlined
def _side(node: Node, samples: Pointer, n_rows: int) -> Node:
    """Rows to count as two classes, left and right."""
    return Node(samples, n_rows, 0, node.totals, _ROWS, _CHANNELS, 0, 0.0, 0.0)


@inlined
def _insert_surrogate(
    problem: Problem,
    bins: Bins,
    feature: int,
    weights: tuple[int, int],
    records: Pointer,
    n_kept: int,
) -> int:
    """Put a column's best surrogate among the records, if it earns a place."""
    cells, order, count = bins
    left = right = n_rows = larger_parts = 0
    for position in range(count):
        cell = advance(cells, order[position] * _CHANNELS)
        left, right, n_rows = left + cell[_LEFT], right + cell[_RIGHT], n_rows + cell[_ROWS]
        larger_parts += max(cell[_LEFT], cell[_RIGHT])
    agreeing, flags, cut = larger_parts, IS_SUBSET, 0
    if not problem.traits[feature] & CATEGORICAL:
        agreeing, flags, cut = _best_cut(bins, left, right, n_rows)
    majority, n_words = max(weights), problem.surrogate_words
    place = n_kept
    while place and records[(place - 1) * n_words + AGREEING] < agreeing:
        place -= 1
    if agreeing <= majority or place == problem.limits.n_surrogates:
        return n_kept
    n_kept = min(n_kept + 1, problem.limits.n_surrogates)
    for word in range(n_kept * n_words - 1, (place + 1) * n_words - 1, -1):
        records[word] = records[word - n_words]
    record = advance(records, place * n_words)
    for word in range(n_words):
        record[word] = 0
    record[FEATURE], record[FLAGS], record[AGREEING] = feature, flags, agreeing
    record[AGREEMENT] = reinterpret((agreeing - majority) / min(weights), np.int64)
    if flags == IS_SUBSET:
        for position in range(count):
            code = wide(order[position])
            lead = cells[code * _CHANNELS + _LEFT] - cells[code * _CHANNELS + _RIGHT]
            goes_right = (lead if lead else left - right) <= 0
            record[SIDES + 4 * goes_right + (code >> 6)] |= 1 << (code & 63)
    else:
        low, high = feature * N_BINS + order[cut], feature * N_BINS + order[cut + 1]
        record[THRESHOLD] = problem.edges[low]
        if not problem.mixed[high]:
            record[THRESHOLD] = rank_between(
                problem.edges[low], problem.edges[high], problem.is_double
            )
    return n_kept


@inlined
def _best_cut(bins: Bins, left: int, right: int, n_rows: int) -> tuple[int, int, int]:
    agreeing = flags = cut = lead = rows_below = 0
    for position in range(bins.size - 1):
        cell = advance(bins.cells, bins.order[position] * _CHANNELS)
        lead, rows_below = lead + cell[_LEFT] - cell[_RIGHT], rows_below + cell[_ROWS]
        better = max(right + lead, left - lead)
        if better > agreeing and min(rows_below, n_rows - rows_below) >= 2:
            agreeing, flags, cut = better, IS_REVERSED * (left - lead > right + lead), position
    return agreeing, flags, cut


@inlined
def _side_of(
    problem: Problem, row: int, records: Pointer, n_kept: int, weights: tuple[int, int]
) -> int:
    for index in range(n_kept):
        record = advance(records, index * problem.surrogate_words)
        feature = record[FEATURE]
        address = problem.values_address + row * problem.values_row_stride
        rank = rank_at(address + feature * problem.values_column_stride, problem.is_double)
        if abs(rank) > infinite_rank(problem.is_double):
            continue
        if record[FLAGS] != IS_SUBSET:
            return int(wide((rank > record[THRESHOLD]) != (record[FLAGS] == IS_REVERSED)))
        code = wide(problem.by_row[row * problem.n_columns + feature])
        for side in range(2):
            if record[SIDES + 4 * side + (code >> 6)] >> (code & 63) & 1:
                return side
    return _LEFT if weights[_LEFT] > weights[_RIGHT] else _RIGHT
