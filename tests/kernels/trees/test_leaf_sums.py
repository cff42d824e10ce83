import numpy as np
import pytest

from gpuml.kernels.trees.leaf_sums import leaf_means


@pytest.mark.parametrize("n_rows", [1, 31, 33, 3000])
@pytest.mark.parametrize("n_nodes", [3, 2500])
def test_leaf_means_match_weighted_averages(backend, n_rows, n_nodes):
    weights, responses = (
        np.random.default_rng(0).lognormal(0, 3, n_rows),
        np.sin(np.arange(n_rows)) * 10,
    )
    leaves = np.arange(n_rows, dtype=np.int32) % n_nodes
    shares, means = leaf_means(
        backend, *map(backend.asarray, (weights, responses, leaves)), n_nodes
    )
    totals = np.bincount(leaves, weights, n_nodes)
    np.testing.assert_allclose(shares, totals / totals.sum(), atol=1e-12)
    np.testing.assert_allclose(
        means * totals, np.bincount(leaves, weights * responses, n_nodes), atol=1e-7
    )
