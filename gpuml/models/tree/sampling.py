"""Each tree's integer row weights: a bootstrap sample, or the given weights."""

import math
from typing import Any

import numpy as np

from gpuml.data.encoding.labels import balancing_factors
from gpuml.kernels.trees.bootstrap import count_draws
from gpuml.kernels.trees.leaf_sums import leaf_means
from gpuml.runtime.backend import Array, Backend, HostArray

_TREE_WEIGHT_BITS = 30  # With a unit for each light row, a tree's total stays below 2**31.
_DRAW_WEIGHT_BITS = 60


def quantise(xp: Any, weights: Array, bits: int) -> Array:
    """Weights as int64, scaled by a power of two to a sum below 2**bits, plus a unit for each
    positive weight that would round to zero. The result is the same on any device."""
    _, exponent = math.frexp(float(weights.max()))
    below_one = weights * 2.0 ** -(exponent // 2) * 2.0 ** (exponent // 2 - exponent)
    bound = int(xp.ceil(below_one * 2.0**31).astype(np.int64).sum())
    units = (below_one * 2.0 ** (31 + bits - bound.bit_length())).astype(np.int64)
    units = xp.where(weights > 0, xp.maximum(units, 1), 0)
    # Without their common factors of two, whole weights act exactly as repeated rows do.
    return units // xp.where(units > 0, units & -units, units.max()).min()


class RowSampler:
    """Called with tree keys, gives those trees' weights for `grow_trees`.

    With `n_draws`, each tree has a bootstrap sample in which `weights` set the chances. A row
    above the mean weight is drawn as often as one at the mean, and counts for more instead: drawn
    more often it would be in every bag, and no out-of-bag figure would cover a weighted class.
    With `balanced_codes`, the sample's classes are then weighted to equal totals.
    """

    def __init__(
        self,
        backend: Backend,
        n_rows: int,
        n_draws: int | None,
        weights: Array | None,
        balanced_codes: Array | None = None,
    ) -> None:
        xp = backend.xp
        self._backend, self._n_rows, self._n_draws = backend, n_rows, n_draws
        self._balanced_codes = balanced_codes
        self._n_classes = 0 if balanced_codes is None else int(balanced_codes.max()) + 1
        self._cumulative = self._fixed = self._excess = None
        if n_draws is None:
            units = xp.ones(n_rows) if weights is None else quantise(xp, weights, _TREE_WEIGHT_BITS)
            self._fixed = units.astype(np.uint32)
        elif weights is not None:
            units = quantise(xp, weights, _DRAW_WEIGHT_BITS)
            total = int(units.sum())
            mean = -(-total // int((units > 0).sum()))
            self._cumulative = xp.cumsum(xp.minimum(units, mean))
            if (drawn := int(self._cumulative[-1])) < total:
                self._n_draws = max(n_draws * drawn // total, 1)
                self._excess = xp.maximum(units / mean, 1.0)

    def __call__(self, tree_keys: HostArray) -> Array:
        if self._fixed is not None:
            return self._backend.xp.stack([self._fixed] * len(tree_keys))
        counts = self.draw_counts(tree_keys)
        if self._balanced_codes is not None or self._excess is not None:
            for tree in range(len(counts)):
                counts[tree] = self._weighted(counts[tree])
        return counts

    def draw_counts(self, tree_keys: HostArray) -> Array:
        """How often each tree drew each row; 0 means that the row is out of its bag."""
        assert self._n_draws is not None
        return count_draws(self._backend, tree_keys, self._n_rows, self._n_draws, self._cumulative)

    def checksum(self, targets: Array) -> int:
        """A positive number that tells this sampling of these targets from another, so that a
        warm start can know whether it may draw its earlier trees' bags again."""
        xp = self._backend.xp
        words = targets.view(np.int64) if targets.itemsize == 8 else targets.astype(np.int64)
        if self._cumulative is not None:
            words = words ^ self._cumulative
        mixed = (words ^ words >> 32) * xp.arange(1, 2 * len(words), 2)
        return hash((int(mixed.sum()), self._n_rows, self._n_draws or 0)) % 2**53 + 1

    def _weighted(self, counts: Array) -> Array:
        backend, codes = self._backend, self._balanced_codes
        weights = counts * (1.0 if self._excess is None else self._excess)
        if codes is not None:  # The classes take the place of leaves, for sums in fixed point.
            totals, _ = leaf_means(
                backend, weights, backend.xp.zeros(len(codes)), codes, self._n_classes
            )
            weights = weights * backend.asarray(balancing_factors(totals))[codes]
        return quantise(backend.xp, weights, _TREE_WEIGHT_BITS)
