import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer
from gpuml.kernels._cpu.jit import inlined, kernel, read_only
from gpuml.kernels._cpu.outer_products import TILE_BYTES, TILE_ROWS, store_tile
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

_BLOCK_BYTES = 2**18  # of `right`: it stays in the second-level cache while rows go by
_MOST_PANELS = 16
_LEAST_WORK, _MOST_WORK = 2**24, 2**31  # multiply-adds in a task
_WRITE_COST = 16  # A value takes about as long to write as this many multiply-adds.


def reconstruct(
    backend: Backend,
    left: HostArray,
    right: HostArray,
    offsets: HostArray,
    axis: int,
    out: HostArray,
) -> None:
    rank, (n_rows, n_columns) = len(left), out.shape
    real, width = left.dtype.type, TILE_BYTES // left.itemsize
    n_panels = min(max(_BLOCK_BYTES // (TILE_BYTES * max(rank, 1)), 1), _MOST_PANELS)
    top = real(0 if out.dtype.kind == "f" else np.iinfo(out.dtype).max)
    left, right, offsets = (read_only(np.ascontiguousarray(a)) for a in (left, right, offsets))

    def fill(span: tuple[int, int]) -> None:
        panels = np.zeros((n_panels, rank, width), real)
        factors = np.zeros((rank, TILE_ROWS), real)
        strip = np.empty((TILE_ROWS, n_panels * width), real)
        _fill_rows(left, right, offsets, axis, top, *span, panels, factors, strip, out)

    row_work = n_columns * (rank + _WRITE_COST)
    tasks = spans(n_rows, backend.n_threads, _LEAST_WORK // row_work, _MOST_WORK // row_work)
    run_tasks(fill, tasks, backend.n_threads)


@kernel
def _fill_rows(
    left: HostArray,
    right: HostArray,
    offsets: HostArray,
    axis: int,
    top: float,
    start: int,
    stop: int,
    panels: HostArray,
    factors: HostArray,
    strip: HostArray,
    out: HostArray,
) -> None:
    _, rank, width = panels.shape
    n_rows, n_columns = out.shape
    block = strip.shape[1]
    for first in range(0, n_columns, block):
        n_here = min(block, n_columns - first)
        for k in range(rank):
            for j in range(0, n_here, width):
                source = advance(pointer(right), k * n_columns + first + j)
                target = advance(pointer(panels), j * rank + k * width)
                _copy(source, target, min(width, n_here - j))
        for row in range(start, stop, TILE_ROWS):
            height = min(TILE_ROWS, stop - row)
            for k in range(rank):
                source = advance(pointer(left), k * n_rows + row)
                target = advance(pointer(factors), k * TILE_ROWS)
                for i in range(TILE_ROWS):
                    target[i] = source[min(i, height - 1)]
            for j in range(0, n_here, width):
                panel, tile = advance(pointer(panels), j * rank), advance(pointer(strip), j)
                store_tile(pointer(factors), TILE_ROWS, panel, rank, tile, block)
            for i in range(height):
                sums = advance(pointer(strip), i * block)
                target_row = advance(pointer(out), (row + i) * n_columns + first)
                if axis == 0:
                    offset = offsets[row + i]
                    for j in range(n_here):
                        _put(target_row, j, sums[j] + offset, top)
                else:
                    own_offsets = advance(pointer(offsets), first)
                    for j in range(n_here):
                        _put(target_row, j, sums[j] + own_offsets[j], top)


@inlined
def _copy(source: Pointer, target: Pointer, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@inlined
def _put(target: Pointer, index: int, value: float, top: float) -> None:
    """Store a float, or with `top` above zero the nearest level."""
    if top > 0:
        zero = top - top
        value = value if value > zero else zero
        target[index] = np.int32(np.rint(value if value < top else top))
    else:
        target[index] = value
