"""Support vector machines with the RBF kernel, beside every peer."""

from functools import partial

import numpy as np
from sklearn import metrics, svm

import gpuml
from benchmarks import datasets
from benchmarks.harness import Benchmark, Contender, Goal
from gpuml.runtime.backend import to_host

_TOLERANCE = 0.003


class _OpenCVMachine:
    def __init__(self, is_regression, C, gamma):
        import cv2

        self._model = cv2.ml.SVM_create()
        self._model.setType(cv2.ml.SVM_EPS_SVR if is_regression else cv2.ml.SVM_C_SVC)
        self._model.setC(C)
        self._model.setGamma(gamma)
        self._model.setP(0.1)
        self._model.setTermCriteria((cv2.TERM_CRITERIA_EPS + cv2.TERM_CRITERIA_COUNT, 10**7, 1e-3))

    def fit(self, X, y):
        self._model.train(X, 0, y)
        return self

    def predict(self, X):
        return self._model.predict(X)[1].ravel()


def _makers(context, data):
    is_regression = data.y.dtype.kind == "f"
    name = "SVR" if is_regression else "SVC"
    settings = {"C": 10.0, "gamma": 1 / (data.X.shape[1] * float(data.X.var()))}
    makers = {
        "gpuml": partial(getattr(gpuml, name), **settings),
        "scikit-learn": partial(getattr(svm, name), **settings),
    }
    if context.has("sklearnex"):
        import sklearnex.svm

        makers["intelex"] = partial(getattr(sklearnex.svm, name), **settings)
    if context.has("cv2"):
        makers["cv2"] = partial(_OpenCVMachine, is_regression, **settings)
    return makers


def _fits(makers, data):
    metric = metrics.r2_score if data.y.dtype.kind == "f" else metrics.accuracy_score

    def score(predicted):
        return metric(data.y_test, to_host(predicted))

    return score, [
        Contender(
            name,
            lambda make=make: make().fit(data.X, data.y),
            lambda model: score(model.predict(data.X_test)),
        )
        for name, make in makers.items()
    ]


def _run(kind, label, load, n_rows, n_queries, context):
    data = load().head(context.size(n_rows), context.size(n_queries))
    score, fits = _fits(_makers(context, data), data)
    yield f"SVM, {kind} fit, {label}", context.race(fits[0], fits[1:], _TOLERANCE)
    ours, *peers = (
        Contender(fit.name, partial(fit.output.predict, data.X_test), score)
        for fit in fits
        if fit.output is not None
    )
    yield f"SVM, {kind} predict, {label}", context.race(ours, peers, _TOLERANCE)


def _on_gpu(context):
    n_rows = context.size(60_000, 30)
    if context.scale == 1:
        data = datasets.fashion_mnist().head(n_rows, 2000)
    else:  # A trial run needs no files.
        X = np.random.default_rng(0).random((2 * n_rows, 20), np.float32)
        y = np.arange(2 * n_rows, dtype=np.int32) % 3
        data = datasets.Split(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])
    makers = _makers(context, data)
    if len(makers) > 2:  # On its one thread LIBSVM takes minutes, and it is behind the others.
        del makers["scikit-learn"]
    _, (ours, *peers) = _fits(makers, data)
    peers = [peer for peer in peers if not context.is_brief and context.runs(peer)]  # once each
    best = min(peers, key=lambda peer: peer.times[0], default=None)
    placed = data._replace(X=context.backend.asarray(data.X), y=context.backend.asarray(data.y))
    _, (from_device,) = _fits({"gpuml": makers["gpuml"]}, placed)
    for origin, contender in (("device", from_device), ("host", ours)):
        result = context.race(contender, [])
        if best:
            result |= {"peer": best.name, "peer_quality": float(best.quality(best.output))}
            result |= {"peer_seconds": best.times[0], "ratio": best.times[0] / result["seconds"]}
        yield f"SVM, SVC fit, {origin} arrays", result


def _benchmark(kind, label, about, load, n_rows, n_queries):
    method = (
        f"{about}{n_rows // 1000}k rows, RBF kernel, C=10, scikit-learn's gamma, tolerance 0.001; "
        f"{n_queries // 1000}k rows predicted."
    )
    goals = {f"SVM, {kind} {step}, {label}": Goal(method, target=2) for step in ("fit", "predict")}
    return Benchmark("cpu", goals, partial(_run, kind, label, load, n_rows, n_queries))


_GPU = "Fashion-MNIST, 60k x 784 in 10 classes, RBF kernel, C=10, beside the fastest CPU peer."
BENCHMARKS = [
    _benchmark("SVC", "letter", "", datasets.letter, 16_000, 4000),
    _benchmark("SVC", "Fashion-MNIST", "", datasets.fashion_mnist, 10_000, 2000),
    _benchmark(
        "SVR",
        "regression",
        "Friedman's first problem in 20 columns, ",
        partial(datasets.friedman, 10_000),
        10_000,
        4000,
    ),
    Benchmark(
        "cuda",
        {f"SVM, SVC fit, {origin} arrays": Goal(_GPU, target=30) for origin in ("device", "host")},
        _on_gpu,
    ),
]
