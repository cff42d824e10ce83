// Twin of cpu.py and cpu_weights.py, in the order of a round. IS_REGRESSION stands for LOGIT.
#include "../grow/state.cuh"
#include "../portable_math.cuh"

enum Variant { DISCRETE, REAL, LOGIT, GENTLE };
constexpr f64 SMALLEST = 1e-150, LARGEST = 1e150, FIXED_ONE = 1ll << 31, UNITS = 1 << 30;
constexpr f64 MIN_GAIN_RATIO = 0.1, GAIN_UNIT = 1ll << 52, MIN_PROBABILITY = 1e-5;
constexpr f64 MAX_RESPONSE = 10, MIN_VARIANCE = 1.0 / (1 << 23), MAX_STEP = 50;
constexpr int THREADS = 256, N_WEIGHT_BINS = 2048, MANTISSA_BITS = 6, RESPONSE_RANGE = 16;

// `pauses` has the number of untrimmed rounds after this one, or less than 0, and the next pause.
struct Rows {
    const u16* labels;
    const f64* given_weights;
    f64 *odds, *weights, *responses, *largest;
    u32* units;
    u64* bin_sums;
    i64* pauses;
    i64 n_rows;
    i32 variant;
    f64 trim_rate, learning_rate;

    DEVICE f64 rate() const { return pauses[0] < 0 ? trim_rate : 1; }

    // From the row's weight or, for LOGIT, its odds. Returns the weight's bits, which are in its order.
    DEVICE u64 set_state(i64 row, f64 state) const {
        if (IS_REGRESSION) {
            const f64 inverse_probability = state + 1;
            odds[row] = state;
            responses[row] = fmin(inverse_probability, MAX_RESPONSE) * (labels[row] ? 1 : -1);
            state = fmax(state / inverse_probability / inverse_probability, MIN_VARIANCE) * given_weights[row];
        }
        weights[row] = state;
        return state > 0 ? __double_as_longlong(state) : 0;
    }
    DEVICE void raise_largest(u64 bits) const {
        bits = block_reduce(bits, Greatest());
        if (threadIdx.x == 0) atomicMax((u64*)largest, bits);
    }
};

// By node. `own_weights` are 0 but in leaves. `scores` are NaN if the attempt does not count.
struct Tree {
    u32* own_weights;
    f64* own_means;
    u64* sums;
    f64 *scores, *factors;
    i32 n_nodes;
};

KERNEL __launch_bounds__(THREADS, 2) start_weights(const Rows rows) {
    u64 largest = 0;
    for (i64 row = global_thread(); row < rows.n_rows; row += grid_threads()) {
        rows.responses[row] = rows.labels[row] ? 1 : -1;
        largest = max(largest, rows.set_state(row, IS_REGRESSION ? 1 : rows.given_weights[row]));
    }
    rows.raise_largest(largest);
}

DEVICE int weight_bin(i64 fixed) {
    return (__double_as_longlong((f64)(fixed + 1)) >> (52 - MANTISSA_BITS)) - (1023 << MANTISSA_BITS);
}

KERNEL __launch_bounds__(THREADS, 2) sum_weight_bins(const Rows rows) {
    __shared__ u64 sums[N_WEIGHT_BINS];
    for (int i = threadIdx.x; i < N_WEIGHT_BINS; i += THREADS) sums[i] = 0;
    __syncthreads();
    const f64 to_fixed = FIXED_ONE / *rows.largest;
    for (i64 row = global_thread(); row < rows.n_rows; row += grid_threads()) {
        const i64 fixed = rows.weights[row] * to_fixed;
        add_in_halves(sums + weight_bin(fixed), fixed);
    }
    __syncthreads();
    for (int i = threadIdx.x; i < N_WEIGHT_BINS; i += THREADS)
        if (sums[i]) atomicAdd(rows.bin_sums + i, sums[i]);
}

// Each block sums the bins from the heaviest down, to find the first that is kept.
KERNEL __launch_bounds__(THREADS, 2) trim(const Rows rows) {
    constexpr int PER_THREAD = N_WEIGHT_BINS / THREADS;
    const int highest = N_WEIGHT_BINS - 1 - threadIdx.x * PER_THREAD;
    u64 own = 0, total, kept = 0;
    for (int j = 0; j < PER_THREAD; ++j) own += rows.bin_sums[highest - j];
    u64 above = block_prefix_sum(own, 0, total);
    int first_kept = N_WEIGHT_BINS;
    for (int j = 0; j < PER_THREAD && (rows.rate() >= 1 || (f64)above < rows.rate() * (f64)total); ++j)
        kept = above += rows.bin_sums[highest - j], first_kept = highest - j;
    kept = block_reduce(kept, Greatest()), first_kept = block_reduce(first_kept, Least());
    const f64 to_fixed = FIXED_ONE / *rows.largest, to_units = to_fixed * (UNITS / (f64)(kept + rows.n_rows));
    for (i64 row = global_thread(); row < rows.n_rows; row += grid_threads()) {
        const f64 weight = rows.weights[row];
        const bool is_kept = weight_bin(weight * to_fixed) >= first_kept && weight > 0;
        rows.units[row] = is_kept ? max((u32)(weight * to_units), 1u) : 0;
    }
}

// A split as it acts on codes. Only the rows in `unsure_bin`, where the threshold lies, need their values.
struct Step {
    i32 feature, unsure_bin;
    u32 sides[SUBSET_WORDS];
};

// A thread for a node.
KERNEL __launch_bounds__(THREADS, 2)
describe_heap(const Problem problem, const Nodes nodes, const i64* entries, const Tree tree, i32* steps) {
    const i64 node = global_thread();
    if (node >= tree.n_nodes) return;
    const bool is_split = nodes.left_child[node];
    i64 lead = 0;
    for (int entry = 0; !IS_REGRESSION && entry < nodes.n_entries[node]; ++entry)
        lead += (i64)weight_of(entries[2 * node + entry]) * (entries[2 * node + entry] & 1 ? 1 : -1);
    tree.own_weights[node] = is_split ? 0 : nodes.weight[node];
    tree.own_means[node] = IS_REGRESSION ? nodes.mean[node] : (f64)lead / max(nodes.weight[node], 1u);

    Step& step = ((Step*)steps)[node];
    const int feature = step.feature = is_split ? nodes.feature[node] : LEAF;
    if (!is_split) return;
    const i64 *edges = problem.edges + (i64)feature * N_BINS, threshold = nodes.threshold[node];
    int bin = 0;
    for (int stride = N_BINS / 2; stride > 0; stride /= 2)
        if (edges[bin + stride - 1] < threshold && edges[bin + stride] != LARGEST_RANK) bin += stride;
    const bool is_subset = nodes.flags[node] & IS_SUBSET;
    const bool missing_left = problem.traits[feature] & HAS_MISSING && nodes.flags[node] & MISSING_LEFT;
    step.unsure_bin = !is_subset && problem.mixed[(i64)feature * N_BINS + bin] ? bin : NO_BIN;
    for (int word = 0; word < SUBSET_WORDS; ++word)
        step.sides[word] = is_subset ? nodes.subsets[node * SUBSET_WORDS + word]
                                     : ordered_sides(word, bin - (edges[bin] > threshold), missing_left);
}

KERNEL __launch_bounds__(THREADS, 2) walk_heap(const Problem problem, const i64* thresholds, const i32* steps, i32* leaves) {
    for (i64 row = global_thread(); row < problem.n_rows; row += grid_threads()) {
        int at = 0;
        for (const Step* step; (step = (const Step*)steps + at)->feature != LEAF;) {
            const int code = problem.by_column[(i64)step->feature * problem.n_rows + row];
            const bool is_left = code == step->unsure_bin ? problem.rank_at(row, step->feature) <= thresholds[at]
                                                          : goes_left(step->sides, code);
            at = 2 * at + 2 - is_left;
        }
        leaves[row] = at;
    }
}

DEVICE i64 edge_of(int variant, f64 share, f64 mean) {
    return share * (variant == DISCRETE ? fabs(mean) : mean * mean) * GAIN_UNIT;
}

DEVICE f64 log_odds(f64 mean_sign) {
    const f64 probability = within((1 + mean_sign) / 2, MIN_PROBABILITY, 1 - MIN_PROBABILITY);
    return portable_log(probability / (1 - probability));
}

// One block, which also clears the sums for the next attempt.
KERNEL __launch_bounds__(THREADS, 2) score_leaves(const Rows rows, const Tree tree) {
    const int variant = rows.variant;
    const auto mean_in = [&](i64 node) {
        return RESPONSE_RANGE * ((f64)(i64)tree.sums[2 * node + 1] / max((i64)tree.sums[2 * node], 1ll));
    };
    const f64 rate = rows.rate(), divisor = IS_REGRESSION ? 1 : *rows.largest;
    i64 total = 0, own_total = 0, edges = 0, own_edges = 0;
    for (i64 node = threadIdx.x; node < tree.n_nodes; node += THREADS)
        total += tree.sums[2 * node], own_total += tree.own_weights[node];
    total = block_reduce(total, Sum()), own_total = block_reduce(own_total, Sum());
    for (i64 node = threadIdx.x; node < tree.n_nodes; node += THREADS) {
        edges += edge_of(variant, (f64)(i64)tree.sums[2 * node] / total, mean_in(node));
        own_edges += edge_of(variant, (f64)tree.own_weights[node] / own_total, tree.own_means[node]);
    }
    const f64 edge = block_reduce(edges, Sum()) / GAIN_UNIT, own_edge = block_reduce(own_edges, Sum()) / GAIN_UNIT;
    const bool counts = rate == 1 || (variant == DISCRETE ? edge * edge >= MIN_GAIN_RATIO * (own_edge * own_edge)
                                                          : edge >= MIN_GAIN_RATIO * own_edge);
    for (i64 node = threadIdx.x; node < tree.n_nodes; node += THREADS) {
        f64 score = mean_in(node);
        if (variant == DISCRETE || variant == REAL) {
            const f64 odds = log_odds(variant == DISCRETE ? edge : score);
            score = variant == REAL ? odds / 2 : score > 0 ? odds : -odds;
        }
        score = tree.own_weights[node] ? rows.learning_rate * score : 0;
        const f64 step = within(score, -MAX_STEP, MAX_STEP) * (variant == DISCRETE ? 0.5 : 1);
        tree.factors[2 * node] = portable_exp(step) / divisor, tree.factors[2 * node + 1] = portable_exp(-step) / divisor;
        tree.scores[node] = counts ? score : __longlong_as_double(LARGEST_RANK);
        tree.sums[2 * node] = tree.sums[2 * node + 1] = 0;
    }
    for (int bin = threadIdx.x; bin < N_WEIGHT_BINS; bin += THREADS) rows.bin_sums[bin] = 0;
    if (threadIdx.x) return;
    if (counts) --rows.pauses[0], *rows.largest = 0;
    else rows.pauses[0] = rows.pauses[1], rows.pauses[1] *= 2;
}

KERNEL __launch_bounds__(THREADS, 2) reweight(const Rows rows, const Tree tree, const i32* leaves) {
    if (isnan(tree.scores[0])) return;
    u64 largest = 0;
    for (i64 row = global_thread(); row < rows.n_rows; row += grid_threads()) {
        const f64 state = (IS_REGRESSION ? rows.odds : rows.weights)[row];
        const f64 product = state * tree.factors[2ll * leaves[row] + rows.labels[row]];
        largest = max(largest, rows.set_state(row, state > 0 ? within(product, SMALLEST, LARGEST) : 0));
    }
    rows.raise_largest(largest);
}
