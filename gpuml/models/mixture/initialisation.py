"""Where EM starts: from clusters, from responsibilities or from parameters."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuml.data.row_numbers import row_number
from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.sampling import uniform_draws
from gpuml.data.validation import as_array, refuse_non_finite
from gpuml.kernels.distance.packing import AffineScaler
from gpuml.kernels.gaussian.em import Moments, given_moments
from gpuml.models.cluster import lloyd, seeding
from gpuml.models.cluster.base import isotropic
from gpuml.models.cluster.points import Points
from gpuml.models.mixture.covariances import is_full, outer
from gpuml.models.mixture.em import Mixture, MStep, weighted_rows
from gpuml.models.preprocessing.scaler import Scaler
from gpuml.runtime.backend import Array, Backend, HostArray

METHODS = ("kmeans", "k-means++", "random", "random_from_data")
_KMEANS_ITERATIONS = 300
_KMEANS_TOL = 1e-4


class Initial(NamedTuple):
    """Parameters to start from, in the units of X. Covariances are in the stacked form."""

    weights: HostArray | None
    means: HostArray | None
    covariances: HostArray | None


class Initialiser:
    def __init__(
        self,
        m_step: MStep,
        rows: ChunkedRows,
        scaler: Scaler,
        count: int,
        random: np.random.Generator,
    ) -> None:
        self._m_step, self._backend, self._count = m_step, m_step.backend, count
        self._rows, self._scaler, self._random = rows, scaler, random
        affine = isotropic(scaler.medians, scaler.deviations, rows.dtype)
        self._scaling = lloyd.Scaling(affine, rows.largest_weight)

    def start(self, given: Initial, method: str, responsibilities: Any) -> Mixture:
        """What is not given is estimated: from `responsibilities` if there are any, or else from
        the rows nearest to each given mean, or else by `method`."""
        backend, affine = self._backend, self._m_step.affine
        weights = means = covariances = None
        if any(part is None for part in given):
            estimate = self._estimate(given, method, responsibilities)
            if all(part is None for part in given):
                return estimate
            (weights, means, _), covariances = estimate
        if given.weights is not None:
            weights = backend.asarray(given.weights)
        if given.means is not None:
            means = (backend.asarray(given.means) - affine.centre) * affine.scale
        if given.covariances is not None:
            sizes = outer(affine.scale) if given.covariances.ndim == 3 else affine.scale**2
            covariances = backend.asarray(given.covariances) * sizes
        return self._m_step.mixture(weights, means, covariances, is_estimate=False)

    def _estimate(self, given: Initial, method: str, responsibilities: Any) -> Mixture:
        affine, near = self._m_step.affine, None
        membership: lloyd.Assignment | int | Array
        if responsibilities is not None:
            membership = self._checked(responsibilities)
        elif given.means is not None:
            membership = lloyd.assignment_to(self._scaling, given.means)
        elif method == "random":
            membership = int(self._random.integers(2**32))
        else:
            is_random = method == "random_from_data"
            draw = seeding.random_centres if is_random else seeding.kmeans_plusplus
            centres = draw(self._coreset, self._count, self._random)
            if method == "kmeans":
                centres = self._clustered(centres)
                near = (centres - affine.centre) * affine.scale
            membership = lloyd.assignment_to(self._scaling, centres)

        def moments_about(anchors: Array, is_final: bool) -> Moments:
            full = is_final and is_full(self._m_step.covariance_type)
            unit = self._rows.largest_weight
            return self._rows.total(_given_moments, affine, unit, membership, anchors, full)

        return self._m_step.from_membership(moments_about, self._count, near)

    @cached_property
    def _coreset(self) -> Points:
        arguments = self._rows, self._scaling, self._scaler, self._count, self._random
        return seeding.coreset(*arguments)

    def _clustered(self, centres: Array) -> Array:
        """k-means on the coreset alone, since EM goes on to refine it on all the rows."""
        X, weights = self._coreset.X, self._coreset.weights
        rows = ChunkedRows.of_matrix(self._backend, X, weights, X[0].nbytes)
        scaling = self._scaling._replace(weight_unit=1.0)
        run = lloyd.run_lloyd(rows, scaling, self._scaler, centres, _KMEANS_ITERATIONS, _KMEANS_TOL)
        return run.last.centres

    def _checked(self, responsibilities: Any) -> Array:
        responsibilities = as_array(responsibilities, "responsibilities")
        shape = len(self._rows), self._count
        if responsibilities.shape != shape or responsibilities.dtype.kind not in "biuf":
            raise ValueError(
                f"responsibilities must be numbers of the shape {shape}, not "
                f"{responsibilities.dtype} of the shape {responsibilities.shape}."
            )
        return responsibilities


def _given_moments(
    backend: Backend,
    chunk: Chunk,
    affine: AffineScaler,
    weight_unit: float,
    membership: lloyd.Assignment | int | Array,
    anchors: Array,
    full: bool,
) -> Moments:
    """`membership` is nearest centres, a key for random responsibilities, or given ones."""
    rows, count = weighted_rows(backend, chunk, affine, weight_unit), len(anchors)
    if isinstance(membership, lloyd.Assignment):
        own = lloyd.labels_of(backend, chunk, membership)
    elif isinstance(membership, int):
        draws = uniform_draws(backend, membership, chunk.start * count, len(chunk) * count)
        own = _normalised(backend, draws.reshape(len(chunk), count), rows.X.dtype)
    else:
        own = _normalised(backend, membership[chunk.start :][: len(chunk)], rows.X.dtype)
    return given_moments(backend, rows, own, backend.asarray(anchors), is_full=full)


def _normalised(backend: Backend, responsibilities: Array, dtype: Any) -> Array:
    """Checked, with each row scaled to a sum of 1, as (components, rows)."""
    responsibilities = backend.asarray(responsibilities, np.float64)
    refuse_non_finite(responsibilities, lambda at: f"responsibilities column {at}", allow_nan=False)
    largest = responsibilities.max(axis=1, keepdims=True)
    is_bad = (responsibilities.min(axis=1) < 0) | (largest[:, 0] == 0)
    if bool(is_bad.any()):
        raise ValueError(
            f"responsibilities are negative or all zero in row {row_number(is_bad.argmax())}."
        )
    responsibilities = responsibilities / largest
    return backend.contiguous(responsibilities.T / responsibilities.sum(axis=1), dtype)
