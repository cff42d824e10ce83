"""The CPU body: all threads as one team on each tree or, with many classes, a tree per thread."""

from functools import partial
from typing import Any

import numpy as np

from gpuml.kernels._cpu.simd import aligned_zeros
from gpuml.kernels._cpu.spin_barrier import run_phases
from gpuml.kernels.trees.binning import N_BINS
from gpuml.kernels.trees.boost import MAX_SHARED_BYTES, PINBALL, AllReduce, Objective, Rows
from gpuml.kernels.trees.boost import cpu_steps as steps
from gpuml.kernels.trees.boost.cpu_leaves import RADIX
from gpuml.kernels.trees.boost.cpu_losses import BLOCK, Scores
from gpuml.kernels.trees.grow import cpu_frontier as at
from gpuml.kernels.trees.grow.best_first import NODE, Features, NewtonLimits
from gpuml.kernels.trees.grow.cpu_frontier import COLUMN_STRIDE, Frontier, Table
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks

_CELLS_WORTH_A_THREAD = 2**16  # of a tree: its rows' codes, and its leaves' bins
_SMALL_BYTES = 2**25  # Histograms may take this much, or a share of what the table does.
_BYTES_PER_CODE = 3
_MIN_SLOTS, _MAX_SLOTS = 4, 256  # A leaf that had to give up its histograms sums both its children.


class Rounds:
    def __init__(
        self,
        backend: Backend,
        rows: Rows,
        features: Features,
        limits: NewtonLimits,
        objective: Objective,
        all_reduce: AllReduce | None,
    ) -> None:
        (n_outputs, n_rows), n_columns = rows.scores.shape, len(features.n_bins)
        slot_bytes, n_threads = n_columns * N_BINS * 16, backend.n_threads
        subtracts = not all_reduce or limits.max_leaves * slot_bytes <= MAX_SHARED_BYTES
        self.table = Table.of(
            rows.codes, features, limits, rows.n_all_rows, bool(all_reduce), subtracts
        )
        # A read-only array would be another type to Numba, and compile everything again.
        writable = partial(np.require, requirements=["C", "W"])
        self.rows = Scores(
            writable(rows.targets),
            writable(rows.weights),
            writable(rows.is_held_out),
            rows.scores,
            np.empty((n_outputs, n_rows, 2), np.float32),
            n_rows,
            n_outputs,
            rows.first_row,
            len(rows.weights) > 0,
            len(rows.is_held_out) > 0,
            objective,
        )
        self.bounds, self.all_reduce = np.zeros(2 * n_outputs, np.int32), all_reduce
        # No more than half as many leaves are ever both open and sure of a turn.
        self.n_slots = limits.max_leaves // 2 + 3
        room = max(_SMALL_BYTES, _BYTES_PER_CODE * n_rows * n_columns)
        if not (all_reduce and subtracts):
            self.n_slots = min(self.n_slots, max(room // slot_bytes, _MIN_SLOTS), _MAX_SLOTS)
        n_cells = n_rows * n_columns + limits.max_leaves * int(features.n_bins.sum())
        self.team = _Team(self, min(max(n_cells // _CELLS_WORTH_A_THREAD, 1), n_threads))
        self.n_threads = n_threads = min(n_threads, n_outputs * n_cells // _CELLS_WORTH_A_THREAD)
        has_room = n_threads * (self.n_slots * slot_bytes + 8 * n_rows) <= room
        self.n_alone = 0
        """How many of a round's trees get a thread each, which wastes the least."""
        n_tasks = self.team.tree.n_tasks
        if n_threads > 1 and n_outputs >= max(n_tasks, 2) and has_room and not all_reduce:
            self.n_alone = n_outputs - n_outputs % n_threads * (n_tasks == n_threads)
        self.idle: list[_Team] = []
        self.results = [self.team.run(steps.LOSSES, 0)] if objective.tracks_loss else []

    def add(self, first: int, count: int) -> None:
        if not self.n_alone:
            self.results.append(self.team.run(steps.GRADIENTS, first, n_rounds=count))
            return
        for number in range(first, first + count):
            self.team.run(steps.GRADIENTS, number)
            grow = partial(self._grow_alone, number)
            self.results += run_tasks(grow, range(self.n_alone), self.n_threads)
            for output in range(self.n_alone, self.rows.n_outputs):
                self.results.append(self.team.run(steps.LIST, number, output))
            if self.rows.objective.tracks_loss:
                self.results.append(self.team.run(steps.LOSSES, number))

    def scores(self) -> HostArray:
        scores: HostArray = self.rows.scores
        return scores

    def losses(self) -> HostArray:
        return self._joined()[2]

    def nodes(self) -> tuple[HostArray, HostArray]:
        return self._joined()[0].view(NODE), self._joined()[1]

    def _joined(self) -> tuple[HostArray, ...]:
        if len(self.results) > 1:
            self.results = [tuple(map(np.concatenate, zip(*self.results, strict=True)))]
        return self.results[0]

    def _grow_alone(self, number: int, output: int) -> tuple[HostArray, ...]:
        try:
            team = self.idle.pop()
        except IndexError:
            team = _Team(self, 1)
        result = team.run(steps.LIST, number, output)
        self.idle.append(team)
        return result


class _Team:
    def __init__(self, fit: Rounds, n_tasks: int) -> None:
        self.table, self.rows, self.all_reduce = fit.table, fit.rows, fit.all_reduce
        self.tree = Frontier.sized_for(fit.table, n_tasks, fit.n_slots)
        n_outputs, stride = fit.rows.n_outputs, -(-2 * fit.rows.n_outputs // 16) * 16
        n_counted = self.tree.max_nodes * (fit.rows.objective.loss == PINBALL)
        self.job = steps.Job(
            words=aligned_zeros((steps.JOB_WORDS,), np.int64),
            bounds=fit.bounds,
            task_bounds=aligned_zeros((n_tasks, stride), np.int32),
            task_losses=aligned_zeros((n_tasks, stride), np.int64),
            powers=np.empty((n_tasks, n_outputs, BLOCK)),
            digit_counts=np.empty((n_tasks, n_counted, RADIX), np.int64),
            tree_sizes=None,
            losses=None,
            task_stride=stride,
        )

    def run(
        self, step: int, number: int, output: int = 0, *, n_rounds: int = 0
    ) -> tuple[HostArray, ...]:
        """Whole rounds from `number` on, or else one piece of it. Returns the new trees' records as
        int32, their sizes, and the new losses."""
        n_trees, words = n_rounds * self.rows.n_outputs or 1, self.job.words
        records = np.zeros(n_trees * self.tree.max_nodes * NODE.itemsize // 4, np.int32)
        sizes, losses = np.empty(n_trees, np.int64), np.zeros((n_rounds or 1, 2, 2), np.int64)
        tree, job = (
            self.tree._replace(records=records),
            self.job._replace(tree_sizes=sizes, losses=losses),
        )
        words[:] = step, steps.RUNNING, number, number + n_rounds - 1, output, not n_rounds, 0, 0, 0
        tree.words[at.FIRST_RECORD] = 0
        extras = self.table.has_categories or self.rows.objective.loss == PINBALL or None
        work = partial(steps.take_steps, self.table, self.rows, tree, job, extras)
        while True:
            run_phases(work, tree.n_tasks)
            if words[steps.MODE] == steps.DONE:
                break
            if self.all_reduce:
                self._share(self.all_reduce, words[steps.STEP])
            words[steps.MODE], tree.words[at.WORK] = steps.RESUMED, 0
        used = records[: tree.words[at.FIRST_RECORD] * NODE.itemsize // 4].copy()
        return used, sizes[: words[steps.N_TREES]], losses[: words[steps.N_LOSSES]]

    def _share(self, all_reduce: AllReduce, step: int) -> None:
        """Put the sums over all machines in the first task's place, and zero in the others'."""
        tree, job, table = self.tree, self.job, self.table
        if step == steps.GRADIENTS:
            own: Any = job.task_bounds[:, : len(job.bounds)]
            own[0] = all_reduce(own.max(axis=0).reshape(-1, 2), "max").ravel()
        elif step == steps.SELECT:
            own = job.digit_counts[:, : tree.words[at.N_NODES]]
            own[0], own[1:] = all_reduce(own.sum(axis=0), "sum"), 0
        else:
            filled, n_parts = tree.words[at.FILLED], tree.words[at.N_PARTS]
            slots = tree.histograms.reshape(-1, table.n_columns, COLUMN_STRIDE)[..., : 2 * N_BINS]
            own = slots[tree.nodes[filled * at.NODE_WORDS + at.SLOT]]
            own += slots[tree.n_slots :][: n_parts - 1].sum(axis=0)
            total = all_reduce(np.append(own, tree.squares.sum() * (filled == 0)), "sum")
            own[:], tree.words[at.N_PARTS] = total[:-1].reshape(own.shape), 1
            tree.squares[0], tree.squares[1:] = total[-1], 0
