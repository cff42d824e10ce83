"""Depth forests, beside scikit-learn's trees on the same features stored as tables."""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score
from sklearn.tree import DecisionTreeClassifier

import gpuml
from benchmarks.harness import Benchmark, Contender, Goal, figure
from benchmarks.processes import memory_rise
from gpuml.data.images.depth_frames import DepthFrames
from gpuml.datasets import make_depth_figures
from gpuml.kernels.trees.hashing import FOR_TREE, draws
from gpuml.models.depth.features import draw_pixels
from tests.support.probes import responses

_SETTINGS = {"n_offsets": 500, "pixels_per_image": 250, "random_state": 0}


def _stored(context, model, train):
    """Each tree's own pixels and offsets, as a table with its labels."""
    frames, per_image = DepthFrames.of(train.depth, None), model.pixels_per_image
    for key, offsets in zip(draws(0, FOR_TREE, 0, 3), np.split(model.offsets_, 3), strict=True):
        sample = draw_pixels(
            context.backend, frames, train.depth, train.labels, per_image, int(key)
        )
        yield responses(train.depth, *sample[:3], offsets), sample.label


def _fit_tables(tables):
    def fit(table):
        return DecisionTreeClassifier(criterion="entropy", max_depth=20, random_state=0).fit(*table)

    with ThreadPoolExecutor(len(tables)) as pool:
        return list(pool.map(fit, tables))


def _score_tables(model, test, trees):
    seen = np.nonzero(test.depth)
    shares = sum(
        tree.predict_proba(responses(test.depth, *seen, offsets))
        for tree, offsets in zip(trees, np.split(model.offsets_, 3), strict=True)
    )
    return balanced_accuracy_score(test.labels[seen], trees[0].classes_[shares.argmax(axis=1)])


def _on_cpu(context):
    train = make_depth_figures(context.size(200, 4), random_state=0)
    near, far = (
        make_depth_figures(context.size(40, 2), distance=span, random_state=1)
        for span in ((2500, 3500), (3750, 5250))
    )
    model = gpuml.DepthForest(**_SETTINGS).fit(train.depth, train.labels)
    tables = list(_stored(context, model, train))
    result = context.race(
        Contender(
            "gpuml",
            partial(model.fit, train.depth, train.labels),
            lambda m: m.score(near.depth, near.labels),
        ),
        [
            Contender(
                "scikit-learn", partial(_fit_tables, tables), partial(_score_tables, model, near)
            )
        ],
    )
    yield "Depth forest fit", result
    qualities = {key: result[key] for key in ("peer", "quality", "peer_quality")}
    yield (
        "Depth forest accuracy",
        figure(100 * (result["peer_quality"] - result["quality"]), **qualities),
    )
    farther = model.score(far.depth, far.labels)
    yield (
        "Depth forest, 1.5 times as far",
        figure(100 * (result["quality"] - farther), quality=farther),
    )
    seconds = context.race(
        Contender("gpuml", lambda: [model.predict(frame) for frame in near.depth]), []
    )
    yield "Depth forest, one frame", {"seconds": seconds["seconds"] / len(near.depth)}
    if sys.platform == "linux":
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder, "frames.npz"), train.depth, train.labels)
            rise = memory_rise(
                f"depth, labels = np.load({str(path)!r}).values()\n"
                f"model = gpuml.DepthForest(**{_SETTINGS})\n"
                "model.fit(depth[:1], labels[:1])",
                "model.fit(depth, labels)",
            )
        yield "Depth forest memory", figure(rise / sum(table.nbytes for table, _ in tables))


def _on_gpu(context):
    size = {"height": context.size(480, 30), "width": context.size(640, 40)}
    train = make_depth_figures(context.size(300, 2), **size, random_state=0)
    depth, labels = map(context.backend.asarray, (train.depth, train.labels))
    model = gpuml.DepthForest(n_offsets=context.size(2000, 10), random_state=0)
    seconds = context.race(Contender("gpuml", partial(model.fit, depth, labels)), [])["seconds"]
    n_responses = int(model.forest_.n_rows[model.forest_.feature >= 0].sum()) * model.n_offsets
    yield "Depth forest fit, 2e10 responses", {"seconds": seconds * 2e10 / n_responses}
    for origin, frame in (("device", depth[0]), ("host", train.depth[0])):
        yield (
            f"Depth forest, one frame, {origin} arrays",
            context.race(Contender("gpuml", partial(model.predict, frame)), []),
        )


_FIT = (
    "200 synthetic frames of 320 x 240, 250 pixels of each, 500 offsets, 3 trees of depth 20. "
    "scikit-learn grows a tree on each tree's pixels and offsets, stored as a table that is built "
    "before the clock starts. Quality is mean per-part accuracy on 40 other frames; the accuracy "
    "rows give the points lost, and the memory row the rise in peak memory over the tables' size."
)
_LARGE = (
    "300 synthetic frames of 640 x 480 with default settings; the fit is scaled to 2e10 responses."
)
BENCHMARKS = [
    Benchmark(
        "cpu",
        {
            "Depth forest fit": Goal(_FIT, target=5),
            "Depth forest accuracy": Goal(_FIT, limit=0, unit="points"),
            "Depth forest, 1.5 times as far": Goal(_FIT, limit=3, unit="points"),
            "Depth forest, one frame": Goal(_FIT, limit=0.005),
            "Depth forest memory": Goal(_FIT, limit=0.1, unit="x tables"),
        },
        _on_cpu,
    ),
    Benchmark(
        "cuda",
        {
            "Depth forest fit, 2e10 responses": Goal(_LARGE, limit=1),
            "Depth forest, one frame, device arrays": Goal(_LARGE, limit=0.0005),
            "Depth forest, one frame, host arrays": Goal(_LARGE),
        },
        _on_gpu,
    ),
]
