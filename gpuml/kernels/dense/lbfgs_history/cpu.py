"""The two-loop recursion as four products with all the pairs, and two triangular systems."""

import numpy as np
from scipy.linalg.blas import dtrsv

from gpuml.kernels.dense.lbfgs_history import Preconditioner
from gpuml.kernels.dense.lbfgs_history.pairs import Pairs
from gpuml.runtime.backend import Array, Backend


class ProductHistory(Pairs):
    """Slot 0 takes the other vector of each sum over the pairs, which is then a single product."""

    def __init__(self, backend: Backend, size: int, capacity: int) -> None:
        super().__init__(backend, size, capacity)
        # Each step times the subgradient, in column 0, and times each change that is no older.
        self._products = np.zeros((1 + capacity, 1 + capacity))

    def newton_step(
        self, subgradient: Array, free: Array | None, precondition: Preconditioner
    ) -> tuple[Array, Array]:
        end = 1 + len(self._by_age)
        self._pairs[1, 0] = subgradient
        pairs = self._pairs[:, :end] if free is None else self._pairs[:, :end] * free
        steps, changes, products = pairs[0], pairs[1], self._products[:end, :end]
        if end > 1 and free is None:  # The newest change is the difference of two gradients.
            projections, newest = steps[1:] @ subgradient, self._by_age[-1]
            products[1:, newest], products[1:, 0] = projections - products[1:, 0], projections
            products[newest, newest] = self._newest_curvature
        elif end > 1:
            products[1:] = steps[1:] @ changes.T
        used = np.array([slot for slot in self._by_age if products[slot, slot] > 0], np.intp)
        if len(used) == 0:
            direction = -precondition(subgradient[None])[0]
            return direction, -(subgradient @ direction)
        # Only the upper triangle is read.
        upper, projections = products[used[:, None], used], products[used, 0]
        first, factors = dtrsv(upper, projections), np.zeros((2, end))
        factors[0, 0], factors[0, used], factors[1, used[-1]] = 1, -first, 1
        preconditioned = precondition(factors @ changes)
        of_residual, of_newest = preconditioned @ changes.T
        size = upper[-1, -1] / of_newest[used[-1]]
        second = dtrsv(upper, upper.diagonal() * first - size * of_residual[used], trans=1)
        steps[0], factors[0, 0], factors[0, used] = preconditioned[0], -size, -second
        return factors[0] @ steps, float(size * of_residual[0] + second @ projections)


history_for = ProductHistory
