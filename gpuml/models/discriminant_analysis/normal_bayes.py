"""The normal Bayes classifier."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.arguments import source_of
from gpuml.data.encoding.labels import classes_with, decode_labels
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.schema import classes_of, columns_of
from gpuml.kernels.linalg.moments import Moments
from gpuml.models._base import params
from gpuml.models._base.supervised import Classifier
from gpuml.models.cluster.base import checked_array, checked_points, checked_probabilities
from gpuml.models.discriminant_analysis import class_statistics as statistics
from gpuml.models.mixture.covariances import Regulariser, outer, refuse_too_many_cells, regularised
from gpuml.models.mixture.density import DensityEstimator, Gaussians
from gpuml.models.preprocessing.scaler import SMALL_BATCH, Scaler, check_bounds
from gpuml.runtime.backend import Array, Backend, HostArray, to_host


@documented()
class NormalBayesClassifier(Classifier, DensityEstimator):
    """One Gaussian with a full covariance for each class: quadratic discriminant analysis.

    Parameters
    ----------
    priors : None, "uniform" or array-like of shape (n_classes,), default=None
        The probability of each class. None takes their shares of the data.
    shrinkage : float, default=1e-3
        This share of each column's variance is added to the diagonal of every covariance. Pixels
        often do better with 0.01. Any value above 0 also dequantises columns that have only two
        values, and treats fill values as missing. 0 gives the textbook estimate, with
        eigenvalues floored as in `GaussianMixture`.
    $n_jobs
    $device

    Attributes
    ----------
    $classes_
    class_count_ : ndarray of shape (n_classes,)
        Each class's sum of weights.
    priors_ : ndarray of shape (n_classes,)
        Each class's prior probability.
    means_ : ndarray of shape (n_classes, n_features)
        Each class's mean.
    scatters_ : ndarray of shape (n_classes, n_features, n_features)
        Each class's weighted sums of products about its mean.
    covariances_ : ndarray of shape (n_classes, n_features, n_features)
        The scatters over n - 1, before any regularisation.
    precisions_cholesky_ : ndarray of shape (n_classes, n_features, n_features)
        The upper triangular factors of the regularised precisions. Predictions use these.
    binary_values_ : ndarray of shape (2, n_features) or None
        The lower and the upper value of each column that has at most two, and infinities for
        the other columns. None if there is no such column, or no shrinkage.
    input_bounds_ : ndarray of shape (2, n_features) or None
        The low and high bounds of the columns that had fill values, and infinities for the
        others. In prediction, a value beyond them takes its column's mean.
    $columns_

    Notes
    -----
    Unlike scikit-learn's `QuadraticDiscriminantAnalysis`, it takes sample weights and batches,
    its regularisation does not depend on the columns' units, and a class may have fewer rows
    than columns, or only one.

    Examples
    --------
    >>> import gpuml
    >>> X, y = [[0.0], [1.0], [2.0], [9.0], [10.0], [14.0]], list("aaabbb")
    >>> gpuml.NormalBayesClassifier().fit(X, y).predict([[1.5], [8.0]]).tolist()
    ['a', 'b']
    """

    priors: Any
    shrinkage: float

    priors_: HostArray
    class_count_: HostArray
    scatters_: HostArray
    binary_values_: HostArray | None = None
    input_bounds_: HostArray | None = None

    def __init__(
        self,
        *,
        priors: Any = None,
        shrinkage: float = 1e-3,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    @property
    def covariances_(self) -> HostArray:
        return statistics.covariances(self._moments())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Estimate each class's Gaussian.

        Parameters
        ----------
        $X_fit
        $y_labels
        $sample_weight

        Returns
        -------
        $self
        """
        return self._learn(X, y, None, sample_weight, append=False)

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Add rows, which may bring new classes.

        The model is that of one fit on all batches, except that a fill value takes the mean
        that its class has in the batch, or in the earlier rows if the batch is small.

        Parameters
        ----------
        $X_fit
        $y_labels
        classes : array-like, default=None
            If given, the batch may hold no other labels. It is never needed.
        $sample_weight

        Returns
        -------
        $self
        """
        return self._learn(X, y, classes, sample_weight, append=self.__sklearn_is_fitted__())

    def predict(self, X: Any) -> Array:
        """Find each row's likeliest class.

        Parameters
        ----------
        $X

        Returns
        -------
        labels : array of shape (n_samples,)
            Of equally likely classes, the first in `classes_`.
        """
        return self._map_posterior(
            X,
            lambda backend, found, _: decode_labels(backend, self.classes_, found.best),
            best_only=True,
        )

    def check_loaded(self) -> None:
        super().check_loaded()
        if self.classes_.ndim != 1:
            raise ValueError("classes_ must have one axis.")
        n_classes, n = len(self.classes_), self.columns_.count
        checked_probabilities("priors_", self.priors_, n_classes)
        for name in ("priors_", "class_count_"):
            setattr(self, name, checked_array(name, getattr(self, name), (n_classes,)))
        self.means_ = checked_points("means_", self.means_, (n_classes, n))
        for name in ("scatters_", "precisions_cholesky_"):
            setattr(self, name, checked_array(name, getattr(self, name), (n_classes, n, n)))
        self._check_whiteners()
        if (self.class_count_ < 0).any() or not self._weights().any():
            raise ValueError("class_count_ must not be negative, nor zero wherever priors_ is not.")
        if (values := self.binary_values_) is not None:
            checked_points("binary_values_", np.where(np.isinf(values), 0, values), (2, n))
        check_bounds("input_", self.input_bounds_, n)

    def _imputed(self, backend: Backend, rows: Array) -> Array:
        if self.input_bounds_ is None:
            return rows
        xp, (low, high) = backend.xp, backend.asarray(self.input_bounds_)
        means = backend.asarray(statistics.pooled(self._moments()).mean, rows.dtype)
        return xp.where(((rows < low) | (rows > high)) & xp.isfinite(rows), means, rows)

    def _learn(self, X: Any, y: Any, classes: Any, sample_weight: Any, *, append: bool) -> Self:
        with self._fitting_batch(X, append=append) as backend:
            params.real_number("shrinkage", self.shrinkage, 0)
            if not append:
                source = self._learn_source(backend, X, y, sample_weight)
            else:
                source = source_of(X, y, sample_weight)
                if self.columns_.dtype == "float32":  # As in one fit, any batch can widen it.
                    self.columns_ = replace(self.columns_, dtype=columns_of(backend, source).dtype)
            rows = self._chunked(backend, source, n_copies=0)
            known = self.classes_ if append else None
            classes = classes_with(backend, classes_of(rows), known, classes)
            refuse_too_many_cells(len(classes), self.n_features_in_)
            earlier = None
            if append:
                places = np.searchsorted(classes, self.classes_)
                earlier = statistics.placed(self._moments(), places, len(classes))
            moments, values, fills = self._measure(rows, classes, earlier)
            if earlier is not None:
                moments = earlier.merged(moments)
                values = statistics.merged_values(self.binary_values_, values)
            self.classes_, self.binary_values_ = classes, values
            self.input_bounds_ = statistics.fill_bounds(fills, self.input_bounds_, moments)
            self._update(backend, moments)
        return self

    def _measure(
        self, rows: ChunkedRows, classes: HostArray, earlier: Moments | None
    ) -> tuple[Moments, HostArray | None, statistics.Fills | None]:
        """A batch's class moments, binary values and fill values. Ordinary rows are summed once."""
        moments = statistics.class_moments(rows, classes)
        scaler, binary, fills = (
            Scaler.of(rows, statistics.pooled(moments), fills_only=True),
            None,
            None,
        )
        if self.shrinkage:
            binary = statistics.binary_values(rows, scaler)
            if earlier is not None and len(rows) < SMALL_BATCH:
                fills = statistics.fill_values_after(rows, earlier)
            else:
                fills = statistics.fill_values(rows, classes, scaler, binary)
        resolutions = np.minimum(scaler.scales, statistics.shrinkage_units(moments))
        if self._promoted(scaler.deviations, resolutions) or scaler.has_outliers.any() or fills:
            rows = self._chunked(rows.backend, rows.source, n_copies=2)
            centre = scaler.medians.copy()
            if fills:  # A lone row's median may be the fill value itself.
                centre[fills.columns] = centre[fills.columns].clip(fills.low, fills.high)
            moments = statistics.class_moments(rows, classes, centre, fills)
        return moments, binary, fills

    def _update(self, backend: Backend, moments: Moments) -> None:
        self.class_count_, self.means_, self.scatters_ = moments.weight[:, 0], *moments[1:]
        self.priors_ = self._priors()
        if not self._weights().any():
            raise ValueError("priors is zero for every class that has rows.")
        units = statistics.shrinkage_units(moments)
        units = np.where(units > 0, units, 1)
        covariances = statistics.covariances(moments)
        covariances /= outer(units)
        added, ones = np.full(len(units), float(self.shrinkage)), backend.xp.ones(len(units))
        if self.binary_values_ is not None:
            # Dequantisation by uniform noise over the step between the two values. Among many rows
            # it is narrower, so that a value unseen in a class costs log n and outweighs any prior.
            steps = np.nan_to_num(self.binary_values_[1] - self.binary_values_[0], posinf=0)
            added += (steps / units) ** 2 / max(12, 2 * np.log(self.class_count_.sum()))
        how = Regulariser(
            backend.asarray(added) if self.shrinkage else None, ones, self.columns_.dtype
        )
        _, whiteners = regularised(backend, backend.asarray(covariances), how)
        self.precisions_cholesky_ = to_host(whiteners) / units[:, None]

    def _priors(self) -> HostArray:
        counts = self.class_count_
        if isinstance(self.priors, str):
            params.choice("priors", self.priors, ("uniform",))
            counts = np.ones_like(counts)
        elif self.priors is not None:
            return checked_probabilities("priors", self.priors, len(counts))
        shares: HostArray = counts / counts.sum()
        return shares

    def _moments(self) -> Moments:
        return Moments(self.class_count_[:, None], self.means_, self.scatters_)

    def _weights(self) -> HostArray:
        """A class without rows is never predicted."""
        return np.where(self.class_count_ > 0, self.priors_, 0)

    def _gaussians(self) -> Gaussians:
        return Gaussians(self._weights(), self.means_, self.precisions_cholesky_)
