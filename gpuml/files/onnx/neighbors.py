"""Exact nearest neighbours, by a float64 scan for one query at a time."""

from typing import Any

import numpy as np

from gpuml.files.onnx.answers import Answers
from gpuml.files.onnx.distances import column_and_points
from gpuml.files.onnx.graph import Value, looked_up
from gpuml.models.neighbors.base import neighbor_count

_SHORTEST_ROW = 1e-140  # A shorter one has no direction.


def classifier(model: Any, rows: Value) -> Answers:
    (indices, weights), width = _weighted_neighbors(model, rows), len(model.classes_)
    is_for = looked_up(model.targets_, indices).unsqueeze(2).apply("Equal", np.arange(width))
    votes = (is_for.astype(np.float64) * weights).sum(1)
    return Answers(width, votes.argmax(), votes / weights.sum(1))


def regressor(model: Any, rows: Value) -> Answers:
    indices, weights = _weighted_neighbors(model, rows)
    targets = model.targets_.reshape(len(model.targets_), -1)
    means = (looked_up(targets, indices) * weights).sum(1) / weights.sum(1)
    return Answers(targets.shape[1], variable=means)


def _weighted_neighbors(model: Any, rows: Value) -> tuple[Value, Value]:
    """Their indices (rows, k) and weights (rows, k, 1)."""
    model._check_params()
    if callable(model.weights):
        raise ValueError("its weights are a Python function")
    k, metric = (
        neighbor_count(model.n_neighbors, model.n_samples_fit_, False),
        model.effective_metric_,
    )
    points = model._dense_rows()

    def nearest(row: Value) -> list[Value]:
        inputs = [_MEASURES[metric](row, points), row.graph.constant([k])]
        return row.graph.add("TopK", inputs, [np.float64, np.int64], largest=0)

    distances, indices = rows.graph.map_rows(rows, model.n_features_in_, nearest)
    distances = (distances.apply("Sqrt") if metric == "euclidean" else distances).unsqueeze(2)
    if model.weights != "distance":
        return indices, (indices > -1).astype(np.float64).unsqueeze(2)
    return indices, (distances > 0).where(distances.columns(0, 1) / distances, 1)


def _squared_euclidean(row: Value, points: Any) -> Value:
    column, stored = column_and_points(row, points)
    differences = stored - column
    return (differences * differences).sum(0)


def _manhattan(row: Value, points: Any) -> Value:
    column, stored = column_and_points(row, points)
    return (stored - column).apply("Abs").sum(0)


def _cosine(row: Value, points: Any) -> Value:
    """Half the squared distance between unit vectors, which does not cancel for small angles."""
    lengths = np.linalg.norm(points.astype(np.float64), axis=1)
    length = row.reduce("ReduceSumSquare", 0, keepdims=True).apply("Sqrt")
    directions = points / np.maximum(lengths, _SHORTEST_ROW)[:, None]
    halves = _squared_euclidean(row / length, directions) * 0.5
    is_short = (length < _SHORTEST_ROW).apply("Or", lengths < _SHORTEST_ROW)
    return is_short.where(1, halves)


def _minus_inner_product(row: Value, points: Any) -> Value:
    column, stored = column_and_points(row, points)
    return (stored * -column).sum(0)


_MEASURES = {
    "euclidean": _squared_euclidean,
    "manhattan": _manhattan,
    "cosine": _cosine,
    "inner_product": _minus_inner_product,
}
