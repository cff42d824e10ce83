from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels._cuda.pacing import items_per_launch, paced
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("covariance.cu")
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_THREADS, _TILES = 256, (32, 64, 128)
VARIANTS: list[dict[str, Any]] = [
    {"CELL": cell, "REAL": real, "TILE": tile}
    for cell, real in ((_SINGLE, _SINGLE), (_SINGLE, _DOUBLE), (_DOUBLE, _DOUBLE))
    for tile in _TILES
]
_BLOCKS_WANTED = 1024  # Tiles differ in their work, so a card needs several waves of them.
_FEWEST_SLAB_ROWS, _MOST_SLAB_ROWS = 1024, 2**13  # A slab is summed in the origin's type.
_MOST_PARTIAL_BYTES = 2**27


def scatter(
    backend: Backend, rows: Array, origin: Array, beside: Array | None
) -> tuple[Array, Array]:
    xp, (n_rows, n_columns), real = backend.xp, rows.shape, origin.dtype
    beside = xp.empty((0, 0), real) if beside is None else xp.ascontiguousarray(beside)
    width = n_columns + beside.shape[1]
    tile = min((side for side in _TILES if side >= width), default=_TILES[-1])
    n_tiles = blocks_for(width, tile) * (blocks_for(width, tile) + 1) // 2
    wanted = blocks_for(n_rows * n_tiles, _BLOCKS_WANTED)
    slab_rows = min(max(wanted, _FEWEST_SLAB_ROWS), _MOST_SLAB_ROWS)
    slab_cells = n_tiles * (tile + 1) * tile
    step = min(items_per_launch(slab_cells, real), max(n_rows, 1))
    most_slabs = min(_MOST_PARTIAL_BYTES, backend.memory_budget()) // (slab_cells * real.itemsize)
    step = min(step, max(most_slabs, 1) * slab_rows)

    defines = {"CELL": rows.dtype, "REAL": real, "TILE": tile}
    table = {"rows": rows, "origin": origin, "beside": beside}
    table |= {"n_columns": n_columns, "n_beside": beside.shape[1]}
    partials = xp.empty((blocks_for(step, slab_rows), slab_cells), real)
    totals = (xp.empty if n_rows else xp.zeros)((width + 1, width), np.float64)
    for own in paced(backend, n_rows, step):
        n_slabs = blocks_for(own.stop - own.start, slab_rows)
        Kernel(SOURCE, "multiply_slabs", **defines).launch(
            backend,
            (n_tiles, n_slabs),
            _THREADS,
            table=table,
            first_row=own.start,
            stop_row=own.stop,
            slab_rows=slab_rows,
            partials=partials,
        )
        Kernel(SOURCE, "add_slabs", **defines).launch(
            backend,
            blocks_for(totals.size, _THREADS),
            _THREADS,
            partials=partials,
            n_slabs=n_slabs,
            n_tiles=n_tiles,
            width=width,
            adds=own.start > 0,
            totals=totals,
        )
    return totals[:-1], totals[-1]
