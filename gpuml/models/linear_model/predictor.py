"""The decision functions of every linear model, made ready on a device."""

from functools import cached_property
from typing import Any

import numpy as np

from gpuml.kernels.dense.linear import linear_scores
from gpuml.kernels.dense.mlp import SQUARED, Network, forward_of
from gpuml.kernels.distance.kmeans import Centres, highest_scores
from gpuml.kernels.distance.packing import AffineScaler, Unpacked, scale_for
from gpuml.models._base import weight_checks as checks
from gpuml.models._dense import forward
from gpuml.runtime.backend import Array, Backend, HostArray

_COLUMNS_PER_CLASS = 64  # With more, storing the scores costs less than transposing the rows.


class LinearPredictor:
    """The scores are rows weights^T + intercepts, in `dtype`.

    An offset in the columns costs no accuracy: a lone function is summed in float64, and several
    are a matrix product about `centres`.
    """

    def __init__(
        self,
        backend: Backend,
        weights: HostArray,
        intercepts: HostArray,
        centres: HostArray,
        dtype: Any,
    ) -> None:
        self._backend, self._weights, self._centres, self._dtype = backend, weights, centres, dtype
        if len(weights) == 1:
            self._lone = backend.contiguous(weights[0], np.float64), float(intercepts[0])
        else:
            self._centred_intercepts = intercepts + weights @ centres
            network = Network.of(weights.shape[::-1], dtype, SQUARED)
            layer = [weights.T], [self._centred_intercepts]
            flat = forward.flat_weights(backend, network, *layer, dtype)
            scaling = forward.kernel_scaling(backend, centres, np.ones(len(centres)), dtype)
            self._product = forward_of(backend, network, flat, *scaling)

    def scores(self, rows: Array) -> Array:
        """(rows, functions). It raises at any that is not finite."""
        if len(self._weights) == 1:
            scores = linear_scores(self._backend, rows, *self._lone)[:, None]
            if scores.dtype != self._dtype:
                with np.errstate(over="ignore"):
                    scores = scores.astype(self._dtype)
        else:
            scores = self._product(self._backend.contiguous(rows, self._dtype))
        checks.refuse_overflow(self._backend, scores)
        return scores

    def best_classes(self, rows: Array) -> Array:
        """Of rows in `dtype`. A lone function is positive for the second of two classes."""
        codes = None
        if len(self._weights) > 1 and rows.shape[1] <= _COLUMNS_PER_CLASS * len(self._weights):
            backend, (scaler, functions) = self._backend, self._as_centroids
            codes = highest_scores(backend, Unpacked(backend.contiguous(rows), scaler), functions)
        return forward.best_classes(self.scores(rows)) if codes is None else codes

    @cached_property
    def _as_centroids(self) -> tuple[AffineScaler, Centres]:
        """For k-means' assignment kernel, which finds the best score without storing the others.
        It takes the functions in coordinates where no weight is above 1."""
        backend, weights, intercepts = self._backend, self._weights, self._centred_intercepts
        factors = scale_for(np.abs(weights).max(axis=0), np.float64)
        functions = Centres.of_functions(backend, weights * factors, intercepts, self._dtype)
        return AffineScaler(self._centres.astype(np.float64), 1 / factors).on(backend), functions
