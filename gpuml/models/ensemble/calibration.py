"""From boosting's scores to probabilities, by a form of Platt scaling on held-out rows.

Boosting can drive its training rows' scores far beyond their true log-odds, and then only other
rows show what a score is worth. With u = |score| / unit, the log-odds that a score's sign is right
are taken as a * tanh(u) + b * u, with a and b fitted for each sign. The first term follows noisy
labels, for which confidence levels off, and the two signs follow uneven classes. The map rises and
keeps the sign, so it changes no label. With many classes, temperature scaling follows.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels.trees.hashing import FOR_SHUFFLE, draws
from gpuml.runtime.backend import Array, Backend, HostArray

N_COEFFICIENTS = 6
"""The unit; a and b for negative scores; a and b for positive ones; one over the temperature."""

# The minority is the rows outside the largest class, and uneven weights count as fewer rows (Kish's
# effective sample size). Held-out rows are spared for good if a twentieth of the table is enough.
_MIN_ROWS, _ENOUGH_ROWS, _ENOUGH_MINORITY = 50, 1000, 100
_MINORITY_PER_PARAMETER = 50  # Overfitting then adds about 0.01 to the log loss.
_CV_FOLDS, _MIN_FOLDS_TO_SPARE_ONE, _MAX_FOLDS = 5, 20, 100
_N_STAGES, _N_BINS, _BINS_PER_DOUBLING = 5, 64, 8
_UNIT_IN_MEAN_SCORES = 0.5
_MIN_SLOPE = 1e-3  # keeps the scores' order
_MAX_NEWTON_STEPS, _TOLERANCE = 25, 1e-2
_RIDGE = np.diag([0.03, 3.0])  # On few rows, a steep b is costly for the scores beyond theirs.


class HeldOut(NamedTuple):
    rows: Array
    """Their numbers, on the device. There are none if the table is tiny."""
    needs_refit: bool
    """Whether they are too many to leave out of the final model."""


def hold_out(backend: Backend, codes: Array, weights: Array, n_parameters: float) -> HeldOut | None:
    """A systematic sample, stratified by the largest class and the rest; or None if so few
    parameters cannot overfit. Rows without weight and the only row of a class are never taken."""
    xp, rows = backend.xp, backend.xp.flatnonzero(weights > 0)
    own_codes = codes[rows]
    counts = xp.bincount(own_codes)
    is_common = own_codes == counts.argmax()
    minority = rows[~is_common & (counts[own_codes] > 1)]
    n_minority = _effective_size(weights[minority])
    if n_minority >= _MINORITY_PER_PARAMETER * n_parameters:
        return None
    majority = rows[is_common]
    n_rows = len(minority) + len(majority)
    if n_rows < _MIN_ROWS:
        return HeldOut(rows[:0], False)
    n_effective = n_minority + _effective_size(weights[majority])
    n_folds = min(n_effective // _ENOUGH_ROWS, n_minority // _ENOUGH_MINORITY, _MAX_FOLDS)
    n_folds = n_folds if n_folds >= _MIN_FOLDS_TO_SPARE_ONE else _CV_FOLDS
    firsts = np.arange(n_rows // n_folds) * n_folds
    shifts = (draws(0, FOR_SHUFFLE, 0, len(firsts)) % np.uint64(n_folds)).astype(np.int64)
    sample = xp.concatenate([minority, majority])[backend.asarray(firsts + shifts)]
    return HeldOut(sample, n_folds == _CV_FOLDS)


def stages_to_fit(n_rounds: int) -> list[int]:
    """Numbers of rounds. Those between them get interpolated coefficients."""
    return sorted({round(n_rounds ** (step / (_N_STAGES - 1))) for step in range(_N_STAGES)})


def fit_calibration(
    stages: list[int], scores: HostArray, is_positive: HostArray, weights: HostArray
) -> HostArray:
    """(rounds, N_COEFFICIENTS), from scores of the shape (stages, rows, classes or 1)."""
    weights = weights / weights.sum() * _effective_size(weights)
    fitted = np.ones((len(stages), N_COEFFICIENTS))
    fitted[:, 0] = np.maximum(_UNIT_IN_MEAN_SCORES * np.abs(scores).mean(axis=(1, 2)), 1e-100)
    binned = (
        _binned(own / unit, is_positive, weights)
        for own, unit in zip(scores, fitted[:, 0], strict=True)
    )
    fitted[:, 1:5] = _fit_sigmoids(*np.concatenate([*binned], axis=1)).reshape(-1, 4)
    if is_positive.shape[1] > 1:
        for own, row in zip(scores, fitted, strict=True):
            row[-1] = _fit_temperature(log_probabilities(np, own, row), is_positive, weights)
    rounds = np.log(np.arange(1, stages[-1] + 1))
    return np.column_stack([np.interp(rounds, np.log(stages), own) for own in fitted.T])


def uncalibrated(log_odds_per_score: float) -> HostArray:
    return np.array([1.0, 0.0, log_odds_per_score, 0.0, log_odds_per_score, 1.0])


def bounded(log_odds_per_score: float, width: int) -> HostArray:
    """As `uncalibrated` near 0, but levelling off at the confidence that a few rows can support."""
    bound = np.log(_MIN_ROWS / 2 * width)
    return np.array([bound / log_odds_per_score, bound, _MIN_SLOPE, bound, _MIN_SLOPE, 1.0])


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


def _effective_size(weights: Array) -> int:
    """Kish's. It is rounded, so that the order of a device's sums does not show."""
    if not len(weights):
        return 0
    with np.errstate(under="ignore"):
        relative = weights / weights.max()
        return round(float(relative.sum() ** 2 / (relative * relative).sum()))


def _binned(scaled: HostArray, is_positive: HostArray, weights: HostArray) -> HostArray:
    """(3, signs, bins): the weight, the mean u, and the mean of Platt's smoothed targets, which
    keep the fit finite where every sign is right."""
    is_high, sizes = scaled > 0, np.abs(scaled)
    bins = np.minimum(np.log2(1 + sizes) * _BINS_PER_DOUBLING, _N_BINS - 1).astype(np.intp)
    cells = (bins + _N_BINS * (is_high + 2 * (is_high == is_positive))).ravel()
    amounts = np.broadcast_arrays(weights[:, None], weights[:, None] * sizes)
    totals, sums = (  # By whether the sign is right, by sign, and by bin.
        np.bincount(cells, own.ravel(), 4 * _N_BINS).reshape(2, 2, -1) for own in amounts
    )
    n_wrong, n_right = totals.sum(axis=2, keepdims=True)
    targets = totals[0] / (n_wrong + 2) + totals[1] * (n_right + 1) / (n_right + 2)
    weight = np.maximum(totals.sum(axis=0), 1e-100)
    return np.stack([weight, sums.sum(axis=0) / weight, targets / weight])


def _fit_sigmoids(weights: HostArray, sizes: HostArray, targets: HostArray) -> HostArray:
    """a and b for each row of bins: ridge logistic regression by Newton's method, kept at 0 or
    above. If a step would make one negative, the other is solved for alone."""
    features, fitted = np.stack([np.tanh(sizes), sizes], axis=1), np.zeros((len(sizes), 2, 1))
    for _ in range(_MAX_NEWTON_STEPS):
        log_odds = (features * fitted).sum(axis=1)
        wrong = 1 / (1 + np.exp(np.minimum(log_odds, 30)))
        curvature = weights * wrong * (1 - wrong)
        hessian = (features * curvature[:, None]) @ features.swapaxes(1, 2) + _RIDGE
        right_side = features @ (curvature * log_odds + weights * (targets - 1 + wrong))[..., None]
        both = np.linalg.solve(hessian, right_side)
        alone = np.maximum(right_side / hessian.diagonal(0, 1, 2)[..., None], 0) * (both > 0)
        before, fitted = fitted, np.where((both < 0).any(axis=1, keepdims=True), alone, both)
        if np.abs(fitted - before).max() < _TOLERANCE:
            break
    return np.maximum(fitted[..., 0], [0, _MIN_SLOPE])


def _fit_temperature(logs: HostArray, is_positive: HostArray, weights: HostArray) -> float:
    from scipy.optimize import minimize_scalar

    smoothing = 1 / (weights.sum() + 2)
    targeted = (1 - smoothing) * logs[is_positive] + smoothing * logs.mean(axis=1)

    def loss(factor: float) -> float:
        return float(weights @ (np.log(np.exp(factor * logs).sum(axis=1)) - factor * targeted))

    return float(minimize_scalar(loss, bounds=(0.1, 10), options={"xatol": _TOLERANCE}).x)
