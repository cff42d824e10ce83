"""The parameters of Gaussians between two passes over the rows: from sums, and into the layout that
`em` reads. Arithmetic is float64, and the bodies agree within rounding."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels.distance.packing import largest_coordinate
from gpuml.runtime.backend import Array, Backend

_LEAST_WEIGHT = 10 * float(np.finfo(float).eps)  # so that an empty component has a logarithm


class Estimates(NamedTuple):
    weights: Array
    """(components,): above zero, with a sum of 1."""
    means: Array
    """An empty component stays at its anchor."""
    covariances: Array
    total_weight: Array
    """(1,): that of all rows."""


def estimate(
    backend: Backend, weights: Array, differences: Array, products: Array, anchors: Array
) -> Estimates:
    """By maximum likelihood, from sums as in `Moments`. Only lower triangles are read."""
    found = Estimates(*map(backend.xp.empty, (weights.shape, differences.shape, products.shape, 1)))
    sums = (backend.contiguous(part) for part in (weights, differences, products, anchors))
    backend.body(__name__).estimate(backend, *sums, _LEAST_WEIGHT, found)
    return found


def pack_gaussians(
    backend: Backend, weights: Array, means: Array, whiteners: Array, block_rows: int, dtype: Any
) -> tuple[Array, Array, Array]:
    """In `dtype`: the means, clipped to `largest_coordinate`; the whiteners; and the logarithm of
    each weight times the density at its mean. Full whiteners, of which all may share one, come as
    `interleave` gives their columns, `block_rows` to a group."""
    (count, n), empty = means.shape, backend.xp.empty
    shape = (count, -(-n // block_rows), n, block_rows) if whiteners.ndim == 3 else (count, n)
    out = empty((count, n), dtype), empty(shape, dtype), empty(count, dtype)
    given = (backend.contiguous(part, np.float64) for part in (weights, means, whiteners))
    limits = largest_coordinate(dtype), -n / 2 * math.log(2 * math.pi)
    backend.body(__name__).pack_gaussians(backend, *given, *limits, out)
    return out
