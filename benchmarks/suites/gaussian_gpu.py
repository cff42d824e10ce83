"""Mixtures, k-means and normal Bayes on a GPU. The limit is set for an H100."""

from functools import partial

import numpy as np

import gpuml
from benchmarks import datasets
from benchmarks.harness import Benchmark, Contender, Goal
from benchmarks.suites.gaussian_speed import (
    N_COMPONENTS,
    N_STEPS,
    REG_COVAR,
    closeness,
    mixture_settings,
    quiet_fit,
)
from gpuml.runtime.backend import to_host

_N_CLUSTERS = 64
_KMEANS_STEPS = 20


def _data(context):
    return datasets.tall(context.size(1_000_000, 200), context.size(20_000, 50), 32)


def _torchgmm(context, X, means):
    from torchgmm.bayes import GaussianMixture

    from benchmarks.torch_peers import tensor

    trainer = {
        "accelerator": context.peer_device,
        "devices": 1,
        "max_epochs": N_STEPS,
        "enable_progress_bar": False,
    }
    return GaussianMixture(
        N_COMPONENTS,
        covariance_type="full",
        init_means=tensor(context, means),
        convergence_tolerance=0,
        covariance_regularization=REG_COVAR,
        trainer_params=trainer,
    ).fit(tensor(context, X))


def _mixture(context):
    data = _data(context)
    settings = mixture_settings(data.X, "full")

    def ours(X, **changes):
        make = partial(gpuml.GaussianMixture, **settings | changes)
        return Contender(
            "gpuml", partial(quiet_fit, make, X), lambda model: model.score(data.X_test)
        )

    for origin, place in context.origins():
        X, peers = place(data.X), []
        if context.has("torchgmm"):  # Its score is the negative log-likelihood.
            fit = partial(_torchgmm, context, X, settings["means_init"])
            peers.append(Contender("TorchGMM", fit, lambda model: -model.score(data.X_test)))
        yield f"Gaussian mixture, {origin} arrays", context.race(ours(X), peers, 0.5)
    X = context.backend.asarray(data.X)
    short, long = (context.race(ours(X, max_iter=1 + n, reg_covar=None), []) for n in (0, N_STEPS))
    yield (
        "Gaussian mixture, an iteration",
        long | {"seconds": (long["seconds"] - short["seconds"]) / N_STEPS},
    )


def _kmeans(context):
    data = _data(context)
    start, has_torch = data.X[:_N_CLUSTERS], context.has("torch")
    make = partial(gpuml.KMeans, _N_CLUSTERS, init=start, max_iter=_KMEANS_STEPS, tol=0)
    if has_torch:
        from benchmarks.torch_peers import lloyd, tensor

    def race(X, peers):
        calls = {"gpuml": lambda: quiet_fit(make, X).cluster_centers_} | peers
        ours, *rivals = (
            Contender(
                name,
                call,
                lambda centres: closeness(data.X_test, to_host(centres).reshape(start.shape)),
            )
            for name, call in calls.items()
        )
        return context.race(ours, rivals, 0.01)

    for origin, place in context.origins():
        X = place(data.X)
        peers = {"PyTorch": partial(lloyd, context, X, start, _KMEANS_STEPS)} if has_torch else {}
        yield f"k-means, {origin} arrays", race(X, peers)
    X, peers = context.backend.asarray(data.X), {}
    if has_torch and context.has("flashlib"):
        from flashlib import flash_kmeans

        options = {"max_iters": _KMEANS_STEPS, "init_centroids": tensor(context, start)}
        peers["FlashLib"] = lambda: flash_kmeans(tensor(context, X), _N_CLUSTERS, **options)[1]
    yield "k-means, beside FlashLib", race(X, peers)


def _bayes(context):
    data = _data(context)
    truth = np.stack([np.cov(data.X[data.y == label].T) for label in np.unique(data.y)])

    def agreement(covariances):
        return -np.abs(to_host(covariances) - truth).max() / truth.max()

    def ours(X, y):
        return gpuml.NormalBayesClassifier().fit(X, y).covariances_

    for origin, place in context.origins():
        X, y, peers = place(data.X), place(data.y), []
        if context.has("torch"):
            from benchmarks.torch_peers import class_covariances

            peers.append(Contender("PyTorch", partial(class_covariances, context, X, y), agreement))
        own = Contender("gpuml", partial(ours, X, y), agreement)
        yield f"Normal Bayes fit, {origin} arrays", context.race(own, peers, 1e-3)


def _both(name, goal):
    return {f"{name}, {origin} arrays": goal for origin in ("device", "host")}


_DATA = "Tall with 32 columns, 1M rows"
_MIXTURE = f"{_DATA}, 16 full components, 10 steps. Quality is the held-out log-likelihood."
_STEP = "The same with the default floor: a tenth of the time that 11 steps take over one."
_KMEANS = f"{_DATA}, 64 clusters, 20 steps from the same rows. Quality is as on the CPU."
_BAYES = f"{_DATA}. Quality is minus the largest relative error of a covariance."
BENCHMARKS = [
    Benchmark(
        "cuda",
        _both("Gaussian mixture", Goal(_MIXTURE, 5))
        | {"Gaussian mixture, an iteration": Goal(_STEP, limit=0.002)},
        _mixture,
    ),
    Benchmark(
        "cuda",
        _both("k-means", Goal(_KMEANS, 2))
        | {"k-means, beside FlashLib": Goal(_KMEANS, is_variant=True)},
        _kmeans,
    ),
    Benchmark("cuda", _both("Normal Bayes fit", Goal(_BAYES, 2)), _bayes),
]
