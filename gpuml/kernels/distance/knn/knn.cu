#include "../panels.cuh"

constexpr int SIDE = 16;  // A filtering block is SIDE x SIDE threads.
constexpr int DEPTH = 8;  // columns in shared memory at a time
constexpr int RESIDENT_BLOCKS = IS_MANHATTAN ? 1 : 2;  // Differences take more registers.
constexpr int QUERIES = SIDE * QUERY_RUN;
constexpr int BATCH = 64;  // the threads of a merging block

// Each query's list of the places that have passed the filter.
struct Candidates {
    f32* thresholds;  // the largest F that a neighbour can have
    i32 *counts, *places;
    i32 capacity;
};

struct Metric {
    i32 n_columns;
    bool is_cosine;
    f64 zero_length_squared, distance_scale;
};

// Places of one stage. It comes in several pieces if it would take too long to measure whole.
struct Piece {
    i32 start, stop;
    bool is_filtered, is_last;
};

KERNEL widen_queries(const f32* __restrict__ given, i64 count, f64* queries) {
    if (global_thread() < count) queries[global_thread()] = widen(given[global_thread()]);
}

// A block sums F (see bounds.py) for QUERIES queries and a panel of rows, and lists the places
// where it is within the query's threshold. A thread has QUERY_RUN queries and two runs of rows.
// Neighbouring blocks share the panel, so that each is read from memory once.
KERNEL __launch_bounds__(SIDE * SIDE, RESIDENT_BLOCKS) filter_rows(
    const f32* __restrict__ values, const f32* __restrict__ offsets,
    const f32* __restrict__ query_values, i32 n_columns, i32 n_tiles, i32 start, i32 stop,
    const Candidates lists) {
    __shared__ __align__(16) f32 row_buffers[2][DEPTH * PANEL];
    __shared__ __align__(16) f32 query_buffers[2][DEPTH * PANEL];
    const int first_place = start + blockIdx.x / n_tiles * PANEL;
    const int first_query = blockIdx.x % n_tiles * QUERIES + threadIdx.x / SIDE * QUERY_RUN;
    const int row_offset = threadIdx.x % SIDE * RUN, query_offset = first_query % PANEL;
    const int own_cell = threadIdx.x * RUN, own_column = own_cell / PANEL;
    const f32* row_source = values + (i64)first_place * n_columns + own_cell;
    const f32* query_source =
        query_values + (i64)(first_query - query_offset) * n_columns + own_cell;

    f32 sums[QUERY_RUN][2][RUN];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        const auto first = load_run<RUN>(offsets + first_place + half * PANEL / 2 + row_offset);
#pragma unroll
        for (int i = 0; i < QUERY_RUN * RUN; ++i) sums[i / RUN][half][i % RUN] = first.at[i % RUN];
    }

    Run<f32, RUN> next_rows = {}, next_queries = {};
    if (own_column < n_columns)
        next_rows = load_run<RUN>(row_source), next_queries = load_run<RUN>(query_source);
    for (int left = 0, turn = 0; left < n_columns; left += DEPTH, turn ^= 1) {
        store_run(row_buffers[turn] + own_cell, next_rows);
        store_run(query_buffers[turn] + own_cell, next_queries);
        __syncthreads();
        // The next columns arrive during the sums. Past the last, zeros add nothing.
        row_source += DEPTH * PANEL, query_source += DEPTH * PANEL;
        next_rows = {}, next_queries = {};
        if (left + DEPTH + own_column < n_columns)
            next_rows = load_run<RUN>(row_source), next_queries = load_run<RUN>(query_source);
#pragma unroll
        for (int column = 0; column < DEPTH; ++column) {
            const auto query =
                load_run<QUERY_RUN>(query_buffers[turn] + column * PANEL + query_offset);
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const int cell = column * PANEL + half * PANEL / 2 + row_offset;
                const auto row = load_run<RUN>(row_buffers[turn] + cell);
#pragma unroll
                for (int i = 0; i < QUERY_RUN * RUN; ++i) {
                    const f32 q = query.at[i / RUN], x = row.at[i % RUN];
                    f32& sum = sums[i / RUN][half][i % RUN];
                    sum = IS_MANHATTAN ? sum + fabs(q - x) : fma(q, x, sum);
                }
            }
        }
    }

#pragma unroll
    for (int i = 0; i < QUERY_RUN; ++i) {
        const int query = first_query + i;
        const f32 threshold = lists.thresholds[query];  // minus infinity past the last query
        u32 hits = 0;
#pragma unroll
        for (int j = 0; j < 2 * RUN; ++j)
            hits |= (u32)(sums[i][j / RUN][j % RUN] <= threshold) << j;
        for (; hits; hits &= hits - 1) {
            const int j = __ffs(hits) - 1;
            const int place = first_place + j / RUN * PANEL / 2 + row_offset + j % RUN;
            if (place >= stop) break;
            const int slot = atomicAdd(lists.counts + query, 1);
            if (slot < lists.capacity) lists.places[(i64)query * lists.capacity + slot] = place;
        }
    }
}

DEVICE f64 direct_distance(const f64* __restrict__ query, const REAL* __restrict__ row,
                           const Metric& metric) {
    const int n_columns = metric.n_columns;
    f64 total = 0, query_squares = 0, row_squares = 0;
    if (!metric.is_cosine) {
        for (int column = 0; column < n_columns; ++column) {
            const f64 difference = query[column] - widen(row[column]);
            total += IS_MANHATTAN ? fabs(difference) : difference * difference;
        }
        return total;
    }
    for (int column = 0; column < n_columns; ++column) {
        const f64 q = query[column], x = widen(row[column]);
        total += q * x, query_squares += q * q, row_squares += x * x;
    }
    if (fmin(query_squares, row_squares) < metric.zero_length_squared) return 1;
    return fmin(fmax(1 - total / (sqrt(query_squares) * sqrt(row_squares)), 0.0), 2.0);
}

DEVICE bool precedes(f64 distance, int row, f64 other_distance, int other_row) {
    return distance < other_distance || (distance == other_distance && row < other_row);
}

// How many of `count` sorted pairs come before this one.
DEVICE int rank_in(const f64* distances, const i32* rows, int count, f64 distance, int row) {
    int low = 0;
    while (low < count) {
        const int middle = low + (count - low) / 2;
        if (precedes(distances[middle], rows[middle], distance, row)) low = middle + 1;
        else count = middle;
    }
    return low;
}

// A block measures a query's listed rows, BATCH at a time, and merges them into its sorted k best.
// In the first stage, and where the list overflowed, it measures every row of the piece.
KERNEL __launch_bounds__(BATCH, 8) merge_nearest(
    const REAL* __restrict__ rows, const i32* __restrict__ order, const f64* __restrict__ queries,
    const f32* query_offsets, const Metric metric, const Piece piece, const Candidates lists, i32 k,
    f64* all_distances, i32* all_neighbors) {
    __shared__ f64 batch_distances[BATCH];
    __shared__ i32 batch_rows[BATCH];
    const i64 query = blockIdx.x;
    const int own = threadIdx.x;
    f64* distances = all_distances + query * k;
    i32* neighbors = all_neighbors + query * k;
    const i32* listed = lists.places + query * lists.capacity;
    const bool takes_all = !piece.is_filtered || lists.counts[query] > lists.capacity;
    const int n_candidates = takes_all ? piece.stop - piece.start : lists.counts[query];
    int n_kept = min(piece.start, k);

    for (int first = 0; first < n_candidates; first += BATCH) {
        f64 distance = 0;
        int row = -1;
        if (first + own < n_candidates) {
            row = order[takes_all ? piece.start + first + own : listed[first + own]];
            distance = direct_distance(queries + query * metric.n_columns,
                                       rows + (i64)row * metric.n_columns, metric);
            if (n_kept == k && !precedes(distance, row, distances[k - 1], neighbors[k - 1]))
                row = -1;
        }
        batch_distances[own] = distance, batch_rows[own] = row;
        const int n_new = block_reduce((int)(row >= 0), Sum());
        if (n_new == 0) continue;

        int rank = 0, target = k;
        if (row >= 0) {
            for (int i = 0; i < BATCH; ++i)
                rank += batch_rows[i] >= 0 &&
                        precedes(batch_distances[i], batch_rows[i], distance, row);
            target = rank + rank_in(distances, neighbors, n_kept, distance, row);
        }
        __syncthreads();
        if (row >= 0) batch_distances[rank] = distance, batch_rows[rank] = row;
        __syncthreads();
        // Kept pairs only move towards the end, so they are shifted in place from there.
        for (int end = n_kept; end > 0; end -= BATCH) {
            const int at = end - 1 - own;
            const f64 kept_distance = at >= 0 ? distances[at] : 0;
            const int kept_row = at >= 0 ? neighbors[at] : 0;
            const int shift = rank_in(batch_distances, batch_rows, n_new, kept_distance, kept_row);
            __syncthreads();
            if (at >= 0 && shift > 0 && at + shift < k)
                distances[at + shift] = kept_distance, neighbors[at + shift] = kept_row;
        }
        if (target < k) distances[target] = distance, neighbors[target] = row;
        n_kept = min(n_kept + n_new, k);
        __syncthreads();
    }

    __syncthreads();
    if (own == 0 && (piece.is_last || !takes_all)) {
        // F is a float32 itself, so rounding the threshold cannot put it on the wrong side.
        lists.thresholds[query] = distances[k - 1] * metric.distance_scale - query_offsets[query];
        lists.counts[query] = 0;
    }
}
