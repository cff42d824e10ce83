from gpuml.runtime.backend import Array, Backend


def rising_eigenpairs(backend: Backend, matrix: Array, count: int) -> tuple[Array, Array]:
    values, vectors = backend.xp.linalg.eigh(matrix)
    return values, vectors
