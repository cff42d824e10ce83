"""Calls that reach the CPU kernels of a family of models, and so compile them."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import get_tags

import gpuml
from gpuml.models import known_answers
from gpuml.models.known_answers.problems import FAMILIES

# Short, long and wide tables have kernels of their own, as have few and many rows to answer.
_SHAPES = (150, 12), (5000, 3), (1500, 160)
_QUERIES = (
    *("predict", "predict_proba", "decision_function", "transform", "apply"),
    *("kneighbors", "radius_neighbors"),
)
_SHORT_FIT = {"n_estimators": 8, "max_iter": 3, "n_jobs": 2}
_VARIANTS: dict[str, list[dict[str, Any]]] = {
    "DepthForest": [],  # It takes images.
    "GaussianMixture": [{"n_components": 2, "covariance_type": kind} for kind in ("full", "diag")],
    "KMeans": [{}, {"n_clusters": 32}],
    "MLPClassifier": [{"solver": solver} for solver in ("adam", "lbfgs", "rprop")],
    "NearestNeighbors": [{"metric": metric} for metric in ("euclidean", "manhattan", "cosine")],
    "PCA": [{"n_components": 2}],
    "RandomForestClassifier": [{}, {"oob_score": True, "max_depth": 4}],
    "SVC": [{"kernel": kernel} for kernel in ("rbf", "poly")],
    "VariationalPCA": [{"n_components": 2}],
}


def warm_up(family: str, dtype: str) -> None:
    known_answers.answers(family, "cpu", dtype)
    with gpuml.use_device("cpu"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in FAMILIES[family].members:
            kind = getattr(gpuml, name, None)
            if isinstance(kind, type) and issubclass(kind, BaseEstimator):
                short = {key: _SHORT_FIT[key] for key in _SHORT_FIT.keys() & kind().get_params()}
                for settings in _VARIANTS.get(name, [{}]):
                    _use(kind(**short, **settings), dtype)


def _use(model: Any, dtype: str) -> None:
    random, tags = np.random.default_rng(0), get_tags(model)
    tables = [random.normal(size=shape).astype(dtype) for shape in _SHAPES]
    tables.append(np.rint(4 * tables[-1]))
    if tags.input_tags.sparse:
        tables.append(sparse.csr_array(tables[-1] * (tables[-1] > 8)))
    for number, X in enumerate(tables):
        y: Any = random.normal(size=X.shape[0])
        if is_classifier(model):
            y = np.arange(len(y)) % (2 + number % 2 * tags.classifier_tags.multi_class)
        fitted = clone(model).fit(X, y)
        for query in _QUERIES:
            for rows in (X[:1], X) if hasattr(fitted, query) else ():
                getattr(fitted, query)(rows)
