import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsTransformer
from sklearn.pipeline import make_pipeline

import gpuml

X = np.random.default_rng(0).normal(size=(30, 2))
X[1], Y = X[0], X[:, 0] > 0


def test_distances_and_graphs_give_the_neighbours_of_the_rows(device):
    with gpuml.use_device("cpu"):
        plain = gpuml.NearestNeighbors(3).fit(X)
        own, others = plain.kneighbors(), plain.kneighbors(X[:4] + 0.1)
        graphs = [plain.kneighbors_graph(rows, 3, "distance") for rows in (None, X[:4] + 0.1)]
    for fitted, queries in (graphs, (cdist(X, X), cdist(X[:4] + 0.1, X))):
        search = gpuml.NearestNeighbors(3, metric="precomputed").fit(fitted)
        np.testing.assert_allclose(search.kneighbors(), own)
        np.testing.assert_allclose(search.kneighbors(queries), others)
    within = search.radius_neighbors(graphs[1], np.inf, return_distance=False)
    np.testing.assert_array_equal([*within], others[1])


def test_they_work_in_pipelines_and_cross_validation():
    model, plain = (gpuml.KNeighborsClassifier(3, metric=name) for name in ("precomputed", "l2"))
    expected, pipeline = (
        cross_val_predict(plain, X, Y),
        make_pipeline(KNeighborsTransformer(), model),
    )
    np.testing.assert_array_equal(cross_val_predict(model, cdist(X, X), Y), expected)
    np.testing.assert_array_equal(cross_val_predict(pipeline, X, Y), expected)


def test_what_cannot_be_distances_is_refused():
    search = gpuml.NearestNeighbors(3, metric="precomputed")
    with pytest.raises(ValueError, match="makes the fitted matrix square"):
        search.fit(cdist(X[:5], X))
    with pytest.raises(ValueError, match="cannot be below zero"):
        search.fit(-cdist(X, X))
    graph = gpuml.NearestNeighbors(2).fit(X).kneighbors_graph(mode="distance")
    with pytest.raises(ValueError, match="3 neighbours are needed, but row 0 "):
        search.fit(graph).kneighbors(graph)
    with pytest.raises(ValueError, match="cannot be added to"):
        search.partial_fit(graph)
