"""The normal Bayes classifier. docs/gaussian.md describes its parameters."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpuml.data.encoding.labels import classes_with, decode_labels
from gpuml.data.streaming.schema import classes_of, columns_of
from gpuml.data.streaming.sources import RowSource
from gpuml.data.train_data import source_of
from gpuml.models._base import params
from gpuml.models._base.supervised import Classifier
from gpuml.models.discriminant_analysis.class_statistics import ClassSums
from gpuml.models.mixture.covariances import Safeguard, outer, refuse_too_many_cells, secured
from gpuml.models.mixture.density import DensityEstimator, Gaussians
from gpuml.models.mixture.parameter_checks import given_array, given_points, given_shares
from gpuml.runtime.backend import Array, Backend, HostArray, to_host


class NormalBayesClassifier(Classifier, DensityEstimator):
    """One Gaussian with a full covariance for each class: quadratic discriminant analysis.

    priors : None, "uniform" or a probability for each class
        None takes the classes' shares of the data.
    shrinkage : float
        This share of each column's variance is added to the diagonal of every covariance.
    n_jobs : int or None
    device : "auto", "cpu", "cuda", "cuda:N" or None
    """

    priors: Any
    shrinkage: float

    priors_: HostArray
    class_count_: HostArray
    scatters_: HostArray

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
        """Before shrinkage, with the divisor n - 1."""
        return self.scatters_ / self._sums().divisors()

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        return self._learn(X, y, None, sample_weight, append=False)

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Add rows, which may bring new classes. The model is that of one fit on all so far."""
        return self._learn(X, y, classes, sample_weight, append=self.__sklearn_is_fitted__())

    def predict(self, X: Any) -> Array:
        """The likeliest class; of equals, the first in `classes_`."""
        return self._map_posterior(
            X,
            lambda backend, found, _: decode_labels(backend, self.classes_, found.best),
            best_only=True,
        )

    def check_loaded(self) -> None:
        super().check_loaded()
        (n_classes,), n = self.classes_.shape, self.columns_.count
        given_shares("priors_", self.priors_, n_classes)
        for name in ("priors_", "class_count_"):
            setattr(self, name, given_array(name, getattr(self, name), (n_classes,)))
        self.means_ = given_points("means_", self.means_, (n_classes, n))
        for name in ("scatters_", "precisions_cholesky_"):
            setattr(self, name, given_array(name, getattr(self, name), (n_classes, n, n)))
        self._check_whiteners()
        if (self.class_count_ < 0).any() or not self._gaussians().weights.any():
            raise ValueError("its class counts do not fit its priors")

    def _learn(self, X: Any, y: Any, classes: Any, sample_weight: Any, *, append: bool) -> Self:
        with self._fitting_batch(X, append=append) as backend:
            params.real_number("shrinkage", self.shrinkage, 0)
            if append:
                source = source_of(X, y, sample_weight)
                self._widen_for(backend, source)
            else:
                source = self._learn_source(backend, X, y, sample_weight)
            rows = self._chunked(backend, source, n_copies=0)
            known = self.classes_ if append else None
            classes = classes_with(backend, classes_of(rows), known, classes)
            refuse_too_many_cells(len(classes), self.n_features_in_)
            sums = ClassSums.of(rows, classes)
            if append:
                places = np.searchsorted(classes, self.classes_)
                sums = self._sums().placed(places, len(classes)).merged(sums)
            self.classes_ = classes
            self._update(backend, sums)
        return self

    def _widen_for(self, backend: Backend, source: RowSource) -> None:
        """One fit on all the batches would be in float64 if any of them needs it."""
        if self.columns_.dtype == "float32":
            self.columns_ = replace(self.columns_, dtype=columns_of(backend, source).dtype)

    def _update(self, backend: Backend, sums: ClassSums) -> None:
        self.class_count_, self.means_, self.scatters_ = sums
        self.priors_ = self._priors()
        if not self._weights().any():
            raise ValueError("priors is zero for every class that has rows.")
        deviations = sums.steady_deviations()
        deviations = np.where(deviations > 0, deviations, 1)
        covariances = sums.scatters / sums.divisors()
        covariances /= outer(deviations)
        ones = backend.xp.ones(len(deviations))
        guard = Safeguard(
            self.shrinkage * ones if self.shrinkage else None, ones, self.columns_.dtype
        )
        _, whiteners = secured(backend, backend.asarray(covariances), guard)
        self.precisions_cholesky_ = to_host(whiteners) / deviations[:, None]

    def _priors(self) -> HostArray:
        counts = self.class_count_
        if isinstance(self.priors, str):
            params.choice("priors", self.priors, ("uniform",))
            counts = np.ones_like(counts)
        elif self.priors is not None:
            return given_shares("priors", self.priors, len(counts))
        shares: HostArray = counts / counts.sum()
        return shares

    def _sums(self) -> ClassSums:
        return ClassSums(self.class_count_, self.means_, self.scatters_)

    def _weights(self) -> HostArray:
        """A class without rows is never predicted."""
        return np.where(self.class_count_ > 0, self.priors_, 0)

    def _gaussians(self) -> Gaussians:
        return Gaussians(self._weights(), self.means_, self.precisions_cholesky_)
