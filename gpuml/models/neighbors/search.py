"""The search for neighbours without targets, by their number or within a radius."""

from itertools import pairwise
from typing import Any, Self

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.streaming.chunks import in_c_order, joined
from gpuml.kernels.distance.knn import Metric
from gpuml.kernels.sparse.rows import SparseRows, spread, starts_of
from gpuml.models._base import params
from gpuml.models.neighbors.base import GLOSSARY, GRAPH_MODES, NeighborSearch
from gpuml.models.neighbors.radius import within_radius
from gpuml.models.neighbors.slabs import Nearest, finished
from gpuml.runtime.backend import Array, Backend, HostArray, to_host


@documented(GLOSSARY)
class NearestNeighbors(NeighborSearch):
    """Exact nearest neighbours: those of a direct float64 search, with ties to the lower index.

    Parameters
    ----------
    $n_neighbors
    radius : float, default=1.0
        The distance within which `radius_neighbors` looks.
    $search
    $n_jobs
    $device

    Attributes
    ----------
    $stored
    $columns_

    Notes
    -----
    Unlike scikit-learn's, it has `partial_fit`, and its answers do not depend on `algorithm`. It
    has only four metrics, and rows within a radius always come nearest first.

    Examples
    --------
    >>> import gpuml
    >>> search = gpuml.NearestNeighbors(2).fit([[0.0], [1.0], [5.0]])
    >>> search.kneighbors([[4.0]])
    (array([[1., 3.]]), array([[2, 1]]))
    """

    radius: float

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        radius: float = 1.0,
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
        """Store a copy of the rows.

        Parameters
        ----------
        $X_fit
        $y_ignored

        Returns
        -------
        $self
        """
        return self._store(X, y, append=False)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows after those already stored.

        Parameters
        ----------
        $X_fit
        $y_ignored

        Returns
        -------
        $self
        """
        return self._store(X, y, append=True)

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find all the stored rows within a distance of each query, or at exactly that distance.

        Parameters
        ----------
        $radius_queries
        return_distance : bool, default=True
            Whether to return the distances too.
        $sort_results

        Returns
        -------
        distances : ndarray of shape (n_queries,)
            For each query a float64 array, on the host. Only with `return_distance`.
        indices : ndarray of shape (n_queries,)
            For each query an int64 array. Of equally near rows, the earlier comes first.

        Examples
        --------
        >>> import gpuml
        >>> search = gpuml.NearestNeighbors(radius=3).fit([[0.0], [1.0], [5.0]])
        >>> search.radius_neighbors([[4.0]], return_distance=False)[0]
        array([2, 1])
        """
        starts, distances, rows = self._within(X, radius)

        def ragged(values: HostArray) -> HostArray:
            parts = (values[start:stop] for start, stop in pairwise(starts.tolist()))
            return np.fromiter(parts, object, len(starts) - 1)

        return (ragged(distances), ragged(rows)) if return_distance else ragged(rows)

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return the rows within a distance of each query as a sparse matrix.

        Parameters
        ----------
        $radius_queries
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the entries are ones or distances.
        $sort_results

        Returns
        -------
        graph : scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit_)
            It has an entry for each neighbour, also at distance zero. With distances, it is what
            scikit-learn's ``DBSCAN(metric="precomputed")`` takes.
        """
        params.choice("mode", mode, GRAPH_MODES)
        return self._graph(mode, *self._within(X, radius))

    def _within(self, X: Any, radius: Any) -> tuple[HostArray, HostArray, HostArray]:
        """As `within_radius`, for all the queries."""
        self._require_fitted()
        metric, n_done = self._metric(), 0
        radii = _checked_radii(self.radius if radius is None else radius, metric)
        found: list[tuple[HostArray, HostArray]] = []

        def count(backend: Backend, points: Array) -> HostArray:
            nonlocal n_done
            own = (
                radii[n_done : n_done + len(points)] if radii.ndim else np.full(len(points), radii)
            )
            if len(own) < len(points):
                raise ValueError(f"radius has {len(radii)} values, but there are more queries.")
            starts, distances, rows = self._listed(backend, points, own)
            if X is None:
                is_other = rows != spread(np.arange(len(points), dtype=np.int32) + n_done, starts)
                starts = starts - np.searchsorted(np.flatnonzero(~is_other), starts)
                distances, rows = distances[is_other], rows[is_other]
            found.append((distances, rows))
            n_done += len(points)
            return np.diff(starts)

        counts = to_host(self._map_queries(X, count, 1))
        if radii.ndim and len(radii) != n_done:
            raise ValueError(f"radius has {len(radii)} values, but there are {n_done} queries.")
        distances, rows = map(joined, zip(*found, strict=True))
        return starts_of(counts), distances, rows

    def _listed(
        self, backend: Backend, points: Array, radii: HostArray
    ) -> tuple[HostArray, HostArray, HostArray]:
        """As `within_radius`, but in one search if the index has a way."""
        metric, is_sparse = self._metric(), isinstance(self._held("rows_"), SparseRows)
        reaches = _largest_squares(radii) if metric == Metric.EUCLIDEAN else radii.copy()
        index = None if metric is None or is_sparse else self._index(backend, metric)
        if found := index and index.within(backend, in_c_order(backend, points), reaches):
            counts, distances, rows = found
            if metric == Metric.EUCLIDEAN:
                np.sqrt(distances, out=distances)
            return starts_of(counts), distances, rows

        def search(queries: Array, k: int) -> Nearest:
            nearest = self._nearest(backend, queries, k, float(reaches.max()))
            return finished(backend.xp, nearest, metric, None)

        return within_radius(backend, search, points, radii, self.n_samples_fit_)


def _largest_squares(radii: HostArray) -> HostArray:
    """Whose roots are within the radii. Several neighbouring numbers have the same root."""
    with np.errstate(over="ignore"):
        squares: HostArray = np.nextafter(radii * radii, 0)
        for _ in range(4):
            following = np.nextafter(squares, np.inf)
            squares = np.where(np.sqrt(following) <= radii, following, squares)
    return squares


def _checked_radii(radius: Any, metric: Metric | None) -> HostArray:
    radii, least = to_host(radius), -np.inf if metric == Metric.INNER_PRODUCT else 0
    if radii.dtype.kind not in "iuf" or radii.ndim > 1 or not (radii >= least).all():
        raise ValueError(
            f"radius must be a number >= {least}, or one for each query, not {radius!r}."
        )
    return radii.astype(np.float64)
