"""The layout of an SVM's dual variables."""

from typing import Any

import numpy as np

from gpuml.runtime.backend import HostArray


class ClassBlocks:
    """Which training row each variable stands for, in the form that `gpuml.kernels.svm.smo` states.

    Rows stand in `groups`, one for each class, and `pairs` names the group on the positive and
    the negative side of each problem.
    """

    def __init__(self, groups: HostArray, pairs: HostArray, *, one_sided: bool = False) -> None:
        self.groups, self.pairs = groups, pairs
        self.first_rows = groups[pairs].ravel()
        self.lengths = groups[pairs + 1].ravel() - self.first_rows
        if one_sided:
            self.lengths[1::2] = 0
        self.offsets = np.concatenate(([0], self.lengths.cumsum()))
        self.max_variables = int((self.lengths[::2] + self.lengths[1::2]).max())
        self.rows = np.arange(self.offsets[-1]) + self.repeated(self.first_rows - self.offsets[:-1])
        self.signs = self.repeated(1.0 - np.arange(pairs.size) % 2 * 2)

    def repeated(self, per_side: HostArray) -> HostArray:
        return per_side.repeat(self.lengths)

    def opponents(self) -> HostArray:
        """Each variable's row in `dual_coef_`: the other class, less one if that comes later."""
        return self.repeated((self.pairs[:, ::-1] - [1, 0]).ravel())

    def reduce(self, operation: Any, per_variable: HostArray, identity: float) -> HostArray:
        """A ufunc's reduction over each side, as (problems, 2)."""
        reduced = operation.reduceat(np.append(per_variable, identity), self.offsets[:-1])
        result: HostArray = reduced.reshape(-1, 2)
        return result

    def feasible_start(self, costs: HostArray, totals: HostArray) -> HostArray:
        """Values that give each side its problem's total, on as few variables as possible."""
        before = costs.cumsum() - costs
        before -= self.repeated(np.append(before, 0)[self.offsets[:-1]])
        values: HostArray = np.clip(self.repeated(totals.repeat(2)) - before, 0, costs) * self.signs
        return values
