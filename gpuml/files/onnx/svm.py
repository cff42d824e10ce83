"""Support vector machines, in float64. ONNX's own SVM operators keep only float32."""

from itertools import pairwise
from typing import Any

import numpy as np

from gpuml.files.onnx.answers import Answers, classified
from gpuml.files.onnx.dense import linear_scores
from gpuml.files.onnx.distances import LARGEST_EXPANDED_SQUARE, column_and_points, squared_distances
from gpuml.files.onnx.graph import Value, concatenate
from gpuml.files.onnx.linalg import solve_positive_definite
from gpuml.kernels.svm.kernel_matrix import pair_places
from gpuml.models.svm.base import class_pairs
from gpuml.models.svm.decisions import linear_weights
from gpuml.models.svm.probabilities import MAX_LOG_ODDS


def regressor(model: Any, rows: Value) -> Answers:
    return Answers(1, variable=_decisions(model, rows))


def one_class(model: Any, rows: Value) -> Answers:
    scores = _decisions(model, rows)
    label = (scores > 0).astype(np.int64).reshape(-1) * 2 - 1
    return Answers(1, label, scores=scores, score_samples=scores + model.offset_)


def classifier(model: Any, rows: Value) -> Answers:
    decisions = _decisions(model, rows)
    answers = _voted(model, decisions)
    if not hasattr(model, "predict_proba"):
        return answers
    if not len(model.probA_):
        raise ValueError("it was fitted without probability=True")
    n_classes, log_odds = len(model.classes_), decisions * (-model._sign() * model.probA_)
    scores = answers.scores if answers.width == n_classes else None
    return Answers(n_classes, answers.label, _coupled(log_odds - model.probB_, n_classes), scores)


def _coupled(log_odds: Value, n_classes: int) -> Value:
    """As `probabilities.coupled`."""
    log_odds = log_odds.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
    sides = concatenate([log_odds, -log_odds]).apply("Sigmoid")
    if n_classes == 2:
        return sides
    pairs, identity = class_pairs(n_classes), np.eye(n_classes)
    places = np.zeros((n_classes, n_classes), np.int64)
    places[*pairs.T], places[*pairs.T[::-1]] = np.arange(pairs.size).reshape(2, -1)
    ratios = sides.take(places, 1) * (1 - identity)
    squares = (ratios * ratios).sum(1, keepdims=True)
    matrices = squares * identity - ratios * sides.take(places.T, 1) + 1
    ones = matrices.take([0], 2) * 0 + 1
    solved = solve_positive_definite(matrices, ones, n_classes).apply("Max", 0)
    return solved / solved.sum(1, keepdims=True)


def _voted(model: Any, decisions: Value) -> Answers:
    n_classes = len(model.classes_)
    if n_classes == 2:
        return classified(decisions, 1)._replace(probabilities=None)
    # Each class's pairs, as (classes, other classes), and whether it is the first of the two.
    places, is_first = pair_places(n_classes), ~np.tri(n_classes, n_classes - 1, -1, dtype=bool)
    own = decisions.take(places, 1)
    votes = (own > 0).apply("Xor", ~is_first).astype(np.float64).sum(2)
    margins = (own * np.where(is_first, 1, -1)).sum(2)
    scores = votes + margins / ((margins.apply("Abs") + 1) * 3)
    label = (scores if model.break_ties else votes).argmax()
    if model._is_one_against_rest():
        return Answers(n_classes, label, scores=scores)
    return Answers(len(model.intercept_), label, scores=decisions)


def _decisions(model: Any, rows: Value) -> Value:
    """(rows, functions)"""
    if model.kernel_[0] == "callable":
        raise ValueError("its kernel is a Python function")
    rows, groups = rows.astype(np.float64), model._groups()
    if model.kernel_[0] == "linear" or not len(model.support_):
        weights = np.zeros((len(model.intercept_), model.n_features_in_))
        weights, centre = linear_weights(model) if len(model.support_) else (weights, weights[0])
        return linear_scores(rows, weights, model.intercept_, centre)
    values, duals = _kernel_values(model, rows), model.dual_coef_.T
    if len(model.intercept_) == 1:
        return values.apply("Gemm", duals, model.intercept_)
    # A vector has a coefficient only in the pairs of its own class.
    parts = [values.columns(*span) @ duals[slice(*span)] for span in pairwise(groups.tolist())]
    halves = np.argsort(pair_places(len(groups) - 1).ravel()).reshape(-1, 2).T
    sums = concatenate(parts)
    return (sums.take(halves[0], 1) + sums.take(halves[1], 1)).apply("Add", model.intercept_)


def _kernel_values(model: Any, rows: Value) -> Value:
    """(rows, support vectors)"""
    (name, gamma, coef0, degree), vectors = model.kernel_, model.support_vectors_
    if name == "precomputed":
        return rows.take(model.support_, 1)
    if name in ("poly", "sigmoid"):
        bases: Value = rows @ (gamma * vectors.T.astype(np.float64)) + coef0
        if name == "poly" and degree % 1:
            rows.graph.refuse(bases < 0, "The polynomial kernel has no value for these rows")
        return bases.apply("Tanh") if name == "sigmoid" else bases.apply("Pow", degree)
    if name != "rbf":
        rows.graph.refuse(rows < 0, f"The {name} kernel takes no negative values")
    elif gamma * np.square(np.ptp(vectors, axis=0), dtype=float).sum() < LARGEST_EXPANDED_SQUARE:
        return (squared_distances(rows, vectors) * -float(gamma)).apply("Exp")

    def sums(row: Value) -> list[Value]:
        column, stored = column_and_points(row, vectors)
        if name == "intersection":
            return [stored.apply("Min", column).sum(0)]
        differences = stored - column
        terms = differences * differences
        if name == "chi2":
            terms /= (stored + column).apply("Max", np.finfo(np.float64).tiny)
        return [(terms.sum(0) * -gamma).apply("Exp")]

    return rows.graph.map_rows(rows, model.n_features_in_, sums)[0]
