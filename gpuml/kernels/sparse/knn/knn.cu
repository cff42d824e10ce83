// Twin of cpu.py.
#include "../../_cuda/common.cuh"

constexpr int EUCLIDEAN = 0, MANHATTAN = 1, COSINE = 2, INNER_PRODUCT = 3;
constexpr int TILE = 4096;  // rows whose overlaps a block holds

struct Rows {
    const i64* starts;
    const i32* columns;
    const REAL* values;
};

struct Queries {
    const i64* starts;
    const i32* columns;
    const QUERY* values;
};

DEVICE i64 first_from(const i32* sorted, i64 low, i64 high, i64 least) {
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if (sorted[middle] < least) low = middle + 1;
        else high = middle;
    }
    return low;
}

// A block takes one query and one tile of rows. Its threads first find the parts of the query's
// columns that lie in the tile, and then add those in turn, so no two write to one place.
KERNEL add_overlaps(Rows inverted, i64 n_rows, Queries queries, i32 metric, f64* overlaps) {
    __shared__ f64 sums[TILE];
    __shared__ i64 firsts[THREADS];
    __shared__ i64 lasts[THREADS];
    const i64 n_tiles = (n_rows + TILE - 1) / TILE;
    const i64 query = blockIdx.x / n_tiles, first_row = blockIdx.x % n_tiles * TILE;
    const i64 end = queries.starts[query + 1];
    for (int at = threadIdx.x; at < TILE; at += THREADS) sums[at] = 0;
    for (i64 first = queries.starts[query]; first < end; first += THREADS) {
        if (first + threadIdx.x < end) {
            const i32 column = queries.columns[first + threadIdx.x];
            const i64 high = inverted.starts[column + 1];
            const i64 low = first_from(inverted.columns, inverted.starts[column], high, first_row);
            firsts[threadIdx.x] = low;
            lasts[threadIdx.x] = first_from(inverted.columns, low, high, first_row + TILE);
        }
        __syncthreads();
        for (int own = 0; own < THREADS && first + own < end; ++own) {
            const f64 q = widen(queries.values[first + own]);
            for (i64 entry = firsts[own] + threadIdx.x; entry < lasts[own]; entry += THREADS) {
                const f64 x = widen(inverted.values[entry]);
                sums[inverted.columns[entry] - first_row] +=
                    metric == MANHATTAN ? fabs(x) + fabs(q) - fabs(x - q) : q * x;
            }
            __syncthreads();
        }
    }
    for (int at = threadIdx.x; at < TILE && first_row + at < n_rows; at += THREADS)
        overlaps[query * n_rows + first_row + at] = sums[at];
}

// A thread takes one pair, which is given as query * n_rows + row.
KERNEL measure(Rows rows, i64 n_rows, Queries queries, i32 metric, f64 zero_length_squared,
               const i64* pairs, i64 n_pairs, f64* distances) {
    const i64 pair = global_thread();
    if (pair >= n_pairs) return;
    const i64 query = pairs[pair] / n_rows, row = pairs[pair] % n_rows;
    const i64 own_end = queries.starts[query + 1], other_end = rows.starts[row + 1];
    f64 total = 0, query_squares = 0, row_squares = 0;
    for (i64 own = queries.starts[query], other = rows.starts[row];
         own < own_end || other < other_end;) {
        const i32 own_column = own < own_end ? queries.columns[own] : 0x7fffffff;
        const i32 other_column = other < other_end ? rows.columns[other] : 0x7fffffff;
        const f64 q = own_column <= other_column ? widen(queries.values[own++]) : 0.0;
        const f64 x = other_column <= own_column ? widen(rows.values[other++]) : 0.0;
        total += metric == EUCLIDEAN ? (q - x) * (q - x) : metric == MANHATTAN ? fabs(q - x) : q * x;
        query_squares += q * q;
        row_squares += x * x;
    }
    if (metric == INNER_PRODUCT) total = 0.0 - total;
    if (metric == COSINE) {
        const f64 lengths = sqrt(query_squares) * sqrt(row_squares);
        const bool has_direction = fmin(query_squares, row_squares) >= zero_length_squared;
        total = has_direction ? fmin(fmax(1 - total / lengths, 0.0), 2.0) : 1.0;
    }
    distances[pair] = total;
}
