"""What CuPy computes through translated PTX, and the libraries' stand-ins, is what NumPy does."""

import numpy as np
import pytest

from tests.support.rig.ptx.module import translate

RANDOM = np.random.default_rng(0)
REALS = RANDOM.normal(0, 3, (70, 33))
INTEGERS = RANDOM.integers(-(2**62), 2**62, (70, 33))
SQUARES = REALS[:12, :4].reshape(3, 4, 4) + 9 * np.eye(4)

OF_REALS = {
    "functions": lambda xp, x: xp.log1p(xp.exp(x)) + xp.tanh(x) / xp.sqrt(x * x + 1),
    "angles": lambda xp, x: xp.sin(x * 2**20),
    "rounding": lambda xp, x: xp.rint(x).astype(np.int16) + xp.floor(x).astype(np.int8),
    "reductions": lambda xp, x: x.sum(axis=0) * x.argmax(axis=0) + x.min(),
    "gaps": lambda xp, x: xp.isnan(xp.maximum(xp.where(x > 4, np.nan, x), 0)),
    "selection": lambda xp, x: x[x > 1],
    "sorting": lambda xp, x: xp.sort(x, axis=0) + xp.argsort(x, axis=1),
    "products": lambda xp, x: x[::2].T @ x[:35, 3:],
}
OF_INTEGERS = {
    "wrapping": lambda xp, x: x * x - (x << 7) + (x >> 61),
    "division": lambda xp, x: x // 1_000_003 + x % -77,
    "scan": lambda xp, x: x.astype(np.int32).cumsum(),
    "counts": lambda xp, x: xp.bincount(x.ravel() & 15),
}
OF_MATRICES = {
    "solve": lambda xp, x: xp.linalg.solve(x, x.transpose(0, 2, 1)),
    "inv": lambda xp, x: xp.linalg.inv(x),
    "cholesky": lambda xp, x: xp.linalg.cholesky(x @ x.transpose(0, 2, 1)),
    "eigh": lambda xp, x: xp.linalg.eigh(x)[0],
    "qr": lambda xp, x: xp.linalg.qr(x[0, :, :3])[0],
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-12)])
@pytest.mark.parametrize("name", OF_REALS)
def test_reals(rig, name, dtype, tolerance):
    found, expected = (OF_REALS[name](xp, xp.asarray(REALS, dtype)) for xp in (rig.cupy, np))
    np.testing.assert_allclose(found.get(), expected, rtol=tolerance, atol=10 * tolerance)


@pytest.mark.parametrize("name", OF_INTEGERS)
def test_integers(rig, name):
    found, expected = (OF_INTEGERS[name](xp, xp.asarray(INTEGERS)) for xp in (rig.cupy, np))
    np.testing.assert_array_equal(found.get(), expected)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("name", OF_MATRICES)
def test_matrices(rig, name, count):
    found, expected = (OF_MATRICES[name](xp, xp.asarray(SQUARES[:count])) for xp in (rig.cupy, np))
    np.testing.assert_allclose(found.get(), expected, atol=1e-12)


def test_subnormal_float32_is_flushed_as_on_a_card(rig):
    tiny = rig.cupy.asarray(np.float32([1e-40]))
    assert (tiny.item() > 0, tiny.astype(np.float64).item()) == (True, 0)


def test_an_unknown_instruction_is_named():
    with pytest.raises(NotImplementedError, match=r"dp4a\.u32\.u32"):
        translate(".entry k() { .reg .b32 %r<2>; dp4a.u32.u32 %r1, %r1, %r1, %r1; }")
