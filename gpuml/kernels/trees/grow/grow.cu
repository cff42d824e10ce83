// Grows many trees a level at a time. Twin of cpu_tree.py.
#include "surrogates.cuh"

// Sets the sides of a split between bins, and says whether it needs refinement. If not, it has a threshold.
DEVICE bool prepare_sides(const Problem& problem, const Work& work, const Split& split, i64& threshold) {
    if (HAS_CATEGORIES && problem.traits[split.feature] & CATEGORICAL) return false;
    const i64 low = (i64)split.feature * N_BINS + split.low_bin, high = (i64)split.feature * N_BINS + split.high_bin;
    set_ordered_sides(work, split.low_bin, split.missing_side == MISSING_GOES_LEFT);
    const bool only_missing_go_right = split.missing_side == MISSING_GOES_RIGHT && split.high_bin == MISSING_BIN;
    if (!only_missing_go_right && problem.mixed[low] | problem.mixed[high]) return true;
    threshold = only_missing_go_right ? infinite_rank(problem.is_double)
                                      : rank_between(problem.edges[low], problem.edges[high], problem.is_double);
    return false;
}

// If the node has histograms, `route_nodes` has already routed the rows by a split between bins.
DEVICE Outcome apply_split(const Problem& problem, const Work& work, Node node, const Node& scored,
                           i64* destination, Split& split, u8* local_codes, const NodeStats& stats) {
    const Column column = HAS_PROBES ? Column{local_codes, 1} : column_of(problem, node, split.feature);
    for (int i = threadIdx.x; HAS_PROBES && i < node.n_rows; i += blockDim.x)
        local_codes[problem.row_of(node.samples[i])] =
            problem.probes.code(problem.probes.pixel_at(problem.row_of(node.samples[i])), split.feature);
    if (HAS_PROBES) __syncthreads();
    Progress done = {0, 0, node.n_rows};
    i64 threshold = 0;
    bool is_subset = false, needs_values = true;
    if (split.high_bin != NO_BIN) {
        is_subset = HAS_CATEGORIES && problem.traits[split.feature] & CATEGORICAL;
        needs_values = prepare_sides(problem, work, split, threshold);
        if (stats.histograms) {
            const i32* routed = stats.totals().routed;
            done = {routed[0], routed[1], routed[2]}, node.samples = stats.pending;
        } else {
            done = partition(problem, work, node, destination, done, column, needs_values ? split.low_bin : NO_BIN,
                             needs_values ? split.high_bin : NO_BIN);
        }
    }
    if (needs_values && !HAS_PROBES)
        threshold = refine(problem, work, node, scored, destination, done, column, split, local_codes);
    const bool missing_left = is_subset ? goes_left(work.sides, MISSING_BIN)
                                        : missing_goes_left(split.missing_side, split.left_weight, scored.weight);
    return {threshold, done.n_left, is_subset * IS_SUBSET | missing_left * MISSING_LEFT};
}

DEVICE Outcome split_node(const Problem& problem, const Work& work, const Node& node,
                          Node& scored, i64* destination, u64 key, int n_drawn, Split& split,
                          u8* local_codes, const NodeStats& stats) {
    const bool between_bins = split.feature >= 0;
    if (HAS_SURROGATES && between_bins) scored = without(node, work.skipped, 1);
    Outcome outcome = {0, 0, 0};
    for (int drawn = 0; drawn < (between_bins ? 1 : n_drawn) && !outcome.n_left; ++drawn) {
        if (!between_bins) {
            const int feature = work.features[drawn];
            if (!(problem.traits[feature] & HAS_MIXED)) continue;
            split = {NO_SCORE, feature, NO_BIN, NO_BIN, 0, MISSING_UNSEEN};
            add_to_base(problem, work, node, work.cells, nullptr, 0, false);
        }
        outcome = apply_split(problem, work, node, HAS_SURROGATES ? scored : node, destination,
                              split, local_codes, stats);
    }
    restore_features(problem, work, key, n_drawn);
    return outcome;
}

constexpr int SHARED_FEATURES = 256;

KERNEL tabulate_entropy(u32 n_terms, i64* terms) {
    if (global_thread() < n_terms) terms[global_thread()] = entropy_term(global_thread());
}

// Lists the rows that have weight, in no fixed order. The grid is (trees, shares of the rows), and
// `root_rows` and `tree_weights` start at zero.
KERNEL __launch_bounds__(MAX_THREADS, 1)
init_roots(const Problem problem, const u32* __restrict__ weights, i64* samples, i64* starts, i32* root_rows,
           u32* tree_weights) {
    const i32 n_rows = problem.n_rows;
    const i64 offset = (i64)blockIdx.x * n_rows, step = (i64)gridDim.y * blockDim.x;
    u32 own_weight = 0;
    int parity = 0;
    for (i64 first = (i64)blockIdx.y * blockDim.x; first < n_rows; first += step, parity ^= 1) {
        const i64 row = first + threadIdx.x;
        const u32 weight = row < n_rows ? weights[offset + row] : 0;
        const i32 place = reserve_place(weight > 0, parity, root_rows + blockIdx.x);
        const u32 label = weight && problem.carries_class() ? (u32)problem.targets[row] << problem.row_bits : 0;
        if (weight) samples[offset + place] = (i64)weight << 32 | label | row;
        own_weight += weight;
    }
    own_weight = block_reduce(own_weight, Sum());
    if (threadIdx.x == 0) atomicAdd(tree_weights + blockIdx.x, own_weight);
    if (threadIdx.x == 0 && blockIdx.y == 0) starts[blockIdx.x] = offset;
}

// The columns to search; or none, for those that the node draws.
DEVICE int2 share_for(int action, i64 n_columns, const Shares& shares, i64 turn) {
    if (action == SEARCH)
        return make_int2(n_columns * blockIdx.y / gridDim.y, n_columns * (blockIdx.y + 1) / gridDim.y);
    const int best = action == SPLIT_BY_BEST ? shares.best_of(turn).feature : -1;
    return make_int2(max(best, 0), best + 1);
}

DEVICE void write_choice(const Problem& problem, const Work& work, const Split& split, f64 merit, Choice& choice) {
    i64 threshold;
    const bool needs_values = split.feature >= 0 && prepare_sides(problem, work, split, threshold);
    if (threadIdx.x < SUBSET_WORDS && split.feature >= 0) choice.sides[threadIdx.x] = work.sides[threadIdx.x];
    if (threadIdx.x) return;
    choice.merit = merit, choice.feature = split.feature;
    choice.low_bin = needs_values ? split.low_bin : NO_BIN, choice.high_bin = needs_values ? split.high_bin : NO_BIN;
}

// Each block takes listed nodes in turn, and splits each or makes it a leaf. Scratch space that
// shared memory has no room for is in `global_cells` and `global_features`.
KERNEL __launch_bounds__(MAX_THREADS, 1)
split_nodes(const Problem problem, const Frontier frontier, const Nodes nodes, const NodeStats all_stats,
            const Shares shares, i32 action, CELL* global_cells, u32* global_features) {
    extern __shared__ __align__(8) Cell shared_cells[];
    __shared__ u32 shared_features[SHARED_FEATURES];
    __shared__ u32 sides[SUBSET_WORDS];
    const Limits& limits = problem.limits;
    const i64 block = (i64)blockIdx.y * gridDim.x + blockIdx.x;
    const int n_classes = problem.n_classes, n_columns = problem.n_columns;
    const int n_cells = problem.n_cells, n_totals = max(n_classes, problem.response_count() + 1) + 1;
    Cell* cells = CELLS_IN_SHARED ? shared_cells
                                  : global_cells + block * (n_cells + 4 * n_totals);
    const Work work = {cells, cells + n_cells, cells + n_cells + n_totals,
                       cells + n_cells + 2 * n_totals, (u32*)(cells + n_cells + 3 * n_totals),
                       n_columns <= SHARED_FEATURES ? shared_features
                                                    : global_features + block * n_columns,
                       sides};
    for (int i = threadIdx.x; i < n_cells; i += blockDim.x) cells[i] = 0;
    for (int i = threadIdx.x; i < n_columns; i += blockDim.x) work.features[i] = i;

    for (i64 turn = blockIdx.x; turn < frontier.n_listed; turn += gridDim.x) {
        __syncthreads();
        const i64 index = frontier.listed[turn], start = nodes.start[index];
        if (!nodes.n_rows[index]) continue;
        const i64 tree = start / problem.n_rows;
        const f64 tree_weight = problem.tree_weights[tree];
        const u64 key = frontier.keys[index];
        i64* destination = frontier.other_samples + start;
        u8* local_codes = frontier.local_codes + tree * problem.n_rows;
        Node node = {frontier.own_samples + start, nodes.n_rows[index]};
        node.min_weight = min_leaf_weight(limits, tree_weight);
        NodeStats stats = all_stats.of(turn);
        stats.pending += start;
        bool is_open = summarise(problem, work, node, tree_weight, stats);
        is_open &= may_split(limits, node, frontier.depth);
        if (IS_REGRESSION && is_open && limits.regression_accuracy > 0)
            is_open = !is_close_enough(limits, variance_of(problem, work, node));

        Split split;
        Outcome outcome = {0, 0, 0};
        Node scored = node;
        int n_drawn;
        f64 merit = NO_SCORE;
        split.score = NO_SCORE, split.feature = -1;
        if (is_open)
            split = search_candidates(problem, work, node, key, stats.histograms,
                                      share_for(action, n_columns, shares, turn),
                                      category_penalty(problem, work, node, tree_weight, stats),
                                      n_drawn, merit);
        if (action == SEARCH) {
            write_choice(problem, work, split, merit, shares.of(turn)[blockIdx.y]);
            continue;
        }
        if (is_open)
            outcome = split_node(problem, work, node, scored, destination, key, n_drawn, split, local_codes, stats);
        f64 gain = outcome.n_left ? gain_of(problem, work, HAS_SURROGATES ? scored : node, split.score) : 0;
        const bool is_leaf = !outcome.n_left || gain < limits.min_impurity_decrease * tree_weight;
        if (is_leaf) {
            if (outcome.n_left) node.samples = destination;  // The partition has overwritten the others.
            outcome = {0, 0, 0}, gain = 0;
            if (IS_REGRESSION && node.scale != 0 && problem.bound == 0) {
                __syncthreads();
                gain = variance_of(problem, work, node);
            }
        }
        if (outcome.flags & IS_SUBSET && threadIdx.x < SUBSET_WORDS)
            nodes.subsets[index * SUBSET_WORDS + threadIdx.x] = sides[threadIdx.x];
        int n_kept = 0;
        if (HAS_SURROGATES && !is_leaf)
            n_kept = place_by_surrogates(
                problem, work, node, destination, split.feature, outcome.n_left, split.left_weight,
                scored.weight - split.left_weight,
                nodes.surrogates + index * limits.n_surrogates * problem.surrogate_words, local_codes);

        if (threadIdx.x == 0) {
            nodes.write(index, node, outcome, split.feature, gain, problem.sort_key(tree, frontier.depth, start));
            if (HAS_SURROGATES) nodes.n_surrogates[index] = n_kept;
        }
        for (int response = threadIdx.x; IS_REGRESSION && response < problem.response_count(); response += blockDim.x)
            nodes.mean[index * problem.response_count() + response] = mean_of(work, node, response);
        for (i64 label = threadIdx.x; is_leaf && label < n_classes; label += blockDim.x) {
            const u32 channel = work.channel_of_class[label];
            const u32 next = label + 1 < n_classes ? work.channel_of_class[label + 1] : node.n_sums;
            if (next > channel)
                frontier.entries[(frontier.is_heap ? 2 * index : start) + channel] = (i64)work.totals[channel] << 32 | label;
        }
    }
}

// Sets aside the children of at most `subtree_rows` rows, and writes the others as the next level. It lists
// them by size, the smallest in list 0. `counts` has the three lists', the level's and the subtrees'.
KERNEL open_children(i32 n_parents, const i32* left_counts, const i64* starts, const i32* row_counts,
                     const u64* keys, i32 child_depth, i32 subtree_rows, i32 small_rows, i32 medium_rows,
                     i64* child_starts, i32* child_row_counts, u64* child_keys, i32* lists,
                     i64* subtree_roots, u32* counts) {
    const i64 parent = global_thread() / 2, side = global_thread() % 2;
    if (parent >= n_parents || left_counts[parent] == 0) return;
    const i32 n_left = left_counts[parent], n_rows = side ? row_counts[parent] - n_left : n_left;
    const i64 start = starts[parent] + side * n_left;
    const u64 key = draw(keys[parent], FOR_CHILD, side);
    // A fixed address in each branch lets the compiler merge a warp's atomics.
    if (n_rows <= subtree_rows) {
        ((SubtreeRoot*)subtree_roots)[atomicAdd(counts + 4, 1u)] = {start, key, n_rows, child_depth};
        return;
    }
    const i32 child = atomicAdd(counts + 3, 1u);
    child_starts[child] = start, child_row_counts[child] = n_rows, child_keys[child] = key;
    if (n_rows <= small_rows) lists[atomicAdd(counts, 1u)] = child;
    else if (n_rows <= medium_rows) lists[2ll * n_parents + atomicAdd(counts + 1, 1u)] = child;
    else lists[4ll * n_parents + atomicAdd(counts + 2, 1u)] = child;
}
