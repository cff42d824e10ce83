"""All sides of all cuts find their medians together, a bit of the rank at a time, as range quantile
queries in a wavelet matrix (Claude and Navarro, 2012). Each step is a prefix sum or a gather."""

import numpy as np

from gpuml.kernels.trees.medians import NO_CUT, Responses, absolute_deviation, prefix_sums
from gpuml.runtime.backend import Array, Backend


def cheapest_cuts(
    backend: Backend, responses: Responses, order: Array, is_allowed: Array
) -> tuple[Array, Array]:
    xp, (bounds, node, weights, values) = backend.xp, responses
    best, places = xp.full((2, len(bounds) - 1), NO_CUT, np.uint64)
    cuts, positions = xp.flatnonzero(is_allowed), xp.arange(len(order))
    if not len(cuts):
        return best.view(np.int64), places.view(np.int64)
    owners, ranks, amounts = node[cuts], positions - bounds[node], weights * values
    ranges = xp.concatenate([bounds[owners], cuts + 1, cuts + 1, bounds[owners + 1]]).reshape(2, -1)

    def within(terms: Array) -> Array:
        start, stop = prefix_sums(xp, terms)[ranges]
        return stop - start

    weight, total = within(weights[order]), within(amounts[order])
    weight_below, total_below = xp.zeros((2, len(weight)), np.int64)
    for bit in reversed(range(int(ranks.max()).bit_length())):
        is_low = ranks[order] & 1 << bit == 0
        low_weight = within(weights[order] * is_low)
        is_above = 2 * (weight_below + low_weight) < weight
        weight_below += low_weight * is_above
        total_below += within(amounts[order] * is_low) * is_above
        n_low, moved = prefix_sums(xp, is_low), xp.empty_like(order)
        ranges = xp.where(is_above, n_low[-1] + ranges - n_low[ranges], n_low[ranges])
        moved[xp.where(is_low, n_low[:-1], n_low[-1] + positions - n_low[:-1])] = order
        order = moved
    sides = absolute_deviation(weight, total, weight_below, total_below, values[order[ranges[0]]])
    costs = (sides[: len(cuts)] + sides[len(cuts) :]).view(np.uint64)
    xp.minimum.at(best, owners, costs)
    xp.minimum.at(places, owners, xp.where(costs == best[owners], cuts, NO_CUT).view(np.uint64))
    return best.view(np.int64), places.view(np.int64)
