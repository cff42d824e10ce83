"""Least squares on columns or targets so tiny that their squares underflow."""

from collections.abc import Callable

import numpy as np

from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.models.decomposition.gram import NotFinite, targets_of
from gpuml.models.linear_model.problem import Problem, Solution
from gpuml.runtime.backend import Backend, HostArray, to_host

_TINY, _FACTOR = 1e-125, 2.0**600


class _Underflow(Exception):
    """Its arguments are masks of the columns and targets that are tiny, and whether all are."""


def require_range(rows: ChunkedRows, squares: HostArray, problem: Problem) -> None:
    """Of the sums of squares about zero, of the columns and then the targets."""
    if not np.isfinite(squares).all():
        raise NotFinite
    width, is_small = rows.n_columns, squares < _TINY**2
    # A penalty leaves a tiny column no part, and so does the shortest of many solutions.
    is_alone = bool(is_small[:width].all())
    if problem.alphas.any() or rows.dtype == np.float32 or not (is_alone or len(rows) > width):
        is_small[:width] = False
    if is_small.any():
        is_small[is_small] = np.any([*rows.map(_are_used, *np.split(is_small, [width]))], axis=0)
    if is_small.any():
        raise _Underflow(*np.split(is_small, [width]), is_alone)


def solve_in_range(
    solve: Callable[[ChunkedRows, Problem], Solution], rows: ChunkedRows, problem: Problem
) -> Solution:
    """If `require_range` finds tiny cells, it solves again with those scaled up."""
    try:
        return solve(rows, problem)
    except _Underflow as underflow:
        *masks, is_alone = underflow.args
    columns, targets = (np.where(is_tiny, _FACTOR, 1) for is_tiny in masks)
    found = solve(rows.rescaled(columns, targets), problem)
    if (values := found.singular_values) is not None and is_alone:
        values = values / columns.max()
    elif values is not None and masks[0].any():  # Beside the others, they are zero.
        values = solve(rows.rescaled(1.0 * ~masks[0], targets), problem).singular_values
    with np.errstate(over="ignore"):
        weights = found.weights * (columns / targets[:, None])
    if not np.isfinite(weights).all():
        raise ValueError("The coefficients overflow. Rescale the data.")
    return found._replace(
        weights=weights,
        intercepts=found.intercepts / targets,
        column_means=found.column_means / columns,
        singular_values=values,
    )


def _are_used(backend: Backend, chunk: Chunk, columns: HostArray, targets: HostArray) -> HostArray:
    """Whether each of the columns and targets under these masks has a cell that is not zero."""
    matrix, own = chunk.matrix, backend.asarray(np.flatnonzero(to_host(columns)))
    counts = backend.xp.ones(len(chunk), bool) if chunk.weights is None else chunk.weights > 0
    if isinstance(matrix, SparseRows):
        some, is_used = matrix.only_columns(own), backend.xp.zeros(len(own), bool)
        is_used[some.columns[(some.values != 0) & counts[some.row_of_cells()]]] = True
    else:
        is_used = matrix.take(own, axis=1)[counts].any(axis=0)
    of_targets = to_host(targets_of(backend, chunk)[counts].any(axis=0))
    return np.append(to_host(is_used), of_targets[to_host(targets)])
