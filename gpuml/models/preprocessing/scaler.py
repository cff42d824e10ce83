"""The robust scaler, for every model that chooses its own units.

It standardises winsorised columns. A column has outliers only if a few of its values lie beyond an
empty gap: at least 16 times as far from the median as all the others. Indicators, pixels and heavy
tails have no such gap, and get their plain mean and standard deviation. A sample of rows clears
most columns, so an ordinary table is read once.

Outliers may be real and carry the signal, as the amounts of frauds do. So a model that clips its
rows counts only fill values: missing-value codes such as -999, and whatever lies beyond a wide gap.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gpuml._warnings import warn
from gpuml.data.streaming.chunks import Chunk, row_chunks
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.sampling import sample_rows
from gpuml.kernels.linalg.moments import Moments, column_moments
from gpuml.kernels.sparse.products import sparse_moments
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.models._base.weight_checks import finite_array
from gpuml.runtime.backend import Array, Backend, HostArray, namespace_of, to_host

SAMPLE_ROWS = 63
_SAMPLED_OUTLIERS, _SAMPLED_FILLS = 2, 5  # distinct values; each may stand in any number of rows
_FEW_VALUES = 8  # With fewer in the sample, a column may be this many times as wide as they show.
_SMALL_DEVIATION = 64  # Fill values are large, so a column with no range is searched above this.
_GAP_OCTAVES, _WIDE_GAP_OCTAVES = 4, 14  # that set apart an outlier, and a fill value of any digits
_LEAST_FILL = 95  # in magnitude
_SCANNED_CELLS = 2**19  # With more, a scan for large values costs more than the sample.
# Fewer rows than SMALL_BATCH show no gap. A code among them is a fill value only if it lies
# _FAR_SCALES times as far out as the others, and as many deviations from the earlier rows' mean.
SMALL_BATCH, _FAR_SCALES = 16, 64
_N_EXPONENTS, _EXPONENT_BIAS, _MANTISSA_BITS = 2048, 1023, 52  # of float64
_COLUMNS_PER_PASS = 1024
_SEARCHED_PER_CELL, _FEWEST_SEARCHED = 2, 64  # columns of sparse rows
_FAR_OFFSET = 2**10  # in deviations


class Scaler(NamedTuple):
    """float64 (columns,) on the host. NaN cells and rows of zero weight do not count."""

    centres: HostArray
    scales: HostArray
    """Like `centres`, of the clipped columns. A constant column's is exactly zero."""
    low: HostArray
    high: HostArray
    """The bounds for clipping, two to four times as far from the median as the farthest inlier.
    They are infinite in a column without outliers."""
    medians: HostArray
    """See `sample_medians`."""
    ranges: HostArray
    """The distance from the median that holds all but a few of the sampled values. It is zero
    where the sample has at most two distinct values."""
    mads: HostArray
    """The median absolute deviation of the other distinct sampled values, or likewise zero."""
    moments: Moments
    """Of the columns as they are, with the largest row weight counted as 1."""

    @classmethod
    def of(
        cls, rows: ChunkedRows, moments: Moments | None = None, *, fills_only: bool = False
    ) -> "Scaler":
        """A caller that has the columns' `moments` already saves a pass. With `fills_only`, real
        outliers are left as they are."""
        if rows.is_sparse:
            return cls._of_sparse(rows, fills_only)
        sample = sample_rows(rows, SAMPLE_ROWS)
        n_outliers = _SAMPLED_FILLS if fills_only else _SAMPLED_OUTLIERS
        medians, ranges, mads, n_distinct = _sample_statistics(sample, n_outliers)
        moments = moments or _merged(rows.map(_moments, medians, rows.largest_weight))
        high, deviations = np.full(rows.n_columns, np.inf), np.sqrt(moments.variance)
        scaler = cls(moments.mean.copy(), deviations, -high, high, medians, ranges, mads, moments)
        widest = np.where(n_distinct < _FEW_VALUES, _FEW_VALUES * ranges, ranges)
        widest[ranges == 0] = _SMALL_DEVIATION
        has_underflowed = (deviations == 0) & (n_distinct > 1)
        widest *= 1 + fills_only  # Their range leaves out more of the sample.
        suspects = np.flatnonzero(~(deviations <= widest) | has_underflowed)
        for start in range(0, len(suspects), _COLUMNS_PER_PASS):
            scaler._winsorise(rows, suspects[start : start + _COLUMNS_PER_PASS], fills_only)
        return scaler

    @classmethod
    def _of_sparse(cls, rows: ChunkedRows, fills_only: bool) -> "Scaler":
        """Only the columns with the largest values are made dense and searched for outliers, so
        that the time follows the stored cells. The others' medians count as zero."""
        moments, largest = reduce(
            lambda a, b: (a[0].merged(b[0]), np.maximum(a[1], b[1])),
            rows.map(_sparse_moments, rows.largest_weight),
        )
        high, (medians, mads) = np.full(rows.n_columns, np.inf), np.zeros((2, rows.n_columns))
        deviations, columns = np.sqrt(moments.variance), np.flatnonzero(largest > _LEAST_FILL / 2)
        most = max(int(_SEARCHED_PER_CELL * (rows.encoding.cells_per_row or 0)), _FEWEST_SEARCHED)
        columns = np.sort(columns[np.argsort(-largest[columns], kind="stable")[:most]])
        scaler = cls(moments.mean.copy(), deviations, -high, high, medians, largest, mads, moments)
        if len(columns):
            known = Moments(*(part[columns] for part in moments))
            searched = cls.of(rows.dense_columns(columns), known, fills_only=fills_only)
            for whole, part in zip(scaler[:-1], searched[:-1], strict=True):
                whole[columns] = part
        return scaler

    @classmethod
    def of_batch(cls, rows: ChunkedRows, centres: HostArray, scales: HostArray) -> "Scaler":
        """For fill values in one batch of many. A few rows show no gap, so their codes are judged
        by the centres and scales of earlier ones, and clipped to the batch's other values."""
        scaler = cls.of(rows, fills_only=True)
        if len(rows) < SMALL_BATCH:
            X = to_host(rows.matrix("the batch"))
            distances, is_coded = np.abs(X - centres), is_code(X)
            usual = np.maximum(scales, (distances * ~is_coded).max(axis=0))
            is_fill = is_coded & (distances / _FAR_SCALES > usual)
            if len(columns := np.flatnonzero(is_fill.any(axis=0))):
                others = np.where(is_fill, centres, X)[:, columns]
                scaler.low[columns], scaler.high[columns] = others.min(axis=0), others.max(axis=0)
                scaler.medians[columns] = centres[columns]
                scaler._measure_clipped(rows, columns, np.ones(len(columns)))
        return scaler

    @property
    def deviations(self) -> HostArray:
        """The standard deviations of the columns as they are."""
        deviations: HostArray = np.where(
            self.has_outliers, np.sqrt(self.moments.variance), self.scales
        )
        return deviations

    @property
    def has_outliers(self) -> HostArray:
        has_outliers: HostArray = np.isfinite(self.high)
        return has_outliers

    @property
    def bounds(self) -> HostArray | None:
        """`low` and `high` as one array for a model to keep, or None if there are no outliers."""
        return np.stack([self.low, self.high]) if self.has_outliers.any() else None

    def imputed(self, backend: Backend, y: Array) -> Array:
        """Targets with the median for each fill value. Clipped, they would bias the answers."""
        low, high, medians = map(backend.asarray, (self.low, self.high, self.medians))
        return backend.xp.where(((y < low) | (y > high)) & is_code(y), medians, y)

    def _winsorise(self, rows: ChunkedRows, columns: HostArray, fills_only: bool) -> None:
        """Look for a gap in these columns, and measure them again if they need it."""
        medians, ranges = self.medians[columns], self.ranges[columns]
        counts = to_host(rows.total(_exponent_counts, columns, medians, False))
        last, has_gap = _last_inlier_exponents(counts, ranges)
        if fills_only and len(at := np.flatnonzero(has_gap)):
            real = to_host(rows.total(_exponent_counts, columns[at], medians[at], True))
            last[at], has_gap[at] = _last_inlier_exponents(counts[at], ranges[at], real)
            farthest = _N_EXPONENTS - 2 - (counts[:, -2::-1] > 0).argmax(axis=1)
            has_gap &= farthest >= _exponents(np.fmax(_LEAST_FILL - np.abs(medians), 0) / 2)
        with np.errstate(over="ignore"):
            radii = np.where(has_gap, np.ldexp(8.0, last - _EXPONENT_BIAS), np.inf)
            self.low[columns], self.high[columns] = medians - radii, medians + radii
        again = has_gap | ~np.isfinite(self.scales[columns]) | (self.scales[columns] == 0)
        if again.any():  # In units of the inliers' range, no square overflows or underflows.
            self._measure_clipped(rows, columns[again], np.ldexp(1.0, last[again] - _EXPONENT_BIAS))

    def _measure_clipped(self, rows: ChunkedRows, columns: HostArray, units: HostArray) -> None:
        origin, bounds = self.medians[columns] / units, (self.low[columns], self.high[columns])
        parts = rows.map(_clipped_moments, origin, rows.largest_weight, columns, bounds, units)
        moments = _merged(parts)
        self.centres[columns] = moments.mean * units
        self.scales[columns] = np.sqrt(moments.variance) * units


def is_code(values: Array) -> Array:
    """Whether each is written as missing-value codes are: in nines (-99, 9998, 999.9, and 1e8,
    which is 99999999 in float32), as the limit of an integer type, or beyond 1e20."""
    xp = namespace_of(values)
    sizes = xp.clip(xp.abs(values.astype(np.float64)), 1, 1e20)
    to_ten = xp.rint(10 ** xp.rint(xp.log10(sizes))) - sizes
    to_two = xp.rint(2 ** xp.rint(xp.log2(sizes))) - sizes
    is_nines = ((to_ten > 0) & (to_ten < 5)) | ((xp.abs(to_ten) < 1e-7 * sizes) & (sizes >= 1e8))
    is_limit = (to_two >= 0) & (to_two <= 1) & (sizes >= 2**15 - 1)
    return (sizes > _LEAST_FILL) & (is_nines | is_limit)


def is_clear(X: Array) -> bool:
    """Whether a quick scan shows that a small table has no fill values that would stand out in it.
    A 99 does not beside real values in the hundreds, as of pixels."""
    if X.size > _SCANNED_CELLS or not X.min() > -_LEAST_FILL:
        return False
    return (most := float(X.max())) < _LEAST_FILL or 100 <= most < 900 + _LEAST_FILL


def winsorised(
    backend: Backend, X: Array, weights: Array | None = None
) -> tuple[Array, HostArray, HostArray]:
    """C-ordered or sparse rows with their fill values clipped, and their means and variances."""
    if weights is None and not isinstance(X, SparseRows) and is_clear(X):
        moments = column_moments(backend, X)
        return X, moments.mean, moments.variance
    scaler = Scaler.of(ChunkedRows.of_matrix(backend, X, weights), fills_only=True)
    return clipped(backend, X, scaler.bounds), scaler.centres, scaler.scales**2


def warn_of_imputing(backend: Backend, scaler: Scaler, y: Array) -> None:
    """If `imputed` changes any of these targets."""
    if len(fills := y[scaler.imputed(backend, y) != y]):
        warn(
            f"The target holds {float(fills[0]):.9g}, far from all its other values. It was taken "
            "for a missing-value code, and replaced by the median. Leave such rows out."
        )


def divisors(scales: HostArray, dtype: Any) -> HostArray:
    """The scales, with 1 for a column that is constant or too narrow to divide by in `dtype`."""
    return np.where(scales > np.finfo(dtype).tiny, scales, 1.0)


def clipped(backend: Backend, X: Array, bounds: HostArray | None) -> Array:
    """X within these bounds, in its own dtype. It is not copied if there are none."""
    if bounds is None:
        return X
    with np.errstate(over="ignore"):
        low, high = backend.asarray(bounds.astype(X.dtype))
    if not isinstance(X, SparseRows):
        return backend.xp.clip(X, low, high)
    X = X.storing(np.flatnonzero((bounds[0] > 0) | (bounds[1] < 0)))  # Their zeros are clipped too.
    return X.with_values(backend.xp.clip(X.values, low[X.columns], high[X.columns]))


def far_centres(centres: HostArray, deviation: float) -> HostArray:
    """The centres that must be subtracted from sparse rows before any product, lest it cancel, and
    zero for the others. Such columns have hardly any zeros, so that stores few more cells."""
    return np.where(np.abs(centres) > _FAR_OFFSET * deviation, centres, 0.0)


def check_scaling(prefix: str, centres: Any, scales: Any, count: int, bounds: Any = None) -> None:
    """For `check_loaded`, of attributes whose names begin with `prefix`."""
    finite_array(centres, (count,), f"centres ({prefix}centres_)")
    finite_array(scales, (count,), f"scales ({prefix}scales_)")
    if not (scales > 0).all():
        raise ValueError(f"its scales ({prefix}scales_) are not all above zero")
    check_bounds(prefix, bounds, count)


def check_bounds(prefix: str, bounds: Any, count: int) -> None:
    if bounds is not None and not (bounds.shape == (2, count) and (bounds[0] <= bounds[1]).all()):
        raise ValueError(f"its {prefix}bounds_ are not a low and a high value for each column")


def sample_medians(sample: HostArray) -> HostArray:
    """The median of each column's distinct values, so that a fill value counts once however common
    it is. Being one of the values, it is exact in their dtype."""
    return _sample_statistics(sample, 0)[0].astype(sample.dtype)


def _sample_statistics(sample: HostArray, n_outliers: int) -> tuple[HostArray, ...]:
    """Of each column's distinct values: the `Scaler`'s medians, ranges and mads, and the count."""
    values, columns = np.sort(np.array(sample.T, np.float64, order="C")), np.arange(sample.shape[1])
    values[:, 1:][values[:, 1:] == values[:, :-1]] = np.nan
    values.sort()
    counts = len(sample) - np.isnan(values).sum(axis=1)
    lower, upper = values[columns, (counts - 1) // 2], values[columns, counts // 2]
    medians = np.where(counts > 0, np.where(np.abs(lower) <= np.abs(upper), lower, upper), 0)
    with np.errstate(over="ignore"):
        distances = np.sort(np.abs(values - medians[:, None]))
    ranks = np.stack([np.maximum(counts - 1 - n_outliers, counts // 2), counts // 2]) * (counts > 2)
    return medians, *np.fmax(distances[columns, ranks], 0), counts


def _last_inlier_exponents(
    counts: HostArray, ranges: HostArray, real: HostArray | None = None
) -> tuple[HostArray, HostArray]:
    """The last exponent before each histogram's first gap, and whether any follows that gap. The
    search starts from the sample's range, or where it gave none from the median distance. Given
    the histogram of the `real` values, a gap must be wide if any of those follows it."""
    exponents, totals = np.arange(_N_EXPONENTS), counts[:, 1:-1].cumsum(axis=1)
    middle = 1 + (2 * totals >= totals[:, -1:]).argmax(axis=1)
    first = np.where(ranges > 0, _exponents(ranges / 2), middle)
    is_used = (counts > 0) & (exponents < _N_EXPONENTS - 1)  # The last is that of NaN.
    latest = np.maximum.accumulate(np.where(is_used, exponents, 1), axis=1)
    widths: Any = _GAP_OCTAVES
    if real is not None:
        farthest = np.where(is_used & (real > 0), exponents, 0).max(axis=1, keepdims=True)
        widths = np.where(exponents > farthest, _GAP_OCTAVES, _WIDE_GAP_OCTAVES)
    is_gap = (latest >= first[:, None]) & (exponents - latest >= widths)
    is_gap[:, -1] = True
    last = latest[np.arange(len(counts)), is_gap.argmax(axis=1)]
    return last, last < latest[:, -1]


def _exponents(magnitudes: Array) -> Array:
    return magnitudes.view(np.int64) >> _MANTISSA_BITS


def _merged(parts: Iterator[Moments]) -> Moments:
    return reduce(Moments.merged, parts)


def _blocks(
    backend: Backend, chunk: Chunk, columns: HostArray
) -> Iterator[tuple[Array, Array | None]]:
    """These columns as float64, and the weights, a few rows at a time."""
    index, weights = backend.asarray(columns), chunk.weights
    for span in row_chunks(backend, len(chunk), 40 * len(columns)):
        block = backend.contiguous(chunk.matrix[span][:, index], np.float64)
        yield block, None if weights is None else weights[span]


def _moments(backend: Backend, chunk: Chunk, origin: HostArray, weight_unit: float) -> Moments:
    weights = None if chunk.weights is None else chunk.weights / weight_unit
    return column_moments(backend, chunk.X, weights, to_host(origin))


def _sparse_moments(
    backend: Backend, chunk: Chunk, weight_unit: float
) -> tuple[Moments, HostArray]:
    weights = None if chunk.weights is None else chunk.weights / weight_unit
    return sparse_moments(backend, chunk.X, weights)


def _exponent_counts(
    backend: Backend, chunk: Chunk, columns: HostArray, medians: HostArray, skips_codes: bool
) -> Array:
    """For each column, a histogram of the binary exponents of half the distances from the median.
    Halves cannot overflow."""
    xp, size = backend.xp, len(columns) * _N_EXPONENTS
    counts, offsets = xp.zeros(size, np.int64), xp.arange(0, size, _N_EXPONENTS)
    for block, weights in _blocks(backend, chunk, columns):
        exponents = _exponents(xp.abs(block / 2 - backend.asarray(medians) / 2))
        if weights is not None:
            exponents *= weights[:, None] > 0
        if skips_codes:
            exponents *= ~is_code(block)
        counts += xp.bincount((exponents + offsets).ravel(), minlength=size)
    return counts.reshape(-1, _N_EXPONENTS)


def _clipped_moments(
    backend: Backend,
    chunk: Chunk,
    origin: HostArray,
    weight_unit: float,
    columns: HostArray,
    bounds: tuple[HostArray, HostArray],
    units: HostArray,
) -> Moments:
    def moments(block: Array, weights: Array | None) -> Moments:
        block = backend.xp.clip(block, *map(backend.asarray, bounds)) / backend.asarray(units)
        weights = None if weights is None else weights / weight_unit
        return column_moments(backend, block, weights, to_host(origin))

    return _merged(moments(*pair) for pair in _blocks(backend, chunk, columns))
