"""Multilayer perceptrons on the CPU. Peers that do not scale their inputs get them scaled."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn import neural_network
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import gpuml
from benchmarks import datasets
from benchmarks.harness import Benchmark, Contender, Goal

_TOLERANCE = 0.015  # Other first weights move the accuracy about this much.


def quietly(call, *arguments):
    """A fixed number of epochs ends with a warning."""
    with warnings.catch_warnings(action="ignore"):
        return call(*arguments)


def _fit(name, model, data):
    return Contender(
        name,
        partial(quietly, model.fit, data.X, data.y),
        lambda fitted: np.mean(fitted.predict(data.X_test) == data.y_test),
    )


class _OpenCVNetwork:
    def __init__(self, hidden, n_epochs, method, *settings):
        self._hidden, self._n_epochs, self._method = hidden, n_epochs, (method, *settings)

    def fit(self, X, y):
        import cv2

        self._model = cv2.ml.ANN_MLP_create()
        self._model.setLayerSizes(np.array([X.shape[1], *self._hidden, y.max() + 1]))
        self._model.setActivationFunction(cv2.ml.ANN_MLP_SIGMOID_SYM)
        self._model.setTrainMethod(getattr(cv2.ml, self._method[0]), *self._method[1:])
        self._model.setTermCriteria(
            (cv2.TERM_CRITERIA_COUNT + cv2.TERM_CRITERIA_EPS, self._n_epochs, 0)
        )
        self._model.train(X, 0, np.eye(y.max() + 1, dtype=np.float32)[y])
        return self

    def predict(self, X):
        return self._model.predict(X)[1].argmax(axis=1)


def _adam(name, load, hidden, n_epochs, context):
    data = load()
    data = data.head(context.size(len(data.X)))
    scaler = StandardScaler().fit(data.X)
    scaled = data._replace(X=scaler.transform(data.X), X_test=scaler.transform(data.X_test))
    settings = {"max_iter": n_epochs, "random_state": 0}
    peers = [_fit("scikit-learn", neural_network.MLPClassifier(hidden, **settings), scaled)]
    if context.has("torch"):
        from benchmarks.torch_peers import Trainer

        sizes = data.X.shape[1], *hidden, int(data.y.max()) + 1
        trainer = Trainer(replace(context, peer_device="cpu"), sizes, "adam", n_epochs)
        peers.append(_fit("PyTorch", trainer, scaled))
    ours = _fit("gpuml", gpuml.MLPClassifier(hidden, **settings), data)
    yield name, context.race(ours, peers, _TOLERANCE)


def _like_opencv(name, n_epochs, settings, method, blas_threads, context):
    data = datasets.letter().head(context.size(16_000))
    ours = gpuml.MLPClassifier((100, 100), "symmetric_sigmoid", loss="squared_error", **settings)
    ours.set_params(max_iter=n_epochs, alpha=0, tol=0, random_state=0)
    peer = _fit("cv2", _OpenCVNetwork((100, 100), n_epochs, *method), data)
    peers = [peer] * context.has("cv2")
    with threadpool_limits(blas_threads, "blas"):
        result = context.race(_fit("gpuml", ours, data), peers, _TOLERANCE)
    yield name, result


def _benchmark(name, method, target, run, *arguments):
    return Benchmark("cpu", {name: Goal(method, target=target)}, partial(run, name, *arguments))


_AS_OPENCV = "16-100-100-26, symmetric sigmoid and squared error, {} epochs of 16k rows."
BENCHMARKS = [
    _benchmark(
        "MLP Adam, Fashion-MNIST",
        "784-256-10, 3 epochs of 60k rows in batches of 200.",
        2,
        _adam,
        datasets.fashion_mnist,
        (256,),
        3,
    ),
    _benchmark(
        "MLP Adam, letter",
        "16-100-100-26, 20 epochs of 16k rows in batches of 200.",
        2,
        _adam,
        datasets.letter,
        (100, 100),
        20,
    ),
    _benchmark(
        "MLP RPROP, letter",
        _AS_OPENCV.format(100) + " BLAS is held to one thread, since its threads would compete "
        "with cv2's own, and slow cv2 severalfold.",
        20,
        _like_opencv,
        100,
        {"solver": "rprop"},
        ("ANN_MLP_RPROP", 0.1, 2.0**-23),
        1,
    ),
    _benchmark(
        "MLP sequential backpropagation, letter",
        _AS_OPENCV.format(5) + " The rate is 0.01 and the momentum 0.1.",
        2,
        _like_opencv,
        5,
        {
            "solver": "sgd",
            "batch_size": 1,
            "learning_rate_init": 0.01,
            "momentum": 0.1,
            "nesterovs_momentum": False,
        },
        ("ANN_MLP_BACKPROP", 0.01, 0.1),
        None,
    ),
]
