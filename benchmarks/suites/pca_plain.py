"""Plain PCA beside the same call in scikit-learn."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn.datasets import load_digits

import gpuml
from benchmarks import datasets
from benchmarks.harness import Benchmark, Contender, Goal
from benchmarks.suites.pca_speed import TOLERANCE, every_peer, fitted


def _explained(X, model):
    """Measured on the rows, since a peer's own attributes may be inexact."""
    rows, axes = X[:3000], model.components_
    mean, squares = X.mean(axis=0, dtype=np.float64), (rows * rows).sum(dtype=np.float64)
    total = squares - 2 * (rows @ mean).sum() + rows.shape[0] * mean @ mean
    return np.square(rows @ axes.T - axes @ mean).sum() / total


def _run(name, load, count, context):
    X = load(context)
    makers = {"gpuml": gpuml.PCA} | every_peer(context)
    ours, *peers = (
        Contender(peer, partial(fitted, partial(make, count), X), partial(_explained, X))
        for peer, make in makers.items()
    )
    yield name, context.race(ours, peers, TOLERANCE)


def _fashion(context):
    return datasets.fashion_mnist().X[: context.size(60_000)] / 255


def _factors(n_rows, n_columns, context):
    random, n_rows = np.random.default_rng(0), context.size(n_rows, 100)
    scores = random.standard_normal((n_rows, 200), np.float32) / np.arange(1, 201, dtype="f")
    rows = scores @ random.standard_normal((200, n_columns), np.float32)
    return rows + 0.1 * random.standard_normal(rows.shape, np.float32)


def _sparse(context):
    X = sparse.random_array((context.size(20_000, 100), 20_000), density=0.004, rng=0, format="csr")
    return sparse.csr_array(X / np.arange(1, 20_001) ** 0.25)


def _benchmark(label, method, load, count, is_variant=True):
    name = f"Plain PCA fit, {label}"
    goal = Goal(f"{method} Quality is the share of variance explained.", 2, is_variant=is_variant)
    return Benchmark("cpu", {name: goal}, partial(_run, name, load, count))


BENCHMARKS = [
    _benchmark("Fashion-MNIST", "60k rows of float32 from 0 to 1, 64 components.", _fashion, 64),
    _benchmark("Fashion-MNIST, 95%", "The same, to a share of the variance.", _fashion, 0.95),
    _benchmark("tall", "500k rows, 8 components.", lambda c: datasets.tall(c.size(500_000)).X, 8),
    _benchmark(
        "wide", "1,000 x 10,000, 50 components.", partial(_factors, 1000, 10_000), 50, False
    ),
    _benchmark("square", "6,000 x 5,000, 10 components.", partial(_factors, 6000, 5000), 10, False),
    _benchmark(
        "digits", "1,797 x 64 of float64, all components.", lambda _: load_digits().data, None
    ),
    _benchmark("sparse", "20k x 20k, 80 cells a row, 20 components.", _sparse, 20, False),
]
