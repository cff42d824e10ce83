"""Gaussian mixtures, beside scikit-learn's and on data that it cannot fit."""

import numpy as np
import pytest
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuml import GaussianMixture
from tests.support.clusters import clusters

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TYPES = pytest.mark.parametrize("kind", ["spherical", "diag", "tied", "full"])
X, Y = clusters()
FITTED = ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_")


def start(kind):
    precisions = {"spherical": np.ones(3), "diag": np.ones((3, 4)), "tied": np.eye(4) + 0.1}
    return {
        "n_components": 3,
        "covariance_type": kind,
        "weights_init": [0.2, 0.3, 0.5],
        "means_init": X[:3],
        "precisions_init": precisions.get(kind, np.stack([np.eye(4) + 0.1] * 3)),
    }


def assert_same_fit(ours, theirs):
    for name in FITTED:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=0, atol=1e-8)


@parametrize_with_checks(
    [GaussianMixture(), GaussianMixture(covariance_type="diag")],
    expected_failed_checks=lambda _: {
        f"check_estimator_sparse_{form}": "it takes whatever has predict_proba for a classifier"
        for form in ("array", "matrix")
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@TYPES
@pytest.mark.parametrize("reg_covar", [0, 1e-2])
def test_equal_to_scikit_learn_from_the_same_start(device, kind, reg_covar):
    ours = GaussianMixture(**start(kind), reg_covar=reg_covar).fit(X)
    theirs = mixture.GaussianMixture(**start(kind), reg_covar=reg_covar).fit(X)
    assert_same_fit(ours, theirs)
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, True)
    np.testing.assert_allclose(ours.lower_bounds_, theirs.lower_bounds_, atol=1e-9)
    for method in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-8)


@TYPES
def test_weights_are_repetitions(device, kind):
    counts = np.arange(len(X)) % 4
    repeated = np.repeat(X, counts, axis=0)
    ours = GaussianMixture(**start(kind), max_iter=3).fit(X, sample_weight=counts)
    theirs = mixture.GaussianMixture(**start(kind), max_iter=3, reg_covar=0).fit(repeated)
    assert_same_fit(ours, theirs)
    assert ours.bic(X, sample_weight=counts) == pytest.approx(theirs.bic(repeated))


def test_responsibilities_start_with_an_m_step(device):
    shares = np.random.default_rng(0).dirichlet([0.3] * 3, len(X))
    unscaled = shares * np.arange(1, len(X) + 1)[:, None]
    model = GaussianMixture(3, max_iter=0).fit(X, responsibilities=unscaled)
    np.testing.assert_allclose(model.weights_, shares.mean(axis=0))
    for own, mean, covariance in zip(shares.T, model.means_, model.covariances_, strict=True):
        np.testing.assert_allclose(mean, np.average(X, 0, own))
        np.testing.assert_allclose(covariance, np.cov(X.T, aweights=own, ddof=0))


@pytest.mark.parametrize("method", ["kmeans", "k-means++", "random", "random_from_data"])
def test_every_start_finds_the_clusters(method):
    rows, y = clusters(gap=5)
    model = GaussianMixture(3, init_params=method, n_init=8, tol=1e-6, random_state=0)
    assert adjusted_rand_score(y, model.fit_predict(rows)) == 1


def test_means_alone_keep_their_order(device):
    rows, y = clusters(gap=9)
    model = GaussianMixture(3, means_init=rows[[2, 0, 1]], max_iter=0).fit(rows)
    np.testing.assert_allclose(model.means_, rows[[2, 0, 1]])
    np.testing.assert_allclose(model.covariances_[0], np.cov(rows[y == 2].T, ddof=0))


def test_more_starts_keep_the_best():
    bounds = [GaussianMixture(9, n_init=n, random_state=0).fit(X).lower_bound_ for n in range(1, 7)]
    assert bounds == sorted(bounds)
    assert bounds[0] < bounds[-1]


@TYPES
def test_a_warm_start_resumes_and_may_free_the_covariances(device, kind):
    model = GaussianMixture(**start(kind), warm_start=True, max_iter=2, tol=0).fit(X).fit(X)
    assert_same_fit(model, GaussianMixture(**start(kind), max_iter=4, tol=0).fit(X))
    reached = model.score(X)
    model.set_params(covariance_type="full")
    assert model.score(X) == reached
    assert model.fit(X).lower_bounds_[0] == pytest.approx(reached)
    assert model.covariances_.shape == (3, 4, 4)
    with pytest.raises(ValueError, match="cannot go from covariance_type 'full' to 'diag'"):
        model.set_params(covariance_type="diag").fit(X)
    assert model.score(X) > reached


def test_a_warm_start_pools_what_is_to_be_tied():
    model = GaussianMixture(**start("diag"), warm_start=True).fit(X)
    pooled = np.diag(model.weights_ @ model.covariances_)
    model.set_params(covariance_type="tied", max_iter=0).fit(X)
    np.testing.assert_allclose(model.covariances_, pooled)


def degenerate():
    """With a collinear column, a constant one, and a clump of equal rows."""
    rows = 100 * np.c_[X, X[:, 0] - 2 * X[:, 1], np.full(len(X), 0.7)]
    rows[:40] = 5 * rows[0] - 4 * rows[1]
    rows[:, -1] = 70
    return rows


@TYPES
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_likelihood_of_degenerate_data_never_falls(device, kind, dtype):
    rows = degenerate().astype(dtype)
    model = GaussianMixture(5, covariance_type=kind, tol=0, max_iter=12, random_state=0).fit(rows)
    assert np.diff(model.lower_bounds_).min() > (-1e-4 if dtype == np.float32 else -1e-9)
    assert model.score(rows) == pytest.approx(model.lower_bound_, abs=0.05)


@pytest.mark.parametrize("reg_covar", [0, 1e-6])
def test_a_number_too_small_for_float32_still_fits(device, reg_covar):
    rows = degenerate().astype(np.float32)
    with pytest.raises(ValueError, match="ill-defined"):
        mixture.GaussianMixture(5, reg_covar=reg_covar, random_state=0).fit(rows)
    model = GaussianMixture(5, reg_covar=reg_covar, max_iter=5, random_state=0).fit(rows)
    assert np.isfinite(model.score(rows))
    assert len(set(model.predict(rows)[:40])) == 1


def test_the_floor_is_in_units_of_each_columns_deviation(device):
    rows = degenerate() * [1e-9, 1, 1e9, 1, 1, 1]
    deviations = np.r_[rows.std(axis=0)[:-1], 1]
    model = GaussianMixture().fit(rows)
    values = np.linalg.eigvalsh(model.covariances_[0] / np.outer(deviations, deviations))
    np.testing.assert_allclose(
        values,
        np.maximum(np.linalg.eigvalsh(np.cov((rows / deviations).T, ddof=0)), 1e-6),
        rtol=1e-6,
    )


@pytest.mark.parametrize(("scale", "offset"), [(1e-25, 0), (1e25, 0), (1, 1e5)])
def test_units_and_offsets_change_nothing(device, scale, offset):
    rows = np.round(X * 64) / 64
    moved = (rows * scale + offset).astype(np.float32)
    plain, other = (GaussianMixture(3, random_state=0).fit(data) for data in (rows, moved))
    np.testing.assert_allclose(other.predict_proba(moved), plain.predict_proba(rows), atol=1e-4)
    assert other.score(moved) + 4 * np.log(scale) == pytest.approx(plain.score(rows), abs=1e-4)


def test_far_rows_and_empty_components_give_no_nan(device):
    model = GaussianMixture(3, means_init=[X[0], X[1], X[2] + 1e6]).fit(X.astype(np.float32))
    far = np.float32([[3e38, -3e38, 0, 1], [1e6] * 4])
    assert model.weights_[2] < 1e-12
    assert np.isfinite(model.score_samples(far)).all()
    np.testing.assert_allclose(model.predict_proba(far).sum(axis=1), 1)


@TYPES
def test_samples_have_the_fitted_moments(kind):
    model = GaussianMixture(**start(kind), random_state=0).fit(X)
    rows, components = model.sample(200_000)
    again = mixture.GaussianMixture(**start(kind), reg_covar=0).fit(X).sample(200_000)
    np.testing.assert_allclose(np.bincount(components) / len(rows), model.weights_, atol=0.01)
    for at in range(3):
        ours, theirs = rows[components == at], again[0][again[1] == at]
        np.testing.assert_allclose(ours.mean(axis=0), model.means_[at], atol=0.05)
        np.testing.assert_allclose(np.cov(ours.T), np.cov(theirs.T), atol=0.15)


def test_lower_triangular_factors_can_be_assigned(device):
    model = GaussianMixture(3, random_state=0).fit(X)
    expected = model.score_samples(X)
    model.precisions_cholesky_ = np.linalg.cholesky(model.precisions_)
    np.testing.assert_allclose(model.score_samples(X), expected)


def test_the_thread_count_changes_no_bit():
    rows = clusters(40_000, 20)[0].astype(np.float32)
    one, many = (GaussianMixture(5, max_iter=3, random_state=0, n_jobs=n).fit(rows) for n in (1, 3))
    np.testing.assert_array_equal(one.covariances_, many.covariances_)


def test_stopping_early_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert not GaussianMixture(3, max_iter=1).fit(X).converged_


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"n_components": 241}, {}, "n_samples=240 is less than"),
        ({"reg_covar": -1}, {}, "reg_covar must be"),
        ({"weights_init": [0.5, 0.6, 0]}, {}, "must sum to 1"),
        ({"means_init": X[:2]}, {}, r"means_init must have the shape \(3, 4\)"),
        ({"precisions_init": np.stack([2 - np.eye(4)] * 3)}, {}, "positive definite"),
        ({}, {"responsibilities": np.eye(240, 3)}, "all zero in row 3"),
        ({}, {"responsibilities": np.ones((240, 2))}, r"shape \(240, 3\)"),
        ({}, {"X": np.array([["a"], ["b"], ["c"]])}, "column 0 holds text or categories"),
        ({}, {"X": X * 1e120}, "is larger than"),
        ({}, {"X": np.zeros((3, 20_000))}, "Too many cells"),
    ],
)
def test_bad_input_is_named(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(**{"n_components": 3} | options).fit(**{"X": X} | arguments)


@pytest.mark.parametrize(("kind", "n_numbers"), [("diag", 1), ("full", 3)])
def test_an_iteration_reads_back_a_few_numbers(emulated, kind, n_numbers):
    def cost(max_iter):
        emulated.counters.reset()
        GaussianMixture(**start(kind), max_iter=max_iter, tol=0).fit(X)
        counters = emulated.counters
        return np.array(
            [counters.synchronisations, counters.bytes_to_host, counters.bytes_to_device]
        )

    cost(1)  # The first call also tries out the card.
    assert (cost(3) - cost(2) <= [1, 8 * n_numbers, 0]).all()
