"""Regression trees of least absolute deviation, whose leaves answer with weighted medians.

A median is no sum, so no histogram can find it. These trees sort each node's rows instead, for all
nodes of a level at once. Costs are integers, so every device grows the same trees. The limits, the
ties and the missing values are as in `grow_trees`.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from itertools import count
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels.trees.float_keys import to_ranks
from gpuml.kernels.trees.forest import LEAF, MISSING_LEFT, SUBSET_WORDS, Forest, is_shared_leaf
from gpuml.kernels.trees.grow import SQUARED_ERROR, BinnedTable, Limits, Targets
from gpuml.kernels.trees.hashing import FOR_CANDIDATE, FOR_CHILD, draw
from gpuml.kernels.trees.medians import NO_CUT, Responses, cheapest_cuts, prefix_sums
from gpuml.runtime.backend import Array, Backend, HostArray, to_host
from gpuml.runtime.threads import share_out

ABSOLUTE_ERROR = SQUARED_ERROR + 1
_MISSING = 2**31 - 1
_BYTES_PER_ROW = 400  # of each tree that grows
_MIN_RANGE = 1e-100


def grow_by_medians(
    source: BinnedTable,
    targets: Targets,
    weights: Callable[[HostArray], Array],
    tree_keys: HostArray,
    limits: Limits,
    on_trees_done: Callable[[int], None] = lambda count: None,
) -> Forest:
    """As `grow_trees`."""
    for is_asked, what in (
        (source.has_categories, "categories; give one-hot columns instead"),
        (limits.n_surrogates, "surrogates"),
        (targets.n_responses > 1, "several targets"),
    ):
        if is_asked:
            raise ValueError(f"criterion='absolute_error' does not take {what}.")
    backend, X, y = source.backend, source.values, targets.values
    backend.require_memory(4 * X.size + _BYTES_PER_ROW * len(X), "the sorted rows")
    ranks, rising = _dense_ranks(backend.xp, X), backend.xp.argsort(to_ranks(backend.xp, y))
    size = max(backend.memory_budget() // (backend.n_threads * _BYTES_PER_ROW * len(X)), 1)
    batches = np.array_split(tree_keys, -(-len(tree_keys) // size))

    def grow(own: Backend, number: int, stop: HostArray) -> Forest:
        keys = batches[number]
        forest = _Grower(own, X, ranks, y, limits, stop).grow(keys, weights(keys), rising)
        on_trees_done(len(keys))
        return forest

    return Forest.join(share_out(backend, grow, len(batches)))


def _dense_ranks(xp: Any, X: Array) -> Array:
    """int32 (columns, rows): each value's place among its column's distinct ones, from 1."""
    ranks = xp.empty(X.shape[::-1], np.int32)
    for column in range(X.shape[1]):
        values = xp.ascontiguousarray(X[:, column])
        places = xp.unique(to_ranks(xp, values), return_inverse=True)[1]
        ranks[column] = xp.where(xp.isnan(values), _MISSING, places + 1)
    return ranks


class _Samples(NamedTuple):
    """Some nodes' rows, on the device, in the order of `Responses`."""

    sizes: HostArray
    node: Array
    rows: Array
    weights: Array
    values: Array
    """The responses in their node's integer units."""

    def bounds(self, backend: Backend) -> Array:
        return backend.asarray(np.append(0, np.cumsum(self.sizes)))

    def of_nodes(self, backend: Backend, is_kept: HostArray) -> "_Samples":
        if is_kept.all():
            return self
        kept = backend.xp.flatnonzero(backend.asarray(is_kept)[self.node])
        node = backend.asarray(np.cumsum(is_kept) - 1)[self.node[kept]]
        return _Samples(self.sizes[is_kept], node, *(part[kept] for part in self[2:]))


@dataclass
class _Splits:
    """The best so far of each node in a level, on the host."""

    cost: HostArray
    feature: HostArray
    last_left: HostArray
    """The row before the cut."""
    first_right: HostArray
    missing_left: HostArray


@dataclass
class _Grower:
    backend: Backend
    X: Array
    ranks: Array
    y: Array
    limits: Limits
    stop: HostArray

    def grow(self, keys: HostArray, weights: Array, rising: Array) -> Forest:
        backend, limits = self.backend, self.limits
        levels: list[dict[str, Any]] = []
        tree_weights = to_host(weights.sum(axis=1, dtype=np.int64))
        min_weights = np.ceil(limits.min_weight_fraction_leaf * tree_weights).astype(np.int64)
        node, places = weights[:, rising].nonzero()
        rows, tree = rising[places], np.arange(len(keys))
        units = weights[node, rows].astype(np.int64)
        for depth in count():
            samples, level, scale = self._summarised(len(keys), node, rows, units)
            is_open = (scale > 0) & (samples.sizes >= limits.min_samples_split)
            is_open &= (level["impurity"] >= limits.regression_accuracy) & (
                depth < limits.max_depth
            )
            splits = self._best_splits(samples, is_open, keys, min_weights[tree])
            gain = (level.pop("cost") - splits.cost) / np.where(is_open, scale, 1)
            is_split = splits.cost != NO_CUT
            is_split &= gain >= limits.min_impurity_decrease * tree_weights[tree]
            levels.append(
                level
                | {
                    "tree": tree,
                    "feature": np.where(is_split, splits.feature, LEAF).astype(np.int32),
                    "threshold": np.where(is_split, self._thresholds(splits), 0),
                    "flags": (is_split * splits.missing_left * MISSING_LEFT).astype(np.uint8),
                    "gain": np.where(is_split, gain, 0),
                }
            )
            if not is_split.any():
                break
            node, rows, units = self._children(
                samples.of_nodes(backend, is_split), splits, is_split
            )
            tree = tree[is_split].repeat(2)
            keys = draw(keys[is_split, None], FOR_CHILD, np.arange(2)).ravel()
        return _as_forest(levels, self.X.shape[1])

    def _summarised(
        self, n_nodes: int, node: Array, rows: Array, weights: Array
    ) -> tuple[_Samples, dict[str, HostArray], HostArray]:
        """Also each node's fields, and its units per unit of the response: 0 if it is pure."""
        backend, xp, y = self.backend, self.backend.xp, self.y[rows]
        bounds, running = xp.searchsorted(node, xp.arange(n_nodes + 1)), prefix_sums(xp, weights)
        weight = xp.diff(running[bounds])
        # As in scikit-learn, a median between two rows is their mean.
        twice_half = 2 * running[bounds[:-1]] + weight
        low, high = (
            xp.searchsorted(2 * running, twice_half, side) - 1 for side in ("left", "right")
        )
        extent = to_host(y[bounds[1:] - 1] - y[bounds[:-1]])
        own_weight, is_impure = to_host(weight), extent > _MIN_RANGE
        scale = np.ldexp(1.0, 61 - np.frexp(extent * own_weight * is_impure)[1]) * is_impure
        values = ((y - y[bounds[:-1]][node]) * backend.asarray(scale)[node]).astype(np.int64)
        cost = to_host(
            xp.diff(prefix_sums(xp, weights * xp.abs(values - values[low][node]))[bounds])
        )
        sizes = to_host(xp.diff(bounds))
        level = {
            "weight": own_weight.astype(np.uint32),
            "n_rows": sizes.astype(np.int32),
            "mean": to_host((y[low] + y[high]) / 2),
            "cost": cost,
            "impurity": cost / np.where(is_impure, scale, 1) / own_weight,
        }
        return _Samples(sizes, node, rows, weights, values), level, scale

    def _best_splits(
        self, samples: _Samples, is_open: HostArray, keys: HostArray, min_weights: HostArray
    ) -> _Splits:
        backend, nodes = self.backend, np.arange(len(keys))
        best = _Splits(np.full(len(keys), NO_CUT), *np.zeros((4, len(keys)), np.int64))
        is_wanted = is_open
        for n_drawn, features in enumerate(self._candidates(keys)):
            if self.stop[0]:
                raise CancelledError
            if n_drawn >= self.limits.n_candidates:
                is_wanted = best.cost[nodes] == NO_CUT
            if not is_wanted.any():
                break
            samples, nodes = samples.of_nodes(backend, is_wanted), nodes[is_wanted]
            is_wanted = np.ones(len(nodes), bool)
            has_missing = self._try(samples, nodes, features, min_weights, best, False)
            if has_missing.any():
                own = samples.of_nodes(backend, has_missing)
                self._try(own, nodes[has_missing], features, min_weights, best, True)
        return best

    def _candidates(self, keys: HostArray) -> Iterator[HostArray]:
        """Each node's columns, in a drawn order that takes no memory: by a random step modulo a
        prime, past the numbers that are no column."""
        n_columns = self.X.shape[1]
        prime = next(n for n in count(n_columns + 1) if all(n % d for d in range(2, isqrt(n) + 1)))
        features = (draw(keys, FOR_CANDIDATE, np.zeros(1)) % np.uint64(prime)).astype(np.int64)
        steps = (draw(keys, FOR_CANDIDATE, np.ones(1)) % np.uint64(prime - 1)).astype(np.int64) + 1
        if self.limits.in_column_order:
            features[:], steps[:] = -1, 1
        for _ in range(n_columns):
            features = (features + steps) % prime
            while (is_beyond := features >= n_columns).any():
                features = (features + steps * is_beyond) % prime
            yield features

    def _try(
        self,
        samples: _Samples,
        nodes: HostArray,
        features: HostArray,
        min_weights: HostArray,
        best: _Splits,
        missing_left: bool,
    ) -> HostArray:
        """Let each node's column replace its split if it is better. Says which nodes have NaN."""
        backend, xp, node = self.backend, self.backend.xp, samples.node
        bounds = samples.bounds(backend)
        ranks = self.ranks[backend.asarray(features[nodes])[node], samples.rows]
        keys = node << 31 | (ranks % _MISSING if missing_left else ranks)
        order = xp.argsort(keys)
        keys, running = keys[order], prefix_sums(xp, samples.weights[order])
        is_allowed = xp.zeros(len(keys), bool)
        is_allowed[:-1] = keys[1:] != keys[:-1]
        # Each limit leaves a range of places in a node.
        fewest, lightest = self.limits.min_samples_leaf, backend.asarray(min_weights[nodes])
        first = xp.maximum(
            bounds[:-1] + fewest, xp.searchsorted(running, running[bounds[:-1]] + lightest)
        )
        last = xp.searchsorted(running, running[bounds[1:]] - lightest, "right") - 1
        ends = xp.arange(1, len(keys) + 1)
        is_allowed &= (ends >= first[node]) & (ends <= xp.minimum(last, bounds[1:] - fewest)[node])

        responses = Responses(bounds, node, samples.weights, samples.values)
        costs, places = cheapest_cuts(backend, responses, order, is_allowed)
        places = xp.where(costs == NO_CUT, bounds[:-1], places)
        has_missing = ranks[order[bounds[1:] - 1]] == _MISSING
        is_heavier = 2 * running[places + 1] > running[bounds[:-1]] + running[bounds[1:]]
        beside = samples.rows[order[xp.stack([places, places + 1])]]
        costs, *found, has_missing = to_host(
            xp.stack([costs, *beside, is_heavier & ~has_missing | missing_left, has_missing])
        )
        wins = costs < best.cost[nodes]
        for field, own in zip(vars(best).values(), (costs, features[nodes], *found), strict=True):
            field[nodes[wins]] = own[wins]
        return np.asarray(has_missing, bool)

    def _thresholds(self, splits: _Splits) -> HostArray:
        rows = self.backend.asarray(np.stack([splits.last_left, splits.first_right]))
        low, high = to_host(self.X[rows, self.backend.asarray(splits.feature)])
        middle = (low.astype(np.float64) / 2 + high.astype(np.float64) / 2).astype(low.dtype)
        inside = np.where((low <= middle) & (middle < high), middle, low)
        thresholds: HostArray = np.where(np.isnan(high), np.inf, inside)
        return thresholds

    def _children(
        self, samples: _Samples, splits: _Splits, is_split: HostArray
    ) -> tuple[Array, Array, Array]:
        xp, node = self.backend.xp, samples.node
        own = np.stack([splits.feature, splits.last_left, splits.missing_left])[:, is_split]
        feature, last_left, missing_left = self.backend.asarray(own)
        ranks = self.ranks[feature[node], samples.rows]
        is_above = ranks > self.ranks[feature, last_left][node]
        children = 2 * node + xp.where(ranks == _MISSING, missing_left[node] == 0, is_above)
        order = xp.argsort(children, kind="stable")
        return children[order], samples.rows[order], samples.weights[order]


def _as_forest(levels: list[dict[str, HostArray]], n_columns: int) -> Forest:
    tree = np.concatenate([level.pop("tree") for level in levels])
    order = np.argsort(tree, kind="stable")
    fields = {name: np.concatenate([level[name] for level in levels])[order] for name in levels[0]}
    impurities = fields.pop("impurity")[is_shared_leaf(fields["feature"], fields["n_rows"])]
    return Forest(
        n_features=n_columns,
        n_classes=0,
        tree_sizes=np.bincount(tree).astype(np.int64),
        n_entries=np.empty(0, np.uint16),
        subsets=np.empty((0, SUBSET_WORDS), np.uint32),
        entry_class=np.empty(0, np.uint16),
        entry_weight=np.empty(0, np.uint32),
        surrogates=None,
        leaf_impurities=impurities,
        **fields,
    )
