"""The fit against a direct loop over the update equations, with Y of shape D x N."""

import numpy as np
import pytest
from numpy.linalg import inv, slogdet
from numpy.testing import assert_allclose
from skimage.data import camera
from skimage.metrics import peak_signal_noise_ratio

from gpuml import VariationalPCA
from gpuml.models.decomposition.initialisation import _solve_first
from gpuml.models.decomposition.posterior import Settings
from gpuml.models.decomposition.spectrum import Spectrum
from gpuml.runtime.backend import Backend


def direct_loop(Y, M, noise_std, weight_prior_var, mean_prior_var):
    D, N = Y.shape
    W, X = np.zeros((M, D)), np.linalg.svd(Y - Y.mean(1)[:, None])[2][:M] * np.sqrt(N)
    C_x, b = np.zeros((M, M)), 1 / (noise_std or 0.1) ** 2
    S_w = np.dot(np.eye(M), 1.0 if weight_prior_var is None else weight_prior_var)
    S_mu = np.dot(np.eye(D), 1e12 if mean_prior_var is None else mean_prior_var)
    for _ in range(50_000):
        before = W
        C_mu = inv(N * b * np.eye(D) + inv(S_mu))
        m = b * C_mu @ (Y - W.T @ X).sum(axis=1, keepdims=True)
        C_w = inv(b * (X @ X.T + N * C_x) + inv(S_w))
        W = b * C_w @ X @ (Y - m).T
        C_x = inv(b * (W @ W.T + D * C_w) + np.eye(M))
        X = b * C_x @ W @ (Y - m)
        XX, WW = X @ X.T + N * C_x, W @ W.T + D * C_w
        error = ((Y - m) ** 2 - 2 * (Y - m) * (W.T @ X)).sum() + (XX * WW).sum() + N * C_mu.trace()
        b = b if noise_std else N * D / error
        S_w = np.diag(WW.diagonal() / D) if weight_prior_var is None else S_w
        if np.abs(W - before).max() < 1e-10:
            break

    def divergence(count, moment, cov, prior):
        logs = slogdet(prior)[1] - slogdet(cov)[1]
        return (np.trace(inv(prior) @ moment) + count * (logs - len(cov))) / 2

    bound = N * D / 2 * np.log(b / (2 * np.pi)) - b / 2 * error
    bound -= divergence(N, XX, C_x, np.eye(M)) + divergence(D, WW, C_w, S_w)
    bound -= divergence(1, m @ m.T + C_mu, C_mu, S_mu)
    bound += D / 2 * np.log(1e12) * (mean_prior_var is None)  # the flat prior's constant
    return (W.T @ X + m).T, W, C_w, C_x, C_mu, 1 / b, bound


def covariance(size):
    root = np.random.default_rng(size).normal(size=(size, 2 * size))
    return root @ root.T / size


@pytest.mark.parametrize("shape", [(30, 8), (9, 20)])
@pytest.mark.parametrize(
    ("noise_std", "weight_prior", "mean_prior"),
    [(0.7, 0.5, 0.3), (None, None, None), (None, 2.0, None), (0.5, None, 4.0), (0.6, "S", "S")],
)
def test_reaches_the_fixed_point_of_the_equations(
    device, shape, noise_std, weight_prior, mean_prior
):
    random = np.random.default_rng(0)
    X = random.normal(size=(shape[0], 2)) * [2, 1] @ random.normal(size=(2, shape[1]))
    X += random.normal(0.5, 0.5, shape)
    if weight_prior == "S":
        weight_prior, mean_prior = covariance(2), covariance(shape[1])
    given = noise_std, weight_prior, mean_prior
    model = VariationalPCA(2, *given, tol=1e-14).fit(X)
    restored, W, C_w, C_x, C_mu, noise_var, bound = direct_loop(X.T, 2, *given)
    scores, deviations = model.transform(X, return_std=True)
    assert_allclose(model.inverse_transform(scores), restored, atol=1e-4)
    assert_allclose(model.components_.T @ model.components_, W.T @ W, atol=1e-4)
    assert_allclose(model.noise_variance_, noise_var, rtol=1e-5)
    assert_allclose(model.lower_bound_, bound, rtol=1e-7)
    for found, expected in ((model.components_covariance_, C_w), (model.latent_covariance_, C_x)):
        assert_allclose(np.linalg.eigvalsh(found), np.linalg.eigvalsh(expected), rtol=1e-4)
    is_matrix = np.ndim(mean_prior) == 2
    assert_allclose(model.mean_covariance_, C_mu if is_matrix else C_mu.diagonal(), rtol=1e-5)
    assert_allclose(deviations[0] ** 2, model.latent_covariance_.diagonal(), rtol=1e-6)
    assert np.diff(model.lower_bounds_).min(initial=0) > -1e-9


@pytest.mark.parametrize("mean_prior", [None, 1.0])
def test_components_that_a_fixed_prior_holds_at_zero_still_count(device, mean_prior):
    random = np.random.default_rng(0)
    X = random.normal(size=(30, 1)) * random.normal(size=8) + random.normal(0, 0.5, (30, 8))
    model = VariationalPCA(4, None, 0.01, mean_prior, tol=1e-14).fit(X)
    _, _, C_w, _, _, noise_var, bound = direct_loop(X.T, 4, None, 0.01, mean_prior)
    assert model.effective_rank_ == 1
    assert_allclose([model.noise_variance_, model.lower_bound_], [noise_var, bound], rtol=1e-6)
    assert_allclose(
        *(np.linalg.eigvalsh(c) for c in (model.components_covariance_, C_w)), rtol=1e-4
    )


@pytest.mark.parametrize("budget", [2**20, 500])
def test_a_row_with_gaps_has_the_posterior_of_its_own_columns(device, monkeypatch, budget):
    monkeypatch.setattr(Backend, "memory_budget", lambda self: budget)
    random = np.random.default_rng(0)
    X = random.normal(size=(50, 3)) @ random.normal(size=(3, 9)) + random.normal(0, 0.3, (50, 9))
    model = VariationalPCA(3).fit(X)
    rows = X[:4].copy()
    rows[1, :4] = rows[2] = rows[3, 8] = np.nan
    b = 1 / model.noise_variance_
    for row, *found in zip(rows, *model.transform(rows, return_std=True), strict=True):
        seen = ~np.isnan(row)
        W = model.components_[:, seen]
        C_x = inv(b * (W @ W.T + seen.sum() * model.components_covariance_) + np.eye(3))
        expected = b * C_x @ W @ (row - model.mean_)[seen], np.sqrt(C_x.diagonal())
        assert_allclose(found, expected, atol=1e-10)


TIGHT = {"noise_std": 31, "weight_prior_var": 0.1, "mean_prior_var": 1}


@pytest.mark.parametrize(
    ("M", "tight", "learned"),
    [
        (8, 19.2, 21.7),
        (32, 19.25, 26.7),
        (64, 19.25, 29.95),
        (128, 19.25, 33.3),
        (256, 19.25, 33.3),
    ],
)
def test_quality_on_the_camera_picture(M, tight, learned):
    X = camera().T
    for settings, expected in ((TIGHT, tight), ({}, learned)):
        model = VariationalPCA(M, **settings).fit(X)
        restored = model.inverse_transform(model.transform(X))
        psnr = peak_signal_noise_ratio(X.astype("f4"), restored, data_range=255)
        assert psnr == pytest.approx(expected, abs=0.05)
    assert model.effective_rank_ == min(M, 120)


@pytest.mark.parametrize(("n", "d", "decay"), [(40_000, 2, 0.4), (700, 16, 0.8), (210, 60, 0.95)])
def test_the_noise_level_is_the_first_fixed_point_of_plain_iteration(n, d, decay):
    X = np.random.default_rng(0).normal(size=(n, d)) * decay ** np.arange(d)
    squares = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2
    level, before = squares[(n - 1) * d // (n + d) :].sum() / (n * d), 0
    while level > before * (1 + 1e-12):
        kept = squares[squares > level * (n**0.5 + d**0.5) ** 2] / level
        priors = (kept - n - d + np.sqrt((kept - n - d) ** 2 - 4 * n * d)) / (2 * n * d)
        error = squares[len(kept) :].sum() + level * (n + d + 1 / priors).sum()
        level, before = error / ((n - 1) * d), level
    spectrum = Spectrum(n, np.zeros(d), np.sqrt(squares), None, squares.sum(), 1e-12)
    assert _solve_first(spectrum, Settings(d), d).noise_var == pytest.approx(level, rel=1e-7)
