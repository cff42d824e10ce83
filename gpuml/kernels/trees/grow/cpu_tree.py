"""Growing one tree, depth first. Twin: grow.cu."""

from typing import Any

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer, pointers, reinterpret, wide
from gpuml.kernels._cpu.jit import helper, inlined, kernel
from gpuml.kernels._cpu.references import by_reference
from gpuml.kernels.trees.binning import MISSING_BIN, N_BINS
from gpuml.kernels.trees.float_keys import infinite_rank, rank_between
from gpuml.kernels.trees.forest import IS_SUBSET, LEAF, MISSING_LEFT, SUBSET_WORDS
from gpuml.kernels.trees.grow import CATEGORICAL, HAS_MIXED
from gpuml.kernels.trees.grow.cpu_histogram import (
    MIN_HISTOGRAM_ROWS,
    fill_node_histograms,
    subtract_histograms,
)
from gpuml.kernels.trees.grow.cpu_partition import (
    NO_BIN,
    Progress,
    partition,
    refine,
    set_ordered_sides,
)
from gpuml.kernels.trees.grow.cpu_probes import store_probe_codes
from gpuml.kernels.trees.grow.cpu_scores import category_penalty, gain_of
from gpuml.kernels.trees.grow.cpu_search import (
    layout_for,
    restore_features,
    search_candidates,
)
from gpuml.kernels.trees.grow.cpu_state import (
    MISSING_GOES_LEFT,
    MISSING_GOES_RIGHT,
    MISSING_UNSEEN,
    NO_SCORE,
    Column,
    Node,
    Problem,
    Split,
    Work,
)
from gpuml.kernels.trees.grow.cpu_surrogates import place_by_surrogates
from gpuml.kernels.trees.grow.cpu_totals import (
    is_close_enough,
    mean_of,
    summarise,
    variance_of,
    without,
)
from gpuml.kernels.trees.grow.nodes import Nodes
from gpuml.kernels.trees.hashing import FOR_CHILD, draw
from gpuml.runtime.backend import HostArray

JOB_WORDS = 9
INDEX, DEPTH, KEY, HAS_HISTOGRAMS, NEXT_INDEX, TREE_WEIGHT, FIRST, STOP, SCORE = range(JOB_WORDS)
"""A job is a node to grow from. Its first four words are also a frame on the stack. If STOP is
not 0, the node tries only the columns from FIRST to STOP."""
FRAME = 4
GROW, SPLIT, SEARCH = range(3)


@kernel
def init_roots(weights: HostArray, samples: HostArray, node_arrays: Nodes, jobs: HostArray) -> None:
    """List each tree's rows that have weight, as the node of its job."""
    nodes, n_rows = pointers(node_arrays), weights.shape[1]
    for tree in range(len(weights)):
        own_weights = advance(pointer(weights), tree * n_rows)
        own = advance(pointer(samples), tree * n_rows)
        count = total = 0
        for row in range(n_rows):
            weight = wide(own_weights[row])
            own[count] = weight << 32 | row
            count += weight > 0
            total += weight
        root = jobs[tree, INDEX]
        nodes.start[root], nodes.n_rows[root], jobs[tree, TREE_WEIGHT] = tree * n_rows, count, total


@kernel
def run_jobs(
    problem_arrays: Problem,
    work_arrays: Work,
    node_arrays: Nodes,
    sample_buffers: HostArray,
    histogram_stack: HostArray,
    jobs: HostArray,
    action: int,
    extras: bool | None,
) -> None:
    """GROW each job's subtree; or only SPLIT its node, and leave the frames of its larger and its
    smaller child first on the stack; or only SEARCH it, and put the best column in FIRST and the
    bits of its score in SCORE.

    `histogram_stack` has room for the node histograms of each frame on the stack, or is empty.
    If `extras` is None, the code for categories, surrogates, probes and several responses is not
    compiled.
    """
    problem, work = by_reference(problem_arrays), by_reference(work_arrays)
    nodes = by_reference(node_arrays)
    samples, buffer_size, stack = pointer(sample_buffers), sample_buffers.shape[1], work.stack
    descends = action == GROW
    for number in range(len(jobs)):
        job = advance(pointer(jobs), number * JOB_WORDS)
        for word in range(FRAME):
            stack[word] = job[word]
        top, free = 0, job[NEXT_INDEX]
        while top >= 0 and not problem.stop[0]:
            frame = advance(stack, top * FRAME)
            index, depth, key = frame[INDEX], frame[DEPTH], frame[KEY]
            start, n_rows = nodes.start[index], wide(nodes.n_rows[index])
            # A node's samples lie in one buffer at even depths, and in the other at odd ones.
            own = advance(samples, start + (depth & 1) * buffer_size)
            other = advance(samples, start + (~depth & 1) * buffer_size)
            histograms = advance(pointer(histogram_stack), top * histogram_stack.shape[1])
            node, n_left = split_node(
                problem, work, nodes, frame, job, action, own, other, histograms, extras
            )
            if action == SEARCH:
                break
            record_totals(problem, work, node, n_left == 0, advance(samples, start), nodes, index)
            if n_left == 0:
                top -= 1
                continue
            # The slots around a boundary between rows belong to no subtree on either side.
            left = free if descends else 2 * (start + n_left) - 1
            nodes.left_child[index], free = left, free + 2
            nodes.start[left], nodes.n_rows[left] = start, n_left
            nodes.start[left + 1], nodes.n_rows[left + 1] = start + n_left, n_rows - n_left
            # With the smaller child on top, the stack holds at most log2(rows) nodes.
            larger, n_smaller = wide(2 * n_left < n_rows), min(n_left, n_rows - n_left)
            subtracts = (
                frame[HAS_HISTOGRAMS] != 0 and depth + 1 < problem.limits.max_depth and descends
            )
            subtracts &= n_rows - n_smaller >= MIN_HISTOGRAM_ROWS
            if subtracts:
                smaller = advance(histograms, histogram_stack.shape[1])
                rows = advance(other, (1 - larger) * n_left)
                fill_node_histograms(
                    problem, work.staged, rows, n_smaller, job[TREE_WEIGHT], smaller
                )
                subtract_histograms(problem, histograms, smaller)
            for side in (larger, 1 - larger):
                frame[INDEX], frame[DEPTH] = left + side, depth + 1
                frame[KEY] = draw(key, FOR_CHILD, side)
                frame[HAS_HISTOGRAMS] = (
                    subtracts and nodes.n_rows[left + side] >= MIN_HISTOGRAM_ROWS
                )
                frame = advance(frame, FRAME)
            top = top + 1 if descends else -1


@kernel
def list_breadth_first(
    node_arrays: Nodes, roots: HostArray, order_array: HostArray, tree_sizes: HostArray
) -> None:
    nodes, order, position = pointers(node_arrays), pointer(order_array), 0
    for tree in range(len(roots)):
        first, end, order[position] = position, position + 1, roots[tree]
        while position < end:
            index, position = order[position], position + 1
            order[end], order[end + 1] = nodes.left_child[index], nodes.left_child[index] + 1
            end += 2 * (nodes.feature[index] != LEAF)
        tree_sizes[tree] = end - first


@helper
def split_node(
    problem: Problem,
    work: Work,
    nodes: Any,
    frame: Pointer,
    job: Pointer,
    action: int,
    samples: Pointer,
    destination: Pointer,
    histograms: Pointer,
    extras: bool | None,
) -> tuple[Node, int]:
    """Split a node if it may be. Also returns the rows on the left, or 0 for a leaf."""
    limits, index, n_rows = problem.limits, frame[INDEX], wide(nodes.n_rows[frame[INDEX]])
    tree_weight = job[TREE_WEIGHT]
    min_weight = max(int(np.ceil(limits.min_weight_fraction_leaf * tree_weight)), 1)
    has_histograms = frame[HAS_HISTOGRAMS] != 0
    node, is_open = summarise(
        problem, work, samples, n_rows, min_weight, tree_weight, histograms, has_histograms, extras
    )
    is_open &= (frame[DEPTH] < limits.max_depth) & (n_rows >= limits.min_samples_split)
    is_open &= (n_rows >= 2 * limits.min_samples_leaf) & (node.weight >= 2 * min_weight)
    if not is_open or (limits.regression_accuracy > 0 and is_close_enough(problem, work, node)):
        return node, 0
    share = job[FIRST], job[STOP]
    penalty = 0.0
    if extras is not None and limits.category_penalty:
        penalty = category_penalty(problem, work, node, tree_weight)
    split, n_drawn = search_candidates(
        problem, work, node, frame[KEY], histograms, has_histograms, share, penalty, extras
    )
    if action == SEARCH:
        job[FIRST], job[SCORE] = split.feature, reinterpret(split.score, np.int64)
        return node, 0
    between_bins, flags, threshold, n_left, scored = split.feature >= 0, 0, 0, 0, node
    if extras is not None and between_bins and limits.n_surrogates:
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
            problem, work, node, scored, destination, split, extras
        )
        if n_left:
            break
    restore_features(problem, work, frame[KEY], n_drawn)
    gain = gain_of(problem, work, scored, split.score) if n_left else -1.0
    if gain < limits.min_impurity_decrease * tree_weight:
        for i in range(n_rows if n_left else 0):  # The partition has overwritten them.
            samples[i] = destination[i]
        return node, 0
    nodes.feature[index], nodes.flags[index] = split.feature, flags
    nodes.threshold[index], nodes.gain[index] = threshold, gain
    if flags & IS_SUBSET:
        for word in range(SUBSET_WORDS):
            nodes.subsets[index * SUBSET_WORDS + word] = work.sides[word]
    if extras is not None and limits.n_surrogates:
        weights = split.left_weight, scored.weight - split.left_weight
        records = advance(nodes.surrogates, index * limits.n_surrogates * problem.surrogate_words)
        n_left, nodes.n_surrogates[index] = place_by_surrogates(
            problem, work, node, destination, split.feature, n_left, weights, records
        )
    return node, n_left


@inlined
def _apply_split(
    problem: Problem,
    work: Work,
    node: Node,
    scored: Node,
    destination: Pointer,
    split: Split,
    extras: bool | None,
) -> tuple[Split, int, int, int]:
    """Partition the rows. Returns the final split, its flags, its threshold and the left rows."""
    table, column_step = layout_for(problem, node)
    column = Column(advance(table.codes, split.feature * column_step), table.row_stride)
    if extras is not None and problem.images_address:
        store_probe_codes(problem, work, node, split.feature)
        column = Column(work.local_codes, 1)
    done, bins = Progress(0, 0, node.n_rows), split.feature * N_BINS
    low_bin, high_bin, threshold = split.low_bin, split.high_bin, 0
    is_subset, needs_values = False, True
    if high_bin != NO_BIN:
        is_subset, needs_values = problem.traits[split.feature] & CATEGORICAL != 0, False
        if not is_subset:
            set_ordered_sides(work.sides, low_bin, split.missing_side == MISSING_GOES_LEFT)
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
            problem, work, node, scored, destination, done, column, split, extras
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
        for response in range(problem.n_responses):
            nodes.mean[index * problem.n_responses + response] = mean_of(work, node, response)
        if is_leaf and node.scale != 0 and not problem.bound:
            nodes.gain[index] = variance_of(problem, work, node)
        return
    nodes.n_entries[index] = node.n_sums * is_leaf
    for channel in range(node.n_sums * is_leaf):
        entries[channel] = work.totals[channel] << 32 | work.class_of_channel[channel]
