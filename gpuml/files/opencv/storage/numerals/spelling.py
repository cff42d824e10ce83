"""From a template and numbers to text. Arrow takes three times as long for the digits alone.

Numbers are scaled by powers of ten in pairs of float64, which hold 106 bits.
"""

from fractions import Fraction
from functools import cache

import numpy as np

from gpuml.kernels._cpu.intrinsics import pointer, reinterpret
from gpuml.kernels._cpu.jit import inlined, kernel
from gpuml.runtime.backend import HostArray

_WHOLE, _SINGLE, _DOUBLE = 1, 2, 3
WHOLE, SINGLE, DOUBLE = map(chr, (_WHOLE, _SINGLE, _DOUBLE))
"""The place of an integer, or of a number with the digits that float32 or float64 needs."""

_ZERO, _POINT, _MINUS, _PLUS, _E = b"0.-+e"
_FARTHEST, _MOST_DIGITS, _LONGEST = 345, 18, 25
_LEAST_NORMAL = float(np.finfo(float).tiny)
_TENS = np.array([10**power for power in range(_MOST_DIGITS + 1)])
_INFINITY, _NAN = (np.array(list(word), np.uint8) for word in (b".Inf", b".Nan"))


def filled_in(template: str, values: HostArray) -> str:
    """With one of the flat `values` in each place."""
    codes = np.frombuffer(template.encode("ascii"), np.uint8)
    text = np.empty(len(codes) + _LONGEST * len(values), np.uint8)
    size = _fill(codes, _powers(), np.array(values, np.float64), text)
    if size < 0:
        raise ValueError(f"The template does not have {len(values)} places.")
    return str(text[:size].data, "ascii")


@cache
def _powers() -> HostArray:
    """By exponent, ten to it as (high + low) * scale. The scale keeps products within range."""
    table = np.empty((2 * _FARTHEST + 1, 3))
    for exponent in range(-_FARTHEST, _FARTHEST + 1):
        shift = 512 * ((exponent > 200) - (exponent < -200))
        exact = Fraction(10) ** exponent / Fraction(2) ** shift
        high = float(exact)
        table[exponent + _FARTHEST] = high, float(exact - Fraction(high)), 2.0**shift
    return table


@inlined
def _halves(value: float) -> tuple[float, float]:
    spread = value * (2.0**27 + 1)
    upper = spread - (spread - value)
    return upper, value - upper


@inlined
def _scaled(value: float, table: HostArray, row: int) -> tuple[float, float]:
    """Its product with high + low, and what rounding took from that (Dekker's method)."""
    product, (a, b), (c, d) = value * table[row, 0], _halves(value), _halves(table[row, 0])
    return product, a * c - product + a * d + b * c + b * d + value * table[row, 1]


@inlined
def _put(text: HostArray, at: int, digits: int, count: int) -> tuple[int, int]:
    """Write the last `count` digits. Returns where they end, and the digits before them."""
    left = np.uint64(digits)
    for place in range(at + count - 1, at - 1, -1):
        higher = left // np.uint64(10)
        text[place], left = _ZERO + np.uint8(left - higher * np.uint64(10)), higher
    return at + count, np.int64(left)  # type: ignore[return-value]


@inlined
def _put_whole(text: HostArray, at: int, digits: int) -> int:
    count = 1
    while count < _MOST_DIGITS and digits >= _TENS[count]:
        count += 1
    return _put(text, at, digits, count)[0]


@inlined
def _rounded(value: float, exponent: int, table: HostArray) -> int:
    """value * 10 ** exponent"""
    row = exponent + _FARTHEST
    product, rest = _scaled(value * table[row, 2], table, row)
    return int(product) + int(np.rint(product - int(product) + rest))


@inlined
def _put_real(text: HostArray, at: int, value: float, count: int, table: HostArray) -> int:
    """A positive number, to `count` digits less any zeros at their end."""
    twos = (reinterpret(value, np.int64) >> 52) - 1023
    if value < _LEAST_NORMAL:
        twos = (reinterpret(value * 2.0**64, np.int64) >> 52) - 1023 - 64
    exponent = twos * 78913 >> 18  # log10(2), so this is right or one too low
    digits = _rounded(value, count - 1 - exponent, table)
    if digits >= _TENS[count]:
        exponent += 1
        digits = _rounded(value, count - 1 - exponent, table)
    is_plain = -5 < exponent < count - 1
    n_after = count - 1 - exponent * is_plain
    n_before = max(count - n_after, 1)
    end, digits = _put(text, at + n_before + 1, digits, n_after)
    text[_put(text, at, digits, n_before)[0]] = _POINT
    while text[end - 1] == _ZERO and text[end - 2] != _POINT:
        end -= 1
    if is_plain:
        return end
    text[end], text[end + 1] = _E, _MINUS if exponent < 0 else _PLUS
    return _put_whole(text, end + 2, abs(exponent))


@kernel
def _fill(template: HostArray, table: HostArray, values: HostArray, room: HostArray) -> int:
    """Returns the text's length, or -1 if the places are not as many as the values."""
    text, at, count = pointer(room), 0, 0
    for code in template:
        if code > _DOUBLE:
            text[at], at = code, at + 1
            continue
        if count == len(values):
            return -1
        text[at], value = _MINUS, abs(values[count])
        at += reinterpret(values[count], np.int64) < 0 and value == value
        count += 1
        if not value < np.inf:
            for letter in _INFINITY if value == value else _NAN:
                text[at], at = letter, at + 1
        elif value < 2.0**53 and value == int(value):
            at = _put_whole(text, at, int(value))
            if code != _WHOLE:
                text[at], text[at + 1], at = _POINT, _ZERO, at + 2
        else:
            at = _put_real(text, at, value, 9 if code == _SINGLE else 17, table)
    return at if count == len(values) else -1
