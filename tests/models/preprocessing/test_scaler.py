import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits

import gpuml
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.models.preprocessing.scaler import Scaler, clipped, is_code
from gpuml.runtime.backend import resolve, to_host

N_ROWS = 1000


def scaler_of(backend, X, weights=None, fills_only=False):
    return Scaler.of(ChunkedRows.of_matrix(backend, X, weights), fills_only=fills_only)


def ordinary_columns():
    random = np.random.default_rng(0)
    normal, is_rare = random.normal(size=N_ROWS), random.random(N_ROWS) < 0.02
    unsampled = is_rare & (np.arange(N_ROWS) % 16 > 0)
    clusters = 1000 * random.integers(4, size=N_ROWS) + normal
    amounts = is_rare * random.lognormal(8, 1, N_ROWS)
    columns = [normal, normal + 1e4, normal > 0, is_rare, unsampled, 5000 * is_rare, amounts]
    return np.column_stack([*columns, np.exp(2 * normal), clusters])


@pytest.mark.parametrize(
    "X", [ordinary_columns(), load_digits().data, load_breast_cancer().data], ids=len
)
def test_ordinary_columns_get_their_mean_and_standard_deviation(backend, X):
    scaler = scaler_of(backend, X[:N_ROWS])
    assert not scaler.has_outliers.any()
    np.testing.assert_allclose(scaler.centres, X[:N_ROWS].mean(axis=0), rtol=1e-10)
    np.testing.assert_allclose(scaler.scales, X[:N_ROWS].std(axis=0), rtol=1e-10)


@pytest.mark.parametrize("rows", [[0], [5], [0, 5, 16]], ids=str)  # Each 16th row is sampled.
@pytest.mark.parametrize(("fill", "dtype"), [(-99_999_999, "f4"), (1e37, "f4"), (1.7e308, "f8")])
def test_fill_values_are_clipped_and_nothing_else(backend, fill, dtype, rows):
    X = ordinary_columns().astype(dtype)
    clean = np.delete(X, rows, axis=0)
    X[rows] = fill
    scaler = scaler_of(backend, X)
    found = to_host(clipped(backend, backend.asarray(X), scaler.bounds))
    np.testing.assert_array_equal(np.delete(found, rows, axis=0), clean)
    np.testing.assert_allclose(scaler.scales, found.std(axis=0, dtype=float), rtol=1e-4)
    assert (scaler.scales < 5 * clean.std(axis=0)).all()


def test_real_outliers_are_kept_and_codes_beyond_them_are_not(backend):
    X = np.random.default_rng(0).normal(size=(N_ROWS, 5))
    X[1::100, :2] = np.linspace(1000, 3000, 10)[:, None]
    X[7, 1], X[::9, 2], X[7, 3], X[7, 4] = 999_999, np.resize([9997, 9998, -999], 112), 123_456, 500
    scaler = scaler_of(backend, X, fills_only=True)
    assert scaler.has_outliers.tolist() == [False, True, True, True, False]
    assert 3000 < scaler.high[1] < 12_000
    assert scaler.high[2:4].max() < 20


def test_what_reads_as_a_code():
    codes = [-99, 98, 999.9, -9999, 99_999_999, 1e12, -32768, 65535, 2**31 - 1, 9.97e36]
    assert is_code(np.float32(codes)).all()
    assert not is_code(np.float32([0, 9, 100, 255, 990, 1001, 1e4, 1e6, 1.7e18, np.nan])).any()


def test_a_fill_value_may_stand_in_most_rows(backend):
    X = np.random.default_rng(0).normal(size=(N_ROWS, 1))
    X[:700] = 1e12
    assert X[700:].max() < scaler_of(backend, X).high[0] < 20


def test_missing_cells_and_weightless_rows_do_not_count(backend):
    X, weights = ordinary_columns(), np.arange(N_ROWS) % 3 * 1e307
    X[weights == 0], X[1::7, 0] = 1e30, np.nan
    scaler, repeated = scaler_of(backend, X, weights), X.repeat(np.arange(N_ROWS) % 3, axis=0)
    assert not scaler.has_outliers.any()
    np.testing.assert_allclose(scaler.scales, np.nanstd(repeated, axis=0))


@pytest.mark.parametrize("unit", [1e-200, 1e300])
def test_squares_that_float64_cannot_hold(backend, unit):
    X = np.random.default_rng(0).normal(size=(100, 2))
    np.testing.assert_allclose(scaler_of(backend, X * unit).scales, X.std(axis=0) * unit)


def test_chunks_do_not_matter(device):
    X = ordinary_columns()[:300]
    X[299, ::2] = 1e37
    whole = scaler_of(resolve(device), X)
    with gpuml.use_memory_budget("16 kB"):
        np.testing.assert_allclose(scaler_of(resolve(device), X)[:5], whole[:5], rtol=1e-10)
