"""Exporting to ONNX, and ONNX Runtime on the graph, beside skl2onnx with scikit-learn's model."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import ensemble, neighbors, svm

import gpuml
from benchmarks import datasets
from benchmarks.harness import Benchmark, Contender, Goal, Unavailable

_WORKLOADS = {
    "forest": (ensemble.RandomForestClassifier, 20_000, 10_000),
    "SVC": (svm.SVC, 5000, 1000),
    "nearest neighbours": (neighbors.KNeighborsClassifier, 10_000, 500),
}
_QUALITY = "Quality is the share of labels equal to the estimator's own."


def _export_and_run(label, context):
    if not all(map(context.has, ("onnx", "onnxruntime", "skl2onnx"))):
        raise Unavailable("onnx, onnxruntime and skl2onnx")
    import onnxruntime
    from skl2onnx import to_onnx

    peer_class, n_train, n_test = _WORKLOADS[label]
    data = datasets.tall(context.size(n_train, 200), context.size(n_test, 50))
    X, rows = data.X.astype(np.float32), data.X_test.astype(np.float32)
    ours, theirs = (
        cls().fit(X, data.y) for cls in (getattr(gpuml, peer_class.__name__), peer_class)
    )

    def agreement(model, outputs):
        return np.mean(outputs[0] == model.predict(rows))

    def save_theirs(path):
        path.write_bytes(to_onnx(theirs, X[:1], options={"zipmap": False}).SerializeToString())

    with tempfile.TemporaryDirectory() as folder:
        own, other = Path(folder, "gpuml.onnx"), Path(folder, "skl2onnx.onnx")
        exports = context.race(
            Contender("gpuml", partial(gpuml.save, ours, own)),
            [Contender("skl2onnx", partial(save_theirs, other))],
        )
        if label == "forest":
            yield "Export a forest to ONNX", exports
        first, peer = (
            Contender(
                name,
                partial(onnxruntime.InferenceSession(path).run, None, {"X": rows}),
                partial(agreement, model),
            )
            for name, path, model in (("gpuml", own, ours), ("skl2onnx", other, theirs))
        )
        yield f"ONNX Runtime, {label}", context.race(first, [peer], tolerance=0.01)


def _benchmark(label):
    _, n_train, n_test = _WORKLOADS[label]
    method = f"Defaults on {n_train:,} rows of 28 columns"
    goals = {"Export a forest to ONNX": Goal(f"{method}.")} if label == "forest" else {}
    goals[f"ONNX Runtime, {label}"] = Goal(f"{method}; {n_test:,} queries. {_QUALITY}")
    return Benchmark("cpu", goals, partial(_export_and_run, label))


BENCHMARKS = [_benchmark(label) for label in _WORKLOADS]
