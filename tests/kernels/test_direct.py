"""The passes that need no device. tests/opencv checks the rest of them against the estimators."""

import numpy as np
import pytest

from gpuml.kernels.direct import NearestRows, finite_copy, row_signs, whitened_squares

each_size = pytest.mark.parametrize("size", [1, 31, 33, 200])


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@each_size
@pytest.mark.parametrize("unit", [1e-24, 0.1, 1e25])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nearest_rows_are_those_of_a_float64_search(size, unit, dtype):
    rows, query = np.rint(normal(size, 7)) * np.float32(unit), np.float32([[unit] * 7])
    squares = np.square(rows.astype(np.float64) - query).cumsum(axis=1)[:, -1]
    for k in {1, min(size, 9), size}:
        order = np.argsort(squares, kind="stable")[None, :k]
        np.testing.assert_equal(
            NearestRows(rows.astype(dtype)).find(query, k), (squares[order], order)
        )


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
def test_signs_and_whitened_squares(size):
    rows, weights = normal(50, size).astype(np.float64), normal(size)
    expected = np.sign(rows @ weights + 0.5)
    np.testing.assert_array_equal(row_signs(np.float32(rows), weights, 0.5)[:, 0], expected)
    whiteners = np.triu(normal(3, size, size)).astype(np.float64)
    whitened = np.einsum("kd,kde->ke", rows[9] - rows[:3], whiteners)
    found = whitened_squares(rows[9:10], rows[:3], whiteners)
    np.testing.assert_allclose(found[0], np.square(whitened).sum(axis=1))
