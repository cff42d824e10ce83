import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import get_worker
from distributed.actor import ActorFuture
from sklearn.base import clone

from gpuml import HistGradientBoostingClassifier, HistGradientBoostingRegressor, distributed
from gpuml.distributed.collective import WorkerLostError, Workers
from tests.support import trees
from tests.support.dask_cluster import losing_a_worker

pytestmark = pytest.mark.usefixtures("client")

X, SIGNAL = trees.awkward_table(18_000)  # More rows than the bins are chosen from.
X, SIGNAL = X[SIGNAL.argsort()], np.sort(SIGNAL)  # Each worker lacks a class.
Y = np.array(["low", "mid", "high"])[trees.as_classes(SIGNAL, 3)]
LAZY = da.from_array(X, ((0, 1, 4999, 0, 5000, 8000), -1))
SMALL = {"max_iter": 3, "max_leaf_nodes": 5, "random_state": 0}


def assert_same_fit(found, expected):
    own, other = ({k: v for k, v in vars(m).items() if k[-1] == "_"} for m in (found, expected))
    trees.assert_same_forest(own.pop("forest_"), other.pop("forest_"))
    assert own.pop("columns_").count == other.pop("columns_").count
    np.testing.assert_equal(own, other)
    assert found.get_params() == expected.get_params()


def test_a_classifier_is_that_of_one_machine(capsys):
    model = HistGradientBoostingClassifier(subsample=0.7, class_weight="balanced", **SMALL)
    expected = clone(model).fit(X, Y)
    assert expected.do_early_stopping_
    assert_same_fit(distributed.fit(model, LAZY, Y), expected)
    for own in (model, expected):
        own.set_params(warm_start=True, max_iter=4, verbose=1)
    distributed.fit(model, LAZY, Y)
    assert "1/1" in capsys.readouterr().err
    assert_same_fit(model, expected.fit(X, Y))


def test_quantiles_on_many_categories_with_a_worker_that_has_no_weight():
    rows = np.arange(len(X))
    frame = pd.DataFrame({"x": X[:, 0], "few": rows // 900 % 7, "many": rows // 20 % 400})
    frame, weights = frame.astype({"few": str, "many": str}), (rows >= 9000) * (rows % 3)
    model = HistGradientBoostingRegressor("quantile", quantile=0.8, **SMALL)
    expected = clone(model).fit(frame, SIGNAL, weights)
    assert {1, 2} <= set(expected.forest_.feature)
    lazy = dd.from_pandas(frame.assign(y=SIGNAL), 4)
    assert_same_fit(distributed.fit(model, lazy, "y", sample_weight=weights), expected)


@pytest.mark.parametrize("chunks", [-1, (100, 0, 200)])
def test_early_stopping_watches_given_rows_wherever_they_lie(chunks):
    model = HistGradientBoostingClassifier(class_weight="balanced", **SMALL | {"max_iter": 1})
    rows, others = X[::60], {"y_val": Y[::60], "sample_weight_val": np.arange(300.0)}
    lazy = da.from_array(rows, (chunks, -1))
    expected = clone(model).fit(X, Y, X_val=rows, **others)
    assert_same_fit(distributed.fit(model, LAZY, Y, X_val=lazy, **others), expected)


def test_one_workers_error_frees_the_others_and_names_the_row():
    model, y = HistGradientBoostingRegressor(**SMALL), SIGNAL.copy()
    y[17_000] = np.nan
    with pytest.raises(ValueError, match="17000"):
        distributed.fit(model, LAZY, y)
    with pytest.raises(ValueError, match="scoring='loss'"):
        distributed.fit(clone(model).set_params(scoring="r2"), LAZY, SIGNAL)
    assert distributed.fit(model, LAZY, SIGNAL).n_iter_ == 3


class _SilentHub:
    """As an actor may be once its worker has died."""

    def meet(self, *_):
        return ActorFuture(get_worker().loop)


def test_a_task_that_waits_for_a_lost_worker_gives_its_thread_back(client):
    def meet():
        return Workers(_SilentHub(), 0, [get_worker().address, "a lost one"]).gather(1)

    with pytest.raises(WorkerLostError):
        client.submit(meet).result(60)


def test_a_lost_worker_changes_nothing(client):
    model = HistGradientBoostingRegressor(**SMALL)
    with losing_a_worker(client, "_take_part"):
        distributed.fit(model, LAZY, SIGNAL)
    assert_same_fit(model, clone(model).fit(X, SIGNAL))
