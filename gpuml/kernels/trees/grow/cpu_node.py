"""Splitting one node, or making it a leaf. Twin: grow.cu."""

from typing import Any

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, reinterpret, wide
from gpuml.kernels._cpu.jit import inlined
from gpuml.kernels.trees.binning import MISSING_BIN, N_BINS
from gpuml.kernels.trees.float_keys import infinite_rank, rank_between
from gpuml.kernels.trees.forest import IS_SUBSET, LEAF, MISSING_LEFT, SUBSET_WORDS
from gpuml.kernels.trees.grow import CATEGORICAL, HAS_MIXED
from gpuml.kernels.trees.grow.cpu_cuts import gain_of
from gpuml.kernels.trees.grow.cpu_partition import (
    NO_BIN,
    Progress,
    partition,
    refine,
    set_ordered_sides,
)
from gpuml.kernels.trees.grow.cpu_probes import store_probe_codes
from gpuml.kernels.trees.grow.cpu_search import layout_for, restore_features, search_candidates
from gpuml.kernels.trees.grow.cpu_state import (
    DEPTH,
    FIRST,
    HAS_WHOLE,
    INDEX,
    KEY,
    MISSING_GOES_LEFT,
    MISSING_GOES_RIGHT,
    MISSING_UNSEEN,
    NO_SCORE,
    SCORE,
    SEARCH,
    STOP,
    TREE_WEIGHT,
    Column,
    Node,
    Problem,
    Split,
    Work,
)
from gpuml.kernels.trees.grow.cpu_summary import is_close_enough, mean_of, summarise, without
from gpuml.kernels.trees.grow.cpu_surrogates import place_by_surrogates


@inlined
def settle(
    problem: Problem,
    work: Work,
    nodes: Any,
    frame: Pointer,
    job: Pointer,
    action: int,
    items: Pointer,
    destination: Pointer,
    whole: Pointer,
) -> tuple[Node, int]:
    """Split a node if it may be. Also returns the rows on the left, or 0 for a leaf."""
    limits, index, n_rows = problem.limits, frame[INDEX], wide(nodes.n_rows[frame[INDEX]])
    tree_weight = job[TREE_WEIGHT]
    min_weight = max(int(np.ceil(limits.min_weight_share_leaf * tree_weight)), 1)
    has_whole = frame[HAS_WHOLE] != 0
    node, is_open = summarise(
        problem, work, items, n_rows, min_weight, tree_weight, whole, has_whole
    )
    is_open &= (frame[DEPTH] < limits.max_depth) & (n_rows >= limits.min_rows_split)
    is_open &= (n_rows >= 2 * limits.min_rows_leaf) & (node.weight >= 2 * min_weight)
    if not is_open or (limits.regression_accuracy > 0 and is_close_enough(problem, work, node)):
        return node, 0
    share = job[FIRST], job[STOP]
    split, n_drawn = search_candidates(problem, work, node, frame[KEY], whole, has_whole, share)
    if action == SEARCH:
        job[FIRST], job[SCORE] = split.feature, reinterpret(split.score, np.int64)
        return node, 0
    between_bins, flags, threshold, n_left, scored = split.feature >= 0, 0, 0, 0, node
    if between_bins and limits.n_surrogates:
        scored = without(problem, work, node, work.skipped)
    for drawn in range(1 if between_bins else n_drawn):
        if not between_bins:
            feature = wide(work.features[drawn])
            if not problem.traits[feature] & HAS_MIXED:
                continue
            split = Split(NO_SCORE, feature, NO_BIN, NO_BIN, 0, MISSING_UNSEEN)
            for channel in range(node.n_channels):
                work.base[channel] = 0
        split, flags, threshold, n_left = _apply_split(
            problem, work, node, scored, destination, split
        )
        if n_left:
            break
    restore_features(problem, work, frame[KEY], n_drawn)
    gain = gain_of(problem, work, scored, split.score) if n_left else -1.0
    if gain < limits.min_gain_share * tree_weight:
        return node, 0
    nodes.feature[index], nodes.flags[index] = split.feature, flags
    nodes.threshold[index], nodes.gain[index] = threshold, gain
    if flags & IS_SUBSET:
        for word in range(SUBSET_WORDS):
            nodes.subsets[index * SUBSET_WORDS + word] = work.sides[word]
    if limits.n_surrogates:
        weights = split.left_weight, scored.weight - split.left_weight
        records = advance(nodes.surrogates, index * limits.n_surrogates * problem.surrogate_words)
        n_left, nodes.n_surrogates[index] = place_by_surrogates(
            problem, work, node, destination, split.feature, n_left, weights, records
        )
    return node, n_left


@inlined
def _apply_split(
    problem: Problem, work: Work, node: Node, scored: Node, destination: Pointer, split: Split
) -> tuple[Split, int, int, int]:
    """Partition the rows. Returns the final split, its flags, its threshold and the left rows."""
    table, column_step = layout_for(problem, node)
    column = Column(advance(table.codes, split.feature * column_step), table.row_stride)
    if problem.images_address:
        store_probe_codes(problem, work, node, split.feature)
        column = Column(work.zoom_codes, 1)
    done, bins = Progress(0, 0, node.n_rows), split.feature * N_BINS
    low_bin, high_bin, threshold = split.low_bin, split.high_bin, 0
    is_subset, needs_values = False, True
    if high_bin != NO_BIN:
        is_subset, needs_values = problem.traits[split.feature] & CATEGORICAL != 0, False
        if not is_subset:
            set_ordered_sides(work, low_bin, split.missing_side == MISSING_GOES_LEFT)
            if split.missing_side == MISSING_GOES_RIGHT and high_bin == MISSING_BIN:
                threshold = infinite_rank(problem.is_double)
            elif problem.mixed[bins + low_bin] | problem.mixed[bins + high_bin]:
                needs_values = True
            else:
                low, high = problem.edges[bins + low_bin], problem.edges[bins + high_bin]
                threshold = rank_between(low, high, problem.is_double)
        if not needs_values:
            low_bin = high_bin = NO_BIN
        done = partition(work.sides, node, destination, done, column, low_bin, high_bin)
    n_left = done.n_left
    if needs_values:
        split, threshold, n_left = refine(
            problem, work, node, scored, destination, done, column, split
        )
    if is_subset:
        missing_left = work.sides[MISSING_BIN >> 5] >> (MISSING_BIN & 31) != 0
    elif split.missing_side == MISSING_UNSEEN:
        missing_left = 2 * split.left_weight > scored.weight
    else:
        missing_left = split.missing_side == MISSING_GOES_LEFT
    return split, is_subset * IS_SUBSET | missing_left * MISSING_LEFT, threshold, n_left


@inlined
def record_totals(
    problem: Problem,
    work: Work,
    node: Node,
    is_leaf: bool,
    entries: Pointer,
    nodes: Any,
    index: int,
) -> None:
    nodes.weight[index] = node.weight
    if is_leaf:
        nodes.feature[index], nodes.flags[index] = LEAF, 0
        nodes.threshold[index], nodes.gain[index] = 0, 0.0
        if problem.limits.n_surrogates:
            nodes.n_surrogates[index] = 0
    if problem.n_classes == 0:
        nodes.mean[index] = mean_of(work, node)
        return
    nodes.n_entries[index] = node.n_sums * is_leaf
    for channel in range(node.n_sums * is_leaf):
        entries[channel] = work.totals[channel] << 32 | work.class_of_channel[channel]
