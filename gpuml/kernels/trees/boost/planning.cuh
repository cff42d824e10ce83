// Best-first order, many leaves at a step. One block plans for one tree, and all its threads call these.
//
// One leaf at a time would leave the card idle. So a step expands every leaf that, as far as is known,
// will have its turn, and the order is replayed as the children's gains come in. A tree does not depend
// on the guesses: its splits are those of the replay, and draws are keyed by the path.
#include "newton.cuh"

constexpr f64 MIN_RELATIVE_GAIN = 1.0 / (1ll << 40);
constexpr int PLAN_THREADS = 256, PRIORITY_BINS = 2048, NO_PARENT = -1;

DEVICE int children_of(const Job& job) { return job.parent == NO_PARENT ? 1 : 2; }

// Where a child's rows lie, once the job's are routed.
DEVICE int2 span_of(const Job& job, int side) { return make_int2(job.start + side * job.routed[0], job.routed[side]); }

// A warp gives each child of the last step its span and its best cut.
DEVICE void take_results(const Growth& growth) {
    for (int child = warp_id(); child < 2 * growth.tree().n_jobs; child += warp_count()) {
        const Job& job = growth.job(child / 2);
        if (child % 2 >= children_of(job)) continue;
        Node& node = growth.node(job.first_child + child % 2);
        Sums total = node.sums;
        if (job.parent == NO_PARENT) {
            for (int bin = lane_id(); bin < N_BINS; bin += WARP)
                total = total + Sums{(i64)growth.slot(0)[bin], (i64)growth.slot(0)[N_BINS + bin]};
            total = warp_total(total);
        }
        const Cut* cuts = growth.cuts_of(child);
        f64 best = NO_SCORE;
        int best_column = 0;
        for (int column = lane_id(); column < growth.n_columns; column += WARP)
            if (cuts[column].score > best) best = cuts[column].score, best_column = column;
        const int winner = best_lane(best, best_column);
        __syncwarp();
        if (lane_id() != winner) continue;
        const int2 span = span_of(job, child % 2);
        node.sums = total, node.start = span.x, node.n_own_rows = span.y;
        if (best == NO_SCORE) continue;
        const f64 before = Newton(growth, node, total).own_score(), gain = best - before;
        if (!(gain > MIN_RELATIVE_GAIN * before)) continue;
        node.cut = cuts[best_column], node.gain = gain;
        node.priority = job.parent == NO_PARENT ? (f32)gain : min((f32)gain, growth.node(job.parent).priority);
    }
}

// The leaves that have a cut, as a binary heap with the next to be split on top. One thread keeps it.
struct OpenLeaves {
    const Growth& growth;
    i32* heap;
    i32 size;

    DEVICE bool precedes(int first, int second) const {
        const Node &one = growth.node(first), &other = growth.node(second);
        return one.gain > other.gain || (one.gain == other.gain && one.number < other.number);
    }
    DEVICE void push(int node) {
        if (growth.node(node).gain == 0) return;
        int at = size++;
        for (; at && precedes(node, heap[(at - 1) / 2]); at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
        heap[at] = node;
    }
    DEVICE void pop() {
        const int node = heap[--size];
        int at = 0;
        for (int child = 1; child < size; at = child, child = 2 * at + 1) {
            child += child + 1 < size && precedes(heap[child + 1], heap[child]);
            if (!precedes(heap[child], node)) break;
            heap[at] = heap[child];
        }
        heap[at] = node;
    }
};

// One thread splits leaves in order, and returns the first that is not expanded yet, or -1 at the end.
DEVICE int replay_order(const Growth& growth, bool is_first) {
    Tree& tree = growth.tree();
    OpenLeaves leaves = {growth, growth.open_leaves + (i64)blockIdx.z * growth.limits.max_leaves, tree.n_open};
    if (is_first) leaves.push(0);
    int n_splits = tree.n_splits, next = -1;
    for (; leaves.size && n_splits + 1 < growth.limits.max_leaves; ++n_splits) {
        Node& node = growth.node(leaves.heap[0]);
        if (!node.first_child) {
            next = leaves.heap[0];
            break;
        }
        node.is_split = true;
        leaves.pop();
        for (int side = 0; side < 2; ++side) {
            growth.node(node.first_child + side).number = 2 * n_splits + 1 + side;
            leaves.push(node.first_child + side);
        }
    }
    tree.n_splits = n_splits, tree.n_open = leaves.size;
    return next;
}

DEVICE bool is_waiting(const Node& node) { return node.gain > 0 && !node.is_split; }

// The exponent and three bits of the mantissa.
DEVICE int priority_bin(const Node& node) { return __float_as_int(node.priority) >> 20; }

// Leaves get their turns in the order of their priorities. This is the lowest bin of those that have one.
DEVICE int lowest_useful_bin(const Growth& growth, int n_nodes, int n_turns) {
    constexpr int PER_THREAD = PRIORITY_BINS / PLAN_THREADS;
    __shared__ i32 counts[PRIORITY_BINS];
    for (int bin = threadIdx.x; bin < PRIORITY_BINS; bin += PLAN_THREADS) counts[bin] = 0;
    __syncthreads();
    for (int index = threadIdx.x; index < n_nodes; index += PLAN_THREADS)
        if (is_waiting(growth.node(index))) atomicAdd(counts + priority_bin(growth.node(index)), 1);
    __syncthreads();
    const int highest = PRIORITY_BINS - 1 - threadIdx.x * PER_THREAD;
    u64 own = 0, total;
    for (int j = 0; j < PER_THREAD; ++j) own += counts[highest - j];
    int n_above = block_prefix_sum(own, 0, total), lowest = PRIORITY_BINS;
    for (int j = 0; j < PER_THREAD && n_above < n_turns; n_above += counts[highest - j++]) lowest = highest - j;
    return block_reduce(lowest, Least());
}

// One thread makes a node's children, and a job unless there is no point in searching them.
DEVICE void expand(const Growth& growth, int index, int first_child, bool is_last) {
    Tree& tree = growth.tree();
    Node& parent = growth.node(index);
    const Sums left = parent.cut.left, right = parent.sums - left;
    const Newton newton(growth, parent, parent.sums);
    const int feature = parent.cut.feature, direction = growth.directions[feature];
    const f64 middle = direction ? (newton.value(left) + newton.value(right)) / 2 : 0;
    const int smaller = growth.rows_in(right) < growth.rows_in(left);
    bool is_needed = growth.is_shared;
    parent.first_child = first_child;
    for (int side = 0; side < 2; ++side) {
        Node child = {side ? right : left};
        const int leaning = side ? direction : -direction;
        child.lower = leaning > 0 ? middle : parent.lower, child.upper = leaning < 0 ? middle : parent.upper;
        child.key = draw(parent.key, FOR_CHILD, side), child.depth = parent.depth + 1, child.number = -1;
        child.slot = side == smaller ? (first_child + 1) / 2 : parent.slot;
        is_needed |= growth.may_split(child, child.sums);
        growth.node(first_child + side) = child;
        for (int word = 0; word < growth.n_group_words; ++word)
            growth.groups_of(first_child + side)[word] =
                growth.groups_of(index)[word] & growth.groups[(i64)feature * growth.n_group_words + word];
    }
    if (is_last || !is_needed) return;
    const int number = atomicAdd(&tree.n_jobs, 1);
    Job& job = growth.job(number);
    job = {index, first_child, parent.start, parent.n_own_rows, count_of_parts(parent.n_own_rows, growth.tile_rows)};
    job.filled = growth.subtracts ? 1 << smaller : 3, job.smaller = smaller;
    for (int side = 0; side < 2; ++side)
        job.slots[side] = growth.subtracts ? growth.node(first_child + side).slot : 2 * number + side;
}

// Expands `next` and the leaves that are likely to follow it, as far as there is room.
DEVICE void expand_leaves(const Growth& growth, int next) {
    __shared__ i32 n_guesses;
    Tree& tree = growth.tree();
    const int n_nodes = tree.n_nodes, n_turns = growth.limits.max_leaves - 1 - tree.n_splits;
    const int n_unconfirmed = n_nodes / 2 - tree.n_splits, n_spare = growth.max_nodes / 2 - (growth.limits.max_leaves - 1);
    const int room = n_turns > 1 ? min(n_spare - n_unconfirmed, growth.max_jobs - 1) : 0;
    if (threadIdx.x == 0) n_guesses = 0;
    const int lowest = lowest_useful_bin(growth, n_nodes, n_turns);
    for (int index = threadIdx.x; index < n_nodes; index += PLAN_THREADS) {
        const Node& node = growth.node(index);
        if (!is_waiting(node) || node.first_child || (index != next && priority_bin(node) < lowest)) continue;
        const int place = index == next ? 0 : 1 + atomicAdd(&n_guesses, 1);
        if (place <= room || index == next) expand(growth, index, n_nodes + 2 * place, n_turns == 1);
    }
    __syncthreads();
    if (threadIdx.x == 0) tree.n_nodes = n_nodes + 2 * (1 + max(min(n_guesses, room), 0));
}

DEVICE void list_all_tiles(const Growth& growth) {
    Tree& tree = growth.tree();
    for (int number = warp_id(); number < tree.n_jobs; number += warp_count()) {
        const int n_tiles = growth.job(number).n_tiles, first = lane_id() ? 0 : atomicAdd(&tree.n_tiles, n_tiles);
        list_tiles(growth.own_tiles(), __shfl_sync(ALL_LANES, first, 0), number, n_tiles, lane_id(), WARP);
    }
}

// The values are as yet without the learning rate.
DEVICE void write_records(const Growth& growth) {
    for (int index = threadIdx.x; index < growth.tree().n_nodes; index += PLAN_THREADS) {
        const Node& node = growth.node(index);
        if (node.number < 0) continue;
        Record record = {node.sums.second ? Newton(growth, node, node.sums).value(node.sums) : 0};
        record.n_rows = growth.rows_in(node.sums);
        if (node.is_split) {
            record.gain = node.gain, record.left_child = growth.node(node.first_child).number;
            record.feature = node.cut.feature, record.last_left_bin = node.cut.last_left_bin;
            for (int word = 0; word < SUBSET_WORDS; ++word) record.sides[word] = node.cut.sides[word];
        }
        growth.own_records()[node.number] = record;
        f64* bounds = growth.leaf_bounds + 2 * ((i64)blockIdx.z * growth.max_nodes + node.number);
        bounds[0] = node.lower, bounds[1] = node.upper;
    }
    if (threadIdx.x == 0) growth.tree_sizes[growth.kept_tree()] = 2 * growth.tree().n_splits + 1;
}
