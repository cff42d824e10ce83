"""Two ways to keep the dual gradient up to date as an SVM's variables move.

The solver reports each move twice, with a batch of working sets and at the end of the round. Each
class acts on one of the two reports.
"""

import numpy as np

from gpuml.kernels.svm.kernel_matrix import Gram
from gpuml.kernels.svm.smo import Duals, WorkingSets, update_gradient
from gpuml.models.svm.class_blocks import ClassBlocks
from gpuml.models.svm.kernel_cache import KernelCache
from gpuml.runtime.backend import Array, Backend, HostArray


class UpdateFromCache:
    """For any problems: each row that moved is compared with all the rows of its two sides."""

    def __init__(
        self, backend: Backend, cache: KernelCache, layout: ClassBlocks, duals: Duals
    ) -> None:
        self._backend, self._cache, self._layout, self._duals = backend, cache, layout, duals
        self._pairs = backend.asarray(layout.pairs)

    def start(self, values: HostArray, set_size: int) -> None:
        """Account for initial values that are not zero."""
        for moves in _in_sets(self._layout, np.flatnonzero(values), values, set_size):
            self._cache.apply(self._duals, self._pairs, *map(self._backend.asarray, moves))

    def after_batch(self, first: int, changes: Array, blocks: Array) -> None:
        pass

    def after_round(self, sets: WorkingSets) -> None:
        self._cache.apply(self._duals, self._pairs, sets.rows, sets.changes)


class UpdateFromBlocks:
    """For problems that each fit one set, whose matrix then has every value that is needed."""

    def __init__(
        self, backend: Backend, gram: Gram, layout: ClassBlocks, duals: Duals, batch: int
    ) -> None:
        self._backend, self._gram, self._layout, self._duals = backend, gram, layout, duals
        self._first_columns = backend.asarray(layout.offsets[:-1] - layout.offsets[:-1:2].repeat(2))
        self._batch = batch

    def start(self, values: HostArray, set_size: int) -> None:
        (moves,) = _in_sets(self._layout, np.arange(len(values)), values, set_size)
        rows, changes = map(self._backend.asarray, moves)
        sizes = self._backend.asarray(np.diff(self._layout.offsets[::2]), np.int32)
        for first in range(0, len(sizes), self._batch):
            span = slice(first, first + self._batch)
            self.after_batch(first, changes[span], self._gram.blocks(rows[span], sizes[span]))

    def after_batch(self, first: int, changes: Array, blocks: Array) -> None:
        """The sets of the problems from `first` on have moved. `blocks` are their matrices."""
        xp, (count, size) = self._backend.xp, changes.shape
        start, stop = 2 * first, 2 * (first + count)
        duals = self._duals._replace(
            offsets=self._duals.offsets[start : stop + 1],
            first_rows=self._first_columns[start:stop],
        )
        members = xp.arange(count * size, dtype=np.int32).reshape(count, 1, size)
        slots = xp.where(changes[:, None, :] != 0, members, np.int32(-1)).repeat(2, axis=1)
        update_gradient(self._backend, duals, changes, slots, blocks.reshape(-1, size), size)

    def after_round(self, sets: WorkingSets) -> None:
        pass


def _in_sets(
    layout: ClassBlocks, variables: HostArray, values: HostArray, size: int
) -> list[tuple[HostArray, HostArray]]:
    """The rows and the values of these variables, in arrays of shape (problems, size)."""
    problem = np.searchsorted(layout.offsets[::2], variables, side="right") - 1
    turn, rank = np.divmod(np.arange(len(variables)) - np.searchsorted(problem, problem), size)
    shape = turn.max(initial=0) + 1, len(layout.pairs), size
    rows, changes = np.zeros(shape, np.int32), np.zeros(shape)
    rows[turn, problem, rank] = layout.rows[variables]
    changes[turn, problem, rank] = values[variables]
    return list(zip(rows, changes, strict=True))
