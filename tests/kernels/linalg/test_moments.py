import numpy as np
import pytest

from gpuml.kernels.linalg.moments import Moments, column_moments
from gpuml.runtime.backend import to_host


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 1), (31, 33), (33, 31), (300, 4100)], ids=str)
def test_equal_numpys_under_a_large_offset(backend, shape, dtype):
    if backend.name != "cpu" and shape[0] == 300:
        shape = 300, 70  # enough for several blocks and shares
    random = np.random.default_rng(0)
    rows = (random.normal(size=shape) + 1e6).astype(dtype)
    rows[:, 0] = 0.1
    for weights in (None, random.uniform(0, 1, len(rows))):
        placed = None if weights is None else backend.contiguous(weights)
        moments = column_moments(backend, backend.contiguous(rows), placed)
        means, variances = moments.mean, moments.variance
        expected = np.average(rows.astype(float), axis=0, weights=weights)
        np.testing.assert_allclose(means, expected, rtol=1e-13)
        spread = np.average(np.square(rows - expected), axis=0, weights=weights)
        np.testing.assert_allclose(variances[1:], spread[1:], rtol=1e-9)
        assert variances[0] == 0


def test_missing_cells_are_left_out(backend):
    rows = np.array([[np.nan, np.nan, 1], [2, np.nan, 2], [6, np.nan, np.nan]])
    moments = column_moments(backend, backend.contiguous(rows))
    np.testing.assert_allclose(moments, [[2, 0, 2], [4, 0, 1.5], [8, 0, 0.5]])


@pytest.mark.parametrize("is_full", [False, True])
def test_merged_moments_are_those_of_all_rows(backend, is_full):
    def moments_of(rows):
        scatter = np.cov(rows.T, bias=True) * len(rows)
        arrays = rows.mean(axis=0), scatter if is_full else np.diag(scatter)
        return Moments(len(rows), *map(backend.asarray, arrays))

    rows = np.random.default_rng(0).normal(1e6, size=(30, 3))
    whole = moments_of(rows)
    empty = Moments(0, 0 * whole.mean, 0 * whole.scatter)
    merged = empty.merged(moments_of(rows[:7])).merged(empty).merged(moments_of(rows[7:]))
    for found, expected in zip(merged, whole, strict=True):
        np.testing.assert_allclose(to_host(found), to_host(expected), rtol=1e-8)
