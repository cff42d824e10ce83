"""Sending a node's rows to its children, and refining the cut on the way. Twin: partition.cuh."""

from typing import NamedTuple

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, bit_length, choose, wide
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels.trees.binning import MISSING_BIN, N_BINS
from gpuml.kernels.trees.float_keys import rank_at, rank_between
from gpuml.kernels.trees.forest import SUBSET_WORDS
from gpuml.kernels.trees.grow import HAS_MISSING
from gpuml.kernels.trees.grow.cpu_histogram import (
    add_to_base,
    clear_histograms,
    fill_histograms,
    list_bins,
    slot_order,
)
from gpuml.kernels.trees.grow.cpu_scores import scan_cuts
from gpuml.kernels.trees.grow.cpu_state import Column, Node, Problem, Split, Work
from gpuml.kernels.trees.grow.cpu_totals import row_target_of
from gpuml.kernels.trees.grow.nodes import ROW_MASK

NO_BIN = -1
_REBIN_BITS = 7
_MANY_ROWS = 2048
_LARGEST_RANK = 2**63 - 1


class Progress(NamedTuple):
    """Rows sent to the front and to the back of the other buffer, and rows still pending."""

    n_left: int
    n_right: int
    n_pending: int


class Ranges(NamedTuple):
    """The least and greatest rank among the pending rows on each side of the cut."""

    low_from: int
    low_to: int
    high_from: int
    high_to: int


@inlined
def set_ordered_sides(sides: Pointer, last_left_bin: int, missing_left: bool) -> None:
    for word in range(SUBSET_WORDS):
        sides[word] = (1 << min(max(last_left_bin + 1 - 32 * word, 0), 32)) - 1
    sides[MISSING_BIN >> 5] |= missing_left << (MISSING_BIN & 31)


@inlined
def is_listed(sides: Pointer, code: int) -> int:
    return int(wide(sides[code >> 5]) >> (code & 31) & 1)


@helper
def partition_in_order(
    sides: Pointer, codes: Pointer, rows: Pointer, spare: Pointer, count: int
) -> int:
    """Move the rows that go left to the front, and count them. Both sides keep their order, so
    that later passes read memory forwards."""
    n_left = 0
    for i in range(count):
        row = rows[i]
        rows[n_left] = spare[i - n_left] = row
        n_left += is_listed(sides, wide(codes[row]))
    right = advance(rows, n_left)
    for i in range(count - n_left):
        right[i] = spare[i]
    return n_left


@helper
def partition(
    sides: Pointer,
    node: Node,
    destination: Pointer,
    done: Progress,
    column: Column,
    low_bin: int,
    high_bin: int,
) -> Progress:
    """Send the pending rows to their `sides`, but leave pending those in the two given bins."""
    left, right, n_pending = done.n_left, node.n_rows - 1 - done.n_right, 0
    for i in range(done.n_pending):
        sample = node.samples[i]
        code = wide(column.codes[(sample & ROW_MASK) * column.row_stride])
        is_pending = (code == low_bin) | (code == high_bin)
        goes_left = is_listed(sides, code)
        destination[left] = destination[right] = sample
        if done.n_pending < _MANY_ROWS:
            node.samples[n_pending], n_pending = sample, n_pending + is_pending
            left += goes_left & (1 - is_pending)
            right -= (1 - goes_left) & (1 - is_pending)
        elif is_pending:  # Among many rows this is rare, so a branch costs less.
            node.samples[n_pending], n_pending = sample, n_pending + 1
        else:
            left, right = left + goes_left, right + goes_left - 1
    return Progress(left, node.n_rows - 1 - right, n_pending)


@helper
def refine(
    problem: Problem,
    work: Work,
    node: Node,
    scored: Node,
    destination: Pointer,
    done: Progress,
    column: Column,
    split: Split,
    extras: bool | None,
) -> tuple[Split, int, int]:
    """Settle the pending rows by their exact values. Returns the split, its threshold's rank and
    the number of rows on the left; or a split with no feature if the rows allow no cut.
    `scored` is the node less any rows that surrogates will place.

    Each round spreads the rows on either side of the cut over half of the bins, finds the best
    cut again, and keeps only the rows next to it, until both sides are down to one value.
    """
    feature, (score, _, low_bin, high_bin, left_weight, _) = split.feature, split
    is_rebinned = False
    while True:
        ranges = _measure(
            problem, work, node, done.n_pending, column, feature, high_bin, is_rebinned
        )
        is_settled = ranges.low_from == ranges.low_to and ranges.high_from >= ranges.high_to
        if is_settled and high_bin != NO_BIN:
            break
        cut_position = -1
        if not is_settled:
            _rebin(problem, work, node, done.n_pending, ranges)
            column, is_rebinned, work.offsets[0] = Column(work.local_codes, 1), True, 0
            fill_histograms(problem, work, node, done.n_pending, column, 1, extras)
            bins = list_bins(problem, work, node, 0)
            score, cut_position, left_weight = scan_cuts(
                problem, work, scored, bins, True, 0.0, extras
            )
            add_to_base(work, node, bins, cut_position)
            clear_histograms(problem, work, node, 1)
        if cut_position < 0:
            return Split(score, -1, 0, 0, 0, 0), 0, 0
        order = slot_order(work, 0)
        low_bin, high_bin = wide(order[cut_position]), wide(order[cut_position + 1])
        set_ordered_sides(work.sides, low_bin, False)
        done = partition(work.sides, node, destination, done, column, low_bin, high_bin)
    done = partition(work.sides, node, destination, done, column, NO_BIN, NO_BIN)
    threshold = rank_between(ranges.low_to, ranges.high_from, problem.is_double)
    return Split(score, feature, 0, 0, left_weight, split.missing_side), threshold, done.n_left


@inlined
def _measure(
    problem: Problem,
    work: Work,
    node: Node,
    n_pending: int,
    column: Column,
    feature: int,
    high_bin: int,
    is_rebinned: bool,
) -> Ranges:
    """Put the pending rows' ranks into `row_targets`. With a missing value, all count as alike."""
    low_from = high_from = _LARGEST_RANK
    low_to = high_to = -_LARGEST_RANK
    address = problem.values_address + feature * problem.values_column_stride
    may_be_missing = problem.traits[feature] & HAS_MISSING and not is_rebinned
    for i in range(n_pending):
        row = node.samples[i] & ROW_MASK
        code = wide(column.codes[row * column.row_stride])
        if may_be_missing and code == MISSING_BIN:
            return Ranges(0, 0, 0, 0)
        if is_rebinned or problem.mixed[feature * N_BINS + code]:
            rank = rank_at(address + row * problem.values_row_stride, problem.is_double)
        else:
            rank = problem.edges[feature * N_BINS + code]
        work.row_targets[i] = rank
        is_high = code == high_bin
        low_from = choose(is_high, low_from, min(low_from, rank))
        low_to = choose(is_high, low_to, max(low_to, rank))
        high_from = choose(is_high, min(high_from, rank), high_from)
        high_to = choose(is_high, max(high_to, rank), high_to)
    return Ranges(low_from, low_to, high_from, high_to)


@inlined
def _rebin(problem: Problem, work: Work, node: Node, n_pending: int, ranges: Ranges) -> None:
    """Turn the ranks in `row_targets` into local codes, and restore the targets."""
    low_shift = max(bit_length(ranges.low_to - ranges.low_from) - _REBIN_BITS, 0)
    high_shift = max(bit_length(ranges.high_to - ranges.high_from) - _REBIN_BITS, 0)
    for i in range(n_pending):
        sample, rank = node.samples[i], work.row_targets[i]
        is_high = rank > ranges.low_to
        distance = np.uint64(rank - choose(is_high, ranges.high_from, ranges.low_from))
        code = wide(distance >> np.uint64(choose(is_high, high_shift, low_shift)))
        work.local_codes[sample & ROW_MASK] = code + (is_high << _REBIN_BITS)
        work.row_targets[i] = row_target_of(problem, work, node, sample)
