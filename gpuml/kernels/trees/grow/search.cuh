// Twin of cpu_search.py. The block fills several histograms at once, and a warp scans each.
#include "../hashing.cuh"
#include "categories.cuh"
#include "histogram.cuh"

struct SlotResult {
    Cut cut;
    i32 count, missing_side, n_occupied;
    f64 merit;
};

DEVICE bool is_dense(const Problem& problem, const Node& node) {
    return (i64)node.n_rows * DENSE_SHARE > problem.n_rows;
}

DEVICE i64 column_step(const Problem& problem, const Node& node) {
    return is_dense(problem, node) ? problem.n_rows : 1;
}

DEVICE Column column_of(const Problem& problem, const Node& node, int feature) {
    if (is_dense(problem, node)) return {problem.by_column + (i64)feature * problem.n_rows, 1};
    return {problem.by_row + feature, problem.n_columns};
}

DEVICE int slots_that_fit(const Problem& problem, const Node& node) {
    return min(problem.n_cells / (node.n_channels * problem.plane), MAX_SLOTS);
}

DEVICE int swap_partner(const Problem& problem, u64 key, int index) {
    if (problem.in_column_order) return index;
    return index + scale_down(draw(key, FOR_CANDIDATE, index), problem.n_columns - index);
}

DEVICE void restore_features(const Problem& problem, const Work& work, u64 key, int n_drawn) {
    __syncthreads();
    for (int index = threadIdx.x; index < n_drawn; index += blockDim.x) {
        const u32 partner = swap_partner(problem, key, index);
        atomicExch(work.features + index, (u32)index);
        atomicExch(work.features + partner, partner);
    }
}

DEVICE SlotResult search_slot(const Problem& problem, const Work& work, Node node, int slot,
                              int feature) {
    Cell* cells = slot_cells(problem, work, node, slot);
    u8* order = slot_order(slot);
    const int n_occupied = list_bins(problem, node, cells, order), traits = problem.traits[feature];
    SlotResult best = {{NO_SCORE, -1, 0}, n_occupied, MISSING_UNSEEN, n_occupied, NO_SCORE};
    if (n_occupied < 2) return best;
    const bool has_missing = traits & HAS_MISSING && order[n_occupied - 1] == MISSING_BIN;
    if (has_missing && HAS_SURROGATES) {
        node = without(node, cells + MISSING_BIN, problem.plane);
        --best.count;
    } else if (has_missing && !(traits & CATEGORICAL)) {
        best.missing_side = MISSING_GOES_RIGHT;
        if (lane_id() == 0) order[-1] = MISSING_BIN;
        __syncwarp();
    }
    if (HAS_CATEGORIES && traits & CATEGORICAL)
        order_categories(problem, work, node, slot, cells, order, best.count);
    const int n_scans = best.missing_side == MISSING_UNSEEN ? 1 : 2;
    for (int shift = 0; shift < n_scans; ++shift) {
        const Cut cut = scan_cuts(problem, work, node, cells, order - shift, best.count, false);
        if (cut.score <= best.cut.score) continue;
        best.cut = cut;
        if (shift) best.missing_side = MISSING_GOES_LEFT;
    }
    best.merit = best.cut.score;
    if (HAS_SURROGATES && best.cut.position >= 0) best.merit = gain_of(work, node, best.cut.score);
    return best;
}

DEVICE Split adopt(const Problem& problem, const Work& work, Node node, int slot,
                   int feature, const SlotResult& found) {
    const u8* order = slot_order(slot) - (found.missing_side == MISSING_GOES_LEFT);
    const int position = found.cut.position;
    u32 left_weight = found.cut.left_weight;
    if (HAS_SURROGATES) {
        const Cell* missing = slot_cells(problem, work, node, slot) + MISSING_BIN;
        const bool is_there = problem.traits[feature] & HAS_MISSING;
        for (int channel = threadIdx.x; channel < node.n_channels; channel += blockDim.x)
            work.skipped[channel] = is_there ? missing[channel * problem.plane] : 0;
        if (is_there) node = without(node, missing, problem.plane);
    }
    if (HAS_CATEGORIES && problem.traits[feature] & CATEGORICAL) {
        const bool is_lighter = 2 * left_weight <= node.weight;
        const int start = is_lighter ? 0 : position + 1;
        const int stop = is_lighter ? position + 1 : found.count;
        if (!is_lighter) left_weight = node.weight - left_weight;
        if (threadIdx.x < SUBSET_WORDS) {
            u32 word = 0;
            for (int at = start; at < stop; ++at)
                if (order[at] / 32 == threadIdx.x) word |= 1u << order[at] % 32;
            work.sides[threadIdx.x] = word;
        }
    } else if (problem.traits[feature] & HAS_MIXED) {
        const Cell* cells = slot_cells(problem, work, node, slot);
        add_to_base(problem, work, node, cells, order, position, false);
    }
    return {found.cut.score,     feature,     order[position],
            order[position + 1], left_weight, found.missing_side};
}

DEVICE Split search_candidates(const Problem& problem, const Work& work, const Node& node, u64 key,
                               const Cell* whole, int2 share, int& n_drawn) {
    __shared__ SlotResult results[MAX_SLOTS];
    __shared__ u32 candidates[MAX_SLOTS];
    const int room = slots_that_fit(problem, node), wanted = share.y ? share.y : problem.n_candidates;
    f64 best_merit = NO_SCORE;
    Split best = {NO_SCORE, -1, 0, 0, 0, MISSING_UNSEEN};
    for (n_drawn = share.x;
         n_drawn < wanted || (best.feature < 0 && !share.y && n_drawn < problem.n_columns);) {
        const bool is_extra = n_drawn >= wanted;
        const int n_slots = min(room, (is_extra ? problem.n_columns : wanted) - n_drawn);
        for (int slot = 0; slot < n_slots && threadIdx.x == 0; ++slot) {
            const int index = n_drawn + slot, partner = swap_partner(problem, key, index);
            candidates[slot] = work.features[partner];
            work.features[partner] = work.features[index];
            work.features[index] = candidates[slot];
        }
        __syncthreads();
        if (whole)
            copy_histograms(problem, work, whole + 2 * n_drawn * N_BINS, n_slots);
        else
            fill_histograms(problem, work, node, node.n_rows, column_of(problem, node, 0),
                            candidates, column_step(problem, node), n_slots);
        for (int slot = warp_id(); slot < n_slots; slot += warp_count()) {
            const SlotResult result = search_slot(problem, work, node, slot, candidates[slot]);
            if (lane_id() == 0) results[slot] = result;
        }
        __syncthreads();
        int winner = -1;
        for (int slot = 0; slot < n_slots && !(is_extra && winner >= 0); ++slot)
            if (results[slot].merit > best_merit) winner = slot, best_merit = results[slot].merit;
        if (winner >= 0)
            best = adopt(problem, work, node, winner, candidates[winner], results[winner]);
        __syncthreads();
        for (int slot = warp_id(); slot < n_slots; slot += warp_count())
            clear_histogram(problem, node, slot_cells(problem, work, node, slot), slot_order(slot),
                            results[slot].n_occupied);
        n_drawn += n_slots;
    }
    return best;
}
