from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.dense.block_jacobi import DAMPING, MIN_CURVATURE, MIN_ROW_CURVATURE, Inverse
from gpuml.kernels.dense.block_jacobi.products import inverted_blocks
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("block_jacobi.cu")
VARIANTS: list[dict[str, Any]] = [{"REAL": np.dtype(real)} for real in (np.float32, np.float64)]
_THREADS, _WARP = 256, 32
_LARGEST_HEIGHT, _SLAB_BYTES = 128, 256  # of a column
_MOST_PARTIAL_BYTES = 2**25


def row_curvatures(
    backend: Backend, scores: Array, weights: Array | None, is_softmax: bool
) -> Array:
    curvatures = backend.xp.empty(scores.shape)
    Kernel(SOURCE, "row_curvatures", REAL=scores.dtype).launch(
        backend,
        blocks_for(len(scores), _THREADS),
        _THREADS,
        scores=scores,
        n_rows=len(scores),
        n_outputs=scores.shape[1],
        weights=curvatures[:0] if weights is None else weights,
        has_weights=weights is not None,
        is_softmax=bool(is_softmax),
        least=MIN_CURVATURE,
        curvatures=curvatures,
    )
    return curvatures


def block_inverse(
    backend: Backend, rows: Array, curvatures: Array, ridge: Array, active: Array | None
) -> Inverse:
    n_outputs, height = curvatures.shape[1], rows.shape[1]
    n_slabs = blocks_for(len(rows) * rows.itemsize, _SLAB_BYTES)
    n_bytes = n_outputs * n_slabs * height**2 * rows.itemsize
    if height <= _LARGEST_HEIGHT and n_bytes <= _MOST_PARTIAL_BYTES:
        inverses, units = _small_blocks(backend, rows, curvatures, ridge, active, n_slabs)
    else:
        inverses, units = inverted_blocks(backend, rows, curvatures, ridge, active)
        units = backend.xp.ascontiguousarray(units)

    def apply(vectors: Array) -> Array:
        results = backend.xp.empty(vectors.shape)
        Kernel(SOURCE, "apply_blocks", REAL=rows.dtype).launch(
            backend,
            (n_outputs * blocks_for(height, _WARP), blocks_for(len(vectors), 2)),
            _THREADS,
            inverses=inverses,
            units=units,
            n_outputs=n_outputs,
            height=height,
            vectors=backend.xp.ascontiguousarray(vectors),
            n_vectors=len(vectors),
            results=results,
        )
        return results

    return apply


def _small_blocks(
    backend: Backend,
    rows: Array,
    curvatures: Array,
    ridge: Array,
    active: Array | None,
    n_slabs: int,
) -> tuple[Array, Array]:
    """As `inverted_blocks`, in two launches."""
    xp, n_outputs, height = backend.xp, curvatures.shape[1], rows.shape[1]
    shared = {
        "height": height,
        "n_slabs": n_slabs,
        "partials": xp.empty((n_outputs, n_slabs, height, height), rows.dtype),
        "means": xp.empty(n_outputs),
    }
    Kernel(SOURCE, "sum_blocks", REAL=rows.dtype).launch(
        backend,
        n_outputs * n_slabs,
        _THREADS,
        rows=rows,
        n_rows=len(rows),
        curvatures=curvatures,
        n_outputs=n_outputs,
        least_share=MIN_ROW_CURVATURE,
        **shared,
    )
    inverses = xp.empty((n_outputs, height, height), rows.dtype)
    units = xp.empty((n_outputs, height))
    Kernel(SOURCE, "invert_blocks", REAL=rows.dtype).launch(
        backend,
        n_outputs,
        _WARP * min(height, _WARP),
        ridge=ridge,
        damping=DAMPING,
        active=xp.empty(0, bool) if active is None else active,
        has_active=active is not None,
        scratch=xp.empty(inverses.shape),
        inverses=inverses,
        units=units,
        **shared,
    )
    return inverses, units
