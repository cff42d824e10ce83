"""Between a `Stored` model, which answers as cv2 does, and the estimator of `save` and `load`.

They differ in who wins a tie, in a network's classes, and in a table's preparation.
"""

import copy
from typing import Any

import numpy as np

from gpuml.files.opencv import networks, precision
from gpuml.files.opencv.fitting import fitted, refuse
from gpuml.files.opencv.kinds import KINDS
from gpuml.files.opencv.stored import Stored
from gpuml.models.neural_network.classifier import MLPClassifier
from gpuml.models.neural_network.regressor import MLPRegressor
from gpuml.models.preprocessing.prepared import PreparedModel

_TILT = 2.0**-48


def stored_of(model: Any) -> Stored:
    """What to write so that OpenCV predicts what `model` does."""
    if isinstance(model, PreparedModel):
        model = _with_scaling_inside(model)
    names = {own.__name__ for own in type(model).__mro__ if own.__module__.startswith("gpuml.")}
    kind = next((name for name, own in KINDS.items() if names & set(own.estimators)), None)
    if not names:
        name = f"{type(model).__module__}.{type(model).__name__}"
        raise ValueError(f"save takes one of gpuml's models and then a path, not a {name}.")
    if kind is None:
        refuse(f"a {type(model).__name__}", "Train one of the models that cv2.ml has")
    if model.columns_.dates:
        refuse("columns of dates", "Turn them into numbers before training")
    if model.columns_.categories and kind not in ("DTrees", "RTrees", "Boost"):
        refuse("categories outside of trees", "Turn them into numbers before training")
    if isinstance(model, MLPClassifier):
        return _as_regressor(model)
    precision.check(kind, model)
    if kind == "LogisticRegression":
        return Stored(kind, model, {"Divisor": precision.logistic_divisor(model)})
    return Stored(kind, _with_ties_turned(kind, model, -2))  # Loading turns back only half.


def estimator_of(stored: Stored) -> Any:
    """The estimator that predicts what OpenCV does."""
    if "ClassOutputs" in stored.settings:
        return _as_classifier(stored.estimator, stored.settings["ClassOutputs"])
    return _with_ties_turned(stored.kind, stored.estimator, 1)


def _with_ties_turned(kind: str, model: Any, direction: int) -> Any:
    """A row on the boundary of two classes gets the second in OpenCV, and the first in gpuml.
    The intercept moves by less than OpenCV's rounding."""
    if kind not in ("SVM", "SVMSGD") or len(getattr(model, "classes_", ())) != 2:
        return model
    step = _TILT * np.abs(model.intercept_) + np.finfo(float).tiny
    if kind == "SVMSGD" and direction < 0:  # Its shift is a float32.
        step = np.spacing(np.abs(model.intercept_).astype(np.float32)) + np.finfo(np.float32).tiny
    return _changed(model, intercept_=model.intercept_ + direction * step)


def _changed(model: Any, **attributes: Any) -> Any:
    twin = copy.copy(model)  # without the device copies
    vars(twin).update(attributes)
    return twin


def _recast(model: Any, other_class: Any, dropped: tuple[str, ...], **attributes: Any) -> Any:
    """One kind of perceptron as the other."""
    shared = other_class().get_params().keys() & model.get_params().keys() - {"loss"}
    other = other_class(**{name: getattr(model, name) for name in shared})
    kept = {name: value for name, value in vars(model).items() if name.endswith("_")}
    kept = {name: value for name, value in kept.items() if name not in ("columns_", *dropped)}
    return fitted(other, model.n_features_in_, "float64", **kept | attributes)


def _as_regressor(model: Any) -> Stored:
    """A network with a score for each class, since OpenCV answers with the largest's index."""
    count = len(model.classes_)
    if model.is_multilabel_:
        refuse("several labels for a row", "Train an MLPRegressor on the columns of 0 and 1")
    if model.classes_.tolist() != list(range(count)):
        refuse("the names of a network's classes", "Train on the classes 0, 1, 2 and so on")
    layers, is_squared = networks.layers_of(model), model.loss_function_ == "squared_error"
    if model.n_outputs_ < count:  # The log-odds of the second class compete with 0.
        layers[-1] = np.pad(layers[-1], ((0, 0), (1, 0)))
    regressor = _recast(
        model,
        MLPRegressor,
        ("classes_", "is_multilabel_", "table_layout_"),
        **networks.layer_attributes(layers),
        loss_function_="squared_error",
        out_activation_=model.out_activation_ if is_squared else "identity",
        target_centres_=np.zeros(count),
        target_scales_=np.ones(count),
    )
    outputs = "squared_error" if is_squared else model.out_activation_
    return Stored("ANN_MLP", regressor, {"ClassOutputs": outputs})


def _as_classifier(model: Any, outputs: str) -> Any:
    layers, is_squared = networks.layers_of(model), outputs == "squared_error"
    if outputs == "logistic":
        layers[-1] = np.diff(layers[-1])
    if is_squared and model.out_activation_ != "identity" and model.target_centres_.any():
        for layer in layers[1:]:  # Only the logistic function is written with an offset.
            layer[-1] -= layer[:-1].sum(axis=0) / 2
        model = _changed(model, activation_=("logistic", 1.0, 1.0), out_activation_="logistic")
        model.activation = "logistic"
    return _recast(
        model,
        MLPClassifier,
        ("target_centres_", "target_scales_"),
        **networks.layer_attributes(layers),
        classes_=np.arange(model.n_outputs_, dtype=np.int32),
        is_multilabel_=False,
        loss="squared_error" if is_squared else "log_loss",
        loss_function_="squared_error" if is_squared else "log_loss",
        out_activation_=model.out_activation_ if is_squared else outputs,
    )


def _with_scaling_inside(prepared: Any) -> Any:
    """The inner model, made to take the table's own numbers."""
    model, centres, scales = prepared.estimator_, prepared.centres_, prepared.scales_
    name = type(model).__name__
    if prepared.columns_.categories or prepared.columns_.dates:
        refuse(f"the coding of categories and dates for a {name}", "Train trees on numbers")
    if isinstance(model, MLPClassifier | MLPRegressor):
        changes = {
            "input_centres_": centres + scales * model.input_centres_,
            "input_scales_": scales * model.input_scales_,
        }
        if isinstance(model, MLPRegressor):
            centre, scale = prepared.target_centre_, prepared.target_scale_
            changes["target_centres_"] = centre + scale * model.target_centres_
            changes["target_scales_"] = scale * model.target_scales_
    elif name == "LogisticRegression":
        weights = model.coef_ / scales
        intercepts = model.intercept_ - weights @ centres
        changes = {"coef_": weights, "intercept_": intercepts, "input_centres_": centres}
    elif name == "NormalBayesClassifier":
        changes = {
            "means_": centres + scales * model.means_,
            "scatters_": model.scatters_ * np.outer(scales, scales),
            "precisions_cholesky_": model.precisions_cholesky_ / scales[:, None],
        }
    else:
        refuse(f"the scaling in front of a {name}", "Scale the table and fit the estimator itself")
    return _changed(model, **changes)
