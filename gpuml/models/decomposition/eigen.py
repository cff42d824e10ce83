"""The leading eigenpairs of a Gram matrix: directly, or by iteration if they are few of many."""

import math
from typing import Any

import numpy as np

from gpuml.kernels.linalg.eigh import largest_eigenpairs
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_LEAST_ITERATED_SIZE = 1000
_LEAST_SIZE_PER_VECTOR = 16
_SPARE_VECTORS = 22
_MOST_ROUNDS, _MOST_DEGREE = 10, 12
_TOLERANCES = {"float32": 1e-4, "float64": 1e-8}  # of a residual, beside its eigenvalue


def leading_eigenpairs(
    backend: Backend, gram: Array, count: int, real: Any, seed: int
) -> tuple[HostArray, Array]:
    """Eigenvalues, falling, and their vectors as rows. Both are float64, found in `real`."""
    gram, width = gram.astype(real, copy=False), count + max(count // 2, _SPARE_VECTORS)
    pairs = None
    if len(gram) >= max(_LEAST_ITERATED_SIZE, _LEAST_SIZE_PER_VECTOR * width):
        start = np.random.default_rng(seed).standard_normal((len(gram), width))
        pairs = _iterated(backend, gram, backend.asarray(start, real), count)
    values, vectors = pairs or largest_eigenpairs(backend, gram, count)
    return to_host(values).astype(np.float64), backend.contiguous(vectors, np.float64)


def _iterated(
    backend: Backend, gram: Array, block: Array, count: int
) -> tuple[Array, Array] | None:
    """Subspace iteration with Chebyshev filters. None if it does not converge."""
    xp, precision = backend.xp, float(np.finfo(gram.dtype).eps)
    block = gram @ block
    for _ in range(_MOST_ROUNDS):
        block, _ = xp.linalg.qr(block / xp.abs(block).max(axis=0))
        product = gram @ block
        ritz, rotation = largest_eigenpairs(backend, block.T @ product, block.shape[1])
        block, product = block @ rotation.T, product @ rotation.T
        norms = xp.sqrt((((product - block * ritz) / ritz[0]) ** 2).sum(axis=0)) * ritz[0]
        values, residuals = to_host(xp.stack([ritz, norms])).astype(np.float64)
        is_open = ~(residuals <= _TOLERANCES[gram.dtype.name] * values + 8 * precision * values[0])
        if not is_open[:count].any():
            return values[:count], block.T[:count]
        if not values[-1] > precision * values[0]:
            return None
        n_done = int(is_open.argmax())
        # The filter must not lift the largest open vector so far that it swamps the others.
        growth = math.acosh(2 * values[n_done] / values[-1] - 1 + 1e-6)
        degree = min(max(int(-math.log(precision) / growth), 1), _MOST_DEGREE)
        done = block[:, :n_done]
        filtered = _filtered(gram, done, block[:, n_done:], float(values[-1]), degree)
        block = xp.concatenate([done, filtered], axis=1)
    return None


def _filtered(gram: Array, done: Array, block: Array, cut: float, degree: int) -> Array:
    """The block with its parts along eigenvalues below `cut` damped, and kept clear of `done`."""

    def mapped(vectors: Array) -> Array:
        product = gram @ vectors
        return (product - done @ (done.T @ product)) * (2 / cut) - vectors

    before, current = block, mapped(block)
    for _ in range(degree - 1):
        before, current = current, 2 * mapped(current) - before
    return current
