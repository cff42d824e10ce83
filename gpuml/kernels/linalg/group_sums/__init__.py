"""Sums over the rows of each group, in float64 throughout."""

from typing import NamedTuple

from gpuml.runtime.backend import Array, Backend


class GroupSums(NamedTuple):
    """Of the weights w and of the differences d = x - anchor. Those of several chunks add up."""

    weights: Array
    """(groups,): the sum of w."""
    differences: Array
    """(groups, columns): the sum of w d."""
    squares: Array
    """(columns,): the sum of w d^2 over all groups."""


def sum_groups(
    backend: Backend,
    X: Array,
    groups: Array,
    n_groups: int,
    weights: Array | None,
    anchor: Array,
    earlier: Array | None = None,
) -> GroupSums:
    """X is finite, float32 or float64; `groups` is int32 in [0, n_groups); `weights`, if any, and
    `anchor` are float64. All are C-contiguous. The bodies agree within rounding.

    With `earlier` groups, the result is the change since then, and only rows that moved are read.
    """
    xp, body = backend.xp, backend.body(__name__)
    weights = xp.empty(0) if weights is None else weights
    earlier = xp.empty(0, groups.dtype) if earlier is None else earlier
    sums: GroupSums = body.sum_groups(backend, X, groups, n_groups, weights, anchor, earlier)
    return sums
