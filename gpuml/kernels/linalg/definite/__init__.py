"""Linear systems with a symmetric positive definite matrix, by LAPACK or cuSOLVER."""

from gpuml.runtime.backend import Array, Backend


def solve_definite(backend: Backend, matrix: Array, sides: Array) -> Array:
    """x with matrix @ x = sides, in the dtype of the matrix, which it may overwrite.
    A singular one raises LinAlgError, or gives a result that is huge or not finite."""
    return backend.body(__name__).solve_definite(backend, matrix, sides)
