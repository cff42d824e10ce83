"""Cheap inverses of a linear classifier's Hessian, which leave out how its outputs interact.

`ridge` is the penalty's curvature for each column, and for the intercept last.
"""

from collections.abc import Callable

import numpy as np

from gpuml.runtime.backend import Array, Backend
from gpuml.runtime.blas import side_by_side

Inverse = Callable[[Array], Array]
"""Acts on an array of shape (vectors, outputs, columns + 1)."""

_FLAT = 0.05  # of the mean curvature: rows below it are left out of a block
_WORTH_A_THREAD = 2**20  # products
_DAMPING = 1e-4  # float32 does not resolve smaller eigenvalues


def diagonal_inverse(bend: Array, ridge: Array) -> Inverse:
    """`bend` is the mean curvature of a row's loss in an output."""
    factors = 1 / (bend + ridge)
    return lambda vectors: vectors * factors


def block_inverse(
    backend: Backend, rows: Array, bends: Array, ridge: Array, active: Array | None
) -> Inverse:
    """A full block for each output, among its `active` weights if only some are. The others get
    their diagonal. `rows` is a sample with a last column for the intercept, and `bends` each
    row's curvature for each output, over the size of the sample."""
    xp, n_outputs, height = backend.xp, bends.shape[1], rows.shape[1]
    identity, means = xp.eye(height), bends.mean(axis=0)
    roots = xp.sqrt(bends * (bends > _FLAT * means)).astype(rows.dtype).T
    # As if one more row had each column alone, since a sample can miss a rare value.
    added = means[:, None] + ridge

    def block_of(output: int) -> Array:
        kept = xp.flatnonzero(roots[output])
        weighted = rows[kept] * roots[output][kept][:, None]
        return weighted.T @ weighted

    def invert(part: int) -> tuple[Array, Array]:
        own = slice(part * step, min((part + 1) * step, n_outputs))
        if n_outputs * rows.size * height < _WORTH_A_THREAD:
            weighted = rows * roots[own, :, None]
            blocks = weighted.transpose(0, 2, 1) @ weighted
        else:
            blocks = xp.stack([block_of(output) for output in range(own.start, own.stop)])
        diagonals = blocks.reshape(len(blocks), -1)[:, :: height + 1]
        units = (added[own] + diagonals * np.float64(1 + _DAMPING)) ** -0.5
        coupled = units if active is None else units * active[own]
        blocks = xp.where(identity > 0, 1.0, blocks * coupled[:, None] * coupled[:, :, None])
        return xp.linalg.inv(blocks).astype(rows.dtype), units

    step = max(1, 4 * _WORTH_A_THREAD // (rows.size * height))
    parts = side_by_side(backend, invert, -(-n_outputs // step))
    inverses, units = parts[0] if len(parts) == 1 else map(xp.concatenate, zip(*parts, strict=True))

    def apply(vectors: Array) -> Array:
        scaled = xp.ascontiguousarray((vectors * units).transpose(1, 0, 2), inverses.dtype)
        return xp.multiply(
            (scaled @ inverses).transpose(1, 0, 2), units, out=xp.empty(vectors.shape)
        )

    return apply
