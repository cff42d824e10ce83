"""The two-loop recursion as four products with all the pairs, and two triangular systems."""

import numpy as np
from scipy.linalg.blas import dtrsv

from gpuml.kernels.dense.lbfgs_history import Preconditioner
from gpuml.kernels.dense.lbfgs_step import CHANGE, STEP, Iterate
from gpuml.runtime.backend import Array, Backend, to_host


class Pairs:
    """Steps and changes, in slots from 1 on."""

    def __init__(self, backend: Backend, size: int, capacity: int) -> None:
        self._backend, self._capacity = backend, capacity
        self._pairs = backend.xp.empty((2, 1 + capacity, size))
        self._by_age: list[int] = []

    def add(self, iterate: Iterate) -> None:
        by_age = self._by_age
        by_age.append(by_age.pop(0) if len(by_age) == self._capacity else len(by_age) + 1)
        self._pairs[:, by_age[-1]] = iterate.vectors[STEP : CHANGE + 1]

    def clear(self) -> bool:
        had_any, self._by_age = bool(self._by_age), []
        return had_any


class ProductHistory(Pairs):
    """Slot 0 takes the other vector of each sum over the pairs, which is then a single product."""

    def __init__(self, backend: Backend, size: int, capacity: int) -> None:
        super().__init__(backend, size, capacity)
        # Each step times the subgradient, in column 0, and times each change that is no older.
        self._products = np.zeros((1 + capacity, 1 + capacity))
        self._newest_curvature = 0.0

    def add(self, iterate: Iterate) -> None:
        super().add(iterate)
        self._newest_curvature = iterate.stats.curvature

    def newton_step(
        self, subgradient: Array, free: Array | None, precondition: Preconditioner
    ) -> tuple[Array, Array]:
        xp, end = self._backend.xp, 1 + len(self._by_age)
        self._pairs[1, 0] = subgradient
        pairs = self._pairs[:, :end] if free is None else self._pairs[:, :end] * free
        steps, changes, products = pairs[0], pairs[1], self._products[:end, :end]
        if end > 1 and free is None:  # The newest change is the difference of two gradients.
            projections, newest = to_host(steps[1:] @ subgradient), self._by_age[-1]
            products[1:, newest], products[1:, 0] = projections - products[1:, 0], projections
            products[newest, newest] = self._newest_curvature
        elif end > 1:
            products[1:] = to_host(steps[1:] @ changes.T)
        used = np.array([slot for slot in self._by_age if products[slot, slot] > 0], np.intp)
        if len(used) == 0:
            direction = -precondition(subgradient[None])[0]
            return direction, -(subgradient @ direction)
        # Only the upper triangle is read.
        upper, projections = products[used[:, None], used], products[used, 0]
        first, factors = dtrsv(upper, projections), np.zeros((2, end))
        factors[0, 0], factors[0, used], factors[1, used[-1]] = 1, -first, 1
        preconditioned = precondition(xp.asarray(factors) @ changes)
        of_residual, of_newest = to_host(preconditioned @ changes.T)
        size = upper[-1, -1] / of_newest[used[-1]]
        second = dtrsv(upper, upper.diagonal() * first - size * of_residual[used], trans=1)
        steps[0], factors[0, 0], factors[0, used] = preconditioned[0], -size, -second
        return xp.asarray(factors[0]) @ steps, float(size * of_residual[0] + second @ projections)
