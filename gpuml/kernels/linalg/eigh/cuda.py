from gpuml.runtime.backend import Array, Backend

# cuSOLVER finds every pair, column by column, while products cost a card little.
LEAST_ITERATED_SIZE, LEAST_SIZE_PER_VECTOR = 500, 6


def rising_eigenpairs(backend: Backend, matrix: Array, count: int) -> tuple[Array, Array]:
    values, vectors = backend.xp.linalg.eigh(matrix)
    return values, vectors
