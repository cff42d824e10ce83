"""Between a `Stored` model, which answers as cv2 does, and the estimator of `save` and `load`.

They differ in who wins a tie, in a network's classes, in a table's preparation, and in attributes
that OpenCV has no use for.
"""

import copy
from typing import Any

import numpy as np
from sklearn.base import clone

from gpuml._warnings import warn
from gpuml.files.opencv import networks, precision
from gpuml.files.opencv.fitting import FLT_MAX, fitted, refuse
from gpuml.files.opencv.kinds import KINDS, Stored
from gpuml.models.neural_network.classifier import MLPClassifier
from gpuml.models.neural_network.regressor import MLPRegressor
from gpuml.models.preprocessing.prepared import PreparedModel
from gpuml.runtime.backend import HostArray

_TIE_BREAK = 2.0**-48
_OF_ESTIMATOR = "input_bounds_", "calibration_", "input_means_", "input_deviations_"
_OF_PREPARATION = "centres_", "scales_", "bounds_"
_VECTORS = "centres_", "scales_", "input_means_", "input_deviations_"


def stored_of(model: Any) -> Stored:
    """What to write so that OpenCV predicts what `model` does."""
    kept = {}
    if isinstance(model, PreparedModel):
        kept, model = _arrays(model, _OF_PREPARATION), _without_preparation(model)
    kept |= _arrays(model, _OF_ESTIMATOR)
    stored = _stored(model)
    if kept.keys() & {"bounds_", "input_bounds_"}:
        warn(
            "This model clips values far from those of training, such as fill values. OpenCV will "
            "not, so remove them from the rows that it gets."
        )
    stored.settings["Attributes"] = kept
    return stored


def _arrays(model: Any, names: tuple[str, ...]) -> dict[str, HostArray]:
    found = {name: getattr(model, name, None) for name in names}
    return {
        name: np.array(array, float, ndmin=2).clip(-FLT_MAX, FLT_MAX)
        for name, array in found.items()
        if array is not None
    }


def _stored(model: Any) -> Stored:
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
    return Stored(kind, _with_ties_reversed(kind, model, -2))  # Loading undoes only half.


def estimator_of(stored: Stored) -> Any:
    """The estimator that predicts what OpenCV does, with whatever else gpuml kept in the file."""
    model, kept = stored.estimator, stored.settings.get("Attributes", {})
    kept = {name: array[0] if name in _VECTORS else array for name, array in kept.items()}
    if "ClassOutputs" in stored.settings:
        model = _as_classifier(model, stored.settings["ClassOutputs"])
    model = _with_ties_reversed(stored.kind, model, 1)
    if own := {name: kept[name] for name in _OF_ESTIMATOR if name in kept}:
        (model := _changed(model, **own)).check_loaded()
    if "centres_" not in kept:
        return model
    centres, scales = kept["centres_"], kept["scales_"]
    return fitted(
        PreparedModel(clone(model)),
        model.n_features_in_,
        "float64",
        estimator_=_with_scaling_inside(model, -centres / scales, 1 / scales),
        centres_=centres,
        scales_=scales,
        bounds_=kept.get("bounds_"),
        indicated_={},
        target_centre_=0.0,
        target_scale_=1.0,
    )


def _with_ties_reversed(kind: str, model: Any, direction: int) -> Any:
    """A row on the boundary of two classes gets the second in OpenCV, and the first in gpuml.
    The intercept moves by less than OpenCV's rounding."""
    if kind not in ("SVM", "SVMSGD") or len(getattr(model, "classes_", ())) != 2:
        return model
    step = _TIE_BREAK * np.abs(model.intercept_) + np.finfo(float).tiny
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


def _without_preparation(prepared: Any) -> Any:
    """The inner model, made to take and to give the table's own numbers."""
    if prepared.columns_.categories or prepared.columns_.dates:
        name = type(prepared.estimator_).__name__
        refuse(f"the coding of categories and dates for a {name}", "Train trees on numbers")
    model = _with_scaling_inside(prepared.estimator_, prepared.centres_, prepared.scales_)
    if not isinstance(model, MLPRegressor):
        return model
    centre, scale = prepared.target_centre_, prepared.target_scale_
    centres, scales = centre + scale * model.target_centres_, scale * model.target_scales_
    return _changed(model, target_centres_=centres, target_scales_=scales)


def _with_scaling_inside(model: Any, centres: HostArray, scales: HostArray) -> Any:
    """The model that answers for x as this one does for (x - centres) / scales."""
    name = type(model).__name__
    if isinstance(model, MLPClassifier | MLPRegressor):
        changes = {
            "input_centres_": centres + scales * model.input_centres_,
            "input_scales_": scales * model.input_scales_,
        }
    elif name == "LogisticRegression":
        weights = model.coef_ / scales
        changes = {"coef_": weights, "intercept_": model.intercept_ - weights @ centres}
        changes["input_centres_"] = centres + scales * model.input_centres_
        if model.input_means_ is not None:
            changes["input_means_"] = centres + scales * model.input_means_
        if model.input_deviations_ is not None:
            changes["input_deviations_"] = scales * model.input_deviations_
    elif name == "NormalBayesClassifier":
        changes = {
            "means_": centres + scales * model.means_,
            "scatters_": model.scatters_ * np.outer(scales, scales),
            "precisions_cholesky_": model.precisions_cholesky_ / scales[:, None],
        }
    else:
        refuse(f"the scaling in front of a {name}", "Scale the table and fit the estimator itself")
    if getattr(model, "input_bounds_", None) is not None:
        changes["input_bounds_"] = centres + scales * model.input_bounds_
    return _changed(model, **changes)
