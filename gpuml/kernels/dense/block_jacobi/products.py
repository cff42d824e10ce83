"""The blocks by BLAS and LAPACK, or by their counterparts on a GPU."""

import numpy as np

from gpuml.kernels.dense.block_jacobi import DAMPING, MIN_ROW_CURVATURE
from gpuml.runtime.backend import Array, Backend
from gpuml.runtime.blas import side_by_side

_WORTH_A_THREAD = 2**20  # products


def inverted_blocks(
    backend: Backend, rows: Array, curvatures: Array, ridge: Array, active: Array | None
) -> tuple[Array, Array]:
    """The inverses of the blocks scaled to a unit diagonal, in the rows' dtype, and the scales."""
    xp, n_outputs, height = backend.xp, curvatures.shape[1], rows.shape[1]
    identity, means = xp.eye(height), curvatures.mean(axis=0)
    roots = xp.sqrt(curvatures * (curvatures > MIN_ROW_CURVATURE * means)).astype(rows.dtype).T
    added = means[:, None] + ridge

    def block_of(output: int) -> Array:
        kept = xp.flatnonzero(roots[output])
        weighted = rows[kept] * roots[output][kept][:, None]
        return weighted.T @ weighted

    def invert(part: int) -> tuple[Array, Array]:
        span = slice(part * step, min((part + 1) * step, n_outputs))
        if n_outputs * rows.size * height < _WORTH_A_THREAD:
            weighted = rows * roots[span, :, None]
            blocks = weighted.transpose(0, 2, 1) @ weighted
        else:
            blocks = xp.stack([block_of(output) for output in range(span.start, span.stop)])
        diagonals = blocks.reshape(len(blocks), -1)[:, :: height + 1]
        units = (added[span] + diagonals * np.float64(1 + DAMPING)) ** -0.5
        coupled = units if active is None else units * active[span]
        blocks = xp.where(identity > 0, 1.0, blocks * coupled[:, None] * coupled[:, :, None])
        # CuPy gives a stack, even of one, to cuBLAS's batched routine, which is for small matrices.
        inverses = xp.linalg.inv(blocks[0])[None] if len(blocks) == 1 else xp.linalg.inv(blocks)
        return inverses.astype(rows.dtype, order="C"), units

    step = max(1, 4 * _WORTH_A_THREAD // (rows.size * height))
    parts = side_by_side(backend, invert, -(-n_outputs // step))
    inverses, units = parts[0] if len(parts) == 1 else map(xp.concatenate, zip(*parts, strict=True))
    return inverses, units
