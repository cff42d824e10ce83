"""`KNearest`."""

from typing import Any, ClassVar

import numpy as np

from gpuml.files.opencv import Stored
from gpuml.models._base import params
from gpuml.models.neighbors.predictors import KNeighborsClassifier, KNeighborsRegressor
from gpuml.opencv import constants as ml
from gpuml.opencv.arrays import handed_out
from gpuml.opencv.deferring import Deferring, Waiting
from gpuml.opencv.settings import Setting, flag, one_of, whole
from gpuml.opencv.stat_model import with_first
from gpuml.opencv.train_data import TrainData
from gpuml.runtime import limits
from gpuml.runtime.backend import HostArray


class KNearest(Deferring):
    _NAME = "knn"
    _SETTINGS: ClassVar[dict[str, Setting]] = {
        "DefaultK": whole(10, 1),
        "IsClassifier": flag(True),
        "Emax": whole(2**31 - 1),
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
        """The first answer, all answers, and the neighbours' responses and squared distances."""
        count = k if type(k) is int and k > 0 else params.whole_number("k", k, 1)
        distances, responses = self._neighbors(self._rows(samples), count)
        first, answers = self._combined(responses)
        return (
            first,
            handed_out(answers, results, samples),
            handed_out(responses.astype(np.float32), neighborResponses, samples),
            handed_out((distances * distances).astype(np.float32), dist, samples),
        )

    def _fit(self, data: TrainData, flags: int) -> Any:
        rows, targets = data._train_rows().copy(), data._train_targets().copy()
        if not (np.isfinite(np.vdot(rows, rows)) and np.isfinite(targets).all()):
            KNeighborsRegressor().fit(rows, targets)  # It names the place, unless a sum overflowed.
        model, batches = self._held if flags & ml.STAT_MODEL_UPDATE_MODEL else Waiting(None)
        if model is not None:
            batches = ((model.rows_, self._responses(slice(None))),)
        if batches and rows.shape[1] != batches[0][0].shape[1]:
            raise ValueError(
                f"UPDATE_MODEL needs {batches[0][0].shape[1]} values for each sample, not "
                f"{rows.shape[1]}."
            )
        return Waiting(None, batches).followed_by((rows, targets))

    def _taken_in(self, model: None, rows: HostArray, targets: HostArray) -> Any:
        """A regressor holds labels that are not whole, or too many. They are still voted on."""
        are_classes = (
            self.isClassifier()
            and (targets.dtype.kind != "f" or np.array_equal(targets, np.rint(targets)))
            and (len(rows) <= limits.MAX_CLASSES or len(np.unique(targets)) <= limits.MAX_CLASSES)
        )
        kind = KNeighborsClassifier if are_classes else KNeighborsRegressor
        algorithm = "kd_tree" if self._settings["AlgorithmType"] == ml.KNEAREST_KDTREE else "auto"
        count = min(self._settings["DefaultK"], len(rows))
        return kind(count, algorithm=algorithm).fit(rows, targets)

    def _predict(self, rows: HostArray, flags: int) -> tuple[float, HostArray]:
        return self._combined(self._neighbors(rows, self._settings["DefaultK"])[1])

    def _neighbors(self, rows: HostArray, k: int) -> tuple[HostArray, HostArray]:
        count = min(k, len(self.estimator.rows_))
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
        if count == 1:
            values = ordered[0]
            end = (values.searchsorted(values) - np.arange(k)).argmin()
            return with_first(values[end : end + 1])
        starts = np.zeros(ordered.shape, np.int32)
        starts[:, 1:] = (ordered[:, 1:] != ordered[:, :-1]) * np.arange(1, k)
        ends = (np.maximum.accumulate(starts, axis=1) - np.arange(k)).argmin(axis=1)
        return with_first(ordered[np.arange(count), ends])

    def _stored(self) -> Stored:
        stored = super()._stored()
        stored.settings["AlgorithmType"] = ml.KNEAREST_BRUTE_FORCE  # cv2 cannot load the other.
        if self.isClassifier() != hasattr(self.estimator, "classes_"):  # set after training
            responses = self._responses(slice(None))
            stored.estimator = self._taken_in(None, self.estimator.rows_, responses)
        return stored
