"""The command line on unusual shapes, from the start of a process to its end."""

import compileall
import json
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

import gpuml
from benchmarks.harness import Benchmark, Contender, Goal
from benchmarks.processes import run_python
from benchmarks.shapes import SHAPES, table_of
from benchmarks.suites.shapes import ENTRIES
from gpuml.cli.models import MODELS

_METHODS = {
    "train": "CSV files of the same tables, beside a script of pandas and scikit-learn "
    "(`benchmarks/peer_command.py`). Both also measure the training error, and neither the "
    "out-of-bag one. The SVM and kNN get 4,000 rows at most.",
    "predict": "The training files again.",
}
_FOREST_SHAPES = ("1M rows", "5,000 columns", "500 classes", "zeros")


def _run(model, label, context):
    compileall.compile_dir(gpuml.__path__[0], quiet=2)  # as pip has done for the peers
    shape, name = SHAPES[label], MODELS[model]["classification"]
    entry, n_rows = ENTRIES[name], context.size(shape.n_rows, min(shape.n_rows, 2_000))
    rows = table_of(shape, n_rows).rows(0, 4_000 if model in ("svm", "knn") else n_rows)
    own = entry.shared | entry.ours
    own |= {"oob_score": False, "oob_importance": False} if model == "forest" else {}
    settings = [part for pair in own.items() for part in ("--set", "{}={}".format(*pair))]
    peer = entry.module, entry.peer or name, json.dumps(entry.shared | entry.theirs)
    with tempfile.TemporaryDirectory() as folder:
        table, ours, theirs = (Path(folder, file) for file in ("table.csv", "a.gpuml", "b.joblib"))
        frame = pd.DataFrame(rows.X).add_prefix("c").assign(**{"class": rows.classes})
        frame.to_csv(table, index=False)
        task = "--task", "classification"
        commands = {
            "train": (
                ["train", table, "--model", model, *task, "-o", ours, *settings],
                ["train", table, theirs, *peer],
            ),
            "predict": (
                ["predict", ours, table, "-o", Path(folder, "a.csv")],
                ["predict", theirs, table, Path(folder, "b.csv")],
            ),
        }
        for step, (own_words, peer_words) in commands.items():
            first = Contender("gpuml", partial(run_python, ["-m", "gpuml", *own_words]))
            script = ["benchmarks/peer_command.py", *peer_words]
            second = Contender("scikit-learn", partial(run_python, script))
            yield _row(step, model, label), replace(context, rounds=1).race(first, [second])


def _row(step, model, label):
    return f"Command, {step}, {model}, {label}"


def _benchmark(model, label):
    goals = {
        _row(step, model, label): Goal(
            method, target=1, cell=(f"Unusual shapes: gpuml {step}", model, label)
        )
        for step, method in _METHODS.items()
    }
    return Benchmark("cpu", goals, partial(_run, model, label))


BENCHMARKS = [_benchmark(model, label) for label in ("200 rows", "categories") for model in MODELS]
BENCHMARKS += [_benchmark("forest", label) for label in _FOREST_SHAPES]
