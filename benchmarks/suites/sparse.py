"""Logistic regression, k-means and cosine neighbours on sparse rows like those of TF-IDF."""

from functools import lru_cache, partial

import numpy as np
from scipy import sparse
from scipy.special import logsumexp
from sklearn import cluster, linear_model, neighbors
from sklearn.feature_extraction.text import TfidfTransformer

import gpuml
from benchmarks.harness import Benchmark, Contender, Goal
from benchmarks.suites.gaussian_speed import quiet_fit

_WORDS_DRAWN = 128  # of which about 100 differ
_TOPICS, _ON_TOPIC = 20, 0.1
_TOLERANCE = 1e-4  # of the objective for each row
_DATA = "50k TF-IDF rows of 100k columns, with about 100 cells a row, drawn by Zipf's law. "


@lru_cache(1)
def documents(n_rows, n_columns):
    """Each of 20 topics takes a tenth of its words from a ranking of its own."""
    random = np.random.default_rng(0)
    chances, topics = (
        np.cumsum(1 / np.arange(1, n_columns + 1)),
        random.integers(_TOPICS, size=n_rows),
    )
    ranks = np.searchsorted(chances, random.random((n_rows, _WORDS_DRAWN)) * chances[-1])
    rankings = np.stack([random.permutation(n_columns) for _ in range(_TOPICS + 1)])
    words = rankings[np.where(random.random(ranks.shape) < _ON_TOPIC, topics[:, None], -1), ranks]
    starts = np.arange(0, words.size + 1, _WORDS_DRAWN, dtype=np.int32)
    cells = np.ones(words.size), words.ravel().astype(np.int32), starts
    counts = sparse.csr_matrix(cells, shape=(n_rows, n_columns))
    counts.sum_duplicates()
    return TfidfTransformer().fit_transform(counts), topics


def _data(context):
    return documents(context.size(50_000, 100), context.size(100_000, 200))


def _race(context, X, work, ours, peers, quality, tolerance):
    """`work(make, X)` is timed."""

    def contender(name, make):
        return Contender(name, partial(work, make, X), quality)

    others = [contender(*peer) for peer in peers.items()]
    return context.race(contender("gpuml", ours), others, tolerance)


def _logistic(n_classes, context):
    X, y = _data(context)
    y = y % n_classes

    def quality(model):
        coef = model.coef_
        scores = X @ coef.T + model.intercept_
        scores = np.column_stack([np.zeros(len(y)), scores]) if n_classes == 2 else scores
        losses = logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]
        return -(losses.sum() + np.square(coef).sum() / 2) / len(y)

    theirs = partial(linear_model.LogisticRegression, max_iter=1000, random_state=0)
    settings = [(solver, tol) for solver in ("lbfgs", "newton-cg") for tol in (1e-4, 1e-5)]
    settings += [("liblinear", 1e-2), ("sag", 1e-2)] if n_classes == 2 else []
    peers = {
        f"scikit-learn, {solver}, {tol=}": partial(theirs, solver=solver, tol=tol)
        for solver, tol in settings
    }
    if n_classes == 2:
        peers["scikit-learn, liblinear's dual"] = partial(
            theirs, solver="liblinear", dual=True, tol=1e-1
        )
    ours = gpuml.LogisticRegression
    return _race(context, X, lambda make, X: make().fit(X, y), ours, peers, quality, _TOLERANCE)


def _kmeans(context):
    X, _ = _data(context)
    settings = {"n_clusters": _TOPICS, "max_iter": 20, "tol": 0, "random_state": 0}
    settings |= {"init": X[:_TOPICS].toarray(), "n_init": 1}
    ours, peers = (
        partial(gpuml.KMeans, **settings),
        {"scikit-learn": partial(cluster.KMeans, **settings)},
    )

    def quality(model):
        return -model.inertia_ / X.shape[0]

    return _race(context, X, quiet_fit, ours, peers, quality, _TOLERANCE)


def _neighbors(context):
    X, _ = _data(context)
    settings = {"n_neighbors": 10, "metric": "cosine"}
    rows, queries = X[X.shape[0] // 25 :], X[: X.shape[0] // 25]
    theirs = partial(neighbors.NearestNeighbors, **settings)
    peers = {f"scikit-learn, {n_jobs=}": partial(theirs, n_jobs=n_jobs) for n_jobs in (1, -1)}

    def distances(make, rows):
        return make().fit(rows).kneighbors(queries)[0]

    ours = partial(gpuml.NearestNeighbors, **settings)
    return _race(context, rows, distances, ours, peers, lambda found: -found.mean(), 1e-6)


def _benchmark(name, method, measure):
    goals = {name: Goal(_DATA + method, target=2)}
    return Benchmark("cpu", goals, lambda context: [(name, measure(context))])


_OBJECTIVE = "C=1. Peers run at several tolerances, and count within 0.0001 of our mean objective."
BENCHMARKS = [
    _benchmark("Sparse logistic fit, 2 classes", _OBJECTIVE, partial(_logistic, 2)),
    _benchmark("Sparse logistic fit, 20 classes", _OBJECTIVE, partial(_logistic, 20)),
    _benchmark("Sparse k-means", "20 clusters from one start, for up to 20 iterations.", _kmeans),
    _benchmark(
        "Sparse cosine neighbours", "Fit on 48k, and 10 neighbours of the other 2k.", _neighbors
    ),
]
