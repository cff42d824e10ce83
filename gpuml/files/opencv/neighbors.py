"""KNearest. OpenCV settles ties of distances and of votes as gpuml does."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuml.files.opencv.fields import INT_MAX, Fields, Setting, setting_nodes
from gpuml.files.opencv.fitting import as_float32, class_labels, fitted, refuse
from gpuml.files.opencv.kinds import Settings
from gpuml.models.neighbors.predictors import KNeighborsClassifier, KNeighborsRegressor
from gpuml.runtime import limits

# OpenCV tells the algorithm by the node's name, but cannot predict after loading a KD-tree.
_ALGORITHM = {"gpuml_algorithm_type": Setting("AlgorithmType", 1)}


def read(fields: Fields) -> tuple[Any, Settings]:
    rows, k = fields.trained_matrix("samples", np.float32), fields.integer("default_k", 1)
    responses, votes = fields.reals("responses", len(rows)), fields.integer("is_classifier") != 0
    targets = {"targets_": responses}
    if votes:
        classes, codes = np.unique(responses, return_inverse=True)
        limits.refuse_above(limits.MAX_CLASSES, len(classes), "classes")
        is_whole = ((classes == np.rint(classes)) & (np.abs(classes) <= INT_MAX)).all()
        classes = classes.astype(np.int32 if is_whole else np.float32)
        targets = {"classes_": classes, "targets_": codes.astype(np.int32)}
    model = (KNeighborsClassifier if votes else KNeighborsRegressor)(min(k, len(rows)))
    settings = {"DefaultK": k, "IsClassifier": votes, **fields.settings(_ALGORITHM)}
    return fitted(model, rows.shape[1], "float32", rows_=rows, **targets), settings


def write(model: Any, settings: Settings) -> dict[str, Any]:
    k, targets = int(settings.get("DefaultK", model.n_neighbors)), model.targets_
    if model.effective_metric_ != "euclidean":
        refuse(f"the {model.effective_metric_} metric", "Use metric='euclidean'")
    if k > 1 and model.weights not in ("uniform", None):
        refuse("neighbours weighted by distance", "Set weights='uniform'")
    if targets.size > len(targets):
        refuse("several targets", "Train a model for each")
    if is_classifier(model):
        classes = model.classes_
        targets = (classes if classes.dtype.kind == "f" else class_labels(classes))[targets]
    return {
        "is_classifier": int(settings.get("IsClassifier", is_classifier(model))),
        **setting_nodes(_ALGORITHM, settings),
        "default_k": min(k, INT_MAX),
        "samples": as_float32(model._dense_rows(), "rows"),
        "responses": as_float32(targets.astype(float), "targets").reshape(-1, 1),
    }
