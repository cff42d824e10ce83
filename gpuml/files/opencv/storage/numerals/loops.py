"""The compiled loops. They scale by powers of ten in pairs of float64, which hold 106 bits."""

from fractions import Fraction
from functools import cache

import numpy as np

from gpuml.backend import HostArray
from gpuml.kernels.intrinsics import choose, pointer, reinterpret
from gpuml.kernels.jit import inlined, kernel

PLACE, WHOLE, SINGLE, DOUBLE = range(4)
_ZERO, _POINT, _MINUS, _PLUS, _COMMA, _SPACE, _E, _UNDERSCORE, _A = b"0.-+, e_a"
_LOWER_CASE = 32
_FARTHEST, _MOST_DIGITS = 345, 18
_DOUBT, _LEAST_NORMAL = 2.0**-96, float(np.finfo(float).tiny)
_TENS = np.array([10**power for power in range(_MOST_DIGITS + 1)])
_INFINITY, _NAN = (np.array(list(word), np.uint8) for word in (b".Inf", b".Nan"))


@cache
def powers() -> HostArray:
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
def _is_digit(code: int) -> bool:
    return _ZERO <= code < _ZERO + 10


@inlined
def _is_in_word(code: int) -> bool:
    is_letter = _A <= (code | _LOWER_CASE) < _A + 26
    return is_letter | _is_digit(code) | (code == _UNDERSCORE) | (code == _POINT)


@inlined
def _is_sign(code: int) -> bool:
    return (code == _MINUS) | (code == _PLUS)


@inlined
def _nearest(digits: int, exponent: int, table: HostArray) -> float:
    """To digits * 10 ** exponent, or NaN if that is too close to call."""
    if digits == 0 or abs(exponent) > _FARTHEST:
        return np.nan if digits else 0.0
    row, upper = exponent + _FARTHEST, float(digits)
    product, rest = _scaled(upper, table, row)
    rest += (digits - int(upper)) * table[row, 0]
    least, most = product + (rest - product * _DOUBT), product + (rest + product * _DOUBT)
    value: float = least * table[row, 2]
    return value if least == most and value > _LEAST_NORMAL else np.nan


@inlined
def _read(text: HostArray, at: int, table: HostArray) -> tuple[int, float]:
    """The end of a number without a sign, and its value."""
    digits = exponent = n_digits = 0
    while _is_digit(text[at]):
        digits, at = digits * 10 + (text[at] - _ZERO), at + 1
        n_digits += digits != 0
    if text[at] == _POINT:
        at += 1
        while _is_digit(text[at]):
            digits, exponent, at = digits * 10 + (text[at] - _ZERO), exponent - 1, at + 1
            n_digits += digits != 0
    if text[at] | _LOWER_CASE == _E:
        sign, power = text[at + 1], 0
        first = at + 1 + _is_sign(sign)
        if _is_digit(text[first]):
            at = first
            while _is_digit(text[at]):
                power, at = min(power * 10 + (text[at] - _ZERO), 2**40), at + 1
            exponent += -power if sign == _MINUS else power
    return at, _nearest(digits, exponent, table) if n_digits <= _MOST_DIGITS else np.nan


@kernel
def scan(
    codes: HostArray,
    table: HostArray,
    template: HostArray,
    values: HostArray,
    at: int,
    n_kept: int,
    count: int,
) -> tuple[int, int, int, int]:
    """Go on from these three positions, in a text that ends in a line break. Returns them, and -1
    or the start of the last number if the caller must convert it. A fault stops it early."""
    text, kept, is_in_run, run_end = pointer(codes), pointer(template), count > 0, n_kept
    while at < len(codes) - 1:
        code = text[at]
        if code == _COMMA or PLACE < code <= _SPACE:
            kept[n_kept], n_kept, at = code, n_kept + 1, at + 1
            while text[at] == _SPACE:
                kept[n_kept], n_kept, at = _SPACE, n_kept + 1, at + 1
            continue
        first = at + _is_sign(code)
        if _is_digit(text[first]) or (text[first] == _POINT and _is_digit(text[first + 1])):
            end, value = _read(text, first, table)
            if _is_in_word(text[end]) or _is_sign(text[end]):
                break
            n_kept = run_end if is_in_run else n_kept
            kept[n_kept], values[count] = PLACE, choose(code == _MINUS, -value, value)
            n_kept, count, is_in_run, run_end = n_kept + 1, count + 1, True, n_kept + 1
            if value != value:
                return end, n_kept, count, at
            at = end
        elif code == PLACE:
            break
        else:
            kept[n_kept], n_kept, at, is_in_run = code, n_kept + 1, at + 1, False
            while _is_in_word(code) and _is_in_word(text[at]):
                kept[n_kept], n_kept, at = text[at], n_kept + 1, at + 1
    return at, n_kept, count, -1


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
def fill(template: HostArray, table: HostArray, values: HostArray, room: HostArray) -> int:
    """Returns the text's length, or -1 if the places are not as many as the values."""
    text, at, count = pointer(room), 0, 0
    for code in template:
        if code > DOUBLE:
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
            if code != WHOLE:
                text[at], text[at + 1], at = _POINT, _ZERO, at + 2
        else:
            at = _put_real(text, at, value, 9 if code == SINGLE else 17, table)
    return at if count == len(values) else -1
