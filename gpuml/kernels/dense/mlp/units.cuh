// Activations and losses. Twin: cpu_kernels.py.
#include "../../_cuda/common.cuh"

enum ActivationKind { LEAKY, TANH, GAUSSIAN };
enum LossKind { SOFTMAX, LOGISTIC, SQUARED };

struct Activation {
    i32 kind;
    REAL rate, height, shift;

    DEVICE REAL value(REAL z) const {
        if (kind == LEAKY) return z > 0 ? z : z * rate;
        if (kind == GAUSSIAN) return height * exp(-rate * z * z);
        return fma(height, tanh(rate * z), shift);
    }
    // Only a Gaussian reads z.
    DEVICE REAL derivative(REAL z, REAL value) const {
        if (kind == LEAKY) return value > 0 ? 1 : rate;
        if (kind == GAUSSIAN) return -2 * rate * z * value;
        const REAL unit = (value - shift) / height;
        return rate * height * (1 - unit * unit);
    }
};

// The loss function and the training rows' targets.
struct Loss {
    i32 kind;
    Activation output;
    const i32* codes;
    const REAL *values, *weights;
    REAL off, on;
    bool has_codes, has_weights;
};

// Replaces a row's sums, which are `stride` apart, by their errors. The row has one thread or a
// whole warp, and its loss is the sum of what they return.
template <int LANES>
DEVICE REAL loss_and_errors(const Loss& targets, i64 row, REAL* z, int n_out, int stride) {
    const int first = LANES == 1 ? 0 : lane_id(), kind = targets.kind;
    const int code = targets.has_codes ? targets.codes[row] : -1;
    const REAL weight = targets.has_weights ? targets.weights[row] : 1;
    const Activation output = targets.output;
    REAL highest = 0, mass = 0, loss = 0;
    if (kind == SOFTMAX) {
        highest = z[0];
        for (int unit = first; unit < n_out; unit += LANES)
            highest = fmax(highest, z[unit * stride]);
        if (LANES > 1) highest = warp_reduce(highest, Greatest());
        for (int unit = first; unit < n_out; unit += LANES) mass += exp(z[unit * stride] - highest);
        if (LANES > 1) mass = warp_reduce(mass, Sum()), __syncwarp();
        if (first == 0) loss = log(mass);
    }
    for (int unit = first; unit < n_out; unit += LANES) {
        const REAL score = z[unit * stride];
        const REAL target =
            code < 0 ? targets.values[row * n_out + unit] : unit == code ? targets.on : targets.off;
        REAL error;
        if (kind == SOFTMAX) {
            loss -= target * (score - highest);
            error = exp(score - highest) / mass - target;
        } else if (kind == LOGISTIC) {
            const REAL odds = exp(-fabs(score));
            loss += log1p(odds) + (fmax(score, (REAL)0) - target * score);
            error = (score > 0 ? 1 : odds) / (1 + odds) - target;
        } else {
            const REAL value = output.value(score);
            loss += (value - target) * (value - target) / 2;
            error = (value - target) * output.derivative(score, value);
        }
        z[unit * stride] = error * weight;
    }
    return loss * weight;
}
