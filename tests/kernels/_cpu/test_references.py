from typing import NamedTuple

import numpy as np
import pytest

from gpuml.kernels._cpu.jit import helper, kernel
from gpuml.kernels._cpu.references import by_reference


class Inner(NamedTuple):
    scale: float
    is_negated: bool


class Outer(NamedTuple):
    values: np.ndarray
    inner: Inner
    count: int


@helper
def _total(outer):
    total = 0.0
    for i in range(outer.count):
        total += outer.values[i] * outer.inner.scale
    return -total if outer.inner.is_negated else total


@kernel
def total_of(outer):
    return _total(by_reference(outer))


def test_a_helper_reads_each_calls_own_fields():
    values = np.array([1, 2, 4], np.int16)
    assert total_of(Outer(values, Inner(np.float32(0.5), False), 3)) == 3.5
    assert total_of(Outer(values[1:], Inner(np.float32(3), True), 1)) == -6


def test_a_field_larger_than_a_word_is_refused():
    with pytest.raises(TypeError, match="does not fit a word"):
        total_of(Outer(np.ones(1), Inner(1j, False), 1))
