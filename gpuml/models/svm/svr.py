"""Support vector regressors."""

from typing import Any

import numpy as np

from gpuml.data.validation import as_targets
from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.models._base.supervised import Regressor
from gpuml.models.svm.base import class_pairs
from gpuml.models.svm.class_blocks import ClassBlocks
from gpuml.models.svm.duals import Problems
from gpuml.models.svm.single_function import SingleFunction
from gpuml.runtime.backend import Array, Backend, HostArray, to_host


class _TubeRegressor(Regressor, SingleFunction):
    """Each row has two variables: one that pulls the function up, and one that pulls it down."""

    C: float

    def predict(self, X: Any) -> Array:
        return self._decide(X, lambda _, decisions: decisions[0])

    def _problems(
        self, backend: Backend, y: Any, weights: HostArray, order: HostArray, groups: HostArray
    ) -> Problems:
        layout, rows = ClassBlocks(groups, class_pairs(1)), np.tile(order, 2)
        targets = to_host(as_targets(backend, y, len(weights)))[rows]
        return self._tube(layout, checks.positive("C", self.C) * weights[rows], targets)

    def _tube(self, layout: ClassBlocks, costs: HostArray, targets: HostArray) -> Problems:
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

    def _tube(self, layout: ClassBlocks, costs: HostArray, targets: HostArray) -> Problems:
        epsilon = params.real_number("epsilon", self.epsilon, 0)
        return Problems(layout, costs, targets - epsilon * layout.signs)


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

    def _tube(self, layout: ClassBlocks, costs: HostArray, targets: HostArray) -> Problems:
        total = checks.positive("nu", self.nu, 1) * costs.sum(keepdims=True) / 4
        return Problems(
            layout, costs, targets, layout.feasible_start(costs, total), n_constraints=2
        )
