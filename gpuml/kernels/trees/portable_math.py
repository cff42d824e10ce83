"""exp and log with the same bits on every device. Twin: portable_math.cuh.

Libraries differ in the last place, so these are float64 series in basic arithmetic, with no fused
multiply-add. They are good to about 1e-14.
"""

import math

import numpy as np

from gpuml.kernels._cpu.intrinsics import choose, reinterpret
from gpuml.kernels._cpu.jit import inlined

MAX_EXPONENT = 700.0
_LOG2_E, _LN_2 = 1.4426950408889634, 0.6931471805599453
_LN_2_HEAD, _LN_2_TAIL = 0.693359375, -2.1219444005469058e-4  # The head's multiples are exact.
_ROUNDER = 1.5 * 2.0**52 + 1023  # Adding it leaves a whole number, biased, in the low bits.
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_EXP_TERMS = tuple(1 / math.factorial(n) for n in range(12))


@inlined
def exp(x: float) -> float:
    """Of x brought within MAX_EXPONENT of zero, so that it is neither 0 nor infinite."""
    x = choose(x > MAX_EXPONENT, MAX_EXPONENT, choose(x < -MAX_EXPONENT, -MAX_EXPONENT, x))
    shifted = x * _LOG2_E + _ROUNDER
    doublings = shifted - _ROUNDER
    rest = x - doublings * _LN_2_HEAD - doublings * _LN_2_TAIL
    series = _EXP_TERMS[11]
    for n in range(10, -1, -1):
        series = series * rest + _EXP_TERMS[n]
    power: float = reinterpret(reinterpret(shifted, np.int64) << 52, np.float64)
    return series * power


@inlined
def log_parts(x: float) -> tuple[int, float, float]:
    """Such that log(x) = exponent * log(2) + 2 * ratio * series, for a normal x > 0."""
    bits = reinterpret(x, np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = reinterpret(bits - (exponent << 52), np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for odd in range(19, 0, -2):
        series = series * (ratio * ratio) + 1.0 / odd
    return exponent, ratio, series


@inlined
def log(x: float) -> float:
    exponent, ratio, series = log_parts(x)
    return exponent * _LN_2 + 2 * ratio * series
