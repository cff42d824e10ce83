"""ANN_MLP.

OpenCV applies one activation to all layers, the last included. So a linear output is written into a
region where that activation is linear, and the output scaling undoes the move. Keys that OpenCV
skips let gpuml restore the network as it was.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from gpuml.files.opencv.fields import Fields, Setting, criteria_nodes, setting_nodes
from gpuml.files.opencv.fitting import FLT_EPSILON, fitted, refuse
from gpuml.files.opencv.kinds import Settings
from gpuml.models._dense.forward import refuse_too_many_weights
from gpuml.models.neural_network.activations import DEFAULT_ALPHA_AND_BETA
from gpuml.models.neural_network.regressor import MLPRegressor
from gpuml.runtime.backend import HostArray

# Each activation's name in gpuml, and the ranges of targets in training and in further training.
ACTIVATIONS = {
    "IDENTITY": ("identity", (0.0, 0.0, 0.0, 0.0)),
    "SIGMOID_SYM": ("symmetric_sigmoid", (-0.95, 0.95, -0.98, 0.98)),
    "GAUSSIAN": ("gaussian", (0.05, 1.0, 0.02, 1.0)),
    "RELU": ("relu", (0.0, 0.0, 0.0, 0.0)),
    "LEAKYRELU": ("leaky_relu", (0.0, 0.0, 0.0, 0.0)),
}
METHODS = {
    "BACKPROP": {
        "dw_scale": Setting("BackpropWeightScale", 0.1),
        "moment_scale": Setting("BackpropMomentumScale", 0.1),
    },
    "RPROP": {
        "dw0": Setting("RpropDW0", 0.1),
        "dw_plus": Setting("RpropDWPlus", 1.2),
        "dw_minus": Setting("RpropDWMinus", 0.5),
        "dw_min": Setting("RpropDWMin", FLT_EPSILON),
        "dw_max": Setting("RpropDWMax", 50.0),
    },
    "ANNEAL": {
        "initialT": Setting("AnnealInitialT", 10.0),
        "finalT": Setting("AnnealFinalT", 0.1),
        "coolingRatio": Setting("AnnealCoolingRatio", 0.95),
        "itePerStep": Setting("AnnealItePerStep", 10),
    },
}
METHOD = {"train_method": Setting("TrainMethod", 1, list(METHODS))}
_LINEAR_KEY, _CLASSES_KEY = "gpuml_linear_output", "gpuml_class_outputs"
CLASS_OUTPUTS = ("softmax", "logistic", "squared_error")
"""The values of the setting ClassOutputs, which marks a classifier's network."""
# Either leaves an error below that of the float32 in which OpenCV answers.
_RELU_SHIFT, _LINEAR_WIDTH = 2.0**28, 2.0**-16

Activation = tuple[str, float, float]


def read(fields: Fields) -> tuple[Any, Settings]:
    sizes = fields.integers("layer_sizes", least=1).tolist()
    if len(sizes) < 2:
        fields.refuse("layer_sizes", "name fewer than two layers")
    refuse_too_many_weights(sizes)
    index = fields.word("activation_function", list(ACTIVATIONS))
    name, _ = list(ACTIVATIONS.values())[index]
    given = [fields.real(f"f_param{n}", 0.0) for n in (1, 2)]
    alpha, beta = (
        usual if abs(value) < FLT_EPSILON or name in ("identity", "relu") else value
        for value, usual in zip(given, DEFAULT_ALPHA_AND_BETA[name], strict=True)
    )
    entries = fields.entries("weights", len(sizes) - 1)
    layers = [
        own.reals(key, (n_in + 1) * n_out).reshape(n_in + 1, n_out)
        for (own, key), (n_in, n_out) in zip(entries, pairwise(sizes), strict=True)
    ]
    input_gains, input_shifts = fields.reals("input_scale", 2 * sizes[0]).reshape(-1, 2).T
    scales, centres = fields.reals("output_scale", 2 * sizes[-1]).reshape(-1, 2).T.copy()
    if (input_gains <= 0).any() or (scales <= 0).any():
        raise ValueError("its scales are not all above zero, so it was not trained properly")
    if is_linear := _LINEAR_KEY in fields:
        gain, shift, slope, level = fields.reals(_LINEAR_KEY, 4)
        layers[-1] = np.vstack([layers[-1][:-1], layers[-1][-1] - shift]) / gain
        scales, centres = scales * gain * slope, centres + scales * level

    training = fields.child("training_params", is_optional=True)
    settings = training.child("term_criteria", is_optional=True).criteria(1000, 0.01)
    for table in (METHOD, *METHODS.values()):
        settings |= training.settings(table)
    settings |= {"LayerSizes": np.array(sizes, np.int32), "ActivationFunction": (index, *given)}
    if _CLASSES_KEY in fields:
        settings["ClassOutputs"] = CLASS_OUTPUTS[fields.word(_CLASSES_KEY, CLASS_OUTPUTS)]
    scalings = (-input_shifts / input_gains, 1 / input_gains), (centres, scales)
    return network_of(layers, (name, alpha, beta), *scalings, is_linear=is_linear), settings


def network_of(
    layers: list[HostArray],
    activation: Activation,
    input_scaling: tuple[HostArray, HostArray],
    target_scaling: tuple[HostArray, HostArray],
    *,
    is_linear: bool,
) -> MLPRegressor:
    """A fitted network in float64. A scaling is centres and scales."""
    (name, alpha, beta), hidden = activation, tuple(layer.shape[1] for layer in layers[:-1])
    options: dict[str, Any] = {"activation_alpha": alpha, "activation_beta": beta}
    return fitted(
        MLPRegressor(hidden, name, activate_output=not is_linear, solver="rprop", **options),
        len(layers[0]) - 1,
        "float64",
        **layer_attributes(layers),
        activation_=activation,
        out_activation_="identity" if is_linear else name,
        loss_function_="squared_error",
        input_centres_=input_scaling[0],
        input_scales_=input_scaling[1],
        target_centres_=target_scaling[0],
        target_scales_=target_scaling[1],
        loss_curve_=[np.inf],
        validation_scores_=None,
        n_iter_=0,
        t_=0,
    )


def layers_of(model: Any) -> list[HostArray]:
    """Each layer's (inputs + 1, outputs) matrix, with the biases last."""
    pairs = zip(model.coefs_, model.intercepts_, strict=True)
    return [np.vstack(pair, dtype=float) for pair in pairs]


def layer_attributes(layers: list[HostArray]) -> dict[str, Any]:
    return {
        "coefs_": [layer[:-1].copy() for layer in layers],
        "intercepts_": [layer[-1].copy() for layer in layers],
        "solver_state_": ("", 0, np.zeros((2, sum(layer.size for layer in layers)))),
    }


def write(model: Any, settings: Settings) -> dict[str, Any]:
    layers, is_linear = layers_of(model), model.out_activation_ == "identity"
    scales, centres = model.target_scales_.astype(float), model.target_centres_.astype(float)
    activation, offset = _as_opencv(*model.activation_)
    for layer in layers[1:]:
        layer[-1] += offset * layer[:-1].sum(axis=0)
    for at in range(len(layers) - 1):  # OpenCV wants two units in a hidden layer.
        if layers[at].shape[1] == 1:
            layers[at] = np.pad(layers[at], ((0, 0), (0, 1)))
            layers[at + 1] = np.insert(layers[at + 1], 1, 0, axis=0)
    extras: dict[str, Any] = {}
    if not is_linear:
        centres = centres + offset * scales
    elif len(layers) == 1:
        activation = "identity", 1.0, 1.0
    elif activation[0] != "identity":
        extras[_LINEAR_KEY] = gain, shift, slope, level = _linear_region(activation, layers[-1])
        layers[-1] *= gain
        layers[-1][-1] += shift
        scales = scales / (gain * slope)
        centres = centres - scales * level
    if "ClassOutputs" in settings:
        extras[_CLASSES_KEY] = settings["ClassOutputs"]

    word, ranges = next((w, own[1]) for w, own in ACTIVATIONS.items() if own[0] == activation[0])
    training = setting_nodes(METHOD, settings)
    training |= setting_nodes(METHODS[training["train_method"]], settings)
    training["term_criteria"] = criteria_nodes(settings, model.max_iter, 0.01)
    return {
        "layer_sizes": [model.n_features_in_, *(layer.shape[1] for layer in layers)],
        "activation_function": word,
        "f_param1": float(activation[1]),
        "f_param2": float(activation[2]),
        **dict(zip(("min_val", "max_val", "min_val1", "max_val1"), ranges, strict=True)),
        "training_params": training,
        **extras,
        "input_scale": _inverse(model.input_scales_.astype(float), model.input_centres_),
        "output_scale": np.column_stack([scales, centres]).ravel(),
        "inv_output_scale": _inverse(scales, centres),
        "weights": [layer.ravel() for layer in layers],
    }


def _inverse(scales: HostArray, centres: HostArray) -> HostArray:
    return np.column_stack([1 / scales, -centres / scales]).ravel()


def _as_opencv(name: str, alpha: float, beta: float) -> tuple[Activation, float]:
    """One of OpenCV's activations, and the constant by which gpuml's lies above it."""
    if name in ("tanh", "logistic"):
        sigmoid = "symmetric_sigmoid"
        return ((sigmoid, 2.0, 1.0), 0.0) if name == "tanh" else ((sigmoid, 1.0, 0.5), 0.5)
    if name in ("identity", "relu") or (name == "leaky_relu" and alpha == 0):
        return (name.removeprefix("leaky_"), 1.0, 0.0), 0.0
    if min(alpha, beta) < FLT_EPSILON:  # OpenCV would put its defaults in their place.
        refuse(f"a {name} activation with a parameter so near 0", "Train with a larger one")
    return (name, alpha, beta), 0.0


def _linear_region(activation: Activation, layer: HostArray) -> list[float]:
    """A gain and a shift such that f(gain z + shift) is level + slope gain z, with those two."""
    name, alpha, beta = activation
    if name in ("relu", "leaky_relu"):
        return [1.0, _RELU_SHIFT, 1.0, _RELU_SHIFT]
    largest = alpha * float((beta * np.abs(layer[:-1]).sum(axis=0) + np.abs(layer[-1])).max())
    gain = _LINEAR_WIDTH / 2.0 ** math.frexp(largest)[1]
    if name == "symmetric_sigmoid":
        return [gain, 0.0, alpha * beta / 2, 0.0]
    level = beta * math.exp(-0.5)  # at the Gaussian's rising point of inflection
    return [gain, -1 / (alpha * math.sqrt(2)), alpha * math.sqrt(2) * level, level]
