"""For each kind of model, the SHAP values of encoded rows."""

from functools import cached_property
from itertools import combinations
from typing import Any, Protocol

import numpy as np
from sklearn.base import is_regressor

from gpuml._warnings import warn
from gpuml.kernels.trees.shap import shap_values
from gpuml.kernels.trees.shap.tours import Tours, plan_tours
from gpuml.models.preprocessing.prepared import PreparedModel
from gpuml.models.preprocessing.scaler import clipped
from gpuml.models.svm.base import SupportVectorMachine
from gpuml.models.svm.decisions import linear_weights
from gpuml.models.tree.binning import apply_places
from gpuml.models.tree.tree_model import TreeModel, VotingClassifier
from gpuml.runtime.backend import Array, Backend, HostArray


class Explainer(Protocol):
    n_outputs: int
    output_names: list[Any] | None
    n_inputs: int

    def inputs(self, backend: Backend, rows: Array) -> Array:
        """The rows as the innermost model reads them."""

    def base(self, backend: Backend) -> HostArray:
        """float64 (outputs,)"""

    def values(self, backend: Backend, rows: Array) -> Array:
        """float64 (rows, columns, outputs)"""


def explainer_of(model: Any, reference: HostArray | None = None) -> Explainer:
    """`reference` is the row of `inputs` that a linear model's output is compared with."""
    model._require_fitted()
    if isinstance(model, PreparedModel):
        return _Prepared(model, reference)
    if isinstance(model, TreeModel):
        if reference is not None:
            raise ValueError(
                "background is for linear models. Trees use the weights of their own nodes."
            )
        return _Trees(model)
    if hasattr(model, "coef_"):
        return _Linear(model, reference)
    kernel = " with a non-linear kernel" * isinstance(model, SupportVectorMachine)
    raise ValueError(
        f"This {type(model).__name__}{kernel} has no exact SHAP values: gpuml.explain takes trees, "
        "forests, boosting and linear models. shap.Explainer(model.predict, X) estimates them for "
        "any model."
    )


def _class_names(model: Any, n_outputs: int) -> list[Any] | None:
    """A lone score is that of the second class."""
    return model.classes_.tolist()[-n_outputs:] if hasattr(model, "classes_") else None


class _Trees:
    def __init__(self, model: TreeModel) -> None:
        model._require_node_weights("SHAP values")
        if model.forest_.surrogates is not None:
            raise ValueError(
                "SHAP values need each split to read one column, and this model has surrogate "
                "splits. Fit it with use_surrogates=False: missing values are handled then too."
            )
        self._model, self._key = model, ("shap", getattr(model, "voting", None))
        self._offset = model._cached(None, "offset", lambda: model._tree_sum().base)
        self.n_inputs, self.n_outputs = model.columns_.count, len(self._offset)
        self.output_names = _class_names(model, self.n_outputs)
        # Two probabilities add up to 1, so one's values are the other's, negated.
        self._is_mirrored = isinstance(model, VotingClassifier) and self.n_outputs == 2

    def inputs(self, backend: Backend, rows: Array) -> Array:
        places = self._model.category_places_
        return apply_places(rows.copy(), places) if places else rows

    def base(self, backend: Backend) -> HostArray:
        expected = self._tours(backend).expected
        return np.append(1 - expected, expected) if self._is_mirrored else self._offset + expected

    def values(self, backend: Backend, rows: Array) -> Array:
        values = shap_values(backend, self._tours(backend), self.inputs(backend, rows))
        return backend.xp.concatenate([0 - values, values], axis=2) if self._is_mirrored else values

    def _tours(self, backend: Backend) -> Tours:
        def plan() -> Tours:
            forest, _, leaves, outputs, values, cover = self._model._tree_sum()
            if self._is_mirrored:
                entries = leaves, np.zeros_like(outputs), values * outputs
                return plan_tours(backend, forest, cover, entries, 1)
            return plan_tours(backend, forest, cover, (leaves, outputs, values), self.n_outputs)

        return self._model._cached(backend, self._key, plan)


class _Linear:
    """With the columns taken as independent, each adds its weight times its distance from the
    reference (Štrumbelj and Kononenko, 2014)."""

    def __init__(self, model: Any, reference: HostArray | None) -> None:
        self._weights = np.atleast_2d(model.coef_).astype(np.float64)
        self.n_outputs, self.n_inputs = self._weights.shape
        self.output_names = _class_names(model, self.n_outputs)
        if isinstance(model, SupportVectorMachine) and self.n_outputs > 1:
            self.output_names = [f"{a} vs {b}" for a, b in combinations(model.classes_, 2)]
        self._model, self._given = model, reference
        self._intercepts, self._bounds = model.intercept_, getattr(model, "input_bounds_", None)

    @cached_property
    def _reference(self) -> HostArray:
        return np.asarray(_centre(self._model) if self._given is None else self._given, np.float64)

    def inputs(self, backend: Backend, rows: Array) -> Array:
        return clipped(backend, rows, self._bounds)

    def base(self, backend: Backend) -> HostArray:
        base: HostArray = self._weights @ self._reference + self._intercepts
        return base

    def values(self, backend: Backend, rows: Array) -> Array:
        distances = self.inputs(backend, rows) - backend.asarray(self._reference)
        return distances[:, :, None] * backend.contiguous(self._weights.T)


def _centre(model: Any) -> HostArray:
    """The nearest that a linear model has to the mean of its training rows."""
    if isinstance(model, SupportVectorMachine):
        return linear_weights(model)[1]
    centre: HostArray | None = getattr(model, "input_means_", model.input_centres_)
    if centre is None and np.any(model.input_centres_):  # Zeros there mean that none were measured.
        centre = model.input_centres_
    if centre is None:
        warn(
            f"This {type(model).__name__} is from a file without the mean of its training rows, so "
            "each column is compared with zero. Give explain a background, or fit the model again."
        )
        return np.zeros(model.columns_.count)
    return centre


class _Prepared:
    """A category's value is the sum of its indicators'."""

    def __init__(self, model: PreparedModel, reference: HostArray | None) -> None:
        self._model, self._inner = model, explainer_of(model.estimator_, reference)
        self.n_inputs, self.n_outputs = self._inner.n_inputs, self._inner.n_outputs
        self.output_names = self._inner.output_names
        self._centre, self._scale = 0.0, 1.0
        if is_regressor(model.estimator):
            self._centre, self._scale = model.target_centre_, model.target_scale_

    def inputs(self, backend: Backend, rows: Array) -> Array:
        return self._inner.inputs(backend, self._model._prepared(backend, rows))

    def base(self, backend: Backend) -> HostArray:
        return self._inner.base(backend) * self._scale + self._centre

    def values(self, backend: Backend, rows: Array) -> Array:
        indicated, n_columns = self._model.indicated_, rows.shape[1]
        by_input = self._inner.values(backend, self._model._prepared(backend, rows))
        values = backend.xp.empty((len(rows), n_columns, self.n_outputs))
        numeric = np.setdiff1d(np.arange(n_columns), list(indicated))
        start = len(numeric)
        values[:, backend.asarray(numeric)] = by_input[:, :start]
        for column, codes in indicated.items():
            values[:, column] = by_input[:, start : start + len(codes)].sum(axis=1)
            start += len(codes)
        return values * self._scale
