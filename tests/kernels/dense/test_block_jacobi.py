import numpy as np
import pytest
from scipy.special import expit, softmax

from gpuml.kernels.dense import block_jacobi
from gpuml.runtime.backend import to_host


@pytest.mark.parametrize("is_softmax", [False, True])
def test_curvatures(backend, is_softmax):
    random = np.random.default_rng(0)
    scores, weights = random.normal(0, 3, (300, 3)).astype("f4"), random.uniform(0, 2, 300)
    scores[0] = -2000, 0, 2000
    p = softmax(scores.astype(float), axis=1) if is_softmax else expit(scores.astype(float))
    given = backend.asarray(scores), backend.asarray(weights) if is_softmax else None
    found = block_jacobi.row_curvatures(backend, *given, is_softmax=is_softmax)
    expected = p * (1 - p) * (weights[:, None] if is_softmax else 1) + block_jacobi.MIN_CURVATURE
    np.testing.assert_allclose(to_host(found), expected / 300, rtol=1e-7)


@pytest.mark.parametrize(
    ("n_rows", "height", "dtype", "is_masked"),
    [(1, 1, "f8", False), (70, 33, "f8", True), (65, 128, "f4", False), (90, 257, "f4", True)],
)
def test_solves_each_outputs_system(backend, n_rows, height, dtype, is_masked):
    random = np.random.default_rng(0)
    rows, curvatures = (
        random.normal(size=(n_rows, height)).astype(dtype),
        random.random((n_rows, 2)),
    )
    ridge, vectors = random.uniform(0, 9, height), random.normal(size=(3, 2, height))
    active = random.random((2, height)) < 0.7 if is_masked else np.ones((2, height), bool)
    given = *map(backend.asarray, (rows, curvatures, ridge)), backend.asarray(active)
    inverse = block_jacobi.block_inverse(backend, *given[:3], given[3] if is_masked else None)
    found = to_host(inverse(backend.asarray(vectors)))
    for output, own in enumerate(curvatures.T):
        block = rows.T * (own * (own > block_jacobi.MIN_ROW_CURVATURE * own.mean())) @ rows
        diagonal = block.diagonal() * (1 + block_jacobi.DAMPING) + ridge + own.mean()
        block *= np.outer(active[output], active[output])
        np.fill_diagonal(block, diagonal)
        tolerance = 2000 * np.finfo(dtype).eps
        np.testing.assert_allclose(found[:, output] @ block, vectors[:, output], atol=tolerance)
