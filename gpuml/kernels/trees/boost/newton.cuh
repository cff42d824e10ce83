// Twin of grow/cpu_newton.py. One warp searches one column of one node.
#include "state.cuh"

constexpr f64 MIN_CATEGORY_ROWS = 10;

// What turns a node's integer sums into scores.
struct Newton {
    const Growth& growth;
    Sums total;
    f64 lower, upper, gradient_unit, hessian_unit;

    DEVICE Newton(const Growth& growth, const Node& node, Sums total)
        : growth(growth), total(total), lower(node.lower), upper(node.upper),
          gradient_unit(growth.gradient_unit()), hessian_unit(growth.hessian_unit()) {}

    DEVICE f64 gradient(Sums sums) const { return sums.first * gradient_unit; }
    DEVICE f64 hessian(Sums sums) const { return (sums.second >> growth.count_bits) * hessian_unit; }
    DEVICE f64 value(Sums sums) const {
        return within(-gradient(sums) / (hessian(sums) + growth.limits.l2), lower, upper);
    }
    DEVICE f64 own_score() const {
        const f64 sum = gradient(total);
        return growth.is_bounded ? -(sum * value(total)) : sum * sum / (hessian(total) + growth.limits.l2);
    }
    DEVICE f64 score(Sums left, int direction) const {
        const NewtonLimits& limits = growth.limits;
        const Sums right = total - left;
        if (min(growth.rows_in(left), growth.rows_in(right)) < limits.min_samples_leaf) return NO_SCORE;
        f64 left_hessian = hessian(left), right_hessian = hessian(right);
        if (left_hessian < limits.min_hessian || right_hessian < limits.min_hessian) return NO_SCORE;
        const f64 left_sum = gradient(left), right_sum = gradient(right);
        if (growth.is_bounded) {
            const f64 left_value = value(left), right_value = value(right);
            return direction * (right_value - left_value) >= 0 ? -(left_sum * left_value + right_sum * right_value)
                                                               : NO_SCORE;
        }
        left_hessian += limits.l2, right_hessian += limits.l2;
        return (left_sum * left_sum * right_hessian + right_sum * right_sum * left_hessian) /
               (left_hessian * right_hessian);
    }
};

DEVICE Sums warp_total(Sums own) { return {warp_reduce(own.first, Sum()), warp_reduce(own.second, Sum())}; }

DEVICE Sums from_lane(Sums own, int lane) {
    return {__shfl_sync(ALL_LANES, own.first, lane), __shfl_sync(ALL_LANES, own.second, lane)};
}

DEVICE bool is_allowed(const Growth& growth, int node, int column) {
    u64 common = growth.n_group_words == 0;
#pragma unroll 1
    for (int word = 0; word < growth.n_group_words; ++word)
        common |= growth.groups_of(node)[word] & growth.groups[(i64)column * growth.n_group_words + word];
    return common;
}

DEVICE bool is_candidate(const Growth& growth, int node, int column) {
    if (!is_allowed(growth, node, column)) return false;
    if (growth.limits.max_features == 1) return true;
    const u64 key = growth.node(node).key, own = draw(key, FOR_CANDIDATE, column);
    int n_allowed = 0, n_before = 0;
    for (int other = lane_id(); other < growth.n_columns; other += WARP)
        if (is_allowed(growth, node, other)) ++n_allowed, n_before += draw(key, FOR_CANDIDATE, other) < own;
    n_allowed = warp_reduce(n_allowed, Sum());
    return warp_reduce(n_before, Sum()) < ceil(growth.limits.max_features * n_allowed);
}

// Lists the categories that have enough rows, in order, and returns their number.
DEVICE int order_categories(const Newton& node, const Sums* cells, u8* order) {
    const f64 rows_per_hessian = node.growth.rows_in(node.total) / node.hessian(node.total);
    int count = 0;
    for (int code = lane_id(); code < N_BINS; code += WARP) {
        const bool is_used = cells[code].second && node.hessian(cells[code]) * rows_per_hessian >= MIN_CATEGORY_ROWS;
        const u32 used = __ballot_sync(ALL_LANES, is_used);
        if (is_used) order[count + rank_among(used)] = code;
        count += __popc(used);
    }
    __syncwarp();
    sort_bins(order, count, [&](int position) {
        const Sums cell = cells[order[position]];
        return node.gradient(cell) / (node.hessian(cell) + node.growth.limits.category_smoothing);
    });
    return count;
}

// The second pass takes the missing rows first, or the categories from the other end.
DEVICE void search_column(const Newton& node, const Sums* cells, u8* order, int column, f64 penalty, Cut& cut) {
    const Growth& growth = node.growth;
    const bool is_subset = growth.is_categorical[column], has_missing = cells[MISSING_BIN].second;
    const int count = is_subset ? order_categories(node, cells, order) : growth.n_bins[column];
    const int n_passes = is_subset ? 2 * (count > 1) : 1 + has_missing;
    const int direction = is_subset ? 0 : growth.directions[column];
    f64 best = NO_SCORE;
    int best_turn = 0;
    Sums best_left = {};
    for (int pass = 0; pass < n_passes; ++pass) {
        const int n_cuts = is_subset ? (count + 1) / 2 - pass : count;
        Sums before = pass && !is_subset ? cells[MISSING_BIN] : Sums{};
        for (int position = lane_id(); position - lane_id() < n_cuts; position += WARP) {
            Sums cell = {};
            if (position < n_cuts) cell = cells[is_subset ? order[pass ? count - 1 - position : position] : position];
            const Sums left = before + Sums{warp_prefix_sum(cell.first), warp_prefix_sum(cell.second)};
            before = from_lane(left, WARP - 1);
            // An empty bin only repeats the cut before it.
            if (position >= n_cuts || (position && !cell.second)) continue;
            f64 score = node.score(left, direction);
            if (is_subset && penalty > 0) score = penalised(score, penalty, position, count);
            if (score > best) best = score, best_turn = pass * N_BINS + position, best_left = left;
        }
    }
    const int winner = best_lane(best, best_turn), turn = __shfl_sync(ALL_LANES, best_turn, winner);
    const int pass = turn / N_BINS, position = turn % N_BINS, word = lane_id();
    const Sums left = from_lane(best_left, winner);
    if (lane_id() == winner)
        cut.left = left, cut.score = best, cut.last_left_bin = is_subset ? 0 : position, cut.feature = column;
    if (word >= SUBSET_WORDS || !n_passes) return;
    const bool missing_left = has_missing ? pass && !is_subset : 2ll * growth.rows_in(left) > growth.rows_in(node.total);
    const int start = pass ? count - 1 - position : 0;
    cut.sides[word] = ordered_sides(word, is_subset ? NO_BIN : position, missing_left) |
                      (is_subset ? listed_sides(word, order, start, start + position + 1) : 0);
}
