"""A model's own copy of its rows and targets: in memory, on a GPU or in a temporary file.

Each is a read-only view of the filled part of a buffer. Appending writes past its end, so it takes
amortised constant time for each row, and changes nothing that an earlier view shows.
"""

import os
import tempfile
import weakref
from collections.abc import Iterable
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from gpuml.data.sparse import canonical
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_BUFFERS: dict[int, "_Memory | _File"] = {}
"""By the identity of a view. The first to append takes the buffer, so copies of a model that share
the view cannot overwrite each other's rows. Nor can a forked child, which shares the files."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_BUFFERS.clear)


class ReadAsNumPy:
    """A fitted attribute that may be held on a GPU. It is downloaded when it is first read.
    Sparse rows are read as SciPy's."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, model: Any, value: Array) -> None:
        vars(model)[self._name] = canonical(value)

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None:
            return self
        if self._name not in vars(model):
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}")
        held = vars(model)[self._name]
        if isinstance(held, np.ndarray):
            return held
        if isinstance(held, SparseRows):
            return held.to_scipy()
        return model._cached(None, self._name, lambda: _read_only(to_host(held)))


class _Memory:
    def __init__(self, backend: Backend, shape: tuple[int, ...], dtype: Any) -> None:
        self.xp, self.capacity, self._n_rows = backend.xp, shape[0], 0
        self._values = backend.xp.empty(shape, dtype)

    def write(self, chunk: Array) -> None:
        self._values[self._n_rows : self._n_rows + len(chunk)] = chunk
        self._n_rows += len(chunk)

    def view(self) -> Array:
        return _read_only(self._values[: self._n_rows])


class _File:
    """It is written, not mapped, so that a full disk is an OSError."""

    xp, capacity = np, limits.MAX_ROWS

    def __init__(self, row_shape: tuple[int, ...], dtype: Any) -> None:
        self._file = tempfile.TemporaryFile(prefix="gpuml-")  # noqa: SIM115
        self._row_shape, self._dtype, self._n_rows = row_shape, dtype, 0
        weakref.finalize(self, self._file.close)

    def write(self, chunk: HostArray) -> None:
        self._file.write(np.ascontiguousarray(chunk, self._dtype).data)
        self._n_rows += len(chunk)

    def view(self) -> HostArray:
        self._file.flush()
        shape = self._n_rows, *self._row_shape
        return np.asarray(np.memmap(self._file, self._dtype, "r", shape=shape))


def appended(
    backend: Backend,
    earlier: Array | None,
    chunks: Iterable[Array],
    shape: tuple[int, ...],
    dtype: Any,
) -> Array:
    """The earlier rows, and then chunks that together have this shape and dtype, on the backend's
    device. If it has no room for them, which a GPU must have, they go to a file."""
    n_rows, row_shape, buffer = shape[0], shape[1:], None
    if earlier is not None:
        n_rows, dtype = n_rows + len(earlier), np.result_type(earlier.dtype, dtype)
        buffer = _BUFFERS.pop(id(earlier), None) if earlier.dtype == dtype else None
    limits.refuse_above(limits.MAX_ROWS, n_rows, "rows")
    if buffer is None or buffer.capacity < n_rows or buffer.xp is not backend.xp:
        row_bytes = prod(row_shape) * np.dtype(dtype).itemsize
        capacity = n_rows if earlier is None else with_spare_room(n_rows)
        if backend.xp is not np or backend.can_keep(capacity * row_bytes):
            buffer = _Memory(backend, (capacity, *row_shape), dtype)
        else:
            buffer = _File(row_shape, dtype)
        if earlier is not None:
            step = backend.chunk_rows(0, row_bytes, None)
            chunks = chain((earlier[at : at + step] for at in range(0, len(earlier), step)), chunks)
    for chunk in chunks:
        buffer.write(backend.asarray(chunk))
    view = buffer.view()
    _BUFFERS[id(view)] = buffer
    weakref.finalize(view, _BUFFERS.pop, id(view), None)
    return view


def appended_sparse(
    host: Backend, earlier: SparseRows | None, chunks: Iterable[SparseRows]
) -> SparseRows:
    """As `appended`, on the host."""
    for chunk in chunks:
        given = chunk.starts, chunk.columns, chunk.values
        arrays: tuple[Any, ...] = None, None, None
        if earlier is not None:
            given = chunk.starts[1:] + earlier.nnz, *given[1:]
            arrays = earlier.starts, earlier.columns, earlier.values
        starts, columns, values = (
            appended(host, old, [new], new.shape, new.dtype)
            for old, new in zip(arrays, given, strict=True)
        )
        earlier = SparseRows(starts, columns, values, chunk.n_columns)
    assert earlier is not None
    return earlier


def with_spare_room(n_rows: int) -> int:
    return n_rows + n_rows // 2


def _read_only(array: Array) -> Array:
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return array
