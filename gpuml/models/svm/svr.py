"""Support vector regressors."""

from typing import Any

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.validation import as_targets
from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.models._base.supervised import Regressor
from gpuml.models.svm.base import class_pairs
from gpuml.models.svm.class_blocks import ClassBlocks
from gpuml.models.svm.decisions import KernelCallable
from gpuml.models.svm.duals import Problems
from gpuml.models.svm.glossary import GLOSSARY
from gpuml.models.svm.single_function import SingleFunction
from gpuml.runtime.backend import Array, Backend, HostArray, to_host


@documented()
class _TubeRegressor(Regressor, SingleFunction):
    """Each row has two variables: one that pulls the function up, and one that pulls it down."""

    C: float

    def predict(self, X: Any) -> Array:
        """The fitted function.

        Parameters
        ----------
        $X

        Returns
        -------
        values : ndarray of shape (n_samples,)
            As float64.
        """
        return self._decide(X, lambda _, decisions: decisions[0])

    def _problems(
        self, backend: Backend, y: Any, weights: HostArray, order: HostArray, groups: HostArray
    ) -> Problems:
        layout, rows = ClassBlocks(groups, class_pairs(1)), np.tile(order, 2)
        targets = to_host(as_targets(backend, y, len(weights)))[rows]
        return self._tube(layout, checks.positive("C", self.C) * weights[rows], targets)

    def _tube(self, layout: ClassBlocks, costs: HostArray, targets: HostArray) -> Problems:
        raise NotImplementedError


@documented(GLOSSARY)
class SVR(_TubeRegressor):
    """Support vector regression that ignores errors up to `epsilon`.

    It works best on columns of similar scale. `C` and `epsilon` depend on the units of y.

    Parameters
    ----------
    $C
    epsilon : float, default=0.1
        The half-width of the tube within which an error costs nothing.
    $kernel
    $solver
    $n_jobs
    $device

    Attributes
    ----------
    $fitted
    $columns_

    Notes
    -----
    Unlike in scikit-learn, the solver has a finite step limit, and there are two more kernels.

    Examples
    --------
    >>> import gpuml
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> gpuml.SVR(kernel="linear", C=10, epsilon=0).fit(X, y).predict([[5]]).round(1).tolist()
    [11.0]
    """

    epsilon: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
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

    def _tube(self, layout: ClassBlocks, costs: HostArray, targets: HostArray) -> Problems:
        epsilon = params.real_number("epsilon", self.epsilon, 0)
        return Problems(layout, costs, targets - epsilon * layout.signs)


@documented(GLOSSARY)
class NuSVR(_TubeRegressor):
    """Support vector regression with at most a share `nu` of the rows outside its tube.

    It is `SVR` with the width of the tube fitted, and not given.

    Parameters
    ----------
    $nu
    $C
    $kernel
    $solver
    $n_jobs
    $device

    Attributes
    ----------
    $fitted
    $columns_

    Notes
    -----
    Unlike in scikit-learn, the solver has a finite step limit, and there are two more kernels.

    Examples
    --------
    >>> import gpuml
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> gpuml.NuSVR(kernel="linear", C=10).fit(X, y).predict([[5]]).round(1).tolist()
    [11.0]
    """

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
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

    def _tube(self, layout: ClassBlocks, costs: HostArray, targets: HostArray) -> Problems:
        total = checks.positive("nu", self.nu, 1) * costs.sum(keepdims=True) / 4
        return Problems(
            layout, costs, targets, layout.feasible_start(costs, total), n_constraints=2
        )
