// The steps between other kernels and cuBLAS's products. Defines: REAL.
#include "../../_cuda/subnormal.cuh"
#include "rule.cuh"
#include "units.cuh"

// `inputs` are as wide as the first layer, with the 1 that meets the biases.
KERNEL standardise_rows(const REAL* rows, const REAL* centres, const REAL* factors, i64 n_rows,
                        i64 size, i64 width, REAL* inputs) {
    const i64 row = global_thread() / width, unit = global_thread() % width;
    if (row >= n_rows) return;
    REAL value = unit == size;
    if (unit < size)
        value = scaled_difference<REAL>(rows[row * size + unit], centres[unit], factors[unit], 0);
    inputs[global_thread()] = value;
}

// Also writes the 1 that meets the biases, and zeros after it. `sums` may be `values`.
KERNEL activate_units(const Activation activation, const REAL* sums, i64 n_cells, i64 size,
                      i64 width, REAL* values) {
    const i64 at = global_thread(), unit = at % width;
    if (at < n_cells)
        values[at] = unit < size ? activation.value(sums[at]) : unit == size;
}

KERNEL scale_by_derivatives(const Activation activation, const REAL* sums, const REAL* values,
                            i64 n_cells, i64 size, i64 width, REAL* errors) {
    const i64 at = global_thread();
    if (at >= n_cells) return;
    const REAL derivative = activation.derivative(sums[at], values[at]);
    errors[at] = at % width < size ? errors[at] * derivative : 0;
}

// A warp for each row.
KERNEL measure_losses(const Loss loss, const Batch batch, i32 size, i64 width, REAL* sums) {
    const i64 row = global_thread() / WARP;
    if (row >= batch.count) return;
    const auto z = [&](int unit) -> REAL& { return sums[row * width + unit]; };
    const REAL own = loss_and_errors<WARP>(loss, batch.row(row), true, size, z);
    const REAL total = warp_reduce(own, Sum());
    if (lane_id() == 0) batch.record(row, total);
}

// A block takes WARP weights, and its warps share out the partials. Only the first gets the sums.
DEVICE f64 sum_of(const REAL* partials, int n_partials, i64 n_weights, i64 at) {
    __shared__ f64 sums[WARP][WARP];
    f64 sum = 0;
    if (at < n_weights)
#pragma unroll 4
        for (int index = warp_id(); index < n_partials; index += warp_count())
            sum += partials[index * n_weights + at];
    sums[warp_id()][lane_id()] = sum;
    __syncthreads();
    if (warp_id() == 0)
        for (int warp = 1; warp < warp_count(); ++warp) sum += sums[warp][lane_id()];
    return sum;
}

// `totals` gets the gradient, and after it the loss, for which there is one more block.
KERNEL sum_partials(const REAL* __restrict__ partials, i32 n_partials, i64 n_weights,
                    const f64* __restrict__ losses, i32 n_losses, f64* totals) {
    if (blockIdx.x == gridDim.x - 1) {
        f64 loss = 0;
#pragma unroll 8
        for (int index = threadIdx.x; index < n_losses; index += blockDim.x) loss += losses[index];
        loss = block_reduce(loss, Sum());
        if (threadIdx.x == 0) totals[n_weights] = loss;
        return;
    }
    const i64 at = (i64)blockIdx.x * WARP + lane_id();
    const f64 sum = sum_of(partials, n_partials, n_weights, at);
    if (warp_id() == 0 && at < n_weights) totals[at] = sum;
}

KERNEL apply_partials(const REAL* __restrict__ partials, i32 n_partials, i64 n_weights,
                      const Rule rule, const REAL* rate, REAL count, const REAL* penalised,
                      REAL* weights, REAL* state) {
    const i64 at = (i64)blockIdx.x * WARP + lane_id();
    const f64 sum = sum_of(partials, n_partials, n_weights, at);
    if (warp_id() == 0 && at < n_weights)
        rule.update(*rate, count, sum, penalised[at], weights[at], state[at], state[n_weights + at]);
}
