"""Every row reaches the same leaves in ONNX Runtime: at thresholds, by category and with gaps."""

import numpy as np
import pandas as pd
import pytest

import gpuml
from gpuml.files.onnx.writing import serialized
from gpuml.kernels.trees.forest import IS_SUBSET, LEAF
from tests.files.onnx.runtime import assert_same, run, session_of
from tests.support.catalogue import CLASSIFIERS, NAMES, make

TREES = [name for name in NAMES if hasattr(getattr(gpuml, name), "_tree_sum")]


def inputs_of(model, dtype=None):
    session = session_of(serialized(model, dtype))
    return {item.name: item.type[7:-1] for item in session.get_inputs()}


def table(seed, n_rows=900):
    """Later seeds bring unseen categories."""
    random = np.random.default_rng(seed)
    few, many = (random.integers(size + 3 * seed, size=n_rows) for size in (9, 400))
    number, ticks = random.normal(size=n_rows), random.integers(1000, size=n_rows)
    frame = pd.DataFrame(
        {
            "number": number,
            "few": [f"é{code}" for code in few],
            "like few": pd.Categorical((few + (random.random(n_rows) < 0.2)) * 0.1),
            "against number": random.normal(size=n_rows) / 3 - number,
            "many": [f"c{code}" for code in many],
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(ticks, "ms"),
        }
    )
    y = number + np.sin(few * 5) + np.sin(many * 7) + (ticks > 500)
    return frame.mask(random.random(frame.shape) < 0.15), y


def targets(name, y):
    return np.digitize(y, [0, 1]) if name in CLASSIFIERS else y


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", TREES)
def test_values_at_and_beside_thresholds(name, dtype):
    random = np.random.default_rng(0)
    steps, tiny = random.integers(-20, 20, size=(300, 3)), np.finfo(dtype).smallest_subnormal
    X = (steps * [np.spacing(dtype(1.7e9)), 0.1, tiny] + [1.7e9, 0, 0]).astype(dtype)
    model = make(name).fit(X, targets(name, np.sin(steps / 4).sum(axis=1)))
    forest = model.forest_
    splits = np.flatnonzero(forest.feature != LEAF)[:300].repeat(10)
    at, probes = forest.threshold[splits], []
    for values in (at, np.nextafter(at, dtype(np.inf)), np.nextafter(at, dtype(-np.inf)), -0.0):
        probes.append(X[random.integers(len(X), size=len(splits))])
        probes[-1][np.arange(len(splits)), forest.feature[splits]] = values
    assert_same(model, np.concatenate(probes))


@pytest.mark.parametrize("name", TREES)
def test_categories_dates_and_gaps(name):
    X, y = table(0)
    model = make(name).fit(X, targets(name, y))
    assert model.category_places_
    assert (model.forest_.flags & IS_SUBSET).any()
    assert_same(model, pd.concat([X, table(1)[0]]))
    assert inputs_of(model) == dict.fromkeys(X, "double") | {"few": "string", "many": "string"}


@pytest.mark.parametrize("name", ["DecisionTreeRegressor", "RandomForestClassifier"])
def test_surrogate_splits(name):
    X, y = table(0)
    model = make(name, use_surrogates=True).fit(X, targets(name, y))
    assert len(set(model.forest_.surrogates.flags)) == 3
    assert_same(model, pd.concat([X, table(1)[0]]))


@pytest.mark.parametrize(
    ("categories", "unseen", "inputs"),
    [
        (np.float32([0.1, 0.2, 7]), np.float32([0.15, 8, -1]), {"X": "float"}),
        ([0.1, 0.2, np.nextafter(0.2, 1)], [0.15, 8, np.nan], {"X": "double"}),
        ([2**24, 2**24 + 1, -3], [2**24 + 2, 0, -4], {"X": "double"}),
        ([2**60, 2**60 + 1, -3], [2**60 + 2, 0, -4], {"code": "int64", "x": "float"}),
        ([True, False], [True], {"X": "float"}),
        (["a", 1, "1.5"], ["b", 2], {"code": "string", "x": "float"}),
        ([" a", "e\u0301"], ["a", "é", " é", "a "], {"code": "string", "x": "float"}),
        (pd.to_datetime(["2024-01-01", "2024-01-02"]), ["2024-01-02"], None),
    ],
)
def test_kinds_of_category(categories, unseen, inputs):
    def frame(codes):
        return pd.DataFrame({"code": codes, "x": np.zeros(len(codes), np.float32)})

    X, y = frame(categories), np.arange(len(categories))
    weights = 1 + y % 2  # so that a missing value does not go with the first category
    model = gpuml.DecisionTreeRegressor(categorical_features=["code"]).fit(X, y, weights)
    assert assert_same(model, X)["variable"].ravel().tolist() == y.tolist()
    assert_same(model, frame(unseen))
    assert inputs is None or inputs_of(model) == inputs


def test_columns_without_values_and_trees_without_splits():
    X = pd.DataFrame({"none": pd.Categorical([None] * 4), "gap": np.nan, "text": list("abab")})
    for model in (gpuml.DecisionTreeClassifier(), gpuml.RandomForestClassifier(3, random_state=0)):
        for y in ([1, 1, 1, 1], [0, 0, 1, 1], [0, 1, 0, 1]):
            assert_same(model.fit(X, y), X)


@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 1), (0, 1e90), (0, 1e-90), (0, 0)])
def test_float64_targets_keep_their_digits(offset, scale):
    X = np.random.default_rng(0).normal(size=(100, 2))
    model = gpuml.RandomForestRegressor(10, random_state=0).fit(X, offset + scale * X[:, 0])
    assert_same(model, X, 1e-12)


def test_a_leafs_near_tie_is_kept():
    model = gpuml.DecisionTreeClassifier().fit(np.zeros((2, 1)), [0, 1], [1, 1 + 1e-8])
    assert assert_same(model, np.zeros((1, 1)))["label"].tolist() == [1]


def test_float32_inputs_for_a_float64_model():
    X = np.random.default_rng(0).normal(size=(200, 2))
    model = gpuml.DecisionTreeRegressor().fit(X, X.sum(axis=1))
    at = np.nan_to_num(model.forest_.threshold).astype(np.float32)
    rows = np.c_[at, at]
    found = run(serialized(model, "float32"), rows)["variable"][:, 0]
    np.testing.assert_allclose(found, model.predict(rows), 1e-6)
    assert inputs_of(model, np.float32) == {"X": "float"}


def test_float32_is_refused_where_it_loses_columns_or_answers():
    with pytest.raises(ValueError, match="too large for float32"):
        serialized(gpuml.DecisionTreeRegressor().fit(np.float32([[0], [1]]), [0, 1e50]))
    X, y = table(0, 50)
    with pytest.raises(ValueError, match="'time' holds dates, which float32 would round"):
        serialized(gpuml.DecisionTreeRegressor().fit(X, y), "float32")
    model = gpuml.DecisionTreeRegressor(categorical_features=[0])
    with pytest.raises(ValueError, match="categories that float32 cannot tell apart"):
        serialized(model.fit([[2**24], [2**24 + 1]], [0, 1]), "float32")
