from contextlib import nullcontext
from functools import cache
from threading import Lock
from typing import Any

import numpy as np

from gpuml.runtime.backend import Backend, HostArray

_LEAST_SIZE = 256
_FEW = 8  # For more than one in this many, finding them all is as fast.
_THREADED_SIZE = 1200
_limiting = Lock()


def rising_eigenpairs(
    backend: Backend, matrix: HostArray, count: int
) -> tuple[HostArray, HostArray]:
    size = len(matrix)
    if size < max(_LEAST_SIZE, _FEW * count):
        return np.linalg.eigh(matrix)
    from scipy.linalg import eigh

    # SciPy has a BLAS of its own, whose threads would go on spinning in the way of NumPy's.
    # The limit is the process's, so only one caller at a time may set and restore it.
    is_limited = size < _THREADED_SIZE and _limiting.acquire(blocking=False)
    try:
        with _pools().limit(limits=1, user_api="blas") if is_limited else nullcontext():
            values, vectors = eigh(matrix.T, subset_by_index=(size - count, size - 1))
    finally:
        if is_limited:
            _limiting.release()
    # LAPACK may return too few when equal eigenvalues straddle the cut.
    return (values, vectors) if len(values) == count else np.linalg.eigh(matrix)


@cache
def _pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
