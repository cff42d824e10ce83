"""A heap, quickselect and quicksort for (distance, row) pairs in two arrays. No two are equal."""

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, wide
from gpuml.kernels._cpu.jit import helper, inlined

NO_ROW = 2**31 - 1
STACK_SIZE = 64
"""The stack that `sort_pairs` needs."""
_SHORT = 8


@inlined
def precedes(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


@inlined
def clear_heap(distances: Pointer, rows: Pointer, k: int) -> None:
    for at in range(k):
        distances[at], rows[at] = np.inf, NO_ROW - at


@inlined
def push(distances: Pointer, rows: Pointer, k: int, distance: float, row: int) -> None:
    """Keep the k first pairs, as a heap with the last of them at its root."""
    if not precedes(distance, row, distances[0], rows[0]):
        return
    at = 0
    while 2 * at + 1 < k:
        child, other = 2 * at + 1, min(2 * at + 2, k - 1)
        child += precedes(distances[child], rows[child], distances[other], rows[other])
        if not precedes(distance, row, distances[child], rows[child]):
            break
        distances[at], rows[at] = distances[child], rows[child]
        at = child
    distances[at], rows[at] = distance, row


@helper
def select_pairs(distances: Pointer, rows: Pointer, count: int, place: int) -> None:
    """Put the right pair at `place`, and those that precede it before."""
    start, stop = 0, count
    while stop - start > 1:
        split = start + _partition(advance(distances, start), advance(rows, start), stop - start)
        start, stop = (split + 1 if split <= place else start), (split if split >= place else stop)


@helper
def sort_pairs(distances: Pointer, rows: Pointer, count: int, stack: Pointer) -> None:
    start, stop, height = 0, count, 0
    while stop - start > _SHORT or height:
        if stop - start <= _SHORT:
            height -= 2
            start, stop = stack[height], stack[height + 1]
            continue
        split = start + _partition(advance(distances, start), advance(rows, start), stop - start)
        # The longer side waits, so at most one range for each halving does.
        if split - start < stop - split:
            stack[height], stack[height + 1], stop = split + 1, stop, split
        else:
            stack[height], stack[height + 1], start = start, split, split + 1
        height += 2
    insertion_sort(distances, rows, count)


@inlined
def insertion_sort(distances: Pointer, rows: Pointer, count: int) -> None:
    """For pairs that are all near their places."""
    for last in range(1, count):
        distance, row, at = distances[last], rows[last], last
        while at > 0 and precedes(distance, row, distances[at - 1], rows[at - 1]):
            distances[at], rows[at] = distances[at - 1], rows[at - 1]
            at -= 1
        distances[at], rows[at] = distance, row


@inlined
def _partition(distances: Pointer, rows: Pointer, count: int) -> int:
    """Split about a pair picked by a hash, with no branch on the values. Returns its place."""
    last = count - 1
    chosen = ((wide(rows[last]) + count) * 2654435761 & 0xFFFFFFFF) * count >> 32
    pivot, pivot_row = distances[chosen], rows[chosen]
    distances[chosen], rows[chosen] = distances[last], rows[last]
    split = 0
    for at in range(last):
        distance, row = distances[at], rows[at]
        distances[at], rows[at] = distances[split], rows[split]
        distances[split], rows[split] = distance, row
        split += precedes(distance, row, pivot, pivot_row)
    distances[last], rows[last] = distances[split], rows[split]
    distances[split], rows[split] = pivot, pivot_row
    return split
