from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.sparse.rows import SparseRows, spread, starts_of
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("products.cu")
VARIANTS = [{"REAL": np.dtype(real)} for real in (np.float32, np.float64)]
_WARP, _WARPS = 32, 8
_SEGMENT_CELLS = 1024  # A common word's column would otherwise keep one warp busy on its own.

_segments: WeakKeyDictionary[SparseRows, tuple[Array, SparseRows | None]] = WeakKeyDictionary()


def product(backend: Backend, rows: SparseRows, dense: Array) -> Array:
    if rows not in _segments:
        _segments[rows] = _cut(backend, rows)
    (starts, adder), width = _segments[rows], dense.shape[1]
    group = min(1 << max(width - 1, 0).bit_length(), _WARP)
    found = backend.xp.empty((len(starts) - 1, width))
    Kernel(SOURCE, "multiply", REAL=rows.dtype).launch(
        backend,
        blocks_for(len(found) * blocks_for(width, group), _WARPS),
        _WARPS * _WARP,
        starts=starts,
        n_segments=len(found),
        columns=rows.columns,
        values=rows.values,
        dense=dense,
        width=width,
        group=group,
        found=found,
    )
    return found if adder is None else product(backend, adder, found)


def transposed_product(backend: Backend, rows: SparseRows, dense: Array) -> Array:
    return product(backend, rows.T, dense)


def gram(backend: Backend, rows: SparseRows, weights: Array | None) -> Array:
    total = backend.xp.zeros((rows.n_columns, rows.n_columns))
    step = max(backend.memory_budget() // (32 * rows.n_columns), 1)
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        dense = part.dense().astype(np.float64, copy=False)
        if weights is not None:
            dense *= weights[start : start + step, None]
        total += transposed_product(backend, part, dense)
    return (total + total.T) / 2


def round_trip(
    backend: Backend, rows: SparseRows, dense: Array, shifts: Array, weights: Array | None
) -> None:
    """One pass would need atomic sums, whose order is not fixed."""


def sums_by_group(
    backend: Backend, rows: SparseRows, groups: Array, n_groups: int, weights: Array
) -> Array:
    xp, sums = backend.xp, backend.xp.zeros((n_groups, rows.n_columns))
    for first in range(0, n_groups if rows.nnz else 0, _WARP):
        members = groups[:, None] == xp.arange(first, min(first + _WARP, n_groups))
        sums[first : first + _WARP] = product(backend, rows.T, members * weights[:, None]).T
    return sums


def sum_stored(backend: Backend, rows: SparseRows, origin: Array, weights: Array) -> Array:
    found, turned = backend.xp.empty((rows.n_columns, 4)), rows.T
    Kernel(SOURCE, "sum_stored", REAL=rows.dtype).launch(
        backend,
        rows.n_columns,
        _WARP * (_WARPS if turned.cells_per_row > _WARPS * _WARP else 1),
        starts=turned.starts,
        rows=turned.columns,
        values=turned.values,
        origin=origin,
        weights=weights,
        found=found,
    )
    return found


def _cut(backend: Backend, rows: SparseRows) -> tuple[Array, SparseRows | None]:
    """Where segments start, and the matrix of ones that adds up each row's, if any has several."""
    xp = backend.xp
    firsts = starts_of(xp.maximum((rows.lengths() + _SEGMENT_CELLS - 1) // _SEGMENT_CELLS, 1))
    if (count := int(firsts[-1])) == len(rows):
        return rows.starts, None
    starts = xp.full(count + 1, rows.nnz, np.int64)
    starts[:-1] = spread(rows.starts[:-1] - firsts[:-1] * _SEGMENT_CELLS, firsts)
    starts[:-1] += xp.arange(count) * _SEGMENT_CELLS
    adder = SparseRows(firsts, xp.arange(count, dtype=np.int32), xp.ones(count, rows.dtype), count)
    return starts, adder
