"""The types of covariance, and regularising estimates so that they can be inverted.

Covariances are float64 and *stacked*: (components or 1, columns, columns), or their diagonals.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels.gaussian.cholesky import eigen_pairs, inverse_factors
from gpuml.models.cluster.base import checked_array
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray

TYPES = ("spherical", "diag", "tied", "full")
_LEAST_ADDED = 1e-30
_CLEAR_OF_FLOORS = 10  # what is added, over the floor


class Regulariser(NamedTuple):
    """What keeps covariances positive definite. Both arrays are (columns,), in scaled units."""

    added: Array | None
    """To the diagonal. Eigenvalues are then raised only where rounding has swamped it."""
    units: Array
    """Without `added`: the variances in units of which eigenvalues are floored."""
    dtype: Any


def is_full(covariance_type: str) -> bool:
    return covariance_type in ("tied", "full")


def refuse_too_many_cells(n_matrices: int, n_columns: int) -> None:
    limits.refuse_above(
        limits.MAX_COVARIANCE_CELLS, n_matrices * n_columns**2, "cells in the covariance matrices"
    )


def outer(vectors: Array) -> Array:
    return vectors[..., :, None] * vectors[..., None, :]


def diagonals(matrices: Array) -> Array:
    """Of stacked covariances or whiteners, which may be diagonals already."""
    count, n = matrices.shape[:2]
    return matrices if matrices.ndim == 2 else matrices.reshape(count, n * n)[:, :: n + 1]


def public_shape(covariance_type: str, n_components: int, n_columns: int) -> tuple[int, ...]:
    return {
        "spherical": (n_components,),
        "diag": (n_components, n_columns),
        "tied": (n_columns, n_columns),
        "full": (n_components, n_columns, n_columns),
    }[covariance_type]


def stacked(public: HostArray, covariance_type: str, n_columns: int) -> HostArray:
    """From a public shape to (components or 1, columns, columns) or (components, columns)."""
    if covariance_type == "spherical":
        return np.repeat(public[:, None], n_columns, axis=1)
    return public[None] if covariance_type == "tied" else public


def unstacked(array: HostArray, covariance_type: str) -> HostArray:
    public = {"spherical": array[:, 0], "tied": array[0]}.get(covariance_type, array)
    return np.ascontiguousarray(public)


def covariances_from(precisions: Any, covariance_type: str, shape: tuple[int, int]) -> HostArray:
    """`precisions_init`, checked and inverted."""
    given = checked_array("precisions_init", precisions, public_shape(covariance_type, *shape))
    given = stacked(given, covariance_type, shape[1])
    diagonal = diagonals(given)
    if (diagonal > 0).all():
        if given.ndim == 2:
            return 1 / given
        sizes = outer(np.sqrt(diagonal))
        unit = given / sizes
        is_symmetric = np.allclose(unit, unit.transpose(0, 2, 1), atol=1e-5)
        if is_symmetric and np.linalg.eigvalsh(unit).min() > 0:
            inverse: HostArray = np.linalg.inv(unit) / sizes
            return np.asarray((inverse + inverse.mT) / 2)
    raise ValueError("precisions_init must be symmetric and positive definite.")


def widened(covariances: HostArray, old_type: str, new_type: str, n_components: int) -> HostArray:
    """Stacked covariances for a type that is later in `TYPES`. `MStep` pools those to be tied."""
    if TYPES.index(new_type) < TYPES.index(old_type):
        raise ValueError(
            f"warm_start cannot go from covariance_type {old_type!r} to {new_type!r}. "
            f"The order is {', '.join(TYPES)}."
        )
    if new_type == old_type or not is_full(new_type):
        return covariances
    if covariances.ndim == 2:
        matrices: HostArray = covariances[:, None] * np.eye(covariances.shape[1])
        return matrices
    return np.repeat(covariances, n_components // len(covariances), axis=0)


class Attempt(NamedTuple):
    """Regularised covariances and their whiteners, unless some eigenvalue must be raised."""

    covariances: Array
    whiteners: Array
    floors: Array | None
    tests_floors: bool
    evidence: Array
    """On the device: whether all matrices are definite and, if something is added, by what factor
    that clears the floors. Diagonals need neither."""

    def verdict(self, evidence: list[float]) -> tuple[bool, bool]:
        """Whether the attempt holds, and whether its floors needed a test."""
        is_definite, *clearance = evidence or (1, np.inf)
        needs_test = not (clearance and clearance[0] > _CLEAR_OF_FLOORS)
        return bool(is_definite) and (self.tests_floors or not needs_test), needs_test


def attempted(
    backend: Backend, covariances: Array, how: Regulariser, tests_floors: bool | None
) -> Attempt:
    """Testing the floors doubles the work, and is needless if what is added lies well above them.
    Given None for `tests_floors` it finds that out, and otherwise it reads nothing back."""
    xp, is_float32 = backend.xp, np.dtype(how.dtype) == np.float32
    added = None if how.added is None else xp.maximum(how.added, _LEAST_ADDED)
    floors = (1e-5 if is_float32 else 1e-6) * how.units if added is None else None
    if covariances.ndim == 2:
        if added is None:
            covariances = xp.maximum(covariances, floors)
        else:
            covariances = xp.maximum(covariances, 0) + added
        return Attempt(covariances, 1 / xp.sqrt(covariances), None, False, xp.empty(0))

    # Beside a component's own variances, smaller eigenvalues are lost in the rounding of its sums.
    (count, n, _), variances = covariances.shape, diagonals(covariances)
    evidence = xp.empty(1 if added is None else 2)
    rounding = 1e-6 if is_float32 else 1e-14 * n
    if added is None:
        floors, tests_floors = xp.maximum(floors, rounding * variances), True
    else:
        floors = rounding * (xp.abs(variances) + added)
        (added / floors).min(out=evidence[1, ...])
    if tests_floors is None:
        tests_floors = not float(evidence[1]) > _CLEAR_OF_FLOORS
    matrices = xp.empty((1 + tests_floors, count, n, n))
    matrices[...] = covariances
    own_diagonals = matrices.reshape(-1, count, n * n)[:, :, :: n + 1]
    if added is not None:
        own_diagonals += added
    if tests_floors:  # What stays definite without its floors has no eigenvalue below them.
        xp.subtract(own_diagonals[1], floors, out=own_diagonals[1])
    whiteners, is_definite = inverse_factors(backend, matrices.reshape(-1, n, n))
    is_definite.min(out=evidence[0, ...])
    return Attempt(matrices[0], whiteners[:count], floors, tests_floors, evidence)


def regularised(
    backend: Backend, covariances: Array, how: Regulariser, failed: Attempt | None = None
) -> tuple[Array, Array]:
    """The covariances made positive definite, and their whiteners, perhaps after an attempt.

    Raising eigenvalues to a fixed floor gives the likeliest covariance among those that respect
    the floor, so EM still climbs. Adding to the diagonal has no such property.
    """
    if failed is None or not failed.tests_floors:
        attempt = attempted(backend, covariances, how, None if failed is None else True)
        if attempt.verdict(attempt.evidence.tolist())[0]:
            return attempt.covariances, attempt.whiteners
        return regularised(backend, covariances, how, attempt)
    xp, covariances, floors = backend.xp, failed.covariances, failed.floors
    sizes = outer(xp.sqrt(floors))
    values, vectors = eigen_pairs(backend, covariances / sizes)
    lifts = vectors * xp.sqrt(xp.maximum(1 - values, 0))[:, None]
    covariances = covariances + lifts @ lifts.transpose(0, 2, 1) * sizes
    whiteners, is_definite = inverse_factors(backend, covariances)
    if not bool(is_definite.all()):
        raise ValueError(
            "A covariance matrix is lost in rounding: X or the start spans too many magnitudes."
        )
    return covariances, whiteners
