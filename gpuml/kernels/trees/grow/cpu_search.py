"""The search of a node's candidate columns for its best split. Twin: search.cuh."""

from typing import NamedTuple

from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    advance,
    scale_down,
    wide,
)
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels.trees.binning import MISSING_BIN
from gpuml.kernels.trees.grow import (
    CATEGORICAL,
    HAS_MISSING,
    HAS_MIXED,
)
from gpuml.kernels.trees.grow.cpu_categories import list_sides, order_categories
from gpuml.kernels.trees.grow.cpu_histogram import (
    add_to_base,
    cell_at,
    clear_histograms,
    fill_histograms,
    list_bins,
    list_filled_bins,
    slot_order,
)
from gpuml.kernels.trees.grow.cpu_probes import fill_probe_histograms
from gpuml.kernels.trees.grow.cpu_scores import gain_of, scan_cuts
from gpuml.kernels.trees.grow.cpu_state import (
    MAX_SLOTS,
    MISSING_GOES_LEFT,
    MISSING_GOES_RIGHT,
    MISSING_UNSEEN,
    NO_SCORE,
    SLOT_CELLS,
    Bins,
    Column,
    Cut,
    Node,
    Problem,
    Split,
    Work,
)
from gpuml.kernels.trees.grow.cpu_totals import without
from gpuml.kernels.trees.grow.nodes import COLUMN_CELLS, DENSE_SHARE
from gpuml.kernels.trees.hashing import FOR_CANDIDATE, draw


class _Found(NamedTuple):
    cut: Cut
    merit: float
    """What candidates are compared by: the score or, if they skip different rows, the gain."""
    missing_side: int
    bins: Bins
    """In the order that `cut` refers to."""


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


@helper
def search_candidates(
    problem: Problem,
    work: Work,
    node: Node,
    key: int,
    histograms: Pointer,
    has_histograms: bool,
    share: tuple[int, int],
    penalty: float,
    extras: bool | None,
) -> tuple[Split, int]:
    """The best split between bins, and how many of `work.features` were drawn to find it.

    With `has_histograms`, those of all columns are ready at `histograms`. A `share` that is not
    empty is the only range of candidates to try.
    """
    table, column_step = layout_for(problem, node)
    room, wanted = slots_that_fit(problem, node), problem.limits.n_candidates
    best, best_merit, n_drawn = Split(NO_SCORE, -1, 0, 0, 0, MISSING_UNSEEN), NO_SCORE, 0
    most = problem.n_columns
    if share[1]:
        n_drawn, wanted, most = share[0], share[1], share[1]
    while (n_drawn < wanted or (best.feature < 0 and n_drawn < most)) and not problem.stop[0]:
        is_extra = n_drawn >= wanted
        n_slots = min(room, min(wanted, problem.n_columns - n_drawn))
        n_slots = n_slots if is_extra else min(n_slots, wanted - n_drawn)
        candidates = advance(work.features, n_drawn)
        for slot in range(n_slots):
            partner = _swap_partner(problem, key, n_drawn + slot)
            feature = work.features[partner]
            work.features[partner], candidates[slot] = candidates[slot], feature
            work.offsets[slot] = feature * column_step
        if extras is not None and problem.images_address:
            fill_probe_histograms(problem, work, node, candidates, n_slots)
        elif not has_histograms:
            fill_histograms(problem, work, node, node.n_rows, table, n_slots, extras)
        has_winner = False
        for slot in range(n_slots):
            if has_histograms:
                cells = advance(histograms, (n_drawn + slot) * COLUMN_CELLS)
                bins = list_filled_bins(problem, cells, slot_order(work, slot))
            else:
                bins = list_bins(problem, work, node, slot)
            if bins.size > 1 and not (is_extra and has_winner):
                own = _search_slot(problem, work, node, bins, candidates[slot], penalty, extras)
                if own.merit > best_merit:
                    found, feature, best_merit, has_winner = own, candidates[slot], own.merit, True
        if has_winner:
            best = _adopt(problem, work, node, feature, found, extras)
        if not has_histograms:
            clear_histograms(problem, work, node, n_slots)
        n_drawn += n_slots
    return best, n_drawn


@inlined
def _search_slot(
    problem: Problem,
    work: Work,
    node: Node,
    bins: Bins,
    feature: int,
    penalty: float,
    extras: bool | None,
) -> _Found:
    (cells, order, count), traits, side = bins, problem.traits[feature], MISSING_UNSEEN
    has_missing = traits & HAS_MISSING != 0 and order[count - 1] == MISSING_BIN
    if extras is not None and has_missing and problem.limits.n_surrogates:
        node, count = without(problem, work, node, cell_at(node, bins, count - 1)), count - 1
    elif has_missing and not traits & CATEGORICAL:
        side = MISSING_GOES_RIGHT
        order[-1] = MISSING_BIN
    if extras is not None and traits & CATEGORICAL:
        order_categories(problem, work, node, Bins(cells, order, count))
    else:
        penalty = 0.0
    best = Cut(NO_SCORE, -1, 0)
    for shift in range(1 if side == MISSING_UNSEEN else 2):
        cut = scan_cuts(
            problem, work, node, Bins(cells, advance(order, -shift), count), False, penalty, extras
        )
        if cut.score > best.score:
            best, side = cut, MISSING_GOES_LEFT if shift else side
    merit = best.score
    if extras is not None and problem.limits.n_surrogates and best.position >= 0:
        merit = gain_of(problem, work, node, best.score)
    return _Found(
        best, merit, side, Bins(cells, advance(order, -(side == MISSING_GOES_LEFT)), count)
    )


@inlined
def _adopt(
    problem: Problem, work: Work, node: Node, feature: int, found: _Found, extras: bool | None
) -> Split:
    """Keep what the split will need once its histogram is gone."""
    cut, (cells, order, count) = found.cut, found.bins
    left_weight, traits = cut.left_weight, problem.traits[feature]
    if extras is not None and problem.limits.n_surrogates:
        missing = advance(cells, MISSING_BIN * node.n_channels)
        for channel in range(node.n_channels):
            work.skipped[channel] = missing[channel] if traits & HAS_MISSING else 0
        node = without(problem, work, node, work.skipped)
    if extras is not None and traits & CATEGORICAL:
        # The lighter side is the one listed, so that categories not seen here join the heavier.
        if 2 * left_weight <= node.weight:
            list_sides(work.sides, order, 0, cut.position + 1)
        else:
            list_sides(work.sides, order, cut.position + 1, count)
            left_weight = node.weight - left_weight
    elif traits & HAS_MIXED:
        for channel in range(node.n_channels):
            work.base[channel] = 0
        add_to_base(work, node, found.bins, cut.position)
    low_bin, high_bin = wide(order[cut.position]), wide(order[cut.position + 1])
    return Split(cut.score, wide(feature), low_bin, high_bin, left_weight, found.missing_side)
