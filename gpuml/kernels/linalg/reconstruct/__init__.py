"""A matrix from its low-rank factors, in one pass over the result."""

from typing import Any

import numpy as np

from gpuml.runtime.backend import Array, Backend

LEVEL_DTYPES = (np.dtype(np.uint8), np.dtype(np.uint16))


def reconstruct(
    backend: Backend, left: Array, right: Array, offsets: Array, axis: int, dtype: Any
) -> Array:
    """`left.T @ right` plus an offset for each row (`axis` 0) or for each column (`axis` 1).

    `left` (rank, rows), `right` (rank, columns) and `offsets` are C-contiguous, and all float32
    or all float64. The result (rows, columns) is of their type, or is uint8 or uint16: then values
    are rounded, halves to even, and clamped, and NaN gives 0. Terms are added in rising order and
    the offset last. The bodies agree exactly, but for subnormal numbers, on any CPU that has fused
    multiply-add.
    """
    shape, dtype = (left.shape[1], right.shape[1]), np.dtype(dtype)
    if len(left) != len(right) or offsets.shape != (shape[axis],):
        raise ValueError(f"reconstruct: {left.shape}, {right.shape} and {offsets.shape} do not fit")
    if not left.dtype == right.dtype == offsets.dtype or dtype not in (left.dtype, *LEVEL_DTYPES):
        raise TypeError(f"reconstruct: no {dtype} from {left.dtype} and {right.dtype} factors")
    out = backend.xp.empty(shape, dtype)
    if out.size:
        backend.body(__name__).reconstruct(backend, left, right, offsets, axis, out)
    return out
