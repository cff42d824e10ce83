// Twin of cpu_partition.py. Every thread of the block calls these.
#include "search.cuh"

DEVICE void set_ordered_sides(const Work& work, int last_left_bin, bool missing_left) {
    if (threadIdx.x < SUBSET_WORDS) work.sides[threadIdx.x] = ordered_sides(threadIdx.x, last_left_bin, missing_left);
    __syncthreads();
}

// Routes the pending samples. Those in the two bins stay pending, and move to the front.
DEVICE Progress partition(const Problem& problem, const Work& work, const Node& node, i64* destination,
                          Progress done, Column column, int low_bin, int high_bin) {
    const Routes<i64> routes = {node.samples, destination, node.samples, node.n_rows, work.sides, low_bin, high_bin};
    return route(routes, {done.n_left, done.n_right, 0}, 0, done.n_pending,
                 [&](i64 sample) { return *column.at(problem, sample); });
}

DEVICE Ranges measure(const Problem& problem, const Node& node, int n_pending, Column column,
                      int feature, int high_bin) {
    Ranges own;
    for (int i = threadIdx.x; i < n_pending; i += blockDim.x) {
        const i64 sample = node.samples[i], rank = problem.rank_at(sample, feature);
        if (*column.at(problem, sample) == high_bin)
            own.high_from = min(own.high_from, rank), own.high_to = max(own.high_to, rank);
        else
            own.low_from = min(own.low_from, rank), own.low_to = max(own.low_to, rank);
    }
    const Ranges all = {block_reduce(own.low_from, Least()), block_reduce(own.low_to, Greatest()),
                        block_reduce(own.high_from, Least()), block_reduce(own.high_to, Greatest())};
    return all.has_missing(problem) ? Ranges{0, 0, 0, 0} : all;
}

DEVICE void rebin(const Problem& problem, const Node& node, int n_pending, int feature,
                 const Ranges& ranges, u8* local_codes) {
    for (int i = threadIdx.x; i < n_pending; i += blockDim.x)
        local_codes[problem.row_of(node.samples[i])] = ranges.code_of(problem.rank_at(node.samples[i], feature));
    __syncthreads();
}

// Updates the split and `done`, and returns the threshold's rank. If the rows allow no cut, the
// split is left with no feature.
DEVICE i64 refine(const Problem& problem, const Work& work, const Node& node, const Node& scored,
                  i64* destination, Progress& done, Column column, Split& split, u8* local_codes) {
    __shared__ Cut found;
    while (true) {
        const Ranges ranges =
            measure(problem, node, done.n_pending, column, split.feature, split.high_bin);
        const bool is_settled = ranges.is_settled();
        if (is_settled && split.high_bin != NO_BIN) {
            done = partition(problem, work, node, destination, done, column, NO_BIN, NO_BIN);
            return rank_between(ranges.low_to, ranges.high_from, problem.is_double);
        }
        if (is_settled) break;
        rebin(problem, node, done.n_pending, split.feature, ranges, local_codes);
        column = {local_codes, 1};
        fill_histograms(problem, work, node, done.n_pending, column, work.features, 0, 1);
        u8* order = slot_order(0);
        int count = 0;
        if (warp_id() == 0) {
            count = list_bins(problem, node, work.cells, order);
            const Cut best = scan_cuts(problem, work, scored, work.cells, order, count, true);
            if (lane_id() == 0) found = best;
        }
        __syncthreads();
        const Cut cut = found;
        add_to_base(problem, work, node, work.cells, order, cut.position, true);
        __syncthreads();
        clear_histogram(problem, node, work.cells, order, count);
        if (cut.position < 0) break;
        split = {cut.score,       split.feature,     order[cut.position], order[cut.position + 1],
                 cut.left_weight, split.missing_side};
        set_ordered_sides(work, split.low_bin, false);
        done = partition(problem, work, node, destination, done, column, split.low_bin, split.high_bin);
    }
    split.feature = -1;
    return 0;
}
