"""`gpuml.opencv` beside `cv2.ml`: the same calls on both modules."""

from functools import partial
from statistics import geometric_mean

import numpy as np
from PIL import Image

from benchmarks import datasets, results
from benchmarks.harness import Benchmark, Contender, Goal, Unavailable
from benchmarks.opencv_calls import (
    COUNT,
    both_modules,
    network_settings,
    quality_of,
    responses_for,
    svm_settings,
    untrained,
)

_SETTINGS = {
    "NormalBayesClassifier": "Defaults.",
    "KNearest": "10 neighbours. Training keeps a checked copy; the first query builds the index.",
    "SVM": "RBF kernel, C=10, scikit-learn's gamma, tolerance 0.001.",
    "DTrees": "Depth 20, no pruning.",
    "RTrees": "50 trees of depth 20.",
    "Boost": "Defaults: 100 stumps, for the first half of the classes against the second.",
    "EM": "10 diagonal clusters, 20 steps. Quality is the clusters' purity.",
    "ANN_MLP": "100 hidden units, 30 epochs of RPROP.",
    "LogisticRegression": "100 steps over all rows.",
    "SVMSGD": "Defaults, for the first half of the classes against the second.",
}
_LOOP_ROWS, _LOOP_ROUNDS, _TINY_ROWS = 100, 5, 130


def _digits():
    sheet = np.asarray(Image.open(datasets.data_file("digits.png")).convert("L"), np.float32)
    cells = sheet.reshape(50, 20, 100, 20).transpose(2, 0, 1, 3).reshape(5000, 400)
    labels = np.tile(np.arange(50, dtype=np.int32) // 5, 100)
    return datasets.Split(cells[:2500], labels[:2500], cells[2500:], labels[2500:])


_DATA = {"letter": datasets.letter, "digits": _digits}


def _settings(kind, X, responses):
    return {
        "SVM": svm_settings(X),
        "DTrees": {"MaxDepth": 20, "CVFolds": 0},
        "RTrees": {"MaxDepth": 20, "TermCriteria": (COUNT, 50, 0)},
        "EM": {"ClustersNumber": 10, "TermCriteria": (COUNT, 20, 0)},
        "ANN_MLP": network_settings(X, responses, 100, 30),
        "LogisticRegression": {"Iterations": 100},
    }.get(kind, {})


def _trainer(ml, kind, X, responses):
    settings = _settings(kind, X, responses)

    def train():
        model = untrained(ml, kind, settings)
        model.train(X, ml.ROW_SAMPLE, responses)
        return model

    return train


def _one_sample(context, models, X):
    rows = list(X[:_LOOP_ROWS, None])

    def seconds(model):
        return context.time(lambda: [model.predict(row) for row in rows])[0] / len(rows)

    ours, theirs = np.min([[*map(seconds, models)] for _ in range(_LOOP_ROUNDS)], axis=0).tolist()
    return {"seconds": ours, "peer": "cv2", "peer_seconds": theirs, "ratio": theirs / ours}


def _run(kind, context):
    modules, singles = both_modules(context), {}
    for label, load in _DATA.items():
        data = load()
        data = data.head(context.size(len(data.X), 500), context.size(len(data.X_test), 100))
        y, y_test = (responses_for(kind, part, data.y.max() + 1) for part in (data.y, data.y_test))
        quality = partial(quality_of, kind, data.X_test, y_test)
        ours, peer = (
            Contender(name, _trainer(ml, kind, data.X, y), quality) for name, ml in modules.items()
        )
        yield _name(kind, "train", label), context.race(ours, [peer], np.inf)
        models = ours.output, peer.output
        ours, peer = (
            Contender(name, partial(model.predict, data.X_test))
            for name, model in zip(modules, models, strict=True)
        )
        yield _name(kind, "predict", label), context.race(ours, [peer])
        singles[label] = _one_sample(context, models, data.X_test)
        if label == "letter":
            tiny = data.X[:_TINY_ROWS, :4].copy()
            models = [_trainer(ml, kind, tiny, y[:_TINY_ROWS])() for ml in modules.values()]
            singles["tiny"] = _one_sample(context, models, tiny)
    worst = min(singles.values(), key=lambda result: result["ratio"])
    yield f"OpenCV API, {kind}, one sample", worst | {"each": singles}


def _name(kind, step, label):
    return f"OpenCV API, {kind} {step}, {label}"


def _races(kind):
    return [_name(kind, step, label) for label in _DATA for step in ("train", "predict")]


def _mean(context):
    """Of the rows in the results file, which a whole run has just rewritten."""
    stored = {row["name"]: row for row in results.read("cpu")["workloads"] if row["ratio"]}
    rows = [stored.get(name) for kind in _SETTINGS for name in _races(kind)]
    if None in rows:
        raise Unavailable("some classes are not measured yet")
    keys = ("seconds", "peer_seconds", "ratio")
    yield _MEAN, {key: geometric_mean(row[key] for row in rows) for key in keys} | {"peer": "cv2"}


_MEAN = "OpenCV API, geometric mean"
_ONE_SAMPLE = Goal(
    "A call in a loop over single samples, for the model with the lowest ratio among the two above "
    f"and one of {_TINY_ROWS} rows in 4 columns.",
    target=1,
)
_ALL = (
    "Of the 40 ratios above, each from the same calls on both modules. Letter has 16k rows to "
    "train on and 4k to predict, and digits.png 2,500 of each, as 400 raw pixels."
)
BENCHMARKS = [
    *(
        Benchmark(
            "cpu",
            dict.fromkeys(_races(kind), Goal(method, target=1))
            | {f"OpenCV API, {kind}, one sample": _ONE_SAMPLE},
            partial(_run, kind),
        )
        for kind, method in _SETTINGS.items()
    ),
    Benchmark("cpu", {_MEAN: Goal(_ALL, target=3)}, _mean),
]
