"""Cholesky factors and eigenpairs of many symmetric matrices."""

from gpuml.runtime.backend import Array, Backend


def inverse_factors(backend: Backend, matrices: Array) -> tuple[Array, Array]:
    """For each symmetric float64 matrix A of (matrices, n, n), the upper triangular U for which
    U U^T is the inverse of A, and an int32 flag: 0 if A is not positive definite, in which case U
    means nothing. CuPy's Cholesky gives no such verdict. The bodies agree within rounding."""
    body = backend.body(__name__)
    result: tuple[Array, Array] = body.inverse_factors(backend, backend.contiguous(matrices))
    return result


def eigen_pairs(backend: Backend, matrices: Array) -> tuple[Array, Array]:
    """As `numpy.linalg.eigh`, for float64 (matrices, n, n). Both bodies call their library."""
    result: tuple[Array, Array] = backend.body(__name__).eigen_pairs(backend, matrices)
    return result
