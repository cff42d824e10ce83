// Twin of cpu_surrogates.py. A warp searches each column, and the first thread keeps the records.
#include "partition.cuh"

enum SurrogateWord { FEATURE, FLAGS, THRESHOLD, AGREEING, AGREEMENT, SIDES };
enum SideChannel { GOES_LEFT, GOES_RIGHT, SIDE_ROWS, SIDE_CHANNELS };

struct Surrogate {
    i64 agreeing, lead;  // `lead` is the left weight less the right
    i32 flags, cut, count, n_occupied;
};

DEVICE Surrogate best_surrogate(const Problem& problem, const Node& side, const Cell* cells, u8* order,
                   int feature) {
    const int n_occupied = list_bins(problem, side, cells, order), traits = problem.traits[feature];
    const int count = n_occupied - (traits & HAS_MISSING && order[n_occupied - 1] == MISSING_BIN);
    const auto cell = [&](int channel, int position) -> i64 {
        return position < count ? cells[channel * problem.plane + order[position]] : 0;
    };
    i64 left = 0, right = 0, n_rows = 0, larger_parts = 0;
    for (int position = lane_id(); position < count; position += WARP) {
        left += cell(GOES_LEFT, position);
        right += cell(GOES_RIGHT, position);
        n_rows += cell(SIDE_ROWS, position);
        larger_parts += max(cell(GOES_LEFT, position), cell(GOES_RIGHT, position));
    }
    left = warp_reduce(left, Sum());
    right = warp_reduce(right, Sum());
    if (traits & CATEGORICAL)
        return {warp_reduce(larger_parts, Sum()), left - right, IS_SUBSET, 0, count, n_occupied};
    n_rows = warp_reduce(n_rows, Sum());
    Cut best = {0, 0, 0};  // The weight field holds the flags.
    i64 lead = 0, rows_below = 0;
    for (int position = lane_id(); position - lane_id() < count - 1; position += WARP) {
        lead += warp_prefix_sum(cell(GOES_LEFT, position) - cell(GOES_RIGHT, position));
        rows_below += warp_prefix_sum(cell(SIDE_ROWS, position));
        const f64 better = max(right + lead, left - lead);
        if (better > best.score && min(rows_below, n_rows - rows_below) >= 2)
            best = {better, position, (u32)IS_REVERSED * (left - lead > right + lead)};
        lead = __shfl_sync(ALL_LANES, lead, WARP - 1);
        rows_below = __shfl_sync(ALL_LANES, rows_below, WARP - 1);
    }
    best = warp_best(best);
    return {(i64)best.score, left - right, (i32)best.left_weight, best.position, count, n_occupied};
}

DEVICE int insert_surrogate(const Problem& problem, const Cell* cells, const u8* order, int feature,
                 const Surrogate& own, i64 majority, i64 minority, i64* records, int n_kept) {
    const int n_words = problem.surrogate_words;
    int place = n_kept;
    while (place && records[(place - 1) * n_words + AGREEING] < own.agreeing) --place;
    if (own.agreeing <= majority || place == problem.limits.n_surrogates) return n_kept;
    n_kept = min(n_kept + 1, problem.limits.n_surrogates);
    for (int word = n_kept * n_words - 1; word >= (place + 1) * n_words; --word)
        records[word] = records[word - n_words];
    i64* record = records + place * n_words;
    for (int word = 0; word < n_words; ++word) record[word] = 0;
    record[FEATURE] = feature;
    record[FLAGS] = own.flags;
    record[AGREEING] = own.agreeing;
    record[AGREEMENT] = __double_as_longlong((f64)(own.agreeing - majority) / minority);
    for (int position = 0; own.flags == IS_SUBSET && position < own.count; ++position) {
        const int code = order[position];
        const i64 lead = (i64)cells[code] - (i64)cells[problem.plane + code];
        record[SIDES + 4 * ((lead ? lead : own.lead) <= 0) + code / 64] |= 1ull << code % 64;
    }
    if (own.flags == IS_SUBSET) return n_kept;
    const i64 low = (i64)feature * N_BINS + order[own.cut];
    const i64 high = (i64)feature * N_BINS + order[own.cut + 1];
    record[THRESHOLD] = problem.mixed[high]
                            ? problem.edges[low]
                            : rank_between(problem.edges[low], problem.edges[high], problem.is_double);
    return n_kept;
}

DEVICE int side_of(const Problem& problem, i64 sample, const i64* records, int n_kept, int majority) {
    for (int index = 0; index < n_kept; ++index) {
        const i64* record = records + index * problem.surrogate_words;
        const i64 rank = problem.rank_at(sample, record[FEATURE]);
        if (max(rank, -rank) > infinite_rank(problem.is_double)) continue;
        if (record[FLAGS] != IS_SUBSET)
            return (rank > record[THRESHOLD]) != (record[FLAGS] == IS_REVERSED);
        const int code = problem.by_row[(i64)problem.row_of(sample) * problem.n_columns + record[FEATURE]];
        for (int side = 0; side < 2; ++side)
            if (record[SIDES + 4 * side + code / 64] >> code % 64 & 1) return side;
    }
    return majority;
}

// Updates `n_left`, and returns the number of surrogates.
DEVICE int place_by_surrogates(const Problem& problem, const Work& work, const Node& node,
                               i64* destination, int feature, i32& n_left, u32 left_weight,
                               u32 right_weight, i64* records, u8* local_codes) {
    __shared__ Surrogate found[MAX_SLOTS];
    __shared__ u32 columns[MAX_SLOTS];
    __shared__ i32 n_kept;
    __syncthreads();
    if (threadIdx.x == 0) n_kept = 0;
    Progress done = {n_left, node.n_rows - n_left, 0};
    if (problem.traits[feature] & HAS_MISSING) {
        for (int i = threadIdx.x; i < done.n_right; i += blockDim.x)
            node.samples[i] = destination[n_left + i];
        set_ordered_sides(work, NO_BIN, false);
        done = partition(problem, work, node, destination, {n_left, 0, done.n_right},
                         column_of(problem, node, feature), MISSING_BIN, NO_BIN);
    }

    Node side = {destination, 0, 0, 0, SIDE_ROWS, SIDE_CHANNELS};
    const int room = slots_that_fit(problem, side);
    for (int first = 0; first < problem.n_columns; first += room) {
        const int n_slots = min(room, problem.n_columns - first);
        if (threadIdx.x < n_slots) columns[threadIdx.x] = first + threadIdx.x;
        __syncthreads();
        for (int channel = 0; channel < 2; ++channel) {
            const int count = channel ? done.n_right : n_left;
            side.samples = destination + channel * (node.n_rows - count);
            fill_histograms<false>(problem, work, side, count, column_of(problem, node, 0), columns,
                                   column_step(problem, node), n_slots, [&](i64) { return channel; });
        }
        for (int slot = warp_id(); slot < n_slots; slot += warp_count()) {
            const Surrogate own = best_surrogate(problem, side, slot_cells(problem, work, side, slot),
                                    slot_order(slot), first + slot);
            if (lane_id() == 0) found[slot] = own;
        }
        __syncthreads();
        for (int slot = 0; slot < n_slots && threadIdx.x == 0; ++slot)
            if (first + slot != feature)
                n_kept = insert_surrogate(problem, slot_cells(problem, work, side, slot), slot_order(slot),
                               first + slot, found[slot], max(left_weight, right_weight),
                               min(left_weight, right_weight), records, n_kept);
        __syncthreads();
        for (int slot = warp_id(); slot < n_slots; slot += warp_count())
            clear_histogram(problem, side, slot_cells(problem, work, side, slot), slot_order(slot),
                            found[slot].n_occupied);
    }

    const int majority = left_weight > right_weight ? GOES_LEFT : GOES_RIGHT;
    for (int i = threadIdx.x; i < done.n_pending; i += blockDim.x)
        local_codes[problem.row_of(node.samples[i])] = side_of(problem, node.samples[i], records, n_kept, majority);
    set_ordered_sides(work, GOES_LEFT, false);
    n_left = partition(problem, work, node, destination, done, {local_codes, 1}, NO_BIN, NO_BIN).n_left;
    return n_kept;
}
