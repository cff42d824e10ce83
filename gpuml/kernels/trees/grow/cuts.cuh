// Twin of cpu_cuts.py. A warp scores 32 cuts at a time.
#include "state.cuh"

constexpr f64 TERM_UNIT = 1 << 25, TWO_OVER_LN_2 = 2.8853900817779268;
constexpr i64 SQRT_HALF_BITS = 0x3FE6A09E667F3BCDll;

DEVICE i64 entropy_term(u32 count) {
    if (count <= 1) return 0;
    const i64 bits = __double_as_longlong((f64)count), exponent = (bits - SQRT_HALF_BITS) >> 52;
    const f64 mantissa = __longlong_as_double(bits - (exponent << 52));
    const f64 ratio = (mantissa - 1) / (mantissa + 1);
    f64 series = 0;
#pragma unroll
    for (int odd = 19; odd > 0; odd -= 2) series = series * (ratio * ratio) + 1.0 / odd;
    return (i64)(count * (exponent + TWO_OVER_LN_2 * ratio * series) * TERM_UNIT + 0.5);
}

DEVICE i64 term(u32 count) { return CRITERION == GINI ? (i64)count * count : entropy_term(count); }

// Each lane scores its own cut. All lanes call `left_sum(channel)` together, once per channel.
template <typename LeftSum>
DEVICE Cut score_cut(const Problem& problem, const Work& work, const Node& node, i32 position,
                     LeftSum left_sum) {
    u32 left = 0;
    i64 left_terms = 0, right_terms = 0;
    if (IS_REGRESSION) {
        left = left_sum(0);
        left_terms = left_sum(1);
        right_terms = total_of(work, node, 1) - left_terms;
    } else {
#pragma unroll 1
        for (int channel = 0; channel < node.n_sums; ++channel) {
            const u32 part = left_sum(channel);
            left += part;
            left_terms += term(part);
            right_terms += term(total_of(work, node, channel) - part);
        }
    }
    const u32 right = node.weight - left;
    bool is_allowed = min(left, right) >= node.min_weight;
    if (node.n_channels > node.n_sums) {
        const i32 left_rows = left_sum(node.n_sums);
        is_allowed &= min(left_rows, node.n_rows - left_rows) >= problem.min_rows_leaf;
    }
    if (!is_allowed) return {NO_SCORE, -1, 0};
    if (CRITERION == ENTROPY)
        return {(f64)(left_terms + right_terms - term(left) - term(right)), position, left};
    const f64 left_part = (f64)left_terms * right, right_part = (f64)right_terms * left;
    const f64 contrast = left_part - right_part;
    const f64 numerator = IS_REGRESSION ? contrast * contrast : left_part + right_part;
    return {numerator / ((f64)left * right), position, left};
}

// The lanes' best cut: the highest score, and then the lowest position.
DEVICE Cut warp_best(Cut own) {
    const f64 score = warp_reduce(own.score, Greatest());
    const i32 position = warp_reduce(own.score == score ? own.position : 0x7fffffff, Least());
    const u32 owners = __ballot_sync(ALL_LANES, own.score == score && own.position == position);
    return {score, position, __shfl_sync(ALL_LANES, own.left_weight, __ffs(owners) - 1)};
}

DEVICE Cut scan_cuts(const Problem& problem, const Work& work, const Node& node, Cell* cells,
                     const u8* order, int count, bool from_base) {
    Cut best = {NO_SCORE, -1, 0};
    for (int first = 0; first < count - 1; first += WARP) {
        const int position = first + lane_id(), bin = position < count - 1 ? order[position] : -1;
        const Cut cut = score_cut(problem, work, node, position, [&](int channel) {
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
        if (bin >= 0 && cut.score > best.score) best = cut;
    }
    return warp_best(best);
}

// Every lane of a warp calls this.
DEVICE f64 gain_of(const Work& work, const Node& node, f64 score) {
    if (IS_REGRESSION) return score / node.weight / node.scale / node.scale;
    i64 terms = 0;
    for (int channel = lane_id(); channel < node.n_sums; channel += WARP)
        terms += term(total_of(work, node, channel));
    terms = warp_reduce(terms, Sum());
    if (CRITERION == GINI) return fmax(score - (f64)terms / node.weight, 0.0);
    return fmax((score - (f64)(terms - term(node.weight))) / TERM_UNIT, 0.0);
}
