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


@pytest.mark.parametrize(("empty", "later"), [(np.nan, 1e6), (None, "late")])
def test_values_in_a_column_that_was_empty_change_nothing(device, empty, later):
    table = FRAME.assign(remark=empty)
    model = PreparedModel(Echo()).fit(table, [0, 1, 0, 1])
    np.testing.assert_array_equal(model.predict(table.assign(remark=later)), model.predict(table))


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


FILLED = ["LogisticRegression", "MLPClassifier", "SVC", "SVMSGDClassifier", "KNeighborsClassifier"]


def filled_table(fill):
    random = np.random.default_rng(0)
    clean = random.normal(size=(1000, 3)).astype(np.float32)
    X, y = clean.copy(), 3 * clean[:, 0] + random.logistic(size=1000) > 0
    X[np.argmin(y), 0] = fill  # on the wrong side
    return X, y, clean


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("fill", [99_999_999, 1e37])
@pytest.mark.parametrize("name", [*FILLED, "NormalBayesClassifier"])
def test_one_fill_value_does_not_ruin_the_model(name, fill, tmp_path):
    X, y, clean = filled_table(fill)
    model = getattr(gpuml, name)()
    scales_itself = name in ("MLPClassifier", "SVMSGDClassifier")
    for fitted in [PreparedModel(model), model][: 1 + scales_itself]:
        gpuml.save(fitted.fit(X, y), tmp_path / "model")
        assert fitted.score(clean, y) > 0.8
        np.testing.assert_array_equal(gpuml.load(tmp_path / "model").predict(X), fitted.predict(X))


def test_a_fill_value_in_a_later_batch_does_not_ruin_a_network(device):
    X, y, clean = filled_table(1e37)
    model = gpuml.MLPClassifier(8, learning_rate_init=0.05, random_state=0)
    for rows in (clean, X, X):
        model.partial_fit(rows, y, classes=[False, True])
    assert model.score(clean, y) > 0.8


def test_a_fill_value_in_the_target_is_imputed_with_a_warning(device):
    X = np.random.default_rng(0).normal(size=(100, 1))
    y = np.append(99_999_999, X[1:, 0])
    with pytest.warns(UserWarning, match="target holds 99999999, far from all"):
        model = PreparedModel(gpuml.SVR()).fit(X, y)
    assert model.score(X, X[:, 0]) > 0.9


def test_a_table_on_the_device_stays_there(emulated):
    X = emulated.cupy.asarray(np.random.default_rng(0).normal(size=(4000, 4)))
    model = PreparedModel(Echo()).fit(X, np.zeros(len(X)))
    emulated.counters.reset()
    model.fit(X, np.zeros(len(X)))
    assert emulated.counters.bytes_to_host < X.nbytes / 20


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
