"""Least squares and ridge regression, to the same objective."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn import linear_model

import gpuml
from benchmarks import datasets
from benchmarks.harness import Benchmark, Contender, Goal
from gpuml.runtime.backend import to_host

_TOLERANCE = 1e-4


def _quality(X, y, alpha, model):
    coef = to_host(model.coef_).astype(np.float64)
    errors = X @ coef.T + to_host(model.intercept_) - y
    return 1 - (np.square(errors).sum() + alpha * np.square(coef).sum()) / (y.var(0).sum() * len(y))


def _race(context, name, peers, X, y, place=lambda array: array):
    given = place(X), place(y)

    def fitted(label, make):
        return make().fit(*context.given(label, *given))

    quality = partial(_quality, X, y, 1.0 * (name == "Ridge"))
    ours, *others = (
        Contender(label, partial(fitted, label, make), quality)
        for label, make in ({"gpuml": getattr(gpuml, name)} | peers).items()
    )
    return context.race(ours, others, _TOLERANCE)


def _on_cpu(row, name, load, context):
    peers = {"scikit-learn": getattr(linear_model, name)}
    if context.has("sklearnex"):
        from sklearnex import linear_model as intel

        peers["intelex"] = getattr(intel, name)
    yield row, _race(context, name, peers, *load(context))


class _NormalEquations:
    """Ridge regression as a CuPy user would write it."""

    def fit(self, X, y):
        import cupy

        X, y = cupy.asarray(X), cupy.asarray(y)
        mean = X.mean(axis=0)
        centred = X - mean
        gram = centred.T @ centred + cupy.eye(len(mean), dtype=X.dtype)
        self.coef_ = cupy.linalg.solve(gram, centred.T @ (y - y.mean()))
        self.intercept_ = y.mean() - mean @ self.coef_
        return self


def _on_gpu(context):
    X, y = _random(2_000_000, 64, np.float32, context)
    peers = {"CuPy": _NormalEquations}
    if context.has("cuml"):
        import cuml

        peers["cuML"] = cuml.Ridge
    for origin, place in context.origins():
        yield f"Ridge fit, tall, {origin} arrays", _race(context, "Ridge", peers, X, y, place)


def _random(n_rows, n_columns, dtype, context):
    random = np.random.default_rng(0)
    X = random.standard_normal((context.size(n_rows, 100), n_columns), dtype) + dtype(1)
    return X, X @ random.standard_normal(n_columns, dtype) + random.standard_normal(len(X), dtype)


def _fashion(context):
    data = datasets.fashion_mnist().head(context.size(60_000, 2000))
    return data.X / 255, np.eye(10, dtype=np.float32)[data.y]


def _sparse(context):
    shape, random = (context.size(50_000, 100), 100_000), np.random.default_rng(0)
    X = sparse.random_array(shape, density=0.001, rng=0, format="csr")
    X = sparse.csr_array(X / np.arange(1, shape[1] + 1) ** 0.3 * 10)
    return X, X @ random.normal(size=shape[1]) + random.normal(size=shape[0])


def _benchmark(name, label, method, load, is_variant=False):
    row = f"{name} fit, {label}"
    goal = Goal(f"{method} Quality is R² on them, less the penalty.", 2, is_variant=is_variant)
    return Benchmark("cpu", {row: goal}, partial(_on_cpu, row, name, load))


_TALL = partial(_random, 1_000_000, 50)
BENCHMARKS = [
    _benchmark("LinearRegression", "tall", "1M x 50 rows of float64.", partial(_TALL, np.float64)),
    _benchmark("Ridge", "tall", "1M x 50 rows of float32.", partial(_TALL, np.float32), True),
    _benchmark("Ridge", "Fashion-MNIST", "60k rows of pixels from 0 to 1, 10 targets.", _fashion),
    _benchmark("Ridge", "wide", "1,000 x 10,000 rows.", partial(_random, 1000, 10_000, np.float64)),
    _benchmark(
        "LinearRegression", "small", "500 x 10 rows.", partial(_random, 500, 10, np.float64), True
    ),
    _benchmark("Ridge", "sparse", "50k x 100k rows with 100 cells each.", _sparse),
    Benchmark(
        "cuda",
        {
            f"Ridge fit, tall, {origin} arrays": Goal("2M x 64 rows of float32.", target=2)
            for origin in ("device", "host")
        },
        _on_gpu,
    ),
]
