"""Both bodies against BFGS's update of a whole inverse Hessian."""

import numpy as np
import pytest

from gpuml.kernels.dense import lbfgs_history
from gpuml.kernels.dense.lbfgs_history import cuda
from gpuml.kernels.dense.lbfgs_step import CHANGE, STEP, Iterate
from gpuml.runtime.backend import to_host


def plain_direction(pairs, gradient, diagonal):
    pairs = [(step, change) for step, change in pairs if step @ change > 0]
    inverse = np.diag(diagonal)
    for step, change in pairs[-1:]:
        inverse *= step @ change / (change @ inverse @ change)
    for step, change in pairs:
        turn = np.eye(len(step)) - np.outer(change, step) / (step @ change)
        inverse = turn.T @ inverse @ turn + np.outer(step, step) / (step @ change)
    return -inverse @ gradient


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize(
    ("size", "is_large"), [(1, False), (33, False), (140, False), (1, True), (260, True)]
)
def test_directions(backend, monkeypatch, size, is_large, is_masked):
    monkeypatch.setattr(cuda, "_LARGEST_SIZE_IN_A_BLOCK", size - is_large)
    monkeypatch.setattr(lbfgs_history, "_MEMORY", 5)
    random, history = np.random.default_rng(0), lbfgs_history.history_for(backend, size)
    diagonal, hessian, gradient = random.uniform(0.5, 2, (3, size))
    free, pairs = (np.arange(size) % 3 < 2) | (not is_masked), []
    for turn in range(10):
        given = backend.asarray(gradient * free), backend.asarray(free) if is_masked else None
        found = history.newton_step(*given, lambda rows: rows * backend.asarray(diagonal))
        expected = plain_direction(pairs[-5:], gradient * free, diagonal)
        np.testing.assert_allclose(to_host(found[0]), expected, rtol=1e-9, atol=1e-12)
        assert float(found[1]) == pytest.approx(-gradient @ expected, rel=1e-9)

        vectors = random.normal(size=(5, size))
        vectors[CHANGE] = vectors[STEP] * hessian * (-1 if turn == 3 else 1)
        statistics = np.array([[0, 0, vectors[STEP] @ vectors[CHANGE], 0]])
        history.add(Iterate(backend.asarray(vectors), statistics))
        gradient = gradient + vectors[CHANGE]
        pairs.append(vectors[[STEP, CHANGE]] * free)
        if turn == 7:
            assert history.clear()
            pairs.clear()
