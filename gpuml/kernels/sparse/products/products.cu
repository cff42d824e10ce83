// Twin of cpu.py. A warp takes one segment: a row, or a piece of a long one. Transposed products
// read the transposed matrix, so that nothing is added atomically.
#include "../../_cuda/common.cuh"

// `group` neighbouring lanes, a power of two, take as many outputs of one cell.
KERNEL multiply(const i64* __restrict__ starts, i64 n_segments, const i32* __restrict__ columns,
                const REAL* __restrict__ values, const f64* __restrict__ dense, i32 width,
                i32 group, f64* __restrict__ found) {
    const i64 n_tiles = (width + group - 1) / group, task = global_thread() / WARP;
    const i64 segment = task / n_tiles;
    if (segment >= n_segments) return;
    const int output = task % n_tiles * group + lane_id() % group, step = WARP / group;
    const i64 end = starts[segment + 1];
    f64 sum = 0;
    if (output < width) {
#pragma unroll 4
        for (i64 cell = starts[segment] + lane_id() / group; cell < end; cell += step)
            sum = fma(widen(values[cell]), dense[(i64)columns[cell] * width + output], sum);
    }
    for (int apart = WARP / 2; apart >= group; apart /= 2)
        sum += __shfl_xor_sync(ALL_LANES, sum, apart);
    if (lane_id() < group && output < width) found[segment * width + output] = sum;
}

// The cells are those of the transposed matrix, and a block takes one of its rows.
KERNEL sum_stored(const i64* starts, const i32* rows, const REAL* values, const f64* origin,
                  const f64* weights, f64* found) {
    const i64 column = blockIdx.x;
    f64 total = 0, sum = 0, squares = 0, largest = 0;
    for (i64 cell = starts[column] + threadIdx.x; cell < starts[column + 1]; cell += blockDim.x) {
        const f64 weight = weights[rows[cell]], x = widen(values[cell]);
        if (weight == 0) continue;
        const f64 deviation = x - origin[column];
        total += weight;
        sum += weight * deviation;
        squares += weight * deviation * deviation;
        largest = fmax(largest, fabs(x));
    }
    total = block_reduce(total, Sum());
    sum = block_reduce(sum, Sum());
    squares = block_reduce(squares, Sum());
    largest = block_reduce(largest, Greatest());
    if (threadIdx.x == 0) {
        f64* own = found + 4 * column;
        own[0] = total, own[1] = sum, own[2] = squares, own[3] = largest;
    }
}
