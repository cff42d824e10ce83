"""k-means on sparse rows, and one batch at a time."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import gpuml
from tests.support.sparse import documents, with_column


@pytest.mark.parametrize("weights", [None, np.arange(60) % 3 + 0.5])
def test_sparse_rows_take_the_steps_of_scikit_learn(device, weights):
    X, _ = documents(60, 30)
    X = sparse.csr_array(X.toarray())
    settings = {"n_clusters": 4, "init": X[:4].toarray(), "n_init": 1}
    ours, theirs = (own.KMeans(**settings).fit(X, None, weights) for own in (gpuml, cluster))
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    np.testing.assert_array_equal(ours.predict(X), theirs.labels_)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X))
    assert -ours.score(X, None, weights) == pytest.approx(theirs.inertia_)


def test_an_offset_a_tiny_unit_or_a_budget_changes_nothing():
    X, topics = documents()
    model = gpuml.KMeans(3, random_state=0)
    expected = model.fit(with_column(X, topics / 2).toarray()).labels_
    np.testing.assert_array_equal(model.fit_predict(with_column(X, topics / 2 + 1e9)), expected)
    np.testing.assert_array_equal(model.fit_predict(with_column(X, topics / 2) * 1e-90), expected)
    with gpuml.use_memory_budget("30 kB"):
        np.testing.assert_array_equal(model.fit_predict(with_column(X, topics / 2)), expected)


def test_many_wide_rows_start_from_a_sparse_coreset():
    X, topics = documents(9000, 30)
    X = sparse.hstack([X, sparse.csr_array((9000, 100_000))], dtype=np.float32)
    assert adjusted_rand_score(gpuml.KMeans(3, random_state=0).fit_predict(X), topics) > 0.7


def test_duplicate_sparse_rows_are_noticed():
    with pytest.warns(ConvergenceWarning, match="Only 2 of 3"):
        gpuml.KMeans(3, random_state=0).fit(documents()[0][[0, 1] * 5])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_each_centre_is_the_mean_of_all_its_batches(device, form):
    random, groups = np.random.default_rng(0), np.arange(30) % 2
    X, weights = random.normal(size=(30, 3)) + 20 * groups[:, None], random.uniform(1, 9, 30)
    model = gpuml.KMeans(2, init=X[:2])
    for own in (slice(10), slice(10, 11), slice(11, 30)):
        model.partial_fit(form(X[own]), sample_weight=weights[own])
    means = [np.average(X[at::2], 0, weights[at::2]) for at in (0, 1)]
    np.testing.assert_allclose(model.cluster_centers_, means)
    np.testing.assert_allclose(model.cluster_weights_, np.bincount(groups, weights))
    np.testing.assert_array_equal(model.labels_, groups[11:])


def test_a_bad_batch_loses_nothing():
    model = gpuml.KMeans(1).fit([[1.0], [3.0]])
    with pytest.raises(ValueError, match="missing value"):
        model.partial_fit([[np.nan]])
    assert model.partial_fit([[5.0]]).cluster_centers_.tolist() == [[3.0]]
