from pathlib import Path

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels._cuda.pacing import items_per_launch, paced
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("covariance.cu")
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
VARIANTS = [
    {"CELL": cell, "REAL": real}
    for cell, real in ((_SINGLE, _SINGLE), (_SINGLE, _DOUBLE), (_DOUBLE, _DOUBLE))
]
_WARP, _BAND = 32, 512
_PRODUCT_ROWS = 2**15  # cuBLAS sums in the rows' own type, so no product may be too long.


def scatter(
    backend: Backend, rows: Array, origin: Array, beside: Array | None
) -> tuple[Array, Array]:
    if beside is not None:
        rows = backend.xp.concatenate([rows, beside], axis=1)
        origin = backend.xp.concatenate([origin, backend.xp.zeros_like(beside[0])])
    xp, (n_rows, n_columns) = backend.xp, rows.shape
    centred = xp.empty(rows.shape, origin.dtype)
    band_sums = xp.empty((blocks_for(n_rows, _BAND), n_columns), np.float64)
    column_tiles = blocks_for(n_columns, _WARP)
    Kernel(SOURCE, "centre_rows", CELL=rows.dtype, REAL=origin.dtype).launch(
        backend,
        len(band_sums) * column_tiles,
        256,
        rows=rows,
        origin=origin,
        n_rows=n_rows,
        n_columns=n_columns,
        band_rows=_BAND,
        column_tiles=column_tiles,
        centred=centred,
        band_sums=band_sums,
    )
    products = xp.zeros((n_columns, n_columns), np.float64)
    for own in paced(backend, n_rows, items_per_launch(n_columns**2, origin.dtype)):
        for start in range(own.start, own.stop, _PRODUCT_ROWS):
            part = centred[start : min(start + _PRODUCT_ROWS, own.stop)]
            products += part.T @ part
    return products, band_sums.sum(axis=0)
