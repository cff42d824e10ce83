"""The depth-first tours that both bodies follow. They are laid out once for a model."""

from typing import NamedTuple

import numpy as np
from scipy.special import roots_legendre

from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.kernels.trees.forest import IS_SUBSET, LEAF, Forest
from gpuml.runtime.backend import Array, Backend, HostArray

POINT_PADDING = 8
IS_LEAF, IS_RIGHT = 4, 8
"""Flags of an edge, beside those of a split."""


class Edges(NamedTuple):
    """By node: the edge that leads to it, and its own test."""

    feature: Array
    """int32: that of the parent's test."""
    flags: Array
    """uint8"""
    level: Array
    """int32: the node's depth."""
    earlier_level: Array
    """int32: that of the nearest edge above on the same feature, or 0."""
    share: Array
    """float64: of the parent's cover."""
    earlier_share: Array
    """float64: the product of the shares of all edges above on the same feature."""
    tested: Array
    """int32: the feature of the node's own test."""
    threshold: Array
    """float64: or the index of a subset."""


class Tours(NamedTuple):
    edges: Edges
    subsets: Array
    steps: Array
    """int32, tour after tour: a node on the way down, and a split's complement (~) on the way back
    up. A tour starts at its root and does not end with it."""
    step_values: Array
    """float64: at a step to a leaf, its value."""
    starts: Array
    """int64 (tours + 1,)"""
    outputs: Array
    """int32 (tours,)"""
    n_points: Array
    """int32 (tours,)"""
    first_point: Array
    """int32 (tours,): where its rule begins in `points` and `weights`."""
    points: Array
    weights: Array
    """Each rule is padded to a multiple of POINT_PADDING with points of no weight."""
    n_levels: int
    most_points: int
    usual_points: float
    expected: HostArray
    """float64 (outputs,): the mean over the cover."""
    bounds: HostArray
    """float64 (outputs,): no SHAP value is more than twice as large."""


def plan_tours(
    backend: Backend,
    forest: Forest,
    cover: HostArray,
    entries: tuple[HostArray, HostArray, HostArray],
    n_outputs: int,
) -> Tours:
    """`entries` are leaves, outputs and float64 values, with each pair at most once."""
    children = forest.left_children()
    edges, parent, reach, n_distinct = _edges(forest, children, cover)
    leaves, outputs, values = (part[entries[2] != 0] for part in entries)
    expected = np.bincount(outputs, values * reach[leaves], n_outputs).astype(np.float64)

    keys = forest.tree_of_nodes()[leaves] * n_outputs + outputs
    order = np.argsort(keys, kind="stable")
    order = order[edges.level[leaves[order]] > 0]  # A tree without a split has nothing to share.
    leaves, values, keys = leaves[order].astype(np.int32), values[order], keys[order]
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    trees, outputs = np.divmod(keys[firsts], n_outputs)
    # A constant in all of a tree's leaves changes nothing, but would cost digits.
    sizes = np.diff(firsts, append=len(keys))
    is_full = 2 * sizes - 1 == forest.tree_sizes[trees]
    values -= np.repeat(np.add.reduceat(values * reach[leaves], firsts) * is_full, sizes)
    bounds = np.bincount(outputs, np.maximum.reduceat(np.abs(values), firsts), n_outputs)

    starts, steps, step_values = _steps(children, parent, leaves, values, firsts)
    n_points = _points_for(np.maximum.reduceat(n_distinct[leaves], firsts))
    first_point, points, weights = _rules(n_points)

    def place(array: HostArray) -> Array:
        return backend.contiguous(read_only(array))

    return Tours(
        edges=Edges(*map(place, edges)),
        subsets=place(forest.subsets),
        steps=place(steps),
        step_values=place(step_values),
        starts=place(starts),
        outputs=place(outputs.astype(np.int32)),
        n_points=place(n_points),
        first_point=place(first_point),
        points=place(points),
        weights=place(weights),
        n_levels=int(edges.level.max()) + 1,
        most_points=int(n_points.max(initial=1)),
        usual_points=float(np.median(n_points)) if len(n_points) else 1.0,
        expected=expected,
        bounds=bounds.astype(np.float64),
    )


def _edges(
    forest: Forest, children: HostArray, cover: HostArray
) -> tuple[Edges, HostArray, HostArray, HostArray]:
    """Also by node: its parent, its share of the root's cover, and the features on its path."""
    n_nodes = len(children)
    threshold = forest.threshold.astype(np.float64)
    threshold[forest.flags & IS_SUBSET != 0] = np.arange(len(forest.subsets))
    edges = Edges(
        feature=np.zeros(n_nodes, np.int32),
        flags=forest.flags | (forest.feature == LEAF) * np.uint8(IS_LEAF),
        level=np.zeros(n_nodes, np.int32),
        earlier_level=np.zeros(n_nodes, np.int32),
        share=np.ones(n_nodes),
        earlier_share=np.ones(n_nodes),
        tested=forest.feature.copy(),
        threshold=threshold,
    )
    found = np.full(n_nodes, -1, np.int32), np.ones(n_nodes), np.zeros(n_nodes, np.int32)
    _describe_edges(children, cover.astype(np.float64), edges, *found)
    return edges, *found


@kernel
def _describe_edges(
    children: HostArray,
    cover: HostArray,
    edges: Edges,
    parent: HostArray,
    reach: HostArray,
    n_distinct: HostArray,
) -> None:
    for node in range(len(children)):
        left, feature = children[node], edges.tested[node]
        if feature == LEAF:
            continue
        above = node
        while parent[above] >= 0 and edges.feature[above] != feature:
            above = parent[above]
        total = cover[left] + cover[left + 1]
        edges.flags[left + 1] |= IS_RIGHT
        for child in range(left, left + 2):
            edges.feature[child], edges.level[child] = feature, edges.level[node] + 1
            edges.share[child] = cover[child] / total if total > 0 else 0.5
            edges.earlier_level[child] = edges.level[above]
            edges.earlier_share[child] = edges.earlier_share[above] * edges.share[above]
            parent[child], reach[child] = node, reach[node] * edges.share[child]
            n_distinct[child] = n_distinct[node] + (parent[above] < 0)


def _steps(
    children: HostArray, parent: HostArray, leaves: HostArray, values: HostArray, firsts: HostArray
) -> tuple[HostArray, HostArray, HostArray]:
    """Each tour's leaves begin at its one of `firsts`. The first pass only counts the steps."""
    tree = children, parent, leaves, values, np.append(firsts, len(leaves))
    starts, value_of = np.zeros(len(firsts) + 1, np.int64), np.empty(len(parent))
    for _ in range(2):
        steps, step_values = np.empty(starts[-1], np.int32), np.zeros(starts[-1])
        _trace(*tree, np.full(len(parent), -1), value_of, starts, steps, step_values)
    return starts, steps, step_values


@kernel
def _trace(
    children: HostArray,
    parent: HostArray,
    leaves: HostArray,
    values: HostArray,
    firsts: HostArray,
    last_tour: HostArray,
    value_of: HostArray,
    starts: HostArray,
    steps: HostArray,
    step_values: HostArray,
) -> None:
    for tour in range(len(firsts) - 1):
        n_steps, root = -1, 0
        for entry in range(firsts[tour], firsts[tour + 1]):
            node = leaves[entry]
            value_of[node] = values[entry]
            while node >= 0 and last_tour[node] != tour:
                last_tour[node] = tour
                n_steps += 1 + (children[node] != node)
                if parent[node] < 0:
                    root = node
                node = parent[node]
        starts[tour + 1] = starts[tour] + n_steps
        step = root
        for at in range(starts[tour], starts[tour + 1] if len(steps) else 0):
            steps[at], node = step, step if step >= 0 else ~step
            if step >= 0 and children[node] != node:
                step = children[node] + (last_tour[children[node]] != tour)
                continue
            if step >= 0:
                step_values[at] = value_of[node]
            has_sibling = node == children[parent[node]] and last_tour[node + 1] == tour
            step = node + 1 if has_sibling else ~parent[node]


def _points_for(n_features: HostArray) -> HostArray:
    """Half as many are exact. On a very long path fewer do, since the error of q points falls as
    exp(-2 q**2 / n_features), by the bound on Bernstein's ellipses."""
    counts: HostArray = np.minimum((n_features + 1) // 2, np.ceil(np.sqrt(20.0 * n_features)))
    return counts.astype(np.int32)


def _rules(n_points: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    """Gauss-Legendre rules from 0 to 1: where each tour's begins, the points and the weights."""
    counts, rule_of_tour = np.unique(n_points, return_inverse=True)
    starts = np.append(0, np.cumsum(counts + -counts % POINT_PADDING))
    points, weights = np.full(starts[-1], 0.5), np.zeros(starts[-1])
    for start, count in zip(starts, counts, strict=False):
        own, own_weights = roots_legendre(count)
        points[start : start + count] = (own + 1) / 2
        weights[start : start + count] = own_weights / 2
    return starts[rule_of_tour].astype(np.int32), points, weights
