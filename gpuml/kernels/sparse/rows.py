"""The one form in which sparse rows reach algorithms and kernels, on either device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuml._persistence import Persistent
from gpuml.runtime.backend import Array, Backend, HostArray, namespace_of, to_host, where_it_lies


@dataclass(frozen=True, eq=False)
class SparseRows(Persistent):
    """CSR in canonical form: the columns of a row rise strictly. A stored value may be zero.

    The arrays are contiguous and all on one device. They may be the caller's, so are only read.
    """

    starts: Array
    """int64 (rows + 1,), from 0 to the number of cells."""
    columns: Array
    """int32 (cells,)"""
    values: Array
    """(cells,)"""
    n_columns: int

    ndim = 2

    @classmethod
    def of(cls, matrix: Any) -> "SparseRows":
        """The cells of a dense matrix that are not zero. Sparse rows pass through."""
        if isinstance(matrix, SparseRows):
            return matrix
        with where_it_lies(matrix):
            is_stored = matrix != 0
            columns = namespace_of(matrix).nonzero(is_stored)[1].astype(np.int32)
            starts = starts_of(is_stored.sum(axis=1))
            return cls(starts, columns, matrix[is_stored], matrix.shape[1])

    @classmethod
    def joined(cls, parts: Sequence["SparseRows"]) -> "SparseRows":
        """The rows of parts on one device, end to end."""
        with where_it_lies(parts[0]):
            arrays = zip(*((p.lengths(), p.columns, p.values) for p in parts), strict=True)
            lengths, columns, values = map(namespace_of(parts[0]).concatenate, arrays)
            return cls(starts_of(lengths), columns, values, parts[0].n_columns)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_columns

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def nnz(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        return int(self.starts.nbytes + self.columns.nbytes + self.values.nbytes)

    @property
    def cells_per_row(self) -> float:
        return self.nnz / max(len(self), 1)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __dlpack_device__(self) -> Any:
        """So that `gpu_holding`, `where_it_lies` and `namespace_of` take it."""
        return self.starts.__dlpack_device__()

    def __getitem__(self, chosen: Any) -> "SparseRows":
        """The rows at a slice, at indices that are not negative, or under a mask. Consecutive rows
        share their cells with these."""
        xp = namespace_of(self)
        with where_it_lies(self):
            if isinstance(chosen, slice):
                span = range(len(self))[chosen]
                if span.step == 1:
                    return self if len(span) == len(self) else self._between(span)
                chosen = xp.arange(span.start, span.stop, span.step)
            chosen = xp.asarray(chosen, None if hasattr(chosen, "dtype") else np.int64)
            if chosen.ndim != 1:
                raise TypeError("Sparse rows are picked by a slice or by one array.")
            chosen = xp.flatnonzero(chosen) if chosen.dtype == bool else chosen
            firsts = self.starts[chosen]
            starts = starts_of(self.starts[chosen + 1] - firsts)
            cells = xp.arange(int(starts[-1])) + spread(firsts - starts[:-1], starts)
            return SparseRows(starts, self.columns[cells], self.values[cells], self.n_columns)

    def lengths(self) -> Array:
        return self.starts[1:] - self.starts[:-1]

    def row_of_cells(self) -> Array:
        return spread(namespace_of(self).arange(len(self), dtype=np.int32), self.starts)

    def with_values(self, values: Array) -> "SparseRows":
        return SparseRows(self.starts, self.columns, values, self.n_columns)

    def astype(self, dtype: Any) -> "SparseRows":
        """It copies only if the dtype differs."""
        with where_it_lies(self), np.errstate(over="ignore"):
            return self if self.dtype == dtype else self.with_values(self.values.astype(dtype))

    def copy(self) -> "SparseRows":
        with where_it_lies(self):
            return self.converted(lambda array: array.copy())

    def on(self, backend: Backend) -> "SparseRows":
        """On that device, without a copy if it is there already."""
        return self.converted(backend.asarray)

    def on_host(self) -> "SparseRows":
        return self.converted(to_host)

    def converted(self, convert: Callable[[Array], Array]) -> "SparseRows":
        starts, columns, values = map(convert, (self.starts, self.columns, self.values))
        is_same = starts is self.starts and values is self.values
        return self if is_same else SparseRows(starts, columns, values, self.n_columns)

    def dense(self) -> Array:
        """C-ordered, on the same device."""
        if namespace_of(self) is np:
            return self.to_scipy().toarray()
        with where_it_lies(self):
            matrix = namespace_of(self).zeros(self.shape, self.dtype)
            matrix[self.row_of_cells(), self.columns] = self.values
        return matrix

    def only_columns(self, chosen: Array) -> "SparseRows":
        """The columns at these sorted indices, numbered anew."""
        xp = namespace_of(self)
        places = xp.full(self.n_columns, -1, np.int32)
        places[xp.asarray(chosen)] = xp.arange(len(chosen))
        columns = places[self.columns]
        kept = xp.flatnonzero(columns >= 0)
        starts = xp.searchsorted(kept, self.starts).astype(np.int64, copy=False)
        return SparseRows(starts, columns[kept], self.values[kept], len(chosen))

    def storing(self, chosen: Array) -> "SparseRows":
        """The same values, with a cell in every row for each of these sorted columns."""
        xp, width = namespace_of(self), self.n_columns
        is_chosen, chosen = xp.zeros(width, bool), xp.asarray(chosen)
        is_chosen[chosen] = True
        if len(chosen) == 0 or int(is_chosen[self.columns].sum()) == len(self) * len(chosen):
            return self
        firsts = xp.arange(len(self) + 1) * width
        own = spread(firsts[:-1], self.starts) + self.columns
        keys = xp.unique(xp.concatenate([own, (firsts[:-1, None] + chosen).ravel()]))
        values = xp.zeros(len(keys), self.dtype)
        values[xp.searchsorted(keys, own)] = self.values
        return SparseRows(
            xp.searchsorted(keys, firsts), (keys % width).astype(np.int32), values, width
        )

    def minus(self, origin: HostArray) -> "SparseRows":
        """Each row less `origin`, which is zero in most columns."""
        if not origin.any():
            return self
        rows = self.storing(np.flatnonzero(origin))
        return rows.with_values(
            rows.values - namespace_of(self).asarray(origin, np.float64)[rows.columns]
        )

    def to_scipy(self) -> Any:
        """A `csr_array`, which shares the cells if they are on the host."""
        from scipy.sparse import csr_array

        host = self.on_host()
        starts = host.starts.astype(np.int32) if self.nnz < 2**31 else host.starts
        return csr_array((host.values, host.columns, starts), shape=self.shape)

    def to_library(self) -> Any:
        """SciPy's CSR on the host, or CuPy's on a GPU."""
        if namespace_of(self) is np:
            return self.to_scipy()
        from cupyx.scipy.sparse import csr_matrix

        with where_it_lies(self):
            return csr_matrix((self.values, self.columns, self.starts), shape=self.shape)

    @cached_property
    def T(self) -> "SparseRows":
        """The transpose, which takes as much memory again and is kept."""
        xp = namespace_of(self)
        if xp is np:
            turned = self.to_scipy().tocsc()
            rows = turned.indices.astype(np.int32, copy=False)
            return SparseRows(turned.indptr.astype(np.int64), rows, turned.data, len(self))
        with where_it_lies(self):
            order = xp.argsort(self.columns, kind="stable")
            every = xp.arange(self.n_columns + 1, dtype=np.int32)
            starts = xp.searchsorted(self.columns[order], every)
            return SparseRows(starts, self.row_of_cells()[order], self.values[order], len(self))

    def is_canonical(self) -> bool:
        """For arrays on the host that are not yet known to be."""
        rises = np.empty(self.nnz + 1, bool)
        np.greater(self.columns[1:], self.columns[:-1], out=rises[1:-1])
        rises[self.starts] = True
        return bool(rises.all())

    def check(self) -> None:
        """Raise unless arrays that were read from a file are safe to give to kernels."""
        starts, columns, values = arrays = self.starts, self.columns, self.values
        if not (
            all(isinstance(a, np.ndarray) and a.ndim == 1 and a.flags.c_contiguous for a in arrays)
            and (starts.dtype, columns.dtype, type(self.n_columns)) == (np.int64, np.int32, int)
            and values.dtype in (np.float32, np.float64)
            and len(starts) > 0
            and starts[0] == 0
            and starts[-1] == len(columns) == len(values)
            and (starts[1:] >= starts[:-1]).all()
            and 0 <= columns.min(initial=0) <= columns.max(initial=0) < self.n_columns
            and self.is_canonical()
        ):
            raise ValueError("its sparse rows are not in canonical CSR form")

    def _between(self, span: range) -> "SparseRows":
        starts = self.starts[span.start : span.start + len(span) + 1]
        cells = slice(int(starts[0]), int(starts[-1]))
        return SparseRows(
            starts - cells.start, self.columns[cells], self.values[cells], self.n_columns
        )


def starts_of(lengths: Array) -> Array:
    """Where runs of these lengths start, and the last ends."""
    starts = namespace_of(lengths).zeros(len(lengths) + 1, np.int64)
    if len(lengths):
        starts[1:] = lengths.cumsum(dtype=np.int64)
    return starts


def spread(per_run: Array, starts: Array) -> Array:
    """Each entry repeated for the length of its run."""
    xp = namespace_of(starts)
    if xp is np:
        return np.repeat(per_run, np.diff(starts))
    return per_run[xp.searchsorted(starts[1:], xp.arange(int(starts[-1])), side="right")]
