// What gradient boosting's kernels pass to one another. cuda.py has the sizes of the records.
#include "../float_keys.cuh"
#include "../grow/tiles.cuh"
#include "../grow/warp_search.cuh"
#include "../hashing.cuh"
#include "../portable_math.cuh"

// As in best_first.py.
struct NewtonLimits {
    i32 max_leaves, max_depth, min_samples_leaf;
    f64 min_hessian, l2, max_features, category_smoothing, category_penalty, max_value;
};

struct alignas(16) Record {
    f64 value, gain;
    i32 n_rows, left_child, feature, last_left_bin;
    u32 sides[SUBSET_WORDS];
};

// The two words of a cell. The second has the hessian above the count of rows.
struct alignas(16) Sums {
    i64 first, second;

    DEVICE Sums operator+(Sums other) const { return {first + other.first, second + other.second}; }
    DEVICE Sums operator-(Sums other) const { return {first - other.first, second - other.second}; }
};

struct alignas(16) Cut {
    Sums left;
    f64 score;
    i32 last_left_bin, feature;
    u32 sides[SUBSET_WORDS];
};

// A node is expanded, that is given children, before it is known whether best-first order will split it.
struct alignas(16) Node {
    Sums sums;
    Cut cut;
    f64 gain;  // 0 if it has no cut
    f64 lower, upper;
    u64 key;
    f32 priority;  // the least gain on its path
    i32 depth, start, n_own_rows, slot;
    i32 first_child;  // 0 until it is expanded
    i32 number;       // in the finished tree, or -1
    bool is_split;
};

// A step's work on one expansion. The root's job has no parent, and one child.
struct Job {
    i32 parent, first_child, start, n_own_rows, n_tiles;
    i32 routed[3];  // as in Progress
    i32 filled;     // a bit for each child whose histograms are summed from its rows
    i32 smaller;
    i32 slots[2];
};

struct Tree {
    u64 squares;
    i32 n_jobs, n_tiles, n_nodes, n_splits, n_open;
};

// A graph has a fixed number of steps, and a deep tree may need more. So the card keeps count: a replay
// starts a batch of trees or carries on with it, and finishes the batch if all its trees are done.
struct Control {
    i64 round, last_round, first_kept_round;
    i64 first_output, is_under_way, n_done;
};

static_assert(sizeof(Record) == 64 && sizeof(Cut) == 64 && sizeof(Node) == 144 && sizeof(Job) == 48);
static_assert(sizeof(Tree) == 32 && sizeof(Control) == 48);

// The arrays from `trees` on have a part for each tree of a batch, which is block z's.
struct Growth {
    const u64 *code_words, *groups;
    const u8 *by_column, *is_categorical;
    const i8* directions;
    const i32* n_bins;
    i32 n_rows, n_columns, n_group_words, count_bits, n_outputs, batch_size;
    i32 max_nodes, max_jobs, max_tiles, n_slots, tile_rows;
    bool is_bounded, has_categories, subtracts, is_shared;
    NewtonLimits limits;
    i64* controls;
    i32* bounds;
    i64* records;
    i32* tree_sizes;
    i64 *trees, *nodes, *jobs, *cuts, *row_sums;
    i32 *tiles, *open_leaves;
    u32* rows;
    u64 *histograms, *live_groups;
    f64* leaf_bounds;

    DEVICE Control& control() const { return *(Control*)controls; }
    DEVICE int output() const { return control().first_output + blockIdx.z; }
    DEVICE int trees_in_batch() const { return min((i64)batch_size, n_outputs - control().first_output); }
    DEVICE bool is_active() const { return control().round < control().last_round; }
    DEVICE bool starts_batch() const { return is_active() && !control().is_under_way; }
    DEVICE bool starts_round() const { return starts_batch() && control().first_output == 0; }
    DEVICE bool ends_batch() const { return is_active() && control().n_done == trees_in_batch(); }
    DEVICE bool ends_round() const { return ends_batch() && control().first_output + batch_size >= n_outputs; }

    DEVICE i64 kept_round() const { return control().round - control().first_kept_round; }
    DEVICE i64 kept_tree() const { return kept_round() * n_outputs + output(); }
    DEVICE Record* own_records() const { return (Record*)records + kept_tree() * (2ll * limits.max_leaves - 1); }

    DEVICE Tree& tree() const { return ((Tree*)trees)[blockIdx.z]; }
    DEVICE Node& node(int index) const { return ((Node*)nodes)[(i64)blockIdx.z * max_nodes + index]; }
    DEVICE Job& job(int index) const { return ((Job*)jobs)[(i64)blockIdx.z * max_jobs + index]; }
    DEVICE Cut* cuts_of(int child) const { return (Cut*)cuts + (2ll * blockIdx.z * max_jobs + child) * n_columns; }
    DEVICE Sums* own_row_sums() const { return (Sums*)row_sums + (i64)blockIdx.z * n_rows; }
    DEVICE int2* own_tiles() const { return (int2*)tiles + (i64)blockIdx.z * max_tiles; }
    DEVICE u32* rows_at(int depth) const { return rows + (2ll * blockIdx.z + depth % 2) * n_rows; }
    DEVICE i64 slot_cells() const { return (i64)n_columns * COLUMN_CELLS; }
    DEVICE u64* slot(int index) const { return histograms + ((i64)blockIdx.z * n_slots + index) * slot_cells(); }
    DEVICE u64* groups_of(int index) const { return live_groups + ((i64)blockIdx.z * max_nodes + index) * n_group_words; }

    DEVICE i32 rows_in(Sums sums) const { return sums.second & ((1ll << count_bits) - 1); }
    DEVICE bool may_split(const Node& node, Sums sums) const {
        return rows_in(sums) / 2 >= limits.min_samples_leaf && node.depth < limits.max_depth;
    }
    // The powers of two in which the tree's largest gradient or hessian takes so many bits.
    DEVICE f64 unit(int channel, int n_bits) const {
        constexpr f64 SMALLEST_BOUND = 1.0 / (1ll << 60);
        const f64 largest = fmax((f64)__int_as_float(bounds[2 * output() + channel]), SMALLEST_BOUND);
        return __longlong_as_double(((__double_as_longlong(largest) >> 52) + 1 - n_bits) << 52);
    }
    DEVICE f64 gradient_unit() const { return unit(0, 62 - count_bits); }
    DEVICE f64 hessian_unit() const { return unit(1, 63 - 2 * count_bits); }
    DEVICE f64 square_unit() const { return unit(0, (62 - count_bits) / 2); }
};
