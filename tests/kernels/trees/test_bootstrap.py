from bisect import bisect_right

import numpy as np
import pytest

from gpuml.kernels.trees.bootstrap import count_draws
from gpuml.runtime.backend import to_host
from tests.support.trees import hashed

KEYS = np.array([0, 1, 2**64 - 1], np.uint64)


def test_the_reference_hash_is_splitmix64():
    assert hashed(1234567, 0, 0) == 6457827717110365317


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("n_rows", "n_draws"), [(1, 1), (5, 0), (31, 33), (33, 31), (700, 5000)])
def test_counts_match_a_direct_loop(backend, n_rows, n_draws, weighted):
    weights = (np.arange(n_rows) + 1) % 4 * 10**12 if weighted else np.ones(n_rows, np.int64)
    sums = np.cumsum(weights).tolist()
    expected = np.zeros((len(KEYS), n_rows), np.uint32)
    for tree, key in enumerate(KEYS):
        for i in range(n_draws):
            expected[tree, bisect_right(sums, hashed(key, 3, i) * sums[-1] >> 64)] += 1
    cumulative = backend.asarray(np.array(sums)) if weighted else None
    counts = to_host(count_draws(backend, KEYS, n_rows, n_draws, cumulative))
    np.testing.assert_array_equal(counts, expected, strict=True)
    assert not counts[:, weights == 0].any()
