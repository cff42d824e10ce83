"""A model's own copy of the rows, with which its index must keep agreeing."""

from itertools import chain

import numpy as np

from gpuml.data.streaming.chunks import Batch, Chunk, Encoding
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.sources import Reading, is_mapped
from gpuml.data.validation import is_surely_below
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray
from gpuml.runtime.spill import spool
from gpuml.runtime.threads import run_tasks, spans

_PIECE_BYTES = 2**20


def checked_copy(table: HostArray, encoding: Encoding, n_threads: int) -> HostArray:
    """Of rows that need no encoding. Each piece is checked while it is still in the cache."""
    rows, step = np.empty(table.shape, table.dtype), _PIECE_BYTES // table[0].nbytes

    def copy(span: tuple[int, int]) -> bool:
        own = slice(*span)
        rows[own] = table[own]
        return is_surely_below(limits.MAX_MEASURED_MAGNITUDE, rows[own])

    if not all(run_tasks(copy, spans(len(rows), n_threads, 2 * step, step), n_threads)):
        encoding.matrix_of(Batch(rows), checked=True)
    return rows


def stored(earlier: HostArray, new: ChunkedRows) -> HostArray:
    """The earlier rows and then the new. If memory has no room for them, they go to a file, unless
    they are mapped from a read-only one already."""
    n_rows, dtype = len(earlier) + len(new), np.result_type(earlier.dtype, new.dtype)
    limits.refuse_above(limits.MAX_ROWS, n_rows, "rows")
    row_bytes = new.n_columns * dtype.itemsize
    step = new.backend.chunk_rows(0, row_bytes, None)
    before = (earlier[start : start + step] for start in range(0, len(earlier), step))
    chunks = chain(before, new.map(_matrix))
    if new.backend.can_keep(n_rows * row_bytes):
        rows, start = np.empty((n_rows, new.n_columns), dtype), 0
        for chunk in chunks:
            rows[start : start + len(chunk)] = chunk
            start += len(chunk)
        return rows
    whole = None if len(earlier) else new.source.uncopied(Reading(new.encoding))
    if isinstance(whole, np.ndarray) and is_mapped(whole) and not whole.flags.writeable:
        return whole
    return spool(chunk.astype(dtype, copy=False) for chunk in chunks)


def _matrix(backend: Backend, chunk: Chunk) -> Array:
    return chunk.matrix
