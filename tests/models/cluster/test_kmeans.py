"""k-means, beside scikit-learn's."""

import numpy as np
import pytest
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuml import KMeans
from tests.support.clusters import clusters

X, _ = clusters()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [KMeans(2)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{form}_data": "The start depends on the rows' order."
        for form in ("dense", "sparse")
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("weights", [None, np.arange(240) % 5 * 3.0], ids=["plain", "weighted"])
@pytest.mark.parametrize("tol", [0, 0.02])
def test_equal_to_scikit_learn_from_the_same_start(device, weights, tol):
    ours = KMeans(7, init=X[:7], tol=tol).fit(X, sample_weight=weights)
    theirs = cluster.KMeans(7, init=X[:7], tol=tol).fit(X, sample_weight=weights)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    for method in ("predict", "transform", "score"):
        np.testing.assert_allclose(getattr(ours, method)(X + 1), getattr(theirs, method)(X + 1))


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-30, 0), (1e30, 0), (1, 1e6)])
def test_one_spread_start_finds_small_distant_clusters(device, scale, offset):
    y = np.minimum(np.arange(200), 9)
    rows = 300 * np.eye(10)[y] + np.random.default_rng(0).normal(size=(200, 10))
    labels = KMeans(10, random_state=0).fit_predict((rows * scale + offset).astype(np.float32))
    assert adjusted_rand_score(y, labels) == 1


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_rows_without_weight_attract_no_centre(device, init):
    rows, weights = np.r_[X[:30], X + 500], np.r_[np.ones(30), np.zeros(240)]
    model = KMeans(4, init=init, n_init=2, random_state=0).fit(rows, sample_weight=weights)
    assert model.cluster_centers_.max() < 50


def test_an_empty_cluster_takes_the_farthest_row(device):
    model = KMeans(3, init=[[0], [10], [500]]).fit(np.c_[[0, 1, 10, 11, 30]])
    assert model.cluster_centers_.ravel().tolist() == [0.5, 10.5, 30]


def test_more_starts_keep_the_best():
    inertias = [KMeans(9, n_init=n, random_state=0).fit(X).inertia_ for n in range(1, 7)]
    assert inertias == sorted(inertias, reverse=True)
    assert inertias[-1] < inertias[0]


def test_a_function_may_give_the_start():
    given = KMeans(3, init=lambda rows, count, random_state: rows[:count], n_init=1).fit(X)
    np.testing.assert_array_equal(given.labels_, KMeans(3, init=X[:3]).fit(X).labels_)


def test_centres_of_another_width_are_refused():
    model = KMeans(3, random_state=0).fit(X)
    model.cluster_centers_ = model.cluster_centers_.T
    with pytest.raises(ValueError, match="cluster_centers_ must have the shape"):
        model.predict(X)


def test_shortfalls_warn(device):
    with pytest.warns(ConvergenceWarning, match="Only 2 of 4 clusters"):
        assert KMeans(4).fit(np.c_[[0, 0, 0, 1, 1]]).inertia_ == 0
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        KMeans(7, init=X[:7], max_iter=1).fit(X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_iteration_reads_back_a_few_numbers(emulated):
    def cost(max_iter):
        emulated.counters.reset()
        assert KMeans(7, init=X[:7], max_iter=max_iter, tol=0).fit(X).n_iter_ == max_iter
        return np.array([emulated.counters.synchronisations, emulated.counters.bytes_to_host])

    cost(1)  # The first call also tries out the card.
    assert (cost(3) - cost(2) <= [1, 24]).all()
