"""Rows made ready for distances to centres. Centres are float64, in the units of X."""

from typing import NamedTuple

import numpy as np

from gpuml.data.streaming.chunks import Chunk
from gpuml.kernels.distance.kmeans import Centres, Follower, centre_distances
from gpuml.kernels.distance.packing import Frame, Reread, Unpacked
from gpuml.models.cluster.scaler import Sample
from gpuml.runtime.backend import Array, Backend


class Points:
    """`frame` is on the host and has one scale."""

    def __init__(self, backend: Backend, sample: Sample, frame: Frame) -> None:
        self.backend, self.X, self.weights = backend, sample.X, sample.weights
        self.scale, self.frame = float(frame.scale[0]), frame.on(backend)
        self._rows = Reread(backend, Unpacked(sample.X, self.frame))

    def follower(self, n_centres: int) -> Follower:
        return Follower(self.backend, self._rows, n_centres)

    def squared_distances(self, centres: Array) -> Array:
        """(centres, rows), in the frame."""
        return centre_distances(self.backend, self._rows.read(), self.framed(centres)).distances

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def inertia(self, squared_distances: Array) -> float:
        return float(self.weighted(squared_distances).sum(dtype=np.float64)) / self.scale**2

    def framed(self, centres: Array) -> Centres:
        return Centres.of(self.backend, centres, self.frame, self.X.dtype)


class Space(NamedTuple):
    """What turns any chunk of one fit into `Points`."""

    frame: Frame
    weight_unit: float

    def points(self, backend: Backend, chunk: Chunk) -> Points:
        return chunk.kept(
            "points", lambda: Points(backend, Sample.of(chunk, self.weight_unit), self.frame)
        )
