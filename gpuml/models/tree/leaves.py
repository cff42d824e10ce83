"""What leaves answer, worked out from their sums."""

import numpy as np

from gpuml.kernels.trees.forest import LEAF, Forest
from gpuml.kernels.trees.predict import MAX_DENSE_WIDTH, Votes
from gpuml.runtime.backend import Backend, HostArray


def leaf_values(forest: Forest, *, hard: bool) -> tuple[HostArray, HostArray, HostArray]:
    """Leaves, outputs and values, as in `TreeSum`. A leaf has its means; or its class proportions;
    or, if `hard`, one vote for its largest class."""
    if forest.n_classes and not hard:
        owners = np.repeat(np.arange(len(forest.feature)), forest.n_entries)
        return owners, forest.entry_class, forest.entry_weight / forest.weight[owners]
    leaves = np.flatnonzero(forest.feature == LEAF)
    if forest.n_classes:
        return leaves, largest_classes(forest)[leaves], np.ones(len(leaves))
    outputs = np.tile(np.arange(forest.n_outputs, dtype=np.uint16), len(leaves))
    return leaves.repeat(forest.n_outputs), outputs, forest.mean[leaves].ravel()


def leaf_votes(backend: Backend, forest: Forest, *, hard: bool) -> Votes:
    """`leaf_values`, laid out for prediction."""
    if not forest.n_classes and forest.n_outputs <= MAX_DENSE_WIDTH:
        return Votes.dense(backend, forest.mean.ravel())
    n_nodes = len(forest.feature)
    owners, columns, proportions = leaf_values(forest, hard=hard)
    if forest.n_outputs > MAX_DENSE_WIDTH:
        return Votes.sparse(backend, proportions, np.bincount(owners, minlength=n_nodes), columns)
    table = backend.xp.zeros(n_nodes * forest.n_classes)
    table[backend.asarray(owners * forest.n_classes + columns)] = backend.asarray(proportions)
    return Votes.dense(backend, table)


def largest_classes(forest: Forest) -> HostArray:
    """By node: a leaf's heaviest class, the first of equals. Splits get 0."""
    leaves = np.flatnonzero(forest.n_entries)
    starts = np.cumsum(forest.n_entries[leaves], dtype=np.int64) - forest.n_entries[leaves]
    ranked = forest.entry_weight.astype(np.int64) << 16 | ~forest.entry_class
    classes = np.zeros(len(forest.feature), np.uint16)
    classes[leaves] = ~np.maximum.reduceat(ranked, starts).astype(np.uint16)
    return classes


def impurity_importances(forest: Forest) -> HostArray:
    """Each column's share of a tree's gains, averaged over the trees that have any."""
    tree_gains = np.add.reduceat(forest.gain, forest.roots)
    return normalised(column_gains(forest, np.where(tree_gains > 0, tree_gains, 1)))


def column_gains(forest: Forest, tree_units: HostArray) -> HostArray:
    """Each column's gains, in each tree's own unit. As in CART, a surrogate earns its split's
    gain times its adjusted agreement."""
    gains = forest.gain / np.repeat(tree_units, forest.tree_sizes)
    totals: HostArray = np.bincount(forest.feature - LEAF, gains, forest.n_features + 1)[1:]
    if found := forest.surrogates:
        earned = np.repeat(gains, found.counts) * found.agreement
        totals += np.bincount(found.feature, earned, forest.n_features)
    return totals


def normalised(amounts: HostArray) -> HostArray:
    """The positive amounts scaled to sum to 1; all zero if there are none."""
    positive: HostArray = np.maximum(amounts, 0.0)
    return positive / (positive.sum() or 1.0)
