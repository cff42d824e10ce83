"""The vector functions over their range."""

import numba
import numpy as np
import pytest

from gpuml.kernels._cpu import jit, simd_math
from gpuml.kernels._cpu.intrinsics import pointer
from gpuml.kernels._cpu.simd import lane_count, load, store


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
    function = getattr(simd_math, name)

    @numba.njit(no_cfunc_wrapper=True, **jit._OPTIONS)  # `kernel` would cache the first closure.
    def apply(values):
        for at in range(0, len(values), lane_count(pointer(values))):
            store(pointer(values), at, function(load(pointer(values), at)))

    values, error = inputs.astype(dtype), 4 * np.finfo(dtype).eps
    expected = getattr(np, name)(values.astype(float))
    apply(values)
    np.testing.assert_allclose(values, expected, rtol=error, atol=error * is_absolute)
