"""A table in memory, encoded a few columns at a time, so that its whole encoding never exists."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpuml.data.encoding.columns import Columns
from gpuml.data.streaming.chunks import Encoding
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.sources import ArraySource, ReadPlan, RowSource, is_mapped
from gpuml.data.validation import is_frame
from gpuml.runtime.backend import Backend

_MOST_BLOCKS, _LEAST_BLOCK_BYTES = 8, 2**22


@dataclass(frozen=True)
class _Block(Columns):
    places: Sequence[str] = ()

    def place(self, index: int) -> str:
        return self.places[index]


class ColumnBlocks:
    """`rows` has all the columns. Their values may go unchecked until the blocks are read, once.

    With `may_cut`, the table's columns must be in the order of the encoding's.
    """

    def __init__(
        self,
        backend: Backend,
        source: RowSource,
        encoding: Encoding,
        work_bytes: int,
        *,
        may_cut: bool,
    ) -> None:
        self._encoding, self._work_bytes, self._count = encoding, work_bytes, 1
        if may_cut and isinstance(source, ArraySource) and source.cells_per_row is None:
            self._table = table = source.batch.table
            if not is_mapped(table) and source.uncopied(ReadPlan(encoding)) is None:
                wanted = len(table) * encoding.row_bytes // _LEAST_BLOCK_BYTES
                self._count = min(max(wanted, 1), _MOST_BLOCKS, encoding.columns.count)
        if self._count > 1:
            encoding = encoding._replace(check=None)
        self.rows = ChunkedRows(backend, source, encoding, work_bytes)

    def __iter__(self) -> Iterator[tuple[int, ChunkedRows]]:
        """Each block's first column, and its rows."""
        if self._count == 1:
            yield 0, self.rows
            return
        table, columns = self._table, self._encoding.columns
        bounds = np.arange(self._count + 1) * columns.count // self._count
        for first, stop in pairwise(bounds.tolist()):
            source = ArraySource((table.iloc if is_frame(table) else table)[:, first:stop])
            encoding = self._encoding._replace(columns=_block_of(columns, range(first, stop)))
            yield first, ChunkedRows(self.rows.backend, source, encoding, self._work_bytes)


def _block_of(columns: Columns, own: range) -> Columns:
    return _Block(
        count=len(own),
        names=None,
        categories={own.index(at): known for at, known in columns.categories.items() if at in own},
        dates=[own.index(at) for at in columns.dates if at in own],
        dtype=columns.dtype,
        empty=[own.index(at) for at in columns.empty if at in own],
        places=[*map(columns.place, own)],
    )
