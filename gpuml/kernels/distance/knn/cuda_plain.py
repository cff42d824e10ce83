"""The filter in float32, for what tensor cores cannot do or would not gain on."""

from pathlib import Path
from typing import Any, NamedTuple

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.distance.knn.bounds import BoundedPanels, ErrorBound, Metric
from gpuml.kernels.distance.packing.cuda import PANEL
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("plain_filter.cu")
VARIANTS = [
    {"IS_MANHATTAN": is_manhattan, "QUERY_RUN": run}
    for is_manhattan in (False, True)
    for run in (1, 8)
]
_SIDE = 16  # A block has this many threads along the queries, and as many along the rows.


class PlainFilter(NamedTuple):
    bound: ErrorBound
    rows: BoundedPanels
    speed: int = 1

    @classmethod
    def of(cls, backend: Backend, rows: Array, bound: ErrorBound, order: Array) -> "PlainFilter":
        return cls(bound, bound.pack(backend, rows, order))

    @property
    def distance_scale(self) -> float:
        return self.bound.distance_scale

    def pack(self, backend: Backend, queries: Array) -> BoundedPanels:
        panels = self.bound.pack(backend, queries)
        is_manhattan = self.bound.metric == Metric.MANHATTAN
        return panels if is_manhattan else panels._replace(values=panels.values * -2)

    def list_candidates(
        self, backend: Backend, queries: BoundedPanels, start: int, stop: int, lists: dict[str, Any]
    ) -> None:
        n_queries, is_manhattan = lists["n_queries"], self.bound.metric == Metric.MANHATTAN
        run = 1 if n_queries <= 2 * _SIDE else 8
        n_tiles = blocks_for(n_queries, _SIDE * run)
        Kernel(SOURCE, "filter_rows", IS_MANHATTAN=is_manhattan, QUERY_RUN=run).launch(
            backend,
            n_tiles * blocks_for(stop - start, PANEL),
            _SIDE**2,
            values=self.rows.values,
            offsets=self.rows.offsets,
            query_values=queries.values,
            n_columns=self.rows.values.shape[1],
            n_tiles=n_tiles,
            start=start,
            stop=stop,
            lists=lists,
        )
