"""Rows made ready for distances to centres. Centres are float64, in the units of X."""

from typing import Any, NamedTuple

import numpy as np

from gpuml.backend import Array, Backend
from gpuml.data.chunks import Chunk
from gpuml.kernels.centres import Centres, centre_distances, nearest_centres
from gpuml.kernels.panels import Frame, largest_coordinate, pack_rows
from gpuml.models.gaussian.units import Sample


class Points:
    """`frame` is on the host and has one scale."""

    def __init__(self, backend: Backend, sample: Sample, frame: Frame) -> None:
        self.backend, self.X, self.weights = backend, sample.X, sample.weights
        self.scale, self.frame = float(frame.scale[0]), frame.on(backend)
        self._panels = pack_rows(backend, sample.X, self.frame)

    def nearest(self, centres: Array) -> tuple[Array, Array]:
        """Each row's centre, and the squared distance to it in the frame."""
        return nearest_centres(self.backend, self._panels, self._framed(centres))[:2]

    def squared_distances(self, centres: Array) -> Array:
        """(centres, rows), in the frame."""
        return centre_distances(self.backend, self._panels, self._framed(centres)).distances

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def inertia(self, squared_distances: Array) -> float:
        return float(self.weighted(squared_distances).sum(dtype=np.float64)) / self.scale**2

    def _framed(self, centres: Array) -> Centres:
        return framed_centres(self.backend, centres, self.frame, self.X.dtype)


def framed_centres(backend: Backend, centres: Array, frame: Frame, dtype: Any) -> Centres:
    """`frame` is on the device."""
    largest = largest_coordinate(dtype)
    framed = (backend.asarray(centres) - frame.centre) * frame.scale
    return Centres.of(backend, backend.xp.clip(framed, -largest, largest), dtype)


class Space(NamedTuple):
    """What turns any chunk of one fit into `Points`."""

    frame: Frame
    weight_unit: float

    def points(self, backend: Backend, chunk: Chunk) -> Points:
        sample = Sample.of(chunk, self.weight_unit)
        return chunk.kept("points", lambda: Points(backend, sample, self.frame))
