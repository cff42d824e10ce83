from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpuml.kernels._cpu.jit import read_only
from gpuml.kernels.trees.grow import CATEGORICAL, HAS_MISSING, BinnedTable
from gpuml.kernels.trees.predict import NodeTable, Votes
from gpuml.kernels.trees.predict.cpu_sweep import (
    MAX_CODE_NODES,
    sweep_codes,
    sweep_pays,
    sweep_votes,
)
from gpuml.kernels.trees.predict.cpu_walk import (
    N_WALK_ARRAYS,
    add_permutation_losses,
    ranks_for,
    walk_block,
)
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

_BLOCK_BYTES = 2**19  # of rows, which stay in a core's own cache while the trees pass by
_UNREAD_BLOCK_BYTES = 2**24  # of rows whose cells are read once at most
_RANKS_FOR_A_STEP = 16  # Ranking this many cells costs what ranks save on one step down a tree.
_MAX_WALKS, _MIN_WALKS = 2048, 512
_WALKS_WORTH_A_THREAD, _STEPS_WORTH_A_THREAD = 2**13, 2**17
_SWEPT_WALKS_WORTH_A_THREAD = 2**17  # They take a nanosecond or two each.
_SUMS_IN_A_BLOCK = 2**18
_CELLS_PER_SWEEP = 2**26  # The undecided rows among them are copied.
_ROWS_PER_PERMUTATION_TASK = 2**15

_NO_SKIPS = np.empty((0, 0), np.uint32)
_NO_SUMS, _NO_LEAVES = np.empty((0, 0)), np.empty((0, 0), np.int32)
_NO_VOTES = Votes(read_only(np.empty(0)), np.empty(0, np.int64), np.empty(0, np.uint16))


def find_leaves(backend: Backend, table: NodeTable, X: HostArray) -> HostArray:
    leaves = np.empty((len(X), len(table.roots)), np.int32)
    _map_blocks(backend, table, X, partial(_walk, table, _NO_VOTES, X, _NO_SKIPS, _NO_SUMS, leaves))
    return leaves


def find_training_leaves(table: NodeTable, source: BinnedTable) -> HostArray:
    X, n_threads = source.values, source.backend.n_threads
    if len(table.nodes) > MAX_CODE_NODES or (source.traits & (CATEGORICAL | HAS_MISSING)).any():
        return find_leaves(source.backend, table, X)[:, 0]
    leaves = np.empty(len(X), np.int32)

    def find(span: tuple[int, int]) -> None:
        rows = sweep_codes(table, source, leaves, span)
        found = np.empty((len(rows), 1), np.int32)
        _walk(table, _NO_VOTES, X[rows], _NO_SKIPS, _NO_SUMS, found, (0, len(rows)))
        leaves[rows] = found[:, 0]

    min_rows = _STEPS_WORTH_A_THREAD // (table.mean_depth + 1)
    run_tasks(find, spans(len(X), n_threads, min_rows, _CELLS_PER_SWEEP // X.shape[1]), n_threads)
    return leaves


def add_votes(
    backend: Backend,
    table: NodeTable,
    votes: Votes,
    X: HostArray,
    sums: HostArray,
    skipped: HostArray | None,
) -> None:
    skips = _NO_SKIPS if skipped is None else skipped
    if len(X) == 1:
        _walk_values(table, votes, X, skips, 0, sums, _NO_LEAVES)
        return
    _map_blocks(backend, table, X, partial(_walk, table, votes, X, skips, sums, _NO_LEAVES))


def finished_votes(
    backend: Backend,
    table: NodeTable,
    votes: Votes,
    X: HostArray,
    width: int,
    finish: Callable[[HostArray], HostArray],
) -> HostArray:
    if len(X) == 1:
        sums = np.zeros((1, width))
        _walk_values(table, votes, X, _NO_SKIPS, 0, sums, _NO_LEAVES)
        return finish(sums)

    def answer(span: tuple[int, int]) -> HostArray:
        rows, sums = X[slice(*span)], np.zeros((span[1] - span[0], width))
        _walk(table, votes, rows, _NO_SKIPS, sums, _NO_LEAVES, (0, len(rows)))
        return finish(sums)

    parts = _map_blocks(backend, table, X, answer, _SUMS_IN_A_BLOCK // width, may_sweep=True)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _reads_few(table: NodeTable, X: HostArray) -> bool:
    return bool(len(table.roots) * table.mean_depth * _RANKS_FOR_A_STEP < X.shape[1])


def _map_blocks(
    backend: Backend,
    table: NodeTable,
    X: HostArray,
    work: Callable[[tuple[int, int]], Any],
    max_rows: int = _MAX_WALKS,
    *,
    may_sweep: bool = False,
) -> list[Any]:
    if len(X) <= 1:
        return [work((0, len(X)))]
    reads_few, sweeps = _reads_few(table, X), may_sweep and sweep_pays(table, X)
    min_rows = (_SWEPT_WALKS_WORTH_A_THREAD if sweeps else _WALKS_WORTH_A_THREAD) // len(
        table.roots
    )
    block_bytes = _UNREAD_BLOCK_BYTES if reads_few or sweeps else _BLOCK_BYTES
    max_rows = min(block_bytes // (X.shape[1] * X.itemsize), max_rows, _MAX_WALKS)
    n_threads = backend.n_threads if len(X) >= 2 * min_rows or not reads_few else 1
    return run_tasks(work, spans(len(X), n_threads, min_rows, max_rows), n_threads)


def _walk(
    table: NodeTable,
    votes: Votes,
    X: HostArray,
    skipped: HostArray,
    sums: HostArray,
    leaves: HostArray,
    span: tuple[int, int],
) -> None:
    start, stop = span
    if start == stop:
        return
    block = X[start:stop]
    if sums.size and not skipped.size and sweep_pays(table, block):
        sweep_votes(table, votes, block, sums[start:stop])
        return
    _walk_values(table, votes, block, skipped, start, sums, leaves)


def _walk_values(
    table: NodeTable,
    votes: Votes,
    block: HostArray,
    skipped: HostArray,
    start: int,
    sums: HostArray,
    leaves: HostArray,
) -> None:
    block = read_only(np.ascontiguousarray(block))
    is_ranked = not (table.subsets.size or _reads_few(table, block))
    scratch = np.empty((N_WALK_ARRAYS, max(len(block), _MIN_WALKS)), np.int32)
    ranks = ranks_for(table, block) if is_ranked else np.empty(0, table.nodes.dtype)
    walk_block(table, votes, block, skipped, start, sums, leaves, scratch, ranks)


def permutation_losses(
    backend: Backend,
    table: NodeTable,
    answers: HostArray,
    X: HostArray,
    truth: HostArray,
    tree_rows: list[HostArray],
    tree_keys: HostArray,
) -> HostArray:
    def measure(task: tuple[int, int]) -> HostArray:
        tree, start = task
        rows, root = tree_rows[tree], int(table.roots[tree])
        span = start, min(start + _ROWS_PER_PERMUTATION_TASK, len(rows))
        visitors, part = np.full(X.shape[1], -1), np.zeros(X.shape[1], np.int64)
        add_permutation_losses(
            table, answers, X, truth, rows, span, root, tree_keys[tree], visitors, part
        )
        return part

    X, truth = read_only(np.ascontiguousarray(X)), read_only(truth)
    tasks = [
        (tree, start)
        for tree, rows in enumerate(tree_rows)
        for start in range(0, len(rows), _ROWS_PER_PERMUTATION_TASK)
    ]
    losses = np.zeros((len(tree_rows), X.shape[1]), np.int64)
    for (tree, _), part in zip(tasks, run_tasks(measure, tasks, backend.n_threads), strict=True):
        losses[tree] += part
    return losses
