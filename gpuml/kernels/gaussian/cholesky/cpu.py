import math

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, pointer
from gpuml.kernels._cpu.jit import helper, kernel, read_only
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import interruptible

# For matrices up to this size, it pays to avoid the LAPACK routines that wake BLAS's threads:
# those go on spinning for a tenth of a second, on the cores that the next pass needs.
_SMALL = 128


def inverse_factors(backend: Backend, matrices: HostArray) -> tuple[HostArray, HostArray]:
    factors, is_definite = np.zeros_like(matrices), np.zeros(len(matrices), np.int32)
    if matrices.shape[1] <= _SMALL:
        _inverse_factors(read_only(matrices), np.empty(matrices.shape[1:]), factors, is_definite)
        return factors, is_definite
    from scipy.linalg import lapack

    for at, matrix in enumerate(matrices):
        lower, failure = lapack.dpotrf(matrix.T, lower=True)
        if not failure and np.isfinite(lower.diagonal()).all():
            factors[at] = lapack.dtrtri(lower, lower=True, overwrite_c=True)[0].T
            is_definite[at] = 1
    return factors, is_definite


def eigen_pairs(backend: Backend, matrices: HostArray) -> tuple[HostArray, HostArray]:
    from scipy.linalg import lapack

    if len(matrices) and matrices.shape[1] <= _SMALL:
        values, vectors, *_, failures = zip(*map(lapack.dsyevr, matrices), strict=True)
        if not any(failures):
            return np.stack(values), np.stack(vectors)
    return interruptible(lambda: np.linalg.eigh(matrices), 8 * matrices.size * matrices.shape[1])


@kernel
def _inverse_factors(
    matrices: HostArray, root: HostArray, factors: HostArray, is_definite: HostArray
) -> None:
    n = len(root)
    for at in range(len(matrices)):
        is_definite[at] = _invert(pointer(matrices[at]), n, pointer(root), pointer(factors[at]))


@helper
def _invert(matrix: Pointer, n: int, root: Pointer, factor: Pointer) -> bool:
    for i in range(n):
        for j in range(i, n):
            root[i * n + j] = matrix[i * n + j]
        for above in range(i):
            times = root[above * n + i]
            for j in range(i, n):
                root[i * n + j] -= times * root[above * n + j]
        if not root[i * n + i] > 0:
            return False
        pivot = math.sqrt(root[i * n + i])
        for j in range(i, n):
            root[i * n + j] /= pivot
    for i in range(n - 1, -1, -1):
        factor[i * n + i] = 1 / root[i * n + i]
        for below in range(i + 1, n):
            times = root[i * n + below] * factor[i * n + i]
            for j in range(below, n):
                factor[i * n + j] -= times * factor[below * n + j]
    return True
