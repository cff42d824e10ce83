"""A sum of trees as one `TreeEnsembleRegressor`, the form that most runtimes and skl2onnx take.

Its nodes compare one value with one threshold. A split on categories, or one with surrogates,
therefore becomes a chain of `x <= t` tests. A test that holds jumps to a child, which the whole
chain shares, and one that fails goes on to the next. NaN fails them all, unless a test is marked.
"""

from typing import NamedTuple

import numpy as np

from gpuml.files.onnx.graph import Value
from gpuml.kernels.trees.forest import (
    IS_REVERSED,
    IS_SUBSET,
    LEAF,
    MISSING_LEFT,
    SUBSET_WORDS,
    Forest,
)
from gpuml.models.tree.tree_sum import TreeSum
from gpuml.runtime.backend import HostArray

_LEFT, _RIGHT, _NO_ANSWER = 0, 1, 2
_BYTES_PER_NODE, _BYTES_PER_VALUE = 42, 16  # in the file, at most about
_MODES = np.array([b"BRANCH_LEQ", b"LEAF"], object)


class _Rules(NamedTuple):
    """In node order: a leaf's placeholder, or a split and then its surrogates."""

    node: HostArray
    feature: HostArray
    threshold: HostArray
    low_side: HostArray
    """Where values up to the threshold go."""
    is_subset: HostArray
    sides: HostArray
    """(subset rules, 256): where each category goes."""


def summed_trees(rows: Value, trees: TreeSum, n_categories: dict[int, int]) -> Value:
    """float32 (rows, outputs), rounded from float64 sums that begin at `trees.base`."""
    forest, graph = trees.forest, rows.graph
    graph.reserve(_BYTES_PER_VALUE * len(trees.values))
    has_surrogates = np.zeros(len(forest.feature), bool)
    if forest.surrogates:
        has_surrogates = forest.surrogates.counts > 0
    rules = _rules_of(forest)
    rule, thresholds, sides = _tests_of(rules, has_surrogates[rules.node], n_categories)
    graph.reserve(_BYTES_PER_NODE * len(rule))

    node = rules.node[rule]
    rule_starts, node_starts = _starts(rule), _starts(node)
    left, is_leaf = forest.left_children()[node], forest.feature[node] == LEAF
    missing_side = np.where(forest.flags[node] & MISSING_LEFT, _LEFT, _RIGHT)
    is_plain = ~has_surrogates[node]

    def child(side: HostArray) -> HostArray:
        first_tests: HostArray = node_starts[np.where(is_leaf, node, left + side)]
        return first_tests

    def onward(test: HostArray, last_side: HostArray) -> HostArray:
        return np.where(test < node_starts[node + 1], test, child(last_side))

    skipped = onward(rule_starts[rule + 1], missing_side)
    if_true = np.where(sides == _NO_ANSWER, skipped, child(sides % _NO_ANSWER))
    if_false = onward(np.arange(1, len(rule) + 1), np.where(is_plain, sides == _LEFT, missing_side))
    tree = forest.tree_of_nodes()
    offsets = node_starts[forest.roots][tree]  # Nodes are numbered within their tree.
    (sums,) = graph.add(
        "TreeEnsembleRegressor",
        [rows.astype(np.float64)],
        [np.float32],
        n_targets=len(trees.base),
        base_values_as_tensor=trees.base.astype(np.float64),
        nodes_treeids=tree[node],
        nodes_nodeids=np.arange(len(node)) - offsets[node],
        nodes_modes=_MODES[is_leaf.astype(np.intp)],
        nodes_featureids=np.where(is_leaf, 0, rules.feature[rule]),
        nodes_values_as_tensor=np.where(is_leaf, 0.0, thresholds),
        nodes_truenodeids=np.where(is_leaf, 0, if_true - offsets[node]),
        nodes_falsenodeids=np.where(is_leaf, 0, if_false - offsets[node]),
        nodes_missing_value_tracks_true=~is_leaf & is_plain & (sides == missing_side),
        target_treeids=tree[trees.nodes],
        target_nodeids=(node_starts[:-1] - offsets)[trees.nodes],
        target_ids=trees.outputs,
        target_weights_as_tensor=trees.values.astype(np.float64),
    )
    return sums


def _rules_of(forest: Forest) -> _Rules:
    nodes = np.arange(len(forest.feature))
    own = _Rules(
        nodes,
        forest.feature,
        forest.threshold,
        np.full(len(nodes), _LEFT),
        forest.flags & IS_SUBSET != 0,
        1 - _bits(forest.subsets),
    )
    if (found := forest.surrogates) is None:
        return own
    lefts, rights = _bits(found.subsets[:, :SUBSET_WORDS]), _bits(found.subsets[:, SUBSET_WORDS:])
    surrogates = _Rules(
        np.repeat(nodes, found.counts),
        found.feature,
        found.threshold,
        np.where(found.flags == IS_REVERSED, _RIGHT, _LEFT),
        found.flags & IS_SUBSET != 0,
        (1 - lefts) * (_NO_ANSWER - rights),
    )
    both = _Rules(*map(np.concatenate, zip(own, surrogates, strict=True)))
    order = np.argsort(both.node, kind="stable")
    sides = both.sides[np.argsort(both.node[both.is_subset], kind="stable")]
    return _Rules._make([*(field[order] for field in both[:-1]), sides])


def _tests_of(
    rules: _Rules, is_closed: HostArray, n_categories: dict[int, int]
) -> tuple[HostArray, HostArray, HostArray]:
    """Each test's rule, threshold and side. There is one for each run of values that go the same
    way. The last run needs one only if the rule `is_closed`: if only NaN may get past it."""
    subset_rules, ordered = np.flatnonzero(rules.is_subset), np.flatnonzero(~rules.is_subset)
    last_codes = np.zeros(rules.feature.max() + 1, np.intp)
    for column, count in n_categories.items():
        last_codes[column : column + 1] = np.clip(count, 1, rules.sides.shape[1]) - 1
    last = last_codes[rules.feature[subset_rules]]
    ends_run = rules.sides[:, 1:] != rules.sides[:, :-1]
    ends_run &= np.arange(ends_run.shape[1]) < last[:, None]
    subsets, codes = np.nonzero(ends_run)
    closed_subsets = np.flatnonzero(is_closed[subset_rules] | ~ends_run.any(axis=1))
    closed = ordered[is_closed[ordered]]
    parts = [
        (ordered, rules.threshold[ordered], rules.low_side[ordered]),
        (subset_rules[subsets], codes, rules.sides[subsets, codes]),
        (closed, np.full(len(closed), np.inf), 1 - rules.low_side[closed]),
        (
            subset_rules[closed_subsets],
            np.full(len(closed_subsets), np.inf),
            rules.sides[closed_subsets, last[closed_subsets]],
        ),
    ]
    rule, thresholds, sides = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(rule, kind="stable")
    return rule[order], thresholds[order], sides[order]


def _bits(words: HostArray) -> HostArray:
    return np.unpackbits(np.ascontiguousarray(words, "<u4").view(np.uint8), 1, bitorder="little")


def _starts(owners: HostArray) -> HostArray:
    """Where each owner's items begin among the sorted items, and where the last one's end."""
    return np.append(0, np.cumsum(np.bincount(owners)))
