"""Least squares with a ridge penalty on sparse rows, by preconditioned conjugate gradients."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuml._warnings import warn
from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.linalg.moments import Moments
from gpuml.models._dense.examples import ExampleSet, Selection
from gpuml.models.decomposition.gram import GRAM_COPIES, about_zero, column_scatter, targets_of
from gpuml.models.decomposition.implicit import (
    Centring,
    gram_product,
    moments_of,
    transposed_centred_product,
)
from gpuml.models.linear_model.problem import Problem, Solution, solution_of
from gpuml.models.linear_model.tiny_cells import require_range
from gpuml.models.linear_model.weak_directions import weak_directions
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_LEAST_TOL = 1e-13  # Beyond it, steps would follow rounding into the null space.
_LEAST_SQUARES = 1e-300  # that have an inverse
_COEFFICIENT_TOLS = 10
_WIDE_SPREAD = 2**20  # times the usual column's squares
_MOST_PAIRED_CELLS, _MOST_GRAM = 32, 2**21  # in a row, and in the Gram matrix
_WEAK = 0.01  # an eigenvalue of the correlations


def solve_sparse(rows: ChunkedRows, problem: Problem) -> Solution:
    """The normal equations of all targets are solved side by side."""
    backend, xp, moments = rows.backend, rows.backend.xp, moments_of(rows, is_weighted=True)
    targets = ExampleSet(rows, Selection("all", targets_of)).moments(of_targets=True)
    totals = [own.scatter + own.weight * own.mean**2 for own in (moments, targets)]
    require_range(rows, np.concatenate(totals), problem)
    squares = moments.scatter if problem.fit_intercept else totals[0]
    centring = Centring(backend.asarray(moments.mean * problem.fit_intercept), is_weighted=True)
    alphas = backend.asarray(problem.alphas)
    factors = backend.asarray(_preconditioner(squares, problem.alphas, len(rows) > rows.n_columns))
    # The residuals are judged on standardised columns, so that no column's units hide the others.
    units = backend.asarray(_inverse(squares, squares[:, None] + problem.alphas))
    heavy, weak, gains = map(backend.asarray, _weak_directions(rows, moments, squares, problem))
    shares = backend.asarray(moments.weight / np.maximum(squares, moments.weight) * (squares > 0))

    def lengths() -> HostArray:
        """Of the residuals in two norms, and of the weights."""
        own = residuals * residuals
        total = (own * units).sum(axis=0)
        if len(weak):
            total += (xp.square(weak @ residuals[heavy]) * gains).sum(axis=0)
        return np.sqrt(to_host(xp.stack([total, shares @ own, (weights * weights).sum(axis=0)])))

    def preconditioned() -> Array:
        found = residuals * factors
        if len(weak):  # Without a penalty, this too would change which solution is found.
            found[heavy] += weak.T @ (weak @ residuals[heavy] * gains * (alphas > 0))
        return found

    def open_targets() -> HostArray:
        # The residual over alpha bounds the coefficients' error. That is large along what the
        # penalty alone decides, such as a shift between two groups of one-hot columns.
        length, plain, size = lengths()
        is_loose = (problem.alphas > 0) & (plain > _COEFFICIENT_TOLS * tol * problem.alphas * size)
        is_open: HostArray = length > first * np.where(is_loose, max(tol**2.5, _LEAST_TOL), tol)
        return is_open

    # A Gram matrix no larger than the rows makes each step cheap, but would blur weak directions.
    width, cells = rows.n_columns, rows.encoding.cells_per_row or 0
    most_cells = min(len(rows) * cells, _MOST_GRAM, backend.memory_budget() // (16 * GRAM_COPIES))
    apply: Callable[[Array], Array] = partial(gram_product, rows, centring)
    if not len(weak) and cells <= _MOST_PAIRED_CELLS and width**2 <= most_cells:
        paired = column_scatter(rows, np.float64, labelled=True)
        gram = paired.scatter if problem.fit_intercept else about_zero(paired)
        apply = partial(xp.matmul, backend.contiguous(gram[:width, :width]))
        residuals = gram[:width, width:].copy()
    else:
        residuals = rows.total(_right_sides, centring.mean, targets.mean * problem.fit_intercept)
    weights, direction = xp.zeros(residuals.shape), preconditioned()
    sizes = (residuals * direction).sum(axis=0)
    first, tol = lengths()[0], max(problem.tol, _LEAST_TOL)
    n_iter = np.zeros(len(alphas), np.int32)
    while (is_open := open_targets()).any() and n_iter.max() < problem.max_iter:
        n_iter += is_open
        image = apply(direction) + alphas * direction
        curvatures = (direction * image).sum(axis=0)
        moves = backend.asarray(is_open) & (curvatures > 0)
        steps = moves * sizes / xp.where(moves, curvatures, 1)
        weights += steps * direction
        residuals -= steps * image
        steepest, before = preconditioned(), xp.where(moves, sizes, 1)
        sizes = moves * (residuals * steepest).sum(axis=0)
        direction = steepest + sizes / before * direction
    if (lengths()[0] > first * tol).any():
        warn(f"No convergence after {problem.max_iter} steps. Raise tol.", ConvergenceWarning)
    mean = np.concatenate([moments.mean, targets.mean])
    return solution_of(weights, mean, problem)._replace(n_iter=n_iter)


def _weak_directions(
    rows: ChunkedRows, moments: Moments, squares: HostArray, problem: Problem
) -> tuple[HostArray, HostArray, HostArray]:
    """Their columns and vectors, and for each direction and target the inverse of the curvature."""
    weight, centres = float(moments.weight[0]), moments.mean * problem.fit_intercept
    least_scale = (problem.alphas.min() / _WEAK / weight) ** 0.5
    weak = weak_directions(rows, centres, np.sqrt(squares / weight), least_scale, _WEAK)
    penalties = np.square(weak.vectors).sum(axis=1)[:, None] * problem.alphas
    return weak.columns, weak.vectors, 1 / (weight * weak.mean_squares[:, None] + penalties)


def _preconditioner(squares: HostArray, alphas: HostArray, is_tall: bool) -> HostArray:
    """Jacobi's, as (columns, targets). Without a penalty it would change which of many solutions is
    found. Then only columns in far other units are scaled: the huge ones until their coefficients
    still cost next to nothing, and the tiny ones if there are enough rows to determine them."""
    usual = np.median(squares[squares > 0]) if squares.any() else 1.0
    is_tiny = is_tall & (squares < usual / _WIDE_SPREAD)
    unpenalised = np.where(is_tiny, squares, np.maximum(squares / _WIDE_SPREAD, usual))
    return _inverse(squares, np.where(alphas > 0, squares[:, None] + alphas, unpenalised[:, None]))


def _inverse(squares: HostArray, diagonal: HostArray) -> HostArray:
    """It is zero for a constant column."""
    factors: HostArray = (squares[:, None] > 0) / np.where(diagonal > _LEAST_SQUARES, diagonal, 1)
    return factors


def _right_sides(backend: Backend, chunk: Chunk, mean: Array, target_means: HostArray) -> Array:
    targets = targets_of(backend, chunk) - backend.asarray(target_means)
    if chunk.weights is not None:
        targets *= chunk.weights[:, None]
    return transposed_centred_product(backend, chunk.matrix, mean, targets)
