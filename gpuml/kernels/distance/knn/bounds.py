"""Error bounds on a distance, from a sum in float32.

For a scaled query q and a scaled row x, the kernels sum in float32

    F = offset(x) - 2 q.x     or, for Manhattan,     F = offset(x) + sum |q - x|.

The direct distance times `distance_scale` then lies between F + offset(q) and that plus the margins
of both. With u = 2^-24, D columns and s the sum of the two norms, rounding the coordinates costs at
most 4us, summing the norms Dus, and summing F 2(D + 2)us. The bound of 4(D + 4)us, compounded,
covers these, the rounding of the offsets and that of the direct sum. It is made up row by row, so
an outlier widens no margin but its own. Clipping a huge coordinate can only shorten a distance:
that keeps the lower bound, and the margin becomes infinite.

The inner product is taken about the origin, and its offsets hold only the errors. Clipping keeps
neither of its bounds, so there the offset becomes minus infinity too.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels.distance.packing import (
    AffineScaler,
    Norm,
    largest_coordinate,
    pack_rows,
    scale_for,
)
from gpuml.runtime.backend import Array, Backend, to_host

_SAMPLE_ROWS = 255
_UNDERFLOW = 2.0**-90  # more than flushing every subnormal term could lose
_BEYOND_ANY_SUM = 2.0**120
_LARGEST_COSINE_SCALE = 2.0**20


class Metric(IntEnum):
    """All but the last have the number of the `Norm` that their bounds need."""

    EUCLIDEAN = Norm.SQUARED_L2
    MANHATTAN = Norm.L1
    COSINE = Norm.NORMALISED
    INNER_PRODUCT = 3
    """Its distance is minus the product."""

    @property
    def is_minkowski(self) -> bool:
        return self in (Metric.EUCLIDEAN, Metric.MANHATTAN)

    @property
    def norm(self) -> Norm:
        return Norm.SQUARED_L2 if self == Metric.INNER_PRODUCT else Norm(self)


class BoundedPanels(NamedTuple):
    """float32 panels, with an offset and a margin for each of their places."""

    values: Array
    offsets: Array
    margins: Array


class ErrorBound(NamedTuple):
    """The scaling that the rows and the queries of one index share, and its rounding error."""

    metric: Metric
    scaler: AffineScaler
    scale: float

    @classmethod
    def of(cls, backend: Backend, rows: Array, metric: Metric) -> "ErrorBound":
        """Any scaler gives the right answer. Medians give tight bounds in spite of outliers."""
        sample = to_host(rows[:: -(-len(rows) // _SAMPLE_ROWS)]).astype(np.float64)
        if metric == Metric.COSINE:
            lengths = np.linalg.norm(sample, axis=1, keepdims=True)
            sample /= np.where(lengths > 0, lengths, 1)
        centre = np.median(sample, axis=0) * (metric != Metric.INNER_PRODUCT)
        radii = np.abs(sample - centre).max(axis=1)
        scale = float(scale_for(np.median(radii[radii > 0]) if radii.any() else 1, "f8"))
        if metric == Metric.COSINE:
            scale = min(scale, _LARGEST_COSINE_SCALE)
        return cls(metric, AffineScaler(centre, np.full(len(centre), scale)).on(backend), scale)

    @property
    def distance_scale(self) -> float:
        # Between unit vectors, the squared distance is twice the cosine distance.
        return (self.scale**2, self.scale, 2 * self.scale**2, 2 * self.scale**2)[self.metric]

    def errors(self) -> tuple[float, float]:
        """For each row: the error relative to its norm, and the absolute error."""
        roundings = 4 * (len(self.scaler.centre) + 4)
        relative, absolute = math.expm1(roundings * 2.0**-24), _UNDERFLOW
        if self.metric == Metric.COSINE:  # Its direct formula cancels, and errs by a fixed amount.
            absolute += roundings * 2.0**-53 * self.distance_scale
        if relative > 0.25:  # With a million columns, float32 proves nothing.
            return 0.0, _BEYOND_ANY_SUM
        return relative, absolute

    def pack(self, backend: Backend, rows: Array, order: Array | None = None) -> BoundedPanels:
        values, norms, _ = pack_rows(backend, rows, self.scaler, "f4", self.metric.norm, order)
        relative, absolute = self.errors()
        errors, largest = norms * relative + absolute, largest_coordinate(np.float32)
        if self.metric == Metric.MANHATTAN:
            offsets, was_clipped = -errors, norms >= largest
        elif self.metric == Metric.INNER_PRODUCT:
            was_clipped = norms >= largest**2
            offsets = backend.xp.where(was_clipped, np.float32(-np.inf), -errors)
        else:
            offsets, was_clipped = norms - errors, norms >= largest**2
        margins = backend.xp.where(was_clipped, np.float32(np.inf), 2 * errors)
        return BoundedPanels(values, offsets, margins)


def scattered_order(xp: Any, count: int) -> Array:
    """`range(count)` in steps of the golden ratio, as int64. Sorted rows would otherwise come ever
    nearer to a query, and none could be discarded."""
    step = max(1, round(count * (math.sqrt(5) - 1) / 2))
    while math.gcd(step, count) != 1:
        step += 1
    return xp.arange(count, dtype=np.int64) * step % count
