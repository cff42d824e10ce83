"""One side of each block is packed into panels: 64 rows, transposed."""

import numpy as np

from gpuml.backend import Backend, HostArray
from gpuml.kernels.gram import CHI2, INTERSECTION, POLY, RBF, SIGMOID, KernelFunction, pair_places
from gpuml.kernels.intrinsics import Pointer, advance, pointer, wide
from gpuml.kernels.jit import helper, kernel, read_only
from gpuml.kernels.lane_functions import exp, tanh
from gpuml.kernels.lane_products import (
    multiply,
    sum_chi_squared,
    sum_smaller,
    sum_squared_differences,
)
from gpuml.kernels.lanes import aligned_zeros, fma, lane_count, load, spread, store
from gpuml.kernels.threads import run_tasks, spans

_PANEL = 64
_STRIP = 96  # rows that meet a panel at a time
_DEPTH = 128  # columns of a panel that stay in the first-level cache
_DEPTH_TO_MIRROR = 96  # From here on, copying a value costs much less than computing it.
_SMALLEST_TASK, _LARGEST_TASK = 2**22, 2**31  # in terms summed
_TERMS_PER_VALUE = 32  # what the exponential and the store cost


def _shares(backend: Backend, count: int, terms_each: int) -> list[tuple[int, int]]:
    terms_each = max(terms_each, 1)
    return spans(
        count, backend.n_threads, _SMALLEST_TASK // terms_each, _LARGEST_TASK // terms_each
    )


class Gram:
    def __init__(
        self, backend: Backend, function: KernelFunction, rows: HostArray, groups: HostArray
    ) -> None:
        self._backend, self._function, self._rows = backend, function, read_only(rows)
        self._cost = rows.shape[1] + _TERMS_PER_VALUE
        counts = -(-np.diff(groups) // _PANEL)
        self._panel_groups = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        self._starts = groups[self._panel_groups] + _PANEL * places
        self._widths = np.minimum(groups[self._panel_groups + 1] - self._starts, _PANEL)
        self._panels = aligned_zeros((len(places), rows.shape[1], _PANEL), rows.dtype)

        def pack(span: tuple[int, int]) -> None:
            own = slice(*span)
            _pack_panels(self._rows, self._starts[own], self._widths[own], self._panels[own])

        run_tasks(pack, _shares(backend, len(places), 2048 * rows.shape[1]), backend.n_threads)

    def blocks(self, members: HostArray, sizes: HostArray) -> HostArray:
        (n_sets, size), rows = members.shape, self._rows
        out = np.empty((n_sets, size, size), rows.dtype)
        n_panels = -(-size // _PANEL)

        def work(span: tuple[int, int]) -> None:
            scratch = aligned_zeros((size + _PANEL, rows.shape[1]), rows.dtype)
            _blocks(self._function, rows, members, sizes, *span, scratch, out)

        tasks = _shares(self._backend, n_sets * n_panels, _PANEL * size * self._cost)
        run_tasks(work, tasks, self._backend.n_threads)
        return out

    def fill(self, pool: HostArray, rows: HostArray, slots: HostArray, bounds: HostArray) -> None:
        def work(span: tuple[int, int]) -> None:
            own = slice(*span)
            scratch = aligned_zeros((_STRIP, self._rows.shape[1] + _PANEL), pool.dtype)
            panels = self._panels[own], self._panel_groups[own], self._starts[own]
            requests = rows, slots, bounds
            _fill(self._function, self._rows, *panels, self._widths[own], *requests, scratch, pool)

        terms = _PANEL * self._cost * len(rows) // (len(bounds) - 1)
        run_tasks(work, _shares(self._backend, len(self._panels), terms), self._backend.n_threads)


def expand(
    backend: Backend,
    function: KernelFunction,
    vectors: HostArray,
    groups: HostArray,
    coefficients: HostArray,
    queries: HostArray,
    out: HostArray,
) -> None:
    places = pair_places(len(groups) - 1)
    model = read_only(vectors), read_only(groups), read_only(coefficients), places
    height = queries.shape[1] + _STRIP + len(coefficients)

    def work(span: tuple[int, int]) -> None:
        scratch = aligned_zeros((height, _PANEL), queries.dtype)
        _expand(function, *model, read_only(queries), *span, scratch, out)

    terms = _PANEL * len(vectors) * (queries.shape[1] + len(coefficients) + _TERMS_PER_VALUE)
    run_tasks(work, _shares(backend, -(-len(queries) // _PANEL), terms), backend.n_threads)


@helper
def _pack(rows: Pointer, count: int, depth: int, panel: Pointer) -> None:
    for start in range(0, depth, 16):
        for row in range(count):
            for column in range(start, min(start + 16, depth)):
                panel[column * _PANEL + row] = rows[row * depth + column]


@helper
def _copy(source: Pointer, count: int, target: Pointer) -> None:
    whole = count & -lane_count(source)
    for at in range(0, whole, lane_count(source)):
        store(target, at, load(source, at))
    for at in range(whole, count):
        target[at] = source[at]


@helper
def _values(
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
        a, b, k = advance(left, start), advance(panel, start * _PANEL), min(_DEPTH, depth - start)
        operands = height, width, k, a, depth, 1, b, _PANEL, out, stride, start > 0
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
        panel = advance(pointer(panels), index * depth * _PANEL)
        _pack(advance(pointer(rows), starts[index] * depth), widths[index], depth, panel)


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
    n_panels = -(-size // _PANEL)
    panel, left = pointer(scratch), advance(pointer(scratch), _PANEL * depth)
    for task in range(first, stop):
        # From both ends in turn, so that threads get equal shares of a triangle.
        index, turn = task // n_panels, task % n_panels
        start = _PANEL * (n_panels - 1 - turn // 2 if turn % 2 else turn // 2)
        count = wide(sizes[index])
        if task == first or turn == 0:
            for row in range(count):
                source = advance(pointer(rows), members[index, row] * depth)
                _copy(source, depth, advance(left, row * depth))
        width = min(count - start, _PANEL)
        _pack(advance(left, start * depth), width, depth, panel)
        block, is_mirrored = advance(pointer(out), index * size * size), depth >= _DEPTH_TO_MIRROR
        for top in range(start * is_mirrored, count, _STRIP):
            height, own = min(count - top, _STRIP), advance(block, top * size + start)
            _values(function, advance(left, top * depth), height, depth, panel, width, own, size)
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
    tile, left = pointer(scratch), advance(pointer(scratch), _STRIP * _PANEL)
    while first < len(panels):
        group, stop = groups[first], first
        while stop < len(panels) and groups[stop] == group:
            stop += 1
        for top in range(bounds[group], bounds[group + 1], _STRIP):
            height = min(bounds[group + 1] - top, _STRIP)
            for row in range(height):
                source = advance(pointer(matrix), rows[top + row] * depth)
                _copy(source, depth, advance(left, row * depth))
            for index in range(first, stop):
                panel = advance(pointer(panels), index * depth * _PANEL)
                _values(function, left, height, depth, panel, widths[index], tile, _PANEL)
                for row in range(height):
                    home = advance(pointer(pool), slots[top + row] * pool.shape[1] + starts[index])
                    _copy(advance(tile, row * _PANEL), widths[index], home)
        first = stop


@kernel
def _expand(
    function: KernelFunction,
    vectors: HostArray,
    groups: HostArray,
    coefficients: HostArray,
    places: HostArray,
    queries: HostArray,
    first: int,
    stop: int,
    scratch: HostArray,
    out: HostArray,
) -> None:
    (n_queries, depth), (n_sums, n_vectors) = queries.shape, coefficients.shape
    panel, tile = pointer(scratch), advance(pointer(scratch), depth * _PANEL)
    sums = advance(tile, _STRIP * _PANEL)
    for start in range(first * _PANEL, stop * _PANEL, _PANEL):
        width = min(n_queries - start, _PANEL)
        _pack(advance(pointer(queries), start * depth), width, depth, panel)
        for group in range(len(groups) - 1):
            for top in range(groups[group], groups[group + 1], _STRIP):
                height = min(groups[group + 1] - top, _STRIP)
                left = advance(pointer(vectors), top * depth)
                _values(function, left, height, depth, panel, width, tile, _PANEL)
                terms = advance(pointer(coefficients), top)
                multiply(
                    n_sums, width, height, terms, n_vectors, 1, tile, _PANEL, sums, _PANEL, False
                )
                for row in range(n_sums):
                    home = advance(pointer(out), places[group, row] * n_queries + start)
                    for column in range(width):
                        home[column] += sums[row * _PANEL + column]
