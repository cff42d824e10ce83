"""The search among sparse rows returns the bits of a direct one among dense rows."""

import numpy as np
import pytest

from gpuml.kernels.sparse.knn import build_index, find_neighbors
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime.backend import to_host
from tests.kernels.distance.test_knn import METRICS, direct


def check(backend, rows, queries, k, metric):
    index = build_index(backend, SparseRows.of(rows).on(backend), metric)
    found = find_neighbors(backend, index, SparseRows.of(queries).on(backend), k)
    for own, expected in zip(found, direct(rows, queries, k, metric), strict=True):
        np.testing.assert_array_equal(to_host(own), expected)


def skewed(n_rows, n_columns):
    """The first columns are nearly full, and the last nearly empty."""
    random = np.random.default_rng(0)
    is_stored = random.random((n_rows, n_columns)) < 0.9 / np.arange(1, n_columns + 1) ** 0.7
    return random.normal(size=is_stored.shape) * is_stored


@METRICS
@pytest.mark.parametrize(
    ("n_rows", "n_queries", "n_columns", "k"),
    [(1, 1, 1, 1), (31, 0, 2, 3), (33, 3, 31, 33), (4200, 2, 40, 4)],
)
def test_sizes(backend, metric, n_rows, n_queries, n_columns, k):
    values = skewed(n_rows + n_queries, n_columns)
    check(backend, values[:n_rows], values[n_rows:], k, metric)


@METRICS
def test_ties_offsets_and_rows_that_are_empty_or_full(backend, metric):
    rows = np.sign(skewed(100, 140))
    rows[3], rows[4], rows[50:60] = 0, 1, rows[:10]
    rows[::3, 7] += 1e9
    check(backend, rows, rows[:6], 7, metric)
