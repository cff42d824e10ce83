"""Choosing each column's bins.

A column may have more categories than a byte code can tell apart. The most frequent then keep a
bin each, and the rest share the other bins. Such a category is handed to the trees as its place: a
number that rounds up to its bin, so that a node with no split left between bins can still tell
those inside one apart.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpuml.data.encoding.columns import Columns
from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.trees.binning import MISSING_BIN, N_BINS, NO_EDGE, Codes, edges_of, encode_bins
from gpuml.kernels.trees.float_keys import to_ranks
from gpuml.kernels.trees.grow import CATEGORICAL, HAS_MISSING, HAS_MIXED, BinnedTable
from gpuml.kernels.trees.hashing import FOR_SHUFFLE, draws
from gpuml.models.tree.machines import ONE_MACHINE, Machines
from gpuml.runtime.backend import Array, Backend, HostArray, namespace_of, to_host
from gpuml.runtime.blas import side_by_side

_SAMPLE_ROWS = 2**13
_BYTES_PER_SAMPLED_VALUE = 1024  # far above their true cost, so that a block stays in cache
_MIN_GROWING_BYTES = 32  # for a row: its target, its weight, and its place in a tree's lists
_OWN_BINS = 192
_SHARED_BINS = MISSING_BIN - _OWN_BINS


def binned_bytes(n_columns: int) -> int:
    """What a row must have of the device's memory: its codes, in both layouts, and its state."""
    return 2 * n_columns + _MIN_GROWING_BYTES


def bin_table(
    backend: Backend,
    X: Array,
    categorical: list[int],
    max_bins: int = N_BINS,
    machines: Machines = ONE_MACHINE,
) -> BinnedTable:
    """Bin a float matrix. A column whose values fit `max_bins` gets a bin for each.

    Other columns get bins of about equal counts, and a frequent value gets one to itself. A
    categorical column holds values from 0 to 254, and its bins are those rounded up. If X is one
    share of a table, the bins are those of the whole.
    """
    xp = backend.xp
    X = backend.kernel_input(X)
    (n_rows, n_columns), codes = X.shape, _empty_codes(xp, *X.shape)
    edges = xp.empty((n_columns, N_BINS), np.int64)
    is_categorical = np.isin(np.arange(n_columns), categorical)
    if categorical:
        whole_numbers = to_ranks(np, np.arange(MISSING_BIN, dtype=X.dtype))
        edges[xp.asarray(is_categorical)] = xp.asarray(np.append(whole_numbers, NO_EDGE))

    def encode(columns: HostArray) -> Array:
        n_edges = _encode(backend, X, edges, columns, codes)
        for flags in (codes.mixed, codes.has_missing) if machines.count > 1 else ():
            flags[:] = xp.asarray(machines.all_reduce(to_host(flags), "max"))
        return n_edges

    ordered = np.flatnonzero(~is_categorical)
    choose = partial(_choose_edges, backend, X, edges, max_bins, machines)
    seemed_few = choose(_sample_rows(backend, n_rows, machines), ordered)
    n_edges = encode(np.arange(n_columns))
    # The sample may have missed a rare value, or a NaN that needs the last code.
    misjudged = codes.mixed.any(axis=1) | (codes.has_missing != 0) & (n_edges == N_BINS)
    again = ordered[seemed_few & to_host(misjudged)[ordered]]
    if len(again):
        choose(None, again)
        codes.mixed[xp.asarray(again)] = 0
        n_edges = encode(again)

    found = codes.has_missing * HAS_MISSING | codes.mixed.any(axis=1) * HAS_MIXED
    traits = is_categorical * CATEGORICAL | to_host(found)
    n_bins = N_BINS if traits.any() else int(n_edges.max())
    device_traits = xp.asarray(traits, dtype=np.uint8)
    return BinnedTable(backend, X, codes, edges, device_traits, n_bins, bool(categorical))


def codes_like(table: BinnedTable, X: Array) -> Codes:
    """The codes of other rows, in the bins of a table."""
    backend = table.backend
    codes = _empty_codes(backend.xp, *X.shape)
    _encode(backend, backend.kernel_input(X), table.edges, np.arange(X.shape[1]), codes)
    return codes


def joined_blocks(blocks: Iterable[BinnedTable], n_columns: int) -> BinnedTable:
    """Tables of the same rows, side by side. The result holds none of their values."""
    first = 0
    for block in blocks:
        xp, (n_rows, width) = block.backend.xp, block.values.shape
        block = replace(block, values=xp.empty((0, n_columns), block.values.dtype))
        if width == n_columns:
            return block
        if first == 0:
            table = replace(
                block,
                codes=_empty_codes(xp, n_rows, n_columns),
                edges=xp.empty((n_columns, N_BINS), np.int64),
                traits=xp.empty(n_columns, np.uint8),
            )
        own, first = slice(first, first + width), first + width
        table.codes.by_row[:, own] = block.codes.by_row
        for whole, part in zip(table.codes[1:], block.codes[1:], strict=True):
            whole[own] = part
        table.edges[own], table.traits[own] = block.edges, block.traits
        table = replace(
            table,
            n_bins=max(table.n_bins, block.n_bins),
            has_categories=table.has_categories or block.has_categories,
        )
    return table


def _empty_codes(xp: Any, n_rows: int, n_columns: int) -> Codes:
    return Codes(
        by_row=xp.empty((n_rows, n_columns), np.uint8),
        by_column=xp.empty((n_columns, n_rows), np.uint8),
        mixed=xp.zeros((n_columns, N_BINS), np.uint8),
        has_missing=xp.zeros(n_columns, np.uint8),
    )


def _encode(backend: Backend, X: Array, edges: Array, columns: HostArray, codes: Codes) -> Array:
    n_edges = (edges != NO_EDGE).sum(axis=1, dtype=np.int32)
    encode_bins(backend, X, edges, n_edges, backend.xp.asarray(columns, dtype=np.int32), codes)
    return n_edges


def _sample_rows(backend: Backend, n_rows: int, machines: Machines) -> Array | None:
    first, n_all_rows = machines.place(n_rows)
    if n_all_rows <= 2 * _SAMPLE_ROWS:  # A sample would save little, and may need a second pass.
        return None
    rows = stratified_sample(0, n_all_rows, _SAMPLE_ROWS) - first
    return backend.asarray(rows[(rows >= 0) & (rows < n_rows)])


def stratified_sample(key: int, total: int, count: int) -> HostArray:
    """One index from each of equal stretches, at a hashed place so that no period can hide."""
    bounds = np.arange(count + 1) * total // max(count, 1)
    places = draws(key, FOR_SHUFFLE, 0, count) % np.diff(bounds).astype(np.uint64)
    return bounds[:-1] + places.astype(np.int64)


def _choose_edges(
    backend: Backend,
    X: Array,
    edges: Array,
    max_bins: int,
    machines: Machines,
    rows: Array | None,
    columns: HostArray,
) -> HostArray:
    """Fill in the columns' edges from the given rows, or all. Says which have a bin per value."""
    xp = backend.xp
    n_sampled = machines.place(len(X if rows is None else rows))[1]
    budget = min(machines.gather(backend.memory_budget()))
    step = max(1, budget // (_BYTES_PER_SAMPLED_VALUE * n_sampled))
    blocks = np.split(columns, np.flatnonzero(np.diff(columns // step)) + 1) if len(columns) else []

    def choose(number: int) -> HostArray:
        block = blocks[number]
        first, listed = int(block[0]), xp.asarray(block)
        window = X[:, first : int(block[-1]) + 1]
        sample = (window if rows is None else window[rows]).T[listed - first]
        if machines.count > 1:
            sample = xp.asarray(np.hstack(machines.gather(to_host(sample))))
        edges[listed], has_few = edges_of(backend, xp.ascontiguousarray(sample), max_bins)
        return to_host(has_few)

    if machines.count > 1:  # They must meet in the same order.
        backend = replace(backend, n_threads=1)
    return np.concatenate([np.empty(0, bool), *side_by_side(backend, choose, len(blocks))])


def choose_places(columns: Columns, rows: Callable[[], ChunkedRows]) -> dict[int, HostArray]:
    """For each column that needs it, the number that stands for each category. The rows are
    asked for only if some column does."""
    sizes = {index: len(own) for index, own in columns.categories.items() if len(own) > MISSING_BIN}
    places = {}
    totals = rows().total(_counts, sizes) if sizes else ()
    for index, counts in zip(sizes, map(to_host, totals), strict=True):
        n_rare = len(counts) - _OWN_BINS
        # Evenly spaced, from just above the last own bin to the last shared one.
        rare = _OWN_BINS - 1 + np.arange(1, n_rare + 1) * _SHARED_BINS / n_rare
        places[index] = np.empty(len(counts), columns.dtype)
        places[index][np.argsort(-counts, kind="stable")] = np.append(np.arange(_OWN_BINS), rare)
    return places


def placed_matrix(backend: Backend, chunk: Chunk, places: dict[int, HostArray]) -> Array:
    """A chunk's rows as the trees read them."""
    return apply_places(chunk.matrix.copy(), places) if places else chunk.matrix


def apply_places(X: Array, places: dict[int, HostArray]) -> Array:
    """Replace the codes in place: a table with categories is always encoded into a copy."""
    xp = namespace_of(X) if places else np
    for index, place in places.items():
        X[:, index] = xp.asarray(np.append(place, np.nan))[
            category_codes(xp, X[:, index], len(place))
        ]
    return X


def _counts(backend: Backend, chunk: Chunk, sizes: dict[int, int]) -> tuple[Array, ...]:
    xp, matrix = backend.xp, backend.asarray(chunk.matrix)
    return tuple(
        xp.bincount(category_codes(xp, matrix[:, index], size), minlength=size + 1)[:size]
        for index, size in sizes.items()
    )


def category_codes(xp: Any, column: Array, missing: int) -> Array:
    return xp.where(xp.isnan(column), missing, column).astype(np.int64)
