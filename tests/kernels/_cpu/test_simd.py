"""The vector functions over their range, and the products on a CPU with narrow registers."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from gpuml.kernels._cpu import simd_math as lane_functions
from gpuml.kernels._cpu.intrinsics import pointer
from gpuml.kernels._cpu.simd import lane_count, load, store
from gpuml.runtime.blas import serial_blas


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "inputs", "is_absolute"),
    [
        ("exp", np.linspace(-59, 86, 4096), False),
        ("log1p", np.geomspace(1e-30, 1e30, 4096), False),
        ("tanh", np.append(np.linspace(-12, 12, 4094), [-1e30, 1e30]), True),
    ],
)
def test_functions_are_right_to_a_few_roundings(name, inputs, is_absolute, dtype):
    function = getattr(lane_functions, name)

    @numba.njit
    def apply(values):
        for at in range(0, len(values), lane_count(pointer(values))):
            store(pointer(values), at, function(load(pointer(values), at)))

    values, error = inputs.astype(dtype), 4 * np.finfo(dtype).eps
    expected = getattr(np, name)(values.astype(float))
    apply(values)
    np.testing.assert_allclose(values, expected, rtol=error, atol=error * is_absolute)


PRODUCT = """
import numba, numpy as np
from gpuml.kernels._cpu.intrinsics import pointer
from gpuml.kernels._cpu.gemm import multiply

@numba.njit
def product(a, b, c):
    m, k, n = len(a), len(b), b.shape[1]
    multiply(m, n, k, pointer(a), k, 1, pointer(b), n, pointer(c), n, True)

for m in (1, 5, 13):
    a, b, c = (np.random.rand(*shape).astype("f") for shape in ((m, 9), (9, 112), (m, 112)))
    expected = a @ b + c
    product(a, b, c)
    np.testing.assert_allclose(c, expected, rtol=1e-5)
"""


def test_products_on_a_generic_cpu():
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    subprocess.run([sys.executable, "-c", PRODUCT], env=environment, check=True)


def test_the_last_user_gives_blas_its_threads_back():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before, first, second = counts(), serial_blas(), serial_blas()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert 1 in counts() or not before
        assert counts() == before
