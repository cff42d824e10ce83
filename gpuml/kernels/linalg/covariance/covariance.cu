#include "../../_cuda/subnormal.cuh"

// A block takes WARP columns of one band of rows. Its warps share out the rows.
KERNEL centre_rows(const CELL* __restrict__ rows, const REAL* __restrict__ origin, i64 n_rows,
                   i64 n_columns, i32 band_rows, u32 column_tiles, REAL* __restrict__ centred,
                   f64* __restrict__ band_sums) {
    __shared__ f64 warp_sums[WARP][WARP];
    const i64 band = blockIdx.x / column_tiles;
    const i64 column = (i64)(blockIdx.x % column_tiles) * WARP + lane_id();
    f64 sum = 0;
    if (column < n_columns) {
        const REAL centre = origin[column];
        const i64 stop = min((band + 1) * band_rows, n_rows);
#pragma unroll 8
        for (i64 row = band * band_rows + warp_id(); row < stop; row += warp_count()) {
            const CELL cell = rows[row * n_columns + column];
            const REAL exact = sizeof(CELL) < sizeof(REAL) ? (REAL)widen(cell) : (REAL)cell;
            const REAL value = scaled_difference<REAL>(exact, centre, 1, 0);
            centred[row * n_columns + column] = value;
            sum += widen(value);
        }
    }
    warp_sums[warp_id()][lane_id()] = sum;
    __syncthreads();
    if (warp_id() == 0 && column < n_columns) {
        for (int warp = 1; warp < warp_count(); ++warp) sum += warp_sums[warp][lane_id()];
        band_sums[band * n_columns + column] = sum;
    }
}
