#include "../../_cuda/common.cuh"

// A block is one warp, with a lane per column. It takes a strip of columns (x), a slab of rows (y)
// and the groups with one remainder (z), so no other adds to the cells that it does. A slab's
// partials are its weights, its sums, and the squares for each remainder.
KERNEL sum_groups(const REAL* __restrict__ rows, i64 n_rows, i32 n_columns,
                  const i32* __restrict__ groups, i32 n_groups, const i32* __restrict__ earlier,
                  bool has_earlier, const f64* __restrict__ weights, bool has_weights,
                  const f64* __restrict__ anchor, f64* __restrict__ partials) {
    const i64 slab = blockIdx.y, stop = n_rows * (slab + 1) / gridDim.y;
    f64* totals = partials + slab * (n_groups + (i64)(n_groups + gridDim.z) * n_columns);
    f64 *sums = totals + n_groups, *squares = sums + (i64)n_groups * n_columns;
    const int column = blockIdx.x * WARP + lane_id();
    const bool has_column = column < n_columns;
    const f64 own_anchor = has_column ? anchor[column] : 0;
    f64 own_squares = 0;
    for (i64 first = n_rows * slab / gridDim.y; first < stop; first += WARP) {
        const i64 probe = first + lane_id();
        const bool counts = probe < stop && !(has_earlier && earlier[probe] == groups[probe]);
        for (int leaves = 0; leaves <= has_earlier; ++leaves) {
            const i32* labels = leaves ? earlier : groups;
            u32 chosen =
                __ballot_sync(ALL_LANES, counts && labels[probe] % gridDim.z == blockIdx.z);
            for (; chosen && has_column; chosen &= chosen - 1) {
                const i64 row = first + __ffs(chosen) - 1, cell = labels[row];
                const f64 weight = (has_weights ? weights[row] : 1) * (1 - 2 * leaves);
                const f64 difference = widen(rows[row * n_columns + column]) - own_anchor;
                sums[cell * n_columns + column] += weight * difference;
                own_squares += weight * difference * difference;
                if (column == 0) totals[cell] += weight;
            }
        }
    }
    if (has_column) squares[(i64)blockIdx.z * n_columns + column] = own_squares;
}
