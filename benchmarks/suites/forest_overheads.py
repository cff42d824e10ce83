"""Random forests: memory, start-up and the cost of one call."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import gpuml
from benchmarks import datasets
from benchmarks.harness import Benchmark, Contender, Goal, Unavailable, figure
from benchmarks.processes import memory_rise, run_python
from benchmarks.suites.forest_speed import onnx_predictor

_FIT = """
import sys, gpuml
from sklearn.datasets import load_digits
X, y = load_digits(return_X_y=True)
model = gpuml.RandomForestClassifier(random_state=0).fit(X, y)
model.predict(X)
gpuml.save(model, sys.argv[1])
"""
_PREDICT = "import sys, gpuml; gpuml.load(sys.argv[1]).predict([[0.0] * 64])"


def _memory(label, load, depth, context):
    if sys.platform != "linux":
        raise Unavailable("peak memory is read from Linux's /proc")
    data = load()
    data = data.head(context.size(len(data.X)))
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "data.npz"), data.X, data.y)
        rise = memory_rise(
            f"X, y = np.load({str(path)!r}).values()\n"
            f"model = gpuml.RandomForestClassifier(20, max_depth={depth}, random_state=0)\n"
            "model.fit(X[:100], y[:100])",
            "model.fit(X, y)",
            "sum(getattr(part, 'nbytes', 0) for part in vars(model.forest_).values())",
        )
    yield label, figure(rise / data.X.nbytes)


def _start_up(context):
    with tempfile.TemporaryDirectory() as folder:
        model, table = Path(folder, "digits.gpuml"), Path(folder, "rows.csv")
        np.savetxt(table, load_digits().data[:100], "%d", ",")
        run_python(["-c", _FIT, model])
        for name, command in {
            "Start-up, later process": ["-c", _PREDICT, model],
            "Start-up, gpuml predict": ["-m", "gpuml", "predict", model, table],
        }.items():
            yield name, {"seconds": min(run_python(command)[0] for _ in range(3))}


def _one_row(context):
    data = datasets.letter()
    model = gpuml.RandomForestClassifier(random_state=0).fit(data.X, data.y)
    rows = data.X_test[:, None, :]
    calls = {"gpuml": model.predict, "ONNX Runtime": onnx_predictor(context, model)}
    ours, *peers = (
        Contender(name, lambda call=call: [*map(call, rows)])
        for name, call in calls.items()
        if call
    )
    result = context.race(ours, peers)
    result.pop("all_peers", None)
    times = {key: value / len(rows) for key, value in result.items() if key.endswith("seconds")}
    yield "Forest predict, one row", result | times


_MEMORY = Goal(
    "The rise in peak resident memory during the fit above, less the model, over the size of X.",
    limit=1.5,
    unit="x input",
)
_LATER = "A whole process that imports gpuml, loads 100 trees and predicts."
BENCHMARKS = [
    *(
        Benchmark("cpu", {label: _MEMORY}, partial(_memory, label, load, depth))
        for label, load, depth in (
            ("Forest memory, Fashion-MNIST", datasets.fashion_mnist, None),
            ("Forest memory, tall", partial(datasets.tall, 500_000), 16),
        )
    ),
    Benchmark(
        "cpu",
        {
            "Start-up, later process": Goal(_LATER, limit=2),
            "Start-up, gpuml predict": Goal(_LATER, limit=2),
        },
        _start_up,
    ),
    Benchmark(
        "cpu",
        {
            "Forest predict, one row": Goal(
                "100 trees on letter; the mean over 4k calls on different rows.",
                target=1,
                limit=150e-6,
                is_variant=True,
            )
        },
        _one_row,
    ),
]
