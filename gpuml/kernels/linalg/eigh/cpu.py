from contextlib import nullcontext
from ctypes import CFUNCTYPE, c_void_p
from functools import partial

import numpy as np
from numba.extending import get_cython_function_address

from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.blas import serial_blas
from gpuml.runtime.threads import interruptible

LEAST_ITERATED_SIZE, LEAST_SIZE_PER_VECTOR = 1000, 16
_LEAST_SIZE = 256
_FEW = 8  # For more than one in this many, finding them all is as fast.
_THREADED_SIZE = 1200


def rising_eigenpairs(
    backend: Backend, matrix: HostArray, count: int
) -> tuple[HostArray, HostArray]:
    size = len(matrix)
    if size >= max(_LEAST_SIZE, _FEW * count):
        values, vectors = _syevr(matrix, count)
        if len(values) == count:  # There may be too few where equal eigenvalues straddle the cut.
            return values, vectors
    return interruptible(partial(np.linalg.eigh, matrix), 8 * size**3)


def _syevr(matrix: HostArray, count: int) -> tuple[HostArray, HostArray]:
    """SciPy's LAPACK routine for some of the eigenpairs. Its Python wrapper would hold the GIL
    throughout, and so keep Ctrl-C and all other threads waiting."""
    name = {"float32": "ssyevr", "float64": "dsyevr"}[matrix.dtype.name]
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    n, real, integer = (
        len(matrix),
        partial(np.zeros, dtype=matrix.dtype),
        partial(np.zeros, dtype="i"),
    )
    values, vectors, n_found, info = real(n), real((count, n)), integer(1), integer(1)
    size, first, n_work, n_iwork = np.array([[n], [n - count + 1], [70 * n], [10 * n]], "i")
    arguments = (
        *np.array([[b"V"], [b"I"], [b"L"]]),  # JOBZ, RANGE, UPLO
        *(size, np.array(matrix, order="C"), size),  # N, A, LDA
        *(real(1), real(1), first, size, real(1)),  # VL, VU, IL, IU, ABSTOL
        *(n_found, values, vectors, size, integer(2 * n)),  # M, W, Z, LDZ, ISUPPZ
        *(real(70 * n), n_work, integer(10 * n), n_iwork, info),
    )
    routine = CFUNCTYPE(None, *[c_void_p] * len(arguments))(address)
    # SciPy has a BLAS of its own, whose threads would go on spinning in the way of NumPy's.
    with serial_blas() if n < _THREADED_SIZE else nullcontext():
        interruptible(lambda: routine(*(array.ctypes.data for array in arguments)), 4 * n**3)
    return values[: 0 if info[0] else n_found[0]], vectors.T
