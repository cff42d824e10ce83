import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV

from gpuml import VariationalPCA


def rank_three(n_rows):
    random = np.random.default_rng(0)
    signal = random.normal(size=(n_rows, 3)) @ random.normal(size=(3, 9))
    return 50 + signal + 0.3 * random.normal(size=signal.shape)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_score_the_density_of_the_cells_that_they_have(device, dtype):
    X = rank_three(80).astype(dtype)
    model, rows = VariationalPCA(5, device=device).fit(X), X[:12].copy()
    rows[1, 2] = rows[4, :7] = rows[-1] = np.nan
    weights = model.components_.astype(float)
    covariance = weights.T @ weights + model.noise_variance_ * np.eye(9)
    expected = [
        multivariate_normal.logpdf(row[has], model.mean_[has], covariance[has][:, has])
        for row, has in zip(rows[:-1].astype(float), ~np.isnan(rows[:-1]), strict=True)
    ]
    np.testing.assert_allclose(model.score_samples(rows), [*expected, 0], atol=1e-9)
    assert model.score(rows) == pytest.approx(sum(expected) / 12)
    rows[3, 5] = np.inf
    with pytest.raises(ValueError, match=r"infinity.* row 3"):
        model.score(rows)


def test_a_grid_search_needs_no_scorer():
    X = rank_three(3000)
    search = GridSearchCV(VariationalPCA(), {"n_components": [1, 2, 3]}).fit(X)
    assert search.best_params_ == {"n_components": 3}
    assert search.score(X) == pytest.approx(PCA(3).fit(X).score(X), rel=1e-3)
