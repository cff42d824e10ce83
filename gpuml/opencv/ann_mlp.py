"""`ANN_MLP`."""

from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from gpuml.files.opencv.fitting import FLT_EPSILON
from gpuml.files.opencv.networks import ACTIVATIONS, METHOD, METHODS, layers_of, network_of
from gpuml.models._base import params
from gpuml.models._dense.forward import refuse_too_many_weights
from gpuml.models.neural_network.activations import DEFAULT_ALPHA_AND_BETA, TARGET_RANGES
from gpuml.opencv import constants as ml
from gpuml.opencv.arrays import as_labels, as_mat
from gpuml.opencv.seeds import fixed_draws
from gpuml.opencv.settings import Setting, as_in_files, criteria, limits_of
from gpuml.opencv.stat_model import StatModel, configured, fit_within_budget
from gpuml.opencv.train_data import TrainData
from gpuml.runtime.backend import HostArray

_MAX_EPOCHS = 1000


class ANN_MLP(StatModel):
    """A multilayer perceptron with squared error, as `cv2.ml.ANN_MLP`.

    Call `setLayerSizes` first. Inputs are standardised and targets mapped into the
    activation's range, unless `train` gets ANN_MLP_NO_INPUT_SCALE or
    ANN_MLP_NO_OUTPUT_SCALE. ANN_MLP_UPDATE_WEIGHTS goes on from the present weights,
    scaling and activation. `predict` gives the outputs as (n_samples, n_outputs), and for
    one sample also the index of the largest.

    Notes
    -----
    Unlike in cv2, the setters may come in any order, sample weights reach their samples,
    and `calcError` scores the outputs. With scaled targets, IDENTITY, RELU and LEAKYRELU
    have a linear output layer.

    $settings

    Examples
    --------
    >>> import numpy as np
    >>> import gpuml.opencv as ml
    >>> X = np.float32([[0], [1], [2], [3], [10], [11], [12], [13]])
    >>> model = ml.ANN_MLP_create()
    >>> model.setLayerSizes([1, 4, 1])
    >>> model.train(X, ml.ROW_SAMPLE, np.float32(X > 5))
    True
    >>> (model.predict(np.float32([[1], [12]]))[1] > 0.5).ravel().tolist()
    [False, True]
    """

    _NAME = "ann_mlp"
    _DTYPES = (np.float32, np.float64)
    _SETTINGS: ClassVar[dict[str, Setting]] = {
        **as_in_files(METHOD, *METHODS.values()),
        "TermCriteria": criteria(_MAX_EPOCHS, 0.01),
    }

    def __init__(self) -> None:
        super().__init__()
        self._settings |= {"LayerSizes": None, "ActivationFunction": (1, 0.0, 0.0)}

    def isClassifier(self) -> bool:
        return False

    def getVarCount(self) -> int:
        return next(iter(self._sizes()), 0)

    def getLayerSizes(self) -> Any:
        """Return the units of each layer as an int32 column, or None if they are not set."""
        return np.array(self._sizes(), np.int32)[:, None] if self._sizes() else None

    def setLayerSizes(self, _layer_sizes: Any) -> None:
        """Set the layers, and forget any trained model.

        Parameters
        ----------
        _layer_sizes : array-like of int
            The units of each layer, from the inputs to the outputs.
        """
        sizes = as_labels(as_mat(_layer_sizes, "LayerSizes").ravel(), "LayerSizes")
        if len(sizes) < 2 or sizes.min() < 1:
            raise ValueError("LayerSizes needs two or more layers, each of at least one unit.")
        refuse_too_many_weights(sizes.tolist())
        self._settings["LayerSizes"] = sizes.copy()
        self.clear()

    def setActivationFunction(self, type: int, param1: float = 0, param2: float = 0) -> None:
        """Set the activation of all layers, the last included. The default is SIGMOID_SYM.

        Parameters
        ----------
        type : int
            ANN_MLP_IDENTITY, ANN_MLP_SIGMOID_SYM for ``b tanh(a z / 2)``, ANN_MLP_GAUSSIAN for
            ``b exp(-(a z)**2)``, ANN_MLP_RELU, or ANN_MLP_LEAKYRELU with the slope ``a`` below
            zero.
        param1, param2 : float, default=0
            ``a`` and ``b``. 0 selects 2/3 and 1.7159 for the sigmoid, 1 and 1 for the Gaussian,
            and 0.01 for the slope.
        """
        self._settings["ActivationFunction"] = (
            params.whole_number("type", type, 0, len(ACTIVATIONS) - 1),
            params.real_number("param1", param1, 0),
            params.real_number("param2", param2, 0),
        )

    def setTrainMethod(self, method: int, param1: float = 0, param2: float = 0) -> None:
        """Set the solver. As in OpenCV, this also resets its first two settings.

        Parameters
        ----------
        method : {ANN_MLP_BACKPROP, ANN_MLP_RPROP, ANN_MLP_ANNEAL}
            The solver.
        param1 : float, default=0
            BackpropWeightScale, for which 0 means 0.1; or RpropDW0, for which 0 means 1.
        param2 : float, default=0
            BackpropMomentumScale or RpropDWMin.
        """
        self._set("TrainMethod", method)
        if method == ml.ANN_MLP_RPROP:
            self._set("RpropDW0", param1 if param1 >= FLT_EPSILON else 1)
            self._set("RpropDWMin", max(param2, 0))
        elif method == ml.ANN_MLP_BACKPROP:
            self._set("BackpropWeightScale", min(max(param1 if param1 > 0 else 0.1, 1e-3), 1))
            self._set("BackpropMomentumScale", min(param2 if param2 >= 0 else 0.1, 1))

    def getWeights(self, layerIdx: int) -> HostArray:
        """Return one layer's weights, or a scaling, as float64.

        Parameters
        ----------
        layerIdx : int
            Of L layers, 1 to L - 1 give (inputs + 1, outputs) matrices with the biases last. 0
            gives the input scaling, L the output scaling and L + 1 its inverse, each as a row
            with a factor and a shift for every unit.
        """
        model = self._trained()
        index = params.whole_number("layerIdx", layerIdx, 0, model.n_layers_ + 1)
        if 0 < index < model.n_layers_:
            return layers_of(model)[index - 1]
        scales, centres = model.target_scales_, model.target_centres_
        if index == 0:
            scales, centres = model.input_scales_, model.input_centres_
        pairs = (scales, centres) if index == model.n_layers_ else (1 / scales, -centres / scales)
        return np.column_stack(pairs).reshape(1, -1)

    def _sizes(self) -> list[int]:
        sizes = self._settings["LayerSizes"]
        return [] if sizes is None else np.ravel(sizes).tolist()

    def _fit(self, data: TrainData, flags: int) -> Any:
        rows, targets = data._train_rows().astype(np.float64), data._part(data._responses)
        sizes = self._sizes()
        if not sizes:
            raise ValueError("Call setLayerSizes before training.")
        if (sizes[0], sizes[-1]) != (rows.shape[1], targets.shape[1]):
            raise ValueError(
                f"The layers {sizes} do not fit samples of {rows.shape[1]} values with "
                f"{targets.shape[1]} responses."
            )
        model, weights, options = self.estimator, data._train_weights(), self._solver(len(rows))
        if model is None or not flags & ml.ANN_MLP_UPDATE_WEIGHTS:
            model = self._untrained(rows, targets, flags)
        # OpenCV keeps the scaling that it began with, and clips no outliers.
        resumed = {"warm_start": True, "scale_inputs": False}
        usual = {name: getattr(model, name) for name in resumed}
        configured(model, **options, **resumed, alpha=0, random_state=0)
        try:
            fit_within_budget(model, rows, targets, weights)
        finally:
            configured(model, **usual)
        # A loop over single samples would otherwise lengthen it without end.
        return configured(model, loss_curve_=model.loss_curve_[-model.n_iter_ :])

    def _untrained(self, rows: HostArray, targets: HostArray, flags: int) -> Any:
        """A network with OpenCV's initial weights and its scaling, which ignores sample weights."""
        kind, *given = self._settings["ActivationFunction"]
        name, _ = list(ACTIVATIONS.values())[kind]
        scales_inputs = not flags & ml.ANN_MLP_NO_INPUT_SCALE
        scales_targets = not flags & ml.ANN_MLP_NO_OUTPUT_SCALE
        usual = DEFAULT_ALPHA_AND_BETA[name]
        model = network_of(
            _initial_layers(self._sizes()),
            (name, given[0] or usual[0], given[1] or usual[1]),
            _scaling(rows if scales_inputs else np.zeros_like(rows[:1])),
            _scaling(targets, TARGET_RANGES.get(name))
            if scales_targets
            else _scaling(np.zeros_like(targets[:1])),
            # OpenCV cannot scale the targets of unbounded units, and rectified outputs tend to die.
            is_linear=scales_targets and name not in TARGET_RANGES,
        )
        return configured(model, scale_inputs=scales_inputs, scale_targets=scales_targets)

    def _solver(self, n_rows: int) -> dict[str, Any]:
        settings = self._settings
        n_epochs, epsilon = limits_of(settings["TermCriteria"], _MAX_EPOCHS, FLT_EPSILON)
        method = settings["TrainMethod"]
        # The estimator's loss is half the squared error.
        stopping = {"max_iter": n_epochs, "tol": epsilon / 2, "n_iter_no_change": 0}
        if method == ml.ANN_MLP_RPROP:
            return stopping | {
                "solver": "rprop",
                "rprop_step_init": settings["RpropDW0"],
                "rprop_growth": settings["RpropDWPlus"],
                "rprop_shrinkage": settings["RpropDWMinus"],
                "rprop_step_min": settings["RpropDWMin"],
                "rprop_step_max": settings["RpropDWMax"],
            }
        if method == ml.ANN_MLP_BACKPROP:
            return stopping | {
                "solver": "backprop",
                "learning_rate_init": settings["BackpropWeightScale"],
                "momentum": settings["BackpropMomentumScale"],
                # The loss of shuffled rows is noisy, and may stand still once by chance.
                "n_iter_no_change": 10 if n_rows > 1 else 0,
            }
        return {
            "solver": "anneal",
            "max_iter": 2**31,  # As in OpenCV, the temperature alone ends it.
            "initial_temperature": settings["AnnealInitialT"],
            "final_temperature": settings["AnnealFinalT"],
            "cooling_ratio": settings["AnnealCoolingRatio"],
            "moves_per_step": settings["AnnealItePerStep"],
        }

    def _predict(self, rows: HostArray, flags: int) -> tuple[float, HostArray]:
        outputs = self.estimator.predict(rows).astype(rows.dtype)
        results = outputs if outputs.ndim == 2 else outputs[:, None]
        return float(results.argmax()) if len(rows) == 1 else 0.0, results


def _scaling(values: HostArray, onto: Any = None) -> tuple[HostArray, HostArray]:
    """The centres and scales that standardise the columns, or map their ranges `onto` another."""
    if not np.isfinite(values).all():  # The fit names the place.
        values = np.zeros_like(values)
    values = values.astype(np.float64, copy=False)
    least, most = values.min(axis=0), values.max(axis=0)
    if onto is None:
        return values.mean(axis=0), np.where(most > least, values.std(axis=0), 1.0)
    scales = np.where(most > least, (most - least) / (onto[1] - onto[0]), 1.0)
    return (least + most - sum(onto) * scales) / 2, scales


def _initial_layers(sizes: list[int]) -> list[HostArray]:
    """OpenCV's Nguyen-Widrow weights: (inputs + 1, outputs) matrices with the biases last."""
    ends = np.cumsum([2 * (n_in + 1) * n_out for n_in, n_out in pairwise(sizes)])
    draws, layers = np.split(fixed_draws(int(ends[-1])).astype(float), ends), []
    for index, (n_in, n_out) in enumerate(pairwise(sizes)):
        high, low = draws[index].reshape(n_out, -1, 2).T
        layer = (high * 2**32 + low) * 2.0**-63 - 1
        if index < len(sizes) - 2:
            bias_range = 0.7 * n_in ** (1 / (n_out - 1)) if n_out > 2 else 1
            layer /= np.abs(layer[:-1]).sum(axis=0)
            layer[-1] *= bias_range * (2 * np.arange(n_out) / n_out - 1)
        layers.append(layer)
    return layers
