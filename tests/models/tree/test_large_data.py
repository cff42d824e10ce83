"""Trees on rows that come in chunks, or that the budget has no room for."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import gpuml
from gpuml.runtime.backend import resolve
from tests.support import sources, trees

X, SIGNAL = trees.awkward_table(700)
Y = trees.as_classes(SIGNAL, 3)
WEIGHTS = np.random.default_rng(1).uniform(0, 2, len(X)).round(1)
MODELS = {
    "tree": lambda: gpuml.DecisionTreeClassifier(max_depth=5, cv_folds=2, use_surrogates=True),
    "forest": lambda: gpuml.RandomForestRegressor(
        24, max_depth=3, oob_score=True, oob_importance=True, max_samples=0.4
    ),
    "boost": lambda: gpuml.BoostClassifier(n_estimators=3, max_depth=2),
}


@pytest.mark.parametrize("way", sources.WAYS)
@pytest.mark.parametrize("kind", MODELS)
def test_chunks_change_no_node(device, kind, way):
    model = MODELS[kind]().set_params(random_state=0, categorical_features=[1])
    y = SIGNAL if kind == "forest" else Y
    with gpuml.use_device("cpu"):
        expected = dict(vars(model.fit(X, y, WEIGHTS)))
    sources.fit_in_pieces(way, model, X, y, WEIGHTS, budget=8000)
    trees.assert_same_forest(model.forest_, expected["forest_"])
    for name in {"oob_prediction_", "oob_importances_", "leaf_scores_"} & expected.keys():
        np.testing.assert_array_equal(getattr(model, name), expected[name])


@pytest.mark.parametrize("way", sources.WAYS)
def test_values_inside_one_bin_are_still_told_apart(device, way):
    stamps = 1.7e9 + np.random.default_rng(0).permutation(2000) * 1e-3
    y = stamps > np.sort(stamps)[1003]
    model = gpuml.DecisionTreeClassifier(max_depth=1)
    sources.fit_in_pieces(way, model, stamps[:, None], y, budget=4000)
    assert model.score(stamps[:, None], y) == 1


@pytest.mark.parametrize("way", sources.WAYS)
def test_many_categories_that_most_chunks_lack(device, way):
    codes = np.sort(np.random.default_rng(0).integers(0, 400, 900))
    table = pd.DataFrame({"town": [f"t{code}" for code in codes], "size": np.arange(900) % 7})
    model = gpuml.DecisionTreeClassifier(max_depth=4, random_state=0)
    expected = model.fit(table, codes % 2).forest_, model.category_places_[0]
    sources.fit_in_pieces(way, model, table, codes % 2, budget=5000)
    trees.assert_same_forest(model.forest_, expected[0])
    np.testing.assert_array_equal(model.category_places_[0], expected[1])


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_only_the_codes_take_memory(tmp_path, dtype):
    table = sources.mapped(
        tmp_path, np.random.default_rng(0).integers(0, 9999, (60_000, 100)).astype(dtype)
    )
    y, model = table[:, 0] > 5000, gpuml.BoostClassifier(n_estimators=2, n_jobs=1)
    expected = model.fit(np.array(table), y).forest_
    tracemalloc.start()
    try:
        with gpuml.use_memory_budget("1MB"):
            model.fit(table, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    trees.assert_same_forest(model.forest_, expected)
    assert peak < 2 * table.size + 300 * len(table) < 0.7 * table.nbytes


def test_a_card_holds_the_codes_alone(emulated, monkeypatch):
    table = np.random.default_rng(0).normal(size=(600, 40))
    model = gpuml.DecisionTreeClassifier(max_depth=2, random_state=0)
    expected, sizes = model.fit(table, Y[:600]).forest_, []
    monkeypatch.setattr(emulated.card, "free_bytes", table.nbytes // 2)
    pinned = emulated.cupy.cuda.PinnedMemory
    monkeypatch.setattr(
        emulated.cupy.cuda, "PinnedMemory", lambda n, flags: sizes.append(n) or pinned(n, flags)
    )
    trees.assert_same_forest(model.fit(table, Y[:600]).forest_, expected)
    assert sizes == [table.nbytes]
    monkeypatch.setattr(emulated.card, "free_bytes", 1000)
    with pytest.raises(MemoryError, match="binned rows: 67,200 bytes are needed"):
        model.fit(table, Y[:600])


def test_stages_under_a_budget(device):
    model = gpuml.BoostClassifier(n_estimators=2, random_state=0).fit(X, Y)
    expected = list(model.staged_decision_function(X))
    with gpuml.use_memory_budget(9000):
        assert not resolve().can_keep(X.nbytes)
        for rows in (X, sources.batches(X)):
            np.testing.assert_array_equal(list(model.staged_decision_function(rows)), expected)
    assert next(model.staged_predict(X[:0])).shape == (0,)
