import numpy as np
import pandas as pd
import pytest

import gpuml
from gpuml.models._base.estimator import Estimator
from gpuml.models.preprocessing.prepared import PreparedModel
from gpuml.runtime.backend import to_host

FRAME = pd.DataFrame(
    {"size": [1e9 + 1, 1e9 + 3, np.nan, 1e9 + 2], "colour": ["red", "blue", None, "red"], "one": 7}
)


class Echo(Estimator):
    """Answers with the rows that it is given."""

    def __init__(self, device=None):
        self.device = device

    def fit(self, X, y):
        self._learn_columns(X)
        return self

    def predict(self, X):
        return X


def test_numbers_are_standardised_and_categories_become_indicators(device):
    model = PreparedModel(Echo()).fit(FRAME, [0, 1, 0, 1])
    later = FRAME.assign(colour=["red", "blue", None, "green"], one=[7, 8, 7, 7]).iloc[:, ::-1]
    score = np.sqrt(1.5)
    expected = [[-score, 0, 0, 1], [score, 1, 1, 0], [0, 0, 0, 0], [0, 0, 0, 0]]
    np.testing.assert_allclose(to_host(model.predict(later)), expected, atol=1e-6)
    assert not hasattr(model, "predict_proba")


def test_only_the_commonest_categories_get_a_column():
    names = pd.DataFrame({"name": [f"n{i}" for i in range(500)] + ["n499"]})
    rows = PreparedModel(Echo()).fit(names, np.zeros(501)).predict(names)
    assert rows.shape == (501, 128)
    assert rows[-1].sum() == 1


def test_a_regression_target_is_scaled_and_restored_through_a_file(device, tmp_path):
    y = np.array([1e6, 3e6, 2e6, 2e6])
    model = PreparedModel(gpuml.RandomForestRegressor(1, bootstrap=False)).fit(FRAME, y)
    assert model.estimator_.forest_.mean[0] == pytest.approx(0)
    gpuml.save(model, tmp_path / "model")
    assert gpuml.load(tmp_path / "model").predict(FRAME) == pytest.approx(y)
    assert model.score(FRAME, y) == pytest.approx(1)


def test_moments_of_many_rows_with_gaps_and_extremes():
    X = np.random.default_rng(0).normal(3, 2, size=(50_000, 5))
    X[::7, 0], X[:, 1], X[:, 2], X[::2, 2] = np.nan, np.nan, -1e300, np.nan
    plain = X[:, 3].copy()
    X[:, 3] *= 1e300
    model = PreparedModel(gpuml.KNeighborsRegressor(1), device="cpu").fit(X, X[:, 4])
    centres = [np.nanmean(X[:, 0]), 0, -1e300, plain.mean() * 1e300]
    np.testing.assert_allclose(model.centres_[:4], centres)
    np.testing.assert_allclose(model.scales_[:4], [np.nanstd(X[:, 0]), 1, 1, plain.std() * 1e300])
    np.testing.assert_allclose(model.predict(X[-50:]), X[-50:, 4], atol=1e-5)
