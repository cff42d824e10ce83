"""Rounds of gradient boosting (Friedman, 2001), with Newton steps. The bodies agree exactly.

All is float64 in the order written, with the `exp` and `log` of portable_math.py. For a row with
target y, weight w and score s, or a score s[k] for each class k:

    loss          gradient                hessian          value
    SQUARED       s - y                   1                0.5 * (s - y) * (s - y)
    PINBALL       (y < s) - q, 0 if y = s 1                (s - y) * gradient
    POISSON       exp(s) - y              exp(s)           exp(s) - y * s
    GAMMA         1 - y * exp(-s)         y * exp(-s)      s + y * exp(-s)
    BINOMIAL      p - y                   p * (1 - p)      log(1 + exp(-|s|)) + max(s, 0) - y * s
    MULTINOMIAL   p[k] - (y == k)         p[k] * (1-p[k])  log(t) + m - s[y]

Here q is the quantile and p = 1 / (1 + exp(-s)). With m the highest score and t the sum of
exp(s[k] - m) in class order, p[k] = exp(s[k] - m) * (1 / t).

Round r has the key `draw(seed, FOR_TREE, r)`, and goes as follows.

1. A row is in the bag if it has weight, is not held out, and
   `draw(key, FOR_BOOTSTRAP, first_row + row) >> 11` is below `int(subsample * 2**53)`. Its gradient
   and hessian are multiplied by w, brought within LARGEST of zero, the hessian up to SMALLEST, and
   rounded to float32. Other rows have zeros.
2. Output k gets a tree with the key `draw(key, FOR_TREE, k)`, as grow/best_first.py describes.
3. With PINBALL, each leaf that has rows takes the quantile of their residuals as its value, clipped
   to its bounds. A residual is y - s as float32, and 0 if it is below SMALLEST in magnitude. A row
   weighs `max(int(w * 2**32), 1)`, and the quantile is the least residual at which the weight so
   far reaches `max(ceil(q * total), 1)`. Radix selection finds it from sums alone.
4. Every node's value is multiplied by `learning_rate`. Every row, in the bag or not, adds that of
   its leaf to its score.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from gpuml.kernels.trees.binning import Codes
from gpuml.kernels.trees.grow.best_first import Features, NewtonLimits
from gpuml.runtime.backend import Array, Backend, HostArray

SQUARED, PINBALL, POISSON, GAMMA, BINOMIAL, MULTINOMIAL = range(6)
SMALLEST, LARGEST = 2.0**-100, 2.0**60
LOSS_SCALE, LARGEST_LOSS, LOSS_FRACTION = 2.0**16, 2.0**15, 2.0**32


class Rows(NamedTuple):
    """This machine's rows, on the device. The caller picks units that bring them near 1."""

    codes: Codes
    """Only `by_row` and `by_column` are read. MISSING_BIN never stands for a value."""
    targets: Array
    """float64; a class is its index."""
    weights: Array
    """float64, or empty if all are 1. Not negative, and at most 1 unless the loss is POISSON."""
    is_held_out: Array
    """uint8, or empty if none is."""
    scores: Array
    """float64 (outputs, rows), which the rounds update in place."""
    first_row: int
    n_all_rows: int
    """On all machines together."""


class Objective(NamedTuple):
    loss: int
    quantile: float
    learning_rate: float
    subsample: float
    seed: int
    """As int64."""
    tracks_loss: bool


AllReduce = Callable[[HostArray, str], HostArray]
"""The "sum" or the "max" of an integer array over all machines. Each must make the same calls with
the same shapes, whatever its device:

- for a round, the max of int32 (outputs, 2): the bits of the largest |gradient| and hessian;
- then tree by tree, the sum of int64 (columns * N_BINS * 2 + 1,): the root's cells, followed by the
  integer sum of squares (0 if no column is categorical); and likewise, with a 0 at the end, the
  cells of the child with fewer rows (the left of equals) after each split but one that brings the
  tree to `max_leaves`. If `max_leaves` histograms are more than MAX_SHARED_BYTES, those of the
  other child follow, so that no machine needs to keep any;
- with PINBALL, after each tree, four sums of int64 (nodes of the tree, 256): the weights by each
  byte of the residuals' ranks with the top bit flipped, from the highest.
"""
MAX_SHARED_BYTES = 2**28


class Rounds(Protocol):
    """A fit under way. Its state stays on the device, and only the results wait for it."""

    def add(self, first: int, count: int) -> None:
        """Run the rounds with these numbers."""

    def scores(self) -> Array:
        """Those of `Rows`, once all the rounds so far have been added to them."""

    def losses(self) -> HostArray:
        """With `tracks_loss`, this machine's sums of the loss at the start and after each round so
        far: int64 (rounds + 1, 2, 2), for the rows that are not held out and for those that are.

        A row has x = LOSS_SCALE * (w * value, brought within LARGEST_LOSS of zero). It adds
        floor(x) to the first word, and int((x - floor(x)) * LOSS_FRACTION) to the second.
        """

    def nodes(self) -> tuple[HostArray, HostArray]:
        """The NODE records of all trees so far, round by round and then output by output, with no
        gaps; and each tree's number of them, as int64."""


def start_rounds(
    backend: Backend,
    rows: Rows,
    features: Features,
    limits: NewtonLimits,
    objective: Objective,
    all_reduce: AllReduce | None = None,
) -> Rounds:
    """With `all_reduce`, the rows are one machine's share, and all machines grow the same trees."""
    body = backend.body(__name__)
    rounds: Rounds = body.Rounds(backend, rows, features, limits, objective, all_reduce)
    return rounds
