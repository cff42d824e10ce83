"""Logistic regression, against scikit-learn's solvers run to convergence."""

from functools import partial

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_softmax
from sklearn import linear_model
from sklearn.datasets import load_breast_cancer, load_digits, load_wine, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuml import LogisticRegression


def table(n_classes=3, n_rows=80):
    X, y = make_classification(n_rows, 7, n_informative=4, n_classes=n_classes, random_state=1)
    return X + 0.5, y


def exact(**options):
    solver = "saga" if options.get("l1_ratio") else "newton-cg"
    return linear_model.LogisticRegression(solver=solver, tol=1e-10, max_iter=10**5, **options)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": 0.1, "l1_ratio": 1},
        {"C": 0.1, "l1_ratio": 0.5},
        {"fit_intercept": False},
        {"class_weight": {0: 3}},
    ],
    ids=str,
)
def test_finds_scikit_learns_optimum(device, n_classes, options):
    X, y = table(n_classes)
    weights = np.random.default_rng(0).uniform(0, 2, len(y))
    ours = LogisticRegression(tol=1e-7, **options).fit(X, y, weights)
    theirs = exact(**options).fit(X, y, weights)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    np.testing.assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert (ours.coef_ == 0).any() == ("l1_ratio" in options)
    for method in ("decision_function", "predict_proba", "predict_log_proba", "predict"):
        np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-3)


@pytest.mark.parametrize("solver", ["saga", "sag", "liblinear", "newton-cg", "newton-cholesky"])
def test_scikit_learns_solver_names_give_the_optimum(solver):
    settings = {"l1_ratio": 1, "C": 0.2}
    ours = LogisticRegression(solver=solver, **settings).fit(*table(2))
    np.testing.assert_allclose(ours.coef_, exact(**settings).fit(*table(2)).coef_, atol=2e-3)


def test_one_against_the_rest(device):
    X, y = table()
    ours = LogisticRegression(multi_class="ovr", tol=1e-7).fit(X, y)
    expected = OneVsRestClassifier(exact()).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(ours.predict_proba(X), expected, atol=1e-5)


def test_penalties_by_name():
    X, y = table(2)
    for name, same in [("l1", {"l1_ratio": 1}), ("l2", {"l1_ratio": 0}), (None, {"C": np.inf})]:
        named = LogisticRegression(name, l1_ratio=0.5).fit(X, y)
        np.testing.assert_array_equal(named.coef_, LogisticRegression(**same).fit(X, y).coef_)
    np.testing.assert_allclose(
        named.predict_proba(X), exact(C=1e15).fit(X, y).predict_proba(X), atol=1e-3
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine, partial(load_digits, n_class=4)])
def test_defaults_converge_on_unscaled_columns(load, dtype):
    X, y = load(return_X_y=True)

    def objective(model):
        model.coef_ = model.coef_.astype(float)
        return log_loss(y, model.predict_proba(X), normalize=False) + (model.coef_**2).sum() / 2

    ours = LogisticRegression().fit(X.astype(dtype), y)
    assert ours.n_iter_[0] < 200
    assert objective(ours) <= objective(linear_model.LogisticRegression(max_iter=1000).fit(X, y))
    best = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-9).fit(X, y)
    assert objective(ours) == pytest.approx(objective(best), rel=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("penalty", ["l1", "l2", None])
def test_large_scores_do_not_overflow(device, penalty, dtype):
    X, y = np.array([[1000], [2000], [8000], [9000]], dtype), [0, 0, 1, 1]
    model = LogisticRegression(penalty).fit(X, y)
    assert model.predict(X).tolist() == y
    assert model.predict_proba(X * 1e6).tolist() == [[0, 1]] * 4


def test_offsets_constant_columns_and_copies_do_no_harm():
    X, y = table()
    X = np.round(X * 8).astype(np.float32) / 8
    X = np.column_stack([X, X[:, 0], np.ones(len(X), np.float32)])
    near, far = (LogisticRegression().fit(X + offset, y) for offset in (0, 1e6))
    np.testing.assert_allclose(far.predict_proba(X + 1e6), near.predict_proba(X), atol=1e-3)
    assert not far.coef_[:, -1].any()
    assert np.isfinite(LogisticRegression(None).fit(X, y).coef_).all()


@pytest.mark.parametrize(("solver", "batch"), [("batch", 80), ("minibatch", 30)])
def test_plain_descent_takes_the_textbook_steps(device, solver, batch):
    X, y = table(2)
    coef, intercept = np.zeros(7), 0
    for step in range(7):
        start = step % -(-80 // batch) * batch
        rows, labels = X[start : start + batch], y[start : start + batch]
        errors = (expit(rows @ coef + intercept) - labels) / len(rows)
        coef, intercept = coef - 0.3 * (errors @ rows + coef / 80), intercept - 0.3 * errors.sum()
    model = LogisticRegression(solver=solver, learning_rate=0.3, max_iter=7, batch_size=30)
    with pytest.warns(ConvergenceWarning, match="max_iter=7"):
        model.set_params(shuffle=False).fit(X, y)
    np.testing.assert_allclose([*model.coef_[0], *model.intercept_], [*coef, intercept])


def test_plain_descent_reaches_the_same_zeros():
    X, y = table()
    plain = LogisticRegression("l1", C=0.1, solver="batch", max_iter=20_000, tol=1e-6).fit(X, y)
    expected = exact(C=0.1, l1_ratio=1).fit(X, y).coef_
    np.testing.assert_allclose(plain.coef_, expected, atol=1e-3)
    np.testing.assert_array_equal(plain.coef_ == 0, expected == 0)


def test_a_warm_start_begins_at_the_last_solution():
    X, y = table()
    model = LogisticRegression(warm_start=True, tol=1e-7).fit(X * 50 + 9, y)
    assert model.n_iter_[0] > 5
    assert model.set_params(tol=1e-4).fit(X * 50 + 9, y).n_iter_[0] == 0


def test_more_columns_than_rows():
    X = np.random.default_rng(0).normal(size=(60, 2500))
    y = X[:, :3].argmax(axis=1)
    expected = exact().fit(X, y).coef_
    np.testing.assert_allclose(LogisticRegression().fit(X, y).coef_, expected, atol=1e-4)


def test_a_loss_near_zero_converges_in_float32():
    random = np.random.default_rng(0)
    y = np.arange(300) % 3
    X = (random.normal(size=(300, 2000)) + random.normal(size=(3, 2000))[y] / 4).astype(np.float32)
    assert LogisticRegression(C=100).fit(X, y).n_iter_[0] < 60


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("kind", "C"), [("separable", 1e4), ("separable", 1e7), ("wide", 1e7), ("collinear", 100)]
)
def test_a_weak_penalty_still_gets_its_optimum(kind, C, l1_ratio, dtype):
    random = np.random.default_rng(3)
    X = random.normal(size=(30, 60) if kind == "wide" else (300, 12))
    y = (X[:, :4] + (kind != "separable") * random.gumbel(size=(len(X), 4))).argmax(axis=1)
    X = X[:, :2] @ random.normal(size=(2, 12)) + X / 100 if kind == "collinear" else X
    X, is_own = X.astype(dtype), np.eye(4)[y]

    def objective(flat):
        """Of the intercepts, and of the weights' positive and negative parts."""
        weights = np.subtract(*flat[4:].reshape(2, 4, -1))
        logs = log_softmax(X @ weights.T + flat[:4], axis=1)
        errors, ridge = C * (np.exp(logs) - is_own), (1 - l1_ratio) * weights
        value = -C * (logs * is_own).sum() + l1_ratio * flat[4:].sum() + (ridge * weights).sum() / 2
        gradient = (errors.T @ X + ridge).ravel()
        return value, np.r_[errors.sum(axis=0), l1_ratio + gradient, l1_ratio - gradient]

    fitted = LogisticRegression(C=C, l1_ratio=l1_ratio).fit(X, y)
    ours = np.r_[fitted.intercept_, np.maximum([fitted.coef_, -fitted.coef_], 0).ravel()]
    bounds, options = [(None, None)] * 4 + [(0, None)] * (len(ours) - 4), {"ftol": 0, "gtol": 0}
    best = minimize(objective, ours, jac=True, bounds=bounds, options=options | {"maxiter": 1000})
    assert objective(ours)[0] <= best.fun * (1 + 1e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_labels_follow_the_scores_however_far_a_row_is(device, n_classes):
    X, y = table(n_classes)
    units = np.logspace(-6, 6, 7, dtype=np.float32)
    model = LogisticRegression(None, max_iter=200).fit(X.astype(np.float32) * units, y)
    for factor in (1, 1e20):
        rows = (X * units * factor).astype(np.float32)
        scores = rows.astype(float) @ model.coef_.T + model.intercept_
        expected = scores.argmax(axis=1) if n_classes > 2 else scores[:, 0] > 0
        np.testing.assert_array_equal(model.predict(rows), expected)
    rows[7, 2] = np.nan
    with pytest.raises(ValueError, match=r"column 2.*row 7"):
        model.predict(rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 0}, "C must be above 0"),
        ({"penalty": "l3"}, "penalty must be one of"),
        ({"l1_ratio": 2}, "l1_ratio must be"),
        ({"solver": "adam"}, "solver must be one of"),
        ({"solver": "batch", "learning_rate": 1e6}, "diverged"),
    ],
    ids=str,
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**options).fit(*table())


def test_an_iteration_reads_back_little(emulated):
    X, y = table()

    def cost(n_iterations):
        emulated.counters.reset()
        with pytest.warns(ConvergenceWarning):
            LogisticRegression(max_iter=n_iterations, tol=0).fit(X, y)
        return emulated.counters.synchronisations

    cost(1)  # The first fit also tries the card out.
    assert cost(8) - cost(6) <= 2 * 3


@parametrize_with_checks([LogisticRegression(tol=1e-11)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
