"""The fit that the SVMs with a single decision function share."""

from typing import Any, Self

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.arguments import unpack
from gpuml.data.validation import as_sample_weight
from gpuml.models.svm.base import SupportVectorMachine
from gpuml.models.svm.duals import Problems
from gpuml.runtime.backend import Backend, HostArray, to_host


@documented()
class SingleFunction(SupportVectorMachine):
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Solve the dual problem. Rows of zero weight are left out.

        Parameters
        ----------
        $X_fit
        y : array-like of shape (n_samples,), default=None
            The target values. Leave it out with a `TrainData`. `OneClassSVM` ignores it.
        $sample_weight

        Returns
        -------
        $self
        """
        _, y, sample_weight = unpack(X, y, sample_weight)
        with self._fitting(X) as backend:
            rows = self._training_rows(backend, X)
            given = as_sample_weight(backend, sample_weight, len(rows))
            weights = np.ones(len(rows)) if given is None else to_host(given)
            order = np.flatnonzero(weights)
            groups = np.array([0, len(order)])
            problems = self._problems(backend, y, weights, order, groups)
            solution = self._solve(backend, rows, order, problems)
            duals = np.bincount(problems.layout.rows, solution.values)[None]
            self._keep_vectors(backend, rows, order, groups, duals)
            self.intercept_, self.n_iter_ = -solution.rho.mean(axis=1), int(solution.steps[0])
        return self

    def _problems(
        self, backend: Backend, y: Any, weights: HostArray, order: HostArray, groups: HostArray
    ) -> Problems:
        raise NotImplementedError
