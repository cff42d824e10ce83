"""Novelty detection with a one-class SVM (Schölkopf et al., 2001)."""

from typing import Any

import numpy as np
from sklearn.base import OutlierMixin

from gpuml.models._base import weight_checks as checks
from gpuml.models.svm.base import class_pairs
from gpuml.models.svm.class_blocks import ClassBlocks
from gpuml.models.svm.duals import Problems
from gpuml.models.svm.single_function import SingleFunction
from gpuml.runtime.backend import Array, Backend, HostArray


class OneClassSVM(OutlierMixin, SingleFunction):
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
        return self._decide(X, lambda _, decisions: decisions[0] + float(self.offset_[0]))

    def _problems(
        self, backend: Backend, y: Any, weights: HostArray, order: HostArray, groups: HostArray
    ) -> Problems:
        layout, costs = ClassBlocks(groups, class_pairs(1), one_sided=True), weights[order]
        total = checks.positive("nu", self.nu, 1) * costs.sum(keepdims=True)
        return Problems(layout, costs, np.zeros(len(order)), layout.feasible_start(costs, total))

    def _coefficient_sums(self) -> HostArray:
        sums: HostArray = self.dual_coef_.sum(axis=1)
        return sums
