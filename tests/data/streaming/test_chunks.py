"""The memory budget, and rows that come in chunks."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gpuml
from gpuml.data.arguments import source_of
from gpuml.data.encoding.columns import Columns
from gpuml.data.streaming.chunks import Encoding
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.schema import class_codes, classes_of, columns_of
from gpuml.data.streaming.sources import ArraySource
from gpuml.runtime.backend import resolve, to_host
from gpuml.runtime.memory import MemoryBudgetError
from gpuml.runtime.staging import staged
from tests.support.sources import WAYS, Elsewhere, batches, fit_in_pieces, mapped

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(-99, 99, (500, 6)).astype(np.int16)
LABELS = np.array(["ant", "bee", "wasp"])[np.arange(500) // 200]
WEIGHTS = RANDOM.random(500) * (np.arange(500) > 200)
SOURCES = {
    "array": ArraySource,
    "batches": lambda *parts: source_of(batches(*parts)),
    "elsewhere": Elsewhere,
}


def rows_of(source):
    backend = resolve()
    return ChunkedRows(backend, source, Encoding(columns_of(backend, source), "a test", None), 8)


def weighted_sums(backend, chunk, factors):
    return chunk.weights @ chunk.X.astype(np.float64) * backend.asarray(factors), len(chunk)


@pytest.mark.parametrize("budget", [2000, "1GB"])
@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_gives_the_whole_table(device, kind, budget):
    with gpuml.use_memory_budget(budget):
        rows = rows_of(SOURCES[kind](X, LABELS, WEIGHTS))
    sums, count = rows.total(weighted_sums, rows.backend.xp.arange(6))
    np.testing.assert_allclose(to_host(sums), WEIGHTS @ X * np.arange(6))
    assert (count, len(rows), rows.largest_weight) == (500, 500, WEIGHTS.max())
    classes = classes_of(rows)
    codes = np.concatenate([to_host(part) for part in rows.map(class_codes, classes)])
    assert classes[codes].tolist() == LABELS.tolist()
    chosen = np.array([499, 0, 250, 0, 7])
    chunk = rows.take(chosen)
    assert to_host(chunk.X).tolist() == X[chosen].tolist()
    assert to_host(chunk.weights).tolist() == WEIGHTS[chosen].tolist()
    assert to_host(rows.matrix("a test")).tolist() == X.tolist()


@pytest.mark.parametrize("kind", ["batches", "elsewhere"])
def test_columns_are_those_of_the_whole_table(kind):
    frame = pd.DataFrame({"size": X[:, 0], "name": LABELS.astype(object), "day": None})
    frame.loc[:170, "name"] = None
    frame.loc[400:, "day"] = pd.Timestamp("2020-01-02")
    found, whole = columns_of(resolve(), SOURCES[kind](frame)), Columns.of(frame)
    assert found.categories[1].tolist() == ["ant", "bee", "wasp"]
    assert (found.names, found.dates, found.dtype) == (whole.names, [2], whole.dtype)


@pytest.mark.parametrize(
    ("size", "expected"), [(7, 7), ("1e3", 1000), ("2 kB", 2000), ("1.5GiB", 3 * 2**29)]
)
def test_the_budget_can_be_set(monkeypatch, size, expected):
    monkeypatch.setenv("GPUML_MEMORY_BUDGET", "5MB")
    with gpuml.use_memory_budget(size):
        assert resolve().budget == expected
    assert resolve().memory_budget() == 5_000_000


@pytest.mark.parametrize("size", [0, -1, "lots", "5 GHz", None, True, float("nan")])
def test_a_bad_budget_is_refused(size):
    with pytest.raises(ValueError, match="memory budget must be"), gpuml.use_memory_budget(size):
        pass


def test_what_cannot_fit_is_refused_with_the_sizes(emulated, monkeypatch):
    with gpuml.use_memory_budget(20), pytest.raises(MemoryBudgetError, match=r"32 bytes .* 20 are"):
        rows_of(ArraySource(X))
    monkeypatch.setattr(emulated.card, "free_bytes", 1000)
    with pytest.raises(MemoryBudgetError, match=r"1,001 bytes .* 1,000 are available on cuda:0"):
        resolve().require_memory(1001, "a test")
    with pytest.raises(MemoryBudgetError, match="available on the host"):
        resolve().require_host_memory(2**60, "a test")


def test_a_gpu_is_sent_the_next_chunk_before_it_works_on_this_one(gpu):
    buffer, events = np.empty((3, 2)), []

    def items():
        for index in range(5):
            buffer[...] = index
            events.append(f"read {index}")
            yield index, buffer

    matrices = []
    for index, matrix in staged(resolve(), items()):
        events.append(f"work {index}")
        matrices.append(matrix)
        assert (to_host(matrix) == index).all()
    assert events[:4] == ["read 0", "read 1", "work 0", "read 2"]
    assert [to_host(matrix).max() for matrix in matrices] == [0, 1, 2, 3, 4]


def test_predictions_stream(device, tmp_path):
    model = gpuml.DecisionTreeClassifier(max_depth=3, device="cpu").fit(X, LABELS)
    expected = model.predict(X)
    model.device = None
    with gpuml.use_memory_budget(5000):
        for table in (mapped(tmp_path, X.astype(">i2")), pd.DataFrame(X), batches(X)):
            assert model.predict(table).tolist() == expected.tolist()
        assert model.score(batches(X, LABELS)) == (expected == LABELS).mean()
        shares = model.predict_proba(resolve().asarray(X))
    assert model.classes_[to_host(shares).argmax(axis=1)].tolist() == expected.tolist()


def test_a_prediction_converts_no_whole_copy():
    table = np.ones((100_000, 50), np.uint8)
    model = gpuml.DecisionTreeRegressor().fit(table[:9], np.arange(9))
    model.predict(table[:9])
    tracemalloc.start()
    with gpuml.use_memory_budget("1MB"):
        model.predict(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table.nbytes  # The converted copy would take four times that.


def test_batches_serve_as_any_train_data():
    frame = pd.DataFrame({"size": X[:, 0], "kind": LABELS})
    frame.loc[:119, "kind"] = None
    data = gpuml.TrainData.from_batches(
        lambda: (frame[start : start + 100] for start in range(0, 500, 100)), "kind"
    )
    assert (len(data), data.n_unlabelled, data.names) == (380, 120, ["size"])
    assert data.y.tolist() == LABELS[120:].tolist()
    assert [len(part) for part in data.split(0.25)] == [285, 95]


def test_batches_that_cannot_be_read_again_are_refused():
    with pytest.raises(ValueError, match="iterated again"):
        gpuml.TrainData.from_batches(iter([X]))
    shuffled = gpuml.TrainData.from_batches(lambda: [RANDOM.permutation(X)])
    with pytest.raises(ValueError, match="changed between two passes"):
        rows_of(source_of(shuffled))
    with pytest.raises(ValueError, match="rows from 500 on have other columns"):
        rows_of(source_of(gpuml.TrainData.from_batches([X, X[:, 1:]])))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        (0, np.nan, r"X column 0 contains a missing value \(NaN\) in row 456"),
        (0, 1e200, "magnitude in row 456"),
        (1, 0.5, "y holds 0.5 in row 456"),
        (2, -1, "negative in row 456"),
    ],
)
def test_errors_count_rows_from_the_start_of_the_table(device, way, part, value, message):
    parts = [X.astype(float), np.arange(500.0) % 2, np.ones(500)]
    parts[part][456] = value
    with pytest.raises(ValueError, match=message):
        fit_in_pieces(way, gpuml.NormalBayesClassifier(), *parts, budget=10_000)


@pytest.mark.parametrize(
    "model", [gpuml.NormalBayesClassifier(), gpuml.VariationalPCA(1)], ids=repr
)
def test_errors_in_predictions_count_rows_likewise(device, model):
    model = clone(model).fit(X, LABELS)
    answer = getattr(model, "predict", None) or model.transform
    with gpuml.use_memory_budget(10_000), pytest.raises(ValueError, match=r"infinity .* row 456"):
        answer(np.where(np.arange(500)[:, None] == 456, np.inf, X))
