"""Each node of a grown tree is checked against a direct float64 search over its rows."""

from itertools import combinations

import numpy as np
import pytest

from gpuml.kernels._cuda import launcher
from gpuml.kernels._cuda.launcher import Kernel
from gpuml.kernels.trees.grow import ENTROPY, GINI, SQUARED_ERROR, Limits, Targets, grow_trees
from gpuml.kernels.trees.predict import find_leaves, node_table
from gpuml.models.tree.binning import bin_table
from gpuml.models.tree.node_sums import impurities
from gpuml.runtime.backend import resolve, to_host
from tests.support import trees

OPEN = Limits(7, 999, 2, 1, 0.0, 0.0, 0.0, 10)
CRITERIA = [(GINI, 2), (GINI, 4), (ENTROPY, 3), (SQUARED_ERROR, 0)]


def grow(
    backend, X, y, weights, criterion, n_classes, limits=OPEN, categorical=(), n_trees=1, bound=0.0
):
    values = backend.asarray(y.astype(np.uint16 if n_classes else np.float64))
    return grow_trees(
        bin_table(backend, X, list(categorical)),
        Targets(values, n_classes, criterion, bound),
        lambda keys: backend.asarray(np.tile(weights.astype(np.uint32), (len(keys), 1))),
        np.arange(n_trees, dtype=np.uint64),
        limits._replace(n_candidates=min(limits.n_candidates, X.shape[1])),
    )


def cost(y, weights, criterion):
    """Impurity times weight."""
    if criterion == SQUARED_ERROR:
        return np.mean(weights @ (y - np.average(y, 0, weights)) ** 2)
    shares = np.bincount(y, weights) / weights.sum()
    shares = shares[shares > 0]
    return weights.sum() * (1 - shares @ shares if criterion == GINI else -shares @ np.log2(shares))


def partitions(values, is_categorical):
    missing, distinct = np.isnan(values), np.unique(values[~np.isnan(values)])
    if is_categorical:
        sizes = range(1, len(distinct) + 1)
        lefts = [np.isin(values, part) for size in sizes for part in combinations(distinct, size)]
    else:
        lefts = [values <= value for value in distinct]
    return lefts + [left | missing for left in lefts if missing.any()]


def gain(y, weights, left, criterion):
    parts = (cost(y[side], weights[side], criterion) for side in (left, ~left))
    return cost(y, weights, criterion) - sum(parts)


def best_gain(X, y, weights, criterion, categorical, min_rows, min_weight):
    gains = [
        gain(y, weights, left, criterion)
        for column in range(X.shape[1])
        for left in partitions(X[:, column], column in categorical)
        if min(left.sum(), (~left).sum()) >= min_rows
        and min(weights[left].sum(), weights[~left].sum()) >= min_weight
    ]
    return max(gains, default=None)


def check_totals(forest, node, y, weights):
    assert (forest.n_rows[node], forest.weight[node]) == (len(y), weights.sum())
    if not forest.n_classes:
        assert forest.mean[node] == pytest.approx(np.average(y, 0, weights), abs=1e-12)
        if forest.leaf_impurities is not None:
            wanted = cost(y, weights, SQUARED_ERROR) / weights.sum()
            assert impurities(forest, SQUARED_ERROR)[node] == pytest.approx(wanted, abs=1e-12)
    elif forest.feature[node] < 0:
        totals = np.bincount(y, weights, forest.n_classes)
        assert np.array_equal(trees.class_weights(forest)[node], totals)


def small_problem(n_rows, n_classes):
    X, signal = trees.awkward_table(n_rows)
    X[:, 1], X[:, [0, 4, 5]] = X[:, 1] % 5, (X[:, [0, 4, 5]] * 2).round()
    weights = np.random.default_rng(1).integers(0, 4, n_rows)
    weights[0] = 2
    return X, trees.as_classes(signal, n_classes) if n_classes else signal, weights


@pytest.mark.parametrize(("criterion", "n_classes"), CRITERIA)
@pytest.mark.parametrize(
    ("n_rows", "limits", "categorical"),
    [
        (1, OPEN, (1, 2)),
        (31, OPEN, (1, 2)),
        (33, OPEN, ()),
        (150, OPEN, (1, 2)),
        (150, OPEN._replace(min_samples_leaf=4, min_samples_split=12), ()),
        (150, OPEN._replace(min_weight_fraction_leaf=0.06), ()),
        (2600, OPEN._replace(max_depth=3), (1, 2)),
        (12_000, OPEN._replace(max_depth=2, in_column_order=True), (2,)),
    ],
)
def test_every_split_is_the_best_and_every_leaf_has_a_reason(
    backend, criterion, n_classes, n_rows, limits, categorical
):
    X, y, weights = small_problem(n_rows, n_classes)
    forest = grow(backend, X, y, weights, criterion, n_classes, limits, categorical)
    forest.check()
    least = limits.min_samples_leaf, max(limits.min_weight_fraction_leaf * weights.sum(), 1)
    for node, depth, rows in trees.visit(forest, 0, X, np.flatnonzero(weights)):
        own = y[rows], weights[rows]
        check_totals(forest, node, *own)
        stops = (
            depth == limits.max_depth or len(rows) < limits.min_samples_split or not np.ptp(own[0])
        )
        best = None if stops else best_gain(X[rows], *own, criterion, categorical, *least)
        assert (forest.feature[node] < 0) == (best is None)
        if best is not None:
            left = trees.goes_left(forest, node, X[rows, forest.feature[node]])
            assert gain(*own, left, criterion) == pytest.approx(best, abs=1e-6)
            assert forest.gain[node] == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("criterion", "n_classes"), CRITERIA)
def test_refined_splits_describe_their_rows_and_end_in_pure_leaves(
    backend, criterion, n_classes, dtype
):
    X, signal = trees.awkward_table(700, dtype=dtype)
    y = trees.as_classes(signal, n_classes) if n_classes else signal.round()
    weights = np.ones(len(X))
    forest = grow(
        backend, X, y, weights, criterion, n_classes, OPEN._replace(n_candidates=2), (1, 2)
    )
    for node, _, rows in trees.visit(forest, 0, X):
        check_totals(forest, node, y[rows], weights[rows])
        if forest.feature[node] < 0:
            assert np.ptp(y[rows]) == 0
            continue
        values = X[rows, forest.feature[node]]
        left = trees.goes_left(forest, node, values)
        actual = gain(y[rows], weights[rows], left, criterion)
        assert forest.gain[node] == pytest.approx(actual, abs=1e-5)
        if not forest.flags[node] & 2 and np.isfinite(forest.threshold[node]):
            middle = (np.nanmax(values[left]) + np.nanmin(values[~left])) / 2
            assert forest.threshold[node] == pytest.approx(middle, rel=1e-6)
        if not np.isnan(values).any() and 2 * left.sum() != len(rows):
            assert bool(forest.flags[node] & 1) == (2 * left.sum() > len(rows))


@pytest.mark.parametrize("boundary", [1, 4321, 19_999])
def test_a_cut_inside_a_bin_is_found_at_once(backend, boundary):
    X = np.random.default_rng(0).permutation(20_000).astype(np.float32)[:, None]
    forest = grow(backend, X, X[:, 0] >= boundary, np.ones(len(X)), GINI, 2)
    assert forest.feature.tolist() == [0, -1, -1]
    assert forest.threshold[0] == boundary - 0.5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_neighbouring_and_extreme_floats_are_told_apart(backend, dtype):
    info = np.finfo(dtype)
    close = [np.nextafter(dtype(1), dtype(0)), 1, np.nextafter(dtype(1), dtype(2))]
    tiny = info.smallest_subnormal * np.arange(-3, 4, dtype=dtype)
    values = np.concatenate([[info.min, info.max, info.tiny], close, tiny, np.arange(2, 400)])
    X = np.sort(values.astype(dtype))[:, None]
    forest = grow(backend, X, np.arange(len(X)) % 2, np.ones(len(X)), GINI, 2)
    assert len(np.unique(trees.leaves_of(forest, X))) == len(X)


def test_clustering_finds_the_groups_among_many_categories(backend):
    random = np.random.default_rng(0)
    category = random.integers(0, 200, 1500)
    y = random.integers(0, 4, 200)[category]
    limits = OPEN._replace(max_categories=5)
    forest = grow(backend, category[:, None] * 1.0, y, np.ones(1500), GINI, 4, limits, (0,))
    assert len(forest.feature) == 7


@pytest.mark.parametrize(
    ("criterion", "n_classes", "limits"),
    [
        (GINI, 2, OPEN._replace(n_candidates=1)),
        (GINI, 5, OPEN._replace(n_candidates=3, max_categories=4)),
        (
            GINI,
            45,
            OPEN._replace(n_candidates=2, max_depth=4, min_samples_leaf=2, category_penalty=1.0),
        ),
        (
            ENTROPY,
            5,
            OPEN._replace(min_samples_leaf=3, min_impurity_decrease=0.002, category_penalty=0.5),
        ),
        (
            GINI,
            2,
            OPEN._replace(in_column_order=True, n_surrogates=3, max_depth=6, category_penalty=1.0),
        ),
        (ENTROPY, 4, OPEN._replace(n_candidates=2, n_surrogates=2, min_samples_leaf=5)),
        (SQUARED_ERROR, 0, OPEN._replace(n_surrogates=9, min_samples_split=20)),
        (
            SQUARED_ERROR,
            0,
            OPEN._replace(n_candidates=3, regression_accuracy=0.6, category_penalty=1.0),
        ),
    ],
)
def test_both_bodies_agree_node_for_node(gpu, criterion, n_classes, limits):
    X, signal = trees.awkward_table(900)
    y = trees.as_classes(signal, n_classes) if n_classes else signal
    weights = np.random.default_rng(1).integers(0, 2**21, len(X))
    problem = X, y, weights, criterion, n_classes, limits, (1, 2), 3
    on_cpu = grow(resolve("cpu"), *problem)
    assert len(on_cpu.feature) > 60
    trees.assert_same_forest(grow(resolve(gpu), *problem), on_cpu)


@pytest.mark.parametrize(
    ("criterion", "n_classes", "heaviest", "limits"),
    [
        (GINI, 2, 3, OPEN._replace(n_candidates=2)),
        (GINI, 300, 40, OPEN._replace(n_candidates=1, min_impurity_decrease=0.002)),
        (ENTROPY, 5, 3, OPEN._replace(in_column_order=True, min_weight_fraction_leaf=0.004)),
        (ENTROPY, 3, 2**21, OPEN._replace(n_candidates=1, min_samples_leaf=3, max_depth=7)),
        (SQUARED_ERROR, 0, 9, OPEN._replace(n_candidates=1, regression_accuracy=0.2)),
    ],
)
def test_subtrees_that_a_warp_finishes_agree_with_the_cpu(
    gpu, criterion, n_classes, heaviest, limits, monkeypatch
):
    monkeypatch.setattr("gpuml.kernels.trees.grow.cuda_subtrees._MOST_IN_A_LAUNCH", 16)
    X, signal = trees.awkward_table(500)
    X[:200] = X[np.arange(200) // 4] * (1 + 1e-6 * (np.arange(200) % 3))[:, None]  # within a bin
    y = trees.as_classes(signal, n_classes) if n_classes else signal
    weights = np.random.default_rng(1).integers(0, heaviest, len(X))
    problem = X, y, weights, criterion, n_classes, limits, (), 2
    on_cpu = grow(resolve("cpu"), *problem)
    assert np.count_nonzero((on_cpu.n_rows <= 32) & (on_cpu.feature >= 0)) > 20
    trees.assert_same_forest(grow(resolve(gpu), *problem), on_cpu)


@pytest.mark.parametrize(
    ("n_classes", "n_surrogates", "n_trees", "has_pure_half"),
    [(2, 0, 1, False), (2, 2, 1, True), (0, 0, 1, True), (0, 2, 1, False), (0, 0, 2, False)],
)
def test_large_nodes_whose_rows_blocks_share_agree_with_the_cpu(
    gpu, n_classes, n_surrogates, n_trees, has_pure_half
):
    X, signal = trees.awkward_table(24_000)
    y = np.tanh(signal - np.median(signal))
    y = np.where(
        has_pure_half & (X[:, 0] > np.nanmedian(X[:, 0])),
        -1,
        np.abs(y) ** 0.2 if has_pure_half else y,
    )
    y, criterion = (y > 0.1, GINI) if n_classes else (y, SQUARED_ERROR)
    weights = np.random.default_rng(1).integers(0, 9, len(X))
    limits = OPEN._replace(in_column_order=True, max_depth=2, n_surrogates=n_surrogates)
    problem = X, y, weights, criterion, n_classes, limits, (1, 2), n_trees, 1.0 * (not n_classes)
    on_cpu = grow(resolve("cpu"), *problem)
    assert np.count_nonzero(on_cpu.n_rows > 8192) >= 2 * n_trees
    trees.assert_same_forest(grow(resolve(gpu), *problem), on_cpu)


@pytest.mark.parametrize(("criterion", "n_classes"), [(ENTROPY, 2), (SQUARED_ERROR, 0)])
def test_many_large_nodes_on_a_card_of_real_size_agree_with_the_cpu(
    emulated, monkeypatch, criterion, n_classes
):
    monkeypatch.setattr(launcher, "_multiprocessor_count", lambda *_: 132)
    X, signal = trees.awkward_table(22_000)
    y = np.tanh(signal - np.median(signal))
    limits = OPEN._replace(in_column_order=True, max_depth=2, category_penalty=1.0)
    bound = 1.0 * (not n_classes)
    y = y > 0 if n_classes else y
    problem = X, y, np.ones(len(X)), criterion, n_classes, limits, (1, 2), 4, bound
    on_cpu = grow(resolve("cpu"), *problem)
    assert np.count_nonzero(on_cpu.n_rows > 8192) >= 8
    trees.assert_same_forest(grow(resolve("cuda"), *problem), on_cpu)


def noted_launches(monkeypatch):
    launches, launch = [], Kernel.launch

    def noted(kernel, backend, grid, *others, **arguments):
        launches.append((np.prod(grid), arguments))
        launch(kernel, backend, grid, *others, **arguments)

    monkeypatch.setattr(Kernel, "launch", noted)
    return launches


def test_no_pass_over_a_lone_stumps_rows_is_left_to_one_block(emulated, monkeypatch):
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    limits, launches = OPEN._replace(in_column_order=True, max_depth=1), noted_launches(monkeypatch)
    grow(resolve("cuda"), X, X[:, 0] > X[:, 1], np.ones(len(X)), GINI, 2, limits)
    root = [(n, given) for n, given in launches if given.get("frontier", {}).get("depth") == 0]
    n_blocks, last = root[-1]  # It only refines the cut, on the rows of two bins.
    assert (n_blocks, last["all_stats"]["n_columns"]) == (1, 2)
    n_left, n_right, n_pending = to_host(last["all_stats"]["words"]).view(np.int32)[0, 12:15]
    assert 0 < n_pending == len(X) - n_left - n_right < len(X) / 50
    assert all(given["all_stats"]["is_summed"] for _, given in launches if "frontier" in given)


def test_a_level_cut_into_short_launches_gives_the_same_trees(emulated, monkeypatch):
    monkeypatch.setattr("gpuml.kernels.trees.grow.cuda._STEP_COST", 2**40)
    monkeypatch.setattr(launcher, "_multiprocessor_count", lambda *_: 2)
    X, y, weights = small_problem(150, 2)
    problem, launches = (X, y, weights, GINI, 2, OPEN, (), 3), noted_launches(monkeypatch)
    trees.assert_same_forest(grow(resolve("cuda"), *problem), grow(resolve("cpu"), *problem))
    assert max(given["frontier"]["n_listed"] for _, given in launches if "frontier" in given) == 4


@pytest.mark.parametrize(("criterion", "n_classes"), [(GINI, 2), (ENTROPY, 2), (SQUARED_ERROR, 0)])
def test_a_subset_split_pays_its_penalty(backend, criterion, n_classes):
    random = np.random.default_rng(0)
    category, weights = random.integers(0, 50, 900), random.integers(1, 9, 900)
    y = random.normal(size=50)[category] + random.normal(size=900)
    y = (y > 0.5).astype(int) if n_classes else y
    limits = OPEN._replace(max_depth=1, category_penalty=0.7)
    forest = grow(backend, category[:, None] * 1.0, y, weights, criterion, n_classes, limits, (0,))
    impurity = cost(y, weights, criterion)
    if criterion == ENTROPY:
        impurity = np.sqrt(2 * cost(y, weights, GINI) * weights.sum())
    per_degree = impurity * (weights @ weights) / weights.sum() ** 2
    order = np.argsort(np.bincount(category, weights * y) / np.bincount(category, weights))
    best = max(
        gain(y, weights, np.isin(category, order[:m]), criterion)
        - 0.7 * 4 / np.pi * (np.sqrt(m * (50 - m)) - 1) * per_degree
        for m in range(1, 50)
    )
    assert forest.gain[0] == pytest.approx(best, rel=1e-7)


def test_both_bodies_agree_on_wide_sparse_rows(gpu):
    random = np.random.default_rng(0)
    X = (random.random((120, 300)) < 0.01).astype(np.float32)
    problem = X, random.integers(0, 2, 120), np.ones(120), GINI, 2, OPEN._replace(n_candidates=11)
    trees.assert_same_forest(grow(resolve(gpu), *problem), grow(resolve("cpu"), *problem))


@pytest.mark.parametrize(("criterion", "n_classes"), CRITERIA)
def test_training_places_rows_by_surrogates_as_prediction_does(backend, criterion, n_classes):
    X, signal = trees.awkward_table(600)
    X[:, 0] = np.where(np.arange(600) % 3, X[:, 0], np.nan)
    X[:, 6] = X[:, 0] + X[:, 4]
    y = trees.as_classes(signal, n_classes) if n_classes else signal
    limits = OPEN._replace(n_surrogates=4, min_samples_split=15)
    forest = grow(backend, X, y, np.ones(len(X)), criterion, n_classes, limits, (1, 2))
    assert forest.surrogates.counts.max() == 4
    leaves = to_host(find_leaves(backend, node_table(backend, forest), backend.asarray(X)))[:, 0]
    for leaf in np.flatnonzero(forest.feature < 0):
        check_totals(forest, leaf, y[leaves == leaf], np.ones(np.count_nonzero(leaves == leaf)))


def several_responses(X, signal, count):
    noise = np.random.default_rng(2).normal(size=(len(X), count - 2))
    return np.column_stack([signal, 1e3 + 2 * (X[:, 2] == 3) - np.nan_to_num(X[:, 4]), noise])


@pytest.mark.parametrize("limits", [OPEN, OPEN._replace(min_samples_leaf=4)])
def test_several_responses_take_the_split_with_the_best_mean_gain(backend, limits):
    X, signal, weights = small_problem(70, 0)
    y = several_responses(X, signal, 3)
    y[:, 1] -= 1e3
    forest = grow(backend, X, y, weights, SQUARED_ERROR, 0, limits)
    forest.check()
    for node, _, rows in trees.visit(forest, 0, X, np.flatnonzero(weights)):
        own = y[rows], weights[rows]
        check_totals(forest, node, *own)
        best = best_gain(X[rows], *own, SQUARED_ERROR, (), limits.min_samples_leaf, 1)
        assert (forest.feature[node] < 0) == (best is None)
        assert forest.gain[node] == pytest.approx(best or 0, abs=1e-9)


def test_categories_are_ordered_by_the_response_that_they_tell_most_of(backend):
    codes = np.arange(60) % 6
    y = np.column_stack([codes / 20, np.isin(codes, (0, 3, 4))])
    limits = OPEN._replace(max_depth=1)
    forest = grow(
        backend, np.float32(codes[:, None]), y, np.ones(60), SQUARED_ERROR, 0, limits, [0]
    )
    assert sorted(forest.mean[1:, 1]) == [0, 1]


@pytest.mark.parametrize(
    ("count", "categorical", "limits"),
    [
        (3, (), OPEN._replace(in_column_order=True, min_impurity_decrease=0.003)),
        (
            35,
            (1, 2),
            OPEN._replace(
                n_candidates=3,
                n_surrogates=2,
                category_penalty=1.0,
                max_depth=4,
                min_samples_leaf=3,
                regression_accuracy=1.0,
            ),
        ),
    ],
)
def test_both_bodies_agree_on_several_responses(gpu, count, categorical, limits):
    X, signal = trees.awkward_table(400)
    y, weights = several_responses(X, signal, count), np.arange(400) % 3
    problem = X, y, weights, SQUARED_ERROR, 0, limits, categorical
    on_cpu = grow(resolve("cpu"), *problem)
    assert len(on_cpu.feature) > 10
    trees.assert_same_forest(grow(resolve(gpu), *problem), on_cpu)


@pytest.mark.parametrize("n_rows", [30, 400])
def test_a_leaf_whose_split_gained_too_little_has_its_variance(backend, n_rows):
    X, y = trees.awkward_table(n_rows)
    limits = OPEN._replace(min_impurity_decrease=0.2)
    forest = grow(backend, X, y, np.ones(n_rows), SQUARED_ERROR, 0, limits)
    assert forest.leaf_impurities.any()
    for node, _, rows in trees.visit(forest, 0, X):
        check_totals(forest, node, y[rows], np.ones(len(rows)))
