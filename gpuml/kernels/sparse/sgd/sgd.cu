// Twin of cpu.py. Each step needs the one before, so one block takes them all.
#include "../../_cuda/common.cuh"

KERNEL descend(const i64* starts, const i32* columns, const REAL* values, i32 width,
               const f64* signs, const f64* centres, f64 scale, f64* v, const i32* picks,
               const f64* rates, i64 n_steps, f64 alpha, f64 least_shrink) {
    f64* sums = v + width + 1;
    f64 shrink = 1, drift = 0, shrinks = 0, drifts = 0, v_centre = 0, centre_squared = 0;
    f64 bias = v[width], biases = sums[width];
    for (int at = threadIdx.x; at < width; at += blockDim.x) {
        v_centre += v[at] * centres[at];
        centre_squared += centres[at] * centres[at];
    }
    v_centre = block_reduce(v_centre, Sum());
    centre_squared = block_reduce(centre_squared, Sum());
    const auto write_out = [&] {
        for (int at = threadIdx.x; at < width; at += blockDim.x) {
            sums[at] += shrinks * v[at] - drifts * centres[at];
            v[at] = shrink * (v[at] - drift * centres[at]);
        }
        v_centre = shrink * (v_centre - drift * centre_squared);
        shrink = 1, drift = shrinks = drifts = 0;
        __syncthreads();
    };
    for (i64 step = 0; step < n_steps; ++step) {
        const i64 first = starts[picks[step]] + threadIdx.x, last = starts[picks[step] + 1];
        f64 v_x = 0, centre_x = 0;
        for (i64 cell = first; cell < last; cell += blockDim.x) {
            const f64 x = widen(values[cell]) * scale;
            v_x += v[columns[cell]] * x;
            centre_x += centres[columns[cell]] * x;
        }
        v_x = block_reduce(v_x, Sum());
        centre_x = block_reduce(centre_x, Sum());
        const f64 score = shrink * (v_x - v_centre - drift * (centre_x - centre_squared)) + bias;
        const f64 sign = signs[picks[step]], decay = 1 - rates[step] * alpha;
        const f64 gain = sign * score <= 1 ? rates[step] * sign : 0.0;
        shrink *= decay;
        if (fabs(shrink) < least_shrink) write_out();
        if (gain != 0) {
            const f64 length = gain / shrink;
            for (i64 cell = first; cell < last; cell += blockDim.x) {
                const f64 change = length * (widen(values[cell]) * scale);
                v[columns[cell]] += change;
                sums[columns[cell]] -= shrinks * change;
            }
            drift += length;
            v_centre += length * centre_x;
            __syncthreads();
        }
        shrinks += shrink, drifts += shrink * drift;
        bias = bias * decay + gain;
        biases += bias;
    }
    write_out();
    if (threadIdx.x == 0) v[width] = bias, sums[width] = biases;
}
