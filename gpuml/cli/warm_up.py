"""Calls that reach the CPU kernels of a family of models, and so compile them."""

import warnings
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import get_tags

import gpuml
from gpuml.models import known_answers
from gpuml.models.known_answers.problems import FAMILIES
from gpuml.models.tree.tree_model import TreeModel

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
    "RandomForestClassifier": [{}, {"oob_importance": True, "max_depth": 4}],
    "RandomForestRegressor": [{}, {"oob_importance": True}],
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
    tables: list[Any] = [random.normal(size=shape).astype(dtype) for shape in _SHAPES]
    tables.append(np.rint(4 * tables[-1]))
    if tags.input_tags.sparse:
        tables.append(sparse.csr_array(tables[-1] * (tables[-1] > 8)))
    if isinstance(model, gpuml.PCA | gpuml.Ridge):  # Their Gram matrices skip zeros.
        tables.append(tables[-1].toarray())
    if isinstance(model, TreeModel):
        raw = pd.DataFrame(tables[0]).mask(tables[0] > 2)
        raw[0] = pd.Categorical(np.arange(len(raw)) % 5)
        tables.append(raw)
    class_counts = {2, 2 + tags.classifier_tags.multi_class} if is_classifier(model) else {0}
    for X, n_classes in product(tables, class_counts):
        n_rows = X.shape[0]
        y = np.arange(n_rows) % n_classes if n_classes else random.normal(size=n_rows)
        fitted = clone(model).fit(X, y)
        for query in _QUERIES:
            for rows in (X[:1], X) if hasattr(fitted, query) else ():
                getattr(fitted, query)(rows)
