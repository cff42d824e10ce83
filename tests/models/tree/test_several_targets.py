"""Regression trees and forests with a column of y for each target."""

import pickle

import numpy as np
import onnxruntime
import pytest
from sklearn.metrics import mean_squared_error, r2_score
from sklearn.tree import DecisionTreeRegressor

import gpuml
from tests.support import trees

X, SIGNAL, WEIGHTS = trees.few_valued(200)
Y = np.column_stack([SIGNAL, 1e3 + X[:, 2] / 30, np.random.default_rng(1).normal(size=(200, 4))])


@pytest.mark.parametrize("count", [2, 6])
@pytest.mark.parametrize("options", [{"max_depth": 4}, {"ccp_alpha": 0.02}, {"max_leaf_nodes": 7}])
def test_a_tree_equals_scikit_learns(count, options):
    own, other = (
        kind(min_samples_leaf=3, **options).fit(X, Y[:, :count], WEIGHTS)
        for kind in (gpuml.DecisionTreeRegressor, DecisionTreeRegressor)
    )
    assert (own.n_outputs_, own.get_n_leaves()) == (count, other.get_n_leaves())
    np.testing.assert_allclose(own.predict(X), other.predict(X), atol=1e-6, strict=True)
    np.testing.assert_allclose(own.feature_importances_, other.feature_importances_, atol=1e-6)
    np.testing.assert_allclose(np.sort(own.tree_.impurity), np.sort(other.tree_.impurity), 1e-5)
    assert own.score(X, Y[:, :count]) == pytest.approx(other.score(X, Y[:, :count]))


def test_copies_of_one_target_are_pruned_as_it_is():
    tree = gpuml.DecisionTreeRegressor(cv_folds=4, min_samples_leaf=3, random_state=0)
    results, path = tree.fit(X, SIGNAL).cv_results_, tree.cost_complexity_pruning_path(X, SIGNAL)
    both = np.column_stack([SIGNAL, SIGNAL])
    for name, wanted in results.items():
        np.testing.assert_allclose(tree.fit(X, both).cv_results_[name], wanted)
    np.testing.assert_allclose(
        tree.cost_complexity_pruning_path(X, both).impurities, path.impurities
    )
    assert tree.export_text().startswith(f"all rows: {SIGNAL.mean():.6g}")


@pytest.fixture(scope="module")
def forest():
    settings = {"max_depth": 4, "oob_importance": True, "random_state": 0, "device": "cpu"}
    return gpuml.RandomForestRegressor(25, **settings).fit(X, Y[:, :2])


def test_out_of_bag_results_cover_all_targets(forest):
    assert forest.oob_score_ == pytest.approx(r2_score(Y[:, :2], forest.oob_prediction_))
    assert forest.oob_error_ == pytest.approx(mean_squared_error(Y[:, :2], forest.oob_prediction_))
    assert (forest.oob_importances_ > 0.03).tolist() == [True, True, True, False]


def test_devices_agree(gpu):
    on_cpu, on_gpu = (
        gpuml.RandomForestRegressor(
            2, max_depth=2, oob_importance=True, random_state=0, device=name
        )
        for name in ("cpu", gpu)
    )
    with pytest.warns(UserWarning, match="Every tree drew"):
        on_cpu, on_gpu = on_cpu.fit(X, Y), on_gpu.fit(X, Y)
    assert np.array_equal(on_cpu.predict(X), on_gpu.predict(X))
    assert np.array_equal(on_cpu.oob_importances_, on_gpu.oob_importances_)
    assert on_cpu.oob_error_ == on_gpu.oob_error_


def test_it_is_saved_exported_and_explained(forest, tmp_path):
    wanted = forest.predict(X)
    for name in ("model.gpuml", "model.onnx"):
        gpuml.save(forest, tmp_path / name)
    assert np.array_equal(gpuml.load(tmp_path / "model.gpuml").predict(X), wanted)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {"X": X})[0], wanted, 1e-5, 1e-5)
    np.testing.assert_allclose(forest.to_sklearn().predict(X), wanted)
    np.testing.assert_allclose(np.mean([t.predict(X) for t in forest.estimators_], 0), wanted)
    found = gpuml.explain(forest, X)
    np.testing.assert_allclose(found.values.sum(axis=1) + found.base_values, wanted, atol=1e-10)
    with pytest.raises(ValueError, match="several targets"):
        gpuml.save(forest, tmp_path / "model.xml")


def test_a_float64_export_keeps_each_targets_digits(tmp_path):
    rows = X.astype(np.float64)
    model = gpuml.RandomForestRegressor(3, max_depth=3).fit(rows, Y[:, :2] * [1e-6, 1e6])
    gpuml.save(model, tmp_path / "model.onnx")
    served = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": rows})[0]
    np.testing.assert_allclose(served, model.predict(rows), 1e-9)


def test_a_warm_start_needs_the_same_targets(forest):
    model = pickle.loads(pickle.dumps(forest)).set_params(warm_start=True, n_estimators=26)
    with pytest.raises(ValueError, match="as many columns"):
        model.fit(X, Y)
    with pytest.raises(ValueError, match="same rows"):
        model.fit(X, Y[:, 1::-1])
    assert model.fit(X, Y[:, :2]).n_estimators_ == 26
