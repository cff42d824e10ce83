#include "../panels.cuh"

enum Norm { SQUARED_L2, L1, NORMALISED };

// A block takes a panel. It reads along rows and transposes WARP columns at a time in shared
// memory, after which each thread has a row.
KERNEL __launch_bounds__(PANEL) pack_rows(
    const INPUT* __restrict__ rows, i64 n_rows, i32 n_columns, const i32* __restrict__ order,
    bool has_order, const f64* centre, const f64* scale, f64 largest, f64 zero_length_squared,
    i32 norm, REAL* values, REAL* norms) {
    __shared__ INPUT strip[PANEL][WARP + 1];
    const i64 first = (i64)blockIdx.x * PANEL;
    const auto row_at = [=](int offset) {
        const i64 place = min(first + offset, n_rows - 1);
        return rows + (has_order ? order[place] : place) * n_columns;
    };
    f64 factor = 1;
    if (norm == NORMALISED) {
        const INPUT* own = row_at(threadIdx.x);
        f64 squares = 0;
        for (int column = 0; column < n_columns; ++column)
            squares += widen(own[column]) * widen(own[column]);
        factor = squares < zero_length_squared ? 0 : 1 / sqrt(squares);
    }
    REAL sum = 0;
    for (int left = 0; left < n_columns; left += WARP) {
        const int n_here = min(WARP, n_columns - left);
        for (int i = warp_id(); i < PANEL && lane_id() < n_here; i += PANEL / WARP)
            strip[i][lane_id()] = row_at(i)[left + lane_id()];
        __syncthreads();
        for (int column = left; column < left + n_here; ++column) {
            const f64 centred = factor * widen(strip[threadIdx.x][column - left]) - centre[column];
            const REAL value = fmin(fmax(centred * scale[column], -largest), largest);
            values[first * n_columns + (i64)column * PANEL + threadIdx.x] = value;
            sum = norm == L1 ? sum + fabs(value) : fma(value, value, sum);
        }
        __syncthreads();
    }
    norms[first + threadIdx.x] = factor == 0 ? sum + scale[0] * scale[0] : sum;
}
