"""The CPU body: a tree per thread or, for a lone tree, all threads on its top and then a
subtree each."""

import heapq
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels.trees.forest import LEAF, Forest
from gpuml.kernels.trees.grow import BinnedTable, Limits, Targets
from gpuml.kernels.trees.grow.cpu_histogram import MIN_HISTOGRAM_ROWS, build_node_histograms
from gpuml.kernels.trees.grow.cpu_pairs import STAGED_WORDS
from gpuml.kernels.trees.grow.cpu_state import NO_SCORE, Problem, Work
from gpuml.kernels.trees.grow.cpu_tree import (
    DEPTH,
    FIRST,
    FRAME,
    GROW,
    HAS_HISTOGRAMS,
    INDEX,
    JOB_WORDS,
    KEY,
    NEXT_INDEX,
    SCORE,
    SEARCH,
    SPLIT,
    STOP,
    TREE_WEIGHT,
    init_roots,
    list_breadth_first,
    run_jobs,
)
from gpuml.kernels.trees.grow.nodes import (
    Nodes,
    assemble,
    can_share_candidates,
    node_histogram_size,
)
from gpuml.runtime.backend import HostArray
from gpuml.runtime.threads import new_stop_flag, run_tasks, spans

_SLACK = 64  # Kernels look ahead, and write without a branch, a little past the end.
_CODES_PER_TASK = 2**18  # Small trees are grown several to a call, or Python's share would show.
_SHORT_WORK = 2**28  # codes times levels times classes
_CODES_PER_FILL = 2**27
_MAX_TOP_SPLITS = 256
_FAIR_SHARES = 1.2  # of a thread's rows; a subtree no larger is left to one thread


class _Trees(NamedTuple):
    """Sized for the worst case; pages that a tree does not reach cost no memory."""

    nodes: Nodes
    samples: HostArray
    order: HostArray


def grow_trees(
    source: BinnedTable,
    targets: Targets,
    weights: Callable[[HostArray], HostArray],
    tree_keys: HostArray,
    limits: Limits,
    on_trees_done: Callable[[int], None],
) -> list[Any]:
    grower = _Grower(source, targets, limits)
    n_threads, n_codes = source.backend.n_threads, source.n_rows * limits.n_candidates
    tasks = spans(len(tree_keys), n_threads, 1, _CODES_PER_TASK // n_codes)
    max_trees = max(end - start for start, end in tasks)
    shares_threads = len(tree_keys) == 1 and n_threads > 1 and n_codes > _CODES_PER_TASK

    def grow(span: tuple[int, int]) -> Forest | None:
        keys = tree_keys[slice(*span)]
        forest = grower.grow(keys, weights(keys), max_trees, n_threads if shares_threads else 1)
        on_trees_done(len(keys))
        return forest

    is_short = len(tasks) == 1 and _is_surely_short(source, targets, limits, len(tree_keys))
    forests = run_tasks(grow, tasks, n_threads, None if is_short else grower.stop)
    if grower.stop[0]:
        raise CancelledError
    return forests


def _is_surely_short(source: BinnedTable, targets: Targets, limits: Limits, n_trees: int) -> bool:
    """Whether even the worst case is over so soon that no thread need listen for Ctrl-C."""
    if source.has_categories and targets.n_classes > 2:  # Each node may try 2**15 subsets.
        return False
    n_codes = n_trees * source.n_rows * source.values.shape[1]
    n_levels = min(limits.max_depth, source.n_rows)
    return bool(n_codes * n_levels * targets.n_sums < _SHORT_WORK)


class _Grower:
    def __init__(self, source: BinnedTable, targets: Targets, limits: Limits) -> None:
        self.source, self.targets, self.limits = source, targets, limits
        self.stop = new_stop_flag() if source.stop is None else source.stop
        self.problem = Problem.of(source, targets, limits, self.stop)
        self.node_histogram_size = node_histogram_size(source, targets, limits)
        is_plain = not (source.has_categories or source.probes or limits.n_surrogates)
        self.extras = None if is_plain and targets.n_responses <= 1 else True

    def grow(self, keys: HostArray, weights: HostArray, room: int, n_threads: int) -> Forest | None:
        """The trees, or None if the work was called off."""
        slots_per_tree = 2 * self.problem.n_rows
        jobs = np.zeros((len(keys), JOB_WORDS), np.int64)
        roots = jobs[:, INDEX] = np.arange(len(keys)) * slots_per_tree
        jobs[:, KEY], jobs[:, NEXT_INDEX] = keys.view(np.int64), roots + 1
        with self._borrowed(("trees", room), lambda: self._new_trees(room)) as trees:
            init_roots(weights, trees.samples, trees.nodes, jobs)
            if (
                self.node_histogram_size and self.problem.n_rows >= MIN_HISTOGRAM_ROWS
            ) or n_threads > 1:
                for job in jobs:
                    self._grow_from_the_top(trees, job, n_threads)
            else:
                self._run(trees, jobs, None, GROW)
            if self.stop[0]:
                return None
            sizes = np.empty(len(keys), np.int64)
            list_breadth_first(trees.nodes, roots, trees.order, sizes)
            order = trees.order[: sizes.sum()]
            return assemble(self.source, self.targets, trees.nodes, order, sizes, trees.samples[0])

    def _grow_from_the_top(self, trees: _Trees, root: HostArray, n_threads: int) -> None:
        """Split the largest nodes one by one, until the rest share out evenly as subtrees."""
        nodes = trees.nodes
        n_rows = int(nodes.n_rows[root[INDEX]])
        fair_shares = _FAIR_SHARES if self.node_histogram_size else _FAIR_SHARES / 4
        small_enough = n_rows if n_threads == 1 else n_rows * fair_shares / n_threads
        waiting = [(-n_rows, int(root[INDEX]), root, self._histograms_of(trees, root, n_threads))]
        for _ in range(_MAX_TOP_SPLITS):
            if not waiting or -waiting[0][0] <= small_enough or self.stop[0]:
                break
            _, index, job, histograms = heapq.heappop(waiting)
            if job[DEPTH] + (histograms is not None) >= self.limits.max_depth:
                self._finish(trees, job, histograms)
                continue
            narrowed = (
                job[None]
                if histograms is not None
                else self._with_best_column(trees, job, n_threads)
            )
            frames = self._run(trees, narrowed, histograms, SPLIT)
            if self.stop[0] or nodes.feature[index] == LEAF:
                continue
            larger, smaller = job.copy(), job.copy()
            larger[:FRAME], smaller[:FRAME] = frames[:FRAME], frames[FRAME:]
            part = self._histograms_of(trees, smaller, n_threads)
            if histograms is not None:
                histograms -= part
            for child, own in ((smaller, part), (larger, histograms)):
                heapq.heappush(
                    waiting, (-int(nodes.n_rows[child[INDEX]]), int(child[INDEX]), child, own)
                )
        run_tasks(lambda sample: self._finish(trees, *sample[2:]), sorted(waiting), n_threads)

    def _with_best_column(self, trees: _Trees, job: HostArray, n_threads: int) -> HostArray:
        """The job, told its best column if the threads can find that together."""
        if not can_share_candidates(self.source, self.limits):
            return job[None]
        max_columns = _CODES_PER_FILL // int(trees.nodes.n_rows[job[INDEX]])
        shares = spans(self.problem.n_columns, n_threads, 1, max_columns)
        searches = np.tile(job, (len(shares), 1))
        searches[:, [FIRST, STOP]], searches[:, SCORE] = shares, np.float64(NO_SCORE).view(np.int64)
        run_tasks(
            lambda search: self._run(trees, search[None], None, SEARCH), [*searches], n_threads
        )
        scores = searches[:, SCORE].view(np.float64)
        if scores.max() == NO_SCORE:
            return job[None]
        best: HostArray = searches[None, scores.argmax()]
        best[:, STOP] = best[:, FIRST] + 1
        return best

    def _finish(self, trees: _Trees, job: HostArray, histograms: HostArray | None) -> None:
        job[NEXT_INDEX] = 2 * trees.nodes.start[job[INDEX]] + 1
        self._run(trees, job[None], histograms, GROW)

    def _histograms_of(self, trees: _Trees, job: HostArray, n_threads: int) -> HostArray | None:
        if not self.node_histogram_size:
            return None
        start, n_rows = int(trees.nodes.start[job[INDEX]]), int(trees.nodes.n_rows[job[INDEX]])
        samples, n_columns = trees.samples[job[DEPTH] % 2, start:], self.problem.n_columns

        def fill(span: tuple[int, int]) -> HostArray:
            histograms = np.empty(self.node_histogram_size, np.int64)
            staged = np.empty(STAGED_WORDS, np.int64)
            build_node_histograms(
                self.problem, staged, samples[slice(*span)], int(job[TREE_WEIGHT]), histograms
            )
            return histograms

        pieces = spans(
            n_rows, n_threads, _CODES_PER_TASK // n_columns, _CODES_PER_FILL // n_columns
        )
        total, *others = run_tasks(fill, pieces, n_threads)
        for other in others:
            total += other
        return total

    def _run(
        self, trees: _Trees, jobs: HostArray, histograms: HostArray | None, action: int
    ) -> HostArray:
        def new_work() -> tuple[Work, HostArray]:
            n_frames = self.problem.n_rows.bit_length() + 1
            return Work.sized_for(self.problem), np.empty(
                (n_frames, self.node_histogram_size), np.int64
            )

        with self._borrowed("work", new_work) as (work, histogram_stack):
            jobs[:, HAS_HISTOGRAMS] = histograms is not None
            if histograms is not None:
                histogram_stack[0] = histograms
            arrays = trees.nodes, trees.samples, histogram_stack, jobs
            run_jobs(self.problem, work, *arrays, action, self.extras)
            frames: HostArray = work.stack[: 2 * FRAME].copy()
        return frames

    def _new_trees(self, count: int) -> _Trees:
        n_samples = count * self.problem.n_rows + _SLACK
        nodes = Nodes.empty(self.source, self.targets, self.limits, 2 * n_samples)
        return _Trees(nodes, np.empty((2, n_samples), np.int64), np.empty(2 * n_samples, np.int64))

    @contextmanager
    def _borrowed(self, kind: Any, make: Callable[[], Any]) -> Iterator[Any]:
        """Buffers that no other thread is using, kept for the next tree and the next call."""
        shape = (
            kind,
            self.targets.n_classes,
            self.targets.n_responses,
            self.targets.criterion,
            self.node_histogram_size,
            self.limits,
        )
        spare = self.source.scratch.setdefault(shape, [])
        try:
            buffers = spare.pop()
        except IndexError:
            buffers = make()
        yield buffers
        spare.append(buffers)
