"""LogisticRegression, which in OpenCV is always one class against the rest."""

from typing import Any

import numpy as np

from gpuml.files.opencv.fields import Fields, Setting, setting_nodes
from gpuml.files.opencv.fitting import as_float32, class_labels, fitted
from gpuml.files.opencv.kinds import Settings
from gpuml.models.linear_model.logistic import LogisticRegression

SETTINGS = {
    "alpha": Setting("LearningRate", 0.001),
    "iterations": Setting("Iterations", 1000),
    "norm": Setting("Regularization", 1),
    "train_method": Setting("TrainMethod", 0),
    "mini_batch_size": Setting("MiniBatchSize", 1),
}
# OpenCV compares the classes' sigmoids in float32, where all scores past 17 are equal. A converged
# model gets that far in several classes at once, so its scores are written divided by this number.
USUAL_DIVISOR = 512.0
_DIVISOR_KEYS = {kind: f"gpuml_{kind}_divisor" for kind in ("multinomial", "ovr")}


def read(fields: Fields) -> tuple[Any, Settings]:
    thetas, classes = fields.trained_matrix("learnt_thetas"), fields.labels("o_labels")
    codes = fields.integers("n_labels", len(classes))
    if (np.sort(codes) != np.arange(len(codes))).any():
        fields.refuse("n_labels", "do not number the classes from 0")
    kind = "multinomial" if _DIVISOR_KEYS["multinomial"] in fields else "ovr"
    settings, n = fields.settings(SETTINGS), thetas.shape[1] - 1
    if _DIVISOR_KEYS[kind] in fields:
        settings["Divisor"] = divisor = fields.real(_DIVISOR_KEYS[kind])
        if divisor <= 0:
            fields.refuse(_DIVISOR_KEYS[kind], "is not above 0")
        thetas = thetas * divisor
    return fitted(
        LogisticRegression(multi_class=kind),
        n,
        "float32",
        classes_=classes[np.argsort(codes)],
        coef_=thetas[:, 1:].copy(),
        intercept_=thetas[:, 0].copy(),
        n_iter_=np.zeros(1, np.int32),
        multi_class_=kind,
        input_centres_=np.zeros(n, np.float32),
    ), settings


def write(model: Any, settings: Settings) -> dict[str, Any]:
    thetas, count = np.column_stack([model.intercept_, model.coef_]), len(model.classes_)
    is_softmax = count > 2 and model.multi_class_ == "multinomial"
    divisor = settings.get("Divisor", USUAL_DIVISOR if is_softmax else 1)
    return {
        "classifier": "Logistic Regression Classifier",
        **setting_nodes(SETTINGS, settings),
        **({_DIVISOR_KEYS[model.multi_class_]: divisor} if divisor != 1 else {}),
        "learnt_thetas": as_float32(thetas / np.float64(divisor), "weights"),
        "n_labels": np.arange(count, dtype=np.int32)[:, None],
        "o_labels": class_labels(model.classes_)[:, None],
    }
