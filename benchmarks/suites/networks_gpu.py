"""Multilayer perceptrons on a GPU, beside PyTorch in float32. The limit is set for an H100."""

from functools import partial

import numpy as np

import gpuml
from benchmarks.harness import Benchmark, Contender, Goal
from benchmarks.suites.networks import quietly
from gpuml.runtime.backend import to_host

_TOLERANCE = 0.015
_BATCH = 200


def _clusters(n_rows, n_columns, n_classes):
    """Standardised rows about three centres for each class."""
    random = np.random.default_rng(0)
    centres = random.normal(0, 3 / n_columns**0.5, (3 * n_classes, n_columns)).astype(np.float32)
    chosen = np.arange(n_rows) % len(centres)
    X = centres[chosen] + random.standard_normal((n_rows, n_columns), np.float32)
    return X / X.std(axis=0), (chosen % n_classes).astype(np.int32)


def _run(label, sizes, solver, n_rows, n_epochs, context):
    n_rows, n_epochs = context.size(n_rows, _BATCH), context.size(n_epochs)
    sizes = [context.size(size, 8) for size in sizes] if context.scale < 0.01 else sizes
    X, y = _clusters(n_rows + min(n_rows, 20_000), sizes[0], sizes[-1])
    models = {"gpuml": gpuml.MLPClassifier(sizes[1:-1], solver=solver, max_iter=n_epochs)}
    models["gpuml"].set_params(tol=0, alpha=0, n_iter_no_change=n_epochs, random_state=0)
    if context.has("torch"):
        from benchmarks.torch_peers import Trainer

        for name, is_compiled in (("PyTorch, graph", False), ("PyTorch, compiled graph", True)):
            models[name] = Trainer(context, sizes, solver, n_epochs, is_compiled)

    def quality(model):
        return np.mean(to_host(model.predict(X[n_rows:])) == y[n_rows:])

    for origin, place in context.origins():
        data = place(X[:n_rows]), place(y[:n_rows])
        ours, *peers = (
            Contender(name, partial(quietly, model.fit, *data), quality)
            for name, model in models.items()
        )
        result = context.race(ours, peers, _TOLERANCE)
        yield f"MLP {label}, {origin} arrays", result
        if solver == "rprop" and origin == "device":
            yield "MLP RPROP, one epoch", {"seconds": result["seconds"] / n_epochs}


def _benchmark(label, sizes, solver, n_rows, n_epochs):
    method = f"{'-'.join(map(str, sizes))} with ReLU, {n_epochs} epochs of {n_rows:,} rows"
    method += "." if solver == "rprop" else f" in batches of {_BATCH}."
    goals = {
        f"MLP {label}, {origin} arrays": Goal(method, target=2) for origin in ("device", "host")
    }
    if solver == "rprop":
        goals["MLP RPROP, one epoch"] = Goal("That fit from device arrays, per epoch.", limit=0.003)
    return Benchmark("cuda", goals, partial(_run, label, sizes, solver, n_rows, n_epochs))


BENCHMARKS = [
    _benchmark("RPROP", (64, 64, 64, 10), "rprop", 1_000_000, 100),
    _benchmark("Adam, small", (64, 64, 64, 10), "adam", 200_000, 5),
    _benchmark("Adam, wide", (784, 256, 10), "adam", 60_000, 5),
]
