"""Squared distances from rows to a few centres.

The centres are in the rows' frame, and sums are in the rows' dtype. The bodies agree within
rounding.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuml.backend import Array, Backend
from gpuml.kernels.panels import Panels, Reread, Unpacked, interleave


class Centres(NamedTuple):
    """In the layout of one device's kernels."""

    sets: Array
    sizes: Array

    @classmethod
    def of(cls, backend: Backend, centres: Array, dtype: Any) -> "Centres":
        rounded = backend.contiguous(centres, dtype)
        sets = interleave(backend, rounded, backend.body(__name__).SET)
        return cls(sets, (rounded * rounded).sum(axis=1))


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
    labels, distances, reach = backend.body(__name__).measure(backend, rows, centres, False)
    n_rows = rows.n_rows
    return Measures(labels[:n_rows], distances[0, :n_rows], reach)


def centre_distances(backend: Backend, rows: Panels | Unpacked, centres: Centres) -> Measures:
    """All the distances, as (centres, rows), summed from differences. There are no labels."""
    labels, distances, reach = backend.body(__name__).measure(backend, rows, centres, True)
    return Measures(labels, distances[:, : rows.n_rows], reach)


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
