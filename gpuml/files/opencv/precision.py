"""Refusing an estimator that OpenCV's arithmetic, mostly in float32, would turn into another."""

import copy
from typing import Any

import numpy as np

from gpuml.files.opencv.fitting import FLT_EPSILON, RESCALE, as_float32, class_labels, refuse
from gpuml.files.opencv.logistic import USUAL_DIVISOR
from gpuml.files.opencv.mixture import LEAST_VARIANCE
from gpuml.files.opencv.svm import kernel_nodes, was_trained
from gpuml.models.mixture.covariances import is_full, stacked
from gpuml.runtime.backend import HostArray

# The most that rounding may move a row, as a share of the rows' deviation; and a score, as a share
# of the margin, of one unit of log-odds, or of a regressor's range.
_ROW_ERROR, _SCORE_ERROR = 1e-3, 1e-2
_SMALLEST, _LARGEST = 1e-16, 1e16  # Sums of products of such numbers stay within float32.
_SMALL_SCORES, _TINY_SCORES, _LEAST_SCORE = 0.1, 1e-3, 1e-36
_MAX_PROBES, _MAX_SCORES = 256, 2**18
_WIDEST_RANGE = 1e14  # of a matrix's eigenvalues, which OpenCV finds to 16 digits of the largest


def check(kind: str, model: Any) -> None:
    answers_in_float32 = kind in ("KNearest", "SVM", "DTrees", "RTrees", "Boost")
    if answers_in_float32 and hasattr(model, "classes_") and model.classes_.dtype != np.float32:
        labels = class_labels(model.classes_)
        for label in labels[labels.astype(np.float32) != labels][:1].tolist():
            refuse(f"the class {label}, which float32 rounds", "Train on classes numbered from 0")
    if kind == "KNearest":
        _check_range(model._dense_rows())
        _check_rows(model._dense_rows())
    elif kind == "LogisticRegression":
        _check_scores(np.abs(model.coef_) @ np.abs(model.input_centres_))
    elif kind == "SVMSGD":
        _check_scores(np.abs(model.intercept_))
    elif kind == "SVM" and model.support_vectors_.size and was_trained(model):
        _check_svm(model)
    elif kind == "EM":
        _check_mixture(model)


def logistic_divisor(model: Any) -> float:
    """What to divide the scores by. OpenCV compares their sigmoids in float32, where all scores
    past 17 are equal, and so are those within 10⁻⁷ of each other."""
    has_two, deviations = len(model.classes_) == 2, model.input_deviations_
    # Where the deviations are unknown: under a penalty that dominates, weights follow them.
    terms = model.coef_.astype(float) * (model.coef_ if deviations is None else deviations)
    at_centre = model.intercept_ + model.coef_ @ model.input_centres_
    lead = np.ptp(np.append(at_centre, 0) if has_two else np.sort(at_centre)[-2:])
    size = max(np.abs(terms).max(), lead) if terms.any() else np.inf
    if size >= _TINY_SCORES:
        return 1.0 if has_two else USUAL_DIVISOR if size >= _SMALL_SCORES else 2.0
    if not has_two or np.abs(terms).max() < _LEAST_SCORE:
        refuse("this model, whose scores are too close for OpenCV to tell apart", RESCALE)
    return float(2 ** np.ceil(np.log2(np.abs(terms).max() * _TINY_SCORES**2)))


def _check_range(rows: HostArray) -> None:
    lows, highs = rows.min(axis=0).astype(float), rows.max(axis=0).astype(float)
    if max(-lows.min(), highs.max()) > _LARGEST or 0 < (highs - lows).max() < _SMALLEST:
        refuse("these rows, since their squares are beyond the range of float32", RESCALE)


def _check_rows(rows: HostArray) -> None:
    if rows.dtype != np.float32:
        is_varied = rows.min(axis=0) < rows.max(axis=0)
        error = np.square(as_float32(rows, "rows") - rows).mean(axis=0)[is_varied].sum()
        if error > _ROW_ERROR**2 * rows.var(axis=0).sum():
            refuse("these rows, since float32 rounds away the distances between them", RESCALE)


def _check_scores(term_sizes: HostArray, unit: float | HostArray = 1.0) -> None:
    if (FLT_EPSILON / 2 * term_sizes > _SCORE_ERROR * unit).any():
        refuse("this model, whose scores are lost in float32 among much larger terms", RESCALE)


def _check_svm(model: Any) -> None:
    vectors = model.support_vectors_
    _check_range(vectors)
    kernel_nodes(model)  # Its refusals are more to the point.
    n_probes = min(_MAX_PROBES, max(_MAX_SCORES // len(model.intercept_), 2))
    some, centre = vectors[:: -(-len(vectors) // n_probes)], vectors.mean(axis=0)
    if model.kernel_[0] == "linear":
        term_sizes = np.abs(model.coef_) @ np.abs(centre)
    else:
        _check_rows(vectors)
        term_sizes = np.linalg.norm(model.dual_coef_, axis=1).max() * _typical_value(model, some)
    _check_scores(term_sizes, _score_unit(model, np.vstack([some, centre])))


def _score_unit(model: Any, probes: HostArray) -> float | HostArray:
    """For each decision function: the margin, or the largest score if that is less."""
    if not hasattr(model, "decision_function"):
        extent = np.ptp(model.predict(probes))
        return float(max(extent, np.abs(model.intercept_[0]) * 1e-3, getattr(model, "epsilon", 0)))
    model = copy.copy(model)
    vars(model).update(decision_function_shape="ovo", break_ties=False)
    largest: HostArray = (
        np.abs(model.decision_function(probes)).reshape(len(probes), -1).max(axis=0)
    )
    if not hasattr(model, "classes_"):
        return largest
    # Among several classes, a pair whose rows are the same is a tie to OpenCV too.
    return np.where((largest == 0) & (len(largest) > 1), 1, np.minimum(largest, 1))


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
    whiteners = stacked(model.precisions_cholesky_, kind, model.n_features_in_)
    precisions = np.square(np.linalg.svdvals(whiteners) if is_full(kind) else whiteners)
    if precisions.max() * LEAST_VARIANCE > 1.001:
        refuse(f"variances below {LEAST_VARIANCE:.2g}", RESCALE)
    if is_full(kind) and (precisions.max(axis=1) / precisions.min(axis=1)).max() > _WIDEST_RANGE:
        refuse("covariances whose variances differ this much", RESCALE)
