from contextlib import nullcontext

import numpy as np

from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.blas import serial_blas

_THREADED_SIZE, _MOST_SIZE = 64, 3000


def solve_definite(backend: Backend, matrix: HostArray, sides: HostArray) -> HostArray:
    from scipy.linalg import get_lapack_funcs

    if len(matrix) > _MOST_SIZE:  # All threads on LU then beat one on Cholesky's half of the work.
        return np.linalg.solve(matrix, sides)
    # SciPy has a BLAS of its own, whose threads would be in the way of NumPy's.
    with serial_blas() if len(matrix) >= _THREADED_SIZE else nullcontext():
        solve = get_lapack_funcs("posv", (matrix,))
        _, found, info = solve(matrix.T, sides, lower=True, overwrite_a=True)
    if info:
        raise np.linalg.LinAlgError("The matrix is not positive definite.")
    return np.asarray(found)
