// Twin of cpu_losses.py.
#include "../hashing.cuh"
#include "../portable_math.cuh"

enum Loss { SQUARED, PINBALL, POISSON, GAMMA, BINOMIAL, MULTINOMIAL };
constexpr f64 LARGEST = 1ll << 60, SMALLEST = 1.0 / (1ll << 50) / (1ll << 50);

// As in __init__.py. `softmax` has each row's highest score, and the sum of exp(score - highest).
struct Rows {
    const f64 *targets, *weights;
    const u8* is_held_out;
    f64 *scores, *softmax;
    f32* pairs;
    i64 n_rows, first_row, seed;
    i32 loss;
    f64 quantile, learning_rate, subsample;
    bool has_weights, holds_out;

    DEVICE f64 weight(i64 row) const { return has_weights ? weights[row] : 1; }
    DEVICE u64 round_key(i64 round) const { return draw(seed, FOR_TREE, round); }
    DEVICE f64 pinball_slope(f64 target, f64 score) const {
        return target > score ? -quantile : target < score ? 1 - quantile : 0;
    }

    DEVICE bool is_in_bag(i64 row, u64 key) const {
        if (!(weight(row) > 0) || (holds_out && is_held_out[row])) return false;
        return subsample >= 1 || draw(key, FOR_BOOTSTRAP, first_row + row) >> 11 < (u64)(subsample * (1ll << 53));
    }

    // The gradient and the hessian.
    DEVICE double2 derivatives(i64 row, int output) const {
        const f64 y = targets[row], score = scores[output * n_rows + row];
        if (loss == SQUARED || loss == PINBALL) return make_double2(loss == PINBALL ? pinball_slope(y, score) : score - y, 1);
        const f64 power = portable_exp(loss == MULTINOMIAL ? score - softmax[2 * row] : loss == POISSON ? score : -score);
        if (loss == POISSON) return make_double2(power - y, power);
        if (loss == GAMMA) return make_double2(1 - y * power, y * power);
        const f64 p = loss == BINOMIAL ? 1 / (1 + power) : power * (1 / softmax[2 * row + 1]);
        return make_double2(p - (loss == BINOMIAL ? y : y == output), p * (1 - p));
    }

    DEVICE f64 loss_of(i64 row) const {
        const f64 y = targets[row], score = scores[(loss == MULTINOMIAL ? (i64)y : 0) * n_rows + row];
        if (loss == SQUARED) return 0.5 * (score - y) * (score - y);
        if (loss == PINBALL) return (score - y) * pinball_slope(y, score);
        if (loss == MULTINOMIAL) return portable_log(softmax[2 * row + 1]) + softmax[2 * row] - score;
        const f64 power = portable_exp(loss == BINOMIAL ? -fabs(score) : loss == POISSON ? score : -score);
        if (loss == BINOMIAL) return portable_log(1 + power) + (score > 0 ? score : 0) - y * score;
        return loss == POISSON ? power - y * score : score + y * power;
    }
};
