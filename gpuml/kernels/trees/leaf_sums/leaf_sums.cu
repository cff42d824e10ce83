// Twin of cpu.py. The largest weight arrives in device memory, so that the host never waits.
#include "../../_cuda/common.cuh"

constexpr int RESPONSE_RANGE = 16, SHARED_SUMS = 4096;

KERNEL sum_leaves(const f64* weights, i64 n_rows, const f64* largest, const f64* responses,
                  const i32* leaves, i32 n_nodes, u64* all_sums) {
    __shared__ u64 own_sums[SHARED_SUMS];
    const int n_shared = n_nodes <= SHARED_SUMS / 2 ? 2 * n_nodes : 0;
    for (int i = threadIdx.x; i < n_shared; i += blockDim.x) own_sums[i] = 0;
    __syncthreads();
    const f64 to_fixed = (f64)(1ll << 61) / n_rows / *largest;
    for (i64 row = global_thread(); row < n_rows; row += grid_threads()) {
        const f64 fixed = weights[row] * to_fixed;
        u64* sums = (n_shared ? own_sums : all_sums) + 2ll * leaves[row];
        add_in_halves(sums, (i64)fixed);
        add_in_halves(sums + 1, (i64)(fixed * responses[row] * (1.0 / RESPONSE_RANGE)));
    }
    __syncthreads();
    for (int i = threadIdx.x; i < n_shared; i += blockDim.x)
        if (own_sums[i]) atomicAdd(all_sums + i, own_sums[i]);
}
