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

// The training rows of one gradient, and where their losses go.
struct Batch {
    const i32* order;
    i64 first;
    i32 count;
    bool is_minibatch;  // Then `order` names the rows, and losses add to those of earlier steps.
    f64* losses;

    // Past the end, the last row is taken again.
    DEVICE i64 row(int index) const {
        const i64 at = first + min(index, count - 1);
        return is_minibatch ? order[at] : at;
    }
    DEVICE void record(int slot, f64 loss) const {
        losses[slot] = is_minibatch ? losses[slot] + loss : loss;
    }
};

// A long sum that keeps its rounding errors (Knuth's two-sum), so that it needs no float64.
struct CompensatedSum {
    REAL sum = 0, error = 0;

    DEVICE void add(REAL term) {
        const REAL total = sum + term, kept = total - sum;
        error += (sum - (total - kept)) + (term - kept);
        sum = total;
    }
    DEVICE f64 value() const { return isinf(sum) ? sum : (f64)sum + error; }
};

// Among each GROUP neighbouring lanes.
template <int GROUP, typename Combine> DEVICE REAL group_reduce(REAL value, Combine combine) {
#pragma unroll
    for (int step = GROUP / 2; step > 0; step /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

// Replaces a row's sums, `z(unit)`, by their errors, which are zero unless the row `counts`. It has
// GROUP neighbouring lanes, and its loss is the sum of what they return. Whole warps must call this.
template <int GROUP, typename Sums>
DEVICE REAL loss_and_errors(const Loss& targets, i64 row, bool counts, int n_out, Sums z) {
    const int first = threadIdx.x % GROUP, kind = targets.kind;
    const int code = targets.has_codes ? targets.codes[row] : -1;
    const REAL weight = !counts ? 0 : targets.has_weights ? targets.weights[row] : 1;
    const Activation output = targets.output;
    REAL highest = 0, mass = 0, loss = 0;
    if (kind == SOFTMAX) {
        highest = z(0);
        for (int unit = first; unit < n_out; unit += GROUP) highest = fmax(highest, z(unit));
        highest = group_reduce<GROUP>(highest, Greatest());
        for (int unit = first; unit < n_out; unit += GROUP) mass += exp(z(unit) - highest);
        mass = group_reduce<GROUP>(mass, Sum());
        if (GROUP > 1) __syncwarp();
        if (first == 0) loss = log(mass);
    }
    for (int unit = first; unit < n_out; unit += GROUP) {
        const REAL score = z(unit);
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
        z(unit) = error * weight;
    }
    return counts ? loss * weight : 0;
}
