import dataclasses
import pickle
import warnings
import zipfile
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import gpuml
from gpuml.models.preprocessing.prepared import PreparedModel
from gpuml.runtime.backend import gpu_holding, to_host
from tests.files.stored_samples import FOLDER, raw_table
from tests.support import shapley, trees
from tests.support.catalogue import problem

with warnings.catch_warnings(action="ignore"):
    import shap


@cache
def shop(n_rows=400):
    """A number with gaps, a few categories, too many for a byte, a date, and a target."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "size": random.normal(size=n_rows),
            "town": random.choice(["Bern", "Graz", "Oslo", "Rome"], n_rows),
            "street": [f"s{number % 300}" for number in range(n_rows)],
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(0, 99, n_rows), "D"),
        }
    )
    y = X["size"] + 2 * X["town"].isin(["Bern", "Oslo"]) + (X["day"].dt.month == 2)
    return X.mask(random.random(X.shape) < [0.1, 0.1, 0, 0.1]), y.to_numpy()


def numbers(n_classes=0):
    X, signal = trees.awkward_table(200)
    return np.nan_to_num(X) + 3, trees.as_classes(signal, n_classes) if n_classes else signal


def raw_output(model, X):
    if isinstance(model, PreparedModel) and hasattr(model, "classes_"):
        odds = np.log(model.predict_proba(X))
        return odds[:, 1] - odds[:, 0] if odds.shape[1] == 2 else odds
    names = "decision_function", "predict_proba", "predict"
    return next(getattr(model, name) for name in names if hasattr(model, name))(X)


def assert_adds_up(model, X, atol=1e-10, **options):
    found, wanted = gpuml.explain(model, X, **options), raw_output(model, X)
    total = found.values.sum(axis=1) + found.base_values
    if isinstance(model, PreparedModel) and total.ndim == 2:  # A softmax ignores a row's offset.
        total, wanted = total - total[:, :1], wanted - wanted[:, :1]
    np.testing.assert_allclose(total, wanted.astype(float), rtol=0, atol=atol, strict=True)
    return found


TREE_MODELS = {
    "tree": (0, lambda: gpuml.DecisionTreeRegressor(max_depth=5)),
    "two classes": (2, lambda: gpuml.RandomForestClassifier(3, max_depth=4, random_state=0)),
    "hard votes": (3, lambda: gpuml.RandomForestClassifier(3, max_depth=4, voting="hard")),
    "gradient": (0, lambda: gpuml.HistGradientBoostingRegressor(max_iter=3, max_leaf_nodes=9)),
    "gradient classes": (3, lambda: gpuml.HistGradientBoostingClassifier(max_iter=2, max_depth=3)),
    "boost": (2, lambda: gpuml.BoostClassifier(n_estimators=3, max_depth=3, calibrate=False)),
    "boost classes": (3, lambda: gpuml.BoostClassifier("logit", 2, max_depth=2, calibrate=False)),
}


@pytest.mark.parametrize("name", TREE_MODELS)
def test_trees_give_shapley_values_that_add_up(name):
    (X, y), (n_classes, make) = shop(), TREE_MODELS[name]
    model = make().fit(X, trees.as_classes(y, n_classes) if n_classes else y)
    X = X[:40].assign(town=["Riga", *X["town"][1:40]])
    found = assert_adds_up(model, X[X.columns[::-1]])
    parts = model._tree_sum()
    table = np.zeros((len(parts.cover), len(parts.base)))
    table[parts.nodes, parts.outputs] = parts.values
    for row, own in zip(model._encode(X[:3]), found.values, strict=False):
        wanted, _ = shapley.by_subsets(parts.forest, parts.cover, table, row)
        np.testing.assert_allclose(own.reshape(wanted.shape), wanted, atol=1e-12)
    assert found.feature_names == list(X.columns)
    pd.testing.assert_frame_equal(pd.DataFrame(found.data, columns=X.columns), X, check_dtype=False)


@pytest.mark.parametrize("n_classes", [0, 2, 5])
def test_forests_equal_shap_on_the_same_trees(n_classes):
    X, signal = trees.awkward_table(300)
    kind = gpuml.RandomForestClassifier if n_classes else gpuml.RandomForestRegressor
    y = trees.as_classes(signal, n_classes) if n_classes else signal
    model = kind(4, random_state=0).fit(X, y, np.linspace(0.5, 2, 300))
    found, wanted = gpuml.explain(model, X[:20]), shap.TreeExplainer(model.to_sklearn())(X[:20])
    for name in ("values", "base_values", "data"):
        own, other = getattr(found, name), getattr(wanted, name)
        np.testing.assert_allclose(own, other, atol=1e-10, strict=True)


def test_a_log_link_is_explained_before_the_exponential():
    X, y = numbers(5)
    model = gpuml.HistGradientBoostingRegressor(loss="poisson", max_iter=5).fit(X, y)
    found = gpuml.explain(model, X)
    logs = np.log(model.predict(X))
    np.testing.assert_allclose(found.values.sum(axis=1) + found.base_values, logs)
    assert found.base_values[0] == pytest.approx(logs.mean())


def test_a_change_of_voting_is_seen():
    X, y = numbers(3)
    model = gpuml.RandomForestClassifier(3, max_depth=2).fit(X, y)
    assert_adds_up(model, X)
    assert_adds_up(model.set_params(voting="hard"), X)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_linear_model_equals_shap(n_classes):
    X, y = numbers(n_classes)
    model = gpuml.LogisticRegression().fit(X, y)
    for given, rows in ((None, X), (X[:30], X[:30])):
        found = assert_adds_up(model, X[:9], 1e-4, background=given)
        masker = shap.maskers.Independent(rows, len(rows))
        wanted = shap.LinearExplainer((model.coef_, model.intercept_), masker)(X[:9])
        np.testing.assert_allclose(found.values, wanted.values, atol=1e-4)


@pytest.mark.parametrize(
    ("n_classes", "model"),
    [
        (2, gpuml.SVMSGDClassifier(random_state=0)),
        (2, gpuml.SVC(kernel="linear")),
        (3, gpuml.SVC(kernel="linear", decision_function_shape="ovo")),
        (0, gpuml.LinearRegression()),
        (0, gpuml.SVR(kernel="linear")),
        (0, gpuml.OneClassSVM(kernel="linear")),
    ],
)
def test_other_linear_models_add_up(n_classes, model):
    X, y = numbers(n_classes)
    found = assert_adds_up(model.fit(X[:60].astype(float), y[:60]), X, 1e-7)
    assert n_classes < 3 or found.output_names == ["0 vs 1", "0 vs 2", "1 vs 2"]
    assert np.array_equal(gpuml.explain(model, X[5:6]).values[0], found.values[5])
    assert np.array_equal(gpuml.explain(model, sparse.csr_array(X)).values, found.values)


@pytest.mark.filterwarnings("ignore:No convergence")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "model",
    [
        gpuml.LogisticRegression(),
        gpuml.LogisticRegression(fit_intercept=False),
        gpuml.LogisticRegression(solver="batch", max_iter=3),
        gpuml.Ridge(fit_intercept=False),
    ],
)
def test_a_linear_model_is_compared_with_the_mean_of_its_training_rows(model, form):
    X, y = numbers(2)
    X, weights = X + 5, 1 + np.arange(len(X)) % 3
    X[:10, 0] *= 1e3  # The solver centres such a column on its median.
    found = gpuml.explain(model.fit(form(X), y, weights), X)
    wanted = model.coef_ * (X - np.average(X, axis=0, weights=weights))
    np.testing.assert_allclose(found.values, wanted, 1e-4, 1e-4)


def test_each_target_of_a_linear_regression_is_an_output():
    X, y = numbers()
    found = assert_adds_up(gpuml.Ridge().fit(X, np.column_stack([y, X[:, 0]])), X)
    assert (found.values.shape, found.output_names) == ((200, 7, 2), None)
    np.testing.assert_allclose(found.values.mean(axis=0), 0, atol=1e-6)


def test_a_clipped_fill_value_adds_what_it_does_in_the_score():
    X, y = numbers(2)
    X[0, 0] = 99999999
    model = gpuml.LogisticRegression().fit(X, y)
    assert model.input_bounds_ is not None
    assert_adds_up(model, X, 1e-4)


@pytest.mark.parametrize(
    ("n_classes", "inner"),
    [
        (2, gpuml.LogisticRegression()),
        (3, gpuml.LogisticRegression()),
        (0, gpuml.Ridge()),
        (0, gpuml.DecisionTreeRegressor(max_depth=4)),
    ],
)
def test_a_prepared_model_is_explained_by_original_column(n_classes, inner):
    X, y = shop()
    X = X[["town", "size", "day"]]
    model = PreparedModel(inner).fit(X, trees.as_classes(y, n_classes) if n_classes else 9 + 5 * y)
    found = assert_adds_up(model, X, 1e-3)
    if not hasattr(inner, "max_depth"):  # A linear model's column changes only its own value.
        changes = assert_adds_up(model, X.assign(town="Bern"), 1e-3).values != found.values
        assert changes.reshape(len(X), 3, -1).any(axis=(0, 2)).tolist() == [True, False, False]
        means = assert_adds_up(model, X[:50], 1e-3, background=X[:50]).values.mean(axis=0)
        np.testing.assert_allclose(means, 0, atol=1e-6)


def test_results_lie_where_the_rows_do_and_follow_the_budget(backend):
    X, y = numbers(2)
    for model in (gpuml.RandomForestClassifier(2, max_depth=3), gpuml.LogisticRegression()):
        wanted = gpuml.explain(model.set_params(device="cpu").fit(X, y), X)
        with gpuml.use_memory_budget(100_000):
            found = gpuml.explain(model.set_params(device=None), backend.asarray(X))
        for name in ("values", "base_values", "data"):
            assert gpu_holding(getattr(found, name)) == backend.gpu_index
            own, other = to_host(getattr(found, name)), getattr(wanted, name)
            np.testing.assert_allclose(own, other, atol=1e-12)
        assert isinstance(found.to_shap().values, np.ndarray)


def released(name):
    with zipfile.ZipFile(FOLDER / "1-samples.zip") as members:
        return pickle.loads(members.read(f"{name}.pickle"))


@pytest.mark.parametrize(
    "name",
    [
        *("DecisionTreeClassifier", "RandomForestRegressor", "BoostClassifier"),
        *("LogisticRegression", "table-boost", "table-forest", "table-logistic"),
    ],
)
def test_models_of_the_first_release(name):
    X = raw_table()[0] if name.startswith("table") else problem(name, seed=1, n_rows=20)[0]
    assert_adds_up(released(name), X, 1e-4)


def test_a_file_without_the_training_mean_asks_for_a_background():
    model, X = released("SVMSGDClassifier"), problem("SVMSGDClassifier", seed=1, n_rows=20)[0]
    assert_adds_up(model, X, 1e-4, background=X)
    with pytest.warns(UserWarning, match="compared with zero"):
        assert_adds_up(model, X, 1e-4)


def test_what_cannot_be_explained_is_refused(tmp_path):
    X, y = numbers(2)
    tree = gpuml.DecisionTreeClassifier(max_depth=2).fit(X, y)
    gpuml.save(tree, tmp_path / "tree.xml")
    for model, message in (
        (gpuml.load(tmp_path / "tree.xml"), "lacks the node weights"),
        (gpuml.DecisionTreeClassifier(use_surrogates=True).fit(X, y), "surrogate"),
        (gpuml.SVC().fit(X, y), "SVC with a non-linear kernel"),
        (PreparedModel(gpuml.NormalBayesClassifier()).fit(X, y), "NormalBayesClassifier has no"),
    ):
        with pytest.raises(ValueError, match=message):
            gpuml.explain(model, X)
    with pytest.raises(NotFittedError):
        gpuml.explain(gpuml.RandomForestRegressor(), X)
    with pytest.raises(TypeError, match="last step"):
        gpuml.explain(make_pipeline(tree), X)
    with pytest.raises(TypeError, match="its best_estimator_"):
        gpuml.explain(GridSearchCV(tree, {}, cv=2).fit(X, y), X)
    with pytest.raises(ValueError, match="background is for linear"):
        gpuml.explain(tree, X, background=X)
    with pytest.raises(ValueError, match="has 3 features"):
        gpuml.explain(tree, X[:, :3])
    assert gpuml.explain(tree, X[:0]).values.shape == (0, 7, 2)


def drawn(found, **options):
    axes = found.plot(ax=Figure().add_subplot(), **options)
    axes.figure.draw_without_rendering()
    return axes, [label.get_text() for label in axes.get_yticklabels()]


def test_the_summary_shows_the_largest_columns_and_keeps_names_as_text():
    X, y = shop()
    X, labels = X.rename(columns={"town": r"$\nonsense$"}), np.array(["_a", r"$\b$", "c"])
    found = gpuml.explain(gpuml.DecisionTreeClassifier().fit(X, labels[trees.as_classes(y, 3)]), X)
    sizes = pd.DataFrame(np.abs(found.values).mean(axis=0), X.columns, found.output_names)
    axes, names = drawn(found, max_display=3)
    assert names == sizes.sum(axis=1).nlargest(3).index.tolist()
    assert [text.get_text() for text in axes.get_legend().get_texts()] == found.output_names
    assert [bar.get_width() for bar in axes.containers[2]] == pytest.approx(
        sizes["c"][names].values
    )
    axes, names = drawn(found, output=r"$\b$")
    dots = axes.collections[0].get_offsets()
    top = found.values[:, found.feature_names.index(names[0]), 0]
    assert sorted(dots[np.abs(dots[:, 1]) < 0.5, 0]) == sorted(top)
    with pytest.raises(ValueError, match="output must be one of"):
        found.plot(output="d")
    drawn(dataclasses.replace(found, values=0 * found.values), output="c")


@pytest.mark.filterwarnings("ignore")
def test_shaps_own_plots_take_the_result():
    from matplotlib import pyplot

    X, y = shop()
    model = gpuml.DecisionTreeClassifier(max_depth=3).fit(X, np.where(y > 1, "yes", "no"))
    found = gpuml.explain(model, X[:50]).to_shap()
    assert found.output_names == ["no", "yes"]
    for plot, part in (
        (shap.plots.beeswarm, found[:, :, 1]),
        (shap.plots.waterfall, found[0, :, 1]),
    ):
        plot(part, show=False)
        assert any("town" in text.get_text() for text in pyplot.gcf().axes[0].get_yticklabels())
        pyplot.close("all")
