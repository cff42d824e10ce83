"""Refusing an estimator that OpenCV's arithmetic, mostly in float32, would turn into another."""

from typing import Any

import numpy as np

from gpuml.backend import HostArray
from gpuml.files.opencv.fitting import FLT_EPSILON, RESCALE, as_float32, class_labels, refuse
from gpuml.files.opencv.mixture import LEAST_VARIANCE
from gpuml.models.gaussian import starts
from gpuml.models.gaussian.covariances import is_full

# The most that rounding may move a row, as a share of the rows' spread; and a score, as a share
# of the margin, of one unit of log-odds, or of a regressor's spread.
_ROW_BLUR, _SCORE_BLUR = 1e-3, 1e-2
_SMALLEST, _LARGEST = 1e-16, 1e16  # Sums of products of such numbers stay within float32.
_WIDEST_RANGE = 1e14  # of a matrix's eigenvalues, which OpenCV finds to 16 digits of the largest


def check(kind: str, model: Any) -> None:
    answers_in_float32 = kind in ("KNearest", "SVM", "DTrees", "RTrees", "Boost")
    if answers_in_float32 and hasattr(model, "classes_") and model.classes_.dtype != np.float32:
        labels = class_labels(model.classes_)
        for label in labels[labels.astype(np.float32) != labels][:1].tolist():
            refuse(f"the class {label}, which float32 rounds", "Train on classes numbered from 0")
    if kind == "KNearest":
        _check_range(model.rows_)
        _check_rows(model.rows_)
    elif kind == "LogisticRegression":
        _check_scores(np.abs(model.coef_) @ np.abs(model.input_centres_))
    elif kind == "SVMSGD":
        _check_scores(np.abs(model.intercept_))
    elif kind == "SVM" and model.support_vectors_.size and np.any(model.n_iter_):
        _check_machine(model)
    elif kind == "EM":
        _check_mixture(model)


def _check_range(rows: HostArray) -> None:
    lows, highs = rows.min(axis=0).astype(float), rows.max(axis=0).astype(float)
    if max(-lows.min(), highs.max()) > _LARGEST or 0 < (highs - lows).max() < _SMALLEST:
        refuse("these rows, since their squares are beyond the range of float32", RESCALE)


def _check_rows(rows: HostArray) -> None:
    if rows.dtype != np.float32:
        is_varied = rows.min(axis=0) < rows.max(axis=0)
        blur = np.square(as_float32(rows, "rows") - rows).mean(axis=0)[is_varied].sum()
        if blur > _ROW_BLUR**2 * rows.var(axis=0).sum():
            refuse("these rows, since float32 blurs the distances between them", RESCALE)


def _check_scores(term_sizes: HostArray, unit: float = 1.0) -> None:
    if FLT_EPSILON / 2 * term_sizes.max() > _SCORE_BLUR * unit:
        refuse("this model, whose scores are lost in float32 among much larger terms", RESCALE)


def _check_machine(model: Any) -> None:
    vectors, unit = model.support_vectors_, 1.0
    _check_range(vectors)
    some = vectors[:: -(-len(vectors) // 256)]
    if not hasattr(model, "classes_"):
        values = getattr(model, "decision_function", model.predict)(some)
        unit = max(np.ptp(values), np.abs(model.intercept_[0]) * 1e-3, getattr(model, "epsilon", 0))
    if model.kernel_[0] == "linear":
        _check_scores(np.abs(model.coef_) @ np.abs(vectors.mean(axis=0)), unit)
    else:
        _check_rows(vectors)
        _check_scores(np.linalg.norm(model.dual_coef_, axis=1) * _typical_value(model, some), unit)


def _typical_value(model: Any, vectors: HostArray) -> float:
    """Of the kernel, between support vectors."""
    name, gamma, coef0, degree = model.kernel_
    vectors = vectors.astype(float)
    if name == "poly":
        values = np.abs(gamma * vectors @ vectors.T + coef0) ** degree
        return float(np.median(np.sqrt(np.square(values).mean(axis=1))))
    return float(vectors.sum(axis=1).mean()) if name == "intersection" else 1.0


def _check_mixture(model: Any) -> None:
    kind = model.covariance_type_
    whiteners = starts.stacked(model.precisions_cholesky_, kind, model.n_features_in_)
    precisions = np.square(np.linalg.svdvals(whiteners) if is_full(kind) else whiteners)
    if precisions.max() * LEAST_VARIANCE > 1.001:
        refuse(f"variances below {LEAST_VARIANCE:.2g}", RESCALE)
    if is_full(kind) and (precisions.max(axis=1) / precisions.min(axis=1)).max() > _WIDEST_RANGE:
        refuse("covariances whose variances differ this much", RESCALE)
