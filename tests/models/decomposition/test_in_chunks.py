"""PCA fits alike however its rows are cut up, and wherever they lie."""

import numpy as np
import pytest

import gpuml
from gpuml import VariationalPCA
from tests.support.sources import WAYS, fit_in_pieces, mapped

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 2)) @ RANDOM.normal(size=(2, 8)) + RANDOM.normal(50, 0.1, (300, 8))
GAPS = np.where(RANDOM.random(X.shape) < 0.05, np.nan, X)
CONSTANT = np.c_[np.where(RANDOM.random(X.shape) < 0.4, np.nan, X), np.ones(300)]
TABLES = {"tall": X, "wide": X[:60, :].T.repeat(4, axis=0), "gaps": GAPS, "constant": CONSTANT}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", TABLES)
def test_equal_to_the_fit_in_one_piece(device, kind, way):
    whole = VariationalPCA(2, tol=1e-4, device="cpu").fit(TABLES[kind])
    pieces = fit_in_pieces(way, VariationalPCA(2, tol=1e-4), TABLES[kind])
    for name in ("components_", "mean_", "noise_variance_", "lower_bounds_"):
        np.testing.assert_allclose(getattr(pieces, name), getattr(whole, name), 1e-6, 1e-9)


def test_transforms_stream(device, tmp_path):
    model = VariationalPCA(2).fit(X)
    scores, filled = model.transform(GAPS), model.impute(GAPS)
    restored = model.inverse_transform(scores)
    with gpuml.use_memory_budget(20_000):
        np.testing.assert_allclose(model.transform(mapped(tmp_path, GAPS)), scores)
        np.testing.assert_allclose(model.impute(GAPS), filled)
        np.testing.assert_allclose(model.inverse_transform(scores), restored)
