"""An output for every row of a table that may be too large to convert, or to hold on the device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuml.data.row_numbers import counting_rows_from
from gpuml.data.streaming.chunks import Batch, joined
from gpuml.data.streaming.sources import ArraySource, LocalSource
from gpuml.data.validation import is_frame
from gpuml.runtime.backend import Array, Backend, deliver, gpu_holding, namespace_of, where_it_lies
from gpuml.runtime.memory import SURELY_FREE_BYTES
from gpuml.runtime.staging import staged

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
) -> Any:
    """`compute` of each encoded chunk, joined on `like`'s device. It gives an array with an entry
    for each row, or a tuple of such. A row takes `row_bytes`, and `work_bytes` beside them."""
    backend.require_budget(work_bytes + row_bytes, "one row")
    whole = source.batch.table if isinstance(source, ArraySource) else None
    step = backend.chunk_rows(work_bytes + row_bytes, row_bytes, whole)
    at_once = min(backend.memory_budget(), _MOST_AT_ONCE) // (work_bytes + row_bytes)
    if whole is not None and len(whole) <= max(step, at_once):
        with where_it_lies(whole):
            matrix = encode(whole)
        output = compute(backend, backend.kernel_input(matrix))
        return _each(lambda part: deliver(part, like), output)

    def encoded(piece: Batch) -> tuple[int, Array]:
        with counting_rows_from(piece.start), where_it_lies(piece.table):
            return piece.start, encode(piece.table)

    pieces = (piece for batch in source.batches() for piece in batch.pieces(step))
    outputs = (
        (start, _each(lambda part: deliver(part, like), compute(backend, matrix)))
        for start, matrix in staged(backend, map(encoded, pieces))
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
