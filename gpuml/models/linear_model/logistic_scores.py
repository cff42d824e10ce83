"""A fitted linear classifier, made ready on a device."""

from functools import cached_property
from typing import Any

import numpy as np

from gpuml.kernels.dense.mlp import Network
from gpuml.kernels.distance.kmeans import Centres, highest_scores
from gpuml.kernels.distance.packing import Frame, Unpacked, scale_for
from gpuml.models.neural_network.inputs import best_classes
from gpuml.models.neural_network.predictor import Predictor
from gpuml.runtime.backend import Array, Backend, HostArray

_COLUMNS_PER_CLASS = 64  # With more, storing the scores costs less than turning the rows.


class Scorer:
    """The scores are (rows - centres) weights^T + shifts. A lone one is of the second class."""

    def __init__(
        self,
        backend: Backend,
        network: Network,
        functions: tuple[HostArray, HostArray],
        centres: HostArray,
        dtype: Any,
    ) -> None:
        self._backend, self._centres, self._dtype = backend, centres, dtype
        self._weights, self._shifts = functions
        layers, scaling = ([self._weights.T], [self._shifts]), (centres, np.ones(len(centres)))
        self.scores = Predictor(backend, network, layers, scaling, dtype)

    def best_classes(self, rows: Array) -> Array:
        codes = None
        if rows.shape[1] <= _COLUMNS_PER_CLASS * max(len(self._shifts), 2):
            backend, (frame, functions) = self._backend, self._framed
            codes = highest_scores(backend, Unpacked(backend.contiguous(rows), frame), functions)
        return best_classes(self.scores(rows)) if codes is None else codes

    @cached_property
    def _framed(self) -> tuple[Frame, Centres]:
        """A function for each class, in coordinates where no weight is above 1."""
        backend, weights, shifts = self._backend, self._weights, self._shifts
        if len(weights) == 1:
            weights, shifts = np.vstack([0 * weights, weights]), np.append(0, shifts)
        factors = scale_for(np.abs(weights).max(axis=0), np.float64)
        functions = Centres.of_functions(backend, weights * factors, shifts, self._dtype)
        return Frame(self._centres.astype(np.float64), 1 / factors).on(backend), functions
