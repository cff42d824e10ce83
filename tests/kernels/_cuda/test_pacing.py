"""With the least work allowed in a launch, kernels take more launches and are still right."""

import numpy as np
import pytest

from gpuml.kernels._cuda import pacing
from gpuml.kernels.distance.knn import Metric
from gpuml.runtime.backend import resolve
from tests.kernels.dense import test_mlp as mlp
from tests.kernels.distance import test_knn as knn
from tests.kernels.gaussian import test_gaussian_kernels as gaussian
from tests.kernels.linalg import test_covariance as covariance
from tests.kernels.linalg import test_reconstruct as reconstruct
from tests.kernels.svm import test_kernel_matrix as kernel_matrix


def tied_neighbours(backend):
    rows = np.ones((1500, 2), np.float32)
    rows[::50] = np.random.default_rng(0).normal(9, 1, (30, 2))
    knn.check(backend, rows, rows[:3], 3, Metric.EUCLIDEAN)


CHECKS = {
    "centres": lambda backend: gaussian.test_centres(backend, np.float32, 300, 5, 13),
    "mixture": lambda backend: gaussian.test_mixture(backend, np.float32, 1100, 5, 3, True),
    "cholesky": lambda backend: gaussian.test_factors(backend, 33),
    "ties": tied_neighbours,
    "large k": lambda backend: knn.test_sizes(backend, Metric.EUCLIDEAN, 290, 3, 9, 150),
    "covariance": lambda backend: covariance.test_matches_plain_sums(backend, (33, 31), "f4", "f4"),
    "reconstruct": lambda backend: reconstruct.test_matches_a_plain_product(
        backend, 130, 131, 3, "f4", "f4", 0
    ),
    "gram": lambda backend: kernel_matrix.test_blocks_and_segments(backend, np.float32, 5),
    "network": lambda backend: mlp.test_float32_at_awkward_sizes(backend, [4, 3], 1700),
}


@pytest.mark.parametrize("name", CHECKS)
def test_work_is_cut_into_launches(rig, monkeypatch, name):
    backend, counts = resolve("cuda"), [rig.counters.launches]
    monkeypatch.setattr("gpuml.kernels.gaussian.em.cuda._BLOCKS_WANTED", 1)
    monkeypatch.setattr("gpuml.kernels.gaussian.em.cuda.plan_for", lambda *shape: None)
    for most in (2**40, 2**14):
        monkeypatch.setattr(
            pacing, "_MOST_COST", {4: most, 8: 32 * most if name == "ties" else most}
        )
        CHECKS[name](backend)
        counts.append(rig.counters.launches)
    whole, cut = np.diff(counts)
    assert cut > whole
