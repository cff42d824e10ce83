// Twin of cpu_totals.py and cpu_histogram.py. Every thread of the block calls these, unless they say otherwise.
#include "scoring.cuh"

constexpr f64 SQUARE_UNIT = 1ll << 31;

// One thread's view of a response, which has the node's scale and an origin of its own.
DEVICE Node for_response(const Work& work, Node node, int response) {
    if (SEVERAL_RESPONSES) node.lowest = work.lowests()[response];
    return node;
}

// The channel of a row's class, or its first quantised response.
DEVICE Cell row_target_of(const Problem& problem, const Work& work, const Node& node, i64 sample) {
    if (!IS_REGRESSION) return work.channel_of_class[(int)problem.target_of(sample)];
    return quantised(for_response(work, node, 0), sample, problem.response_of(sample, 0));
}

// Totals are summed by class in `base`. The first warp then packs the classes that are present
// into channels; an absent class gets the channel of the next one.
DEVICE void total_classes(const Problem& problem, const Work& work, Node& node, const NodeStats& stats) {
    __shared__ u32 n_present;
    __shared__ u32 weight;
    for (int label = threadIdx.x; label < problem.n_classes; label += blockDim.x)
        work.base[label] = stats.is_summed ? stats.totals().sums[label] : 0;
    __syncthreads();
    const int n_unsummed = stats.is_summed ? 0 : node.n_rows;
#pragma unroll 4
    for (int i = threadIdx.x; i < n_unsummed; i += blockDim.x) {
        const i64 sample = node.samples[i];
        atomicAdd(work.base + (int)problem.target_of(sample), (Cell)weight_of(sample));
    }
    __syncthreads();
    if (warp_id() == 0) {
        u32 count = 0, own_weight = 0;
        for (int label = lane_id(); label - lane_id() < problem.n_classes; label += WARP) {
            const u32 total = label < problem.n_classes ? work.base[label] : 0;
            const u32 present = __ballot_sync(ALL_LANES, total > 0);
            const u32 channel = count + rank_among(present);
            if (label < problem.n_classes) work.channel_of_class[label] = channel;
            if (total) work.totals[channel] = total;
            count += __popc(present);
            own_weight += total;
        }
        own_weight = warp_reduce(own_weight, Sum());
        if (lane_id() == 0) n_present = count, weight = own_weight;
    }
    __syncthreads();
    node.n_sums = n_present;
    node.weight = weight;
}

DEVICE void total_responses(const Problem& problem, const Work& work, Node& node, f64 tree_weight,
                            const NodeStats& stats) {
    const int n_unsummed = stats.is_summed ? 0 : node.n_rows;
    const bool takes_totals = stats.is_summed && threadIdx.x == 0;
    u32 weight = 0;
    f64 lowest = 1e308, highest = -1e308;
    if (takes_totals) {
        weight = stats.totals().sums[0];
        lowest = value_of(LARGEST_RANK - stats.totals().extremes[0], true);
        highest = value_of(stats.totals().extremes[1] - LARGEST_RANK, true);
    }
#pragma unroll 4
    for (int i = threadIdx.x; i < n_unsummed; i += blockDim.x) {
        const i64 sample = node.samples[i];
        const f64 value = problem.target_of(sample);
        weight += weight_of(sample);
        lowest = fmin(lowest, value);
        highest = fmax(highest, value);
    }
    node.n_sums = 2;
    node.weight = block_reduce(weight, Sum());
    lowest = block_reduce(lowest, Least());
    choose_units(problem, node, lowest, block_reduce(highest, Greatest()), tree_weight);
    Cell total = 0;
    if (node.scale != 0) {
        if (takes_totals) total = stats.totals().sums[1];
#pragma unroll 4
        for (int i = threadIdx.x; i < n_unsummed; i += blockDim.x)
            total += row_target_of(problem, work, node, node.samples[i]);
        total = block_reduce(total, Sum());
    }
    if (threadIdx.x == 0) work.totals[0] = node.weight, work.totals[1] = total;
    __syncthreads();
}

DEVICE void total_several_responses(const Problem& problem, const Work& work, Node& node) {
    const auto over_rows = [&](auto result, auto combine, auto of_sample) {
        for (int i = threadIdx.x; i < node.n_rows; i += blockDim.x)
            result = combine(result, of_sample(node.samples[i]));
        return block_reduce(result, combine);
    };
    node.n_sums = problem.n_responses + 1;
    node.weight = over_rows(0u, Sum(), [](i64 sample) { return weight_of(sample); });
    f64 widest = 0;
    for (int response = 0; response < problem.n_responses; ++response) {
        const auto value = [&](i64 sample) { return problem.response_of(sample, response); };
        const f64 lowest = over_rows(1e308, Least(), value);
        widest = fmax(widest, over_rows(-1e308, Greatest(), value) - lowest);
        if (threadIdx.x == 0) work.lowests()[response] = lowest;
    }
    choose_units(problem, node, 0, widest, 0);
    __syncthreads();
    for (int response = 0; response < problem.n_responses; ++response) {
        const Node own = for_response(work, node, response);
        const i64 total = over_rows(0ll, Sum(), [&](i64 sample) {
            return quantised(own, sample, problem.response_of(sample, response));
        });
        if (threadIdx.x == 0) work.totals[0] = node.weight, work.totals[1 + response] = total;
    }
    __syncthreads();
}

// Fills in the node's totals, and says whether it is impure.
DEVICE bool summarise(const Problem& problem, const Work& work, Node& node, f64 tree_weight,
                      const NodeStats& stats) {
    if (SEVERAL_RESPONSES) total_several_responses(problem, work, node);
    else if (IS_REGRESSION) total_responses(problem, work, node, tree_weight, stats);
    else total_classes(problem, work, node, stats);
    node.n_channels = node.n_sums + (problem.limits.min_samples_leaf > 1);
    return IS_REGRESSION ? node.scale != 0 : node.n_sums > 1;
}

DEVICE Node without(Node node, const Cell* cell, int step) {
    node.skipped = cell;
    node.skipped_step = step;
    for (int channel = 0; channel < (IS_REGRESSION ? 1 : node.n_sums); ++channel)
        node.weight -= cell[channel * step];
    if (node.n_channels > node.n_sums) node.n_rows -= cell[node.n_sums * step];
    return node;
}

DEVICE f64 mean_of(const Work& work, const Node& node, int response) {
    return mean_of(for_response(work, node, response), work.totals[1 + response]);
}

DEVICE f64 squared_errors(const Problem& problem, const Work& work, const Node& node, int response) {
    const f64 mean = mean_of(work, node, response);
    i64 total = 0;
    for (int i = threadIdx.x; i < node.n_rows; i += blockDim.x)
        total += squared_error(node, node.samples[i], problem.response_of(node.samples[i], response), mean);
    return block_reduce(total, Sum()) * SUM_RANGE;
}

DEVICE f64 variance_of(const Problem& problem, const Work& work, const Node& node) {
    f64 total = 0;
    for (int response = 0; response < problem.response_count(); ++response)
        total += squared_errors(problem, work, node, response);
    return variance_from(node, total) / problem.response_count();
}

DEVICE SquareSums square_sums(const Problem& problem, const Node& node, int n_rows, f64 scaled_weight) {
    const f64 to_unit = node.scale * scaled_weight / SUM_RANGE;
    SquareSums own = {0, 0};
    for (int i = threadIdx.x; i < n_rows; i += blockDim.x) {
        const i64 sample = node.samples[i];
        own.weights += (u64)weight_of(sample) * weight_of(sample);
        if (!IS_REGRESSION || SEVERAL_RESPONSES) continue;
        const f64 response = (problem.target_of(sample) - node.lowest) * to_unit;
        own.responses += (i64)((f64)weight_of(sample) * response * response * SQUARE_UNIT);
    }
    return {block_reduce(own.weights, Sum()), block_reduce(own.responses, Sum())};
}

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

// The whole block adds the first `n_rows` samples to each slot. The column of a slot lies
// `features[slot] * column_step` after the table's first. `row_target_of` gives a sample's channel or,
// with `has_responses`, its response.
//
// A thread loads several codes before its first sum waits for one. For classes they are of one slot
// and several rows, so that neighbouring lanes read the same row's cache line, or the same image.
// A response takes float64 arithmetic, so there they are all of one row.
template <bool has_responses, typename TargetOf>
DEVICE void fill_histograms(const Problem& problem, const Work& work, const Node& node, int n_rows,
                            Column table, const u32* features, i64 column_step, int n_slots,
                            TargetOf row_target_of) {
    const bool counts_rows = node.n_channels > node.n_sums;
    u8 codes[MAX_SLOTS];
    if (has_responses) {
        for (int i = threadIdx.x; i < n_rows; i += blockDim.x) {
            const i64 sample = node.samples[i];
#pragma unroll
            for (int slot = 0; slot < MAX_SLOTS; ++slot)
                if (slot < n_slots) codes[slot] = table.at(problem, sample)[features[slot] * column_step];
            const Cell response = row_target_of(sample);
#pragma unroll
            for (int slot = 0; slot < MAX_SLOTS; ++slot) {
                if (slot >= n_slots) continue;
                Cell* cell = slot_cells(problem, work, node, slot) + codes[slot];
                add_to_cell(cell, weight_of(sample));
                add_in_halves((u64*)(cell + problem.plane), response);
                if (counts_rows) add_to_cell(cell + node.n_sums * problem.plane, 1);
            }
            for (int further = 1; further < problem.response_count(); ++further) {
                const Cell amount =
                    quantised(for_response(work, node, further), sample, problem.response_of(sample, further));
#pragma unroll
                for (int slot = 0; slot < MAX_SLOTS; ++slot) {
                    if (slot >= n_slots) continue;
                    Cell* plane = slot_cells(problem, work, node, slot) + (1 + further) * problem.plane;
                    add_in_halves((u64*)(plane + codes[slot]), amount);
                }
            }
        }
    } else {
        const u32 slot = threadIdx.x % n_slots, step = blockDim.x / n_slots, feature = features[slot];
        Cell* cells = slot_cells(problem, work, node, slot);
        table.codes += feature * column_step;
        const u32 end = threadIdx.x < step * n_slots ? n_rows : 0;
        constexpr int IN_FLIGHT = HAS_PROBES ? 2 : MAX_SLOTS;
        for (u32 first = threadIdx.x / n_slots; first < end; first += IN_FLIGHT * step) {
            i64 samples[IN_FLIGHT];
#pragma unroll
            for (int j = 0; j < IN_FLIGHT; ++j) samples[j] = node.samples[min(first + j * step, end - 1)];
#pragma unroll
            for (int j = 0; j < IN_FLIGHT; ++j)
                codes[j] = HAS_PROBES ? problem.probes.code(problem.probes.pixel_at(problem.row_of(samples[j])), feature)
                                      : *table.at(problem, samples[j]);
#pragma unroll
            for (int j = 0; j < IN_FLIGHT; ++j) {
                if (first + j * step >= end) break;
                add_to_cell(cells + ((u32)row_target_of(samples[j]) * problem.plane + codes[j]), weight_of(samples[j]));
                if (counts_rows) add_to_cell(cells + (node.n_sums * problem.plane + codes[j]), 1);
            }
        }
    }
    __syncthreads();
}

DEVICE void fill_histograms(const Problem& problem, const Work& work, const Node& node, int n_rows,
                            Column table, const u32* features, i64 column_step, int n_slots) {
    fill_histograms<IS_REGRESSION>(problem, work, node, n_rows, table, features, column_step, n_slots,
                                   [&](i64 sample) { return row_target_of(problem, work, node, sample); });
}

// Takes the histograms of consecutive columns from the node histograms, which have two channels.
DEVICE void copy_histograms(const Problem& problem, const Work& work, const Cell* histograms, int n_slots) {
    for (int cell = threadIdx.x; cell < 2 * n_slots * N_BINS; cell += blockDim.x)
        if (cell % N_BINS < problem.n_bins)
            work.cells[cell / N_BINS * problem.plane + cell % N_BINS] = histograms[cell];
    __syncthreads();
}

// One warp puts a slot's occupied bins into its order, rising, and returns their number.
DEVICE int list_bins(const Problem& problem, const Node& node, const Cell* cells, u8* order) {
    int count = 0;
    const auto list = [&](int bin, Cell content) {
        const u32 occupied = __ballot_sync(ALL_LANES, content != 0);
        if (content) order[count + rank_among(occupied)] = bin;
        count += __popc(occupied);
    };
    if (problem.n_bins == N_BINS && node.n_sums == 2) {  // the most common case, unrolled
        const Cell *first = cells + lane_id(), *second = first + problem.plane;
#pragma unroll
        for (int step = 0; step < N_BINS; step += WARP) list(step + lane_id(), first[step] | second[step]);
    } else {
#pragma unroll 1
        for (int bin = lane_id(); bin - lane_id() < problem.n_bins; bin += 2 * WARP) {
            const Cell *low = cells + min(bin, problem.n_bins - 1), *high = cells + min(bin + WARP, problem.n_bins - 1);
            Cell in_low = 0, in_high = 0;
#pragma unroll 1
            for (int at = 0; at < node.n_sums * problem.plane; at += problem.plane) in_low |= low[at], in_high |= high[at];
            list(bin, bin < problem.n_bins ? in_low : 0);
            list(bin + WARP, bin + WARP < problem.n_bins ? in_high : 0);
        }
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
#pragma unroll 1
    for (int position = lane_id(); position < count; position += WARP) {
        Cell* cell = cells + order[position];
        cell[0] = cell[problem.plane] = 0;
#pragma unroll 1
        for (int channel = 2; channel < node.n_channels; ++channel) cell[channel * problem.plane] = 0;
    }
}
