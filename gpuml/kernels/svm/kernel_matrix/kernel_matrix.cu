// Defines: REAL, and KIND, which indexes KINDS in __init__.py.
#include "../../distance/panels.cuh"

enum Kind { LINEAR, POLY, SIGMOID, RBF, CHI2, INTERSECTION };

// A block of 16 x 16 threads computes a square tile. A thread's rows and columns come in runs of
// four, 64 apart, so that it reads each run from shared memory at once and without conflicts.
constexpr int THREADS = 256, RUNS = sizeof(REAL) == 4 ? 2 : 1;
constexpr int OWN = RUN * RUNS, TILE = 16 * OWN, DEPTH = 8, LOADS = TILE * DEPTH / THREADS;
constexpr int PITCH = TILE + RUN;

// A product's rounding moves an RBF value K by about gamma (|a|^2 + |b|^2) K times that of a sum.
// Pairs for which this factor may be larger are done again by differences.
constexpr REAL MOST_AMPLIFICATION = 4;

struct Function {
    REAL gamma, coef0;
    i32 degree, depth;
    bool is_aligned;  // Every row begins at a multiple of 16 bytes.
    bool has_centre;  // RBF goes by way of products about it.
    const REAL* centre;
};

// sum + x^2 / y. In float32 a reciprocal root is one instruction, where a division is a call.
DEVICE f64 add_quotient(f64 sum, f64 x, f64 y) { return fma(x, x / y, sum); }
DEVICE f32 add_quotient(f32 sum, f32 x, f32 y) {
    const f32 root = x * rsqrtf(y);
    return fma(root, root, sum);
}

DEVICE REAL add_term(REAL sum, REAL a, REAL b) {
    if (KIND == RBF) return fma(a - b, a - b, sum);
    if (KIND == CHI2) return add_quotient(sum, a - b, fmax(a + b, (REAL)0x1p-126));
    if (KIND == INTERSECTION) return sum + (a < b ? a : b);  // fmin spills in float64
    return fma(a, b, sum);
}

DEVICE REAL finish(const Function& function, REAL sum) {
    if (KIND == RBF || KIND == CHI2) return exp(-function.gamma * sum);
    if (KIND == LINEAR || KIND == INTERSECTION) return sum;
    REAL base = fma(function.gamma, sum, function.coef0), power = 1;
    if (KIND == SIGMOID) return tanh(base);
    for (int exponent = function.degree; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) power *= base;
    return power;
}

struct __align__(16) Stage {
    REAL values[2][2][DEPTH][PITCH];  // in turn; left and right
    REAL norms[2][TILE];
    int has_near_pairs;
};

DEVICE int own_row(int i) { return (threadIdx.x / 16 + i / RUN * 16) * RUN + i % RUN; }
DEVICE int own_column(int j) { return (threadIdx.x % 16 + j / RUN * 16) * RUN + j % RUN; }

// Sums the terms of a tile. Each thread stages a part of one left and one right row. If CENTRED,
// the terms are products about the centre, and the stage gets the rows' squared norms.
template <bool CENTRED>
DEVICE void sum_tile(const Function& function, const REAL* const (&rows)[2], bool has_rows,
                     Stage& stage, REAL (&sums)[OWN][OWN]) {
    const int step = threadIdx.x * LOADS % DEPTH, fetched = threadIdx.x * LOADS / DEPTH;
    const int depth = function.depth;
    Run<REAL, LOADS> next[2], centre;
    REAL norms[2] = {};
    const auto fetch = [&](int column) {
        if (function.is_aligned && column < depth) {
            next[0] = load_run<LOADS>(rows[0] + column);
            next[1] = load_run<LOADS>(rows[1] + column);
            if (CENTRED) centre = load_run<LOADS>(function.centre + column);
            return;
        }
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            next[0].at[i] = column + i < depth ? __ldg(rows[0] + column + i) : 0;
            next[1].at[i] = column + i < depth ? __ldg(rows[1] + column + i) : 0;
            if (CENTRED)
                centre.at[i] = column + i < depth ? __ldg(function.centre + column + i) : 0;
        }
    };
#pragma unroll
    for (int i = 0; i < OWN * OWN; ++i) sums[i / OWN][i % OWN] = 0;
    fetch(step);
    for (int start = 0, turn = 0; start < depth; start += DEPTH, turn ^= 1) {
#pragma unroll
        for (int i = 0; i < 2 * LOADS; ++i) {
            const int side = i / LOADS;
            const REAL value = next[side].at[i % LOADS] - (CENTRED ? centre.at[i % LOADS] : 0);
            stage.values[turn][side][step + i % LOADS][fetched] = value;
            if (CENTRED) norms[side] = fma(value, value, norms[side]);
        }
        __syncthreads();
        fetch(start + DEPTH + step);  // in flight during the sums
        if (!has_rows) continue;
#pragma unroll
        for (int t = 0; t < DEPTH; ++t) {
            Run<REAL, RUN> a[RUNS], b[RUNS];
#pragma unroll
            for (int i = 0; i < RUNS; ++i) {
                a[i] = load_run<RUN>(stage.values[turn][0][t] + own_row(i * RUN));
                b[i] = load_run<RUN>(stage.values[turn][1][t] + own_column(i * RUN));
            }
#pragma unroll
            for (int i = 0; i < OWN; ++i)
#pragma unroll
                for (int j = 0; j < OWN; ++j) {
                    const REAL x = a[i / RUN].at[i % RUN], y = b[j / RUN].at[j % RUN];
                    sums[i][j] = CENTRED ? fma(x, y, sums[i][j]) : add_term(sums[i][j], x, y);
                }
        }
    }
    if (!CENTRED) return;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
        for (int flip = 1; flip < DEPTH / LOADS; flip *= 2)
            norms[side] += __shfl_xor_sync(ALL_LANES, norms[side], flip);
        if (step == 0) stage.norms[side][fetched] = norms[side];
    }
    if (threadIdx.x == 0) stage.has_near_pairs = 0;
    __syncthreads();
}

// `left(i)` and `right(j)` point to rows, and `writer(i)(j, value)` stores a value of the tile.
// A value depends on its two rows alone, whatever else the tile holds.
template <typename Left, typename Right, typename Writer>
DEVICE void compute_tile(const Function& function, i64 n_left, i64 n_right, Left left, Right right,
                         Writer writer) {
    __shared__ Stage stage;
    const int height = min(n_left, (i64)TILE), width = min(n_right, (i64)TILE);
    const int fetched = threadIdx.x * LOADS / DEPTH;
    const REAL* const rows[2] = {left(min(fetched, height - 1)), right(min(fetched, width - 1))};
    const bool has_rows = own_row(0) < height;
    REAL sums[OWN][OWN];
    const auto for_each_value = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < OWN; ++i) {
            if (own_row(i) >= height) continue;
            const auto write = writer(own_row(i));
#pragma unroll
            for (int j = 0; j < OWN; ++j)
                if (own_column(j) < width) visit(i, j, write);
        }
    };

    u64 is_left = ~0ull;  // a bit for each of the thread's values
    if (KIND == RBF && function.has_centre) {
        sum_tile<true>(function, rows, has_rows, stage, sums);
        const REAL rounding =
            2 * (function.depth + 4) * REAL(sizeof(REAL) == 4 ? 0x1p-24 : 0x1p-53);
        is_left = 0;
        for_each_value([&](int i, int j, auto write) {
            const REAL norms = stage.norms[0][own_row(i)] + stage.norms[1][own_column(j)];
            const REAL distance = fmax(fma((REAL)-2, sums[i][j], norms), (REAL)0);
            const REAL value = finish(function, distance), size = function.gamma * norms;
            // If the exponent may be off by 1, or has overflowed, the value says nothing.
            const bool is_sure = size * value <= MOST_AMPLIFICATION &&
                                 (size * rounding < 1 || distance > 64 * rounding * norms);
            write(own_column(j), value);
            is_left |= u64(!is_sure) << (i * OWN + j);
        });
        // A row's distance from itself needs no sums.
        for (u64 bits = is_left; bits; bits &= bits - 1) {
            const int bit = 63 - __clzll(bits & -bits);
            const int row = own_row(bit / OWN), column = own_column(bit % OWN);
            if (left(row) != right(column)) continue;
            writer(row)(column, 1);
            is_left ^= 1ull << bit;
        }
        if (is_left) atomicOr(&stage.has_near_pairs, 1);
        __syncthreads();
        if (!stage.has_near_pairs) return;
    }
    sum_tile<false>(function, rows, has_rows, stage, sums);
    for_each_value([&](int i, int j, auto write) {
        if (is_left >> (i * OWN + j) & 1) write(own_column(j), finish(function, sums[i][j]));
    });
}

DEVICE auto writer_to(REAL* row) {
    return [=](int column, REAL value) { row[column] = value; };
}

// The matrices are symmetric, so values above the diagonal also fill the places below it.
KERNEL __launch_bounds__(THREADS, 1) kernel_blocks(
    const REAL* matrix, const Function function, const i32* members, const i32* sizes, i64 size,
    REAL* out) {
    const i64 set = blockIdx.x, top = blockIdx.y * TILE, start = blockIdx.z * TILE;
    const i64 count = sizes[set], depth = function.depth;
    if (top > start || start >= count) return;
    const i32* rows = members + set * size;
    out += set * size * size;
    compute_tile(
        function, count - top, count - start, [&](i64 i) { return matrix + rows[top + i] * depth; },
        [&](i64 j) { return matrix + rows[start + j] * depth; },
        [&](i64 i) {
            REAL *across = out + (top + i) * size + start, *down = out + start * size + top + i;
            return [=](int j, REAL value) {
                if (top + i <= start + j) across[j] = down[j * (int)size] = value;
            };
        });
}

// A strip is (first request, stop, first column, stop), and has a row of blocks in the grid.
KERNEL __launch_bounds__(THREADS, 1) kernel_segments(
    const REAL* matrix, const Function function, const i64* strips, i64 n_strips, const i64* rows,
    const i64* slots, i64 n_rows, REAL* pool) {
    const i64* strip = strips + 4 * (blockIdx.x % n_strips);
    const i64 top = strip[0], start = strip[2] + blockIdx.x / n_strips * TILE;
    if (start >= strip[3]) return;
    compute_tile(
        function, strip[1] - top, strip[3] - start,
        [&](i64 i) { return matrix + rows[top + i] * function.depth; },
        [&](i64 j) { return matrix + (start + j) * function.depth; },
        [&](i64 i) { return writer_to(pool + slots[top + i] * n_rows + start); });
}

KERNEL __launch_bounds__(THREADS, 1) kernel_matrix(
    const REAL* matrix, const Function function, i64 n_rows, const REAL* queries, i64 n_queries,
    REAL* out) {
    const i64 n_strips = (n_rows + TILE - 1) / TILE;
    const i64 top = blockIdx.x % n_strips * TILE, start = blockIdx.x / n_strips * TILE;
    compute_tile(
        function, n_rows - top, n_queries - start,
        [&](i64 i) { return matrix + (top + i) * function.depth; },
        [&](i64 j) { return queries + (start + j) * function.depth; },
        [&](i64 i) { return writer_to(out + (top + i) * n_queries + start); });
}
