"""An estimator behind imputing, one-hot coding and scaling, so that it can take a raw table."""

from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils.metaestimators import available_if

from gpuml.data.train_data import unpack
from gpuml.data.validation import as_targets
from gpuml.models._base.estimator import Estimator
from gpuml.models._base.supervised import Classifier, Regressor
from gpuml.runtime.backend import Array, Backend, HostArray, to_host, use_device

_MOST_INDICATORS = 128  # for one column; its rarer categories count as missing
_CELLS_AT_ONCE = 2**16  # so that temporary arrays stay in the cache
_LARGEST_SCORE = 1e15  # standard deviations, whose squares float32 can still sum


class PreparedModel(Estimator):
    """What `gpuml train` saves for an estimator that needs complete, scaled numbers.

    Numbers and dates are standardised, and a missing one takes the mean. A category becomes an
    indicator column, and a missing or unseen one sets none. A regression target is standardised.
    """

    _accepts_nan = True

    estimator: Any

    estimator_: Any
    centres_: HostArray
    scales_: HostArray
    indicated_: dict[int, HostArray]
    """For each categorical column, the codes that have an indicator."""
    target_centre_: float
    target_scale_: float

    def __init__(self, estimator: Any, *, device: str | None = None) -> None:
        self._keep_params(locals())

    @property
    def classes_(self) -> HostArray:
        classes: HostArray = self.estimator_.classes_
        return classes

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        _, y, sample_weight = unpack(X, y, sample_weight)
        with self._fitting(X) as backend:
            matrix = to_host(self._learn_columns(X))
            self.centres_, self.scales_ = _moments(matrix)
            self.indicated_ = {at: _commonest(matrix[:, at]) for at in self.columns_.categories}
            self.target_centre_, self.target_scale_ = 0.0, 1.0
            if is_regressor(self.estimator):
                y = as_targets(backend, y, len(matrix))
                self.target_centre_, self.target_scale_ = np.ravel(
                    _moments(to_host(y)[:, None])
                ).tolist()
                y = (y - self.target_centre_) / self.target_scale_
            weights = {} if sample_weight is None else {"sample_weight": sample_weight}
            rows = backend.xp.empty((len(matrix), self._width()), np.float32)
            step = backend.chunk_rows(32 * self._width(), matrix[0].nbytes, matrix)
            for start in range(0, len(matrix), step):
                part = slice(start, start + step)
                rows[part] = self._prepared(backend, backend.asarray(matrix[part]))
            with use_device(backend.name):
                self.estimator_ = (
                    clone(self.estimator).set_params(device=None).fit(rows, y, **weights)
                )
        return self

    def predict(self, X: Any) -> Array:
        answers = self._ask("predict", X)
        if is_regressor(self.estimator):
            return answers.astype(np.float64) * self.target_scale_ + self.target_centre_
        return answers

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        return self._ask("predict_proba", X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy, or R squared."""
        mixin: Any = Classifier if is_classifier(self.estimator) else Regressor
        return float(mixin.score(self, X, y, sample_weight))

    def check_loaded(self) -> None:
        super().check_loaded()
        count = self.columns_.count
        if not (
            self.centres_.shape == self.scales_.shape == (count,)
            and (self.scales_ > 0).all()
            and self.indicated_.keys() == self.columns_.categories.keys()
            and self.estimator_.n_features_in_ == self._width()
        ):
            raise ValueError("its preparation does not fit its columns")

    def __sklearn_tags__(self) -> Any:
        tags = self.estimator.__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _ask(self, method: str, X: Any) -> Array:
        def answer(backend: Backend, rows: Array) -> Array:
            with use_device(backend.name):
                return getattr(self.estimator_, method)(self._prepared(backend, rows))

        self._require_fitted()
        return self._map_rows(X, answer, 32 * self._width())

    def _width(self) -> int:
        return self.columns_.count + sum(len(codes) - 1 for codes in self.indicated_.values())

    def _prepared(self, backend: Backend, rows: Array) -> Array:
        xp, count = backend.xp, self.columns_.count
        numeric = np.setdiff1d(np.arange(count), list(self.indicated_))
        centres, scales = xp.asarray(self.centres_[numeric]), xp.asarray(self.scales_[numeric])
        scores = (rows[:, xp.asarray(numeric)] if self.indicated_ else rows) - centres
        scores /= scales
        scores = xp.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE).astype(np.float32)
        parts = [xp.where(xp.isnan(scores), np.float32(0), scores)]
        parts += [rows[:, at, None] == xp.asarray(codes) for at, codes in self.indicated_.items()]
        return xp.concatenate(parts, axis=1) if self.indicated_ else parts[0]


def _moments(matrix: HostArray) -> tuple[HostArray, HostArray]:
    """Each column's mean and standard deviation without NaN. A constant gets a scale of 1."""
    step = max(_CELLS_AT_ONCE // matrix.shape[1], 1)
    parts = [matrix[start : start + step] for start in range(0, len(matrix), step)]
    low, high = (np.nan_to_num(f.reduce(matrix), nan=0).astype(float) for f in (np.fmin, np.fmax))
    is_constant = low == high
    unit = np.where(is_constant, 1, np.maximum(-low, high))  # Squares of values might overflow.
    shift = np.where(is_constant, low, 0)
    count = np.maximum(len(matrix) - sum(np.isnan(part).sum(axis=0) for part in parts), 1)
    mean = sum(np.nansum((part - shift) / unit, axis=0) for part in parts) / count
    squares = sum(np.nansum(((part - shift) / unit - mean) ** 2, axis=0) for part in parts)
    return shift + mean * unit, np.where(is_constant, 1, np.sqrt(squares / count) * unit)


def _commonest(codes: HostArray) -> HostArray:
    distinct, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
    return np.sort(distinct[np.argsort(-counts, kind="stable")[:_MOST_INDICATORS]])
