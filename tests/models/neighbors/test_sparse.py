"""Sparse stored rows, the inner product, and neighbours within a radius."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_moons

import gpuml
from gpuml.kernels.sparse.rows import SparseRows
from tests.support.sparse import documents


def test_sparse_and_dense_rows_mix_with_the_same_bits(device):
    X, _ = documents(45)
    search, dense = gpuml.NearestNeighbors(3, metric="cosine"), X.toarray()
    with gpuml.use_device("cpu"):
        expected = search.fit(dense).kneighbors(X[:5]), search.kneighbors()
    search.fit(X[:20]).partial_fit(dense[20:30]).partial_fit(X[30:].tocoo())
    np.testing.assert_array_equal(search.rows_.toarray(), dense)
    np.testing.assert_array_equal(search.kneighbors(X[:5]), expected[0])
    np.testing.assert_array_equal(search.kneighbors(dense[:5]), expected[0])
    np.testing.assert_array_equal(search.kneighbors(), expected[1])


def test_a_small_budget_changes_nothing():
    X, _ = documents(300)
    expected = gpuml.NearestNeighbors().fit(X).kneighbors(X)
    with gpuml.use_memory_budget("60 kB"):
        np.testing.assert_array_equal(gpuml.NearestNeighbors().fit(X).kneighbors(X), expected)


def test_sparse_rows_are_copied_and_saved_sparse(tmp_path):
    X, y = documents(n_columns=900_000)
    model = gpuml.KNeighborsClassifier(weights="distance").fit(given := X.copy(), y)
    given.data[:] = 0
    gpuml.save(model, path := tmp_path / "model.gpuml")
    assert path.stat().st_size < 40 * X.nnz
    for copy in (model, gpuml.load(path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(X), y)
        assert (copy.rows_ != X).nnz == 0


def test_damaged_sparse_rows_do_not_reach_a_kernel():
    search = gpuml.NearestNeighbors(1).fit(X := sparse.eye_array(2, format="csr"))
    with pytest.raises(ValueError, match="read-only"):
        search.rows_.indices[0] = 5
    search.rows_ = SparseRows(np.arange(3), np.array([0, 2], np.int32), np.ones(2), 2)
    with pytest.raises(ValueError, match="not in canonical CSR form"):
        search.kneighbors(X)


def test_the_largest_inner_product_comes_first():
    search = gpuml.NearestNeighbors(2, metric="inner_product").fit([[1, 0], [5, 1], [-2, 9]])
    np.testing.assert_array_equal(search.kneighbors([[1, 0]]), [[[-5, -1]], [[1, 0]]])
    assert search.radius_neighbors([[1, 0]], -2, return_distance=False)[0].tolist() == [1]
    with pytest.raises(ValueError, match="an inner product is none"):
        gpuml.KNeighborsRegressor(weights="distance", metric="inner_product").fit([[1]], [1])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_every_row_within_the_radius_is_found(device, form):
    X = np.random.default_rng(0).integers(4, size=(40, 2)).astype(float)
    radii = np.array([0, 1, 2, 9.0])
    distances, indices = gpuml.NearestNeighbors().fit(form(X)).radius_neighbors(X[:4], radii)
    for direct, radius, own, rows in zip(cdist(X[:4], X), radii, distances, indices, strict=True):
        order = np.argsort(direct, kind="stable")[: (direct <= radius).sum()]
        np.testing.assert_array_equal([own, rows], [direct[order], order])


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine"])
def test_a_scan_that_stops_at_the_radius_misses_nothing(metric):
    X = np.random.default_rng(0).integers(1, 4, size=(600, 12)).astype(float)
    search = gpuml.NearestNeighbors(600, metric=metric, algorithm="brute").fit(X)
    distances, rows = search.kneighbors(X)
    graph = search.radius_neighbors_graph(X, radius := distances[0, 40], "distance")
    np.testing.assert_array_equal(graph.indices, rows[distances <= radius])
    np.testing.assert_array_equal(graph.data, distances[distances <= radius])


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
@pytest.mark.parametrize("radius", [0.3, 3, np.inf])
def test_many_rows_within_the_radius_come_in_order(algorithm, radius):
    X = np.random.default_rng(0).normal(size=(1001, 3))
    X[:100], X[-1] = X[:100].round(), 1e90
    search = gpuml.NearestNeighbors(1000, algorithm=algorithm).fit(X)
    (distances, rows), graph = search.kneighbors(), search.radius_neighbors_graph(None, radius)
    np.testing.assert_array_equal(graph.indices, rows[distances <= radius])
    np.testing.assert_array_equal(np.diff(graph.indptr), (distances <= radius).sum(axis=1))


def test_dbscan_runs_on_the_graph():
    X, _ = make_moons(400, noise=0.07, random_state=0)
    X[300:] = X[0]  # A crowd that the sample's count does not reach, and distances of zero.
    search, expected = gpuml.NearestNeighbors(radius=0.12).fit(X), DBSCAN(0.12).fit_predict(X)
    for queries in (X, None):
        with gpuml.use_memory_budget("300 kB"):
            graph = search.radius_neighbors_graph(queries, mode="distance")
        assert graph.nnz == (cdist(X, X) <= 0.12).sum() - len(X) * (queries is None)
        found = DBSCAN(0.12, metric="precomputed").fit_predict(graph)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("radius", [-1, np.nan, "far", [1], [1, 2, 3]])
def test_a_bad_radius_is_refused(radius):
    with pytest.raises(ValueError, match=r"^radius "):
        gpuml.NearestNeighbors().fit([[0], [1]]).radius_neighbors(radius=radius)
