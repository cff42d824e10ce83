"""The k-means estimator. docs/gaussian.md describes its parameters."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from gpuml._warnings import warn
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.train_data import samples_at_hand, source_of
from gpuml.kernels.distance.kmeans import Centres, centre_distances, nearest_centres
from gpuml.kernels.distance.packing import Frame, Unpacked
from gpuml.models._base import params
from gpuml.models._base.progress import progress_bar
from gpuml.models.cluster.lloyd import inertia_of, run_lloyd, step_to
from gpuml.models.cluster.points import Space
from gpuml.models.cluster.scaler import SampleEstimator, Spread, Units
from gpuml.models.cluster.seeding import random_centres, representatives, spread_centres
from gpuml.models.mixture.parameter_checks import given_array, given_points
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, deliver, to_host

_STARTS = {"k-means++": spread_centres, "random": random_centres}


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, SampleEstimator):
    """k-means++ and Lloyd's iterations. It takes scikit-learn's parameters, `n_jobs` and `device`.
    X is never changed, so `copy_x` has no effect, and `algorithm` is chosen by the sizes."""

    _edited_in_place = ("cluster_centers_",)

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
        with self._fitting(X) as backend:
            n_clusters = params.whole_number(
                "n_clusters", self.n_clusters, 1, limits.MAX_COMPONENTS
            )
            max_iter = params.whole_number("max_iter", self.max_iter, 1)
            tol, n_starts = params.real_number("tol", self.tol, 0), self._start_count()
            params.choice("algorithm", self.algorithm, ("lloyd", "elkan"))
            random = np.random.default_rng(params.seed(self.random_state))
            source = self._learn_source(backend, X, None, sample_weight)
            rows, spread = self._measured(backend, source, n_copies=1)
            if len(rows) < n_clusters:
                raise ValueError(f"n_samples={len(rows)} is less than n_clusters={n_clusters}.")
            backend.require_host_memory(4 * len(rows), "labels_")
            self.column_centres_, self.column_deviations_ = spread.units
            space = Space(self._frame(), rows.largest_weight)
            with progress_bar(None, "iteration", shown=bool(self.verbose)) as advance:
                runs = (
                    run_lloyd(rows, space, spread, start, max_iter, tol, advance)
                    for start in self._starts(rows, space, spread, n_starts, random)
                )
                best = min(runs, key=lambda run: run.inertia)
            self.cluster_centers_, self.labels_ = to_host(best.last.centres), best.labels(rows)
            self.inertia_, self.n_iter_ = best.inertia, best.n_iter
        self._warn_of_shortfalls(best.converged, n_clusters - best.n_empty)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        return deliver(self.fit(X, y, sample_weight).labels_, samples_at_hand(X))

    def predict(self, X: Any) -> Array:
        """The index of the nearest centre; of equals, the first."""

        def labels(backend: Backend, rows: Array) -> tuple[Array, float]:
            frame, centres, _ = self._cached(backend, "centres", lambda: self._on(backend))
            found = nearest_centres(backend, Unpacked(rows, frame), centres)
            return found.labels, found.reach

        self._require_fitted()
        return self._map_reaching(X, labels, 0)

    def transform(self, X: Any) -> Array:
        """The distance to each centre: (rows, clusters)."""

        def distances(backend: Backend, rows: Array) -> tuple[Array, float]:
            frame, centres, scale = self._cached(backend, "centres", lambda: self._on(backend))
            found = centre_distances(backend, Unpacked(rows, frame), centres)
            return backend.contiguous(backend.xp.sqrt(found.distances).T) / scale, found.reach

        self._require_fitted()
        return self._map_reaching(X, distances, 32 * len(self.cluster_centers_))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances to the nearest centres."""
        backend = self._backend_for(X)
        with backend.activate():
            rows = self._chunked(backend, source_of(X, None, sample_weight), n_copies=1)
            space = Space(self._frame(), rows.largest_weight)
            return -inertia_of(rows, step_to(space, self.cluster_centers_))

    def check_loaded(self) -> None:
        super().check_loaded()
        n_columns, centres = self.columns_.count, self.cluster_centers_
        params.whole_number("its number of centres", len(centres), 1, limits.MAX_COMPONENTS)
        self.cluster_centers_ = given_points("cluster_centers_", centres, (len(centres), n_columns))
        for name in ("column_centres_", "column_deviations_"):
            setattr(self, name, given_array(name, getattr(self, name), (n_columns,)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _frame(self) -> Frame:
        return Units(self.column_centres_, self.column_deviations_).even_frame(self.columns_.dtype)

    def _start_count(self) -> int:
        is_named = isinstance(self.init, str)
        if is_named:
            params.choice("init", self.init, _STARTS)
        if isinstance(self.n_init, str) and self.n_init == "auto":
            count = 1 if is_named and self.init == "k-means++" else 10
        else:
            count = params.whole_number("n_init", self.n_init, 1)
        return count if is_named or callable(self.init) else 1

    def _starts(
        self, rows: ChunkedRows, space: Space, spread: Spread, count: int, random: Any
    ) -> Iterator[Array]:
        backend, shape = rows.backend, (self.n_clusters, rows.n_columns)
        if isinstance(self.init, str):
            points = representatives(rows, space, spread, self.n_clusters, random)
            yield from (_STARTS[self.init](points, self.n_clusters, random) for _ in range(count))
        elif callable(self.init):
            X = to_host(rows.matrix("the rows that init is called with"))
            for _ in range(count):
                legacy = np.random.RandomState(random.integers(2**32))
                centres = self.init(X, self.n_clusters, random_state=legacy)
                yield backend.asarray(given_points("init", centres, shape))
        else:
            yield backend.asarray(given_points("init", self.init, shape))

    def _on(self, backend: Backend) -> tuple[Frame, Centres, float]:
        frame, dtype = self._frame(), self.columns_.dtype
        placed = frame.on(backend)
        centres = Centres.of(backend, self.cluster_centers_, placed, dtype)
        return placed, centres, float(frame.scale[0])

    def _warn_of_shortfalls(self, converged: bool, n_found: int) -> None:
        if not converged:
            message = f"k-means stopped at max_iter={self.max_iter}, before it had converged."
        elif n_found < self.n_clusters:
            message = f"Only {n_found} of {self.n_clusters} clusters hold rows: X has duplicates."
        else:
            return
        warn(message, ConvergenceWarning)
