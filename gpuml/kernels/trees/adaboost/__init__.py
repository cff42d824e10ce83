"""Rounds of two-class boosting, in the variants of Friedman, Hastie and Tibshirani (2000).

The bodies agree exactly: sums are integers, and `exp` and `log` are those of portable_math.py.

1. Trimming. The weights, in fixed point with the largest at 2**31, go into a logarithmic histogram
   with 2**MANTISSA_BITS bins to each doubling. The lightest bins are dropped while the rest keep at
   least `trim_rate` of the total. What is kept is scaled to a sum near 2**30, and at least 1 each.
2. `grow_trees` grows a tree on those units: by Gini, which chooses the splits that least squares
   would on labels of 1 and -1, or for LOGIT by least squares on the working responses.
3. The leaves are scored on all rows, trimmed or not: a leaf that only looked pure would overshoot,
   and the next round would undo it. If their gain is below MIN_GAIN_RATIO of that on the tree's own
   rows, trimming has misled the tree, and the weights would hardly move. The round then starts
   again, and trimming pauses for it and 1, 2, 4, ... more.
4. A row's weight changes by a factor that depends only on its leaf and its class, over the largest
   weight. A weight of 0 stays 0, and others stay between SMALLEST and LARGEST. For LOGIT the factor
   goes to the row's odds against its own class, from which come its weight and its response.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuml.kernels.trees.forest import Forest
from gpuml.kernels.trees.grow import GINI, SQUARED_ERROR, BinnedTable, Limits, Targets
from gpuml.runtime.backend import Array, HostArray

DISCRETE, REAL, LOGIT, GENTLE = range(4)
SMALLEST, LARGEST = 1e-150, 1e150
N_WEIGHT_BINS, MANTISSA_BITS = 2048, 6
MIN_GAIN_RATIO, GAIN_UNIT = 0.1, 2.0**52
MIN_PROBABILITY = 1e-5  # keeps the score of a pure leaf or a perfect tree finite
MAX_RESPONSE, MIN_VARIANCE, MAX_STEP = 10.0, 2.0**-23, 50.0


class Settings(NamedTuple):
    variant: int
    trim_rate: float
    learning_rate: float

    def targets(self, labels: Array, responses: Array) -> Targets:
        if self.variant == LOGIT:
            return Targets(responses, 0, SQUARED_ERROR, MAX_RESPONSE)
        return Targets(labels, 2, GINI)


class Rounds(Protocol):
    """A fit under way. Its state stays on the device, and only `trees` need wait for it."""

    n_cells: int
    """Rows times columns."""

    def add_rounds(self, count: int) -> None:
        """Run more rounds."""

    def trees(self) -> tuple[Forest, HostArray]:
        """The trees so far and, by node, what a leaf adds to the score."""


def start_rounds(
    source: BinnedTable,
    labels: Array,
    weights: Array,
    limits: Limits,
    settings: Settings,
    keys: HostArray,
) -> Rounds:
    """`labels` are uint16, 0 or 1, and `weights` float64 up to 1. Each round has a uint64 key."""
    body = source.backend.body(__name__)
    rounds: Rounds = body.Rounds(source, labels, weights, limits.on(source), settings, keys)
    return rounds


def own_means(tree: Forest) -> HostArray:
    """Each leaf's mean response on the rows that the tree was grown on."""
    if not tree.n_classes:
        return tree.mean
    owners = np.repeat(np.arange(len(tree.feature)), tree.n_entries)
    signed = tree.entry_weight * (2.0 * tree.entry_class - 1)
    means: HostArray = np.bincount(owners, signed, len(tree.feature)) / tree.weight
    return means
