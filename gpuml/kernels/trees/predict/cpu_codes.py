"""Walking training rows down one small tree by their byte codes."""

from typing import Any

import numpy as np

from gpuml.kernels._cpu.intrinsics import (
    Pointer,
    advance,
    choose,
    flip_top_bit,
    pointer,
    pointers,
    wide,
)
from gpuml.kernels._cpu.jit import inlined, kernel
from gpuml.kernels.trees.binning import N_BINS, NO_EDGE
from gpuml.kernels.trees.float_keys import rank_at
from gpuml.kernels.trees.predict import NodeTable
from gpuml.kernels.trees.predict.cpu_step import distance, feature_of, is_leaf
from gpuml.runtime.backend import HostArray

MOST_NODES = 128
_NODE_BITS = MOST_NODES - 1


@kernel
def find_code_tests(
    table_arrays: NodeTable, edges: HostArray, mixed: HostArray, tests: HostArray
) -> None:
    """By node: a row goes right if twice its code is above the test. If they are equal, its bin
    has values on both sides of the threshold."""
    table = pointers(table_arrays)
    for node in range(len(tests)):
        own, threshold = edges[feature_of(table, node)], table.nodes[2 * node]
        code, step = 0, N_BINS // 2
        while step:
            is_below = flip_top_bit(own[code + step - 1], table.nodes) < threshold
            code += step * (own[code + step] != NO_EDGE and is_below)
            step >>= 1
        if is_leaf(table, node):
            tests[node] = 2 * N_BINS
        elif mixed[feature_of(table, node), code]:
            tests[node] = 2 * code
        else:
            tests[node] = 2 * code + 1 - 2 * (flip_top_bit(own[code], table.nodes) > threshold)


@kernel
def walk_codes(
    table_arrays: NodeTable,
    tests: HostArray,
    by_column: HostArray,
    values: tuple[int, int, int, bool],
    span: tuple[int, int],
    leaves: HostArray,
    place_array: HostArray,
    tie_array: HostArray,
) -> None:
    """For a tree of fewer than MOST_NODES, on a table without NaN or categories.

    Each split in turn looks at every row of a block. A row's place is a byte, so that is dozens
    of rows an instruction, and beats following each row's own path.
    """
    table, places, ties = pointers(table_arrays), pointer(place_array), pointer(tie_array)
    for first in range(span[0], span[1], len(place_array)):
        count, n_ties = min(len(place_array), span[1] - first), 0
        for i in range(count):
            places[i] = 0
        for node in range(len(tests)):
            if not is_leaf(table, node):
                codes = advance(
                    pointer(by_column), feature_of(table, node) * by_column.shape[1] + first
                )
                _pass_on(places, codes, count, node, node + distance(table, node), tests[node])
        own = advance(pointer(leaves), first)
        for i in range(count):
            own[i] = places[i] & _NODE_BITS
        for i in range(count):
            ties[n_ties] = i
            n_ties += places[i] >> 7
        # The others go on by their values, together so that their slow loads overlap.
        while n_ties:
            n_waiting, n_ties = n_ties, 0
            for tie in range(n_waiting):
                i = ties[tie]
                own[i] = _child_by_value(table, wide(own[i]), values, first + i)
            for tie in range(n_waiting):
                ties[n_ties] = ties[tie]
                n_ties += not is_leaf(table, wide(own[ties[tie]]))


@inlined
def _pass_on(places: Pointer, codes: Pointer, count: int, node: int, left: int, test: int) -> None:
    """A row whose code cannot decide stays, with the top bit of its place set."""
    if test < 0:
        test, left = 2 * N_BINS - 1, left + 1
    here, when_left, when_right = np.uint8(node), np.uint8(left), np.uint8(left + 1)
    bound, when_equal = np.uint8(test >> 1), np.uint8(left if test & 1 else node + MOST_NODES)
    for i in range(count):
        onward = choose(codes[i] > bound, when_right, when_left)
        places[i] = choose(
            places[i] == here, choose(codes[i] == bound, when_equal, onward), places[i]
        )


@inlined
def _child_by_value(table: Any, node: int, values: tuple[int, int, int, bool], row: int) -> Any:
    address, row_stride, column_stride, is_double = values
    rank = rank_at(address + row * row_stride + feature_of(table, node) * column_stride, is_double)
    return node + distance(table, node) + (flip_top_bit(rank, table.nodes) > table.nodes[2 * node])
