"""Rows that come one batch after another, and the check that every pass brings the same."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gpuml.data.encoding.numerals import joined_as_text
from gpuml.data.streaming.chunks import Batch, joined
from gpuml.data.streaming.sources import LocalSource, batch_of
from gpuml.data.validation import is_frame
from gpuml.runtime.backend import Array, Backend

# The rows that passes are compared at: few, in every stretch, and the same however they are cut.
_LANDMARKS = np.unique((1.25 ** np.arange(100)).astype(np.int64)) - 1
_MOST_CELLS_COMPARED = 64  # of each


class BatchSource(LocalSource):
    """Batches that come one after another, as (table, y, weights), whenever `read` is called."""

    is_steady = False

    def __init__(self, read: Callable[[], Iterator[tuple[Any, Any, Any]]]) -> None:
        super().__init__()
        self._read = read
        self._n_rows: int | None = None
        self._landmarks: dict[int, str] = {}

    def __len__(self) -> int:
        if self._n_rows is None:
            return sum(len(batch.table) for batch in self.batches())
        return self._n_rows

    def batches(self) -> Iterator[Batch]:
        n_rows, given = 0, None
        for table, y, weights in self._read():
            # Copies, since the next batch may be read into the same buffers while this one waits.
            batch = batch_of(table, y, weights, n_rows)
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
            for row, spelled in _landmarks_in(batch).items():
                self._refuse_change(self._landmarks.setdefault(row, spelled) != spelled)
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


def _landmarks_in(batch: Batch) -> dict[int, str]:
    """Their cells and responses, spelled out so that NaN equals itself."""
    first, last = np.searchsorted(_LANDMARKS, [batch.start, batch.start + len(batch.table)])
    if first == last:
        return {}
    rows = _LANDMARKS[first:last]
    table, y = batch.rows(rows - batch.start)[:2]
    step = -(-table.shape[1] // _MOST_CELLS_COMPARED)
    cells = (table.iloc[:, ::step].to_numpy() if is_frame(table) else table[:, ::step]).tolist()
    responses = [None] * len(rows) if y is None else y.tolist()
    return dict(zip(rows.tolist(), map(repr, zip(cells, responses, strict=True)), strict=True))
