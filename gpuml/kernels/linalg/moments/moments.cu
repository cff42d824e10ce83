#include "../../_cuda/common.cuh"

// A thread takes one column of every `n_shares`-th row, so a warp reads consecutive cells.
KERNEL sum_deviations(const REAL* __restrict__ rows, i64 n_rows, i64 n_columns, i64 n_shares,
                      const f64* __restrict__ origin, const f64* __restrict__ weights,
                      i32 is_weighted, f64* partials) {
    const i64 share = global_thread() / n_columns, column = global_thread() % n_columns;
    if (share >= n_shares) return;
    const f64 centre = origin[column];
    f64 total = 0, sum = 0, squares = 0;
#pragma unroll 4
    for (i64 row = share; row < n_rows; row += n_shares) {
        const f64 deviation = widen(rows[row * n_columns + column]) - centre;
        if (deviation != deviation) continue;
        const f64 weight = is_weighted ? weights[row] : 1, weighted = weight * deviation;
        total += weight;
        sum += weighted;
        squares = fma(weighted, deviation, squares);
    }
    partials[3 * share * n_columns + column] = total;
    partials[(3 * share + 1) * n_columns + column] = sum;
    partials[(3 * share + 2) * n_columns + column] = squares;
}
