// Twin of float_keys.py.
#include "../_cuda/common.cuh"

constexpr i64 LARGEST_RANK = 0x7fffffffffffffffll;
constexpr f64 SMALLEST_NORMAL_32 = 1.17549435082228750797e-38;

DEVICE i32 rank_of(f32 value) {
    const i32 bits = __float_as_int(value), magnitude = bits & 0x7fffffff;
    return bits < 0 ? -magnitude : magnitude;
}

DEVICE i64 rank_of(f64 value) {
    const i64 bits = __double_as_longlong(value), magnitude = bits & LARGEST_RANK;
    return bits < 0 ? -magnitude : magnitude;
}

DEVICE i64 infinite_rank(bool is_double) { return is_double ? 0x7ff0000000000000ll : 0x7f800000; }

DEVICE f64 value_of(i64 rank, bool is_double) {
    const i64 bits = rank < 0 ? -rank : rank;
    f64 magnitude = is_double ? __longlong_as_double(bits) : (f64)__int_as_float((i32)bits);
    if (!is_double && magnitude < SMALLEST_NORMAL_32) magnitude = 0;
    return rank < 0 ? -magnitude : magnitude;
}

DEVICE i64 rank_between(i64 low, i64 high, bool is_double) {
    const f64 middle = 0.5 * value_of(low, is_double) + 0.5 * value_of(high, is_double);
    const i64 rank = is_double                           ? rank_of(middle)
                     : fabs(middle) < SMALLEST_NORMAL_32 ? 0
                                                         : rank_of((f32)middle);
    return min(max(rank, low), high - 1);
}
