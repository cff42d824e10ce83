"""Random forests on a GPU. The limits are set for an H100."""

from functools import partial

import numpy as np
from sklearn import ensemble

import gpuml
from benchmarks import datasets
from benchmarks.harness import Benchmark, Contender, Goal
from benchmarks.suites.forest_speed import TOLERANCE, xgboost_forest
from gpuml.runtime.backend import to_host

_N_COLUMNS = 64


def _data(context):
    n_rows = context.size(1_000_000, 300)
    return datasets.tall(n_rows, n_rows, _N_COLUMNS)


def _makers(context, depth):
    n_trees = context.size(100, 2)
    makers = {
        "gpuml": partial(gpuml.RandomForestClassifier, n_trees, max_depth=depth, random_state=0)
    }
    if context.has_gpu_xgboost():
        makers["XGBoost"] = partial(
            xgboost_forest, "Classifier", n_trees, depth, 1 / 8, device=context.peer_device
        )
    if context.has("cuml"):
        import cuml

        makers["cuML"] = partial(cuml.RandomForestClassifier, n_estimators=n_trees, max_depth=depth)
    if context.has("flashlib"):
        makers |= {f"FlashLib, {n} bins": partial(_flashlib, n_trees, depth, n) for n in (16, 128)}
    return makers


def _flashlib(n_trees, depth, n_bins):
    from flashlib.primitives.random_forest import FlashRandomForestClassifier

    return FlashRandomForestClassifier(n_trees, max_depth=depth, n_bins=n_bins)


def _fitted(make, X, y):
    model = make()
    model.fit(X, y)
    return model


def _accuracy(truth, predicted):
    return np.mean(to_host(predicted) == truth)


def _fit(context):
    data = _data(context)
    held_out = data.head(0, 100_000)

    def contender(name, make, X, y):
        def quality(model):
            return _accuracy(held_out.y_test, model.predict(held_out.X_test))

        return Contender(name, partial(_fitted, make, *context.given(name, X, y)), quality)

    makers = _makers(context, 20)
    for origin, place in context.origins():
        X, y = place(data.X), place(data.y)
        ours, *peers = (contender(name, make, X, y) for name, make in makers.items())
        yield f"Forest fit, {origin} arrays", context.race(ours, peers, TOLERANCE)
    if context.is_brief:
        return
    # One run of scikit-learn takes about a minute, so it is not raced.
    exact = ensemble.RandomForestClassifier(ours.output.n_estimators_, max_depth=20, n_jobs=-1)
    seconds, _ = context.time(partial(exact.fit, data.X, data.y))
    yield (
        "Forest fit, beside scikit-learn",
        {
            "seconds": min(ours.times),
            "peer": "scikit-learn",
            "peer_seconds": seconds,
            "ratio": seconds / min(ours.times),
            "quality": float(ours.quality(ours.output)),
            "peer_quality": float(ours.quality(exact)),
        },
    )


def _predict(context):
    data = _data(context)
    makers = _makers(context, 16)
    fits = [
        Contender(name, partial(_fitted, make, data.X, data.y)) for name, make in makers.items()
    ]
    fits = [fit for fit in fits if context.runs(fit)]
    for origin, place in context.origins():
        X, quality = place(data.X_test), partial(_accuracy, data.y_test)
        ours, *peers = (
            Contender(fit.name, partial(fit.output.predict, *context.given(fit.name, X)), quality)
            for fit in fits
        )
        yield f"Forest predict, {origin} arrays", context.race(ours, peers, TOLERANCE)


_FIT = "Tall with 64 columns, 1M rows, 100 trees of depth 20."
_PREDICT = "1M rows of the same through 100 trees of depth 16."
BENCHMARKS = [
    Benchmark(
        "cuda",
        {
            "Forest fit, device arrays": Goal(_FIT, target=2, limit=0.5),
            "Forest fit, host arrays": Goal(_FIT, target=2, limit=0.5),
            "Forest fit, beside scikit-learn": Goal(_FIT, target=30, is_variant=True),
        },
        _fit,
    ),
    Benchmark(
        "cuda",
        {
            "Forest predict, device arrays": Goal(_PREDICT, limit=0.015),
            "Forest predict, host arrays": Goal(_PREDICT),
        },
        _predict,
    ),
]
