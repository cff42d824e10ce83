import dataclasses

import numpy as np
import pytest

import gpuml
from gpuml.kernels.trees.predict import (
    LOSS_UNIT,
    add_votes,
    find_leaves,
    node_table,
    permutation_losses,
)
from gpuml.kernels.trees.predict.cpu import find_training_leaves
from gpuml.models.tree.binning import bin_table
from gpuml.models.tree.leaves import leaf_votes
from gpuml.runtime.backend import resolve, to_host
from tests.support import trees


def forest_and_rows(n_rows, n_classes=0, dtype=np.float32, plain=False):
    X, signal = trees.awkward_table(300, dtype=dtype)
    kind = gpuml.RandomForestClassifier if n_classes else gpuml.RandomForestRegressor
    model = kind(6, min_samples_leaf=3, random_state=0, device="cpu")
    model.categorical_features = None if plain else [1, 2]
    model.fit(X, trees.as_classes(signal, n_classes) if n_classes else signal)
    rows = trees.awkward_table(n_rows, seed=1, dtype=dtype)[0]
    return model.forest_, np.nan_to_num(rows) if plain else rows


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [0, 1, 31, 33, 2100])
def test_leaves_match_a_direct_walk(backend, n_rows, dtype, plain):
    forest, X = forest_and_rows(n_rows, dtype=dtype, plain=plain)
    found = find_leaves(backend, node_table(backend, forest), backend.asarray(X))
    assert np.array_equal(to_host(found) + forest.roots, trees.leaves_of(forest, X))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("max_depth", [1, 7, None])
def test_training_rows_reach_the_same_leaves_by_their_codes(dtype, max_depth):
    backend = resolve("cpu")
    X, signal = trees.awkward_table(17_000, dtype=dtype)
    X, signal = np.nan_to_num(X), signal + 99 * (X[:, 0] == X[:, 0].max())
    model = gpuml.DecisionTreeRegressor(max_depth=max_depth, min_samples_split=200, device="cpu")
    tree = model.fit(X, signal).forest_
    found = find_training_leaves(node_table(backend, tree), bin_table(backend, X, []))
    assert np.array_equal(to_host(found), trees.leaves_of(tree, X)[:, 0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n_rows", "n_classes"), [(1, 0), (64, 3), (65, 9), (2100, 0)])
@pytest.mark.parametrize("layout", ["plain", "subsets", "by column", "wide"])
def test_swept_votes_match_a_direct_walk(n_rows, n_classes, layout, dtype, monkeypatch):
    monkeypatch.setattr("gpuml.kernels.trees.predict.cpu.sweep_pays", lambda *_: True)
    monkeypatch.setattr("gpuml.kernels.trees.predict.cpu_sweep._MAX_LISTED_SPLITS", 10 * n_rows)
    backend = resolve("cpu")
    forest, X = forest_and_rows(n_rows, n_classes, dtype, plain=layout == "plain")
    X[0, forest.feature[0]] = forest.threshold[0]
    X[2000:, 0] = np.nan
    if layout == "by column":
        X = np.asfortranarray(X)
    elif layout == "wide":  # Rows are transposed in tiles, of which the last overlaps.
        X = np.pad(X, ((0, 0), (14, 0)))
        moved = np.where(forest.feature < 0, forest.feature, forest.feature + 14)
        forest = dataclasses.replace(forest, n_features=X.shape[1], feature=moved)
    answers = forest.mean[:, None]
    if n_classes:
        owners = np.repeat(np.arange(len(forest.feature)), forest.n_entries)
        answers = np.zeros((len(forest.feature), n_classes))
        answers[owners, forest.entry_class] = forest.entry_weight / forest.weight[owners]
    sums, votes = np.zeros((n_rows, n_classes or 1)), leaf_votes(backend, forest, hard=False)
    add_votes(backend, node_table(backend, forest), votes, X, sums)
    assert np.array_equal(sums, answers[trees.leaves_of(forest, X)].cumsum(axis=1)[:, -1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wide_rows_of_which_few_cells_are_read(backend, dtype):
    forest = forest_and_rows(1, dtype=dtype, plain=True)[0]
    X = np.pad(trees.awkward_table(70, seed=1, dtype=dtype)[0], ((0, 0), (0, 2000)))
    X[0, forest.feature[0]], X[1, forest.feature[0]] = forest.threshold[0], np.nan
    table = node_table(backend, dataclasses.replace(forest, n_features=X.shape[1]))
    found = find_leaves(backend, table, backend.asarray(X))
    assert np.array_equal(to_host(found) + forest.roots, trees.leaves_of(forest, X))


def test_a_value_on_the_threshold_goes_left(backend):
    forest, X = forest_and_rows(2, plain=True)
    threshold = forest.threshold[0]
    X[:, forest.feature[0]] = threshold, np.nextafter(threshold, np.float32(np.inf))
    found = to_host(find_leaves(backend, node_table(backend, forest), backend.asarray(X)))
    assert np.array_equal(found + forest.roots, trees.leaves_of(forest, X))
    assert found[0, 0] != found[1, 0]


def test_wide_rows_and_wide_words(backend):
    forest, X = forest_and_rows(33)
    huge = dataclasses.replace(forest, n_features=2**24)
    table = node_table(backend, huge)
    assert table.nodes.dtype == np.uint64
    found = find_leaves(backend, table, backend.asarray(np.pad(X, ((0, 0), (0, 200)))))
    assert np.array_equal(to_host(found) + forest.roots, trees.leaves_of(forest, X))


@pytest.mark.parametrize("skipping", [False, True])
@pytest.mark.parametrize(("n_classes", "hard"), [(0, 0), (2, 0), (3, 1), (9, 0), (9, 1)])
def test_votes_match_a_direct_sum(backend, n_classes, hard, skipping):
    forest, X = forest_and_rows(300, n_classes)
    answers = forest.mean[:, None]
    if n_classes:
        answers = trees.class_weights(forest) / forest.weight[:, None]
        answers = np.eye(n_classes)[answers.argmax(axis=1)] if hard else answers
    skipped = np.random.default_rng(0).integers(0, 1 + skipping, (6, len(X))).astype(np.uint32)
    expected = np.ones((len(X), answers.shape[1]))
    for tree, leaves in enumerate(trees.leaves_of(forest, X).T):
        expected += answers[leaves] * (skipped[tree, :, None] == 0)
    sums = backend.xp.ones(expected.shape)
    votes, skips = leaf_votes(backend, forest, hard=hard), backend.asarray(skipped)
    table = node_table(backend, forest)
    add_votes(backend, table, votes, backend.asarray(X), sums, skips if skipping else None)
    assert np.array_equal(to_host(sums), expected)


def test_permutation_losses_match_permuting_each_column(backend):
    forest, X = forest_and_rows(200)
    random = np.random.default_rng(0)
    answers, truth = random.random(len(forest.feature)), random.random(len(X)) * 1.5
    lists = [random.permutation(len(X))[:n].astype(np.int32) for n in (0, 1, 2, 31, 33, 200)]
    keys = np.arange(6, dtype=np.uint64)

    def loss(tree, rows, values):
        errors = answers[trees.leaves_of(forest, values)[:, tree]] - truth[rows]
        return (np.minimum(errors**2, 1) * LOSS_UNIT).astype(np.int64).sum()

    expected = np.zeros((6, X.shape[1]), np.int64)
    for (tree, column), _ in np.ndenumerate(expected):
        rows = lists[tree]
        shift = 1 + (trees.hashed(tree, 4, column) * (len(rows) - 1) >> 64)
        permuted = X[rows]
        permuted[:, column] = np.roll(permuted[:, column], -shift)
        expected[tree, column] = loss(tree, rows, permuted) - loss(tree, rows, X[rows])
    arrays = map(backend.asarray, (answers, X, truth))
    lists = [backend.asarray(rows) for rows in lists]
    losses = permutation_losses(backend, node_table(backend, forest), *arrays, lists, keys)
    assert expected.any()
    assert np.array_equal(losses, expected)
