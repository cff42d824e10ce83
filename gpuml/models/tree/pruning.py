"""Cutting grown trees back, by cost and complexity or to a number of leaves."""

import heapq

import numpy as np

from gpuml.kernels.trees.forest import IS_SUBSET, LEAF, Forest
from gpuml.models.tree.node_sums import cost_drops, levels, merged_entries
from gpuml.runtime.backend import HostArray

SAME_ALPHA = 1 + 1e-9
"""Alphas within this factor differ only by rounding."""


def prune(
    forest: Forest, ccp_alpha: float, max_leaves: int | None, criterion: int | None
) -> Forest:
    """As in scikit-learn, the number of leaves is limited first."""
    if max_leaves is not None:
        forest = collapse(forest, _best_first_splits(forest, max_leaves - 1))
    if ccp_alpha > 0:
        forest = collapse(
            forest, _worthwhile_splits(forest, cost_drops(forest, criterion), ccp_alpha)
        )
    return forest


def collapse(forest: Forest, stays_split: HostArray) -> Forest:
    """Make a leaf of each split outside the mask, with the rows of all that lay below it."""
    children, n_nodes = forest.left_children(), len(forest.feature)
    stays_split = stays_split & (forest.feature != LEAF)
    heir = np.arange(n_nodes)
    for splits in levels(forest, children):
        stays_split[splits] &= heir[splits] == splits
        merged = splits[~stays_split[splits]]
        heir[children[merged]] = heir[children[merged] + 1] = heir[merged]
    changes = {
        "feature": np.where(stays_split, forest.feature, LEAF),
        "threshold": np.where(stays_split, forest.threshold, 0),
        "flags": forest.flags * stays_split,
        "gain": forest.gain * stays_split,
        "subsets": forest.subsets[stays_split[forest.flags & IS_SUBSET != 0]],
    }
    if forest.n_classes:
        owners = np.repeat(heir, forest.n_entries)
        leaf, label, weight = merged_entries(
            forest, owners, forest.entry_class, forest.entry_weight
        )
        changes["n_entries"] = np.bincount(leaf, minlength=n_nodes).astype(np.uint16)
        changes["entry_class"] = label.astype(np.uint16)
        changes["entry_weight"] = weight.astype(np.uint32)
    return forest.keeping(heir == np.arange(n_nodes), **changes)


def _worthwhile_splits(forest: Forest, drops: HostArray, ccp_alpha: float) -> HostArray:
    """The splits whose best subtree gains more than `ccp_alpha` for each leaf that it adds."""
    children = forest.left_children()
    profit = np.zeros(len(children))
    for splits in reversed(levels(forest, children)):
        below = profit[children[splits]] + profit[children[splits] + 1]
        profit[splits] = np.maximum(drops[splits] - ccp_alpha * SAME_ALPHA + below, 0)
    return profit > 0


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
