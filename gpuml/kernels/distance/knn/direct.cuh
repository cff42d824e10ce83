// Distances as the contract defines them: float64 terms, summed in column order.
// Defines: REAL and QUERY, the types of the rows and of the queries.
#include "../../_cuda/common.cuh"

enum Kind { EUCLIDEAN, MANHATTAN, COSINE, INNER_PRODUCT };

struct Metric {
    i32 kind, n_columns;
    f64 zero_length_squared, distance_scale;
};

// WARP columns of a warp's rows and of its query.
struct Strip {
    REAL rows[WARP][WARP + 1];
    f64 query[WARP];
};

// Of each lane's row, which is negative from the warp's `n_rows` on. The order of the sum asks for
// a lane for each row, but memory is read along rows, so the warp transposes them in `strip`.
DEVICE f64 direct_distance(const QUERY* __restrict__ query, const REAL* __restrict__ rows, int row,
                           int n_rows, const Metric& metric, Strip& strip) {
    constexpr int IN_FLIGHT = 16;
    const int lane = lane_id();
    f64 total = 0, query_squares = 0, row_squares = 0;
    for (int left = 0; left < metric.n_columns && n_rows > 0; left += WARP) {
        const int width = min(WARP, metric.n_columns - left), column = left + min(lane, width - 1);
        __syncwarp();
        strip.query[lane] = widen(query[column]);
#pragma unroll 1
        for (int first = 0; first < n_rows; first += IN_FLIGHT) {
            REAL values[IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i) {
                const int source = max(__shfl_sync(ALL_LANES, row, first + i), 0);
                values[i] = __ldg(rows + (i64)source * metric.n_columns + column);
            }
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i) strip.rows[first + i][lane] = values[i];
        }
        __syncwarp();
        const auto for_columns = [&](auto add) {
#pragma unroll 8
            for (int i = 0; i < width; ++i) add(strip.query[i], widen(strip.rows[lane][i]));
        };
        if (row < 0) continue;
        if (metric.kind == EUCLIDEAN)
            for_columns([&](f64 q, f64 x) { total += (q - x) * (q - x); });
        if (metric.kind == MANHATTAN) for_columns([&](f64 q, f64 x) { total += fabs(q - x); });
        if (metric.kind == INNER_PRODUCT) for_columns([&](f64 q, f64 x) { total -= q * x; });
        if (metric.kind == COSINE)
            for_columns([&](f64 q, f64 x) {
                total += q * x, query_squares += q * q, row_squares += x * x;
            });
    }
    if (metric.kind != COSINE) return total;
    if (fmin(query_squares, row_squares) < metric.zero_length_squared) return 1;
    return fmin(fmax(1 - total / (sqrt(query_squares) * sqrt(row_squares)), 0.0), 2.0);
}
