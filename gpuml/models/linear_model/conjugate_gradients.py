"""Least squares with a ridge penalty on sparse rows, by preconditioned conjugate gradients."""

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuml._warnings import warn
from gpuml.data.streaming.chunks import Chunk, row_chunks
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.linalg.moments import Moments
from gpuml.models._dense.examples import ExampleSet, Selection
from gpuml.models.decomposition.gram import NotFinite, targets_of
from gpuml.models.decomposition.implicit import (
    Centring,
    gram_product,
    moments_of,
    transposed_centred_product,
)
from gpuml.models.linear_model.least_squares import Problem, Solution, solution_of
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_LEAST_TOL = 1e-13  # Beyond it, steps would follow rounding into the null space.
_COEFFICIENT_TOLS = 10
_WIDE_SPREAD = 2**20  # times the usual column's squares
_MOST_HEAVY, _HEAVY = 32, 100  # columns, whose squares are so many times the penalty
_WEAK, _NULL = 0.01, 1e-13  # eigenvalues of their correlations


def solve_sparse(rows: ChunkedRows, problem: Problem) -> Solution:
    """The normal equations of all targets are solved side by side."""
    backend, xp, moments = rows.backend, rows.backend.xp, moments_of(rows, is_weighted=True)
    target_means = ExampleSet(rows, Selection("all", targets_of)).moments(of_targets=True).mean
    squares = moments.scatter + moments.weight * moments.mean**2 * (not problem.fit_intercept)
    if not np.isfinite(squares).all():
        raise NotFinite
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

    def open_targets() -> HostArray:
        # The residual over alpha bounds the coefficients' error. That is large along what the
        # penalty alone decides, such as a shift between two groups of one-hot columns.
        length, plain, size = lengths()
        is_loose = (problem.alphas > 0) & (plain > _COEFFICIENT_TOLS * tol * problem.alphas * size)
        is_open: HostArray = length > first * np.where(is_loose, max(tol**2.5, _LEAST_TOL), tol)
        return is_open

    residuals = rows.total(_right_sides, centring.mean, target_means * problem.fit_intercept)
    weights, direction = xp.zeros(residuals.shape), residuals * factors
    sizes = (residuals * direction).sum(axis=0)
    first, tol = lengths()[0], max(problem.tol, _LEAST_TOL)
    n_iter = np.zeros(len(alphas), np.int32)
    while (is_open := open_targets()).any() and n_iter.max() < problem.max_iter:
        n_iter += is_open
        image = gram_product(rows, centring, direction) + alphas * direction
        curvatures = (direction * image).sum(axis=0)
        moves = backend.asarray(is_open) & (curvatures > 0)
        steps = moves * sizes / xp.where(moves, curvatures, 1)
        weights += steps * direction
        residuals -= steps * image
        preconditioned, before = residuals * factors, xp.where(moves, sizes, 1)
        sizes = moves * (residuals * preconditioned).sum(axis=0)
        direction = preconditioned + sizes / before * direction
    if (lengths()[0] > first * tol).any():
        warn(f"No convergence after {problem.max_iter} steps. Raise tol.", ConvergenceWarning)
    mean = np.concatenate([moments.mean, target_means])
    return solution_of(weights, mean, problem)._replace(n_iter=n_iter)


def _weak_directions(
    rows: ChunkedRows, moments: Moments, squares: HostArray, problem: Problem
) -> tuple[HostArray, HostArray, HostArray]:
    """Where columns are nearly collinear, as a start and an end time are, a tiny gradient hides a
    large gain. These are the columns of the largest values, such directions among them as rows, and
    for each direction and target the inverse of the curvature."""
    sizes = moments.scatter + moments.weight * moments.mean**2
    heavy = np.flatnonzero(squares > _HEAVY * problem.alphas.min())
    heavy = np.sort(heavy[np.argsort(-sizes[heavy], kind="stable")[:_MOST_HEAVY]])
    values, directions = np.empty(0), np.empty((0, len(heavy)))
    if len(heavy) > 1:
        scales = np.sqrt(squares[heavy])
        gram = to_host(rows.total(_gram_of, heavy, moments.mean[heavy] * problem.fit_intercept))
        values, vectors = np.linalg.eigh(gram / scales / scales[:, None])
        directions = vectors.T / scales
        rounding = float(np.finfo(rows.dtype).eps) ** 2 * (np.square(directions) @ sizes[heavy])
        is_weak = (values < _WEAK) & (values > np.maximum(rounding, _NULL))
        values, directions = values[is_weak], directions[is_weak]
    penalties = np.square(directions).sum(axis=1)[:, None] * problem.alphas
    return heavy, directions, 1 / (values[:, None] + penalties)


def _gram_of(backend: Backend, chunk: Chunk, columns: HostArray, origin: HostArray) -> Array:
    chosen, gram = chunk.matrix.only_columns(columns), backend.xp.zeros((len(columns),) * 2)
    for part in row_chunks(backend, len(chunk), 256 * len(columns)):  # They stay in the cache.
        block = chosen[part].dense() - backend.asarray(origin)
        if chunk.weights is not None:
            block *= backend.xp.sqrt(chunk.weights[part])[:, None]
        gram += block.T @ block
    return gram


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
    factors: HostArray = (squares[:, None] > 0) / np.where(diagonal > 0, diagonal, 1)
    return factors


def _right_sides(backend: Backend, chunk: Chunk, mean: Array, target_means: HostArray) -> Array:
    targets = targets_of(backend, chunk) - backend.asarray(target_means)
    if chunk.weights is not None:
        targets *= chunk.weights[:, None]
    return transposed_centred_product(backend, chunk.matrix, mean, targets)
