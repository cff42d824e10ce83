"""k-means, mixtures and normal Bayes, in float64."""

from typing import Any

import numpy as np

from gpuml.files.onnx.answers import Answers
from gpuml.files.onnx.distances import LARGEST_EXPANDED_SQUARE, squared_distances
from gpuml.files.onnx.graph import Value
from gpuml.models.discriminant_analysis.class_statistics import pooled
from gpuml.models.mixture.covariances import diagonals
from gpuml.runtime.backend import HostArray


def kmeans(model: Any, rows: Value) -> Answers:
    squares = squared_distances(rows, model.cluster_centers_)
    return Answers(len(model.cluster_centers_), (-squares).argmax(), scores=squares.apply("Sqrt"))


def normal_bayes(model: Any, rows: Value) -> Answers:
    if model.input_bounds_ is not None:
        wide, (low, high) = rows.astype(np.float64), model.input_bounds_
        rows = (wide < low).apply("Or", wide > high).where(pooled(model._moments()).mean, rows)
    return mixture(model, rows)


def mixture(model: Any, rows: Value) -> Answers:
    gaussians = model._gaussians()
    weights, means, whiteners = gaussians
    (width, n_columns), centre = means.shape, means[weights.argmax()]
    centred, means = rows.astype(np.float64) - centre, means - centre
    with np.errstate(divide="ignore"):
        constants = np.log(weights) + np.log(diagonals(whiteners)).sum(axis=1)
    # A term that is the same for every Gaussian could round their differences away.
    shared, shared_roots = gaussians.shared_columns()
    whiteners, common = whiteners.copy(), np.zeros(n_columns)
    whiteners[:, shared], common[shared] = 0, shared_roots
    joint = _squared_mahalanobis(centred, means, whiteners) * -0.5 + constants
    shift = (centred * common).reduce("ReduceSumSquare", 1, keepdims=True) * -0.5
    densities = joint.reduce("ReduceLogSumExp", 1, keepdims=True) + shift
    densities -= n_columns * np.log(2 * np.pi) / 2
    return Answers(width, joint.argmax(), joint.apply("Softmax", axis=1), score_samples=densities)


def _squared_mahalanobis(rows: Value, means: HostArray, whiteners: HostArray) -> Value:
    if whiteners.ndim == 3:
        products = (rows @ np.hstack(list(whiteners))).reshape(0, len(whiteners), means.shape[1])
        return products.apply("Sub", (means[:, None] @ whiteners)[:, 0]).reduce(
            "ReduceSumSquare", 2
        )
    precisions, offsets = whiteners**2, np.square(means * whiteners).sum(axis=1)
    if offsets.max() > LARGEST_EXPANDED_SQUARE:
        return ((rows.unsqueeze(1) - means) * whiteners).reduce("ReduceSumSquare", 2)
    return (rows * rows) @ precisions.T + rows.apply("Gemm", -2 * (means * precisions).T, offsets)
