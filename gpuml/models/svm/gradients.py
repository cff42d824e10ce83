"""Two ways to keep an SVM's scores up to date as its variables move."""

from typing import Any

import numpy as np

from gpuml.kernels.svm.kernel_matrix import Gram
from gpuml.kernels.svm.smo import Duals, WorkingSets, lower_scores
from gpuml.models.svm.class_blocks import Sides
from gpuml.models.svm.kernel_cache import KernelCache
from gpuml.runtime.backend import Array, Backend, HostArray


class Scoring:
    """The solver reports every move twice, and a subclass acts on one of the two reports."""

    def __init__(self, backend: Backend, sides: Sides, duals: Duals) -> None:
        self._backend, self._sides, self._duals = backend, sides, duals

    def start(self, values: HostArray, set_size: int) -> None:
        """Account for first values that are not zero."""
        raise NotImplementedError

    def after_batch(self, first: int, changes: Array, blocks: Array) -> None:
        """The sets of the problems from `first` on have moved. `blocks` are their matrices."""

    def after_round(self, sets: WorkingSets) -> None:
        """All the sets have moved."""


class FromCache(Scoring):
    """For any problems: each row that moved is compared with all the rows of its two sides."""

    def __init__(
        self, backend: Backend, gram: Gram, sides: Sides, duals: Duals, dtype: Any, n_bytes: float
    ) -> None:
        super().__init__(backend, sides, duals)
        self._cache = KernelCache(backend, gram, sides.groups, dtype, n_bytes)
        self._pairs = backend.asarray(sides.pairs)

    def start(self, values: HostArray, set_size: int) -> None:
        for moves in _in_sets(self._sides, values, set_size):
            self._cache.apply(self._duals, self._pairs, *map(self._backend.asarray, moves))

    def after_round(self, sets: WorkingSets) -> None:
        self._cache.apply(self._duals, self._pairs, sets.rows, sets.changes)


class FromBlocks(Scoring):
    """For problems that each fit one set, whose matrix then has every value that is needed."""

    def __init__(
        self, backend: Backend, gram: Gram, sides: Sides, duals: Duals, batch: int
    ) -> None:
        super().__init__(backend, sides, duals)
        self._gram, self._batch = gram, batch
        self._first_columns = backend.asarray(sides.bounds[:-1] - sides.bounds[:-1:2].repeat(2))

    def start(self, values: HostArray, set_size: int) -> None:
        sizes = (self._sides.lengths[::2] + self._sides.lengths[1::2]).astype(np.int32)
        is_member = np.arange(set_size) < sizes[:, None]
        rows, changes = np.zeros(is_member.shape, np.int32), np.zeros(is_member.shape)
        rows[is_member], changes[is_member] = self._sides.rows, values
        rows, sizes, changes = map(self._backend.asarray, (rows, sizes, changes))
        for first in range(0, len(sizes), self._batch):
            own = slice(first, first + self._batch)
            self.after_batch(first, changes[own], self._gram.blocks(rows[own], sizes[own]))

    def after_batch(self, first: int, changes: Array, blocks: Array) -> None:
        xp, (count, size) = self._backend.xp, changes.shape
        start, stop = 2 * first, 2 * (first + count)
        duals = self._duals._replace(
            bounds=self._duals.bounds[start : stop + 1], first_rows=self._first_columns[start:stop]
        )
        lines = xp.arange(count * size, dtype=np.int32).reshape(count, 1, size)
        slots = xp.where(changes[:, None, :] != 0, lines, np.int32(-1)).repeat(2, axis=1)
        lower_scores(self._backend, duals, changes, slots, blocks.reshape(-1, size), size)


def _in_sets(sides: Sides, values: HostArray, size: int) -> list[tuple[HostArray, HostArray]]:
    """The values that are not zero and their rows, in arrays of shape (problems, size)."""
    moved = np.flatnonzero(values)
    problem = np.searchsorted(sides.bounds[::2], moved, side="right") - 1
    turn, place = np.divmod(np.arange(len(moved)) - np.searchsorted(problem, problem), size)
    shape = turn.max(initial=0) + 1, len(sides.pairs), size
    rows, changes = np.zeros(shape, np.int32), np.zeros(shape)
    rows[turn, problem, place], changes[turn, problem, place] = sides.rows[moved], values[moved]
    return list(zip(rows, changes, strict=True))
