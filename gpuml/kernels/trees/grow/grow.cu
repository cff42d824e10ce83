// Grows many trees a level at a time. Twin of cpu_tree.py.
#include "applying.cuh"

constexpr int SHARED_FEATURES = 256;

// Lists the rows that have weight, in no fixed order. The grid is (trees, shares of the rows), and
// `root_rows` and `tree_weights` start at zero.
KERNEL __launch_bounds__(MAX_THREADS, 1)
plant_roots(const u32* __restrict__ weights, i32 n_rows, i64* items, i64* starts, i32* root_rows,
            u32* tree_weights) {
    __shared__ i32 reserved[2];
    const i64 offset = (i64)blockIdx.x * n_rows, step = (i64)gridDim.y * blockDim.x;
    u32 own_weight = 0;
    int parity = 0;
    for (i64 first = (i64)blockIdx.y * blockDim.x; first < n_rows; first += step, parity ^= 1) {
        const i64 row = first + threadIdx.x;
        const u32 weight = row < n_rows ? weights[offset + row] : 0;
        u64 total;
        const u64 place = block_prefix_sum(weight > 0, parity, total);
        if (threadIdx.x == 0) reserved[parity] = atomicAdd(root_rows + blockIdx.x, (i32)total);
        __syncthreads();
        if (weight) items[offset + reserved[parity] + place] = (i64)weight << 32 | row;
        own_weight += weight;
    }
    own_weight = block_reduce(own_weight, Sum());
    if (threadIdx.x == 0) atomicAdd(tree_weights + blockIdx.x, own_weight);
    if (threadIdx.x == 0 && blockIdx.y == 0) starts[blockIdx.x] = offset;
}

// With few trees, a large node's rows are too many for one block. Here blocks share them out and
// sum the whole histograms: by listed node, by column, by channel and by bin. The grid is
// (shares of the rows, groups of columns, nodes). See `whole_size` in nodes.py for when this applies.
// It also finds each share's `extremes`, and clears the `routed` counts.
KERNEL __launch_bounds__(MAX_THREADS, 1)
fill_wholes(const u8* by_row, const u8* by_column, const TARGET* targets, f64 bound, i32 n_rows,
            i32 n_columns, i32 whole_columns, const i32* listed, const u32* tree_weights,
            i64* items, const i64* starts, const i32* row_counts, CELL* wholes, f64* extremes,
            i32* routed) {
    __shared__ Cell cells[MAX_SLOTS * 2 * N_BINS];
    __shared__ u32 columns[MAX_SLOTS];
    const int first = blockIdx.y * MAX_SLOTS, n_slots = min(MAX_SLOTS, whole_columns - first);
    for (int i = threadIdx.x; i < MAX_SLOTS * 2 * N_BINS; i += blockDim.x) cells[i] = 0;
    if (threadIdx.x < MAX_SLOTS) columns[threadIdx.x] = first + threadIdx.x;
    __syncthreads();
    Problem problem = {by_row, by_column};
    problem.n_rows = n_rows, problem.n_columns = n_columns, problem.plane = N_BINS;
    const i64 index = listed[blockIdx.z], all_rows = row_counts[index];
    const i64 from = all_rows * blockIdx.x / gridDim.x, to = all_rows * (blockIdx.x + 1) / gridDim.x;
    const Node node = {items + starts[index] + from, (i32)all_rows, 0, 0, 2, 2};
    const f64 scale = scale_for(2 * bound * tree_weights[starts[index] / n_rows]);
    f64 lowest = 1e308, highest = -1e308;
    fill_histograms<IS_REGRESSION>(
        problem, {cells}, node, to - from, column_of(problem, node, 0), columns,
        column_step(problem, node), n_slots, [&](i64 item) -> Cell {
            const Target target = targets[row_of(item)];
            if (IS_REGRESSION) lowest = fmin(lowest, (f64)target), highest = fmax(highest, (f64)target);
            return IS_REGRESSION ? quantised(item, target, -bound, scale) : (Cell)target;
        });
    Cell* whole = wholes + ((i64)blockIdx.z * whole_columns + first) * 2 * N_BINS;
    for (int i = threadIdx.x; i < n_slots * 2 * N_BINS; i += blockDim.x)
        if (cells[i]) atomicAdd(whole + i, cells[i]);
    if (first > 0) return;
    if (blockIdx.x == 0 && threadIdx.x < 3) routed[3 * blockIdx.z + threadIdx.x] = 0;
    if (!IS_REGRESSION) return;
    lowest = block_reduce(lowest, Least()), highest = block_reduce(highest, Greatest());
    f64* own = extremes + 2 * ((i64)blockIdx.z * gridDim.x + blockIdx.x);
    if (threadIdx.x == 0) own[0] = lowest, own[1] = highest;
}

DEVICE int2 share_for(int action, i64 n_columns, const i32* best) {
    if (action == SEARCH)
        return make_int2(n_columns * blockIdx.y / gridDim.y, n_columns * (blockIdx.y + 1) / gridDim.y);
    return action == SPLIT_BY_BEST && *best >= 0 ? make_int2(*best, *best + 1) : make_int2(0, 0);
}

// Each block takes listed nodes in turn, and splits each or makes it a leaf. A node's items lie
// in `own_items`, and its children's go to the same places in `other_items`.
KERNEL __launch_bounds__(MAX_THREADS, 1)
split_nodes(const u8* by_row, const u8* by_column, const u8* mixed, const u8* traits,
            const u8* values, i32 is_double, const i64* edges, const TARGET* targets, i32 n_rows,
            i32 n_columns, i32 n_bins, i32 n_classes, f64 bound,
            // Limits
            i32 n_candidates, i32 may_split, i32 min_rows_split, i32 min_rows_leaf,
            f64 min_weight_share_leaf, f64 min_gain_share, f64 regression_accuracy,
            i32 max_categories, i32 n_surrogates, i32 in_column_order,
            // Scratch
            i32 n_cells, i32 plane, CELL* global_cells, u32* global_features, u8* zoom_codes,
            // The level
            const i32* listed, i32 n_listed, const u64* keys, const u32* tree_weights,
            i64* own_items, i64* other_items, i64* entries, const i64* starts,
            const i32* row_counts,
            // Work that blocks share
            i32 action, f64* share_scores, i32* share_features, const CELL* wholes,
            i32 whole_columns, const f64* extremes, i32 n_extremes, i32* routed, i64* held,
            // Probes
            const u16* images, const i32* pixels, const f32* offsets, const u8* response_bins,
            i32 height, i32 width,
            // Results
            i32* left_counts, u32* weights, i32* features, i64* thresholds, u8* flags, f64* gains,
            f64* means, u16* entry_counts, u32* subsets, u8* surrogate_counts, i64* surrogates,
            i32 surrogate_words) {
    extern __shared__ __align__(8) Cell shared_cells[];
    __shared__ u32 shared_features[SHARED_FEATURES];
    __shared__ u32 sides[SUBSET_WORDS];
    const Problem problem = {by_row, by_column, mixed, traits, values, edges, targets,
                             n_rows, n_columns, n_bins, n_classes, n_cells, plane,
                             n_candidates, min_rows_leaf, max_categories, n_surrogates,
                             surrogate_words, bound, is_double != 0, in_column_order != 0,
                             {images, (const int2*)pixels, (const float4*)offsets, response_bins,
                              height, width}};
    const i64 block = (i64)blockIdx.y * gridDim.x + blockIdx.x;
    const int n_totals = max(n_classes, 2) + 1;
    Cell* cells = CELLS_IN_SHARED ? shared_cells
                                  : global_cells + block * (n_cells + 4 * n_totals);
    const Work work = {cells, cells + n_cells, cells + n_cells + n_totals,
                       cells + n_cells + 2 * n_totals, (u32*)(cells + n_cells + 3 * n_totals),
                       n_columns <= SHARED_FEATURES ? shared_features
                                                    : global_features + block * n_columns,
                       sides};
    for (int i = threadIdx.x; i < n_cells; i += blockDim.x) cells[i] = 0;
    for (int i = threadIdx.x; i < n_columns; i += blockDim.x) work.features[i] = i;

    for (i64 turn = blockIdx.x; turn < n_listed; turn += gridDim.x) {
        __syncthreads();
        const i64 index = listed[turn], start = starts[index], tree = start / n_rows;
        const f64 tree_weight = tree_weights[tree];
        Node node = {own_items + start, row_counts[index]};
        node.min_weight = max((u32)ceil(min_weight_share_leaf * tree_weight), 1u);
        const Cell* whole = whole_columns ? wholes + turn * whole_columns * 2 * N_BINS : nullptr;
        const Survey survey = {whole, extremes + 2 * turn * n_extremes, n_extremes};
        bool is_open = summarise(problem, work, node, tree_weight, survey) && may_split;
        is_open &= node.n_rows >= min_rows_split && node.n_rows / 2 >= min_rows_leaf;
        is_open &= node.weight / 2 >= node.min_weight;
        if (IS_REGRESSION && is_open && regression_accuracy > 0)
            is_open = !is_close_enough(problem, work, node, regression_accuracy);

        Split split;
        Outcome outcome = {0, 0, 0};
        Node scored = node;
        int n_drawn;
        split.score = NO_SCORE, split.feature = -1;
        if (is_open)
            split = search_candidates(problem, work, node, keys[index], whole,
                                      share_for(action, n_columns, share_features + turn), n_drawn);
        if (action == SEARCH) {
            if (threadIdx.x == 0) {
                share_scores[turn * gridDim.y + blockIdx.y] = split.score;
                share_features[turn * gridDim.y + blockIdx.y] = split.feature;
            }
            continue;
        }
        if (is_open && (action != ROUTE || split.feature >= 0))
            outcome = split_node(problem, work, node, scored, other_items + start, keys[index],
                                 n_drawn, split, zoom_codes + tree * n_rows,
                                 {action, routed + 3 * turn, held + start});
        if (action == ROUTE) continue;
        f64 gain = outcome.n_left ? gain_of(work, HAS_SURROGATES ? scored : node, split.score) : 0;
        const bool is_leaf = !outcome.n_left || gain < min_gain_share * tree_weight;
        if (is_leaf) outcome = {0, 0, 0}, gain = 0;
        if (outcome.flags & IS_SUBSET && threadIdx.x < SUBSET_WORDS)
            subsets[index * SUBSET_WORDS + threadIdx.x] = sides[threadIdx.x];
        int n_kept = 0;
        if (HAS_SURROGATES && !is_leaf)
            n_kept = place_by_surrogates(problem, work, node, other_items + start, split.feature,
                                         outcome.n_left, split.left_weight,
                                         scored.weight - split.left_weight,
                                         surrogates + index * n_surrogates * surrogate_words,
                                         zoom_codes + tree * n_rows);

        if (threadIdx.x == 0) {
            left_counts[index] = outcome.n_left;
            weights[index] = node.weight;
            features[index] = is_leaf ? LEAF : split.feature;
            thresholds[index] = outcome.threshold;
            flags[index] = outcome.flags;
            gains[index] = gain;
            if (HAS_SURROGATES) surrogate_counts[index] = n_kept;
            if (IS_REGRESSION) means[index] = mean_of(work, node);
            else entry_counts[index] = is_leaf ? node.n_sums : 0;
        }
        for (i64 label = threadIdx.x; is_leaf && label < n_classes; label += blockDim.x) {
            const u32 channel = work.channel_of_class[label];
            const u32 next = label + 1 < n_classes ? work.channel_of_class[label + 1] : node.n_sums;
            if (next > channel) entries[start + channel] = (i64)work.totals[channel] << 32 | label;
        }
    }
}

// Writes the next level in order, and lists its nodes by size: list 0 has the smallest.
KERNEL open_children(i32 n_parents, const i32* left_counts, const i32* splits_so_far,
                     const i64* starts, const i32* row_counts, const u64* keys, i32 small_rows,
                     i32 medium_rows, i64* child_starts, i32* child_row_counts, u64* child_keys,
                     i32* lists, u32* list_sizes) {
    const i64 parent = global_thread();
    if (parent >= n_parents || left_counts[parent] == 0) return;
    const i32 n_left = left_counts[parent];
    for (int side = 0; side < 2; ++side) {
        const i32 child = 2 * (splits_so_far[parent] - 1) + side;
        const i32 n_rows = side ? row_counts[parent] - n_left : n_left;
        child_starts[child] = starts[parent] + side * n_left;
        child_row_counts[child] = n_rows;
        child_keys[child] = draw(keys[parent], FOR_CHILD, side);
        // A fixed address in each branch lets the compiler merge a warp's atomics.
        if (n_rows <= small_rows) lists[atomicAdd(list_sizes, 1u)] = child;
        else if (n_rows <= medium_rows) lists[2ll * n_parents + atomicAdd(list_sizes + 1, 1u)] = child;
        else lists[4ll * n_parents + atomicAdd(list_sizes + 2, 1u)] = child;
    }
}
