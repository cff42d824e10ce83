"""Floats as integers of the same order, their ranks. Twin: float_keys.cuh.

A rank is a float's magnitude bits, negated for a negative float, so both zeros have rank 0.
Trees compare ranks because CuPy's kernels treat subnormal float32 values as zero.
"""

from typing import Any

import numpy as np

from gpuml.kernels._cpu.intrinsics import choose, pointer_at, reinterpret, sign_and_magnitude
from gpuml.kernels._cpu.jit import inlined
from gpuml.runtime.backend import Array

_INFINITY_32, _INFINITY_64 = 0x7F80_0000, 0x7FF0_0000_0000_0000
_SMALLEST_NORMAL_32 = 2.0**-126


def to_ranks(xp: Any, values: Array) -> Array:
    """Ranks of the floats' own width. Every NaN takes the largest integer."""
    integer = np.dtype(f"i{values.itemsize}")
    largest = int(np.iinfo(integer).max)
    bits = values.view(integer)
    sign = bits >> (8 * values.itemsize - 1)
    ranks = ((bits & largest) ^ sign) - sign
    return xp.where(xp.isnan(values), integer.type(largest), ranks)


def from_ranks(xp: Any, ranks: Array, dtype: np.dtype[Any]) -> Array:
    narrow = ranks.astype(f"i{dtype.itemsize}", copy=False)
    return (xp.abs(narrow) | (narrow & int(np.iinfo(narrow.dtype).min))).view(dtype)


@inlined
def infinite_rank(is_double: bool) -> int:
    """NaN ranks lie beyond this, on either side."""
    return _INFINITY_64 if is_double else _INFINITY_32


@inlined
def rank_of(value: Any) -> Any:
    sign, magnitude = sign_and_magnitude(value)
    return (magnitude ^ sign) - sign


@inlined
def rank_at(address: int, is_double: bool) -> Any:
    if is_double:
        return rank_of(pointer_at(address, np.float64)[0])
    return rank_of(pointer_at(address, np.float32)[0])


@inlined
def _value_of(rank: int, is_double: bool) -> Any:
    if is_double:
        magnitude = reinterpret(abs(rank), np.float64)
    else:
        magnitude = np.float64(reinterpret(np.int32(abs(rank)), np.float32))
        magnitude = choose(magnitude < _SMALLEST_NORMAL_32, 0.0, magnitude)
    return choose(rank < 0, -magnitude, magnitude)


@inlined
def rank_between(low: int, high: int, is_double: bool) -> Any:
    """The rank of the midpoint, at least `low` and less than `high`."""
    middle = 0.5 * _value_of(low, is_double) + 0.5 * _value_of(high, is_double)
    if is_double:
        rank = rank_of(middle)
    else:
        rank = 0 if abs(middle) < _SMALLEST_NORMAL_32 else rank_of(np.float32(middle))
    return min(max(rank, low), high - 1)
