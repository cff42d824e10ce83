"""A tree's sequence of weakest-link subtrees, and choosing among them by cross-validation."""

import heapq
from typing import Any

import numpy as np

from gpuml.kernels.trees.forest import LEAF, Forest
from gpuml.models.tree.node_sums import class_totals, levels, parents
from gpuml.models.tree.pruning import SAME_ALPHA
from gpuml.runtime.backend import HostArray


def collapse_alphas(forest: Forest, drops: HostArray) -> HostArray:
    """By node, the least alpha at which it is no longer a split. Leaves have minus infinity."""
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
    unit = 1.0 if folds.n_classes else float(np.ptp(truth)) or 1.0  # Fourth powers could overflow.
    while len(nodes):
        errors = (answers[nodes] - truth[rows].astype(np.float64)) / unit
        losses = weights[rows] * (errors != 0 if folds.n_classes else np.square(errors))
        for total, amounts in zip(changes, (losses, np.square(losses)), strict=True):
            total += np.bincount(firsts[nodes], amounts, len(total))
            total -= np.bincount(firsts[parent[nodes]], amounts, len(total))
        goes_on = parent[nodes] >= 0
        nodes, rows = parent[nodes[goes_on]], rows[goes_on]
    loss, squares = np.maximum(np.cumsum(changes, axis=1)[:, :-1], 0)
    spread = np.sqrt(np.maximum(squares - np.square(loss) / np.count_nonzero(weights), 0))
    return loss / weights.sum() * unit**2, spread / weights.sum() * unit**2


def choose_subtree(errors: HostArray, spreads: HostArray, *, one_standard_error: bool) -> Any:
    """The index of the smallest subtree that is as good as the best, or nearly."""
    best = np.flatnonzero(errors <= errors.min() * SAME_ALPHA)[-1]
    bar = errors[best] + spreads[best] * one_standard_error
    return np.flatnonzero(errors <= bar * SAME_ALPHA)[-1]
