"""Proven bounds on a distance, from a sum in float32.

For a query q and a row x in the frame, the kernels sum in float32

    F = floor(x) - 2 q.x     or, for Manhattan,     F = floor(x) + sum |q - x|.

The direct distance times `stretch` then lies between F + floor(q) and that plus the margins of
both. With u = 2^-24, D columns and s the sum of the two sizes, rounding the coordinates costs at
most 4us, summing the sizes Dus, and summing F 2(D + 2)us. The allowance of 4(D + 4)us, compounded,
covers these, the rounding of the floors and that of the direct sum. It is made up row by row, so
an outlier widens no margin but its own. Cutting a huge coordinate can only shorten a distance:
that keeps the lower bound, and the margin becomes infinite.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gpuml.kernels.distance.packing import Frame, Size, largest_coordinate, pack_rows, scale_for
from gpuml.runtime.backend import Array, Backend, to_host

_SAMPLE_ROWS = 255
_UNDERFLOW = 2.0**-90  # more than flushing every subnormal term could lose
_BEYOND_ANY_SUM = 2.0**120
_LARGEST_COSINE_SCALE = 2.0**20


class Metric(IntEnum):
    """Each has the number of the `Size` that its bounds need."""

    EUCLIDEAN = Size.SQUARES
    MANHATTAN = Size.MAGNITUDES
    COSINE = Size.SQUARES_OF_DIRECTION


class Bounded(NamedTuple):
    """float32 panels, with a floor and a margin for each of their places."""

    values: Array
    floors: Array
    margins: Array


class Gauge(NamedTuple):
    """What the rows and the queries of one index are measured by."""

    metric: Metric
    frame: Frame
    scale: float

    @classmethod
    def of(cls, backend: Backend, rows: Array, metric: Metric) -> "Gauge":
        """Any frame gives the right answer. Medians give tight bounds in spite of outliers."""
        sample = to_host(rows[:: -(-len(rows) // _SAMPLE_ROWS)]).astype(np.float64)
        if metric == Metric.COSINE:
            lengths = np.linalg.norm(sample, axis=1, keepdims=True)
            sample /= np.where(lengths > 0, lengths, 1)
        centre = np.median(sample, axis=0)
        reaches = np.abs(sample - centre).max(axis=1)
        scale = float(scale_for(np.median(reaches[reaches > 0]) if reaches.any() else 1, "f8"))
        if metric == Metric.COSINE:
            scale = min(scale, _LARGEST_COSINE_SCALE)
        return cls(metric, Frame(centre, np.full(len(centre), scale)).on(backend), scale)

    @property
    def stretch(self) -> float:
        # Between unit vectors, the squared distance is twice the cosine distance.
        return (self.scale**2, self.scale, 2 * self.scale**2)[self.metric]

    def allowance(self) -> tuple[float, float]:
        """For each row: a share of its size, and a fixed amount."""
        roundings = 4 * (len(self.frame.centre) + 4)
        share, slack = math.expm1(roundings * 2.0**-24), _UNDERFLOW
        if self.metric == Metric.COSINE:  # Its direct formula cancels, and errs by a fixed amount.
            slack += roundings * 2.0**-53 * self.stretch
        if share > 0.25:  # With a million columns, float32 proves nothing.
            return 0.0, _BEYOND_ANY_SUM
        return share, slack

    def bound(self, backend: Backend, rows: Array, order: Array | None = None) -> Bounded:
        values, sizes, _ = pack_rows(
            backend, rows, self.frame, np.float32, Size(self.metric), order
        )
        share, slack = self.allowance()
        allowance, largest = sizes * share + slack, largest_coordinate(np.float32)
        if self.metric == Metric.MANHATTAN:
            floors, was_cut = -allowance, sizes >= largest
        else:
            floors, was_cut = sizes - allowance, sizes >= largest**2
        margins = backend.xp.where(was_cut, np.float32(np.inf), 2 * allowance)
        return Bounded(values, floors, margins)


def scattering_step(count: int) -> int:
    """A step that visits all of `range(count)`, modulo `count`, in an evenly scattered order.
    Sorted rows would otherwise come ever nearer to a query, and none could be discarded."""
    step = max(1, round(count * (math.sqrt(5) - 1) / 2))
    while math.gcd(step, count) != 1:
        step += 1
    return step
