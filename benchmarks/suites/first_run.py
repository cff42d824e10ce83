"""A first fit, in a process with nothing compiled yet."""

import tempfile
from functools import partial

from benchmarks.harness import Benchmark, Goal
from benchmarks.processes import run_python

_FIT = """
import gpuml
from sklearn.datasets import load_wine
X, y = load_wine(return_X_y=True)
X = (X - X.mean(axis=0)) / X.std(axis=0)
gpuml.{}.fit(X, y).{}(X)
"""
_METHOD = "A whole process that fits and predicts on wine's 178 rows, with an empty kernel cache."
_MODELS = {
    "forest": ("RandomForestClassifier()", "predict", 8),
    "gradient boosting": ("HistGradientBoostingClassifier()", "predict", 4),
    "AdaBoost": ("BoostClassifier()", "predict", 4),
    "SVC": ("SVC()", "predict", 4),
    "logistic regression": ("LogisticRegression()", "predict", 4),
    "Ridge": ("Ridge()", "predict", 4),
    "perceptron": ("MLPClassifier()", "predict", 4),
    "kNN": ("KNeighborsClassifier()", "predict", 4),
    "k-means": ("KMeans(3)", "predict", 4),
    "mixture": ("GaussianMixture(3)", "predict", 4),
    "PCA": ("PCA(2)", "transform", 4),
}


def _first_run(label, script, context):
    with tempfile.TemporaryDirectory() as folder:
        seconds, done = run_python(["-c", script], NUMBA_CACHE_DIR=folder)
    if "compiling" not in done.stderr:
        raise RuntimeError("the first fit did not say that it was compiling")
    yield label, {"seconds": seconds}


def _benchmark(name, model, query, limit):
    label = f"First run, {name}"
    run = partial(_first_run, label, _FIT.format(model, query))
    return Benchmark("cpu", {label: Goal(_METHOD, limit=limit)}, run)


BENCHMARKS = [_benchmark(name, *settings) for name, settings in _MODELS.items()]
