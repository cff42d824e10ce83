"""Scoring the cuts of one histogram by impurity. Twin: search.cuh.

Every float here comes from integer sums by the same operations as on the GPU.
"""

import math

import numpy as np

from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    advance,
    choose,
    reinterpret,
)
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels.trees.binning import N_BINS
from gpuml.kernels.trees.grow import (
    ENTROPY,
    GINI,
    SQUARED_ERROR,
)
from gpuml.kernels.trees.grow.best_first import FOUR_OVER_PI
from gpuml.kernels.trees.grow.cpu_histogram import cell_at
from gpuml.kernels.trees.grow.cpu_state import (
    NO_SCORE,
    TERM_TABLE_SIZE,
    Bins,
    Cut,
    Node,
    Problem,
    Work,
)
from gpuml.kernels.trees.grow.cpu_totals import SQUARE_UNIT, SUM_RANGE, square_sums, squared_errors
from gpuml.kernels.trees.portable_math import log_parts

_FEW_BINS = 40
_TERM_UNIT = 2.0**25
_TWO_OVER_LN_2 = 2.8853900817779268


@helper
def _entropy_term(count: int) -> int:
    """count * log2(count) in fixed point, by a series: library logarithms differ by device."""
    exponent, ratio, series = log_parts(np.float64(count))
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
    problem: Problem,
    work: Work,
    node: Node,
    bins: Bins,
    from_base: bool,
    penalty: float,
    extras: bool | None,
) -> Cut:
    """The best cut between the bins. With `from_base`, `work.base` lies to their left."""
    best = Cut(NO_SCORE, -1, 0)
    if extras is not None and problem.n_responses > 1:
        return _scan_several_responses(problem, work, node, bins, from_base, penalty)
    if node.n_sums > 2 or problem.criterion == ENTROPY:
        for channel in range(node.n_channels):
            work.left[channel] = work.base[channel] * from_base
        for position in range(bins.size - 1):
            cell = cell_at(node, bins, position)
            score, left = score_after_moving(problem, work, node, cell, 1)
            best = better_cut(best, penalised(score, penalty, position, bins.size), position, left)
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
        best = better_cut(best, penalised(score, penalty, position, bins.size), position, left)
    return best


@helper
def _scan_several_responses(
    problem: Problem, work: Work, node: Node, bins: Bins, from_base: bool, penalty: float
) -> Cut:
    best, sums = Cut(NO_SCORE, -1, 0), work.left
    for channel in range(node.n_channels):
        sums[channel] = work.base[channel] * from_base
    for position in range(bins.size - 1):
        cell = cell_at(node, bins, position)
        for channel in range(node.n_channels):
            sums[channel] += cell[channel]
        left, right, squares = sums[0], node.weight - sums[0], 0.0
        if _is_allowed(problem, node, left, sums[node.n_sums]):
            for channel in range(1, node.n_sums):
                rest = node.totals[channel] - sums[channel]
                contrast = float(sums[channel]) * right - float(rest) * left
                squares += contrast * contrast
            score = penalised(squares / (float(left) * right), penalty, position, bins.size)
            best = better_cut(best, score, position, left)
    return best


@inlined
def penalised(score: float, penalty: float, position: int, count: int) -> float:
    if penalty == 0:
        return score
    return score - penalty * (math.sqrt((position + 1) * (count - position - 1)) - 1)


@inlined
def category_penalty(problem: Problem, work: Work, node: Node, tree_weight: int) -> float:
    """The factor on sqrt(m * (k - m)) - 1 in the penalty of `grow_trees`, in units of the score.

    With many classes a split follows one direction in their space, so Gini takes the impurity of
    the most even class against the rest, and several responses take the largest one's.
    Entropy gains about a bit for a degree of freedom, and less in a nearly pure node:
    sqrt(2 * Gini), the impurity of Kearns and Mansour, follows that.
    """
    weight = float(node.weight)
    scaled_weight = float(tree_weight) if problem.bound else weight
    squared_weights, squared_responses = square_sums(problem, node, scaled_weight)
    if problem.n_responses > 1:
        impurity = 0.0
        for response in range(problem.n_responses):
            impurity = max(impurity, squared_errors(problem, work, node, response))
    elif problem.criterion == SQUARED_ERROR:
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
    return FOUR_OVER_PI * problem.limits.category_penalty * per_degree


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
        return max(score / node.weight / node.scale / node.scale / problem.n_responses, 0.0)
    terms = 0
    for channel in range(node.n_sums):
        total = node.totals[channel]
        terms += total * total if problem.criterion == GINI else _term(work, total)
    if problem.criterion == GINI:
        return max(score - terms / node.weight, 0.0)
    return max((score - (terms - _term(work, node.weight))) / _TERM_UNIT, 0.0)
