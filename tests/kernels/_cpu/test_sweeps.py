"""The passes that need no device. tests/opencv checks the lone tree against its estimator."""

import numpy as np
import pytest

from gpuml.kernels._cpu.sweeps import finite_copy, row_signs

each_size = pytest.mark.parametrize("size", [1, 31, 33, 200])


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@each_size
def test_a_copy_is_refused_for_any_cell_that_is_not_finite(size):
    rows = normal(3, size).T
    np.testing.assert_array_equal(finite_copy(rows), rows)
    for place, value in (((0, 0), np.nan), ((-1, -1), np.inf)):
        spoiled = rows.copy()
        spoiled[place] = value
        assert finite_copy(spoiled) is None
        assert row_signs(spoiled.T, normal(size), 0.0) is None


@each_size
def test_signs(size):
    rows, weights = normal(50, size).astype(np.float64), normal(size)
    expected = np.sign(rows @ weights + 0.5)
    np.testing.assert_array_equal(row_signs(np.float32(rows), weights, 0.5)[:, 0], expected)
