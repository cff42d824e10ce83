from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels._cuda.pacing import items_per_launch, paced
from gpuml.kernels.svm.kernel_matrix import KINDS, RBF, KernelFunction, pair_places
from gpuml.runtime.backend import Array, Backend, HostArray

SOURCE = Path(__file__).with_name("kernel_matrix.cu")
VARIANTS: list[dict[str, Any]] = [
    {"REAL": np.dtype(real), "KIND": kind}
    for real in (np.float32, np.float64)
    for kind in range(len(KINDS))
]
_THREADS = 256
_VECTORS_PER_SUM = 4096  # Longer sums go on in float64.
_VALUES_AT_ONCE = 2**28
_FEWEST_COLUMNS_FOR_PRODUCTS = 32  # With fewer, the exponentials and the stores take longer.
_SAMPLE_ROWS = 255


def _tiles(matrix: Array, count: int) -> int:
    return blocks_for(count, _tile_size(matrix))


def _tile_size(matrix: Array) -> int:
    return 128 if matrix.itemsize == 4 else 64


def _centre_of(backend: Backend, function: KernelFunction, rows: Array) -> Array:
    """The point about which RBF takes products, or an empty array if it sums differences."""
    if function.kind != RBF or rows.shape[1] < _FEWEST_COLUMNS_FOR_PRODUCTS or not len(rows):
        return backend.xp.empty(0, rows.dtype)
    sample = backend.xp.sort(rows[:: blocks_for(len(rows), _SAMPLE_ROWS)], axis=0)
    return sample[len(sample) // 2].copy()


def default_cache_bytes(backend: Backend) -> int:
    return backend.memory_budget() // 2


def _launch(
    backend: Backend,
    name: str,
    function: KernelFunction,
    centre: Array,
    matrix: Array,
    grid: Any,
    **rest: Any,
) -> None:
    addresses = matrix.data.ptr | (rest["queries"].data.ptr if "queries" in rest else 0)
    fields = {"gamma": function.gamma, "coef0": function.coef0, "degree": function.degree}
    fields |= {"depth": matrix.shape[1], "centre": centre, "has_centre": len(centre) > 0}
    fields["is_aligned"] = (addresses | matrix.shape[1] * matrix.itemsize) % 16 == 0
    Kernel(SOURCE, name, REAL=matrix.dtype, KIND=function.kind).launch(
        backend, grid, _THREADS, matrix=matrix, function=fields, **rest
    )


class Gram:
    def __init__(
        self, backend: Backend, function: KernelFunction, rows: Array, groups: HostArray
    ) -> None:
        self._backend, self._function, self._rows, self._groups = backend, function, rows, groups
        self._centre = _centre_of(backend, function, rows)

    def blocks(self, members: Array, sizes: Array) -> Array:
        n_sets, size = members.shape
        out = self._backend.xp.empty((n_sets, size, size), self._rows.dtype)
        for own in self._paced(n_sets, size**2):
            grid = own.stop - own.start, _tiles(out, size), _tiles(out, size)
            sets = {"members": members[own], "sizes": sizes[own], "size": size}
            self._launch("kernel_blocks", grid, **sets, out=out[own])
        return out

    def fill(self, pool: Array, rows: Array, slots: Array, bounds: HostArray) -> None:
        strips = [
            (top, stop, *self._groups[group : group + 2])
            for group, (first, stop) in enumerate(pairwise(bounds))
            for top in range(first, stop, _tile_size(pool))
        ]
        table, width = (
            self._backend.contiguous(np.array(strips, np.int64)),
            int(np.diff(self._groups).max()),
        )
        for own in self._paced(len(strips), _tile_size(pool) * width):
            self._launch(
                "kernel_segments",
                (own.stop - own.start) * _tiles(pool, width),
                strips=table[own],
                n_strips=own.stop - own.start,
                rows=rows,
                slots=slots,
                n_rows=pool.shape[1],
                pool=pool,
            )

    def _paced(self, count: int, n_values: int) -> Iterator[slice]:
        step = items_per_launch(2 * n_values * self._rows.shape[1], self._rows.dtype)
        return paced(self._backend, count, step)

    def _launch(self, name: str, grid: Any, **arguments: Any) -> None:
        _launch(self._backend, name, self._function, self._centre, self._rows, grid, **arguments)


class Expansion:
    def __init__(
        self,
        backend: Backend,
        function: KernelFunction,
        vectors: Array,
        groups: HostArray,
        coefficients: Array,
    ) -> None:
        self._terms = backend, function, vectors, groups, coefficients
        self._centre = _centre_of(backend, function, vectors)

    def add_to(self, out: Array, queries: Array) -> None:
        backend, function, vectors, groups, coefficients = self._terms
        xp, places = backend.xp, backend.asarray(pair_places(len(groups) - 1))
        n_values = min(backend.memory_budget() // (2 * vectors.itemsize), _VALUES_AT_ONCE)
        longest = max(items_per_launch(2 * queries.size, vectors.dtype), _tile_size(vectors))
        step = max(1, min(_VECTORS_PER_SUM, n_values // max(len(queries), 1), longest))
        for group, (first, stop) in enumerate(pairwise(groups.tolist())):
            for top in range(first, stop, step):
                own = slice(top, min(top + step, stop))
                values = xp.empty((own.stop - top, len(queries)), vectors.dtype)
                _launch(
                    backend,
                    "kernel_matrix",
                    function,
                    self._centre,
                    vectors[own],
                    _tiles(values, len(values)) * _tiles(values, len(queries)),
                    n_rows=len(values),
                    queries=queries,
                    n_queries=len(queries),
                    out=values,
                )
                out[places[group]] += coefficients[:, own] @ values
