"""What each node would answer and cost as a leaf, worked out from the leaves below it."""

from typing import NamedTuple

import numpy as np

from gpuml.kernels.trees.forest import LEAF, Forest, is_shared_leaf
from gpuml.kernels.trees.grow import GINI
from gpuml.models.tree.absolute_error import ABSOLUTE_ERROR
from gpuml.runtime.backend import HostArray


class ClassTotals(NamedTuple):
    """The weight of each class that is present in each node, in node and then class order."""

    node: HostArray
    label: HostArray
    weight: HostArray

    def largest(self) -> tuple[HostArray, HostArray]:
        """By node, the heaviest class (the first of equals) and its weight."""
        order = np.lexsort((-self.weight, self.node))
        firsts = order[np.flatnonzero(np.diff(self.node, prepend=-1))]
        return self.label[firsts], self.weight[firsts]


def levels(forest: Forest, children: HostArray) -> list[HostArray]:
    """The splits of all trees, by depth."""
    by_depth, nodes = [], forest.roots
    while len(splits := nodes[forest.feature[nodes] != LEAF]):
        by_depth.append(splits)
        nodes = np.concatenate([children[splits], children[splits] + 1])
    return by_depth


def parents(forest: Forest) -> HostArray:
    """By node; -1 for a root."""
    splits = np.flatnonzero(forest.feature != LEAF)
    lefts, result = forest.left_children()[splits], np.full(len(forest.feature), -1)
    result[lefts] = result[lefts + 1] = splits
    return result


def merged_entries(
    forest: Forest, node: HostArray, label: HostArray, weight: HostArray
) -> ClassTotals:
    keys, target = np.unique(node * forest.n_classes + label, return_inverse=True)
    return ClassTotals(*np.divmod(keys, forest.n_classes), np.bincount(target, weight, len(keys)))


def class_totals(forest: Forest) -> ClassTotals:
    parent = parents(forest)
    owners = np.repeat(np.arange(len(parent)), forest.n_entries)
    generations = [ClassTotals(owners, forest.entry_class, forest.entry_weight)]
    while len(generations[-1].node):
        node, label, weight = generations[-1]
        goes_on = parent[node] >= 0
        generations.append(
            merged_entries(forest, parent[node[goes_on]], label[goes_on], weight[goes_on])
        )
    return merged_entries(forest, *map(np.concatenate, zip(*generations, strict=True)))


def leaf_costs(forest: Forest, criterion: int | None) -> HostArray:
    """By node: weight times impurity or, with no criterion, the weight of the other classes."""
    if not forest.n_classes:
        return impurities(forest, criterion) * forest.weight
    totals = class_totals(forest)
    if criterion is None:
        costs: HostArray = forest.weight - totals.largest()[1]
        return costs
    fractions = totals.weight / forest.weight[totals.node]
    return np.bincount(
        totals.node, totals.weight * (1 - fractions if criterion == GINI else -np.log2(fractions))
    )


def impurities(forest: Forest, criterion: int | None) -> HostArray:
    """By node of a regression tree, from the leaves up. NaN where a leaf's is not known."""
    left, result = forest.left_children(), np.zeros(len(forest.feature))
    known = forest.leaf_impurities
    result[is_shared_leaf(forest.feature, forest.n_rows)] = np.nan if known is None else known
    if criterion == ABSOLUTE_ERROR:
        result += forest.gain / forest.weight
    else:  # A gain may be penalised, or cover only some rows.
        result += _variance_between(forest, left, left + (forest.feature != LEAF))
    for splits in reversed(levels(forest, left)):
        for child in (left[splits], left[splits] + 1):
            result[splits] += forest.weight[child] / forest.weight[splits] * result[child]
    return result


def _variance_between(forest: Forest, left: HostArray, right: HostArray) -> HostArray:
    means = forest.mean.reshape(len(left), -1)
    balance = forest.weight[left] / forest.weight * (forest.weight[right] / forest.weight)
    between: HostArray = balance * np.square(means[left] - means[right]).mean(axis=1)
    return between


def cost_drops(forest: Forest, criterion: int | None) -> HostArray:
    """By node, how much its split lowers the cost, as a share of its tree's weight."""
    left, is_split = forest.left_children(), forest.feature != LEAF
    right = left + is_split
    if criterion is not None and forest.surrogates is None:
        drops = forest.gain
    elif forest.n_classes:  # With surrogates, a gain covers only the rows that had the column.
        costs = leaf_costs(forest, criterion)
        drops = np.maximum(costs - costs[left] - costs[right], 0) * is_split
    else:
        drops = _variance_between(forest, left, right) * forest.weight
    fractions: HostArray = drops / np.repeat(forest.weight[forest.roots], forest.tree_sizes)
    return fractions
