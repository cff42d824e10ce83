import numpy as np
import pytest

from gpuml.kernels.sparse.products import (
    gram,
    product,
    round_trip,
    sparse_moments,
    transposed_product,
)
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime.backend import resolve, to_host


def holed(shape, dtype=np.float64, share=0.4):
    random = np.random.default_rng(0)
    return (random.normal(size=shape) * (random.random(shape) < share)).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "count", "dtype"),
    [
        ((0, 3), 2, np.float64),
        ((1, 1), 1, np.float32),
        ((31, 33), 3, np.float32),
        ((33, 31), 35, np.float64),
        ((3, 3000), 1, np.float64),
        ((3000, 2), 9, np.float64),
    ],
)
def test_products_equal_the_dense_ones(backend, shape, count, dtype):
    X = holed(shape, dtype)
    rows, right, left = SparseRows.of(X).on(backend), *(holed((n, count)) for n in shape[::-1])
    np.testing.assert_allclose(to_host(product(backend, rows, right)), X @ right, atol=1e-12)
    found = transposed_product(backend, rows, left)
    np.testing.assert_allclose(to_host(found), X.T @ left, atol=1e-12)


@pytest.mark.parametrize("shape", [(1, 1), (33, 31)])
@pytest.mark.parametrize("count", [1, 3])
def test_products_with_the_gram_matrix(backend, shape, count):
    X, vectors, shifts = (
        holed(shape, np.float32),
        holed((shape[1], count)),
        np.arange(1.0, count + 1),
    )
    rows, weights = SparseRows.of(X).on(backend), np.linspace(2, 0, len(X))
    for given, factors in ((None, np.ones(len(X))), (backend.asarray(weights), weights)):
        found = to_host(gram(backend, rows, given))
        np.testing.assert_allclose(found, X.T * factors @ X, atol=1e-12)
        products, sums = map(
            to_host, round_trip(backend, rows, vectors, backend.asarray(shifts), given)
        )
        scores = (X @ vectors - shifts) * factors[:, None]
        np.testing.assert_allclose(products, X.T @ scores, atol=1e-12)
        np.testing.assert_allclose(sums, scores.sum(axis=0), atol=1e-12)


def test_moments_are_exact_beside_an_offset(backend):
    X, weights = holed((300, 5)), np.abs(holed((300,), share=0.8))
    X[:, 0], X[:, 1], X[:, 2] = X[:, 0] + 1e9, 0, 7
    rows = SparseRows.of(X).on(backend)
    moments, largest = sparse_moments(backend, rows, backend.asarray(weights))
    mean = X[0] + np.average(X - X[0], 0, weights)
    np.testing.assert_allclose(moments.mean, mean, rtol=1e-12)
    np.testing.assert_allclose(moments.scatter, weights @ (X - mean) ** 2, rtol=1e-9)
    np.testing.assert_array_equal(largest, np.abs(X[weights > 0]).max(axis=0))


def test_sums_do_not_depend_on_the_threads():
    rows, dense = SparseRows.of(holed((20_000, 40))), holed((20_000,))
    one, three = (transposed_product(resolve("cpu", n), rows, dense) for n in (1, 3))
    np.testing.assert_array_equal(one, three)
    np.testing.assert_allclose(one, dense @ rows.dense())


def test_rows_are_picked_joined_and_turned_as_dense_ones_are(backend):
    X = holed((9, 6))
    rows = SparseRows.of(backend.asarray(X))
    for chosen in (slice(2, 5), slice(4, 4), slice(None, None, 2), X[:, 0] > 0, [7, 0, 7], []):
        np.testing.assert_array_equal(to_host(rows[chosen].dense()), X[chosen])
    np.testing.assert_array_equal(to_host(rows.T.dense()), X.T)
    np.testing.assert_array_equal(to_host(rows.only_columns([1, 4]).dense()), X[:, [1, 4]])
    joined = SparseRows.joined([rows[5:], rows[:5]])
    np.testing.assert_array_equal(to_host(joined.dense()), np.roll(X, 4, axis=0))
