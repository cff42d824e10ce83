from contextlib import nullcontext

import numpy as np

from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.blas import serial_blas

_LEAST_SIZE = 256
_FEW = 8  # For more than one in this many, finding them all is as fast.
_THREADED_SIZE = 1200


def rising_eigenpairs(
    backend: Backend, matrix: HostArray, count: int
) -> tuple[HostArray, HostArray]:
    size = len(matrix)
    if size < max(_LEAST_SIZE, _FEW * count):
        return np.linalg.eigh(matrix)
    from scipy.linalg import eigh

    # SciPy has a BLAS of its own, whose threads would go on spinning in the way of NumPy's.
    with serial_blas() if size < _THREADED_SIZE else nullcontext():
        values, vectors = eigh(matrix.T, subset_by_index=(size - count, size - 1))
    # LAPACK may return too few when equal eigenvalues straddle the cut.
    return (values, vectors) if len(values) == count else np.linalg.eigh(matrix)
