// Defines: REAL. `inputs` are standardised rows, as wide as the first layer.
#include "layers.cuh"

constexpr int THREADS = 256, RESIDENT_BLOCKS = sizeof(REAL) == 4 ? 3 : 1;

// `rule` lists the fields of Rule in __init__.py. Twin: _update_rows in cpu_kernels.py.
DEVICE void update(const f64* rule, REAL rate, i64 count, REAL gradient, REAL penalised,
                   REAL& weight, REAL& mean, REAL& square) {
    const REAL momentum = rule[2], slope = fma(weight, penalised * REAL(rule[5]), gradient) / count;
    if (rule[0] != 0) {
        mean = fma(mean, momentum, slope * REAL(1 - rule[2]));
        square = fma(square, REAL(rule[3]), slope * slope * REAL(1 - rule[3]));
        weight -= mean * rate / (sqrt(square) + REAL(rule[4]));
    } else {
        mean = fma(mean, momentum, -rate * slope);
        weight += rule[1] != 0 ? fma(mean, momentum, -rate * slope) : mean;
    }
}

KERNEL standardise_rows(const REAL* rows, const REAL* centres, const REAL* factors, i64 n_rows,
                        i64 size, i64 width, REAL* inputs) {
    const i64 row = global_thread() / width, unit = global_thread() % width;
    if (row >= n_rows) return;
    inputs[global_thread()] =
        unit < size ? (rows[row * size + unit] - centres[unit]) * factors[unit] : unit == size;
}

// Each block takes every gridDim.x-th tile of the rows in `order`, and has its own partial.
KERNEL __launch_bounds__(THREADS, RESIDENT_BLOCKS) sum_tiles(
    const i32* layers, i32 n_layers, const REAL* settings, i32 tile_rows, i32 stride,
    i32 sums_offset, const REAL* __restrict__ weights, i64 n_weights,
    const REAL* __restrict__ inputs, const i32* codes, const REAL* values, const REAL* row_weights,
    i32 has_codes, i32 has_weights, const i32* __restrict__ order, i32 count, REAL* partials,
    f64* losses) {
    extern __shared__ __align__(16) REAL memory[];
    const Tile tile =
        {(const Layer*)layers, n_layers, settings, memory, tile_rows, stride, sums_offset};
    const Targets targets = {codes, values, row_weights, has_codes != 0, has_weights != 0};
    f64 loss = 0;
    for (int top = blockIdx.x * tile_rows; top < count; top += gridDim.x * tile_rows)
        loss += learn_from_tile(
            tile, weights, inputs, targets, [&](int row) { return (i64)order[top + row]; },
            min(tile_rows, count - top), partials + blockIdx.x * n_weights,
            top >= gridDim.x * tile_rows, [](int, int) {});
    loss = block_reduce(loss, Sum());
    if (threadIdx.x == 0) losses[blockIdx.x] += loss;
}

KERNEL apply_step(const REAL* __restrict__ partials, i32 n_partials, const f64* rule,
                  const f64* rate, i64 count, const REAL* penalised, i64 n_weights, REAL* weights,
                  REAL* state) {
    const i64 at = global_thread();
    if (at >= n_weights) return;
    f64 sum = 0;
#pragma unroll 8
    for (int index = 0; index < n_partials; ++index) sum += partials[index * n_weights + at];
    update(rule, *rate, count, sum, penalised[at], weights[at], state[at], state[n_weights + at]);
}

// One block takes step after step, for batches that fit one tile.
KERNEL __launch_bounds__(2 * THREADS, 1) descend_in_block(
    const i32* layers, i32 n_layers, const REAL* settings, i32 tile_rows, i32 stride,
    i32 sums_offset, REAL* weights, i64 n_weights, const REAL* __restrict__ inputs,
    const i32* codes, const REAL* values, const REAL* row_weights, i32 has_codes, i32 has_weights,
    const i32* __restrict__ order, i32 count, REAL* partials, f64* losses, i32 batch,
    const f64* __restrict__ rule, const f64* rates, const REAL* __restrict__ penalised,
    REAL* state) {
    extern __shared__ __align__(16) REAL memory[];
    const Tile tile =
        {(const Layer*)layers, n_layers, settings, memory, tile_rows, stride, sums_offset};
    const Targets targets = {codes, values, row_weights, has_codes != 0, has_weights != 0};
    f64 loss = 0;
    for (int top = 0; top < count; top += batch) {
        const int n_rows = min(batch, count - top);
        const REAL rate = rates[top / batch];
        const bool updates_first = rule[6] != 0;
        const auto update_range = [&](int start, int stop) {
            for (int at = start + threadIdx.x; at < stop; at += blockDim.x)
                update(rule, rate, n_rows, partials[at], penalised[at], weights[at], state[at],
                       state[n_weights + at]);
            __syncthreads();
        };
        loss += learn_from_tile(
            tile, weights, inputs, targets, [&](int row) { return (i64)order[top + row]; }, n_rows,
            partials, false, [&](int start, int stop) {
                if (updates_first) update_range(start, stop);
            });
        if (!updates_first) update_range(0, n_weights);
    }
    loss = block_reduce(loss, Sum());
    if (threadIdx.x == 0) losses[0] += loss;
}

// The rest stand between cuBLAS's products, for networks too wide for a tile.

// Also writes the 1 that meets the biases, and zeros after it. `sums` may be `values`.
KERNEL activate_units(const REAL* settings, const REAL* sums, i64 n_cells, i64 size, i64 width,
                      REAL* values) {
    const i64 at = global_thread(), unit = at % width;
    if (at < n_cells)
        values[at] = unit < size ? hidden_activation(settings).value(sums[at]) : unit == size;
}

KERNEL scale_by_slopes(const REAL* settings, const REAL* sums, const REAL* values, i64 n_cells,
                       i64 size, i64 width, REAL* errors) {
    const i64 at = global_thread();
    if (at >= n_cells) return;
    const REAL slope = hidden_activation(settings).slope(sums[at], values[at]);
    errors[at] = at % width < size ? errors[at] * slope : 0;
}

// A warp for each row.
KERNEL measure_losses(const REAL* settings, const i32* codes, const REAL* values,
                      const REAL* row_weights, i32 has_codes, i32 has_weights, const i32* order,
                      i32 count, i32 size, i64 width, REAL* sums, f64* losses) {
    const i64 row = global_thread() / WARP;
    if (row >= count) return;
    const Targets targets = {codes, values, row_weights, has_codes != 0, has_weights != 0};
    REAL loss = loss_and_errors<WARP>(settings, targets, order[row], sums + row * width, size, 1);
    loss = warp_reduce(loss, Sum());
    if (lane_id() == 0) losses[row] += loss;
}
