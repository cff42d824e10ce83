"""cuBLAS's routines, under its names. One that takes `dtype` first has an s and a d form."""

import numpy as np

from tests.support.rig import cusolver
from tests.support.rig.cusolver import DATA_TYPES, addresses
from tests.support.rig.host_views import array_at, matrix_at


def _operand(address, dtype, is_transposed, n_rows, n_columns, leading):
    if is_transposed:
        return matrix_at(address, dtype, n_columns, n_rows, leading).T
    return matrix_at(address, dtype, n_rows, n_columns, leading)


def gemm(dtype, handle, ta, tb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc):
    alpha, beta = (array_at(address, dtype, 1)[0] for address in (alpha, beta))
    product = _operand(A, dtype, ta, m, k, lda) @ _operand(B, dtype, tb, k, n, ldb)
    result = matrix_at(C, dtype, m, n, ldc)
    result[...] = alpha * product + (beta * result if beta else 0)


def gemmEx(handle, ta, tb, m, n, k, alpha, A, kind, lda, B, _b, ldb, beta, C, _c, ldc, *how):
    gemm(DATA_TYPES[kind], handle, ta, tb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc)


def gemmStridedBatchedEx(handle, ta, tb, m, n, k, alpha, *operands):
    A, kind, lda, a_step, B, _, ldb, b_step, beta, C, _, ldc, c_step, count, *_ = operands
    dtype = DATA_TYPES[kind]
    for size in range(0, count * dtype.itemsize, dtype.itemsize):
        a, b, c = A + a_step * size, B + b_step * size, C + c_step * size
        gemm(dtype, handle, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)


def gemmBatched(dtype, handle, ta, tb, m, n, k, alpha, As, lda, Bs, ldb, beta, Cs, ldc, count):
    for A, B, C in zip(*(addresses(each, count) for each in (As, Bs, Cs)), strict=True):
        gemm(dtype, handle, ta, tb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc)


def getrfBatched(dtype, handle, n, As, lda, pivots, info, count):
    for i, A in enumerate(addresses(As, count)):
        cusolver.getrf(dtype, handle, n, n, A, lda, None, pivots + 4 * n * i, info + 4 * i)


def getrsBatched(dtype, handle, trans, n, k, As, lda, pivots, Bs, ldb, info, count):
    for i, (A, B) in enumerate(zip(addresses(As, count), addresses(Bs, count), strict=True)):
        cusolver.getrs(dtype, handle, trans, n, k, A, lda, pivots + 4 * n * i, B, ldb, info)


def getriBatched(dtype, handle, n, As, lda, pivots, Cs, ldc, info, count):
    for i, (A, C) in enumerate(zip(addresses(As, count), addresses(Cs, count), strict=True)):
        matrix_at(C, dtype, n, n, ldc)[...] = np.eye(n)
        cusolver.getrs(dtype, handle, 0, n, n, A, lda, pivots + 4 * n * i, C, ldc, info + 4 * i)
