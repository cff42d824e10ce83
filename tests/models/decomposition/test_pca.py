import numpy as np
import pytest
from scipy import sparse, stats
from sklearn import decomposition
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuml
from gpuml.models.decomposition.lanczos import lanczos
from tests.support.sources import WAYS, fit_in_pieces

_ATTRIBUTES = (
    *("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"),
    *("mean_", "noise_variance_", "n_components_", "n_samples_"),
)


def _rows(n_rows, n_columns, decay=0.7, seed=0):
    random, rank = np.random.default_rng(seed), min(n_rows, n_columns, 60)
    scores = random.normal(size=(n_rows, rank)) * decay ** np.arange(rank)
    return scores @ random.normal(size=(rank, n_columns)) + random.normal(size=n_columns)


def _assert_same(ours, theirs, tolerance):
    for name in _ATTRIBUTES:
        expected = getattr(theirs, name)
        atol = tolerance * np.abs(expected).max(initial=0)
        np.testing.assert_allclose(getattr(ours, name), expected, 0, atol, err_msg=name)


@parametrize_with_checks([gpuml.PCA(), gpuml.PCA(1, whiten=True)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("shape", "count"), [((80, 9), None), ((80, 9), 0.9), ((14, 30), 4)])
def test_it_equals_scikit_learn(device, shape, count):
    X, new = _rows(*shape), _rows(7, shape[1], seed=1)
    for whiten in (False, True):
        ours = gpuml.PCA(count, whiten=whiten).fit(X)
        theirs = decomposition.PCA(count, whiten=whiten, svd_solver="full").fit(X)
        _assert_same(ours, theirs, 1e-9)
        scores = theirs.transform(new)
        np.testing.assert_allclose(ours.transform(new), scores, 1e-7)
        np.testing.assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))
    theirs = decomposition.PCA(count, svd_solver="full").fit(X)
    np.testing.assert_allclose(ours.score_samples(new), theirs.score_samples(new), 1e-7)
    np.testing.assert_allclose(ours.get_covariance(), theirs.get_covariance(), 1e-7)
    np.testing.assert_allclose(ours.get_precision(), theirs.get_precision(), 1e-6)


def test_no_components_leave_an_isotropic_gaussian():
    X = _rows(30, 5)
    model, deviation = gpuml.PCA(0).fit(X), X.var(axis=0, ddof=1).mean() ** 0.5
    assert model.transform(X).shape == (30, 0)
    expected = stats.norm(X.mean(axis=0), deviation).logpdf(X).sum(axis=1)
    np.testing.assert_allclose(model.score_samples(X), expected)


@pytest.mark.parametrize("seed", range(6))
def test_minkas_estimate(seed):
    random = np.random.default_rng(seed)
    X = _rows(60, 14, seed=seed) + random.normal(0, 0.2 * (1 + seed), (60, 14))
    assert gpuml.PCA("mle").fit(X).n_components_ == decomposition.PCA("mle").fit(X).n_components_


@pytest.mark.parametrize("shape", [(100, 20), (20, 100)])
def test_weak_components_keep_their_digits(device, shape):
    X = _rows(*shape, decay=0.3)
    expected = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[:19]
    np.testing.assert_allclose(gpuml.PCA().fit(X).singular_values_[:19], expected, 1e-4)


def test_columns_in_unlike_units_are_whitened():
    X = load_breast_cancer().data
    X = np.column_stack([X, 1.7e9 + 1e7 * np.random.default_rng(0).normal(size=len(X))])
    np.testing.assert_allclose(
        np.cov(gpuml.PCA(whiten=True).fit_transform(X).T), np.eye(31), 0, 1e-4
    )


@pytest.mark.parametrize(
    "X",
    [_rows(6, 10), _rows(3, 10).repeat(2, 0), np.ones((5, 3)), np.ones((3, 5)), load_digits().data],
)
def test_all_components_are_orthonormal_whatever_the_rank(X):
    model = gpuml.PCA(whiten=True).fit(X)
    axes, scores = model.components_, model.transform(X)
    np.testing.assert_allclose(axes @ axes.T, np.eye(min(X.shape)), atol=1e-9)
    np.testing.assert_allclose(model.inverse_transform(scores), X, atol=1e-9)
    assert (scores.std(axis=0) > 1e-6).sum() == np.linalg.matrix_rank(X - X.mean(axis=0), 1e-9)


@pytest.mark.parametrize(("count", "decay"), [(5, 0.9), (0.99, 0.9), (20, 0.6)])
def test_large_float32_tables(count, decay):
    X = (_rows(30_000, 100, decay) + 10).astype(np.float32)
    ours = gpuml.PCA(count).fit(X)
    theirs = decomposition.PCA(count, svd_solver="full").fit(X.astype(float))
    assert ours.components_.dtype == ours.transform(X[:3]).dtype == np.float32
    np.testing.assert_allclose(ours.explained_variance_, theirs.explained_variance_, 1e-4)
    assert ours.noise_variance_ == pytest.approx(theirs.noise_variance_, 1e-3)


@pytest.mark.parametrize(("solver", "offset"), [("auto", 0), ("arpack", 1e4)])
def test_a_few_components_of_a_large_table(solver, offset):
    X = (_rows(1100, 1050, 0.9) + offset).astype(np.float32)
    theirs = decomposition.PCA(4, svd_solver="covariance_eigh").fit(X.astype(float) - offset)
    theirs.mean_ += offset
    _assert_same(gpuml.PCA(4, svd_solver=solver).fit(X), theirs, 1e-4)


def test_sparse_rows_give_the_dense_result(device):
    X = sparse.random_array((150, 400), density=0.01, rng=0, format="csc")
    ours, theirs = gpuml.PCA(3).fit(X), decomposition.PCA(3, svd_solver="full").fit(X.toarray())
    _assert_same(ours, theirs, 1e-6)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-6)


@pytest.mark.parametrize("rank", [0, 3, 200])
def test_lanczos_with_repeated_eigenvalues_and_low_rank(rank):
    random = np.random.default_rng(0)
    values = np.append([2.0, 2, 2], np.linspace(1.9, 1, 197)) * (np.arange(200) < rank)
    start, cpu = random.normal(size=(200, 4)), gpuml.runtime.backend.resolve("cpu")
    found = lanczos(cpu, lambda block: values[:, None] * block, start, 6, 999, 1e-9, random)
    assert found.has_converged
    np.testing.assert_allclose(found.values, values[:6], atol=1e-9)
    np.testing.assert_allclose(found.vectors @ found.vectors.T, np.eye(6), atol=1e-9)


@pytest.mark.parametrize("shape", [(30, 4), (4, 30)])
def test_bad_cells_are_named(shape):
    X = _rows(*shape)
    model, X[3, 2] = gpuml.PCA(1).fit(X), np.nan
    for call in (gpuml.PCA().fit, model.transform):
        with pytest.raises(ValueError, match=r"(?i)column 2.*NaN"):
            call(X)


def _awkward_table(kind):
    random, numbers = np.random.default_rng(0), np.arange(1200)
    if kind == "ties":  # A balanced panel has each eigenvalue many times.
        return np.hstack([np.eye(12)[numbers % 12], np.eye(100)[numbers // 12]])
    if kind == "low rank":
        return np.eye(3)[numbers % 3] * [1, 2, 1e6]
    times = random.uniform(1.6e9, 1.7e9, 1200)
    return np.c_[np.eye(50)[random.zipf(1.3, 1200) % 50], times, times + random.random(1200) * 600]


@pytest.mark.parametrize("kind", ["ties", "low rank", "times"])
def test_sparse_rows_with_ties_or_columns_in_huge_units(device, kind):
    dense = _awkward_table(kind)
    model = gpuml.PCA(10).fit(sparse.hstack([dense, sparse.csr_array((len(dense), 400))]))
    squares = np.append(np.linalg.svd(dense - dense.mean(axis=0), compute_uv=False) ** 2, [0] * 9)
    np.testing.assert_allclose(model.singular_values_**2, squares[:10], 1e-6, 1e-8)
    rest = model.noise_variance_ * (len(dense) - 1) * (model.n_features_in_ - 10)
    np.testing.assert_allclose(rest, squares[10:].sum(), 1e-3, 1e-8)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(10), atol=1e-9)


@pytest.mark.parametrize("way", WAYS)
def test_weak_components_of_rows_in_pieces(way):
    X = _rows(900, 8, decay=0.1)
    ours, theirs = fit_in_pieces(way, gpuml.PCA(), X), decomposition.PCA(svd_solver="full").fit(X)
    np.testing.assert_allclose(ours.singular_values_, theirs.singular_values_, 1e-6)
    _assert_same(ours, theirs, 1e-6)


@pytest.mark.parametrize(("shape", "count"), [((300, 30), None), ((20, 30), 12), ((1010, 1005), 3)])
def test_weak_components_beside_times_in_nanoseconds(shape, count):
    others = _rows(*shape, decay=0.9)
    times = np.random.default_rng(1).uniform(1.70e18, 1.73e18, shape[0])
    X = np.insert(others, 3, times, axis=1)
    model = gpuml.PCA(count, whiten=True, svd_solver="arpack").fit(X)
    # In the limit, the weak components are those of what a regression on the times leaves.
    basis = np.linalg.qr(np.c_[np.ones(len(X)), times - times.mean()])[0]
    expected = np.linalg.svd(others - basis @ (basis.T @ others), compute_uv=False)
    np.testing.assert_allclose(model.singular_values_[1:], expected[: model.n_components_ - 1])
    covariance = np.cov(model.transform(X).T)
    np.testing.assert_allclose(covariance, np.eye(model.n_components_), atol=1e-6)


@pytest.mark.parametrize(
    "X", [_rows(30, 4), _rows(4, 30), sparse.random_array((300, 900), density=0.01, rng=0)]
)
def test_variances_that_underflow_are_refused(X):
    with pytest.raises(ValueError, match="Rescale"):
        gpuml.PCA(2).fit(X * 1e-200)
    assert not gpuml.PCA(2).fit(X * 0).explained_variance_.any()


def test_an_iteration_ends_at_the_rounding_of_float32():
    random = np.random.default_rng(0)
    X = (random.normal(size=(1010, 2)) @ random.normal(size=(2, 1005))).astype(np.float32)
    model = gpuml.PCA(5, svd_solver="arpack").fit(X)  # A warning would fail the test.
    assert model.explained_variance_ratio_[:2].sum() == pytest.approx(1)
    assert not model.singular_values_[2:].any()
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(5), atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("jitter", [0, 1e-9])
def test_all_components_of_one_hot_columns(device, form, jitter):
    random = np.random.default_rng(0)
    X = np.hstack([np.eye(size)[random.zipf(1.3, 400) % size] for size in (30, 7)])
    X[:, -1] *= 1 + jitter * (form is not np.float32) * random.normal(size=400)
    expected = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
    found = gpuml.PCA().fit(form(X)).singular_values_
    np.testing.assert_allclose(found, expected * (expected > 1e-12), 1e-5)
