import numpy as np
import pytest

from gpuml.kernels.svm.sgd import descend
from gpuml.runtime.backend import to_host


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n_steps", "n_columns"), [(0, 3), (1, 1), (33, 31), (31, 33), (20, 300)])
def test_steps_follow_the_rule(backend, dtype, n_steps, n_columns):
    random = np.random.default_rng(0)
    rows, centres = random.normal(3, size=(7, n_columns)).astype(dtype), np.full(n_columns, 3.0)
    signs, start = random.choice([-1.0, 1.0], 7), random.normal(size=(2, n_columns + 1))
    picks, rates = random.integers(7, size=n_steps), random.uniform(0.1, 0.5, n_steps)
    weights, sums = start
    for pick, rate in zip(picks, rates, strict=True):
        x = signs[pick] * np.append((rows[pick] - centres) * 0.7, 1)
        weights = weights * (1 - rate * 0.2) + (weights @ x <= 1) * rate * x
        sums = sums + weights
    *given, state = map(backend.contiguous, (rows, signs, centres, start.copy()))
    descend(
        backend, *given, 0.7, state, backend.asarray(picks, np.int32), backend.asarray(rates), 0.2
    )
    np.testing.assert_allclose(to_host(state), [weights, sums], atol=1e-12)
