from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuml
from gpuml import VariationalPCA
from gpuml.runtime.backend import Backend, gpu_holding, resolve, to_host

FIXTURES = Path(__file__).parents[2] / "files" / "versions"


def low_rank(n_rows=120, n_columns=20, rank=3, noise=0.1, seed=0):
    """Noisy rows, and the rows without their noise."""
    random = np.random.default_rng(seed)
    truth = random.normal(size=(n_rows, rank)) @ random.normal(size=(rank, n_columns))
    return truth + random.normal(0, noise, truth.shape), truth


def with_missing(X, share=0.3):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


@pytest.mark.parametrize(
    "case",
    [(200, 20, 3, 0.1), (50, 300, 5, 1), (1000, 10, 7, 0.01), (90, 90, 20, 0.5), (99, 9, 0, 1)],
)
def test_finds_the_true_rank_and_noise(case):
    for seed in range(20):
        model = VariationalPCA().fit(low_rank(*case, seed)[0])
        assert (model.effective_rank_, model.n_components_) == (case[2], max(case[2], 1))
        assert np.sqrt(model.noise_variance_) == pytest.approx(case[3], rel=0.1)


@pytest.mark.parametrize("shape", [(120, 20), (20, 120)])
@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("f8", 1e-90, 0), ("f8", 1e90, 1e92), ("f8", 1, 1e9), ("f4", 1e-25, 0), ("f4", 1, 1e4)],
)
def test_units_and_offsets_change_nothing(device, shape, dtype, scale, offset):
    X, _ = low_rank(*shape)
    plain, moved = VariationalPCA().fit(X), (X * scale + offset).astype(dtype)
    model = VariationalPCA().fit(moved)
    assert_allclose(model.components_ / scale, plain.components_, atol=1e-3)
    assert_allclose(model.transform(moved), plain.transform(X), atol=5e-3)
    assert model.noise_variance_ / scale**2 == pytest.approx(plain.noise_variance_, rel=1e-3)


def test_an_offset_does_not_turn_the_axis(device):
    model = VariationalPCA(1).fit(np.float32([[49999, 50001], [50001, 49999]] * 50))
    axis = model.components_[0] / np.linalg.norm(model.components_[0])
    assert_allclose(axis * np.sign(axis[0]), [0.7071, -0.7071], atol=1e-4)
    assert model.explained_variance_[0] == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize("shape", [(3000, 400), (400, 3000)])
@pytest.mark.parametrize("noise", [1, 1e-4])
def test_large_float32_data_agrees_with_plain_pca(shape, noise):
    X = (low_rank(*shape, rank=6, noise=noise)[0] + 5).astype("f4")
    model, plain = VariationalPCA(8).fit(X), PCA(6, svd_solver="full").fit(X.astype("f8"))
    axes = model.components_[:6] / np.sqrt(model.explained_variance_[:6, None])
    assert_allclose(np.abs((axes * plain.components_).sum(axis=1)), 1, atol=1e-4)
    assert_allclose(model.explained_variance_ratio_[:6], plain.explained_variance_ratio_, rtol=0.03)
    assert np.sqrt(model.noise_variance_) == pytest.approx(noise, rel=0.01)
    assert not model.components_[6:].any()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_data_without_noise_or_without_spread(device, dtype):
    X = low_rank(noise=0)[0].astype(dtype)
    model = VariationalPCA().fit(X)
    assert model.effective_rank_ == 3
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-5)
    same = np.full((6, 4), 0.1, dtype)
    for rows in (same, with_missing(same)):
        assert_allclose(VariationalPCA(2).fit(rows).impute(with_missing(same)), same, rtol=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"n_components": 3, "weight_prior_var": 1, "mean_prior_var": np.eye(20), "noise_std": 0.1},
    ],
)
def test_fills_missing_cells(device, settings):
    X, truth = low_rank()
    rows = with_missing(X)
    model = VariationalPCA(**settings).fit(rows)
    filled, missing = model.impute(rows), np.isnan(rows)
    assert model.effective_rank_ == 3
    assert np.sqrt(model.noise_variance_) == pytest.approx(0.1, rel=0.1)
    assert np.sqrt(np.mean((filled - truth)[missing] ** 2)) < 0.08
    assert_array_equal(filled[~missing], rows[~missing])
    assert model.n_iter_ > 5
    assert np.diff(model.lower_bounds_).min() > 0


NULLS = {
    "constant": (lambda X: np.c_[X, np.ones(len(X))], 3),
    "constants": (lambda X: np.c_[X, np.full((len(X), 30), 0.1)], 3),
    "centred": (lambda X: X - X.mean(axis=1, keepdims=True), 3),
    # These two repeat noise, which is then shared between columns as a component is.
    "duplicate": (lambda X: np.c_[X, X[:, 0]], 4),
    "total": (lambda X: np.c_[X, X.sum(axis=1)], 4),
}


@pytest.mark.parametrize("kind", NULLS)
@pytest.mark.parametrize("share", [0, 0.001, 0.2])
def test_null_directions_do_not_set_the_noise(device, kind, share):
    change, most = NULLS[kind]
    model = VariationalPCA().fit(with_missing(change(low_rank(500)[0]), share))
    assert 3 <= model.effective_rank_ <= most
    assert model.noise_variance_ == pytest.approx(0.01, rel=0.15)
    assert np.diff(model.lower_bounds_).min(initial=0) > -1e-7


def test_a_constant_beside_few_columns_does_not_set_the_noise(device):
    X = load_iris().data
    plain, model = VariationalPCA().fit(X), VariationalPCA().fit(np.c_[X, np.ones(len(X))])
    assert model.effective_rank_ == plain.effective_rank_
    assert model.noise_variance_ == pytest.approx(plain.noise_variance_)


def test_the_blank_pixels_of_digits_do_not_set_the_noise():
    X = load_digits().data
    expected = VariationalPCA().fit(X[:, X.any(axis=0)]).noise_variance_
    assert VariationalPCA().fit(X).noise_variance_ == pytest.approx(expected)
    X[3, 20] = np.nan
    model = VariationalPCA().fit(X)
    assert model.noise_variance_ == pytest.approx(expected, rel=0.05)
    assert model.n_iter_ < 100


@pytest.mark.parametrize("case", [(99, 3, 2), (500, 20, 15), (300, 100, 30), (40, 200, 8)])
def test_low_rank_without_noise_keeps_its_rank(case):
    for seed in range(10):
        X = low_rank(*case, 0, seed)[0]
        for rows in (X, np.c_[X, np.ones(len(X))]):
            assert VariationalPCA().fit(rows).effective_rank_ == case[2]


def test_one_missing_cell_gives_nearly_the_bound_of_complete_data():
    X, _ = low_rank()
    whole = VariationalPCA().fit(X)
    X[5, 5] = np.nan
    model = VariationalPCA(tol=1e-9).fit(X)
    assert model.lower_bound_ == pytest.approx(whole.lower_bound_, abs=3)
    assert_allclose(model.components_, whole.components_, atol=0.01)


@pytest.mark.parametrize("shape", [(60, 12), (12, 60)])
@pytest.mark.parametrize("share", [0, 0.1])
def test_chunks_change_nothing(device, monkeypatch, shape, share):
    X = with_missing(low_rank(*shape)[0], share)
    whole = VariationalPCA().fit(X)
    expected = whole.inverse_transform(whole.transform(X))
    monkeypatch.setattr(Backend, "memory_budget", lambda self: 4000)
    model = VariationalPCA().fit(X)
    assert_allclose(model.inverse_transform(model.transform(X)), expected, atol=1e-7)


def test_device_arrays_stay_there(gpu):
    X = resolve(gpu).asarray(with_missing(low_rank()[0]))
    model = VariationalPCA().fit(X)
    results = *model.transform(X, True), model.impute(X), model.inverse_transform(X[:0, :3])
    assert all(gpu_holding(result) == 0 for result in results)
    on_cpu = VariationalPCA(device="cpu").fit(to_host(X))
    assert_allclose(model.components_, on_cpu.components_, atol=1e-8)


@pytest.mark.parametrize("share", [0, 0.2])
def test_an_iteration_reads_back_a_few_numbers(emulated, share):
    X = emulated.cupy.asarray(with_missing(low_rank(600)[0], share))
    emulated.counters.reset()
    model = VariationalPCA().fit(X)
    assert emulated.counters.synchronisations <= (2 * model.n_iter_ + 16 if share else 12)
    assert emulated.counters.bytes_to_host < X.nbytes / 10


def test_tables_keep_their_names():
    frame = pd.DataFrame(low_rank(n_columns=6, rank=2)[0], columns=list("abcdef"))
    model = VariationalPCA().set_output(transform="pandas").fit(frame)
    assert model.transform(frame[list("fedcba")]).equals(model.transform(frame))
    assert list(model.transform(frame)) == ["variationalpca0", "variationalpca1"]


@pytest.mark.parametrize(
    ("shape", "rank", "share"),
    [
        ((200, 50), 45, 0),
        ((50, 200), 45, 0),
        ((200, 50), 49, 0),
        ((100, 100), 80, 0),
        ((200, 50), 38, 0),
        ((200, 50), 45, 0.02),
        ((200, 50), 38, 0.1),  # No row is complete.
        ((50, 200), 40, 0.05),
    ],
)
def test_finds_a_high_rank_above_a_clear_noise_floor(shape, rank, share):
    model = VariationalPCA().fit(with_missing(low_rank(*shape, rank, 0.01)[0], share))
    assert model.effective_rank_ == rank
    assert np.sqrt(model.noise_variance_) == pytest.approx(0.01, rel=0.15)


@pytest.mark.parametrize("case", [(200, 50, 45), (50, 200, 40), (1000, 50, 45)])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_finds_a_high_rank_without_noise_or_without_a_sharp_step(case, noise):
    for seed in range(3):
        model = VariationalPCA().fit(low_rank(*case, noise, seed)[0])
        assert model.effective_rank_ == case[2]
        assert np.sqrt(model.noise_variance_) == pytest.approx(noise, rel=0.1, abs=1e-5)


def test_several_derived_columns_are_not_taken_for_low_rank_without_noise(device):
    X = np.random.default_rng(0).normal(0, np.linspace(1, 2, 40), (300, 40))
    for extra in (X[:, :4], X.reshape(-1, 4, 10).sum(2), np.c_[X.sum(1), X[:, 9:].sum(1), X[:, 0]]):
        rows = np.c_[X, extra]
        assert VariationalPCA().fit(rows / rows.std(axis=0)).effective_rank_ < 10
    assert VariationalPCA().fit(np.c_[X, X[:, :4]].T).effective_rank_ < 25
    assert VariationalPCA().fit(low_rank(40, 90, 35, 0)[0]).effective_rank_ == 35


def test_a_noise_floor_is_found_without_complete_rows_on_any_device(device):
    X = with_missing(low_rank(60, 20, 15, 0.01)[0], 0.07)
    assert VariationalPCA(tol=1e-3).fit(X).effective_rank_ == 15


def test_few_cells_are_not_given_a_noise_floor_that_they_lack():
    for seed in range(6):
        X = with_missing(low_rank(30, 19, 5, 0.1, seed)[0], 0.25)
        assert VariationalPCA(tol=1e-4).fit(X).effective_rank_ == 5


def test_a_high_rank_is_found_beside_null_directions_and_under_a_cap(device):
    X, _ = low_rank(200, 50, 45, 0.01)
    for extra in (np.ones(200), X[:, 0]):
        assert VariationalPCA().fit(np.c_[X, extra]).effective_rank_ == 45
    for count in (30, 45, 47):
        assert VariationalPCA(count).fit(X).effective_rank_ == min(count, 45)


def test_a_rounded_total_does_not_set_the_noise(device):
    X, _ = low_rank(500)
    model = VariationalPCA().fit(np.c_[X, X.sum(axis=1).round(3)])
    assert model.noise_variance_ == pytest.approx(0.01, rel=0.05)
    smooth = np.random.default_rng(0).normal(1e4, np.geomspace(1, 10, 20), (2000, 20)).astype("f4")
    plain, wider = (VariationalPCA().fit(rows) for rows in (smooth, np.c_[smooth, smooth.sum(1)]))
    assert wider.noise_variance_ == pytest.approx(plain.noise_variance_, rel=0.1)


def test_a_fit_cut_short_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        assert not VariationalPCA(max_iter=3).fit(with_missing(low_rank()[0])).converged_


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({"n_components": 3}, np.eye(2), "cannot exceed"),
        ({"noise_std": 0}, np.eye(2), "noise_std"),
        ({"weight_prior_var": [[1, 2], [2, 1]]}, np.eye(2), "positive definite"),
        ({"mean_prior_var": np.eye(3)}, np.eye(2), "2 x 2"),
        ({}, [[1, np.inf], [2, 3]], "column 1 contains infinity .* row 0"),
        ({}, [[1, np.nan], [2, np.nan]], "column 1 is missing"),
        ({}, np.eye(2) * 1e200, "Rescale"),
        ({}, np.eye(2) * 1e-200, "Rescale"),
        ({}, pd.DataFrame({"town": ["Oslo", "Bern"]}), "'town' holds categories"),
    ],
)
def test_bad_input_is_named(device, settings, X, message):
    with pytest.raises(ValueError, match=message):
        VariationalPCA(**settings).fit(X)


@pytest.mark.parametrize("method", ["transform", "impute"])
def test_infinity_in_new_rows_is_named(device, method):
    X, _ = low_rank()
    model = VariationalPCA().fit(X)
    X[7, 2] = np.inf
    with pytest.raises(ValueError, match=r"column 2 contains infinity .* row 7"):
        getattr(model, method)(X)


def test_saving_and_loading(tmp_path):
    X = with_missing(low_rank()[0])
    model = VariationalPCA(3, weight_prior_var=np.diag([1.0, 2, 3])).fit(X)
    gpuml.save(model, tmp_path / "pca")
    assert_array_equal(gpuml.load(tmp_path / "pca").impute(X), model.impute(X))
    model.mean_ = model.mean_[:-1]
    with pytest.raises(ValueError, match="mean_"):
        gpuml.save(model, tmp_path / "pca")


def test_a_file_of_version_1_loads(device):
    model = gpuml.load(FIXTURES / "1-variational-pca.gpuml")  # fitted on t * [1, 2, -1] + [0, 0, 5]
    assert_allclose(model.impute([[4, np.nan, np.nan]]), [[4, 8, 1]], atol=1e-6)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([VariationalPCA(), VariationalPCA(2, 0.5, 1.0, 10.0)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("shape", [(100, 60), (100, 100), (500, 50)])
def test_a_high_rank_whose_weakest_components_reach_the_noise(shape):
    random = np.random.default_rng(0)
    clean = random.normal(size=(shape[0], 45)) @ random.normal(size=(45, shape[1]))
    X = clean + random.normal(0, 0.6, shape)
    model = gpuml.VariationalPCA().fit(X)
    assert 42 <= model.effective_rank_ <= 45
    assert model.noise_variance_**0.5 == pytest.approx(0.6, 0.1)
    assert np.square(model.inverse_transform(model.transform(X)) - clean).mean() < 0.6**2
