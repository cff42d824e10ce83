from itertools import product

import numpy as np
import pytest

from gpuml.kernels._cpu.gemm import add_products, multiply
from gpuml.kernels._cpu.intrinsics import pointer
from gpuml.kernels._cpu.jit import kernel


@kernel
def _multiply(a, b, n, same, wider):
    (m, k), step = a.shape, b.shape[1]
    multiply(m, n, k, pointer(a), k, 1, pointer(b), step, pointer(same), step, True)
    add_products(m, n, k, pointer(a), k, 1, pointer(b), step, pointer(wider), step, True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_block_shape(dtype):
    random, lanes = np.random.default_rng(0), 64 // np.dtype(dtype).itemsize
    for m, n_vectors, k in product((1, 5, 8, 13), range(1, 10), (0, 9)):
        shapes = (m, k), (k, 10 * lanes), (m + 8, 10 * lanes)
        a, b, c = (random.integers(-9, 9, shape).astype(dtype) for shape in shapes)
        n, expected, wider = n_vectors * lanes, c.copy(), c.astype(float)
        expected[:m, :n] += a @ b[:, :n]
        _multiply(a, b, n - 1, c, wider)
        np.testing.assert_array_equal(c, expected)
        np.testing.assert_array_equal(wider, expected)
