"""Every table estimator in a small setting, for the tests that hold for all of them."""

import numpy as np
import pytest
from sklearn.base import is_classifier

import gpuml

_SETTINGS = {
    "BoostClassifier": {"n_estimators": 5},
    "GaussianMixture": {"n_components": 3},
    "HistGradientBoostingClassifier": {"max_iter": 5, "min_samples_leaf": 5},
    "HistGradientBoostingRegressor": {"max_iter": 5, "min_samples_leaf": 5},
    "KMeans": {"n_clusters": 3},
    "MLPClassifier": {"hidden_layer_sizes": 8, "max_iter": 5},
    "MLPRegressor": {"hidden_layer_sizes": 8, "max_iter": 5},
    "PCA": {"n_components": 2},
    "RandomForestClassifier": {"n_estimators": 5},
    "RandomForestRegressor": {"n_estimators": 5},
    "VariationalPCA": {"n_components": 2},
}
NAMES = [name for name in gpuml.ESTIMATOR_MODULES if name != "DepthForest"]
CLASSIFIERS = [name for name in NAMES if is_classifier(getattr(gpuml, name)())]
TELLING_METHODS = ("decision_function", "predict_proba", "transform", "predict")
each_estimator = pytest.mark.parametrize("name", NAMES)


def make(name, **settings):
    model = getattr(gpuml, name)(**_SETTINGS.get(name, {}) | settings)
    return model.set_params(random_state=0) if "random_state" in model.get_params() else model


def problem(name, seed=0, n_rows=90, n_columns=4):
    """Overlapping clusters, with the kind of target that the estimator takes."""
    random = np.random.default_rng(seed)
    classes = np.arange(n_rows) % (2 if name == "SVMSGDClassifier" else 3)
    X = random.normal(size=(n_rows, n_columns)) + 3 * np.eye(3, n_columns)[classes]
    return X, classes if name in CLASSIFIERS else X[:, 0] + random.normal(size=n_rows)


def answers(model, X, methods=TELLING_METHODS):
    """The most telling numbers that a fitted model gives for rows."""
    if isinstance(model, gpuml.NearestNeighbors):
        return model.kneighbors(X)[0]
    return next(getattr(model, method) for method in methods if hasattr(model, method))(X)


def pipeline_digest(pipeline, X, y=None):
    """A scorer that suits every estimator, in a module that worker processes can import."""
    return float(np.abs(answers(pipeline[-1], pipeline[0].transform(X))).mean())
