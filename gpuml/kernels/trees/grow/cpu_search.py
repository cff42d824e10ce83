"""The search of histograms for a node's best split. Twin: search.cuh.

Every float here comes from integer sums by the same operations as on the GPU.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    advance,
    choose,
    reinterpret,
    scale_down,
    trailing_zeros,
    wide,
)
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels.trees.binning import MISSING_BIN, N_BINS
from gpuml.kernels.trees.forest import SUBSET_WORDS
from gpuml.kernels.trees.grow import (
    CATEGORICAL,
    ENTROPY,
    GINI,
    HAS_MISSING,
    HAS_MIXED,
    SQUARED_ERROR,
)
from gpuml.kernels.trees.grow.cpu_histogram import (
    SQUARE_UNIT,
    SUM_RANGE,
    add_to_base,
    cell_at,
    clear_histograms,
    fill_histograms,
    fill_probe_histograms,
    list_bins,
    list_filled_bins,
    slot_order,
    square_sums,
    without,
)
from gpuml.kernels.trees.grow.cpu_state import (
    MAX_SLOTS,
    MISSING_GOES_LEFT,
    MISSING_GOES_RIGHT,
    MISSING_UNSEEN,
    NO_SCORE,
    SLOT_CELLS,
    TERM_TABLE_SIZE,
    Bins,
    Column,
    Cut,
    Node,
    Problem,
    Split,
    Work,
)
from gpuml.kernels.trees.grow.nodes import COLUMN_CELLS, DENSE_SHARE
from gpuml.kernels.trees.hashing import FOR_CANDIDATE, draw

_FOUR_OVER_PI = 1.2732395447351628
_FEW_BINS = 40
_TERM_UNIT = 2.0**25
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_TWO_OVER_LN_2 = 2.8853900817779268
_CLUSTER_ROUNDS = 8


@helper
def _entropy_term(count: int) -> int:
    """count * log2(count) in fixed point, by a series: library logarithms differ by device."""
    bits = reinterpret(np.float64(count), np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = reinterpret(bits - (exponent << 52), np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for odd in range(19, 0, -2):
        series = series * (ratio * ratio) + 1.0 / odd
    return int(count * (exponent + _TWO_OVER_LN_2 * ratio * series) * _TERM_UNIT + 0.5)


@inlined
def _term(work: Work, count: int) -> int:
    if count >= TERM_TABLE_SIZE:
        return _entropy_term(count)
    if (work.terms[count] == 0) & (count > 1):
        work.terms[count] = _entropy_term(count)
    return int(work.terms[count])


@inlined
def _gini_score(left: int, right: int, left_squares: int, right_squares: int) -> float:
    return (float(left_squares) * right + float(right_squares) * left) / (float(left) * right)


@inlined
def _squared_error_score(left: int, right: int, left_sum: int, right_sum: int) -> float:
    contrast = float(left_sum) * right - float(right_sum) * left
    return contrast * contrast / (float(left) * right)


@inlined
def _is_allowed(problem: Problem, node: Node, left: int, left_rows: int) -> bool:
    few_rows = min(left_rows, node.n_rows - left_rows) < problem.limits.min_samples_leaf
    light = min(left, node.weight - left) < node.min_weight
    return not (light | (few_rows & (node.n_channels > node.n_sums)))


@inlined
def score_after_moving(
    problem: Problem, work: Work, node: Node, cell: Pointer, sign: int
) -> tuple[float, int]:
    """Add a cell to `work.left`, or take it away. Returns the score and the left weight."""
    left = left_terms = right_terms = 0
    for channel in range(node.n_sums):
        part = work.left[channel] + sign * cell[channel]
        work.left[channel] = part
        rest = node.totals[channel] - part
        left += part
        left_terms += part * part
        right_terms += rest * rest
    if node.n_channels > node.n_sums:
        work.left[node.n_sums] += sign * cell[node.n_sums]
    right = node.weight - left
    if problem.criterion == GINI:
        score = _gini_score(left, right, left_terms, right_terms)
    else:
        terms = -_term(work, left) - _term(work, right)
        for channel in range(node.n_sums):
            part = work.left[channel]
            terms += _term(work, part) + _term(work, node.totals[channel] - part)
        score = float(terms)
    allowed = _is_allowed(problem, node, left, work.left[node.n_sums])
    return choose(allowed, score, NO_SCORE), left


@inlined
def better_cut(best: Cut, score: float, position: int, left_weight: int) -> Cut:
    wins = score > best.score
    return Cut(
        choose(wins, score, best.score),
        choose(wins, position, best.position),
        choose(wins, left_weight, best.left_weight),
    )


@inlined
def scan_cuts(
    problem: Problem, work: Work, node: Node, bins: Bins, from_base: bool, penalty: float
) -> Cut:
    """The best cut between the bins. With `from_base`, `work.base` lies to their left."""
    best = Cut(NO_SCORE, -1, 0)
    if node.n_sums > 2 or problem.criterion == ENTROPY:
        for channel in range(node.n_channels):
            work.left[channel] = work.base[channel] * from_base
        for position in range(bins.size - 1):
            cell = cell_at(node, bins, position)
            score, left = score_after_moving(problem, work, node, cell, 1)
            best = better_cut(best, _penalised(score, penalty, position, bins.size), position, left)
        return best
    # Two sums stay in registers. Regression and most nodes of any tree come this way.
    first, second = work.base[0] * from_base, work.base[1] * from_base
    left_rows, totals = work.base[2] * from_base, (node.totals[0], node.totals[1])
    if bins.size > _FEW_BINS and penalty == 0:
        return _scan_many(problem, work, node, bins, first, second, left_rows)
    for position in range(bins.size - 1):
        cell = cell_at(node, bins, position)
        first, second, left_rows = first + cell[0], second + cell[1], left_rows + cell[2]
        score, left = _score_two_sums(problem, node, totals, first, second, left_rows)
        best = better_cut(best, _penalised(score, penalty, position, bins.size), position, left)
    return best


@inlined
def _penalised(score: float, penalty: float, position: int, count: int) -> float:
    if penalty == 0:
        return score
    return score - penalty * (math.sqrt((position + 1) * (count - position - 1)) - 1)


@inlined
def category_penalty(problem: Problem, work: Work, node: Node, tree_weight: int) -> float:
    """The factor on sqrt(m * (k - m)) - 1 in the penalty of `grow_trees`, in units of the score.

    With many classes a split follows one direction in their space, so Gini takes the impurity of
    the most even class against the rest. Entropy gains about a bit for a degree of freedom, and
    less in a nearly pure node: sqrt(2 * Gini), the impurity of Kearns and Mansour, follows that.
    """
    weight = float(node.weight)
    scaled_weight = float(tree_weight) if problem.bound else weight
    squared_weights, squared_responses = square_sums(problem, node, scaled_weight)
    if problem.criterion == SQUARED_ERROR:
        unit, total = SUM_RANGE / scaled_weight, float(work.totals[1])
        impurity = max(weight * (squared_responses / SQUARE_UNIT) * unit * unit - total * total, 0)
    else:
        largest = all_pairs = 0
        for channel in range(node.n_sums):
            pairs = work.totals[channel] * (node.weight - work.totals[channel])
            largest, all_pairs = max(largest, pairs), all_pairs + pairs
        impurity = 2 * float(largest) / weight
        if problem.criterion == ENTROPY:
            impurity = math.sqrt(2 * float(all_pairs)) * _TERM_UNIT
    per_degree = impurity * (squared_weights / weight / weight)
    return _FOUR_OVER_PI * problem.limits.category_penalty * per_degree


@inlined
def _score_two_sums(
    problem: Problem, node: Node, totals: tuple[int, int], first: int, second: int, left_rows: int
) -> tuple[float, int]:
    first_rest, second_rest = totals[0] - first, totals[1] - second
    if problem.criterion == SQUARED_ERROR:
        left = first
        score = _squared_error_score(first, first_rest, second, second_rest)
    else:
        left = first + second
        score = _gini_score(
            left,
            node.weight - left,
            first * first + second * second,
            first_rest * first_rest + second_rest * second_rest,
        )
    return choose(_is_allowed(problem, node, left, left_rows), score, NO_SCORE), left


@helper
def _scan_many(
    problem: Problem, work: Work, node: Node, bins: Bins, first: int, second: int, left_rows: int
) -> Cut:
    """The same scan in passes, so that the compiler can score several cuts at once."""
    firsts, seconds = work.prefixes, advance(work.prefixes, N_BINS)
    rows = advance(seconds, N_BINS)
    for position in range(bins.size - 1):
        cell = cell_at(node, bins, position)
        first, second, left_rows = first + cell[0], second + cell[1], left_rows + cell[2]
        firsts[position], seconds[position], rows[position] = first, second, left_rows
    # These scores are never negative, so their bits are in the same order.
    totals, highest = (node.totals[0], node.totals[1]), -1
    for at in range(bins.size - 1):
        score, _ = _score_two_sums(problem, node, totals, firsts[at], seconds[at], rows[at])
        work.scores[at] = score
        highest = max(highest, reinterpret(score, np.int64))
    if highest < 0:
        return Cut(NO_SCORE, -1, 0)
    best = bins.size
    for at in range(bins.size - 1):
        best = min(best, at if reinterpret(work.scores[at], np.int64) == highest else bins.size)
    score, left = _score_two_sums(problem, node, totals, firsts[best], seconds[best], rows[best])
    return Cut(score, best, left)


@inlined
def gain_of(problem: Problem, work: Work, node: Node, score: float) -> float:
    """The fall in impurity, times the node's weight, that a score stands for."""
    if problem.criterion == SQUARED_ERROR:
        return max(score / node.weight / node.scale / node.scale, 0.0)
    terms = 0
    for channel in range(node.n_sums):
        total = node.totals[channel]
        terms += total * total if problem.criterion == GINI else _term(work, total)
    if problem.criterion == GINI:
        return max(score - terms / node.weight, 0.0)
    return max((score - (terms - _term(work, node.weight))) / _TERM_UNIT, 0.0)


@helper
def order_categories(problem: Problem, work: Work, node: Node, bins: Bins) -> None:
    """Rearrange `order`, so that a scan of its cuts finds the subset. With two sums, the order of
    the means holds the best one (Fisher, 1958; Breiman et al., 1984)."""
    order, keys = bins.order, work.sort_keys
    if node.n_sums == 2:
        for position in range(bins.size):
            cell = cell_at(node, bins, position)
            keys[position] = cell[1] / (cell[0] + cell[1] if problem.n_classes else cell[0])
    else:
        n_groups = _group_categories(problem, work, node, bins)
        subset = _best_subset(problem, work, node, n_groups)
        for position in range(bins.size):
            keys[position] = 1 - (subset >> wide(work.group_of[position]) & 1)
    for position in range(1, bins.size):
        key, category, place = keys[position], order[position], position
        while place > 0 and keys[place - 1] > key:
            keys[place], order[place] = keys[place - 1], order[place - 1]
            place -= 1
        keys[place], order[place] = key, category


@inlined
def _best_subset(problem: Problem, work: Work, node: Node, n_groups: int) -> int:
    """Subsets are tried in Gray-code order, so that each differs from the last by one group."""
    for channel in range(node.n_channels):
        work.left[channel] = 0
    best = Cut(NO_SCORE, 0, 0)
    for index in range(1, 0 if problem.stop[0] else 1 << (n_groups - 1)):
        subset, moved = index ^ (index >> 1), trailing_zeros(index)
        cell = advance(work.group_cells, moved * node.n_channels)
        score, left = score_after_moving(problem, work, node, cell, 2 * (subset >> moved & 1) - 1)
        best = better_cut(best, score, subset, left)
    return best.position


@inlined
def _group_categories(problem: Problem, work: Work, node: Node, bins: Bins) -> int:
    """Fill in each position's group and the groups' cells: k-means on the class proportions."""
    n_groups, rounds_left = bins.size, 0
    if bins.size <= problem.limits.max_categories:
        for position in range(bins.size):
            work.group_of[position] = position
    else:
        n_groups = _seed_groups(problem, work, node, bins)
        rounds_left = _CLUSTER_ROUNDS
    while True:
        for index in range(n_groups * node.n_channels):
            work.group_cells[index] = 0
        for position in range(bins.size):
            cell = cell_at(node, bins, position)
            group = advance(work.group_cells, work.group_of[position] * node.n_channels)
            for channel in range(node.n_channels):
                group[channel] += cell[channel]
        if rounds_left == 0 or not _reassign(work, node, bins, n_groups):
            return n_groups
        rounds_left -= 1


@inlined
def _seed_groups(problem: Problem, work: Work, node: Node, bins: Bins) -> int:
    """Each seed is the category with the largest weight times distance to the seeds so far."""
    distances = work.sort_keys
    for n_groups in range(problem.limits.max_categories):
        seed, largest = 0, 0.0
        for position in range(bins.size):
            weight = _weight_of(cell_at(node, bins, position), node.n_sums)
            priority = weight * (distances[position] if n_groups else 1.0)
            if priority > largest:
                seed, largest = position, priority
        if largest == 0:
            return n_groups
        centre = cell_at(node, bins, seed)
        for position in range(bins.size):
            cell = cell_at(node, bins, position)
            distance = _distance(cell, centre, node.n_sums)
            if n_groups == 0 or distance < distances[position]:
                distances[position], work.group_of[position] = distance, n_groups
    return problem.limits.max_categories


@inlined
def _reassign(work: Work, node: Node, bins: Bins, n_groups: int) -> bool:
    changed = False
    for position in range(bins.size):
        cell = cell_at(node, bins, position)
        nearest, least = 0, np.inf
        for group in range(n_groups):
            # An empty group's distance is NaN, which is never the least.
            centre = advance(work.group_cells, group * node.n_channels)
            distance = _distance(cell, centre, node.n_sums)
            if distance < least:
                nearest, least = group, distance
        changed |= nearest != work.group_of[position]
        work.group_of[position] = nearest
    return changed


@inlined
def _weight_of(cell: Pointer, n_classes: int) -> int:
    weight = 0
    for channel in range(n_classes):
        weight += cell[channel]
    return weight


@helper
def _distance(cell: Pointer, centre: Pointer, n_classes: int) -> float:
    """The squared distance between two cells' class proportions."""
    weight, centre_weight = _weight_of(cell, n_classes), _weight_of(centre, n_classes)
    squares = 0.0
    for channel in range(n_classes):
        difference = float(cell[channel] * centre_weight - centre[channel] * weight)
        squares += difference * difference
    common = float(weight * centre_weight)
    return squares / (common * common)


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


@inlined
def search_candidates(
    problem: Problem,
    work: Work,
    node: Node,
    key: int,
    histograms: Pointer,
    has_histograms: bool,
    share: tuple[int, int],
    penalty: float,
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
        if problem.images_address:
            fill_probe_histograms(problem, work, node, candidates, n_slots)
        elif not has_histograms:
            fill_histograms(problem, work, node, node.n_rows, table, n_slots)
        has_winner = False
        for slot in range(n_slots):
            if has_histograms:
                cells = advance(histograms, (n_drawn + slot) * COLUMN_CELLS)
                bins = list_filled_bins(problem, cells, slot_order(work, slot))
            else:
                bins = list_bins(problem, work, node, slot)
            if bins.size > 1 and not (is_extra and has_winner):
                own = _search_slot(problem, work, node, bins, candidates[slot], penalty)
                if own.merit > best_merit:
                    found, feature, best_merit, has_winner = own, candidates[slot], own.merit, True
        if has_winner:
            best = _adopt(problem, work, node, feature, found)
        if not has_histograms:
            clear_histograms(problem, work, node, n_slots)
        n_drawn += n_slots
    return best, n_drawn


@inlined
def _search_slot(
    problem: Problem, work: Work, node: Node, bins: Bins, feature: int, penalty: float
) -> _Found:
    (cells, order, count), traits, side = bins, problem.traits[feature], MISSING_UNSEEN
    has_missing = traits & HAS_MISSING != 0 and order[count - 1] == MISSING_BIN
    if has_missing and problem.limits.n_surrogates:
        node, count = without(problem, work, node, cell_at(node, bins, count - 1)), count - 1
    elif has_missing and not traits & CATEGORICAL:
        side = MISSING_GOES_RIGHT
        order[-1] = MISSING_BIN
    if traits & CATEGORICAL:
        order_categories(problem, work, node, Bins(cells, order, count))
    else:
        penalty = 0.0
    best = Cut(NO_SCORE, -1, 0)
    for shift in range(1 if side == MISSING_UNSEEN else 2):
        cut = scan_cuts(
            problem, work, node, Bins(cells, advance(order, -shift), count), False, penalty
        )
        if cut.score > best.score:
            best, side = cut, MISSING_GOES_LEFT if shift else side
    merit = best.score
    if problem.limits.n_surrogates and best.position >= 0:
        merit = gain_of(problem, work, node, best.score)
    return _Found(
        best, merit, side, Bins(cells, advance(order, -(side == MISSING_GOES_LEFT)), count)
    )


@inlined
def _adopt(problem: Problem, work: Work, node: Node, feature: int, found: _Found) -> Split:
    """Keep what the split will need once its histogram is gone."""
    cut, (cells, order, count) = found.cut, found.bins
    left_weight, traits = cut.left_weight, problem.traits[feature]
    if problem.limits.n_surrogates:
        missing = advance(cells, MISSING_BIN * node.n_channels)
        for channel in range(node.n_channels):
            work.skipped[channel] = missing[channel] if traits & HAS_MISSING else 0
        node = without(problem, work, node, work.skipped)
    if traits & CATEGORICAL:
        # The lighter side is the one listed, so that categories not seen here join the heavier.
        if 2 * left_weight <= node.weight:
            _list_sides(work, order, 0, cut.position + 1)
        else:
            _list_sides(work, order, cut.position + 1, count)
            left_weight = node.weight - left_weight
    elif traits & HAS_MIXED:
        for channel in range(node.n_channels):
            work.base[channel] = 0
        add_to_base(work, node, found.bins, cut.position)
    low_bin, high_bin = wide(order[cut.position]), wide(order[cut.position + 1])
    return Split(cut.score, wide(feature), low_bin, high_bin, left_weight, found.missing_side)


@inlined
def _list_sides(work: Work, order: Pointer, start: int, stop: int) -> None:
    for word in range(SUBSET_WORDS):
        work.sides[word] = 0
    for position in range(start, stop):
        work.sides[order[position] >> 5] |= 1 << (order[position] & 31)
