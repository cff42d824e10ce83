from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuml
from tests.support.sources import WAYS, fit_in_pieces


def _problem(n_rows, n_columns, n_targets=(), seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_columns)) + random.normal(size=n_columns)
    y = X @ random.normal(size=(n_columns, *n_targets)) + random.normal(size=(n_rows, *n_targets))
    return X, y + 3, random.integers(0, 4, n_rows) / 2


def _assert_same(ours, theirs, X, tolerance=1e-8):
    assert np.shape(ours.coef_) == np.shape(theirs.coef_)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=tolerance)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=10 * tolerance)
    assert ours.predict(X).shape == theirs.predict(X).shape
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=100 * tolerance)


@parametrize_with_checks([gpuml.LinearRegression(), gpuml.Ridge()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("shape", [(90, 5), (12, 40)])
@pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])
def test_it_equals_scikit_learn(device, name, shape):
    for n_targets, is_weighted, intercept in ((), 0, True), ((3,), 1, True), ((1,), 1, False):
        X, y, weights = _problem(*shape, n_targets)
        ours, theirs = (
            getattr(module, name)(fit_intercept=intercept).fit(
                X, y, weights if is_weighted else None
            )
            for module in (gpuml, linear_model)
        )
        _assert_same(ours, theirs, X)
        if name == "LinearRegression":
            assert ours.rank_ == theirs.rank_
            np.testing.assert_allclose(ours.singular_, theirs.singular_, atol=1e-6)


def test_each_target_has_its_own_penalty():
    X, y, _ = _problem(50, 6, (3,))
    alphas = np.array([0.1, 30, 0.1])
    _assert_same(gpuml.Ridge(alphas).fit(X, y), linear_model.Ridge(alphas).fit(X, y), X)
    with pytest.raises(ValueError, match="alpha has 2 values"):
        gpuml.Ridge([1, 2]).fit(X, y)


def test_positive_coefficients(device):
    X, y, weights = _problem(60, 8, (2,))
    ours, theirs = (
        m.LinearRegression(positive=True).fit(X, y, weights) for m in (gpuml, linear_model)
    )
    _assert_same(ours, theirs, X)
    theirs = linear_model.Ridge(5, positive=True, tol=1e-12).fit(X, y)
    _assert_same(gpuml.Ridge(5, positive=True).fit(X, y), theirs, X, 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_collinear_columns_get_the_shortest_solution(device, dtype):
    X, y, _ = _problem(200, 3)
    X = np.column_stack([X + 100, X[:, 0] / 3 + X[:, 1], np.eye(4)[np.arange(200) % 4], [7] * 200])
    expected = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-9)[0]
    model = gpuml.LinearRegression().fit(X.astype(dtype), y)
    assert model.rank_ == 6
    np.testing.assert_allclose(model.coef_, expected, atol=1e-4 if dtype == np.float32 else 1e-9)


def _exact(X, y):
    """By Gauss-Jordan elimination of the normal equations, in rational numbers."""
    table = np.vectorize(Fraction, otypes=[object])(np.column_stack([X, np.ones(len(X)), y]))
    system = (table.T @ table)[:-1]
    for pivot in range(len(system)):
        row = system[pivot] / system[pivot, pivot]
        system -= np.outer(system[:, pivot], row)
        system[pivot] = row
    return system[:-1, -1].astype(float)


@pytest.mark.parametrize("budget", [2**30, 4000])
def test_a_polynomial_of_degree_ten_keeps_its_digits(budget):
    t = np.linspace(3, 9, 80)
    X, y = t[:, None] ** np.arange(1, 11), np.sin(3 * t)
    with gpuml.use_memory_budget(budget):
        np.testing.assert_allclose(gpuml.LinearRegression().fit(X, y).coef_, _exact(X, y), 1e-5)


def test_units_and_offsets_change_nothing():
    X, y, _ = _problem(100, 4)
    X = np.column_stack([X, np.eye(3)[np.arange(100) % 3]])
    units, offsets = np.array([1e-12, 1, 1e15, 1, 1, 1, 1]), np.array([0, 1e9, 0, 0, 0, 0, 0])
    model = gpuml.LinearRegression().fit(X * units + offsets, y + 1e9)
    expected = linear_model.LinearRegression().fit(X, y).coef_
    np.testing.assert_allclose(model.coef_ * units, expected, atol=1e-6)


@pytest.mark.parametrize("spread", [1, 1e-3, 1e25])
def test_large_float32_tables_are_as_exact_as_their_cells(spread):
    X, y, _ = _problem(30_000, 100)
    X[:, 0] = X[:, 1] * (spread < 1) + spread * X[:, 0]
    X = X.astype(np.float32)
    centred = X - X.mean(axis=0, dtype=float)
    expected = np.linalg.lstsq(centred / centred.std(axis=0), y - y.mean())[0]
    found = gpuml.LinearRegression().fit(X, y).coef_ * centred.std(axis=0)
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


def test_wide_tables_with_repeated_rows():
    X, y, _ = _problem(10, 30)
    X[5:] = X[:5]
    _assert_same(gpuml.LinearRegression().fit(X, y), linear_model.LinearRegression().fit(X, y), X)


@pytest.mark.parametrize(("name", "n_rows"), [("Ridge", 900), ("LinearRegression", 60)])
def test_sparse_rows_give_the_dense_solution(device, name, n_rows):
    X = sparse.random_array((n_rows, 400), density=0.02, rng=0, format="csr")
    _, y, weights = _problem(n_rows, 1, (2,))
    ours = getattr(gpuml, name)(tol=1e-10).fit(X, y, weights)
    _assert_same(ours, getattr(linear_model, name)().fit(X.toarray(), y, weights), X, 1e-6)


def test_a_sparse_table_too_large_to_densify():
    X = sparse.random_array((3000, 500_000), density=2e-5, rng=0, format="csr")
    y = X @ np.random.default_rng(0).normal(size=500_000)
    theirs = linear_model.Ridge(tol=1e-10).fit(X, y)
    _assert_same(gpuml.Ridge(tol=1e-10).fit(X, y), theirs, X, 1e-6)


@pytest.mark.parametrize("shape", [(30, 4), (4, 30)])
def test_bad_cells_are_named(shape):
    X, y, _ = _problem(*shape)
    X[3, 2] = np.nan
    with pytest.raises(ValueError, match=r"(?i)column 2.*NaN"):
        gpuml.Ridge().fit(X, y)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])
def test_sparse_indicators_beside_a_timestamp(name):
    random = np.random.default_rng(0)
    codes, times = random.integers(600, size=4000), random.uniform(1.6e9, 1.7e9, 4000)
    X = sparse.hstack([sparse.csr_array(np.eye(600)[codes]), times[:, None]])
    y = random.normal(size=600)[codes] + times / 1e7 + random.normal(size=4000)
    ours, dense = (getattr(gpuml, name)().fit(rows, y) for rows in (X, X.toarray()))
    np.testing.assert_allclose(ours.coef_, dense.coef_, atol=1e-2)


@pytest.mark.parametrize(("intercept", "longest"), [(True, 1), (False, 300)])
@pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])
def test_a_target_that_follows_the_difference_of_two_times(device, name, intercept, longest):
    random = np.random.default_rng(0)
    starts, durations = random.uniform(1.6e9, 1.7e9, 900), random.uniform(0, longest, 900)
    X = np.c_[np.eye(400)[random.integers(40, size=900)], starts, starts + durations]
    y, weights = X[:, :40] @ random.normal(size=40) + durations / longest, random.random(900)
    ours, dense = (
        getattr(gpuml, name)(fit_intercept=intercept).fit(own, y, weights)
        for own in (sparse.csr_array(X), X)
    )
    np.testing.assert_allclose(ours.predict(X), dense.predict(X), atol=1e-2)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])
def test_a_wide_table_with_times_in_nanoseconds(device, name):
    X, y, weights = _problem(12, 40)
    seconds, nanoseconds = (np.c_[X[:, 1:], (X[:, 0] + 1700) * unit] for unit in (1e6, 1e15))
    ours, expected = (getattr(gpuml, name)().fit(own, y, weights) for own in (nanoseconds, seconds))
    np.testing.assert_allclose(ours.coef_[:-1], expected.coef_[:-1], atol=1e-5)
    np.testing.assert_allclose(ours.predict(nanoseconds), expected.predict(seconds), atol=1e-4)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_weighted_collinear_rows_in_pieces(way, dtype):
    X, y, weights = _problem(900, 4, (2,))
    X = np.c_[X + 100, np.eye(3)[np.arange(900) % 3], X[:, 0] + 100].astype(dtype)
    for name in ("LinearRegression", "Ridge"):
        theirs = getattr(linear_model, name)().fit(X.astype(float), y, weights)
        _assert_same(fit_in_pieces(way, getattr(gpuml, name)(), X, y, weights), theirs, X, 1e-7)


def test_the_penalty_decides_between_groups_of_sparse_indicators():
    random = np.random.default_rng(0)
    groups = [np.eye(size)[random.zipf(1.5, 20_000) % size] for size in (90, 12, 2)]
    X = sparse.csr_array(np.hstack(groups))
    y = X @ random.normal(size=X.shape[1]) + random.normal(size=X.shape[0])
    ours, exact = gpuml.Ridge().fit(X, y), linear_model.Ridge().fit(X.toarray(), y)
    assert ours.solver_ == "sparse_cg"
    np.testing.assert_allclose(ours.coef_, exact.coef_, atol=5e-3)


@pytest.mark.parametrize("unit", [1e-160, 1e-200])
@pytest.mark.parametrize("shape", [(500, 4), (12, 40), (900, 400)])
def test_cells_whose_squares_underflow(shape, unit):
    X, y, weights = _problem(*shape)
    form = np.asarray
    if shape[1] == 400:
        X, form = X * (np.random.default_rng(0).random(shape) < 0.03), sparse.csr_array
    X[:, 1] = X[:, 2] * (shape[1] == 4)
    fit = lambda X, y: gpuml.LinearRegression(tol=1e-12).fit(form(X), y, weights)  # noqa: E731
    expected, one = fit(X, y), np.where(np.arange(shape[1]) == 0, unit, 1)
    for columns, target in [(unit, 1), (unit, unit), (1, unit), (one, 1)][: 3 + (len(X) > 12)]:
        model = fit(X * columns, y * target)
        np.testing.assert_allclose(model.coef_ * columns / target, expected.coef_, atol=1e-7)
        assert model.intercept_ / target == pytest.approx(expected.intercept_)
        if hasattr(model, "singular_"):
            values = (expected if np.isscalar(columns) else fit(X * (one == 1), y)).singular_
            np.testing.assert_allclose(model.singular_ / np.max(columns), values, atol=1e-6)


@pytest.mark.parametrize("alpha", [0, 1e-3, 1])
def test_positive_coefficients_of_a_wide_table(device, alpha):
    X, y, weights = _problem(15, 24, (2,))
    ours = gpuml.Ridge(alpha, positive=True).fit(X, y, weights)
    gradient = (weights * (ours.predict(X) - y).T) @ X + alpha * ours.coef_
    np.testing.assert_allclose(np.minimum(ours.coef_, gradient), 0, atol=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
def test_many_rows_of_few_sparse_indicators(device, intercept):
    random = np.random.default_rng(0)
    groups = [np.eye(size)[random.integers(size, size=2000)] for size in (60, 9)]
    X, (_, y, weights) = (
        np.hstack([*groups, random.normal(9, 1, (2000, 1))]),
        _problem(2000, 1, (2,)),
    )
    ours = gpuml.LinearRegression(fit_intercept=intercept, tol=1e-11)
    theirs = linear_model.LinearRegression(fit_intercept=intercept).fit(X, y, weights)
    _assert_same(ours.fit(sparse.csr_array(X), y, weights), theirs, X, 1e-6)


@pytest.mark.parametrize(("offset", "spread"), [(0, 1), (1e3, 1), (0, 1e4)])
def test_large_wide_float32_tables(offset, spread):
    X, y, weights = _problem(400, 1800)
    X[:, 0] *= spread
    X = (X + offset).astype(np.float32)
    expected = linear_model.Ridge().fit(X.astype(float), y, weights).coef_
    found = gpuml.Ridge().fit(X, y, weights).coef_
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
