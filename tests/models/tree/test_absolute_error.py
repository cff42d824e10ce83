from functools import partial

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

import gpuml
from tests.support import trees

Tree = partial(gpuml.DecisionTreeRegressor, criterion="absolute_error")
Forest = partial(gpuml.RandomForestRegressor, criterion="absolute_error", random_state=0)
X, Y = trees.awkward_table(300)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, 300)


@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 3},
        {"min_samples_leaf": 25},
        {"min_weight_fraction_leaf": 0.1},
        {"max_leaf_nodes": 6},
        {"min_impurity_decrease": 0.02},
        {"ccp_alpha": 0.03, "max_depth": 4},
    ],
)
def test_it_equals_scikit_learns(options):
    rows = np.nan_to_num(X)
    own = Tree(**options).fit(rows, Y, WEIGHTS)
    other = DecisionTreeRegressor(criterion="absolute_error", **options).fit(rows, Y, WEIGHTS)
    assert own.get_n_leaves() == other.get_n_leaves() > 3
    np.testing.assert_allclose(own.predict(rows + 0.01), other.predict(rows + 0.01))
    np.testing.assert_allclose(np.sort(own.tree_.impurity), np.sort(other.tree_.impurity), 1e-5)
    np.testing.assert_allclose(own.feature_importances_, other.feature_importances_, atol=1e-5)
    np.testing.assert_array_equal(own.to_sklearn().predict(rows), own.predict(rows))


def deviation(y):
    return np.abs(y - np.median(y)).sum()


def test_every_split_is_the_best_with_missing_values_on_either_side():
    rows, y = X[:80].round(1), Y[:80] + 3 * np.isnan(X[:80, 3]) + 1e6
    forest = Tree().fit(rows, y).forest_
    forest.check()
    assert np.isinf(forest.threshold).any()
    for node, _, own in trees.visit(forest, 0, rows):
        assert (forest.n_rows[node], forest.mean[node]) == (len(own), np.median(y[own]))
        lefts = [
            (column <= value) | (np.isnan(column) & with_missing)
            for column in rows[own].T
            for value in column
            for with_missing in (False, True)
        ]
        costs = [
            deviation(y[own][s]) + deviation(y[own][~s]) for s in lefts if 0 < s.sum() < len(s)
        ]
        whole = deviation(y[own])
        assert forest.gain[node] == pytest.approx(whole - min(costs, default=whole), abs=1e-7)
        assert (forest.feature[node] < 0) == (not costs)


def test_a_forest_ignores_outliers_and_draws_all_columns():
    rows = np.random.default_rng(0).random((400, 6))
    y = np.where(np.arange(400) % 20 == 0, 1e3, 0) + (rows[:, 0] > 0.5)
    forest = Forest(20, min_samples_leaf=20, oob_score=True).fit(rows, y)
    assert np.median(np.abs(forest.oob_prediction_ - (rows[:, 0] > 0.5))) < 0.01
    stumps = Forest(600, max_depth=1, max_features=1).fit(rows[:30], y[:30]).forest_
    assert np.bincount(stumps.feature[stumps.roots]) == pytest.approx([100] * 6, abs=35)
    rows[:, 1:] = 0  # A node goes on drawing until a column can split it.
    assert Forest(5, max_features=1, bootstrap=False).fit(rows, y).score(rows, y) == 1


def test_one_seed_gives_one_forest_on_any_device_and_budget(device):
    forest = partial(Forest, 2, max_depth=2, max_features=2, min_samples_leaf=2)
    with gpuml.use_memory_budget(100_000):
        wanted = forest(device="cpu").fit(X[:99], Y[:99], WEIGHTS[:99])
    trees.assert_same_forest(forest().fit(X[:99], Y[:99], WEIGHTS[:99]).forest_, wanted.forest_)


def test_cross_validation_measures_absolute_error():
    folds = np.arange(300) % 3
    tree = Tree(cv_folds=folds, max_depth=3).fit(X, 10 * Y)
    errors = [10 * np.abs(Y[folds == k] - np.median(Y[folds != k])) for k in range(3)]
    assert tree.cv_results_["error"][-1] == pytest.approx(np.mean(errors))
    path = tree.cost_complexity_pruning_path(X, Y)
    assert path.impurities[-1] == pytest.approx(deviation(Y) / 300)


def test_what_it_does_not_take_is_refused():
    for tree, y, what in (
        (Tree(categorical_features=[2]), Y, "categories"),
        (Tree(use_surrogates=True), Y, "surrogates"),
        (Tree(), np.column_stack([Y, Y]), "several targets"),
    ):
        with pytest.raises(ValueError, match=f"absolute_error' does not take {what}"):
            tree.fit(X, y)
    assert Tree().fit(X[:1], [5]).predict(X[:2]).tolist() == [5, 5]
