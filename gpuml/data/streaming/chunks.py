"""Row chunks: slices that fit the memory budget, and what a function of one chunk is given."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuml.data.encoding.columns import Columns
from gpuml.data.row_numbers import counting_rows_from, row_number
from gpuml.data.sparse import sparse_row_bytes
from gpuml.data.validation import (
    as_weights,
    common_dtype,
    has_long_integers,
    is_frame,
    is_surely_below,
)
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime import limits
from gpuml.runtime.backend import (
    Array,
    Backend,
    HostArray,
    gpu_holding,
    namespace_of,
    to_host,
    where_it_lies,
)
from gpuml.runtime.staging import staged

Value = TypeVar("Value")


def row_chunks(backend: Backend, n_rows: int, bytes_per_row: int) -> Iterator[slice]:
    """Consecutive slices over all rows, for work that needs `bytes_per_row` of temporary memory."""
    step = max(1, backend.memory_budget() // max(bytes_per_row, 1))
    for start in range(0, n_rows, step):
        yield slice(start, min(start + step, n_rows))


class Batch(NamedTuple):
    """Rows as the user gave them: a DataFrame, a matrix or `SparseRows`, and two arrays or None."""

    table: Any
    y: Array | None = None
    weights: Array | None = None
    start: int = 0
    """The index of the first of them among all rows."""

    def rows(self, chosen: slice | HostArray) -> "Batch":
        """Some of the rows. A slice copies nothing."""
        table, y, weights = (_rows_of(part, chosen) for part in self[:3])
        return Batch(table, y, weights, self.start + getattr(chosen, "start", 0))

    def pieces(self, step: int, cells_per_row: float | None = None) -> Iterator["Batch"]:
        """The rows, `step` at a time. No piece is empty. Sparse rows that store more than
        `cells_per_row` come in shorter pieces, and dense ones count as full."""
        n_rows, first, starts = len(self.table), 0, None
        if cells_per_row is not None and isinstance(self.table, SparseRows):
            starts, most_cells = to_host(self.table.starts), math.ceil(step * cells_per_row)
        elif cells_per_row is not None:
            step = max(int(step * cells_per_row) // self.table.shape[1], 1)
        while first < n_rows:
            last = first + step
            if starts is not None:
                beyond = int(np.searchsorted(starts, starts[first] + most_cells, "right"))
                last = min(last, max(beyond - 1, first + 1))
            yield self if first == 0 and last >= n_rows else self.rows(slice(first, last))
            first = last

    def sent_to(self, backend: Backend) -> "Batch":
        """Sparse rows go to the device as they are, even if they are to be made dense there."""
        is_sparse = isinstance(self.table, SparseRows)
        return self._replace(table=self.table.on(backend)) if is_sparse else self


class Encoding(NamedTuple):
    """How a table becomes the matrix that a model reads. It can be pickled."""

    columns: Columns
    reader: str
    check: Callable[[Columns, Array], None] | None
    """Raises at values that the model does not take."""
    cells_per_row: float | None = None
    """If this is given, the matrix is `SparseRows`, which store about as many."""

    @property
    def row_bytes(self) -> int:
        if self.cells_per_row is None:
            return self.columns.count * np.dtype(self.columns.dtype).itemsize
        return sparse_row_bytes(self.cells_per_row, self.columns.dtype)

    def matrix_of(self, batch: Batch, *, checked: bool) -> Array:
        """On the host or the GPU, as the table was."""
        with counting_rows_from(batch.start), where_it_lies(batch.table):
            if self.cells_per_row is None:
                matrix = self.columns.encode(
                    batch.table, allow_nan=True, reader=self.reader, scan=False
                )
            else:
                matrix = self.columns.encode_sparse(batch.table, self.reader)
            if checked:
                self.verify(matrix)
        return matrix

    def verify(self, matrix: Array) -> None:
        """Of sparse rows, `check` sees the first with NaN, with infinity and with a huge value."""
        if self.check is None:
            return
        if not isinstance(matrix, SparseRows):
            self.check(self.columns, matrix)
            return
        for row in _doubtful_rows(matrix):
            with counting_rows_from(row_number(row)):
                self.check(self.columns, matrix[row : row + 1].dense())


def _doubtful_rows(rows: SparseRows) -> list[int]:
    limit = min(limits.MAX_MEASURED_MAGNITUDE, float(np.finfo(rows.dtype).max))
    if rows.nnz == 0 or is_surely_below(limit, rows.values[:, None]):
        return []
    sizes = abs(rows.values)
    if (sizes <= limit).all():
        return []
    kinds = sizes != sizes, sizes == np.inf, sizes > limit
    return sorted({int((rows.starts <= kind.argmax()).sum()) - 1 for kind in kinds if kind.any()})


def on_device(backend: Backend, matrix: Array) -> Array:
    """As `Backend.kernel_input`, also of sparse rows."""
    return matrix.on(backend) if isinstance(matrix, SparseRows) else backend.kernel_input(matrix)


def in_c_order(backend: Backend, matrix: Array) -> Array:
    """As `Backend.contiguous`, also of sparse rows."""
    return matrix.on(backend) if isinstance(matrix, SparseRows) else backend.contiguous(matrix)


class Chunk:
    """One or more consecutive rows. Each array is made when it is first asked for.

    A source may give the same Chunk in every pass, or a new one, and may cut the rows anywhere.
    So the result of a function must not depend on what it finds in `cache`.
    """

    def __init__(self, backend: Backend, batch: Batch, encoding: Encoding | None) -> None:
        self.backend, self.batch, self.encoding = backend, batch, encoding
        self.start, self.y = batch.start, batch.y
        self.cache: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.batch.table)

    def cached(self, key: str, build: Callable[[], Value]) -> Value:
        """Per-row state, which `build` must give alike whenever it is called during one fit."""
        if key not in self.cache:
            self.cache[key] = build()
        value: Value = self.cache[key]
        return value

    @property
    def matrix(self) -> Array:
        """The encoded rows on the device, as `on_device` gives them. Only to be read."""
        return self.cached("matrix", self._encoded)

    @property
    def X(self) -> Array:
        """As `matrix`, in C order on every device."""
        rows = self.cache["matrix"] = in_c_order(self.backend, self.matrix)
        return rows

    @property
    def weights(self) -> Array | None:
        """float64 on the device, finite and not negative, or None. All may be zero."""
        if self.batch.weights is None:
            return None
        return self.cached(
            "weights", lambda: as_weights(self.backend, self.batch.weights, len(self))
        )

    def _encoded(self) -> Array:
        assert self.encoding is not None
        batch = self.batch.sent_to(self.backend)
        return on_device(self.backend, self.encoding.matrix_of(batch, checked=False))


def staged_matrices(
    backend: Backend, items: Iterable[tuple[Value, Array]], *, is_sparse: bool
) -> Iterator[tuple[Value, Array]]:
    """As `staged`. If the matrices may be sparse, each is sent only when its turn comes."""
    if is_sparse:
        return ((tag, on_device(backend, matrix)) for tag, matrix in items)
    return staged(backend, items)


def joined(parts: Sequence[Any]) -> Any:
    """Tables or vectors end to end, or None for parts that are None."""
    if len(parts) == 1 or parts[0] is None:
        return parts[0]
    if any(isinstance(part, SparseRows) for part in parts):
        parts = [SparseRows.of(part.to_numpy() if is_frame(part) else part) for part in parts]
        if len({part.n_columns for part in parts}) > 1:
            raise ValueError("The batches differ in their number of columns.")
        is_apart = len(set(map(gpu_holding, parts))) > 1
        return SparseRows.joined([part.on_host() if is_apart else part for part in parts])
    if is_frame(parts[0]):
        import pandas as pd

        frame = pd.concat(parts, ignore_index=True)
        if len({tuple(part.dtypes) for part in parts}) > 1 and frame.columns.is_unique:
            for name in frame.select_dtypes(np.float64):  # It may have rounded long integers.
                columns = [part[name] for part in parts if name in part]
                if len(columns) == len(parts) and any(map(has_long_integers, columns)):
                    frame[name] = joined([column.to_numpy() for column in columns])
        # pandas keeps a column categorical only if every part has the same categories.
        names = {name for part in parts for name in part.select_dtypes("category")}
        return frame.astype(dict.fromkeys(names, "category"))
    if len({namespace_of(part) for part in parts}) > 1:
        parts = [to_host(part) for part in parts]
    with where_it_lies(parts[0]):
        dtype = common_dtype(parts)
        if dtype.kind == "O":
            parts = [to_host(part) for part in parts]
        return namespace_of(parts[0]).concatenate(
            [part.astype(dtype, copy=False) for part in parts]
        )


def with_arrays(convert: Callable[[Array], Array], value: Any) -> Any:
    """`value` with each numeric array converted, also within tuples, named tuples and lists.
    With `to_host`, it makes the arguments or the result of a function of a chunk fit to send."""
    if isinstance(value, tuple | list):
        return rebuilt(value, [with_arrays(convert, part) for part in value])
    if isinstance(value, SparseRows):
        return value.converted(convert)
    is_array = isinstance(value, np.ndarray) or gpu_holding(value) is not None
    return convert(value) if is_array and value.dtype.kind in "biuf" else value


def rebuilt(like: Any, parts: list[Any]) -> Any:
    """A tuple, named tuple or list of the same type with other parts."""
    return like._make(parts) if hasattr(like, "_make") else type(like)(parts)


def _rows_of(values: Any, chosen: slice | HostArray) -> Any:
    if values is None:
        return None
    if is_frame(values):
        return values.iloc[chosen]
    if isinstance(chosen, slice) or isinstance(values, SparseRows):
        return values[chosen]
    with where_it_lies(values):
        return values[namespace_of(values).asarray(chosen)]
