// A tile of rows forwards and backwards through the layers, in one thread block's shared memory.
// A unit's values for the tile's rows are consecutive, and each thread sums a 4 x 4 register block.
// Errors take the place of values as soon as those have given their gradient.
#include "units.cuh"

struct __align__(16) Four { REAL at[4]; };

// One row of the table that describes a network.
struct Layer { i32 size, width, offset, first_unit; };

struct Tile {
    const i32* table;
    i32 n_layers, n_rows, stride;
    i32 sums_offset;  // from a value to its sum, if the activation's derivative needs that
    Activation hidden;

    DEVICE Layer layer(int index) const { return ((const Layer*)table)[index]; }
    DEVICE REAL* units(const Layer& layer) const {
        extern __shared__ __align__(16) REAL memory[];
        return memory + layer.first_unit * stride;
    }
};

DEVICE int fours(int count) { return (count + 3) / 4; }
DEVICE Four& four(REAL* address) { return *(Four*)address; }
DEVICE Four four(const REAL* address) { return *(const Four*)address; }

DEVICE void add_outer_product(Four (&sums)[4], const Four& left, const Four& right) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[i].at[j] = fma(left.at[i], right.at[j], sums[i].at[j]);
}

// Calls `add(sums, block, first, step)` for every step-th of `depth` terms, then `finish`.
// Where blocks are few, neighbouring lanes share one, which shortens the chain of loads.
template <typename Add, typename Finish>
DEVICE void for_each_block(int n_blocks, int depth, Add add, Finish finish) {
    int n_parts = 1;
    while (n_parts < WARP && 2 * n_parts * n_blocks <= blockDim.x && 8 * n_parts <= depth)
        n_parts *= 2;
    for (int item = threadIdx.x; item - lane_id() < n_blocks * n_parts; item += blockDim.x) {
        const int block = item / n_parts, part = item % n_parts;
        Four sums[4] = {};
        if (block < n_blocks) add(sums, block, part, n_parts);
        for (int step = 1; step < n_parts; step *= 2)
#pragma unroll
            for (int k = 0; k < 16; ++k)
                sums[k / 4].at[k % 4] += __shfl_xor_sync(ALL_LANES, sums[k / 4].at[k % 4], step);
        if (block < n_blocks && part == 0) finish(sums, block);
    }
    __syncthreads();
}

// `row_at(i)` is the training row for row i of the tile. Rows past `count` are zero.
template <typename Rows>
DEVICE void load_tile(const Tile& tile, const REAL* __restrict__ inputs, Rows row_at, int count) {
    const Layer first = tile.layer(0);
    const int n_fours = fours(first.size), half = tile.n_rows / 2;
    // Neighbouring threads share a 32-byte sector of a row, and write to different banks.
    for (int item = threadIdx.x; item < (n_fours + 1) / 2 * 4 * half; item += blockDim.x) {
        const int row = item / 2 % tile.n_rows, unit = 4 * (item / (4 * half) * 2 + item % 2);
        if (unit >= first.size) continue;
        const Four values = row < count ? four(inputs + row_at(row) * first.width + unit) : Four{};
#pragma unroll
        for (int k = 0; k < 4; ++k) tile.units(first)[(unit + k) * tile.stride + row] = values.at[k];
    }
    __syncthreads();
}

// The last layer is left with its sums.
DEVICE void run_forwards(const Tile& tile, const REAL* weights) {
    const Activation activation = tile.hidden;
    const int across = tile.n_rows / 4;
    for (int index = 1; index < tile.n_layers; ++index) {
        const Layer in = tile.layer(index - 1), out = tile.layer(index);
        auto add = [&](Four (&sums)[4], int block, int first, int step) {
            const REAL* matrix = weights + in.offset + block / across * 4;
            const REAL* values = tile.units(in) + block % across * 4;
#pragma unroll 4
            for (int i = first; i < in.size; i += step)
                add_outer_product(sums, four(matrix + i * out.width),
                                  four(values + i * tile.stride));
            if (first == 0)
                add_outer_product(sums, four(matrix + in.size * out.width), {{1, 1, 1, 1}});
        };
        for_each_block(across * fours(out.size), in.size, add, [&](Four (&sums)[4], int block) {
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                REAL* target =
                    tile.units(out) + (block / across * 4 + j) * tile.stride + block % across * 4;
                if (index < tile.n_layers - 1) {
                    if (tile.sums_offset) four(target + tile.sums_offset) = sums[j];
#pragma unroll
                    for (int k = 0; k < 4; ++k) sums[j].at[k] = activation.value(sums[j].at[k]);
                }
                four(target) = sums[j];
            }
        });
    }
}

// A block's units are spread out, so that neighbouring threads read different banks.
DEVICE void sum_gradient(const Tile& tile, Layer in, Layer out, REAL* gradient, bool adds) {
    const int down = fours(in.size), across = fours(out.size);
    const REAL *values = tile.units(in), *errors = tile.units(out);
    for (int block = threadIdx.x; block < down * across; block += blockDim.x) {
        const int top = block / across, left = block % across;
        REAL sums[4][4] = {};
        for (int row = 0; row < tile.n_rows; row += 4) {
            Four right[4];
#pragma unroll
            for (int j = 0; j < 4; ++j)
                right[j] = four(errors + (left + j * across) * tile.stride + row);
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const Four value = four(values + (top + i * down) * tile.stride + row);
#pragma unroll
                for (int k = 0; k < 16; ++k)
                    sums[i][k % 4] = fma(value.at[k / 4], right[k % 4].at[k / 4], sums[i][k % 4]);
            }
        }
#pragma unroll
        for (int k = 0; k < 16; ++k) {
            const int i = top + k / 4 * down, j = left + k % 4 * across;
            if (i >= in.size || j >= out.size) continue;
            gradient[i * out.width + j] =
                sums[k / 4][k % 4] + (adds ? gradient[i * out.width + j] : 0);
        }
    }
    // From the last thread down, since the last are the likeliest to have had no block.
    for (int j = blockDim.x - 1 - threadIdx.x; j < out.size; j += blockDim.x) {
        REAL sum = adds ? gradient[in.size * out.width + j] : 0;
        for (int row = 0; row < tile.n_rows; row += 4) {
            const Four error = four(errors + j * tile.stride + row);
            sum += (error.at[0] + error.at[1]) + (error.at[2] + error.at[3]);
        }
        gradient[in.size * out.width + j] = sum;
    }
    __syncthreads();
}

DEVICE void pass_errors_back(const Tile& tile, Layer in, Layer out, const REAL* matrix) {
    const Activation activation = tile.hidden;
    const int across = tile.n_rows / 4;
    auto add = [&](Four (&sums)[4], int block, int first, int step) {
        const int unit = block / across * 4;
        const REAL* errors = tile.units(out) + block % across * 4;
        for (int j = 4 * first; j < out.size; j += 4 * step) {
            Four outgoing[4];
#pragma unroll
            for (int i = 0; i < 4; ++i) outgoing[i] = four(matrix + (unit + i) * out.width + j);
#pragma unroll
            for (int k = 0; k < 4; ++k) {
                const Four column = {
                    {outgoing[0].at[k], outgoing[1].at[k], outgoing[2].at[k], outgoing[3].at[k]}};
                add_outer_product(sums, column, four(errors + (j + k) * tile.stride));
            }
        }
    };
    for_each_block(across * fours(in.size), out.size, add, [&](Four (&sums)[4], int block) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            REAL* target =
                tile.units(in) + (block / across * 4 + i) * tile.stride + block % across * 4;
            const Four value = four(target), z = four(target + tile.sums_offset);
#pragma unroll
            for (int k = 0; k < 4; ++k) sums[i].at[k] *= activation.derivative(z.at[k], value.at[k]);
            four(target) = sums[i];
        }
    });
}

// Writes or adds the tile's gradient. Its loss is the sum of what the threads return.
// `after_gradient(start, stop)` gets each layer's range of weights before its errors pass back.
template <typename Rows, typename After>
DEVICE REAL learn_from_tile(const Tile& tile, const REAL* weights, const REAL* inputs,
                            const Loss& targets, Rows row_at, int count, REAL* gradient,
                            bool adds, After after_gradient) {
    load_tile(tile, inputs, row_at, count);
    run_forwards(tile, weights);
    const Layer last = tile.layer(tile.n_layers - 1);
    REAL loss = 0;
    for (int row = threadIdx.x; row < tile.n_rows; row += blockDim.x) {
        REAL* z = tile.units(last) + row;
        if (row < count)
            loss += loss_and_errors<1>(targets, row_at(row), z, last.size, tile.stride);
        else
            for (int unit = 0; unit < last.size; ++unit) z[unit * tile.stride] = 0;
    }
    __syncthreads();
    for (int index = tile.n_layers - 2; index >= 0; --index) {
        const Layer in = tile.layer(index), out = tile.layer(index + 1);
        sum_gradient(tile, in, out, gradient + in.offset, adds);
        after_gradient(in.offset, out.offset);
        if (index > 0) pass_errors_back(tile, in, out, weights + in.offset);
    }
    return loss;
}
