"""Beside huge values, a logistic fit is at its optimum or is refused."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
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
@pytest.mark.parametrize("size", [1e5, 1e12, 1e20, FILL])
@pytest.mark.parametrize(
    ("kind", "n_classes"),
    [*product(["one", "several", "a row", "sparse"], [2, 3]), ("most of a class", 2)],
)
def test_rows_far_on_their_own_side_cost_nothing(kind, n_classes, size, dtype):
    X, y = table(n_classes, is_sparse=kind == "sparse")
    own = np.flatnonzero(y == 1)
    outliers = {"several": own[5:8], "most of a class": own[40:]}.get(kind, own[5:6])
    expected = exact(np.delete(X, outliers, 0), np.delete(y, outliers))
    X[outliers, : 4 if kind == "a row" else 1] = size
    X[outliers[:3], 0] /= [1, 7, 100] if kind == "several" else 1
    fitted = LogisticRegression().fit(X.astype(dtype), y)
    np.testing.assert_allclose(fitted.coef_, expected.coef_, atol=2e-3)
    assert (fitted.predict(X[outliers]) == 1).all()


def test_a_fill_value_on_either_device(device):
    X, y = (part[:200] for part in table(2))
    outlier = np.flatnonzero(y)[5]
    expected = exact(np.delete(X, outlier, 0), np.delete(y, outlier))
    X[outlier, 0] = FILL
    fitted = LogisticRegression().fit(X.astype(np.float32), y)
    np.testing.assert_allclose(fitted.coef_, expected.coef_, atol=2e-3)


@pytest.mark.parametrize("size", [99_999_999, 1e12, FILL])
def test_a_row_far_on_the_wrong_side_silences_its_column(size):
    X, y = table(2)
    outlier = np.flatnonzero(y == 0)[5]
    expected = exact(np.delete(X[:, 1:], outlier, 0), np.delete(y, outlier))
    X[outlier, 0] = size
    fitted = LogisticRegression().fit(X.astype(np.float32), y)
    np.testing.assert_allclose(fitted.coef_[0], [0, *expected.coef_[0]], atol=2e-3)


@pytest.mark.parametrize("size", [999_999_999, 2.0**63, FILL])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("penalty", ["l1", "l2", None])
def test_a_sentinel_in_every_class_acts_as_a_flag(penalty, n_classes, size):
    X, y = table(n_classes)
    flagged, is_missing = X.copy(), np.arange(1000) % 19 == 0
    flagged[:, 0], X[is_missing, 0] = 1000 * is_missing, size
    X = X.astype(np.float32)
    probabilities = LogisticRegression(penalty, C=1000).fit(X, y).predict_proba(X)
    assert probabilities.dtype == np.float32
    np.testing.assert_allclose(
        probabilities, exact(flagged, y, C=1000).predict_proba(flagged), atol=2e-3
    )


@pytest.mark.parametrize("budget", ["1 GB", "20 kB"])
def test_each_column_gets_the_units_that_it_needs(device, budget):
    X, y = (part[:150] for part in table(2))
    flagged, is_missing, outlier = X.copy(), np.arange(150) % 9 == 0, np.flatnonzero(y)[5]
    flagged[:, 2], X[is_missing, 2], X[outlier, 0] = 1000 * is_missing, 1e12, FILL
    expected = exact(np.delete(flagged, outlier, 0), np.delete(y, outlier))
    with gpuml.use_memory_budget(budget):
        fitted = LogisticRegression().fit(X, y)
    np.testing.assert_allclose(fitted.coef_[0, :2], expected.coef_[0, :2], atol=2e-3)


@pytest.mark.parametrize("size", [1e8, FILL])
def test_a_row_far_on_the_wrong_side_ties_two_classes_and_frees_the_third(size):
    X, y = table(3)
    outlier = np.flatnonzero(y == 2)[5]
    X[outlier, 0] = 1e4  # near enough for Newton's method, and far enough to tie them
    expected = exact(X, y)
    X[outlier, 0] = size
    fitted = LogisticRegression().fit(X, y)
    np.testing.assert_allclose(fitted.coef_, expected.coef_, atol=5e-3)
    assert fitted.predict(X)[outlier] == 2


@pytest.mark.parametrize("penalty", ["l1", "l2", None])
def test_most_of_one_of_three_classes_may_be_huge(penalty):
    X, y = table(3)
    outliers = np.flatnonzero(y == 1)[40:]
    expected = exact(np.delete(X, outliers, 0), np.delete(y, outliers), C=1000)
    X[outliers, 0] = 1e12
    probabilities = LogisticRegression(penalty, C=1000).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(probabilities, expected.predict_proba(X), atol=2e-3)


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


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, FILL), (np.float64, 1e90)])
def test_what_rounding_cannot_hold_is_refused_by_place(dtype, size):
    X, y = table(3)
    outlier, *others = np.flatnonzero(y > 0)[5:60]
    X[others, 0], X[outlier, 0], X[0, 0] = size / 2, size, 3 * size
    frame, weights = pd.DataFrame(X.astype(dtype), columns=list("abcd")), np.arange(1000) > 0
    with pytest.raises(ValueError, match=rf"'a' holds .*e\+\d\d in row {outlier}, so far from"):
        LogisticRegression().fit(frame, y, weights)


def test_ordinary_values_that_rounding_cannot_hold_give_a_warning_and_a_model():
    X, y = table(3)
    X[:, 0] *= 1e-40
    X[np.flatnonzero(y > 0)[:60], 0] = 1
    with pytest.warns(ConvergenceWarning, match="column 0 holds 1 in row"):
        fitted = LogisticRegression(None).fit(X, y)
    assert log_loss(y, fitted.predict_proba(X)) <= log_loss(y, exact(X, y).predict_proba(X))


@pytest.mark.parametrize("outlier", [0, 997])
def test_outliers_are_found_in_any_batch(outlier):
    X, y = table(2, is_sparse=True)
    expected = exact(np.delete(X, outlier, 0), np.delete(y, outlier))
    X[outlier, 0], y[outlier] = FILL, 1
    batches = [
        (X[at : at + 300].astype(np.float32), y[at : at + 300]) for at in range(0, 1000, 300)
    ]
    fitted = LogisticRegression().fit(TrainData.from_batches(batches))
    np.testing.assert_allclose(fitted.coef_, expected.coef_, atol=2e-3)


def test_values_that_are_mostly_tiny_are_no_outliers():
    X, y = table(2)
    X[:, 0] = expit(60 * (X[:, 0] - 1))
    fitted = LogisticRegression().fit(X.astype(np.float32), y)
    np.testing.assert_allclose(fitted.coef_, exact(X, y).coef_, atol=2e-3)
