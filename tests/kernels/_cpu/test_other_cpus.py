"""The SIMD kernels are right on CPUs without AVX-512, with and without fused multiply-add."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding

_CHECKS = """
import numpy as np
from gpuml.runtime.backend import resolve
from gpuml.kernels._cpu import simd
from tests.kernels._cpu import test_gemm as gemm
from tests.kernels.gaussian import test_gaussian_kernels as gaussian
from tests.kernels.linalg import test_covariance as covariance

assert simd.WIDE_BYTES == 64
backend = resolve("cpu")
gemm.test_every_block_shape(np.float32)
covariance.test_integers_and_one_that_is_not("f4", 2047)
gaussian.test_centres(backend, np.float32, 300, 5, 13)
"""


@pytest.mark.parametrize("features", ["", "+avx2,+fma"])
def test_narrow_registers(features):
    if features and not (
        platform.machine() == "x86_64" and binding.get_host_cpu_features()["avx2"]
    ):
        pytest.skip("needs a CPU with AVX2")
    subprocess.run(
        [sys.executable, "-c", _CHECKS],
        env=os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features},
        cwd=Path(__file__).parents[3],
        check=True,
    )
