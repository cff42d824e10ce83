import pickle

import numpy as np
import pandas as pd
import pytest
import treelite
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn import tree as sk
from sklearn.base import clone

import gpuml
from tests.support import trees

KINDS = {
    "tree classifier": (3, lambda: gpuml.DecisionTreeClassifier(max_depth=6)),
    "tree regressor": (0, lambda: gpuml.DecisionTreeRegressor(criterion="friedman_mse")),
    "forest classifier": (3, lambda: gpuml.RandomForestClassifier(4, random_state=0)),
    "hard votes": (2, lambda: gpuml.RandomForestClassifier(4, max_depth=3, voting="hard")),
    "forest regressor": (0, lambda: gpuml.RandomForestRegressor(4, min_samples_leaf=4)),
}


def fitted(name, dtype=np.float32):
    n_classes, make = KINDS[name]
    X, y = trees.awkward_table(300, dtype=dtype)
    y = np.array(list("abc"))[trees.as_classes(y, n_classes)] if n_classes else y
    return make().fit(X, y), trees.awkward_table(200, seed=1, dtype=dtype)[0]


def answers(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", KINDS)
def test_the_converted_model_answers_the_same(name, dtype):
    model, X = fitted(name, dtype)
    X[:, 3] = (X[:, 3] + 0.05 * (np.arange(len(X)) % 2)).round(2)  # on thresholds
    X[::9, 0] = np.nan
    twin = pickle.loads(pickle.dumps(model.to_sklearn()))
    np.testing.assert_array_equal(twin.apply(X), model.apply(X))
    np.testing.assert_allclose(answers(twin, X), answers(model, X), atol=1e-12)
    own, other = model.decision_path(X), twin.decision_path(X)
    if isinstance(own, tuple):
        np.testing.assert_array_equal(own[1], other[1])
        own, other = own[0], other[0]
    np.testing.assert_array_equal(own.indices, other.indices)
    np.testing.assert_array_equal(own.toarray(), other.toarray(), strict=True)
    if hasattr(model, "classes_"):
        np.testing.assert_array_equal(twin.predict(X), model.predict(X))
    np.testing.assert_allclose(twin.feature_importances_, model.feature_importances_)
    clone(twin).fit(X[:20], model.predict(X[:20]))


def breadth_first(tree):
    order = [0]
    for node in order:
        if tree.children_left[node] >= 0:
            order += [tree.children_left[node], tree.children_right[node]]
    return order


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_tree_holds_what_scikit_learns_does(criterion):
    X, y, weights = trees.few_valued()
    kind, weights = "DecisionTreeClassifier", weights / weights.mean()
    if criterion == "squared_error":
        kind = "DecisionTreeRegressor"
    else:
        y = trees.as_classes(y, 3)
    own, other = (
        getattr(module, kind)(criterion=criterion, max_leaf_nodes=8).fit(X, y, weights).tree_
        for module in (gpuml, sk)
    )
    for name in ("node_count", "max_depth", "n_leaves", "n_outputs", "max_n_classes"):
        assert getattr(own, name) == getattr(other, name)
    names = "feature", "threshold", "value", "impurity", "n_node_samples", "weighted_n_node_samples"
    for name in names:
        wanted = getattr(other, name)[breadth_first(other)]
        np.testing.assert_allclose(
            getattr(own, name), wanted, 1e-5, 1e-9, err_msg=name, strict=True
        )


def test_scikit_learns_drawings_take_the_tree():
    X = pd.DataFrame({"age": [20, 30, 40, 50], "town": "Bern"})
    model = gpuml.DecisionTreeClassifier().fit(X, list("nnyy"))
    twin, names = model.to_sklearn(), {"feature_names": ["age", "town"]}
    assert twin.feature_names_in_.tolist() == ["age", "town"]
    boxes = sk.plot_tree(
        twin, ax=FigureCanvasAgg(Figure()).figure.add_subplot(), filled=True, **names
    )
    assert boxes[0].get_text() == "age <= 35.0\ngini = 0.5\nsamples = 4\nvalue = [2, 2]"
    assert "age <= 35.0" in sk.export_graphviz(twin, **names)
    assert sk.export_graphviz(model, **names) == sk.export_graphviz(twin, **names)
    assert "class: y" in sk.export_text(twin)


@pytest.mark.parametrize("name", ["forest classifier", "forest regressor"])
def test_treelite_takes_a_forest(name):
    model, X = fitted(name)
    served = treelite.gtil.predict(treelite.sklearn.import_model(model.to_sklearn()), X)
    np.testing.assert_allclose(served.squeeze(), answers(model, X), atol=1e-5)


def test_splits_on_categories_are_refused_by_name_but_have_paths():
    X = pd.DataFrame({"age": [1, 1, 1, 1], "town": ["Bern", "Graz", "Oslo", "Graz"]})
    model = gpuml.DecisionTreeClassifier().fit(X, [0, 1, 0, 1])
    forest = gpuml.RandomForestClassifier(2, bootstrap=False).fit(X, [0, 1, 0, 1])
    for call in (model.to_sklearn, forest.to_sklearn, lambda: model.tree_):
        with pytest.raises(ValueError, match="categories of X column 'town'"):
            call()
    assert not hasattr(model, "tree_")
    assert not hasattr(gpuml.DecisionTreeClassifier(), "tree_")
    paths = model.decision_path(X).toarray()
    assert paths.tolist() == [[1, leaf == 1, leaf == 2] for leaf in model.apply(X)]
    assert model.decision_path(X[:0]).shape == (0, 3)


def test_what_would_not_answer_the_same_is_not_converted_silently(tmp_path):
    X, y, _ = trees.few_valued()
    with pytest.raises(ValueError, match="surrogate"):
        gpuml.DecisionTreeRegressor(use_surrogates=True).fit(X, y).to_sklearn()
    gpuml.save(gpuml.DecisionTreeRegressor(max_depth=2).fit(X, y), tmp_path / "tree.xml")
    with pytest.raises(ValueError, match="lacks the node weights"):
        gpuml.load(tmp_path / "tree.xml").to_sklearn()
    model = gpuml.DecisionTreeRegressor().fit(1.7e9 + np.arange(9.0)[:, None], y[:9])
    with pytest.warns(UserWarning, match="float32.* X column 0"):
        model.to_sklearn()
    assert set(model.tree_.threshold % 1) == {0, 0.5}
