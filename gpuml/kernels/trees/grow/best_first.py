"""Best-first growth by the Newton criterion: its rules, and the nodes as either body writes them.

Sums. A row brings a float32 gradient g and hessian h, and takes part if h > 0. With L the bit
length of the number of rows on all machines, and the tree's largest |g| and h, each taken as at
least SMALLEST_BOUND, below 2**a and 2**b by the least such powers:

    gradient_scale = 2**(62 - L - a)        hessian_scale = 2**(63 - 2 * L - b)

A cell is two int64, to which a row adds `int(g * gradient_scale)` and
`max(int(h * hessian_scale + 0.5), 1) << L | 1`, so that the low bits count the rows. The products
are float64. Below, G = float(first) / gradient_scale and H = float(second >> L) / hessian_scale.

Scores. With D = H + l2, a node's value is v = -G / D, clipped to its bounds, or 0 if it has no
rows. A cut scores (GL * GL * DR + GR * GR * DL) / (DL * DR), and its node G * G / D. If any column
is monotonic they score -(GL * vL + GR * vR) and -(G * v), with all three values clipped to the
node's bounds. A cut is valid if each side has `min_samples_leaf` rows and H >= `min_hessian`, and
vL and vR are not against the column's direction. Its gain is its score less the node's, and must
exceed MIN_RELATIVE_GAIN times the node's. After a split on a monotonic column, (vL + vR) / 2 bounds
both children. Others hand their bounds down.

Ordered columns. Each of the `n_bins` bins may be the last on the left, first with MISSING_BIN on
the right and then, if the node has such rows, on the left.

Categories, after Fisher (1958) and as in scikit-learn. Those, MISSING_BIN among them, whose
H * (the node's rows / the node's H) is at least MIN_CATEGORY_ROWS are sorted by
G / (H + category_smoothing), and then by code. Of these k >= 2, the first m = 1 to (k + 1) // 2 are
tried on the left, and then the last m = 1 to (k - 1) // 2. All others go right. The score is less
`penalty * (sqrt(m * (k - m)) - 1)`, as in `grow_trees`, with
penalty = FOUR_OVER_PI * category_penalty * (S / H of the root). S stands for the sum of g * g: with
u = 2**((62 - L) // 2 - a), it is float(the sum of int(g * u)**2) / u / u.

Candidates. A node may use the columns that share a group with all those on its path. Of these n it
tries the ceil(max_features * n) whose `draw(key, FOR_CANDIDATE, column)` are least. A child's key
is `draw(key, FOR_CHILD, side)`. The highest score wins, then the first column, then the cut that
was tried first. If a node has no missing rows, they go left if more of its rows do.

Order. Of the leaves above `max_depth` with a valid cut, that of the highest gain is split next, and
the earliest among equals, until there are `max_leaves`. Its children take the next two numbers,
left first.
"""

from typing import NamedTuple

import numpy as np

from gpuml.kernels.trees.forest import SUBSET_WORDS
from gpuml.runtime.backend import HostArray

SMALLEST_BOUND = 2.0**-60
MIN_RELATIVE_GAIN = 2.0**-40
MIN_CATEGORY_ROWS = 10.0
FOUR_OVER_PI = 1.2732395447351628

NODE = np.dtype(
    [
        ("value", np.float64),
        ("gain", np.float64),
        ("n_rows", np.int32),
        ("left_child", np.int32),
        ("feature", np.int32),
        ("last_left_bin", np.int32),
        ("sides", np.uint32, SUBSET_WORDS),
    ]
)
"""A tree's nodes lie in the order of their making. `left_child` counts from the root, and is 0 in a
leaf, of which only `value` and `n_rows` are read. `sides` has a bit for each code that goes left,
MISSING_BIN included. `last_left_bin` is not read at a split of categories."""


class Features(NamedTuple):
    """What the search knows of each column, on the host."""

    n_bins: HostArray
    """int32: above every code but MISSING_BIN, and from 1 to MISSING_BIN."""
    is_categorical: HostArray
    """uint8"""
    directions: HostArray
    """int8: 1 or -1 if the values may only rise or fall with the column, or else 0."""
    groups: HostArray
    """uint64 (columns, words): a bit for each group of interacting columns that it is in. With no
    words, all may interact."""


class NewtonLimits(NamedTuple):
    max_leaves: int
    max_depth: int
    min_samples_leaf: int
    min_hessian: float
    l2: float
    max_features: float
    category_smoothing: float
    category_penalty: float
    max_value: float = np.inf
    """The root's bounds are this far from zero."""
