import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import tree
from sklearn.utils import Bunch
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuml
from gpuml import DecisionTreeClassifier, DecisionTreeRegressor
from tests.support import trees

X, SIGNAL, WEIGHTS = trees.few_valued()
LABELS = trees.as_classes(SIGNAL, 3)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_tree_and_pruning_path_equal_scikit_learns(device, criterion):
    name = "DecisionTreeRegressor" if criterion == "squared_error" else "DecisionTreeClassifier"
    y = SIGNAL if criterion == "squared_error" else LABELS
    ours, theirs = (
        getattr(m, name)(criterion=criterion, min_samples_leaf=8) for m in (gpuml, tree)
    )
    path, expected = (m.cost_complexity_pruning_path(X, y, WEIGHTS) for m in (ours, theirs))
    assert not hasattr(ours, "forest_")
    is_real = np.append(np.diff(expected.ccp_alphas) > 1e-12, True)  # It splits on rounding too.
    expected = Bunch(**{name: values[is_real] for name, values in expected.items()})
    np.testing.assert_allclose(path.ccp_alphas, expected.ccp_alphas, atol=1e-6)
    np.testing.assert_allclose(path.impurities, expected.impurities, atol=1e-6)
    for step in (0, 5, -3, -1):
        ours.set_params(ccp_alpha=path.ccp_alphas[step]).fit(X, y, WEIGHTS)
        theirs.set_params(ccp_alpha=expected.ccp_alphas[step] + 1e-12).fit(X, y, WEIGHTS)
        assert ours.get_n_leaves() == theirs.get_n_leaves() == path.n_leaves[step]
        assert ours.get_depth() == theirs.get_depth()
        np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6)
        assert len({*zip(ours.apply(X), theirs.apply(X), strict=True)}) == ours.get_n_leaves()


def test_cross_validation_equals_fitting_each_fold(device):
    folds, options = np.arange(len(X)) % 3, {"min_samples_leaf": 25}
    results = DecisionTreeRegressor(cv_folds=folds, **options).fit(X, SIGNAL).cv_results_
    alphas = results["ccp_alpha"]
    for alpha, error in zip(
        [*np.sqrt(alphas[:-1] * alphas[1:]), 1e9], results["error"], strict=True
    ):
        answers = np.zeros(len(X))
        for fold in range(3):
            model = tree.DecisionTreeRegressor(ccp_alpha=alpha, **options)
            answers[folds == fold] = model.fit(X[folds != fold], SIGNAL[folds != fold]).predict(
                X[folds == fold]
            )
        assert error == pytest.approx(np.mean((answers - SIGNAL) ** 2))


@pytest.mark.parametrize("cost", ["impurity", "error"])
def test_cross_validation_prunes_noise_away(device, cost):
    noisy = (X[:, 2] > 30) ^ (np.arange(len(X)) % 10 == 0)
    model = DecisionTreeClassifier(cv_folds=5, pruning_cost=cost, random_state=0).fit(X, noisy)
    assert model.forest_.feature.tolist() == [2, -1, -1]
    again = DecisionTreeClassifier(ccp_alpha=model.ccp_alpha_, pruning_cost=cost).fit(X, noisy)
    trees.assert_same_forest(again.forest_, model.forest_)


@pytest.mark.parametrize("priors", [[0.2, 0.8], {"b": 4, "a": 1}, pd.Series({"b": 4, "a": 1})])
def test_priors_replace_the_classes_shares(device, priors):
    model = DecisionTreeClassifier(priors=priors).fit(np.zeros((10, 1)), ["a"] * 9 + ["b"])
    np.testing.assert_allclose(model.predict_proba([[0]]), [[0.2, 0.8]], atol=1e-7)


def masked_copy():
    random = np.random.default_rng(0)
    strong = random.normal(size=600)
    copy = np.where(random.random(600) < 0.05, random.normal(size=600), -strong)
    sign = np.where((strong > 0) ^ (random.random(600) < 0.15), "up", "down")
    table = pd.DataFrame(
        {"noise": random.normal(size=600), "strong": strong, "copy": copy, "sign": sign}
    )
    return table, strong > 0


@pytest.mark.parametrize(
    "make",
    [
        DecisionTreeClassifier,
        lambda **o: gpuml.RandomForestClassifier(5, max_features=None, random_state=0, **o),
        lambda **o: gpuml.BoostClassifier(n_estimators=3, **o),
    ],
)
def test_surrogates_stand_in_for_a_missing_column(device, make, tmp_path):
    table, y = masked_copy()
    plain, model = make().fit(table, y), make(use_surrogates=True).fit(table, y)
    gpuml.save(model, tmp_path / "model")
    model = gpuml.load(tmp_path / "model")
    assert plain.feature_importances_[2] == 0
    assert model.feature_importances_[2] > 0.3 > 0.05 > model.feature_importances_[0]
    table["strong"] = np.nan
    assert plain.score(table, y) < 0.6
    assert model.score(table, y) > 0.95
    assert model.score(table.assign(copy=np.nan), y) == pytest.approx(0.85, abs=0.04)
    assert len(set(model.predict(table.assign(copy=np.nan, sign="unseen", noise=np.nan)))) == 1


def test_text_names_columns_categories_dates_and_labels(device):
    table = pd.DataFrame(
        {
            "town": ["Bern", "Graz", "Oslo", "Oslo", "Oslo", "Oslo"],
            "day": pd.to_datetime(["2020-01-03"] * 2 + ["2020-01-01", "2020-01-03"] * 2),
            "size": [1, np.nan, 1, 1, 1, 1],
        }
    )
    model = DecisionTreeClassifier().fit(table, ["near", "near", "early", "late", "early", "late"])
    assert model.export_text().split("\n") == [
        "all rows: early (33% of 6 rows)",
        "|-- town in {Bern, Graz}: near (100% of 2 rows)",
        "`-- town not in {Bern, Graz} or missing: early (50% of 4 rows)",
        "    |-- day <= 2020-01-02: early (100% of 2 rows)",
        "    `-- day > 2020-01-02 or missing: late (100% of 2 rows)",
    ]
    assert model.export_text(0, class_names="ELN") == "all rows: E (33% of 6 rows) ..."
    gaps = DecisionTreeRegressor().fit(table[["size"]], [0, 3, 0, 0, 0, 0]).export_text()
    assert gaps.split("\n")[1:] == [
        "|-- size is not missing: 0 (5 rows)",
        "`-- size is missing: 3 (1 row)",
    ]


def test_text_keeps_the_digits_that_tell_rows_apart():
    model = DecisionTreeRegressor().fit(1.7e12 + np.arange(2.0)[:, None], [1.7e9, 1.7e9 + 100])
    assert "<= 1700000000000.5: 1700000000 (1 row)" in model.export_text()
    assert "<= 0.15:" in DecisionTreeRegressor().fit([[0.1], [0.2]], [0, 1]).export_text()


@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_cross_validation_does_not_depend_on_the_unit(unit):
    fit = DecisionTreeRegressor(cv_folds=5, min_samples_leaf=9, random_state=0).fit
    assert fit(X, SIGNAL * unit).get_n_leaves() == fit(X, SIGNAL).get_n_leaves() > 2


def test_text_lists_surrogates():
    table, y = masked_copy()
    text = (
        DecisionTreeClassifier(use_surrogates=True).fit(table, y).export_text(show_surrogates=True)
    )
    assert text.index("surrogate: copy > ") < text.index("surrogate: sign in {down}")


def test_the_plot_shows_each_node_as_plain_text():
    model = DecisionTreeClassifier().fit(X, LABELS)
    axes = model.plot(2, feature_names=["$\\oops$", *"bcd"], ax=Figure().add_subplot())
    axes.figure.draw_without_rendering()
    assert len(axes.texts) == 7
    assert axes.texts[1].get_text().startswith("$\\oops$ <= ")


def test_a_forest_hands_out_its_trees(device):
    rows, signal = trees.awkward_table(200)
    options = {"categorical_features": [1], "use_surrogates": True, "max_depth": 4}
    forest = gpuml.RandomForestClassifier(5, **options).fit(rows, trees.as_classes(signal, 5))
    each = [single.predict_proba(rows) for single in forest.estimators_]
    np.testing.assert_allclose(np.mean(each, axis=0), forest.predict_proba(rows))
    assert np.array_equal(forest.estimators_[3].apply(rows), forest.apply(rows)[:, 3])


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_a_lone_tree_is_the_same_on_any_number_of_threads(kind):
    rows, signal = trees.awkward_table(60_000)
    one, many = (kind(max_depth=12, n_jobs=n).fit(rows, (signal > 1) * 1) for n in (1, 7))
    trees.assert_same_forest(one.forest_, many.forest_)


@pytest.mark.parametrize(
    "options",
    [
        {"splitter": "random"},
        {"cv_folds": 1},
        {"cv_folds": [0, 1]},
        {"cv_folds": [0, 0, 0]},
        {"pruning_cost": "time"},
        {"priors": [1]},
        {"priors": [1, -1]},
        {"priors": {0: 1, 7: 1}},
        {"max_surrogates": 0},
        {"use_surrogates": 5},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DecisionTreeClassifier(**options).fit([[0], [1], [2]], [0, 1, 1])


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([DecisionTreeClassifier(), DecisionTreeRegressor(use_surrogates=True)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
