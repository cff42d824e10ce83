"""The one tree grower."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpuml.kernels.trees.binning import Codes
from gpuml.kernels.trees.forest import Forest
from gpuml.runtime.backend import Array, Backend, HostArray

GINI, ENTROPY, SQUARED_ERROR = range(3)
CATEGORICAL, HAS_MISSING, HAS_MIXED = 1, 2, 4
MAX_GROUPS = 16
"""The most categories, or clusters of them, whose subsets are all tried."""


class Probes(NamedTuple):
    """As in depth_features.py. A row is a pixel, and a column is a pair of offsets.

    Trees on them try every column in order, by the entropy of at most 256 classes. Every row has a
    weight of 1, and a leaf may have any size.
    """

    images: Array
    """C-contiguous uint16 (images, height, width)."""
    pixels: Array
    """int32 (rows, 2): the image, and the row above the column in 16 bits each."""
    offsets: Array
    """float32 (columns, 4)"""
    response_bins: Array
    """uint8: the bin of each response from -FAR to FAR."""


@dataclass(frozen=True)
class BinnedTable:
    """A source of features: the bin that each row takes in each column, and its exact value."""

    backend: Backend
    values: Array
    """float32 or float64 (rows, columns); C-contiguous on a GPU."""
    codes: Codes
    edges: Array
    """int64 (columns, N_BINS): the rank of the one value in each bin that is not mixed."""
    traits: Array
    """uint8 (columns,): CATEGORICAL, HAS_MISSING and HAS_MIXED."""
    n_bins: int
    """Above every code in use; N_BINS if any bin is mixed."""
    has_categories: bool
    probes: Probes | None = None
    """If set, `values` and the codes have no rows: the kernels compute each code when they need it.
    Such a source is for ENTROPY, with no limit on a leaf's rows and no surrogates."""
    scratch: dict[Any, Any] = field(default_factory=dict)
    """Buffers that a body keeps from call to call, as boosting makes many."""
    stop: HostArray | None = None
    """A caller's stop flag. Once it is set, the CPU drops its trees and raises CancelledError."""

    @property
    def n_rows(self) -> int:
        return len(self.probes.pixels if self.probes else self.values)


@dataclass(frozen=True)
class Targets:
    values: Array
    """uint16 class indices, or float64 for SQUARED_ERROR: C-contiguous (rows, n_responses) if there
    are several."""
    n_classes: int
    criterion: int
    bound: float = 0.0
    """If not 0, no response is larger in magnitude. All nodes then quantise them alike, which
    lets a node's histograms be its parent's less its sibling's. It is for one response."""

    @property
    def n_responses(self) -> int:
        return 0 if self.n_classes else int(self.values.shape[1]) if self.values.ndim > 1 else 1

    @property
    def n_sums(self) -> int:
        """In a histogram's bin: each class's weight, or the weight and each response."""
        return max(self.n_classes, self.n_responses + 1, 2)


class Limits(NamedTuple):
    n_candidates: int
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    min_weight_fraction_leaf: float
    min_impurity_decrease: float
    regression_accuracy: float
    max_categories: int
    n_surrogates: int = 0
    in_column_order: bool = False
    """Take the candidates in the table's order, not in a drawn one."""
    category_penalty: float = 0.0

    def on(self, source: BinnedTable) -> "Limits":
        """Without what has no effect on this table."""
        return self if source.has_categories else self._replace(category_penalty=0.0)


def grow_trees(
    source: BinnedTable,
    targets: Targets,
    weights: Callable[[HostArray], Array],
    tree_keys: HostArray,
    limits: Limits,
    on_trees_done: Callable[[int], None] = lambda count: None,
) -> Forest:
    """Grow one tree for each uint64 key. The bodies agree exactly, node for node.

    `weights(keys)` gives those trees' row weights as uint32 (trees, rows). Each tree's must sum
    to at least 1 and to less than 2**31; rows of weight 0 take no part. Any thread may call it.

    A node draws `n_candidates` columns, and then more, one at a time, until one has a valid
    split. The best split has the highest score; ties go to the earlier candidate, then to missing
    values on the right, then to the lower bin. A split of no gain is still made. If a bin next
    to the cut is mixed, the cut is refined on the exact values in those two bins. If no column
    has a split between bins, the first one drawn with a split inside them is taken.

    Categories are ordered by mean or by class proportion when a node has two classes. With more,
    all subsets are tried, after clustering if there are more than `max_categories`. Missing is a
    category. Categories and missing values that a node did not see go to its heavier child.

    The impurity of several responses is the mean of their variances. Categories are then ordered
    by the response whose means set them farthest apart.

    Ordering k categories by their own responses finds a gain even in noise: that of 2k / pi degrees
    of freedom for a cut in the middle, and less near the ends. So, much as in Mallows's Cp, a cut
    after m of them is charged `category_penalty` * 4 / pi * (sqrt(m * (k - m)) - 1) times the gain
    of one degree of freedom, which is the node's impurity over Kish's effective number of rows.
    Two categories cost nothing. The recorded gain is the penalised one, and at least 0.

    With `n_surrogates`, a candidate is judged by its gain on the rows where it is present. Each
    other column then offers the cut between bins, with two rows or more on each side, or the
    subset, that sends most weight the same way. The best that beat the heavier child are kept,
    earlier columns first among equals, and place the rows that lack the split's own column.
    """
    body, limits = source.backend.body(__name__), limits.on(source)
    return Forest.join(body.grow_trees(source, targets, weights, tree_keys, limits, on_trees_done))
