"""Rows on the workers, as the source that estimators sum over."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import distributed
from dask.sizeof import sizeof
from distributed.protocol.pickle import dumps

from gpuml.data.streaming.chunks import Batch, with_arrays
from gpuml.data.streaming.sources import ArraySource, ChunkFunction, ReadPlan, RowSource
from gpuml.data.validation import is_frame
from gpuml.distributed.cluster import Placement, results_of, shipped, threads_by_worker
from gpuml.distributed.parts import cut_into_parts
from gpuml.runtime.backend import Backend, to_host

_SENT_WITH_EACH_TASK = 2**15  # bytes; a longer message goes to each worker once
_RESULTS_AT_ONCE = 64
_CACHE_SHARE = 0.25  # of a worker's memory limit; Dask cannot see these bytes to spill them


class Part(ArraySource):
    """One stretch of the rows. Between passes it keeps its encoded chunk on the worker's device,
    if there is room for that of all the worker's parts."""

    rows_on_worker = 0

    def __sizeof__(self) -> int:
        return sum(map(sizeof, self.batch[:3]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Part, tuple(self.batch)

    def _whole(self, backend: Backend, bytes_per_row: int) -> Batch | None:
        n_bytes = max(self.rows_on_worker, len(self.batch.table)) * bytes_per_row
        limit = distributed.get_worker().memory_manager.memory_limit
        if backend.gpu_index is None and limit and n_bytes > _CACHE_SHARE * limit:
            return None
        return self.batch if backend.can_keep(n_bytes) else None


class DaskSource(RowSource):
    """`y` may name a column of X."""

    def __init__(
        self,
        client: Any,
        placement: Placement,
        X: Any,
        y: Any,
        weights: Any,
        *,
        spread: bool = True,
    ) -> None:
        self.client, self.placement = client, placement
        column, y = (y, None) if isinstance(y, str) else (None, y)
        if column is not None and column not in getattr(X, "columns", ()):
            raise ValueError(f"y names {column!r}, which is not a column of X.")
        self.parts = cut_into_parts(
            client, partial(_part, column), X, spread=spread, y=y, sample_weight=weights
        )
        self._rows_per_worker = self.parts.bounds[-1] // len(threads_by_worker(client))

    def apply(self, backend: Backend, work: ChunkFunction, reading: ReadPlan) -> Iterator[Any]:
        results = self.submit(work, reading)
        for first in range(0, len(results), _RESULTS_AT_ONCE):
            for of_part in results_of(self.client, results[first : first + _RESULTS_AT_ONCE]):
                yield from of_part

    def submit(self, work: ChunkFunction, reading: ReadPlan) -> list[Any]:
        """For each part, a future of the list of its chunks' results."""
        order = _Order(work.on_host(), reading, self.placement, self._rows_per_worker)
        is_long = len(dumps(order)) > _SENT_WITH_EACH_TASK
        sent = shipped(self.client, order) if is_long else order
        futures: list[Any] = self.client.map(_apply, self.parts.futures, order=sent, pure=False)
        return futures


class _Order:
    """Not a tuple, which Dask would search for keys and take apart."""

    def __init__(
        self, work: ChunkFunction, reading: ReadPlan, placement: Placement, n_rows: int
    ) -> None:
        self.work, self.reading, self.placement, self.n_rows = work, reading, placement, n_rows


def _apply(part: Part, order: _Order) -> list[Any]:
    part.rows_on_worker = order.n_rows
    with order.placement.on_worker() as backend:
        results = part.apply(backend, order.work, order.reading)
        return [with_arrays(to_host, result) for result in results]


def _part(column: str | None, start: int, table: Any, y: Any, weights: Any) -> Part:
    if column is not None:
        table = table if is_frame(table) else table.to_pandas()
        table, y = table.drop(columns=column), table[column]
    return Part(table, y, weights, start)
