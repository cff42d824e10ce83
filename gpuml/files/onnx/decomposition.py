"""The scores of PCA."""

from typing import Any

import numpy as np

from gpuml.files.onnx.answers import Answers
from gpuml.files.onnx.graph import Value
from gpuml.files.onnx.linalg import solve_positive_definite
from gpuml.runtime.backend import resolve


def pca(model: Any, rows: Value) -> Answers:
    centre, axes = model.mean_.astype(rows.dtype), model.components_.T / model._scales()
    scores = (rows - centre) @ axes - (model.mean_ - centre) @ axes
    return Answers(model.n_components_, variable=scores)


def variational_pca(model: Any, rows: Value) -> Answers:
    """As `LatentSpace.scores`: one product, and a linear system for each row that has NaN."""
    space, width, graph = model._space(resolve("cpu")), model.n_components_, rows.graph
    centred = rows - space.mean
    scores = centred @ space.projection
    (found,) = graph.add("NonZero", [scores.take(0, 1).apply("IsNaN")], [np.int64])
    incomplete = centred.take(found.take(0)).astype(np.float64)
    is_missing = incomplete.apply("IsNaN")
    present = is_missing.apply("Not").astype(np.float64).unsqueeze(1)
    weights = space.weights.astype(np.float64) / space.noise_std
    precisions = present.apply("Mul", weights) @ weights.T + np.eye(width)
    precisions += present.sum(2, keepdims=True) * space.uncertainty
    information = is_missing.where(0, incomplete) @ (weights.T / space.noise_std)
    solved = solve_positive_definite(precisions, information.unsqueeze(2), width)
    places = found.apply("Transpose")
    return Answers(width, variable=scores.apply("ScatterND", places, solved.astype(rows.dtype)))
