"""Lloyd's iterations as sums over chunks. Centres are float64, in the units of X."""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.distance.kmeans import (
    Assigner,
    Centres,
    CentreUpdate,
    centre_distances,
    move_centres,
)
from gpuml.kernels.distance.packing import AffineScaler, PanelCache, Unpacked
from gpuml.kernels.linalg.group_sums import GroupSums, sum_groups
from gpuml.models.cluster.base import distance_scales, relative_weights
from gpuml.models.preprocessing.scaler import Scaler
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_ROUNDING = 1e-12  # A shift below this share of a centre's offset, or of the scale, is no shift.
_MOST_INFLATION = 2.0**19  # of a deviation by outliers, for sums that are updated in place


class Points:
    """Rows on the device, ready for distances to centres. `affine` is isotropic, on the host."""

    def __init__(
        self, backend: Backend, X: Array, weights: Array | None, affine: AffineScaler
    ) -> None:
        self.backend, self.X, self.weights = backend, X, weights
        self.affine = affine.on(backend)
        self.panels = PanelCache(backend, Unpacked(X, self.affine))

    def squared_distances(self, centres: Array) -> Array:
        """(centres, rows), in scaled units."""
        return centre_distances(self.backend, self.panels.read(), self.packed(centres)).distances

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def packed(self, centres: Array) -> Centres:
        return Centres.of(self.backend, centres, self.affine, self.X.dtype)


class Scaling(NamedTuple):
    """The units of rows and of weights in one fit."""

    affine: AffineScaler
    weight_unit: float

    def points(self, backend: Backend, chunk: Chunk) -> Points:
        weights = relative_weights(chunk, self.weight_unit)
        return chunk.cached("points", lambda: Points(backend, chunk.X, weights, self.affine))


class Assignment(NamedTuple):
    """One assignment of all rows to their nearest centres."""

    scaling: Scaling
    centres: Array
    name: bytes
    """A chunk that is kept knows by it whether it holds this assignment already."""


class Clustering(NamedTuple):
    last: Assignment
    inertia: float
    n_iter: int
    converged: bool
    n_empty: int

    def labels(self, rows: ChunkedRows) -> HostArray:
        labels, start = np.empty(len(rows), np.int32), 0
        for part in rows.map(labels_of, self.last):
            labels[start : start + len(part)] = to_host(part)
            start += len(part)
        return labels


def assignment_to(scaling: Scaling, centres: Array) -> Assignment:
    return Assignment(scaling, centres, os.urandom(16))


def labels_of(backend: Backend, chunk: Chunk, step: Assignment) -> Array:
    """Each row's centre."""
    name, labels = chunk.cache.get("labels", (None, None))
    if name != step.name:
        points = step.scaling.points(backend, chunk)
        assigner = chunk.cached(
            "assigner", lambda: Assigner(backend, points.panels, len(step.centres))
        )
        labels = assigner.nearest(points.packed(step.centres))
        chunk.cache["labels"] = step.name, labels
    return labels


def _distances(backend: Backend, chunk: Chunk, step: Assignment) -> Array:
    """The squared distance to each row's centre, in scaled units."""
    labels_of(backend, chunk, step)
    return chunk.cache["assigner"].distances()


def inertia_of(rows: ChunkedRows, step: Assignment) -> float:
    affine, weight_unit = step.scaling
    return rows.total(_inertia, step) / float(affine.scale[0]) ** 2 * weight_unit


def run_lloyd(
    rows: ChunkedRows,
    scaling: Scaling,
    scaler: Scaler,
    centres: Array,
    max_iter: int,
    tol: float,
    advance: Callable[[int], None] = lambda steps: None,
) -> Clustering:
    """Iterate until no row changes cluster, or the centres' squared shifts sum to no more than
    `tol` times the columns' mean variance."""
    backend = rows.backend
    scales = distance_scales(scaler)
    variance = float(np.mean(scales**2))
    anchor, least_shift = backend.asarray(scaling.affine.centre), _ROUNDING * variance**0.5
    # Fractional weights would not cancel exactly, nor would a far outlier that leaves a cluster.
    is_incremental = not (
        rows.has_weights or scaler.deviations.max() > _MOST_INFLATION * scales.max()
    )

    def update_for(sums: GroupSums) -> CentreUpdate:
        return move_centres(backend, step.centres, *sums[:2], anchor, _ROUNDING)

    step, n_iter, converged = assignment_to(scaling, centres), 0, False
    sums = rows.total(_sums, step, False)
    pending = update_for(sums)
    while n_iter < max_iter and not converged:
        applied = update_for(_relocated(rows, step, sums)) if pending.n_empty else pending
        step = assignment_to(scaling, applied.means)
        sums = rows.total(_sums, step, is_incremental)
        pending, n_iter = update_for(sums), n_iter + 1
        converged = pending.max_shift <= least_shift or applied.squared_shift <= tol * variance
        advance(1)
    return Clustering(step, inertia_of(rows, step), n_iter, converged, pending.n_empty)


def _sums(backend: Backend, chunk: Chunk, step: Assignment, is_incremental: bool) -> GroupSums:
    """A chunk that is kept need only read the rows that have moved."""
    labels = labels_of(backend, chunk, step)
    earlier, before = chunk.cache.get("sums", (None, None)) if is_incremental else (None, None)
    sums = _sums_by(backend, chunk, step, labels, earlier)
    if before is not None:
        weights, differences = before.weights + sums.weights, before.differences + sums.differences
        sums = GroupSums(weights, differences, sums.squares)
    chunk.cache["sums"] = labels, sums
    return sums


def _sums_by(
    backend: Backend, chunk: Chunk, step: Assignment, labels: Array, earlier: Array | None = None
) -> GroupSums:
    points, count = step.scaling.points(backend, chunk), len(step.centres)
    anchor = points.affine.centre
    return sum_groups(backend, points.X, labels, count, points.weights, anchor, earlier)


def _inertia(backend: Backend, chunk: Chunk, step: Assignment) -> float:
    distances = _distances(backend, chunk, step)
    return float(step.scaling.points(backend, chunk).weighted(distances).sum(dtype=np.float64))


def _relocated(rows: ChunkedRows, step: Assignment, sums: GroupSums) -> GroupSums:
    """The sums once each empty cluster has one of the rows that lie farthest from their centres."""
    empty = np.flatnonzero(to_host(sums.weights) == 0).astype(np.int32)
    found = zip(*rows.map(_farthest, step, len(empty)), strict=True)
    indices, distances = map(np.concatenate, found)
    best = np.argsort(-distances, kind="stable")[: len(empty)]
    best = best[distances[best] > 0]
    return rows.total(_sums_with_moves, step, indices[best], empty[: len(best)])


def _farthest(
    backend: Backend, chunk: Chunk, step: Assignment, count: int
) -> tuple[HostArray, ...]:
    distances, weights = _distances(backend, chunk, step), chunk.weights
    distances = distances if weights is None else distances * (weights > 0)
    farthest = backend.xp.argsort(-distances, kind="stable")[:count]
    return chunk.start + to_host(farthest), to_host(distances[farthest])


def _sums_with_moves(
    backend: Backend, chunk: Chunk, step: Assignment, indices: HostArray, clusters: HostArray
) -> GroupSums:
    labels, places = labels_of(backend, chunk, step).copy(), indices - chunk.start
    is_own = (places >= 0) & (places < len(chunk))
    labels[backend.asarray(places[is_own])] = backend.asarray(clusters[is_own])
    return _sums_by(backend, chunk, step, labels)
