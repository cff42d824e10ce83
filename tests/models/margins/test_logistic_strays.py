"""Beside huge values, a logistic fit is at its optimum or is refused."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import linear_model

from gpuml import LogisticRegression, TrainData

FILL = 9.97e36  # netCDF's mark for a missing value


def table(n_classes, *, is_sparse=False):
    random = np.random.default_rng(0)
    X = random.normal(size=(1000, 4))
    if is_sparse:  # and zero in all the rows that are sampled for the units
        X[:, 0] = 2 * (random.random(1000) < 0.03) * (np.arange(1000) % 16 > 0)
    weights = np.array([[-1.5, 1.5, 0], [0, 1, -1]])[:, :n_classes]
    return X, (X[:, :2] @ weights + random.gumbel(size=(1000, n_classes))).argmax(axis=1)


def exact(X, y):
    return linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1e5, 1e12, 1e20, FILL])
@pytest.mark.parametrize(
    ("kind", "n_classes"),
    [*product(["one", "several", "a row", "sparse"], [2, 3]), ("most of a class", 2)],
)
def test_rows_far_on_their_own_side_cost_nothing(kind, n_classes, size, dtype):
    X, y = table(n_classes, is_sparse=kind == "sparse")
    own = np.flatnonzero(y == 1)
    strays = {"several": own[5:8], "most of a class": own[40:]}.get(kind, own[5:6])
    expected = exact(np.delete(X, strays, 0), np.delete(y, strays))
    X[strays, : 4 if kind == "a row" else 1] = size
    X[strays[:3], 0] /= [1, 7, 100] if kind == "several" else 1
    fitted = LogisticRegression().fit(X.astype(dtype), y)
    np.testing.assert_allclose(fitted.coef_, expected.coef_, atol=2e-3)
    assert (fitted.predict(X[strays]) == 1).all()


def test_a_fill_value_on_either_device(device):
    X, y = (part[:200] for part in table(2))
    stray = np.flatnonzero(y)[5]
    expected = exact(np.delete(X, stray, 0), np.delete(y, stray))
    X[stray, 0] = FILL
    fitted = LogisticRegression().fit(X.astype(np.float32), y)
    np.testing.assert_allclose(fitted.coef_, expected.coef_, atol=2e-3)


@pytest.mark.parametrize("size", [99_999_999, 1e12])
def test_a_row_far_on_the_wrong_side_silences_its_column(size):
    X, y = table(2)
    stray = np.flatnonzero(y == 0)[5]
    expected = exact(np.delete(X[:, 1:], stray, 0), np.delete(y, stray))
    X[stray, 0] = size
    fitted = LogisticRegression().fit(X.astype(np.float32), y)
    np.testing.assert_allclose(fitted.coef_[0], [0, *expected.coef_[0]], atol=2e-3)


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, FILL), (np.float64, 1e90)])
def test_what_rounding_cannot_hold_is_refused_by_place(dtype, size):
    X, y = table(3)
    stray = np.flatnonzero(y == 2)[5]
    X[stray, 0], X[0, 0] = -size, 3 * size
    frame, weights = pd.DataFrame(X.astype(dtype), columns=list("abcd")), np.arange(1000) > 0
    with pytest.raises(ValueError, match=rf"'a' holds -.*e\+\d\d in row {stray}, so far from"):
        LogisticRegression().fit(frame, y, weights)


@pytest.mark.parametrize("stray", [0, 997])
def test_strays_are_found_in_any_batch(stray):
    X, y = table(2, is_sparse=True)
    expected = exact(np.delete(X, stray, 0), np.delete(y, stray))
    X[stray, 0], y[stray] = FILL, 1
    batches = [
        (X[at : at + 300].astype(np.float32), y[at : at + 300]) for at in range(0, 1000, 300)
    ]
    fitted = LogisticRegression().fit(TrainData.from_batches(batches))
    np.testing.assert_allclose(fitted.coef_, expected.coef_, atol=2e-3)


def test_values_that_are_mostly_tiny_are_no_strays():
    X, y = table(2)
    X[:, 0] = expit(60 * (X[:, 0] - 1))
    fitted = LogisticRegression().fit(X.astype(np.float32), y)
    np.testing.assert_allclose(fitted.coef_, exact(X, y).coef_, atol=2e-3)
