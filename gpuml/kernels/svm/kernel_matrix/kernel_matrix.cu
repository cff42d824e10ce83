// Defines: REAL, and KIND, which indexes KINDS in __init__.py.
#include "../../_cuda/common.cuh"

enum Kind { LINEAR, POLY, SIGMOID, RBF, CHI2, INTERSECTION };

// A block of 16 x 16 threads computes a square tile. A thread's rows and columns come in runs of
// four, 64 apart, so that it reads each run from shared memory at once and without conflicts.
constexpr int THREADS = 256, RUN = 4, RUNS = sizeof(REAL) == 4 ? 2 : 1;
constexpr int OWN = RUN * RUNS, TILE = 16 * OWN, DEPTH = 8, LOADS = TILE * DEPTH / THREADS;

struct __align__(16) Run { REAL at[RUN]; };
struct Function { REAL gamma, coef0; i32 degree; };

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

DEVICE REAL finish(Function function, REAL sum) {
    if (KIND == RBF || KIND == CHI2) return exp(-function.gamma * sum);
    if (KIND == LINEAR || KIND == INTERSECTION) return sum;
    REAL base = fma(function.gamma, sum, function.coef0), power = 1;
    if (KIND == SIGMOID) return tanh(base);
    for (int exponent = function.degree; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) power *= base;
    return power;
}

// `left(i)` and `right(j)` point to rows, and `target(i)` to where row i of the tile goes.
template <typename Left, typename Right, typename Target>
DEVICE void compute_tile(Function function, int depth, i64 height, i64 width, Left left,
                         Right right, Target target) {
    __shared__ Run lefts[DEPTH][TILE / RUN + 1];
    __shared__ Run rights[DEPTH][TILE / RUN + 1];
    const int x = threadIdx.x % 16, y = threadIdx.x / 16;
    const int step = threadIdx.x * LOADS % DEPTH, fetched = threadIdx.x * LOADS / DEPTH;
    const REAL* left_row = left(min((i64)fetched, height - 1));
    const REAL* right_row = right(min((i64)fetched, width - 1));
    REAL next_left[LOADS], next_right[LOADS], sums[OWN][OWN] = {};
    auto fetch = [&](int column) {
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            next_left[i] = column + i < depth ? __ldg(left_row + column + i) : 0;
            next_right[i] = column + i < depth ? __ldg(right_row + column + i) : 0;
        }
    };
    fetch(step);
    for (int start = 0; start < depth; start += DEPTH) {
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            lefts[step + i][fetched / RUN].at[fetched % RUN] = next_left[i];
            rights[step + i][fetched / RUN].at[fetched % RUN] = next_right[i];
        }
        __syncthreads();
        fetch(start + DEPTH + step);  // in flight during the sums
#pragma unroll
        for (int t = 0; t < DEPTH; ++t) {
            Run a[RUNS], b[RUNS];
#pragma unroll
            for (int i = 0; i < RUNS; ++i)
                a[i] = lefts[t][y + 16 * i], b[i] = rights[t][x + 16 * i];
#pragma unroll
            for (int i = 0; i < OWN; ++i)
#pragma unroll
                for (int j = 0; j < OWN; ++j)
                    sums[i][j] =
                        add_term(sums[i][j], a[i / RUN].at[i % RUN], b[j / RUN].at[j % RUN]);
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
        const int row = (y + i / RUN * 16) * RUN + i % RUN;
        if (row >= height) continue;
        REAL* out = target(row);
#pragma unroll
        for (int j = 0; j < OWN; ++j) {
            const int column = (x + j / RUN * 16) * RUN + j % RUN;
            if (column < width) out[column] = finish(function, sums[i][j]);
        }
    }
}

KERNEL __launch_bounds__(THREADS, 1) kernel_blocks(
    const REAL* matrix, i64 depth, const Function function, const i32* members,
    const i32* sizes, i64 size, REAL* out) {
    const i64 set = blockIdx.x, top = blockIdx.y * TILE, start = blockIdx.z * TILE;
    const i64 count = sizes[set];
    if (top >= count || start >= count) return;
    const i32* rows = members + set * size;
    compute_tile(
        function, depth, count - top, count - start,
        [&](i64 i) { return matrix + rows[top + i] * depth; },
        [&](i64 j) { return matrix + rows[start + j] * depth; },
        [&](i64 i) { return out + (set * size + top + i) * size + start; });
}

// A strip is (first request, stop, first column, stop), and has a row of blocks in the grid.
KERNEL __launch_bounds__(THREADS, 1) kernel_segments(
    const REAL* matrix, i64 depth, const Function function, const i64* strips,
    i64 n_strips, const i64* rows, const i64* slots, i64 n_rows, REAL* pool) {
    const i64* strip = strips + 4 * (blockIdx.x % n_strips);
    const i64 top = strip[0], start = strip[2] + blockIdx.x / n_strips * TILE;
    if (start >= strip[3]) return;
    compute_tile(
        function, depth, strip[1] - top, strip[3] - start,
        [&](i64 i) { return matrix + rows[top + i] * depth; },
        [&](i64 j) { return matrix + (start + j) * depth; },
        [&](i64 i) { return pool + slots[top + i] * n_rows + start; });
}

KERNEL __launch_bounds__(THREADS, 1) kernel_matrix(
    const REAL* matrix, i64 depth, const Function function, i64 n_rows,
    const REAL* queries, i64 n_queries, REAL* out) {
    const i64 n_strips = (n_rows + TILE - 1) / TILE;
    const i64 top = blockIdx.x % n_strips * TILE, start = blockIdx.x / n_strips * TILE;
    compute_tile(
        function, depth, n_rows - top, n_queries - start,
        [&](i64 i) { return matrix + (top + i) * depth; },
        [&](i64 j) { return queries + (start + j) * depth; },
        [&](i64 i) { return out + (top + i) * n_queries + start; });
}
