"""What must not change a model: properties of every table estimator, on seeded random tables."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuml
from tests.support.catalogue import CLASSIFIERS, answers, each_estimator, make, problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
seeded = settings(max_examples=8, derandomize=True, deadline=None, database=None)
tables = st.tuples(st.integers(0, 2**32), st.integers(40, 200), st.integers(3, 19))

# Whatever draws rows at random is told not to, and solvers run to their optimum.
_WITHOUT_DRAWS = {
    "RandomForest": {"bootstrap": False},
    "MLP": {"solver": "rprop"},
    "SV": {"tol": 1e-9},
    "Nu": {"tol": 1e-9},
    "OneClass": {"tol": 1e-9},
    "Logistic": {"tol": 1e-9},
}
_LAYOUTS = {
    "column-major": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "big-endian": lambda X: X.astype(X.dtype.newbyteorder(">")),
    "read-only": lambda X: np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape),
    "unaligned": lambda X: np.frombuffer(b" " + X.tobytes(), X.dtype, offset=1).reshape(X.shape),
    "frame": lambda X: pd.DataFrame(X).add_prefix("x"),
}


def _deterministic(name, X):
    if name == "KMeans":
        return make(name, init=X[:3])
    if name == "GaussianMixture":
        precisions = np.tile(np.eye(X.shape[1]), (3, 1, 1))
        start = {"means_init": X[:3], "weights_init": [1 / 3] * 3, "precisions_init": precisions}
        return make(name, reg_covar=0.1, **start)
    return make(name, **next((s for key, s in _WITHOUT_DRAWS.items() if name.startswith(key)), {}))


@each_estimator
@seeded
@given(table=tables)
def test_row_order(name, table):
    X, y = problem(name, *table)
    order = np.random.default_rng(table[0]).permutation(len(X))
    model = _deterministic(name, X).fit(X, y)
    expected = answers(model, X)
    np.testing.assert_allclose(answers(model, X[order]), expected[order], atol=1e-9)
    if name != "SVMSGDClassifier":  # Its steps take rows by their numbers.
        np.testing.assert_allclose(answers(model.fit(X[order], y[order]), X), expected, atol=1e-5)


@pytest.mark.parametrize("name", CLASSIFIERS)
@seeded
@given(
    table=tables,
    labels=st.one_of(
        st.sets(kind, min_size=3, max_size=3)
        for kind in (st.integers(-(2**63), 2**63 - 1), st.text("aB é,'0", max_size=4))
    ),
)
def test_label_names(name, table, labels):
    X, y = problem(name, *table)
    names = np.array(sorted(labels))
    expected = names[make(name).fit(X, y).predict(X)]
    np.testing.assert_array_equal(make(name).fit(X, names[y]).predict(X), expected)


@each_estimator
@seeded
@given(table=tables, power=st.integers(-30, 30), shift=st.floats(-1e4, 1e4))
def test_units(name, table, power, shift):
    """One factor for all columns, and an offset. Penalties and distances follow the factor."""
    X, y = problem(name, *table)
    factor = 2.0**power
    moved = (X + shift) * factor
    penalties = {"LogisticRegression": {"C": factor**-2}, "Ridge": {"alpha": factor**2}}
    first, second = make(name), make(name, **penalties.get(name, {}))
    if "tol" in first.get_params() and "SV" in name and name != "SVMSGDClassifier":
        first.tol = second.tol = 1e-9
    is_distance = name in ("KMeans", "NearestNeighbors", "PCA")
    result = answers(second.fit(moved, y), moved) / (factor if is_distance else 1)
    np.testing.assert_allclose(result, answers(first.fit(X, y), X), atol=2e-3)


@each_estimator
@seeded
@given(table=tables, dtype=st.sampled_from([np.float32, np.float64]))
def test_array_layout(name, table, dtype):
    X, y = problem(name, *table)
    X = X.astype(dtype)
    expected = answers(make(name).fit(X, y), X)
    for layout, arrange in _LAYOUTS.items():
        rows = arrange(X)
        result = answers(make(name).fit(rows, y), rows)
        tolerance = 1e3 * np.finfo(dtype).eps
        np.testing.assert_allclose(result, expected, tolerance, tolerance, err_msg=layout)
        np.testing.assert_array_equal(rows, X)


@each_estimator
@seeded
@given(table=tables, dtype=st.sampled_from([np.float32, np.float64]))
def test_save_and_load(name, table, dtype, tmp_path_factory):
    X, y = problem(name, *table)
    X, path = _LAYOUTS["frame"](X.astype(dtype)), tmp_path_factory.getbasetemp() / "kept.gpuml"
    model = make(name).fit(X, y)
    gpuml.save(model, path)
    loaded = gpuml.load(path)
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(answers(loaded, X.iloc[:, ::-1]), answers(model, X))
