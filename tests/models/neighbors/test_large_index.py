"""Stored rows that the budget has no room for."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gpuml
from gpuml.data.streaming.sources import is_mapped
from gpuml.models.neighbors import slabs
from tests.support import sources

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.integers(-2, 3, (600, 5)).astype(np.float32)  # Full of ties.
QUERIES = RANDOM.integers(-2, 3, (24, 5)) + 0.5
BUDGET = 11_000


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine"])
@pytest.mark.parametrize("k", [4, 50])
def test_slabs_give_the_same_bits(device, monkeypatch, metric, k):
    expected = gpuml.NearestNeighbors(k, metric=metric).fit(ROWS).kneighbors(QUERIES)
    sizes, build = [], slabs.build_index
    monkeypatch.setattr(slabs, "build_index", lambda *a: sizes.append(len(a[1])) or build(*a))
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


def test_only_a_read_only_map_is_used_in_place(tmp_path):
    table, writable = sources.mapped(tmp_path, ROWS), ROWS.copy()
    with gpuml.use_memory_budget(BUDGET):
        in_place, copied = (gpuml.NearestNeighbors().fit(rows) for rows in (table, writable))
    writable[:] = 0
    assert np.shares_memory(in_place.rows_, table)
    gpuml.save(in_place, tmp_path / "m")
    for model in (copied, gpuml.load(tmp_path / "m")):
        np.testing.assert_array_equal(model.rows_, ROWS)
