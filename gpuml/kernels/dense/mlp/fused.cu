// A small network's gradient over many rows, compiled for its topology, as in tiny-cuda-nn. A block
// takes tiles of ROWS rows forwards and back in shared memory, and keeps its gradient in registers.
// Errors take the place of values as soon as those have given their gradient.
// Defines: REAL, HIDDEN, LOSS, OUTPUT, ROWS, THREADS, BLOCKS, SHARES_WEIGHTS and LAYERS.
#include "blocks.cuh"
#include "units.cuh"

enum Product { FORWARD, BACKWARD, GRADIENT };

// As in cuda_fused.py.
struct Tiling { int height, width, depth, down, across, high, wide, parts; };
struct Layer { int size, width, offset, values, sums, weights; Tiling tilings[3]; };
constexpr Layer LAYER[] = {LAYERS};
constexpr int LAST = sizeof(LAYER) / sizeof(Layer) - 1;

template <int L> constexpr int SIZE = LAYER[L].size;
template <int L> constexpr int WIDTH = LAYER[L].width;
template <int L> constexpr int OFFSET = LAYER[L].offset;

// Lines of LENGTH in groups of four. In shared memory PAD starts each group in other banks.
template <int LENGTH, int PAD, typename T = REAL> struct Matrix {
    T* start;

    DEVICE T* line(int group, int line) const {
        return start + group * (4 * LENGTH + PAD) + line * LENGTH;
    }
    DEVICE T* line(int index) const { return line(index / 4, index % 4); }
    DEVICE Block block(int group, int index) const {
        return block_of([&](int own) { return line(group, own) + 4 * index; });
    }
};

template <int START, int LENGTH = ROWS> DEVICE Matrix<LENGTH, 4> shared_matrix() {
    extern __shared__ __align__(16) REAL memory[];
    return {memory + START};
}

// A line for each unit. Its sums are apart from its values only if the derivative needs both.
template <int L> DEVICE auto values_of() { return shared_matrix<LAYER[L].values>(); }
template <int L> DEVICE auto sums_of() { return shared_matrix<LAYER[L].sums>(); }

// A line for each input, and then the biases.
template <int L> DEVICE auto weights_of(const REAL* weights) {
    if constexpr (SHARES_WEIGHTS)
        return shared_matrix<LAYER[L].weights, 4 * fours(SIZE<L + 1>)>();
    else
        return Matrix<WIDTH<L + 1>, 0, const REAL>{weights + OFFSET<L>};
}

template <int L> DEVICE void share_weights(const REAL* weights) {
    constexpr int ACROSS = fours(SIZE<L + 1>), LINES = SIZE<L> % 4 ? 4 * fours(SIZE<L>) : SIZE<L> + 1;
#pragma unroll 4
    for (int item = threadIdx.x; item < LINES * ACROSS; item += THREADS) {
        const int i = item / ACROSS, j = 4 * (item % ACROSS);
        four(weights_of<L>(weights).line(i) + j) = four(weights + OFFSET<L> + i * WIDTH<L + 1> + j);
    }
    if constexpr (L + 1 < LAST) share_weights<L + 1>(weights);
}

// A thread's blocks of one of layer L's products. Where blocks are few, PARTS lanes share the depth.
template <int L, Product P> struct Patch {
    static constexpr int HEIGHT = LAYER[L].tilings[P].height, WIDTH = LAYER[L].tilings[P].width;
    static constexpr int DOWN = LAYER[L].tilings[P].down, ACROSS = LAYER[L].tilings[P].across;
    static constexpr int HIGH = LAYER[L].tilings[P].high, WIDE = LAYER[L].tilings[P].wide;
    static constexpr int DEPTH = LAYER[L].tilings[P].depth, PARTS = LAYER[L].tilings[P].parts;
    static constexpr int PER_WARP = WARP / PARTS;
    Block sums[HIGH][WIDE] = {};

    // Four lanes make a 2 x 2 square, for which shared memory serves a vector load in half the time.
    DEVICE static int index() { return warp_id() * PER_WARP + lane_id() % PER_WARP; }
    DEVICE static int top(int a) { return index() / (2 * ACROSS) * 2 + index() / 2 % 2 + a * DOWN; }
    DEVICE static int left(int b) { return index() / 4 % (ACROSS / 2) * 2 + index() % 2 + b * ACROSS; }
    DEVICE static bool is_idle() {
        return DOWN * ACROSS * PARTS < THREADS && warp_id() * PER_WARP >= DOWN * ACROSS;
    }

    // Past an edge the last block is read again, and its sums are never used.
    template <typename First, typename Second> DEVICE void add(First first, Second second) {
        constexpr bool FIRST_ALONG = P != FORWARD, SECOND_ALONG = P == GRADIENT;
        if (is_idle()) return;
#pragma unroll(HIGH * WIDE > 2 || sizeof(REAL) > 4 ? 1 : 4 / (HIGH * WIDE))
        for (int done = 0; done < DEPTH; done += PARTS) {
            const int k = done + lane_id() / PER_WARP;
            if (DEPTH % PARTS && k >= DEPTH) break;
            Block others[WIDE];
#pragma unroll
            for (int b = 0; b < WIDE; ++b) {
                const int j = min(left(b), WIDTH - 1);
                others[b] = SECOND_ALONG ? second.block(j, k) : second.block(k, j);
            }
#pragma unroll
            for (int a = 0; a < HIGH; ++a) {
                const int i = min(top(a), HEIGHT - 1);
                const Block own = FIRST_ALONG ? first.block(i, k) : first.block(k, i);
#pragma unroll
                for (int b = 0; b < WIDE; ++b)
                    add_product<FIRST_ALONG, SECOND_ALONG>(sums[a][b], own, others[b]);
            }
        }
    }

    // `take(group, line, column, sums)` gets each line of each block.
    template <typename Take> DEVICE void finish(Take take) {
        if (is_idle()) return;
        const bool is_owner = lane_id() < PER_WARP && index() < DOWN * ACROSS;
#pragma unroll
        for (int item = 0; item < HIGH * WIDE; ++item) {
            const int a = item / WIDE, b = item % WIDE;
#pragma unroll
            for (int line = 0; line < 4; ++line) sum_over_lanes(sums[a][b].lines[line], PER_WARP);
            if (!is_owner || top(a) >= HEIGHT || left(b) >= WIDTH) continue;
#pragma unroll
            for (int line = 0; line < 4; ++line)
                take(top(a), line, 4 * left(b), sums[a][b].lines[line]);
        }
    }
};

// The units that fill a layer's last group must be zero.
template <int L> DEVICE Four masked(int unit, Four values) {
    return SIZE<L> % 4 && unit >= SIZE<L> ? Four{} : values;
}

// A tile of inputs, which waits in registers while the one before it is in use.
struct NextTile {
    static constexpr int ACROSS = fours(SIZE<0>), ITEMS = ACROSS * ROWS / 4;
    Block blocks[(ITEMS + THREADS - 1) / THREADS];

    DEVICE void fetch(const REAL* inputs, const Batch& batch, int top) {
#pragma unroll
        for (int first = 0; first < ITEMS; first += THREADS) {
            const int item = min(first + (int)threadIdx.x, ITEMS - 1), row = top + item / ACROSS * 4;
            blocks[first / THREADS] = block_of([&](int line) {
                return inputs + batch.row(row + line) * WIDTH<0> + item % ACROSS * 4;
            });
        }
    }
    DEVICE void share() const {
#pragma unroll
        for (int first = 0; first < ITEMS; first += THREADS) {
            const int item = first + threadIdx.x, group = item % ACROSS;
            const Four* rows = blocks[first / THREADS].lines;
            if (item >= ITEMS) break;
#pragma unroll
            for (int k = 0; k < 4; ++k)
                four(values_of<0>().line(group, k) + item / ACROSS * 4) = masked<0>(
                    4 * group + k, {{rows[0].at[k], rows[1].at[k], rows[2].at[k], rows[3].at[k]}});
        }
        __syncthreads();
    }
};

// The last layer is left with its sums.
template <int L> DEVICE void run_forwards(const REAL* weights, const Activation& hidden) {
    Patch<L, FORWARD> patch;
    patch.add(weights_of<L>(weights), values_of<L>());
    patch.finish([&](int group, int line, int row, Four sums) {
        const REAL bias = four(weights_of<L>(weights).line(SIZE<L>) + 4 * group).at[line];
#pragma unroll
        for (int k = 0; k < 4; ++k) sums.at[k] += bias;
        if (L + 1 < LAST) {
            if (HIDDEN == GAUSSIAN) four(sums_of<L + 1>().line(group, line) + row) = sums;
#pragma unroll
            for (int k = 0; k < 4; ++k) sums.at[k] = hidden.value(sums.at[k]);
        }
        four(values_of<L + 1>().line(group, line) + row) = masked<L + 1>(4 * group + line, sums);
    });
    __syncthreads();
    if constexpr (L + 1 < LAST) run_forwards<L + 1>(weights, hidden);
}

template <int L> DEVICE void pass_errors_back(const REAL* weights, const Activation& hidden) {
    Patch<L, BACKWARD> patch;
    patch.add(weights_of<L>(weights), values_of<L + 1>());
    patch.finish([&](int group, int line, int row, Four sums) {
        REAL* target = values_of<L>().line(group, line) + row;
        const Four value = four(target), z = four(sums_of<L>().line(group, line) + row);
#pragma unroll
        for (int k = 0; k < 4; ++k) sums.at[k] *= hidden.derivative(z.at[k], value.at[k]);
        four(target) = masked<L>(4 * group + line, sums);
    });
    __syncthreads();
}

// Of the weights from layer L on.
template <int L> struct Gradient {
    static constexpr int GROUPS = fours(SIZE<L + 1>), UNITS = 4 * GROUPS;
    Patch<L, GRADIENT> patch;
    REAL biases[(UNITS + THREADS - 1) / THREADS] = {};
    Gradient<L + 1> later;

    // From the last thread down, since the last are the likeliest to be idle. Neighbouring lanes
    // take different groups, and so different banks.
    template <typename Visit> DEVICE void for_each_bias(Visit visit) {
#pragma unroll
        for (int first = 0; first < UNITS; first += THREADS) {
            const int item = first + THREADS - 1 - threadIdx.x;
            if (item < UNITS) visit(item % GROUPS, item / GROUPS, biases[first / THREADS]);
        }
    }
    DEVICE void add_tile() {
        patch.add(values_of<L>(), values_of<L + 1>());
        for_each_bias([&](int group, int line, REAL& bias) {
            REAL sum = 0;
#pragma unroll 4
            for (int row = 0; row < ROWS; row += 4) {
                const Four errors = four(values_of<L + 1>().line(group, line) + row);
                sum += (errors.at[0] + errors.at[1]) + (errors.at[2] + errors.at[3]);
            }
            bias += sum;
        });
        __syncthreads();
    }
    DEVICE void run_backwards(const REAL* weights, const Activation& hidden) {
        later.run_backwards(weights, hidden);
        add_tile();
        pass_errors_back<L>(weights, hidden);
    }
    DEVICE void write(REAL* flat) {
        const Matrix<WIDTH<L + 1>, 0> matrix{flat + OFFSET<L>};
        patch.finish([&](int group, int line, int j, Four sums) {
            if (4 * group + line < SIZE<L>) four(matrix.line(group, line) + j) = sums;
        });
        for_each_bias([&](int group, int line, REAL bias) {
            matrix.line(SIZE<L>)[4 * group + line] = bias;
        });
        later.write(flat);
    }
};

template <> struct Gradient<LAST> {
    DEVICE void run_backwards(const REAL*, const Activation&) {}
    DEVICE void write(REAL*) {}
};

// Each block takes every gridDim.x-th tile, and writes one partial.
KERNEL __launch_bounds__(THREADS, BLOCKS) sum_row_tiles(
    const Batch batch, Loss loss, Activation hidden, const REAL* __restrict__ inputs,
    const REAL* __restrict__ weights, REAL* __restrict__ partials) {
    constexpr int LANES = THREADS > ROWS ? THREADS / ROWS : 1;
    hidden.kind = HIDDEN, loss.kind = LOSS, loss.output.kind = OUTPUT;
    Gradient<0> gradient;
    CompensatedSum total;
    NextTile next;
    next.fetch(inputs, batch, blockIdx.x * ROWS);
    if constexpr (SHARES_WEIGHTS) share_weights<0>(weights);
#pragma unroll 1
    for (int top = blockIdx.x * ROWS; top < batch.count; top += gridDim.x * ROWS) {
        next.share();
        run_forwards<0>(weights, hidden);
#pragma unroll 1
        for (int row = threadIdx.x / LANES; row < ROWS; row += THREADS / LANES) {
            const auto z = [&](int unit) -> REAL& { return values_of<LAST>().line(unit)[row]; };
            const bool counts = top + row < batch.count;
            total.add(loss_and_errors<LANES>(loss, batch.row(top + row), counts, SIZE<LAST>, z));
        }
        __syncthreads();
        gradient.later.run_backwards(weights, hidden);
        next.fetch(inputs, batch, top + gridDim.x * ROWS);
        gradient.add_tile();
    }
    gradient.write(partials + (i64)blockIdx.x * OFFSET<LAST>);
    const f64 sum = block_reduce(total.value(), Sum());
    if (threadIdx.x == 0) batch.record(blockIdx.x, sum);
}
