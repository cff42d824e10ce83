import numpy as np
import pytest

from gpuml.kernels._cpu.simd import HAS_AVX2
from gpuml.kernels.linalg.covariance import scatter
from gpuml.runtime.backend import resolve, to_host


def run(backend, rows, origin):
    return [*map(to_host, scatter(backend, backend.kernel_input(rows), backend.asarray(origin)))]


@pytest.mark.parametrize(("cell", "real"), [("f4", "f4"), ("f4", "f8"), ("f8", "f8")])
@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (33, 31), (1100, 9)])
def test_matches_plain_sums(backend, shape, cell, real):
    rows = np.random.default_rng(0).normal(1000, 1, shape).astype(cell)
    origin = np.linspace(999, 1001, shape[1], dtype=real)
    centred = rows.astype(float) - origin
    products, sums = run(backend, rows, origin)
    tolerance = 20 * len(rows) * np.finfo(real).eps
    np.testing.assert_allclose(products, centred.T @ centred, rtol=0, atol=tolerance)
    np.testing.assert_allclose(sums, centred.sum(axis=0), rtol=0, atol=tolerance)


@pytest.mark.parametrize("shape", [(31, 33), (21, 290)])
def test_wider_tables(backend, shape):
    test_matches_plain_sums(backend, shape, "f4", "f4")


def test_what_is_not_finite_reaches_its_column(backend):
    rows = np.ones((40, 3), "f4")
    rows[7, 0], rows[39, 2] = np.nan, np.inf
    assert np.isfinite(run(backend, rows, np.zeros(3, "f4"))[1]).tolist() == [False, True, False]


def test_threads_and_strides_change_nothing():
    rows = np.random.default_rng(0).normal(size=(4000, 150)).astype("f4")
    origin = np.zeros(150, "f4")
    alone = run(resolve("cpu", 1), rows, origin)
    np.testing.assert_allclose(alone[0], rows.T.astype(float) @ rows, atol=0.01)
    for found, expected in zip(run(resolve("cpu", 11), rows.copy("F"), origin), alone, strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("last", [2047, 40_000, 0.5, np.nan])
def test_integers_and_one_that_is_not(dtype, last):
    rows = np.random.default_rng(0).integers(-2047, 2048, (2001, 101)).astype(dtype)
    rows[:, 0], rows[-1, -1] = -2047, last
    products, sums = run(resolve("cpu"), rows + 9, np.full(101, 9, dtype))
    expected = rows.T.astype(float) @ rows
    is_exact = last == 2047 and HAS_AVX2
    np.testing.assert_allclose(products, expected, rtol=0, atol=0 if is_exact else 3e4)
    np.testing.assert_array_equal(sums, rows.sum(axis=0, dtype=float))


@pytest.mark.parametrize("real", ["f4", "f8"])
def test_subnormal_rows_are_summed(backend, real):
    rows = np.ldexp(np.arange(12).reshape(4, 3), -140).astype("f4")
    np.testing.assert_array_equal(run(backend, rows, np.zeros(3, real))[1], rows.sum(axis=0))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("last", [3, 3.001])
def test_multiples_of_a_step_beside_other_columns(dtype, last):
    random = np.random.default_rng(0)
    rows, beside = (
        random.integers(256, size=(2001, 101)).astype(dtype),
        random.normal(size=(2001, 2)),
    )
    rows[:, 0], rows[-1, -1] = 77, last
    rows, beside = rows / 255, (beside * [1, 1e-3]).astype(dtype)
    origin = rows.mean(axis=0)
    origin[0] = rows[0, 0]
    products, sums = scatter(resolve("cpu"), rows, origin, beside)
    centred = np.c_[rows.astype(float) - origin, beside]
    lengths, tolerance = np.linalg.norm(centred, axis=0), 20 * np.finfo(dtype).eps
    assert (abs(products - centred.T @ centred) <= tolerance * lengths * lengths[:, None]).all()
    assert (abs(sums - centred.sum(axis=0)) <= 45 * tolerance * lengths).all()


@pytest.mark.parametrize(("cell", "real"), [("f4", "f4"), ("f4", "f8"), ("f8", "f8")])
def test_mostly_zeros_beside_an_offset(cell, real):
    random = np.random.default_rng(0)
    rows = (random.normal(size=(4000, 101)) * (random.random((4000, 101)) < 0.02)).astype(cell)
    rows[:, 7], beside = random.normal(1e6, 1, 4000), random.normal(size=(4000, 1)).astype(real)
    origin = rows.mean(axis=0, dtype=float).astype(real)
    centred = np.c_[rows.astype(float) - origin, beside]
    products, sums = scatter(resolve("cpu"), rows, origin, beside)
    np.testing.assert_allclose(products, centred.T @ centred, rtol=0, atol=1e-9)
    np.testing.assert_allclose(sums, centred.sum(axis=0), rtol=0, atol=1e-9)
    rows[1, 100] = np.nan
    assert np.isnan(scatter(resolve("cpu"), rows, origin)[1]).nonzero()[0].tolist() == [100]
