"""Gaussian models fit alike however their rows are cut up, and wherever they lie."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import gpuml
from gpuml import GaussianMixture, KMeans, NormalBayesClassifier
from gpuml.models.cluster import seeding
from tests.support.clusters import clusters
from tests.support.sources import WAYS, fit_in_pieces

X, Y = clusters(450)
X, Y = X[np.argsort(Y)], np.sort(Y)  # So chunks lack classes,
WEIGHTS = np.arange(450) % 4 * (np.arange(450) > 160)  # and some have no weight at all.
MIXTURE = "weights_", "means_", "covariances_", "lower_bounds_"
CLUSTERS = "cluster_centers_", "labels_", "inertia_", "n_iter_"
CASES = {
    "mixture": (GaussianMixture(3, random_state=0, tol=0.01), MIXTURE),
    "random shares": (
        GaussianMixture(2, covariance_type="diag", init_params="random", random_state=0),
        MIXTURE,
    ),
    "k-means++": (KMeans(4, random_state=0, tol=0), CLUSTERS),
    "empty clusters": (KMeans(4, init=np.r_[X[-2:], X[:2] + 99], tol=0.01), CLUSTERS),
    "Bayes": (NormalBayesClassifier(), ("class_count_", "scatters_", "precisions_cholesky_")),
}


@pytest.fixture
def small_samples(monkeypatch):
    """Starts are then drawn from a part of these few rows, as they are from large tables."""
    monkeypatch.setattr(seeding, "_MOST_ROWS", 100)
    monkeypatch.setattr(seeding, "_ROWS_PER_CLUSTER", 1)


@pytest.mark.usefixtures("small_samples")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("case", CASES)
def test_equal_to_the_fit_in_one_piece(device, case, weights, way):
    model, attributes = CASES[case]
    whole = clone(model).set_params(device="cpu").fit(X, Y, weights)
    pieces = fit_in_pieces(way, clone(model), X, Y, weights)
    for name in attributes:
        np.testing.assert_allclose(getattr(pieces, name), getattr(whole, name), 1e-8, 1e-10)


def test_given_responsibilities_are_cut_up_with_the_rows():
    model, shares = GaussianMixture(3, max_iter=0), np.eye(3)[Y]
    with gpuml.use_memory_budget(20_000):
        model.fit(X, responsibilities=shares)
    np.testing.assert_allclose(model.means_, [X[at == Y].mean(axis=0) for at in range(3)])


def test_the_sample_for_a_start_misses_no_small_distant_cluster():
    y = np.minimum(np.arange(300_000)[::-1], 5)
    rows = 3000 * np.eye(6)[y] + np.random.default_rng(0).normal(size=(len(y), 6))
    labels = KMeans(6, random_state=0).fit_predict(rows.astype(np.float32))
    assert adjusted_rand_score(y, labels) == 1


def test_a_table_larger_than_the_card_streams_through_it(emulated, monkeypatch):
    model = KMeans(3, init=X[::150])
    expected = clone(model).fit(X)
    monkeypatch.setattr(emulated.card, "free_bytes", X.nbytes)
    emulated.counters.reset()
    np.testing.assert_allclose(model.fit(X).cluster_centers_, expected.cluster_centers_)
    assert emulated.counters.bytes_to_device > model.n_iter_ * X.nbytes
