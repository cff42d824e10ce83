"""Linear classifiers that compute on sparse rows."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model

import gpuml
from tests.support.sparse import documents, with_column


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_optimum_is_that_of_scikit_learn(device, n_classes):
    X, y = documents(60, 600, n_classes)
    weights = np.arange(60) % 4
    ours = gpuml.LogisticRegression().fit(X, y, weights)
    theirs = linear_model.LogisticRegression(tol=1e-10).fit(X, y, weights)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=2e-3)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "settings",
    [
        {"l1_ratio": 0.9},
        {"multi_class": "ovr", "class_weight": {0: 3}},
        {"fit_intercept": False},
        {"solver": "minibatch", "max_iter": 20, "random_state": 0},
    ],
)
def test_every_setting_gives_the_dense_result(settings):
    X, y = documents()
    dense = gpuml.LogisticRegression(tol=1e-8, **settings).fit(X.toarray(), y)
    model = gpuml.LogisticRegression(tol=1e-8, **settings).fit(X, y)
    np.testing.assert_allclose(model.coef_, dense.coef_, atol=1e-5)
    with gpuml.use_memory_budget("30 kB"):
        np.testing.assert_allclose(model.fit(X, y).coef_, dense.coef_, atol=1e-5)


@pytest.mark.parametrize("kind", [gpuml.LogisticRegression, gpuml.SVMSGDClassifier])
@pytest.mark.parametrize("odd", ["offset", "fill value", "zero beside an offset"])
def test_awkward_columns_give_the_dense_result(kind, odd):
    X, y = documents(n_topics=2)
    column = y + np.random.default_rng(0).normal(size=len(y)) + 1e9 * (odd != "fill value")
    column[5] = {"offset": 1e9, "fill value": 99999999, "zero beside an offset": 0}[odd]
    X, settings = with_column(X, column), {"random_state": 0, "max_iter": 500}
    expected = kind(**settings).fit(X.toarray(), y).decision_function(X.toarray())
    found = kind(**settings).fit(X, y).decision_function(X)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=5e-3)


def test_stochastic_descent_takes_the_dense_steps(device):
    X, y = documents(40, n_topics=2)
    model = gpuml.SVMSGDClassifier(max_iter=60, margin="hard", random_state=0)
    with gpuml.use_device("cpu"):
        expected = model.fit(X.toarray(), y, np.arange(40) % 3).decision_function(X.toarray())
    np.testing.assert_allclose(model.fit(X, y, np.arange(40) % 3).decision_function(X), expected)


@pytest.mark.parametrize("kind", [gpuml.LogisticRegression, gpuml.SVMSGDClassifier])
def test_memory_follows_the_stored_cells(kind):
    X, y = documents(4000, 20_000, 2)
    kind().fit(*documents(n_topics=2))  # Compiling takes memory too.
    tracemalloc.start()
    try:
        assert kind().fit(X, y).score(X, y) > 0.9
        assert tracemalloc.get_traced_memory()[1] < 8 * np.prod(X.shape) / 20
    finally:
        tracemalloc.stop()


def test_scikit_learn_settings_are_understood():
    X, y = documents()
    given = linear_model.LogisticRegression(solver="saga").get_params()
    expected = gpuml.LogisticRegression().fit(X, y).coef_
    np.testing.assert_array_equal(gpuml.LogisticRegression(**given).fit(X, y).coef_, expected)
    for solver, meant in (("liblinear", "ovr"), ("newton-cg", "multinomial")):
        model = gpuml.LogisticRegression(solver=solver, multi_class="auto", dual=True)
        assert model.fit(X, y).multi_class_ == meant


@pytest.mark.parametrize("form", [sparse.csr_array, np.asarray, np.float32])
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_classes_that_follow_the_difference_of_two_times(form, penalty):
    random = np.random.default_rng(0)
    starts, durations = random.uniform(1.6e9, 1.7e9, 1500), random.uniform(0, 3000, 1500)
    X = np.c_[np.eye(150)[random.integers(150, size=1500)], starts, starts + durations]
    X = X.astype(np.float32).astype(float)
    y = np.digitize(durations / 300 + random.logistic(size=1500), [3, 7])
    easy = np.c_[X[:, :-2], (X[:, -2] - 1.65e9) / 1e5, X[:, -1] - X[:, -2]]
    ours, expected = (gpuml.LogisticRegression(penalty).fit(own, y) for own in (form(X), easy))
    np.testing.assert_allclose(ours.predict_proba(form(X)), expected.predict_proba(easy), atol=5e-3)
