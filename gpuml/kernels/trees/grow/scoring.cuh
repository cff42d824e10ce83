// The arithmetic of nodes and cuts, which blocks and the warps of subtrees.cu share.
#include "../hashing.cuh"
#include "../portable_math.cuh"
#include "state.cuh"

constexpr f64 MIN_RANGE = 1e-100, TERM_UNIT = 1 << 25, TWO_OVER_LN_2 = 2.8853900817779268;
constexpr f64 SUM_RANGE = 1ll << 61, NEARLY_ALL = 1 - 1.0 / (1 << 30);

DEVICE f64 scale_for(f64 largest_sum) {
    const i64 exponent = (__double_as_longlong(largest_sum) >> 52) - 1022;
    return __longlong_as_double((1023 + 61 - exponent) << 52);
}

// Sets the units of a node's responses. The scale is 0 if they are all alike.
DEVICE void choose_units(const Problem& problem, Node& node, f64 lowest, f64 highest, f64 tree_weight) {
    const f64 range = highest - lowest;
    node.lowest = lowest, node.scale = 0;
    if (!(range > MIN_RANGE)) return;
    if (problem.bound > 0) node.lowest = -problem.bound;
    node.scale = scale_for(problem.bound > 0 ? 2 * problem.bound * tree_weight : range * node.weight);
}

DEVICE i64 quantised(const Node& node, i64 sample, f64 value) {
    return (i64)((f64)weight_of(sample) * (value - node.lowest) * node.scale);
}

DEVICE f64 mean_of(const Node& node, u64 total) {
    return node.lowest + (node.scale != 0 ? (f64)total / node.weight / node.scale : 0.0);
}

// A row's part of the node's weighted variance times (weight * scale) ** 2, in units of SUM_RANGE.
DEVICE i64 squared_error(const Node& node, i64 sample, f64 value, f64 mean) {
    const f64 error = (value - mean) * node.scale;
    return (i64)((f64)weight_of(sample) * (node.weight / SUM_RANGE) * error * error);
}

DEVICE f64 variance_from(const Node& node, f64 squared_errors) {
    return squared_errors / node.weight / node.weight / node.scale / node.scale;
}

DEVICE bool is_close_enough(const Limits& limits, f64 variance) {
    return variance < limits.regression_accuracy * limits.regression_accuracy * NEARLY_ALL;
}

DEVICE u32 min_leaf_weight(const Limits& limits, f64 tree_weight) {
    return max((u32)ceil(limits.min_weight_fraction_leaf * tree_weight), 1u);
}

DEVICE bool may_split(const Limits& limits, const Node& node, int depth) {
    return depth < limits.max_depth && node.n_rows >= limits.min_samples_split &&
           node.n_rows / 2 >= limits.min_samples_leaf && node.weight / 2 >= node.min_weight;
}

// A step of the Fisher-Yates shuffle that draws a node's candidates.
DEVICE int swap_partner(const Problem& problem, u64 key, int index) {
    if (problem.limits.in_column_order) return index;
    return index + scale_down(draw(key, FOR_CANDIDATE, index), problem.n_columns - index);
}

// n log2(n) in fixed point.
DEVICE i64 entropy_term(u32 count) {
    if (count <= 1) return 0;
    const LogParts log(count);
    return (i64)(count * (log.exponent + TWO_OVER_LN_2 * log.ratio * log.series) * TERM_UNIT + 0.5);
}

DEVICE i64 term(const Problem& problem, u32 count) {
    if (CRITERION == GINI) return (u64)count * count;
    return count < problem.n_terms ? __ldg(problem.entropy_terms + count) : entropy_term(count);
}

// Each side's weight, and the sum of its classes' terms or of its responses.
struct CutSums {
    u32 left, right;
    i64 left_terms, right_terms;
    f64 squares;  // of the contrasts of several responses

    DEVICE void add_class(const Problem& problem, u32 part, u32 total) {
        left += part, right += total - part;
        left_terms += term(problem, part), right_terms += term(problem, total - part);
    }
    DEVICE void add_response(i64 part, i64 total) {
        const f64 contrast = (f64)part * right - (f64)(total - part) * left;
        squares += contrast * contrast;
    }
    // Each side's weights of two classes, in 16 bits each. The table of terms must reach that far.
    DEVICE void add_light_classes(const Problem& problem, u32 left_pair, u32 right_pair) {
        const auto terms_of = [&](u32 low, u32 high) -> i64 {
            if (CRITERION == GINI) return low * low + high * high;
            return __ldg(problem.entropy_terms + low) + __ldg(problem.entropy_terms + high);
        };
        left += left_pair % 65536 + left_pair / 65536, left_terms += terms_of(left_pair % 65536, left_pair / 65536);
        right += right_pair % 65536 + right_pair / 65536, right_terms += terms_of(right_pair % 65536, right_pair / 65536);
    }
    DEVICE bool is_allowed(const Problem& problem, const Node& node, i32 left_rows) const {
        const i32 fewest = problem.limits.min_samples_leaf;
        return min(left, right) >= node.min_weight &&
               (fewest == 1 || min(left_rows, node.n_rows - left_rows) >= fewest);
    }
    DEVICE f64 score(const Problem& problem) const {
        if (SEVERAL_RESPONSES) return squares / ((f64)left * right);
        if (CRITERION == ENTROPY)
            return (f64)(left_terms + right_terms - term(problem, left) - term(problem, right));
        const f64 left_part = (f64)left_terms * right, right_part = (f64)right_terms * left;
        const f64 contrast = left_part - right_part;
        return (IS_REGRESSION ? contrast * contrast : left_part + right_part) / ((f64)left * right);
    }
};

// The best score that a thread has met. Up to a node weight of 2**11, Gini scores are fractions of
// 32-bit integers, and unequal ones never round to the same float64. Cross-multiplying then gives the
// same order as dividing, without float64, which most cards run at 1/32 of the rate or less.
struct BestScore {
    u32 numerator = 0, denominator = 1;
    f64 real = NO_SCORE;

    // Says whether the cut is better, and if so takes its score.
    DEVICE bool offer(const Problem& problem, const CutSums& cut) {
        if (CRITERION != GINI || cut.left + cut.right > 1 << 11) return offer(cut.score(problem));
        const u32 above = (u32)cut.left_terms * cut.right + (u32)cut.right_terms * cut.left;
        const u32 below = cut.left * cut.right;
        if ((u64)above * denominator <= (u64)numerator * below) return false;
        numerator = above, denominator = below;
        return true;
    }
    DEVICE bool offer(f64 score) {
        if (!(score > real)) return false;
        real = score;
        return true;
    }
    DEVICE f64 value() const { return numerator ? (f64)numerator / denominator : real; }
};

// `terms` is the sum of the terms of the node's own classes.
DEVICE f64 gain_of(const Problem& problem, const Node& node, f64 score, i64 terms) {
    if (IS_REGRESSION) return fmax(score / node.weight / node.scale / node.scale / problem.response_count(), 0.0);
    if (CRITERION == GINI) return fmax(score - (f64)terms / node.weight, 0.0);
    return fmax((score - (f64)(terms - term(problem, node.weight))) / TERM_UNIT, 0.0);
}

DEVICE bool missing_goes_left(int missing_side, u32 left_weight, u32 weight) {
    return missing_side == MISSING_UNSEEN ? 2 * left_weight > weight : missing_side == MISSING_GOES_LEFT;
}

constexpr int REBIN_BITS = 7;

// The ranks of the values in the two bins beside a cut, which refinement bins anew.
struct Ranges {
    i64 low_from = LARGEST_RANK, low_to = -LARGEST_RANK, high_from = LARGEST_RANK, high_to = -LARGEST_RANK;

    DEVICE bool has_missing(const Problem& problem) const {
        return max(low_to, -low_from) > infinite_rank(problem.is_double);
    }
    DEVICE bool is_settled() const { return low_from == low_to && high_from >= high_to; }
    DEVICE int code_of(i64 rank) const {
        const bool is_high = rank > low_to;
        const u64 from = is_high ? high_from : low_from, to = is_high ? high_to : low_to;
        return ((rank - from) >> max(64 - __clzll(to - from) - REBIN_BITS, 0)) + (is_high << REBIN_BITS);
    }
};
