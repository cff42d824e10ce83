"""Frames whose rows Dask reorders, or whose partitions it would join."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import gpuml
from gpuml import distributed

pytestmark = pytest.mark.usefixtures("client")

RANDOM = np.random.default_rng(0)
Y, FEATURES = RANDOM.integers(0, 2, 1200), ["a", "b", "c"]
TABLE = pd.DataFrame(RANDOM.normal(size=(1200, 6)) + 4 * Y[:, None], columns=list("abcdef"))
TABLE = TABLE.assign(y=Y, shop=RANDOM.integers(0, 9, 1200))
MEANS = TABLE.groupby("y")[FEATURES].mean()
SHOPS = dd.from_pandas(pd.DataFrame({"shop": range(9), "size": range(9)}), npartitions=2)
REORDERINGS = {
    "merge": lambda frame: frame.merge(SHOPS, on="shop", broadcast=False),
    "broadcast": lambda frame: frame.merge(SHOPS, on="shop", broadcast=True),
    "index": lambda frame: frame.set_index("shop"),
    "sort": lambda frame: frame.sort_values("shop").reset_index(drop=True),
}


@pytest.fixture(scope="module")
def frame(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(TABLE, npartitions=8).to_parquet(folder)
    return dd.read_parquet(folder)


def class_means(X, y):
    return distributed.fit(gpuml.NormalBayesClassifier(), X, y).means_


@pytest.mark.parametrize("method", ["p2p", "tasks"])
@pytest.mark.parametrize("step", REORDERINGS)
def test_rows_keep_their_labels_through_a_reordering(frame, step, method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        rows = REORDERINGS[step](frame)
        np.testing.assert_allclose(class_means(rows[FEATURES], rows["y"]), MEANS)
        for X in (rows[FEATURES], rows[FEATURES].values):
            with pytest.raises(ValueError, match="X and y come from separate runs of a merge"):
                class_means(X, rows["y"].values)


@pytest.mark.parametrize("step", REORDERINGS)
def test_reordered_rows_are_matched_with_nothing_outside_until_persisted(frame, step):
    rows, model = REORDERINGS[step](frame), gpuml.NormalBayesClassifier().fit(TABLE[FEATURES], Y)
    for call in (
        lambda X: class_means(X, Y),
        lambda X: distributed.predict(model, X),
        lambda X: distributed.kneighbors(gpuml.NearestNeighbors(), X),
        lambda X: distributed.kneighbors(gpuml.NearestNeighbors(), frame[FEATURES], X),
    ):
        with pytest.raises(ValueError, match="Persist the frame first"):
            call(rows[FEATURES])
    rows = rows.persist()
    y = rows["y"].compute().to_numpy()
    np.testing.assert_allclose(class_means(rows[FEATURES], y), MEANS)
    assert (distributed.predict(model, rows[FEATURES]).compute() == y).mean() > 0.99


def test_arrays_that_were_reordered_together(frame):
    merged = REORDERINGS["merge"](frame)
    rows, both = merged.persist(), merged[[*FEATURES, "y"]].values
    order, X = RANDOM.permutation(len(Y)), TABLE[FEATURES].to_numpy()
    for pair in [
        (rows[FEATURES].values, rows["y"].values),
        (both[:, :3], both[:, 3]),
        (da.from_array(X, 500)[order], da.from_array(Y, 300)[order]),
    ]:
        np.testing.assert_allclose(class_means(*pair), MEANS)


def test_answers_have_the_partitions_of_their_frame(frame):
    model = gpuml.DecisionTreeClassifier().fit(TABLE[["a"]], Y)
    answers = distributed.predict(model, frame[["a"]])
    assert answers.numblocks == (8,)
    assert frame.assign(answer=answers).compute()["answer"].tolist() == Y.tolist()


def test_an_ordinary_fit_keeps_the_names_of_a_dask_frame(frame):
    model = gpuml.NormalBayesClassifier().fit(frame[FEATURES], Y)
    assert model.feature_names_in_.tolist() == FEATURES
    assert model.score(TABLE[FEATURES[::-1]], Y) > 0.99
