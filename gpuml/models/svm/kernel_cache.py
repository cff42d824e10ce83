"""Kernel values that all of a fit's problems share, in bounded memory."""

from itertools import pairwise
from typing import Any

import numpy as np

from gpuml.kernels.svm.kernel_matrix import Gram
from gpuml.kernels.svm.smo import Duals, update_gradient
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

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
        xp, n_groups, n_rows = backend.xp, len(groups) - 1, int(groups[-1])
        fitting = int(n_bytes // (n_rows * np.dtype(dtype).itemsize))
        self._n_slots = min(max(fitting, _FEWEST_SLOTS), n_rows)
        self._backend, self._gram, self._n_rows = backend, gram, n_rows
        self._longest = int(np.diff(groups).max())
        self._pool = xp.empty((self._n_slots, n_rows), dtype)
        # A segment's key is group * n_rows + row. One more key stands for no segment.
        self._no_key = n_groups * n_rows
        self._first_keys = xp.arange(n_groups + 1) * n_rows
        self._slot_of = xp.full(self._no_key + 1, -1, np.int32)
        self._last_used = xp.zeros(self._no_key + 1, np.int32)
        self._key_in = xp.full((n_groups, self._n_slots), self._no_key, np.int64)
        self._n_filled = np.zeros(n_groups, np.int64)
        self._clock = 0

    def apply(self, duals: Duals, side_groups: Array, rows: Array, changes: Array) -> None:
        """Bring the residuals up to date after the variables of `rows` have moved by `changes`.
        Both are (problems, q), and `side_groups` is (problems, 2)."""
        xp = self._backend.xp
        keys = side_groups[:, :, None] * self._n_rows + rows[:, None, :]
        keys = xp.where(changes[:, None, :] != 0, keys, self._no_key)
        self._clock += 1
        self._last_used[keys] = self._clock
        self._last_used[self._no_key] = 0
        slots = self._slot_of[keys]
        update_gradient(self._backend, duals, changes, slots, self._pool, self._longest)
        keys = xp.where(slots < 0, keys, self._no_key)
        missing = xp.flatnonzero((self._last_used == self._clock) & (self._slot_of < 0))
        bounds = to_host(xp.searchsorted(missing, self._first_keys))
        starts, stops = bounds[:-1], bounds[1:]
        while (counts := np.minimum(stops - starts, self._n_slots)).any():
            self._load(missing, starts, counts)
            slots = self._slot_of[keys]
            update_gradient(self._backend, duals, changes, slots, self._pool, self._longest)
            keys, starts = xp.where(slots < 0, keys, self._no_key), starts + counts

    def _load(self, missing: Array, starts: HostArray, counts: HostArray) -> None:
        """Compute `counts[g]` segments for each group g, whose keys are from `starts[g]` on."""
        xp, bounds = self._backend.xp, np.append(0, counts.cumsum())
        groups = np.repeat(np.arange(len(counts)), counts)
        ranks = np.arange(bounds[-1]) - bounds[groups]
        plan = np.stack([groups, ranks, starts[groups] + ranks, self._n_filled[groups] + ranks])
        on_device = xp.asarray(plan)
        group, keys, slots = on_device[0], missing[on_device[2]], on_device[3]
        self._n_filled += counts
        if self._n_filled.max() > self._n_slots:
            by_age = xp.argsort(self._last_used[self._key_in], axis=1, kind="stable")
            slots = by_age[group, on_device[1]]
            self._slot_of[self._key_in[group, slots]] = -1
        self._key_in[group, slots] = keys
        self._slot_of[keys] = slots.astype(np.int32)
        self._gram.fill(self._pool, keys - group * self._n_rows, slots, bounds)
