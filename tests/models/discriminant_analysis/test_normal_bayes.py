"""The normal Bayes classifier, beside SciPy's densities."""

import numpy as np
import pytest
from scipy.special import log_softmax
from scipy.stats import multivariate_normal
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuml import NormalBayesClassifier, TrainData
from gpuml.models.preprocessing.prepared import PreparedModel
from tests.support.clusters import clusters
from tests.support.requirements import data_file

X, Y = (part[:200] for part in clusters())


@parametrize_with_checks([NormalBayesClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("priors", "shares"),
    [(None, np.bincount(Y) / 200), ("uniform", [1 / 3] * 3), ([0.1, 0.2, 0.7], [0.1, 0.2, 0.7])],
)
@pytest.mark.parametrize("shrinkage", [0, 0.1])
def test_posteriors_equal_scipys(device, priors, shares, shrinkage):
    model = NormalBayesClassifier(priors=priors, shrinkage=shrinkage).fit(X, np.array([*"abc"])[Y])
    covariances = np.array([np.cov(X[c == Y].T) for c in range(3)])
    shrunk = covariances + shrinkage * np.diag(X.var(axis=0))
    densities = [multivariate_normal(X[c == Y].mean(axis=0), shrunk[c]).logpdf(X) for c in range(3)]
    expected = log_softmax(np.transpose(densities) + np.log(shares), axis=1)
    np.testing.assert_allclose(model.covariances_, covariances)
    np.testing.assert_allclose(model.predict_log_proba(X), expected, atol=1e-10)
    np.testing.assert_allclose(model.predict_proba(X), np.exp(expected), atol=1e-10)
    np.testing.assert_array_equal(model.predict(X), model.classes_[expected.argmax(axis=1)])


def test_batches_make_the_model_of_one_fit(device):
    rows, weights = np.c_[X + 1e6, np.full(200, 0.1)], np.linspace(0.5, 3, 200)
    model = NormalBayesClassifier()
    for batch in np.split(np.argsort(-Y), [1, 50, 140]):
        model.partial_fit(rows[batch], Y[batch], sample_weight=weights[batch])
    whole = NormalBayesClassifier().fit(rows, Y, weights)
    for name in ("classes_", "priors_", "means_", "precisions_cholesky_"):
        np.testing.assert_allclose(getattr(model, name), getattr(whole, name), atol=1e-7)


def test_a_class_without_rows_is_never_predicted(device):
    model = NormalBayesClassifier(priors="uniform").partial_fit(X, Y + 1, classes=[0, 1, 2, 3])
    assert model.predict_proba(np.r_[X, np.zeros((1, 4))])[:, 0].max() == 0
    with pytest.raises(ValueError, match="expecting 4 features"):
        model.partial_fit(X[:, :2], Y)
    assert model.class_count_.sum() == 200


@pytest.mark.parametrize("shrinkage", [0, 1e-3])
def test_singular_classes(device, shrinkage):
    rows = np.float32([[0, 3], [1, 3], [2, 3], [10, 3], [11, 3], [12, 3], [30, 3]])
    model = NormalBayesClassifier(shrinkage=shrinkage).fit(rows, [0, 0, 0, 1, 1, 1, 2])
    assert model.predict([[11, 3.5], [30, 3]]).tolist() == [1, 2]
    np.testing.assert_allclose(model.predict_proba([[11, 3.5]]), [[0, 1, 0]], atol=1e-9)


def test_units_change_nothing(device):
    moved = (X * [1e-20, 1e20, 1, 1] + [0, 0, 300, 0]).astype(np.float32)
    expected = NormalBayesClassifier().fit(X, Y).predict_proba(X)
    found = NormalBayesClassifier().fit(moved, Y).predict_proba(moved)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_default_shrinkage_helps_on_pixels():
    rows, y = load_digits(return_X_y=True)
    default, bare = (
        NormalBayesClassifier(**options).fit(rows[::2], y[::2]).score(rows[1::2], y[1::2])
        for options in ({}, {"shrinkage": 0})
    )
    assert default > bare + 0.02


def one_hot_table(n_rows):
    """One telling column beside the indicators of many rare categories, which tell nothing."""
    random = np.random.default_rng(0)
    y, codes = random.random(n_rows) < 0.25, np.minimum(random.zipf(1.5, n_rows), 60) - 1
    return np.c_[random.normal(2 * y), np.eye(60)[codes]], y


@pytest.mark.parametrize("scale", [1, 37.5])
def test_rare_indicators_cost_little(scale):
    rows, y = one_hot_table(3000)
    plain, wide = (
        NormalBayesClassifier().fit(table[::2], y[::2]).score(table[1::2], y[1::2])
        for table in (rows[:, :1], rows * scale - 3)
    )
    assert wide > plain - 0.02 > 0.8


def test_two_valued_columns_are_dequantised_also_in_batches(device):
    rows = np.c_[X[:, 0], np.where(X[:, 1] > X[0, 1], 7, 1), np.arange(200) // 70, np.ones(200)]
    rows[199, 3] = 3
    model = NormalBayesClassifier()
    for batch in np.split(np.arange(200), [1, 70, 140]):
        model.partial_fit(rows[batch], Y[batch])
    added = np.diag(1e-3 * rows.var(axis=0) + [0, 6**2 / 12, 0, 2**2 / 12])
    for fitted in (model, NormalBayesClassifier().fit(rows, Y)):
        for at, factor in enumerate(fitted.precisions_cholesky_):
            expected = np.cov(rows[at == Y].T) + added
            np.testing.assert_allclose(np.linalg.inv(factor @ factor.T), expected, atol=1e-9)


def test_it_beats_guessing_on_adult():
    data = TrainData.from_file(data_file("adult.data"))
    assert PreparedModel(NormalBayesClassifier()).fit(data).score(data) > 0.82  # A guess: 0.76.


def test_white_wine_has_a_class_with_fewer_rows_than_columns():
    data = TrainData.from_file(data_file("winequality-white.csv"), task="classification")
    model = NormalBayesClassifier().fit(data)
    assert model.class_count_.min() < model.n_features_in_
    assert model.score(data) > 0.48


def test_thousands_of_classes():
    y = np.repeat(np.arange(5000), 2)
    rows = np.c_[y // 70, y % 70] + np.random.default_rng(0).normal(0, 0.01, (10_000, 2))
    assert NormalBayesClassifier().fit(rows, y).score(rows, y) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"priors": [0.5, 0.5]}, r"shape \(3,\)"), ({"shrinkage": -1}, "shrinkage must be")],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        NormalBayesClassifier(**options).fit(X, Y)


def test_a_fit_on_device_rows_leaves_them_there(emulated):
    rows, y = map(emulated.cupy.asarray, clusters(3000))
    emulated.counters.reset()
    NormalBayesClassifier().fit(rows, y)
    assert emulated.counters.bytes_to_host < rows.nbytes / 8
    assert emulated.counters.synchronisations <= 16


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_columns", [32, 77])
def test_a_lone_wide_row_gets_its_answer_among_many(dtype, n_columns):
    random = np.random.default_rng(0)
    X = (random.normal(size=(900, n_columns)) + random.normal(size=(900, 1))).astype(dtype)
    model = NormalBayesClassifier().fit(X, np.arange(900) % 3)
    alone = [model.predict_joint_log_proba(X[row : row + 1])[0] for row in range(5)]
    expected = model.predict_joint_log_proba(X[:5])
    np.testing.assert_allclose(alone, expected, rtol=100 * np.finfo(dtype).eps)
