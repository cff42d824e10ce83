import numpy as np
import pytest

from gpuml.kernels.linalg.moments import column_moments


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
        means, variances = column_moments(backend, backend.contiguous(rows), placed)
        expected = np.average(rows.astype(float), axis=0, weights=weights)
        np.testing.assert_allclose(means, expected, rtol=1e-13)
        spread = np.average(np.square(rows - expected), axis=0, weights=weights)
        np.testing.assert_allclose(variances[1:], spread[1:], rtol=1e-9)
        assert variances[0] == 0


def test_squares_that_overflow_are_refused(backend):
    with pytest.raises(ValueError, match="column 1 holds values whose squares overflow"):
        column_moments(backend, backend.contiguous(np.array([[0, 1e200], [1, -1e200]])))
