"""The leaves of a finished tree: the quantiles of their residuals, and their rows' new scores."""

import math

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, choose, reinterpret, wide
from gpuml.kernels._cpu.jit import helper
from gpuml.kernels.trees.boost import SMALLEST
from gpuml.kernels.trees.boost.cpu_losses import Scores
from gpuml.kernels.trees.float_keys import rank_of
from gpuml.kernels.trees.grow import cpu_frontier as at
from gpuml.kernels.trees.grow.cpu_frontier import (
    Frontier,
    Table,
    reals,
    record_of,
    span_of,
    spare_rows,
    words_of,
)

RADIX, N_DIGITS = 256, 4
_TOP_BIT = 2**31
# A leaf has no use for its left child's cell. These words hold the digits of its quantile so far,
# and the weight that is still to be passed among the residuals that begin with them.
_PREFIX, _TO_PASS = at.LEFT_FIRST, at.LEFT_SECOND


@helper
def count_digits(
    table: Table, tree: Frontier, task: int, rows: Scores, digit: int, counts: Pointer
) -> None:
    """One pass of radix selection over a shard. The first leaves the keys in the spare rows."""
    keys, shift = spare_rows(table, tree), 8 * (N_DIGITS - 1 - digit)
    for node in range(tree.words[at.N_NODES]):
        own, span = (
            advance(counts, (task * tree.max_nodes + node) * RADIX),
            span_of(tree, task, node),
        )
        for value in range(RADIX):
            own[value] = 0
        if record_of(tree, node)[at.LEFT_CHILD]:
            continue
        for i in range(span[0], span[1] if digit == 0 else 0):
            residual = rows.targets[tree.rows[i]] - rows.scores[tree.rows[i]]
            rounded = np.float32(choose(abs(residual) < SMALLEST, 0.0, residual))
            keys[i] = rank_of(rounded) + _TOP_BIT
        prefix = words_of(tree, node)[_PREFIX] if digit else 0
        for i in range(span[0], span[1]):
            leading = wide(keys[i]) >> shift
            if leading >> 8 == prefix:
                weight = rows.weights[tree.rows[i]] if rows.has_weights else 1.0
                own[leading & RADIX - 1] += max(int(weight * 2.0**32), 1)


@helper
def choose_digits(tree: Frontier, quantile: float, digit: int, counts: Pointer) -> None:
    for node in range(tree.words[at.N_NODES]):
        record, words = record_of(tree, node), words_of(tree, node)
        if record[at.LEFT_CHILD] or record[at.N_ROWS] == 0:
            continue
        own, total = advance(counts, node * RADIX), 0
        for task in range(1, tree.n_tasks):
            for value in range(RADIX):
                own[value] += own[task * tree.max_nodes * RADIX + value]
        if digit == 0:
            for value in range(RADIX):
                total += own[value]
            words[_PREFIX], words[_TO_PASS] = 0, min(max(math.ceil(quantile * total), 1), total)
        value = 0
        while own[value] < words[_TO_PASS]:
            words[_TO_PASS] -= own[value]
            value += 1
        words[_PREFIX] = words[_PREFIX] << 8 | value
        if digit == N_DIGITS - 1:
            rank = words[_PREFIX] - _TOP_BIT
            magnitude = np.float64(reinterpret(np.int32(abs(rank)), np.float32))
            found = max(-magnitude if rank < 0 else magnitude, reals(words)[at.LOWER])
            reals(record)[at.VALUE] = min(found, reals(words)[at.UPPER])


@helper
def add_leaf_values(tree: Frontier, task: int, scores: Pointer) -> None:
    for node in range(tree.words[at.N_NODES]):
        record, span = record_of(tree, node), span_of(tree, task, node)
        value = reals(record)[at.VALUE]
        for kind in range(0, 0 if record[at.LEFT_CHILD] else 4, 2):
            for i in range(span[kind], span[kind + 1]):
                scores[tree.rows[i]] += value
