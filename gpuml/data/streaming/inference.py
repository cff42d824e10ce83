"""An output for every row of a table that may be too large to convert, or to hold on the device."""

from collections.abc import Callable, Iterator
from itertools import chain, groupby
from typing import Any

import numpy as np

from gpuml.data.row_numbers import counting_rows_from, row_number
from gpuml.data.sparse import sparse_row_bytes
from gpuml.data.streaming.chunks import Batch, joined, on_device, staged_matrices
from gpuml.data.streaming.sources import ArraySource, LocalSource
from gpuml.data.validation import is_frame
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime.backend import Array, Backend, deliver, gpu_holding, namespace_of, where_it_lies
from gpuml.runtime.memory import SURELY_FREE_BYTES

_MOST_AT_ONCE = 256 * 2**20  # Below this, cutting the rows up costs more than it gains.


def needs_no_staging(backend: Backend, X: Any, work_bytes: int) -> bool:
    """Whether X is a small table that is already on the device that computes."""
    if backend.xp is not np or backend.budget is not None:
        return False
    is_table = X.ndim == 2 if type(X) is np.ndarray else is_frame(X)
    return is_table and len(X) * (work_bytes + 8 * X.shape[1]) <= SURELY_FREE_BYTES


def infer_in_chunks(
    backend: Backend,
    source: LocalSource,
    encode: Callable[[Any], Array],
    compute: Callable[[Backend, Array], Any],
    work_bytes: int,
    row_bytes: int,
    like: Any,
    sparse_work_bytes: int | None = None,
) -> Any:
    """`compute` of each encoded chunk, joined on `like`'s device. It gives an array with an entry
    for each row, or a tuple of such. A row takes `row_bytes`, and `work_bytes` beside them.
    `sparse_work_bytes` is given if `encode` leaves sparse rows sparse."""
    whole = source.batch.table if isinstance(source, ArraySource) else None

    def room_for(table: Any) -> tuple[int, int, float | None]:
        """The bytes of a row with its work, how many stream at a time, and their stored cells."""
        work, own, cells = work_bytes, row_bytes, None
        if sparse_work_bytes is not None and isinstance(table, SparseRows):
            cells = table.cells_per_row
            work, own = sparse_work_bytes, sparse_row_bytes(cells, np.float64)
        backend.require_budget(work + own, "one row")
        in_place = None if isinstance(table, SparseRows) else whole
        return work + own, backend.chunk_rows(work + own, own, in_place), cells

    def encoded(piece: Batch) -> tuple[int, Array]:
        table = piece.sent_to(backend).table
        with counting_rows_from(piece.start), where_it_lies(table):
            return piece.start, encode(table)

    def matrices() -> Iterator[tuple[int, Array]]:
        for is_sparse, batches in groupby(source.batches(), _has_sparse_rows):
            pieces = chain.from_iterable(own.pieces(*room_for(own.table)[1:]) for own in batches)
            yield from staged_matrices(backend, map(encoded, pieces), is_sparse=is_sparse)

    if whole is not None:
        n_bytes, step, _ = room_for(whole)
        if len(whole) <= max(step, min(backend.memory_budget(), _MOST_AT_ONCE) // n_bytes):
            _, matrix = encoded(Batch(whole, start=row_number(0)))
            output = compute(backend, on_device(backend, matrix))
            return _each(lambda part: deliver(part, like), output)
    outputs = (
        (start, _each(lambda part: deliver(part, like), compute(backend, matrix)))
        for start, matrix in matrices()
    )
    if whole is None:  # Their number is not known before the last.
        parts = [_each(lambda part: part.copy(), output) for _, output in outputs]
        if not parts:
            raise ValueError("The batches have 0 sample(s); at least 1 is required.")
        is_tuple = isinstance(parts[0], tuple)
        return tuple(map(joined, zip(*parts, strict=True))) if is_tuple else joined(parts)
    result = None
    for start, output in outputs:
        if result is None:
            result = _each(lambda part: _allocate(backend, len(whole), part), output)
        for target, part in zip(_parts(result), _parts(output), strict=True):
            with where_it_lies(target):
                target[start : start + len(part)] = part
    return result


def _has_sparse_rows(batch: Batch) -> bool:
    return isinstance(batch.table, SparseRows)


def _allocate(backend: Backend, n_rows: int, like: Array) -> Array:
    shape = n_rows, *like.shape[1:]
    require = backend.require_host_memory if gpu_holding(like) is None else backend.require_memory
    require(int(np.prod(shape)) * like.itemsize, "the result")
    with where_it_lies(like):
        return namespace_of(like).empty(shape, like.dtype)


def _parts(output: Any) -> tuple[Array, ...]:
    return output if isinstance(output, tuple) else (output,)


def _each(change: Callable[[Array], Array], output: Any) -> Any:
    return tuple(map(change, output)) if isinstance(output, tuple) else change(output)
