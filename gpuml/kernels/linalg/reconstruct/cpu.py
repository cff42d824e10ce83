from typing import Any

import numpy as np

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.gemm import STRIP_BYTES, STRIP_ROWS, multiply
from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer
from gpuml.kernels._cpu.jit import inlined, kernel, read_only
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_spans

_BLOCK_BYTES = 2**18  # of `right`: it stays in the second-level cache while rows go by
_MOST_PANELS = 16
_WRITE_COST = 16  # A value takes about as long to write as this many multiply-adds.


def reconstruct(
    backend: Backend,
    left: HostArray,
    right: HostArray,
    offsets: HostArray,
    axis: int,
    out: HostArray,
) -> None:
    rank, real, width = len(left), left.dtype.type, STRIP_BYTES // left.itemsize
    n_panels = min(max(_BLOCK_BYTES // (STRIP_BYTES * max(rank, 1)), 1), _MOST_PANELS)
    top = real(0 if out.dtype.kind == "f" else np.iinfo(out.dtype).max)
    terms = tuple(read_only(np.ascontiguousarray(array)) for array in (left, right, offsets))
    shapes = (n_panels, rank, width), (rank, STRIP_ROWS), (STRIP_ROWS, n_panels * width)

    def fill(start: int, stop: int) -> None:
        scratch = tuple(simd.aligned_zeros(shape, real) for shape in shapes)
        _fill_rows(terms, axis, top, start, stop, scratch, out)

    run_spans(fill, len(out), out.shape[1] * (rank + _WRITE_COST), backend.n_threads, 2**24)


@kernel
def _fill_rows(
    terms: Any, axis: int, top: float, start: int, stop: int, scratch: Any, out: HostArray
) -> None:
    (left, right, offsets), (panels, packed, strip) = terms, scratch
    (_, rank, width), n_columns, block = panels.shape, out.shape[1], strip.shape[1]
    for first in range(0, n_columns, block):
        n_here = min(block, n_columns - first)
        for k in range(rank):
            for j in range(0, n_here, width):
                source = advance(pointer(right[k]), first + j)
                target = advance(pointer(panels), j * rank + k * width)
                for i in range(min(width, n_here - j)):
                    target[i] = source[i]
        for row in range(start, stop, STRIP_ROWS):
            height = min(STRIP_ROWS, stop - row)
            for k in range(rank):
                source, target = advance(pointer(left[k]), row), pointer(packed[k])
                for i in range(STRIP_ROWS):
                    target[i] = source[min(i, height - 1)]
            for j in range(0, n_here, width):
                a, b, c = (
                    pointer(packed),
                    advance(pointer(panels), j * rank),
                    advance(pointer(strip), j),
                )
                multiply(height, width, rank, a, 1, STRIP_ROWS, b, width, c, block, False)
            for i in range(height):
                sums, cells = pointer(strip[i]), advance(pointer(out[row + i]), first)
                if axis == 0:
                    offset = offsets[row + i]
                    for j in range(n_here):
                        _put(cells, j, sums[j] + offset, top)
                else:
                    own_offsets = advance(pointer(offsets), first)
                    for j in range(n_here):
                        _put(cells, j, sums[j] + own_offsets[j], top)


@inlined
def _put(target: Pointer, index: int, value: float, top: float) -> None:
    """Store a float, or with `top` above zero the nearest level."""
    if top > 0:
        zero = top - top
        value = value if value > zero else zero
        target[index] = np.int32(np.rint(value if value < top else top))
    else:
        target[index] = value
