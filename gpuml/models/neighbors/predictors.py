"""Classes and numbers predicted from the nearest rows."""

from collections.abc import Callable
from math import prod
from typing import Any, Self

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.encoding.labels import decode_labels, encode_batch, positions_in
from gpuml.data.validation import as_array, as_target_columns
from gpuml.models._base import params
from gpuml.models._base.supervised import Classifier, Regressor
from gpuml.models.neighbors.base import GLOSSARY, NeighborSearch
from gpuml.models.neighbors.storage import ReadAsNumPy, appended
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_FEW_VOTES = 2048
_GLOSSARY = GLOSSARY | {
    "weights": """
        weights : {"uniform", "distance"} or callable, default="uniform"
            "distance" weighs neighbours by their inverse distance, and gives exact matches all
            the weight. A callable maps a NumPy array (n_queries, n_neighbors) of distances to
            weights.""",
    "y_targets": """
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            The target values. Leave it out with a `TrainData`.""",
}


class _Predictor(NeighborSearch):
    weights: Any

    targets_: HostArray = ReadAsNumPy()  # type: ignore[assignment]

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

    def _check_params(self) -> None:
        super()._check_params()
        self._check_weights()

    def _check_weights(self) -> None:
        if not (callable(self.weights) or self.weights is None):
            params.choice("weights", self.weights, ("uniform", "distance"))
        if self.weights == "distance" and self.metric == "inner_product":
            raise ValueError("weights='distance' needs a distance, and an inner product is none.")

    def _combine(
        self, X: Any, combine: Callable[[Backend, Array, Array], Array], bytes_per_query: int
    ) -> Array:
        """`combine` over the targets and the weights of each query's neighbours."""

        def finish(backend: Backend, distances: Array, rows: Array) -> tuple[Array]:
            held = self._held("targets_")
            targets = self._cached(backend, "targets", lambda: backend.asarray(held))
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


@documented(_GLOSSARY)
class KNeighborsClassifier(Classifier, _Predictor):
    """A vote among the exact nearest neighbours.

    Parameters
    ----------
    $n_neighbors
    $weights
    $search
    $n_jobs
    $device

    Attributes
    ----------
    $classes_
    targets_ : ndarray of shape (n_samples_fit_,)
        Each stored row's index in `classes_`.
    $stored
    $columns_

    Notes
    -----
    Unlike scikit-learn's, it has `partial_fit`, and equally near rows are always taken in their
    stored order. It has only four metrics. Each row has one label.

    Examples
    --------
    >>> import gpuml
    >>> model = gpuml.KNeighborsClassifier(1).fit([[0.0], [5.0]], ["low", "high"])
    >>> model.partial_fit([[9.0]], ["top"]).predict([[1.0], [8.0]]).tolist()
    ['low', 'top']
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store a copy of the rows and their labels.

        Parameters
        ----------
        $X_fit
        $y_labels

        Returns
        -------
        $self
        """
        return self._store(X, y, append=False)

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Add rows after those already stored. They may bring new classes.

        Parameters
        ----------
        $X_fit
        $y_labels
        classes : array-like, default=None
            If given, the batch may hold no other labels. It is never needed.

        Returns
        -------
        $self
        """
        return self._store(X, y, append=True, classes=classes)

    def predict(self, X: Any) -> Array:
        """Find the class with the largest vote among each row's neighbours.

        Parameters
        ----------
        $X

        Returns
        -------
        labels : array of shape (n_samples,)
            A tied vote goes to the first class in `classes_`.
        """

        def labels(backend: Backend, codes: Array, weights: Array) -> Array:
            winners = self._votes(backend, codes, weights).argmax(axis=1)
            return decode_labels(backend, self.classes_, winners)

        self._require_fitted()
        return self._combine(X, labels, 8 * len(self.classes_))

    def predict_proba(self, X: Any) -> Array:
        """Return each class's share of the vote.

        Parameters
        ----------
        $X

        Returns
        -------
        probabilities : array of shape (n_samples, n_classes)
            In the order of `classes_`.
        """

        def shares(backend: Backend, codes: Array, weights: Array) -> Array:
            return self._votes(backend, codes, weights) / weights.sum(axis=1, keepdims=True)

        self._require_fitted()
        return self._combine(X, shares, 16 * len(self.classes_))

    def check_loaded(self) -> None:
        super().check_loaded()
        codes = self.targets_
        is_shaped = codes.dtype == np.int32 and codes.shape == (self.rows_.shape[0],)
        if not is_shaped:
            raise ValueError("targets_ must hold an int32 for each of rows_.")
        if self.classes_.ndim != 1 or codes.min() < 0 or codes.max() >= len(self.classes_):
            raise ValueError("classes_ must be a vector, and targets_ indices into it.")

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

    def _store_targets(self, backend: Backend, y: Any, n_rows: int, classes: Any) -> None:
        earlier, known = self._held("targets_"), getattr(self, "classes_", None)
        self.classes_, codes = encode_batch(backend, y, n_rows, known, classes)
        if known is not None and len(known) < len(self.classes_):
            places = positions_in(self.classes_, known)
            if places[-1] >= len(known):  # New classes sort before known ones.
                earlier = backend.asarray(places, np.int32)[backend.asarray(earlier)]
        self.targets_ = appended(backend, earlier, [codes], codes.shape, np.int32)


@documented(_GLOSSARY)
class KNeighborsRegressor(Regressor, _Predictor):
    """The mean target of the exact nearest neighbours.

    Parameters
    ----------
    $n_neighbors
    $weights
    $search
    $n_jobs
    $device

    Attributes
    ----------
    targets_ : ndarray of shape (n_samples_fit_,) or (n_samples_fit_, n_targets)
        The stored rows' targets, as float64.
    $stored
    $columns_

    Notes
    -----
    Unlike scikit-learn's, it has `partial_fit`, and equally near rows are always taken in their
    stored order. It has only four metrics.

    Examples
    --------
    >>> import gpuml
    >>> model = gpuml.KNeighborsRegressor(2).fit([[0.0], [1.0], [5.0]], [10, 20, 90])
    >>> model.predict([[0.4]])
    array([15.])
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store a copy of the rows and their targets.

        Parameters
        ----------
        $X_fit
        $y_targets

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
        $y_targets

        Returns
        -------
        $self
        """
        return self._store(X, y, append=True)

    def predict(self, X: Any) -> Array:
        """Return the weighted mean of the targets of each row's neighbours.

        Parameters
        ----------
        $X

        Returns
        -------
        targets : array of shape (n_samples,) or (n_samples, n_targets)
            float64.
        """

        def mean(_: Backend, targets: Array, weights: Array) -> Array:
            weights = weights if targets.ndim == 2 else weights[:, :, None]
            return (targets * weights).sum(axis=1) / weights.sum(axis=1)

        self._require_fitted()
        k = params.whole_number("n_neighbors", self.n_neighbors, 1)
        return self._combine(X, mean, 16 * k * prod(self._held("targets_").shape[1:]))

    def check_loaded(self) -> None:
        super().check_loaded()
        targets = self.targets_
        is_shaped = targets.ndim in (1, 2) and len(targets) == self.rows_.shape[0]
        if not (is_shaped and targets.dtype == np.float64 and np.isfinite(targets).all()):
            raise ValueError("targets_ must hold finite float64 targets for each of rows_.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _store_targets(self, backend: Backend, y: Any, n_rows: int, classes: Any) -> None:
        y, earlier = y if y is None else as_array(y, "y"), self._held("targets_")
        targets = as_target_columns(backend, y, n_rows)
        targets = targets if y.ndim == 2 else targets[:, 0]
        if earlier is not None and targets.shape[1:] != earlier.shape[1:]:
            raise ValueError(
                f"y has the shape {targets.shape}, but the stored targets {earlier.shape}."
            )
        self.targets_ = appended(backend, earlier, [targets], targets.shape, np.float64)
