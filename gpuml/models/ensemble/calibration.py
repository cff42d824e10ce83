"""From boosting's scores to probabilities, by a form of Platt scaling on held-out rows.

Boosting drives its training rows' scores far beyond their true log-odds, so only other rows show
what a score is worth. With u = |score| / unit, the log-odds that a score's sign is right are taken
as a * tanh(u) + b * u, with a and b fitted for each sign. The first term follows noisy labels, for
which confidence levels off, and the two signs follow uneven classes. The map rises and keeps the
sign, so it changes no label. With many classes, temperature scaling follows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels.trees.hashing import FOR_SHUFFLE, draws
from gpuml.runtime.backend import Array, Backend, HostArray

N_COEFFICIENTS = 6
"""The unit; a and b for negative scores; a and b for positive ones; one over the temperature."""

_MIN_ROWS, _MIN_MINORITY = 50, 5  # Fewer say less than the uncalibrated scores do.
_ENOUGH_ROWS, _ENOUGH_MINORITY = 1000, 100
_MIN_FOLDS_TO_SPARE_ONE, _MAX_FOLDS = 20, 100
_CV_FOLDS, _MAX_CV_FITS = 5, 3
_N_STAGES = 5
_UNIT_IN_MEAN_SCORES = 0.5
_MIN_SLOPE = 1e-3  # keeps the scores' order
_MAX_NEWTON_STEPS, _TOLERANCE = 25, 1e-2


class HeldOut(NamedTuple):
    folds: list[Array]
    """Row numbers, on the device."""
    is_spared: bool
    """Whether the one fold is small enough to leave out of the model itself. If not, each fold is
    left out of an extra fit."""


def held_out_rows(backend: Backend, codes: Array, weights: Array) -> HeldOut:
    """A systematic sample of the rows with weight, so that a sorted table gives even folds."""
    rows = backend.xp.flatnonzero(weights)
    n_rows = len(rows)
    n_minority = n_rows - int(backend.xp.bincount(codes[rows]).max())
    if n_rows < _MIN_ROWS or n_minority < _MIN_MINORITY:
        return HeldOut([], False)
    plenty = min(n_rows / _ENOUGH_ROWS, n_minority / _ENOUGH_MINORITY)
    is_spared = plenty >= _MIN_FOLDS_TO_SPARE_ONE
    n_folds = min(int(plenty), _MAX_FOLDS) if is_spared else _CV_FOLDS
    n_used = 1 if is_spared else min(math.ceil(2 / plenty), _MAX_CV_FITS)
    firsts = np.arange(n_rows // n_folds) * n_folds
    shifts = (draws(0, FOR_SHUFFLE, 0, len(firsts)) % np.uint64(n_folds)).astype(np.int64)
    places = (firsts + (shifts + fold) % n_folds for fold in range(n_used))
    return HeldOut([rows[backend.asarray(own)] for own in places], is_spared)


def stages_to_fit(n_rounds: int) -> list[int]:
    """Numbers of rounds. Those between them get interpolated coefficients."""
    return sorted({round(count) for count in np.geomspace(1, n_rounds, _N_STAGES)})


def fit_calibration(
    stages: list[int], scores: HostArray, is_positive: HostArray, weights: HostArray
) -> HostArray:
    """(rounds, N_COEFFICIENTS), from scores of the shape (stages, rows, classes or 1)."""
    fitted, weights = [], np.broadcast_to((weights / weights.mean())[:, None], is_positive.shape)
    for own in scores:
        unit = _UNIT_IN_MEAN_SCORES * np.abs(own).mean() or 1.0
        sizes, is_right = np.abs(own) / unit, (own > 0) == is_positive
        sides = (_fit_side(sizes[at], is_right[at], weights[at]) for at in (own < 0, own > 0))
        fitted.append(np.concatenate([[unit], *sides, [1.0]]))
        if own.shape[1] > 1:
            logs = log_probabilities(np, own, fitted[-1])
            fitted[-1][-1] = _fit_temperature(logs, is_positive, weights)
    rounds = np.log(np.arange(1, stages[-1] + 1))
    return np.column_stack([np.interp(rounds, np.log(stages), own) for own in np.transpose(fitted)])


def uncalibrated(log_odds_per_score: float) -> HostArray:
    return np.array([1.0, 0.0, log_odds_per_score, 0.0, log_odds_per_score, 1.0])


def log_probabilities(xp: Any, scores: Array, coefficients: HostArray) -> Array:
    """(rows, classes), up to a constant in each row."""
    unit, low_a, low_b, high_a, high_b, inverse_temperature = coefficients.tolist()
    is_high, scaled = scores > 0, scores / unit
    log_odds = scaled * xp.where(is_high, high_b, low_b)
    log_odds += xp.tanh(scaled) * xp.where(is_high, high_a, low_a)
    if scores.shape[1] == 1:
        log_odds = xp.concatenate([-log_odds, log_odds], axis=1)
    with np.errstate(under="ignore"):
        logs = xp.minimum(log_odds, 0) - xp.log1p(xp.exp(-xp.abs(log_odds)))
    return (logs - logs.max(axis=1, keepdims=True)) * inverse_temperature


def _fit_temperature(logs: HostArray, is_positive: HostArray, weights: HostArray) -> float:
    from scipy.optimize import minimize_scalar

    smoothing = 1 / (len(logs) + 2)
    targeted = (1 - smoothing) * logs[is_positive] + smoothing * logs.mean(axis=1)

    def loss(factor: float) -> float:
        return float(
            weights[:, 0] @ (np.log(np.exp(factor * logs).sum(axis=1)) - factor * targeted)
        )

    return float(minimize_scalar(loss, bounds=(0.1, 10), options={"xatol": _TOLERANCE}).x)


def _fit_side(sizes: HostArray, is_right: HostArray, weights: HostArray) -> HostArray:
    """Logistic regression with coefficients of at least 0, by iteratively reweighted least squares.
    Platt's smoothed targets keep it finite where every sign is right."""
    from scipy.optimize import nnls

    n_right, coefficients = np.count_nonzero(is_right), np.zeros(2)
    targets = np.where(is_right, (n_right + 1) / (n_right + 2), 1 / (len(sizes) - n_right + 2))
    features = np.column_stack([np.tanh(sizes), sizes])
    for _ in range(_MAX_NEWTON_STEPS if len(sizes) else 0):
        log_odds = features @ coefficients
        wrong = 1 / (1 + np.exp(np.minimum(log_odds, 30)))
        variances = wrong * (1 - wrong)
        roots, responses = (
            np.sqrt(weights * variances),
            log_odds + (targets - 1 + wrong) / variances,
        )
        before, coefficients = coefficients, nnls(features * roots[:, None], responses * roots)[0]
        if np.abs(coefficients - before).max() < _TOLERANCE:
            break
    return np.maximum(coefficients, [0, _MIN_SLOPE])
