"""Kernel values are computed between rows and a panel: 64 other rows, transposed."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gpuml.kernels._cpu import gemm
from gpuml.kernels._cpu.intrinsics import Pointer, advance, on_stack, pointer, wide
from gpuml.kernels._cpu.jit import helper, kernel, read_only
from gpuml.kernels._cpu.simd import (
    aligned_zeros,
    broadcast,
    fma,
    lane_count,
    load,
    reduce_sum,
    store,
)
from gpuml.kernels._cpu.simd_math import exp, tanh
from gpuml.kernels.svm.kernel_matrix import (
    CHI2,
    INTERSECTION,
    POLY,
    RBF,
    SIGMOID,
    KernelFunction,
    pair_places,
)
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_spans

_PANEL = 64
_STRIP = 96  # rows that meet a panel at a time
_DEPTH = 128  # columns of a panel that stay in the first-level cache
_DEPTH_TO_MIRROR = 96  # From here on, copying a value costs much less than computing it.
_VALUE_COST = 32  # of the exponential and the store, in multiply-adds
_FEW_QUERIES = 6


class _Panels(NamedTuple):
    """Rows in consecutive groups, packed so that no panel spans two."""

    cells: HostArray
    groups: HostArray
    starts: HostArray
    widths: HostArray

    @classmethod
    def of(cls, backend: Backend, rows: HostArray, bounds: HostArray) -> "_Panels":
        counts = -(-np.diff(bounds) // _PANEL)
        groups = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        starts, cells = (
            bounds[groups] + _PANEL * places,
            aligned_zeros((len(places), rows.shape[1], _PANEL), rows.dtype),
        )
        panels = cls(cells, groups, starts, np.minimum(bounds[groups + 1] - starts, _PANEL))
        pack = partial(_pack_panels, read_only(rows), panels)
        run_spans(pack, len(places), 2048 * rows.shape[1], backend.n_threads)
        return panels


def _specialised(function: KernelFunction) -> KernelFunction:
    """With None for RBF, the default, the code for the other kinds is not compiled."""
    return function._replace(kind=None) if function.kind == RBF else function  # type: ignore[arg-type]


def default_cache_bytes(backend: Backend) -> int:
    return 200 * 2**20


class Gram:
    def __init__(
        self, backend: Backend, function: KernelFunction, rows: HostArray, groups: HostArray
    ) -> None:
        self._backend, self._function, self._rows = backend, _specialised(function), read_only(rows)
        self._cost, self._groups = _PANEL * (rows.shape[1] + _VALUE_COST), groups

    @cached_property
    def _panels(self) -> _Panels:
        return _Panels.of(self._backend, self._rows, self._groups)

    def blocks(self, members: HostArray, sizes: HostArray) -> HostArray:
        (n_sets, size), rows = members.shape, self._rows
        out = np.empty((n_sets, size, size), rows.dtype)

        def work(start: int, stop: int) -> None:
            scratch = aligned_zeros((size + _PANEL, rows.shape[1]), rows.dtype)
            _blocks(self._function, rows, members, sizes, (start, stop), scratch, out)

        run_spans(work, n_sets * -(-size // _PANEL), size * self._cost, self._backend.n_threads)
        return out

    def fill(self, pool: HostArray, rows: HostArray, slots: HostArray, bounds: HostArray) -> None:
        inputs = self._function, self._rows, self._panels, (rows, slots, bounds)

        def work(start: int, stop: int) -> None:
            scratch = aligned_zeros((_STRIP, self._rows.shape[1] + _PANEL), pool.dtype)
            _fill(*inputs, (start, stop), scratch, pool)

        cost = self._cost * len(rows) // (len(bounds) - 1)
        run_spans(work, len(self._panels.cells), cost, self._backend.n_threads)


class Expansion:
    """The queries fill the panels, unless they are so few that the vectors must."""

    def __init__(
        self,
        backend: Backend,
        function: KernelFunction,
        vectors: HostArray,
        groups: HostArray,
        coefficients: HostArray,
    ) -> None:
        self._backend, self._function = backend, _specialised(function)
        places = pair_places(len(groups) - 1)
        self._model = read_only(vectors), read_only(groups), read_only(coefficients), places

    def add_to(self, out: HostArray, queries: HostArray) -> None:
        (vectors, _, coefficients, _), queries = self._model, read_only(queries)
        if len(queries) <= _FEW_QUERIES:
            _expand_few(self._function, *self._packed, queries, out)
            return
        height = queries.shape[1] + len(coefficients)

        def work(start: int, stop: int) -> None:
            scratch = aligned_zeros((height + _STRIP, _PANEL), queries.dtype)
            _expand(self._function, self._model, queries, (start, stop), scratch, out)

        cost = _PANEL * len(vectors) * (height + _VALUE_COST)
        run_spans(work, -(-len(queries) // _PANEL), cost, self._backend.n_threads)

    @cached_property
    def _packed(self) -> tuple[HostArray, HostArray, HostArray, HostArray]:
        vectors, groups, coefficients, places = self._model
        panels = _Panels.of(self._backend, vectors, groups)
        factors = aligned_zeros((len(panels.cells), len(coefficients), _PANEL), vectors.dtype)
        for panel, start, width in zip(factors, panels.starts, panels.widths, strict=True):
            panel[:, :width] = coefficients[:, start : start + width]
        return panels.cells, places[panels.groups], panels.widths, factors


@helper
def _pack_panel(rows: Pointer, count: int, depth: int, panel: Pointer) -> None:
    for start in range(0, depth, 16):
        for row in range(count):
            for column in range(start, min(start + 16, depth)):
                panel[column * _PANEL + row] = rows[row * depth + column]


@kernel
def _pack_panels(rows: HostArray, panels: _Panels, start: int, stop: int) -> None:
    for index in range(start, stop):
        first, panel = pointer(rows[panels.starts[index]]), pointer(panels.cells[index])
        _pack_panel(first, panels.widths[index], rows.shape[1], panel)


@helper
def _copy(source: Pointer, count: int, target: Pointer) -> None:
    whole = count & -lane_count(source)
    for at in range(0, whole, lane_count(source)):
        store(target, at, load(source, at))
    for at in range(whole, count):
        target[at] = source[at]


@helper
def _kernel_values(
    function: KernelFunction,
    kind: int | None,
    left: Pointer,
    panel: Pointer,
    shape: tuple[int, int, int],
    out: Pointer,
    stride: int,
) -> None:
    """The kernel of `height` consecutive rows and a panel's first `width`, in whole vectors."""
    height, width, depth = shape
    for start in range(0, depth, _DEPTH):
        a, b, k = advance(left, start), advance(panel, start * _PANEL), min(_DEPTH, depth - start)
        operands = height, width, k, a, depth, 1, b, _PANEL, out, stride, start > 0
        if kind is None:
            gemm.sum_squared_differences(*operands)
        elif kind == CHI2:
            gemm.sum_chi_squared(*operands)
        elif kind == INTERSECTION:
            gemm.sum_minima(*operands)
        else:
            gemm.multiply(*operands)
    gamma, coef0 = broadcast(out, function.gamma), broadcast(out, function.coef0)
    for column in range(0, width, lane_count(out)):
        cells = range(column, height * stride, stride)
        if kind is None or kind == CHI2:
            for at in cells:
                store(out, at, exp(load(out, at) * (0 - gamma)))
        elif kind == SIGMOID:
            for at in cells:
                store(out, at, tanh(fma(load(out, at), gamma, coef0)))
        elif kind == POLY:
            for at in cells:
                base, power = fma(load(out, at), gamma, coef0), broadcast(out, 1.0)
                exponent = function.degree
                while exponent:
                    if exponent & 1:
                        power *= base
                    base, exponent = base * base, exponent >> 1
                store(out, at, power)


@kernel
def _blocks(
    function: KernelFunction,
    rows: HostArray,
    members: HostArray,
    sizes: HostArray,
    span: tuple[int, int],
    scratch: HostArray,
    out: HostArray,
) -> None:
    size, depth = members.shape[1], rows.shape[1]
    n_panels = -(-size // _PANEL)
    panel, left = pointer(scratch), advance(pointer(scratch), _PANEL * depth)
    for task in range(span[0], span[1]):
        # From both ends in turn, so that threads get equal parts of a triangle.
        index, turn = task // n_panels, task % n_panels
        start = _PANEL * (n_panels - 1 - turn // 2 if turn % 2 else turn // 2)
        count = wide(sizes[index])
        if task == span[0] or turn == 0:
            for row in range(count):
                _copy(pointer(rows[members[index, row]]), depth, advance(left, row * depth))
        width = min(count - start, _PANEL)
        _pack_panel(advance(left, start * depth), width, depth, panel)
        block, is_mirrored = pointer(out[index]), depth >= _DEPTH_TO_MIRROR
        for top in range(start * is_mirrored, count, _STRIP):
            height, own = min(count - top, _STRIP), advance(block, top * size + start)
            shape = height, width, depth
            _kernel_values(
                function, function.kind, advance(left, top * depth), panel, shape, own, size
            )
            for column in range(start, start + width * is_mirrored):
                for row in range(max(top, start + width), top + height):
                    block[column * size + row] = block[row * size + column]


@kernel
def _fill(
    function: KernelFunction,
    matrix: HostArray,
    panels: _Panels,
    requests: tuple[HostArray, HostArray, HostArray],
    span: tuple[int, int],
    scratch: HostArray,
    pool: HostArray,
) -> None:
    (rows, slots, bounds), depth, first = requests, matrix.shape[1], span[0]
    tile, left = pointer(scratch), advance(pointer(scratch), _STRIP * _PANEL)
    while first < span[1]:
        group, stop = panels.groups[first], first
        while stop < span[1] and panels.groups[stop] == group:
            stop += 1
        for top in range(bounds[group], bounds[group + 1], _STRIP):
            height = min(bounds[group + 1] - top, _STRIP)
            for row in range(height):
                _copy(pointer(matrix[rows[top + row]]), depth, advance(left, row * depth))
            for index in range(first, stop):
                panel, width = pointer(panels.cells[index]), panels.widths[index]
                _kernel_values(
                    function, function.kind, left, panel, (height, width, depth), tile, _PANEL
                )
                for row in range(height):
                    target = advance(pointer(pool[slots[top + row]]), panels.starts[index])
                    _copy(advance(tile, row * _PANEL), width, target)
        first = stop


@kernel
def _expand(
    function: KernelFunction,
    model: tuple[HostArray, ...],
    queries: HostArray,
    span: tuple[int, int],
    scratch: HostArray,
    out: HostArray,
) -> None:
    vectors, groups, coefficients, places = model
    (n_queries, depth), (n_sums, n_vectors) = queries.shape, coefficients.shape
    panel, tile, sums = pointer(scratch), pointer(scratch[depth]), pointer(scratch[depth + _STRIP])
    for start in range(span[0] * _PANEL, span[1] * _PANEL, _PANEL):
        width = min(n_queries - start, _PANEL)
        _pack_panel(pointer(queries[start]), width, depth, panel)
        for group in range(len(groups) - 1):
            for top in range(groups[group], groups[group + 1], _STRIP):
                k, a = min(groups[group + 1] - top, _STRIP), advance(pointer(coefficients), top)
                left = pointer(vectors[top])
                _kernel_values(
                    function, function.kind, left, panel, (k, width, depth), tile, _PANEL
                )
                gemm.multiply(n_sums, width, k, a, n_vectors, 1, tile, _PANEL, sums, _PANEL, False)
                for row in range(n_sums):
                    target = advance(pointer(out), places[group, row] * n_queries + start)
                    for column in range(width):
                        target[column] += sums[row * _PANEL + column]


@kernel
def _expand_few(
    function: KernelFunction,
    panels: HostArray,
    places: HostArray,
    widths: HostArray,
    factors: HostArray,
    queries: HostArray,
    out: HostArray,
) -> None:
    (n_queries, depth), values = queries.shape, on_stack(queries)
    for index in range(len(panels)):
        panel, shape = pointer(panels[index]), (wide(1), widths[index], depth)
        for query in range(n_queries):
            _kernel_values(
                function, function.kind, pointer(queries[query]), panel, shape, values, _PANEL
            )
            for row in range(factors.shape[1]):
                own, sums = pointer(factors[index, row]), broadcast(values, 0)
                for at in range(0, widths[index], lane_count(values)):
                    sums = fma(load(own, at), load(values, at), sums)
                pointer(out)[places[index, row] * n_queries + query] += reduce_sum(sums)
