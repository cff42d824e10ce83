from functools import cached_property

import numpy as np

from gpuml.kernels._cpu.intrinsics import advance, pointer, wide
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.kernels._cpu.simd import aligned_zeros
from gpuml.kernels.svm.kernel_matrix import KernelFunction
from gpuml.kernels.svm.kernel_matrix.cpu_expansion import Expansion
from gpuml.kernels.svm.kernel_matrix.cpu_panels import (
    PANEL,
    STRIP,
    TERMS_PER_VALUE,
    Panels,
    copy_cells,
    kernel_values,
    pack_panel,
    shares,
)
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks

__all__ = ["Expansion", "Gram"]

_DEPTH_TO_MIRROR = 96  # From here on, copying a value costs much less than computing it.


class Gram:
    def __init__(
        self, backend: Backend, function: KernelFunction, rows: HostArray, groups: HostArray
    ) -> None:
        self._backend, self._function, self._rows = backend, function, read_only(rows)
        self._cost, self._groups = rows.shape[1] + TERMS_PER_VALUE, groups

    @cached_property
    def _panels(self) -> Panels:
        return Panels(self._backend, self._rows, self._groups)

    def blocks(self, members: HostArray, sizes: HostArray) -> HostArray:
        (n_sets, size), rows = members.shape, self._rows
        out = np.empty((n_sets, size, size), rows.dtype)
        n_panels = -(-size // PANEL)

        def work(span: tuple[int, int]) -> None:
            scratch = aligned_zeros((size + PANEL, rows.shape[1]), rows.dtype)
            _blocks(self._function, rows, members, sizes, *span, scratch, out)

        tasks = shares(self._backend, n_sets * n_panels, PANEL * size * self._cost)
        run_tasks(work, tasks, self._backend.n_threads)
        return out

    def fill(self, pool: HostArray, rows: HostArray, slots: HostArray, bounds: HostArray) -> None:
        def work(span: tuple[int, int]) -> None:
            own = slice(*span)
            scratch = aligned_zeros((STRIP, self._rows.shape[1] + PANEL), pool.dtype)
            panels = self._panels.cells[own], self._panels.groups[own], self._panels.starts[own]
            requests = rows, slots, bounds
            _fill(
                self._function,
                self._rows,
                *panels,
                self._panels.widths[own],
                *requests,
                scratch,
                pool,
            )

        terms = PANEL * self._cost * len(rows) // (len(bounds) - 1)
        run_tasks(
            work, shares(self._backend, len(self._panels.cells), terms), self._backend.n_threads
        )


@kernel
def _blocks(
    function: KernelFunction,
    rows: HostArray,
    members: HostArray,
    sizes: HostArray,
    first: int,
    stop: int,
    scratch: HostArray,
    out: HostArray,
) -> None:
    size, depth = members.shape[1], rows.shape[1]
    n_panels = -(-size // PANEL)
    panel, left = pointer(scratch), advance(pointer(scratch), PANEL * depth)
    for task in range(first, stop):
        # From both ends in turn, so that threads get equal shares of a triangle.
        index, turn = task // n_panels, task % n_panels
        start = PANEL * (n_panels - 1 - turn // 2 if turn % 2 else turn // 2)
        count = wide(sizes[index])
        if task == first or turn == 0:
            for row in range(count):
                source = advance(pointer(rows), members[index, row] * depth)
                copy_cells(source, depth, advance(left, row * depth))
        width = min(count - start, PANEL)
        pack_panel(advance(left, start * depth), width, depth, panel)
        block, is_mirrored = advance(pointer(out), index * size * size), depth >= _DEPTH_TO_MIRROR
        for top in range(start * is_mirrored, count, STRIP):
            height, own = min(count - top, STRIP), advance(block, top * size + start)
            kernel_values(
                function, advance(left, top * depth), height, depth, panel, width, own, size
            )
            for column in range(start, start + width * is_mirrored):
                for row in range(max(top, start + width), top + height):
                    block[column * size + row] = block[row * size + column]


@kernel
def _fill(
    function: KernelFunction,
    matrix: HostArray,
    panels: HostArray,
    groups: HostArray,
    starts: HostArray,
    widths: HostArray,
    rows: HostArray,
    slots: HostArray,
    bounds: HostArray,
    scratch: HostArray,
    pool: HostArray,
) -> None:
    depth, first = matrix.shape[1], 0
    tile, left = pointer(scratch), advance(pointer(scratch), STRIP * PANEL)
    while first < len(panels):
        group, stop = groups[first], first
        while stop < len(panels) and groups[stop] == group:
            stop += 1
        for top in range(bounds[group], bounds[group + 1], STRIP):
            height = min(bounds[group + 1] - top, STRIP)
            for row in range(height):
                source = advance(pointer(matrix), rows[top + row] * depth)
                copy_cells(source, depth, advance(left, row * depth))
            for index in range(first, stop):
                panel = advance(pointer(panels), index * depth * PANEL)
                kernel_values(function, left, height, depth, panel, widths[index], tile, PANEL)
                for row in range(height):
                    home = advance(pointer(pool), slots[top + row] * pool.shape[1] + starts[index])
                    copy_cells(advance(tile, row * PANEL), widths[index], home)
        first = stop
