import numpy as np
import pytest

from gpuml.kernels.sparse.rows import SparseRows
from gpuml.kernels.sparse.sgd import descend
from gpuml.runtime.backend import to_host


@pytest.mark.parametrize(
    ("n_steps", "n_columns", "alpha"), [(0, 3, 1.0), (1, 1, 0.2), (33, 31, 2.0), (31, 400, 0.2)]
)
def test_steps_follow_the_dense_rule(backend, n_steps, n_columns, alpha):
    random = np.random.default_rng(0)
    X = random.normal(1, size=(7, n_columns)) * (random.random((7, n_columns)) < 0.5)
    signs, start = random.choice([-1.0, 1.0], 7), random.normal(size=(2, n_columns + 1))
    picks, rates = random.integers(7, size=n_steps), random.uniform(0.1, 0.5, n_steps)
    rates[5:6], centres, (weights, sums) = 0.5, X.mean(axis=0), start
    for pick, rate in zip(picks, rates, strict=True):
        x = signs[pick] * np.append((X[pick] - centres) * 0.7, 1)
        weights = weights * (1 - rate * alpha) + (weights @ x <= 1) * rate * x
        sums = sums + weights
    *given, state = map(backend.contiguous, (signs, centres, start.copy()))
    steps = backend.asarray(picks, np.int32), backend.asarray(rates)
    descend(backend, SparseRows.of(X).on(backend), *given, 0.7, state, *steps, alpha)
    np.testing.assert_allclose(to_host(state), [weights, sums], atol=1e-10)
