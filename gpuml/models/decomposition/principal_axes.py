"""Principal axes by the cheapest method that resolves those which are kept."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuml._warnings import warn
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.models.decomposition.eigen import leading_eigenpairs
from gpuml.models.decomposition.graded_svd import extended_basis, graded_svd
from gpuml.models.decomposition.gram import (
    NotFinite,
    column_scatter,
    fits_float32,
    product_types,
    scatter_root,
)
from gpuml.models.decomposition.implicit import Centring, gram_product, has_large_offset, moments_of
from gpuml.models.decomposition.lanczos import lanczos, n_trusted
from gpuml.models.decomposition.spectrum import ROUNDING, decompose, refuse_extreme_scale
from gpuml.runtime.backend import Array, HostArray, to_host

_MOST_ERROR = {"float32": 1e-3, "float64": 1e-7}  # of a kept eigenvalue, by the cells' type
_FEW = 8  # For more than one axis in this many, float32 saves little and would blur the weak ones.
_NULL = {"float32": 1e-12, "float64": 1e-26}  # beside the columns' squares, by the products' type
_LIKE_UNITS, _NULLS_AT_A_TIME = 1e6, 16
_SVD_COPIES = 4
_CANCELLED = 1e-4


class Axes(NamedTuple):
    mean: HostArray
    squares: HostArray
    """The squared singular values of the centred rows, falling."""
    vectors: Array
    """Orthonormal rows."""
    rest: float
    """The sum of the other squared singular values."""


class Iteration(NamedTuple):
    width: int
    max_steps: int
    tol: float
    must_converge: bool


Choice = Callable[[HostArray], int]
"""How many axes to keep, given all the squared singular values."""


def exact_axes(rows: ChunkedRows, count: int | Choice, seed: int) -> Axes:
    """From a Gram matrix if that is exact enough, and otherwise by singular values."""
    size = min(len(rows), rows.n_columns)
    most, choose = (size, count) if callable(count) else (max(count, 1), lambda _: count)
    find = _tall_axes if len(rows) >= rows.n_columns else _wide_axes
    return find(rows, most, choose, seed)


def iterated_axes(rows: ChunkedRows, count: int, iteration: Iteration, seed: int) -> Axes:
    """From products with the rows alone. If Lanczos can vouch for only some of the axes, those are
    locked, and it goes on with the deflated operator."""
    backend, moments, random = rows.backend, moments_of(rows), np.random.default_rng(seed)
    total = float(moments.scatter.sum())
    if not np.isfinite(total):
        raise NotFinite
    refuse_extreme_scale(rows, total)
    mean = backend.asarray(moments.mean)
    centring = Centring(mean, comes_first=has_large_offset(moments.mean, total / len(rows)))
    squares, locked, rest = np.empty(0), backend.xp.empty((0, rows.n_columns)), total
    epsilon = float(np.finfo(np.float64 if rows.is_sparse else rows.dtype).eps)

    def deflated(vectors: Array) -> Array:
        return vectors - locked.T @ (locked @ vectors) if len(locked) else vectors

    def apply(vectors: Array) -> Array:
        unit = rest**0.5 or 1.0  # It keeps products in range.
        return deflated(gram_product(rows, centring, deflated(vectors) / unit) / unit)

    while n_wanted := count - len(squares):
        start = backend.asarray(random.standard_normal((rows.n_columns, iteration.width)))
        # Products err by the rounding of the columns that are not wholly locked.
        is_open = np.square(to_host(locked)).sum(axis=0) < 1 - _CANCELLED
        rounding = (4 * epsilon) ** 2 * float(moments.scatter[is_open].sum()) / (rest or np.inf)
        values, vectors, has_converged = lanczos(
            backend, apply, start, n_wanted, *iteration[1:3], random, rounding
        )
        if iteration.must_converge and not has_converged:
            message = f"The axes had not converged after {iteration.max_steps} steps. Raise tol."
            warn(message, ConvergenceWarning)
        n_kept = n_trusted(values, iteration.width, iteration.tol) if rest else n_wanted
        vectors = vectors[:n_kept]
        if n_kept < n_wanted:  # One more product, since their errors would swamp the others.
            vectors = apply(vectors.T).T
        if n_kept < n_wanted or len(locked):
            vectors = extended_basis(backend, locked, vectors)
        squares, locked = np.append(squares, values[:n_kept] * rest), vectors
        rest = _rest(moments.scatter, squares, to_host(locked))
    rest = rest if squares.all() else 0.0
    order = np.argsort(-squares, kind="stable")
    return Axes(moments.mean, squares[order], locked[backend.asarray(order)], rest)


def _rest(diagonal: HostArray, squares: HostArray, vectors: HostArray) -> float:
    """The sum of the other eigenvalues. Where the trace would cancel it is summed by column, so
    that one column in huge units does not drown the others."""
    total = float(diagonal.sum())
    if (rest := total - float(squares.sum())) > _CANCELLED * total:
        return rest
    left = diagonal - squares @ np.square(vectors)
    most = squares.min() * np.maximum(1 - np.square(vectors).sum(axis=0), 0)
    return float(np.minimum(left, most)[left > _CANCELLED**3 * diagonal].sum())


def _tall_axes(rows: ChunkedRows, most: int, choose: Choice, seed: int) -> Axes:
    backend, width = rows.backend, rows.n_columns
    for real in product_types(rows):
        moments = column_scatter(rows, real)
        if real == np.float32 and not fits_float32(backend, moments.scatter):
            continue
        mean, diagonal = to_host(moments.mean), to_host(moments.scatter.diagonal())
        if not np.isfinite(total := float(diagonal.sum())):
            raise NotFinite
        refuse_extreme_scale(rows, total)
        solved_in = real if _FEW * most <= width and total else np.float64
        squares, vectors = leading_eigenpairs(backend, moments.scatter, most, solved_in, seed)
        n_varying = int(np.count_nonzero(diagonal))
        squares = np.where(np.arange(most) < n_varying, np.maximum(squares, 0), 0)
        axes = _kept(mean, squares, vectors, choose, total if most < n_varying else None)
        errors = np.finfo(real).eps * (np.square(to_host(vectors)) @ diagonal)
        errors += np.finfo(solved_in).eps * squares[0]
        error_of_rest = np.finfo(real).eps * total
        if _is_resolved(rows, axes, errors[: len(axes.squares)], error_of_rest, n_varying):
            return axes
        rank = int((errors < _MOST_ERROR[rows.dtype.name] * squares).cumprod().sum())
        may_be_null = 0 < rank < most == width and (squares <= ROUNDING * errors)[rank:].all()
        if may_be_null and _are_null(rows, Axes(mean, squares, vectors, 0), diagonal, rank):
            return _kept(mean, squares * (np.arange(most) < rank), vectors, choose)
    values, vectors = graded_svd(backend, scatter_root(rows, moments), width)
    return _kept(mean, np.square(values), vectors, choose)


def _are_null(rows: ChunkedRows, axes: Axes, diagonal: HostArray, rank: int) -> bool:
    """Whether the rows show only rounding along the axes beyond `rank`, as one-hot columns do. It
    takes far less than measuring them anew. What the other axes leak into them is subtracted."""
    if diagonal.max() > _LIKE_UNITS * diagonal[diagonal > 0].min():
        return False
    if has_large_offset(axes.mean, float(diagonal.sum()) / len(rows)):
        return False
    weak, total = axes.vectors[rank:], 0.0
    centring = Centring(rows.backend.asarray(axes.mean))
    for start in range(0, len(weak), _NULLS_AT_A_TIME):
        own = weak[start : start + _NULLS_AT_A_TIME]
        products = to_host(axes.vectors @ gram_product(rows, centring, own.T))
        leaks = np.square(products[:rank]).T @ (1 / axes.squares[:rank])
        total += np.abs(products[rank + start :].diagonal() - leaks).sum()
    sizes = np.square(to_host(weak)) @ diagonal
    return bool(total <= _NULL["float64" if rows.is_sparse else rows.dtype.name] * sizes.sum())


def _wide_axes(rows: ChunkedRows, most: int, choose: Choice, seed: int) -> Axes:
    backend, rank = rows.backend, len(rows) - 1
    spectrum = decompose(rows, most, seed)
    mean, squares = to_host(spectrum.mean), spectrum.values**2
    axes = _kept(mean, squares, spectrum.axes, choose, spectrum.total if most < rank else None)
    error = np.finfo(float).eps * spectrum.total  # It has judged any use of float32 itself.
    if _is_resolved(rows, axes, np.full(len(axes.squares), error), error, rank):
        if len(axes.squares) > rank:  # Centring leaves the last axis free.
            axes.vectors[rank] = _orthogonal_to(axes.vectors[:rank])
        return axes
    what = "the singular vectors of a table with more columns than rows"
    backend.require_memory(_SVD_COPIES * 8 * len(rows) * rows.n_columns, what)
    centred = backend.asarray(rows.matrix(what)) - spectrum.mean
    centred -= centred.mean(axis=0)
    values, vectors = graded_svd(backend, centred, len(rows))
    return _kept(mean, np.square(values), vectors, choose)


def _kept(
    mean: HostArray, squares: HostArray, vectors: Array, choose: Choice, total: float | None = None
) -> Axes:
    """Without a `total`, the squares that are not listed are zero."""
    count = choose(squares)
    rest = squares[count:].sum() if total is None else max(total - squares[:count].sum(), 0)
    return Axes(mean, squares[:count], vectors[:count], float(rest))


def _is_resolved(
    rows: ChunkedRows, axes: Axes, errors: HostArray, error_of_rest: float, max_rank: int
) -> bool:
    allowed, count = _MOST_ERROR[rows.dtype.name], len(axes.squares)
    is_rest_clear = count >= max_rank or error_of_rest < allowed * axes.rest
    return is_rest_clear and bool((errors < allowed * axes.squares)[:max_rank].all())


def _orthogonal_to(vectors: Array) -> Array:
    """A unit vector, from the coordinate that orthonormal rows cover least."""
    column = int((vectors * vectors).sum(axis=0).argmin())
    found = -vectors[:, column] @ vectors
    found[column] += 1
    return found / (found @ found) ** 0.5
