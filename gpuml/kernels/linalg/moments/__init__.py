"""The mean and the variance of each column, and the merging of such moments."""

from typing import NamedTuple

import numpy as np

from gpuml.runtime.backend import Array, Backend, HostArray, namespace_of, to_host


class Moments(NamedTuple):
    """float64 arrays, all on the host or all on one device."""

    weight: Array
    """The sum of the weights. It broadcasts against `mean`."""
    mean: Array
    scatter: Array
    """The weighted sums of squares about the mean, or with one more axis, of all products."""

    @property
    def variance(self) -> Array:
        """Of the population, from sums of squares. It is zero where there is no weight."""
        return self.scatter / _or_one(self.weight)

    def merged(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows, by the pairwise update of Chan, Golub and LeVeque.
        A constant column keeps its exact mean, and a scatter of exactly zero."""
        xp, weight = namespace_of(self.mean), self.weight + other.weight
        with np.errstate(over="ignore", invalid="ignore"):
            share, difference = other.weight / _or_one(weight), other.mean - self.mean
            has_rows = xp.asarray(self.weight > 0)
            mean = xp.where(has_rows, self.mean + share * difference, other.mean)
            root = difference * (self.weight * share) ** 0.5
            is_full = self.scatter.ndim > mean.ndim
            scatter = root[..., :, None] * root[..., None, :] if is_full else root * root
            scatter += self.scatter
            scatter += other.scatter
        return Moments(weight, mean, scatter)


def column_moments(
    backend: Backend, rows: Array, weights: Array | None = None, origin: HostArray | None = None
) -> Moments:
    """The moments of one or more C-ordered rows, on the host. `weights` is float64.

    NaN cells are left out, so each column has its own weight. Sums are float64, in a fixed order,
    and taken about `origin` (by default the heaviest row), so that an offset costs no accuracy and
    a column that equals its origin has a scatter of exactly zero. Where squares overflow, the
    scatter is not finite. The bodies agree to rounding.
    """
    if origin is None:
        origin = to_host(rows[0 if weights is None else int(weights.argmax())])
    origin = np.where(np.isnan(origin), 0, origin).astype(np.float64)
    weights = backend.xp.empty(0) if weights is None else weights
    with np.errstate(over="ignore", invalid="ignore"):
        body = backend.body(__name__)
        partials = body.sum_deviations(backend, rows, backend.asarray(origin), weights)
        weight, sums, squares = to_host(partials.sum(axis=0))
        shift = sums / _or_one(weight)
        return Moments(weight, origin + shift, np.maximum(squares - shift * sums, 0))


def _or_one(weight: Array) -> Array:
    return weight + (weight == 0)
