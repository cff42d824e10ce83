"""Predicting, searching, and what the three functions refuse."""

import gc
import subprocess
import sys
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError

import gpuml
from gpuml import distributed
from tests.support.clusters import clusters
from tests.support.dask_cluster import losing_a_worker

pytestmark = pytest.mark.usefixtures("client")

X, CODES = clusters()
Y = np.array(["a", "bb", "ccc"])[CODES]
CHUNKS = ((0, 1, 99, 0, 140), (1, 3))
LAZY, TABLE = da.from_array(X, CHUNKS), pd.DataFrame(X, columns=list("pqrs"))
SHUFFLED = TABLE.sample(frac=1, random_state=0)
TIED = np.random.default_rng(0).integers(-2, 3, (240, 4)).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("RandomForestClassifier", "predict"),
        ("RandomForestClassifier", "apply"),
        ("BoostClassifier", "decision_function"),
        ("KNeighborsClassifier", "predict_proba"),
        ("SVC", "predict"),
        ("LogisticRegression", "predict_log_proba"),
        ("NormalBayesClassifier", "predict"),
        ("GaussianMixture", "score_samples"),
        ("KMeans", "transform"),
        ("VariationalPCA", "transform"),
    ],
)
def test_answers_are_those_of_one_machine(name, method):
    model = getattr(gpuml, name)().fit(X, Y)
    found, expected = distributed.predict(model, LAZY, method=method), getattr(model, method)(X)
    assert (found.shape, found.dtype, found.chunks[0]) == (
        expected.shape,
        expected.dtype,
        CHUNKS[0],
    )
    is_text = expected.dtype.kind == "U"
    (np.testing.assert_array_equal if is_text else np.testing.assert_allclose)(found, expected)


def test_a_frame_is_matched_by_name_and_read_only_when_asked(tmp_path):
    model = gpuml.DecisionTreeClassifier().fit(TABLE, Y)
    for number, part in enumerate((TABLE[:100], TABLE[:0], TABLE[100:])):
        part.iloc[:, ::-1].to_csv(tmp_path / f"{number}.csv", index=False)
    lazy = dd.read_csv(tmp_path / "*.csv")
    found = distributed.predict(model, lazy)
    model.fit(TABLE, Y[::-1])
    assert found.compute().tolist() == Y.tolist()
    with pytest.raises(ValueError, match="lacks columns that the model was trained on: 'p'"):
        distributed.predict(model, lazy[["q", "r", "s"]])
    found = distributed.predict(
        model, lazy.mask(lazy["q"].round(9) == TABLE["q"].round(9)[103], np.inf)
    )
    with pytest.raises(ValueError, match=r"In partition 2: X column 'p' contains inf.* row 3"):
        found.compute()


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine"])
def test_a_sharded_index_gives_the_same_bits(metric):
    model, queries = gpuml.NearestNeighbors(30, metric=metric), TIED[:50] + 0.5
    index = da.from_array(TIED, ((0, 1, *[23] * 10, 9), 2))
    found = da.compute(
        *distributed.kneighbors(model, index, da.from_array(queries, ((20, 0, 30), 4)))
    )
    for own, other in zip(found, model.fit(TIED).kneighbors(queries), strict=True):
        np.testing.assert_array_equal(own, other, strict=True)
    if metric != "cosine":
        direct = np.argsort(cdist(queries, TIED, metric), axis=1, kind="stable")[:, :30]
        np.testing.assert_array_equal(found[1], direct)


def test_own_rows_frames_and_local_queries():
    model = gpuml.KNeighborsRegressor()
    found = da.compute(*distributed.kneighbors(model, da.from_array(TIED, CHUNKS), n_neighbors=3))
    np.testing.assert_array_equal(found, model.fit(TIED, CODES).kneighbors(n_neighbors=3))
    lazy, queries = dd.from_pandas(TABLE, npartitions=3), TABLE.iloc[:9, ::-1] * 1.1
    expected = model.fit(TABLE, CODES).kneighbors(queries)[1]
    for given in (queries, dd.from_pandas(queries, npartitions=2)):
        found = distributed.kneighbors(model, lazy, given, return_distance=False)
        np.testing.assert_array_equal(found.compute(), expected)


def test_searching_on_the_workers_cards(cards):
    model = gpuml.NearestNeighbors(device="cuda")
    found = da.compute(*distributed.kneighbors(model, da.from_array(TIED, (40, 4)), TIED[:20]))
    np.testing.assert_array_equal(found, gpuml.NearestNeighbors().fit(TIED).kneighbors(TIED[:20]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: distributed.fit(gpuml.SVC(), LAZY, Y), "SVC has no distributed fit. These"),
        (lambda: distributed.fit(gpuml.BoostClassifier(), LAZY, Y), "BoostClassifier has no"),
        (lambda: distributed.fit(gpuml.NearestNeighbors(), LAZY), "NearestNeighbors.*kneighbors"),
        (lambda: distributed.fit(gpuml.MLPRegressor(solver="adam"), LAZY), "MLPRegressor.*'adam'"),
        (
            lambda: distributed.fit(gpuml.LogisticRegression(solver="minibatch"), LAZY, Y),
            "LogisticRegression has no distributed fit with solver='minibatch'",
        ),
        (lambda: fit_forest(da.where(X[200, 1] == LAZY, np.inf, LAZY), Y), "1 .*inf.* row 200"),
        (lambda: distributed.fit(gpuml.KMeans(), X), "must be a Dask array or DataFrame"),
        (lambda: distributed.fit(gpuml.KMeans(), LAZY, mask=X), "KMeans takes no mask"),
        (lambda: fit_forest(LAZY, Y[1:]), "X has 240 rows, but y has 239"),
        (lambda: fit_forest(LAZY, da.from_array(Y[1:])), "X has 240 rows, but y has 239"),
        (lambda: fit_forest(LAZY.map_blocks(np.repeat, 2, 0), Y), "where Dask expected"),
        (lambda: fit_forest(LAZY, None), "requires y"),
        (lambda: fit_forest(LAZY, "y"), "'y', which is not a column"),
        (lambda: fit_forest(LAZY[:0], Y[:0]), r"0 sample\(s\)"),
        (lambda: fit_forest(LAZY[:, 0], Y), "must be 2-D"),
        (lambda: fit_forest(LAZY, np.where(np.arange(240) == 200, 0.5, 1)), "0.5 in row 200"),
        (lambda: fit_forest(LAZY, Y, max_depth=0), "max_depth must be"),
        (lambda: fit_forest(LAZY, Y, device="cuda:99"), "'cuda:99' cannot be used"),
        (
            lambda: fit_forest(
                dd.from_pandas(TABLE, npartitions=1),
                dd.from_pandas(pd.Series(Y)[::-1], npartitions=1, sort=False),
            ),
            "X and y are in different orders",
        ),
        (
            lambda: fit_forest(dd.from_pandas(SHUFFLED, npartitions=3), SHUFFLED["p"] > 0),
            "X and y are in different orders",
        ),
        (lambda: distributed.predict(gpuml.KMeans().fit(X), LAZY[:, 1:]), "has 3 features"),
        (
            lambda: distributed.predict(gpuml.SVR().fit(X, CODES), LAZY, method="apply"),
            "SVR has no",
        ),
        (lambda: distributed.kneighbors(gpuml.KMeans(), LAZY), "KMeans does not search"),
        (lambda: distributed.kneighbors(gpuml.NearestNeighbors(240), LAZY), "n_samples_fit = 240"),
        (lambda: distributed.kneighbors(gpuml.NearestNeighbors(), LAZY, X[:, 1:]), "3 features"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def fit_forest(X, y, **options):
    return distributed.fit(gpuml.RandomForestClassifier(2, **options), X, y)


@pytest.mark.parametrize(
    "call",
    [
        lambda: distributed.fit(gpuml.KMeans(), LAZY + np.inf),
        lambda: fit_forest(LAZY, X[:, 0]),
        lambda: distributed.predict(gpuml.KMeans().fit(X), LAZY[:, 1:]),
    ],
)
def test_an_error_on_a_worker_leaves_nothing_on_the_cluster(client, call):
    before, deadline = set(client.futures), time.monotonic() + 10
    with pytest.raises(ValueError, match=r"in row|3 features"):
        call()
    while set(client.futures) - before and time.monotonic() < deadline:
        gc.collect()
        time.sleep(0.05)
    assert set(client.futures) <= before


def test_no_client():
    script = "import dask.array as a, gpuml as g; g.distributed.fit(g.KMeans(), a.ones((9, 2)))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ValueError: gpuml.distributed needs a client" in done.stderr


def test_an_unfitted_model():
    with pytest.raises(NotFittedError):
        distributed.predict(gpuml.KMeans(), LAZY)


def test_lazy_answers_outlive_a_worker(client):
    model = gpuml.NearestNeighbors().fit(TIED)
    found = distributed.kneighbors(model, da.from_array(TIED, (20, 4)))
    with losing_a_worker(client, "_search", 3):
        np.testing.assert_array_equal(da.compute(*found), model.kneighbors())
