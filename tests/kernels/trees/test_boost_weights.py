import numpy as np
import pytest

from gpuml.kernels.trees.boost_weights import LARGEST, SMALLEST, leaf_means, reweight, trimmed_units
from gpuml.runtime.backend import resolve, to_host

SIZES = pytest.mark.parametrize("n_rows", [1, 31, 33, 3000])


def spread_weights(n_rows):
    weights = np.random.default_rng(0).lognormal(0, 3, n_rows)
    weights[1::7], weights[2::9] = 0, 1e-140
    return weights


@SIZES
@pytest.mark.parametrize("rescale", [False, True])
def test_each_weight_takes_its_leafs_factor(backend, n_rows, rescale):
    weights, factors = spread_weights(n_rows), np.array([[1e-20, 2], [3, 1e160], [0.5, 7]])
    leaves, labels = np.arange(n_rows, dtype=np.int32) % 3, np.arange(n_rows, dtype=np.uint16) % 2
    products = weights / (weights.max() if rescale else 1) * factors[leaves, labels]
    expected = np.clip(products, SMALLEST, LARGEST) * (weights > 0)
    state = backend.asarray(weights.copy())
    reweight(
        backend, state, backend.asarray(leaves), backend.asarray(labels), factors, rescale=rescale
    )
    np.testing.assert_allclose(to_host(state), expected, rtol=1e-15)


@SIZES
@pytest.mark.parametrize("rate", [1e-9, 0.5, 0.95, 1.0])
def test_only_the_lightest_rows_are_dropped(backend, n_rows, rate):
    weights = spread_weights(n_rows)
    units = to_host(trimmed_units(backend, backend.asarray(weights), rate))
    assert np.array_equal(units, trimmed_units(resolve("cpu"), weights, rate))
    heaviest = np.sort(weights)[::-1]
    cutoff = (
        heaviest[np.searchsorted(np.cumsum(heaviest), rate * weights.sum())] if rate < 1 else 1e-200
    )
    assert units[weights >= cutoff].all()
    assert not units[weights < cutoff / 1.016].any()
    assert 0.99 < units.sum() / 2**30 < 1.01
    kept = weights * (units > 0)
    np.testing.assert_allclose(units, kept / kept.sum() * units.sum(), atol=1.01, rtol=1e-5)


@SIZES
@pytest.mark.parametrize("n_nodes", [3, 1500])
def test_leaf_means_match_weighted_averages(backend, n_rows, n_nodes):
    weights, responses = spread_weights(n_rows) + 1e-3, np.sin(np.arange(n_rows)) * 10
    leaves = np.arange(n_rows, dtype=np.int32) % n_nodes
    shares, means = leaf_means(
        backend, *map(backend.asarray, (weights, responses, leaves)), n_nodes
    )
    totals = np.bincount(leaves, weights, n_nodes)
    np.testing.assert_allclose(shares, totals / totals.sum(), atol=1e-12)
    np.testing.assert_allclose(
        means * totals, np.bincount(leaves, weights * responses, n_nodes), atol=1e-7
    )
