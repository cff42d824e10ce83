"""Random forests: accuracy on public tables, beside scikit-learn's exact forest."""

import numpy as np
from sklearn import ensemble

import gpuml
from benchmarks.datasets import data_file
from benchmarks.harness import Benchmark, Goal, figure
from gpuml.data.encoding.columns import Columns

TABLES = {
    "letter-recognition.data": 0,
    "agaricus-lepiota.data": 0,
    "house-votes-84.data": 0,
    "adult.data": -1,
    "spambase.data": -1,
    "waveform.data": -1,
    "winequality-red.csv": -1,
    "winequality-white.csv": -1,
    "abalone.data": -1,
    "automobile.data": -1,
    "poletelecomm.data": -1,
}
_GAP, _ADULT = "Forest accuracy, 11 tables", "Forest error, adult.test"


def _scores(data, seed):
    train, test = data.split(0.2, seed=seed)
    name = "RandomForestRegressor" if data.task == "regression" else "RandomForestClassifier"
    columns = Columns.of(train.X)
    X, X_test = (columns.encode(part.X, allow_nan=True) for part in (train, test))
    exact = getattr(ensemble, name)(random_state=seed, n_jobs=-1).fit(X, train.y)
    return getattr(gpuml, name)(random_state=seed).fit(train).score(test), exact.score(
        X_test, test.y
    )


def _compare(context):
    by_table = {}
    for name, target in TABLES.items():
        data = gpuml.TrainData.from_file(data_file(name), target)
        scores = [_scores(data, seed) for seed in range(context.size(10))]
        by_table[name] = np.mean(scores, axis=0).tolist()
    own, exact = np.mean(list(by_table.values()), axis=0).tolist()
    gap = 100 * (exact - own)
    yield _GAP, figure(gap, peer="scikit-learn", quality=own, peer_quality=exact, tables=by_table)


def _adult(context):
    train, test = (gpuml.TrainData.from_file(data_file(f"adult.{end}")) for end in ("data", "test"))
    model = gpuml.RandomForestClassifier(20, max_depth=12, random_state=0).fit(train)
    yield _ADULT, figure(100 - 100 * model.score(test.X, [label[:-1] for label in test.y]))


BENCHMARKS = [
    Benchmark(
        "cpu",
        {
            _GAP: Goal(
                "Points by which gpuml trails scikit-learn in accuracy or R², averaged over ten "
                "80/20 splits of each table, with default settings. scikit-learn gets categories "
                "as ordinal codes.",
                limit=0.3,
                unit="points",
            )
        },
        _compare,
    ),
    Benchmark("cpu", {_ADULT: Goal("20 trees of depth 12.", limit=14, unit="%")}, _adult),
]
