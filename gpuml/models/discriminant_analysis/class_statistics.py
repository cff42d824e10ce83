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
_UNBOUNDED = [[-np.inf], [np.inf]]
_LEAST_BOUND = 32  # standard deviations from the mean, for a fill value
_FEWEST_EARLIER = 8  # rows, to judge a small batch by
_FAR_APART, _WIDEST = 30, 10  # in deviations of the median class


class Fills(NamedTuple):
    """The columns that have fill values, the bounds of their inliers, and by class what replaces
    the others: NaN to keep them."""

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
    rows: ChunkedRows,
    classes: HostArray,
    centre: HostArray | None = None,
    fills: Fills | None = None,
) -> Moments:
    parts = rows.map(_chunk_moments, classes, centre, fills)
    return reduce(Moments.merged, (part for part in parts if part is not None))


def fill_values(
    rows: ChunkedRows, classes: HostArray, scaler: Scaler, binary: HostArray | None
) -> Fills | None:
    """They take the mean of their class's inliers. Those of a two-valued column, or of a class that
    unlike others mostly lies out there, are true values."""
    columns = np.flatnonzero(scaler.has_outliers & (binary is None or np.isinf(binary[0])))
    if not len(columns):
        return None
    fills = Fills(columns, scaler.low[columns], scaler.high[columns])
    totals, sums = map(to_host, rows.total(_inlier_sums, classes, fills, rows.largest_weight))
    weights, sums = np.hsplit(sums, 2)
    rates = 1 - weights / np.where(totals > 0, totals, np.nan)[:, None]
    is_far = rates > np.maximum(0.5, 1.5 * np.nanmin(rates, axis=0)).clip(max=1 - 1e-9)
    means = sums / np.where(weights > 0, weights, 1)
    return fills._replace(replacements=np.where(is_far, np.nan, means))


def fill_values_after(rows: ChunkedRows, earlier: Moments) -> Fills | None:
    """Those of a small batch, judged by the earlier rows and replaced by their class means."""
    known = pooled(earlier)
    is_measured = (known.variance > 0) & (earlier.weight.sum() >= _FEWEST_EARLIER)
    scaler = Scaler.of_batch(rows, known.mean, np.where(is_measured, known.variance**0.5, np.inf))
    if not len(columns := np.flatnonzero(scaler.has_outliers)):
        return None
    means = np.where(earlier.weight > 0, earlier.mean[:, columns], np.nan)
    low, high = _widened(np.stack([scaler.low, scaler.high]), known)[:, columns]
    return Fills(columns, low, high, means)


def fill_bounds(
    fills: Fills | None, earlier: HostArray | None, moments: Moments
) -> HostArray | None:
    """As `NormalBayesClassifier.input_bounds_`, from the last batch and the `moments` of all."""
    if fills is None and earlier is None:
        return None
    bounds = np.repeat(_UNBOUNDED, moments.mean.shape[1], 1) if earlier is None else earlier.copy()
    if fills is not None:
        are_kept = np.isnan(fills.replacements).any(axis=0)
        bounds[:, fills.columns] = np.where(are_kept, _UNBOUNDED, [fills.low, fills.high])
    return _widened(bounds, pooled(moments)) if np.isfinite(bounds).any() else None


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
    """As `NormalBayesClassifier.binary_values_`."""
    if not len(columns := np.flatnonzero(scaler.ranges == 0)):
        return None
    values = np.repeat(_UNBOUNDED, rows.n_columns, axis=1)
    values[:, columns] = _two_values(np.concatenate(list(rows.map(_chunk_values, columns))))
    return values if np.isfinite(values).any() else None


def merged_values(first: HostArray | None, second: HostArray | None) -> HostArray | None:
    return None if first is None or second is None else _two_values(np.concatenate([first, second]))


def _widened(bounds: HostArray, columns: Moments) -> HostArray:
    """One batch may show less of a heavy tail than the other rows do."""
    low, high = columns.mean + np.outer([-_LEAST_BOUND, _LEAST_BOUND], columns.variance**0.5)
    return np.stack([np.minimum(bounds[0], low), np.maximum(bounds[1], high)])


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


def _chunk_values(backend: Backend, chunk: Chunk, columns: HostArray) -> HostArray:
    X = backend.xp.take(chunk.X, backend.asarray(columns), axis=1)
    X = X if chunk.weights is None else X[chunk.weights > 0]
    return _two_values(X) if len(X) else np.empty(X.shape)


def _inlier_sums(
    backend: Backend, chunk: Chunk, classes: HostArray, fills: Fills, weight_unit: float
) -> tuple[Array, Array]:
    """Each class's weight, and side by side the weights and the sums of its inliers."""
    xp, (values, is_inlier) = backend.xp, fills.split(backend, chunk.X)
    terms = backend.contiguous(xp.concatenate([is_inlier, values * is_inlier], axis=1))
    codes, weights = class_codes(backend, chunk, classes), relative_weights(chunk, weight_unit)
    return sum_groups(backend, terms, codes, len(classes), weights, xp.zeros(terms.shape[1]))[:2]


def _chunk_moments(
    backend: Backend,
    chunk: Chunk,
    classes: HostArray,
    centre: HostArray | None,
    fills: Fills | None,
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
    if fills is not None:
        X, (values, is_inlier) = X.copy(), fills.split(backend, X)
        means = backend.asarray(fills.replacements)[codes]
        values = xp.where(is_inlier | xp.isnan(means), values, means)
        X[:, backend.asarray(fills.columns)] = values.astype(X.dtype)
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
