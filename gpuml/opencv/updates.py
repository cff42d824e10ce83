"""STAT_MODEL_UPDATE_MODEL. Small batches wait until the model is used, since each `partial_fit`
has a fixed cost that cv2's updates lack."""

from typing import Any, NamedTuple

import numpy as np

from gpuml.models._base.fitted_state import with_state
from gpuml.opencv.constants import STAT_MODEL_UPDATE_MODEL
from gpuml.opencv.stat_model import StatModel
from gpuml.opencv.train_data import TrainData
from gpuml.runtime.backend import HostArray

_MAX_BATCHES, _MAX_CELLS = 128, 2**12


class Waiting(NamedTuple):
    """An estimator, and the rows and targets that it lacks."""

    model: Any
    batches: tuple[tuple[HostArray, HostArray], ...] = ()


class Updatable(StatModel):
    """A model that takes more samples."""

    _held: Waiting

    @property
    def estimator(self) -> Any:
        """The fitted gpuml estimator with all updates so far, or None before training."""
        model, batches = held = self._held
        if batches:
            model = self._added(model, *map(np.concatenate, zip(*batches, strict=True)))
            if self._held is held:  # Another thread may have trained meanwhile.
                self._held = Waiting(model)
        return model

    @estimator.setter
    def estimator(self, model: Any) -> None:
        self._held = model if isinstance(model, Waiting) else Waiting(model)

    def isTrained(self) -> bool:
        model, batches = self._held
        return model is not None or bool(batches)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_held": (self.estimator, ())}

    def _partial_fit(self, model: Any, rows: HostArray, targets: HostArray) -> Any:
        """The estimator with these rows too, or for None a new one."""
        raise NotImplementedError

    def _targets(self, data: TrainData) -> HostArray:
        return data._train_targets()

    def _added(self, model: Any, rows: HostArray, targets: HostArray) -> Any:
        """Other threads may hold the model, so a copy is updated. `copy` would check it anew."""
        return self._partial_fit(model and with_state(model, dict(vars(model))), rows, targets)

    def _fit(self, data: TrainData, flags: int) -> Any:
        rows, targets, (model, batches) = data._train_rows(), self._targets(data), self._held
        if not flags & STAT_MODEL_UPDATE_MODEL:
            return self._partial_fit(None, rows, targets)
        if model is not None and len(batches) < _MAX_BATCHES and _can_wait(model, rows, targets):
            return Waiting(model, (*batches, (rows.copy(), targets.copy())))
        return self._added(self.estimator, rows, targets)


def _can_wait(model: Any, rows: HostArray, targets: HostArray) -> bool:
    """Whether a batch is small and sure to be accepted."""
    classes = getattr(model, "classes_", targets[np.isfinite(targets)])
    return bool(
        rows.size <= _MAX_CELLS
        and rows.shape[1] == model.n_features_in_
        and np.vdot(rows, rows) < 1e30
        and set(targets.tolist()).issubset(classes.tolist())
    )
