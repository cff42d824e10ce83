"""The vector kernels are right on a CPU with the narrowest registers and no fused products."""

import os
import subprocess
import sys
from pathlib import Path

_CHECKS = """
import numpy as np
from gpuml.runtime.backend import resolve
from gpuml.kernels._cpu import packs
from tests.kernels.gaussian import test_gaussian_kernels as gaussian
from tests.kernels.distance import test_knn as neighbors

assert simd.WIDE_BYTES == 64
backend = resolve("cpu")
neighbors.test_sizes(backend, neighbors.Metric.EUCLIDEAN, 1300, 7, 17, 10)
gaussian.test_centres(backend, np.float32, 300, 5, 13)
gaussian.test_group_sums(backend, np.float32, 33, 31, 9, True)
gaussian.test_mixture(backend, np.float32, 300, 33, 3, True)
"""


def test_a_generic_cpu():
    subprocess.run(
        [sys.executable, "-c", _CHECKS],
        env=os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
        cwd=Path(__file__).parents[3],
        check=True,
    )
