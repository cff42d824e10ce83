"""The largest eigenpairs of a symmetric matrix, by LAPACK or cuSOLVER."""

from gpuml.runtime.backend import Array, Backend


def iteration_pays(backend: Backend, size: int, width: int) -> bool:
    """Whether subspace iteration on `width` vectors is likely to beat `largest_eigenpairs`."""
    body = backend.body(__name__)
    return bool(size >= max(body.LEAST_ITERATED_SIZE, body.LEAST_SIZE_PER_VECTOR * width))


def largest_eigenpairs(backend: Backend, matrix: Array, count: int) -> tuple[Array, Array]:
    """The `count` largest eigenvalues, falling, and their vectors as rows, in the matrix's dtype.

    The matrix is finite. The bodies agree to its rounding, but for the vectors' signs.
    """
    values, vectors = backend.body(__name__).rising_eigenpairs(backend, matrix, count)
    return values[::-1][:count], vectors.T[::-1][:count]
