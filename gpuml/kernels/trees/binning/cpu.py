from collections.abc import Callable
from itertools import product
from threading import Lock
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuml.kernels._cpu.intrinsics import advance, choose, pointer, pointers, wide
from gpuml.kernels._cpu.jit import kernel
from gpuml.kernels._cpu.simd import emit_broadcast
from gpuml.kernels.trees.binning import MISSING_BIN, N_BINS, NO_EDGE, Codes
from gpuml.kernels.trees.float_keys import infinite_rank, rank_at, rank_of
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

_TILE_ROWS = 128
_STRIP_COLUMNS = 128  # Their edges stay in a core's own cache.
_GROUP = 16  # A search finds its group of edges, and then its place in that group.
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def edges_of(backend: Backend, sample: HostArray, max_bins: int) -> tuple[HostArray, HostArray]:
    sample.sort(axis=1)
    edges, has_few = np.full((len(sample), N_BINS), NO_EDGE), np.empty(len(sample), bool)
    _edges_of_sorted(sample, np.empty(sample.shape[1], sample.dtype), max_bins, edges, has_few)
    return edges, has_few


@kernel
def _edges_of_sorted(
    sample: HostArray, room: HostArray, max_bins: int, all_edges: HostArray, has_few: HostArray
) -> None:
    (n_columns, n_sampled), counted = sample.shape, pointer(room)
    n_shared = min(max_bins, MISSING_BIN)
    for column in range(n_columns):
        values = advance(pointer(sample), column * n_sampled)
        edges, n_present, n_distinct = advance(pointer(all_edges), column * N_BINS), n_sampled, 1
        while n_present and values[n_present - 1] != values[n_present - 1]:
            n_present -= 1
        for at in range(1, n_present):
            n_distinct += values[at] != values[at - 1]
        has_few[column] = is_few = n_distinct <= min(max_bins, N_BINS - (n_present < n_sampled))
        most, n_counted = 1 if is_few else (n_sampled + n_shared - 1) // n_shared, 0
        for at in range(n_present):
            counted[n_counted] = values[at]
            n_counted += at < most or values[at] != values[at - most]
        edges[0] = n_edges = 0
        for code in range(n_counted if is_few else n_shared):
            rank = rank_of(counted[code if is_few else ((code + 1) * n_counted - 1) // n_shared])
            if n_edges == 0 or rank != edges[n_edges - 1]:
                edges[n_edges] = rank
                n_edges += 1


def encode_bins(
    backend: Backend,
    X: HostArray,
    edges: HostArray,
    n_edges: HostArray,
    columns: HostArray,
    codes: Codes,
) -> None:
    values = X.ctypes.data, X.strides[0], X.strides[1], X.itemsize == 8

    def encode(task: tuple[tuple[int, int], tuple[int, int]]) -> None:
        span, listed = task[0], columns[slice(*task[1])]
        # Flags of its own keep a thread from writing to the others' cache lines.
        own = codes._replace(mixed=np.zeros((len(listed), N_BINS + 1), np.uint8))
        ranks = np.empty(2 * _TILE_ROWS + _GROUP, np.int64)
        _encode_rows(values, X.shape, *span, edges, n_edges, listed, own, ranks)
        with lock:
            codes.mixed[listed] |= own.mixed[:, :N_BINS]

    strips, lock = spans(len(columns), 1, 1, _STRIP_COLUMNS), Lock()
    per_row = min(len(columns), _STRIP_COLUMNS)
    n_sharing = -(-backend.n_threads // len(strips))
    row_spans = spans(len(X), n_sharing, 2**16 // per_row, 2**21 // per_row)
    run_tasks(encode, [*product(row_spans, strips)], backend.n_threads)


@_intrinsic
def _count_below(_: Any, ranks: Any, rank: Any) -> Any:
    """Among the next _GROUP ranks, all compared at once."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        group = ir.VectorType(ir.IntType(64), _GROUP)
        loaded = builder.load(builder.bitcast(values[0], group.as_pointer()), align=8)
        flags = builder.icmp_signed("<", loaded, emit_broadcast(builder, group, values[1]))
        bits = builder.bitcast(flags, ir.IntType(_GROUP))
        return builder.ctpop(builder.zext(bits, group.element))

    return types.int64(ranks, types.int64), emit


@kernel
def _encode_rows(
    values: tuple[int, int, int, bool],
    shape: tuple[int, int],
    start: int,
    stop: int,
    all_edges: HostArray,
    n_edges: HostArray,
    columns: HostArray,
    code_arrays: Codes,
    room: HostArray,
) -> None:
    address, row_stride, column_stride, is_double = values
    n_rows, n_columns = shape
    codes: Any = pointers(code_arrays)
    ranks = pointer(room)
    found, lasts = advance(ranks, _TILE_ROWS), advance(ranks, 2 * _TILE_ROWS)
    for first in range(start, stop, _TILE_ROWS):
        count = min(_TILE_ROWS, stop - first)
        for place in range(len(columns)):
            column = pointer(columns)[place]
            edges = advance(pointer(all_edges), column * N_BINS)
            mixed = advance(codes.mixed, place * (N_BINS + 1))
            last = n_edges[column] - 1
            for group in range(_GROUP):
                end = group * _GROUP + _GROUP - 1
                lasts[group] = edges[end] if end < last else NO_EDGE
            # One step for every row at a time, so that no load waits for another.
            for i in range(count):
                cell = address + (first + i) * row_stride + column * column_stride
                ranks[i] = rank_at(cell, is_double)
            for i in range(count):
                found[i] = _count_below(lasts, ranks[i]) * _GROUP
            for i in range(count):
                found[i] += _count_below(advance(edges, found[i]), ranks[i])
            any_missing = False
            for i in range(count):
                code = choose(found[i] > last, wide(last), found[i])
                is_missing = abs(ranks[i]) > infinite_rank(is_double)
                any_missing |= is_missing
                # A store that is always made needs no branch; one of no use goes to a spare byte.
                is_mixed = (edges[code] != ranks[i]) & (not is_missing)
                mixed[choose(is_mixed, code, N_BINS)] = 1
                code = choose(is_missing, MISSING_BIN, code)
                codes.by_row[(first + i) * n_columns + column] = code
                codes.by_column[column * n_rows + first + i] = code
            if any_missing:
                codes.has_missing[column] = 1
