from functools import cache

import numpy as np
import pytest

import gpuml
from gpuml.kernels.trees.shap import shap_values
from gpuml.kernels.trees.shap.tours import plan_tours
from gpuml.runtime.backend import resolve, to_host
from tests.support import shapley, trees


@cache
def small_forest(dtype=np.float32):
    X, signal = trees.awkward_table(200, dtype=dtype)
    model = gpuml.RandomForestRegressor(2, max_depth=5, max_features=3, random_state=0)
    return model.set_params(categorical_features=[1, 2], device="cpu").fit(X, signal).forest_


def sparse_table(forest, n_outputs):
    random, shape = np.random.default_rng(0), (len(forest.feature), n_outputs)
    is_kept = (random.random(shape) < [1, 0.3, 0][:n_outputs]) & (forest.feature < 0)[:, None]
    return random.normal(size=shape) * is_kept


def explained(backend, forest, table, X, cover=None):
    entries = *table.nonzero(), table[table != 0]
    cover = forest.weight if cover is None else cover
    tours = plan_tours(backend, forest, cover, entries, table.shape[1])
    return to_host(shap_values(backend, tours, backend.asarray(X))), tours.expected


@pytest.mark.parametrize(
    ("n_rows", "dtype"), [(0, "f4"), (1, "f8"), (31, "f4"), (33, "f4"), (150, "f8")]
)
def test_values_equal_the_sum_over_all_subsets(backend, n_rows, dtype):
    forest, X = small_forest(dtype), trees.awkward_table(n_rows, seed=1, dtype=dtype)[0]
    assert (forest.flags & 2).any()
    ordered = np.flatnonzero((forest.feature >= 0) & (forest.flags & 2 == 0))[0]
    X[:1, forest.feature[ordered]] = forest.threshold[ordered]
    table = sparse_table(forest, 3)
    values, base = explained(backend, forest, table, X)
    assert values.shape == (n_rows, 7, 3)
    outputs = table[trees.leaves_of(forest, X)].sum(axis=1)
    np.testing.assert_allclose(values.sum(axis=1) + base, outputs, atol=1e-13)
    for row in range(n_rows)[:: max(n_rows // 2 - 1, 1)]:
        wanted, wanted_base = shapley.by_subsets(forest, forest.weight, table, X[row])
        np.testing.assert_allclose(values[row], wanted, atol=1e-13)
        np.testing.assert_allclose(base, wanted_base, atol=1e-13)


def chain(depth):
    """Each split peels one row off, on a column of its own."""
    X = np.eye(depth + 1, depth, dtype=np.float32)
    y = np.append(np.random.default_rng(0).normal(size=depth), 0.5)
    return gpuml.DecisionTreeRegressor(device="cpu").fit(X, y).forest_


def test_depth_40_loses_no_precision(backend):
    forest = chain(40)
    X = np.float32([np.zeros(40), np.ones(40), np.arange(40) % 7 == 6])
    values, _ = explained(backend, forest, (forest.mean * (forest.feature < 0))[:, None], X)
    for row, own in zip(X, values, strict=True):
        wanted = shapley.in_fractions(forest, forest.weight, forest.mean, row)
        np.testing.assert_allclose(own[:, 0], wanted, rtol=0, atol=1e-13)


def test_a_lone_row_of_many_points_is_rounded_as_in_a_block():
    forest, X = chain(40), np.float32(np.random.default_rng(0).random((5, 40)) < 0.1)
    table = (forest.mean * (forest.feature < 0))[:, None]
    together, _ = explained(resolve("cpu"), forest, table, X)
    assert np.array_equal(explained(resolve("cpu"), forest, table, X[:3])[0], together[:3])


def test_products_may_underflow_in_a_very_deep_tree():
    forest = chain(300)
    X, table = np.float32([np.zeros(300), np.ones(300)]), forest.mean * (forest.feature < 0)
    values, base = explained(resolve("cpu"), forest, table[:, None], X)
    outputs = table[trees.leaves_of(forest, X)]
    np.testing.assert_allclose(values.sum(axis=1) + base, outputs, atol=1e-11)


def test_an_offset_in_the_leaves_costs_no_digits(backend):
    forest, X = small_forest(), trees.awkward_table(5, seed=1)[0]
    table = sparse_table(forest, 1).round(0) + 0.5 * (forest.feature < 0)[:, None]
    plain, _ = explained(backend, forest, table, X)
    shifted, _ = explained(backend, forest, table + 2.0**40 * (table != 0), X)
    np.testing.assert_allclose(shifted, plain, atol=1e-13)


def test_a_leaf_without_cover_and_a_tree_without_splits(backend):
    forest, X = small_forest(), trees.awkward_table(5, seed=1)[0]
    leaves, cover = trees.leaves_of(forest, X), forest.weight.astype(float)
    cover[leaves[0]] = 0
    table = sparse_table(forest, 1)
    values, base = explained(backend, forest, table, X, cover)
    np.testing.assert_allclose(values.sum(axis=1) + base, table[leaves].sum(axis=1), atol=1e-13)
    stump = gpuml.DecisionTreeRegressor(device="cpu").fit(X, np.full(5, 3.0)).forest_
    values, base = explained(backend, stump, stump.mean[:, None], X)
    assert not values.any()
    assert base.tolist() == [3]


def test_a_row_does_not_depend_on_the_others_or_on_threads(monkeypatch):
    forest, X = small_forest(), trees.awkward_table(300, seed=1)[0]
    table = sparse_table(forest, 2)
    whole, _ = explained(resolve("cpu", 1), forest, table, X)
    monkeypatch.setattr("gpuml.kernels.trees.shap.cpu._STEPS_IN_A_TASK", 1)
    assert np.array_equal(explained(resolve("cpu", 3), forest, table, X[7:])[0], whole[7:])
    assert np.array_equal(explained(resolve("cpu"), forest, table, X[:3])[0], whole[:3])
