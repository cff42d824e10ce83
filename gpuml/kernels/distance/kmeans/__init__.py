"""Squared distances from rows to a few centres.

The centres are scaled as the rows are, and sums are in the rows' dtype. The bodies agree within
rounding.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels.distance.packing import (
    AffineScaler,
    PanelCache,
    Panels,
    Unpacked,
    interleave,
    largest_coordinate,
)
from gpuml.kernels.linalg.group_sums import GroupSums
from gpuml.runtime.backend import Array, Backend, to_host


class Centres(NamedTuple):
    """In the layout of one device's kernels."""

    values: Array
    """As `interleave` gives them."""
    norms: Array
    """Squared."""

    @classmethod
    def of(cls, backend: Backend, centres: Array, scaler: AffineScaler, dtype: Any) -> "Centres":
        """From (centres, columns) in the units of X, with coordinates as in `pack_rows`."""
        body, (count, n_columns) = backend.body(__name__), centres.shape
        values = backend.xp.empty((-(-count // body.BLOCK_ROWS), n_columns, body.BLOCK_ROWS), dtype)
        result = cls(values, backend.xp.empty(count, dtype))
        body.pack_centres(backend, backend.contiguous(centres, np.float64), scaler, result)
        return result

    @classmethod
    def of_functions(cls, backend: Backend, weights: Array, shifts: Array, dtype: Any) -> "Centres":
        """For `highest_scores`. The (functions, columns) weights are at most 1 in magnitude."""
        halves, count = backend.asarray(weights / 2, dtype), backend.body(__name__).BLOCK_ROWS
        return cls(interleave(backend, halves, count), backend.contiguous(-shifts, dtype))


class Move(NamedTuple):
    """A `CentreUpdate` whose statistics are still on the device, in parts."""

    means: Array
    partials: Array


class CentreUpdate(NamedTuple):
    """The move of centres to their clusters' means."""

    means: Array
    """An empty cluster stays where it is."""
    max_shift: float
    """The most that a coordinate moves, beyond `rounding` times its distance from the anchor. Or
    zero."""
    squared_shift: float
    """The sum over all centres."""
    n_empty: int


class Tally(NamedTuple):
    """Each row's cluster, and `sum_groups` of those about the scaler's centre, but for squares."""

    labels: Array
    sums: GroupSums


class Assignment(NamedTuple):
    labels: Array
    distances: Array
    max_abs: float
    """As `Unpacked` describes it."""


def cancellation_limit(dtype: np.dtype[Any]) -> float:
    return 2.0**-7 if dtype.itemsize == 4 else 2.0**-16


def nearest_centres(backend: Backend, rows: Panels | Unpacked, centres: Centres) -> Assignment:
    """For each row its nearest centre, as int32 and the first of equals, and the distance.

    It is found through products. A row is done again by differences if its distance is less than
    `cancellation_limit` times its squared norm, so that only a few bits can cancel.
    """
    body, limit = backend.body(__name__), cancellation_limit(centres.values.dtype)
    labels, distances, max_abs = body.assign(backend, rows, centres, limit, False)
    return Assignment(labels[: rows.n_rows], distances[0, : rows.n_rows], max_abs)


def centre_distances(backend: Backend, rows: Panels | Unpacked, centres: Centres) -> Assignment:
    """All the distances, as (centres, rows), summed from differences. There are no labels."""
    labels, distances, max_abs = backend.body(__name__).assign(backend, rows, centres, 0.0, True)
    return Assignment(labels, distances[:, : rows.n_rows], max_abs)


def highest_scores(backend: Backend, rows: Unpacked, functions: Centres) -> Array | None:
    """For each row the linear function that is highest, as int32 and the first of equals. None if
    a coordinate is not finite, or may have been clipped."""
    labels, sums, _ = backend.body(__name__).assign(backend, rows, functions, -np.inf, False)
    # Each is a row's squared norm less its best score, and a clipped row's norm is by far larger.
    is_exact = sums.size == 0 or float(sums.max()) < largest_coordinate(sums.dtype) ** 2 / 2
    return labels[: rows.n_rows] if is_exact else None


def move_centres(
    backend: Backend, centres: Array, weights: Array, sums: Array, anchor: Array, rounding: float
) -> Move:
    """From each cluster's weight, and its weighted sum of x - `anchor`. All are float64."""
    arrays = (backend.contiguous(array) for array in (centres, weights, sums, anchor))
    means = backend.xp.empty(centres.shape)
    return Move(means, backend.body(__name__).move_centres(backend, *arrays, rounding, means))


def read_back(backend: Backend, moves: list[Move]) -> list[CentreUpdate]:
    """Of moves of as many centres, with one wait for all."""
    parts = [move.partials for move in moves]
    found = to_host(backend.xp.concatenate(parts) if len(parts) > 1 else parts[0])
    columns = found.reshape(len(parts), -1, 3).mT.tolist()
    return [
        CentreUpdate(move.means, max(shifts), sum(squares), int(sum(n_empty)))
        for move, (shifts, squares, n_empty) in zip(moves, columns, strict=True)
    ]


def steps_per_check(backend: Backend, n_rows: int, centres: Array) -> int:
    """How many of Lloyd's steps are best started before the first is known to be needed."""
    count: int = backend.body(__name__).steps_per_check(n_rows * centres.size)
    return count


class Assigner:
    """`nearest_centres` again and again, for the same finite rows and as many centres each time.
    A body may keep Elkan bounds, which spare it most distances to centres that moved little."""

    def __init__(self, backend: Backend, rows: PanelCache, n_centres: int) -> None:
        self._backend, self._rows, self._distances = backend, rows, None
        self._bounds = backend.body(__name__).elkan_bounds(backend, rows.unpacked, n_centres)

    def nearest(self, centres: Centres) -> Array:
        if self._bounds is not None:
            self._distances = None
            return self._bounds.nearest(centres)
        labels, self._distances, _ = nearest_centres(self._backend, self._rows.read(), centres)
        return labels

    def tally(self, centres: Centres, weights: Array | None, earlier: Tally | None) -> Tally | None:
        """`nearest` and the clusters' sums in one pass, or None where two passes are as good.
        An earlier tally spares the sums all rows but those that have moved."""
        limit, body = cancellation_limit(centres.values.dtype), self._backend.body(__name__)
        found = body.assign_and_sum(self._backend, self._rows, centres, limit, weights, earlier)
        if found is None:
            return None
        tally: Tally = found[0]
        self._distances = found[1]
        return tally

    def distances(self) -> Array:
        """From each row to the centre that it was last given."""
        if self._distances is None:
            self._distances = self._bounds.distances()
        return self._distances
