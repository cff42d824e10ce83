import numpy as np
import pytest

from gpuml.models.decomposition import eigen
from gpuml.runtime.backend import to_host

SIZE = 1000
PLACES = np.arange(1, SIZE + 1)
SPECTRA = {
    "falling": 1e9 / PLACES**2,
    "spikes over noise": np.where(PLACES <= 3, 1e3 / PLACES, np.linspace(1, 0.2, SIZE) ** 6),
    "rank 3": np.where(PLACES <= 3, 1 / PLACES, 0),
    "all equal": np.ones(SIZE),
}


@pytest.fixture(scope="module")
def basis():
    return np.linalg.qr(np.random.default_rng(0).normal(size=(SIZE, SIZE)))[0]


@pytest.mark.parametrize(("real", "tolerance"), [(np.float32, 2e-4), (np.float64, 2e-8)])
@pytest.mark.parametrize("count", [5, 100], ids=["iterated", "direct"])
@pytest.mark.parametrize("kind", SPECTRA)
def test_finds_planted_eigenpairs(backend, basis, kind, count, real, tolerance):
    gram = basis * SPECTRA[kind] @ basis.T
    values, vectors = eigen.leading_eigenpairs(backend, backend.asarray(gram), count, real, 0)
    vectors, margin = to_host(vectors), tolerance * values[0]
    np.testing.assert_allclose(values, SPECTRA[kind][:count], rtol=tolerance, atol=margin / 100)
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(count), atol=tolerance)
    assert np.linalg.norm(vectors @ gram - values[:, None] * vectors, axis=1).max() < margin
