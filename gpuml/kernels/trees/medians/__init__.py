"""The cut of each node's rows that leaves the least absolute deviation from the sides' medians."""

from typing import Any, NamedTuple

import numpy as np

from gpuml.runtime.backend import Array, Backend

NO_CUT = 2**63 - 1


class Responses(NamedTuple):
    """The rows of several nodes, node after node, each node's in rising order. All is int64, and a
    node's sum of weight times value is below 2**61."""

    bounds: Array
    """(nodes + 1,)"""
    node: Array
    weights: Array
    values: Array


def cheapest_cuts(
    backend: Backend, responses: Responses, order: Array, is_allowed: Array
) -> tuple[Array, Array]:
    """By node, the least cost and the first place that has it; NO_CUT for both if none is allowed.

    `order` permutes the rows within each node, and `is_allowed` says whether it may be cut after
    each place, which is never so at a node's last. The bodies agree exactly.
    """
    found: tuple[Array, Array] = backend.body(__name__).cheapest_cuts(
        backend, responses, order, is_allowed
    )
    return found


def absolute_deviation(
    weight: Any, total: Any, weight_below: Any, total_below: Any, median: Any
) -> Any:
    """From the sums of weights and of weighted values: of all rows, and before the median."""
    return total - 2 * total_below + median * (2 * weight_below - weight)


def prefix_sums(xp: Any, terms: Array) -> Array:
    """From 0. They may wrap around, but their differences within a node do not."""
    sums = xp.zeros(len(terms) + 1, np.int64)
    xp.cumsum(terms, dtype=np.int64, out=sums[1:])
    return sums
