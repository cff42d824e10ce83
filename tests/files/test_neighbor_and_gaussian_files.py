"""Neighbour and Gaussian models in model files."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import gpuml

FIXTURES = Path(__file__).parent / "versions"
X = np.float32([[0, 0], [1, 0], [0, 2], [1, 2], [10, 10], [12, 10], [10, 11], [12, 11]])
LABELS = ["low"] * 4 + ["high"] * 4
QUERIES = [[0.75, 0.25], [11.5, 10.75]]
STARTS = X[[0, 4]]
# name: (the estimator, y, a method, its answers to QUERIES)
MODELS = {
    "neighbors": (
        gpuml.NearestNeighbors(1),
        None,
        "kneighbors",
        [[[0.125**0.5], [0.3125**0.5]], [[1], [7]]],
    ),
    "knn-classifier": (
        gpuml.KNeighborsClassifier(5),
        LABELS,
        "predict_proba",
        [[0.2, 0.8], [0.8, 0.2]],
    ),
    "knn-regressor": (gpuml.KNeighborsRegressor(2), np.arange(8), "predict", [0.5, 6]),
    "kmeans": (
        gpuml.KMeans(2, init=STARTS),
        None,
        "transform",
        np.sqrt([[0.625, 210.125], [216.0625, 0.3125]]),
    ),
    "mixture": (
        gpuml.GaussianMixture(2, means_init=STARTS),
        None,
        "score_samples",
        -np.log(2 * np.pi) - np.array([0.40625, 0.25]),
    ),
    "bayes": (gpuml.NormalBayesClassifier(), LABELS, "predict_proba", [[0, 1], [1, 0]]),
}


def fitted(name):
    estimator, y, _, _ = MODELS[name]
    return type(estimator)(**estimator.get_params()).fit(X, y)


@pytest.mark.parametrize("name", MODELS)
def test_version_1_and_fresh_copies_answer_alike(device, name, tmp_path):
    model, (_, _, method, expected) = fitted(name), MODELS[name]
    getattr(model, method)(QUERIES)  # It fills the device cache, which no copy may hold.
    gpuml.save(model, tmp_path / "model.gpuml")
    files = tmp_path / "model.gpuml", FIXTURES / f"1-{name}.gpuml"
    for copy in (*map(gpuml.load, files), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(getattr(copy, method)(QUERIES), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "attribute", "value"),
    [
        ("neighbors", "rows_", X[:, :1]),
        ("neighbors", "rows_", X[:0]),
        ("neighbors", "rows_", X * np.nan),
        ("neighbors", "rows_", X.astype(np.float16)),
        ("knn-classifier", "targets_", np.full(8, 2, np.int32)),
        ("knn-classifier", "targets_", np.zeros(7, np.int32)),
        ("knn-regressor", "targets_", np.zeros(7)),
        ("kmeans", "cluster_centers_", np.zeros((2, 1))),
        ("kmeans", "cluster_centers_", np.zeros((0, 2))),
        ("kmeans", "column_centres_", np.zeros(1)),
        ("mixture", "weights_", np.zeros(2)),
        ("mixture", "means_", np.zeros((1, 2))),
        ("mixture", "covariance_type_", "diag"),
        ("mixture", "precisions_cholesky_", np.zeros((2, 2, 2))),
        ("bayes", "classes_", np.array(["one"])),
        ("bayes", "class_count_", np.zeros(2)),
        ("bayes", "precisions_cholesky_", np.ones((2, 1, 1))),
    ],
)
def test_what_a_kernel_would_trust_is_checked(name, attribute, value, tmp_path):
    model = fitted(name)
    setattr(model, attribute, value)
    with pytest.raises(ValueError, match="no longer fit together"):
        gpuml.save(model, tmp_path / "model.gpuml")
