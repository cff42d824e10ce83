"""Where a table's columns lie and how widely they spread: the units of a Gaussian fit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuml.data.row_numbers import counting_rows_from, row_number
from gpuml.data.streaming.chunks import Chunk, Encoding
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.sampling import spread_rows
from gpuml.data.streaming.sources import RowSource
from gpuml.kernels.distance.packing import Frame, scale_for
from gpuml.kernels.gaussian.em import Rows
from gpuml.kernels.linalg.group_sums import GroupSums, sum_groups
from gpuml.models._base.numeric import NumericEstimator
from gpuml.models.preprocessing.robust_scale import N_TYPICAL_ROWS, middles, spaced_rows, spreads
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_SAMPLE_ROWS, _SAMPLE_CELLS = 255, 2**17
_ROUNDING = 1e-13  # A variance this small a share of the mean square is that of a constant.
# In typical spreads: a deviation too wide to trust, and the one that stands in for it.
_SWOLLEN, _WIDEST = 30, 10
_FLOAT32_RANGE = 2.0**24  # The most typical spreads in a deviation for which float32 will do.
_BYTES_BESIDE_PANELS = 48  # for each row: weights, labels, distances and the like


class Sample(NamedTuple):
    """Training rows on the device."""

    X: Array
    weights: Array | None
    """float64, divided by the largest so that no sum overflows. None if there are none."""
    weight_unit: float
    """What they were divided by."""

    @classmethod
    def of(cls, chunk: Chunk, weight_unit: float) -> "Sample":
        def sample() -> Sample:
            weights = None if chunk.weights is None else chunk.weights / weight_unit
            return cls(chunk.X, weights, weight_unit)

        return chunk.kept("sample", sample)

    def rows_in(self, backend: Backend, frame: Frame) -> Rows:
        if self.weights is None:
            return Rows(self.X, frame, backend.xp.ones(len(self.X), self.X.dtype))
        return Rows(self.X, frame, self.weights.astype(self.X.dtype))

    def some_rows(self) -> HostArray:
        X = self.X if self.weights is None or self.weights.all() else self.X[self.weights > 0]
        return to_host(X[spaced_rows(len(X))])


class Units(NamedTuple):
    """float64 (columns,) on the host."""

    centre: HostArray
    deviations: HostArray
    """Standard deviations, exactly zero for a constant column."""

    @classmethod
    def from_sums(cls, centre: HostArray, sums: GroupSums) -> "Units":
        """From sums about `centre`, over any groups and any number of chunks."""
        weights, gaps, squares = map(to_host, sums)
        mean_squares = squares / weights.sum()
        variances = mean_squares - (gaps.sum(axis=0) / weights.sum()) ** 2
        return cls(centre, np.sqrt(np.where(variances > _ROUNDING * mean_squares, variances, 0)))

    def frame(self, dtype: Any) -> Frame:
        """Each column on its own scale."""
        return Frame(self.centre, scale_for(self.deviations, dtype))

    def even_frame(self, dtype: Any) -> Frame:
        """All columns on one scale, which keeps distances in proportion."""
        scale = scale_for(self.deviations.max(), dtype)
        return Frame(self.centre, np.full(len(self.centre), scale))


class Spread(NamedTuple):
    """The units of all rows, beside those of the typical ones, which no outlier moves."""

    units: Units
    typical: HostArray
    """Each column's median gap from the centre, among rows that have one. Zero if none has."""
    reach: float
    """The same of each row's widest gap."""
    weight: float
    squares: float
    """The sum of the rows' weighted squared distances from the centre. Both are in units of the
    largest weight."""

    @classmethod
    def of(cls, rows: ChunkedRows) -> "Spread":
        count = min(max(_SAMPLE_CELLS // rows.n_columns, N_TYPICAL_ROWS), _SAMPLE_ROWS)
        some = spread_rows(rows, count)
        centre = middles(some).astype(np.float64)
        sums = rows.total(_sums_about, centre, rows.largest_weight)
        sums = GroupSums(*map(to_host, sums))
        reach = spreads(np.abs(some - centre).max(axis=1, keepdims=True), np.zeros(1))
        totals = float(sums.weights.sum()), float(sums.squares.sum())
        return cls(Units.from_sums(centre, sums), spreads(some, centre), float(reach[0]), *totals)

    def steady_deviations(self) -> HostArray:
        return capped(self.units.deviations, self.typical)

    def comparable_deviations(self) -> HostArray:
        """For distances over all columns, which an outlier in a constant column would also sway."""
        return capped(self.steady_deviations(), self.reach)

    @property
    def is_extreme(self) -> bool:
        """Whether float32 would lose the typical rows beside the farthest."""
        scales = np.where(self.typical > 0, np.minimum(self.typical, self.reach), self.reach)
        return bool(self.reach and (self.units.deviations > _FLOAT32_RANGE * scales).any())


class SampleEstimator(NumericEstimator):
    """An estimator that is fitted on chunks of weighted rows."""

    def _chunked(
        self, backend: Backend, source: RowSource, n_copies: int, extra_bytes: int = 0
    ) -> ChunkedRows:
        """Each row needs room for `n_copies` of itself in panels, and for `extra_bytes`."""
        row_bytes = self.columns_.count * np.dtype(self.columns_.dtype).itemsize
        work_bytes = n_copies * row_bytes + extra_bytes + _BYTES_BESIDE_PANELS
        return ChunkedRows(backend, source, super()._encoding(), work_bytes)

    def _encoding(self) -> Encoding:
        """Answers go through `_map_reaching`, whose kernels show whether a check is needed."""
        return Encoding(*super()._encoding()[:2], None)

    def _map_reaching(
        self, X: Any, compute: Callable[[Backend, Array], tuple[Array, float]], bytes_per_row: int
    ) -> Array:
        """As `_map_rows`, for a function that also gives the reach of its unchecked rows."""
        n_done = 0

        def answer(backend: Backend, rows: Array) -> Array:
            nonlocal n_done
            result, reach = compute(backend, backend.contiguous(rows))
            if not reach <= limits.MAX_MEASURED_MAGNITUDE:
                with counting_rows_from(row_number(n_done)):
                    self._check_values(self.columns_, rows)
            n_done += len(rows)
            return result

        return self._map_rows(X, answer, bytes_per_row + 16 * self.columns_.count + 32)

    def _measured(
        self, backend: Backend, source: RowSource, n_copies: int, extra_bytes: int = 0
    ) -> tuple[ChunkedRows, Spread]:
        """As `_chunked`, with the rows' spread. An extreme one turns the model to float64."""
        rows = self._chunked(backend, source, n_copies, extra_bytes)
        spread = Spread.of(rows)
        if spread.is_extreme and rows.dtype == np.float32:
            self.columns_ = replace(self.columns_, dtype="float64")
            rows = self._chunked(backend, source, n_copies, extra_bytes)
        return rows, spread


def capped(deviations: HostArray, typical: Any) -> HostArray:
    """Deviations, but for those that outliers have swollen far past a typical spread above zero."""
    is_swollen = (typical > 0) & (deviations > _SWOLLEN * typical)
    return np.where(is_swollen, _WIDEST * typical, deviations)


def _sums_about(backend: Backend, chunk: Chunk, centre: HostArray, unit: float) -> GroupSums:
    X, weights, _ = Sample.of(chunk, unit)
    one_group = backend.xp.zeros(len(X), np.int32)
    return sum_groups(backend, X, one_group, 1, weights, backend.asarray(centre))
