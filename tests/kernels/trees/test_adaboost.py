"""The published algorithms are the reference in tests/models/ensemble/test_boosting.py."""

import numpy as np
import pytest

from gpuml.kernels.trees import adaboost
from gpuml.kernels.trees.adaboost.cpu_weights import reweight, trimmed_units
from gpuml.kernels.trees.grow import Limits
from gpuml.models.tree.binning import bin_table
from gpuml.runtime.backend import resolve
from tests.support import trees

SIZES = pytest.mark.parametrize("n_rows", [1, 31, 33, 3000])


def spread_weights(n_rows):
    weights = np.random.default_rng(0).lognormal(0, 3, n_rows)
    weights[1::7], weights[2::9] = 0, 1e-140
    return weights


@SIZES
def test_each_weight_takes_its_leafs_factor(n_rows):
    weights, factors = spread_weights(n_rows), np.array([[1e-20, 2], [3, 1e160], [0.5, 7]])
    leaves, labels = np.arange(n_rows, dtype=np.int32) % 3, np.arange(n_rows, dtype=np.uint16) % 2
    products = np.clip(weights * factors[leaves, labels], adaboost.SMALLEST, adaboost.LARGEST)
    expected = products * (weights > 0)
    reweight(weights, leaves, labels, factors)
    np.testing.assert_array_equal(weights, expected)


@SIZES
@pytest.mark.parametrize("rate", [1e-9, 0.5, 0.95, 1.0])
def test_only_the_lightest_rows_are_dropped(n_rows, rate):
    weights = spread_weights(n_rows)
    units = trimmed_units(weights, rate)
    heaviest = np.sort(weights)[::-1]
    cutoff = (
        heaviest[np.searchsorted(np.cumsum(heaviest), rate * weights.sum())] if rate < 1 else 1e-200
    )
    assert units[weights >= cutoff].all()
    assert not units[weights < cutoff / 1.016].any()
    assert 0.99 < units.sum() / 2**30 < 1.01
    kept = weights * (units > 0)
    np.testing.assert_allclose(units, kept / kept.sum() * units.sum(), atol=1.01, rtol=1e-5)


def boosted(device, n_rows, limits, settings, n_rounds):
    backend, (X, signal) = resolve(device), trees.awkward_table(n_rows)
    weights = spread_weights(n_rows) ** 0.25
    rounds = adaboost.start_rounds(
        bin_table(backend, X, [1, 2]),
        backend.asarray(signal > 1, np.uint16),
        backend.asarray(weights / weights.max()),
        Limits(7, 1, 2, 1, 0.0, 0.0, 0.0, 2, 0, True, 1.0)._replace(**limits),
        settings,
        np.arange(n_rounds, dtype=np.uint64),
    )
    rounds.add_rounds(1)
    rounds.add_rounds(n_rounds - 1)
    return rounds, *rounds.trees()


@pytest.mark.parametrize(
    ("variant", "n_rows", "limits"),
    [
        (adaboost.GENTLE, 1, {}),
        (adaboost.REAL, 31, {"max_depth": 3}),
        (adaboost.LOGIT, 33, {"max_depth": 11}),
        (adaboost.DISCRETE, 300, {"n_candidates": 2, "in_column_order": False}),
        (adaboost.LOGIT, 700, {"max_depth": 3, "min_weight_fraction_leaf": 0.1}),
        (adaboost.GENTLE, 5000, {"max_depth": 2}),
    ],
    ids=str,
)
def test_both_bodies_agree(gpu, variant, n_rows, limits):
    job = n_rows, limits, adaboost.Settings(variant, 0.95, 0.7), 3
    (_, found, scores), (_, expected, cpu_scores) = boosted(gpu, *job), boosted("cpu", *job)
    trees.assert_same_forest(found, expected)
    np.testing.assert_array_equal(scores, cpu_scores)


@pytest.mark.parametrize("limits", [{}, {"min_samples_leaf": 2}], ids=["heap", "any tree"])
def test_a_round_that_trimming_misled_is_run_again(gpu, limits, monkeypatch):
    monkeypatch.setattr("gpuml.kernels.trees.adaboost.cuda._MOST_ATTEMPTS", 3)
    job = 200, limits, adaboost.Settings(adaboost.DISCRETE, 0.1, 1.0), 8
    (_, found, scores), (rounds, expected, cpu_scores) = boosted(gpu, *job), boosted("cpu", *job)
    assert rounds.next_pause > 2
    trees.assert_same_forest(found, expected)
    np.testing.assert_array_equal(scores, cpu_scores)
