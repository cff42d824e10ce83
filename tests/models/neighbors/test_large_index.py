"""Stored rows that the budget has no room for."""

import copy

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gpuml
from gpuml.data.streaming.sources import is_mapped
from gpuml.models.neighbors import slabs, storage
from tests.support import sources

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.integers(-2, 3, (600, 5)).astype(np.float32)  # Full of ties.
QUERIES = RANDOM.integers(-2, 3, (24, 5)) + 0.5
BUDGET = 11_000


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine"])
@pytest.mark.parametrize("k", [4, 50])
def test_slabs_give_the_same_bits(device, monkeypatch, metric, k):
    expected = gpuml.NearestNeighbors(k, metric=metric).fit(ROWS).kneighbors(QUERIES)
    sizes, build = [], slabs.Index
    monkeypatch.setattr(slabs, "Index", lambda *a: sizes.append(len(a[1])) or build(*a))
    with gpuml.use_memory_budget(BUDGET):
        found = gpuml.NearestNeighbors(k, metric=metric).fit(ROWS).kneighbors(QUERIES)
    np.testing.assert_array_equal(found, expected)
    assert 0 < max(sizes) < 100
    if metric != "cosine":
        direct = np.argsort(cdist(QUERIES, ROWS, metric), axis=1, kind="stable")[:, :k]
        np.testing.assert_array_equal(found[1], direct)


def test_own_rows_in_chunks(device):
    expected = gpuml.NearestNeighbors(3).fit(ROWS[:60, :2]).kneighbors()
    with gpuml.use_memory_budget(3000):
        found = gpuml.NearestNeighbors(3).fit(ROWS[:60, :2]).kneighbors()
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("way", sources.WAYS)
def test_rows_in_pieces_wait_in_a_file(way):
    labels, more = np.sort(RANDOM.choice(["a", "b", "c"], len(ROWS))), QUERIES + 1e-9
    whole = gpuml.KNeighborsClassifier(weights="distance").fit(ROWS, labels)
    model = gpuml.KNeighborsClassifier(weights="distance")
    sources.fit_in_pieces(way, model, ROWS, labels, budget=BUDGET)
    with gpuml.use_memory_budget(BUDGET):
        shares = model.partial_fit(more, ["d"] * 24).predict_proba(sources.batches(QUERIES))
    assert is_mapped(model.rows_)
    np.testing.assert_array_equal(model.rows_, whole.partial_fit(more, ["d"] * 24).rows_)
    np.testing.assert_array_equal(shares, whole.predict_proba(QUERIES))


def test_a_mapped_file_may_change_after_the_fit(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    with gpuml.use_memory_budget(BUDGET):
        model = gpuml.NearestNeighbors().fit(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    np.load(tmp_path / "rows.npy", mmap_mode="r+")[:] = 0
    gpuml.save(model, tmp_path / "m")
    for kept in (model, gpuml.load(tmp_path / "m")):
        np.testing.assert_array_equal(kept.rows_, ROWS)


@pytest.mark.parametrize("budget", [2**30, 2000], ids=["in memory", "in a file"])
def test_partial_fit_writes_each_row_only_a_few_times(monkeypatch, budget):
    written = []
    for buffer in (storage._Memory, storage._File):

        def write(self, chunk, original=buffer.write):
            written.append(len(chunk))
            original(self, chunk)

        monkeypatch.setattr(buffer, "write", write)
    model, labels = gpuml.KNeighborsClassifier(), np.arange(len(ROWS)) // 100
    with gpuml.use_memory_budget(budget):
        for batch in np.split(np.arange(len(ROWS)), 100):
            model.partial_fit(ROWS[batch], labels[batch])
    assert sum(written) < 2 * 5 * len(ROWS)  # of rows and labels; copying all would make it 2 * 50
    assert is_mapped(model.rows_) == (budget == 2000)
    np.testing.assert_array_equal(model.rows_, ROWS)
    np.testing.assert_array_equal(model.targets_, labels)


@pytest.mark.parametrize("budget", [2**30, 2000], ids=["in memory", "in a file"])
def test_copies_of_a_model_grow_apart(budget):
    with gpuml.use_memory_budget(budget):
        model = gpuml.NearestNeighbors().fit(ROWS[:300]).partial_fit(ROWS[300:310])
        twin = copy.copy(model).partial_fit(ROWS[320:330])
        model.partial_fit(ROWS[310:320])
    np.testing.assert_array_equal(model.rows_, ROWS[:320])
    np.testing.assert_array_equal(twin.rows_, np.r_[ROWS[:310], ROWS[320:330]])
