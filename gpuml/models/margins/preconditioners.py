"""Cheap inverses of a linear classifier's Hessian, which leave out how its outputs interact.

Each takes sample rows with a last column for the intercept, each row's curvature for each output
over the size of the sample, and the penalty's curvature as a column.
"""

from collections.abc import Callable

import numpy as np

from gpuml.backend import Array, Backend
from gpuml.kernels.serial_blas import side_by_side

Inverse = Callable[[Array], Array]
"""Acts on an array of shape (vectors, columns + 1, outputs)."""

_FLAT = 0.05  # of the mean curvature: rows below it are left out of a block
_WORTH_A_THREAD = 2**20  # products in a block
_DAMPING = 1e-4  # float32 does not resolve smaller eigenvalues


def diagonal_inverse(bends: Array, ridge: Array) -> Inverse:
    diagonal = bends.sum() / bends.shape[1] + ridge
    return lambda vectors: vectors / diagonal


def block_inverse(
    backend: Backend, rows: Array, bends: Array, ridge: Array, active: Array
) -> Inverse:
    """A full block for each output, among its `active` weights. The others get their diagonal."""
    xp, identity = backend.xp, backend.xp.eye(rows.shape[1])

    def invert(output: int) -> tuple[Array, Array]:
        bend, coupled = bends[:, output], active[:, output]
        kept = xp.flatnonzero(bend > _FLAT * bend.mean())
        weighted = rows[kept] * xp.sqrt(bend[kept]).astype(rows.dtype)[:, None]
        block = (weighted.T @ weighted).astype(np.float64)
        # As if one more row had each column alone, since a sample can miss a rare value.
        diagonal = (1 + _DAMPING) * (block * identity).sum(axis=0) + bend.mean() + ridge[:, 0]
        units = 1 / xp.sqrt(diagonal)
        block *= (units * coupled)[:, None] * (units * coupled)
        return xp.linalg.inv(xp.where(identity > 0, 1.0, block)).astype(rows.dtype), units

    is_small = rows.size * rows.shape[1] < _WORTH_A_THREAD
    n_outputs = bends.shape[1]
    parts = map(invert, range(n_outputs)) if is_small else side_by_side(backend, invert, n_outputs)
    inverses, units = map(xp.stack, zip(*parts, strict=True))

    def apply(vectors: Array) -> Array:
        scaled = xp.ascontiguousarray(vectors.transpose(2, 0, 1) * units[:, None], inverses.dtype)
        return (scaled @ inverses * units[:, None]).transpose(1, 2, 0)

    return apply
