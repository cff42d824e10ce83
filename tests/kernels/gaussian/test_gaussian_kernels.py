"""Panels, group sums, centres, Cholesky factors and mixtures, beside plain float64 NumPy."""

import numpy as np
import pytest
from scipy.special import logsumexp

from gpuml.kernels.distance.kmeans import (
    Assigner,
    Centres,
    centre_distances,
    highest_scores,
    move_centres,
    nearest_centres,
    read_back,
)
from gpuml.kernels.distance.packing import AffineScaler, Norm, PanelCache, Unpacked, pack_rows
from gpuml.kernels.gaussian import em as mixture
from gpuml.kernels.gaussian.cholesky import eigen_pairs, inverse_factors
from gpuml.kernels.gaussian.em import cuda
from gpuml.kernels.gaussian.parameters import estimate
from gpuml.kernels.linalg.group_sums import sum_groups
from gpuml.runtime.backend import Backend, resolve, to_host

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])
SHAPES = pytest.mark.parametrize(
    ("n_rows", "n_columns", "k"), [(0, 3, 2), (1, 1, 1), (31, 33, 2), (33, 31, 9), (300, 5, 13)]
)


def assert_close(actual, expected, dtype):
    size = np.abs(expected).max(initial=1e-30) * (1e-5 if dtype == np.float32 else 1e-13)
    np.testing.assert_allclose(to_host(actual), expected, rtol=0, atol=size, equal_nan=False)


def scaled_rows(backend, n_rows, n_columns, dtype):
    """Rows as the kernels take them, and their coordinates in float64."""
    random = np.random.default_rng(0)
    scaler = AffineScaler(
        random.integers(90, 110, n_columns) * 1.0, 2.0 ** random.integers(-2, 3, n_columns)
    )
    X = (random.normal(size=(n_rows, n_columns)) / scaler.scale + scaler.centre).astype(dtype)
    weights = (random.random(n_rows) * (np.arange(n_rows) % 7 != 3)).astype(dtype)
    rows = mixture.Rows(backend.contiguous(X), scaler.on(backend), backend.contiguous(weights))
    return rows, (X - scaler.centre) * scaler.scale


def moments_of(Z, weights, anchors, is_full):
    differences = Z - anchors[:, None]
    products = np.einsum(
        "kn,kni,knj->kij" if is_full else "kn,kni,kni->ki", weights, differences, differences
    )
    return weights.sum(axis=1), np.einsum("kn,kni->ki", weights, differences), products


@DTYPES
@SHAPES
def test_panels(backend, dtype, n_rows, n_columns, k):
    rows, Z = scaled_rows(backend, n_rows, n_columns, dtype)
    for norm, power in ((Norm.SQUARED_L2, 2), (Norm.L1, 1)):
        panels = pack_rows(backend, rows.X, rows.scaler, norm=norm)
        unpacked = to_host(panels.values).transpose(0, 2, 1).reshape(-1, n_columns)
        places = np.minimum(np.arange(len(unpacked)), n_rows - 1)
        np.testing.assert_array_equal(unpacked, Z.astype(dtype)[places])
        assert_close(panels.norms[:n_rows], (np.abs(Z) ** power).sum(axis=1), dtype)


@DTYPES
@SHAPES
@pytest.mark.parametrize("is_weighted", [False, True])
def test_group_sums(backend, dtype, n_rows, n_columns, k, is_weighted):
    rows, _ = scaled_rows(backend, n_rows, n_columns, dtype)
    groups = np.random.default_rng(1).integers(0, k, n_rows, np.int32)
    weights = rows.weights.astype(float) if is_weighted else None
    sums = sum_groups(backend, rows.X, backend.asarray(groups), k, weights, rows.scaler.centre)
    member = (groups == np.arange(k)[:, None]) * (to_host(weights) if is_weighted else 1.0)
    differences = to_host(rows.X) - to_host(rows.scaler.centre)
    expected = member.sum(axis=1), member @ differences, (member @ differences**2).sum(axis=0)
    for actual, wanted in zip(sums, expected, strict=True):
        assert_close(actual, wanted, np.float64)
    earlier = backend.asarray(groups // 2)
    arguments = k, weights, rows.scaler.centre
    before = sum_groups(backend, rows.X, earlier, *arguments)
    change = sum_groups(backend, rows.X, backend.asarray(groups), *arguments, earlier)
    for old, difference, wanted in zip(before, change, expected, strict=True):
        assert_close(old + difference, wanted, np.float64)


def test_gpu_warps_share_out_the_groups_when_their_sums_are_large(gpu, monkeypatch):
    monkeypatch.setattr("gpuml.kernels.linalg.group_sums.cuda._PARTIAL_CELLS", 1)
    test_group_sums(resolve(gpu), np.float32, 400, 5, 13, True)


@DTYPES
@SHAPES
def test_centres(backend, dtype, n_rows, n_columns, k):
    rows, Z = scaled_rows(backend, n_rows, n_columns, dtype)
    panels = pack_rows(backend, rows.X, rows.scaler)
    centres = np.random.default_rng(1).normal(size=(k, n_columns))
    centres[-1] = centres[0]  # a tie
    expected = ((Z - centres[:, None]) ** 2).sum(axis=2)
    origin, scale = map(to_host, rows.scaler)
    placed = Centres.of(backend, centres / scale + origin, rows.scaler, dtype)
    for given in (panels, Unpacked(rows.X, rows.scaler)):
        labels, distances, _ = nearest_centres(backend, given, placed)
        np.testing.assert_array_equal(to_host(labels), expected.argmin(axis=0))
        assert_close(distances, expected.min(axis=0), dtype)
        assert_close(centre_distances(backend, given, placed).distances, expected, dtype)


@DTYPES
@pytest.mark.parametrize(("n_rows", "n_columns", "k"), [(300, 3, 17), (130, 2, 40), (33, 60, 150)])
def test_warps_share_the_centres(backend, dtype, n_rows, n_columns, k):
    test_centres(backend, dtype, n_rows, n_columns, k)


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "k", "dtype", "is_weighted"),
    [
        (1, 1, 1, np.float32, False),
        (31, 33, 2, np.float64, True),
        (33, 90, 33, np.float32, False),
        (1100, 3, 70, np.float32, True),
        (700, 5, 9, np.float64, False),
    ],
)
def test_a_gpu_sums_rows_as_it_assigns_them(
    gpu, monkeypatch, n_rows, n_columns, k, dtype, is_weighted
):
    monkeypatch.setattr("gpuml.kernels.distance.kmeans.cuda._MOST_BLOCKS", 2)
    monkeypatch.setattr("gpuml.kernels.distance.kmeans.cuda.items_per_launch", lambda *_: 5)
    backend, random, tally = resolve(gpu), np.random.default_rng(1), None
    rows, Z = scaled_rows(backend, n_rows, n_columns, dtype)
    weights = rows.weights.astype(float) if is_weighted else None
    origin, scale = map(to_host, rows.scaler)
    assigner, centres = Assigner(backend, PanelCache(backend, Unpacked(*rows[:2])), k), Z[:k]
    for _ in range(3):  # At first each centre is a row, whose products cancel.
        placed = Centres.of(backend, centres / scale + origin, rows.scaler, dtype)
        tally = assigner.tally(placed, weights, tally)
        squares = ((Z - centres[:, None]) ** 2).sum(axis=2)
        np.testing.assert_array_equal(to_host(tally.labels), squares.argmin(axis=0))
        assert_close(assigner.distances(), squares.min(axis=0), dtype)
        member = np.eye(k)[squares.argmin(axis=0)].T * (to_host(weights) if is_weighted else 1)
        assert_close(tally.sums.weights, member.sum(axis=1), np.float64)
        assert_close(tally.sums.differences, member @ (Z / scale), np.float64)
        centres = centres + 0.5 * random.normal(size=centres.shape)


@DTYPES
@SHAPES
def test_highest_scores(backend, dtype, n_rows, n_columns, k):
    rows, Z = scaled_rows(backend, n_rows, n_columns, dtype)
    random = np.random.default_rng(1)
    weights, shifts = random.uniform(-1, 1, (k, n_columns)), random.normal(size=k)
    weights[-1], shifts[-1] = weights[0], shifts[0]  # a tie
    functions = Centres.of_functions(backend, weights, shifts, dtype)
    found = highest_scores(backend, Unpacked(rows.X, rows.scaler), functions)
    np.testing.assert_array_equal(to_host(found), (Z @ weights.T + shifts).argmax(axis=1))
    for bad in (np.nan, np.inf, -np.finfo(dtype).max / 8) if n_rows else ():
        rows.X[n_rows // 2, -1] = bad
        assert highest_scores(backend, Unpacked(rows.X, rows.scaler), functions) is None


@pytest.mark.parametrize(("k", "n_columns"), [(1, 1), (31, 33), (33, 31), (7, 5000)])
def test_moves_of_centres(backend, k, n_columns):
    random = np.random.default_rng(0)
    (centres, differences), anchor = (
        random.normal(size=(2, k, n_columns)),
        random.normal(size=n_columns),
    )
    weights = random.uniform(1, 2, k) * (np.arange(k) % 4 != 1)
    means, held = centres.copy(), weights > 0
    means[held] = anchor + differences[held] / weights[held, None]
    (moves,) = read_back(
        backend, [move_centres(backend, centres, weights, differences, anchor, 0.01)]
    )
    assert_close(moves.means, means, np.float64)
    max_shift = (np.abs(means - centres) - 0.01 * np.abs(centres - anchor)).max()
    assert moves[1:] == pytest.approx((max_shift, ((means - centres) ** 2).sum(), (~held).sum()))


@DTYPES
def test_near_centres_are_told_apart_far_from_the_origin(backend, dtype):
    random, far = np.random.default_rng(0), 0.01 / np.finfo(dtype).eps
    X = (random.normal(size=(70, 3)) + far).astype(dtype)
    scaler = AffineScaler(np.zeros(3), np.ones(3)).on(backend)
    panels = pack_rows(backend, backend.asarray(X), scaler)
    centres = Centres.of(backend, X[:7], scaler, dtype)
    labels, distances, _ = nearest_centres(backend, panels, centres)
    expected = ((X.astype(float) - X[:7, None]) ** 2).sum(axis=2)
    np.testing.assert_array_equal(to_host(labels), expected.argmin(axis=0))
    assert_close(distances, expected.min(axis=0), dtype)


@pytest.mark.parametrize("n", [1, 31, 33, 130])
def test_factors(backend, n):
    roots = np.random.default_rng(0).normal(size=(3, n, 2 * n))
    matrices = roots @ roots.transpose(0, 2, 1)
    values, vectors = map(to_host, eigen_pairs(backend, backend.asarray(matrices)))
    assert_close(vectors * values[:, None] @ vectors.mT, matrices, np.float64)
    matrices[1, -1, -1], matrices[2, 0, 0] = 0, np.nan
    factors, is_definite = inverse_factors(backend, backend.asarray(matrices))
    assert to_host(is_definite).tolist() == [1, 0, 0]
    assert_close(factors[0], np.linalg.inv(np.linalg.cholesky(matrices[0])).T, np.float64)
    assert inverse_factors(backend, backend.asarray(matrices[:0]))[0].shape == (0, n, n)


@DTYPES
@SHAPES
@pytest.mark.parametrize("is_full", [False, True])
def test_mixture(backend, dtype, n_rows, n_columns, k, is_full):
    rows, Z = scaled_rows(backend, n_rows, n_columns, dtype)
    random = np.random.default_rng(1)
    means = random.normal(size=(k, n_columns)).astype(dtype)
    matrices = np.triu(random.normal(size=(k, n_columns, n_columns))) / np.sqrt(n_columns) / 2
    matrices = np.where(np.eye(n_columns), np.abs(matrices) + 0.01, matrices)
    matrices = matrices if is_full else matrices * np.eye(n_columns)
    whiteners = matrices if is_full else matrices.diagonal(axis1=1, axis2=2)
    priors = random.random(k) * (np.arange(k) != 2)
    with np.errstate(divide="ignore"):
        offsets = np.log(priors * np.linalg.det(matrices / np.sqrt(2 * np.pi)))
    joints = offsets[:, None] - (((Z - means[:, None]) @ matrices) ** 2).sum(axis=2) / 2
    log_densities = logsumexp(joints, axis=0)
    responsibilities, weights = np.exp(joints - log_densities), to_host(rows.weights).astype(float)

    components = mixture.components_of(backend, priors, means, whiteners, dtype)
    panels = PanelCache(backend, Unpacked(rows.X, rows.scaler))
    found = mixture.posterior(backend, Unpacked(rows.X, rows.scaler), components)
    assert_close(np.exp(to_host(found.log_responsibilities)), responsibilities, dtype)
    assert_close(found.log_densities, log_densities, dtype)
    np.testing.assert_array_equal(to_host(found.best), joints.argmax(axis=0))

    def given(membership):
        return mixture.given_moments(backend, rows, membership, components.means, is_full=is_full)

    is_best = joints.argmax(axis=0) == np.arange(k)[:, None]
    fused = mixture.expected_moments(backend, rows, panels, components)
    assert_close(fused.log_likelihood, weights @ log_densities, dtype)
    soft = given(backend.contiguous(responsibilities, dtype))
    again = mixture.expected_moments(backend, rows, panels, components)  # A CPU now packs them.
    for own, theirs in zip(again, fused, strict=True):
        np.testing.assert_array_equal(to_host(own), to_host(theirs))
    for moments, member in (
        (fused, responsibilities),
        (soft, responsibilities),
        (given(found.best), is_best),
    ):
        expected = moments_of(Z, member * weights, means, is_full)
        for actual, wanted in zip(moments[:3], expected, strict=True):
            keep = np.tril if wanted.ndim == 3 else np.asarray
            assert_close(keep(to_host(actual)), keep(wanted), dtype)


@DTYPES
@pytest.mark.parametrize(("k", "n_columns"), [(1, 1), (31, 33), (33, 31), (3, 70), (140, 2)])
@pytest.mark.parametrize("is_full", [False, True])
def test_estimates(backend, dtype, k, n_columns, is_full):
    random = np.random.default_rng(0)
    Z, anchors = random.normal(size=(20, n_columns)), random.normal(size=(k, n_columns))
    weights, anchors = random.random((k, 20)) * (np.arange(k) != 2)[:, None], anchors.astype(dtype)
    masses, differences, products = moments_of(Z, weights, anchors, is_full)
    found = estimate(
        backend, masses, differences, np.tril(products) if is_full else products, anchors
    )
    means, covariances = anchors.astype(float), np.zeros(products.shape)
    for at in np.flatnonzero(masses):
        full = np.atleast_2d(np.cov(Z.T, aweights=weights[at], ddof=0))
        means[at] = np.average(Z, 0, weights[at])
        covariances[at] = full if is_full else full.diagonal()
    expected = masses / masses.sum(), means, covariances, [masses.sum()]
    for actual, wanted in zip(found, expected, strict=True):
        assert_close(actual, wanted, np.float64)
    assert to_host(found.weights).min() > 0


@pytest.mark.parametrize(
    "settings",
    [
        {"cuda._BLOCKS_WANTED": 1, "cuda.plan_for": lambda *shape: None},
        {"cuda._MOST_CELLS": 1024, "cuda.plan_for": lambda *shape: None},
        {"cuda_fused._BLOCKS_WANTED": 1},
        {
            "cuda_fused._BLOCKS_WANTED": 1,
            "cuda_fused._TILES_PER_TURN": 1,
            "cuda_fused._MOST_TURNS": 2,
        },
        {"cuda_fused.most_shared_bytes": lambda backend: 0},
    ],
    ids=["slabs", "chunks", "tiles", "launches", "whiteners in global memory"],
)
def test_each_way_in_which_a_gpu_cuts_the_work(gpu, monkeypatch, settings):
    monkeypatch.setattr(cuda, "plan_for", cuda.plan_for.__wrapped__)
    for name, value in settings.items():
        monkeypatch.setattr(f"gpuml.kernels.gaussian.em.{name}", value)
    test_mixture(resolve(gpu), np.float32, 1100, 9, 3, True)


@pytest.mark.parametrize(
    ("n_columns", "k", "is_full"), [(32, 16, True), (2, 70, True), (9, 40, False), (130, 2, False)]
)
def test_mixtures_that_fill_a_block_or_exceed_it(gpu, n_columns, k, is_full):
    test_mixture(resolve(gpu), np.float32, 140, n_columns, k, is_full)


@pytest.mark.parametrize("is_full", [False, True])
def test_cpu_tasks_add_up(is_full):
    test_mixture(Backend(np, None, 3), np.float64, 30_000, 7, 9, is_full)
    test_group_sums(Backend(np, None, 3), np.float32, 30_000, 70, 9, is_full)


@DTYPES
@pytest.mark.parametrize("n_columns", [20, 139])
def test_elkan_bounds_find_what_a_fresh_search_does(backend, dtype, n_columns):
    random = np.random.default_rng(0)
    X = random.integers(0, 6, (330, 4)) @ random.integers(-2, 3, (4, n_columns))  # with ties
    scaler = AffineScaler(np.full(n_columns, 2.0), np.full(n_columns, 0.25)).on(backend)
    rows, Z = Unpacked(backend.asarray(X, dtype), scaler), (X - 2) / 4
    assigner, centres = Assigner(backend, PanelCache(backend, rows), 35), Z[:35]
    for size in (0, 0.5, 0.1, 0.02, 0.02, 0, 0.1):
        centres = centres + size * random.normal(size=(35, 35)) @ (Z[:35] - Z.mean(axis=0)) / 6
        centres[7] = centres[3] if size == 0 else centres[7]
        placed = Centres.of(backend, 4 * centres + 2, scaler, dtype)
        fresh = nearest_centres(backend, rows, placed)
        np.testing.assert_array_equal(to_host(assigner.nearest(placed)), to_host(fresh.labels))
        expected = ((Z - centres[:, None]) ** 2).sum(axis=2).min(axis=0)
        assert_close(assigner.distances(), expected, dtype)


def test_gpu_halves_a_large_matrix_and_loses_no_accuracy(gpu, monkeypatch):
    monkeypatch.setattr("gpuml.kernels.gaussian.cholesky.cuda._LARGEST_FOR_A_BLOCK", 9)
    backend, roots = resolve(gpu), np.random.default_rng(0).normal(size=(35, 6))
    test_factors(backend, 33)
    matrix = roots @ roots.T + 1e-11 * np.eye(35)
    factors, is_definite = map(to_host, inverse_factors(backend, backend.asarray(matrix[None])))
    assert is_definite[0]
    np.testing.assert_allclose(factors[0].T @ matrix @ factors[0], np.eye(35), atol=2e-3)


def test_subnormal_rows_are_not_taken_for_zero(backend):
    levels = np.random.default_rng(0).integers(-900, 900, (40, 3))
    X, Z = backend.asarray(np.ldexp(levels, -140).astype(np.float32)), np.ldexp(levels - 7, -20)
    scaler = AffineScaler(np.full(3, np.ldexp(7, -140)), np.full(3, 2.0**120)).on(backend)
    labels, ones = backend.xp.zeros(40, np.int32), backend.xp.ones(40, np.float32)
    assert_close(pack_rows(backend, X, scaler).values[0, :, :8].T, Z[:8], np.float32)
    sums = sum_groups(backend, X, labels, 1, None, scaler.centre)
    assert_close(sums.differences[0] * 2.0**120, Z.sum(axis=0), np.float64)
    rows, anchors = mixture.Rows(X, scaler, ones), backend.xp.zeros((1, 3), np.float32)
    moments = mixture.given_moments(backend, rows, labels, anchors, is_full=False)
    assert_close(moments.products[0], (Z**2).sum(axis=0), np.float32)
