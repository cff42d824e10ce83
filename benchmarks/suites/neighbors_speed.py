"""Nearest neighbours on the CPU, beside every peer."""

from functools import partial

import numpy as np
from scipy.spatial import cKDTree
from sklearn import neighbors

import gpuml
from benchmarks import datasets
from benchmarks.harness import Benchmark, Contender, Goal

K = 10
_TOLERANCE = 0.002
_SINGLE_QUERIES = 20


def _classifier(make, data):
    return make(K, n_jobs=-1).fit(data.X, data.y).predict


def _faiss(data):
    import faiss

    index = faiss.IndexFlatL2(data.X.shape[1])
    index.add(data.X)
    classes = np.unique(data.y)

    def predict(queries):
        labels = data.y[index.search(queries, K)[1]]
        return classes[(labels[:, :, None] == classes).sum(axis=1).argmax(axis=1)]

    return predict


def _opencv(data):
    import cv2

    model = cv2.ml.KNearest_create()
    model.train(data.X, 0, data.y)
    return lambda queries: model.findNearest(queries, K)[1].ravel()


def _fitters(context):
    """Each takes the data and returns a function that predicts."""
    fitters = {
        "gpuml": partial(_classifier, gpuml.KNeighborsClassifier),
        "scikit-learn": partial(_classifier, neighbors.KNeighborsClassifier),
    }
    if context.has("sklearnex"):
        import sklearnex.neighbors

        fitters["intelex"] = partial(_classifier, sklearnex.neighbors.KNeighborsClassifier)
    if context.has("faiss"):
        fitters["FAISS"] = _faiss
    return fitters


def _race(name, load, n_queries, context):
    data = load()
    data = data.head(context.size(len(data.X), 100), context.size(n_queries, _SINGLE_QUERIES))
    fitters = _fitters(context)

    def accuracy(predicted):
        return np.mean(predicted == data.y_test[: len(predicted)])

    ours, *peers = (
        Contender(peer, lambda fit=fit: fit(data)(data.X_test), accuracy)
        for peer, fit in fitters.items()
    )
    yield f"kNN, {name}", context.race(ours, peers, _TOLERANCE)

    def one_by_one(predict):
        return np.concatenate([predict(query[None]) for query in data.X_test[:_SINGLE_QUERIES]])

    if context.has("cv2"):  # Its batches take minutes.
        fitters["OpenCV"] = _opencv
    ours, *peers = (
        Contender(peer, partial(one_by_one, fit(data)), accuracy) for peer, fit in fitters.items()
    )
    yield f"kNN, {name}, single queries", context.race(ours, peers, _TOLERANCE)


def _race_tree(n_columns, context):
    rows = datasets.tall(200_000).head(context.size(200_000, 100), context.size(20_000))
    X, queries = (np.ascontiguousarray(part[:, :n_columns]) for part in (rows.X, rows.X_test))

    def closeness(found):
        return -found[0].mean()

    ours = Contender(
        "gpuml", lambda: gpuml.NearestNeighbors(K).fit(X).kneighbors(queries), closeness
    )
    tree = Contender("cKDTree", lambda: cKDTree(X).query(queries, K, workers=-1), closeness)
    yield f"kNN, {n_columns} columns", context.race(ours, [tree], 1e-9)


def _benchmark(name, description, load, n_queries):
    goals = {
        f"kNN, {name}": Goal(f"Fit and predict, k = {K}: {description}.", target=2),
        f"kNN, {name}, single queries": Goal(
            f"{_SINGLE_QUERIES} calls on a fitted model.", target=2
        ),
    }
    return Benchmark("cpu", goals, partial(_race, name, load, n_queries))


_TREE = (
    f"Fit and search, k = {K}: the first columns of tall, 200k rows, 20k queries. "
    "Quality is minus the mean distance."
)
BENCHMARKS = [
    _benchmark("Fashion-MNIST", "60k rows, 4k queries", datasets.fashion_mnist, 4000),
    _benchmark("tall", "200k rows, 20k queries", partial(datasets.tall, 200_000), 20_000),
    *(
        Benchmark(
            "cpu",
            {f"kNN, {n} columns": Goal(_TREE, target=1, is_variant=n != 4)},
            partial(_race_tree, n),
        )
        for n in (2, 4, 8)
    ),
]
