from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import DEFAULT_SHARED_BYTES, Kernel, blocks_for
from gpuml.kernels._cuda.pacing import items_per_launch, paced
from gpuml.kernels.trees.predict import MAX_DENSE_WIDTH, NodeTable, Votes
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

SOURCE = Path(__file__).with_name("predict.cu")
VARIANTS = [
    {"REAL": np.dtype(real), "WORD": np.dtype(word), "WIDTH": width}
    for real, word in (("f4", "u4"), ("f4", "u8"), ("f8", "u8"))
    for width in range(MAX_DENSE_WIDTH + 1)
]

_THREADS, _TREES_IN_FLIGHT = 128, 8  # as in the kernel
_GROUP_BYTES = 16 * 2**20  # of nodes and votes in one launch, so that they stay in the L2 cache
_ROWS_WORTH_GROUPING = 2**16
_STEP_COST = 4  # of a step down a tree, in float64 multiply-adds


def _kernel(name: str, table: NodeTable, X: Array, dense_width: int = 0) -> Kernel:
    return Kernel(SOURCE, name, REAL=X.dtype, WORD=table.nodes.dtype, WIDTH=dense_width)


def _fields(table: NodeTable) -> dict[str, Any]:
    names = ("nodes", "feature_bits", "subsets", "roots", "surrogate_starts", "surrogates")
    flags = {
        "has_surrogates": len(table.surrogate_starts) > 0,
        "has_subsets": len(table.subsets) > 0,
    }
    return {name: getattr(table, name) for name in names} | flags


def find_leaves(backend: Backend, table: NodeTable, X: Array) -> Array:
    leaves = backend.xp.empty((len(X), len(table.roots)), np.int32)
    kernel = _kernel("find_leaves", table, X)
    _walk(backend, kernel, table, X, n_trees=len(table.roots), leaves=leaves)
    return leaves


def add_votes(
    backend: Backend, table: NodeTable, votes: Votes, X: Array, sums: Array, skipped: Array | None
) -> None:
    width = sums.shape[1]
    _walk(
        backend,
        _kernel("add_votes", table, X, 0 if len(votes.starts) else width),
        table,
        X,
        votes=votes._asdict(),
        skipped=backend.xp.empty(1, np.uint32) if skipped is None else skipped,
        has_skips=skipped is not None,
        width=width,
        sums=sums,
    )


def finished_votes(
    backend: Backend,
    table: NodeTable,
    votes: Votes,
    X: Array,
    width: int,
    finish: Callable[[Array], Array],
) -> Array:
    sums = backend.xp.zeros((len(X), width))
    add_votes(backend, table, votes, X, sums, None)
    return finish(sums)


def _walk(backend: Backend, kernel: Kernel, table: NodeTable, X: Array, **outputs: Any) -> None:
    (n_rows, n_columns), n_trees = X.shape, len(table.roots)
    staged_bytes = _THREADS * n_columns * X.itemsize
    is_staged = staged_bytes <= DEFAULT_SHARED_BYTES
    n_bytes = table.nodes.nbytes + sum(part.nbytes for part in outputs.get("votes", {}).values())
    n_groups = blocks_for(n_bytes, _GROUP_BYTES) if n_rows >= _ROWS_WORTH_GROUPING else 1
    group_size = _TREES_IN_FLIGHT * blocks_for(n_trees, n_groups * _TREES_IN_FLIGHT)
    paced_trees = items_per_launch(_STEP_COST * n_rows * table.mean_depth, np.float64)
    rows = {"values": X, "n_rows": n_rows, "n_columns": n_columns, "is_staged": is_staged}
    rows["is_aligned"] = X.data.ptr % 16 == n_columns * X.itemsize % 16 == 0
    for trees in paced(backend, n_trees, max(paced_trees, _TREES_IN_FLIGHT)):
        for first in range(trees.start, trees.stop, group_size):
            kernel.launch(
                backend,
                blocks_for(n_rows, _THREADS),
                _THREADS,
                staged_bytes * is_staged,
                table=_fields(table),
                batch=rows
                | {"first_tree": first, "stop_tree": min(first + group_size, trees.stop)},
                **outputs,
            )


def permutation_losses(
    backend: Backend,
    table: NodeTable,
    answers: Array,
    X: Array,
    truth: Array,
    tree_rows: list[Array],
    tree_keys: HostArray,
) -> HostArray:
    losses = backend.xp.zeros((len(tree_rows), X.shape[1]), np.uint64)
    for tree, rows in enumerate(tree_rows):
        _kernel("add_permutation_losses", table, X).launch(
            backend,
            blocks_for(len(rows), _THREADS),
            _THREADS,
            table=_fields(table),
            tree=tree,
            answers=answers,
            values=X,
            n_columns=X.shape[1],
            truth=truth,
            rows=rows,
            n_listed=len(rows),
            key=tree_keys[tree],
            losses=losses[tree],
        )
    return to_host(losses).view(np.int64)
