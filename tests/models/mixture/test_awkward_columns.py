"""Values that must not sway a Gaussian model: constants, outliers and rows without weight."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

from gpuml import GaussianMixture, KMeans, NormalBayesClassifier

Y = np.arange(400) % 2
X = (np.random.default_rng(0).normal(size=(400, 3)) + 3 * Y[:, None]).astype(np.float32)


def with_year(year):
    return np.column_stack([X, np.full(len(X), year, np.float32)])


def test_a_constant_column_that_changes_later_leaves_the_posterior(device):
    model = NormalBayesClassifier(device=device).fit(with_year(2000), Y)
    expected = NormalBayesClassifier(device=device).fit(X, Y).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(with_year(9000)), expected, atol=1e-4)


def test_it_still_lowers_the_density(device):
    model = GaussianMixture(2, random_state=0, device=device).fit(with_year(2000))
    later = with_year(2001)
    parts = zip(model.weights_, model.means_, model.covariances_, strict=True)
    logs = [np.log(w) + multivariate_normal(m, c).logpdf(later) for w, m, c in parts]
    np.testing.assert_allclose(model.score_samples(later), np.logaddexp(*logs), rtol=1e-6)
    np.testing.assert_array_equal(model.predict(with_year(9000)), model.predict(with_year(2000)))


def test_rows_without_weight_count_for_nothing(device):
    rows, labels = np.vstack([X, np.full((800, 3), 1e8, np.float32)]), np.tile(Y, 3)
    model = NormalBayesClassifier(device=device).fit(rows, labels, np.arange(1200) < 400)
    np.testing.assert_allclose(model.covariances_[0], np.cov(X[Y == 0].T), atol=1e-4)


def test_covariances_do_not_jump_at_a_weight_of_two():
    below, above = (
        NormalBayesClassifier().fit(X, Y, np.full(400, total / 200)).covariances_
        for total in (1.999, 2.001)
    )
    assert below == pytest.approx(above, rel=0.01)


def test_an_outlier_in_one_class_does_not_blur_the_others():
    rows, labels = load_iris(return_X_y=True)
    spoilt = rows.copy()
    spoilt[0, 2:] = 999
    assert NormalBayesClassifier().fit(spoilt, labels).score(rows, labels) > 0.97


def test_a_float64_batch_after_a_float32_one_keeps_its_digits():
    far = X.astype(np.float64) + 1e9
    model = NormalBayesClassifier().fit(X, Y).partial_fit(far, Y + 2)
    np.testing.assert_allclose(model.covariances_[2], np.cov(far[Y == 0].T), atol=1e-4)


@pytest.mark.parametrize("column", [0, 3], ids=["varying", "constant"])
@pytest.mark.parametrize("extreme", [1e6, 9.97e36])
def test_an_extreme_value_leaves_the_other_clusters(device, extreme, column):
    rows = with_year(0)
    rows[:, 1] += 5 * Y
    clean = KMeans(2, random_state=0).fit(rows[1:])
    rows[0, column] = extreme
    model = KMeans(3, random_state=0).fit(rows)
    assert adjusted_rand_score(clean.labels_, model.labels_[1:]) == 1
    assert model.inertia_ == pytest.approx(clean.inertia_, rel=1e-5)
    np.testing.assert_array_equal(model.predict(rows), model.labels_)


def test_an_outlier_does_not_end_k_means_early():
    rows = np.r_[[[1e6, 0, 0]], X]
    clean, spoilt = KMeans(2, init=X[:4:2]).fit(X), KMeans(3, init=rows[[1, 3, 0]]).fit(rows)
    assert clean.n_iter_ > 2
    np.testing.assert_allclose(spoilt.cluster_centers_[:2], clean.cluster_centers_, atol=0.02)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("extreme", [1e6, 9.97e36])
def test_an_outlier_does_not_blur_a_mixture(device, extreme, kind):
    rows = np.r_[np.float32([[extreme, extreme, 0]]), X]
    model = GaussianMixture(3, covariance_type=kind, random_state=0).fit(rows)
    clean = GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
    assert model.score(X) == pytest.approx(clean.score(X), abs=0.01)


def test_a_component_may_hold_an_outlier_among_other_rows():
    rows = np.r_[[[1e30, 1e30, 0]], X]
    assert GaussianMixture().fit(rows).means_[0, 0] == pytest.approx(1e30 / len(rows))


@pytest.mark.parametrize(
    ("dtype", "value", "words"),
    [(np.float32, np.nan, "NaN"), (np.float32, -np.inf, "infinity"), (float, 1e101, "larger")],
)
def test_answers_name_the_row_of_a_value_that_is_refused(device, monkeypatch, dtype, value, words):
    X = np.random.default_rng(0).normal(size=(300, 19)).astype(dtype)
    X[:, 17] = 1  # Its value is never needed for a label.
    means, mixture = KMeans(2, device=device).fit(X), GaussianMixture(2, device=device).fit(X)
    X[270, 17] = value
    monkeypatch.setenv("GPUML_MEMORY_BUDGET", "64KB")
    for answer in (means.predict, means.transform, mixture.predict, mixture.score_samples):
        with pytest.raises(ValueError, match=f"17 .*{words}.* row 270"):
            answer(X)


def test_joint_logarithms_are_weights_times_densities(device):
    X = np.random.default_rng(0).normal(size=(90, 3))
    model = GaussianMixture(2, random_state=0, device=device).fit(X)
    parts = zip(model.weights_, model.means_, model.covariances_, strict=True)
    expected = [np.log(weight) + multivariate_normal.logpdf(X, *rest) for weight, *rest in parts]
    np.testing.assert_allclose(model.predict_joint_log_proba(X), np.transpose(expected))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("fill", "row"), [(9.97e36, 0), (99999999, 10), (-999, 10)])
def test_bayes_takes_a_fill_value_for_missing(device, dtype, fill, row):
    rows, imputed = X.astype(dtype), X.astype(float)
    rows[row, 0], imputed[row, 0] = fill, np.delete(imputed[::2, 0], row // 2).mean()
    model = NormalBayesClassifier().fit(rows, Y)
    for at in (0, 1):
        np.testing.assert_allclose(model.covariances_[at], np.cov(imputed[at::2].T), atol=1e-5)
    assert model.score(X, Y) > 0.98


@pytest.mark.parametrize("share", [0.1, 0.7])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bayes_takes_fill_values_for_missing_in_prediction_too(device, dtype, share):
    rows = X.astype(dtype)
    rows[np.random.default_rng(1).random(400) < share, 1] = -9999
    model = NormalBayesClassifier().fit(rows, Y)
    assert min(model.score(rows, Y), model.score(X, Y)) > 0.9
    rows[7, 1] = -np.inf
    with pytest.raises(ValueError, match="infinity"):
        model.predict(rows)


@pytest.mark.parametrize("spread", [0, 1], ids=["constant", "varying"])
def test_rare_large_values_that_mark_a_class_are_kept(spread):
    random = np.random.default_rng(0)
    rows, labels = random.normal(0, [spread, 1], (3000, 2)), np.arange(3000) // 10 % 50 == 1
    marked = np.flatnonzero(labels)[::3]
    rows[marked, 0] = random.normal(5000, 500 * spread, len(marked))
    model = NormalBayesClassifier().fit(rows, labels)
    np.testing.assert_allclose(model.covariances_[1], np.cov(rows[labels].T))
    assert model.predict(rows[marked]).all()


def test_small_batches_of_skewed_columns_lose_no_values():
    rows, model = np.exp(2 * X.astype(float)), NormalBayesClassifier()
    for batch in np.split(np.arange(400), 80):
        model.partial_fit(rows[batch], Y[batch])
    np.testing.assert_allclose(model.covariances_[1], np.cov(rows[1::2].T))


@pytest.mark.parametrize("size", [1, 5, 20])
@pytest.mark.parametrize("fill", [-999, 9.97e36])
def test_bayes_finds_fill_values_in_small_batches(fill, size):
    rows, model = X[:100].copy(), NormalBayesClassifier()
    rows[[40, 61], 0] = fill
    for batch in np.split(np.arange(100), 100 // size):
        model.partial_fit(rows[batch], Y[batch])
    np.testing.assert_allclose(model.covariances_[1], np.cov(X[1:100:2].T), atol=0.15)
    assert model.score(rows, Y[:100]) > 0.95


def test_an_indicator_can_mark_a_very_rare_class():
    labels = np.arange(5000) % 1000 == 1
    rows = np.c_[labels, np.random.default_rng(0).normal(size=5000)]
    assert NormalBayesClassifier().fit(rows, labels).score(rows, labels) == 1


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_start_and_end_times_keep_the_variance_of_their_difference(device, kind):
    random = np.random.default_rng(0)
    start = random.uniform(1.7e9, 1.73e9, 500)
    rows = np.c_[start, start + random.normal(600, 60, 500), np.ones(500)]
    covariance = GaussianMixture(covariance_type=kind).fit(rows).covariances_.reshape(3, 3)
    difference = np.array([-1, 1, 0])
    assert difference @ covariance @ difference == pytest.approx(
        (rows @ difference).var(), rel=0.01
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_small_far_class_is_no_fill_value(device, dtype):
    rows, labels = X.astype(dtype), Y.copy()
    rows[1:5, 0], labels[1:5] = 1e12, 2
    model = NormalBayesClassifier().fit(rows, labels)
    assert model.means_[2, 0] == pytest.approx(1e12)
    assert model.predict(rows[1:5]).tolist() == [2] * 4
    np.testing.assert_allclose(model.covariances_[0], np.cov(X[labels == 0].T), atol=1e-5)
    assert model.score(rows, labels) > 0.98


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shares", [[0.25] * 4, [0.03, 0.03, 0.47, 0.47]], ids=["equal", "small"])
def test_a_mixture_keeps_narrow_clusters_apart(kind, dtype, shares):
    random = np.random.default_rng(0)
    truth = random.choice(4, 3000, p=shares)
    rows = random.normal(np.array([0, 1, 5000, 10000])[truth], 0.05).astype(dtype)[:, None]
    model = GaussianMixture(4, covariance_type=kind, random_state=0).fit(rows)
    assert adjusted_rand_score(truth, model.predict(rows)) == 1
    np.testing.assert_allclose(np.sqrt(model.covariances_), 0.05, rtol=0.2)


def test_a_mixture_keeps_near_repeated_values_apart(device):
    rows = np.tile([0.0, 1, 5000, 10000], 30)[:, None]
    assert len(set(GaussianMixture(4, random_state=0).fit_predict(rows))) == 4


def test_a_narrow_peak_on_a_wide_background_keeps_its_width():
    random = np.random.default_rng(0)
    rows = np.r_[random.normal(0, 1000, 2000), random.normal(0, 0.05, 1000)][:, None]
    start = {"means_init": [[0], [0]], "precisions_init": [[[1e-6]], [[1e-3]]]}
    model = GaussianMixture(2, weights_init=[0.5, 0.5], **start).fit(rows)
    np.testing.assert_allclose(np.sqrt(model.covariances_.ravel()), [1000, 0.05], rtol=0.1)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_a_float32_mixture_predicts_the_component_of_its_fill_rows(device, kind):
    rows = (np.random.default_rng(0).normal(size=(300, 2)) * 1e5).astype(np.float32)
    rows[:100] = 999_999
    model = GaussianMixture(2, covariance_type=kind, reg_covar=1e-6, random_state=0).fit(rows)
    assert sorted(np.bincount(model.predict(rows))) == [100, 200]
    assert model.score(rows) == pytest.approx(model.lower_bound_)


def test_ordinary_float32_rows_are_not_promoted():
    rows = with_year(2000)
    for model in (KMeans(2), GaussianMixture(2), NormalBayesClassifier()):
        assert model.fit(rows, Y).columns_.dtype == "float32"
