"""The ring of pairs that every body keeps."""

from gpuml.kernels.dense.lbfgs_step import CHANGE, STEP, Iterate
from gpuml.runtime.backend import Backend


class Pairs:
    """Steps and changes, in slots from 1 on."""

    def __init__(self, backend: Backend, size: int, capacity: int) -> None:
        self._backend, self._capacity = backend, capacity
        self._pairs = backend.xp.empty((2, 1 + capacity, size))
        self._by_age: list[int] = []
        self._newest_curvature = 0.0

    def add(self, iterate: Iterate) -> None:
        by_age = self._by_age
        by_age.append(by_age.pop(0) if len(by_age) == self._capacity else len(by_age) + 1)
        self._pairs[:, by_age[-1]] = iterate.vectors[STEP : CHANGE + 1]
        self._newest_curvature = iterate.stats.curvature

    def clear(self) -> bool:
        had_any, self._by_age = bool(self._by_age), []
        return had_any
