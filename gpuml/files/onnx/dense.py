"""Linear models and perceptrons."""

from typing import Any

import numpy as np

from gpuml.files.onnx.answers import Answers, classified, log_sigmoid
from gpuml.files.onnx.graph import Value
from gpuml.kernels.dense.mlp import GAUSSIAN, TANH, Activation
from gpuml.models.neural_network.classifier import SMALL_SHARE
from gpuml.runtime.backend import HostArray


def linear_scores(rows: Value, weights: HostArray, intercepts: Any, centres: HostArray) -> Value:
    """(rows, functions). The product is taken about `centres`, so that offsets do not cancel."""
    centres = centres.astype(rows.dtype)
    biases = intercepts + weights.astype(np.float64) @ centres
    return (rows - centres).apply("Gemm", weights.T, biases)


def clipped(rows: Value, bounds: HostArray | None) -> Value:
    return rows if bounds is None else rows.clip(*bounds)


def logistic(model: Any, rows: Value) -> Answers:
    rows, width = clipped(rows, model.input_bounds_), len(model.coef_)
    rows = rows.astype(np.float64) if width == 1 else rows
    scores = linear_scores(rows, model.coef_, model.intercept_, model.input_centres_)
    answers = classified(scores, width)
    if model.multi_class_ == "ovr" and width > 1:
        return answers._replace(probabilities=log_sigmoid(scores).apply("Softmax", axis=1))
    return answers


def linear_regressor(model: Any, rows: Value) -> Answers:
    weights = np.atleast_2d(model.coef_)
    return Answers(len(weights), variable=rows.astype(np.float64) @ weights.T + model.intercept_)


def linear_svm(model: Any, rows: Value) -> Answers:
    scores = rows.astype(np.float64) @ model.coef_.T + model.intercept_
    return classified(scores, 1)._replace(probabilities=None)


def perceptron_regressor(model: Any, rows: Value) -> Answers:
    outputs = _forward(model, rows).astype(np.float64)
    return Answers(
        model.n_outputs_, variable=outputs * model.target_scales_ + model.target_centres_
    )


def perceptron_classifier(model: Any, rows: Value) -> Answers:
    outputs, width = _forward(model, rows), len(model.classes_)
    if width == 1:
        return Answers(1, outputs.argmax(), outputs.apply("Softmax", axis=1))
    if model.loss_function_ == "log_loss":
        if not model.is_multilabel_:
            return classified(outputs, model.n_outputs_)
        return Answers(width, (outputs > 0).astype(np.int64), outputs.apply("Sigmoid"), outputs)
    off, on = model._target_range()
    shares = (outputs - off) / (on - off)
    tail = ((shares - SMALL_SHARE).apply("Abs") + SMALL_SHARE).apply("Reciprocal")
    shares = shares.apply("Max", tail * SMALL_SHARE**2)
    if model.is_multilabel_:
        label = (outputs > (off + on) / 2).astype(np.int64)
        return Answers(width, label, shares.apply("Min", 1), outputs)
    return Answers(width, outputs.argmax(), shares / shares.sum(1, keepdims=True), outputs)


def _forward(model: Any, rows: Value) -> Value:
    network = model._network()
    values: Value = clipped(rows, model.input_bounds_) - model.input_centres_
    values *= 1 / model.input_scales_
    activations = [network.hidden] * (len(model.coefs_) - 1) + [network.output]
    for matrix, bias, activation in zip(model.coefs_, model.intercepts_, activations, strict=True):
        values = _activated(values.apply("Gemm", matrix, bias), activation)
    return values


def _activated(values: Value, activation: Activation) -> Value:
    kind, rate, height, shift = activation
    if kind == TANH:
        return (values * rate).apply("Tanh") * height + shift
    if kind == GAUSSIAN:
        return (values * values * -rate).apply("Exp") * height
    if rate == 0:
        return values.apply("Relu")
    # ONNX Runtime has no LeakyRelu for float64.
    return values if rate == 1 else values.apply("Max" if rate < 1 else "Min", values * rate)
