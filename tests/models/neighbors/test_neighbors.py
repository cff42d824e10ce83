"""The neighbour estimators, beside scikit-learn and on inputs that break other libraries."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from sklearn import neighbors
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuml
from gpuml import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors, TrainData
from gpuml.runtime.backend import Backend

RANDOM = np.random.default_rng(0)
X, QUERIES = RANDOM.normal(size=(200, 7)), RANDOM.normal(size=(12, 7))
LABELS, TARGETS = RANDOM.choice(["ant", "bee", "cat", "dog"], 200), RANDOM.normal(size=(200, 2))


@parametrize_with_checks([NearestNeighbors(), KNeighborsClassifier(), KNeighborsRegressor()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "options",
    [
        {"n_neighbors": 3},
        {"n_neighbors": 9, "weights": "distance", "metric": "cosine"},
        {"n_neighbors": 200, "weights": "distance", "p": 1},
        {"n_neighbors": 4, "weights": lambda distances: np.exp(-distances)},
    ],
    ids=["uniform", "cosine", "all rows", "callable"],
)
def test_equal_to_scikit_learn(device, options):
    ours = KNeighborsClassifier(**options).fit(X, LABELS)
    theirs = neighbors.KNeighborsClassifier(**options).fit(X, LABELS)
    for actual, expected in zip(ours.kneighbors(QUERIES), theirs.kneighbors(QUERIES), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-12)
    np.testing.assert_allclose(ours.predict_proba(QUERIES), theirs.predict_proba(QUERIES))
    np.testing.assert_array_equal(ours.predict(QUERIES), theirs.predict(QUERIES))
    for y in (TARGETS, TARGETS[:, 0]):
        ours = KNeighborsRegressor(**options).fit(X, y)
        theirs = neighbors.KNeighborsRegressor(**options).fit(X, y)
        np.testing.assert_allclose(ours.predict(QUERIES), theirs.predict(QUERIES))
        assert ours.score(QUERIES, y[:12]) == pytest.approx(theirs.score(QUERIES, y[:12]))


def test_no_row_is_its_own_neighbour_in_any_chunk(device, monkeypatch):
    monkeypatch.setattr(Backend, "memory_budget", lambda self: 30_000)
    ours, theirs = (
        NearestNeighbors(3).fit(X[:50]),
        neighbors.NearestNeighbors(n_neighbors=3).fit(X[:50]),
    )
    for mode in ("connectivity", "distance"):
        graphs = (model.kneighbors_graph(mode=mode).toarray() for model in (ours, theirs))
        np.testing.assert_allclose(*graphs)
    among_equals = NearestNeighbors(2).fit(np.zeros((4, 1))).kneighbors(return_distance=False)
    assert among_equals.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1]]


def test_exact_matches_take_all_the_weight_and_tied_votes_go_to_the_first_class(device):
    rows = [[0.0], [0.0], [1e-3]]
    assert KNeighborsRegressor(3, weights="distance").fit(rows, [1, 3, 50]).predict([[0]]) == [2]
    assert KNeighborsClassifier(2).fit(rows, [9, 4, 9]).predict([[0]]) == [4]


def test_partial_fit_adds_rows_classes_and_precision(device):
    order = np.argsort(LABELS)[::-1]
    rows, labels = X[order], LABELS[order]
    rows[:80] = rows[:80].astype(np.float32)
    model = KNeighborsClassifier().partial_fit(rows[:80].astype(np.float32), labels[:80])
    model.predict(QUERIES)
    model.partial_fit(rows[80:], labels[80:])
    whole = KNeighborsClassifier().fit(rows, labels)
    np.testing.assert_array_equal(model.kneighbors(QUERIES), whole.kneighbors(QUERIES))
    np.testing.assert_array_equal(model.predict(QUERIES), whole.predict(QUERIES))
    with pytest.raises(ValueError, match="cannot be sorted"):
        model.partial_fit(X[:2], [1, 2])
    with pytest.raises(ValueError, match="not in classes"):
        model.partial_fit(X[:1], ["eel"], classes=["ant"])
    assert model.n_samples_fit_ == len(model.targets_) == 200


def test_copies_pickles_and_failed_batches_do_not_disturb_the_stored_rows():
    y = TARGETS[:, 0]
    model = KNeighborsRegressor().fit(X[:50], y[:50]).partial_fit(X[50:60], y[50:60])
    twins = [copy.copy(model), pickle.loads(pickle.dumps(model)), model]
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(X[:2] * [[1], [np.nan]], y[:2])
    for start in (60, 70):
        for at, twin in enumerate(twins):
            twin.partial_fit(X[start + at :][:1], y[start + at :][:1])
    for at, twin in enumerate(twins):
        kept = np.r_[:60, 60 + at, 70 + at]
        np.testing.assert_array_equal(np.c_[twin.rows_, twin.targets_], np.c_[X, y][kept])


def test_subnormal_float32_queries_are_not_taken_for_zero(device):
    rows = np.float32(np.arange(8.0)[:, None] * 1e-42)
    assert KNeighborsRegressor(1).fit(rows, range(8)).predict(rows).tolist() == list(range(8))


def test_a_float64_query_is_not_rounded_to_the_rows(device):
    model = NearestNeighbors(1).fit(np.float32([[0], [2]]))
    assert model.kneighbors([[1 + 1e-12], [1]], return_distance=False).tolist() == [[1], [0]]


def test_changing_the_training_data_later_changes_nothing():
    rows, y = X.copy(), TARGETS[:, 0].copy()
    model = KNeighborsRegressor(1).fit(rows, y)
    rows[:], y[:] = 0, 0
    np.testing.assert_array_equal(model.predict(X), TARGETS[:, 0])


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e6), (np.float64, 1e9)])
def test_distances_do_not_cancel(device, dtype, offset):
    rows = np.repeat(offset + np.arange(64), 20).reshape(64, 20).astype(dtype)
    distances, indices = NearestNeighbors(2).fit(rows).kneighbors(rows)
    assert indices.tolist() == [[row, abs(row - 1)] for row in range(64)]
    assert distances.tolist() == [[0, np.sqrt(20)]] * 64


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_duplicates_give_labels(device, algorithm):
    model = KNeighborsClassifier(1, algorithm=algorithm).fit(
        np.c_[[0, 0, 5, 5, 5]], [7, 7, 9, 9, 9]
    )
    assert model.predict([[1], [4]]).tolist() == [7, 9]
    assert model.predict(np.empty((0, 1))).shape == (0,)


@pytest.mark.parametrize("algorithm", ["auto", "brute"])
def test_more_pairs_than_an_int32_counts_in_bounded_memory(algorithm):
    rows = np.arange(50_000, dtype=np.float32)[:, None]
    model = NearestNeighbors(1, algorithm=algorithm)
    model.fit(rows[:9]).kneighbors(rows[:9])
    tracemalloc.start()
    indices = model.fit(rows).kneighbors(rows, return_distance=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(indices, rows)
    assert peak < 2**26


@pytest.mark.parametrize(
    ("options", "query", "message"),
    [
        ({}, np.nan, "column 0 contains a missing value"),
        ({}, 1e200, "column 0 is larger than"),
        ({"n_neighbors": 4}, 0, "n_neighbors is 4, but n_samples_fit = 3"),
        ({"p": 3}, 0, "p must be 1"),
        ({"metric": "hamming"}, 0, "metric must be one of"),
        ({"weights": lambda distances: -distances}, 0.5, "weights must return"),
    ],
)
def test_bad_input_is_named(options, query, message):
    model = KNeighborsClassifier(**{"n_neighbors": 1} | options)
    with pytest.raises(ValueError, match=message):
        model.fit(np.c_[[0, 1, 2]], [4, 8, 8]).predict([[query]])


def test_progress_is_shown_when_asked(capsys):
    NearestNeighbors(verbose=True).fit(X).kneighbors(QUERIES)
    assert "12/12" in capsys.readouterr().err


def test_row_weights_are_not_ignored_in_silence():
    with pytest.raises(ValueError, match="takes no row weights"):
        KNeighborsClassifier().fit(TrainData(X, LABELS, weights=np.arange(200.0)))


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
def test_device_rows_stay_there_and_read_as_numpy(emulated, tmp_path, kind):
    X = np.random.default_rng(0).normal(size=(3000, QUERIES.shape[1]))
    y = np.arange(len(X)) // 1000
    expected = kind(device="cpu").fit(X, y)
    rows, targets, queries = map(emulated.cupy.asarray, (X, y, QUERIES))
    kind().fit(rows, targets).predict(queries)  # The first call also tries out the card.
    emulated.counters.reset()
    model = kind().fit(rows[:120], targets[:120])
    answers = model.partial_fit(rows[120:], targets[120:]).predict(queries)
    assert emulated.counters.bytes_to_host + emulated.counters.bytes_to_device < X.nbytes / 4
    np.testing.assert_array_equal(answers.get(), expected.predict(QUERIES))
    rows[:] = 0
    gpuml.save(model, tmp_path / "model")
    for kept in (model, pickle.loads(pickle.dumps(model)), gpuml.load(tmp_path / "model")):
        assert type(kept.rows_) is type(kept.targets_) is np.ndarray
        np.testing.assert_array_equal(kept.rows_, X)
    assert b"cupy" not in pickle.dumps(model)
    assert type(kind().fit(queries, targets[: len(queries)]).kneighbors()[0]) is np.ndarray
    model.set_params(device="cpu").partial_fit(X[:3], y[:3])
    np.testing.assert_array_equal(model.rows_, np.r_[X, X[:3]])


def test_device_queries_stay_on_the_device(emulated):
    model = KNeighborsRegressor().fit(X.astype(np.float32), TARGETS[:, 0])
    queries = emulated.cupy.asarray(QUERIES, np.float32)
    expected = model.predict(QUERIES.astype(np.float32))
    emulated.counters.reset()
    answers = model.predict(queries)
    assert emulated.counters.synchronisations <= 1  # the check for NaN
    assert emulated.counters.bytes_to_device == 0
    np.testing.assert_array_equal(answers.get(), expected)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (1e200, "larger than")])
def test_every_piece_of_a_large_table_is_copied_and_checked(value, message):
    rows = np.asfortranarray(np.random.default_rng(0).normal(size=(3000, 300)))
    model = NearestNeighbors(n_jobs=3).fit(rows)
    kept = rows.copy()
    rows[-1, -1] = value
    with pytest.raises(ValueError, match=f"{message}.* row 2999"):
        model.fit(rows)
    assert np.array_equal(model.rows_, kept)
