"""Putting off what UPDATE_MODEL adds until the model is used, so that an update costs little."""

from typing import Any, NamedTuple

import numpy as np

from gpuml.opencv.stat_model import StatModel
from gpuml.runtime.backend import HostArray

Batch = tuple[HostArray, ...]
"""Rows and their responses."""

FEW_BATCHES = 128


class Waiting(NamedTuple):
    """An estimator or None, and the batches that it has yet to take in."""

    model: Any
    batches: tuple[Batch, ...] = ()

    def followed_by(self, batch: Batch) -> "Waiting":
        batches = [*self.batches, batch]
        # Each update copies the list, so it is kept short. A row moves only when its batch doubles.
        while len(batches) > FEW_BATCHES and len(batches[-2][0]) <= len(batches[-1][0]):
            batches[-2:] = [_joined(*batches[-2:])]
        return Waiting(self.model, tuple(batches))


class Deferring(StatModel):
    """Its `_fit` may return a `Waiting`."""

    _held: Waiting

    @property
    def estimator(self) -> Any:
        model, batches = held = self._held
        if batches:
            model = self._taken_in(model, *_joined(*batches))
            if self._held is held:  # Another thread may have trained meanwhile.
                self._held = Waiting(model)
        return model

    @estimator.setter
    def estimator(self, model: Any) -> None:
        self._held = model if isinstance(model, Waiting) else Waiting(model)

    def isTrained(self) -> bool:
        model, batches = self._held
        return model is not None or bool(batches)

    def _taken_in(self, model: Any, rows: HostArray, responses: HostArray) -> Any:
        """A new estimator. `model` stays as it is, since another thread may be using it."""
        raise NotImplementedError


def _joined(*batches: Batch) -> Batch:
    if len(batches) == 1:
        return batches[0]
    return tuple(map(np.concatenate, zip(*batches, strict=True)))
