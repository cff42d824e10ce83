"""Kernel values between rows and a panel: 64 other rows, transposed."""

import numpy as np

from gpuml.kernels._cpu.gemm import (
    multiply,
    sum_chi_squared,
    sum_smaller,
    sum_squared_differences,
)
from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer
from gpuml.kernels._cpu.jit import helper, kernel, read_only
from gpuml.kernels._cpu.simd import aligned_zeros, fma, lane_count, load, spread, store
from gpuml.kernels._cpu.simd_math import exp, tanh
from gpuml.kernels.svm.kernel_matrix import CHI2, INTERSECTION, POLY, RBF, SIGMOID, KernelFunction
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

PANEL = 64
STRIP = 96  # rows that meet a panel at a time
_DEPTH = 128  # columns of a panel that stay in the first-level cache
_SMALLEST_TASK, _LARGEST_TASK = 2**22, 2**31  # in terms summed
TERMS_PER_VALUE = 32  # what the exponential and the store cost


def shares(backend: Backend, count: int, terms_each: int) -> list[tuple[int, int]]:
    terms_each = max(terms_each, 1)
    return spans(
        count, backend.n_threads, _SMALLEST_TASK // terms_each, _LARGEST_TASK // terms_each
    )


class Panels:
    """Rows in consecutive groups, packed so that no panel spans two."""

    def __init__(self, backend: Backend, rows: HostArray, groups: HostArray) -> None:
        counts = -(-np.diff(groups) // PANEL)
        self.groups = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        self.starts = groups[self.groups] + PANEL * places
        self.widths = np.minimum(groups[self.groups + 1] - self.starts, PANEL)
        self.cells = aligned_zeros((len(places), rows.shape[1], PANEL), rows.dtype)

        def pack(span: tuple[int, int]) -> None:
            own = slice(*span)
            _pack_panels(read_only(rows), self.starts[own], self.widths[own], self.cells[own])

        run_tasks(pack, shares(backend, len(places), 2048 * rows.shape[1]), backend.n_threads)


@helper
def pack_panel(rows: Pointer, count: int, depth: int, panel: Pointer) -> None:
    for start in range(0, depth, 16):
        for row in range(count):
            for column in range(start, min(start + 16, depth)):
                panel[column * PANEL + row] = rows[row * depth + column]


@helper
def copy_cells(source: Pointer, count: int, target: Pointer) -> None:
    whole = count & -lane_count(source)
    for at in range(0, whole, lane_count(source)):
        store(target, at, load(source, at))
    for at in range(whole, count):
        target[at] = source[at]


@helper
def kernel_values(
    function: KernelFunction,
    left: Pointer,
    height: int,
    depth: int,
    panel: Pointer,
    width: int,
    out: Pointer,
    stride: int,
) -> None:
    """The kernel of `height` consecutive rows and a panel's first `width`, in whole vectors."""
    kind = function.kind
    for start in range(0, depth, _DEPTH):
        a, b, k = advance(left, start), advance(panel, start * PANEL), min(_DEPTH, depth - start)
        operands = height, width, k, a, depth, 1, b, PANEL, out, stride, start > 0
        if kind == RBF:
            sum_squared_differences(*operands)
        elif kind == CHI2:
            sum_chi_squared(*operands)
        elif kind == INTERSECTION:
            sum_smaller(*operands)
        else:
            multiply(*operands)
    gamma, coef0 = spread(out, function.gamma), spread(out, function.coef0)
    for column in range(0, width, lane_count(out)):
        cells = range(column, height * stride, stride)
        if kind == RBF or kind == CHI2:  # noqa: SIM109 (a tuple would be searched in a loop)
            for at in cells:
                store(out, at, exp(load(out, at) * (0 - gamma)))
        elif kind == SIGMOID:
            for at in cells:
                store(out, at, tanh(fma(load(out, at), gamma, coef0)))
        elif kind == POLY:
            for at in cells:
                base, power = fma(load(out, at), gamma, coef0), spread(out, 1.0)
                exponent = function.degree
                while exponent:
                    if exponent & 1:
                        power *= base
                    base, exponent = base * base, exponent >> 1
                store(out, at, power)


@kernel
def _pack_panels(rows: HostArray, starts: HostArray, widths: HostArray, panels: HostArray) -> None:
    depth = rows.shape[1]
    for index in range(len(panels)):
        panel = advance(pointer(panels), index * depth * PANEL)
        pack_panel(advance(pointer(rows), starts[index] * depth), widths[index], depth, panel)
