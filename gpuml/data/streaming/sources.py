"""Sources of training rows: arrays, a sequence of batches, or other machines.

An algorithm never sees a source. It works through `ChunkedRows`, which asks the source for one
thing: to apply a function to every chunk and give the results in row order.
"""

import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from gpuml.data.encoding.categories import joined_as_text
from gpuml.data.row_numbers import counting_rows_from
from gpuml.data.streaming.chunks import Batch, Chunk, Encoding, joined, staged_matrices, with_arrays
from gpuml.data.validation import as_array, as_table, as_vector, is_frame
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime.backend import Array, Backend, HostArray, gpu_holding, to_host

# The rows that passes are compared at: few, geometrically spaced, and the same however cut.
_PROBE_ROWS = np.unique((1.25 ** np.arange(100)).astype(np.int64)) - 1
_MOST_CELLS_COMPARED = 64  # of each


class ChunkFunction(NamedTuple):
    """A function of a chunk, with its further arguments."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()

    def __call__(self, backend: Backend, chunk: Chunk) -> Any:
        return self.function(backend, chunk, *self.arguments)

    def on_host(self) -> "ChunkFunction":
        return ChunkFunction(self.function, with_arrays(to_host, self.arguments))


class ReadPlan(NamedTuple):
    """How one fit wants its chunks. It can be pickled."""

    encoding: Encoding | None = None
    """None for a look at the batches as they are, before their columns are known."""
    work_bytes: int = 0
    """The memory that a row takes beside its encoded values, in temporary arrays and in caches."""
    fit_id: str | None = None
    """A source may keep its chunks, with their caches, for as long as this stays the same.
    None if they are not worth keeping."""
    needs_matrix: bool = True
    """False if this pass reads only the responses and weights."""


class RowSource(ABC):
    """Training rows with their responses and weights. Estimators that fit by sums take one as X.

    To put rows elsewhere, wrap each part there in an `ArraySource` that knows its `start`,
    and let `apply` send `work` and `plan` to that one's `apply`, with the backend of that
    place. Parts may be empty. `work` may run twice on a part, and a lost part may be rebuilt.
    """

    cells_per_row: float | None = None
    """The mean number of stored cells, once the rows are known to be sparse."""

    @abstractmethod
    def apply(self, backend: Backend, work: ChunkFunction, plan: ReadPlan) -> Iterator[Any]:
        """`work` of each chunk, in row order.

        `work` can be pickled after `work.on_host()`, and its result after
        `with_arrays(to_host, result)`. Either side takes host arrays.
        """

    def take(self, indices: HostArray) -> Batch | None:
        """These rows, in this order, if they can be had without a pass over all."""
        return None

    def uncopied(self, plan: ReadPlan) -> Array | None:
        """The whole table, if it is local and needs no encoding."""
        return None

    def kept_chunk(self, plan: ReadPlan) -> Chunk | None:
        """The chunk with all the rows, if earlier passes of this fit have kept one here."""
        return None


class LocalSource(RowSource):
    """Rows that this process reads. They are one chunk that stays on the device if they fit,
    and otherwise stream through it in every pass."""

    is_stable = True
    """Whether values that passed their checks once need none in later passes."""

    def __init__(self) -> None:
        self._held: tuple[str | None, list[Chunk] | None] = None, None

    @abstractmethod
    def batches(self) -> Iterator[Batch]:
        """One pass over the rows."""

    @abstractmethod
    def _whole(self, backend: Backend, bytes_per_row: int) -> Batch | None:
        """All the rows, if there is room to keep that many bytes for each."""

    def apply(self, backend: Backend, work: ChunkFunction, plan: ReadPlan) -> Iterator[Any]:
        for chunk in self._chunks(backend, plan):
            with counting_rows_from(chunk.start):
                result = work(backend, chunk)
            yield result

    def kept_chunk(self, plan: ReadPlan) -> Chunk | None:
        fit_id, held = self._held
        return held[0] if held and fit_id == plan.fit_id else None

    def streamed(self, backend: Backend, plan: ReadPlan, *, checked: bool) -> Iterator[Chunk]:
        """One pass in chunks that fit the budget, of which none is kept."""
        encoding = plan.encoding
        assert encoding is not None
        pieces = (
            piece
            for batch in self.batches()
            for piece in batch.pieces(
                backend.chunk_rows(*_row_bytes(batch.table, plan)), encoding.cells_per_row
            )
        )
        if not plan.needs_matrix:
            yield from (Chunk(backend, piece, encoding) for piece in pieces)
            return
        matrices = (
            (piece, encoding.matrix_of(piece.sent_to(backend), checked=checked)) for piece in pieces
        )
        is_sparse = self.cells_per_row is not None or encoding.cells_per_row is not None
        for piece, matrix in staged_matrices(backend, matrices, is_sparse=is_sparse):
            chunk = Chunk(backend, piece, encoding)
            chunk.cache["matrix"] = matrix
            yield chunk

    def _chunks(self, backend: Backend, plan: ReadPlan) -> Iterator[Chunk]:
        if plan.encoding is None:
            return (Chunk(backend, batch, None) for batch in self.batches() if len(batch.table))
        fit_id, held = self._held
        if fit_id != plan.fit_id:
            self._held = fit_id, held = plan.fit_id, None  # Make room before asking for it.
            whole = self._whole(backend, sum(_row_bytes(None, plan)[:2])) if fit_id else None
            if whole is not None:
                held = [Chunk(backend, whole, plan.encoding)] if len(whole.table) else []
                self._held = fit_id, held
        if held is None:
            return self.streamed(backend, plan, checked=not self.is_stable)
        return iter(held)


class ArraySource(LocalSource):
    """A table that can be sliced: in memory, on a GPU, or mapped from a file."""

    def __init__(self, X: Any, y: Any = None, weights: Any = None, start: int = 0) -> None:
        super().__init__()
        self.batch = _batch_of(X, y, weights, start)
        if isinstance(self.batch.table, SparseRows):
            self.cells_per_row = self.batch.table.cells_per_row

    def batches(self) -> Iterator[Batch]:
        yield self.batch

    def streamed(self, backend: Backend, plan: ReadPlan, *, checked: bool) -> Iterator[Chunk]:
        table = self.batch.table
        is_plain = not checked and self.cells_per_row is None
        if is_plain and 0 < len(table) <= backend.chunk_rows(*_row_bytes(table, plan)):
            return iter([Chunk(backend, self.batch, plan.encoding)])  # Nothing can overlap.
        return super().streamed(backend, plan, checked=checked)

    def take(self, indices: HostArray) -> Batch:
        return self.batch.rows(indices)

    def uncopied(self, plan: ReadPlan) -> Array | None:
        return _row_bytes(self.batch.table, plan)[2]

    def _whole(self, backend: Backend, bytes_per_row: int) -> Batch | None:
        table = self.batch.table
        fits = backend.can_keep(len(table) * bytes_per_row, is_in_memory=not is_mapped(table))
        return self.batch if fits else None


def _batch_of(X: Any, y: Any, weights: Any, start: int = 0) -> Batch:
    """The arguments of `fit`, in forms that can be sliced, with their lengths checked."""
    # These two are converted a chunk at a time instead.
    needs_copy = isinstance(X, np.ndarray) and (np.ma.isMaskedArray(X) or not X.dtype.isnative)
    table = X if needs_copy and X.ndim == 2 else as_table(X)
    if isinstance(weights, int | float | np.number):
        weights = np.broadcast_to(weights, len(table))
    if weights is not None:
        weights = as_vector(weights, "sample_weight", len(table))
    if y is not None:
        y = as_array(y, "y")
        as_vector(y[:, 0] if y.ndim == 2 and y.shape[1] else y, "y", len(table))
    return Batch(table, y, weights, start)


def is_mapped(table: Any) -> bool:
    """Whether the values are in a memory-mapped file."""
    while isinstance(table, np.ndarray):
        table = table.base
    return isinstance(table.obj if isinstance(table, memoryview) else table, mmap.mmap)


def _row_bytes(table: Any, plan: ReadPlan) -> tuple[int, int, Array | None]:
    """Of the work and of an encoded row, and the table if it needs no encoding."""
    assert plan.encoding is not None
    columns = plan.encoding.columns
    is_array = type(table) is np.ndarray or gpu_holding(table) is not None
    is_dense = (
        is_array and not isinstance(table, SparseRows) and plan.encoding.cells_per_row is None
    )
    is_encoded = is_dense and table.dtype == columns.dtype and not columns.categories
    return plan.work_bytes, plan.encoding.row_bytes, table if is_encoded else None


class BatchSource(LocalSource):
    """Batches that come one after another, as (table, y, weights), whenever `read` is called."""

    is_stable = False

    def __init__(self, read: Callable[[], Iterator[tuple[Any, Any, Any]]]) -> None:
        super().__init__()
        self._read = read
        self._n_rows: int | None = None
        self._fingerprints: dict[int, str] = {}

    def __len__(self) -> int:
        if self._n_rows is None:
            return sum(len(batch.table) for batch in self.batches())
        return self._n_rows

    def batches(self) -> Iterator[Batch]:
        n_rows, given = 0, None
        for table, y, weights in self._read():
            # Copies, since the next batch may be read into the same buffers while this one waits.
            batch = _batch_of(table, y, weights, n_rows)
            batch = Batch(batch.table, _copied(batch.y), _copied(batch.weights), n_rows)
            if len(batch.table) == 0:
                continue
            if given is None:
                given = y is None, weights is None
            if given != (y is None, weights is None):
                raise ValueError(
                    f"The batch that starts at row {n_rows} differs from the first in whether it "
                    "has responses and weights."
                )
            n_rows += len(batch.table)
            self._refuse_change(self._n_rows is not None and n_rows > self._n_rows)
            for row, fingerprint in _fingerprints_of(batch).items():
                self._refuse_change(self._fingerprints.setdefault(row, fingerprint) != fingerprint)
            yield batch
        self._refuse_change(self._n_rows not in (None, n_rows))
        self._n_rows = n_rows

    def gathered(self) -> Batch:
        """All the rows in one table."""
        parts = [(batch.table.copy(), batch.y, batch.weights) for batch in self.batches()]
        if not parts:
            raise ValueError("The batches have 0 sample(s); at least 1 is required.")
        tables, y, weights = zip(*parts, strict=True)
        return Batch(_one_table(tables), joined(y), joined(weights))

    def _whole(self, backend: Backend, bytes_per_row: int) -> Batch | None:
        fits = backend.can_keep(2 * len(self) * bytes_per_row, is_in_memory=False)
        return self.gathered() if fits else None

    @staticmethod
    def _refuse_change(has_changed: bool) -> None:
        if has_changed:
            raise ValueError(
                "The batches changed between two passes. Their source must give the same rows in "
                "the same order each time, so it must start afresh and not shuffle them."
            )


def _one_table(tables: Sequence[Any]) -> Any:
    table = joined(tables)
    if is_frame(table) and table.columns.is_unique:
        for label in table.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
            columns = [part[label] for part in tables if label in part]
            if len(columns) == len(tables) and len({column.dtype for column in columns}) > 1:
                is_category = table[label].dtype == "category"
                table[label] = joined_as_text(columns)
                if is_category:
                    table[label] = table[label].astype("category")
    return table


def _copied(values: Array | None) -> Array | None:
    return None if values is None else values.copy()


def _fingerprints_of(batch: Batch) -> dict[int, str]:
    """The cells and responses of the probed rows, as text so that NaN equals itself."""
    first, last = np.searchsorted(_PROBE_ROWS, [batch.start, batch.start + len(batch.table)])
    if first == last:
        return {}
    rows = _PROBE_ROWS[first:last]
    table, y = batch.rows(rows - batch.start)[:2]
    if isinstance(table, SparseRows):
        host = table.on_host()
        stored = (np.split(own, host.starts[1:-1]) for own in (host.columns, host.values))
        cells = [crc32(at.tobytes() + own.tobytes()) for at, own in zip(*stored, strict=True)]
    else:
        step = -(-table.shape[1] // _MOST_CELLS_COMPARED)
        cells = (table.iloc[:, ::step].to_numpy() if is_frame(table) else table[:, ::step]).tolist()
    responses = [None] * len(rows) if y is None else y.tolist()
    return dict(zip(rows.tolist(), map(repr, zip(cells, responses, strict=True)), strict=True))
