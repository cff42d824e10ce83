"""Decision values. The queries fill the panels, unless they are so few that the vectors must."""

from functools import cached_property

import numpy as np

from gpuml.kernels._cpu.gemm import (
    multiply,
)
from gpuml.kernels._cpu.intrinsics import advance, pointer
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.kernels._cpu.simd import aligned_zeros, fma, lane_count, load, spread, total
from gpuml.kernels.svm.kernel_matrix import KernelFunction, pair_places
from gpuml.kernels.svm.kernel_matrix.cpu_panels import (
    PANEL,
    STRIP,
    TERMS_PER_VALUE,
    Panels,
    kernel_values,
    pack_panel,
    shares,
)
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks

_FEW_QUERIES = 6


class Expansion:
    def __init__(
        self,
        backend: Backend,
        function: KernelFunction,
        vectors: HostArray,
        groups: HostArray,
        coefficients: HostArray,
    ) -> None:
        self._backend, self._function, self._places = (
            backend,
            function,
            pair_places(len(groups) - 1),
        )
        self._model = read_only(vectors), read_only(groups), read_only(coefficients)

    def add_to(self, out: HostArray, queries: HostArray) -> None:
        backend, (vectors, _, lines), queries = self._backend, self._model, read_only(queries)
        if len(queries) <= _FEW_QUERIES:
            _expand_few(self._function, *self._packed, queries, np.empty(PANEL, queries.dtype), out)
            return

        def work(span: tuple[int, int]) -> None:
            scratch = aligned_zeros((queries.shape[1] + STRIP + len(lines), PANEL), queries.dtype)
            _expand(self._function, *self._model, self._places, queries, *span, scratch, out)

        terms = PANEL * len(vectors) * (queries.shape[1] + len(lines) + TERMS_PER_VALUE)
        run_tasks(work, shares(backend, -(-len(queries) // PANEL), terms), backend.n_threads)

    @cached_property
    def _packed(self) -> tuple[HostArray, HostArray, HostArray, HostArray]:
        vectors, groups, lines = self._model
        panels = Panels(self._backend, vectors, groups)
        terms = aligned_zeros((len(panels.cells), len(lines), PANEL), vectors.dtype)
        for panel, start, width in zip(terms, panels.starts, panels.widths, strict=True):
            panel[:, :width] = lines[:, start : start + width]
        return panels.cells, self._places[panels.groups], panels.widths, terms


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
    panel, tile = pointer(scratch), advance(pointer(scratch), depth * PANEL)
    sums = advance(tile, STRIP * PANEL)
    for start in range(first * PANEL, stop * PANEL, PANEL):
        width = min(n_queries - start, PANEL)
        pack_panel(advance(pointer(queries), start * depth), width, depth, panel)
        for group in range(len(groups) - 1):
            for top in range(groups[group], groups[group + 1], STRIP):
                height = min(groups[group + 1] - top, STRIP)
                left = advance(pointer(vectors), top * depth)
                kernel_values(function, left, height, depth, panel, width, tile, PANEL)
                terms = advance(pointer(coefficients), top)
                multiply(
                    n_sums, width, height, terms, n_vectors, 1, tile, PANEL, sums, PANEL, False
                )
                for row in range(n_sums):
                    home = advance(pointer(out), places[group, row] * n_queries + start)
                    for column in range(width):
                        home[column] += sums[row * PANEL + column]


@kernel
def _expand_few(
    function: KernelFunction,
    panels: HostArray,
    places: HostArray,
    widths: HostArray,
    terms: HostArray,
    queries: HostArray,
    scratch: HostArray,
    out: HostArray,
) -> None:
    (n_queries, depth), n_sums, values = queries.shape, terms.shape[1], pointer(scratch)
    for index in range(len(panels)):
        panel, width = advance(pointer(panels), index * depth * PANEL), widths[index]
        for query in range(n_queries):
            row = advance(pointer(queries), query * depth)
            kernel_values(function, row, 1, depth, panel, width, values, PANEL)
            for line in range(n_sums):
                own, sums = (
                    advance(pointer(terms), (index * n_sums + line) * PANEL),
                    spread(values, 0),
                )
                for at in range(0, width, lane_count(values)):
                    sums = fma(load(own, at), load(values, at), sums)
                pointer(out)[places[index, line] * n_queries + query] += total(sums)
