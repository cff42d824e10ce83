"""Lloyd's iterations as sums over chunks. Centres are float64, in the units of X."""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.distance.kmeans import Moves, move_centres
from gpuml.kernels.linalg.group_sums import sum_groups
from gpuml.models.cluster.points import Space
from gpuml.models.cluster.scaler import Spread
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_ROUNDING = 1e-12  # A centre that moves by a smaller share of its gap and the spread has not moved.


class ClusterSums(NamedTuple):
    """As in `GroupSums`, about the frame's centre."""

    weights: Array
    gaps: Array


class Step(NamedTuple):
    """One assignment of all rows to their nearest centres."""

    space: Space
    centres: Array
    name: bytes
    """A chunk that is kept knows by it whether it holds this assignment already."""


class Clustering(NamedTuple):
    last: Step
    inertia: float
    n_iter: int
    converged: bool
    n_empty: int

    def labels(self, rows: ChunkedRows) -> HostArray:
        labels, start = np.empty(len(rows), np.int32), 0
        for part in rows.map(assignment, self.last):
            labels[start : start + len(part)] = to_host(part)
            start += len(part)
        return labels


def step_to(space: Space, centres: Array) -> Step:
    return Step(space, centres, os.urandom(16))


def assignment(backend: Backend, chunk: Chunk, step: Step) -> Array:
    """Each row's centre."""
    name, labels = chunk.cache.get("assignment", (None, None))
    if name != step.name:
        points = step.space.points(backend, chunk)
        follower = chunk.kept("follower", lambda: points.follower(len(step.centres)))
        labels = follower.nearest(points.framed(step.centres))
        chunk.cache["assignment"] = step.name, labels
    return labels


def _distances(backend: Backend, chunk: Chunk, step: Step) -> Array:
    """The squared distance to each row's centre, in the frame."""
    assignment(backend, chunk, step)
    return chunk.cache["follower"].distances()


def inertia_of(rows: ChunkedRows, step: Step) -> float:
    return rows.total(_inertia, step) * step.space.weight_unit


def run_lloyd(
    rows: ChunkedRows,
    space: Space,
    spread: Spread,
    centres: Array,
    max_iter: int,
    tol: float,
    advance: Callable[[int], None] = lambda steps: None,
) -> Clustering:
    """Iterate until no row changes cluster, or the centres' squared moves sum to no more than
    `tol` times the columns' mean variance."""
    backend = rows.backend
    variance = float(np.mean(spread.comparable_deviations() ** 2))
    anchor, least_move = backend.asarray(space.frame.centre), _ROUNDING * variance**0.5
    # Fractional weights would not cancel exactly, nor would an extreme row that leaves a cluster.
    by_changes = not (rows.has_weights or spread.is_extreme)

    def moves_for(sums: ClusterSums) -> Moves:
        return move_centres(backend, step.centres, *sums, anchor, _ROUNDING)

    step, n_iter, converged = step_to(space, centres), 0, False
    sums = rows.total(_sums, step, False)
    coming = moves_for(sums)
    while n_iter < max_iter and not converged:
        made = moves_for(_refilled(rows, step, sums)) if coming.n_empty else coming
        step = step_to(space, made.means)
        sums = rows.total(_sums, step, by_changes)
        coming, n_iter = moves_for(sums), n_iter + 1
        converged = coming.widest <= least_move or made.squares <= tol * variance
        advance(1)
    return Clustering(step, inertia_of(rows, step), n_iter, converged, coming.n_empty)


def _sums(backend: Backend, chunk: Chunk, step: Step, by_changes: bool) -> ClusterSums:
    """A chunk that is kept need only read the rows that have moved."""
    labels = assignment(backend, chunk, step)
    earlier, before = chunk.cache.get("sums", (None, None)) if by_changes else (None, None)
    sums = _sums_by(backend, chunk, step, labels, earlier)
    if before is not None:
        sums = ClusterSums(before.weights + sums.weights, before.gaps + sums.gaps)
    chunk.cache["sums"] = labels, sums
    return sums


def _sums_by(
    backend: Backend, chunk: Chunk, step: Step, labels: Array, earlier: Array | None = None
) -> ClusterSums:
    points, count = step.space.points(backend, chunk), len(step.centres)
    anchor = points.frame.centre
    sums = sum_groups(backend, points.X, labels, count, points.weights, anchor, earlier)
    return ClusterSums(sums.weights, sums.gaps)


def _inertia(backend: Backend, chunk: Chunk, step: Step) -> float:
    return step.space.points(backend, chunk).inertia(_distances(backend, chunk, step))


def _refilled(rows: ChunkedRows, step: Step, sums: ClusterSums) -> ClusterSums:
    """The sums once each empty cluster has one of the rows that lie farthest from their centres."""
    empty = np.flatnonzero(to_host(sums.weights) == 0).astype(np.int32)
    found = zip(*rows.map(_farthest, step, len(empty)), strict=True)
    indices, distances = map(np.concatenate, found)
    best = np.argsort(-distances, kind="stable")[: len(empty)]
    best = best[distances[best] > 0]
    return rows.total(_sums_with_moves, step, indices[best], empty[: len(best)])


def _farthest(backend: Backend, chunk: Chunk, step: Step, count: int) -> tuple[HostArray, ...]:
    distances, weights = _distances(backend, chunk, step), chunk.weights
    distances = distances if weights is None else distances * (weights > 0)
    farthest = backend.xp.argsort(-distances, kind="stable")[:count]
    return chunk.start + to_host(farthest), to_host(distances[farthest])


def _sums_with_moves(
    backend: Backend, chunk: Chunk, step: Step, indices: HostArray, clusters: HostArray
) -> ClusterSums:
    labels, places = assignment(backend, chunk, step).copy(), indices - chunk.start
    is_own = (places >= 0) & (places < len(chunk))
    labels[backend.asarray(places[is_own])] = backend.asarray(clusters[is_own])
    return _sums_by(backend, chunk, step, labels)
