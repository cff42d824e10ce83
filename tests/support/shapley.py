"""Shapley values of trees from their definition, to test the quadrature against."""

from fractions import Fraction
from itertools import combinations
from math import comb

import numpy as np

from tests.support.trees import goes_left


def _paths(forest, cover, row):
    """Yield each leaf with, by feature on its path, the share of the cover that passes the tests on
    it and whether the row does."""
    first = 0
    for size in forest.tree_sizes:
        queue = [{}]
        for offset, path in enumerate(queue):
            node = first + offset
            if (feature := forest.feature[node]) < 0:
                yield node, path
                continue
            left = first + len(queue)
            is_left = bool(goes_left(forest, node, row[feature]))
            share, passes = path.get(feature, (1, True))
            sizes = [Fraction(float(size)) for size in cover[left : left + 2]]
            for own, is_taken in zip(sizes, (is_left, not is_left), strict=True):
                queue.append({**path, feature: (share * own / sum(sizes), passes and is_taken)})
        first += size


def by_subsets(forest, cover, table, row):
    """The sum over all subsets of the columns. `table` is (nodes, outputs). Returns the values,
    (columns, outputs), and the base."""
    count, paths = forest.n_features, list(_paths(forest, cover, row))
    subsets = [known for size in range(count + 1) for known in combinations(range(count), size)]
    is_known = np.array([np.isin(range(count), known) for known in subsets])
    worth = 0
    for leaf, path in paths:
        shares, passes = np.array([path.get(j, (1, 1)) for j in range(count)], float).T
        worth = worth + np.outer(np.where(is_known, passes, shares).prod(axis=1), table[leaf])
    worth, values = dict(zip(subsets, worth, strict=True)), np.zeros((count, table.shape[1]))
    for known in subsets:
        for j in set(range(count)) - set(known):
            gain = worth[tuple(sorted((*known, j)))] - worth[known]
            values[j] += gain / count / comb(count - 1, len(known))
    return values, worth[()]


def in_fractions(forest, cover, leaf_values, row):
    """The same sum without rounding, for deep trees of one output. The subsets of each size are
    collected in the coefficients of a polynomial."""
    values = [Fraction(0)] * forest.n_features
    for leaf, path in _paths(forest, cover, row):
        whole = [Fraction(1)]
        for share, passes in path.values():
            whole = [a * share + b * passes for a, b in zip([*whole, 0], [0, *whole], strict=True)]
        for feature, (share, passes) in path.items():
            total = others = 0
            for size in range(len(path)):
                others = (whole[size] - others * passes) / share
                total += others / comb(len(path) - 1, size)
            values[feature] += total / len(path) * (passes - share) * Fraction(leaf_values[leaf])
    return np.array(values, float)
