import os

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import gpuml
from gpuml import DepthForest, RandomForestClassifier, RandomForestRegressor, distributed
from gpuml.datasets import make_depth_figures
from gpuml.distributed import shards
from tests.support import trees
from tests.support.dask_cluster import losing_a_worker

pytestmark = pytest.mark.usefixtures("client")

X, SIGNAL = trees.awkward_table(9000)  # More rows than the bins are chosen from.
X, SIGNAL = X[SIGNAL.argsort()], np.sort(SIGNAL)  # Most chunks lack most classes.
Y = np.array(["low", "mid", "high"])[trees.as_classes(SIGNAL, 3)]
LAZY = da.from_array(X, ((0, 1, 2999, 0, 4000, 2000), (3, 4)))
FIGURES = make_depth_figures(9, height=45, width=62, random_state=0)
DEPTH, LABELS = da.from_array(FIGURES.depth, ((2, 0, 7), 20, 62)), da.from_array(FIGURES.labels, 4)


def forest(n_estimators=5, **options):
    return RandomForestClassifier(n_estimators, **{"max_depth": 6, "random_state": 0} | options)


def depth_forest(**options):
    return DepthForest(3, 5, 20, pixels_per_image=200, random_state=0, **options)


def assert_same_fit(found, expected):
    own, other = ({k: v for k, v in vars(m).items() if k[-1] == "_"} for m in (found, expected))
    assert own.pop("n_shards_") == 1
    trees.assert_same_forest(own.pop("forest_"), other.pop("forest_"))
    for fitted in (own, other):
        fitted["columns_"] = fitted["columns_"].__getstate__() if "columns_" in fitted else None
    np.testing.assert_equal(own, other)
    assert found.get_params() == expected.get_params()


def test_the_cluster_is_two_processes_on_this_machine_alone(client):
    pids = set(client.run(os.getpid).values())
    assert len(pids - {os.getpid()}) == 2
    sockets = [s for pid in {*pids, os.getpid()} for s in psutil.Process(pid).net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.parametrize(
    "model",
    [
        forest(),
        forest(1, class_weight="balanced", use_surrogates=True, categorical_features=[1, 2]),
        forest(40, oob_score=True, oob_importance=True, max_leaf_nodes=9, max_samples=0.3),
        RandomForestRegressor(3, min_samples_leaf=0.01, random_state=1),
    ],
)
def test_a_forest_is_that_of_one_machine(model, tmp_path):
    y, weights = Y if hasattr(model, "voting") else SIGNAL, np.arange(len(X)) % 4
    found = clone(model)
    assert distributed.fit(found, LAZY, da.from_array(y, 1700), sample_weight=weights) is found
    assert_same_fit(found, model.fit(X, y, weights))
    gpuml.save(found, tmp_path / "m")
    assert gpuml.load(tmp_path / "m").n_shards_ == 1


def test_both_workers_grow_trees(client):
    from distributed import get_task_stream

    with get_task_stream(client) as stream:
        distributed.fit(forest(), LAZY, Y)
    assert len({task["worker"] for task in stream.data if "_grow" in str(task["key"])}) == 2


def test_a_frame_whose_partitions_lack_categories():
    towns = np.sort(np.random.default_rng(0).integers(0, 300, len(X)))
    table = pd.DataFrame({"x": X[:, 0], "town": [f"t{town}" for town in towns], "y": Y})
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(towns % 9, "D")
    lazy, keep = dd.from_pandas(table, npartitions=5), lambda t: t[(t.index // 1800 != 2)]
    lazy, table = lazy.map_partitions(keep), keep(table)
    expected = forest().fit(table.drop(columns="y"), table["y"])
    assert_same_fit(distributed.fit(forest(), lazy, "y"), expected)
    assert_same_fit(distributed.fit(forest(), lazy.drop(columns="y"), lazy["y"]), expected)
    assert_same_fit(distributed.fit(forest(), lazy.drop(columns="y"), table["y"]), expected)


def test_stopping_and_warm_starts():
    errors = [forest(n, max_features=1, oob_score=True).fit(X, Y).oob_error_ for n in (32, 60)]
    model = forest(None, max_features=1, oob_tol=errors[1])
    found = distributed.fit(clone(model), LAZY, Y)
    assert_same_fit(found, model.fit(X, Y))
    assert errors[0] > errors[1]
    assert 10 < found.n_estimators_ <= 60
    found, expected = forest(warm_start=True), forest(warm_start=True)
    for options in ({}, {"n_estimators": 8}, {"n_estimators": 40, "oob_score": True}):
        distributed.fit(found.set_params(**options), LAZY, Y)
        assert_same_fit(found, expected.set_params(**options).fit(X, Y))
    with pytest.raises(ValueError, match="same classes"):
        distributed.fit(found.set_params(n_estimators=41), LAZY, Y == "low")
    assert found.n_estimators_ == 40


def test_a_workers_warnings_reach_the_caller():
    with pytest.warns(UserWarning, match="Every tree drew"):
        distributed.fit(forest(2, oob_score=True), LAZY, Y)
    with pytest.warns(ConvergenceWarning, match="after 1000 trees") as caught:
        distributed.fit(forest(None, oob_tol=0, max_depth=1), LAZY[::90], Y[::90])
    assert len(caught) == 1


@pytest.mark.parametrize("masked", [False, True])
def test_a_depth_forest_is_that_of_one_machine(masked):
    mask, scale = (FIGURES.labels != 3, 1e-3) if masked else (None, 1)
    found = distributed.fit(depth_forest(), DEPTH * scale, LABELS, mask=mask)
    assert_same_fit(found, depth_forest().fit(FIGURES.depth * scale, FIGURES.labels, mask))
    maps = distributed.predict(found, DEPTH * scale, mask=mask)
    np.testing.assert_array_equal(maps, found.predict(FIGURES.depth * scale, mask), strict=True)


def test_each_worker_uses_its_own_card(cards):
    found = distributed.fit(forest(2, max_depth=3, device="cuda"), LAZY[::20], Y[::20])
    expected = forest(2, max_depth=3).fit(X[::20], Y[::20])
    with gpuml.use_device("cuda"):
        depths = distributed.fit(depth_forest(), DEPTH, LABELS)
    np.testing.assert_array_equal(distributed.predict(found, LAZY[::9]), expected.predict(X[::9]))
    assert_same_fit(found, expected.set_params(device="cuda"))
    assert_same_fit(depths, depth_forest().fit(FIGURES.depth, FIGURES.labels))


def test_shards_past_one_workers_memory(monkeypatch):
    monkeypatch.setattr(shards, "_USABLE_SHARE", 700_000 / 2e9)
    y = np.where(np.arange(len(X)) == 0, "rare", Y)
    with pytest.warns(distributed.ShardWarning, match="one of 3 shuffled shards"):
        found = distributed.fit(forest(7, bootstrap=False), LAZY, y)
    assert (found.n_shards_, found.classes_.tolist()) == (3, ["high", "low", "mid", "rare"])
    assert found.forest_.n_rows[found.forest_.roots].tolist() == [3000] * 7
    by_tree = np.add.reduceat(trees.class_weights(found.forest_), found.forest_.roots)
    assert np.abs(by_tree[:, :3] - 1000).max() < 80  # The rows were sorted by class.
    assert by_tree[[0, 2, 4]].sum(axis=0).tolist() == [3000, 2999, 3000, 1]
    assert found.score(X, y) > forest(7, bootstrap=False).fit(X, y).score(X, y) - 0.02
    with pytest.raises(ValueError, match="need workers that can hold all the rows"):
        distributed.fit(forest(oob_score=True), LAZY, y)
    with pytest.raises(MemoryError, match="1,638,000 bytes are needed, and 700,000 are available"):
        distributed.fit(forest(2), LAZY, y)


def test_shards_of_images(monkeypatch):
    monkeypatch.setattr(shards, "_USABLE_SHARE", 300_000 / 2e9)
    labels = FIGURES.labels.copy()
    labels[4][labels[4] == 1] = 99
    with pytest.warns(distributed.ShardWarning, match="one of 2 shuffled shards"):
        found = distributed.fit(depth_forest(), DEPTH, labels)
    expected = depth_forest().fit(FIGURES.depth, labels)
    found.check_loaded()
    assert (found.n_shards_, found.classes_.tolist()) == (2, expected.classes_.tolist())
    assert found.forest_.n_rows[found.forest_.roots].max() <= 5 * 200
    assert found.score(FIGURES.depth, labels) > 0.7 * expected.score(FIGURES.depth, labels)


def test_a_worker_that_dies_in_mid_fit_changes_nothing(client):
    with losing_a_worker(client, "_grow"):
        found = distributed.fit(forest(), LAZY, Y)
    assert_same_fit(found, forest().fit(X, Y))


def test_a_worker_that_dies_as_it_is_asked_for_its_memory(client, monkeypatch):
    before = client.run(os.getpid)
    victim = min(before.values())

    def last_words(placement, dask_worker):
        return os._exit(1) if os.getpid() == victim else shards._Capacity(2 * 10**9, 1)

    monkeypatch.setattr(shards, "_capacity", last_words)
    assert_same_fit(distributed.fit(forest(), LAZY, Y), forest().fit(X, Y))
    client.wait_for_workers(len(before), timeout=60)
    assert victim not in client.run(os.getpid).values()
