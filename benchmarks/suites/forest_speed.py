"""Random forests on the CPU: fit and predict, beside every peer."""

import math
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import ensemble, metrics

import gpuml
from benchmarks import datasets
from benchmarks.harness import Benchmark, Contender, Goal

_DEEP = 30  # For peers with no unlimited depth; OpenCV cuts it to 25.
TOLERANCE = 0.005


class OpenCVModel:
    def __init__(self, model):
        self._model = model

    def fit(self, X, y, types=None):
        import cv2

        self._model.train(cv2.ml.TrainData_create(X, cv2.ml.ROW_SAMPLE, y, varType=types))
        return self

    def predict(self, X):
        return self._model.predict(X)[1].ravel()


def _opencv_forest(n_trees, depth, n_candidates):
    import cv2

    model = cv2.ml.RTrees_create()
    model.setMaxDepth(depth or _DEEP)
    model.setMinSampleCount(1)
    model.setActiveVarCount(n_candidates)
    model.setTermCriteria((cv2.TERM_CRITERIA_MAX_ITER, n_trees, 0))
    return OpenCVModel(model)


def xgboost_forest(kind, n_trees, depth, share, **options):
    import xgboost

    return getattr(xgboost, f"XGB{kind}")(
        n_estimators=1,
        num_parallel_tree=n_trees,
        learning_rate=1,
        max_depth=depth or _DEEP,
        subsample=0.632,
        colsample_bynode=share,
        min_child_weight=0,
        reg_lambda=1e-5,
        **options,
    )


def _lightgbm_forest(kind, n_trees, depth, share):
    import lightgbm

    return getattr(lightgbm, f"LGBM{kind}")(
        boosting_type="rf",
        n_estimators=n_trees,
        max_depth=depth or -1,
        num_leaves=2**15,
        min_child_samples=1,
        subsample=0.632,
        subsample_freq=1,
        feature_fraction_bynode=share,
        verbose=-1,
    )


def onnx_predictor(context, model):
    """ONNX Runtime on the very same trees, if it is installed."""
    if not (context.has("onnx") and context.has("onnxruntime")):
        return None
    from onnxruntime import InferenceSession

    with tempfile.TemporaryDirectory() as folder:
        gpuml.save(model, path := Path(folder, "model.onnx"))
        session = InferenceSession(path)
    names = [session.get_outputs()[0].name]
    return lambda rows: session.run(names, {"X": rows})[0].ravel()


def _makers(context, kind, n_trees, depth, n_candidates, n_columns, n_classes):
    settings = {"max_depth": depth, "max_features": n_candidates, "random_state": 0, "n_jobs": -1}
    name, share = f"RandomForest{kind}", n_candidates / n_columns
    makers = {
        "gpuml": partial(getattr(gpuml, name), n_trees, **settings),
        "scikit-learn": partial(getattr(ensemble, name), n_trees, **settings),
    }
    if context.has("sklearnex"):
        import sklearnex.ensemble

        makers["intelex"] = partial(getattr(sklearnex.ensemble, name), n_trees, **settings)
    if context.has("cv2"):
        makers["cv2"] = partial(_opencv_forest, n_trees, depth, n_candidates)
    if n_classes > 2:  # XGBoost and LightGBM would grow a forest for each class.
        return makers
    if context.has("xgboost"):
        makers["XGBoost"] = partial(xgboost_forest, kind, n_trees, depth, share)
    if context.has("lightgbm"):
        makers["LightGBM"] = partial(_lightgbm_forest, kind, n_trees, depth, share)
    return makers


def _run(label, load, n_trees, depth, context):
    data = load()
    data = data.head(context.size(len(data.X)), context.size(len(data.X_test)))
    n_columns, is_regression = data.X.shape[1], data.y.dtype.kind == "f"
    kind = "Regressor" if is_regression else "Classifier"
    n_candidates = n_columns // 3 if is_regression else math.isqrt(n_columns)
    metric = metrics.r2_score if is_regression else metrics.accuracy_score

    def score(predicted):
        return metric(data.y_test, np.asarray(predicted))

    n_classes = 0 if is_regression else data.y.max() + 1
    makers = _makers(context, kind, n_trees, depth, n_candidates, n_columns, n_classes)
    fits = [
        Contender(
            name,
            lambda make=make: make().fit(data.X, data.y),
            lambda model: score(model.predict(data.X_test)),
        )
        for name, make in makers.items()
    ]
    yield f"Forest fit, {label}", context.race(fits[0], fits[1:], TOLERANCE)
    predictions = [
        Contender(fit.name, partial(fit.output.predict, data.X_test), score)
        for fit in fits
        if fit.output is not None
    ]
    if predict := onnx_predictor(context, fits[0].output):
        predictions.append(Contender("ONNX Runtime", partial(predict, data.X_test), score))
    yield f"Forest predict, {label}", context.race(predictions[0], predictions[1:], TOLERANCE)


def _benchmark(label, method, load, n_trees, depth=None):
    goals = {f"Forest {step}, {label}": Goal(method, target=2) for step in ("fit", "predict")}
    return Benchmark("cpu", goals, partial(_run, label, load, n_trees, depth))


BENCHMARKS = [
    _benchmark("letter", "16k rows, 100 full trees; 4k rows predicted.", datasets.letter, 100),
    _benchmark(
        "Fashion-MNIST", "60k rows, 20 full trees; 10k rows predicted.", datasets.fashion_mnist, 20
    ),
    _benchmark(
        "tall",
        "500k rows, 20 trees of depth 16; 100k rows predicted.",
        partial(datasets.tall, 500_000),
        20,
        16,
    ),
    _benchmark(
        "regression",
        "Friedman's first problem, 200k x 20, 20 trees of depth 16 with 6 candidates; 50k rows "
        "predicted.",
        partial(datasets.friedman, 200_000),
        20,
        16,
    ),
]
