"""From sm_80 on, some kernels take instructions that the rig's usual card lacks."""

import subprocess
import sys

_CODE = """
import warnings
import numpy as np
from gpuml.kernels.distance.knn import cuda_tensor
from gpuml.runtime.backend import DeviceWarning, resolve
from tests.kernels.svm.test_smo import test_a_whole_problem_is_solved

warnings.simplefilter("error", DeviceWarning)
backend = resolve("cuda")
assert backend.xp.cuda.Device().compute_capability == "90"
assert cuda_tensor._lists_the_right_rows(backend, 32)
test_a_whole_problem_is_solved(backend, [70, 65], 1, np.float32)
"""


def test_deeper_tensor_products_and_warp_reductions(rig):
    environment = rig.environment(model="sm_90")
    done = subprocess.run(
        [sys.executable, "-c", _CODE], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
