#include "../../_cuda/common.cuh"

enum Row { POINT, GRADIENT, STEP, CHANGE, SLOPE };

// Each block writes its share of the four figures. Twin: _assess in cpu.py.
KERNEL assess_point(const f64* __restrict__ point, i64 size, const f64* loss,
                    const f64* __restrict__ sums, i64 stride, f64 share, i64 n_inputs,
                    const f64* is_fitted, const f64* ridge, const f64* lasso, const f64* earlier,
                    i32 has_earlier, f64* vectors, f64* parts) {
    const f64 infinity = __longlong_as_double(0x7ff0000000000000);
    f64 penalty = 0, expected = 0, bend = 0, steepest = 0, step = 0, change = 0;
    for (i64 at = global_thread(); at < size; at += grid_threads()) {
        const i64 unit = at % n_inputs;
        const f64 weight = point[at], limit = lasso[unit];
        const f64 gradient =
            sums[unit * stride + at / n_inputs] * share * is_fitted[unit] + ridge[unit] * weight;
        const f64 pull =
            weight > 0 ? limit : weight < 0 ? -limit : -fmin(fmax(gradient, -limit), limit);
        const f64 slope = gradient + pull;
        if (has_earlier) {
            step = weight - earlier[POINT * size + at];
            change = gradient - earlier[GRADIENT * size + at];
            expected += step * earlier[SLOPE * size + at];
            bend += step * change;
        }
        penalty += (ridge[unit] * weight / 2 + pull) * weight;
        steepest = isnan(slope) ? infinity : fmax(steepest, fabs(slope));
        const f64 own[] = {weight, gradient, step, change, slope};
#pragma unroll
        for (int row = POINT; row <= SLOPE; ++row) vectors[row * size + at] = own[row];
    }
    penalty = block_reduce(penalty, Sum());
    expected = block_reduce(expected, Sum());
    bend = block_reduce(bend, Sum());
    steepest = block_reduce(steepest, Greatest());
    if (threadIdx.x > 0) return;
    f64* own = parts + 4 * blockIdx.x;
    own[0] = blockIdx.x == 0 ? *loss * share + penalty : penalty;
    own[1] = expected, own[2] = bend, own[3] = steepest;
}
