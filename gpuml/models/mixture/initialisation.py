"""Where EM starts: from clusters, from responsibilities or from parameters."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuml.data.row_numbers import row_number
from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.sampling import uniform_draws
from gpuml.data.validation import as_array, refuse_non_finite
from gpuml.kernels.distance.packing import Frame
from gpuml.kernels.gaussian.em import Moments, given_moments
from gpuml.models.cluster import lloyd, seeding
from gpuml.models.cluster.points import Points, Space
from gpuml.models.cluster.scaler import Spread
from gpuml.models.mixture.covariances import TYPES, is_full, outer
from gpuml.models.mixture.em import Mixture, Updater, framed_rows
from gpuml.models.mixture.parameter_checks import given_array
from gpuml.runtime.backend import Array, Backend, HostArray

METHODS = ("kmeans", "k-means++", "random", "random_from_data")
_KMEANS_ITERATIONS = 300
_KMEANS_TOL = 1e-4


class Known(NamedTuple):
    """Parameters to start from, in the units of X. Covariances are in the stacked form."""

    weights: HostArray | None
    means: HostArray | None
    covariances: HostArray | None


def public_shape(covariance_type: str, n_components: int, n_columns: int) -> tuple[int, ...]:
    return {
        "spherical": (n_components,),
        "diag": (n_components, n_columns),
        "tied": (n_columns, n_columns),
        "full": (n_components, n_columns, n_columns),
    }[covariance_type]


def stacked(public: HostArray, covariance_type: str, n_columns: int) -> HostArray:
    """From a public shape to (components or 1, columns, columns) or (components, columns)."""
    if covariance_type == "spherical":
        return np.repeat(public[:, None], n_columns, axis=1)
    return public[None] if covariance_type == "tied" else public


def unstacked(array: HostArray, covariance_type: str) -> HostArray:
    public = {"spherical": array[:, 0], "tied": array[0]}.get(covariance_type, array)
    return np.ascontiguousarray(public)


def covariances_from(precisions: Any, covariance_type: str, shape: tuple[int, int]) -> HostArray:
    """`precisions_init`, checked and inverted."""
    given = given_array("precisions_init", precisions, public_shape(covariance_type, *shape))
    given = stacked(given, covariance_type, shape[1])
    diagonal = given.diagonal(axis1=1, axis2=2) if given.ndim == 3 else given
    if (diagonal > 0).all():
        if given.ndim == 2:
            return 1 / given
        sizes = outer(np.sqrt(diagonal))
        unit = given / sizes
        is_symmetric = np.allclose(unit, unit.transpose(0, 2, 1), atol=1e-5)
        if is_symmetric and np.linalg.eigvalsh(unit).min() > 0:
            inverse: HostArray = np.linalg.inv(unit) / sizes
            return np.asarray((inverse + inverse.mT) / 2)
    raise ValueError("precisions_init must be symmetric and positive definite.")


def widened(covariances: HostArray, old_type: str, new_type: str, n_components: int) -> HostArray:
    """Stacked covariances for a type that is later in `TYPES`. `Updater` pools those to be tied."""
    if TYPES.index(new_type) < TYPES.index(old_type):
        raise ValueError(
            f"warm_start cannot go from covariance_type {old_type!r} to {new_type!r}. "
            f"The order is {', '.join(TYPES)}."
        )
    if new_type == old_type or not is_full(new_type):
        return covariances
    if covariances.ndim == 2:
        matrices: HostArray = covariances[:, None] * np.eye(covariances.shape[1])
        return matrices
    return np.repeat(covariances, n_components // len(covariances), axis=0)


class Starter:
    def __init__(
        self,
        updater: Updater,
        rows: ChunkedRows,
        spread: Spread,
        count: int,
        random: np.random.Generator,
    ) -> None:
        self._updater, self._backend, self._count = updater, updater.backend, count
        self._rows, self._spread, self._random = rows, spread, random
        self._space = Space(spread.units.even_frame(rows.dtype), rows.largest_weight)

    def start(self, known: Known, method: str, shares: Any) -> Mixture:
        """What is not known is estimated from `shares` if there are any, or else from the rows
        nearest to each known mean, or else by `method`."""
        backend, frame = self._backend, self._updater.frame
        weights = means = covariances = None
        if any(part is None for part in known):
            estimate = self._estimate(known, method, shares)
            if all(part is None for part in known):
                return estimate
            (weights, means, _), covariances = estimate
        if known.weights is not None:
            weights = backend.asarray(known.weights)
        if known.means is not None:
            means = (backend.asarray(known.means) - frame.centre) * frame.scale
        if known.covariances is not None:
            sizes = outer(frame.scale) if known.covariances.ndim == 3 else frame.scale**2
            covariances = backend.asarray(known.covariances) * sizes
        return self._updater.mixture(weights, means, covariances, is_estimate=False)

    def _estimate(self, known: Known, method: str, shares: Any) -> Mixture:
        frame, near = self._updater.frame, None
        membership: lloyd.Step | int | Array
        if shares is not None:
            membership = self._checked(shares)
        elif known.means is not None:
            membership = lloyd.step_to(self._space, known.means)
        elif method == "random":
            membership = int(self._random.integers(2**32))
        else:
            is_random = method == "random_from_data"
            draw = seeding.random_centres if is_random else seeding.spread_centres
            centres = draw(self._sample, self._count, self._random)
            if method == "kmeans":
                centres = self._clustered(centres)
                near = (centres - frame.centre) * frame.scale
            membership = lloyd.step_to(self._space, centres)

        def moments_about(anchors: Array, is_final: bool) -> Moments:
            full = is_final and is_full(self._updater.covariance_type)
            unit = self._rows.largest_weight
            return self._rows.total(_given_moments, frame, unit, membership, anchors, full)

        return self._updater.from_membership(moments_about, self._count, near)

    @cached_property
    def _sample(self) -> Points:
        arguments = self._rows, self._space, self._spread, self._count, self._random
        return seeding.representatives(*arguments)

    def _clustered(self, centres: Array) -> Array:
        """k-means on the sample alone, since EM goes on to refine it on all the rows."""
        X, weights = self._sample.X, self._sample.weights
        rows = ChunkedRows.of_matrix(self._backend, X, weights, X[0].nbytes)
        space = self._space._replace(weight_unit=1.0)
        run = lloyd.run_lloyd(rows, space, self._spread, centres, _KMEANS_ITERATIONS, _KMEANS_TOL)
        return run.last.centres

    def _checked(self, responsibilities: Any) -> Array:
        shares, shape = (
            as_array(responsibilities, "responsibilities"),
            (len(self._rows), self._count),
        )
        if shares.shape != shape or shares.dtype.kind not in "biuf":
            raise ValueError(
                f"responsibilities must be numbers of the shape {shape}, not {shares.dtype} of "
                f"the shape {shares.shape}."
            )
        return shares


def _given_moments(
    backend: Backend,
    chunk: Chunk,
    frame: Frame,
    weight_unit: float,
    membership: lloyd.Step | int | Array,
    anchors: Array,
    full: bool,
) -> Moments:
    """Rows belong to their nearest centres, or by random shares with a key, or by given ones."""
    rows, count = framed_rows(backend, chunk, frame, weight_unit), len(anchors)
    if isinstance(membership, lloyd.Step):
        own = lloyd.assignment(backend, chunk, membership)
    elif isinstance(membership, int):
        draws = uniform_draws(backend, membership, chunk.start * count, len(chunk) * count)
        own = _normalised(backend, draws.reshape(len(chunk), count), rows.X.dtype)
    else:
        own = _normalised(backend, membership[chunk.start :][: len(chunk)], rows.X.dtype)
    return given_moments(backend, rows, own, backend.asarray(anchors), is_full=full)


def _normalised(backend: Backend, shares: Array, dtype: Any) -> Array:
    """Checked, with each row scaled to a sum of 1, as (components, rows)."""
    shares = backend.asarray(shares, np.float64)
    refuse_non_finite(shares, lambda at: f"responsibilities column {at}", allow_nan=False)
    largest = shares.max(axis=1, keepdims=True)
    is_bad = (shares.min(axis=1) < 0) | (largest[:, 0] == 0)
    if bool(is_bad.any()):
        raise ValueError(
            f"responsibilities are negative or all zero in row {row_number(is_bad.argmax())}."
        )
    shares = shares / largest
    return backend.contiguous(shares.T / shares.sum(axis=1), dtype)
