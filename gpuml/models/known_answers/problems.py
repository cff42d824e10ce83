"""A problem for each family of models, whose answers do not hinge on rounding.

Each runs through the public interface on the default device, at a size that grows with
`n_rows`. Iterative fits either converge to a unique optimum or take a fixed number of steps.
"""

from collections.abc import Callable
from functools import partial
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

import gpuml
from gpuml.runtime.backend import HostArray

FEW_ROWS = 70  # more than two warps, and a multiple of no tile
_MANY_ROWS = 4100  # enough for the kernels that are compiled for one network
_N_COLUMNS = 6
_WIDE = 32  # columns, from which RBF takes products
_LONG_HISTORY = 690  # columns, for which L-BFGS spreads over many blocks
_CACHED_ROWS = 513  # of a regression, whose variables then exceed one working set
_LARGE_NODE = 14_000  # rows, for which the search for a split takes its widest kernels


class Family(NamedTuple):
    members: tuple[str, ...]
    """The public names whose kernels it vouches for."""
    solve: Callable[[int, Any], list[HostArray]]
    """The answers for a number of rows and a float dtype."""
    tolerance: float = 5e-3
    """As a share of an answer's largest magnitude."""
    dtypes: tuple[Any, ...] = np.float32, np.float64


def _table(
    n_rows: int, dtype: Any, separation: float = 2, n_columns: int = _N_COLUMNS
) -> tuple[HostArray, HostArray, HostArray]:
    """Three clusters, their labels and a numeric target. RandomState's stream never changes."""
    random, labels = np.random.RandomState(0), np.arange(n_rows) % 3
    X = random.normal(size=(n_rows, n_columns)) + separation * np.eye(3, n_columns)[labels]
    X = X.astype(np.float32).astype(dtype)
    return X, labels, X[:, 0] - X[:, 1] / 2 + random.normal(0, 0.3, n_rows)


def _with_nan(X: HostArray) -> HostArray:
    return np.where(np.arange(X.size).reshape(X.shape) % 17 == 0, np.nan, X)


def _trees(n_rows: int, dtype: Any) -> list[HostArray]:
    X, labels, target = _table(max(n_rows, _LARGE_NODE), dtype)
    X, n_trees = _with_nan(X), 2 + min(n_rows // 1000, 98)
    settings: Any = {"max_depth": n_rows.bit_length() - 4, "random_state": 0}
    classifier = gpuml.RandomForestClassifier(n_trees, **settings).fit(X, labels)
    return [
        classifier.predict_proba(X),
        classifier.apply(X),
        gpuml.RandomForestRegressor(n_trees, **settings).fit(X, target).predict(X),
    ]


def _boosting(n_rows: int, dtype: Any) -> list[HostArray]:
    X, labels, _ = _table(max(n_rows, _LARGE_NODE), dtype)
    model = gpuml.BoostClassifier(
        "gentle", 3 + min(n_rows // 1000, 47), 2, calibrate=False, random_state=0
    )
    return [model.fit(X, labels == 0).decision_function(X)]


def _gradient_boosting(n_rows: int, dtype: Any) -> list[HostArray]:
    X, labels, target = _table(max(n_rows, _LARGE_NODE), dtype)
    X = _with_nan(X)
    settings: Any = {"max_iter": 2, "max_leaf_nodes": 6, "random_state": 0}
    classifier = gpuml.HistGradientBoostingClassifier(early_stopping=True, **settings)
    regressor = gpuml.HistGradientBoostingRegressor("absolute_error", subsample=0.5, **settings)
    return [classifier.fit(X, labels).decision_function(X), regressor.fit(X, target).predict(X)]


def _shap(n_rows: int, dtype: Any) -> list[HostArray]:
    X, labels, _ = _table(n_rows, dtype)
    X = _with_nan(X)
    model = gpuml.RandomForestClassifier(2, max_depth=8, random_state=0).fit(X, labels)
    return [gpuml.explain(model, X).values.reshape(n_rows, -1)]


def _depth(n_rows: int, dtype: Any) -> list[HostArray]:
    shape = 1 + n_rows // FEW_ROWS, 12, 12
    _, down, across = np.indices(shape)
    parts = 1 + down // 6 + 2 * (across // 6)
    depth = (2000 + 150 * parts + np.random.RandomState(0).randint(100, size=shape)).astype(dtype)
    model = gpuml.DepthForest(2, 3, 20, 4, FEW_ROWS, max_offset=12_000, random_state=0)
    return [model.fit(depth, parts).predict_proba(depth).reshape(-1, len(model.classes_))]


def _neighbors(n_rows: int, dtype: Any) -> list[HostArray]:
    X = _table(n_rows + 200, dtype)[0]  # Only rows past the first panel are filtered.
    queries = X[: FEW_ROWS + n_rows // 10] + 0.25
    distances, indices = gpuml.NearestNeighbors(n_neighbors=3).fit(X).kneighbors(queries)
    return [distances, np.linalg.norm(X[indices] - queries[:, None], axis=2)]


def _kmeans(n_rows: int, dtype: Any) -> list[HostArray]:
    X = _table(n_rows, dtype, separation=40)[0]
    return [np.sort(gpuml.KMeans(3, random_state=0).fit(X).transform(X))]


def _gaussian(n_rows: int, dtype: Any) -> list[HostArray]:
    X, labels, _ = _table(n_rows, dtype, separation=40)
    kinds = "full", "diag"
    mixtures = [gpuml.GaussianMixture(3, covariance_type=kind, random_state=0) for kind in kinds]
    mixed = _table(n_rows, dtype)[0]
    return [
        *(mixture.fit(X).score_samples(X) for mixture in mixtures),
        gpuml.NormalBayesClassifier().fit(mixed, labels).predict_proba(mixed),
    ]


def _svm(n_rows: int, dtype: Any) -> list[HostArray]:
    X, labels, _ = _table(200 + n_rows // 10, dtype)  # The work grows with the square.
    wide, _, target = _table(_CACHED_ROWS + n_rows // 10, dtype, n_columns=_WIDE)
    settings: Any = {"C": 0.3, "max_iter": 3 * len(wide)}  # A faulty card would never converge.
    classifier = gpuml.SVC(gamma=0.1, decision_function_shape="ovo", **settings)
    return [
        classifier.fit(X, labels).decision_function(X),
        np.eye(3)[classifier.predict(4 * np.eye(3, _N_COLUMNS, dtype=dtype))],
        gpuml.NuSVR(nu=0.1, gamma=0.02, **settings).fit(wide, target).predict(wide),
    ]


def _svm_sgd(n_rows: int, dtype: Any) -> list[HostArray]:
    X, labels, _ = _table(n_rows, dtype)
    model = gpuml.SVMSGDClassifier(max_iter=n_rows, tol=0, random_state=0)
    return [model.fit(X, labels == 0).decision_function(X)]


def _logistic(n_rows: int, dtype: Any) -> list[HostArray]:
    X, labels, _ = _table(n_rows + _MANY_ROWS, dtype)
    new = partial(gpuml.LogisticRegression, max_iter=12)  # A faulty card would never converge.
    models = (new(C=0.05).fit(X[:n], labels[:n]) for n in (n_rows, None))
    wide = _table(12, dtype, n_columns=_LONG_HISTORY)[0]
    return [
        *(model.predict_proba(X[:n_rows]) for model in models),
        new(C=0.003, max_iter=4).fit(wide, labels[:12]).predict_proba(wide),
    ]


def _mlp(n_rows: int, dtype: Any) -> list[HostArray]:
    X, labels, _ = _table(n_rows + _MANY_ROWS, dtype)
    answers = []
    for widths, batch, count in (
        ((8,), 1, FEW_ROWS),  # steps in one block
        ((20,), 9 + n_rows // 250, n_rows + 270),  # steps replayed as a CUDA graph
        ((130, 130), 12, 24),  # tiled layers
        ((8,), len(X), len(X)),  # one fused step
        ((4,) * 7, len(X), len(X)),  # too deep to fuse
    ):
        settings: Any = {"batch_size": batch, "learning_rate_init": 0.01, "random_state": 0}
        model = gpuml.MLPClassifier(widths, "tanh", solver="sgd", **settings)
        model.partial_fit(X[:count], labels[:count], classes=[0, 1, 2])
        answers.append(model.predict_proba(X[:count]))
    model = gpuml.MLPClassifier((4,), "tanh", solver="rprop", max_iter=3, random_state=0)
    return [*answers, model.fit(X[:FEW_ROWS], labels[:FEW_ROWS]).predict_proba(X[:FEW_ROWS])]


def _sparse(n_rows: int, dtype: Any) -> list[HostArray]:
    from scipy.sparse import csr_array

    dense, labels, _ = _table(n_rows, dtype)
    X = csr_array(dense * (np.abs(dense) > 0.5))
    descent = gpuml.SVMSGDClassifier(max_iter=n_rows, tol=0, random_state=0)
    return [
        gpuml.NearestNeighbors(n_neighbors=3).fit(X).kneighbors(X[:FEW_ROWS] * 2)[0],
        gpuml.LogisticRegression(C=0.05).fit(X, labels).predict_proba(X),
        descent.fit(X, labels == 0).decision_function(X),
    ]


def _pca(n_rows: int, dtype: Any) -> list[HostArray]:
    X = _table(n_rows, dtype, separation=12)[0]
    complete = gpuml.VariationalPCA(2, random_state=0).fit(X)
    incomplete = gpuml.VariationalPCA(2, max_iter=3, random_state=0).fit(_with_nan(X))
    return [
        complete.inverse_transform(complete.transform(X)),
        incomplete.impute(_with_nan(X)),
        np.abs(gpuml.PCA(2).fit_transform(X)),
    ]


def _linear(n_rows: int, dtype: Any) -> list[HostArray]:
    X, _, target = _table(n_rows, dtype)
    collinear, targets = X[:, [0, 1, 2, 2]], np.column_stack([target, X[:, 3]])
    return [
        gpuml.Ridge().fit(X, target).predict(X),
        gpuml.LinearRegression().fit(collinear, targets).predict(collinear),
    ]


def _images(n_rows: int, _: Any) -> list[HostArray]:
    side = 2 * isqrt(n_rows)
    down, across = np.indices((side, side)) / side
    noise = np.random.RandomState(0).randint(24, size=(side, side))
    image = (100 + 90 * np.sin(5 * down + 1) * np.cos(7 * across) + noise).astype(np.uint8)
    lost = (np.arange(image.size).reshape(image.shape) % 41 == 0) | (down == 0.5)
    compressed = gpuml.compress_image(image, 1), gpuml.compress_image(image / 255, psnr=60)
    return [*(item.reconstruct() for item in compressed), gpuml.inpaint_image(image, lost, 8)]


FAMILIES = {
    "trees": Family(
        (
            *("DecisionTreeClassifier", "DecisionTreeRegressor"),
            *("RandomForestClassifier", "RandomForestRegressor"),
        ),
        _trees,
        1e-5,
    ),
    "boosting": Family(("BoostClassifier",), _boosting),
    "gradient-boosting": Family(
        ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor"), _gradient_boosting
    ),
    "shap": Family(("explain",), _shap, 1e-5),
    "depth": Family(("DepthForest",), _depth, 1e-5),
    "neighbors": Family(
        ("NearestNeighbors", "KNeighborsClassifier", "KNeighborsRegressor"), _neighbors, 1e-4
    ),
    "kmeans": Family(("KMeans",), _kmeans, 1e-3),
    "gaussian": Family(("GaussianMixture", "NormalBayesClassifier"), _gaussian, 1e-3),
    "svm": Family(("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"), _svm),
    "svm-sgd": Family(("SVMSGDClassifier",), _svm_sgd),
    "linear": Family(("LinearRegression", "Ridge"), _linear, 1e-4),
    "logistic": Family(("LogisticRegression",), _logistic),
    "mlp": Family(("MLPClassifier", "MLPRegressor"), _mlp),
    "sparse": Family((), _sparse),  # Any model takes it too, before its first sparse input.
    "pca": Family(("PCA", "VariationalPCA"), _pca),
    "images": Family(
        ("compress_image", "inpaint_image", "CompressedImage"), _images, 0.02, (np.float32,)
    ),
}
