import dataclasses
import math

import numpy as np
import pytest

from gpuml.kernels._cpu.jit import kernel
from gpuml.kernels.trees import boost
from gpuml.kernels.trees.binning import MISSING_BIN, Codes
from gpuml.kernels.trees.boost import Objective, Rows, start_rounds
from gpuml.kernels.trees.grow.best_first import Features, NewtonLimits
from gpuml.kernels.trees.hashing import FOR_BOOTSTRAP, FOR_CANDIDATE, FOR_CHILD, FOR_TREE
from gpuml.kernels.trees.portable_math import exp, log
from gpuml.runtime.backend import resolve, to_host
from tests.support.trees import hashed

LIMITS = NewtonLimits(6, 4, 3, 1e-3, 0.5, 1.0, 10.0, 0.0)
N_BINS = np.array([255, 1, 40, 7, 12], np.int32)


def problem(n_rows, loss, *, is_plain=False):
    random = np.random.default_rng(n_rows)
    codes = random.integers(0, N_BINS, (n_rows, len(N_BINS))).astype(np.uint8)
    signal = codes[:, 0] / 255 + codes[:, 2] % 9 / 9 - codes[:, 4] % 2 + random.random(n_rows)
    codes[random.random(codes.shape) < [0, 0.3, 0.1, 0, 0.1]] = MISSING_BIN
    n_classes = {boost.BINOMIAL: 2, boost.MULTINOMIAL: 3}.get(loss)
    targets = np.floor(signal % 1 * n_classes) if n_classes else np.exp(signal) / 8
    weights = random.random(n_rows) * (random.random(n_rows) > 0.1)
    is_held_out = (random.random(n_rows) < 0.2).astype(np.uint8)
    scores = random.normal(0, 0.3, (3 if n_classes == 3 else 1, n_rows))
    optional = (weights[:0], is_held_out[:0]) if is_plain else (weights, is_held_out)
    return Rows(Codes(codes, codes.T, None, None), targets, *optional, scores, 5, n_rows)


def features(categorical=(), directions=(0,) * 5, groups=()):
    words = np.array(groups, np.uint64).reshape(5, -1 if groups else 0)
    is_categorical = np.isin(range(5), categorical).astype(np.uint8)
    return Features(N_BINS, is_categorical, np.array(directions, np.int8), words)


def run(backend, rows, columns, limits, objective, all_reduce=None):
    """Each tree's nodes after two rounds, the losses, and the scores."""
    codes = Codes(*map(backend.contiguous, rows.codes[:2]), None, None)
    own = Rows(codes, *(backend.contiguous(part.copy()) for part in rows[1:5]), *rows[5:])
    rounds = start_rounds(backend, own, columns, limits, objective, all_reduce)
    rounds.add(3, 1)
    rounds.add(4, 1)
    records, sizes = rounds.nodes()
    return np.split(records, sizes.cumsum()[:-1]), rounds.losses(), to_host(own.scores)


def derivatives(loss, y, s, q):
    """The loss, its gradient and its hessian, from the textbook."""
    if loss in (boost.BINOMIAL, boost.MULTINOMIAL):
        logits = s if len(s) > 1 else np.vstack([0 * s, s])
        p, truth = np.exp(logits) / np.exp(logits).sum(0), y == np.arange(len(logits))[:, None]
        return -np.log((p * truth).sum(0)), (p - truth)[-len(s) :], (p * (1 - p))[-len(s) :]
    return {
        boost.SQUARED: ((s - y) ** 2 / 2, s - y, np.ones_like(s)),
        boost.PINBALL: (
            np.maximum(q * (y - s), (q - 1) * (y - s)),
            ((y < s) - q) * (y != s),
            np.ones_like(s),
        ),
        boost.POISSON: (np.exp(s) - y * s, np.exp(s) - y, np.exp(s)),
        boost.GAMMA: (s + y / np.exp(s), 1 - y / np.exp(s), y / np.exp(s)),
    }[loss]


def best_gain(codes, g, h, key, limits):
    """By trying every cut of the node's candidates on the rows themselves."""
    drawn = sorted(range(5), key=lambda column: hashed(key, FOR_CANDIDATE, column))
    best = 0.0
    for column in codes.T[drawn[: math.ceil(5 * limits.max_features)]]:
        below = column <= np.arange(MISSING_BIN)[:, None]
        for left in (below, below | (column == MISSING_BIN)):
            scores = sum((side @ g) ** 2 / (side @ h + limits.l2) for side in (left, ~left))
            is_valid = np.minimum(left.sum(1), (~left).sum(1)) >= limits.min_samples_leaf
            best = max(best, scores[is_valid].max(initial=0) - g.sum() ** 2 / (h.sum() + limits.l2))
    return best


def check_tree(tree, codes, g, h, in_bag, key, limits):
    """Replay best-first growth, and return each leaf's rows."""
    leaves, gains = {0: (np.ones(len(codes), bool), key, 0)}, {}
    for left in range(1, len(tree) + 2, 2):
        for node in leaves.keys() - gains.keys():
            own, key, depth = leaves[node][0] & in_bag, *leaves[node][1:]
            assert tree["n_rows"][node] == own.sum()
            gains[node] = best_gain(codes[own], g[own], h[own], key, limits)
            gains[node] *= depth < limits.max_depth
        highest = max(gains[node] for node in leaves)
        if left == len(tree):
            assert len(leaves) == limits.max_leaves or highest < 1e-9
            break
        [node] = np.flatnonzero(tree["left_child"] == left)
        assert tree["gain"][node] == pytest.approx(highest, rel=1e-4)
        rows, key, depth = leaves.pop(node)
        sides = np.unpackbits(tree["sides"][node].copy().view(np.uint8), bitorder="little")
        for side in range(2):
            goes = sides[codes[:, tree["feature"][node]]] != side
            leaves[left + side] = rows & goes, hashed(key, FOR_CHILD, side), depth + 1
    return {node: rows for node, (rows, *_) in leaves.items()}


@pytest.mark.parametrize(
    ("n_rows", "loss"),
    [
        (1, boost.SQUARED),
        (31, boost.GAMMA),
        (33, boost.POISSON),
        (300, boost.PINBALL),
        (300, boost.MULTINOMIAL),
        (1100, boost.BINOMIAL),
    ],
)
def test_rounds_match_a_search_on_the_rows(backend, n_rows, loss):
    rows, limits = problem(n_rows, loss), LIMITS._replace(max_features=0.7, max_value=1.5)
    objective = Objective(loss, 0.3, 0.5, 0.8, 11, True)
    trees, losses, found = run(backend, rows, features(), limits, objective)
    scores, y, w, is_held_out = rows.scores.copy(), rows.targets, rows.weights, rows.is_held_out > 0
    for number in range(3):
        values, gradients, hessians = derivatives(loss, y, scores, 0.3)
        expected = [(w * values.ravel())[own].sum() for own in (~is_held_out, is_held_out)]
        sums = losses[number] @ [1, 1 / boost.LOSS_FRACTION] / boost.LOSS_SCALE
        np.testing.assert_allclose(sums, expected, rtol=1e-6)
        key = hashed(11, FOR_TREE, 3 + number)
        chances = np.array([hashed(key, FOR_BOOTSTRAP, 5 + row) / 2**64 for row in range(n_rows)])
        in_bag = (w > 0) & ~is_held_out & (chances < 0.8)
        for output in range(len(scores) * (number < 2)):
            tree, g, h = trees.pop(0), w * gradients[output], w * hessians[output]
            options = in_bag, hashed(key, FOR_TREE, output), limits
            for node, reached in check_tree(tree, rows.codes.by_row, g, h, *options).items():
                own = reached & in_bag
                value = -g[own].sum() / (h[own].sum() + limits.l2)
                if loss == boost.PINBALL:
                    residuals = (y - scores[0])[own]
                    value = np.quantile(residuals, 0.3, method="inverted_cdf", weights=w[own])
                assert tree["value"][node] == pytest.approx(
                    0.5 * np.clip(value, -1.5, 1.5), abs=1e-6
                )
                scores[output, reached] += tree["value"][node]
    assert not trees
    np.testing.assert_array_equal(found, scores)


def assert_same(found, expected):
    for own, other in zip(found[0], expected[0], strict=True):
        for name in ("value", "n_rows", "left_child"):
            np.testing.assert_array_equal(own[name], other[name], name)
        for name in ("gain", "feature", "sides"):
            is_split = own["left_child"] > 0
            np.testing.assert_array_equal(own[name][is_split], other[name][is_split], name)
    assert len(found[0][-1]) > 5
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_array_equal(found[2], expected[2])


each_setting = pytest.mark.parametrize(
    ("loss", "columns", "changes"),
    [
        (boost.MULTINOMIAL, features([2, 4]), {"category_penalty": 1.0}),
        (boost.PINBALL, features([4], (1, 0, -1, 0, 0)), {"max_leaves": 12, "max_depth": 99}),
        (boost.POISSON, features(groups=[1, 2, 3, 4, 2]), {"max_features": 0.6}),
    ],
)


@each_setting
def test_a_gpu_gives_the_same_bits(gpu, loss, columns, changes):
    job = (
        problem(700, loss),
        columns,
        LIMITS._replace(**changes),
        Objective(loss, 0.3, 0.5, 0.9, -1, True),
    )
    assert_same(run(resolve(gpu), *job), run(resolve("cpu"), *job))


@each_setting
def test_neither_threads_nor_a_lack_of_room_changes_a_bit(loss, columns, changes, monkeypatch):
    rows, limits = problem(5000, loss, is_plain=loss == boost.POISSON), LIMITS._replace(**changes)
    job = rows, columns, limits, Objective(loss, 0.3, 0.5, 1.0, 0, True)
    backend = resolve("cpu", 1)
    expected = run(backend, *job)
    monkeypatch.setattr("gpuml.kernels.trees.boost.cpu._CELLS_WORTH_A_THREAD", 1)
    for n_threads in (2, 7):
        assert_same(run(dataclasses.replace(backend, n_threads=n_threads), *job), expected)
    monkeypatch.setattr("gpuml.kernels.trees.boost.cpu.MAX_SHARED_BYTES", 1)
    monkeypatch.setattr("gpuml.kernels.trees.boost.cpu._MAX_SLOTS", 2)
    assert_same(run(backend, *job), expected)
    assert_same(run(backend, *job, lambda values, _: values), expected)


@pytest.mark.parametrize("budget", [None, 2**20, 2**16], ids=["all", "batches", "no subtraction"])
def test_neither_deep_trees_nor_a_lack_of_room_changes_a_bit_on_a_gpu(gpu, budget, monkeypatch):
    monkeypatch.setattr("gpuml.kernels.trees.boost.cuda._usual_steps", lambda limits: 2)
    monkeypatch.setattr("gpuml.kernels.trees.boost.cuda_growth._MOST_KEPT_ROUNDS", 1 + bool(budget))
    job = (
        problem(2500 if budget is None else 150, boost.MULTINOMIAL, is_plain=True),
        features([4]),
        LIMITS._replace(max_depth=99),
        Objective(boost.MULTINOMIAL, 0.3, 0.5, 1.0, 0, True),
    )
    backend = dataclasses.replace(resolve(gpu), budget=budget)
    assert_same(run(backend, *job), run(resolve("cpu"), *job))


def test_every_device_shares_the_same_sums(gpu):
    def sums_on(device):
        def note(values, operation):
            calls.append((operation, values.dtype, values.tolist()))
            return values

        calls, objective = [], Objective(boost.PINBALL, 0.3, 0.5, 1.0, 0, True)
        run(resolve(device), problem(300, boost.PINBALL), features([4]), LIMITS, objective, note)
        return calls

    assert sums_on(gpu) == sums_on("cpu")


def test_exp_and_log_are_close_to_the_librarys():
    @kernel
    def both(x):
        return exp(x), log(exp(x))

    for x in np.linspace(-700, 700, 1001) + 1e-3:
        power, back = both(min(x, 700.0))
        assert power == pytest.approx(math.exp(min(x, 700)), rel=2e-14, abs=0)
        assert back == pytest.approx(math.log(power), rel=1e-14)
    assert both(1e9) == both(700.0)
