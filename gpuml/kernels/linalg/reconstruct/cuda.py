from pathlib import Path

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.kernels._cuda.pacing import items_per_launch, paced
from gpuml.kernels.linalg.reconstruct import LEVEL_DTYPES
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("reconstruct.cu")
VARIANTS = [
    {"REAL": real, "OUT": out, "AXIS": axis}
    for real in (np.dtype(np.float32), np.dtype(np.float64))
    for out, axis in ((real, 1), *((dtype, 0) for dtype in (real, *LEVEL_DTYPES)))
]
_TILE, _BLOCKS_PER_MULTIPROCESSOR = 128, 2


def reconstruct(
    backend: Backend, left: Array, right: Array, offsets: Array, axis: int, out: Array
) -> None:
    n_rows, n_columns = out.shape
    column_tiles = blocks_for(n_columns, _TILE)
    n_tiles = blocks_for(n_rows, _TILE) * column_tiles
    n_blocks = _BLOCKS_PER_MULTIPROCESSOR * multiprocessor_count(backend)
    for own in paced(backend, n_tiles, items_per_launch(_TILE**2 * len(left), left.dtype)):
        tiles_each = blocks_for(own.stop - own.start, n_blocks)
        Kernel(SOURCE, "reconstruct", REAL=left.dtype, OUT=out.dtype, AXIS=axis).launch(
            backend,
            blocks_for(own.stop - own.start, tiles_each),
            256,
            left=left,
            right=right,
            offsets=offsets,
            rank=len(left),
            n_rows=n_rows,
            n_columns=n_columns,
            column_tiles=column_tiles,
            first_tile=own.start,
            stop_tile=own.stop,
            tiles_each=tiles_each,
            out=out,
        )
