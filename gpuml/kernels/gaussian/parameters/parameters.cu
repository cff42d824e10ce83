// A block takes a component (x) and a part of its matrix (y). The first also takes its vectors.
// Diagonals pass as matrices with a `height` of one. Twin: cpu.py.
#include "../../_cuda/common.cuh"

KERNEL estimate_gaussians(const f64* row_weights, const f64* differences, const f64* products,
                          const REAL* anchors, i64 n, i64 height, f64 least, f64 tiny, f64* weights,
                          f64* means, f64* covariances, f64* total_weight) {
    const i64 at = blockIdx.x, n_cells = height * n;
    const f64 inverse = 1 / fmax(row_weights[at], tiny), *own = differences + at * n;
    for (i64 cell = blockIdx.y * blockDim.x + threadIdx.x; cell < n_cells;
         cell += gridDim.y * blockDim.x) {
        const i64 j = cell % n, i = height > 1 ? cell / n : j;
        const f64 product = products[at * n_cells + (i < j ? j * n + i : cell)];
        covariances[at * n_cells + cell] =
            product * inverse - (own[i] * inverse) * (own[j] * inverse);
    }
    if (blockIdx.y > 0) return;
    for (i64 i = threadIdx.x; i < n; i += blockDim.x)
        means[at * n + i] = own[i] * inverse + anchors[at * n + i];
    f64 total = 0;
    for (int i = threadIdx.x; i < gridDim.x; i += blockDim.x) total += row_weights[i];
    total = block_reduce(total, Sum());
    if (threadIdx.x > 0) return;
    weights[at] = (row_weights[at] + least) / (total + gridDim.x * least);
    if (at == 0) *total_weight = total;
}

KERNEL pack_gaussians(const f64* weights, const f64* means, const f64* whiteners, i64 n_whiteners,
                      i64 n, i64 height, i64 size, f64 largest, f64 log_factor,
                      REAL* anchors, REAL* packed, REAL* offsets) {
    const i64 at = blockIdx.x, n_cells = (n + size - 1) / size * height * size;
    const f64* own = whiteners + at % n_whiteners * height * n;
    for (i64 cell = blockIdx.y * blockDim.x + threadIdx.x; cell < n_cells;
         cell += gridDim.y * blockDim.x) {
        const i64 i = cell / size % height, j = cell / (size * height) * size + cell % size;
        packed[at * n_cells + cell] = j < n ? own[i * n + j] : 0;
    }
    if (blockIdx.y > 0) return;
    f64 log_root = 0;
    for (i64 i = threadIdx.x; i < n; i += blockDim.x) {
        anchors[at * n + i] = fmin(fmax(means[at * n + i], -largest), largest);
        log_root += log(own[i % height * n + i]);
    }
    log_root = block_reduce(log_root, Sum());
    if (threadIdx.x == 0) offsets[at] = log(weights[at]) + log_root + log_factor;
}
