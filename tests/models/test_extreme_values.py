"""Offsets, sentinels and rows of no weight must not spoil the models that learn real weights."""

import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

import gpuml

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("name", ["LogisticRegression", "SVC", "SVMSGDClassifier", "MLPClassifier"])
def test_text_columns_are_refused_by_name(name):
    table = pd.DataFrame({"colour": list("abc") * 10})
    with pytest.raises(ValueError, match="'colour' holds text or categories"):
        getattr(gpuml, name)().fit(table, table.colour == "b")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n_rows", "sentinel"), [(1000, 99_999_999), (6000, 1e12)])
def test_logistic_regression_sees_past_a_sentinel(dtype, n_rows, sentinel):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 5)).astype(dtype)
    y = 3 * X[:, 0] + random.logistic(size=n_rows) > 0
    outlier = np.flatnonzero(y)[5]  # On its own side, so at the optimum it costs nothing.
    expected = LogisticRegression(tol=1e-8).fit(np.delete(X, outlier, 0), np.delete(y, outlier))
    X[outlier, 0] = sentinel
    fitted = gpuml.LogisticRegression().fit(X, y)
    np.testing.assert_allclose(fitted.coef_, expected.coef_, atol=0.01)


def test_float32_svr_takes_targets_far_from_zero(device):
    X = np.random.default_rng(0).normal(size=(150, 3)).astype(np.float32)
    y = X[:, 0] + np.sin(X[:, 1], dtype=np.float64)
    predicted = gpuml.SVR(device=device).fit(X, y + 1.7e9).predict(X) - 1.7e9
    np.testing.assert_allclose(predicted, svm.SVR().fit(X, y).predict(X), atol=0.01)


def test_a_float32_linear_svc_keeps_its_digits_beside_an_outlier():
    X, y = load_breast_cancer(return_X_y=True)
    X = scale(X).astype(np.float32)
    X[0, 0] = 1e7
    expected = svm.SVC(kernel="linear").fit(X[1:], y[1:]).decision_function(X[1:])
    fitted = gpuml.SVC(kernel="linear").fit(X, y)
    np.testing.assert_allclose(fitted.decision_function(X[1:]), expected, atol=0.05)


def test_large_coefficients_are_summed_in_float64():
    X, y = load_breast_cancer(return_X_y=True)
    X = X.astype(np.float32)
    model = gpuml.SVC(C=1e6).fit(X, y)
    gaps = X[:, None].astype(np.float64) - model.support_vectors_
    values = np.exp(-model.kernel_[1] * np.square(gaps).sum(axis=2))
    expected = values @ model.dual_coef_[0] + model.intercept_
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-4)
    assert model.score(X, y) > 0.96


def test_an_infinite_cost_gives_the_hard_margin(device):
    model = gpuml.SVC(C=np.inf, kernel="linear", device=device).fit([[0], [1], [1.01]], [0, 0, 1])
    np.testing.assert_allclose(model.coef_, [[200]], rtol=1e-3)


def test_a_network_that_blows_up_is_an_error():
    model = gpuml.MLPRegressor(activation="tanh", solver="sgd", learning_rate_init=0.1)
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(random_state=0).fit(*load_diabetes(return_X_y=True))


def test_rows_of_zero_weight_do_not_reach_a_network(device):
    X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    y, weights = X[:, 0].copy(), np.arange(40) > 0
    model = gpuml.MLPRegressor(4, "tanh", activate_output=True, max_iter=3, random_state=0)
    expected = model.set_params(device=device).fit(X[1:], y[1:]).predict(X[1:])
    X[0] = y[0] = 1e30
    np.testing.assert_allclose(model.fit(X, y, weights).predict(X[1:]), expected, atol=1e-5)
