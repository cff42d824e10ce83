"""A round as a series of steps, most of them too short to hand out from Python.

All tasks of a team take a step side by side, and the last to finish it plans the next.
"""

from typing import NamedTuple

from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer, recast, wide
from gpuml.kernels._cpu.jit import inlined, kernel
from gpuml.kernels._cpu.references import by_reference
from gpuml.kernels._cpu.spin_barrier import STALLED, claim_task, finish_task, is_last_to_arrive
from gpuml.kernels.trees.boost import PINBALL
from gpuml.kernels.trees.boost.cpu_leaves import (
    N_DIGITS,
    add_leaf_values,
    choose_digits,
    count_digits,
)
from gpuml.kernels.trees.boost.cpu_losses import BLOCK, Scores, add_losses, find_gradients
from gpuml.kernels.trees.grow import cpu_frontier as at
from gpuml.kernels.trees.grow.cpu_best_first import (
    fill_children,
    open_searched,
    split_best,
    square_scale,
    start_tree,
    total_root,
)
from gpuml.kernels.trees.grow.cpu_frontier import Frontier, Table, reals, record_of
from gpuml.kernels.trees.grow.cpu_team import (
    fill_histograms,
    list_rows,
    partition_rows,
    search_columns,
)
from gpuml.kernels.trees.hashing import FOR_TREE, draw
from gpuml.runtime.backend import HostArray

GRADIENTS, LIST, FILL, SEARCH, PARTITION, SELECT, UPDATE, LOSSES = range(8)
RUNNING, PAUSED, RESUMED, DONE = range(4)
"""A team pauses after a step whose sums must be shared with other machines, and now and then so
that Python can hear Ctrl-C."""
STEP, MODE, ROUND, LAST_ROUND, OUTPUT, IS_PIECE, DIGIT, N_TREES, N_LOSSES, JOB_WORDS = range(10)
"""A job is whole rounds or, if IS_PIECE, the gradients, one tree or the losses of one."""
_ENDLESS, _WORK_BETWEEN_PAUSES = 2**40, 2**29


class Job(NamedTuple):
    words: Pointer
    bounds: Pointer
    """int32 (outputs, 2), which all teams share."""
    task_bounds: Pointer
    task_losses: Pointer
    powers: Pointer
    digit_counts: Pointer
    tree_sizes: Pointer
    losses: Pointer
    task_stride: int
    """Of `task_bounds` and `task_losses`: whole cache lines."""


@kernel
def take_steps(
    table_arrays: Table,
    row_arrays: Scores,
    tree_arrays: Frontier,
    job_arrays: Job,
    extras: bool | None,
    counter_array: HostArray,
    worker: int,
) -> bool:
    """Work until the job is PAUSED or DONE, as `run_phases` expects. If `extras` is None, the code
    for categories and for quantiles in the leaves is not compiled."""
    table, rows = by_reference(table_arrays), by_reference(row_arrays)
    tree, job = by_reference(tree_arrays), by_reference(job_arrays)
    words, counters = job.words, pointer(counter_array)
    while True:
        phase, task = claim_task(counters, tree.n_tasks, _ENDLESS, worker)
        if phase == STALLED or words[MODE] in (PAUSED, DONE):
            return bool(phase != STALLED)
        if words[MODE] == RUNNING:
            _take_step(table, rows, tree, job, task, extras)
        if is_last_to_arrive(counters, tree.n_tasks):
            is_summing = table.is_shared and words[STEP] in (GRADIENTS, FILL, SELECT)
            is_due = is_summing or (
                words[STEP] == FILL and tree.words[at.WORK] > _WORK_BETWEEN_PAUSES
            )
            words[MODE] = PAUSED if is_due and words[MODE] == RUNNING else RUNNING
            if words[MODE] == RUNNING:
                words[STEP] = _plan_step(table, rows, tree, job, extras)
        finish_task(counters)


@inlined
def _round_key(rows: Scores, job: Job) -> int:
    return int(wide(draw(rows.objective.seed, FOR_TREE, job.words[ROUND])))


@inlined
def _own_bounds(rows: Scores, job: Job) -> Pointer:
    return advance(recast(job.bounds, rows.pairs), 2 * job.words[OUTPUT])


@inlined
def _take_step(
    table: Table, rows: Scores, tree: Frontier, job: Job, task: int, extras: bool | None
) -> None:
    step, first_row = job.words[STEP], job.words[OUTPUT] * rows.n_rows
    pairs = advance(rows.pairs, 2 * first_row)
    if step == FILL:
        fill_histograms(table, tree, task, pairs)
    elif step == SEARCH:
        search_columns(table, tree, task, extras)
    elif step == PARTITION:
        partition_rows(table, tree, task)
    elif step == LIST:
        list_rows(table, tree, task, pairs, square_scale(table, _own_bounds(rows, job)))
    elif extras is not None and step == SELECT:
        count_digits(table, tree, task, rows, job.words[DIGIT], job.digit_counts)
    elif step == UPDATE:
        add_leaf_values(tree, task, advance(rows.scores, first_row))
    else:
        bounds = advance(job.task_bounds, task * job.task_stride)
        sums = advance(job.task_losses, task * job.task_stride)
        powers = advance(job.powers, task * rows.n_outputs * BLOCK)
        for word in range(job.task_stride):
            bounds[word] = sums[word] = 0
        for first in range(task * tree.stretch, rows.n_rows, tree.n_tasks * tree.stretch):
            stop = min(first + tree.stretch, rows.n_rows)
            for start in range(first, stop, BLOCK):
                count = min(BLOCK, stop - start)
                if step == GRADIENTS:
                    find_gradients(rows, start, count, _round_key(rows, job), powers, bounds)
                else:
                    add_losses(rows, start, count, powers, sums)


@inlined
def _plan_step(table: Table, rows: Scores, tree: Frontier, job: Job, extras: bool | None) -> int:
    """What follows the step that the team has just taken."""
    words, step, objective = job.words, job.words[STEP], rows.objective
    if step == GRADIENTS:
        for word in range(2 * rows.n_outputs):
            job.bounds[word] = 0
            for task in range(tree.n_tasks):
                own = job.task_bounds[task * job.task_stride + word]
                job.bounds[word] = max(job.bounds[word], own)
        return _next_piece(job, LIST)
    if step == LIST:
        key = wide(draw(_round_key(rows, job), FOR_TREE, words[OUTPUT]))
        start_tree(table, tree, key, _own_bounds(rows, job))
        words[DIGIT] = 0
        return FILL
    if step == FILL:
        if tree.words[at.FILLED] == 0:
            total_root(table, tree, _own_bounds(rows, job))
        return SEARCH
    if step in (SEARCH, PARTITION):
        if open_searched(table, tree) if step == SEARCH else fill_children(table, tree):
            return FILL
        if split_best(table, tree):
            return PARTITION
        return SELECT if objective.loss == PINBALL else _shrink(tree, objective.learning_rate)
    if extras is not None and step == SELECT:
        choose_digits(tree, objective.quantile, words[DIGIT], job.digit_counts)
        words[DIGIT] += 1
        return SELECT if words[DIGIT] < N_DIGITS else _shrink(tree, objective.learning_rate)
    if step == UPDATE:
        job.tree_sizes[words[N_TREES]] = tree.words[at.N_NODES]
        tree.words[at.FIRST_RECORD] += tree.words[at.N_NODES]
        words[N_TREES], words[OUTPUT] = words[N_TREES] + 1, (words[OUTPUT] + 1) % rows.n_outputs
        if words[OUTPUT] or objective.tracks_loss:
            return _next_piece(job, LIST if words[OUTPUT] else LOSSES)
    else:
        for word in range(4):
            for task in range(tree.n_tasks):
                job.losses[4 * words[N_LOSSES] + word] += job.task_losses[
                    task * job.task_stride + word
                ]
        words[N_LOSSES] += 1
    if words[ROUND] == words[LAST_ROUND]:
        words[MODE] = DONE
    words[ROUND] += 1
    return _next_piece(job, GRADIENTS)


@inlined
def _next_piece(job: Job, step: int) -> int:
    if job.words[IS_PIECE]:
        job.words[MODE] = DONE
    return step


@inlined
def _shrink(tree: Frontier, learning_rate: float) -> int:
    for node in range(tree.words[at.N_NODES]):
        reals(record_of(tree, node))[at.VALUE] *= learning_rate
    return UPDATE
