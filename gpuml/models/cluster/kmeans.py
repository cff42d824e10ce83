"""The k-means estimator."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from gpuml._docstrings import documented
from gpuml._warnings import warn
from gpuml.data.arguments import in_memory_samples, source_of
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.distance.kmeans import Centres, centre_distances, nearest_centres
from gpuml.kernels.distance.packing import AffineScaler, Unpacked
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.models._base import params
from gpuml.models._base.progress import progress_bar
from gpuml.models.cluster.base import (
    ChunkedEstimator,
    checked_array,
    checked_points,
    distance_scales,
    isotropic,
)
from gpuml.models.cluster.lloyd import (
    Clustering,
    Scaling,
    absorb_batch,
    assignment_to,
    inertia_of,
    run_lloyd,
)
from gpuml.models.cluster.points import SparsePoints
from gpuml.models.cluster.seeding import coreset, kmeans_plusplus, random_centres
from gpuml.models.preprocessing.scaler import Scaler
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, deliver, to_host

_COPIES_OF_CENTRES = 7
_INITS = {"k-means++": kmeans_plusplus, "random": random_centres}


@documented()
class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, ChunkedEstimator):
    """k-means clustering by greedy k-means++ and Lloyd's algorithm.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : {"k-means++", "random"}, array-like or callable, default="k-means++"
        How the first centres are chosen: by greedy k-means++, as rows drawn by weight, as an
        array (n_clusters, n_features), or by ``init(X, n_clusters, random_state)``.
    n_init : int or "auto", default="auto"
        The number of runs, of which the one with the least inertia is kept. "auto" means 1 for
        "k-means++" and 10 for "random" or a callable. An array is run once.
    max_iter : int, default=300
        The most iterations in a run. A fit that reaches it warns.
    tol : float, default=1e-4
        A run ends when the centres' squared shifts sum to at most this share of the columns'
        mean variance, with outliers winsorised.
    verbose : int, default=0
        Whether to show a progress bar.
    $random_state
    copy_x : bool, default=True
        Has no effect, since X is never changed.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Has no effect. Elkan's bounds are used wherever they are faster, and change no label.
    $n_jobs
    $device

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centres, as float64. They may be edited or replaced.
    labels_ : ndarray of shape (n_samples,)
        Each training row's cluster.
    inertia_ : float
        The weighted sum of the training rows' squared distances to their centres.
    n_iter_ : int
        The iterations of the run that was kept.
    cluster_weights_ : ndarray of shape (n_clusters,) or None
        The total weight of the rows that each centre is the mean of. Older model files lack it.
    column_centres_, column_deviations_ : ndarray of shape (n_features,)
        The columns' medians and standard deviations, by which rows are centred and scaled.
    $columns_

    Notes
    -----
    Unlike scikit-learn's, it has `partial_fit`, and on large tables it draws the first
    centres from a coreset. An empty cluster takes the row that is farthest from its centre.
    Sparse rows are never made dense, but the centres are.

    Examples
    --------
    >>> import gpuml
    >>> model = gpuml.KMeans(2, random_state=0).fit([[0.0], [1.0], [10.0], [11.0]])
    >>> sorted(model.cluster_centers_.ravel().tolist())
    [0.5, 10.5]
    """

    _edited_in_place = ("cluster_centers_",)
    _sparse_bytes_per_row = 384

    n_clusters: int
    init: Any
    n_init: int | str
    max_iter: int
    tol: float
    verbose: int
    random_state: Any
    algorithm: str

    cluster_centers_: HostArray
    labels_: HostArray
    inertia_: float
    n_iter_: int
    cluster_weights_: HostArray | None = None
    column_centres_: HostArray
    column_deviations_: HostArray

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the clusters.

        Parameters
        ----------
        $X_fit
        $y_ignored
        $sample_weight

        Returns
        -------
        $self
        """
        with self._fitting(X) as backend:
            n_clusters = params.whole_number(
                "n_clusters", self.n_clusters, 1, limits.MAX_COMPONENTS
            )
            max_iter = params.whole_number("max_iter", self.max_iter, 1)
            tol, n_starts = params.real_number("tol", self.tol, 0), self._start_count()
            params.choice("algorithm", self.algorithm, ("lloyd", "elkan"))
            random = np.random.default_rng(params.seed(self.random_state))
            source = self._learn_source(backend, X, None, sample_weight)
            centre_bytes = 8 * n_clusters * self.columns_.count
            if source.cells_per_row is not None:  # They may be far larger than the rows.
                backend.require_memory(_COPIES_OF_CENTRES * centre_bytes, "the centres")
            rows = self._chunked(backend, source, n_copies=1)
            scaler = Scaler.of(rows)
            if self._promoted(scaler.deviations, distance_scales(scaler).max()):
                rows = self._chunked(backend, source, n_copies=1)
            if len(rows) < n_clusters:
                raise ValueError(f"n_samples={len(rows)} is less than n_clusters={n_clusters}.")
            backend.require_host_memory(4 * len(rows), "labels_")
            self.column_centres_, self.column_deviations_ = scaler.medians, scaler.deviations
            scaling = Scaling(self._affine(), rows.largest_weight)
            with progress_bar(None, "iteration", shown=bool(self.verbose)) as advance:
                runs = (
                    run_lloyd(rows, scaling, scaler, start, max_iter, tol, advance)
                    for start in self._starts(rows, scaling, scaler, n_starts, random)
                )
                best = min(runs, key=lambda run: run.inertia)
            self._keep(best, rows)
        self._warn_of_shortfalls(best.converged, int(np.count_nonzero(best.weights)))
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Move the centres towards one more batch of rows, as mini-batch k-means does.

        The first call is `fit`, so its batch should show all the clusters. After that, each row
        goes to its nearest centre, which becomes the mean of all the rows that it has been given.
        `labels_` and `inertia_` describe the latest batch.

        Parameters
        ----------
        $X_fit
        $y_ignored
        $sample_weight

        Returns
        -------
        $self

        Examples
        --------
        >>> import gpuml
        >>> model = gpuml.KMeans(2, init=[[0], [10]]).partial_fit([[0.0], [10.0]])
        >>> model.partial_fit([[2.0]]).cluster_centers_.tolist()
        [[1.0], [10.0]]
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        seen, count = self.cluster_weights_, len(self.cluster_centers_)
        seen = np.bincount(self.labels_, minlength=count) if seen is None else seen
        if len(seen) != count:
            raise ValueError("cluster_weights_ must hold a weight for each of cluster_centers_.")
        with self._fitting_batch(X, append=True) as backend:
            rows = self._chunked(backend, source_of(X, None, sample_weight), n_copies=1)
            scaling = Scaling(self._affine(), rows.largest_weight)
            self._keep(
                absorb_batch(rows, scaling, backend.asarray(self.cluster_centers_), seen), rows
            )
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Find the clusters, and return each row's.

        Parameters
        ----------
        $X_fit
        $y_ignored
        $sample_weight

        Returns
        -------
        labels : array of shape (n_samples,)
            `labels_`, on the device of `X`.
        """
        return deliver(self.fit(X, y, sample_weight).labels_, in_memory_samples(X))

    def predict(self, X: Any) -> Array:
        """Find each row's nearest centre.

        Parameters
        ----------
        $X

        Returns
        -------
        labels : array of shape (n_samples,)
            Its index; of equally near ones, the first.
        """

        def labels(backend: Backend, rows: Array) -> tuple[Array, float]:
            if isinstance(rows, SparseRows):
                return self._sparse(backend, rows).nearest(self.cluster_centers_), 0.0
            affine, centres, _ = self._cached(backend, "centres", lambda: self._on(backend))
            found = nearest_centres(backend, Unpacked(rows, affine), centres)
            return found.labels, found.max_abs

        self._require_fitted()
        return self._map_unchecked(X, labels, 0)

    def transform(self, X: Any) -> Array:
        """Measure each row's distance to each centre.

        Parameters
        ----------
        $X

        Returns
        -------
        distances : array of shape (n_samples, n_clusters)
            Euclidean distances.
        """

        def distances(backend: Backend, rows: Array) -> tuple[Array, float]:
            if isinstance(rows, SparseRows):
                squares = self._sparse(backend, rows).squared_distances(self.cluster_centers_)
                lengths = backend.xp.sqrt(squares).T / float(self._affine().scale[0])
                return backend.contiguous(lengths, rows.dtype), 0.0
            affine, centres, scale = self._cached(backend, "centres", lambda: self._on(backend))
            found = centre_distances(backend, Unpacked(rows, affine), centres)
            return backend.contiguous(backend.xp.sqrt(found.distances).T) / scale, found.max_abs

        self._require_fitted()
        return self._map_unchecked(X, distances, 32 * len(self.cluster_centers_))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the inertia of these rows.

        Parameters
        ----------
        $X
        $y_ignored
        $sample_weight

        Returns
        -------
        score : float
            Minus the weighted sum of squared distances to the nearest centres.
        """
        backend = self._backend_for(X)
        with backend.activate():
            rows = self._chunked(backend, source_of(X, None, sample_weight), n_copies=1)
            scaling = Scaling(self._affine(), rows.largest_weight)
            return -inertia_of(rows, assignment_to(scaling, self.cluster_centers_))

    def check_loaded(self) -> None:
        super().check_loaded()
        n_columns, centres = self.columns_.count, self.cluster_centers_
        params.whole_number("len(cluster_centers_)", len(centres), 1, limits.MAX_COMPONENTS)
        self.cluster_centers_ = checked_points(
            "cluster_centers_", centres, (len(centres), n_columns)
        )
        for name in ("column_centres_", "column_deviations_"):
            setattr(self, name, checked_array(name, getattr(self, name), (n_columns,)))
        if (seen := self.cluster_weights_) is not None:
            self.cluster_weights_ = checked_array("cluster_weights_", seen, (len(seen),))
            if (seen < 0).any():
                raise ValueError("cluster_weights_ must not be negative.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _keep(self, found: Clustering, rows: ChunkedRows) -> None:
        self.cluster_centers_, self.labels_ = to_host(found.last.centres), found.labels(rows)
        self.inertia_, self.n_iter_ = found.inertia, found.n_iter
        self.cluster_weights_ = found.weights

    def _sparse(self, backend: Backend, rows: SparseRows) -> SparsePoints:
        return SparsePoints(backend, rows, None, self._affine())

    def _affine(self) -> AffineScaler:
        return isotropic(self.column_centres_, self.column_deviations_, self.columns_.dtype)

    def _start_count(self) -> int:
        is_named = isinstance(self.init, str)
        if is_named:
            params.choice("init", self.init, _INITS)
        if isinstance(self.n_init, str) and self.n_init == "auto":
            count = 1 if is_named and self.init == "k-means++" else 10
        else:
            count = params.whole_number("n_init", self.n_init, 1)
        return count if is_named or callable(self.init) else 1

    def _starts(
        self, rows: ChunkedRows, scaling: Scaling, scaler: Scaler, count: int, random: Any
    ) -> Iterator[Array]:
        backend, shape = rows.backend, (self.n_clusters, rows.n_columns)
        if isinstance(self.init, str):
            points = coreset(rows, scaling, scaler, self.n_clusters, random)
            yield from (_INITS[self.init](points, self.n_clusters, random) for _ in range(count))
        elif callable(self.init):
            X = rows.matrix("the rows that init is called with")
            X = X.to_scipy() if rows.is_sparse else to_host(X)
            for _ in range(count):
                legacy = np.random.RandomState(random.integers(2**32))
                centres = self.init(X, self.n_clusters, random_state=legacy)
                yield backend.asarray(checked_points("init", centres, shape))
        else:
            yield backend.asarray(checked_points("init", self.init, shape))

    def _on(self, backend: Backend) -> tuple[AffineScaler, Centres, float]:
        affine, dtype = self._affine(), self.columns_.dtype
        placed = affine.on(backend)
        centres = Centres.of(backend, self.cluster_centers_, placed, dtype)
        return placed, centres, float(affine.scale[0])

    def _warn_of_shortfalls(self, converged: bool, n_found: int) -> None:
        if not converged:
            message = f"k-means stopped at max_iter={self.max_iter}, before it had converged."
        elif n_found < self.n_clusters:
            message = f"Only {n_found} of {self.n_clusters} clusters hold rows: X has duplicates."
        else:
            return
        warn(message, ConvergenceWarning)
