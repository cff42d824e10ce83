"""A fitted SVM's decision functions, made ready on a device.

Each takes rows, and gives float64 (functions, rows).
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from gpuml.kernels.svm.kernel_matrix import expansion_of, pair_places
from gpuml.models._base import weight_checks as checks
from gpuml.models.linear_model.predictor import LinearPredictor
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

KernelCallable = Callable[[HostArray, HostArray], Any]

_GIVEN_KERNELS = ("precomputed", "callable")
_LARGEST_FLOAT32_TERMS = 2**14  # Their rounding moves a decision by about 0.001.


def decisions_of(backend: Backend, model: Any) -> Callable[[Array], Array]:
    if model.kernel_[0] != "linear":
        return _Expansion(backend, model)
    weights, centre = linear_weights(model)
    predictor = LinearPredictor(backend, weights, model.intercept_, centre, np.float64)
    return lambda rows: predictor.scores(rows).T


def called(kernel: KernelCallable, rows: HostArray, others: HostArray) -> HostArray:
    """The values of a user's kernel function, which takes NumPy arrays on any device."""
    values = kernel(rows, others)
    values = to_host(values.toarray() if hasattr(values, "toarray") else values)
    if values.shape != (len(rows), len(others)) or values.dtype.kind not in "biuf":
        raise ValueError(
            f"The kernel function must give a number for each pair of rows, in the shape "
            f"{len(rows), len(others)}, but it gave {values.dtype} in the shape {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError("The kernel function gave NaN or infinity.")
    return values


def bytes_per_row(model: Any) -> int:
    per_pair = 32 if model.kernel_[0] == "linear" else 9
    values = 24 * len(model.support_) * _needs_values(model.kernel_)
    per_class, per_column = 48 * len(model.n_support_), 16 * model.columns_.count
    return int(per_pair * len(model.intercept_) + values + per_class + per_column)


def linear_weights(model: Any) -> tuple[HostArray, HostArray]:
    """Each function's weights, and the support vectors' mean. Sums about it do not cancel."""
    vectors = model.support_vectors_.astype(np.float64)
    centre = vectors.sum(axis=0) / max(len(vectors), 1)
    weights = np.outer(model._coefficient_sums(), centre)
    _add_by_pairs(np, weights, model._groups(), model.dual_coef_, vectors - centre)
    return weights, centre


class _Expansion:
    def __init__(self, backend: Backend, model: Any) -> None:
        self._backend, self._kernel, self._groups = backend, model.kernel_, model._groups()
        self._support = backend.asarray(model.support_)
        # Large terms that cancel need float64.
        size = np.linalg.norm(model.dual_coef_, axis=1).max() * _largest_value(model)
        dtype = model.columns_.dtype if size <= _LARGEST_FLOAT32_TERMS else np.float64
        self._vectors = backend.contiguous(model.support_vectors_, dtype)
        self._duals = backend.contiguous(model.dual_coef_, dtype)
        self._intercepts = backend.asarray(model.intercept_[:, None])
        self._expansion = None
        self._callable = vars(model).get("kernel_function_"), model.support_vectors_
        if not _needs_values(model.kernel_):
            terms = self._vectors, self._groups, self._duals
            self._expansion = expansion_of(backend, model._function(), *terms)

    def __call__(self, rows: Array) -> Array:
        backend, groups = self._backend, self._groups
        decisions = backend.xp.empty((len(self._intercepts), len(rows)))
        decisions[...] = self._intercepts
        if self._expansion is None:
            _add_by_pairs(backend.xp, decisions, groups, self._duals, self._values(rows))
        else:
            self._expansion.add_to(decisions, backend.contiguous(rows, self._vectors.dtype))
        checks.refuse_overflow(backend, decisions)
        return decisions

    def _values(self, rows: Array) -> Array:
        """float64 (vectors, rows)."""
        name, gamma, coef0, degree = self._kernel
        if name == "precomputed":
            return rows[:, self._support].T.astype(np.float64)
        if name == "callable":
            kernel, vectors = self._callable
            if not (len(rows) and len(vectors)):
                return self._backend.xp.zeros((len(vectors), len(rows)))
            return self._backend.asarray(called(kernel, to_host(rows), vectors), np.float64).T
        bases = gamma * (self._vectors @ rows.T.astype(np.float64)) + coef0
        if bases.size and float(bases.min()) < 0:
            raise ValueError(
                f"The polynomial kernel of degree {degree:g} has no value for these rows, since "
                "gamma * (row . vector) + coef0 is negative. Train with a whole degree."
            )
        with np.errstate(over="ignore"):
            return bases**degree


def _needs_values(kernel: tuple[str, float, float, float]) -> bool:
    """Whether it is one of the kernels that an `Expansion` does not have."""
    return kernel[0] in _GIVEN_KERNELS or (kernel[0] == "poly" and bool(kernel[3] % 1))


def _largest_value(model: Any) -> float:
    """A bound on the kernel among the support vectors."""
    (name, gamma, coef0, degree), vectors = model.kernel_, model.support_vectors_
    if name == "poly":
        return float((gamma * np.square(vectors).sum(1).max(initial=0) + abs(coef0)) ** degree)
    if name == "intersection":
        return float(vectors.sum(axis=1).max(initial=0))
    return np.inf if name in _GIVEN_KERNELS else 1.0


def _add_by_pairs(xp: Any, out: Array, groups: HostArray, duals: Array, values: Array) -> None:
    """As an `Expansion`, with a row of given `values` for each support vector."""
    pairs = xp.asarray(pair_places(len(groups) - 1))
    for group, bounds in enumerate(pairwise(groups.tolist())):
        out[pairs[group]] += duals[:, slice(*bounds)] @ values[slice(*bounds)]
