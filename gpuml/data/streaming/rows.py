"""Training rows as an algorithm sees them: something to apply a function to, chunk by chunk.

The algorithm runs in one place and holds only the model. For anything that needs rows it calls
`rows.total(function, *arguments)` or `rows.map(...)`, where

- `function(backend, chunk, *arguments)` stands at the top of a module, so that it can be pickled;
- the arguments are small, and their arrays are bare or in tuples, named tuples and lists;
- the function may run on another device than the caller, so it brings arrays to its own with
  `backend.asarray`, and no argument is in a layout that only one device's kernels read;
- the sum of its results does not depend, but for rounding, on where the chunks are cut.
"""

import uuid
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from gpuml.data.encoding.columns import Columns
from gpuml.data.streaming.chunks import (
    Batch,
    Chunk,
    Encoding,
    joined,
    on_device,
    rebuilt,
    with_arrays,
)
from gpuml.data.streaming.sources import ArraySource, ChunkFunction, ReadPlan, RowSource
from gpuml.data.validation import as_target_columns, refuse_zero_weights
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

Result = TypeVar("Result")

_COPIES_IN_A_TAKE = 3  # the parts, their join, and that in order
_BYTES_TO_VALIDATE = 32


class ChunkedRows:
    """Making one is a pass that counts the rows, and checks their values and weights.

    work_bytes : the memory that each row takes in temporary arrays and caches
    is_reread : False if keeping the chunks for later passes would save too little
    sparse_work_bytes : given by an algorithm that computes on sparse rows, in place of
        `work_bytes` for those. If the source has any, every chunk's matrix is `SparseRows`.
        Without it, sparse rows are made dense chunk by chunk.
    """

    def __init__(
        self,
        backend: Backend,
        source: RowSource,
        encoding: Encoding,
        work_bytes: int,
        *,
        is_reread: bool = True,
        sparse_work_bytes: int | None = None,
    ) -> None:
        if sparse_work_bytes is not None and source.cells_per_row is not None:
            encoding = encoding._replace(cells_per_row=source.cells_per_row)
            work_bytes = sparse_work_bytes
        self.is_sparse = encoding.cells_per_row is not None
        self.backend, self.source, self.encoding = backend, source, encoding
        self.n_columns, self.dtype = encoding.columns.count, np.dtype(encoding.columns.dtype)
        backend.require_budget(work_bytes + encoding.row_bytes, "one row")
        self._plan = ReadPlan(encoding, work_bytes, uuid.uuid4().hex if is_reread else None)
        if source.cells_per_row is None or self.is_sparse or encoding.columns.categories:
            summaries = list((self.map if encoding.check else self.map_responses)(_validate))
        else:  # Rows that are to be made dense are checked as they are, which is much faster.
            as_given = encoding._replace(cells_per_row=source.cells_per_row)
            plan = ReadPlan(as_given, _BYTES_TO_VALIDATE)
            summaries = list(source.apply(backend, ChunkFunction(_validate), plan))
            next(self.map_responses(_responses), None)  # The source decides what to keep.
        if not summaries:
            raise ValueError(
                f"X has 0 sample(s) (shape={0, self.n_columns}) while a minimum of 1 is required."
            )
        counts, largest = zip(*summaries, strict=True)
        self.n_rows: int = sum(counts)
        self.has_weights: bool = largest[0] is not None
        self.largest_weight: float = max(largest) if self.has_weights else 1.0
        refuse_zero_weights(self.largest_weight)

    @classmethod
    def of_matrix(
        cls, backend: Backend, X: Array, weights: Array | None = None, work_bytes: int = 0
    ) -> "ChunkedRows":
        """For float rows that are encoded and checked already. They are kept if there is work,
        and sparse ones stay sparse."""
        source, encoding = ArraySource(X, None, weights), plain_encoding(X)
        return cls(
            backend,
            source,
            encoding,
            work_bytes,
            is_reread=work_bytes > 0,
            sparse_work_bytes=work_bytes,
        )

    def __len__(self) -> int:
        return self.n_rows

    def map(self, function: Callable[..., Result], *arguments: Any) -> Iterator[Result]:
        """The result for each chunk, in row order. Its arrays may be on the host."""
        return self.source.apply(self.backend, ChunkFunction(function, arguments), self._plan)

    def map_responses(self, function: Callable[..., Result], *arguments: Any) -> Iterator[Result]:
        """As `map`, for a function that reads no more than `chunk.y` and `chunk.weights`."""
        plan = self._plan._replace(needs_matrix=False)
        return self.source.apply(self.backend, ChunkFunction(function, arguments), plan)

    def total(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """The sum of the chunks' results, in row order and on the device. A result is a number,
        an array, None, or a tuple or named tuple of such."""
        parts = (with_arrays(self.backend.asarray, part) for part in self.map(function, *arguments))
        total: Result = reduce(_added, parts)
        return total

    def reserve(self, work_bytes: int) -> None:
        """Replace `work_bytes`, once a pass has shown what the work needs. Caches are lost."""
        self.backend.require_budget(work_bytes + self.encoding.row_bytes, "one row")
        self._plan = ReadPlan(self.encoding, work_bytes, self._plan.fit_id and uuid.uuid4().hex)

    def kept_chunk(self) -> Chunk | None:
        """The one chunk that has all the rows, if they stay on this device."""
        return self.source.kept_chunk(self._plan)

    def rows_to_take(self) -> int:
        """How many rows are best taken at a time: many, if each time costs a pass."""
        backend, is_quick = self.backend, self.source.take(np.arange(1)) is not None
        budget = backend.memory_budget() if is_quick else backend.spare_bytes()
        row_bytes = _COPIES_IN_A_TAKE * self.encoding.row_bytes
        return max(1, budget // (row_bytes + self._plan.work_bytes))

    def take(self, indices: HostArray) -> Chunk:
        """The rows at one or more indices, in that order, as a chunk on this device."""
        kept = self.kept_chunk()
        if kept is not None:
            batch = kept.batch._replace(table=kept.matrix).rows(indices)
        elif (as_given := self.source.take(indices)) is not None:
            return Chunk(self.backend, as_given, self.encoding)
        else:
            order = np.argsort(indices, kind="stable")
            parts = [part for part in self.map(_picked, indices[order]) if part is not None]
            matrix, y, weights = (joined(own) for own in zip(*parts, strict=True))
            batch = Batch(matrix, y, weights).rows(np.argsort(order))
        chunk = Chunk(self.backend, batch, None)
        chunk.cache["matrix"] = on_device(self.backend, batch.table)
        return chunk

    def dense_columns(self, chosen: HostArray) -> "ChunkedRows":
        """Some sorted columns of sparse rows, made dense chunk by chunk."""
        encoding = plain_encoding(np.empty((0, len(chosen)), self.dtype))
        source = _Derived(self, _some_columns, chosen)
        return ChunkedRows(self.backend, source, encoding, 0, is_reread=False)

    def rescaled(self, columns: HostArray, targets: HostArray) -> "ChunkedRows":
        """The columns and the regression targets times these factors, chunk by chunk."""
        encoding = plain_encoding(np.empty((0, self.n_columns), self.dtype))
        source, work = _Derived(self, _rescaled, columns, targets), self._plan.work_bytes
        source.cells_per_row = self.encoding.cells_per_row
        return ChunkedRows(
            self.backend, source, encoding, work, is_reread=False, sparse_work_bytes=work
        )

    def responses(self) -> tuple[Array | None, Array | None]:
        """All responses and all weights as they were given, for a model that must hold them."""
        y, weights = (joined(own) for own in zip(*self.map_responses(_responses), strict=True))
        return y, weights

    def matrix(self, what: str) -> Array:
        """All encoded rows, for work that cannot be cut up. `what` names it in an error.
        A table that needs no encoding is not copied, and stays on its device."""
        whole = self.source.uncopied(self._plan)
        if whole is not None:
            return whole
        n_bytes = self.n_rows * self.encoding.row_bytes
        self.backend.require_host_memory(n_bytes, what)
        if self.source.cells_per_row is not None and not self.is_sparse:
            self.backend.require_budget(n_bytes, f"{what}, made dense")
        if self.is_sparse:
            return joined([part.on_host().copy() for part in self.map(_matrix)])
        matrix, start = np.empty((self.n_rows, self.n_columns), self.dtype), 0
        for part in self.map(_matrix):
            matrix[start : start + len(part)] = to_host(part)
            start += len(part)
        return matrix


class _Derived(RowSource):
    """The matrix and responses that `derive` makes of each chunk of other rows."""

    def __init__(self, rows: ChunkedRows, derive: Callable[..., Any], *arguments: Any) -> None:
        self._rows, self._derive = rows, ChunkFunction(derive, arguments)

    def apply(self, backend: Backend, work: ChunkFunction, plan: ReadPlan) -> Iterator[Any]:
        return chain.from_iterable(self._rows.map(_on_derived, self._derive, work, plan))


def _on_derived(
    backend: Backend, chunk: Chunk, derive: ChunkFunction, work: ChunkFunction, plan: ReadPlan
) -> list[Any]:
    matrix, y = derive(backend, chunk)
    return list(ArraySource(matrix, y, chunk.weights, chunk.start).apply(backend, work, plan))


def _some_columns(backend: Backend, chunk: Chunk, chosen: HostArray) -> tuple[Array, None]:
    return chunk.X.only_columns(chosen), None


def _rescaled(
    backend: Backend, chunk: Chunk, columns: Array, targets: Array
) -> tuple[Array, Array]:
    X, columns = chunk.X, backend.asarray(columns, chunk.X.dtype)
    X = X.with_values(X.values * columns[X.columns]) if isinstance(X, SparseRows) else X * columns
    return X, as_target_columns(backend, chunk.y, len(chunk)) * backend.asarray(targets)


def plain_encoding(like: Array) -> Encoding:
    """It leaves matrices of this width and dtype as they are."""
    return Encoding(Columns(like.shape[1], None, {}, [], like.dtype.name), "the model", None)


def _validate(backend: Backend, chunk: Chunk) -> tuple[int, float | None]:
    if chunk.encoding is not None and chunk.encoding.check is not None:
        chunk.encoding.verify(chunk.matrix)
    return len(chunk), None if chunk.weights is None else float(chunk.weights.max())


def _picked(backend: Backend, chunk: Chunk, indices: HostArray) -> tuple[Any, ...] | None:
    first, last = np.searchsorted(indices, [chunk.start, chunk.start + len(chunk)])
    if first == last:
        return None
    return chunk.batch._replace(table=chunk.matrix).rows(indices[first:last] - chunk.start)[:3]


def _responses(backend: Backend, chunk: Chunk) -> tuple[Any, ...]:
    return chunk.y, chunk.batch.weights


def _matrix(backend: Backend, chunk: Chunk) -> Array:
    return chunk.matrix


def _added(total: Any, part: Any) -> Any:
    if isinstance(total, tuple):
        return rebuilt(total, [_added(*pair) for pair in zip(total, part, strict=True)])
    return None if total is None else total + part
