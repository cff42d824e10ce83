"""Where each feature's weights lie. The layout is part of the file format.

A feature has a row of weights for each combination of its arguments, whose counts are given here.
"""

import math

from gpuml.kernels._cpu.intrinsics import bit_length
from gpuml.kernels._cpu.jit import inlined

Feature = tuple[int, int, int, int]
"""Its start, and the strides of its three arguments."""

N_WEIGHTS = 0
UNARY_LIMIT = 16
N_BINS = 24


def _feature(first: int, second: int, third: int, row: int) -> Feature:
    global N_WEIGHTS
    start, N_WEIGHTS = N_WEIGHTS, N_WEIGHTS + math.prod((first, second, third, row))
    return start, second * third * row, third * row, row


SPLIT_BY_LEVELS = _feature(4, 4, 4, 2)
SPLIT_BY_ACTIVITY = _feature(4, N_BINS, 1, 2)
SPLIT_BY_DENSITY = _feature(4, 12, 12, 2)
LAST_BY_LEVEL = _feature(4, 1, 1, 32)
LAST_BY_DENSITY = _feature(4, N_BINS, 1, 32)
LAST_BY_ACTIVITY = _feature(4, N_BINS, 1, 32)
COMPONENT_BY_LAST = _feature(4, 11, 1, 16)
COMPONENT_BY_ABOVE = _feature(4, 64, 1, 16)
COMPONENT_BY_LEFT = _feature(4, 64, 1, 16)
INDEX_BY_PARENTS = _feature(2, 3, N_BINS, UNARY_LIMIT)
INDEX_BY_RUN = _feature(1, N_BINS, 12, UNARY_LIMIT)
INDEX_BY_NEIGHBOURS = _feature(4, 2, N_BINS, UNARY_LIMIT)
INDEX_BY_PLACE = _feature(4, 11, 11, UNARY_LIMIT)
INDEX_BY_NEAREST = _feature(2, 6, 6, UNARY_LIMIT)
MEAN_BY_MISMATCH = _feature(4, 3, N_BINS, UNARY_LIMIT)
MEAN_BY_NEIGHBOURS = _feature(4, 1, N_BINS, UNARY_LIMIT)
SIGN_BY_LEVEL = _feature(4, 17, 1, 2)
SIGN_BY_PLACE = _feature(6, 17, 1, 2)
SIGN_OF_MEAN = _feature(8, 3, 1, 2)


@inlined
def row(feature: Feature, first: int, second: int, third: int) -> int:
    return feature[0] + first * feature[1] + second * feature[2] + third * feature[3]


@inlined
def log_bin(value: int) -> int:
    """Two bins to an octave, for a value that is not negative: below N_BINS."""
    shift = max(bit_length(value) - 2, 0)
    return min(2 * shift + (value >> shift), N_BINS - 1)
