from gpuml.runtime.backend import Array, Backend


def solve_definite(backend: Backend, matrix: Array, sides: Array) -> Array:
    return backend.xp.linalg.solve(matrix, sides.astype(matrix.dtype, copy=False))
