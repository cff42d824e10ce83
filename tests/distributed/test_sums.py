"""Estimators that fit by sums give on a cluster what they give on one machine."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_regressor

import gpuml
from gpuml import distributed
from gpuml.distributed.parts import cut_into_parts
from tests.support.clusters import clusters
from tests.support.dask_cluster import bytes_to_device, losing_a_worker
from tests.support.sparse import documents

pytestmark = [
    pytest.mark.usefixtures("client"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

X, Y = clusters(450)
X, Y = X[np.argsort(Y)], np.array(["a", "b", "c"])[np.sort(Y)]  # So chunks lack classes,
WEIGHTS = np.arange(450) % 4 * (np.arange(450) > 60)  # and one has no weight at all.
GAPS = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
CHUNKS = ((0, 1, 199, 0, 250), (1, 3))
LAZY = da.from_array(X, CHUNKS)
RPROP = {"hidden_layer_sizes": 5, "solver": "rprop", "max_iter": 6, "random_state": 0}
CASES = {
    "mixture": (gpuml.GaussianMixture(3, random_state=0), "means_ covariances_ lower_bounds_"),
    "k-means": (gpuml.KMeans(4, random_state=0), "cluster_centers_ labels_ inertia_ n_iter_"),
    "Bayes": (gpuml.NormalBayesClassifier(), "class_count_ scatters_ precisions_cholesky_"),
    "PCA": (gpuml.VariationalPCA(2, random_state=0), "components_ mean_ noise_variance_"),
    "plain PCA": (gpuml.PCA(2), "components_ mean_ explained_variance_ noise_variance_"),
    "least squares": (gpuml.LinearRegression(), "coef_ intercept_ singular_"),
    "ridge": (gpuml.Ridge(), "coef_ intercept_"),
    "logistic": (gpuml.LogisticRegression(class_weight="balanced"), "coef_ intercept_ n_iter_"),
    "network": (gpuml.MLPClassifier(early_stopping=True, **RPROP), "coefs_ loss_curve_"),
    "regressor": (gpuml.MLPRegressor(**RPROP), "coefs_ intercepts_ loss_curve_"),
}


def assert_close(found, expected, names, tolerance=1e-7):
    for name in names.split():
        own, other = (getattr(model, name) for model in (found, expected))
        for pair in zip(own, other, strict=True) if isinstance(own, list) else [(own, other)]:
            np.testing.assert_allclose(*pair, tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_equal_to_one_machine(case):
    model, names = CASES[case]
    weights = {} if "PCA" in case else {"sample_weight": WEIGHTS}
    y = X[:, 0] * X[:, 1] if is_regressor(model) else Y
    found = distributed.fit(clone(model), LAZY, da.from_array(y, 70), **weights)
    assert_close(found, clone(model).fit(X, y, **weights), names)
    assert found.get_params() == model.get_params()


def test_rows_that_one_worker_holds_are_spread_over_both(client):
    crowded = client.persist(da.from_array(X, (75, 4)) * 1, workers=[min(client.nthreads())])
    parts = cut_into_parts(client, slice, crowded, spread=True)
    client.gather(parts.futures)
    holders = {min(workers) for workers in client.who_has(parts.futures).values()}
    assert len(holders) == 2


def test_pca_with_gaps():
    model, names = CASES["PCA"]
    model = clone(model).set_params(tol=1e-2)
    assert_close(distributed.fit(clone(model), da.from_array(GAPS, CHUNKS)), model.fit(GAPS), names)


def test_a_frame_under_a_budget():
    table, (model, names) = pd.DataFrame(X, columns=list("pqrs")), CASES["Bayes"]
    with gpuml.use_memory_budget(10_000):
        found = distributed.fit(clone(model), dd.from_pandas(table.assign(y=Y), npartitions=4), "y")
    assert_close(found, clone(model).fit(table, Y), names)
    assert found.predict(table.iloc[:, ::-1]).tolist() == clone(model).fit(X, Y).predict(X).tolist()
    with gpuml.use_memory_budget(10), pytest.raises(MemoryError, match="10 are available"):
        distributed.fit(found, LAZY, Y)
    assert found.feature_names_in_.tolist() == list("pqrs")


def test_on_the_workers_cards(cards):
    for model, names in (CASES[case] for case in CASES if case not in ("regressor", "ridge")):
        y = X[:, 0] * X[:, 1] if is_regressor(model) else Y
        found = distributed.fit(clone(model).set_params(device="cuda"), LAZY, y)
        assert_close(found, clone(model).fit(X, y), names, 1e-6)


def test_rows_stay_on_the_cards_between_iterations(client, cards):
    rows = np.random.default_rng(0).normal(size=(4000, 8))
    model = gpuml.KMeans(3, init=rows[:3], max_iter=12, tol=0, device="cuda")
    assert distributed.fit(model, da.from_array(rows, (1000, 8))).n_iter_ == 12
    assert rows.nbytes < sum(client.run(bytes_to_device).values()) < 3 * rows.nbytes


def test_a_worker_that_dies_in_mid_fit_changes_nothing(client):
    model, names = CASES["mixture"]
    model, lazy = clone(model).set_params(tol=0, max_iter=20), da.from_array(X, (75, 4))
    expected = distributed.fit(clone(model), lazy)
    with losing_a_worker(client, "_apply", n_survived=25):  # Its three chunks are in the EM steps.
        found = distributed.fit(clone(model), lazy)
    assert_close(found, expected, names, tolerance=0)


def test_sparse_chunks_give_the_answers_of_one_machine():
    rows, y = documents()
    lazy = da.from_array(sparse.csr_matrix(rows), (70, -1), asarray=False)
    model, search = gpuml.LogisticRegression(), gpuml.NearestNeighbors(3, metric="cosine")
    assert_close(distributed.fit(clone(model), lazy, y), model.fit(rows, y), "coef_")
    wide = sparse.hstack([sparse.csr_matrix(rows) * 99, sparse.csr_matrix((len(y), 2000))], "csr")
    lazy_wide = da.from_array(wide, (70, -1), asarray=False)
    for model, names in (CASES["plain PCA"], (gpuml.Ridge(tol=1e-10), "coef_")):
        assert_close(distributed.fit(clone(model), lazy_wide, y), clone(model).fit(wide, y), names)
    for queries in (rows[:4], None):
        found = da.compute(*distributed.kneighbors(search, lazy, queries))
        np.testing.assert_array_equal(found, search.fit(rows).kneighbors(queries))
