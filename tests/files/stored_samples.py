"""Small objects of every public kind, and what they answer.

Run it to store a new format version's samples: `python -m tests.files.stored_samples VERSION`.
"""

import pickle
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

import gpuml
import gpuml.opencv as ml
from gpuml.cli import main
from gpuml.datasets import make_depth_figures
from tests.opencv.support import KINDS, blobs, trained
from tests.support.catalogue import NAMES, TELLING_METHODS, answers, make, problem

FOLDER = Path(__file__).parent / "versions"
NO_MODEL_FILE = ("unfitted", "pipeline", "TrainData", "opencv")


def raw_table():
    X, y = problem("SVC", n_rows=60)
    table = pd.DataFrame(X).add_prefix("x").assign(kind=np.array(list("abcd"))[np.arange(60) % 4])
    return table.mask(np.eye(60, 5, dtype=bool)), np.array(["one", "two", "three"])[y]


def depth_frames():
    return make_depth_figures(2, height=48, width=64, random_state=0)[:2]


def made():
    for name in NAMES:
        yield name, make(name).fit(*problem(name, n_rows=40))
    X, y = problem("SVC", n_rows=40)
    X[0, 0] = 99999999
    for name in ("GaussianMixture", "KMeans", "LogisticRegression", "MLPClassifier"):
        yield f"outlier-{name}", make(name).fit(X, y)
    yield "unfitted", gpuml.RandomForestClassifier(7, max_depth=3)
    yield "pipeline", make_pipeline(make("KMeans"), make("SVC")).fit(*problem("SVC", n_rows=40))
    table, labels = raw_table()
    yield "table-surrogates", gpuml.DecisionTreeClassifier(use_surrogates=True).fit(table, labels)
    yield "table-boost", gpuml.BoostClassifier(n_estimators=4, max_depth=3).fit(table, labels)
    yield "table-oob", gpuml.RandomForestClassifier(20, oob_score=True).fit(table, labels)
    with tempfile.TemporaryDirectory() as folder:
        source, model = Path(folder, "table.csv"), Path(folder, "model.gpuml")
        table.assign(label=labels).to_csv(source, index=False)
        for kind in ("logistic", "mlp", "knn", "bayes", "svm", "forest"):
            main(["train", str(source), "--model", kind, "-o", str(model)])
            yield f"table-{kind}", gpuml.load(model)
            model.unlink()
    yield "TrainData", gpuml.TrainData(*problem("SVC", n_rows=40))
    yield "DepthForest", gpuml.DepthForest(1, 4, n_offsets=20, n_thresholds=4).fit(*depth_frames())
    yield (
        "CompressedImage",
        gpuml.compress_image(np.outer(range(12), range(16)).astype("u1"), rank=2),
    )
    for kind in KINDS:
        yield f"opencv-{kind}", trained(ml, kind, n_rows=40)
    X, y = blobs(2, 40)
    updated = trained(ml, "KNearest", n_rows=20)
    updated.train(ml.TrainData_create(X, ml.ROW_SAMPLE, y), ml.StatModel_UPDATE_MODEL)
    yield "opencv-updated", updated
    yield "opencv-TrainData", ml.TrainData_create(X, ml.ROW_SAMPLE, y)
    yield "opencv-ParamGrid", ml.ParamGrid_create(0.5, 8, 2)


def answer_of(name, item):
    match name.split("-"):
        case ["unfitted"]:
            return [item.get_params()["n_estimators"], item.get_params()["max_depth"]]
        case ["table", _]:
            # Version 1's prepared models had no decision_function.
            is_prepared = hasattr(item, "estimator_")
            methods = ("predict_proba", "predict") if is_prepared else TELLING_METHODS
            return answers(item, raw_table()[0], methods)
        case ["TrainData"]:
            return np.column_stack([item.X, item.y])
        case ["DepthForest"]:
            return item.predict(depth_frames()[0][0])
        case ["CompressedImage"]:
            return item.reconstruct()
        case ["opencv", "TrainData"]:
            return np.column_stack([item.getSamples(), item.getResponses()])
        case ["opencv", "ParamGrid"]:
            return [item.minVal, item.maxVal, item.logStep]
        case ["opencv", _]:
            return item.predict(blobs(2, 20, seed=1)[0])[1]
    return answers(item, problem(name, seed=1, n_rows=20)[0])


def store(version):
    """Each pickle and model file lies beside the answers that the version which made it gave."""
    with zipfile.ZipFile(FOLDER / f"{version}-samples.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, item in made():
            archive.writestr(f"{name}.pickle", pickle.dumps(item))
            if not name.startswith(NO_MODEL_FILE):
                with tempfile.TemporaryDirectory() as folder:
                    gpuml.save(item, Path(folder, "model"))
                    archive.writestr(f"{name}.gpuml", Path(folder, "model").read_bytes())
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, answer_of(name, item))


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"), gpuml.use_device("cpu"):
        store(int(sys.argv[1]))
