"""Squared distances from rows to a few centres.

The centres are in the rows' frame, and sums are in the rows' dtype. The bodies agree within
rounding.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels.distance.packing import (
    Frame,
    Panels,
    Reread,
    Unpacked,
    interleave,
    largest_coordinate,
)
from gpuml.runtime.backend import Array, Backend, to_host


class Centres(NamedTuple):
    """In the layout of one device's kernels."""

    sets: Array
    sizes: Array

    @classmethod
    def of(cls, backend: Backend, centres: Array, frame: Frame, dtype: Any) -> "Centres":
        """From (centres, columns) in the units of X, with coordinates as in `pack_rows`."""
        body, (count, n_columns) = backend.body(__name__), centres.shape
        sets = backend.xp.empty((-(-count // body.SET), n_columns, body.SET), dtype)
        placed = cls(sets, backend.xp.empty(count, dtype))
        body.place(backend, backend.contiguous(centres, np.float64), frame, placed)
        return placed

    @classmethod
    def of_functions(cls, backend: Backend, weights: Array, shifts: Array, dtype: Any) -> "Centres":
        """For `highest_scores`. The (functions, columns) weights are at most 1 in magnitude."""
        sets = interleave(backend, backend.asarray(weights / 2, dtype), backend.body(__name__).SET)
        return cls(sets, backend.contiguous(-shifts, dtype))


class Moves(NamedTuple):
    """Of centres to their clusters' means."""

    means: Array
    """An empty cluster stays where it is."""
    widest: float
    """The most that a coordinate moves, beyond `rounding` of its gap from the anchor. Or zero."""
    squares: float
    """The sum of the squared moves."""
    n_empty: int


class Measures(NamedTuple):
    labels: Array
    distances: Array
    reach: float
    """As `Unpacked` describes it."""


def least_safe_share(dtype: np.dtype[Any]) -> float:
    return 2.0**-7 if dtype.itemsize == 4 else 2.0**-16


def nearest_centres(backend: Backend, rows: Panels | Unpacked, centres: Centres) -> Measures:
    """For each row its nearest centre, as int32 and the first of equals, and the distance.

    It is found through products. A row is done again by differences if its distance is less than
    `least_safe_share` of its size, so that only a few bits can cancel.
    """
    share = least_safe_share(centres.sets.dtype)
    labels, distances, reach = backend.body(__name__).measure(backend, rows, centres, share, False)
    n_rows = rows.n_rows
    return Measures(labels[:n_rows], distances[0, :n_rows], reach)


def centre_distances(backend: Backend, rows: Panels | Unpacked, centres: Centres) -> Measures:
    """All the distances, as (centres, rows), summed from differences. There are no labels."""
    labels, distances, reach = backend.body(__name__).measure(backend, rows, centres, 0.0, True)
    return Measures(labels, distances[:, : rows.n_rows], reach)


def highest_scores(backend: Backend, rows: Unpacked, functions: Centres) -> Array | None:
    """For each row the linear function that is highest, as int32 and the first of equals. None if
    a coordinate is not finite, or may have been cut."""
    labels, sums, _ = backend.body(__name__).measure(backend, rows, functions, -np.inf, False)
    # Each is a row's size less its best score, and the size is by far the larger at the cut.
    is_whole = sums.size == 0 or float(sums.max()) < largest_coordinate(sums.dtype) ** 2 / 2
    return labels[: rows.n_rows] if is_whole else None


def move_centres(
    backend: Backend, centres: Array, weights: Array, gaps: Array, anchor: Array, rounding: float
) -> Moves:
    """From each cluster's weight, and its weighted sum of gaps from `anchor`. All are float64."""
    arrays = (backend.contiguous(array) for array in (centres, weights, gaps, anchor))
    means = backend.xp.empty(centres.shape)
    parts = backend.body(__name__).move(backend, *arrays, rounding, means)
    widest, squares, n_empty = to_host(parts).T.tolist()
    return Moves(means, max(widest), sum(squares), int(sum(n_empty)))


class Follower:
    """`nearest_centres` again and again, for the same finite rows and as many centres each time.
    A body may keep bounds that spare it most distances to centres that have moved little."""

    def __init__(self, backend: Backend, rows: Reread, n_centres: int) -> None:
        self._backend, self._rows, self._distances = backend, rows, None
        self._bounds = backend.body(__name__).bounds_for(backend, rows.unpacked, n_centres)

    def nearest(self, centres: Centres) -> Array:
        if self._bounds is not None:
            self._distances = None
            return self._bounds.nearest(centres)
        labels, self._distances, _ = nearest_centres(self._backend, self._rows.read(), centres)
        return labels

    def distances(self) -> Array:
        """From each row to the centre that it was last given."""
        if self._distances is None:
            self._distances = self._bounds.distances()
        return self._distances
