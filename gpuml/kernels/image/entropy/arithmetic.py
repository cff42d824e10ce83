"""A binary arithmetic coder, whose probabilities come from online logistic regression.

One function both writes and reads: it takes the bit to write, and returns the bit that is in the
stream. A decision has a few features, each of which is the place of a weight. The sum of those
weights is the log odds, and each takes a gradient step. All arithmetic is on integers.
"""

from functools import cache
from typing import Any

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, choose, wide
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.runtime.backend import HostArray

Coder = Any
"""Has the pointers `registers` (int64), `stream` (uint8), `weights` and `logistic` (int32)."""

LOW, HIGH, CODE, POSITION, LENGTH, IS_READING, LEARNING_RATE = range(7)
"""The registers. Past LENGTH, a reader finds zeros and a writer only counts."""

_ONE = 2**16  # as a probability, and as a weight
_ODDS_SHIFT, _MOST_ODDS = 10, 511
_WORD = 2**32 - 1


@cache
def logistic_table() -> HostArray:
    log_odds = np.arange(-_MOST_ODDS, _MOST_ODDS + 1) * 2**_ODDS_SHIFT / _ONE
    return np.asarray(np.rint(_ONE / (1 + np.exp(-log_odds))), np.int32)


def new_registers(stream: HostArray, is_reading: bool, learning_rate: int) -> HostArray:
    code = int.from_bytes(stream[:4].tobytes().ljust(4, b"\0")) if is_reading else 0
    return np.array([0, _WORD, code, 0, len(stream), is_reading, learning_rate], np.int64)


def finished(registers: HostArray, stream: HostArray) -> bytes:
    """What was written, and a last byte that falls within the coder's interval."""
    last = -(-int(registers[LOW]) >> 24)
    return stream[: registers[POSITION]].tobytes() + bytes([last])


@inlined
def is_exhausted(registers: Pointer) -> bool:
    """Whether a reader has gone past the last byte, which it never does in a sound stream."""
    return registers[IS_READING] != 0 and registers[POSITION] >= registers[LENGTH]  # type: ignore[no-any-return]


@inlined
def _code(coder: Coder, probability: int, bit: int) -> int:
    """The carryless coder of PAQ. `probability` is that of a one."""
    registers = coder.registers
    low, high, code = registers[LOW], registers[HIGH], registers[CODE]
    middle = low + ((high - low) * probability >> 16)
    found: int = choose(registers[IS_READING] != 0, wide(code <= middle), bit)
    low, high = choose(found != 0, low, middle + 1), choose(found != 0, middle, high)
    while (low ^ high) >> 24 == 0:
        at = registers[POSITION]
        if registers[IS_READING]:
            byte = wide(coder.stream[at + 4]) if at + 4 < registers[LENGTH] else 0
            code = (code << 8 & _WORD) | byte
        elif at < registers[LENGTH]:
            coder.stream[at] = low >> 24
        registers[POSITION] = at + 1
        low, high = low << 8 & _WORD, (high << 8 & _WORD) | 255
    registers[LOW], registers[HIGH], registers[CODE] = low, high, code
    return found


@inlined
def code_bit(coder: Coder, features: Any, node: int, bit: int) -> int:
    """Each feature is the start of a row of weights, and `node` is the place within the rows."""
    weights: Pointer = advance(coder.weights, node)
    total = 0
    for feature in features:
        total += weights[feature]
    log_odds = min(max(total >> _ODDS_SHIFT, -_MOST_ODDS), _MOST_ODDS)
    probability = wide(coder.logistic[log_odds + _MOST_ODDS])
    bit = _code(coder, probability, bit)
    change = (bit * _ONE - probability) * coder.registers[LEARNING_RATE] + 2**11 >> 12
    for feature in features:
        weights[feature] += change
    return bit


@helper
def code_plain(coder: Coder, n_bits: int, value: int) -> int:
    """The lowest bits of a value, each at even odds."""
    found = 0
    for place in range(n_bits - 1, -1, -1):
        found = 2 * found + _code(coder, _ONE // 2, value >> place & 1)
    return found


@helper
def code_symbol(coder: Coder, features: Any, n_bits: int, value: int) -> int:
    """A value as a path down a binary tree, whose nodes have weights of their own."""
    node = 1
    for place in range(n_bits - 1, -1, -1):
        node = 2 * node + code_bit(coder, features, node, value >> place & 1)
    return node - (1 << n_bits)
