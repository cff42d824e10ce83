"""Mixtures, k-means and normal Bayes on the CPU, beside every peer."""

import warnings
from functools import partial

import numpy as np
from sklearn import cluster, discriminant_analysis, mixture

import gpuml
from benchmarks import datasets
from benchmarks.harness import Benchmark, Contender, Goal

N_COMPONENTS = 16
N_STEPS = 10
REG_COVAR = 1e-3  # Tall has collinear columns, which the peers cannot fit in float32 with less.


def quiet_fit(make, *data):
    """These fits stop at a fixed number of steps, and would say so."""
    with warnings.catch_warnings(action="ignore"):
        return make().fit(*data)


def mixture_settings(X, kind):
    """One start for every contender."""
    precisions = 1 / X.var(axis=0)
    return {
        "n_components": N_COMPONENTS,
        "covariance_type": kind,
        "max_iter": N_STEPS,
        "tol": 0,
        "reg_covar": REG_COVAR,
        "weights_init": np.full(N_COMPONENTS, 1 / N_COMPONENTS, X.dtype),
        "means_init": X[:N_COMPONENTS],
        "precisions_init": np.stack(
            [np.diag(precisions) if kind == "full" else precisions] * N_COMPONENTS
        ),
    }


def closeness(X, centres):
    """Minus the mean squared distance to the nearest centre, over the total variance."""
    X, centres = X.astype(np.float64), np.asarray(centres, np.float64)
    nearest = ((centres**2).sum(axis=1) - 2 * X @ centres.T).min(axis=1) + (X**2).sum(axis=1)
    return -nearest.mean() / X.var(axis=0).sum()


def _tall(context, n_rows):
    return datasets.tall(n_rows).head(context.size(n_rows, 2000), 20_000)


def _mixture(name, kind, is_started, context):
    data = _tall(context, 200_000)
    settings = mixture_settings(data.X, kind) | {"random_state": 0}
    settings = {key: value for key, value in settings.items() if is_started or "_init" not in key}
    ours, theirs = (
        Contender(
            peer,
            partial(quiet_fit, partial(module.GaussianMixture, **settings), data.X),
            lambda model: model.score(data.X_test),
        )
        for peer, module in (("gpuml", gpuml), ("scikit-learn", mixture))
    )
    yield name, context.race(ours, [theirs], 0.001 if is_started else 0.5)


def _kmeans(name, load, n_clusters, is_started, context):
    data = load(context)
    X, settings = data.X, {"n_clusters": n_clusters, "max_iter": 20, "tol": 0, "random_state": 0}
    settings |= {"init": X[:n_clusters], "n_init": 1} if is_started else {}

    def centres_by(make):
        return quiet_fit(partial(make, **settings), X).cluster_centers_

    calls = {
        "gpuml": partial(centres_by, gpuml.KMeans),
        "scikit-learn": partial(centres_by, cluster.KMeans),
    }
    if context.has("sklearnex"):
        import sklearnex.cluster

        calls["intelex"] = partial(centres_by, sklearnex.cluster.KMeans)
    if is_started and context.has("faiss"):
        calls["FAISS"] = partial(_faiss_centres, X, n_clusters)
    if not is_started and context.has("cv2"):
        import cv2

        steps = cv2.TERM_CRITERIA_MAX_ITER, 20, 0
        calls["OpenCV"] = lambda: cv2.kmeans(X, n_clusters, None, steps, 1, cv2.KMEANS_PP_CENTERS)[
            2
        ]
    quality = partial(closeness, data.X_test)
    ours, *peers = (Contender(peer, call, quality) for peer, call in calls.items())
    yield name, context.race(ours, peers, 0.01)


def _faiss_centres(X, n_clusters):
    import faiss

    model = faiss.Kmeans(X.shape[1], n_clusters, niter=20, max_points_per_centroid=len(X))
    model.train(X, init_centroids=X[:n_clusters])
    return model.centroids


def _opencv_bayes(X, y):
    import cv2

    model = cv2.ml.NormalBayesClassifier_create()
    model.train(X, 0, y)
    return lambda rows: model.predict(rows)[1].ravel()


def _bayes(context):
    data = datasets.tall(500_000).head(context.size(500_000, 2000), context.size(100_000))
    theirs = partial(discriminant_analysis.QuadraticDiscriminantAnalysis, reg_param=REG_COVAR)
    fits = {
        "gpuml": lambda: gpuml.NormalBayesClassifier().fit(data.X, data.y).predict,
        "scikit-learn": lambda: theirs().fit(data.X, data.y).predict,
        "scikit-learn, eigen": lambda: (
            theirs(solver="eigen", shrinkage=REG_COVAR).fit(data.X, data.y).predict
        ),
    }
    if context.has("cv2"):
        fits["OpenCV"] = partial(_opencv_bayes, data.X, data.y)

    def accuracy(predicted):
        return np.mean(predicted == data.y_test)

    fitted = [
        Contender(peer, fit, lambda model: accuracy(model(data.X_test)))
        for peer, fit in fits.items()
    ]
    yield "Normal Bayes fit", context.race(fitted[0], fitted[1:], 0.005)
    ours, *peers = (
        Contender(c.name, partial(c.output, data.X_test), accuracy) for c in fitted if c.output
    )
    yield "Normal Bayes predict", context.race(ours, peers, 0.005)


def _fashion(context):
    return datasets.fashion_mnist().head(context.size(60_000, 500), 2000)


def _row(name, method, target, run, *arguments):
    goal = Goal(method, target, is_variant="from k-means" in name or "++" in name)
    return Benchmark("cpu", {name: goal}, partial(run, name, *arguments))


_MIXTURE = (
    "Tall, 200k rows, 16 components, 10 steps from {}. Quality is the held-out log-likelihood."
)
_KMEANS = (
    "20 steps, with 16 clusters on 200k rows of tall and 100 on Fashion-MNIST, from the same rows "
    "or from k-means++. Quality is minus the held-out share of the variance that is left."
)
_BAYES = "Tall: 500k rows to fit, and 100k to predict."
_TALL = partial(_tall, n_rows=200_000)
BENCHMARKS = [
    _row("Gaussian mixture, full", _MIXTURE.format("one start"), 6, _mixture, "full", True),
    _row("Gaussian mixture, diagonal", _MIXTURE.format("one start"), 3, _mixture, "diag", True),
    _row(
        "Gaussian mixture, full, from k-means",
        _MIXTURE.format("k-means"),
        6,
        _mixture,
        "full",
        False,
    ),
    _row(
        "Gaussian mixture, diagonal, from k-means",
        _MIXTURE.format("k-means"),
        3,
        _mixture,
        "diag",
        False,
    ),
    Benchmark(
        "cpu",
        {"Normal Bayes fit": Goal(_BAYES, 2), "Normal Bayes predict": Goal(_BAYES, 2)},
        _bayes,
    ),
    _row("k-means, tall", _KMEANS, 2, _kmeans, _TALL, 16, True),
    _row("k-means++, tall", _KMEANS, 2, _kmeans, _TALL, 16, False),
    _row("k-means, Fashion-MNIST", _KMEANS, 2, _kmeans, _fashion, 100, True),
]
