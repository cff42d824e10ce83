"""Both bodies return the bits of a direct float64 search."""

from unittest import mock

import numpy as np
import pytest

from gpuml.kernels.distance.knn import Metric, build_index, find_neighbors
from gpuml.runtime.backend import Backend, to_host

METRICS = pytest.mark.parametrize("metric", Metric, ids=lambda metric: metric.name)


def direct(rows, queries, k, metric):
    def summed(terms):
        return terms.cumsum(axis=-1)[..., -1]  # in column order, unlike `sum`

    q, x = queries.astype(float)[:, None], rows.astype(float)[None]
    if metric == Metric.COSINE:
        lengths = np.sqrt(summed(q * q)) * np.sqrt(summed(x * x))
        distances = np.clip(1 - summed(q * x) / np.where(lengths > 0, lengths, 1), 0, 2)
    elif metric == Metric.INNER_PRODUCT:
        distances = -summed(q * x)
    else:
        distances = summed(np.abs(q - x) if metric == Metric.MANHATTAN else (q - x) ** 2)
    order = np.argsort(distances, kind="stable")[:, :k]
    return np.take_along_axis(distances, order, 1), order


def check(backend, rows, queries, k, metric):
    if metric == Metric.INNER_PRODUCT and backend.name != "cpu":
        pytest.skip("the CUDA body has no inner product yet")
    expected = direct(rows, queries, k, metric)
    for tree in (False, True) if backend.name == "cpu" else (None,):
        index = build_index(backend, backend.contiguous(rows), metric, tree)
        found = find_neighbors(backend, index, backend.contiguous(queries), k)
        np.testing.assert_array_equal(to_host(found[1]), expected[1])
        np.testing.assert_array_equal(to_host(found[0]), expected[0])
        if tree is False:  # The CPU has two scans, and takes one by the size of the work.
            for slight in (0, 2**62):
                with mock.patch(
                    "gpuml.kernels.distance.knn.cpu_scan._FEWEST_CELLS_FOR_TILES", slight
                ):
                    found = find_neighbors(backend, index, backend.contiguous(queries, float), k)
                np.testing.assert_array_equal(found, expected)


@METRICS
@pytest.mark.parametrize(
    ("n_rows", "n_queries", "n_columns", "k"),
    [
        (1, 1, 1, 1),
        (31, 0, 2, 3),
        (33, 31, 33, 33),
        (300, 2, 31, 300),
        (290, 3, 9, 150),
        (150, 131, 3, 2),
        (1300, 7, 17, 10),
    ],
)
def test_sizes(backend, metric, n_rows, n_queries, n_columns, k):
    values = np.random.default_rng(0).normal(size=(n_rows + n_queries, n_columns))
    check(backend, values[:n_rows].astype(np.float32), values[n_rows:], k, metric)


def hard_rows(case):
    random = np.random.default_rng(1)
    rows = random.normal(size=(700, 6))
    match case:
        case "ties":
            return random.integers(-1, 2, (700, 3)).astype(np.float32)
        case "all equal":
            return np.ones((700, 6))
        case "offset":
            return rows + 1e12
        case "distant clumps":  # Within one, float32 sees nothing but rounding.
            return rows + 1e5 * random.integers(-1, 2, (700, 1)) ** 3
        case "outliers":
            rows[::50] *= 10.0 ** random.integers(5, 90, (14, 1))
            return rows
        case "largest float32":
            return (np.sign(rows) * 3e38 / (1 + rows**2)).astype(np.float32)
        case "subnormal float32":
            return (rows * 1e-42).astype(np.float32)
        case "finer than float32":
            return np.sign(rows) + 1e-9 * random.normal(size=rows.shape)
        case _:
            return np.sort(rows, axis=0)


@METRICS
@pytest.mark.parametrize(
    "case",
    [
        "ties",
        "all equal",
        "offset",
        "distant clumps",
        "outliers",
        "largest float32",
        "subnormal float32",
        "finer than float32",
        "sorted",
    ],
)
def test_hard_rows(backend, metric, case):
    rows = hard_rows(case)
    queries = np.concatenate([rows[::175], rows[3:6] / 2, 0 * rows[:1]])
    check(backend, rows, queries, 4, metric)


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize(("n_columns", "n_queries"), [(100, 1), (100, 2), (8, 50)])
def test_threads_share_rows_or_queries(n_threads, n_columns, n_queries):
    rows = np.random.default_rng(2).integers(0, 2, (32_000, n_columns)).astype(np.float32)
    check(Backend(np, None, n_threads), rows, rows[:n_queries], 20, Metric.EUCLIDEAN)


@pytest.mark.parametrize("case", ["plain", "flat", "ties", "offset", "outliers"])
@pytest.mark.parametrize(("n_threads", "n_queries"), [(1, 0), (1, 40), (2, 3)])
def test_sketches_lose_no_neighbour(case, n_threads, n_queries, monkeypatch):
    monkeypatch.setattr("gpuml.kernels.distance.knn.cpu_scan._CELLS_FOR_A_THREAD", 2**10)
    random, backend = np.random.default_rng(3), Backend(np, None, n_threads)
    latent = random.integers(0, 4, (4200, 4)) if case == "ties" else random.normal(size=(4200, 4))
    rows = latent @ random.integers(-3, 4, (4, 100)).astype(float)
    if case not in ("flat", "ties"):  # Without noise, a sketch's distance is the row's own.
        rows += 0.3 * random.normal(size=rows.shape) + (1e13 if case == "offset" else 0)
    if case == "outliers":
        rows[::60] *= 10.0 ** random.integers(3, 90, (70, 1))
    assert build_index(backend, rows, Metric.EUCLIDEAN)._sketcher is not None
    queries = rows[: 20 * n_queries : 20].copy()
    queries[1::2] = queries[1::2] / 2 + rows[1] / 2
    check(backend, rows, queries, 7, Metric.EUCLIDEAN)
