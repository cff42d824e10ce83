"""`KNearest`."""

from typing import Any, ClassVar

import numpy as np

from gpuml.files.opencv import Stored
from gpuml.models._base import params
from gpuml.models.neighbors.predictors import KNeighborsClassifier, KNeighborsRegressor
from gpuml.opencv import constants as ml
from gpuml.opencv.arrays import handed_out
from gpuml.opencv.settings import Setting, flag, integer, one_of
from gpuml.opencv.stat_model import configured, with_first
from gpuml.opencv.updates import Updatable
from gpuml.runtime import limits
from gpuml.runtime.backend import HostArray


class KNearest(Updatable):
    """Exact k nearest neighbours, as `cv2.ml.KNearest`.

    `predict` gives a float32 column of the neighbours' commonest response, or of their
    mean. Equal distances go to the earlier sample, and equal votes to the smaller label.
    The settings also act on a trained model.

    Notes
    -----
    Unlike in cv2, KNEAREST_KDTREE answers as KNEAREST_BRUTE_FORCE does, and is saved as
    that.

    $settings

    Examples
    --------
    >>> import numpy as np
    >>> import gpuml.opencv as ml
    >>> X = np.float32([[0], [1], [2], [3], [10], [11], [12], [13]])
    >>> model = ml.KNearest_create()
    >>> model.train(X, ml.ROW_SAMPLE, np.int32([4, 4, 4, 4, 7, 7, 7, 7]))
    True
    >>> model.findNearest(np.float32([[9]]), 2)[2:]
    (array([[7., 7.]], dtype=float32), array([[1., 4.]], dtype=float32))
    """

    _NAME = "knn"
    _SETTINGS: ClassVar[dict[str, Setting]] = {
        "DefaultK": integer(10, 1),
        "IsClassifier": flag(True),
        "Emax": integer(2**31 - 1),
        "AlgorithmType": one_of(
            ml.KNEAREST_BRUTE_FORCE, (ml.KNEAREST_BRUTE_FORCE, ml.KNEAREST_KDTREE)
        ),
    }

    def isClassifier(self) -> bool:
        return bool(self._settings["IsClassifier"])

    def getDefaultName(self) -> str:
        is_tree = self._settings["AlgorithmType"] == ml.KNEAREST_KDTREE
        return super().getDefaultName() + ("_kd" if is_tree else "")

    def findNearest(
        self,
        samples: Any,
        k: int,
        results: Any = None,
        neighborResponses: Any = None,
        dist: Any = None,
    ) -> tuple[float, Any, Any, Any]:
        """Find each sample's neighbours, nearest first.

        Parameters
        ----------
        $samples
        k : int
            How many to find. It is capped at the number of training samples.
        $neighbor_buffers

        Returns
        -------
        retval : float
            The first sample's answer.
        results : float32 ndarray of shape (n_samples, 1)
            The answers of `k` neighbours.
        neighborResponses, dist : float32 ndarray of shape (n_samples, k)
            The neighbours' responses, and their squared distances.
        """
        distances, responses = self._neighbors(self._rows(samples), params.whole_number("k", k, 1))
        first, answers = self._combined(responses)
        return (
            first,
            handed_out(answers, results, samples),
            handed_out(responses.astype(np.float32), neighborResponses, samples),
            handed_out((distances * distances).astype(np.float32), dist, samples),
        )

    def _partial_fit(self, model: Any, rows: HostArray, targets: HostArray) -> Any:
        if model is None:
            return self._fitted(rows, targets)
        if hasattr(model, "classes_") and not _are_classes(targets, model.classes_):
            targets = np.append(model.classes_[model.targets_], targets)
            return self._fitted(np.concatenate([model.rows_, rows]), targets)
        model.partial_fit(rows, targets)
        return configured(model, n_neighbors=min(self._settings["DefaultK"], model.n_samples_fit_))

    def _fitted(self, rows: HostArray, targets: HostArray) -> Any:
        """A regressor holds labels that are not whole, or too many. They are still voted on."""
        is_classifier = self.isClassifier() and _are_classes(targets, targets[:0])
        kind = KNeighborsClassifier if is_classifier else KNeighborsRegressor
        algorithm = "kd_tree" if self._settings["AlgorithmType"] == ml.KNEAREST_KDTREE else "auto"
        count = min(self._settings["DefaultK"], len(rows))
        return kind(count, algorithm=algorithm).fit(rows, targets)

    def _predict(self, rows: HostArray, flags: int) -> tuple[float, HostArray]:
        return self._combined(self._neighbors(rows, self._settings["DefaultK"])[1])

    def _neighbors(self, rows: HostArray, k: int) -> tuple[HostArray, HostArray]:
        count = min(k, self.estimator.n_samples_fit_)
        distances, indices = self.estimator.kneighbors(rows, count)
        return distances, self._responses(indices)

    def _responses(self, indices: Any) -> HostArray:
        targets: HostArray = self.estimator.targets_[indices]
        classes: HostArray | None = getattr(self.estimator, "classes_", None)
        return targets if classes is None else classes[targets]

    def _combined(self, responses: HostArray) -> tuple[float, HostArray]:
        """Each row's mean, or its commonest value and of equals the smallest."""
        count, k = responses.shape
        if not self.isClassifier():
            return with_first(np.add.reduce(responses, 1, np.float64) / k)
        ordered = np.sort(responses, axis=1)
        starts = np.zeros(ordered.shape, np.int32)
        starts[:, 1:] = (ordered[:, 1:] != ordered[:, :-1]) * np.arange(1, k)
        ends = (np.maximum.accumulate(starts, axis=1) - np.arange(k)).argmin(axis=1)
        return with_first(ordered[np.arange(count), ends])

    def _stored(self) -> Stored:
        stored = super()._stored()
        stored.settings["AlgorithmType"] = ml.KNEAREST_BRUTE_FORCE  # cv2 cannot load the other.
        if self.isClassifier() != hasattr(self.estimator, "classes_"):  # set after training
            responses = self._responses(slice(None))
            stored.estimator = self._fitted(self.estimator.rows_, responses)
        return stored


def _are_classes(targets: HostArray, known: HostArray) -> bool:
    if targets.dtype.kind == "f" and not np.array_equal(targets, np.rint(targets)):
        return False
    most = limits.MAX_CLASSES
    bound = min(len(targets), float(targets.max()) - float(targets.min()) + 1)
    return bound + len(known) <= most or len(np.union1d(targets, known)) <= most
