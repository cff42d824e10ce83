import numpy as np
import pytest

from gpuml.kernels.dense.rprop_step import StepRule, rprop_step
from gpuml.runtime.backend import to_host

RULE = StepRule(growth=1.5, shrinkage=0.5, least=0.375, most=1.25, penalty=0.5)


@pytest.mark.parametrize("size", [1, 33, 600])
def test_follows_the_rule(backend, size):
    # Sums of quarters are exact, and give slopes of exactly zero.
    random = np.random.default_rng(0)
    weights, gradient = random.integers(-2, 3, (2, size)) / 4
    steps, signs = state = np.stack([random.integers(1, 5, size) / 4, random.integers(-1, 2, size)])
    penalised = random.integers(0, 2, size)
    arrays = [backend.asarray(array.astype("f4")) for array in (weights, state, penalised)]
    loss = rprop_step(backend, *arrays, backend.asarray(3.0), backend.asarray(gradient), RULE)
    assert loss == 3 + (penalised * weights**2).sum() / 4
    for at, sign in enumerate(np.sign(gradient + penalised * weights / 2)):
        if sign * signs[at] > 0:
            steps[at] = min(1.5 * steps[at], 1.25)
        if has_flipped := sign * signs[at] < 0:
            steps[at] = max(steps[at] / 2, 0.375)
        weights[at] -= sign * steps[at]
        signs[at] = 0 if has_flipped else sign
    np.testing.assert_array_equal(to_host(arrays[0]), weights)
    np.testing.assert_array_equal(to_host(arrays[1]), state)
