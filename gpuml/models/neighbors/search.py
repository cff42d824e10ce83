"""Stored rows and the search among them. docs/neighbors.md describes the parameters."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from gpuml.data.row_numbers import row_number
from gpuml.data.streaming.chunks import Batch, Encoding
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.train_data import samples_at_hand, source_of
from gpuml.kernels.distance.knn import Metric, build_index, find_neighbors, search_bytes
from gpuml.models._base import params
from gpuml.models._base.numeric import NumericEstimator, refuse_huge
from gpuml.models._base.progress import progress_bar
from gpuml.models.neighbors.slabs import Nearest, finished, index_bytes, search_in_slabs
from gpuml.models.neighbors.storing import checked_copy, stored
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, resolve, to_host

_METRICS = {
    **dict.fromkeys(("euclidean", "l2"), Metric.EUCLIDEAN),
    **dict.fromkeys(("manhattan", "cityblock", "l1"), Metric.MANHATTAN),
    "cosine": Metric.COSINE,
}
_QUERIES_PER_TICK = 4096
_FLOAT32 = np.dtype(np.float32)
_WANTS_TREE = {"auto": None, "brute": False, "kd_tree": True, "ball_tree": True}

Finish = Callable[[Backend, Array, Array], tuple[Array, ...]]
"""From the distances and rows of some queries' neighbours to the answers for those queries."""


class NeighborSearch(NumericEstimator):
    """What the three neighbour estimators share. The index is built at the first query, or for
    each slab of rows in every search if there is no room to keep it."""

    n_neighbors: int
    algorithm: str
    metric: str
    p: float
    metric_params: None
    verbose: int

    rows_: HostArray

    @property
    def n_samples_fit_(self) -> int:
        return len(self.rows_)

    @property
    def effective_metric_(self) -> str:
        self._require_fitted()
        return self._metric().name.lower()

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The float64 distances and int64 indices of each query's neighbours, nearest first.
        Without X the stored rows are the queries, and none is its own neighbour."""

        def finish(_: Backend, distances: Array, rows: Array) -> tuple[Array, ...]:
            indices = rows.astype(np.int64)
            return (distances, indices) if return_distance else (indices,)

        answers = self._map_neighbors(X, finish, n_neighbors=n_neighbors)
        return answers if return_distance else answers[0]

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """A SciPy CSR matrix (queries, stored rows) with ones or distances at the neighbours."""
        from scipy.sparse import csr_matrix

        params.choice("mode", mode, ("connectivity", "distance"))
        distances, rows = map(to_host, self.kneighbors(X, n_neighbors))
        values = distances.ravel() if mode == "distance" else np.ones(rows.size)
        starts = np.arange(0, rows.size + 1, rows.shape[1])
        return csr_matrix((values, rows.ravel(), starts), shape=(len(rows), len(self.rows_)))

    def check_loaded(self) -> None:
        super().check_loaded()
        rows = self.rows_
        if not (
            rows.dtype in (np.float32, np.float64)
            and rows.shape[1:] == (self.columns_.count,)
            and 0 < len(rows) <= limits.MAX_ROWS
            and np.isfinite([rows.min(), rows.max()]).all()
        ):
            raise ValueError("its rows do not fit its columns")
        refuse_huge(rows, self.columns_.place)

    def _store(self, X: Any, y: Any, *, append: bool, classes: Any = None) -> Self:
        append = append and self.__sklearn_is_fitted__()
        with self._fitting_batch(X, append=append) as backend:
            self._check_params()
            host = resolve("cpu")  # Rows reach the device when they are searched.
            source = source_of(X, y) if append else self._learn_source(host, X, y, None)
            encoding = self._unrounded(samples_at_hand(X)) if append else self._encoding()
            is_plain = not append and self.columns_.is_encoded(X) and host.can_keep(X.nbytes)
            new = ChunkedRows(
                host, source, encoding._replace(check=None) if is_plain else encoding, 0
            )
            if new.has_weights:
                raise ValueError(
                    f"{type(self).__name__} takes no row weights, but the data has some."
                )
            self._store_targets(backend, new.responses()[0], len(new), append, classes)
            if is_plain:
                self.rows_ = checked_copy(X, encoding, backend.n_threads)
            else:
                self.rows_ = stored(self.rows_ if append else np.empty((0, 0), np.float32), new)
        return self

    def _store_targets(
        self, backend: Backend, y: Any, n_rows: int, append: bool, classes: Any
    ) -> None:
        """Keep the targets of the new rows."""

    def _check_params(self) -> None:
        params.whole_number("n_neighbors", self.n_neighbors, 1)
        params.choice("algorithm", self.algorithm, _WANTS_TREE)
        self._metric()

    def _metric(self) -> Metric:
        if self.metric_params:
            raise ValueError(f"metric_params must be None, not {self.metric_params!r}.")
        if params.choice("metric", self.metric, ("minkowski", *_METRICS)) != "minkowski":
            return _METRICS[self.metric]
        if params.real_number("p", self.p, 0) not in (1, 2):
            raise ValueError(f"p must be 1 (Manhattan) or 2 (Euclidean), not {self.p!r}.")
        return Metric.MANHATTAN if self.p == 1 else Metric.EUCLIDEAN

    def _unrounded(self, table: Any) -> Encoding:
        """As `_encoding`, but float64 stays float64 even if the stored rows are float32."""
        encoding = self._encoding()
        dtype = getattr(table, "dtype", None)
        is_narrow = dtype is _FLOAT32 or str(dtype).endswith("float32")  # The first is quicker.
        if is_narrow or encoding.columns.dtype == "float64":
            return encoding
        return encoding._replace(columns=replace(encoding.columns, dtype="float64"))

    def _encode(self, X: Any) -> Array:
        if self.columns_.is_encoded(X):
            return super()._encode(X)
        return self._unrounded(X).matrix_of(Batch(X, start=row_number(0)), checked=True)

    def _map_neighbors(
        self, X: Any, finish: Finish, bytes_per_query: int = 0, n_neighbors: int | None = None
    ) -> tuple[Array, ...]:
        """Search in chunks of queries, and join what `finish` makes of each where X was."""
        self._require_fitted()
        metric, is_own = self._metric(), X is None
        asked = self.n_neighbors if n_neighbors is None else n_neighbors
        k, n_done = neighbor_count(asked, len(self.rows_), is_own) + is_own, 0
        queries = self.rows_ if is_own else X
        room = search_bytes(self.columns_.count, k) + bytes_per_query

        def answer(backend: Backend, points: Array, advance: Any = None) -> tuple[Array, ...]:
            nonlocal n_done
            found = self._nearest(backend, points, k)
            found = finished(backend.xp, found, metric, n_done if is_own else None)
            n_done += len(points)
            if advance:
                advance(len(points))
            return finish(backend, *found)

        if not self.verbose:
            return tuple(self._map_rows(queries, answer, room))
        room = max(room, self._backend_for(X).memory_budget() // _QUERIES_PER_TICK)
        table = samples_at_hand(queries)
        total = len(table) if hasattr(table, "__len__") else None
        with progress_bar(total, "query", shown=True) as advance:
            return tuple(self._map_rows(queries, partial(answer, advance=advance), room))

    def _cells_read_per_row(self) -> int:
        return self.rows_.size

    def _nearest(self, backend: Backend, queries: Array, k: int) -> Nearest:
        metric, points = self._metric(), backend.contiguous(queries, np.float64)
        tree = _WANTS_TREE[params.choice("algorithm", self.algorithm, _WANTS_TREE)]
        kept: list[Any] = self._cached(backend, (metric, tree), list)
        if not kept:
            if not backend.can_keep(len(self.rows_) * index_bytes(self.rows_)):
                return search_in_slabs(backend, self.rows_, metric, tree, points, k)
            kept[:] = [build_index(backend, backend.contiguous(self.rows_), metric, tree)]
        return Nearest(*find_neighbors(backend, kept[0], points, k))


def neighbor_count(asked: Any, n_rows: int, is_own: bool) -> int:
    k = params.whole_number("n_neighbors", asked, 1)
    if k + is_own > n_rows:
        raise ValueError(
            f"n_neighbors is {k}, but n_samples_fit = {n_rows}"
            + (", and no row is its own neighbour." if is_own else ".")
        )
    return k


class NearestNeighbors(NeighborSearch):
    """Exact nearest neighbours: those of a direct float64 search, with ties to the lower index.

    It takes scikit-learn's parameters but `radius`, and `verbose` and `device`. The metric is
    Euclidean, Manhattan or cosine. `algorithm` affects only speed, and `leaf_size` nothing.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        return self._store(X, y, append=False)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows after those already stored."""
        return self._store(X, y, append=True)
