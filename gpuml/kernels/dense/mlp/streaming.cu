// A linear model's gradient in one reading of the rows, which are standardised in registers.
// LANES threads share a row. Each keeps the weights and the gradient of its COLUMNS columns in
// registers, and takes ROWS rows at a time.
// Defines: REAL, LOSS, OUTPUT, OUTPUTS, LANES, COLUMNS, ROWS, THREADS and BLOCKS.
#include "../../_cuda/subnormal.cuh"
#include "units.cuh"

constexpr int GROUPS = THREADS / LANES, STEP = GROUPS * ROWS, SCORES = STEP * OUTPUTS;

// The most lanes, up to `limit`, that each of `count` sums can have.
DEVICE constexpr int lanes_for(int count, int limit) {
    int lanes = 1;
    while (2 * lanes <= limit && 2 * lanes <= WARP && 2 * lanes * count <= THREADS) lanes *= 2;
    return lanes;
}
constexpr int SCORE_LANES = lanes_for(SCORES, LANES);
// The losses take whole warps.
constexpr int LOSS_LANES = lanes_for(STEP, OUTPUTS * STEP > WARP ? OUTPUTS : WARP / STEP);
constexpr int STRIDE = LANES + (LANES > SCORE_LANES ? SCORE_LANES : 0);  // against bank conflicts

// Each block takes every gridDim.x-th STEP rows, and writes one partial.
KERNEL __launch_bounds__(THREADS, BLOCKS) stream_rows(
    const Batch batch, Loss loss, const REAL* __restrict__ rows, const REAL* __restrict__ centres,
    const REAL* __restrict__ factors, i32 n_columns, const REAL* __restrict__ weights, i32 width,
    i64 n_weights, REAL* __restrict__ partials) {
    __shared__ REAL terms[SCORES * STRIDE];
    __shared__ REAL scores[SCORES];
    __shared__ REAL biases[OUTPUTS];
    loss.kind = LOSS, loss.output.kind = OUTPUT;
    const int lane = threadIdx.x % LANES, group = threadIdx.x / LANES;
    // Only the last of a thread's columns can lie past the edge. It then has no weights.
    const int last = min(lane + (COLUMNS - 1) * LANES, n_columns - 1);
    const auto column = [&](int c) { return c < COLUMNS - 1 ? lane + c * LANES : last; };

    // The biases' gradient comes after that of the columns.
    REAL centre[COLUMNS], factor[COLUMNS], own[COLUMNS][OUTPUTS], gradient[COLUMNS + 1][OUTPUTS] = {};
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
        centre[c] = centres[column(c)], factor[c] = factors[column(c)];
#pragma unroll
        for (int k = 0; k < OUTPUTS; ++k)
            own[c][k] = lane + c * LANES < n_columns ? weights[column(c) * width + k] : 0;
    }
    if (threadIdx.x < OUTPUTS) biases[threadIdx.x] = weights[n_columns * width + threadIdx.x];

    CompensatedSum total;
#pragma unroll 1
    for (int top = blockIdx.x * STEP; top < batch.count; top += gridDim.x * STEP) {
        const auto row_at = [&](int index) { return batch.first + min(top + index, batch.count - 1); };
        REAL x[ROWS][COLUMNS];
#pragma unroll
        for (int r = 0; r < ROWS; ++r)
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c)
                x[r][c] = rows[row_at(r * GROUPS + group) * n_columns + column(c)];
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c)
                x[r][c] = scaled_difference<REAL>(x[r][c], centre[c], factor[c], 0);
#pragma unroll
            for (int k = 0; k < OUTPUTS; ++k) {
                REAL sum = 0;
#pragma unroll
                for (int c = 0; c < COLUMNS; ++c) sum = fma(x[r][c], own[c][k], sum);
                terms[((r * GROUPS + group) * OUTPUTS + k) * STRIDE + lane] = sum;
            }
        }
        __syncthreads();
#pragma unroll
        for (int first = 0; first < SCORES; first += THREADS / SCORE_LANES) {
            const int item = first + threadIdx.x / SCORE_LANES, part = threadIdx.x % SCORE_LANES;
            REAL sum = 0;
            if (item < SCORES)
#pragma unroll
                for (int at = 0; at < LANES; at += SCORE_LANES) sum += terms[item * STRIDE + at + part];
            sum = group_reduce<SCORE_LANES>(sum, Sum());
            if (item < SCORES && part == 0) scores[item] = sum + biases[item % OUTPUTS];
        }
        __syncthreads();
#pragma unroll 1
        for (int item = threadIdx.x; item < STEP * LOSS_LANES; item += THREADS) {
            const int row = item / LOSS_LANES;
            const auto z = [&](int k) -> REAL& { return scores[row * OUTPUTS + k]; };
            const bool counts = top + row < batch.count;
            total.add(loss_and_errors<LOSS_LANES>(loss, row_at(row), counts, OUTPUTS, z));
        }
        __syncthreads();
#pragma unroll
        for (int r = 0; r < ROWS; ++r)
#pragma unroll
            for (int k = 0; k < OUTPUTS; ++k) {
                const REAL error = scores[(r * GROUPS + group) * OUTPUTS + k];
#pragma unroll
                for (int c = 0; c < COLUMNS; ++c) gradient[c][k] = fma(x[r][c], error, gradient[c][k]);
                gradient[COLUMNS][k] += error;
            }
    }

    REAL* partial = partials + blockIdx.x * n_weights;
#pragma unroll
    for (int c = 0; c <= COLUMNS; ++c) {
#pragma unroll
        for (int k = 0; k < OUTPUTS; ++k) terms[threadIdx.x * OUTPUTS + k] = gradient[c][k];
        __syncthreads();
        const int first = c < COLUMNS ? c * LANES : n_columns;
        const int count = c < COLUMNS ? min(LANES, n_columns - first) : 1;
#pragma unroll 1
        for (int item = threadIdx.x; item < count * OUTPUTS; item += THREADS) {
            REAL sum = 0;
#pragma unroll 4
            for (int other = 0; other < GROUPS; ++other) sum += terms[other * LANES * OUTPUTS + item];
            partial[(first + item / OUTPUTS) * width + item % OUTPUTS] = sum;
        }
        __syncthreads();
    }
    const f64 sum = block_reduce(total.value(), Sum());
    if (threadIdx.x == 0) batch.record(blockIdx.x, sum);
}
