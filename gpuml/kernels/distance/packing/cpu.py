from collections.abc import Callable
from typing import Any

import numpy as np

from gpuml.kernels._cpu import packs, simd
from gpuml.kernels._cpu.intrinsics import advance, pointer
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.kernels.distance.packing import Frame, Size
from gpuml.kernels.distance.packing.cpu_transpose import pack_panel
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

PACKS_IN_PASSING = True
PACKING_TERMS = 24
"""Packing a cell takes about as long as this many multiply-adds."""
_FEWEST_TERMS = 2**22  # that are worth a thread
_MOST_TERMS = 2**34  # in one task, so that Ctrl-C is heard


def pack_rows(
    backend: Backend, X: HostArray, order: HostArray, frame: Frame, dtype: np.dtype[Any], size: Size
) -> tuple[HostArray, HostArray]:
    width, n_columns = packs.PACK_BYTES // dtype.itemsize, X.shape[1]
    n_panels = -(-len(X) // width)
    values = simd.aligned((n_panels, n_columns, width), dtype)
    sizes = np.empty(n_panels * width, dtype)
    centre, scale = map(read_only, frame)
    inputs = read_only(X), order, centre, scale, int(size)

    def work(span: tuple[int, int]) -> float:
        return _pack_rows(*inputs, *span, values, sizes)

    over_panels(backend, work, n_panels, width * n_columns * PACKING_TERMS)
    return values, sizes


def over_panels(
    backend: Backend, work: Callable[[tuple[int, int]], float], n_panels: int, terms: int
) -> float:
    """The sum of `work` over spans of panels, each of which takes `terms` multiply-adds."""
    if n_panels * terms < _FEWEST_TERMS:
        return work((0, n_panels))
    tasks = spans(n_panels, backend.n_threads, _FEWEST_TERMS // terms, _MOST_TERMS // terms)
    return sum(run_tasks(work, tasks, backend.n_threads))


@kernel
def _pack_rows(
    X: HostArray,
    order: HostArray,
    centre: HostArray,
    scale: HostArray,
    size: int,
    start: int,
    stop: int,
    values: HostArray,
    sizes: HostArray,
) -> float:
    width, magnitudes = values.shape[2], 0.0
    for first in range(start * width, stop * width, width):
        panel, own = advance(pointer(values), first * X.shape[1]), advance(pointer(sizes), first)
        magnitudes += pack_panel(X, order, first, pointer(centre), pointer(scale), size, panel, own)
    return magnitudes
