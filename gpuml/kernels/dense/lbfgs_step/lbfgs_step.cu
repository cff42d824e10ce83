#include "../../_cuda/common.cuh"

enum Row { POINT, GRADIENT, STEP, CHANGE, SUBGRADIENT };

// Each block writes its part of the four statistics. Twin: _iterate_at in cpu.py.
KERNEL iterate_at(const f64* __restrict__ point, i64 size, const f64* loss,
                    const f64* __restrict__ sums, i64 stride, f64 row_share, i64 n_inputs,
                    const f64* is_fitted, const f64* ridge, const f64* lasso, const f64* earlier,
                    i32 has_earlier, f64* vectors, f64* partials) {
    const f64 infinity = __longlong_as_double(0x7ff0000000000000);
    f64 penalty_value = 0, predicted = 0, curvature = 0, max_subgradient = 0, step = 0, change = 0;
    for (i64 at = global_thread(); at < size; at += grid_threads()) {
        const i64 column = at % n_inputs;
        const f64 weight = point[at], limit = lasso[column];
        const f64 sum = sums[column * stride + at / n_inputs];
        const f64 gradient = sum * row_share * is_fitted[column] + ridge[column] * weight;
        const f64 l1_part =
            weight > 0 ? limit : weight < 0 ? -limit : -fmin(fmax(gradient, -limit), limit);
        const f64 subgradient = gradient + l1_part;
        if (has_earlier) {
            step = weight - earlier[POINT * size + at];
            change = gradient - earlier[GRADIENT * size + at];
            predicted += step * earlier[SUBGRADIENT * size + at];
            curvature += step * change;
        }
        penalty_value += (ridge[column] * weight / 2 + l1_part) * weight;
        max_subgradient = isnan(subgradient) ? infinity : fmax(max_subgradient, fabs(subgradient));
        const f64 own[] = {weight, gradient, step, change, subgradient};
#pragma unroll
        for (int row = POINT; row <= SUBGRADIENT; ++row) vectors[row * size + at] = own[row];
    }
    penalty_value = block_reduce(penalty_value, Sum());
    predicted = block_reduce(predicted, Sum());
    curvature = block_reduce(curvature, Sum());
    max_subgradient = block_reduce(max_subgradient, Greatest());
    if (threadIdx.x > 0) return;
    f64* own = partials + 4 * blockIdx.x;
    own[0] = blockIdx.x == 0 ? *loss * row_share + penalty_value : penalty_value;
    own[1] = predicted, own[2] = curvature, own[3] = max_subgradient;
}
