"""Novelty detection with a one-class SVM (Schölkopf et al., 2001)."""

from typing import Any

import numpy as np
from sklearn.base import OutlierMixin

from gpuml._docstrings import documented
from gpuml.models._base import weight_checks as checks
from gpuml.models.svm.base import class_pairs
from gpuml.models.svm.class_blocks import ClassBlocks
from gpuml.models.svm.decisions import KernelCallable
from gpuml.models.svm.duals import Problems
from gpuml.models.svm.glossary import GLOSSARY
from gpuml.models.svm.single_function import SingleFunction
from gpuml.runtime.backend import Array, Backend, HostArray


@documented(GLOSSARY)
class OneClassSVM(OutlierMixin, SingleFunction):
    """Novelty detection: a boundary that leaves out at most a share `nu` of the training rows.

    Parameters
    ----------
    $nu
    $kernel
    $solver
    $n_jobs
    $device

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        `score_samples` on the boundary, which is minus `intercept_`.
    $fitted
    $columns_

    Notes
    -----
    Unlike in scikit-learn, the solver has a finite step limit, and there are two more kernels.
    Where a small `nu` makes the decisions smaller than `tol`, it goes on at a finer tolerance.

    Examples
    --------
    >>> import gpuml
    >>> model = gpuml.OneClassSVM(nu=0.1, gamma=0.05).fit([[0], [1], [2], [3], [4]])
    >>> model.predict([[2], [20]]).tolist()
    [1, -1]
    """

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | KernelCallable = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float | None = None,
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
        """Whether each row is like the training rows.

        Parameters
        ----------
        $X

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            1 inside the boundary, and -1 outside.
        """
        return self._decide(X, lambda backend, values: backend.xp.where(values[0] > 0, 1, -1))

    def decision_function(self, X: Any) -> Array:
        """`score_samples` minus `offset_`.

        Parameters
        ----------
        $X

        Returns
        -------
        decisions : ndarray of shape (n_samples,)
            Positive inside the boundary.
        """
        return self._decide(X, lambda _, decisions: decisions[0])

    def score_samples(self, X: Any) -> Array:
        """The weighted sum of each row's kernel values with the support vectors.

        Parameters
        ----------
        $X

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Higher for more usual rows.
        """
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
