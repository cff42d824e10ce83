"""Kernel values that all of a fit's problems share, in bounded memory."""

from itertools import pairwise
from typing import Any

import numpy as np

from gpuml.kernels.svm.cache_table import Table, admit, loads_first, request, take_held
from gpuml.kernels.svm.kernel_matrix import Gram
from gpuml.kernels.svm.smo import Duals, update_gradient
from gpuml.runtime.backend import Array, Backend, HostArray

_FEWEST_SLOTS = 16
_USUAL_ROUNDS = 10


class PrecomputedGram:
    """A `Gram` that looks its values up. `order` lists the matrix's rows in their groups."""

    def __init__(self, matrix: Array, order: Array, groups: HostArray) -> None:
        self._matrix, self._order, self._groups = matrix, order, groups.tolist()

    def blocks(self, members: Array, sizes: Array) -> Array:
        rows = self._order[members]
        block = self._matrix[rows[:, :, None], rows[:, None, :]]
        return block.astype(block.dtype, order="C", copy=False)

    def fill(self, pool: Array, rows: Array, slots: Array, bounds: HostArray) -> None:
        for asked, group in zip(pairwise(bounds.tolist()), pairwise(self._groups), strict=True):
            own, columns = slice(*asked), slice(*group)
            values = self._matrix[self._order[rows[own]][:, None], self._order[columns][None, :]]
            pool[slots[own], columns] = values


def whole_if_small(backend: Backend, gram: Gram, groups: HostArray, set_size: int) -> Gram:
    """Compute the matrix once, where a few rounds of working sets would cost as much."""
    n_rows, n_groups = int(groups[-1]), len(groups) - 1
    if n_rows**2 > _USUAL_ROUNDS * max(1, n_groups * (n_groups - 1) // 2) * set_size**2:
        return gram
    members = backend.xp.arange(-(-n_rows // 32) * 32, dtype=np.int32) % n_rows
    matrix = gram.blocks(members[None], backend.xp.full(1, n_rows, np.int32))[0]
    return PrecomputedGram(matrix, members[:n_rows], groups)


class KernelCache:
    """Holds segments: the values of one row against one group of rows, which is a class.

    Every pair that has the class reads the same segments. Each group has the same number of
    slots, in its own columns of the pool, and gives up the ones that were used longest ago.
    """

    def __init__(
        self, backend: Backend, gram: Gram, groups: HostArray, dtype: Any, n_bytes: float
    ) -> None:
        n_groups, n_rows = len(groups) - 1, int(groups[-1])
        fitting = int(n_bytes // (n_rows * np.dtype(dtype).itemsize))
        self._n_slots = min(max(fitting, _FEWEST_SLOTS), n_rows)
        self._backend, self._gram, self._longest = backend, gram, int(np.diff(groups).max())
        self._pool = backend.xp.empty((self._n_slots, n_rows), dtype)
        self._table = Table.empty(backend, n_groups, n_rows, self._n_slots)
        self._n_filled = np.zeros(n_groups, np.int64)
        self._clock = 0

    def close(self) -> None:
        n_bytes = self._pool.nbytes
        del self._pool
        self._backend.release(n_bytes)

    def apply(self, duals: Duals, side_groups: Array, rows: Array, changes: Array) -> None:
        """Bring the residuals up to date after the variables of `rows` have moved by `changes`.
        Both are (problems, q), and `side_groups` is (problems, 2).

        Segments that are all loaded first are summed in one pass. The result then does not depend
        on the cache's size, which may follow the free memory.
        """
        backend, table = self._backend, self._table
        self._clock += 1
        keys, missing, starts, stops = request(
            backend, table, side_groups, rows, changes, self._clock
        )

        def add_held() -> None:
            slots = take_held(backend, table, keys)
            update_gradient(backend, duals, changes, slots, self._pool, self._longest)

        most_asked = min(max(len(starts) - 1, 1) * rows.shape[1], table.n_rows)
        if not (loads_first(backend) and most_asked <= self._n_slots and (starts < stops).any()):
            add_held()
        while (counts := np.minimum(stops - starts, self._n_slots)).any():
            self._load(missing, starts, counts)
            add_held()
            starts = starts + counts

    def _load(self, missing: Array, starts: HostArray, counts: HostArray) -> None:
        """Compute `counts[g]` segments for each group g, whose keys are from `starts[g]` on."""
        xp, table, bounds = self._backend.xp, self._table, np.append(0, counts.cumsum())
        groups = np.repeat(np.arange(len(counts)), counts)
        ranks = np.arange(bounds[-1]) - bounds[groups]
        plan = np.stack([groups, ranks, starts[groups] + ranks, self._n_filled[groups] + ranks])
        on_device = xp.asarray(plan)
        slots = on_device[3]
        self._n_filled += counts
        if self._n_filled.max() > self._n_slots:
            by_age = xp.argsort(table.last_used[table.key_in], axis=1, kind="stable")
            slots = by_age[on_device[0], on_device[1]]
        rows = admit(self._backend, table, missing, on_device[2], slots)
        self._gram.fill(self._pool, rows, slots, bounds)
