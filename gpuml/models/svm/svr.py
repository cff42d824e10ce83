"""The SVMs with a single decision function: the two regressors, and novelty detection."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from gpuml.data.train_data import unpack
from gpuml.data.validation import as_sample_weight, as_targets
from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.models._base.supervised import Regressor
from gpuml.models.svm.base import SupportVectorMachine, class_pairs
from gpuml.models.svm.class_blocks import Sides
from gpuml.models.svm.duals import Problems
from gpuml.runtime.backend import Array, Backend, HostArray, to_host


class _SingleFunction(SupportVectorMachine):
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Solve the dual problem. Rows of zero weight are left out."""
        _, y, sample_weight = unpack(X, y, sample_weight)
        with self._fitting(X) as backend:
            rows = self._training_rows(backend, X)
            given = as_sample_weight(backend, sample_weight, len(rows))
            weights = np.ones(len(rows)) if given is None else to_host(given)
            order = np.flatnonzero(weights)
            groups = np.array([0, len(order)])
            problems = self._problems(backend, y, weights, order, groups)
            solution = self._solve(backend, rows, order, problems)
            duals = np.bincount(problems.sides.rows, solution.values)[None]
            self._keep_vectors(backend, rows, order, groups, duals)
            self.intercept_, self.n_iter_ = solution.levels.mean(axis=1), int(solution.steps[0])
        return self

    def _problems(
        self, backend: Backend, y: Any, weights: HostArray, order: HostArray, groups: HostArray
    ) -> Problems:
        raise NotImplementedError


class _TubeRegressor(Regressor, _SingleFunction):
    """Each row has two variables: one that pulls the function up, and one that pulls it down."""

    C: float

    def predict(self, X: Any) -> Array:
        return self._decide(X, lambda _, decisions: decisions[0])

    def _problems(
        self, backend: Backend, y: Any, weights: HostArray, order: HostArray, groups: HostArray
    ) -> Problems:
        sides, rows = Sides(groups, class_pairs(1)), np.tile(order, 2)
        targets = to_host(as_targets(backend, y, len(weights)))[rows]
        return self._tube(sides, checks.positive("C", self.C) * weights[rows], targets)

    def _tube(self, sides: Sides, limits: HostArray, targets: HostArray) -> Problems:
        raise NotImplementedError


class SVR(_TubeRegressor):
    """Support vector regression that ignores errors up to `epsilon`. See docs/svm.md."""

    epsilon: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def _tube(self, sides: Sides, limits: HostArray, targets: HostArray) -> Problems:
        epsilon = params.real_number("epsilon", self.epsilon, 0)
        return Problems(sides, limits, targets - epsilon * sides.signs)


class NuSVR(_TubeRegressor):
    """Support vector regression with at most a share `nu` outside its tube. See docs/svm.md."""

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def _tube(self, sides: Sides, limits: HostArray, targets: HostArray) -> Problems:
        total = checks.positive("nu", self.nu, 1) * limits.sum(keepdims=True) / 4
        return Problems(sides, limits, targets, sides.filled(limits, total), n_parts=2)


class OneClassSVM(OutlierMixin, _SingleFunction):
    """A boundary that leaves out at most a share `nu` of the training rows. See docs/svm.md."""

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    @property
    def offset_(self) -> HostArray:
        return -self.intercept_

    def predict(self, X: Any) -> Array:
        """1 inside the boundary, and -1 outside."""
        return self._decide(X, lambda backend, values: backend.xp.where(values[0] > 0, 1, -1))

    def decision_function(self, X: Any) -> Array:
        """Positive inside the boundary."""
        return self._decide(X, lambda _, decisions: decisions[0])

    def score_samples(self, X: Any) -> Array:
        """The decision function before `offset_` is subtracted."""
        return self.decision_function(X) + float(self.offset_[0])

    def _problems(
        self, backend: Backend, y: Any, weights: HostArray, order: HostArray, groups: HostArray
    ) -> Problems:
        sides, limits = Sides(groups, class_pairs(1), one_sided=True), weights[order]
        total = checks.positive("nu", self.nu, 1) * limits.sum(keepdims=True)
        return Problems(sides, limits, np.zeros(len(order)), sides.filled(limits, total))

    def _coefficient_sums(self) -> HostArray:
        sums: HostArray = self.dual_coef_.sum(axis=1)
        return sums
