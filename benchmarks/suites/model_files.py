"""Reading and writing OpenCV's model files, beside OpenCV. Each loads a file that OpenCV wrote."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import gpuml
from benchmarks import datasets
from benchmarks.harness import Benchmark, Contender, Goal, Unavailable


def _forest(ml, context):
    data, model = datasets.letter(), ml.RTrees_create()
    model.setMaxDepth(25)
    model.setMinSampleCount(2)
    model.setTermCriteria((1, context.size(100), 0))
    return model, data


def _neighbors(ml, context):
    return ml.KNearest_create(), datasets.tall(context.size(100_000, 1000))


def _machine(ml, context):
    model = ml.SVM_create()
    model.setGamma(1e-7)
    return model, datasets.fashion_mnist().head(context.size(4000, 200))


def _files(label, make, syntaxes, context):
    if not context.has("cv2"):
        raise Unavailable("OpenCV writes the files")
    import cv2

    theirs, data = make(cv2.ml, context)
    theirs.train(data.X, cv2.ml.ROW_SAMPLE, data.y)
    load, rows = getattr(cv2.ml, type(theirs).__name__).load, data.X_test[:200]
    expected = theirs.predict(rows)[1].ravel()

    def agreement(model):
        answers = model.predict(rows)
        return np.mean(np.ravel(answers[1] if isinstance(answers, tuple) else answers) == expected)

    with tempfile.TemporaryDirectory() as folder:
        for syntax in syntaxes:
            theirs.save(path := str(Path(folder, f"model.{syntax.lower()}")))
            ours = Contender("gpuml", partial(gpuml.load, path), agreement)
            peer = Contender("cv2", partial(load, path), agreement)
            yield f"Load {label}, {syntax}", context.race(ours, [peer])
        path = str(Path(folder, "saved.yaml"))

        def saving(name, save):
            return Contender(name, partial(save, path), lambda _: agreement(load(path)))

        yield (
            f"Save {label}, YAML",
            context.race(
                saving("gpuml", partial(gpuml.save, ours.output)), [saving("cv2", theirs.save)]
            ),
        )


def _benchmark(label, make, syntaxes, method, first_target=None):
    goals = {f"Load {label}, {syntax}": Goal(method) for syntax in syntaxes}
    goals[f"Load {label}, {syntaxes[0]}"] = Goal(method, first_target)
    goals[f"Save {label}, YAML"] = Goal("The same model. gpuml also waits for the disk.")
    return Benchmark("cpu", goals, partial(_files, label, make, syntaxes))


_QUALITY = "Quality is the share of answers equal to cv2's."
BENCHMARKS = [
    _benchmark(
        "OpenCV forest",
        _forest,
        ("YAML", "XML", "JSON"),
        f"100 trees of depth 25 on letter, about 400k nodes. {_QUALITY}",
        first_target=1 / 5,
    ),
    _benchmark("OpenCV kNN", _neighbors, ("YAML", "XML", "JSON"), f"100k rows of tall. {_QUALITY}"),
    _benchmark("OpenCV SVM", _machine, ("YAML", "XML"), f"RBF, 4k of Fashion-MNIST. {_QUALITY}"),
]
