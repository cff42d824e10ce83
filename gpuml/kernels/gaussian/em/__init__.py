"""Gaussian densities, and the sums from which Gaussians are estimated.

Everything is in the coordinates of one `AffineScaler`. Rows are computed in their own dtype, and
sums pass into float64 after about a thousand terms at most, in a fixed order. The bodies agree
within rounding.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels.distance.packing import AffineScaler, PanelCache, Unpacked
from gpuml.kernels.gaussian.parameters import pack_gaussians
from gpuml.runtime.backend import Array, Backend


class Rows(NamedTuple):
    X: Array
    """Finite and C-contiguous, float32 or float64."""
    scaler: AffineScaler
    """Its centre is exact in the dtype of X."""
    weights: Array
    """(rows,) in the dtype of X, from 0 to 1."""


class Components(NamedTuple):
    """Made by `components_of`. A component's log joint density at x is
    `offset - |(x - mean) whitener|^2 / 2`."""

    means: Array
    whiteners: Array
    offsets: Array

    @property
    def is_full(self) -> bool:
        return bool(self.whiteners.ndim > 2)


class Posterior(NamedTuple):
    log_responsibilities: Array
    """(components, rows)"""
    log_densities: Array
    """(rows,): finite, however far the row."""
    best: Array
    """int32 (rows,): the likeliest component, the first of equals."""
    max_abs: float
    """As `Unpacked` describes it."""


class Moments(NamedTuple):
    """float64 sums of each row's weight w in each component, and of its difference d from
    that component's anchor. An anchor near the mean leaves nothing to cancel."""

    weights: Array
    """(components,): the sum of w."""
    differences: Array
    """(components, columns): the sum of w d."""
    products: Array
    """The sum of w d d^T, (components, columns, columns), or its diagonals. Of matrices, only the
    lower triangles mean anything."""
    log_likelihood: Array
    """(): the weighted sum of the log densities, or zero where none were computed."""

    def plus(self, other: "Moments") -> "Moments":
        """The moments of two chunks of rows, taken about the same anchors."""
        return Moments(*(own + theirs for own, theirs in zip(self, other, strict=True)))


def negligible_responsibility(dtype: Any) -> float:
    """Smaller responsibilities are left out of the moments, which spares most of the work."""
    return 1e-9 if np.dtype(dtype) == np.float32 else 1e-25


def largest_distance(dtype: np.dtype[Any]) -> float:
    """Squared distances stop here, so that no density is zero."""
    return 1e30 if dtype.itemsize == 4 else 1e280


def components_of(
    backend: Backend, weights: Array, means: Array, whiteners: Array, dtype: Any
) -> Components:
    """`whiteners` is (components or 1, columns, columns) and upper triangular, or holds diagonals
    as (components, columns). Some weights may be zero, but not all."""
    block_rows = backend.body(__name__).BLOCK_ROWS
    return Components(*pack_gaussians(backend, weights, means, whiteners, block_rows, dtype))


def posterior(
    backend: Backend, rows: Unpacked, components: Components, *, best_only: bool = False
) -> Posterior:
    """The E-step alone. With `best_only`, the logarithms are not to be read."""
    found: Posterior = backend.body(__name__).posterior(backend, rows, components, best_only)
    return found


def expected_moments(
    backend: Backend, rows: Rows, panels: PanelCache, components: Components
) -> Moments:
    """The E-step and the M-step's sums in one pass, anchored at `components.means`.
    `panels` holds the same rows, and is read at most once."""
    moments: Moments = backend.body(__name__).expected_moments(backend, rows, panels, components)
    return moments


def given_moments(
    backend: Backend, rows: Rows, membership: Array, anchors: Array, *, is_full: bool
) -> Moments:
    """The M-step's sums for int32 labels (rows,) or for responsibilities (components, rows).
    Those and the anchors, (components, columns), are C-contiguous and in the dtype of X."""
    body = backend.body(__name__)
    add_up = body.labelled_moments if membership.ndim == 1 else body.weighted_moments
    moments: Moments = add_up(backend, rows, membership, anchors, is_full)
    return moments
