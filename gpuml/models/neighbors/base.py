"""Stored rows and the search among them."""

from collections.abc import Callable
from dataclasses import replace
from math import inf, prod
from typing import Any, Self

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.arguments import in_memory_samples, source_of
from gpuml.data.row_numbers import row_number
from gpuml.data.sparse import densified
from gpuml.data.streaming.chunks import Batch, Chunk, Encoding, in_c_order, with_arrays
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.distance.knn import Metric, search_bytes
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.models._base import params
from gpuml.models._base.numeric import NumericEstimator
from gpuml.models._base.progress import progress_bar
from gpuml.models.neighbors.precomputed import check_distances, nearest_given, refuse_short_rows
from gpuml.models.neighbors.slabs import Index, Nearest, finished, index_bytes, search_in_slabs
from gpuml.models.neighbors.storage import ReadAsNumPy, appended, appended_sparse, with_spare_room
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, gpu_holding, resolve, to_host

_METRICS = {
    **dict.fromkeys(("euclidean", "l2"), Metric.EUCLIDEAN),
    **dict.fromkeys(("manhattan", "cityblock", "l1"), Metric.MANHATTAN),
    "cosine": Metric.COSINE,
    "inner_product": Metric.INNER_PRODUCT,
    "precomputed": None,
}
GRAPH_MODES = "connectivity", "distance"
_QUERIES_PER_TICK = 4096
_FLOAT32 = np.dtype(np.float32)
_WANTS_TREE = {"auto": None, "brute": False, "kd_tree": True, "ball_tree": True}

Finish = Callable[[Backend, Array, Array], tuple[Array, ...]]
"""From the distances and rows of some queries' neighbours to the answers for those queries."""


GLOSSARY = {
    "n_neighbors": """
        n_neighbors : int, default=5
            The number of neighbours: any, up to that of the stored rows.""",
    "search": """
        algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
            Affects only speed, on the CPU. "auto" takes a k-d tree for few columns, or where a
            trial on a sample shows that it wins. "ball_tree" takes the k-d tree too. Cosine
            distances and inner products always scan, and sparse rows get an inverted index.
        leaf_size : int, default=30
            Has no effect.
        metric : str, default="minkowski"
            "minkowski", "euclidean" ("l2"), "manhattan" ("l1", "cityblock"), "cosine" or
            "inner_product". A row of zeros, or one shorter than 1e-140, is at cosine distance 1
            from every row. The distance of "inner_product" is minus the product, so the largest
            product comes first. With "precomputed", X holds each row's distances to the fitted
            rows: all of them, or in a sparse graph those that it stores.
        p : {1, 2}, default=2
            The power of the Minkowski metric.
        metric_params : None, default=None
            No metric takes any.
        verbose : int, default=0
            Whether to show a progress bar over the queries.""",
    "stored": """
        rows_ : ndarray or scipy.sparse.csr_array of shape (n_samples_fit_, n_features)
            The model's own copy of the rows, which is sparse if the first were. Dense rows that
            came from the GPU stay there, and are downloaded when this is first read.
        n_samples_fit_ : int
            Their number.
        effective_metric_ : str
            "euclidean", "manhattan", "cosine", "inner_product" or "precomputed".""",
    "queries": """
        X : array-like of shape (n_queries, n_features), DataFrame or TrainData, default=None
            The queries. None takes the stored rows, of which none is its own neighbour.
        n_neighbors : int or None, default=None
            How many to find. None takes the constructor's.""",
    "radius_queries": """
        X : array-like of shape (n_queries, n_features), DataFrame or TrainData, default=None
            The queries. None takes the stored rows, of which none is its own neighbour.
        radius : float, array-like of shape (n_queries,) or None, default=None
            The largest distance, for all queries or for each. None takes the constructor's.""",
    "sort_results": """
        sort_results : bool, default=False
            Has no effect, since each query's neighbours always come nearest first.""",
}


@documented(GLOSSARY)
class NeighborSearch(NumericEstimator):
    """What the three neighbour estimators share. The index is built at the first query, or for
    each slab of rows in every search if there is no room to keep it."""

    n_neighbors: int
    algorithm: str
    metric: str
    p: float
    metric_params: None
    verbose: int

    rows_: HostArray = ReadAsNumPy()  # type: ignore[assignment]

    @property
    def n_samples_fit_(self) -> int:
        self._require_fitted()
        return len(self._held("rows_"))

    @property
    def effective_metric_(self) -> str:
        self._require_fitted()
        return "precomputed" if (metric := self._metric()) is None else metric.name.lower()

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find each query's nearest stored rows.

        Parameters
        ----------
        $queries
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : array of shape (n_queries, n_neighbors)
            float64, nearest first. Only with `return_distance`.
        indices : array of shape (n_queries, n_neighbors)
            int64. Of equally near rows, the earlier comes first.
        """

        def finish(_: Backend, distances: Array, rows: Array) -> tuple[Array, ...]:
            indices = rows.astype(np.int64)
            return (distances, indices) if return_distance else (indices,)

        answers = self._map_neighbors(X, finish, n_neighbors=n_neighbors)
        return answers if return_distance else answers[0]

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return the neighbours as a sparse matrix.

        Parameters
        ----------
        $queries
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the entries are ones or distances.

        Returns
        -------
        graph : scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit_)
            It has an entry for each neighbour.
        """
        params.choice("mode", mode, GRAPH_MODES)
        distances, rows = map(to_host, self.kneighbors(X, n_neighbors))
        starts = np.arange(0, rows.size + 1, rows.shape[1])
        return self._graph(mode, starts, distances.ravel(), rows.ravel())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        names = state.keys() & {"rows_", "targets_"}
        return state | {name: with_arrays(to_host, state[name]) for name in names}

    def check_loaded(self) -> None:
        super().check_loaded()
        rows, width = with_arrays(to_host, self._held("rows_")), self.columns_.count
        values = rows.values[:, None] if isinstance(rows, SparseRows) else rows
        if not (
            rows.dtype in (np.float32, np.float64)
            and rows.shape[1:] == (width,)
            and 0 < len(rows) <= limits.MAX_ROWS
            and np.isfinite([values.min(initial=0), values.max(initial=0)]).all()
        ):
            raise ValueError(f"rows_ must hold one or more rows of {width} finite floats.")
        self._encoding().verify(rows)

    def _graph(self, mode: str, starts: HostArray, distances: HostArray, rows: HostArray) -> Any:
        from scipy.sparse import csr_matrix

        values = distances if mode == "distance" else np.ones(len(rows))
        return csr_matrix((values, rows, starts), shape=(len(starts) - 1, self.n_samples_fit_))

    def _dense_rows(self) -> HostArray:
        """For formats that hold no others."""
        if self._metric() is None:
            raise ValueError("its distances are precomputed")
        held = self._held("rows_")
        return densified(held) if isinstance(held, SparseRows) else self.rows_

    def _held(self, name: str) -> Array:
        """A `ReadAsNumPy` attribute where it lies, or None if it is not set."""
        return vars(self).get(name)

    def _store(self, X: Any, y: Any, *, append: bool, classes: Any = None) -> Self:
        append = append and self.__sklearn_is_fitted__()
        with self._fitting_batch(X, append=append) as backend:
            self._check_params()
            if append and self._metric() is None:
                raise ValueError("Precomputed distances cannot be added to. Fit on all of them.")
            table, earlier = in_memory_samples(X), self._held("rows_")
            home = _home(backend, earlier, table)
            source = source_of(X, y) if append else self._learn_source(home, X, y, None)
            encoding = self._unrounded(table) if append else self._encoding()
            if isinstance(earlier, SparseRows):
                encoding = encoding._replace(cells_per_row=max(earlier.cells_per_row, 1))
            is_dense = append and not isinstance(earlier, SparseRows)
            new = ChunkedRows(home, source, encoding, 0, sparse_work_bytes=None if is_dense else 0)
            if new.has_weights:
                raise ValueError(
                    f"{type(self).__name__} takes no row weights, but the data has some."
                )
            self._store_targets(home, new.responses()[0], len(new), classes)
            chunks, shape = new.map(_matrix), (len(new), new.n_columns)
            if new.is_sparse:
                self.rows_ = appended_sparse(home, earlier, chunks)  # type: ignore[assignment]
            else:
                self.rows_ = appended(home, earlier, chunks, shape, new.dtype)
            if self._metric() is None:
                check_distances(self._held("rows_"), len(new))
        return self

    def _store_targets(self, backend: Backend, y: Any, n_rows: int, classes: Any) -> None:
        """Keep the targets of the new rows, after any earlier ones."""

    def _check_params(self) -> None:
        params.whole_number("n_neighbors", self.n_neighbors, 1)
        params.choice("algorithm", self.algorithm, _WANTS_TREE)
        self._metric()

    def _metric(self) -> Metric | None:
        """None if the distances are precomputed."""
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

    def _encode_or_keep_sparse(self, X: Any) -> Array:
        if not isinstance(X, SparseRows):
            return self._encode(X)
        encoding = self._unrounded(X)._replace(cells_per_row=X.cells_per_row)
        return encoding.matrix_of(Batch(X, start=row_number(0)), checked=True)

    def _map_neighbors(
        self, X: Any, finish: Finish, bytes_per_query: int = 0, n_neighbors: int | None = None
    ) -> tuple[Array, ...]:
        """Search in chunks of queries, and join what `finish` makes of each where X was."""
        self._require_fitted()
        metric, is_own = self._metric(), X is None
        asked = self.n_neighbors if n_neighbors is None else n_neighbors
        k, n_done = neighbor_count(asked, self.n_samples_fit_, is_own) + is_own, 0

        def answer(backend: Backend, points: Array) -> tuple[Array, ...]:
            nonlocal n_done
            found = self._nearest(backend, points, k)
            found = finished(backend.xp, found, metric, n_done if is_own else None)
            if metric is None:
                refuse_short_rows(found, n_done)
            n_done += len(points)
            return finish(backend, *found)

        answers = self._map_queries(X, answer, k, bytes_per_query)
        return tuple(map(to_host, answers) if is_own else answers)

    def _map_queries(
        self, X: Any, answer: Callable[[Backend, Array], Any], k: int, bytes_per_query: int = 0
    ) -> Any:
        """As `_map_rows`, of X or else of the stored rows, with room to find k neighbours."""
        rows = self._held("rows_")
        queries, least = rows if X is None else X, 0
        if self.verbose:
            least = self._backend_for(X).memory_budget() // _QUERIES_PER_TICK
        room, sparse_room = max(search_bytes(rows.shape[1], k) + bytes_per_query, least), None
        if isinstance(rows, SparseRows) or self._metric() is None:
            cells = int(getattr(rows, "cells_per_row", k))
            sparse_room = max(search_bytes(cells, k) + bytes_per_query, least)
        if not self.verbose:
            return self._map_rows(queries, answer, room, sparse_bytes_per_row=sparse_room)

        def counted(backend: Backend, points: Array) -> Any:
            found = answer(backend, points)
            advance(len(points))
            return found

        table = in_memory_samples(queries)
        total = len(table) if hasattr(table, "__len__") else None
        with progress_bar(total, "query", shown=True) as advance:
            return self._map_rows(queries, counted, room, sparse_bytes_per_row=sparse_room)

    def _cells_read_per_row(self) -> int:
        rows = self._held("rows_")
        return int(rows.nnz if isinstance(rows, SparseRows) else rows.size)

    def _nearest(self, backend: Backend, queries: Array, k: int, reach: float = inf) -> Nearest:
        """As `find_neighbors`."""
        metric, points = self._metric(), in_c_order(backend, queries)
        if metric is None:
            check_distances(points, self.n_samples_fit_)
            return nearest_given(backend, points, k)
        if isinstance(rows := self._held("rows_"), SparseRows):
            points = SparseRows.of(points)
        if (index := self._index(backend, metric)) is None:
            return search_in_slabs(backend, rows, metric, _WANTS_TREE[self.algorithm], points, k)
        return index.nearest(backend, points, k, reach)

    def _index(self, backend: Backend, metric: Metric) -> Index | None:
        """None if there is no room to keep one."""
        tree = _WANTS_TREE[params.choice("algorithm", self.algorithm, _WANTS_TREE)]
        kept: list[Index] = self._cached(backend, (metric, tree), list)
        if not kept and backend.can_keep(len(rows := self._held("rows_")) * index_bytes(rows)):
            kept[:] = [Index(backend, rows, metric, tree)]
        return kept[0] if kept else None


def _home(backend: Backend, earlier: Array | None, table: Any) -> Backend:
    """Where rows are stored: on the backend's device if they came from there and it has room, and
    otherwise on the host, from which they reach the device when they are searched."""
    parts = [table] if earlier is None else [earlier, table]
    if isinstance(parts[0], SparseRows):
        return resolve("cpu")
    holder, shapes = gpu_holding(parts[0]), [getattr(part, "shape", None) for part in parts]
    if holder is None or holder != backend.gpu_index or None in shapes:
        return resolve("cpu")
    most_bytes = 8 * with_spare_room(sum(prod(shape or ()) for shape in shapes))
    return backend if backend.can_keep(most_bytes) else resolve("cpu")


def _matrix(backend: Backend, chunk: Chunk) -> Array:
    return chunk.matrix


def neighbor_count(asked: Any, n_rows: int, is_own: bool) -> int:
    k = params.whole_number("n_neighbors", asked, 1)
    if k + is_own > n_rows:
        raise ValueError(
            f"n_neighbors is {k}, but n_samples_fit = {n_rows}"
            + (", and no row is its own neighbour." if is_own else ".")
        )
    return k
