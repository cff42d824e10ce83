"""Kernel values against their formulas in float64."""

import numpy as np
import pytest

from gpuml.kernels.svm.kernel_matrix import KINDS, KernelFunction, expansion_of, gram_of
from gpuml.runtime.backend import to_host


def by_formula(name, A, B):
    a, b = A.astype(float)[:, None], B.astype(float)[None]
    products = (a * b).sum(axis=2)
    return {
        "linear": lambda: products,
        "poly": lambda: (0.3 * products - 0.5) ** 5,
        "sigmoid": lambda: np.tanh(0.3 * products - 0.5),
        "rbf": lambda: np.exp(-0.3 * np.square(a - b).sum(axis=2)),
        "chi2": lambda: np.exp(-0.3 * (np.square(a - b) / np.where(a + b, a + b, 1)).sum(axis=2)),
        "intersection": lambda: np.minimum(a, b).sum(axis=2),
    }[name]()


def histograms(n_rows, depth, dtype, seed=0):
    values = np.random.default_rng(seed).normal(size=(n_rows, depth))
    return (np.maximum(values, 0) * 2 / depth**0.5).astype(dtype)


def assert_close(actual, expected, dtype):
    tolerance = 200 * np.finfo(dtype).eps
    np.testing.assert_allclose(to_host(actual), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "n_vectors", "n_queries", "depth", "dtype"),
    [
        *((name, 33, 31, 9, dtype) for name in KINDS for dtype in (np.float32, np.float64)),
        *((name, 131, 3, 9, np.float32) for name in KINDS),
        ("rbf", 0, 1, 1, np.float32),
        ("rbf", 1, 0, 1, np.float32),
        ("rbf", 1, 1, 131, np.float32),
        ("rbf", 200, 130, 2, np.float32),
        ("rbf", 100, 70, 2, np.float64),
    ],
)
def test_expand(backend, name, n_vectors, n_queries, depth, dtype):
    vectors, queries = histograms(n_vectors, depth, dtype), histograms(n_queries, depth, dtype, 1)
    coefficients = histograms(2, n_vectors or 1, dtype, 2)[:, :n_vectors]
    cut, function = n_vectors // 4, KernelFunction(KINDS.index(name), 0.3, -0.5, 5)
    groups = np.array([0, cut, cut, n_vectors])
    placed = [backend.contiguous(array) for array in (vectors, coefficients, queries)]
    sums = backend.xp.ones((3, n_queries))
    expansion_of(backend, function, placed[0], groups, placed[1]).add_to(sums, placed[2])
    values, first, last = by_formula(name, vectors, queries), slice(cut), slice(cut, None)
    expected = [
        coefficients[0, first] @ values[first],
        coefficients[1, first] @ values[first] + coefficients[0, last] @ values[last],
        coefficients[1, last] @ values[last],
    ]
    assert_close(sums, np.stack(expected) + 1, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", ["offset", "distant clumps", "outliers"])
def test_rbf_loses_nothing_to_cancellation(backend, case, dtype):
    rows = histograms(140, 36, float) / 2
    if case == "offset":
        rows += 1e4
    elif case == "distant clumps":
        rows += 10.0 ** (np.arange(140) % 5)[:, None]
    else:
        rows[:8] = np.repeat([1e3, 1e9, 1e17, 1e30], 2)[:, None]
    rows, function = rows.astype(dtype), KernelFunction(KINDS.index("rbf"), 0.3, 0.0, 0)
    gram = gram_of(backend, function, backend.contiguous(rows), np.array([0, 140]))
    members, sizes = np.arange(160, dtype=np.int32)[None] % 140, np.int32([150])
    block = gram.blocks(backend.contiguous(members), backend.contiguous(sizes))[0, :150, :150]
    expected = by_formula("rbf", rows, rows)[np.ix_(members[0, :150], members[0, :150])]
    np.testing.assert_allclose(to_host(block), expected, rtol=0, atol=12 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_columns", [3, 97])
def test_blocks_and_segments(backend, dtype, n_columns):
    rows, random = histograms(170, n_columns, dtype) / n_columns**0.5, np.random.default_rng(0)
    groups, values = np.array([0, 1, 32, 170]), by_formula("rbf", rows, rows)
    function = KernelFunction(KINDS.index("rbf"), 0.3, 0.0, 0)
    gram = gram_of(backend, function, backend.contiguous(rows), groups)
    members, sizes = random.integers(0, 170, (4, 160), np.int32), np.int32([0, 1, 33, 131])
    blocks = to_host(gram.blocks(backend.contiguous(members), backend.contiguous(sizes)))
    for block, chosen, size in zip(blocks, members, sizes, strict=True):
        assert_close(block[:size, :size], values[np.ix_(chosen[:size], chosen[:size])], dtype)

    asked, slots = random.integers(0, 170, 133), random.permutation(133)
    pool, expected = backend.xp.zeros((133, 170), dtype), np.zeros((133, 170))
    gram.fill(pool, backend.contiguous(asked), backend.contiguous(slots), np.array([0, 3, 3, 133]))
    expected[slots[:3], :1], expected[slots[3:], 32:] = (
        values[asked[:3], :1],
        values[asked[3:], 32:],
    )
    assert_close(pool, expected, dtype)
