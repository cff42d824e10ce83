import math
from fractions import Fraction

import numpy as np
import pytest

from gpuml.kernels.trees.binning import NO_EDGE, Codes, edges_of, encode_bins
from gpuml.kernels.trees.float_keys import from_ranks, to_ranks
from gpuml.models.tree.binning import bin_table
from gpuml.runtime.backend import to_host


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ranks_keep_the_order_and_come_back(backend, dtype):
    limits = np.finfo(dtype)
    positive = np.array([limits.smallest_subnormal, limits.tiny, 1, limits.max, np.inf], dtype)
    values = np.concatenate([-positive[::-1], np.array([-0.0, 0.0], dtype), positive])
    ranks = to_ranks(backend.xp, backend.asarray(values))
    assert np.array_equal(np.sign(np.diff(to_host(ranks))), values[1:] > values[:-1])
    assert np.array_equal(to_host(from_ranks(backend.xp, ranks, values.dtype)), values)


def direct_edges(column):
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(values) + np.isnan(column).any() <= 256:
        return values if len(values) else np.zeros(1, column.dtype), True
    counted = np.repeat(values, np.minimum(counts, math.ceil(len(column) / 255)))
    ends = [math.ceil(Fraction(code * len(counted), 255)) - 1 for code in range(1, 256)]
    return np.unique(counted[ends]), False


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [1, 256, 257, 3000])
def test_edges_share_the_values_evenly(backend, n_rows, dtype):
    random, places = np.random.default_rng(0), np.arange(n_rows)
    normal, is_rare = random.normal(size=n_rows), places % 7 == 0
    columns = [normal, normal * is_rare, normal * 1e-42, normal.round(2), normal + np.nan]
    columns += [np.where(is_rare, np.nan, own) for own in (normal, places % 255, places % 256)]
    sample = np.array([*columns, places % 256, places % 257], dtype)
    edges, has_few = map(to_host, edges_of(backend, backend.asarray(sample.copy())))
    for column, own, is_few in zip(sample, edges, has_few, strict=True):
        expected, expected_few = direct_edges(column)
        assert own.tolist() == to_ranks(np, expected).tolist() + [NO_EDGE] * (256 - len(expected))
        assert is_few == expected_few


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(0, 2), (1, 1), (31, 33), (33, 31), (700, 70), (140, 300)])
def test_codes_match_searchsorted(backend, shape, dtype):
    random = np.random.default_rng(0)
    n_rows, n_columns = shape
    X = random.integers(-150, 150, shape).astype(dtype)
    X[random.random(shape) < 0.02] = np.nan
    n_edges = np.resize([256, 1, 2, 100, 129], n_columns).astype(np.int32)
    listed = np.arange(n_columns, dtype=np.int32)[np.arange(n_columns) != 1]
    edges = np.full((n_columns, 256), np.iinfo(np.int64).max)
    expected, mixed = np.zeros(shape, np.uint8), np.zeros((n_columns, 256), np.uint8)
    for column in listed:
        own = np.sort(random.choice(np.arange(-140, 140), n_edges[column], False)).astype(dtype)
        edges[column, : len(own)] = to_ranks(np, own)
        values = X[:, column]
        found = np.minimum(np.searchsorted(own, values), len(own) - 1)
        expected[:, column] = np.where(np.isnan(values), 255, found)
        mixed[column, found[(own[found] != values) & ~np.isnan(values)]] = 1

    shapes = shape, (n_columns, n_rows), (n_columns, 256), n_columns
    codes = Codes(*(backend.xp.zeros(size, np.uint8) for size in shapes))
    encode_bins(backend, *map(backend.asarray, (X, edges, n_edges, listed)), codes)
    assert np.array_equal(to_host(codes.by_row), expected)
    assert np.array_equal(to_host(codes.by_column), expected.T)
    assert np.array_equal(to_host(codes.mixed), mixed)
    assert np.array_equal(to_host(codes.has_missing)[listed], np.isnan(X).any(axis=0)[listed])


def test_values_that_the_sample_misses_still_get_bins(backend):
    X = np.zeros((40_000, 4), np.float32)
    X[:, 0], X[:, 1] = np.arange(len(X)), np.arange(len(X)) % 3
    X[::200, 3] = np.arange(200)
    table = bin_table(backend, backend.asarray(X), [1])
    codes = to_host(table.codes.by_row)
    assert np.array_equal(codes[:, 1:], X[:, 1:])
    assert np.abs(np.bincount(codes[:, 0]) - len(X) / 255).max() < 12
