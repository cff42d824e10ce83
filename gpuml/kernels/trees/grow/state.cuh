// What the GPU grower's steps pass to one another. One block works on one node at a time.
// cuda.py defines CRITERION, CELL, TARGET, MAX_THREADS, HAS_CATEGORIES, HAS_SURROGATES,
// HAS_PROBES and CELLS_IN_SHARED.
#include "../binning/bins.cuh"
#include "../../_cuda/common.cuh"
#include "../forest.cuh"
#include "../depth_features.cuh"

enum Criterion { GINI, ENTROPY, SQUARED_ERROR };
enum Trait { CATEGORICAL = 1, HAS_MISSING = 2, HAS_MIXED = 4 };
enum MissingSide { MISSING_UNSEEN, MISSING_GOES_LEFT, MISSING_GOES_RIGHT };

constexpr bool IS_REGRESSION = CRITERION == SQUARED_ERROR;
constexpr int MAX_SLOTS = 8, MAX_GROUPS = 16, DENSE_SHARE = 16, NO_BIN = -1;
constexpr f64 NO_SCORE = -1e308;

typedef CELL Cell;
typedef TARGET Target;

DEVICE u32 row_of(i64 item) { return (u32)item; }
DEVICE u32 weight_of(i64 item) { return item >> 32; }

struct Probes {
    const u16* images;
    const int2* pixels;
    const float4* offsets;
    const u8* response_bins;
    i32 height, width;

    DEVICE Pixel pixel_of(i64 item) const {
        const int2 place = pixels[row_of(item)];
        return {images + (i64)place.x * height * width, width, height, place.y & 0xFFFF, place.y >> 16};
    }
    DEVICE u8 code(const Pixel& pixel, int feature) const {
        return response_bins[FAR + pixel.response(offsets[feature])];
    }
};

struct Problem {
    const u8 *by_row, *by_column, *mixed, *traits, *values;
    const i64* edges;
    const Target* targets;
    i32 n_rows, n_columns, n_bins, n_classes;
    i32 n_cells, plane;
    i32 n_candidates, min_rows_leaf, max_categories, n_surrogates, surrogate_words;
    f64 bound;
    bool is_double, in_column_order;
    Probes probes;
};

// A block's scratch space. A histogram has a plane for each channel; a plane has a cell for each
// bin, then one for the scan's carry, then one for each group of categories. The cells of bins
// are zero between uses.
struct Work {
    Cell *cells, *totals, *base, *skipped;
    u32 *channel_of_class, *features;
    u32* sides;  // a bit for each bin that goes left
};

struct Node {
    i64* items;
    i32 n_rows;
    u32 weight, min_weight;
    i32 n_sums, n_channels;
    f64 lowest, scale;
    const Cell* skipped;  // the sums of rows that do not count, `skipped_step` apart, or null
    i32 skipped_step;
};

DEVICE Cell total_of(const Work& work, const Node& node, int channel) {
    const bool skips = HAS_SURROGATES && node.skipped;
    return work.totals[channel] - (skips ? node.skipped[channel * node.skipped_step] : 0);
}

struct Column {
    const u8* codes;
    i32 row_stride;
    DEVICE int code_of(i64 item) const { return codes[(i64)row_of(item) * row_stride]; }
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
// share of the columns each, and a second launch splits by the best. Or, given whole histograms,
// they all find the same split and ROUTE a share of the rows each, and a second launch refines it.
enum Action { SPLIT, SEARCH, SPLIT_BY_BEST, ROUTE, SPLIT_ROUTED };

struct Relay {
    i32 action;
    i32* routed;  // the rows sent left, sent right and held
    i64* held;
};

// What `fill_wholes` found, which spares a node's summary its passes over the rows.
struct Survey {
    const Cell* whole;  // or null
    const f64* extremes;
    i32 n_extremes;
};
