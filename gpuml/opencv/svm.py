"""`SVM`."""

from itertools import product
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuml._warnings import warn
from gpuml.files.opencv.fitting import FLT_EPSILON
from gpuml.files.opencv.svm import KERNELS, PARAMETER_OF, TYPES
from gpuml.models._base import params
from gpuml.models.svm.base import class_pairs
from gpuml.models.svm.one_class import OneClassSVM
from gpuml.opencv import constants as ml
from gpuml.opencv.arrays import column, handed_out
from gpuml.opencv.param_grid import ParamGrid, folds_of, values_of
from gpuml.opencv.settings import Setting, array, criteria, limits_of, one_of, real
from gpuml.opencv.stat_model import StatModel, class_weights, fit_within_budget
from gpuml.opencv.train_data import TrainData
from gpuml.runtime.backend import HostArray

_TYPES = dict(enumerate(TYPES.values(), ml.SVM_C_SVC))
_KERNELS = dict(enumerate(KERNELS.values()))
_GRIDS = {
    "C": (0.1, 500, 5),
    "Gamma": (1e-5, 0.6, 15),
    "P": (0.01, 100, 7),
    "Nu": (0.01, 0.2, 3),
    "Coef0": (0.1, 300, 14),
    "Degree": (0.01, 4, 7),
}
_DEFAULT_TOLERANCE = 1e-3
_MIN_TOLERANCE = 1e-5  # Kernel values in float32 allow no finer.
_MIN_STEP_LIMIT = 10_000_000


class SVM(StatModel):
    """Support vector machines, as `cv2.ml.SVM`.

    `predict` gives a float32 column of labels or values; ONE_CLASS gives 1 for an inlier
    and 0 for an outlier. With STAT_MODEL_RAW_OUTPUT, ONE_CLASS and a model of two classes
    give the decision function, which is positive for the smaller label. Training resets the
    settings that it does not use.

    Notes
    -----
    Unlike cv2, which by default stops silently after 1,000 steps, it solves the problem to
    the tolerance, and warns if it cannot. The tolerance is at least 1e-5, or 0.001 if
    epsilon is not set or the count is below the number of samples.

    $settings

    Examples
    --------
    >>> import numpy as np
    >>> import gpuml.opencv as ml
    >>> X = np.float32([[0], [1], [2], [3], [10], [11], [12], [13]])
    >>> model = ml.SVM_create()
    >>> model.setKernel(ml.SVM_LINEAR)
    >>> model.train(X, ml.ROW_SAMPLE, np.int32([4, 4, 4, 4, 7, 7, 7, 7]))
    True
    >>> model.predict(np.float32([[1], [12]]))[1].ravel().tolist()
    [4.0, 7.0]
    """

    _NAME = "svm"
    _SETTINGS: ClassVar[dict[str, Setting]] = {
        "Type": one_of(ml.SVM_C_SVC, _TYPES),
        "KernelType": one_of(ml.SVM_RBF, _KERNELS),
        **{name: real(name in ("C", "Gamma")) for name in _GRIDS},
        "ClassWeights": array(),
        "TermCriteria": criteria(1000, FLT_EPSILON),
    }

    @staticmethod
    def getDefaultGridPtr(param_id: int) -> ParamGrid:
        """Return the `ParamGrid` that `trainAuto` searches by default.

        Parameters
        ----------
        param_id : {SVM_C, SVM_GAMMA, SVM_P, SVM_NU, SVM_COEF, SVM_DEGREE}
            The setting.
        """
        place = params.whole_number("param_id", param_id, 0, len(_GRIDS) - 1)
        return ParamGrid(*list(_GRIDS.values())[place])

    def setKernel(self, kernelType: int) -> None:
        """Set the kernel, as `setKernelType` does.

        Parameters
        ----------
        kernelType : int
            SVM_LINEAR, SVM_POLY, SVM_RBF, SVM_SIGMOID, SVM_CHI2 or SVM_INTER.
        """
        self._set("KernelType", kernelType)

    def isClassifier(self) -> bool:
        return self._settings["Type"] not in (ml.SVM_EPS_SVR, ml.SVM_NU_SVR)

    def getSupportVectors(self) -> Any:
        """Return the support vectors as float32 rows, or None before training.

        For a linear kernel they are the weights of each decision function.
        """
        if self.estimator is None:
            return None
        if self._is_linear():
            return (self._sign() * self.estimator.coef_).astype(np.float32)
        return _support_vectors(self.estimator)

    def getUncompressedSupportVectors(self) -> Any:
        """Return a linear model's real support vectors, or None for another kernel."""
        vectors = self._facts.get("UncompressedSupportVectors")
        return None if vectors is None else vectors.copy()

    def getDecisionFunction(
        self, i: int, alpha: Any = None, svidx: Any = None
    ) -> tuple[float, Any, Any]:
        """Give one decision function: the sum of `alpha` times the kernel, less `rho`.

        Parameters
        ----------
        i : int
            Its index among the pairs of classes (0, 1), (0, 2) ... (1, 2) ..., or else 0.
        $alpha

        Returns
        -------
        rho : float
            The offset.
        alpha : float64 ndarray of shape (1, n_terms)
            The signed coefficients.
        svidx : int32 ndarray of shape (1, n_terms)
            Their rows of `getSupportVectors`.
        """
        model, sign = self._trained(), self._sign()
        i = params.whole_number("i", i, 0, len(model.intercept_) - 1)
        values, rows = np.ones(1), np.array([i])
        if not self._is_linear():
            first, second = class_pairs(len(model.n_support_))[i]
            owners = np.repeat(np.arange(len(model.n_support_)), model.n_support_)
            rows = np.flatnonzero((owners == first) | (owners == second))
            values = model.dual_coef_[np.where(owners[rows] == first, second - 1, first), rows]
            places = np.argsort(np.argsort(model.support_, kind="stable"))
            values, rows = sign * values[values != 0], places[rows[values != 0]]
        rho = -sign * float(model.intercept_[i])
        return rho, handed_out(values[None], alpha), handed_out(rows[None].astype(np.int32), svidx)

    def trainAuto(
        self,
        samples: Any,
        layout: int,
        responses: Any,
        kFold: int = 10,
        Cgrid: Any = None,
        gammaGrid: Any = None,
        pGrid: Any = None,
        nuGrid: Any = None,
        coeffGrid: Any = None,
        degreeGrid: Any = None,
        balanced: bool = False,
    ) -> bool:
        """Train with the settings that cross-validation prefers; of equals, the first.

        The folds are cv2's. Degrees are rounded, and settings that cannot be fitted are
        skipped. ONE_CLASS trains without a search.

        Parameters
        ----------
        $training_samples
        kFold : int, default=10
            The number of folds.
        Cgrid, gammaGrid, pGrid, nuGrid, coeffGrid, degreeGrid : ParamGrid, default=None
            The values to try, if the type and the kernel use that setting. None means
            `getDefaultGridPtr`.
        balanced : bool, default=False
            Whether to stratify the folds by class.

        Returns
        -------
        retval : bool
            True. The getters then give the chosen settings.
        """
        data, earlier = TrainData(samples, layout, responses), dict(self._settings)
        if earlier["Type"] == ml.SVM_ONE_CLASS:
            return self._train(data)
        candidates = self._candidates(Cgrid, gammaGrid, pGrid, nuGrid, coeffGrid, degreeGrid)
        rows, targets = data._train_rows(), self._targets(data)
        n_folds = min(params.whole_number("kFold", kFold, 2), len(rows))
        is_stratified = balanced and self.isClassifier()
        folds = list(folds_of(len(rows), n_folds, targets if is_stratified else None))
        if self.isClassifier():  # One class alone cannot be fitted, whatever the settings.
            folds = [fold for fold in folds if np.ptp(targets[fold[0]])]
        errors = [self._fold_error(earlier | tried, rows, targets, folds) for tried in candidates]
        self._settings |= candidates[int(np.argmin(errors))]
        try:
            return self._train(data)
        except BaseException:
            self._settings = earlier
            raise

    def _candidates(self, *grids: Any) -> list[dict[str, float]]:
        tried, used = {}, _settings_in_use(self._settings)
        for (name, usual), grid in zip(_GRIDS.items(), grids, strict=True):
            if name in used:
                tried[name] = values_of(grid or ParamGrid(*usual), self._settings[name])
        if "Degree" in tried:
            tried["Degree"] = sorted({float(max(round(degree), 1)) for degree in tried["Degree"]})
        return [dict(zip(tried, values, strict=True)) for values in product(*tried.values())]

    def _fold_error(
        self, settings: dict[str, Any], rows: HostArray, targets: HostArray, folds: list[Any]
    ) -> float:
        """Infinite for settings that cannot be fitted. If none can, the last fit says why."""
        model, error = _estimator(settings, targets, len(rows), _DEFAULT_TOLERANCE), 0.0
        for kept, held_out in folds:
            try:
                fit_within_budget(model, rows[kept], targets[kept])
                errors = model.predict(rows[held_out]) - targets[held_out].astype(np.float64)
            except ValueError:
                return np.inf
            error += np.count_nonzero(errors) if self.isClassifier() else errors @ errors
        return float(error)

    def _targets(self, data: TrainData) -> Any:
        if self._settings["Type"] == ml.SVM_ONE_CLASS:
            return None
        return data._train_labels() if self.isClassifier() else data._train_targets()

    def _fit(self, data: TrainData, flags: int) -> Any:
        settings, rows, targets = self._settings, data._train_rows(), self._targets(data)
        model = fit_within_budget(
            _estimator(settings, targets, len(rows), _MIN_TOLERANCE), rows, targets
        )
        if model.fit_status_:
            warn(
                "The SVM did not converge. Scale the samples, lower C or raise the epsilon of "
                "its TermCriteria.",
                ConvergenceWarning,
            )
        used = _settings_in_use(settings)
        settings |= {name: float(name == "Gamma") for name in _GRIDS if name not in used}
        if model.kernel == "linear":
            self._facts["UncompressedSupportVectors"] = _support_vectors(model)
        return model

    def _predict(self, rows: HostArray, flags: int) -> tuple[float, HostArray]:
        model, is_raw = self.estimator, flags & ml.STAT_MODEL_RAW_OUTPUT
        if isinstance(self.estimator, OneClassSVM):
            values = model.decision_function(rows)
            return 0.0, column(values if is_raw else values > 0)
        if is_raw and self._sign() < 0:
            return 0.0, column(-model.decision_function(rows))
        return 0.0, column(model.predict(rows))

    def _is_linear(self) -> bool:
        return bool(self.estimator.kernel_[0] == "linear")

    def _sign(self) -> int:
        """Of two classes, OpenCV's function is positive for the first."""
        return -1 if len(self.estimator.n_support_) == 2 else 1


def _support_vectors(model: Any) -> Any:
    """In the order of the training rows."""
    order = np.argsort(model.support_, kind="stable")
    return handed_out(model.support_vectors_[order].astype(np.float32))


def _settings_in_use(settings: dict[str, Any]) -> dict[str, str]:
    """Those of the type and of the kernel, each with the estimator's name for it."""
    keys = _TYPES[settings["Type"]][1] + _KERNELS[settings["KernelType"]][1]
    return {key.capitalize(): PARAMETER_OF.get(key, key) for key in keys}


def _estimator(settings: dict[str, Any], targets: Any, n_rows: int, min_tolerance: float) -> Any:
    options = {own: settings[name] for name, own in _settings_in_use(settings).items()}
    if "degree" in options:
        if options["degree"] < 1 or options["degree"] % 1:
            raise ValueError(f"Degree must be a whole number >= 1, not {options['degree']}.")
        options["degree"] = int(options["degree"])
    if options.get("gamma", 1) <= 0:
        raise ValueError(f"Gamma must be above 0, not {options['gamma']}.")
    if settings["Type"] == ml.SVM_C_SVC:
        options["class_weight"] = class_weights(settings["ClassWeights"], targets, "ClassWeights")
    count, epsilon = limits_of(settings["TermCriteria"], _MIN_STEP_LIMIT, _DEFAULT_TOLERANCE)
    # With fewer steps than rows, as by default, a program cannot be counting on precision.
    options["tol"] = max(epsilon, min_tolerance if count >= n_rows else _DEFAULT_TOLERANCE)
    # SMO that is cut short can be worse than chance, so the count can only raise its limit.
    options["max_iter"] = max(_MIN_STEP_LIMIT, 100 * n_rows, count)
    return _TYPES[settings["Type"]][0](kernel=_KERNELS[settings["KernelType"]][0], **options)
