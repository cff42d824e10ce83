from itertools import combinations

import numpy as np
import pytest

from gpuml.kernels.svm.votes import count_votes
from gpuml.runtime.backend import to_host


@pytest.mark.parametrize(("n_classes", "n_queries"), [(3, 0), (2, 1), (31, 33), (33, 31), (4, 600)])
def test_wins_and_margins_with_ties(backend, n_classes, n_queries):
    pairs = list(combinations(range(n_classes), 2))
    decisions = np.random.default_rng(0).integers(-2, 3, (len(pairs), n_queries)) / 4
    table = np.zeros((n_classes, n_classes, n_queries))
    for (one, other), values in zip(pairs, decisions, strict=True):
        table[one, other], table[other, one] = values, -values
    is_second = np.tri(n_classes, k=-1, dtype=bool)[:, :, None]
    wins, margins = map(to_host, count_votes(backend, backend.contiguous(decisions), n_classes))
    np.testing.assert_array_equal(wins, ((table > 0) | ((table == 0) & is_second)).sum(axis=1))
    np.testing.assert_array_equal(margins, table.sum(axis=1))
