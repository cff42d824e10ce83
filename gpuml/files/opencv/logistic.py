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
# OpenCV compares the classes' sigmoids in float32, where all scores past 17 are equal. Multinomial
# scores get that far in several classes at once, so they are written divided by this number.
_DIVISOR, _DIVISOR_KEY = 512.0, "gpuml_multinomial_divisor"


def read(fields: Fields) -> tuple[Any, Settings]:
    classes, thetas = fields.labels("o_labels"), fields.matrix("learnt_thetas")
    codes = fields.wholes("n_labels", len(classes))
    if (np.sort(codes) != np.arange(len(codes))).any():
        fields.refuse("n_labels", "do not number the classes from 0")
    if thetas.size == 0:
        fields.refuse("learnt_thetas", "are empty, so it was not trained")
    thetas = thetas * (fields.whole(_DIVISOR_KEY, 1) if _DIVISOR_KEY in fields else 1)
    kind, n = "multinomial" if _DIVISOR_KEY in fields else "ovr", thetas.shape[1] - 1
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
    ), fields.settings(_SETTINGS)


def write(model: Any, settings: Settings) -> dict[str, Any]:
    thetas, count = np.column_stack([model.intercept_, model.coef_]), len(model.classes_)
    is_multinomial = count > 2 and model.multi_class_ == "multinomial"
    return {
        "classifier": "Logistic Regression Classifier",
        **setting_nodes(_SETTINGS, settings),
        **({_DIVISOR_KEY: _DIVISOR} if is_multinomial else {}),
        "learnt_thetas": as_float32(thetas / _DIVISOR if is_multinomial else thetas, "weights"),
        "n_labels": np.arange(count, dtype=np.int32)[:, None],
        "o_labels": class_labels(model.classes_)[:, None],
    }
