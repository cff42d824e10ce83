"""cuSOLVER's routines, under its names. One that takes `dtype` first has an s and a d form.

As on a card, a failure only sets `info`, which CuPy by default does not read.
"""

import numpy as np
from scipy.linalg import get_lapack_funcs

from tests.support.rig.host_views import array_at, matrix_at

DATA_TYPES = {0: np.dtype(np.float32), 1: np.dtype(np.float64)}
_UPPER = 1


def addresses(table, count):
    return array_at(table, np.uint64, count).tolist()


def _lapack(name, matrix, *arguments, info, **options):
    *results, status = get_lapack_funcs(name, [matrix])(matrix, *arguments, **options)
    array_at(info, np.int32, 1)[0] = status
    return results


def getrf(dtype, handle, m, n, A, lda, work, pivots, info):
    matrix = matrix_at(A, dtype, m, n, lda)
    matrix[...], order = _lapack("getrf", matrix, info=info)
    array_at(pivots, np.int32, min(m, n))[...] = order + 1


def getrs(dtype, handle, trans, n, k, A, lda, pivots, B, ldb, info):
    factors, sides = matrix_at(A, dtype, n, n, lda), matrix_at(B, dtype, n, k, ldb)
    order = array_at(pivots, np.int32, n) - 1
    (sides[...],) = _lapack("getrs", factors, order, sides, trans, info=info)


def potrf(dtype, handle, uplo, n, A, lda, work, n_work, info):
    matrix = matrix_at(A, dtype, n, n, lda)
    (matrix[...],) = _lapack("potrf", matrix, lower=uplo != _UPPER, clean=False, info=info)


def potrfBatched(dtype, handle, uplo, n, As, lda, info, count):
    for i, A in enumerate(addresses(As, count)):
        potrf(dtype, handle, uplo, n, A, lda, None, 0, info + 4 * i)


def geqrf(dtype, handle, m, n, A, lda, tau, work, n_work, info):
    matrix = matrix_at(A, dtype, m, n, lda)
    matrix[...], array_at(tau, dtype, min(m, n))[...], _ = _lapack("geqrf", matrix, info=info)


def orgqr(dtype, handle, m, n, k, A, lda, tau, work, n_work, info):
    matrix = matrix_at(A, dtype, m, n, lda)
    matrix[...], _ = _lapack("orgqr", matrix, array_at(tau, dtype, k), info=info)


def gesvd(dtype, handle, job_u, job_vt, m, n, A, lda, S, U, ldu, VT, ldvt, *workspace_and_info):
    """A job is A for all vectors, S for the leading ones, O for those in place of A, or N."""
    assert m >= n, "cuSOLVER takes no wide matrix"
    matrix, is_full = matrix_at(A, dtype, m, n, lda), chr(job_u) == "A"
    left, values, right = _lapack(
        "gesvd", matrix, full_matrices=is_full, info=workspace_and_info[-1]
    )
    array_at(S, dtype, n)[...] = values
    for job, vectors, address, stride in (job_u, left, U, ldu), (job_vt, right, VT, ldvt):
        if chr(job) != "N":
            address, stride = (A, lda) if chr(job) == "O" else (address, stride)
            matrix_at(address, dtype, *vectors.shape, stride)[...] = vectors


def _syevd(dtype, uplo, n, A, lda, W, info):
    matrix, values = matrix_at(A, dtype, n, n, lda), array_at(W, dtype, n)
    values[...], matrix[...] = _lapack("syevd", matrix, lower=uplo != _UPPER, info=info)


def xsyevd(handle, params, job, uplo, n, kind, A, lda, _w, W, *workspace_and_info):
    _syevd(DATA_TYPES[kind], uplo, n, A, lda, W, workspace_and_info[-1])


def syevjBatched(dtype, handle, job, uplo, n, A, lda, W, work, n_work, info, params, count):
    size = n * np.dtype(dtype).itemsize
    for i in range(count):
        _syevd(dtype, uplo, n, A + i * lda * size, lda, W + i * size, info + 4 * i)
