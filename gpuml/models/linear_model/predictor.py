"""The decision functions of every linear model, made ready on a device."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gpuml.kernels.dense.linear import linear_scores
from gpuml.kernels.dense.mlp import SQUARED, Network, forward_of
from gpuml.kernels.distance.kmeans import Centres, highest_scores
from gpuml.kernels.distance.packing import AffineScaler, Unpacked, scale_for
from gpuml.kernels.sparse.products import product
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.models._base import weight_checks as checks
from gpuml.models._dense import forward
from gpuml.runtime.backend import Array, Backend, HostArray

_COLUMNS_PER_CLASS = 64  # With more, storing the scores costs less than transposing the rows.


class LinearPredictor:
    """The scores are rows weights^T + intercepts, in `dtype`.

    An offset in the columns costs no accuracy: a lone function and sparse rows are summed in
    float64, and several functions of dense rows are a matrix product about `centres`.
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
        self._intercepts = intercepts

    def scores(self, rows: Array) -> Array:
        """(rows, functions). It raises at any that is not finite."""
        if isinstance(rows, SparseRows):
            weights, intercepts = self._in_float64
            scores = product(self._backend, rows, weights) + intercepts
        elif len(self._weights) == 1:
            scores = linear_scores(self._backend, rows, *self._lone)[:, None]
        else:
            scores = self._product(self._backend.contiguous(rows, self._dtype))
        if scores.dtype != self._dtype:
            with np.errstate(over="ignore"):
                scores = scores.astype(self._dtype)
        checks.refuse_overflow(self._backend, scores)
        return scores

    def best_classes(self, rows: Array) -> Array:
        """Of rows in `dtype`. A lone function is positive for the second of two classes."""
        codes, is_dense = None, not isinstance(rows, SparseRows)
        if (
            is_dense
            and len(self._weights) > 1
            and rows.shape[1] <= _COLUMNS_PER_CLASS * len(self._weights)
        ):
            backend, (scaler, functions) = self._backend, self._as_centroids
            codes = highest_scores(backend, Unpacked(backend.contiguous(rows), scaler), functions)
        return forward.best_classes(self.scores(rows)) if codes is None else codes

    @cached_property
    def _lone(self) -> tuple[Array, float]:
        return self._backend.contiguous(self._weights[0], np.float64), float(self._intercepts[0])

    @cached_property
    def _in_float64(self) -> tuple[Array, Array]:
        place = self._backend.contiguous
        return place(self._weights.T, np.float64), place(self._intercepts, np.float64)

    @cached_property
    def _centred_intercepts(self) -> Array:
        return self._intercepts + self._weights @ self._centres

    @cached_property
    def _product(self) -> Callable[[Array], Array]:
        backend, centres, dtype = self._backend, self._centres, self._dtype
        network = Network.of(self._weights.shape[::-1], dtype, SQUARED)
        layer = [self._weights.T], [self._centred_intercepts]
        flat = forward.flat_weights(backend, network, *layer, dtype)
        scaling = forward.kernel_scaling(backend, centres, np.ones(len(centres)), dtype)
        return forward_of(backend, network, flat, *scaling)

    @cached_property
    def _as_centroids(self) -> tuple[AffineScaler, Centres]:
        """For k-means' assignment kernel, which finds the best score without storing the others.
        It takes the functions in coordinates where no weight is above 1."""
        backend, weights, intercepts = self._backend, self._weights, self._centred_intercepts
        factors = scale_for(np.abs(weights).max(axis=0), np.float64)
        functions = Centres.of_functions(backend, weights * factors, intercepts, self._dtype)
        return AffineScaler(self._centres.astype(np.float64), 1 / factors).on(backend), functions
