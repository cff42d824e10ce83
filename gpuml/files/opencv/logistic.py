"""LogisticRegression, which in OpenCV is always one class against the rest."""

from typing import Any

import numpy as np

from gpuml.files.opencv.fields import Fields, Setting, setting_nodes
from gpuml.files.opencv.fitting import as_float32, class_labels, fitted
from gpuml.files.opencv.stored import Settings
from gpuml.models.margins.logistic import LogisticRegression

_SETTINGS = {
    "alpha": Setting("LearningRate", 0.001),
    "iterations": Setting("Iterations", 1000),
    "norm": Setting("Regularization", 1),
    "train_method": Setting("TrainMethod", 0),
    "mini_batch_size": Setting("MiniBatchSize", 1),
}
# OpenCV compares the classes' sigmoids in float32, where all scores past 17 are equal. A converged
# model gets that far in several classes at once, so its scores are written divided by this number.
_DIVISOR = 512.0
_DIVISOR_KEYS = {kind: f"gpuml_{kind}_divisor" for kind in ("multinomial", "ovr")}


def read(fields: Fields) -> tuple[Any, Settings]:
    thetas, classes = fields.learnt("learnt_thetas"), fields.labels("o_labels")
    codes = fields.wholes("n_labels", len(classes))
    if (np.sort(codes) != np.arange(len(codes))).any():
        fields.refuse("n_labels", "do not number the classes from 0")
    kind = "multinomial" if _DIVISOR_KEYS["multinomial"] in fields else "ovr"
    settings, n = fields.settings(_SETTINGS), thetas.shape[1] - 1
    if _DIVISOR_KEYS[kind] in fields:
        thetas, settings["IsDivided"] = thetas * fields.whole(_DIVISOR_KEYS[kind], 1), True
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
    is_divided = count > 2 and (model.multi_class_ == "multinomial" or settings.get("IsDivided"))
    return {
        "classifier": "Logistic Regression Classifier",
        **setting_nodes(_SETTINGS, settings),
        **({_DIVISOR_KEYS[model.multi_class_]: _DIVISOR} if is_divided else {}),
        "learnt_thetas": as_float32(thetas / _DIVISOR if is_divided else thetas, "weights"),
        "n_labels": np.arange(count, dtype=np.int32)[:, None],
        "o_labels": class_labels(model.classes_)[:, None],
    }
