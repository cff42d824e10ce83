// Twin of cpu_search.py. The block fills several histograms at once. A warp scans each, and scores
// 32 cuts at a time.
#include "histogram.cuh"

// Each lane sums its own cut, and learns whether it is allowed. All lanes call `left_sum(channel)`
// together, once per channel.
template <typename LeftSum>
DEVICE bool sum_cut(const Problem& problem, const Work& work, const Node& node, CutSums& cut,
                    LeftSum left_sum) {
    cut = {};
    if (IS_REGRESSION) {
        cut.left = left_sum(0), cut.right = node.weight - cut.left;
        if (!SEVERAL_RESPONSES)
            cut.left_terms = left_sum(1), cut.right_terms = total_of(work, node, 1) - cut.left_terms;
#pragma unroll 1
        for (int channel = 1; SEVERAL_RESPONSES && channel < node.n_sums; ++channel)
            cut.add_response(left_sum(channel), total_of(work, node, channel));
    } else {
#pragma unroll 1
        for (int channel = 0; channel < node.n_sums; ++channel)
            cut.add_class(problem, left_sum(channel), total_of(work, node, channel));
    }
    return cut.is_allowed(problem, node, node.n_channels > node.n_sums ? left_sum(node.n_sums) : 0);
}

// The lanes' best cut: the highest score, and then the lowest position.
DEVICE Cut warp_best(Cut own) {
    const int lane = best_lane(own.score, own.position);
    return {__shfl_sync(ALL_LANES, own.score, lane), __shfl_sync(ALL_LANES, own.position, lane),
            __shfl_sync(ALL_LANES, own.left_weight, lane)};
}

// Most nodes weigh less than 2**16, so one prefix sum serves two classes. Lane p keeps the totals and
// the carries of pair p.
DEVICE Cut scan_light_cuts(const Problem& problem, const Work& work, const Node& node, const Cell* cells,
                           const u8* order, int count, bool from_base) {
    const auto pair_in = [&](const Cell* sums) -> u32 {
        const int channel = 2 * lane_id();
        return channel >= node.n_sums ? 0 : sums[channel] | (channel + 1 < node.n_sums ? sums[channel + 1] << 16 : 0);
    };
    const u32 totals = pair_in(work.totals);
    u32 carries = from_base ? pair_in(work.base) : 0;
    BestScore best;
    Cut own = {NO_SCORE, -1, 0};
    for (int position = lane_id(); position - lane_id() < count - 1; position += WARP) {
        const Cell* cell = cells + order[min(position, count - 1)];
        CutSums cut = {};
#pragma unroll 1
        for (int pair = 0; 2 * pair < node.n_sums; ++pair, cell += 2 * problem.plane) {
            const u32 both = cell[0] | (2 * pair + 1 < node.n_sums ? cell[problem.plane] << 16 : 0);
            const u32 all = __shfl_sync(ALL_LANES, totals, pair);
            const u32 sums = warp_prefix_sum(both) + __shfl_sync(ALL_LANES, carries, pair);
            const u32 last = __shfl_sync(ALL_LANES, sums, WARP - 1), left = position < count ? sums : 0;
            if (lane_id() == pair) carries = last;
            cut.add_light_classes(problem, left, all - left);
        }
        if (position < count - 1 && min(cut.left, cut.right) >= node.min_weight && best.offer(problem, cut))
            own.position = position, own.left_weight = cut.left;
    }
    own.score = best.value();
    return warp_best(own);
}

DEVICE Cut scan_cuts(const Problem& problem, const Work& work, const Node& node, Cell* cells,
                     const u8* order, int count, bool from_base, f64 penalty = 0) {
    const bool is_light = node.weight < (CRITERION == GINI ? 1 << 16 : min(problem.n_terms, 1u << 16));
    // With categories the kernel has no registers to spare for it.
    if (!IS_REGRESSION && !HAS_CATEGORIES && is_light && node.n_channels == node.n_sums && node.n_sums <= 2 * WARP)
        return scan_light_cuts(problem, work, node, cells, order, count, from_base);
    BestScore best;
    Cut own = {NO_SCORE, -1, 0};
    for (int first = 0; first < count - 1; first += WARP) {
        const int position = first + lane_id(), bin = position < count - 1 ? order[position] : -1;
        CutSums cut;
        const bool is_allowed = sum_cut(problem, work, node, cut, [&](int channel) {
            Cell* plane = cells + channel * problem.plane;
            Cell sum = bin < 0 ? 0 : plane[bin];
            if (lane_id() == 0)
                sum += first ? plane[problem.n_bins] : from_base ? work.base[channel] : 0;
            sum = warp_prefix_sum(sum);
            if (first + WARP < count - 1) {
                const Cell carry = __shfl_sync(ALL_LANES, sum, WARP - 1);
                if (lane_id() == 0) plane[problem.n_bins] = carry;
            }
            return sum;
        });
        if (bin < 0 || !is_allowed) continue;
        const bool is_better = penalty > 0 ? best.offer(penalised(cut.score(problem), penalty, position, count))
                                           : best.offer(problem, cut);
        if (is_better) own.position = position, own.left_weight = cut.left;
    }
    own.score = best.value();
    return warp_best(own);
}

// Every lane of a warp calls this.
DEVICE f64 gain_of(const Problem& problem, const Work& work, const Node& node, f64 score) {
    i64 terms = 0;
    for (int channel = lane_id(); !IS_REGRESSION && channel < node.n_sums; channel += WARP)
        terms += term(problem, total_of(work, node, channel));
    return gain_of(problem, node, score, IS_REGRESSION ? 0 : warp_reduce(terms, Sum()));
}

// Every thread of the block calls this.
DEVICE f64 category_penalty(const Problem& problem, const Work& work, const Node& node,
                            f64 tree_weight, const NodeStats& stats) {
    if (!HAS_CATEGORIES || problem.limits.category_penalty == 0) return 0;
    const f64 weight = node.weight, scaled_weight = problem.bound > 0 ? tree_weight : weight;
    const SquareSums squares =
        stats.is_summed ? stats.totals().squares : square_sums(problem, node, node.n_rows, scaled_weight);
    f64 impurity = 0;
    if (SEVERAL_RESPONSES) {
        for (int response = 0; response < problem.n_responses; ++response)
            impurity = fmax(impurity, squared_errors(problem, work, node, response));
    } else if (IS_REGRESSION) {
        const f64 unit = SUM_RANGE / scaled_weight, total = work.totals[1];
        impurity = fmax(weight * (squares.responses / SQUARE_UNIT) * unit * unit - total * total, 0.0);
    } else {
        i64 largest = 0, all = 0;
        for (int channel = lane_id(); channel < node.n_sums; channel += WARP) {
            const i64 total = work.totals[channel], pairs = total * (node.weight - total);
            largest = max(largest, pairs), all += pairs;
        }
        impurity = CRITERION == GINI ? 2 * (f64)warp_reduce(largest, Greatest()) / weight
                                     : sqrt(2 * (f64)warp_reduce(all, Sum())) * TERM_UNIT;
    }
    const f64 per_degree = impurity * (squares.weights / weight / weight);
    return FOUR_OVER_PI * problem.limits.category_penalty * per_degree;
}

constexpr int CLUSTER_ROUNDS = 8;

// One slot's categories, with the positions dealt to a warp's lanes. Loops stay rolled, or the
// kernel runs out of registers.
struct Categories {
    Cell* cells;
    u8 *order, *group_of;
    i32 count, plane, first_group, n_sums, n_channels;

    DEVICE Cell& cell(int channel, int bin) const { return cells[channel * plane + bin]; }

    DEVICE i64 weight_in(int bin) const {
        i64 weight = 0;
#pragma unroll 1
        for (int channel = 0; channel < n_sums; ++channel) weight += cell(channel, bin);
        return weight;
    }

    DEVICE f64 distance(int position, int group) const {
        const int bin = order[position], centre = first_group + group;
        const i64 weight = weight_in(bin), centre_weight = weight_in(centre);
        f64 squares = 0;
#pragma unroll 1
        for (int channel = 0; channel < n_sums; ++channel) {
            const f64 difference =
                (i64)cell(channel, bin) * centre_weight - (i64)cell(channel, centre) * weight;
            squares += difference * difference;
        }
        const f64 common = weight * centre_weight;
        return squares / (common * common);
    }
};

DEVICE int seed_groups(const Categories& all, int max_groups) {
    for (int n_groups = 0; n_groups < max_groups; ++n_groups) {
        Cut seed = {0, -1, 0};
        for (int position = lane_id(); position < all.count; position += WARP) {
            const f64 distance = n_groups ? all.distance(position, all.group_of[position]) : 1.0;
            const f64 priority = all.weight_in(all.order[position]) * distance;
            if (priority > seed.score) seed = {priority, position, 0};
        }
        seed = warp_best(seed);
        if (seed.score == 0) return n_groups;
        for (int channel = lane_id(); channel < all.n_sums; channel += WARP)
            all.cell(channel, all.first_group + n_groups) =
                all.cell(channel, all.order[seed.position]);
        __syncwarp();
        for (int position = lane_id(); position < all.count; position += WARP) {
            u8& group = all.group_of[position];
            if (!n_groups || all.distance(position, n_groups) < all.distance(position, group))
                group = n_groups;
        }
    }
    return max_groups;
}

DEVICE bool reassign(const Categories& all, int n_groups) {
    bool changed = false;
    for (int position = lane_id(); position < all.count; position += WARP) {
        int nearest = 0;
        f64 least = 1e308;
        for (int group = 0; group < n_groups; ++group) {
            const f64 distance = all.distance(position, group);
            if (distance < least) nearest = group, least = distance;
        }
        changed |= nearest != all.group_of[position];
        all.group_of[position] = nearest;
    }
    return __any_sync(ALL_LANES, changed);
}

DEVICE int group_categories(const Categories& all, int max_groups) {
    int n_groups = all.count, rounds_left = 0;
    if (all.count <= max_groups) {
        if (lane_id() < all.count) all.group_of[lane_id()] = lane_id();
    } else {
        n_groups = seed_groups(all, max_groups);
        rounds_left = CLUSTER_ROUNDS;
    }
    for (;; --rounds_left) {
        __syncwarp();
        for (int index = lane_id(); index < n_groups * all.n_channels; index += WARP) {
            const int group = index % n_groups, channel = index / n_groups;
            Cell sum = 0;
#pragma unroll 1
            for (int position = 0; position < all.count; ++position)
                if (all.group_of[position] == group) sum += all.cell(channel, all.order[position]);
            all.cell(channel, all.first_group + group) = sum;
        }
        __syncwarp();
        if (rounds_left == 0 || !reassign(all, n_groups)) return n_groups;
    }
}

DEVICE u32 best_subset(const Problem& problem, const Work& work, const Node& node,
                       const Categories& all, int n_groups) {
    BestScore best;
    int own_index = 0;
    for (int index = 1 + lane_id(); index < 1 << (n_groups - 1); index += WARP) {
        CutSums cut;
        const bool is_allowed = sum_cut(problem, work, node, cut, [&](int channel) {
            Cell sum = 0;
            for (u32 subset = index ^ index >> 1; subset; subset &= subset - 1)
                sum += all.cell(channel, all.first_group + __ffs(subset) - 1);
            return sum;
        });
        if (is_allowed && best.offer(problem, cut)) own_index = index;
    }
    const int index = warp_best({best.value(), own_index, 0}).position;
    return index ^ index >> 1;
}

DEVICE int most_telling_channel(const Work& work, const Node& node, const Categories& all) {
    Cut best = {0, 1, 0};
    for (int channel = 1 + lane_id(); channel < node.n_sums; channel += WARP) {
        const f64 mean = (f64)total_of(work, node, channel) / node.weight;
        f64 squares = 0;
#pragma unroll 1
        for (int position = 0; position < all.count; ++position) {
            const f64 weight = all.cell(0, all.order[position]);
            const f64 excess = (f64)all.cell(channel, all.order[position]) - mean * weight;
            squares += excess * excess / weight;
        }
        if (squares > best.score) best = {squares, channel, 0};
    }
    return warp_best(best).position;
}

DEVICE void order_categories(const Problem& problem, const Work& work, const Node& node, int slot,
                             Cell* cells, u8* order, int count) {
    __shared__ u8 groups[MAX_SLOTS][N_BINS];
    const Categories all = {cells,         order,              groups[slot], count,
                            problem.plane, problem.n_bins + 1, node.n_sums,  node.n_channels};
    const bool has_two_sums = IS_REGRESSION || node.n_sums == 2;
    const u32 subset =
        has_two_sums ? 0
                     : best_subset(problem, work, node, all,
                                   group_categories(all, problem.limits.max_categories));
    const int channel = SEVERAL_RESPONSES ? most_telling_channel(work, node, all) : 1;
    sort_bins(order, count, [&](int position) -> f64 {
        if (!has_two_sums) return 1 - (subset >> all.group_of[position] & 1);
        const Cell first = all.cell(0, order[position]), second = all.cell(channel, order[position]);
        return (f64)second / (f64)(IS_REGRESSION ? first : first + second);
    });
}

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

DEVICE void restore_features(const Problem& problem, const Work& work, u64 key, int n_drawn) {
    __syncthreads();
    for (int index = threadIdx.x; index < n_drawn && !problem.limits.in_column_order; index += blockDim.x) {
        const u32 partner = swap_partner(problem, key, index);
        atomicExch(work.features + index, (u32)index);
        atomicExch(work.features + partner, partner);
    }
}

DEVICE SlotResult search_slot(const Problem& problem, const Work& work, Node node, int slot,
                              int feature, f64 penalty) {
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
        const Cut cut = scan_cuts(problem, work, node, cells, order - shift, best.count, false,
                                  HAS_CATEGORIES && traits & CATEGORICAL ? penalty : 0);
        if (cut.score <= best.cut.score) continue;
        best.cut = cut;
        if (shift) best.missing_side = MISSING_GOES_LEFT;
    }
    best.merit = best.cut.score;
    if (HAS_SURROGATES && best.cut.position >= 0) best.merit = gain_of(problem, work, node, best.cut.score);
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
        if (threadIdx.x < SUBSET_WORDS) work.sides[threadIdx.x] = listed_sides(threadIdx.x, order, start, stop);
    } else if (problem.traits[feature] & HAS_MIXED) {
        const Cell* cells = slot_cells(problem, work, node, slot);
        add_to_base(problem, work, node, cells, order, position, false);
    }
    return {found.cut.score,     feature,     order[position],
            order[position + 1], left_weight, found.missing_side};
}

DEVICE Split search_candidates(const Problem& problem, const Work& work, const Node& node, u64 key,
                               const Cell* histograms, int2 share, f64 penalty, int& n_drawn, f64& best_merit) {
    __shared__ SlotResult results[MAX_SLOTS];
    __shared__ u32 candidates[MAX_SLOTS];
    const int room = slots_that_fit(problem, node), wanted = share.y ? share.y : problem.limits.n_candidates;
    Split best = {NO_SCORE, -1, 0, 0, 0, MISSING_UNSEEN};
    for (n_drawn = share.x;
         n_drawn < wanted || (best.feature < 0 && !share.y && n_drawn < problem.n_columns);) {
        const bool is_extra = n_drawn >= wanted;
        const int n_slots = min(room, (is_extra ? problem.n_columns : wanted) - n_drawn);
        if (threadIdx.x < n_slots) candidates[threadIdx.x] = swap_partner(problem, key, n_drawn + threadIdx.x);
        if (warp_id() == 0) __syncwarp();
#pragma unroll 1
        for (int slot = 0; slot < n_slots && threadIdx.x == 0 && !problem.limits.in_column_order; ++slot) {
            const int index = n_drawn + slot, partner = candidates[slot];
            candidates[slot] = work.features[partner];
            work.features[partner] = work.features[index];
            work.features[index] = candidates[slot];
        }
        __syncthreads();
        if (histograms)
            copy_histograms(problem, work, histograms + 2 * n_drawn * N_BINS, n_slots);
        else
            fill_histograms(problem, work, node, node.n_rows, column_of(problem, node, 0),
                            candidates, column_step(problem, node), n_slots);
        for (int slot = warp_id(); slot < n_slots; slot += warp_count()) {
            const SlotResult result =
                search_slot(problem, work, node, slot, candidates[slot], penalty);
            if (lane_id() == 0) results[slot] = result;
        }
        __syncthreads();
        int winner = -1;
#pragma unroll 1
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
