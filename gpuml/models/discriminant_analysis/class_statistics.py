"""What the normal Bayes classifier needs to know of its rows. That of any chunks can be merged.

Class moments are on the host, in the units of X, with weights (classes, 1) and full scatters.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.schema import class_codes
from gpuml.kernels.distance.packing import AffineScaler, scale_for
from gpuml.kernels.gaussian.em import Rows, given_moments
from gpuml.kernels.gaussian.parameters import estimate
from gpuml.kernels.linalg.group_sums import sum_groups
from gpuml.kernels.linalg.moments import Moments
from gpuml.models.cluster.base import relative_weights
from gpuml.models.mixture.covariances import diagonals, outer
from gpuml.models.preprocessing.scaler import Scaler
from gpuml.runtime.backend import Array, Backend, HostArray, namespace_of, to_host

_CONSTANT = 1e-7  # A class's deviation this small a share of the values is rounding.
_FOLD = 32
_FAR_APART, _WIDEST = 30, 10  # in deviations of the median class


class _Outliers(NamedTuple):
    """The columns that have outliers, the bounds of their inliers, and by class what replaces the
    others: NaN to keep them."""

    columns: Array
    low: Array
    high: Array
    replacements: Array = None

    def split(self, backend: Backend, X: Array) -> tuple[Array, Array]:
        """Those columns of X, and where they hold inliers."""
        columns, low, high = map(backend.asarray, self[:3])
        values = X[:, columns]
        return values, (values >= low) & (values <= high)


def class_moments(
    rows: ChunkedRows, classes: HostArray, scaler: Scaler | None = None, *, impute: bool = False
) -> Moments:
    """With `impute`, the scaler's outliers take the mean of their class's inliers. Those of a class
    that consists mostly of them are its true values, and stay."""
    centre, outliers = None if scaler is None else scaler.medians, None
    if scaler is not None and impute and len(columns := np.flatnonzero(scaler.has_outliers)):
        outliers = _Outliers(columns, scaler.low[columns], scaler.high[columns])
        totals, sums = map(
            to_host, rows.total(_inlier_sums, classes, outliers, rows.largest_weight)
        )
        weights, sums = np.split(sums, 2, axis=1)
        is_usual = (weights > 0) & (2 * weights >= totals[:, None])
        outliers = outliers._replace(replacements=sums / np.where(is_usual, weights, np.nan))
    parts = rows.map(_chunk_moments, classes, centre, outliers)
    return reduce(Moments.merged, (part for part in parts if part is not None))


def placed(moments: Moments, places: HostArray, n_classes: int) -> Moments:
    """The same classes at these places among more."""
    wider = Moments(*(np.zeros((n_classes, *part.shape[1:])) for part in moments))
    for target, part in zip(wider, moments, strict=True):
        target[places] = part
    return wider


def covariances(moments: Moments) -> HostArray:
    matrices: HostArray = moments.scatter / _degrees_of_freedom(moments.weight)[:, :, None]
    return matrices


def pooled(moments: Moments) -> Moments:
    """The column moments of all classes together, for a total weight of 1."""
    weights, means, scatters = moments
    shares, centre = weights[:, 0] / weights.sum(), means[weights.argmax()]
    shift = shares @ (means - centre)
    within = np.maximum(diagonals(scatters), 0).sum(axis=0) / weights.sum()
    between = shares @ (means - centre - shift) ** 2
    return Moments(np.ones_like(centre), centre + shift, within + between)


def shrinkage_units(moments: Moments) -> HostArray:
    """The columns' standard deviations, capped so that a far class does not blur the near ones."""
    deviations, weights = np.sqrt(pooled(moments).variance), moments.weight
    variances = np.maximum(diagonals(moments.scatter), 0) / _degrees_of_freedom(weights)
    by_class = np.stack([np.sqrt(variances), np.abs(moments.mean)])[:, weights[:, 0] > 0]
    median, magnitude = np.sort(by_class, axis=1)[:, (by_class.shape[1] - 1) // 2]
    is_resolved = median > _CONSTANT * np.minimum(deviations, magnitude)
    is_far = is_resolved & (deviations > _FAR_APART * median)
    units: HostArray = np.where(is_far, _WIDEST * median, deviations)
    return units


def binary_values(rows: ChunkedRows, scaler: Scaler) -> HostArray | None:
    """As `NormalBayesClassifier.binary_values_`. Outliers do not count."""
    columns = np.flatnonzero((scaler.ranges == 0) | scaler.has_outliers)
    if not len(columns):
        return None
    bounds = _Outliers(columns, scaler.low[columns], scaler.high[columns])
    medians = scaler.medians[columns] if scaler.has_outliers.any() else None
    values = np.repeat([[-np.inf], [np.inf]], rows.n_columns, axis=1)
    values[:, columns] = _two_values(np.concatenate(list(rows.map(_chunk_values, bounds, medians))))
    return values if np.isfinite(values).any() else None


def merged_values(first: HostArray | None, second: HostArray | None) -> HostArray | None:
    return None if first is None or second is None else _two_values(np.concatenate([first, second]))


def _degrees_of_freedom(counts: HostArray) -> HostArray:
    """n - 1 from two rows up, n below one, and no jump between."""
    return np.where(counts > 0, np.maximum(counts - 1, np.minimum(counts, 1)), 1)


def _two_values(X: Array) -> HostArray:
    """Each column's least and greatest value if it has no others, and otherwise infinities."""
    if isinstance(X, np.ndarray) and len(X) > _FOLD**2 > X.shape[1]:  # Narrow rows reduce slowly.
        whole, width = len(X) - len(X) % _FOLD, X.shape[1]
        folded = _two_values(X[:whole].reshape(-1, _FOLD * width)).reshape(-1, width)
        X = np.concatenate([folded, X[whole:]])
    xp, low, high = namespace_of(X), X.min(axis=0), X.max(axis=0)
    is_binary = ((low == X) | (high == X)).all(axis=0)
    return to_host(xp.stack([xp.where(is_binary, low, -np.inf), xp.where(is_binary, high, np.inf)]))


def _chunk_values(
    backend: Backend, chunk: Chunk, bounds: _Outliers, medians: HostArray | None
) -> HostArray:
    if medians is None:
        X = backend.xp.take(chunk.X, backend.asarray(bounds.columns), axis=1)
    else:
        X, is_inlier = bounds.split(backend, chunk.X)
        X = backend.xp.where(is_inlier, X, backend.asarray(medians))
    X = X if chunk.weights is None else X[chunk.weights > 0]
    return _two_values(X) if len(X) else np.empty(X.shape)


def _inlier_sums(
    backend: Backend, chunk: Chunk, classes: HostArray, outliers: _Outliers, weight_unit: float
) -> tuple[Array, Array]:
    """Each class's weight, and side by side the weights and the sums of its inliers."""
    xp, (values, is_inlier) = backend.xp, outliers.split(backend, chunk.X)
    terms = backend.contiguous(xp.concatenate([is_inlier, values * is_inlier], axis=1))
    codes, weights = class_codes(backend, chunk, classes), relative_weights(chunk, weight_unit)
    return sum_groups(backend, terms, codes, len(classes), weights, xp.zeros(terms.shape[1]))[:2]


def _chunk_moments(
    backend: Backend,
    chunk: Chunk,
    classes: HostArray,
    centre: HostArray | None,
    outliers: _Outliers | None,
) -> Moments | None:
    """One pass for the means, about `centre` or else the heaviest row, and one about the means."""
    xp, X, weights = backend.xp, chunk.X, chunk.weights
    unit = 1.0 if weights is None else float(weights.max())
    if unit == 0:
        return None
    codes, weights = (
        class_codes(backend, chunk, classes),
        None if weights is None else weights / unit,
    )
    if outliers is not None:
        X, (values, is_inlier) = X.copy(), outliers.split(backend, X)
        means = backend.asarray(outliers.replacements)[codes]
        values = xp.where(is_inlier | xp.isnan(means), values, means)
        X[:, backend.asarray(outliers.columns)] = values.astype(X.dtype)
    heaviest = 0 if weights is None else int(weights.argmax())
    origin = backend.contiguous(X[heaviest] if centre is None else centre, np.float64)
    counts, sums, squares = sum_groups(backend, X, codes, len(classes), weights, origin)
    shifts = sums / xp.where(counts > 0, counts, 1.0)[:, None]
    scale = backend.asarray(scale_for(np.sqrt(to_host(squares / counts.sum())), X.dtype))
    weights = xp.ones(len(X), X.dtype) if weights is None else weights.astype(X.dtype)
    anchors = backend.contiguous(shifts * scale, X.dtype)
    sums = given_moments(
        backend, Rows(X, AffineScaler(origin, scale), weights), codes, anchors, is_full=True
    )
    scatters = estimate(backend, *sums[:3], anchors).covariances
    scatters *= sums.weights[:, None, None]
    scatters *= unit / outer(scale)
    return Moments(to_host(counts)[:, None] * unit, to_host(origin + shifts), to_host(scatters))
