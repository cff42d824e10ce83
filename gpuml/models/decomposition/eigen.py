"""The leading eigenpairs of a Gram matrix: directly, or by iteration if they are few of many."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from gpuml.kernels.linalg.eigh import iteration_pays, largest_eigenpairs
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_SPARE_VECTORS = 22
_PRODUCTS_PER_RATIO = 6  # With this many times size / width, a direct solution is as fast.
_FIRST_PRODUCTS, _MOST_DEGREE = 2, 24
_FIRST_RESIDUAL = 4.0  # after those products, roughly, beside the block's least eigenvalue
_SPARE_DEGREE = 1.25  # A product costs less than another test for convergence.
_MOST_SWAMPING = 1e3  # of a vector, by its rounding errors along the largest eigenvector
_SHIFT, _MOST_PASSES = 1e-13, 3
_TOLERANCES = {"float32": 1e-4, "float64": 1e-8}  # of a residual, beside its eigenvalue


def leading_eigenpairs(
    backend: Backend, gram: Array, count: int, real: Any, seed: int
) -> tuple[HostArray, Array]:
    """Eigenvalues, falling, and their vectors as rows. Both are float64, found in `real`."""
    gram, width = gram.astype(real, copy=False), count + max(count // 2, _SPARE_VECTORS)
    pairs = None
    if iteration_pays(backend, len(gram), width):
        start = np.random.default_rng(seed).random((len(gram), width), np.float32) - 0.5
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            pairs = _iterated(backend, gram, backend.asarray(start, real), count)
    values, vectors = pairs or largest_eigenpairs(backend, gram, count)
    return to_host(values).astype(np.float64), backend.contiguous(vectors, np.float64)


def _iterated(
    backend: Backend, gram: Array, block: Array, count: int
) -> tuple[HostArray, Array] | None:
    """Subspace iteration with Chebyshev filters. None if it would converge too slowly. The algebra
    on square matrices of the block's width is the host's."""
    precision, tolerance = float(np.finfo(gram.dtype).eps), _TOLERANCES[gram.dtype.name]
    unit, n_products = float(gram.diagonal().max()), _FIRST_PRODUCTS
    most_products = _PRODUCTS_PER_RATIO * len(gram) // block.shape[1]
    for _ in range(_FIRST_PRODUCTS):
        (block,), lengths = _orthonormalised(backend, gram @ block / unit)
    values = np.sort(lengths)[::-1]  # Estimates, in that unit.
    residuals = np.full(len(values), _FIRST_RESIDUAL * values[-1])
    while True:
        cut = max(float(values[-1]), precision * float(values[0]))
        growths = np.arccosh(np.maximum(2 * values / cut - 1, 1 + 1e-6))
        excess = residuals / (tolerance * abs(values) + 8 * precision * values[0])
        needed = (np.log(np.where(excess <= 1, 1, 2 * excess)) / growths)[:count].max()
        if n_products > _FIRST_PRODUCTS and not 0 < needed < most_products - n_products:
            return (unit * values[:count], block.T[:count]) if needed == 0 else None
        if degree := math.ceil(min(_SPARE_DEGREE * needed, _MOST_DEGREE)):
            longest = max(int(math.log(_MOST_SWAMPING / precision) / growths[0]), 1)
            block = _filtered(backend, gram, block, unit * cut, degree, (n_products, longest))
        values, block, residuals = _ritz_pairs(backend, block, gram @ block / unit)
        n_products += degree + 1


def _products(left: Array, right: Array) -> HostArray:
    """`left.T @ right` in float64, on the host."""
    wide = left.astype(np.float64, copy=False)
    products = to_host(wide.T @ (wide if right is left else right.astype(np.float64, copy=False)))
    if not np.isfinite(products).all():
        raise np.linalg.LinAlgError("the block is not finite")
    return products


def _orthonormalised(backend: Backend, *blocks: Array) -> tuple[list[Array], HostArray]:
    """Each block times the inverse of R in the first one's QR factorisation, and R's diagonal. This
    is shifted Cholesky QR (Fukaya and others, 2020), repeated where the shift has mattered."""
    results, lengths = list(blocks), np.ones(blocks[0].shape[1])
    for _ in range(_MOST_PASSES):
        products = _products(results[0], results[0])
        upper = np.linalg.cholesky(products + np.diag(_SHIFT * products.diagonal())).T
        inverse = backend.asarray(np.linalg.inv(upper).astype(blocks[0].dtype))
        results, lengths = [block @ inverse for block in results], lengths * upper.diagonal()
        if (upper.diagonal() ** 2 > 100 * _SHIFT * products.diagonal()).all():
            break
    return results, lengths


def _filtered(
    backend: Backend, gram: Array, block: Array, cut: float, degree: int, runs: tuple[int, int]
) -> Array:
    """The block with its parts along eigenvalues below `cut` damped. It is orthonormalised after
    runs of products, which does not disturb Chebyshev's recurrence. `runs` are the lengths of the
    first and of the longest."""
    doubled = backend.contiguous(gram * (4 / cut))
    doubled.ravel()[:: len(gram) + 1] -= 2
    before, current, due = block, doubled @ block / 2, min(runs)
    for done in range(1, degree):
        if done == due:
            (current, before), _ = _orthonormalised(backend, current, before)
            due += min(runs[0] + done, runs[1])
        before, current = current, doubled @ current - before
    return _orthonormalised(backend, current)[0][0]


def _ritz_pairs(backend: Backend, block: Array, image: Array) -> tuple[HostArray, Array, HostArray]:
    """Falling values, their vectors as columns, and the norms of their residuals. The block is
    nearly orthonormal, and `image` is the matrix times it."""
    both = backend.xp.concatenate([block, image], axis=1)
    overlaps, projected = np.hsplit(_products(block, both), 2)
    whitener = np.linalg.inv(np.linalg.cholesky(overlaps).T)
    values, rotation = np.linalg.eigh(whitener.T @ projected @ whitener)
    values, rotation = values[::-1], whitener @ rotation[:, ::-1]
    to_vectors_and_residuals = np.block([[rotation, -rotation * values], [0 * rotation, rotation]])
    both = both @ backend.asarray(to_vectors_and_residuals.astype(block.dtype))
    vectors, residuals = both[:, : len(values)], both[:, len(values) :]
    return values, vectors, np.sqrt(to_host((residuals * residuals).sum(axis=0)))
