"""Gradients, hessians and losses of a stretch of rows, in loops that the compiler vectorises."""

from typing import NamedTuple

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, choose, on_stack, reinterpret, wide
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels.trees.boost import (
    BINOMIAL,
    GAMMA,
    LARGEST,
    LARGEST_LOSS,
    LOSS_FRACTION,
    LOSS_SCALE,
    MULTINOMIAL,
    PINBALL,
    POISSON,
    SMALLEST,
    Objective,
)
from gpuml.kernels.trees.hashing import FOR_BOOTSTRAP, draw
from gpuml.kernels.trees.portable_math import exp, log

BLOCK = 256  # rows, as many as `on_stack` holds


class Scores(NamedTuple):
    """The state of the rows."""

    targets: Pointer
    weights: Pointer
    is_held_out: Pointer
    scores: Pointer
    pairs: Pointer
    """float32 (outputs, rows, 2): the gradient and the hessian."""
    n_rows: int
    n_outputs: int
    first_row: int
    has_weights: bool
    holds_out: bool
    objective: Objective


@inlined
def _within(value: float, least: float, most: float) -> float:
    return float(choose(value < least, least, choose(value > most, most, value)))


@helper
def _load_weights(rows: Scores, start: int, count: int, weights: Pointer) -> None:
    for i in range(count):
        weights[i] = rows.weights[start + i] if rows.has_weights else 1.0


@helper
def _exponentials(
    rows: Scores, start: int, count: int, powers: Pointer, highest: Pointer, totals: Pointer
) -> None:
    """The terms of the softmax, output by output, with each row's highest score and their sum."""
    for i in range(count):
        highest[i], totals[i] = -np.inf, 0.0
    for output in range(rows.n_outputs):
        scores = advance(rows.scores, output * rows.n_rows + start)
        for i in range(count):
            highest[i] = choose(scores[i] > highest[i], scores[i], highest[i])
    for output in range(rows.n_outputs):
        scores = advance(rows.scores, output * rows.n_rows + start)
        own = advance(powers, output * BLOCK)
        for i in range(count):
            own[i] = power = exp(scores[i] - highest[i])
            totals[i] += power


@helper
def find_gradients(
    rows: Scores, start: int, count: int, key: int, powers: Pointer, bounds: Pointer
) -> None:
    """Fill in the pairs of at most BLOCK rows, and raise the int32 `bounds` to hold them."""
    weights, gradients, hessians = on_stack(np.float64), on_stack(np.float64), on_stack(np.float64)
    objective, y, totals = rows.objective, advance(rows.targets, start), on_stack(np.float64)
    _load_weights(rows, start, count, weights)
    for i in range(count * rows.holds_out):
        weights[i] = choose(rows.is_held_out[start + i] != 0, 0.0, weights[i])
    for i in range(count * (objective.subsample < 1)):
        chance = wide(draw(key, FOR_BOOTSTRAP, rows.first_row + start + i) >> np.uint64(11))
        weights[i] = choose(chance < int(objective.subsample * 2.0**53), weights[i], 0.0)
    if objective.loss == MULTINOMIAL:
        _exponentials(rows, start, count, powers, gradients, totals)
        for i in range(count):
            totals[i] = 1 / totals[i]
    for output in range(rows.n_outputs):
        scores = advance(rows.scores, output * rows.n_rows + start)
        if objective.loss == MULTINOMIAL:
            for i in range(count):
                p = powers[output * BLOCK + i] * totals[i]
                gradients[i], hessians[i] = p - (y[i] == output), p * (1 - p)
        elif objective.loss == BINOMIAL:
            for i in range(count):
                p = 1 / (1 + exp(-scores[i]))
                gradients[i], hessians[i] = p - y[i], p * (1 - p)
        elif objective.loss in (POISSON, GAMMA):
            is_poisson = objective.loss == POISSON
            for i in range(count):
                power = exp(scores[i] if is_poisson else -scores[i])
                hessians[i] = hessian = power if is_poisson else y[i] * power
                gradients[i] = power - y[i] if is_poisson else 1 - hessian
        else:
            for i in range(count):
                slope = _pinball_slope(objective, y[i], scores[i])
                gradients[i] = slope if objective.loss == PINBALL else scores[i] - y[i]
                hessians[i] = 1.0
        pairs = advance(rows.pairs, 2 * (output * rows.n_rows + start))
        most_gradient, most_hessian = bounds[2 * output], bounds[2 * output + 1]
        for i in range(count):
            gradient = _within(gradients[i] * weights[i], -LARGEST, LARGEST)
            hessian = _within(hessians[i] * weights[i], SMALLEST, LARGEST)
            pairs[2 * i] = rounded = np.float32(choose(weights[i] > 0, gradient, 0.0))
            most_gradient = max(most_gradient, reinterpret(abs(rounded), np.int32))
            pairs[2 * i + 1] = rounded = np.float32(choose(weights[i] > 0, hessian, 0.0))
            most_hessian = max(most_hessian, reinterpret(rounded, np.int32))
        bounds[2 * output], bounds[2 * output + 1] = most_gradient, most_hessian


@inlined
def _pinball_slope(objective: Objective, target: float, score: float) -> float:
    """0 on a tie. Were it either side's, a baseline at the least or the greatest target would give
    all rows one gradient, and no tree would split."""
    rising = choose(target < score, 1 - objective.quantile, 0.0)
    return float(choose(target > score, -objective.quantile, rising))


@helper
def add_losses(rows: Scores, start: int, count: int, powers: Pointer, sums: Pointer) -> None:
    """Add those of at most BLOCK rows to the four `sums` of `Rounds.losses`."""
    weights, losses, totals = on_stack(np.float64), on_stack(np.float64), on_stack(np.float64)
    objective, y, scores = rows.objective, advance(rows.targets, start), advance(rows.scores, start)
    _load_weights(rows, start, count, weights)
    if objective.loss == MULTINOMIAL:
        _exponentials(rows, start, count, powers, losses, totals)
        for i in range(count):
            losses[i] = log(totals[i]) + losses[i] - scores[int(y[i]) * rows.n_rows + i]
    elif objective.loss == BINOMIAL:
        for i in range(count):
            score = scores[i]
            losses[i] = log(1 + exp(-abs(score))) + choose(score > 0, score, 0.0) - y[i] * score
    elif objective.loss in (POISSON, GAMMA):
        is_poisson = objective.loss == POISSON
        for i in range(count):
            power = exp(scores[i] if is_poisson else -scores[i])
            losses[i] = power - y[i] * scores[i] if is_poisson else scores[i] + y[i] * power
    else:
        for i in range(count):
            slope, error = _pinball_slope(objective, y[i], scores[i]), scores[i] - y[i]
            losses[i] = error * slope if objective.loss == PINBALL else 0.5 * error * error
    wholes = fractions = held_wholes = held_fractions = 0
    for i in range(count):
        loss = choose(weights[i] > 0, weights[i] * losses[i], 0.0)
        scaled = LOSS_SCALE * _within(loss, -LARGEST_LOSS, LARGEST_LOSS)
        whole, fraction = int(np.floor(scaled)), int((scaled - np.floor(scaled)) * LOSS_FRACTION)
        is_held = wide(rows.is_held_out[start + i]) if rows.holds_out else 0
        wholes, fractions = wholes + whole, fractions + fraction
        held_wholes, held_fractions = (
            held_wholes + (whole & -is_held),
            held_fractions + (fraction & -is_held),
        )
    sums[0], sums[1] = sums[0] + wholes - held_wholes, sums[1] + fractions - held_fractions
    sums[2], sums[3] = sums[2] + held_wholes, sums[3] + held_fractions
