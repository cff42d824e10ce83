"""`LogisticRegression` and `SVMSGD`."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from gpuml.files.opencv import svm_sgd
from gpuml.files.opencv.logistic import SETTINGS as LOGISTIC_SETTINGS
from gpuml.models.linear_model import logistic
from gpuml.opencv import constants as ml
from gpuml.opencv.arrays import column
from gpuml.opencv.settings import Setting, as_in_files, criteria, limits_of, one_of
from gpuml.opencv.stat_model import StatModel, fit_within_budget, with_first
from gpuml.opencv.train_data import TrainData
from gpuml.runtime.backend import HostArray

PENALTIES = {-1: None, 0: "l1", 1: "l2"}
_MAX_SGD_STEPS = 100_000_000


class LogisticRegression(StatModel):
    """Logistic regression by gradient descent, as `cv2.ml.LogisticRegression`.

    Each of several classes is fitted against the rest. `predict` gives an int32 column of
    labels, or with STAT_MODEL_RAW_OUTPUT float32 sigmoids that are not normalised.

    Notes
    -----
    Unlike in cv2, the learning rate is not divided by the batch's size, and REG_L1 is an L1
    penalty. `gpuml.LogisticRegression` converges without a learning rate.

    $settings

    Examples
    --------
    >>> import numpy as np
    >>> import gpuml.opencv as ml
    >>> X = np.float32([[0], [1], [2], [3], [10], [11], [12], [13]])
    >>> model = ml.LogisticRegression_create()
    >>> model.setLearningRate(0.1)
    >>> model.train(X, ml.ROW_SAMPLE, np.int32([4, 4, 4, 4, 7, 7, 7, 7]))
    True
    >>> model.predict(np.float32([[1], [12]]))[1].ravel().tolist()
    [4, 7]
    """

    _NAME = "lr"
    _SETTINGS: ClassVar[dict[str, Setting]] = {
        **as_in_files(LOGISTIC_SETTINGS),
        "Regularization": one_of(ml.LOGISTIC_REGRESSION_REG_L2, PENALTIES),
        "TrainMethod": one_of(ml.LOGISTIC_REGRESSION_BATCH, range(2)),
        "TermCriteria": criteria(1000, 0.001),
    }

    def getVarCount(self) -> int:
        """Return the number of variables plus 1 for the bias, as in OpenCV, or 0 if untrained."""
        return super().getVarCount() + self.isTrained()

    def get_learnt_thetas(self) -> Any:
        """Return float32 weights with the bias first, or None before training.

        There is a row for each class, or one row for two classes.
        """
        if self.estimator is None:
            return None
        return np.column_stack([self.estimator.intercept_, self.estimator.coef_]).astype(np.float32)

    def _fit(self, data: TrainData, flags: int) -> Any:
        rows, settings = data._train_rows(), self._settings
        is_batch = settings["TrainMethod"] == ml.LOGISTIC_REGRESSION_BATCH
        rate = settings["LearningRate"]
        size = len(rows) if is_batch else min(settings["MiniBatchSize"], len(rows))
        if rate <= 0 or size < 1:
            raise ValueError("LearningRate and MiniBatchSize must be above 0.")
        # OpenCV divides the rate by the batch's size, so its programs use rates that could
        # diverge here. The loss's curvature is at most a quarter of a row's squared length.
        stable = 8 / (1 + np.einsum("ij,ij->", rows, rows, dtype=np.float64) / len(rows))
        estimator = logistic.LogisticRegression(
            PENALTIES[settings["Regularization"]],
            C=size / len(rows),
            tol=0,
            multi_class="ovr",
            solver="batch" if is_batch else "minibatch",
            max_iter=settings["Iterations"] if is_batch else settings["TermCriteria"][1],
            learning_rate=max(rate / size, min(rate, float(stable))),
            batch_size=size,
            shuffle=False,
        )
        return fit_within_budget(estimator, rows, data._train_labels())

    def _predict(self, rows: HostArray, flags: int) -> tuple[float, HostArray]:
        scores = self.estimator.decision_function(rows)
        codes = (scores > 0).view(np.uint8) if scores.ndim == 1 else scores.argmax(axis=1)
        first, labels = with_first(self.estimator.classes_[codes], np.int32)
        if flags & ml.STAT_MODEL_RAW_OUTPUT:
            return first, expit(scores if scores.ndim == 2 else scores[:, None]).astype(np.float32)
        return first, labels


class SVMSGD(StatModel):
    """A linear SVM for two classes by stochastic gradient descent, as `cv2.ml.SVMSGD`.

    `predict` gives a float32 column of -1 and 1.

    Notes
    -----
    Unlike in cv2, any two labels work: the smaller is predicted as -1. Training ends when
    4,096 steps are short on average, and not at the first short one.

    $settings

    Examples
    --------
    >>> import numpy as np
    >>> import gpuml.opencv as ml
    >>> X = np.float32([[0], [1], [2], [3], [10], [11], [12], [13]])
    >>> model = ml.SVMSGD_create()
    >>> model.train(X, ml.ROW_SAMPLE, np.int32([4, 4, 4, 4, 7, 7, 7, 7]))
    True
    >>> model.predict(np.float32([[1], [12]]))[1].ravel().tolist()
    [-1.0, 1.0]
    """

    _NAME = "svmsgd"
    _SETTINGS: ClassVar[dict[str, Setting]] = {
        **as_in_files(svm_sgd.SETTINGS, precision=np.float32),
        "TermCriteria": criteria(100_000, 1e-5),
    }

    def setOptimalParameters(
        self, svmsgdType: int = ml.SVMSGD_ASGD, marginType: int = ml.SVMSGD_SOFT_MARGIN
    ) -> None:
        """Reset all settings to those that OpenCV recommends for a type.

        Parameters
        ----------
        svmsgdType : {SVMSGD_SGD, SVMSGD_ASGD}, default=SVMSGD_ASGD
            Whether to keep the last weights or their mean.
        marginType : {SVMSGD_SOFT_MARGIN, SVMSGD_HARD_MARGIN}, default=SVMSGD_SOFT_MARGIN
            The hard margin puts the boundary midway between the classes' innermost samples.
        """
        chosen = {name: setting.default for name, setting in self._SETTINGS.items()}
        if svmsgdType == ml.SVMSGD_SGD:
            chosen |= {"MarginRegularization": 1e-4, "StepDecreasingPower": 1}
        for name, value in (chosen | {"SvmsgdType": svmsgdType, "MarginType": marginType}).items():
            self._set(name, value)

    def getWeights(self) -> Any:
        """Return the float32 weights as (1, n_features), or None before training."""
        return None if self.estimator is None else self.estimator.coef_.astype(np.float32)

    def getShift(self) -> float:
        """Return the intercept. The answer is 1 where weights . sample + shift >= 0."""
        return 0.0 if self.estimator is None else float(np.float32(self.estimator.intercept_[0]))

    def _fit(self, data: TrainData, flags: int) -> Any:
        settings, targets = self._settings, data._train_targets()
        least, most = float(targets.min()), float(targets.max())
        if not least < 0 <= most:  # OpenCV takes only the sign, and so cannot learn 0 and 1.
            if len(np.unique(targets)) != 2:
                raise ValueError("SVMSGD needs two classes, such as -1 and 1.")
            self._facts["LeastPositive"] = most
        n_steps, epsilon = limits_of(settings["TermCriteria"], _MAX_SGD_STEPS, 0)
        # As in OpenCV, the same samples give the same model.
        estimator = svm_sgd.estimator_for(settings, max_iter=n_steps, tol=epsilon, random_state=0)
        return estimator.fit(data._train_rows(), self._comparable(targets))

    def _comparable(self, responses: HostArray) -> HostArray:
        return np.where(responses >= self._facts.get("LeastPositive", 0), np.int32(1), -1)

    def _predict(self, rows: HostArray, flags: int) -> tuple[float, HostArray]:
        return 0.0, 2 * column(self.estimator.decision_function(rows) >= 0) - 1
