"""Each step of the working-set solver against its definition."""

import numpy as np
import pytest
from scipy.optimize import minimize

from gpuml.kernels.svm import smo
from gpuml.runtime.backend import to_host


def problem(backend, lengths, capacity, seed=0):
    """One problem for each two lengths, with some variables at each bound and some free."""
    random, n_problems, n = np.random.default_rng(seed), len(lengths) // 2, sum(lengths)
    signs = np.repeat([1, -1] * n_problems, lengths)
    costs = random.uniform(1, 2, n)
    values = signs * costs * random.choice([0, 0.5, 1], n)
    duals = smo.Duals(
        np.cumsum([0, *lengths]),
        np.arange(len(lengths)) * 7,
        costs,
        values,
        random.uniform(-1, 1, n),
        np.zeros(n, np.uint8),
        np.full(n_problems, np.inf),
        np.zeros(n_problems, np.int64),
    )
    members, rows = np.zeros((2, n_problems, capacity), np.int32)
    sets = smo.WorkingSets(members, rows, np.zeros(n_problems, np.int32), np.ones(rows.shape))
    placed = [
        type(group)(*(backend.contiguous(a.copy()) for a in group)) for group in (duals, sets)
    ]
    return duals, signs, *placed


@pytest.mark.parametrize("n_constraints", [1, 2])
@pytest.mark.parametrize("lengths", [[31, 33], [300, 1], [700, 600]], ids=str)
def test_sets_hold_the_worst_violators_and_keep_free_members(backend, lengths, n_constraints):
    known, signs, duals, sets = problem(backend, lengths, 32)
    settings, residuals = smo.Settings(n_constraints, 1e-3, 100), known.residuals
    parts = [signs > 0, signs < 0] if n_constraints == 2 else [signs != 0]
    can_rise, can_fall = (
        known.values < known.costs * (signs > 0),
        known.values > -known.costs * (signs < 0),
    )
    highs = [residuals[part & can_rise].max(initial=-np.inf) for part in parts]
    lows = [residuals[part & can_fall].min(initial=np.inf) for part in parts]
    smo.choose_sets(backend, duals, sets, settings)
    assert to_host(duals.gaps)[0] == max(np.subtract(highs, lows))
    first = to_host(sets.members)[0, : int(sets.sizes[0])].copy()
    assert len(set(first)) == len(first) > 12
    np.testing.assert_array_equal(
        to_host(sets.rows)[0, : len(first)], first + (signs[first] < 0) * (7 - lengths[0])
    )
    left_out = parts[0] & can_rise & ~np.isin(np.arange(len(residuals)), first)
    assert (
        residuals[left_out].max() < residuals[first[: 16 // n_constraints]].min() + 4 / smo.N_BINS
    )

    smo.choose_sets(backend, duals, sets, settings)
    second = to_host(sets.members)[0, : int(sets.sizes[0])]
    free = first[(can_rise & can_fall)[first]][:24]
    assert len(set(second)) == len(second)
    assert second[-len(free) :].tolist() == free.tolist()
    assert not to_host(duals.is_chosen).any()
    assert not to_host(sets.changes).any()


def test_finished_and_overflowed_problems_get_no_set(backend):
    _, _, duals, sets = problem(backend, [10, 10, 10, 10, 10, 10, 20, 0], 32)
    duals.residuals[:20], duals.residuals[23], duals.steps[2] = 0.25, np.inf, 100
    smo.choose_sets(backend, duals, sets, smo.Settings(1, 1e-3, 100))
    assert to_host(sets.sizes).tolist() == [0, 0, 0, 20]
    np.testing.assert_array_equal(to_host(duals.gaps)[:2], [0, np.nan])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("lengths", "n_constraints"), [([1, 1], 1), ([16, 15], 2), ([20, 13], 1), ([70, 65], 1)]
)
def test_a_whole_problem_is_solved(backend, lengths, n_constraints, dtype):
    n, settings = sum(lengths), smo.Settings(n_constraints, 1e-3, 10**6)
    capacity = -(-n // 32) * 32
    known, signs, duals, sets = problem(backend, lengths, capacity, seed=1)
    factor = np.random.default_rng(0).normal(0, 0.1, (n, 3))
    blocks = np.full((1, capacity, capacity), np.nan, dtype)
    blocks[0, :n, :n] = gram = factor @ factor.T + np.eye(n) / 8
    smo.choose_sets(backend, duals, sets, settings)
    smo.solve_sets(backend, duals, sets, settings, 0, backend.contiguous(blocks))
    moves, parts = (
        to_host(sets.changes)[0, :n],
        np.eye(n_constraints)[(signs < 0) * (n_constraints - 1)].T,
    )
    np.testing.assert_allclose(to_host(duals.values), known.values + moves)
    np.testing.assert_allclose(parts @ moves, 0, atol=1e-12)
    best = minimize(
        lambda x: (x @ gram @ x / 2 - known.residuals @ x, gram @ x - known.residuals),
        np.zeros(n),
        jac=True,
        bounds=np.sort([0 * signs, signs * known.costs], axis=0).T - known.values[:, None],
        constraints={"type": "eq", "fun": lambda x: parts @ x, "jac": lambda _: parts},
        tol=1e-10,
    )
    assert best.fun < -1e-3
    np.testing.assert_allclose(moves, best.x, atol=0.01)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_update_gradient(backend, dtype):
    lengths, random = [1, 0, 31, 33, 2100, 5], np.random.default_rng(0)
    known, _, duals, _ = problem(backend, lengths, 64)
    pool, changes = random.normal(size=(5, 2200)).astype(dtype), random.normal(size=(3, 64))
    slots = random.integers(-1, 5, (3, 2, 64), np.int32)
    smo.update_gradient(backend, duals, *map(backend.contiguous, (changes, slots, pool)), 2100)
    decrements = [
        (changes[side // 2] * (own >= 0)) @ pool[own, 7 * side : 7 * side + lengths[side]]
        for side, own in enumerate(slots.reshape(6, 64))
    ]
    np.testing.assert_allclose(
        to_host(duals.residuals), known.residuals - np.concatenate(decrements), atol=1e-12
    )
