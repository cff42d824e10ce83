"""Singular values and right vectors of a matrix whose columns are in very unlike units."""

import numpy as np

from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_ALL_RESOLVED, _RESOLVED = 1e-7, 1e-4  # singular values, beside the largest
_ROUNDING = 1e-13  # a singular value, beside the columns that its vector combines


def graded_svd(backend: Backend, matrix: Array, count: int) -> tuple[HostArray, Array]:
    """`count` values, falling, and orthonormal rows. A value that is only rounding is zero.

    A plain SVD errs by the rounding of the largest value, so beside nanoseconds it loses all other
    columns. Here it is trusted for the leading values, and repeated on what they leave. Vectors are
    products with the matrix, which keeps each entry as exact as its own column.
    """
    xp, lengths = backend.xp, backend.xp.sqrt(backend.xp.square(matrix).sum(axis=0))
    least = _ROUNDING * float(xp.where(lengths > 0, lengths, np.inf).min())
    values, vectors = np.empty(0), xp.empty((0, matrix.shape[1]))
    while len(matrix) and len(values) < count:
        left, own, right = xp.linalg.svd(matrix, full_matrices=False)
        own = to_host(own)
        own = own[own > least]
        if not len(own):
            break
        is_whole = len(own) == len(right) or least > _ROUNDING * own[0] * _RESOLVED
        if not len(values) and is_whole and own[-1] > _ALL_RESOLVED * own[0]:
            values, vectors = own, right[: len(own)]
            break
        n_kept = int((own > _RESOLVED * own[0]).sum())
        vectors = extended_basis(backend, vectors, left[:, :n_kept].T @ matrix)
        values, matrix = np.append(values, own[:n_kept]), left[:, n_kept:].T @ matrix
        for _ in range(2):
            matrix -= matrix @ vectors.T @ vectors
    values[values <= _ROUNDING * to_host(xp.sqrt(xp.square(vectors * lengths).sum(axis=1)))] = 0
    if len(values) < count:
        drawn = np.random.default_rng(0).standard_normal((count - len(values), len(lengths)))
        vectors = extended_basis(backend, vectors, backend.asarray(drawn))
    values = np.append(values, np.zeros(len(vectors) - len(values)))
    order = np.argsort(-values, kind="stable")[:count]
    return values[order], vectors[backend.asarray(order)]


def extended_basis(backend: Backend, basis: Array, block: Array) -> Array:
    """The orthonormal basis, and the block made orthonormal to it. A Householder QR would spread
    the rounding of large entries over the small ones, so it gives only the triangle."""
    xp = backend.xp
    for _ in range(3):
        block = block - block @ basis.T @ basis
        block = xp.linalg.inv(xp.linalg.qr(block.T, mode="r")).T @ block
    return xp.concatenate([basis, block])
