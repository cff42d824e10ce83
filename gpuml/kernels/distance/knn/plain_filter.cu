// Defines: IS_MANHATTAN, and QUERY_RUN, the queries of a thread.
#include "../panels.cuh"
#include "candidates.cuh"

constexpr int SIDE = 16;  // A block is SIDE x SIDE threads.
constexpr int DEPTH = 8;  // columns in shared memory at a time
constexpr int RESIDENT_BLOCKS = IS_MANHATTAN ? 1 : 2;  // Differences take more registers.
constexpr int QUERIES = SIDE * QUERY_RUN;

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
        const f32 threshold = lists.thresholds[query];
        u32 hits = 0;
#pragma unroll
        for (int j = 0; j < 2 * RUN; ++j)
            hits |= (u32)(sums[i][j / RUN][j % RUN] <= threshold) << j;
        for (; hits; hits &= hits - 1) {
            const int j = __ffs(hits) - 1;
            const int place = first_place + j / RUN * PANEL / 2 + row_offset + j % RUN;
            if (place < stop) lists.append(query, place);
        }
    }
}
