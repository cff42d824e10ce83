"""A logistic fit clips fill values, and reaches its optimum beside heavy tails."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn import linear_model
from sklearn.metrics import log_loss

import gpuml
from gpuml import LogisticRegression, TrainData

FILL = 9.97e36  # netCDF's mark for a missing value


def table(n_classes, *, is_sparse=False):
    random = np.random.default_rng(0)
    X = random.normal(size=(1000, 4))
    if is_sparse:  # and zero in all the rows that are sampled for the scaler
        X[:, 0] = 2 * (random.random(1000) < 0.03) * (np.arange(1000) % 16 > 0)
    weights = np.array([[-1.5, 1.5, 0], [0, 1, -1]])[:, :n_classes]
    return X, (X[:, :2] @ weights + random.gumbel(size=(1000, n_classes))).argmax(axis=1)


def exact(X, y, C=1):
    return linear_model.LogisticRegression(C=C, solver="newton-cholesky", tol=1e-10).fit(X, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [-9999, 99_999_999, FILL])
@pytest.mark.parametrize("kind", ["one", "several", "a row", "sparse"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_fill_values_in_any_class_cost_no_accuracy(n_classes, kind, size, dtype):
    clean, y = table(n_classes, is_sparse=kind == "sparse")
    X = clean.astype(dtype)
    X[5 : 10 if kind == "several" else 6, : 4 if kind == "a row" else 1] = size
    fitted = LogisticRegression().fit(X, y)
    assert fitted.score(clean, y) > exact(clean, y).score(clean, y) - 0.02
    seen = X.astype(float).clip(*fitted.input_bounds_)
    np.testing.assert_allclose(
        fitted.predict_proba(X), exact(seen, y).predict_proba(seen), atol=2e-3
    )


@pytest.mark.parametrize("budget", ["1 GB", "20 kB"])
def test_a_fill_value_on_either_device(device, budget):
    X, y = (part[:150] for part in table(2))
    X[5, 0] = FILL
    with gpuml.use_memory_budget(budget):
        fitted = LogisticRegression().fit(X.astype(np.float32), y)
    expected = exact(X.clip(*fitted.input_bounds_), y)
    np.testing.assert_allclose(fitted.coef_, expected.coef_, atol=2e-3)
    X[5, 0] = np.inf
    with pytest.raises(ValueError, match="row 5"):
        fitted.predict(X)


def test_a_fill_value_that_marks_a_class_still_does():
    X, y = table(2)
    marked = np.flatnonzero(y)[:100]
    X[marked, 3] = 99_999_999
    assert LogisticRegression().fit(X, y).predict(X[marked]).mean() > 0.95


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_heavy_tail_does_not_hide_the_usual_values(dtype):
    X, _ = table(2)
    X[:, 0] = np.exp(5 * X[:, 0])
    y = X[:, 0] + X[:, 1] > 2
    expected = exact(X[X[:, 0] < 50], y[X[:, 0] < 50])  # The other rows cost nothing.
    fitted = LogisticRegression().fit(X.astype(dtype), y)
    np.testing.assert_allclose(fitted.coef_, expected.coef_, atol=2e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kind", ["p-values", "probabilities", "log-normal"])
def test_a_column_of_many_magnitudes_fits_without_a_penalty(kind, n_classes, dtype):
    X, y = table(n_classes)
    X[:, 0] = {
        "p-values": 10 ** -np.random.default_rng(1).uniform(0, 300, 1000),
        "probabilities": expit(60 * (X[:, 0] - 1)),
        "log-normal": np.exp(10 * X[:, 0]),
    }[kind]
    scaled = X / X.std(axis=0)
    expected = log_loss(y, exact(scaled, y, C=1e12).predict_proba(scaled))
    fitted = LogisticRegression(None).fit(X.astype(dtype), y)
    assert log_loss(y, fitted.predict_proba(X)) <= expected * (1 + 1e-5)


@pytest.mark.parametrize("outlier", [0, 997])
def test_outliers_are_found_in_any_batch(outlier):
    X, y = table(2, is_sparse=True)
    X[outlier, 0], y[outlier] = FILL, 1
    batches = [
        (X[at : at + 300].astype(np.float32), y[at : at + 300]) for at in range(0, 1000, 300)
    ]
    fitted = LogisticRegression().fit(TrainData.from_batches(batches))
    expected = exact(X.clip(*fitted.input_bounds_), y)
    np.testing.assert_allclose(fitted.coef_, expected.coef_, atol=2e-3)


def test_values_that_are_mostly_tiny_are_no_outliers():
    X, y = table(2)
    X[:, 0] = expit(60 * (X[:, 0] - 1))
    fitted = LogisticRegression().fit(X.astype(np.float32), y)
    np.testing.assert_allclose(fitted.coef_, exact(X, y).coef_, atol=2e-3)


@pytest.mark.filterwarnings("ignore:This model clips")
@pytest.mark.parametrize("name", ["model.gpuml", "model.yml"])
def test_the_bounds_survive_a_file(name, tmp_path):
    X, y = table(2)
    X[5::50, 0] = 99_999_999
    fitted = LogisticRegression().fit(X, y)
    gpuml.save(fitted, tmp_path / name)
    loaded = gpuml.load(tmp_path / name)
    np.testing.assert_allclose(loaded.predict_proba(X), fitted.predict_proba(X), atol=1e-5)
