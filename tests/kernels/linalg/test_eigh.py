import threading

import numpy as np
import pytest

from gpuml.kernels.linalg.eigh import largest_eigenpairs
from gpuml.runtime import threads
from gpuml.runtime.backend import to_host


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("size", "count"), [(1, 1), (33, 31), (260, 1), (260, 9)])
def test_known_spectrum(backend, dtype, size, count):
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    spectrum, error = 0.9 ** np.arange(size), 300 * np.finfo(dtype).eps
    matrix = backend.asarray((basis * spectrum) @ basis.T, dtype)
    values, vectors = map(to_host, largest_eigenpairs(backend, matrix, count))
    assert values.dtype == vectors.dtype == dtype
    np.testing.assert_allclose(values, spectrum[:count], atol=error)
    np.testing.assert_allclose(np.abs(vectors @ basis), np.eye(count, size), atol=10 * error)


def test_only_a_long_call_leaves_the_callers_thread():
    short, long = (threads.interruptible(threading.get_ident, cost) for cost in (1, 2**40))
    assert short == threading.get_ident() != long
