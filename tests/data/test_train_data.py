import numpy as np
import pandas as pd
import pytest

from gpuml import RandomForestClassifier, TrainData
from gpuml.data.tasks import likely_task
from gpuml.runtime.backend import gpu_holding, resolve, to_host
from tests.support.trees import assert_same_forest

X = np.arange(30).reshape(10, 3)
Y = np.arange(10) % 2


def test_samples_may_lie_in_columns():
    data = TrainData(X.T, Y, layout="columns", missing=X.T == 4)
    np.testing.assert_array_equal(data.X, np.where(X == 4, np.nan, X))
    assert np.argwhere(data.missing_mask).tolist() == [[1, 1]]
    assert (len(data), data.task) == (10, "classification")


def test_a_frame_gives_names_types_and_its_response():
    frame = pd.DataFrame(
        {"age": [30, -1, 50], "zip": [7, 8, 7], "town": list("aba"), "y": pd.array([1, 2, None])}
    )
    data = TrainData(frame, "y", weights=[1, 2, 3], categorical="zip", missing=-1)
    assert data.names == ["age", "zip", "town"]
    assert data.variable_types == ["number", "category", "category"]
    assert data.missing_mask.sum(axis=0).tolist() == [1, 0, 0]
    assert (data.y.tolist(), data.y.dtype, data.weights.tolist()) == ([1, 2], np.int64, [1, 2])
    assert (data.n_unlabelled, data.notes) == (1, ["Left out 1 row(s) with no target."])


@pytest.mark.parametrize("rows", [[2, 5, 8], np.arange(10) % 3 == 2, slice(2, None, 3)])
def test_subsets_keep_rows_weights_and_types_together(rows):
    part = TrainData(X, Y, weights=np.arange(10), categorical=[2]).subset(rows, [2, 0])
    assert part.X.to_numpy().tolist() == [[8, 6], [17, 15], [26, 24]]
    assert (part.y.tolist(), part.weights.tolist()) == ([0, 1, 0], [2, 5, 8])
    assert part.variable_types == ["category", "number"]


@pytest.mark.parametrize("hold", [np.array, pd.DataFrame])
def test_numerals_beside_a_missing_mark_are_numbers(hold):
    data = TrainData(hold([["1.5", "a"], ["?", "b"]]), [0, 1], missing="?")
    assert data.variable_types == ["number", "category"]
    assert data.missing_mask.tolist() == [[False, False], [True, False]]


def test_splits_are_seeded_shuffled_and_complete():
    data = TrainData(np.arange(100)[:, None], np.arange(100) / 2)
    train, test = data.split(0.25, seed=3)
    assert sorted([*train.X[:, 0], *test.X[:, 0]]) == list(range(100))
    assert len(test) == 25
    assert np.array_equal(test.y * 2, test.X[:, 0])
    assert np.array_equal(test.y, data.split(0.25, seed=3)[1].y)
    assert not np.array_equal(test.y, data.split(0.25, seed=4)[1].y)
    assert data.split(0.25, shuffle=False)[1].X[:, 0].tolist() == list(range(75, 100))


def test_estimators_take_it_whole(device):
    data = TrainData(X, Y, weights=np.arange(10), categorical=[1])
    whole = RandomForestClassifier(3, random_state=0).fit(data)
    parts = RandomForestClassifier(3, random_state=0, categorical_features=[1])
    assert_same_forest(whole.forest_, parts.fit(X, Y, np.arange(10)).forest_)
    assert whole.score(data) == parts.score(X, Y, np.arange(10))


def test_device_arrays_stay_on_the_device(gpu):
    backend = resolve(gpu)
    _, test = TrainData(backend.asarray(X), backend.asarray(Y), missing=27).split(
        0.2, shuffle=False
    )
    assert gpu_holding(test.X) == gpu_holding(test.y) == 0
    np.testing.assert_array_equal(to_host(test.X), [[24, 25, 26], [np.nan, 28, 29]])


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (["a", "b"], "classification"),
        ([True, False], "classification"),
        ([-1.0, 1.0] * 9, "classification"),
        ([10, 200, 3000] * 9, "classification"),
        (list(range(26)) * 9, "classification"),
        ([0.5, 1.5] * 9, "regression"),
        (list(range(0, 101, 10)) * 9, "regression"),
        (list(range(30)) + [9, 10, 11] * 90, "regression"),
        (list(range(50)), "regression"),
    ],
)
def test_the_task_follows_the_responses(values, task):
    assert likely_task(np.array(values)) == task


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: TrainData(X, Y[:5]), "10 rows, but responses has 5"),
        (lambda: TrainData(X, Y, layout="diagonal"), "layout must be"),
        (lambda: TrainData(X, "y"), "not a column"),
        (lambda: TrainData(X, np.full(10, np.nan)), "No row has a target"),
        (lambda: TrainData(X, Y, missing=X.T > 0), "mask of shape"),
        (lambda: TrainData(X, Y).subset([10]), "rows does not fit"),
        (lambda: TrainData(X, Y).split(1), "between 0 and 1"),
        (lambda: TrainData(X, Y).split(0.01), "one side empty"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
