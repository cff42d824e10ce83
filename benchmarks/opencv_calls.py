"""The calls that are made alike on `gpuml.opencv` and on `cv2.ml`."""

import numpy as np
from sklearn.metrics.cluster import contingency_matrix

import gpuml.opencv
from benchmarks.harness import Unavailable

COUNT = gpuml.opencv.TERM_CRITERIA_COUNT
TWO_CLASSES = ("Boost", "SVMSGD")


def both_modules(context):
    if not context.has("cv2"):
        raise Unavailable("cv2 is not installed")
    import cv2

    return {"gpuml": gpuml.opencv, "cv2": cv2.ml}


def responses_for(kind, labels, n_classes):
    if kind == "ANN_MLP":
        return np.eye(n_classes, dtype=np.float32)[labels]
    if kind in TWO_CLASSES:
        labels = np.where(labels < n_classes // 2, 1, -1)
    return labels.astype(np.float32 if kind in ("LogisticRegression", "SVMSGD") else np.int32)


def svm_settings(X):
    return {"C": 10, "Gamma": float(1 / X.shape[1] / X.var()), "TermCriteria": (3, 10**7, 1e-3)}


def network_settings(X, responses, n_hidden, n_epochs):
    return {
        "LayerSizes": np.int32([X.shape[1], n_hidden, responses.shape[-1]]),
        "ActivationFunction": gpuml.opencv.ANN_MLP_SIGMOID_SYM,
        "TermCriteria": (COUNT, n_epochs, 0),
    }


def untrained(ml, kind, settings):
    model = getattr(ml, kind).create()
    for name, value in settings.items():
        getattr(model, f"set{name}")(value)
    return model


def quality_of(kind, X, responses, model):
    """Accuracy, or the purity of clusters."""
    answers = model.predict(X)[1]
    if kind == "EM":
        return contingency_matrix(responses, answers.argmax(axis=1)).max(axis=0).sum() / len(X)
    if kind == "ANN_MLP":
        return np.mean(answers.argmax(axis=1) == responses.argmax(axis=1))
    return np.mean(answers.ravel() == responses)
