"""The search for a node's best split over its drawn candidates. Twin: search.cuh."""

from typing import NamedTuple

from gpuml.kernels._cpu.intrinsics import Pointer, advance, scale_down, wide
from gpuml.kernels._cpu.jit import inlined
from gpuml.kernels.trees.binning import MISSING_BIN
from gpuml.kernels.trees.forest import SUBSET_WORDS
from gpuml.kernels.trees.grow import CATEGORICAL, HAS_MISSING, HAS_MIXED
from gpuml.kernels.trees.grow.cpu_categories import order_categories
from gpuml.kernels.trees.grow.cpu_cuts import gain_of, scan_cuts
from gpuml.kernels.trees.grow.cpu_histogram import (
    add_to_base,
    cells_per_slot,
    clear_histograms,
    fill_histograms,
    list_bins,
    slot_order,
)
from gpuml.kernels.trees.grow.cpu_node_histograms import list_whole_bins
from gpuml.kernels.trees.grow.cpu_probes import fill_probe_histograms
from gpuml.kernels.trees.grow.cpu_state import (
    MAX_SLOTS,
    MISSING_GOES_LEFT,
    MISSING_GOES_RIGHT,
    MISSING_UNSEEN,
    NO_SCORE,
    SLOT_CELLS,
    Column,
    Cut,
    Node,
    Problem,
    Split,
    Work,
)
from gpuml.kernels.trees.grow.cpu_summary import without
from gpuml.kernels.trees.grow.nodes import DENSE_SHARE, WHOLE_CELLS
from gpuml.kernels.trees.hashing import FOR_CANDIDATE, draw


class _Found(NamedTuple):
    cut: Cut
    merit: float
    """What candidates are compared by: the score or, if they skip different rows, the gain."""
    missing_side: int
    n_bins: int


@inlined
def layout_for(problem: Problem, node: Node) -> tuple[Column, int]:
    """The first column of the copy of the codes to read, and the step to the next column."""
    if node.n_rows * DENSE_SHARE > problem.n_rows:
        return Column(problem.by_column, 1), problem.n_rows
    return Column(problem.by_row, problem.n_columns), 1


@inlined
def _swap_partner(problem: Problem, key: int, index: int) -> int:
    if problem.limits.in_column_order:
        return index
    return index + int(scale_down(draw(key, FOR_CANDIDATE, index), problem.n_columns - index))


@inlined
def restore_features(problem: Problem, work: Work, key: int, n_drawn: int) -> None:
    for index in range(n_drawn):
        partner = _swap_partner(problem, key, index)
        work.features[index], work.features[partner] = index, partner


@inlined
def slots_that_fit(problem: Problem, node: Node) -> int:
    return min(max(SLOT_CELLS // (problem.n_bins * node.n_channels), 1), MAX_SLOTS)


@inlined
def search_candidates(
    problem: Problem,
    work: Work,
    node: Node,
    key: int,
    whole: Pointer,
    has_whole: bool,
    share: tuple[int, int],
) -> tuple[Split, int]:
    """The best split between bins, and how many of `work.features` were drawn to find it.

    With `has_whole`, the histograms of all columns are ready at `whole`. A `share` that is not
    empty is the only range of candidates to try.
    """
    table, column_step = layout_for(problem, node)
    room, wanted = slots_that_fit(problem, node), problem.limits.n_candidates
    best, best_merit, n_drawn = Split(NO_SCORE, -1, 0, 0, 0, MISSING_UNSEEN), NO_SCORE, 0
    most = problem.n_columns
    if share[1]:
        n_drawn, wanted, most = share[0], share[1], share[1]
    while n_drawn < wanted or (best.feature < 0 and n_drawn < most):
        is_extra = n_drawn >= wanted
        n_slots = min(room, min(wanted, problem.n_columns - n_drawn))
        n_slots = n_slots if is_extra else min(n_slots, wanted - n_drawn)
        candidates = advance(work.features, n_drawn)
        for slot in range(n_slots):
            partner = _swap_partner(problem, key, n_drawn + slot)
            feature = work.features[partner]
            work.features[partner], candidates[slot] = candidates[slot], feature
            work.offsets[slot] = feature * column_step
        first_cells, slot_size = work.cells, cells_per_slot(problem, node)
        if has_whole:
            first_cells, slot_size = advance(whole, n_drawn * WHOLE_CELLS), WHOLE_CELLS
        elif problem.images_address:
            fill_probe_histograms(problem, work, node, candidates, n_slots)
        else:
            fill_histograms(problem, work, node, node.n_rows, table, n_slots)
        found, best_slot = _Found(Cut(NO_SCORE, -1, 0), best_merit, MISSING_UNSEEN, 0), -1
        for slot in range(n_slots):
            cells, order = advance(first_cells, slot * slot_size), slot_order(work, slot)
            count = (
                list_whole_bins(problem, cells, order)
                if has_whole
                else list_bins(problem, work, slot)
            )
            if count > 1 and not (is_extra and best_slot >= 0):
                own = _search_slot(problem, work, node, cells, order, candidates[slot], count)
                if own.merit > found.merit:
                    found, best_slot = own, slot
        if best_slot >= 0:
            cells, order = advance(first_cells, best_slot * slot_size), slot_order(work, best_slot)
            best = _adopt(problem, work, node, cells, order, candidates[best_slot], found)
            best_merit = found.merit
        if not has_whole:
            clear_histograms(problem, work, node, n_slots)
        n_drawn += n_slots
    return best, n_drawn


@inlined
def _search_slot(
    problem: Problem,
    work: Work,
    node: Node,
    cells: Pointer,
    order: Pointer,
    feature: int,
    count: int,
) -> _Found:
    traits, side = problem.traits[feature], MISSING_UNSEEN
    has_missing = traits & HAS_MISSING != 0 and order[count - 1] == MISSING_BIN
    if has_missing and problem.limits.n_surrogates:
        node, count = (
            without(problem, work, node, advance(cells, MISSING_BIN * node.n_channels)),
            count - 1,
        )
    elif has_missing and not traits & CATEGORICAL:
        side = MISSING_GOES_RIGHT
        order[-1] = MISSING_BIN
    if traits & CATEGORICAL:
        order_categories(problem, work, node, cells, order, count)
    best = Cut(NO_SCORE, -1, 0)
    for shift in range(1 if side == MISSING_UNSEEN else 2):
        cut = scan_cuts(problem, work, node, cells, advance(order, -shift), count, False)
        if cut.score > best.score:
            best, side = cut, MISSING_GOES_LEFT if shift else side
    merit = best.score
    if problem.limits.n_surrogates and best.position >= 0:
        merit = gain_of(problem, work, node, best.score)
    return _Found(best, merit, side, count)


@inlined
def _adopt(
    problem: Problem,
    work: Work,
    node: Node,
    cells: Pointer,
    order: Pointer,
    feature: int,
    found: _Found,
) -> Split:
    """Keep what the split will need once its histogram is gone."""
    cut, order = found.cut, advance(order, -(found.missing_side == MISSING_GOES_LEFT))
    left_weight, traits = cut.left_weight, problem.traits[feature]
    if problem.limits.n_surrogates:
        for channel in range(node.n_channels):
            is_there = traits & HAS_MISSING != 0
            work.skipped[channel] = (
                cells[MISSING_BIN * node.n_channels + channel] if is_there else 0
            )
        node = without(problem, work, node, work.skipped)
    if traits & CATEGORICAL:
        # The lighter side is the one listed, so that categories not seen here join the heavier.
        if 2 * left_weight <= node.weight:
            _list_sides(work, order, 0, cut.position + 1)
        else:
            _list_sides(work, order, cut.position + 1, found.n_bins)
            left_weight = node.weight - left_weight
    elif traits & HAS_MIXED:
        for channel in range(node.n_channels):
            work.base[channel] = 0
        add_to_base(work, node, cells, order, cut.position)
    low_bin, high_bin = wide(order[cut.position]), wide(order[cut.position + 1])
    return Split(cut.score, wide(feature), low_bin, high_bin, left_weight, found.missing_side)


@inlined
def _list_sides(work: Work, order: Pointer, start: int, stop: int) -> None:
    for word in range(SUBSET_WORDS):
        work.sides[word] = 0
    for position in range(start, stop):
        work.sides[order[position] >> 5] |= 1 << (order[position] & 31)
