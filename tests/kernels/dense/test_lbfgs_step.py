"""The iterate at a point, beside plain NumPy."""

import numpy as np
import pytest

from gpuml.kernels.dense.lbfgs_step import Penalty, iterate_at
from gpuml.runtime.backend import to_host


@pytest.mark.parametrize(("n_outputs", "n_inputs"), [(1, 1), (1, 31), (3, 33), (7, 5001)])
def test_vectors_and_statistics(backend, n_outputs, n_inputs):
    random, shape = np.random.default_rng(0), (n_outputs, n_inputs)
    is_fitted = np.append(np.ones(n_inputs - 1), n_inputs == 1)
    ridge, lasso = random.random((2, n_inputs))
    penalty = Penalty(*map(backend.asarray, (is_fitted, ridge, lasso)))
    found, before = None, None
    for loss in (3.0, 2.0):
        point = random.normal(size=shape) * (random.random(shape) < 0.7)
        sums = 5 * random.normal(size=(n_inputs + 2, n_outputs + 1))
        gradient = sums[:n_inputs, :n_outputs].T / 5 * is_fitted + ridge * point
        shrunk = np.sign(gradient) * np.maximum(np.abs(gradient) - lasso, 0)
        subgradient = np.where(point == 0, shrunk, gradient + lasso * np.sign(point))
        before = before or (point, gradient, subgradient)
        step, change = point - before[0], gradient - before[1]
        value = loss / 5 + (ridge * point**2 / 2 + lasso * np.abs(point)).sum()

        given = map(backend.asarray, (point.ravel(), loss, sums))
        found = iterate_at(backend, *given, 5, penalty, found and found.vectors)
        vectors = np.reshape([point, gradient, step, change, subgradient], (5, -1))
        np.testing.assert_allclose(to_host(found.vectors), vectors, atol=1e-14)
        statistics = (
            value,
            (step * before[2]).sum(),
            (step * change).sum(),
            np.abs(subgradient).max(),
        )
        assert found.stats == pytest.approx(statistics, rel=1e-11)


def test_nan_counts_as_the_largest_subgradient(backend):
    penalty = Penalty(*(backend.asarray(np.ones(3)) for _ in Penalty._fields))
    given = map(backend.asarray, (np.ones(3), 1.0, np.array([[1], [np.nan], [2]])))
    assert iterate_at(backend, *given, 1, penalty).stats.max_subgradient == np.inf
