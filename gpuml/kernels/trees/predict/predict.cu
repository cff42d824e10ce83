// Twin of cpu_walk.py. cuda.py defines REAL for the rows, WORD for the node table, and WIDTH:
// that of dense votes, or 0 for sparse ones.
#include "../forest.cuh"
#include "../hashing.cuh"
#include "../float_keys.cuh"

constexpr int THREADS = 128, FLAG_BITS = 2, LOSS_UNIT = 1 << 30, SURROGATE_WORDS = 11;
constexpr WORD TOP_BIT = (WORD)1 << (8 * sizeof(WORD) - 1);

struct alignas(2 * sizeof(WORD)) Record {
    WORD test, link;
};

typedef decltype(rank_of(REAL())) Rank;

DEVICE bool is_missing(Rank rank) { return max(rank, -rank) > (Rank)infinite_rank(sizeof(REAL) == 8); }

DEVICE REAL real_with_bits(Rank bits) {
    return sizeof(REAL) == 8 ? (REAL)__longlong_as_double(bits) : (REAL)__int_as_float(bits);
}

DEVICE int category_of(Rank rank) { return rank >= 0 && real_with_bits(rank) <= 255 ? (int)ceil(real_with_bits(rank)) : 0; }

// A block's ranks lie in shared memory by column, so lanes never share a bank whichever columns they
// read. Rows too wide for that are read where they lie.
struct Row {
    const Rank* words;
    bool is_staged;
    DEVICE Rank operator[](int column) const {
        return is_staged ? words[column * THREADS] : rank_of(real_with_bits(words[column]));
    }
};

struct Table {
    const WORD* nodes;
    const u32* subsets;
    const i32* roots;
    const i64 *surrogate_starts, *surrogates;
    i32 feature_bits;
    bool has_surrogates, has_subsets;

    DEVICE Record record(i32 node) const { return ((const Record*)nodes)[node]; }
    DEVICE int feature_of(Record record) const { return record.link & ((1 << feature_bits) - 1); }
    DEVICE i32 distance(Record record) const { return record.link >> (feature_bits + FLAG_BITS); }

    DEVICE int surrogate_side(i32 node, Row row) const {
        for (i64 index = surrogate_starts[node]; index < surrogate_starts[node + 1]; ++index) {
            const i64* record = surrogates + index * SURROGATE_WORDS;
            const Rank rank = row[record[0]];
            if (is_missing(rank)) continue;
            if (!(record[1] & IS_SUBSET)) return (rank > record[2]) != (record[1] == IS_REVERSED);
            const int category = category_of(rank);
            for (int side = 0; side < 2; ++side)
                if (record[3 + 4 * side + category / 64] >> category % 64 & 1) return side;
        }
        return -1;
    }

    DEVICE i32 child_by_threshold(i32 node, Record record, Rank rank) const {
        return node + distance(record) + (((WORD)rank ^ TOP_BIT) > record.test);
    }

    DEVICE i32 child_of(i32 node, Record record, Rank rank, Row row) const {
        const int flags = record.link >> feature_bits, left = node + distance(record);
        if (is_missing(rank)) {
            const int side = has_surrogates ? surrogate_side(node, row) : -1;
            return left + (side >= 0 ? side : !(flags & MISSING_LEFT));
        }
        if (!(flags & IS_SUBSET)) return child_by_threshold(node, record, rank);
        const int category = category_of(rank);
        const u32 word = subsets[(i64)record.test * SUBSET_WORDS + category / 32];
        return left + !(word >> category % 32 & 1);
    }
};

// One launch's rows and trees.
struct Batch {
    const REAL* values;
    i64 n_rows;
    i32 n_columns, first_tree, stop_tree;
    bool is_staged, is_aligned;
};

struct Votes {
    const f64* values;
    const i64* starts;
    const u16* columns;
};

// Says whether the row has a missing value.
DEVICE bool stage(const Batch& batch, const REAL* values, Rank* ranks) {
    constexpr int PER_LOAD = 16 / sizeof(REAL);
    struct alignas(16) Load {
        REAL values[PER_LOAD];
    };
    bool has_missing = false;
    const int n_loads = batch.is_aligned ? batch.n_columns / PER_LOAD : 0;
#pragma unroll 4
    for (int index = 0; index < n_loads; ++index) {
        const Load load = ((const Load*)values)[index];
#pragma unroll
        for (int j = 0; j < PER_LOAD; ++j) has_missing |= is_missing(ranks[(index * PER_LOAD + j) * THREADS] = rank_of(load.values[j]));
    }
#pragma unroll 4
    for (int column = n_loads * PER_LOAD; column < batch.n_columns; ++column)
        has_missing |= is_missing(ranks[column * THREADS] = rank_of(values[column]));
    return has_missing;
}

// Takes the thread's row down `n_trees` at a time, so that their loads overlap.
template <int n_trees, typename TakesPart, typename Reach, typename ChildOf>
DEVICE void descend(const Table& table, const Batch& batch, TakesPart takes_part, Reach reach, ChildOf child_of) {
    for (int first = batch.first_tree; first < batch.stop_tree; first += n_trees) {
        i32 at[n_trees];
        Record records[n_trees];
#pragma unroll
        for (int j = 0; j < n_trees; ++j) {
            at[j] = first + j < batch.stop_tree && takes_part(first + j) ? table.roots[first + j] : -1;
            records[j] = at[j] < 0 ? Record{} : table.record(at[j]);
        }
        WORD links;
        do {
#pragma unroll
            for (int j = 0; j < n_trees; ++j)
                if (table.distance(records[j])) records[j] = table.record(at[j] = child_of(at[j], records[j]));
            links = 0;
#pragma unroll
            for (int j = 0; j < n_trees; ++j) links |= records[j].link;
        } while (table.distance({0, links}));
#pragma unroll
        for (int j = 0; j < n_trees; ++j)
            if (at[j] >= 0) reach(first + j, at[j]);
    }
}

// Calls `reach(tree, leaf)` in tree order, for each tree that `takes_part`. All threads call this.
// A warp with no missing value, in a forest with no subsets, only compares.
template <typename TakesPart, typename Reach>
DEVICE void walk(const Table& table, const Batch& batch, TakesPart takes_part, Reach reach) {
    extern __shared__ __align__(8) Rank all_ranks[];
    Rank* ranks = all_ranks + threadIdx.x;
    const REAL* values = batch.values + global_thread() * batch.n_columns;
    const bool has_row = global_thread() < batch.n_rows;
    const bool needs_checks = __any_sync(ALL_LANES, !batch.is_staged || (has_row && stage(batch, values, ranks)));
    if (!has_row) return;
    if (!needs_checks && !table.has_subsets)
        return descend<8>(table, batch, takes_part, reach, [&](i32 node, Record record) {
            return table.child_by_threshold(node, record, ranks[table.feature_of(record) * THREADS]);
        });
    const Row row = {batch.is_staged ? ranks : (const Rank*)values, batch.is_staged};
    descend<4>(table, batch, takes_part, reach, [&](i32 node, Record record) {
        return table.child_of(node, record, row[table.feature_of(record)], row);
    });
}

KERNEL __launch_bounds__(THREADS, 4) find_leaves(const Table table, const Batch batch, i32 n_trees, i32* leaves) {
    walk(
        table, batch, [](int) { return true; },
        [&](int tree, i32 leaf) { leaves[global_thread() * n_trees + tree] = leaf - table.roots[tree]; });
}

KERNEL __launch_bounds__(THREADS, 4)
add_votes(const Table table, const Batch batch, const Votes votes, const u32* skipped, i32 has_skips, i32 width,
          f64* sums) {
    const i64 row = global_thread();
    f64* own_sums = sums + row * width;
    f64 dense[WIDTH + 1];
    for (int column = 0; column < WIDTH; ++column) dense[column] = row < batch.n_rows ? own_sums[column] : 0;
    walk(
        table, batch, [&](int tree) { return !has_skips || !skipped[tree * batch.n_rows + row]; },
        [&](int, i64 leaf) {
            for (int column = 0; column < WIDTH; ++column)
                dense[column] += votes.values[leaf * WIDTH + column];
            if (WIDTH) return;
            for (i64 entry = votes.starts[leaf]; entry < votes.starts[leaf + 1]; ++entry)
                own_sums[votes.columns[entry]] += votes.values[entry];
        });
    for (int column = 0; column < WIDTH && row < batch.n_rows; ++column) own_sums[column] = dense[column];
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
        return table.child_of(node, table.record(node), rank_of(row[feature_at(node)]), {(const Rank*)own});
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
