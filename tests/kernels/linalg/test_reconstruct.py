import numpy as np
import pytest

from gpuml.kernels.linalg.reconstruct import reconstruct
from gpuml.runtime.backend import resolve, to_host

SHAPES = [(0, 5, 2), (5, 0, 2), (3, 9, 0), (1, 1, 1), (31, 33, 33), (33, 31, 31), (130, 136, 3)]
TYPES = [("f4", "f4", 0), ("f4", "f4", 1), ("f8", "f8", 1), ("f4", "u1", 0), ("f4", "u2", 0)]


def run(backend, *arrays, axis, dtype):
    return to_host(reconstruct(backend, *map(backend.contiguous, arrays), axis, dtype))


@pytest.mark.parametrize(("real", "dtype", "axis"), [*TYPES, ("f8", "u1", 0)])
@pytest.mark.parametrize(("n_rows", "n_columns", "rank"), SHAPES)
def test_matches_a_plain_product(backend, n_rows, n_columns, rank, real, dtype, axis):
    # Sums of quarters are exact, so rounding at halves and both clamps can be compared exactly.
    random, scale = np.random.default_rng(0), 200 if dtype == "u2" else 1
    left = random.integers(-20, 20, (rank, n_rows)) / 4 * scale
    right = random.integers(-20, 20, (rank, n_columns))
    offsets = random.integers(0, 256, (n_rows, n_columns)[axis]) * scale
    expected = left.T @ right + np.expand_dims(offsets, 1 - axis)
    if dtype[0] == "u":
        expected = np.rint(expected).clip(0, np.iinfo(dtype).max)
        assert rank < 31 or {0, np.iinfo(dtype).max} < set(expected.flat)
    arrays = (array.astype(real) for array in (left, right, offsets))
    found = run(backend, *arrays, axis=axis, dtype=dtype)
    np.testing.assert_array_equal(found, expected.astype(dtype), strict=True)


@pytest.mark.parametrize("rank", [17, 33])
def test_a_block_takes_tile_after_tile_across_the_end_of_a_row(emulated, rank):
    emulated.card.multiprocessors = 1
    test_matches_a_plain_product(resolve("cuda"), 258, 136, rank, "f4", "f4", 1)


def test_values_out_of_all_range_are_clamped(backend):
    right = np.float32([[np.nan, np.inf, -np.inf, 3e38, -3e38, 254.5, 0.5, 1.5]])
    found = run(backend, np.ones((1, 1), "f4"), right, np.zeros(1, "f4"), axis=0, dtype="u1")
    assert found.tolist() == [[0, 255, 0, 255, 0, 254, 0, 2]]


def test_the_bodies_agree(gpu):
    random = np.random.default_rng(0)
    arrays = [random.normal(size=shape).astype("f4") for shape in ((40, 20), (40, 50), 20)]
    on_cpu, on_gpu = (run(resolve(name), *arrays, axis=0, dtype="f4") for name in ("cpu", gpu))
    np.testing.assert_array_equal(on_cpu, on_gpu)


def test_many_blocks_and_threads():
    random = np.random.default_rng(0)
    left, right, offsets = (random.normal(size=s) for s in ((40, 1001), (40, 1003), 1003))
    found = run(resolve("cpu", 3), left, right, offsets, axis=1, dtype="f8")
    np.testing.assert_allclose(found, left.T @ right + offsets, atol=1e-12)


def test_factors_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="do not fit"):
        reconstruct(resolve("cpu"), np.ones((2, 3)), np.ones((2, 4)), np.ones(4), 0, "f8")
