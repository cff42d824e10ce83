import numpy as np
import pytest

from gpuml.kernels.dense.linear import linear_scores
from gpuml.runtime.backend import to_host


@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f8", "C"), ("f4", "F")])
@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (33, 31), (31, 33), (2001, 300)])
def test_scores_are_summed_in_float64_and_show_bad_cells(backend, dtype, order, shape):
    random = np.random.default_rng(0)
    rows, weights = (
        random.normal(1e4, size=shape).astype(dtype, order),
        random.normal(size=shape[1]),
    )
    rows[1:2, 0], rows[2:3, -1], weights[0] = np.nan, np.inf, 0
    found = linear_scores(backend, backend.asarray(rows), backend.asarray(weights), 0.5)
    np.testing.assert_allclose(to_host(found), (rows * weights).sum(axis=1) + 0.5, atol=1e-7)
    with pytest.raises(ValueError, match="weights for"):
        linear_scores(backend, backend.asarray(rows), backend.xp.zeros(shape[1] + 1), 0.5)
