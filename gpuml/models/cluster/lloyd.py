"""Lloyd's iterations as sums over chunks. Centres are float64, in the units of X."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.distance.kmeans import (
    CentreUpdate,
    Move,
    move_centres,
    read_back,
    steps_per_check,
)
from gpuml.kernels.distance.packing import AffineScaler
from gpuml.kernels.linalg.group_sums import GroupSums
from gpuml.models.cluster.base import distance_scales, relative_weights
from gpuml.models.cluster.points import Points
from gpuml.models.preprocessing.scaler import Scaler
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_ROUNDING = 1e-12  # A shift below this share of a centre's offset, or of the scale, is no shift.
_MOST_INFLATION = 2.0**19  # of a deviation by outliers, for sums that are updated in place


class Scaling(NamedTuple):
    """The units of rows and of weights in one fit."""

    affine: AffineScaler
    weight_unit: float

    def points(self, backend: Backend, chunk: Chunk) -> Points:
        weights = relative_weights(chunk, self.weight_unit)
        return chunk.cached("points", lambda: Points.of(backend, chunk.X, weights, self.affine))


class Assignment(NamedTuple):
    """One assignment of all rows to their nearest centres."""

    scaling: Scaling
    centres: Array
    name: bytes
    """A chunk that is kept knows by it whether it holds this assignment already."""


_Step = tuple[Assignment, GroupSums, CentreUpdate]


class Clustering(NamedTuple):
    last: Assignment
    inertia: float
    n_iter: int
    converged: bool
    weights: HostArray
    """Of each cluster's rows, in the user's unit."""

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
        labels = step.scaling.points(backend, chunk).nearest(step.centres)
        chunk.cache["labels"] = step.name, labels
    return labels


def _distances(backend: Backend, chunk: Chunk, step: Assignment) -> Array:
    """The squared distance to each row's centre, in scaled units."""
    labels_of(backend, chunk, step)
    return step.scaling.points(backend, chunk).distances()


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

    def move_for(step: Assignment, sums: GroupSums) -> Move:
        return move_centres(backend, step.centres, *sums[:2], anchor, _ROUNDING)

    def steps_from(centres: Array, count: int, goes_on: bool) -> Iterator[_Step]:
        """Each follows from the one before, as if that left no cluster empty."""
        steps, totals, moves = [], [], []
        for _ in range(count):
            steps.append(assignment_to(scaling, centres))
            totals.append(rows.total(_sums, steps[-1], goes_on))
            moves.append(move_for(steps[-1], totals[-1]))
            centres = moves[-1].means
        return zip(steps, totals, read_back(backend, moves), strict=True)

    ((step, sums, pending),), n_iter, converged = steps_from(centres, 1, False), 0, False
    most_ahead = 1 if rows.kept_chunk() is None else steps_per_check(backend, len(rows), centres)
    while n_iter < max_iter and not converged:
        if pending.n_empty:
            (pending,) = read_back(backend, [move_for(step, _relocated(rows, step, sums))])
        # Few steps are wasted on a fit that ends soon.
        count = min(most_ahead, 1 + n_iter // 2, max_iter - n_iter)
        for found in steps_from(pending.means, count, is_incremental):
            applied, (step, sums, pending), n_iter = pending, found, n_iter + 1
            converged = pending.max_shift <= least_shift or applied.squared_shift <= tol * variance
            advance(1)
            if converged or pending.n_empty:
                break
    return _clustering(rows, step, n_iter, converged, to_host(sums.weights))


def absorb_batch(
    rows: ChunkedRows, scaling: Scaling, centres: Array, seen: HostArray
) -> Clustering:
    """One step of mini-batch k-means (Sculley, 2010): each centre becomes the mean of all the rows
    that it has ever been given. The earlier ones have the weights `seen`."""
    backend = rows.backend
    sums, anchor = rows.total(_sums, assignment_to(scaling, centres), False), scaling.affine.centre
    weights = to_host(sums.weights)
    totals = weights + seen / scaling.weight_unit
    pulls = sums.differences - sums.weights[:, None] * (centres - backend.asarray(anchor))
    moved = centres + pulls / backend.asarray(np.where(totals > 0, totals, 1))[:, None]
    return _clustering(rows, assignment_to(scaling, moved), 1, True, totals)


def _clustering(
    rows: ChunkedRows, step: Assignment, n_iter: int, converged: bool, weights: HostArray
) -> Clustering:
    with np.errstate(over="ignore"):
        weights = np.minimum(weights * step.scaling.weight_unit, np.finfo(np.float64).max)
    return Clustering(step, inertia_of(rows, step), n_iter, converged, weights)


def _sums(backend: Backend, chunk: Chunk, step: Assignment, is_incremental: bool) -> GroupSums:
    """A chunk that is kept need only read the rows that have moved."""
    earlier = chunk.cache.get("tally") if is_incremental else None
    tally = chunk.cache["tally"] = step.scaling.points(backend, chunk).tally(step.centres, earlier)
    chunk.cache["labels"] = step.name, tally.labels
    return tally.sums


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
    return step.scaling.points(backend, chunk).sums(labels, len(step.centres), None)
