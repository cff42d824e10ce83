// Twin of cpu.py. Each step needs the one before, so one block takes them all, and each of its
// threads keeps to its own columns.
#include "../../_cuda/common.cuh"

KERNEL descend(const REAL* rows, i32 n_columns, const f64* signs, const f64* centres, f64 scale,
               f64* weights, const i32* picks, const f64* rates, i64 n_steps, f64 alpha) {
    f64* sums = weights + n_columns + 1;
    for (i64 step = 0; step < n_steps; ++step) {
        const REAL* row = rows + (i64)picks[step] * n_columns;
        const auto scaled = [&](int at) {
            return at < n_columns ? (widen(row[at]) - centres[at]) * scale : 1.0;
        };
        f64 product = 0;
        for (int at = threadIdx.x; at <= n_columns; at += blockDim.x)
            product = fma(weights[at], scaled(at), product);
        const f64 sign = signs[picks[step]], decay = 1 - rates[step] * alpha;
        const f64 gain = sign * block_reduce(product, Sum()) <= 1 ? rates[step] * sign : 0.0;
        for (int at = threadIdx.x; at <= n_columns; at += blockDim.x) {
            weights[at] = weights[at] * decay + scaled(at) * gain;
            sums[at] += weights[at];
        }
    }
}
