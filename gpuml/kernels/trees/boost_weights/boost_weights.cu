// Twin of cpu.py. The largest weight arrives in device memory, so that the host never waits.
#include "../../_cuda/common.cuh"

constexpr f64 SMALLEST = 1e-150, LARGEST = 1e150, FIXED_ONE = 2147483648.0, UNITS = 1073741824.0;
constexpr int N_WEIGHT_BINS = 2048, MANTISSA_BITS = 6, RESPONSE_RANGE = 16, SHARED_SUMS = 2048;

KERNEL reweight(f64* weights, i64 n_rows, const i32* leaves, const u16* labels, const f64* factors,
               const f64* divisor) {
    const i64 row = global_thread();
    if (row >= n_rows || weights[row] == 0) return;
    const f64 product = weights[row] * (factors[2ll * leaves[row] + labels[row]] / *divisor);
    weights[row] = fmin(fmax(product, SMALLEST), LARGEST);
}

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
    for (int i = threadIdx.x; i < n_shared; i += blockDim.x) atomicAdd(all_sums + i, own_sums[i]);
}

DEVICE int weight_bin(i64 fixed) {
    return (__double_as_longlong((f64)(fixed + 1)) >> (52 - MANTISSA_BITS)) - (1023 << MANTISSA_BITS);
}

KERNEL sum_weight_bins(const f64* weights, i64 n_rows, const f64* largest, u64* bin_sums) {
    __shared__ u64 sums[N_WEIGHT_BINS];
    for (int i = threadIdx.x; i < N_WEIGHT_BINS; i += blockDim.x) sums[i] = 0;
    __syncthreads();
    const f64 to_fixed = FIXED_ONE / *largest;
    for (i64 row = global_thread(); row < n_rows; row += grid_threads()) {
        const i64 fixed = weights[row] * to_fixed;
        add_in_halves(sums + weight_bin(fixed), fixed);
    }
    __syncthreads();
    for (int i = threadIdx.x; i < N_WEIGHT_BINS; i += blockDim.x)
        if (sums[i]) atomicAdd(bin_sums + i, sums[i]);
}

// `above` is the running sum of the bins from the heaviest down.
KERNEL trim(const f64* weights, i64 n_rows, const f64* largest, const u64* above, f64 rate,
            u32* units) {
    const i64 row = global_thread();
    if (row >= n_rows) return;
    const f64 needed = rate * (f64)above[N_WEIGHT_BINS - 1];
    int last = 0;
    for (int step = N_WEIGHT_BINS / 2; step > 0; step /= 2)
        if ((f64)above[last + step - 1] < needed || rate >= 1) last += step;
    const f64 to_fixed = FIXED_ONE / *largest, weight = weights[row];
    const f64 to_units = to_fixed * (UNITS / (f64)(above[last] + n_rows));
    const bool is_kept = weight_bin(weight * to_fixed) >= N_WEIGHT_BINS - 1 - last && weight > 0;
    units[row] = is_kept ? max((u32)(weight * to_units), 1u) : 0;
}
