"""The forests' options, against scikit-learn where it has the same one."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import ensemble, tree
from sklearn.datasets import load_digits, make_friedman1
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuml import RandomForestClassifier, RandomForestRegressor
from tests.support import trees


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 3},
        {"min_samples_leaf": 25},
        {"min_samples_leaf": 0.05, "min_samples_split": 0.2},
        {"min_weight_fraction_leaf": 0.07},
        {"min_impurity_decrease": 0.012},
        {"max_leaf_nodes": 9},
        {"ccp_alpha": 0.015},
        {"max_leaf_nodes": 12, "ccp_alpha": 0.01},
    ],
    ids=str,
)
def test_one_tree_equals_scikit_learns(device, criterion, options):
    X, y, weights = trees.few_valued()
    ours, theirs, method = RandomForestRegressor, tree.DecisionTreeRegressor, "predict"
    if criterion != "squared_error":
        ours, theirs, method = RandomForestClassifier, tree.DecisionTreeClassifier, "predict_proba"
        y = trees.as_classes(y, 3)
    ours = ours(1, criterion=criterion, bootstrap=False, max_features=None, **options)
    theirs = theirs(criterion=criterion, **options).fit(X, y, weights)
    ours.fit(X, y, weights).forest_.check()
    assert len(ours.forest_.feature) == theirs.tree_.node_count > 5
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-5)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-5)


def test_pruning_keeps_subsets_with_their_nodes(device):
    X, signal = trees.awkward_table(300)
    y = trees.as_classes(signal, 3)
    options = {"bootstrap": False, "categorical_features": [1, 2], "max_leaf_nodes": 15}
    forest = RandomForestClassifier(3, random_state=0, **options).fit(X, y).forest_
    assert forest.tree_sizes.tolist() == [29] * 3
    assert len(forest.subsets) > 3
    X[:, 1] = np.where(np.isnan(X[:, 1]), np.nan, np.unique(X[:, 1], return_inverse=True)[1])
    expected = np.zeros((len(forest.feature), 3))
    np.add.at(expected, (trees.leaves_of(forest, X), y[:, None]), 1)
    assert np.array_equal(trees.class_weights(forest), expected)


def test_forests_are_as_good_as_scikit_learns():
    for (X, y), name in (
        (load_digits(return_X_y=True), "RandomForestClassifier"),
        (make_friedman1(2000, noise=1, random_state=0), "RandomForestRegressor"),
    ):
        ours, theirs = (
            kind(150, oob_score=True, random_state=0).fit(X, y)
            for kind in (globals()[name], getattr(ensemble, name))
        )
        assert ours.oob_score_ == pytest.approx(theirs.oob_score_, abs=0.008)
        assert ours.feature_importances_ == pytest.approx(theirs.feature_importances_, abs=0.012)


def test_candidates_are_drawn_evenly(device):
    X = np.repeat(np.arange(8.0)[:, None], 5, axis=1)
    model = RandomForestClassifier(500, max_features=2, bootstrap=False, random_state=0)
    forest = model.fit(X, X[:, 0] > 3).forest_
    assert np.bincount(forest.feature[forest.roots]) == pytest.approx([100] * 5, abs=30)


@pytest.mark.parametrize(("max_features", "share"), [(1, 1 / 16), ("sqrt", 1 / 4), (0.5, 1 / 2)])
def test_max_features_sets_how_often_the_best_column_is_seen(max_features, share):
    X = np.random.default_rng(0).normal(size=(100, 16))
    model = RandomForestClassifier(1000, max_depth=1, max_features=max_features, random_state=0)
    forest = model.fit(X, X[:, 3] > 0).forest_
    assert np.mean(forest.feature[forest.roots] == 3) == pytest.approx(share, abs=0.045)


def test_hard_voting_counts_trees(device):
    X, signal, _ = trees.few_valued()
    model = RandomForestClassifier(7, max_depth=3, random_state=0).fit(
        X, trees.as_classes(signal, 3)
    )
    leaves = trees.class_weights(model.forest_)[model.apply(X) + model.forest_.roots]
    soft = (leaves / leaves.sum(axis=2, keepdims=True)).mean(axis=1)
    np.testing.assert_allclose(model.predict_proba(X), soft)
    hard = np.eye(3)[leaves.argmax(axis=2)].mean(axis=1)
    np.testing.assert_allclose(model.set_params(voting="hard").predict_proba(X), hard)
    assert np.array_equal(model.predict(X), hard.argmax(axis=1))
    assert not np.array_equal(hard.argmax(axis=1), soft.argmax(axis=1))


def test_regression_accuracy_stops_exactly_the_close_nodes(device):
    X, y, _ = trees.few_valued(200)
    forest = RandomForestRegressor(1, bootstrap=False, regression_accuracy=0.35).fit(X, y).forest_
    spreads = [
        (y[rows].std(), forest.feature[node] < 0) for node, _, rows in trees.visit(forest, 0, X)
    ]
    assert all(is_leaf == (spread < 0.35) for spread, is_leaf in spreads)
    assert any(is_leaf and spread > 0.2 for spread, is_leaf in spreads)


def test_whole_weights_act_as_repeated_rows(device):
    X, y, _ = trees.few_valued(120)
    counts = np.random.default_rng(1).integers(0, 4, len(X))
    weighted, repeated = (RandomForestRegressor(2, bootstrap=False, random_state=0) for _ in "ab")
    weighted.fit(X, y, counts)
    repeated.fit(X.repeat(counts, axis=0), y.round(12).repeat(counts))
    np.testing.assert_allclose(weighted.predict(X[counts > 0]), repeated.predict(X[counts > 0]))
    assert np.array_equal(weighted.forest_.weight[[0]], repeated.forest_.weight[[0]])


@pytest.mark.parametrize("bootstrap", [False, True])
@pytest.mark.parametrize("unit", [1.0, 2.0**-1000, 2.0**900])
def test_equal_weights_of_any_size_change_nothing(device, bootstrap, unit):
    X, y, _ = trees.few_valued(60)
    fit = RandomForestRegressor(2, bootstrap=bootstrap, random_state=0).fit
    trees.assert_same_forest(fit(X, y).forest_, fit(X, y, np.full(60, unit)).forest_)


def test_a_tiny_weight_still_counts(device):
    model = RandomForestClassifier(1, bootstrap=False).fit(
        [[0], [1], [2]], [0, 0, 1], [1, 1, 1e-30]
    )
    assert model.predict([[2]]) == 1


@pytest.mark.parametrize("bootstrap", [False, True])
@pytest.mark.parametrize(
    ("class_weight", "share"),
    [(None, 0.1), ("balanced", 0.5), ("balanced_subsample", 0.5), ({"rare": 27}, 0.75)],
)
def test_class_weights_set_the_shares(device, class_weight, share, bootstrap):
    y = np.array(["common"] * 450 + ["rare"] * 50)
    model = RandomForestClassifier(
        20, class_weight=class_weight, bootstrap=bootstrap, random_state=0
    )
    assert model.fit(np.zeros((500, 1)), y).predict_proba([[0]])[0, 1] == pytest.approx(
        share, abs=0.02
    )


@pytest.mark.parametrize(("max_samples", "n_draws"), [(None, 200), (50, 50), (0.3, 60), (1.5, 300)])
def test_max_samples_sets_the_draws(device, max_samples, n_draws):
    X, y, _ = trees.few_valued(200)
    forest = RandomForestRegressor(3, max_depth=1, max_samples=max_samples).fit(X, y).forest_
    assert forest.weight[forest.roots].tolist() == [n_draws] * 3


def test_warm_start_equals_one_fit(device):
    X, y, _ = trees.few_valued(100)
    options = {"max_depth": 3, "random_state": 4}
    whole = RandomForestRegressor(30, oob_score=True, **options).fit(X, y)
    model = RandomForestRegressor(4, warm_start=True, **options).fit(X, y)
    model.predict(X)
    model.set_params(n_estimators=30, oob_score=True).fit(X, y)
    assert np.array_equal(model.predict(X), whole.predict(X))
    assert np.array_equal(model.oob_prediction_, whole.oob_prediction_)
    with pytest.raises(ValueError, match="same rows"):
        model.set_params(n_estimators=31).fit(X, y[::-1])
    assert model.n_estimators_ == 30


def test_units_and_offsets_do_not_matter(device):
    X, y, _ = trees.few_valued(100)
    X, y = X.astype(np.float64), y.round(2) * 100
    fit = RandomForestRegressor(3, max_depth=4, random_state=0).fit
    expected = fit(X, y.round()).predict(X)
    moved = fit(X * 2.0**-40 + 1, (y.round() + 1e12) * 2.0**-80).predict(X * 2.0**-40 + 1)
    np.testing.assert_allclose(moved * 2.0**80 - 1e12, expected, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"n_estimators": 0},
        {"n_estimators": None},
        {"n_estimators": 10**7},
        {"criterion": "poisson"},
        {"max_depth": 0},
        {"max_depth": 2.5},
        {"min_samples_split": 1},
        {"min_samples_leaf": 1.5},
        {"min_weight_fraction_leaf": 0.6},
        {"max_features": "all"},
        {"max_features": 0},
        {"max_leaf_nodes": 1},
        {"min_impurity_decrease": np.nan},
        {"bootstrap": "no"},
        {"oob_score": True, "bootstrap": False},
        {"max_samples": 5, "bootstrap": False},
        {"max_samples": 0.0},
        {"random_state": -1},
        {"class_weight": {5: 1}},
        {"class_weight": {0: -1}},
        {"class_weight": "even"},
        {"ccp_alpha": -1},
        {"monotonic_cst": [1]},
        {"voting": "firm"},
        {"categorical_features": ["colour"]},
        {"max_categories": 17},
        {"oob_tol": -0.1},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named_and_leaves_no_model(options):
    model = RandomForestClassifier(**options)
    with pytest.raises(ValueError, match=next(iter(options))):
        model.fit([[0], [1]], [0, 1])
    with pytest.raises(NotFittedError):
        model.predict([[0]])


def expected_failures(estimator):
    return {
        f"check_sample_weight_equivalence_on_{form}_data": "a bootstrap of repeated rows draws more"
        for form in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [RandomForestClassifier(10), RandomForestRegressor(10)],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("classes_", lambda classes: classes[:2]),
        ("tree_keys_", lambda keys: keys[1:]),
        ("category_places_", lambda _: {0: np.zeros(3)}),
        ("columns_with_nan_", lambda _: [99]),
    ],
)
def test_an_attribute_that_does_not_fit_is_refused_by_name(name, edit):
    rows = np.random.default_rng(0).normal(size=(40, 3))
    model = RandomForestClassifier(3).fit(rows, np.arange(40) % 5)
    setattr(model, name, edit(getattr(model, name)))
    with pytest.raises(ValueError, match=name):
        model.predict(rows)


def test_a_leaf_with_a_surrogate_is_refused():
    rows = np.arange(40.0)[:, None].repeat(2, axis=1)
    forest = RandomForestClassifier(1, use_surrogates=True).fit(rows, rows[:, 0] > 20).forest_
    moved = replace(forest.surrogates, counts=np.roll(forest.surrogates.counts, 1))
    with pytest.raises(ValueError, match="surrogate"):
        replace(forest, surrogates=moved).check()


def test_a_lone_row_is_checked_and_answered_as_one_of_many():
    X, y = load_digits(return_X_y=True)
    forest = RandomForestClassifier(5, max_depth=4, random_state=0, device="cpu").fit(X, y)
    X[1, 20:40], X[2, 20] = np.nan, 1e300
    for voting in ("soft", "hard"):
        forest.set_params(voting=voting)
        for query in (forest.predict, forest.predict_proba):
            assert np.array_equal([query(row[None])[0] for row in X[:4]], query(X[:4]))
    with pytest.raises(ValueError, match="infinity"):
        forest.predict(np.full((1, 64), np.inf))
    with pytest.raises(NotFittedError):
        RandomForestRegressor().predict(X[:1])
