"""Every class of `gpuml.opencv` beside cv2's on the unusual shapes: train, predict, and a file."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Benchmark, Contender, Goal
from benchmarks.opencv_calls import (
    COUNT,
    TWO_CLASSES,
    both_modules,
    network_settings,
    quality_of,
    responses_for,
    svm_settings,
    untrained,
)
from benchmarks.shapes import SHAPES, table_of
from gpuml.opencv import ANN_MLP_BACKPROP, ANN_MLP_UPDATE_WEIGHTS, STAT_MODEL_UPDATE_MODEL

_TREES = ("DTrees", "RTrees", "Boost")
_KINDS = (
    *_TREES,
    *("KNearest", "NormalBayesClassifier", "EM", "SVM", "ANN_MLP", "LogisticRegression", "SVMSGD"),
)
_UPDATES = {
    "ANN_MLP": ANN_MLP_UPDATE_WEIGHTS,
    "KNearest": STAT_MODEL_UPDATE_MODEL,
    "NormalBayesClassifier": STAT_MODEL_UPDATE_MODEL,
}
_MOST_SVM_ROWS, _MOST_TEST_ROWS, _MOST_QUERIES, _SINGLE_CALLS = 4_000, 100_000, 200, 50


def _applies(kind, label):
    return {
        "1M rows": kind != "SVM",
        "5,000 columns": kind not in ("NormalBayesClassifier", "EM"),
        "500 classes": kind not in TWO_CLASSES,
        "float64": kind in ("EM", "ANN_MLP"),
        "categories": kind in _TREES,
    }.get(label, SHAPES[label].form != "frame")


def _settings(kind, X, responses, n_classes):
    trees = {"MaxDepth": 6, "CVFolds": 0, "MaxCategories": 15}
    return {
        "DTrees": trees,
        "RTrees": trees | {"TermCriteria": (COUNT, 3, 0)},
        "Boost": {"WeakCount": 4},
        "EM": {"ClustersNumber": n_classes, "TermCriteria": (COUNT, 3, 0)},
        "SVM": svm_settings(X) if kind == "SVM" else {},
        "ANN_MLP": network_settings(X, responses, 16, 3),
        "LogisticRegression": {"Iterations": 5},
        "SVMSGD": {"TermCriteria": (COUNT, 20_000, 0)},
    }.get(kind, {})


def _samples(table):
    """Numbers, and which columns are categories."""
    if isinstance(table, np.ndarray):
        return table, np.zeros(table.shape[1], bool)
    words = table.select_dtypes(exclude="number")
    codes = table.assign(**{name: words[name].factorize()[0] for name in words})
    return np.ascontiguousarray(codes, np.float32), table.columns.isin(words.columns)


def _trained(ml, kind, settings, X, responses, is_categorical):
    model = untrained(ml, kind, settings)
    if kind == "EM":
        model.trainEM(X)
    elif is_categorical.any():
        types = np.append(is_categorical, True).astype(np.uint8)
        model.train(ml.TrainData_create(X, ml.ROW_SAMPLE, responses, varType=types))
    else:
        model.train(X, ml.ROW_SAMPLE, responses)
    return model


def _updated(ml, model, kind, batches):
    for rows, wanted in batches:
        model.train(ml.TrainData_create(rows, ml.ROW_SAMPLE, wanted), _UPDATES[kind])
    return model.predict(rows)  # so that no work is left for later


def _small_batches(kind, X, responses, labels):
    picks = np.arange(_SINGLE_CALLS)[:, None]
    if kind == "NormalBayesClassifier":  # cv2 wants every class in each.
        picks = np.hstack([np.flatnonzero(labels == label)[picks] for label in np.unique(labels)])
    return list(zip(X[picks], responses[picks], strict=True))


def _through_a_file(ml, kind, model, path):
    model.save(path)
    return getattr(ml, kind).load(path)


def _run(kind, label, context):
    modules, shape = both_modules(context), SHAPES[label]
    shape = shape._replace(
        n_columns=context.size(shape.n_columns, min(shape.n_columns, 30)),
        # For more, cv2 tries every subset of the categories.
        n_classes=2 if label == "categories" else context.size(shape.n_classes, 3),
    )
    # cv2 fails on a category that training did not have.
    n_rows = context.size(shape.n_rows, shape.n_rows if label == "categories" else 200)
    table = table_of(shape, n_rows + min(max(n_rows, 1_000), _MOST_TEST_ROWS))
    X, is_categorical = _samples(table.X)
    y = responses_for(kind, table.classes, shape.n_classes)
    train = slice(min(n_rows, _MOST_SVM_ROWS) if kind == "SVM" else n_rows)
    n_test = _MOST_QUERIES if kind in ("SVM", "KNearest") else _MOST_TEST_ROWS
    test, held = X[n_rows:][: min(n_test, n_rows)], slice(n_rows, n_rows + min(n_test, 1_000))
    rows = X[train] if kind == "EM" else X[train].astype(np.float32, copy=False)
    settings, context = _settings(kind, rows, y, shape.n_classes), replace(context, rounds=1)

    def race(call, quality=None):
        ours, peer = (Contender(name, partial(call, name), quality) for name in modules)
        result = context.race(ours, [peer], np.inf)
        return result, {"gpuml": ours.output, "cv2": peer.output}

    result, models = race(
        lambda name: _trained(modules[name], kind, settings, rows, y[train], is_categorical),
        partial(quality_of, kind, X[held], y[held]),
    )
    batches = list(test[:_SINGLE_CALLS, None]) if label == "one row" else [test]
    yield _row("predict", kind, label), race(lambda name: [*map(models[name].predict, batches)])[0]
    if label != "one row":
        yield _row("train", kind, label), result
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "model.yml"))
            result, _ = race(lambda name: _through_a_file(modules[name], kind, models[name], path))
        yield _row("save and load", kind, label), result
    elif kind in _UPDATES:
        for model in models.values() if kind == "ANN_MLP" else ():
            model.setTrainMethod(ANN_MLP_BACKPROP)
            model.setTermCriteria((COUNT, 1, 0))
        batches = _small_batches(kind, X, y, table.classes)
        result, _ = race(lambda name: _updated(modules[name], models[name], kind, batches))
        yield _row("train", kind, label), result


def _row(step, kind, label):
    return f"Shapes in the OpenCV API, {step}, {kind}, {label}"


_METHODS = {
    "train": "The same calls on `gpuml.opencv` and `cv2.ml`, with the few trees, epochs and steps "
    "of `benchmarks/suites/shapes_opencv.py`. SVMs train on 4,000 rows at most. Categories are "
    "named in `varType`, for two classes. *One row* is 50 updates of a trained model with a row "
    "each, or for normal Bayes a row of each class, which cv2 needs, and then one prediction. "
    "Left out is what cv2 cannot do: float64 outside EM and a network's `predict`, 500 "
    "classes in `Boost` and `SVMSGD`, and in bearable time an SVM on 1M rows or the "
    "decomposition of Gaussians in 5,000 columns.",
    "predict": "The same models. *One row* is 50 calls with a row each.",
    "save and load": "The same models, as YAML. cv2 neither checks what it loads nor waits for "
    "the disk.",
}


def _benchmark(kind, label):
    steps = ["predict", *["train"] * (kind in _UPDATES)] if label == "one row" else _METHODS
    goals = {
        _row(step, kind, label): Goal(
            _METHODS[step],
            target=None if step == "save and load" else 1,
            cell=(f"Unusual shapes beside cv2: {step}", kind, label),
        )
        for step in steps
    }
    return Benchmark("cpu", goals, partial(_run, kind, label))


BENCHMARKS = [
    _benchmark(kind, label) for label in SHAPES for kind in _KINDS if _applies(kind, label)
]
