// Twin of cpu_summary.py. Every thread of the block calls these.
#include "state.cuh"

constexpr f64 SMALLEST_RANGE = 1e-100;
constexpr u64 SPREAD_UNIT = 1 << 30;

DEVICE f64 scale_for(f64 largest_sum) {
    const i64 exponent = (__double_as_longlong(largest_sum) >> 52) - 1022;
    return __longlong_as_double((1023 + 61 - exponent) << 52);
}

DEVICE Cell quantised(i64 item, f64 value, f64 lowest, f64 scale) {
    return (i64)((f64)weight_of(item) * (value - lowest) * scale);
}

// The channel of a row's class, or its quantised response.
DEVICE Cell mark_of(const Problem& problem, const Work& work, const Node& node, i64 item) {
    const Target target = problem.targets[row_of(item)];
    if (!IS_REGRESSION) return work.channel_of_class[(int)target];
    return quantised(item, target, node.lowest, node.scale);
}

// Totals are summed by class in `base`. The first warp then packs the classes that are present
// into channels; an absent class gets the channel of the next one.
DEVICE void total_classes(const Problem& problem, const Work& work, Node& node, const Cell* whole) {
    __shared__ u32 n_present;
    __shared__ u32 weight;
    for (int label = threadIdx.x; label < problem.n_classes; label += blockDim.x)
        work.base[label] = 0;
    __syncthreads();
    for (int i = threadIdx.x; whole && i < 2 * N_BINS; i += blockDim.x)
        atomicAdd(work.base + i / N_BINS, whole[i]);
    const int n_unsummed = whole ? 0 : node.n_rows;
#pragma unroll 4
    for (int i = threadIdx.x; i < n_unsummed; i += blockDim.x) {
        const i64 item = node.items[i];
        atomicAdd(work.base + (int)problem.targets[row_of(item)], (Cell)weight_of(item));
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
                            const Survey& survey) {
    const int n_unsummed = survey.whole ? 0 : node.n_rows, n_bins = survey.whole ? N_BINS : 0;
    u32 weight = 0;
    f64 lowest = 1e308, highest = -1e308;
    for (int bin = threadIdx.x; bin < n_bins; bin += blockDim.x) weight += survey.whole[bin];
    for (int i = threadIdx.x; i < survey.n_extremes; i += blockDim.x) {
        lowest = fmin(lowest, survey.extremes[2 * i]);
        highest = fmax(highest, survey.extremes[2 * i + 1]);
    }
#pragma unroll 4
    for (int i = threadIdx.x; i < n_unsummed; i += blockDim.x) {
        const i64 item = node.items[i];
        const f64 value = problem.targets[row_of(item)];
        weight += weight_of(item);
        lowest = fmin(lowest, value);
        highest = fmax(highest, value);
    }
    node.n_sums = 2;
    node.weight = block_reduce(weight, Sum());
    node.lowest = block_reduce(lowest, Least());
    const f64 range = block_reduce(highest, Greatest()) - node.lowest;
    Cell total = 0;
    if (range > SMALLEST_RANGE) {
        if (problem.bound > 0) node.lowest = -problem.bound;
        node.scale = scale_for(problem.bound > 0 ? 2 * problem.bound * tree_weight : range * node.weight);
        for (int bin = threadIdx.x; bin < n_bins; bin += blockDim.x)
            total += survey.whole[N_BINS + bin];
#pragma unroll 4
        for (int i = threadIdx.x; i < n_unsummed; i += blockDim.x)
            total += mark_of(problem, work, node, node.items[i]);
        total = block_reduce(total, Sum());
    }
    if (threadIdx.x == 0) work.totals[0] = node.weight, work.totals[1] = total;
    __syncthreads();
}

// Fills in the node's totals, and says whether it is impure.
DEVICE bool summarise(const Problem& problem, const Work& work, Node& node, f64 tree_weight,
                      const Survey& survey) {
    if (IS_REGRESSION) total_responses(problem, work, node, tree_weight, survey);
    else total_classes(problem, work, node, survey.whole);
    node.n_channels = node.n_sums + (problem.min_rows_leaf > 1);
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

DEVICE f64 mean_of(const Work& work, const Node& node) {
    return node.lowest + (node.scale != 0 ? (f64)work.totals[1] / node.weight / node.scale : 0.0);
}

DEVICE bool is_close_enough(const Problem& problem, const Work& work, const Node& node,
                            f64 accuracy) {
    const f64 mean = mean_of(work, node);
    u64 spread = 0;
    for (int i = threadIdx.x; i < node.n_rows; i += blockDim.x) {
        const i64 item = node.items[i];
        const f64 error = (problem.targets[row_of(item)] - mean) / accuracy;
        const f64 share = fmin((f64)weight_of(item) * error * error / node.weight, 1.0);
        spread += (u64)(share * SPREAD_UNIT + 0.5);
    }
    return block_reduce(spread, Sum()) < SPREAD_UNIT;
}
