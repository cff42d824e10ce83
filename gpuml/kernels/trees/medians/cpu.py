"""Rows enter a Fenwick tree one by one, in which a descent finds their weighted median."""

import numpy as np

from gpuml.kernels._cpu.intrinsics import bit_length, wide
from gpuml.kernels._cpu.jit import inlined, kernel
from gpuml.kernels.trees import medians
from gpuml.kernels.trees.medians import NO_CUT, Responses
from gpuml.runtime.backend import Backend, HostArray

absolute_deviation = inlined(medians.absolute_deviation)


def cheapest_cuts(
    backend: Backend, responses: Responses, order: HostArray, is_allowed: HostArray
) -> tuple[HostArray, HostArray]:
    sizes = np.diff(responses.bounds)
    costs, places = np.full((2, len(sizes)), NO_CUT)
    tree = np.empty((2 * sizes.max(initial=0) + 1, 2), np.int64)
    _search(responses, order, is_allowed, tree, np.zeros(len(order), np.int64), costs, places)
    return costs, places


@kernel
def _search(
    responses: Responses,
    order: HostArray,
    is_allowed: HostArray,
    tree: HostArray,
    sums: HostArray,
    costs: HostArray,
    places: HostArray,
) -> None:
    for node in range(len(costs)):
        start, stop = responses.bounds[node], responses.bounds[node + 1]
        size = 1 << bit_length(stop - start - 1)
        for is_right in range(2):
            for index in range(size + 1):
                tree[index, 0] = tree[index, 1] = 0
            for count in range(stop - start - 1):
                place = stop - 1 - count if is_right else start + count
                row = order[place]
                weight, index = responses.weights[row], row - start + 1
                while index <= size:
                    tree[index, 0] += weight
                    tree[index, 1] += weight * responses.values[row]
                    index += index & -index
                if is_allowed[place - is_right]:
                    sums[place - is_right] += _cost(tree, size, responses.values, start)
        for place in range(start, stop):
            if is_allowed[place] and sums[place] < costs[node]:
                costs[node], places[node] = sums[place], place


@inlined
def _cost(tree: HostArray, size: int, values: HostArray, start: int) -> int:
    weight, step = tree[size, 0], size >> 1
    n_below = weight_below = total_below = 0
    while step:
        index = n_below + step
        is_below = -wide(2 * (weight_below + tree[index, 0]) < weight)
        weight_below += tree[index, 0] & is_below
        total_below += tree[index, 1] & is_below
        n_below, step = n_below + (step & is_below), step >> 1
    median = values[start + n_below]
    return int(absolute_deviation(weight, tree[size, 1], weight_below, total_below, median))
