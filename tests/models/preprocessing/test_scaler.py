import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits

import gpuml
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.models.preprocessing.scaler import Scaler
from gpuml.runtime.backend import resolve, to_host

N_ROWS = 1000


def scaler_of(backend, X, weights=None):
    return Scaler.of(ChunkedRows.of_matrix(backend, X, weights))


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
    clipped = to_host(scaler.clipped(backend, backend.asarray(X)))
    np.testing.assert_array_equal(np.delete(clipped, rows, axis=0), clean)
    np.testing.assert_allclose(scaler.scales, clipped.std(axis=0, dtype=float), rtol=1e-4)
    assert (scaler.scales < 5 * clean.std(axis=0)).all()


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
