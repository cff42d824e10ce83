"""`SVMSGDClassifier` on the unusual shapes, beside scikit-learn's descent on the same loss."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import joblib
from sklearn.base import clone
from sklearn.linear_model import SGDClassifier

import gpuml
from benchmarks.harness import Benchmark, Contender, Goal
from benchmarks.shapes import SHAPES, table_of
from benchmarks.suites.gaussian_speed import quiet_fit

_MOST_TEST_ROWS, _SINGLE_CALLS, _TOLERANCE = 100_000, 50, 0.01
_METHOD = (
    "Two classes, at the defaults. The peer is scikit-learn's `SGDClassifier`, at its defaults or "
    "averaged over as many whole epochs as gpuml takes steps, whichever is faster at level "
    "accuracy. Its files go through joblib. *One row* is 50 calls with a row each."
)
_FILES = {"gpuml": (gpuml.save, gpuml.load), "scikit-learn": (joblib.dump, joblib.load)}


def _through_a_file(name, model, folder):
    save, load = _FILES[name]
    save(model, path := Path(folder, name))
    return load(path)


def _run(label, context):
    shape, context = SHAPES[label]._replace(n_classes=2), replace(context, rounds=1)
    n_rows = context.size(shape.n_rows, 200)
    table = table_of(shape, n_rows + min(max(n_rows, 1_000), _MOST_TEST_ROWS))
    train, held = table.rows(0, n_rows), table.rows(n_rows, None)
    ours = gpuml.SVMSGDClassifier(random_state=0)
    n_epochs = -(-ours.max_iter // n_rows)
    models = {
        "gpuml": ours,
        "scikit-learn": SGDClassifier(random_state=0),
        "scikit-learn, averaged": SGDClassifier(average=True, max_iter=n_epochs, random_state=0),
    }
    fits = [
        Contender(
            name,
            partial(quiet_fit, partial(clone, model), train.X, train.classes),
            lambda model: model.score(held.X, held.classes),
        )
        for name, model in models.items()
    ]
    result, is_single = context.race(fits[0], fits[1:], _TOLERANCE), label.startswith("one row")

    def race(call):
        ours, peer = (Contender(fit.name, partial(call, fit.name, fit.output)) for fit in fits[:2])
        return context.race(ours, [peer])

    spans = [(at, at + 1) for at in range(_SINGLE_CALLS)] if is_single else [(0, n_rows)]
    batches = [held.X[start:stop] for start, stop in spans]
    yield _row("predict", label), race(lambda _, model: [*map(model.predict, batches)])
    if not is_single:
        yield _row("fit", label), result
        with tempfile.TemporaryDirectory() as folder:
            yield _row("save and load", label), race(partial(_through_a_file, folder=folder))


def _row(step, label):
    return f"Shapes, {step}, SVMSGDClassifier, {label}"


def _benchmark(label):
    steps = ["predict"] if label.startswith("one row") else ["fit", "predict", "save and load"]
    goals = {
        _row(step, label): Goal(
            _METHOD,
            target=None if step == "save and load" else 1,
            cell=("Unusual shapes: SVMSGDClassifier", step, label),
        )
        for step in steps
    }
    return Benchmark("cpu", goals, partial(_run, label))


BENCHMARKS = [_benchmark(label) for label in SHAPES if label not in ("500 classes", "categories")]
