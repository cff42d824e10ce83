"""From estimated covariances to ones that can be inverted.

Here covariances are float64 and in a frame: (components, columns, columns), or their diagonals.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels.gaussian.cholesky import eigen_pairs, inverse_factors
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend

TYPES = ("spherical", "diag", "tied", "full")
_LEAST_ADDED = 1e-30


class Safeguard(NamedTuple):
    """What keeps covariances positive definite. Both arrays are (columns,) and in the frame."""

    added: Array | None
    """To the diagonal. Eigenvalues are then raised only where rounding has swamped it."""
    units: Array
    """Without `added`: the variances in units of which eigenvalues are floored."""
    dtype: Any
    widest: Array | None = None
    """If outliers were left out of `units`, the variances with them. A component that holds
    outliers is floored in its own variances, up to these, or rounding would swamp its floor."""

    @property
    def floor(self) -> float:
        """A sum in float32 is uncertain by a few parts in ten million."""
        is_float32 = np.dtype(self.dtype) == np.float32
        if self.added is None:
            return 1e-5 if is_float32 else 1e-6
        return 1e-6 if is_float32 else 1e-14 * len(self.units)


def is_full(covariance_type: str) -> bool:
    return covariance_type in ("tied", "full")


def refuse_too_many_cells(n_matrices: int, n_columns: int) -> None:
    limits.refuse_above(
        limits.MAX_COVARIANCE_CELLS, n_matrices * n_columns**2, "cells in the covariance matrices"
    )


def outer(vectors: Array) -> Array:
    return vectors[..., :, None] * vectors[..., None, :]


def diagonals(matrices: Array) -> Array:
    count, n, _ = matrices.shape
    return matrices.reshape(count, n * n)[:, :: n + 1]


def secured(backend: Backend, covariances: Array, guard: Safeguard) -> tuple[Array, Array]:
    """The covariances made safe, and their whiteners.

    Raising eigenvalues to a fixed floor gives the likeliest covariance among those that respect
    the floor, so EM still climbs. Adding to the diagonal has no such property.
    """
    xp = backend.xp
    added = None if guard.added is None else xp.maximum(guard.added, _LEAST_ADDED)
    if covariances.ndim == 2:
        if added is None:
            covariances = xp.maximum(covariances, guard.floor * guard.units)
        else:
            covariances = xp.maximum(covariances, 0) + added
        return covariances, 1 / xp.sqrt(covariances)

    identity, units = xp.eye(covariances.shape[1]), guard.units[None]
    if guard.widest is not None:
        units = xp.minimum(xp.maximum(diagonals(covariances), units), guard.widest)
    if added is not None:
        units = xp.abs(diagonals(covariances)) + added
        covariances = covariances + identity * added
        # No eigenvalue is then below what was added, but for rounding.
        if float((added / units).min()) > 10 * guard.floor:
            whiteners, is_definite = inverse_factors(backend, covariances)
            if bool(is_definite.all()):
                return covariances, whiteners
    lowered = covariances - identity * (guard.floor * units)[:, None]
    whiteners, is_definite = inverse_factors(backend, xp.concatenate([covariances, lowered]))
    if bool(is_definite.all()):
        return covariances, whiteners[: len(covariances)]
    sizes = outer(xp.sqrt(units))
    values, vectors = eigen_pairs(backend, covariances / sizes)
    lifts = vectors * xp.sqrt(xp.maximum(guard.floor - values, 0))[:, None]
    covariances = covariances + lifts @ lifts.transpose(0, 2, 1) * sizes
    whiteners, is_definite = inverse_factors(backend, covariances)
    if not bool(is_definite.all()):
        raise ValueError(
            "A covariance matrix is lost in rounding: X or the start spans too many magnitudes."
        )
    return covariances, whiteners
