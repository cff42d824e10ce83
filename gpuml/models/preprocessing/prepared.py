"""An estimator behind imputing, one-hot coding and scaling, so that it can take a raw table."""

from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils.metaestimators import available_if

from gpuml._docstrings import documented
from gpuml.data.arguments import unpack
from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.validation import as_targets
from gpuml.models._base.estimator import Estimator
from gpuml.models._base.supervised import Classifier, Regressor
from gpuml.models.preprocessing.scaler import (
    Scaler,
    check_scaling,
    clipped,
    divisors,
    warn_of_imputing,
)
from gpuml.runtime.backend import Array, Backend, HostArray, to_host, use_device

_MAX_INDICATORS = 128  # for one column; its rarer categories count as missing
LARGEST_SCORE = 1e15  # standard deviations, whose squares float32 can still sum


@documented()
class PreparedModel(Estimator):
    """An estimator behind imputing, one-hot coding and scaling, so that it takes a raw table.

    `gpuml train` saves one for each model that needs complete, scaled numbers. Numbers and dates
    are standardised after fill values such as 99999999 are clipped, and a missing one takes the
    mean. Each of a column's 128 commonest categories becomes an indicator column; a missing, rarer
    or unseen one sets none. A regression target is standardised too, and its missing-value codes
    take the median, with a warning.

    Parameters
    ----------
    estimator : estimator
        An unfitted gpuml classifier or regressor. It is cloned.
    $device

    Attributes
    ----------
    estimator_ : estimator
        The clone, fitted on the prepared float32 columns: first the numbers, then the indicators.
    classes_ : ndarray of shape (n_classes,)
        A classifier's labels.
    centres_, scales_ : ndarray of shape (n_features,)
        A number becomes ``(x - centre) / scale``.
    bounds_ : ndarray of shape (2, n_features) or None
        The low and high values that it is clipped to first, if `fit` met fill values. A column
        that was empty has equal bounds, so that later values in it change nothing.
    indicated_ : dict of int to ndarray
        For each categorical column, the codes that have an indicator.
    target_centre_, target_scale_ : float
        A regressor's answer is multiplied by the scale, and the centre is added.
    $columns_

    Notes
    -----
    It stands for a scikit-learn `Pipeline` of `SimpleImputer`, `StandardScaler` and
    `OneHotEncoder`, but works on the GPU and goes into a model file.

    Examples
    --------
    >>> import gpuml
    >>> import pandas as pd
    >>> from gpuml.models.preprocessing.prepared import PreparedModel
    >>> X = pd.DataFrame({"size": [1, 2, None, 9], "colour": ["red", "red", "blue", "blue"]})
    >>> PreparedModel(gpuml.SVC()).fit(X, [0, 0, 1, 1]).predict(X).tolist()
    [0, 0, 1, 1]
    """

    _accepts_nan = True

    estimator: Any

    estimator_: Any
    centres_: HostArray
    scales_: HostArray
    bounds_: HostArray | None = None
    indicated_: dict[int, HostArray]
    target_centre_: float
    target_scale_: float

    def __init__(self, estimator: Any, *, device: str | None = None) -> None:
        self._keep_params(locals())

    @property
    def classes_(self) -> HostArray:
        classes: HostArray = self.estimator_.classes_
        return classes

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the preparation, and fit the estimator on the prepared table.

        Parameters
        ----------
        $X_fit
        y : array-like of shape (n_samples,), default=None
            Labels or target values. Leave it out with a `TrainData`.
        $sample_weight

        Returns
        -------
        $self
        """
        _, y, sample_weight = unpack(X, y, sample_weight)
        with self._fitting(X) as backend:
            matrix = self._learn_columns(X)
            rows = ChunkedRows.of_matrix(backend, matrix, sample_weight, 32 * matrix.shape[1])
            scaler = Scaler.of(rows, fills_only=True)
            self.centres_, self.scales_ = scaler.centres, divisors(scaler.scales, np.float64)
            is_empty = scaler.moments.weight == 0  # No model has learnt what its values mean.
            scaler.low[is_empty] = scaler.high[is_empty] = scaler.centres[is_empty]
            self.bounds_ = scaler.bounds
            sizes = {column: len(known) for column, known in self.columns_.categories.items()}
            counts = rows.total(_category_counts, sizes) if sizes else ()
            self.indicated_ = {
                column: _commonest(to_host(count)).astype(rows.dtype)
                for column, count in zip(sizes, counts, strict=True)
            }
            self.target_centre_, self.target_scale_ = 0.0, 1.0
            if is_regressor(self.estimator):
                y = self._scaled_targets(backend, as_targets(backend, y, len(rows)), sample_weight)
            prepared = backend.xp.empty((len(rows), self._width()), np.float32)
            step = backend.chunk_rows(32 * self._width(), matrix[0].nbytes, matrix)
            for start in range(0, len(rows), step):
                span = slice(start, start + step)
                prepared[span] = self._prepared(backend, backend.asarray(matrix[span]))
            del rows  # It may hold a copy of the table on the device.
            weights = {} if sample_weight is None else {"sample_weight": sample_weight}
            with use_device(backend.name):
                estimator = clone(self.estimator).set_params(device=None)
                self.estimator_ = estimator.fit(prepared, y, **weights)
        return self

    def predict(self, X: Any) -> Array:
        """The estimator's predictions for the prepared rows.

        Parameters
        ----------
        $X

        Returns
        -------
        predictions : ndarray of shape (n_samples,)
            Labels, or values in the target's own units.
        """
        return self._ask("predict", X)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """The estimator's probabilities, if it has any.

        Parameters
        ----------
        $X

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return self._ask("predict_proba", X)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Array:
        """The estimator's decision values, if it has any.

        Parameters
        ----------
        $X

        Returns
        -------
        decisions : ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes, positive for the second.
        """
        return self._ask("decision_function", X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy for a classifier, and R squared for a regressor.

        Parameters
        ----------
        $X
        y : array-like of shape (n_samples,), default=None
            The true labels or values. Leave it out with a `TrainData`.
        $sample_weight

        Returns
        -------
        score : float
            Higher is better, and 1 is perfect.
        """
        mixin: Any = Classifier if is_classifier(self.estimator) else Regressor
        return float(mixin.score(self, X, y, sample_weight))

    def check_loaded(self) -> None:
        super().check_loaded()
        check_scaling("", self.centres_, self.scales_, self.columns_.count, self.bounds_)
        has_codes = all(codes.ndim == 1 for codes in self.indicated_.values())
        if not (has_codes and self.indicated_.keys() == self.columns_.categories.keys()):
            raise ValueError("its indicated_ does not fit its categories")
        if self.estimator_.n_features_in_ != self._width():
            raise ValueError("its estimator_ does not fit its columns")
        if not np.isfinite([self.target_centre_, self.target_scale_]).all():
            raise ValueError("its target_centre_ or target_scale_ is not finite")

    def __sklearn_tags__(self) -> Any:
        tags = self.estimator.__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _ask(self, method: str, X: Any) -> Array:
        def answer(backend: Backend, rows: Array) -> Array:
            with use_device(backend.name):
                answers = getattr(self.estimator_, method)(self._prepared(backend, rows))
            if is_regressor(self.estimator):
                return answers.astype(np.float64) * self.target_scale_ + self.target_centre_
            return answers

        self._require_fitted()
        return self._map_rows(X, answer, 32 * self._width())

    def _scaled_targets(self, backend: Backend, y: Array, weights: Any) -> Array:
        scaler = Scaler.of(ChunkedRows.of_matrix(backend, y[:, None], weights), fills_only=True)
        if scaler.has_outliers[0]:
            warn_of_imputing(backend, scaler, y)
            y = scaler.imputed(backend, y)
            scaler = Scaler.of(ChunkedRows.of_matrix(backend, y[:, None], weights), fills_only=True)
        self.target_centre_ = float(scaler.moments.mean[0])
        self.target_scale_ = float(divisors(scaler.deviations, np.float64)[0])
        return (y - self.target_centre_) / self.target_scale_

    def _width(self) -> int:
        return self.columns_.count + sum(len(codes) - 1 for codes in self.indicated_.values())

    def _numeric_columns(self) -> HostArray:
        return np.setdiff1d(np.arange(self.columns_.count), list(self.indicated_))

    def _prepared(self, backend: Backend, rows: Array) -> Array:
        xp, numeric = backend.xp, self._numeric_columns()
        centres, scales = xp.asarray(self.centres_[numeric]), xp.asarray(self.scales_[numeric])
        numbers = clipped(backend, rows, self.bounds_)
        scores = (numbers[:, xp.asarray(numeric)] if self.indicated_ else numbers) - centres
        scores /= scales
        scores = xp.clip(scores, -LARGEST_SCORE, LARGEST_SCORE).astype(np.float32)
        parts = [xp.where(xp.isnan(scores), np.float32(0), scores)]
        parts += [rows[:, at, None] == xp.asarray(codes) for at, codes in self.indicated_.items()]
        return xp.concatenate(parts, axis=1) if self.indicated_ else parts[0]


def _category_counts(backend: Backend, chunk: Chunk, sizes: dict[int, int]) -> tuple[Array, ...]:
    def counts(codes: Array, size: int) -> Array:
        codes = backend.xp.where(backend.xp.isnan(codes), size, codes).astype(np.int64)
        return backend.xp.bincount(codes, minlength=size + 1)[:size]

    return tuple(counts(chunk.matrix[:, column], size) for column, size in sizes.items())


def _commonest(counts: HostArray) -> HostArray:
    codes = np.argsort(-counts, kind="stable")[:_MAX_INDICATORS]
    return np.sort(codes[counts[codes] > 0])
