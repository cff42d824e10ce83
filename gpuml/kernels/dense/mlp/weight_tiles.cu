// Backpropagation for few rows. Large layers are cut into tiles, small ones are taken row by row,
// and the block that sums a tile of the gradient also updates its weights. Defines: REAL.
#include "blocks.cuh"
#include "rule.cuh"
#include "units.cuh"

constexpr int THREADS = 256, WARPS = THREADS / WARP, TILE_HEIGHT = 16, TILE_WIDTH = 32;

// One row of the table that describes a network.
struct Layer { i32 size, width, offset, first_unit, first_tile; };

// Each row of the batch has `stride` values, with a 1 after each layer's, and as many errors.
// Until a unit has its error, that place holds its sum. The inputs come first, and are gathered
// there only for the gradient.
struct Units {
    const i32* table;
    i32 n_layers;
    i64 stride;
    const REAL* inputs;
    REAL *all_values, *all_errors;
    Activation hidden;

    DEVICE Layer layer(int index) const { return ((const Layer*)table)[index]; }
    DEVICE const REAL* values(const Batch& batch, const Layer& layer, int row) const {
        if (layer.first_unit == 0) return inputs + batch.row(row) * layer.width;
        return all_values + min(row, batch.count - 1) * stride + layer.first_unit;
    }
    DEVICE const REAL* errors(const Batch& batch, const Layer& layer, int row) const {
        return all_errors + min(row, batch.count - 1) * stride + layer.first_unit;
    }
    DEVICE void keep_sum(const Layer& layer, int row, int unit, REAL sum) const {
        const i64 at = row * stride + layer.first_unit + unit;
        all_errors[at] = sum;
        all_values[at] = hidden.value(sum);
    }
    DEVICE void keep_error(const Layer& layer, int row, int unit, REAL sum) const {
        const i64 at = row * stride + layer.first_unit + unit;
        all_errors[at] = sum * hidden.derivative(all_errors[at], all_values[at]);
    }
};

// One tile of a product, whose depth the warps share out. `left(i, k, count)` and
// `right(j, k, count)` load blocks with `count` terms, and `finish(i, j, sum)` takes each result.
template <bool LEFT_ALONG, bool RIGHT_ALONG, typename Left, typename Right, typename Finish>
DEVICE void multiply_tile(int tile, int height, int width, int depth, Left left, Right right,
                          Finish finish) {
    __shared__ __align__(16) REAL parts[WARPS][TILE_HEIGHT][TILE_WIDTH];
    const int across = (width + TILE_WIDTH - 1) / TILE_WIDTH;
    const int top = tile / across * TILE_HEIGHT, start = tile % across * TILE_WIDTH;
    const int i = lane_id() / (TILE_WIDTH / 4) * 4, j = lane_id() % (TILE_WIDTH / 4) * 4;
    Block sums = {};
    const auto add = [&](int k, int count) {
        add_product<LEFT_ALONG, RIGHT_ALONG>(sums, left(top + i, k, count), right(start + j, k, count));
    };
    if (top + i < height && start + j < width) {
        int k = 4 * warp_id();
#pragma unroll(sizeof(REAL) == 4 ? 2 : 1)
        for (; k + 4 <= depth; k += 4 * WARPS) add(k, 4);
        if (k < depth) add(k, depth - k);
    }
#pragma unroll
    for (int line = 0; line < 4; ++line) four(&parts[warp_id()][i + line][j]) = sums.lines[line];
    __syncthreads();
#pragma unroll
    for (int first = 0; first < TILE_HEIGHT; first += WARPS) {
        const int line = first + warp_id();
        REAL sum = 0;
#pragma unroll
        for (int warp = 0; warp < WARPS; ++warp) sum += parts[warp][line][lane_id()];
        if (top + line < height && start + lane_id() < width)
            finish(top + line, start + lane_id(), sum);
    }
}

DEVICE Block weight_block(const REAL* weights, const Layer& in, const Layer& out, int i, int j) {
    return block_of([&](int line) { return weights + (in.offset + (i + line) * out.width + j); });
}

// A block's four rows, which are found once.
struct FourRows {
    const REAL* starts[4];

    DEVICE Block at(int unit) const {
        return block_of([&](int line) { return starts[line] + unit; });
    }
};

template <typename Start> DEVICE FourRows rows_of_thread(int width, Start start) {
    const int across = (width + TILE_WIDTH - 1) / TILE_WIDTH;
    const int top = blockIdx.x / across * TILE_HEIGHT + lane_id() / (TILE_WIDTH / 4) * 4;
    return {{start(top), start(top + 1), start(top + 2), start(top + 3)}};
}

KERNEL __launch_bounds__(THREADS) forward_tiles(const Units units, const Batch batch, i32 index,
                                                const REAL* __restrict__ weights) {
    const Layer in = units.layer(index), out = units.layer(index + 1);
    const FourRows values =
        rows_of_thread(out.size, [&](int row) { return units.values(batch, in, row); });
    multiply_tile<true, false>(
        blockIdx.x, batch.count, out.size, 4 * fours(in.size + 1),
        [&](int, int i, int) { return values.at(i); },
        [&](int j, int i, int) { return weight_block(weights, in, out, i, j); },
        [&](int row, int j, REAL sum) { units.keep_sum(out, row, j, sum); });
}

KERNEL __launch_bounds__(THREADS) backward_tiles(const Units units, const Batch batch, i32 index,
                                                 const REAL* __restrict__ weights) {
    const Layer in = units.layer(index), out = units.layer(index + 1);
    const FourRows errors =
        rows_of_thread(in.size, [&](int row) { return units.errors(batch, out, row); });
    multiply_tile<true, true>(
        blockIdx.x, batch.count, in.size, 4 * fours(out.size),
        [&](int, int j, int) { return errors.at(j); },
        [&](int i, int j, int) { return weight_block(weights, in, out, i, j); },
        [&](int row, int i, REAL sum) { units.keep_error(in, row, i, sum); });
}

// `finish(at, is_bias, sum)` takes the gradient of each weight in a tile.
template <typename Finish>
DEVICE void sum_tile(const Units& units, const Batch& batch, int tile, Finish finish) {
    int index = 0;
    while (tile >= units.layer(index + 1).first_tile) ++index;
    const Layer in = units.layer(index), out = units.layer(index + 1);
    const auto rows_from = [&](const REAL* start) {
        return [start, stride = units.stride](int unit, int row, int count) {
            Block block = {};
#pragma unroll
            for (int line = 0; line < 4; ++line)
                if (line < count) block.lines[line] = four(start + unit + (row + line) * stride);
            return block;
        };
    };
    multiply_tile<false, false>(
        tile - in.first_tile, in.size + 1, out.size, batch.count,
        rows_from(units.all_values + in.first_unit), rows_from(units.all_errors + out.first_unit),
        [&](int i, int j, REAL sum) { finish(in.offset + (i64)i * out.width + j, i == in.size, sum); });
}

KERNEL __launch_bounds__(THREADS) gradient_tiles(const Units units, const Batch batch,
                                                 REAL* gradient) {
    sum_tile(units, batch, blockIdx.x, [&](i64 at, bool, REAL sum) { gradient[at] = sum; });
}

KERNEL __launch_bounds__(THREADS) update_tiles(const Units units, const Batch batch, i32 first_tile,
                                               const Rule rule, const REAL* rate, REAL* weights,
                                               REAL* means, REAL* squares) {
    const REAL own_rate = *rate;
    sum_tile(units, batch, first_tile + blockIdx.x, [&](i64 at, bool is_bias, REAL sum) {
        rule.update(own_rate, batch.count, sum, !is_bias, weights[at], means[at], squares[at]);
    });
}

// How many lanes share each of `count` sums of `depth` terms, so that the block is kept busy.
DEVICE int lanes_for(int count, int depth) {
    int lanes = 1;
    while (lanes < WARP && 2 * lanes * count <= blockDim.x && 2 * lanes <= depth) lanes *= 2;
    return lanes;
}

DEVICE void forward_row(const Units& units, const Batch& batch, int index, int row,
                        const REAL* weights) {
    const Layer in = units.layer(index), out = units.layer(index + 1);
    const REAL* values = units.values(batch, in, row);
    const int lanes = lanes_for(fours(out.size), in.size), across = WARP / lanes;
    for (int first = 4 * across * warp_id(); first < out.size; first += 4 * across * warp_count()) {
        const int j = first + 4 * (lane_id() & (across - 1)), part = lane_id() / across;
        Four sums = {};
        if (j < out.size)
#pragma unroll 4
            for (int i = part; i <= in.size; i += lanes) {
                const Four own = four(weights + (in.offset + i * out.width + j));
#pragma unroll
                for (int k = 0; k < 4; ++k) sums.at[k] = fma(values[i], own.at[k], sums.at[k]);
            }
        sum_over_lanes(sums, across);
#pragma unroll
        for (int k = 0; k < 4; ++k)
            if (part == 0 && j + k < out.size) units.keep_sum(out, row, j + k, sums.at[k]);
    }
    __syncthreads();
}

DEVICE void backward_row(const Units& units, const Batch& batch, int index, int row,
                         const REAL* weights) {
    const Layer in = units.layer(index), out = units.layer(index + 1);
    const REAL* errors = units.errors(batch, out, row);
    const int lanes = lanes_for(in.size, fours(out.size)), down = WARP / lanes;
    for (int first = down * warp_id(); first < in.size; first += down * warp_count()) {
        const int i = first + lane_id() / lanes, part = lane_id() & (lanes - 1);
        REAL sum = 0;
        if (i < in.size)
#pragma unroll 4
            for (int j = 4 * part; j < out.size; j += 4 * lanes) {
                const Four own = four(weights + (in.offset + i * out.width + j));
                const Four error = four(errors + j);
#pragma unroll
                for (int k = 0; k < 4; ++k) sum = fma(own.at[k], error.at[k], sum);
            }
        for (int step = 1; step < lanes; step *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
        if (part == 0 && i < in.size) units.keep_error(in, row, i, sum);
    }
    __syncthreads();
}

// From layer `first` to the outputs' errors. The first warp gets the loss.
DEVICE REAL loss_of_row(const Units& units, const Batch& batch, const Loss& targets, int first,
                        int row, const REAL* weights) {
    for (int index = first; index < units.n_layers - 1; ++index)
        forward_row(units, batch, index, row, weights);
    const Layer last = units.layer(units.n_layers - 1);
    REAL *sums = units.all_errors + row * units.stride + last.first_unit, loss = 0;
    if (warp_id() == 0) {
        const auto z = [&](int unit) -> REAL& { return sums[unit]; };
        loss = warp_reduce(loss_and_errors<WARP>(targets, batch.row(row), true, last.size, z), Sum());
    }
    __syncthreads();
    return loss;
}

// A block takes one row forwards and back through the layers from `first` on.
KERNEL __launch_bounds__(THREADS) pass_rows(const Units units, const Batch batch, const Loss loss,
                                            i32 first, const REAL* __restrict__ weights) {
    const REAL* inputs = units.values(batch, units.layer(0), blockIdx.x);
#pragma unroll 4
    for (int i = 4 * threadIdx.x; i <= units.layer(0).size; i += 4 * blockDim.x)
        four(units.all_values + blockIdx.x * units.stride + i) = four(inputs + i);
    const REAL own = loss_of_row(units, batch, loss, first, blockIdx.x, weights);
    if (threadIdx.x == 0) batch.record(blockIdx.x, own);
    for (int index = units.n_layers - 2; index >= max(first, 1); --index)
        backward_row(units, batch, index, blockIdx.x, weights);
}

// One block takes a step for each of the rows in turn.
KERNEL __launch_bounds__(2 * THREADS) descend_online(const Units units, const Batch rows,
                                                     const Loss loss, const Rule rule,
                                                     const REAL* rates, REAL* weights, REAL* means,
                                                     REAL* squares) {
    CompensatedSum total;
    Batch batch = rows;
    batch.count = 1;
    for (int step = 0; step < rows.count; ++step, ++batch.first) {
        const REAL rate = rates[step];
        total.add(loss_of_row(units, batch, loss, 0, 0, weights));
        for (int index = units.n_layers - 2; index >= 0; --index) {
            if (index && !rule.updates_first) backward_row(units, batch, index, 0, weights);
            const Layer in = units.layer(index), out = units.layer(index + 1);
            const REAL *values = units.values(batch, in, 0), *errors = units.errors(batch, out, 0);
            const int across = fours(out.size);
            for (int item = threadIdx.x; item < (in.size + 1) * across; item += blockDim.x) {
                const int i = item / across, j = 4 * (item % across);
                const int at = in.offset + i * out.width + j;
                Four own = four(weights + at), mean = four(means + at), square = four(squares + at);
                const Four error = four(errors + j);
#pragma unroll
                for (int k = 0; k < 4; ++k)
                    rule.update(rate, 1, values[i] * error.at[k], i < in.size, own.at[k], mean.at[k],
                                square.at[k]);
                four(weights + at) = own, four(means + at) = mean, four(squares + at) = square;
            }
            if (!index || rule.updates_first) __syncthreads();
            if (index && rule.updates_first) backward_row(units, batch, index, 0, weights);
        }
    }
    if (threadIdx.x == 0) rows.record(0, total.value());
}
