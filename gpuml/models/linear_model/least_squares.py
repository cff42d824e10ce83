"""Least squares with a ridge penalty, on dense rows.

The normal equations take one pass over the rows. Where their condition estimate shows that they
lose too many digits, the problem is solved by the singular values of a root of the Gram matrix.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.validation import as_sample_weight, as_target_columns
from gpuml.kernels.linalg.definite import solve_definite
from gpuml.kernels.linalg.moments import column_moments
from gpuml.models.decomposition.gram import (
    NotFinite,
    about_zero,
    column_scatter,
    fits_float32,
    product_types,
    scatter_root,
)
from gpuml.models.linear_model.problem import Problem, Solution, solution_of
from gpuml.models.linear_model.tiny_cells import require_range
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_N_PROBES = 4
_MOST_CONDITION = {"float32": 1e4, "float64": 4e6}  # by the type of the products
_LEAST_SINGULAR = 1e-13  # beside the largest; a root's own rounding is below it
_RESOLVED_BY_GRAM = 2e-7  # a singular value, beside the largest
_NULL_MARGIN = 100
_MOST_NEWTON_STEPS = 40
_WIDE_COPIES = 3
_WIDEST_SPREAD = 2.0**56  # of the columns' squares


def solve_dense(rows: ChunkedRows, problem: Problem) -> Solution:
    """Of many minimisers, the shortest. It raises NotFinite if the cells need checking."""
    if len(rows) < rows.n_columns:
        return _solve_wide(rows, problem)
    backend, xp, width = rows.backend, rows.backend.xp, rows.n_columns
    for real in product_types(rows):
        moments = column_scatter(rows, real, labelled=True)
        if real == np.float32 and not fits_float32(backend, moments.scatter):
            continue
        gram = about_zero(moments)
        require_range(rows, to_host(gram.diagonal()), problem)
        roundings = xp.sqrt(gram.diagonal()[:width]) * float(np.finfo(rows.dtype).eps)
        gram = moments.scatter if problem.fit_intercept else gram
        own, cross = gram[:width, :width], gram[:width, width:]
        if not problem.positive:
            weights = _solve_normal(backend, own, cross, problem.alphas, roundings, real)
            if weights is not None:
                rank = int((own.diagonal() > 0).sum())
                return solution_of(weights, moments.mean, problem, _values(xp, own, problem), rank)
    root = scatter_root(rows, moments, labelled=True)
    if not problem.fit_intercept:
        root = xp.concatenate([root, moments.weight**0.5 * moments.mean[None]])
    own, weights, rank = root[:, :width], xp.empty((width, len(problem.alphas))), 0
    for alpha, chosen in _groups(backend, problem.alphas):
        matrix, targets = _with_penalty(xp, own, root[:, width:][:, chosen], alpha)
        if problem.with_spectrum or not problem.positive:
            weights[:, chosen], rank = _solve_root(backend, matrix, targets, roundings)
        if problem.positive:
            weights[:, chosen] = backend.asarray(_solve_positive(*map(to_host, (matrix, targets))))
    values = None
    if problem.with_spectrum:
        values = np.append(to_host(xp.linalg.svd(own, compute_uv=False)), np.zeros(width))
        values = values[: min(len(rows), width)]
    return solution_of(weights, moments.mean, problem, values, rank)


def _groups(backend: Backend, alphas: HostArray) -> Iterator[tuple[float, Array]]:
    """Each penalty, and the targets that have it."""
    for alpha in sorted(set(alphas.tolist())):
        yield alpha, backend.asarray(np.flatnonzero(alphas == alpha))


def _solve_normal(
    backend: Backend, gram: Array, right: Array, alphas: HostArray, roundings: Array, real: Any
) -> Array | None:
    """The solution of (gram + alpha I) x = right, or None if it would be inexact.

    `roundings` is the length of the rounding errors in each vector of the Gram matrix. Random right
    sides of the size of all errors estimate their effect, after Kenney and Laub (1994).
    """
    xp, size, solved = backend.xp, len(gram), backend.xp.empty(right.shape)
    probes = backend.asarray(_probes(size))
    for alpha, chosen in _groups(backend, alphas):
        squares = gram.diagonal() + alpha
        factors = (squares > 0) / xp.sqrt(xp.where(squares > 0, squares, 1))[None]
        matrix = gram * (own := factors.astype(gram.dtype, copy=False))
        matrix *= own.T
        xp.fill_diagonal(matrix, 1)
        errors = 1 / _MOST_CONDITION[np.dtype(real).name] + xp.square(roundings * factors)
        sides = xp.concatenate([probes * errors.T, right[:, chosen] * factors.T], axis=1)
        try:
            found = solve_definite(backend, matrix, sides)
        except np.linalg.LinAlgError:
            return None
        with np.errstate(over="ignore"):
            if not float(xp.square(found[:, :_N_PROBES]).sum()) < _N_PROBES:
                return None
        solved[:, chosen] = found[:, _N_PROBES:] * factors.T
    return solved


@lru_cache(4)
def _probes(size: int) -> HostArray:
    return np.random.default_rng(0).standard_normal((size, _N_PROBES))


def _solve_root(
    backend: Backend, matrix: Array, targets: Array, roundings: Array
) -> tuple[Array, int]:
    """The shortest x that minimises |matrix x - targets|, and the rank.

    Columns are scaled to one length, so that their units do not decide the rank. A direction in
    which they vary by no more than their own rounding counts as null.
    """
    xp = backend.xp
    lengths = xp.sqrt(xp.square(matrix).sum(axis=0))
    scales = xp.where(lengths > 0, lengths, 1)
    left, values, right = xp.linalg.svd(matrix / scales, full_matrices=len(matrix) < len(scales))
    noise = xp.sqrt(xp.square(right) @ xp.square(roundings / scales * (lengths > 0)))
    noise = xp.maximum(noise, _LEAST_SINGULAR * values[0])
    is_kept = np.zeros(len(right), bool)
    is_kept[: len(values)] = to_host(values > noise[: len(values)])
    kept, null = (backend.asarray(np.flatnonzero(mask)) for mask in (is_kept, ~is_kept))
    solved = (right[kept].T / values[kept]) @ (left[:, kept].T @ targets) / scales[:, None]
    if len(null):
        # A column in tiny units would otherwise join the null space by rounding alone.
        shares = xp.sqrt(xp.square(right[null]).sum(axis=0))
        takes_part = shares >= xp.minimum(_NULL_MARGIN * noise[null].max(), shares.max() / 1e3)
        basis, _ = xp.linalg.qr((right[null] * takes_part / scales).T)
        basis *= takes_part[:, None]
        solved -= basis @ (basis.T @ solved)
    return solved, len(kept)


def _with_penalty(xp: Any, matrix: Array, targets: Array, alpha: float) -> tuple[Array, Array]:
    """With further rows whose squared errors are the penalty."""
    if not alpha:
        return matrix, targets
    width = matrix.shape[1]
    matrix = xp.concatenate([matrix, alpha**0.5 * xp.eye(width)])
    return matrix, xp.concatenate([targets, xp.zeros((width, targets.shape[1]))])


def _positive_by_duals(
    backend: Backend, matrix: Array, target: Array, alpha: float, roundings: Array
) -> Array:
    """For a wide matrix and a column of targets. With a penalty, the coefficients are the positive
    part of matrix' duals, and Newton's method on the duals usually finds in a few steps which."""
    xp, columns = backend.xp, matrix.T
    is_used = (columns @ target)[:, 0] > 0
    for _ in range(_MOST_NEWTON_STEPS if alpha else 0):
        used = columns[is_used]
        duals = _solve_normal(backend, used.T @ used, target, np.array([alpha]), roundings, float)
        if duals is None:
            break
        found, before = columns @ duals, is_used
        if ((is_used := found[:, 0] > 0) == before).all():
            return xp.maximum(found, 0)
    system = _with_penalty(xp, matrix, target, alpha)
    return backend.asarray(_solve_positive(*map(to_host, system)))


def _solve_positive(matrix: HostArray, targets: HostArray) -> HostArray:
    """Lawson and Hanson's active set method. It takes one column at a time, so on the host."""
    from scipy.optimize import nnls

    scales = np.linalg.norm(matrix, axis=0)
    scales[scales == 0] = 1
    most_steps = 30 * len(scales)
    solved = [nnls(matrix / scales, target, maxiter=most_steps)[0] for target in targets.T]
    return np.transpose(solved / scales)


def _solve_wide(rows: ChunkedRows, problem: Problem) -> Solution:
    """By the dual form, whose Gram matrix is that of the rows."""
    backend, xp, what = rows.backend, rows.backend.xp, "a table with more columns than rows"
    backend.require_memory(_WIDE_COPIES * 8 * len(rows) * rows.n_columns, what)
    y, given = rows.responses()
    X, y = backend.contiguous(rows.matrix(what)), as_target_columns(backend, y, len(rows))
    weights = as_sample_weight(backend, given, len(rows))
    moments = column_moments(backend, X, weights), column_moments(backend, y, weights)
    mean = np.concatenate([own.mean for own in moments])
    roots = xp.ones(len(rows)) if weights is None else xp.sqrt(weights)
    origins = [backend.asarray(own.mean * problem.fit_intercept) for own in moments]
    with np.errstate(all="ignore"):
        squares = np.concatenate([own.scatter + own.weight * own.mean**2 for own in moments])
        targets, epsilon = (y - origins[1]) * roots[:, None], float(np.finfo(rows.dtype).eps)
    require_range(rows, squares, problem)
    for real in product_types(rows)[-1 if problem.positive or problem.with_spectrum else 0 :]:
        with np.errstate(all="ignore"):
            origin = origins[0].astype(real)
            matrix = X - origin
            if real == np.float32:  # What its rounding has left of the origin.
                matrix -= (origins[0] - origin).astype(real)
            if weights is not None:
                matrix *= roots[:, None].astype(real)
            gram = matrix @ matrix.T
        if real == np.float32 and not fits_float32(backend, gram):
            continue
        if not np.isfinite(to_host(gram.diagonal())).all():
            raise NotFinite
        values = _values(xp, gram, problem)
        roundings = epsilon * xp.sqrt(gram.diagonal() + roots * roots * (origins[0] @ origins[0]))
        if problem.positive:
            parts = [
                _positive_by_duals(backend, matrix, targets[:, [index]], alpha, roundings)
                for index, alpha in enumerate(problem.alphas.tolist())
            ]
            rank = 0 if values is None else int((values > _RESOLVED_BY_GRAM * values[0]).sum())
            return solution_of(xp.concatenate(parts, axis=1), mean, problem, values, rank)
        if problem.fit_intercept:  # Centring leaves a null vector, in which no target has a part.
            unit = (roots / xp.linalg.norm(roots)).astype(real)
            gram += gram.diagonal().mean() * unit * unit[:, None]
        duals = _solve_normal(backend, gram, targets, problem.alphas, roundings, real)
        if duals is not None:
            rank = max(int((gram.diagonal() > 0).sum()) - problem.fit_intercept, 0)
            return solution_of(
                (duals.T.astype(real) @ matrix).T.astype(float), mean, problem, values, rank
            )
    factors = _shrinkage(to_host(xp.square(matrix).sum(axis=0)), problem.alphas.max(), len(rows))
    matrix *= backend.asarray(factors)
    left, values, right = xp.linalg.svd(matrix, full_matrices=False)
    squares = squares[: rows.n_columns] * factors**2
    noise = epsilon * xp.sqrt(xp.square(right) @ backend.asarray(squares))
    is_kept = values > xp.maximum(noise, 8 * np.finfo(float).eps * values[0])
    kept = xp.where(is_kept, values, 1)[:, None]
    gains = is_kept[:, None] / (kept + backend.asarray(problem.alphas) / kept)
    found = right.T @ (gains * (left.T @ targets)) * backend.asarray(factors)[:, None]
    if factors.min() < 1:
        values = xp.linalg.svd(matrix / backend.asarray(factors), compute_uv=False)
    return solution_of(found, mean, problem, to_host(values), int(is_kept.sum()))


def _shrinkage(squares: HostArray, alpha: float, n_rows: int) -> HostArray:
    """Factors for the few columns in units so huge that their rounding would drown the others.
    Their coefficients still cost next to nothing, so the solution stays."""
    ordered = np.sort(squares[squares > 0])[::-1][:n_rows]
    most = _WIDEST_SPREAD * max(ordered.min(initial=np.inf), alpha)
    factors: HostArray = 1 / np.sqrt(np.maximum(squares / most, 1))
    return factors


def _values(xp: Any, gram: Array, problem: Problem) -> HostArray | None:
    if not problem.with_spectrum:
        return None
    values: HostArray = np.sqrt(np.maximum(to_host(xp.linalg.eigvalsh(gram))[::-1], 0))
    return values
