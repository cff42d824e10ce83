#include "../../_cuda/common.cuh"

// A block takes a matrix and a thread a column, so that a warp reads along rows. The Cholesky factor R,
// with R^T R = A, is made from the top row down, and its inverse by back substitution.
KERNEL __launch_bounds__(256) inverse_factors(const f64* __restrict__ matrices, i64 n, f64* roots,
                                              f64* factors, i32* is_definite) {
    __shared__ f64 pivot_squared;
    const f64* matrix = matrices + blockIdx.x * n * n;
    f64 *root = roots + blockIdx.x * n * n, *factor = factors + blockIdx.x * n * n;
    for (int i = 0; i < n; ++i) {
        for (int j = i + threadIdx.x; j < n; j += blockDim.x) {
            f64 rest = matrix[i * n + j];
            for (int above = 0; above < i; ++above)
                rest = fma(-root[above * n + i], root[above * n + j], rest);
            root[i * n + j] = rest;
            if (j == i) pivot_squared = rest;
        }
        __syncthreads();
        if (!(pivot_squared > 0)) {
            if (threadIdx.x == 0) is_definite[blockIdx.x] = 0;
            return;
        }
        for (int j = i + threadIdx.x; j < n; j += blockDim.x)
            root[i * n + j] /= sqrt(pivot_squared);
        __syncthreads();
    }
    for (int j = threadIdx.x; j < n; j += blockDim.x) {
        for (int i = j; i >= 0; --i) {
            f64 rest = i == j;
            for (int below = i + 1; below <= j; ++below)
                rest = fma(-root[i * n + below], factor[below * n + j], rest);
            factor[i * n + j] = rest / root[i * n + i];
        }
    }
    if (threadIdx.x == 0) is_definite[blockIdx.x] = 1;
}
