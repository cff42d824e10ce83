"""Classes and numbers predicted from the nearest rows."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from gpuml.data.encoding.labels import decode_labels, encode_batch
from gpuml.data.validation import as_array, as_target_columns
from gpuml.models._base import params
from gpuml.models._base.supervised import Classifier, Regressor
from gpuml.models.neighbors.search import NeighborSearch
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_FEW_VOTES = 2048


class _Predictor(NeighborSearch):
    weights: Any

    targets_: HostArray
    """For each stored row, its index among the classes, or its numbers."""

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
        metric_params: None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        return self._store(X, y, append=False)

    def _check_params(self) -> None:
        super()._check_params()
        self._check_weights()

    def _check_weights(self) -> None:
        if not (callable(self.weights) or self.weights is None):
            params.choice("weights", self.weights, ("uniform", "distance"))

    def _combine(
        self, X: Any, combine: Callable[[Backend, Array, Array], Array], bytes_per_query: int
    ) -> Array:
        """`combine` over the targets and the weights of each query's neighbours."""

        def finish(backend: Backend, distances: Array, rows: Array) -> tuple[Array]:
            targets = self._cached(backend, "targets", lambda: backend.asarray(self.targets_))
            return (combine(backend, targets[rows], self._weights_at(backend, distances)),)

        self._check_weights()
        return self._map_neighbors(X, finish, bytes_per_query)[0]

    def _weights_at(self, backend: Backend, distances: Array) -> Array:
        xp = backend.xp
        if callable(self.weights):
            weights = np.asarray(self.weights(to_host(distances)), np.float64)
            is_usable = weights.shape == distances.shape and np.isfinite(weights).all()
            if not (is_usable and (weights >= 0).all() and weights.any(axis=1).all()):
                raise ValueError(
                    "weights must return a finite weight >= 0 for each distance, and not only "
                    "zeros for any query."
                )
            return backend.asarray(weights)
        if self.weights != "distance":
            return xp.ones_like(distances)
        # Relative to the nearest: nothing overflows, and exact matches take all the weight.
        is_match = distances == 0
        return xp.where(is_match, 1.0, distances[:, :1] / xp.where(is_match, 1.0, distances))


class KNeighborsClassifier(Classifier, _Predictor):
    """A vote among the exact nearest neighbours. It takes the parameters of `NearestNeighbors`, and

    weights : "uniform", "distance" or a function from distances to weights
    """

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Add rows after those already stored. They may bring new classes."""
        return self._store(X, y, append=True, classes=classes)

    def predict(self, X: Any) -> Array:
        """The class with the largest vote; of equals, the first in `classes_`."""

        def labels(backend: Backend, codes: Array, weights: Array) -> Array:
            winners = self._votes(backend, codes, weights).argmax(axis=1)
            return decode_labels(backend, self.classes_, winners)

        self._require_fitted()
        return self._combine(X, labels, 8 * len(self.classes_))

    def predict_proba(self, X: Any) -> Array:
        """The share of the vote for each class in `classes_`: (rows, classes)."""

        def shares(backend: Backend, codes: Array, weights: Array) -> Array:
            return self._votes(backend, codes, weights) / weights.sum(axis=1, keepdims=True)

        self._require_fitted()
        return self._combine(X, shares, 16 * len(self.classes_))

    def check_loaded(self) -> None:
        super().check_loaded()
        codes = self.targets_
        is_shaped = codes.dtype == np.int32 and codes.shape == (len(self.rows_),)
        if not (is_shaped and self.classes_.ndim == 1):
            raise ValueError("its labels do not fit its rows")
        if codes.min() < 0 or codes.max() >= len(self.classes_):
            raise ValueError("its labels do not fit its classes")

    def _votes(self, backend: Backend, codes: Array, weights: Array) -> Array:
        """All at once for a few queries, or else by neighbour or by class, whichever are fewer.
        Each way adds the nearest first, and no two additions meet in one cell."""
        xp, (n_queries, k), n_classes = backend.xp, codes.shape, len(self.classes_)
        if codes.size * n_classes <= _FEW_VOTES:
            is_for = codes[:, :, None] == xp.arange(n_classes, dtype=np.int32)
            return (weights[:, :, None] * is_for).cumsum(axis=1)[:, -1]
        if n_classes < k:
            own = ((weights * (codes == c)).cumsum(axis=1) for c in range(n_classes))
            return xp.stack([sums[:, -1].copy() for sums in own], 1)
        votes, queries = xp.zeros((n_queries, n_classes)), xp.arange(n_queries)
        for place in range(k):
            votes[queries, codes[:, place]] += weights[:, place]
        return votes

    def _store_targets(
        self, backend: Backend, y: Any, n_rows: int, append: bool, classes: Any
    ) -> None:
        classes, codes = encode_batch(
            backend, y, n_rows, self.classes_ if append else None, classes
        )
        codes = to_host(codes)
        if append:
            earlier = np.searchsorted(classes, self.classes_).astype(np.int32)[self.targets_]
            codes = np.concatenate([earlier, codes])
        self.classes_, self.targets_ = classes, codes


class KNeighborsRegressor(Regressor, _Predictor):
    """The mean over the exact nearest neighbours, of one target or of several columns of them.
    It takes the parameters of `KNeighborsClassifier`."""

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows after those already stored."""
        return self._store(X, y, append=True)

    def predict(self, X: Any) -> Array:
        """The weighted mean of the neighbours' targets, as float64."""

        def mean(_: Backend, targets: Array, weights: Array) -> Array:
            weights = weights if targets.ndim == 2 else weights[:, :, None]
            return (targets * weights).sum(axis=1) / weights.sum(axis=1)

        self._require_fitted()
        k = params.whole_number("n_neighbors", self.n_neighbors, 1)
        return self._combine(X, mean, 16 * k * self.targets_[0].size)

    def check_loaded(self) -> None:
        super().check_loaded()
        targets = self.targets_
        is_shaped = targets.ndim in (1, 2) and len(targets) == len(self.rows_)
        if not (is_shaped and targets.dtype == np.float64 and np.isfinite(targets).all()):
            raise ValueError("its targets do not fit its rows")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _store_targets(
        self, backend: Backend, y: Any, n_rows: int, append: bool, classes: Any
    ) -> None:
        y = y if y is None else as_array(y, "y")
        targets = to_host(as_target_columns(backend, y, n_rows)).copy()
        targets = targets if y.ndim == 2 else targets[:, 0]
        if append and targets.shape[1:] != self.targets_.shape[1:]:
            raise ValueError(
                f"y has the shape {targets.shape}, but the stored targets {self.targets_.shape}."
            )
        self.targets_ = np.concatenate([self.targets_, targets]) if append else targets
