"""What the five SVMs share: the kernel function, the call to the solver, and the decisions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuml._warnings import warn
from gpuml.kernels.linalg.moments import column_moments
from gpuml.kernels.svm.kernel_matrix import (
    KINDS,
    Gram,
    KernelFunction,
    default_cache_bytes,
    gram_of,
)
from gpuml.kernels.svm.smo import Settings
from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.models._base.numeric import NumericEstimator
from gpuml.models._base.progress import progress_bar
from gpuml.models.preprocessing.scaler import SAMPLE_ROWS, sample_medians, winsorised
from gpuml.models.svm.decisions import (
    KernelCallable,
    bytes_per_row,
    called,
    decisions_of,
    linear_weights,
)
from gpuml.models.svm.duals import Problems, Solution, set_size, solve
from gpuml.models.svm.interior_point import InteriorPointFallback, is_polynomial
from gpuml.models.svm.kernel_cache import PrecomputedGram, whole_if_small
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

KERNELS = (*KINDS, "precomputed")
_DEFAULT_STEPS, _DEFAULT_STEPS_PER_ROW = 10_000_000, 100
_WIDE = 512  # columns from which a kernel value costs far more than looking one up


class SupportVectorMachine(NumericEstimator):
    """Fitted attributes have scikit-learn's layout and signs."""

    kernel: str | KernelCallable
    degree: int
    gamma: float | str
    coef0: float
    tol: float
    cache_size: float | None
    verbose: bool | int
    max_iter: int

    kernel_: tuple[str, float, float, float]
    """The kernel's name, gamma, coef0 and degree. Only OpenCV fits fractional degrees."""
    kernel_function_: KernelCallable
    """Present if the name is "callable"."""
    support_: HostArray
    support_vectors_: HostArray
    n_support_: HostArray
    dual_coef_: HostArray
    intercept_: HostArray
    n_iter_: Any
    fit_status_: int
    shape_fit_: tuple[int, int]

    @property
    def coef_(self) -> HostArray:
        """One weight vector for each decision function of a linear model."""
        if self.kernel_[0] != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel.")
        weights, _ = linear_weights(self)
        weights.flags.writeable = False  # An edit could not reach the support vectors.
        return weights

    def check_loaded(self) -> None:
        super().check_loaded()
        name, gamma, coef0, degree = self.kernel_
        if not (name == "callable" and callable(getattr(self, "kernel_function_", None))):
            params.choice("its kernel", name, KERNELS)
        params.real_number("its gamma", gamma, 0)
        params.real_number("its coef0", coef0, -np.inf)
        params.real_number("its degree", degree, 0, 2**31 - 1)
        n_groups, n_vectors = len(self.n_support_), len(self.support_)
        shape = (0, 0) if name == "precomputed" else (n_vectors, self.columns_.count)
        checks.finite_array(self.support_vectors_, shape, "support_vectors_")
        checks.finite_array(self.dual_coef_, (max(n_groups - 1, 1), n_vectors), "dual_coef_")
        checks.finite_array(self.intercept_, (len(class_pairs(n_groups)),), "intercept_ values")
        counts, most = self.n_support_, self.columns_.count if name == "precomputed" else np.inf
        if not (
            counts.shape == (len(getattr(self, "classes_", [0])),)
            and self.support_.ndim == 1
            and counts.dtype == self.support_.dtype == np.int32
            and (counts >= 0).all()
            and counts.sum(dtype=np.int64) == n_vectors
            and ((self.support_ >= 0) & (self.support_ < most)).all()
        ):
            raise ValueError("its support vectors do not fit their counts (support_, n_support_)")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.positive_only = self.kernel in ("chi2", "intersection")
        return tags

    def _kernel_name(self) -> str:
        kernel = self.kernel
        return "callable" if callable(kernel) else params.choice("kernel", kernel, KERNELS)

    def _training_rows(self, backend: Backend, X: Any) -> Array:
        name = self._kernel_name()
        rows = checks.training_matrix(backend, self._learn_columns(X))
        if name == "precomputed" and rows.shape[0] != rows.shape[1]:
            raise ValueError(f"A precomputed kernel must be square, but its shape is {rows.shape}.")
        self._refuse_negative(name, rows)
        self.shape_fit_ = rows.shape
        return rows

    def _gamma(self, backend: Backend, rows: Array) -> float:
        if not isinstance(self.gamma, str):
            gamma = params.real_number("gamma", self.gamma, 0)
        else:
            gamma = 1 / rows.shape[1]
            is_scaled = params.choice("gamma", self.gamma, ("scale", "auto")) == "scale"
            if is_scaled and self.kernel in ("poly", "sigmoid", "rbf", "chi2"):
                if self.kernel == "poly":  # The powers of a fill value must stay small.
                    moments = column_moments(backend, rows)
                    means, variances = moments.mean, moments.variance
                else:
                    _, means, variances = winsorised(backend, rows)
                variance = float((variances + np.square(means - means.mean())).mean())
                gamma = gamma / variance if variance else 1.0
        limits = np.finfo(rows.dtype)
        if gamma and not float(limits.tiny) <= gamma <= float(limits.max):
            raise ValueError(
                f"A gamma of {gamma:g} is beyond {rows.dtype}. Scale X or use float64."
            )
        return gamma

    def _solve(
        self, backend: Backend, rows: Array, order: HostArray, problems: Problems
    ) -> Solution:
        """Settle the kernel function and solve the problems, both over `rows[order]` alone."""
        layout, given, centre, fallback = problems.layout, rows, None, None
        max_steps = max(_DEFAULT_STEPS, _DEFAULT_STEPS_PER_ROW * len(order))
        if params.whole_number("max_iter", self.max_iter, -1, 2**62) >= 0:
            max_steps = int(self.max_iter)
        settings = Settings(problems.n_constraints, checks.positive("tol", self.tol), max_steps)
        cache_bytes: float = default_cache_bytes(backend)
        if self.cache_size is not None:
            cache_bytes = checks.positive("cache_size", self.cache_size) * 2**20
        degree = params.whole_number("degree", self.degree, 0, 2**31 - 1)
        coef0 = params.real_number("coef0", self.coef0, -np.inf)
        rows = rows if self.kernel == "precomputed" else rows[backend.asarray(order)]
        self.kernel_ = self._kernel_name(), self._gamma(backend, rows), coef0, degree

        def exact_rows(places: Any) -> Array:
            chosen = given[backend.asarray(order[places])].astype(np.float64, copy=False)
            chosen -= 0 if centre is None else backend.asarray(centre)
            return chosen

        gram: Gram
        if self.kernel == "precomputed":
            gram = PrecomputedGram(rows, backend.asarray(order), layout.groups)
        elif callable(self.kernel):
            backend.require_memory(len(rows) ** 2 * rows.itemsize, "a callable kernel's matrix")
            self.kernel_function_, on_host = self.kernel, to_host(rows)
            matrix = backend.contiguous(called(self.kernel, on_host, on_host), rows.dtype)
            gram = PrecomputedGram(matrix, backend.xp.arange(len(rows)), layout.groups)
        else:
            if self.kernel == "linear" and layout.lengths.all():
                # Values that sum to zero make the solution the same about any origin.
                centre = sample_medians(to_host(rows[:: len(rows) // SAMPLE_ROWS + 1]))
                rows -= backend.asarray(centre)
            gram = gram_of(backend, self._function(), rows, layout.groups)
            if rows.shape[1] >= _WIDE and len(rows) ** 2 * rows.itemsize <= cache_bytes:
                gram = whole_if_small(backend, gram, layout.groups, set_size(backend, layout))
            if is_polynomial(function := self._function()):
                fallback = InteriorPointFallback(backend, function, exact_rows, problems, settings)
        with progress_bar(None, "step", shown=bool(self.verbose)) as advance:
            solution = solve(
                backend, gram, rows.dtype, problems, settings, cache_bytes, advance, fallback
            )
        if fallback:
            solution.steps[...] -= fallback.steps_written_off
        if centre is not None:
            along = to_host(exact_rows(slice(None)) @ backend.asarray(centre))[layout.rows]
            shifts = layout.reduce(np.add, solution.values * along, 0.0).sum(axis=1)
            solution.rho[...] += shifts[:, None]
        self.fit_status_ = int(solution.gaps.max() > settings.tolerance)
        if self.fit_status_:
            warn(
                f"The solver stopped after {solution.steps.max():,} steps with a gap of "
                f"{solution.gaps.max():.3g}, above tol={self.tol}. Scale X, or raise max_iter.",
                ConvergenceWarning,
            )
        return solution

    def _keep_vectors(
        self, backend: Backend, rows: Array, order: HostArray, groups: HostArray, duals: HostArray
    ) -> None:
        """Keep the rows that have a coefficient. `duals` has a column for each of `order`."""
        used = np.flatnonzero(duals.any(axis=0))
        self.support_ = order[used].astype(np.int32)
        self.n_support_ = np.diff(np.searchsorted(used, groups)).astype(np.int32)
        self.dual_coef_ = np.ascontiguousarray(duals[:, used])
        if self.kernel == "precomputed":
            self.support_vectors_ = np.empty((0, 0), rows.dtype)
        else:
            self.support_vectors_ = to_host(rows[backend.asarray(order[used])])

    def _decide(
        self, X: Any, finish: Callable[[Backend, Array], Array], finish_bytes: int = 0
    ) -> Array:
        """`finish` applied to the decision values, which are float64 (functions, rows)."""

        def compute(backend: Backend, rows: Array) -> Array:
            self._refuse_negative(self.kernel_[0], rows)
            decisions = self._cached(backend, "ready", lambda: decisions_of(backend, self))(rows)
            return finish(backend, decisions)

        self._require_fitted()
        work_bytes = self._cached(None, "bytes", lambda: bytes_per_row(self)) + finish_bytes
        return self._map_rows(X, compute, work_bytes)

    def _cells_read_per_row(self) -> int:
        return 0 if self.kernel_[0] == "linear" else self.support_vectors_.size

    def _coefficient_sums(self) -> HostArray:
        """Of each decision function. Only a one-class model's are not held at zero."""
        return np.zeros(len(self.intercept_))

    def _function(self) -> KernelFunction:
        name, gamma, coef0, degree = self.kernel_
        return KernelFunction(KINDS.index(name), float(gamma), float(coef0), int(degree))

    def _groups(self) -> HostArray:
        return np.append(0, self.n_support_.cumsum(dtype=np.int64))

    def _refuse_negative(self, kernel: str, rows: Array) -> None:
        if kernel in ("chi2", "intersection") and len(rows) and float(rows.min()) < 0:
            row, column = divmod(int(rows.argmin()), rows.shape[1])
            raise ValueError(
                f"Negative values in data: the {kernel} kernel is for histograms, but "
                f"{self.columns_.place(column)} is negative in row {row}."
            )


def class_pairs(n_groups: int) -> HostArray:
    """(0, 1), (0, 2) ... (1, 2) ... A lone group is paired with itself."""
    numbers = np.arange(n_groups)
    return np.array((numbers[:, None] < numbers + (n_groups == 1)).nonzero()).T.copy()
