// Twin of cpu_walk.py. cuda.py defines REAL for the rows, WORD for the node table, and WIDTH:
// that of dense votes, or 0 for sparse ones.
#include "../forest.cuh"
#include "../hashing.cuh"
#include "../float_keys.cuh"

constexpr int FLAG_BITS = 2, LOSS_UNIT = 1 << 30, TREES_IN_FLIGHT = 4, SURROGATE_WORDS = 11;
constexpr WORD TOP_BIT = (WORD)1 << (8 * sizeof(WORD) - 1);

struct alignas(2 * sizeof(WORD)) Record {
    WORD test, link;
};

struct Row {
    const REAL* values;
    i32 step;
};

DEVICE int category_of(REAL value) { return value >= 0 && value <= 255 ? (int)ceil(value) : 0; }

struct Table {
    const WORD* nodes;
    const u32* subsets;
    const i32* roots;
    const i64 *surrogate_starts, *surrogates;
    i32 feature_bits;
    bool has_surrogates;

    DEVICE Record record(i32 node) const { return ((const Record*)nodes)[node]; }
    DEVICE int feature_of(Record record) const { return record.link & ((1 << feature_bits) - 1); }
    DEVICE i32 distance(Record record) const { return record.link >> (feature_bits + FLAG_BITS); }

    DEVICE int surrogate_side(i32 node, Row row) const {
        for (i64 index = surrogate_starts[node]; index < surrogate_starts[node + 1]; ++index) {
            const i64* record = surrogates + index * SURROGATE_WORDS;
            const REAL value = row.values[record[0] * row.step];
            if (value != value) continue;
            if (!(record[1] & IS_SUBSET))
                return (rank_of(value) > record[2]) != (record[1] == IS_REVERSED);
            const int category = category_of(value);
            for (int side = 0; side < 2; ++side)
                if (record[3 + 4 * side + category / 64] >> category % 64 & 1) return side;
        }
        return -1;
    }

    DEVICE i32 child_of(i32 node, Record record, REAL value, Row row) const {
        const int flags = record.link >> feature_bits, left = node + distance(record);
        if (value != value) {
            const int side = has_surrogates ? surrogate_side(node, row) : -1;
            return left + (side >= 0 ? side : !(flags & MISSING_LEFT));
        }
        if (!(flags & IS_SUBSET)) return left + (((WORD)rank_of(value) ^ TOP_BIT) > record.test);
        const int category = category_of(value);
        const u32 word = subsets[(i64)record.test * SUBSET_WORDS + category / 32];
        return left + !(word >> category % 32 & 1);
    }
};

// One launch's rows and trees.
struct Batch {
    const REAL* values;
    i64 n_rows;
    i32 n_columns, first_tree, stop_tree;
    bool is_staged;
};

struct Votes {
    const f64* values;
    const i64* starts;
    const u16* columns;
};

// Copies the block's rows to shared memory by column, so that lanes never share a bank whichever
// columns they read. Rows too wide for that are read where they lie.
DEVICE Row own_row(const Batch& batch) {
    extern __shared__ __align__(8) REAL staged[];
    const REAL* own = batch.values + global_thread() * batch.n_columns;
    if (!batch.is_staged) return {own, 1};
    for (int column = 0; column < batch.n_columns; ++column)
        staged[column * blockDim.x + threadIdx.x] = own[column];
    return {staged + threadIdx.x, (i32)blockDim.x};
}

// Calls `reach(tree, leaf)` in tree order, for each tree that `takes_part`.
template <typename TakesPart, typename Reach>
DEVICE void walk(const Table& table, const Batch& batch, TakesPart takes_part, Reach reach) {
    const Row row = own_row(batch);
    for (int first = batch.first_tree; first < batch.stop_tree; first += TREES_IN_FLIGHT) {
        i32 at[TREES_IN_FLIGHT];
        u32 walking = 0;
#pragma unroll
        for (int j = 0; j < TREES_IN_FLIGHT; ++j) {
            at[j] = first + j < batch.stop_tree && takes_part(first + j) ? table.roots[first + j] : -1;
            walking |= (at[j] >= 0) << j;
        }
        while (walking) {
            Record records[TREES_IN_FLIGHT];
#pragma unroll
            for (int j = 0; j < TREES_IN_FLIGHT; ++j)
                if (walking >> j & 1) records[j] = table.record(at[j]);
#pragma unroll
            for (int j = 0; j < TREES_IN_FLIGHT; ++j) {
                if (!(walking >> j & 1)) continue;
                const REAL value = row.values[table.feature_of(records[j]) * row.step];
                at[j] = table.child_of(at[j], records[j], value, row);
                if (!table.distance(records[j])) walking ^= 1 << j;
            }
        }
#pragma unroll
        for (int j = 0; j < TREES_IN_FLIGHT; ++j)
            if (at[j] >= 0) reach(first + j, at[j]);
    }
}

KERNEL find_leaves(const Table table, const Batch batch, i32 n_trees, i32* leaves) {
    const i64 row = global_thread();
    if (row >= batch.n_rows) return;
    walk(
        table, batch, [](int) { return true; },
        [&](int tree, i32 leaf) { leaves[row * n_trees + tree] = leaf - table.roots[tree]; });
}

KERNEL add_votes(const Table table, const Batch batch, const Votes votes, const u32* skipped,
                 i32 has_skips, i32 width, f64* sums) {
    const i64 row = global_thread();
    if (row >= batch.n_rows) return;
    f64* own_sums = sums + row * width;
    f64 dense[WIDTH + 1];
    for (int column = 0; column < WIDTH; ++column) dense[column] = own_sums[column];
    walk(
        table, batch, [&](int tree) { return !has_skips || !skipped[tree * batch.n_rows + row]; },
        [&](int, i64 leaf) {
            for (int column = 0; column < WIDTH; ++column)
                dense[column] += votes.values[leaf * WIDTH + column];
            if (WIDTH) return;
            for (i64 entry = votes.starts[leaf]; entry < votes.starts[leaf + 1]; ++entry)
                own_sums[votes.columns[entry]] += votes.values[entry];
        });
    for (int column = 0; column < WIDTH; ++column) own_sums[column] = dense[column];
}

DEVICE i64 loss_of(f64 answer, f64 truth) {
    return (i64)(fmin((answer - truth) * (answer - truth), 1.0) * LOSS_UNIT);
}

// A thread per listed row of one tree.
KERNEL add_permutation_losses(const Table table, i32 tree, const f64* answers, const REAL* values,
                              i32 n_columns, const f64* truth, const i32* rows, i32 n_listed,
                              u64 key, u64* losses) {
    const i64 place = global_thread();
    if (place >= n_listed) return;
    const i32 root = table.roots[tree];
    const REAL* own = values + (i64)rows[place] * n_columns;
    const auto is_split = [&](i32 node) { return table.distance(table.record(node)) != 0; };
    const auto feature_at = [&](i32 node) { return table.feature_of(table.record(node)); };
    const auto next = [&](i32 node, const REAL* row) {
        return table.child_of(node, table.record(node), row[feature_at(node)], {own, 1});
    };
    const auto loss_from = [&](i32 node, int swapped, const REAL* donor) {
        while (is_split(node)) node = next(node, feature_at(node) == swapped ? donor : own);
        return loss_of(answers[node], truth[rows[place]]);
    };
    const i64 own_loss = loss_from(root, -1, own);
    for (i32 node = root; is_split(node); node = next(node, own)) {
        const int feature = feature_at(node);
        i32 first_test = root;
        while (feature_at(first_test) != feature) first_test = next(first_test, own);
        if (first_test != node) continue;
        const i64 shift = 1 + scale_down(draw(key, FOR_SHUFFLE, feature), n_listed - 1);
        const REAL* donor = values + (i64)rows[(place + shift) % n_listed] * n_columns;
        const i64 change = loss_from(node, feature, donor) - own_loss;
        if (change) atomicAdd(losses + feature, (u64)change);
    }
}
