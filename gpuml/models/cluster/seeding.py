"""Initial centres, drawn from a coreset: a weighted sample that stands for all the rows."""

import math
from typing import Any

import numpy as np

from gpuml.data.streaming.chunks import Chunk, in_c_order, joined
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.sampling import uniform_draws
from gpuml.models.cluster.lloyd import Scaling
from gpuml.models.cluster.points import Points
from gpuml.models.preprocessing.scaler import Scaler
from gpuml.runtime.backend import Array, Backend, to_host

_BLOCK = 512
_SAMPLE_CELLS, _FEWEST_ROWS, _MOST_ROWS, _ROWS_PER_CLUSTER = 2**21, 2**12, 2**15, 64


def coreset(
    rows: ChunkedRows,
    scaling: Scaling,
    scaler: Scaler,
    n_clusters: int,
    random: np.random.Generator,
) -> Points:
    """All the rows if they are few. Otherwise a lightweight coreset: one pass draws half of it by
    weight and half by squared distance from the centre, so that small far clusters are in it."""
    backend = rows.backend
    count = min(max(_SAMPLE_CELLS // rows.n_columns, _FEWEST_ROWS), _MOST_ROWS)
    count = max(count, _ROWS_PER_CLUSTER * n_clusters)
    row_bytes = rows.encoding.row_bytes
    backend.require_memory(2 * min(len(rows), 2 * count) * row_bytes, "the rows to start from")
    if len(rows) <= 2 * count:
        return scaling.points(backend, rows.kept_chunk() or rows.take(np.arange(len(rows))))
    (weight, *_), mean, scatter = scaler.moments
    squares = (scatter + weight * (mean - scaler.medians) ** 2).sum() * scaling.affine.scale[0] ** 2
    rates = count / 2 / float(weight), count / 2 / float(squares) if squares else 0.0
    parts = rows.map(_drawn, scaling, rates, n_clusters, int(random.integers(2**32)))
    X, weights = (in_c_order(backend, joined(own)) for own in zip(*parts, strict=True))
    return Points.of(backend, X, weights / weights.max(), scaling.affine)


def _drawn(
    backend: Backend,
    chunk: Chunk,
    scaling: Scaling,
    rates: tuple[float, float],
    n_sure: int,
    key: int,
) -> tuple[Array, Array]:
    """The first `n_sure` rows of all are always taken, so that each centre can have its own."""
    xp, points = backend.xp, scaling.points(backend, chunk)
    distances = points.squared_distances(scaling.affine.centre[None])[0]
    probabilities = points.weighted(distances * rates[1] + rates[0])
    probabilities[: max(n_sure - chunk.start, 0)] = 1
    taken = xp.flatnonzero(uniform_draws(backend, key, chunk.start, len(chunk)) <= probabilities)
    weights = 1 / xp.minimum(probabilities[taken].astype(np.float64), 1)
    return points.X[taken], weights if points.weights is None else weights * points.weights[taken]


def random_centres(points: Points, n_clusters: int, random: np.random.Generator) -> Array:
    """Distinct rows, drawn by weight."""
    if points.weights is None:
        rows = random.choice(len(points.X), n_clusters, replace=False)
    else:  # Efraimidis-Spirakis sampling: the smallest exponential keys over the weights.
        with np.errstate(divide="ignore", over="ignore"):
            keys = random.exponential(size=len(points.X)) / to_host(points.weights)
        rows = np.argpartition(keys, n_clusters - 1)[:n_clusters]
    return points.as_centres(points.backend.asarray(rows))


def kmeans_plusplus(points: Points, n_clusters: int, random: np.random.Generator) -> Array:
    """Greedy k-means++: of a few rows drawn by squared distance, keep the one that helps most."""
    xp, n_rows = points.backend.xp, len(points.X)
    draws = xp.asarray(random.random((n_clusters, 2, 2 + int(math.log(n_clusters)))))
    block = _BLOCK if n_rows > 4 * _BLOCK else n_rows
    masses = xp.zeros((-(-n_rows // block), block), points.X.dtype)

    def drawn(distances: Array, fractions: Array) -> Array:
        """A block of rows and then one of its rows, which spares a running sum over all."""
        if block == n_rows:
            indices = _inverse_cdf(xp, points.weighted(distances), fractions[1])
        else:
            masses.reshape(-1)[:n_rows] = points.weighted(distances)
            blocks = _inverse_cdf(xp, masses.sum(axis=1), fractions[0])
            running = xp.cumsum(masses[blocks], axis=1, dtype=np.float64)
            within = (running <= fractions[1][:, None] * running[:, -1:]).sum(axis=1)
            indices = xp.minimum(blocks * block + within, n_rows - 1)
        return points.as_centres(indices)

    centres = [drawn(xp.ones(n_rows), draws[0, :, :1])]
    closest = points.squared_distances(centres[0])[0]
    for step in range(1, n_clusters):
        candidates = drawn(closest, draws[step])
        outcomes = points.squared_distances(candidates)
        xp.minimum(outcomes, closest, out=outcomes)
        best = points.weighted(outcomes).sum(axis=1).argmin().reshape(1)
        centres.append(candidates[best])
        closest = outcomes[best][0]
    return xp.concatenate(centres)


def _inverse_cdf(xp: Any, masses: Array, fractions: Array) -> Array:
    """Where the running sum passes each of these fractions of the whole."""
    running = xp.cumsum(masses, dtype=np.float64)
    return xp.searchsorted(running[:-1], fractions * running[-1], side="right")
