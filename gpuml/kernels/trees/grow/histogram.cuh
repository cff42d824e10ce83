// Twin of cpu_histogram.py.
#include "summary.cuh"

DEVICE Cell* slot_cells(const Problem& problem, const Work& work, const Node& node, int slot) {
    return work.cells + slot * node.n_channels * problem.plane;
}

// There is room before the first bin, to put the missing one there.
DEVICE u8* slot_order(int slot) {
    __shared__ u8 orders[MAX_SLOTS][N_BINS + 4];
    return orders[slot] + 1;
}

// Weights and counts never reach the high half of a wide cell.
DEVICE void add_to_cell(Cell* cell, u32 amount) { atomicAdd((u32*)cell, amount); }

// The whole block adds the first `n_rows` items to each slot. The column of a slot lies
// `features[slot] * column_step` after the table's first. `mark_of` gives an item's channel or,
// with `has_responses`, its response.
template <bool has_responses, typename MarkOf>
DEVICE void fill_histograms(const Problem& problem, const Work& work, const Node& node, int n_rows,
                            Column table, const u32* features, i64 column_step, int n_slots,
                            MarkOf mark_of) {
    for (int i = threadIdx.x; i < n_rows; i += blockDim.x) {
        const i64 item = node.items[i];
        // All the loads start before the first sum waits for one.
        u8 codes[MAX_SLOTS];
#if HAS_PROBES
        const Pixel pixel = problem.probes.pixel_of(item);
#pragma unroll
        for (int slot = 0; slot < MAX_SLOTS; ++slot)
            if (slot < n_slots) codes[slot] = problem.probes.code(pixel, features[slot]);
#else
        const u8* row_codes = table.codes + (i64)row_of(item) * table.row_stride;
#pragma unroll
        for (int slot = 0; slot < MAX_SLOTS; ++slot)
            if (slot < n_slots) codes[slot] = row_codes[features[slot] * column_step];
#endif
        const Cell mark = mark_of(item);
#pragma unroll
        for (int slot = 0; slot < MAX_SLOTS; ++slot) {
            if (slot >= n_slots) continue;
            Cell* cell = slot_cells(problem, work, node, slot) + codes[slot];
            add_to_cell(cell + (has_responses ? 0 : mark * problem.plane), weight_of(item));
            if (has_responses) add_in_halves((u64*)(cell + problem.plane), mark);
            if (node.n_channels > node.n_sums) add_to_cell(cell + node.n_sums * problem.plane, 1);
        }
    }
    __syncthreads();
}

DEVICE void fill_histograms(const Problem& problem, const Work& work, const Node& node, int n_rows,
                            Column table, const u32* features, i64 column_step, int n_slots) {
    fill_histograms<IS_REGRESSION>(problem, work, node, n_rows, table, features, column_step, n_slots,
                                   [&](i64 item) { return mark_of(problem, work, node, item); });
}

// Takes the histograms of consecutive columns from a node's whole ones, which have two channels.
DEVICE void copy_histograms(const Problem& problem, const Work& work, const Cell* whole, int n_slots) {
    for (int cell = threadIdx.x; cell < 2 * n_slots * N_BINS; cell += blockDim.x)
        if (cell % N_BINS < problem.n_bins)
            work.cells[cell / N_BINS * problem.plane + cell % N_BINS] = whole[cell];
    __syncthreads();
}

// One warp puts a slot's occupied bins into its order, rising, and returns their number.
DEVICE int list_bins(const Problem& problem, const Node& node, const Cell* cells, u8* order) {
    int count = 0;
    for (int bin = lane_id(); bin - lane_id() < problem.n_bins; bin += WARP) {
        Cell content = 0;
        for (int channel = 0; channel < node.n_sums && bin < problem.n_bins; ++channel)
            content |= cells[channel * problem.plane + bin];
        const u32 occupied = __ballot_sync(ALL_LANES, content != 0);
        if (content) order[count + rank_among(occupied)] = bin;
        count += __popc(occupied);
    }
    __syncwarp();
    return count;
}

// The whole block adds the first `count` bins of an order to the base, or makes them the base.
DEVICE void add_to_base(const Problem& problem, const Work& work, const Node& node,
                        const Cell* cells, const u8* order, int count, bool keep_base) {
    for (int channel = warp_id(); channel < node.n_channels; channel += warp_count()) {
        Cell sum = 0;
        for (int position = lane_id(); position < count; position += WARP)
            sum += cells[channel * problem.plane + order[position]];
        sum = warp_reduce(sum, Sum());
        if (lane_id() == 0) work.base[channel] = sum + (keep_base ? work.base[channel] : 0);
    }
}

// One warp clears a slot.
DEVICE void clear_histogram(const Problem& problem, const Node& node, Cell* cells, const u8* order,
                            int count) {
    for (int position = lane_id(); position < count; position += WARP)
        for (int channel = 0; channel < node.n_channels; ++channel)
            cells[channel * problem.plane + order[position]] = 0;
}
