// What the GPU grower's steps pass to one another. One block works on one node at a time.
// cuda.py defines CRITERION, CELL, TARGET, MAX_THREADS, HAS_CATEGORIES, HAS_SURROGATES,
// HAS_PROBES, SEVERAL_RESPONSES and CELLS_IN_SHARED.
#include "../float_keys.cuh"
#include "../depth_features.cuh"
#include "tiles.cuh"
#include "warp_search.cuh"

enum Criterion { GINI, ENTROPY, SQUARED_ERROR };
enum Trait { CATEGORICAL = 1, HAS_MISSING = 2, HAS_MIXED = 4 };
enum MissingSide { MISSING_UNSEEN, MISSING_GOES_LEFT, MISSING_GOES_RIGHT };

constexpr bool IS_REGRESSION = CRITERION == SQUARED_ERROR;
constexpr int MAX_SLOTS = 8, MAX_GROUPS = 16, DENSE_SHARE = 16;

typedef CELL Cell;
typedef TARGET Target;

// A sample is a row under its weight. Where there is room, its class lies between the two.
DEVICE u32 weight_of(i64 sample) { return sample >> 32; }

struct Probes {
    const u16* images;
    const i32* pixels;
    const f32* offsets;
    const u8* response_bins;
    i32 height, width;

    DEVICE Pixel pixel_at(u32 row) const {
        const int2 place = ((const int2*)pixels)[row];
        return {images + (i64)place.x * height * width, width, height, place.y & 0xFFFF, place.y >> 16};
    }
    DEVICE u32 bin_of(int response) const { return __ldg(response_bins + (u32)(FAR + response)); }
    DEVICE u8 code(const Pixel& pixel, int feature) const {
        return bin_of(pixel.response(((const float4*)offsets)[feature]));
    }
};

// As in __init__.py.
struct Limits {
    i32 n_candidates, max_depth, min_samples_split, min_samples_leaf;
    f64 min_weight_fraction_leaf, min_impurity_decrease, regression_accuracy;
    i32 max_categories, n_surrogates;
    bool in_column_order;
    f64 category_penalty;
};

// What all nodes of a batch of trees read.
struct Problem {
    const u8 *by_row, *by_column, *mixed, *traits, *values;
    const i64 *edges, *entropy_terms;
    const Target* targets;
    const u32* tree_weights;
    i32 n_rows, n_columns, n_bins, n_classes, n_responses, surrogate_words;
    i32 n_cells, plane, row_bits;
    u32 row_mask, n_terms;
    i64 max_levels;
    f64 bound;
    bool is_double;
    Limits limits;
    Probes probes;

    DEVICE u32 row_of(i64 sample) const { return sample & row_mask; }
    DEVICE bool carries_class() const { return !IS_REGRESSION && row_bits < 32; }
    DEVICE Target target_of(i64 sample) const {
        return carries_class() ? (u32)sample >> row_bits : targets[row_of(sample)];
    }
    DEVICE int response_count() const { return SEVERAL_RESPONSES ? n_responses : 1; }
    DEVICE f64 response_of(i64 sample, int response) const {
        return targets[(i64)row_of(sample) * response_count() + response];
    }
    DEVICE i64 rank_at(i64 sample, int feature) const {
        const i64 cell = (i64)row_of(sample) * n_columns + feature;
        return is_double ? rank_of(((const f64*)values)[cell]) : rank_of(((const f32*)values)[cell]);
    }
    // Orders nodes by tree and then breadth first, since a left child's samples come before the right's.
    DEVICE i64 sort_key(i64 tree, int depth, i64 start) const {
        return (tree * max_levels + depth - tree) * n_rows + start;
    }
};

struct Node {
    i64* samples;
    i32 n_rows;
    u32 weight, min_weight;
    i32 n_sums, n_channels;
    f64 lowest, scale;
    const Cell* skipped;  // the sums of rows that do not count, `skipped_step` apart, or null
    i32 skipped_step;
};

// All zero for a leaf.
struct Outcome {
    i64 threshold;
    i32 n_left, flags;
};

struct SubtreeRoot {
    i64 start;
    u64 key;
    i32 n_rows, depth;
};

// As in nodes.py, with the keys that put them in order.
struct Nodes {
    i64* start;
    i32 *n_rows, *left_child;
    u32* weight;
    i32* feature;
    i64* threshold;
    u8* flags;
    f64 *gain, *mean;
    u16* n_entries;
    u32* subsets;
    u8* n_surrogates;
    i64 *surrogates, *sort_key;

    // All but the means. A regression leaf's `node_gain` is its variance.
    DEVICE void write(i64 index, const Node& node, const Outcome& outcome, int split_feature, f64 node_gain,
                      i64 key) const {
        left_child[index] = outcome.n_left;
        weight[index] = node.weight;
        feature[index] = outcome.n_left ? split_feature : LEAF;
        threshold[index] = outcome.threshold;
        flags[index] = outcome.flags;
        gain[index] = node_gain;
        sort_key[index] = key;
        if (!IS_REGRESSION) n_entries[index] = outcome.n_left ? 0 : node.n_sums;
    }
};

// The nodes of a level that one launch takes. A node's samples lie in `own_samples`, and its children's
// go to the same places in `other_samples`.
struct Frontier {
    const i32* listed;
    i32 n_listed, depth;
    const u64* keys;
    i64 *own_samples, *other_samples, *entries;
    u8* local_codes;
    bool is_heap;  // `entries` then has two places for each node
};

// A block's scratch space. A histogram has a plane for each channel; a plane has a cell for each
// bin, then one for the scan's carry, then one for each group of categories. The cells of bins
// are zero between uses.
struct Work {
    Cell *cells, *totals, *base, *skipped;
    u32 *channel_of_class, *features;
    u32* sides;  // a bit for each bin that goes left

    // The origin of each of several responses. They need no classes.
    DEVICE f64* lowests() const { return (f64*)channel_of_class; }
};

DEVICE Cell total_of(const Work& work, const Node& node, int channel) {
    const bool skips = HAS_SURROGATES && node.skipped;
    return work.totals[channel] - (skips ? node.skipped[channel * node.skipped_step] : 0);
}

struct Column {
    const u8* codes;
    i32 row_stride;
    DEVICE const u8* at(const Problem& problem, i64 sample) const {
        return codes + (u64)problem.row_of(sample) * (u32)row_stride;
    }
};

struct Cut {
    f64 score;
    i32 position;
    u32 left_weight;
};

struct Split {
    f64 score;
    i32 feature, low_bin, high_bin;
    u32 left_weight;
    i32 missing_side;
};

// A few large nodes cannot fill a card, so a first launch gives each a row of blocks. They SEARCH a
// share of the columns each, and a second launch splits by the best.
enum Action { SPLIT, SEARCH, SPLIT_BY_BEST };

// The best split in a share of the columns. The rows in its two bins, if it names any, await refinement.
struct Choice {
    f64 merit;
    i32 feature, low_bin, high_bin;
    u32 sides[SUBSET_WORDS];
};

struct Shares {
    i64* choices;
    i32 count;

    DEVICE Choice* of(i64 turn) const { return (Choice*)choices + turn * count; }
    // Every lane of a warp calls this.
    DEVICE const Choice& best_of(i64 turn) const {
        f64 merit = NO_SCORE;
        int own = 0;
        for (int share = lane_id(); share < count; share += WARP)
            if (of(turn)[share].merit > merit) merit = of(turn)[share].merit, own = share;
        return of(turn)[__shfl_sync(ALL_LANES, own, best_lane(merit, own))];
    }
};

// The sums that a node's noise is estimated from.
struct SquareSums {
    u64 weights, responses;
};

struct NodeTotals {
    u64 sums[2];
    u64 extremes[2];  // LARGEST_RANK less the lowest response's rank, and plus the highest's
    SquareSums squares;
    i32 routed[3];  // as in Progress
};

static_assert(sizeof(SubtreeRoot) == 24 && sizeof(Choice) == 56 && sizeof(NodeTotals) == 64);

// What large_nodes.cu found, which spares a node its passes over the rows. In a launch's argument the
// arrays are by listed node.
struct NodeStats {
    Cell* histograms;  // by column, by channel and by bin; or null
    u64* words;
    i64* pending;
    i32 n_columns;
    bool is_summed;

    DEVICE NodeTotals& totals() const { return *(NodeTotals*)words; }
    DEVICE NodeStats of(i64 turn) const {
        return {n_columns ? histograms + turn * n_columns * COLUMN_CELLS : nullptr,
                words + turn * sizeof(NodeTotals) / 8, pending, n_columns, is_summed};
    }
};
