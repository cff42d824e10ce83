"""The rows are taken in blocks whose overlaps stay in the first cache. Columns that many rows
store, as those of common words, are kept dense and added with SIMD instructions."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    advance,
    on_stack,
    pointer,
    pointers,
    trailing_zeros,
)
from gpuml.kernels._cpu.jit import helper, inlined, kernel
from gpuml.kernels.distance.knn.bounds import Metric
from gpuml.kernels.distance.knn.cpu_selection import clear_heap, push, sort_pairs
from gpuml.kernels.distance.packing import ZERO_LENGTH_SQUARED
from gpuml.kernels.sparse.cpu_rows import arrays_of
from gpuml.kernels.sparse.knn import UNDERFLOW, relative_error
from gpuml.kernels.sparse.rows import SparseRows, starts_of
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

_BLOCK = 2048
_DENSE_SHARE = 1 / 8  # of the rows
_FEWEST_PAIRS, _MOST_PAIRS = 2**17, 2**24  # of a query and a row, in one task


class _Rows(NamedTuple):
    starts: Any
    columns: Any
    values: Any
    norms: Any
    """The sums of squares, or for the Manhattan distance of magnitudes, in column order."""

    @classmethod
    def of(cls, rows: SparseRows, metric: Metric) -> "_Rows":
        found = cls(*arrays_of(rows), np.empty(len(rows)))
        _sum_norms(found, metric == Metric.MANHATTAN)
        return found


class _Inverted(NamedTuple):
    metric: int
    error: float
    n_rows: int
    n_dense: int
    block: int
    places: Any
    """Of each column among the dense ones, or -1."""
    dense: Any
    """(blocks, dense columns, block)"""
    starts: Any
    rows: Any
    """Each column's list ends with a row beyond all."""
    values: Any
    offsets: Any
    slopes: Any
    """A row may be near only if offset - slope * overlap is within the query's threshold."""


def build_index(backend: Backend, rows: SparseRows, metric: Metric) -> tuple[_Rows, _Inverted]:
    stored, counts = _Rows.of(rows, metric), np.zeros(rows.n_columns, np.int64)
    _count_columns(stored.columns, counts)
    is_dense = counts > _DENSE_SHARE * len(rows)
    block, n_dense = min(_BLOCK, simd.padded(len(rows), np.float64)), int(is_dense.sum())
    n_blocks, error = -(-len(rows) // block), relative_error(rows.n_columns)
    offsets, slopes = np.full((2, n_blocks * block), np.nan)  # The padding is never near.
    offsets[: len(rows)] = stored.norms * (1 - error) if metric.is_minkowski else 0
    slopes[: len(rows)] = 2 if metric == Metric.EUCLIDEAN else 1
    if metric == Metric.COSINE:
        slopes[: len(rows)] = (
            np.where(stored.norms < ZERO_LENGTH_SQUARED, np.inf, stored.norms) ** -0.5
        )
    starts = starts_of(np.where(is_dense, 0, counts) + 1)
    index = _Inverted(
        *(int(metric), error, len(rows), n_dense, block),
        np.where(is_dense, is_dense.cumsum() - 1, -1).astype(np.int32),
        simd.aligned_zeros((n_blocks, n_dense, block), rows.dtype),
        *(starts, np.full(starts[-1], 2**31 - 1, np.int32), np.empty(starts[-1], rows.dtype)),
        *(offsets, slopes),
    )
    _invert(stored, index, starts[:-1].copy())
    return stored, index


def find_neighbors(
    backend: Backend, index: tuple[_Rows, _Inverted], queries: SparseRows, k: int
) -> tuple[HostArray, HostArray]:
    distances, neighbors = np.empty((len(queries), k)), np.empty((len(queries), k), np.int32)
    stored, inverted = index

    def work(span: tuple[int, int]) -> None:
        own = slice(*span)
        asked = _Rows.of(queries[own].astype(np.float64), Metric(inverted.metric))
        overlaps, cursors = (
            simd.aligned_zeros((_BLOCK,), np.float64),
            inverted.starts[asked.columns],
        )
        _search(stored, inverted, asked, cursors, overlaps, distances[own], neighbors[own])

    fewest, most = (pairs // (inverted.n_rows + 64 * k) for pairs in (_FEWEST_PAIRS, _MOST_PAIRS))
    run_tasks(work, spans(len(queries), backend.n_threads, fewest, most), backend.n_threads)
    return distances, neighbors


@kernel
def _sum_norms(rows: _Rows, is_manhattan: bool) -> None:
    for row in range(len(rows.norms)):
        total = 0.0
        for cell in range(rows.starts[row], rows.starts[row + 1]):
            x = np.float64(pointer(rows.values)[cell])
            total += abs(x) if is_manhattan else x * x
        rows.norms[row] = total


@kernel
def _count_columns(columns: HostArray, counts: HostArray) -> None:
    for column in columns:
        counts[column] += 1


@kernel
def _invert(row_arrays: _Rows, index_arrays: _Inverted, ends: HostArray) -> None:
    rows, index = pointers(row_arrays), pointers(index_arrays)
    for row in range(index.n_rows):
        lane = row % index.block
        dense = advance(index.dense, (row - lane) * index.n_dense + lane)
        for cell in range(rows.starts[row], rows.starts[row + 1]):
            column, value = rows.columns[cell], rows.values[cell]
            if index.places[column] >= 0:
                dense[index.places[column] * index.block] = value
            else:
                index.rows[ends[column]], index.values[ends[column]] = row, value
                ends[column] += 1


@kernel
def _search(
    row_arrays: _Rows,
    index_arrays: _Inverted,
    query_arrays: _Rows,
    cursors: HostArray,
    scratch: HostArray,
    all_distances: HostArray,
    all_neighbors: HostArray,
) -> None:
    rows, index, queries = pointers(row_arrays), pointers(index_arrays), pointers(query_arrays)
    (n_queries, k), overlaps = all_distances.shape, pointer(scratch)
    zero = simd.broadcast(overlaps, 0.0)
    for first in range(0, index.n_rows, index.block):
        for query in range(n_queries):
            distances = advance(pointer(all_distances), query * k)
            neighbors = advance(pointer(all_neighbors), query * k)
            if first == 0:
                clear_heap(distances, neighbors, k)
            _add_overlaps(index, queries, query, pointer(cursors), first, overlaps)
            threshold = _threshold(index, queries.norms[query], distances[0])
            for at in range(0, index.block, simd.lane_count(overlaps)):
                drops = simd.load(index.slopes, first + at) * simd.load(overlaps, at)
                hits = simd.at_most(simd.load(index.offsets, first + at) - drops, threshold)
                while hits:
                    place, hits = at + trailing_zeros(hits), hits & (hits - 1)
                    row, overlap = first + place, overlaps[place]
                    distance = _distance(index.metric, queries, query, rows, row, overlap)
                    push(distances, neighbors, k, distance, row)
                    threshold = _threshold(index, queries.norms[query], distances[0])
                simd.store(overlaps, at, zero)
            if first + index.block >= index.n_rows:
                sort_pairs(distances, neighbors, k, on_stack(np.int64))


@helper
def _add_overlaps(
    index: _Inverted, queries: _Rows, query: int, cursors: Pointer, first: int, overlaps: Pointer
) -> None:
    """With the rows of the block from `first` on. Products are added in column order."""
    zero, is_manhattan = simd.broadcast(overlaps, 0.0), index.metric == Metric.MANHATTAN.value
    for cell in range(queries.starts[query], queries.starts[query + 1]):
        q, place = queries.values[cell], index.places[queries.columns[cell]]
        if place >= 0:
            dense, own = advance(index.dense, first * index.n_dense + place * index.block), zero + q
            for at in range(0, index.block, simd.lane_count(overlaps)):
                xs = zero + simd.load(dense, at, zero)
                if is_manhattan:
                    terms = simd.absolute(xs) + abs(q) - simd.absolute(xs - q)
                else:
                    terms = own * xs
                simd.accumulate(overlaps, at, terms)
            continue
        entry = cursors[cell]
        while index.rows[entry] < first + index.block:
            x = np.float64(index.values[entry])
            term = abs(x) + abs(q) - abs(x - q) if is_manhattan else q * x
            overlaps[index.rows[entry] - first] += term
            entry += 1
        cursors[cell] = entry


@inlined
def _threshold(index: _Inverted, norm: float, farthest: float) -> float:
    if index.metric == Metric.INNER_PRODUCT.value:
        return farthest
    if index.metric != Metric.COSINE.value:
        return farthest - norm * (1 - index.error) + UNDERFLOW
    if norm < ZERO_LENGTH_SQUARED:  # All rows are equally far, so the first ones are the answer.
        return np.inf if farthest > 1 else -np.inf
    return (farthest - 1 + index.error) * math.sqrt(norm)


@helper
def _distance(
    metric: int, queries: _Rows, query: int, rows: _Rows, row: int, overlap: float
) -> float:
    if metric == Metric.INNER_PRODUCT.value:
        return 0.0 - overlap
    if metric == Metric.COSINE.value:
        if min(queries.norms[query], rows.norms[row]) < ZERO_LENGTH_SQUARED:
            return 1.0
        lengths = math.sqrt(queries.norms[query]) * math.sqrt(rows.norms[row])
        return min(max(1 - overlap / lengths, 0.0), 2.0)
    own, other, total = queries.starts[query], rows.starts[row], 0.0
    own_end, other_end = queries.starts[query + 1], rows.starts[row + 1]
    while own < own_end or other < other_end:
        own_column = queries.columns[own] if own < own_end else 2**31
        other_column = rows.columns[other] if other < other_end else 2**31
        q = queries.values[own] if own_column <= other_column else 0.0
        x = np.float64(rows.values[other]) if other_column <= own_column else 0.0
        total += abs(q - x) if metric == Metric.MANHATTAN.value else (q - x) * (q - x)
        own += own_column <= other_column
        other += other_column <= own_column
    return total
