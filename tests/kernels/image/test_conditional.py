import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from gpuml.kernels.image.conditional import N_COMPONENTS, SIZE, PatchPrior, expectations
from gpuml.runtime.backend import to_host

RANDOM = np.random.default_rng(0)
ROOTS = np.eye(SIZE) + RANDOM.normal(0, 0.02, (N_COMPONENTS, SIZE, SIZE))
COVARIANCES = ROOTS @ ROOTS.swapaxes(1, 2)
CENTRING, OFFSETS, FLOOR = np.eye(SIZE) - 1 / SIZE, RANDOM.normal(size=N_COMPONENTS), 3.0
PRECISIONS = np.linalg.pinv(CENTRING @ COVARIANCES @ CENTRING, 1e-9, hermitian=True)


def by_kriging(patch, known):
    """From the covariances of the differences to one known pixel, with no precision matrix."""
    first, *others = np.flatnonzero(known)
    differences = np.eye(SIZE) - np.eye(SIZE)[first]
    covariances = differences @ COVARIANCES @ differences.T
    seen, rest = covariances[:, others][:, :, others], np.delete(np.arange(SIZE), first)
    values = (patch[:, others] - patch[:, [first]]).T
    solved = np.linalg.solve(seen, values[None])
    spreads = FLOOR + solved[:, :, 0] @ values[:, 0] / known.sum()
    log_dets = np.linalg.slogdet(seen)[1] - np.linalg.slogdet(covariances[:, rest][:, :, rest])[1]
    weights = softmax(OFFSETS - (log_dets + len(others) * np.log(spreads)) / 2)
    means = np.einsum("c,cpk->kp", weights, covariances[:, :, others] @ solved)
    return means + patch[:, [first]], weights


@pytest.mark.parametrize(("n_known", "n_planes"), [([], 1), ([64, 63, 33], 1), ([31, 2, 1], 4)])
def test_matches_kriging(backend, n_known, n_planes):
    random = np.random.default_rng(1)
    patches = random.normal(100, 10, (len(n_known), n_planes, SIZE)).astype(np.float32)
    known = np.array([random.permutation(SIZE) < n for n in n_known], bool).reshape(-1, SIZE)
    prior = PatchPrior(*(backend.contiguous(a, np.float32) for a in (PRECISIONS, OFFSETS)), FLOOR)
    inputs = backend.asarray(patches * known[:, None]), backend.asarray(known, np.uint8)
    filled, responsibilities = map(to_host, expectations(backend, *inputs, prior)[:2])
    assert filled.shape == patches.shape
    for patch, own, found, shares in zip(patches, known, filled, responsibilities, strict=True):
        means, weights = by_kriging(patch.astype(np.float64), own)
        assert_array_equal(found[:, own], patch[:, own])
        assert_allclose(found, means, atol=2e-3)
        assert_allclose(shares, weights, atol=2e-4)
