// Twin of cpu_partition.py. Every thread of the block calls these.
#include "search.cuh"

constexpr int SAMPLES_PER_THREAD = 4, COUNT_BITS = 21;

struct Progress {
    i32 n_left, n_right, n_pending;
};

DEVICE void set_ordered_sides(const Work& work, int last_left_bin, bool missing_left) {
    if (threadIdx.x < SUBSET_WORDS) {
        const int n_set = min(max(last_left_bin + 1 - 32 * (int)threadIdx.x, 0), 32);
        const bool holds_missing = missing_left && threadIdx.x == MISSING_BIN / 32;
        work.sides[threadIdx.x] = ((1ull << n_set) - 1) | (u32)holds_missing << MISSING_BIN % 32;
    }
    __syncthreads();
}

// The sum over the threads before this one; `total` gets the sum over all. Calls in a loop
// alternate `parity`, which saves a second barrier.
DEVICE u64 block_prefix_sum(u64 own, int parity, u64& total) {
    __shared__ u64 warp_totals[2][MAX_THREADS / WARP];
    const u64 within_warp = warp_prefix_sum(own);
    if (lane_id() == WARP - 1) warp_totals[parity][warp_id()] = within_warp;
    __syncthreads();
    u64 before = within_warp - own;
    total = 0;
    for (int warp = 0; warp < warp_count(); ++warp) {
        if (warp == warp_id()) before += total;
        total += warp_totals[parity][warp];
    }
    return before;
}

// With a routing, the block takes its share of the tiles, and reserves the places for their samples.
DEVICE Progress partition(const Problem& problem, const Work& work, const Node& node, i64* destination,
                          Progress done, Column column, int low_bin, int high_bin,
                          const Routing* routing = nullptr) {
    __shared__ i32 reserved[2][3];
    enum Route { LEFT, RIGHT, PENDING, NOWHERE };
    const auto count_of = [](u64 counts, int route) -> i32 {
        return counts >> COUNT_BITS * route & ((1 << COUNT_BITS) - 1);
    };
    const int n_rows = done.n_pending, tile = blockDim.x * SAMPLES_PER_THREAD;
    const int start = routing ? blockIdx.y * tile : 0, step = routing ? gridDim.y * tile : tile;
    i64* pending = routing ? routing->pending : node.samples;
    done.n_pending = 0;
    for (int first = start, parity = 0; first < n_rows; first += step, parity ^= 1) {
        const int own = first + threadIdx.x * SAMPLES_PER_THREAD;
        i64 samples[SAMPLES_PER_THREAD];
        int routes[SAMPLES_PER_THREAD];
#pragma unroll
        for (int j = 0; j < SAMPLES_PER_THREAD; ++j)
            if (own + j < n_rows) samples[j] = node.samples[own + j];
#pragma unroll
        for (int j = 0; j < SAMPLES_PER_THREAD; ++j)
            routes[j] = own + j < n_rows ? *column.at(problem, samples[j]) : 0;
        u64 counts = 0, total;
#pragma unroll
        for (int j = 0; j < SAMPLES_PER_THREAD; ++j) {
            const int code = routes[j];
            routes[j] = own + j >= n_rows                        ? NOWHERE
                        : code == low_bin || code == high_bin    ? PENDING
                        : work.sides[code / 32] >> code % 32 & 1 ? LEFT
                                                                 : RIGHT;
            if (routes[j] != NOWHERE) counts += 1ull << COUNT_BITS * routes[j];
        }
        u64 before = block_prefix_sum(counts, parity, total);
        if (routing) {
            const int route = threadIdx.x;
            if (route < NOWHERE)
                reserved[parity][route] = atomicAdd(routing->routed + route, count_of(total, route));
            __syncthreads();
            done = {reserved[parity][LEFT], reserved[parity][RIGHT], reserved[parity][PENDING]};
        }
#pragma unroll
        for (int j = 0; j < SAMPLES_PER_THREAD; ++j) {
            if (routes[j] == NOWHERE) continue;
            const int place = count_of(before, routes[j]);
            if (routes[j] == PENDING) pending[done.n_pending + place] = samples[j];
            else if (routes[j] == LEFT) destination[done.n_left + place] = samples[j];
            else destination[node.n_rows - 1 - done.n_right - place] = samples[j];
            before += 1ull << COUNT_BITS * routes[j];
        }
        done.n_left += count_of(total, LEFT);
        done.n_right += count_of(total, RIGHT);
        done.n_pending += count_of(total, PENDING);
    }
    __syncthreads();
    return done;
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
