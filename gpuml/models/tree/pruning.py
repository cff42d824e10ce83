"""Cutting grown trees back: to a number of leaves, or by minimal cost-complexity pruning (Breiman
et al., 1984), with the subtree chosen by cross-validation if asked."""

import heapq
from typing import Any

import numpy as np

from gpuml.kernels.trees.forest import IS_SUBSET, LEAF, Forest, is_shared_leaf
from gpuml.models.tree.absolute_error import ABSOLUTE_ERROR
from gpuml.models.tree.node_sums import (
    class_totals,
    cost_drops,
    impurities,
    levels,
    merged_entries,
    parents,
)
from gpuml.runtime.backend import HostArray

SAME_ALPHA = 1 + 1e-9
"""Alphas within this factor differ only by rounding."""


def prune(
    forest: Forest, ccp_alpha: float, max_leaves: int | None, criterion: int | None
) -> Forest:
    """As in scikit-learn, the number of leaves is limited first."""
    if max_leaves is not None:
        forest = collapse(forest, _best_first_splits(forest, max_leaves - 1), criterion)
    if ccp_alpha > 0:
        forest = collapse(
            forest, _worthwhile_splits(forest, cost_drops(forest, criterion), ccp_alpha), criterion
        )
    return forest


def collapse(forest: Forest, stays_split: HostArray, criterion: int | None) -> Forest:
    """Make a leaf of each split outside the mask, with the rows of all that lay below it."""
    children, n_nodes = forest.left_children(), len(forest.feature)
    stays_split = stays_split & (forest.feature != LEAF)
    survivor = np.arange(n_nodes)
    for splits in levels(forest, children):
        stays_split[splits] &= survivor[splits] == splits
        merged = splits[~stays_split[splits]]
        survivor[children[merged]] = survivor[children[merged] + 1] = survivor[merged]
    changes = {
        "feature": np.where(stays_split, forest.feature, LEAF),
        "threshold": np.where(stays_split, forest.threshold, 0),
        "flags": forest.flags * stays_split,
        "gain": forest.gain * stays_split,
        "subsets": forest.subsets[stays_split[forest.flags & IS_SUBSET != 0]],
    }
    if forest.n_classes:
        owners = np.repeat(survivor, forest.n_entries)
        leaf, label, weight = merged_entries(
            forest, owners, forest.entry_class, forest.entry_weight
        )
        changes["n_entries"] = np.bincount(leaf, minlength=n_nodes).astype(np.uint16)
        changes["entry_class"] = label.astype(np.uint16)
        changes["entry_weight"] = weight.astype(np.uint32)
    elif forest.leaf_impurities is not None:
        changes["leaf_impurities"] = impurities(forest, criterion)[
            is_shared_leaf(changes["feature"], forest.n_rows)
        ]
    return forest.keeping(survivor == np.arange(n_nodes), **changes)


def _worthwhile_splits(forest: Forest, drops: HostArray, ccp_alpha: float) -> HostArray:
    """The splits whose best subtree gains more than `ccp_alpha` for each leaf that it adds."""
    children = forest.left_children()
    net_gain = np.zeros(len(children))
    for splits in reversed(levels(forest, children)):
        below = net_gain[children[splits]] + net_gain[children[splits] + 1]
        net_gain[splits] = np.maximum(drops[splits] - ccp_alpha * SAME_ALPHA + below, 0)
    return net_gain > 0


def _best_first_splits(forest: Forest, n_splits: int) -> HostArray:
    """The splits that growing each tree by largest gain first would have made."""
    children, chosen = forest.left_children(), np.zeros(len(forest.feature), bool)
    for root, size in zip(forest.roots.tolist(), forest.tree_sizes.tolist(), strict=True):
        if size // 2 <= n_splits:
            chosen[root : root + size] = True
            continue
        frontier = [(0.0, root)]
        for _ in range(n_splits):
            _, node = heapq.heappop(frontier)
            chosen[node] = True
            for child in (int(children[node]), int(children[node]) + 1):
                if forest.feature[child] != LEAF:
                    heapq.heappush(frontier, (-float(forest.gain[child]), child))
    return chosen


def collapse_alphas(forest: Forest, drops: HostArray) -> HostArray:
    """By node, the lowest alpha at which it is no longer a split. Leaves have minus infinity."""
    children, alphas = forest.left_children(), np.full(len(drops), -np.inf)
    splits = np.flatnonzero(forest.feature != LEAF)[::-1]
    # Each subtree has a heap of groups of splits that fall together, the last to fall on top.
    heaps: dict[int, list[tuple[float, float, int]]] = {}
    for node, left, drop in zip(
        *(a.tolist() for a in (splits, children[splits], drops[splits])), strict=True
    ):
        smaller, heap = sorted((heaps.pop(left, []), heaps.pop(left + 1, [])), key=len)
        for group in smaller:
            heapq.heappush(heap, group)
        count = 1
        while heap and -heap[0][0] >= drop / count:
            _, group_drop, group_count = heapq.heappop(heap)
            drop, count = drop + group_drop, count + group_count
        alphas[node] = drop / count
        heapq.heappush(heap, (-drop / count, drop, count))
        heaps[node] = heap
    for level in levels(forest, children):
        for side in (children[level], children[level] + 1):
            alphas[side] = np.minimum(alphas[side], alphas[level])
    return alphas


def subtree_sequence(alphas: HostArray, drops: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    """For one tree's subtrees, largest first: the alpha from which each is the best, its number
    of leaves, and the drop in cost that it has given up."""
    order = np.argsort(alphas)[np.count_nonzero(alphas < 0) :]
    rising, lost = np.append(0, alphas[order]), np.append(0, np.cumsum(drops[order]))
    is_last = np.append(rising[1:] > rising[:-1] * SAME_ALPHA, True)
    return rising[is_last], len(rising) - np.flatnonzero(is_last), lost[is_last]


def cross_validate(
    folds: Forest,
    fold_alphas: HostArray,
    leaves: HostArray,
    truth: HostArray,
    weights: HostArray,
    alphas: HostArray,
    criterion: int | None,
) -> tuple[HostArray, HostArray]:
    """The held-out error of each subtree in the sequence `alphas`, and its standard error.

    `leaves` is each row's leaf in the tree of `folds` that did not see it.
    """
    typical = np.append(np.sqrt(alphas[:-1]) * np.sqrt(alphas[1:]), np.inf) * SAME_ALPHA
    answers = class_totals(folds).largest()[0] if folds.n_classes else folds.mean
    # A node answers for the subtrees from its own collapse until its parent's.
    firsts = np.append(np.searchsorted(typical, fold_alphas), len(alphas))
    parent, changes = parents(folds), np.zeros((2, len(alphas) + 1))
    nodes, rows = leaves, np.arange(len(leaves))
    # In the responses' own unit, fourth powers could overflow.
    unit = 1.0 if folds.n_classes else float(np.ptp(truth, axis=0).max()) or 1.0
    while len(nodes):
        errors = (answers[nodes] - truth[rows].astype(np.float64)) / unit
        losses = weights[rows] * (errors != 0 if folds.n_classes else _losses(errors, criterion))
        for total, amounts in zip(changes, (losses, np.square(losses)), strict=True):
            total += np.bincount(firsts[nodes], amounts, len(total))
            total -= np.bincount(firsts[parent[nodes]], amounts, len(total))
        goes_on = parent[nodes] >= 0
        nodes, rows = parent[nodes[goes_on]], rows[goes_on]
    loss, squares = np.maximum(np.cumsum(changes, axis=1)[:, :-1], 0)
    deviation = np.sqrt(np.maximum(squares - np.square(loss) / np.count_nonzero(weights), 0))
    unit = unit if criterion == ABSOLUTE_ERROR else unit**2
    return loss / weights.sum() * unit, deviation / weights.sum() * unit


def _losses(errors: HostArray, criterion: int | None) -> HostArray:
    """Of regression, with the mean over several responses."""
    losses = np.abs(errors) if criterion == ABSOLUTE_ERROR else np.square(errors)
    means: HostArray = losses.reshape(len(errors), -1).mean(axis=1)
    return means


def choose_subtree(
    errors: HostArray, standard_errors: HostArray, *, one_standard_error: bool
) -> Any:
    """The index of the smallest subtree that is as good as the best, or nearly."""
    best = np.flatnonzero(errors <= errors.min() * SAME_ALPHA)[-1]
    bar = errors[best] + standard_errors[best] * one_standard_error
    return np.flatnonzero(errors <= bar * SAME_ALPHA)[-1]
