"""SVMSGD, whose file has no classes: OpenCV answers -1 or 1."""

from typing import Any

import numpy as np

from gpuml.files.opencv.fields import Fields, Setting, criteria_nodes, setting_nodes
from gpuml.files.opencv.fitting import as_float32, fitted, refuse
from gpuml.files.opencv.kinds import Settings
from gpuml.models.linear_model.svm_sgd import SVMSGDClassifier

SETTINGS = {
    "svmsgdType": Setting("SvmsgdType", 1, ("SGD", "ASGD")),
    "marginType": Setting("MarginType", 0, ("SOFT_MARGIN", "HARD_MARGIN")),
    "marginRegularization": Setting("MarginRegularization", 1e-5),
    "initialStepSize": Setting("InitialStepSize", 0.05),
    "stepDecreasingPower": Setting("StepDecreasingPower", 0.75),
}
_PARAMETERS = {
    "MarginRegularization": "alpha",
    "InitialStepSize": "eta0",
    "StepDecreasingPower": "power_t",
}


def estimator_for(settings: Settings, **options: Any) -> SVMSGDClassifier:
    return SVMSGDClassifier(
        average=bool(settings.get("SvmsgdType", 1)),
        margin="hard" if settings.get("MarginType") else "soft",
        **{own: settings[name] for name, own in _PARAMETERS.items() if name in settings},
        **options,
    )


def read(fields: Fields) -> tuple[Any, Settings]:
    settings = fields.settings(SETTINGS) | fields.child("term_criteria").criteria()
    weights = fields.matrix("weights").reshape(1, -1)
    return fitted(
        estimator_for(settings),
        weights.size,
        "float32",
        classes_=np.array([-1, 1], np.int32),
        coef_=weights,
        intercept_=fields.reals("shift", 1, np.float32).astype(float),
        n_iter_=0,
    ), settings


def write(model: Any, settings: Settings) -> dict[str, Any]:
    if model.classes_.tolist() != [-1, 1]:
        refuse(
            f"an SVMSGD for the classes {model.classes_.tolist()}", "Train on the classes -1 and 1"
        )
    own = {name: getattr(model, parameter) for name, parameter in _PARAMETERS.items()}
    own |= {"SvmsgdType": model.average, "MarginType": model.margin == "hard"}
    return {
        **setting_nodes(SETTINGS, own | settings),
        "term_criteria": criteria_nodes(settings, model.max_iter, model.tol),
        "shift": float(as_float32(model.intercept_, "a shift")[0]),
        "weights": as_float32(model.coef_, "weights"),
    }
