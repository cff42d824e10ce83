from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuml.kernels.image import trellis
from gpuml.runtime.backend import resolve, to_host

NEXT_STATE = [(0, 2), (2, 0), (1, 3), (3, 1)]  # H.266, by the parity of the index
QUADTREE = np.repeat(np.uint8([48, 33, 17, 2, 5, 20, 40]), [64, 16, 4, 1, 3, 8, 32])


def run(backend, coefficients, labels, step=1.0):
    arrays = backend.asarray(np.float32(coefficients).ravel()), backend.asarray(labels)
    return to_host(trellis.quantise(backend, *arrays, step))


def least_error(magnitudes):
    """Of every path that takes one of the two nearest values each time, by brute force."""
    errors = []
    for choices in product((0, 1), repeat=len(magnitudes)):
        state, error = 0, 0.0
        for x, choice in zip(magnitudes, choices, strict=True):
            index = int((x + state // 2) / 2) + choice
            error += (x - (2 * index - state // 2)) ** 2
            state = NEXT_STATE[state][index % 2]
        errors.append(error)
    return min(errors)


def test_where_bits_hardly_differ_the_path_has_the_least_error(backend):
    patches = np.zeros((64, 16))
    patches[:, 1:9] = np.random.default_rng(0).uniform(200, 300, (64, 8))
    values = run(backend, patches, np.zeros(64, np.uint8)).reshape(64, 16)
    least = np.array([least_error(patch[1:9]) for patch in patches])
    np.testing.assert_allclose(np.square(values - patches).sum(axis=1), least, atol=0.4)


@pytest.mark.parametrize("count", [0, 1, 33])
def test_values_follow_the_trellis_and_agree_with_the_cpu(backend, count):
    random, labels = np.random.default_rng(count), np.tile(QUADTREE, count)
    scales = np.repeat(10 ** random.uniform(-1.5, 4, len(labels)), 16)
    coefficients = random.laplace(0, scales).astype(np.float32)
    values = run(backend, coefficients, labels, 0.5)
    assert_array_equal(values, run(resolve("cpu"), coefficients, labels, 0.5))
    assert np.abs(values - 2 * coefficients).max(initial=0) < 5
    state = 0
    for value in np.abs(values[1:1024]):
        assert value == 0 or value % 2 == state // 2
        state = NEXT_STATE[state][(value + 1) // 2 % 2]


def test_a_lone_small_coefficient_is_not_worth_its_bits(backend):
    patch = np.zeros(1024)
    patch[[0, 1, 900]] = -6.9, 8.2, 2.0
    values = run(backend, patch, QUADTREE[:64])
    assert (values[:2].tolist(), values[2:].any()) == ([-6, 8], False)
