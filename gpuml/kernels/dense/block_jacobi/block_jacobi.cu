// Defines: REAL. Twins: cpu.py and products.py.
#include "../../_cuda/common.cuh"

constexpr int THREADS = 256, LARGEST_HEIGHT = 128, SLAB_ROWS = 256 / sizeof(REAL);

KERNEL row_curvatures(const REAL* scores, i64 n_rows, i32 n_outputs, const f64* weights,
                      bool has_weights, bool is_softmax, f64 least, f64* curvatures) {
    const i64 row = global_thread();
    if (row >= n_rows) return;
    const REAL* own = scores + row * n_outputs;
    f64 highest = own[0], mass = 0;
    for (int k = 0; is_softmax && k < n_outputs; ++k) highest = fmax(highest, (f64)own[k]);
    for (int k = 0; is_softmax && k < n_outputs; ++k) mass += exp(own[k] - highest);
    for (int k = 0; k < n_outputs; ++k) {
        const f64 odds = exp(is_softmax ? own[k] - highest : -fabs((f64)own[k]));
        const f64 probability = odds / (is_softmax ? mass : 1 + odds);
        const f64 curvature = probability * (1 - probability) * (has_weights ? weights[row] : 1);
        curvatures[row * n_outputs + k] = (curvature + least) / n_rows;
    }
}

// A thread block sums one output's block over a slab of rows.
KERNEL __launch_bounds__(THREADS) sum_blocks(const REAL* rows, i32 n_rows, i32 height,
                                             const f64* curvatures, i32 n_outputs, f64 least_share,
                                             i32 n_slabs, REAL* partials, f64* means) {
    __shared__ REAL weighted[SLAB_ROWS][LARGEST_HEIGHT];
    const int output = blockIdx.x / n_slabs, top = blockIdx.x % n_slabs * SLAB_ROWS;
    const int count = min(SLAB_ROWS, n_rows - top);
    f64 total = 0;
    for (i64 row = threadIdx.x; row < n_rows; row += THREADS) total += curvatures[row * n_outputs + output];
    const f64 mean = block_reduce(total, Sum()) / n_rows;
    if (top == 0 && threadIdx.x == 0) means[output] = mean;
    for (int row = warp_id(); row < count; row += warp_count()) {
        const f64 curvature = curvatures[(i64)(top + row) * n_outputs + output];
        const REAL root = curvature > least_share * mean ? sqrt((REAL)curvature) : 0;
        for (int j = lane_id(); j < height; j += WARP)
            weighted[row][j] = rows[(top + row) * height + j] * root;
    }
    __syncthreads();
    for (int cell = threadIdx.x; cell < height * height; cell += THREADS) {
        REAL sum = 0;
#pragma unroll 8
        for (int row = 0; row < count; ++row)
            sum = fma(weighted[row][cell / height], weighted[row][cell % height], sum);
        partials[blockIdx.x * height * height + cell] = sum;
    }
}

// A thread block scales one output's block to a unit diagonal, and inverts it by
// Gauss-Jordan elimination. It is positive definite, and so needs no pivoting.
KERNEL invert_blocks(
    REAL* partials, i32 n_slabs, i32 height, const f64* means, const f64* ridge, f64 damping,
    const bool* active, bool has_active, f64* scratch, REAL* inverses, f64* units) {
    __shared__ f64 couplings[LARGEST_HEIGHT];
    __shared__ f64 row[LARGEST_HEIGHT];
    __shared__ f64 column[LARGEST_HEIGHT];
    const int n_cells = height * height;
    REAL* block = partials + blockIdx.x * n_slabs * n_cells;
    for (int cell = threadIdx.x; cell < n_cells; cell += blockDim.x) {
        REAL sum = 0;
#pragma unroll 16
        for (int slab = 0; slab < n_slabs; ++slab) sum += block[slab * n_cells + cell];
        block[cell] = sum;
    }
    __syncthreads();
    if (const int j = threadIdx.x, at = blockIdx.x * height + j; j < height) {
        units[at] = 1 / sqrt(means[blockIdx.x] + ridge[j] + block[j * height + j] * (1 + damping));
        couplings[j] = !has_active || active[at] ? units[at] : 0;
    }
    __syncthreads();

    f64* cells = scratch + blockIdx.x * n_cells;
    const auto for_each_cell = [&](auto visit) {
        for (int i = warp_id(); i < height; i += warp_count())
            for (int j = lane_id(); j < height; j += WARP) visit(i, j, cells[i * height + j]);
        __syncthreads();
    };
    for_each_cell([&](int i, int j, f64& cell) {
        cell = i == j ? 1 : block[i * height + j] * couplings[j] * couplings[i];
    });
    for (int pivot = 0; pivot < height; ++pivot) {
        if (const int j = threadIdx.x; j < height) {
            row[j] = (j == pivot ? 1 : cells[pivot * height + j]) / cells[pivot * height + pivot];
            column[j] = cells[j * height + pivot];
        }
        __syncthreads();
        for_each_cell([&](int i, int j, f64& cell) {
            cell = i == pivot ? row[j] : fma(-column[i], row[j], j == pivot ? 0 : cell);
        });
    }
    for_each_cell([&](int i, int j, f64& cell) { inverses[blockIdx.x * n_cells + i * height + j] = cell; });
}

// A thread block takes two vectors, and WARP columns of one output's inverse.
KERNEL __launch_bounds__(THREADS) apply_blocks(
    const REAL* __restrict__ inverses, const f64* __restrict__ units, i64 n_outputs, i32 height,
    const f64* __restrict__ vectors, i32 n_vectors, f64* results) {
    __shared__ REAL shared[2][THREADS];
    const int n_strips = (height + WARP - 1) / WARP, j = blockIdx.x % n_strips * WARP + lane_id();
    const i64 first = (i64)(blockIdx.x / n_strips) * height;
    const auto start = [&](int v) { return min(2 * (int)blockIdx.y + v, n_vectors - 1) * n_outputs * height + first; };
    REAL sums[2] = {};
    for (int top = 0; top < height; top += THREADS) {
        const int count = min(THREADS, height - top), own = top + threadIdx.x;
        for (int v = 0; v < 2 && own < height; ++v)
            shared[v][threadIdx.x] = vectors[start(v) + own] * units[first + own];
        __syncthreads();
        if (j < height)
#pragma unroll 8
            for (int i = warp_id(); i < count; i += THREADS / WARP) {
                const REAL cell = inverses[(first + top + i) * height + j];
                sums[0] = fma(shared[0][i], cell, sums[0]), sums[1] = fma(shared[1][i], cell, sums[1]);
            }
        __syncthreads();
    }
    shared[0][threadIdx.x] = sums[0], shared[1][threadIdx.x] = sums[1];
    __syncthreads();
    const int v = warp_id();
    if (v >= 2 || 2 * blockIdx.y + v >= n_vectors || j >= height) return;
    REAL sum = 0;
    for (int part = lane_id(); part < THREADS; part += WARP) sum += shared[v][part];
    results[start(v) + j] = sum * units[first + j];
}
