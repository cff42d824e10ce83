// Defines: REAL. `inputs` are standardised rows, as wide as the first layer.
#include "../../_cuda/subnormal.cuh"
#include "layers.cuh"

constexpr int THREADS = 256, RESIDENT_BLOCKS = sizeof(REAL) == 4 ? 3 : 1;

// As in __init__.py. Twin: _update_rows in cpu_kernels.py.
struct Rule {
    bool is_adam, is_nesterov, updates_first;
    f64 momentum, square_momentum, epsilon, penalty;

    DEVICE void update(REAL rate, i64 count, REAL gradient, REAL penalised, REAL& weight,
                       REAL& mean, REAL& square) const {
        const REAL decay = momentum, g = fma(weight, penalised * REAL(penalty), gradient) / count;
        if (is_adam) {
            mean = fma(mean, decay, g * REAL(1 - momentum));
            square = fma(square, REAL(square_momentum), g * g * REAL(1 - square_momentum));
            weight -= mean * rate / (sqrt(square) + REAL(epsilon));
        } else {
            mean = fma(mean, decay, -rate * g);
            weight += is_nesterov ? fma(mean, decay, -rate * g) : mean;
        }
    }
};

KERNEL standardise_rows(const REAL* rows, const REAL* centres, const REAL* factors, i64 n_rows,
                        i64 size, i64 width, REAL* inputs) {
    const i64 row = global_thread() / width, unit = global_thread() % width;
    if (row >= n_rows) return;
    REAL value = unit == size;
    if (unit < size)
        value = scaled_difference<REAL>(rows[row * size + unit], centres[unit], factors[unit], 0);
    inputs[global_thread()] = value;
}

// Each block takes every gridDim.x-th tile of the rows in `order`, and has its own partial.
KERNEL __launch_bounds__(THREADS, RESIDENT_BLOCKS) sum_tiles(
    const Tile tile, const Loss loss, const REAL* __restrict__ weights, i64 n_weights,
    const REAL* __restrict__ inputs, const i32* __restrict__ order, i32 count, REAL* partials,
    f64* losses) {
    const int tile_rows = tile.n_rows;
    f64 total = 0;
    for (int top = blockIdx.x * tile_rows; top < count; top += gridDim.x * tile_rows)
        total += learn_from_tile(
            tile, weights, inputs, loss, [&](int row) { return (i64)order[top + row]; },
            min(tile_rows, count - top), partials + blockIdx.x * n_weights,
            top >= gridDim.x * tile_rows, [](int, int) {});
    total = block_reduce(total, Sum());
    if (threadIdx.x == 0) losses[blockIdx.x] += total;
}

KERNEL apply_step(const REAL* __restrict__ partials, i32 n_partials, const Rule rule,
                  const f64* rate, i64 count, const REAL* penalised, i64 n_weights, REAL* weights,
                  REAL* state) {
    const i64 at = global_thread();
    if (at >= n_weights) return;
    f64 sum = 0;
#pragma unroll 8
    for (int index = 0; index < n_partials; ++index) sum += partials[index * n_weights + at];
    rule.update(*rate, count, sum, penalised[at], weights[at], state[at], state[n_weights + at]);
}

// One block takes step after step, for batches that fit one tile.
KERNEL __launch_bounds__(2 * THREADS, 1) descend_in_block(
    const Tile tile, const Loss loss, const Rule rule, REAL* weights, i64 n_weights, REAL* state,
    const REAL* __restrict__ inputs, const i32* __restrict__ order, i32 count, i32 batch,
    const f64* rates, const REAL* __restrict__ penalised, REAL* partials, f64* losses) {
    f64 total = 0;
    for (int top = 0; top < count; top += batch) {
        const int n_rows = min(batch, count - top);
        const REAL rate = rates[top / batch];
        const auto update_range = [&](int start, int stop) {
            for (int at = start + threadIdx.x; at < stop; at += blockDim.x)
                rule.update(rate, n_rows, partials[at], penalised[at], weights[at], state[at],
                            state[n_weights + at]);
            __syncthreads();
        };
        total += learn_from_tile(
            tile, weights, inputs, loss, [&](int row) { return (i64)order[top + row]; }, n_rows,
            partials, false, [&](int start, int stop) {
                if (rule.updates_first) update_range(start, stop);
            });
        if (!rule.updates_first) update_range(0, n_weights);
    }
    total = block_reduce(total, Sum());
    if (threadIdx.x == 0) losses[0] += total;
}

// The rest stand between cuBLAS's products, for networks too wide for a tile.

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
KERNEL measure_losses(const Loss loss, const i32* order, i32 count, i32 size, i64 width, REAL* sums,
                      f64* losses) {
    const i64 row = global_thread() / WARP;
    if (row >= count) return;
    REAL total = loss_and_errors<WARP>(loss, order[row], sums + row * width, size, 1);
    total = warp_reduce(total, Sum());
    if (lane_id() == 0) losses[row] += total;
}
