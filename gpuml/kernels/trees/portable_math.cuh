// Twin of portable_math.py.
#include "../_cuda/common.cuh"

DEVICE f64 within(f64 value, f64 least, f64 most) { return value < least ? least : value > most ? most : value; }

DEVICE f64 portable_exp(f64 x) {
    constexpr f64 MAX_EXPONENT = 700, LOG2_E = 1.4426950408889634, ROUNDER = 1.5 * (1ll << 52) + 1023;
    constexpr f64 LN_2_HEAD = 0.693359375, LN_2_TAIL = -2.1219444005469058e-4;
    x = within(x, -MAX_EXPONENT, MAX_EXPONENT);
    const f64 shifted = x * LOG2_E + ROUNDER, doublings = shifted - ROUNDER;
    const f64 rest = x - doublings * LN_2_HEAD - doublings * LN_2_TAIL;
    f64 factorial = 39916800, series = 1 / factorial;
#pragma unroll
    for (int n = 11; n > 0; --n) series = series * rest + 1 / (factorial /= n);
    return series * __longlong_as_double((u64)__double_as_longlong(shifted) << 52);
}

// Such that log(x) = exponent * log(2) + 2 * ratio * series, for a normal x > 0.
struct LogParts {
    i64 exponent;
    f64 ratio, series;

    DEVICE explicit LogParts(f64 x) : series(0) {
        constexpr i64 SQRT_HALF_BITS = 0x3FE6A09E667F3BCDll;
        const i64 bits = __double_as_longlong(x);
        exponent = (bits - SQRT_HALF_BITS) >> 52;
        const f64 mantissa = __longlong_as_double(bits - exponent * (1ll << 52));
        ratio = (mantissa - 1) / (mantissa + 1);
#pragma unroll
        for (int odd = 19; odd > 0; odd -= 2) series = series * (ratio * ratio) + 1.0 / odd;
    }
};

DEVICE f64 portable_log(f64 x) {
    const LogParts parts(x);
    return parts.exponent * 0.6931471805599453 + 2 * parts.ratio * parts.series;
}
