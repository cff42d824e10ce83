"""Class probabilities from the decisions of pairs: Platt scaling (2000) for each pair, and then the
pairwise coupling of Wu, Lin and Weng (2004)."""

import numpy as np
from scipy.special import expit

from gpuml.models.svm.base import class_pairs
from gpuml.models.svm.class_blocks import ClassBlocks
from gpuml.runtime.backend import Array, Backend, HostArray

N_FOLDS = 5
_MAX_NEWTON_STEPS, _MAX_HALVINGS, _TOLERANCE = 100, 30, 1e-9
MAX_LOG_ODDS = 16.0  # It keeps the coupling's equations regular.


def fold_numbers(groups: HostArray, seed: int) -> HostArray:
    """Stratified folds for rows in class order. The only row of a class is in none."""
    sizes = np.diff(groups)
    classes = np.repeat(np.arange(len(sizes)), sizes)
    shuffled = np.lexsort((np.random.default_rng(seed).random(len(classes)), classes))
    return np.where(sizes[classes] > 1, shuffled % N_FOLDS, -1)


def fit_sigmoids(
    layout: ClassBlocks, decisions: HostArray, weights: HostArray
) -> tuple[HostArray, HostArray]:
    """A and B for each pair, whose first class has the probability 1 / (1 + exp(A f + B)) at a
    decision f. The arguments have an entry for each variable of the layout.

    Newton's method with step halving runs on all pairs together. A is held at zero or below, since
    on few rows cross-validation can suggest that the decisions are the wrong way round.
    """

    def summed(terms: HostArray) -> HostArray:
        total: HostArray = layout.reduce(np.add, terms, 0.0).sum(axis=1)
        return total

    def spread(per_pair: HostArray) -> HostArray:
        return layout.repeated(per_pair.repeat(2))

    def losses(slopes: HostArray, offsets: HostArray) -> HostArray:
        z = spread(slopes) * scaled + spread(offsets)
        return summed(weights * (np.logaddexp(0, z) - (1 - targets) * z))

    counts = layout.lengths.reshape(-1, 2)
    # Platt's targets stay clear of 0 and 1, which keeps the fit finite where classes separate.
    targets = layout.repeated(((counts * [1, 0] + 1) / (counts + 2)).ravel())
    weights = weights / spread(summed(weights))
    units = summed(weights * np.abs(decisions))
    units[units == 0] = 1
    scaled, share = decisions / spread(units), summed(weights * targets)
    prior = np.log((1 - share) / share)
    slopes, offsets = np.zeros(len(counts)), prior
    for _ in range(_MAX_NEWTON_STEPS):
        first = expit(-(spread(slopes) * scaled + spread(offsets)))
        residuals, curvatures = weights * (targets - first), weights * first * (1 - first)
        g, h = summed(residuals * scaled), summed(residuals)
        if max(np.abs(g).max(), np.abs(h).max()) < _TOLERANCE:
            break
        aa, ab, bb = (summed(curvatures * scaled**power) for power in (2, 1, 0))
        aa, bb = aa + _TOLERANCE, bb + _TOLERANCE
        step = np.stack([ab * h - bb * g, ab * g - aa * h]) / (aa * bb - ab * ab)
        allowed = losses(slopes, offsets) + _TOLERANCE**1.5
        for _ in range(_MAX_HALVINGS):
            is_worse = losses(slopes + step[0], offsets + step[1]) > allowed
            if not is_worse.any():
                break
            step[:, is_worse] /= 2
        slopes, offsets = slopes + step[0], offsets + step[1]
    return np.minimum(slopes, 0) / units, np.where(slopes > 0, prior, offsets)


def coupled(backend: Backend, log_odds: Array, n_classes: int) -> Array:
    """(rows, classes), from each pair's log-odds of its first class as (pairs, rows).

    The probabilities p sum to 1 and minimise the sum over pairs of (r_ji p_i - r_ij p_j)^2, which
    is p'Qp. They are in proportion to the solution of (Q + 11')p = 1.
    """
    xp = backend.xp
    odds = xp.exp(xp.clip(log_odds.T, -MAX_LOG_ODDS, MAX_LOG_ODDS))
    wins, defeats = odds / (1 + odds), 1 / (1 + odds)
    if n_classes == 2:
        return xp.concatenate([wins, defeats], axis=1)
    first, second = backend.asarray(class_pairs(n_classes).T.copy())
    ratios = xp.zeros((len(odds), n_classes, n_classes))
    ratios[:, first, second], ratios[:, second, first] = wins, defeats
    matrices = 1 - ratios * ratios.transpose(0, 2, 1)
    matrices += xp.eye(n_classes) * xp.square(ratios).sum(axis=1)[:, None]
    solved = xp.maximum(xp.linalg.solve(matrices, xp.ones((len(odds), n_classes, 1)))[:, :, 0], 0)
    return solved / solved.sum(axis=1, keepdims=True)
