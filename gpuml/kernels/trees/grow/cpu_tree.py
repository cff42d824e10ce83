"""One tree, depth first. Twin: grow.cu."""

from gpuml.kernels._cpu.intrinsics import advance, pointer, pointers, wide
from gpuml.kernels._cpu.jit import kernel
from gpuml.kernels.trees.forest import LEAF
from gpuml.kernels.trees.grow.cpu_node import record_totals, settle
from gpuml.kernels.trees.grow.cpu_node_histograms import FEWEST_ROWS, fill_whole, subtract_whole
from gpuml.kernels.trees.grow.cpu_state import (
    DEPTH,
    FRAME,
    GROW,
    HAS_WHOLE,
    INDEX,
    JOB_WORDS,
    KEY,
    NEXT_INDEX,
    SEARCH,
    TREE_WEIGHT,
    Problem,
    Work,
)
from gpuml.kernels.trees.grow.nodes import Nodes
from gpuml.kernels.trees.hashing import FOR_CHILD, draw
from gpuml.runtime.backend import HostArray


@kernel
def plant_roots(weights: HostArray, items: HostArray, node_arrays: Nodes, jobs: HostArray) -> None:
    """List each tree's rows that have weight, as the node of its job."""
    nodes, n_rows = pointers(node_arrays), weights.shape[1]
    for tree in range(len(weights)):
        own_weights, own = (
            advance(pointer(weights), tree * n_rows),
            advance(pointer(items), tree * n_rows),
        )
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
    item_buffers: HostArray,
    wholes: HostArray,
    jobs: HostArray,
    action: int,
    stop: HostArray,
) -> None:
    """GROW each job's subtree; or only SPLIT its node, and leave the frames of its larger and its
    smaller child first on the stack; or only SEARCH it, and put the best column in FIRST and the
    bits of its score in SCORE.

    `wholes` has room for the whole histograms of each frame on the stack, or is empty.
    """
    problem, work, nodes = pointers(problem_arrays), pointers(work_arrays), pointers(node_arrays)
    items, buffer_size, stack = pointer(item_buffers), item_buffers.shape[1], work.stack
    descends = action == GROW
    for number in range(len(jobs)):
        job = advance(pointer(jobs), number * JOB_WORDS)
        for word in range(FRAME):
            stack[word] = job[word]
        top, free = 0, job[NEXT_INDEX]
        while top >= 0 and not stop[0]:
            frame = advance(stack, top * FRAME)
            index, depth, key = frame[INDEX], frame[DEPTH], frame[KEY]
            start, n_rows = nodes.start[index], wide(nodes.n_rows[index])
            # A node's items lie in one buffer at even depths, and in the other at odd ones.
            own = advance(items, start + (depth & 1) * buffer_size)
            other = advance(items, start + (~depth & 1) * buffer_size)
            whole = advance(pointer(wholes), top * wholes.shape[1])
            node, n_left = settle(problem, work, nodes, frame, job, action, own, other, whole)
            if action == SEARCH:
                break
            record_totals(problem, work, node, n_left == 0, advance(items, start), nodes, index)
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
            subtracts = frame[HAS_WHOLE] != 0 and depth + 1 < problem.limits.max_depth and descends
            subtracts &= n_rows - n_smaller >= FEWEST_ROWS
            if subtracts:
                smaller = advance(whole, wholes.shape[1])
                rows = advance(other, (1 - larger) * n_left)
                fill_whole(problem, rows, n_smaller, job[TREE_WEIGHT], smaller)
                subtract_whole(problem, whole, smaller)
            for side in (larger, 1 - larger):
                frame[INDEX], frame[DEPTH] = left + side, depth + 1
                frame[KEY] = draw(key, FOR_CHILD, side)
                frame[HAS_WHOLE] = subtracts and nodes.n_rows[left + side] >= FEWEST_ROWS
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
