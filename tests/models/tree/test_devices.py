"""One seed gives one forest, whatever runs it; and the GPU path stays on the GPU."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes

import gpuml
from gpuml import RandomForestClassifier, RandomForestRegressor
from gpuml.kernels.trees.grow import cpu as grower
from gpuml.runtime.backend import gpu_holding, resolve, to_host
from tests.support import trees
from tests.support.requirements import data_file

X, SIGNAL = trees.awkward_table(500)


def assert_devices_agree(gpu, data, **options):
    kind = RandomForestRegressor if data.task == "regression" else RandomForestClassifier
    on_cpu, on_gpu = (
        kind(3, oob_importance=True, random_state=7, device=name, **options).fit(data)
        for name in ("cpu", gpu)
    )
    trees.assert_same_forest(on_cpu.forest_, on_gpu.forest_)
    assert on_cpu.oob_error_ == on_gpu.oob_error_
    assert np.array_equal(on_cpu.oob_importances_, on_gpu.oob_importances_)
    assert np.array_equal(on_cpu.predict(data), on_gpu.predict(data))


@pytest.mark.filterwarnings("ignore:Every tree drew")
@pytest.mark.parametrize("load", [load_breast_cancer, load_diabetes])
def test_devices_agree_on_bundled_data(gpu, load):
    X, y = load(return_X_y=True)
    assert_devices_agree(gpu, gpuml.TrainData(X, y, weights=1 + np.arange(len(y)) % 7 / 3))


@pytest.mark.filterwarnings("ignore:Every tree drew")
@pytest.mark.parametrize(
    ("name", "target", "options"),
    [
        ("letter-recognition.data", 0, {"max_depth": 9}),
        ("adult.data", -1, {"max_depth": 9, "class_weight": "balanced_subsample"}),
        ("adult.data", 6, {"max_depth": 3, "criterion": "entropy", "voting": "hard"}),
        ("agaricus-lepiota.data", 0, {}),
        ("house-votes-84.data", 0, {}),
        ("spambase.data", -1, {"criterion": "entropy"}),
        ("automobile.data", -1, {}),
        ("abalone.data", -1, {"min_samples_leaf": 5}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*with no target")
def test_devices_agree_on_public_data(gpu, name, target, options):
    assert_devices_agree(gpu, gpuml.TrainData.from_file(data_file(name), target), **options)


def test_thread_count_changes_nothing():
    first, second = (
        RandomForestRegressor(7, n_jobs=n, random_state=0).fit(X, SIGNAL) for n in (1, 5)
    )
    trees.assert_same_forest(first.forest_, second.forest_)
    many = np.tile(X, (20, 1))
    assert np.array_equal(first.predict(many), second.predict(many))


def test_a_small_card_changes_nothing(emulated, monkeypatch):
    model = RandomForestRegressor(30, max_depth=3, oob_score=True, random_state=0).fit(X, SIGNAL)
    expected = model.forest_, model.oob_prediction_, model.predict(X)
    monkeypatch.setattr(emulated.card, "free_bytes", 24_000)
    trees.assert_same_forest(model.fit(X, SIGNAL).forest_, expected[0])
    assert np.array_equal(model.oob_prediction_, expected[1])
    assert np.array_equal(model.predict(X), expected[2])


class ForeignTensor:
    """Like PyTorch's or JAX's, it offers its memory only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("wrap", [lambda array: array, ForeignTensor])
@pytest.mark.parametrize("computes_on", ["cpu", "cuda"])
def test_device_input_gives_device_output(gpu, wrap, computes_on):
    backend, y = resolve(gpu), trees.as_classes(SIGNAL, 3) * 10
    options = {"max_depth": 3, "categorical_features": [1], "random_state": 0}
    expected = RandomForestClassifier(3, device="cpu", **options).fit(X, y, y + 1)
    inputs = [wrap(backend.asarray(np.asfortranarray(part))) for part in (X, y, y + 1)]
    model = RandomForestClassifier(3, device=computes_on, **options).fit(*inputs)
    for method in ("predict", "predict_proba", "predict_log_proba", "apply"):
        result = getattr(model, method)(inputs[0])
        assert gpu_holding(result) == 0
        np.testing.assert_allclose(to_host(result), getattr(expected, method)(X))
    assert isinstance(model.classes_, np.ndarray)
    assert isinstance(model.predict(X), np.ndarray)
    assert model.score(*inputs) == expected.score(X, y, y + 1)
    assert model.fit(inputs[0], y.astype(str)).predict(inputs[0]).dtype.kind == "U"


def test_the_gpu_path_reads_back_one_count_per_level_and_no_rows(emulated):
    counters, cupy = emulated.counters, emulated.cupy
    rows = cupy.asarray(np.tile(X, (8, 1)))
    y = cupy.asarray(np.tile(SIGNAL > 0, 8))
    counters.reset()
    model = RandomForestClassifier(8, max_depth=5, random_state=0).fit(rows, y)
    assert counters.synchronisations <= 5 + 12
    assert counters.launches <= 6 * 6 + 95
    assert counters.bytes_to_host < rows.nbytes / 5
    model.predict(rows)
    counters.reset()
    model.predict(rows)
    assert counters.synchronisations == 1
    assert counters.launches <= 8
    assert counters.bytes_to_device <= model.classes_.nbytes


def test_device_copies_are_not_pickled(device):
    model = RandomForestRegressor(2, max_depth=3, random_state=0).fit(X, SIGNAL)
    before = pickle.dumps(model)
    expected = model.predict(X)
    assert pickle.dumps(model) == before
    assert np.array_equal(pickle.loads(before).predict(X), expected)


def fit_and_predict(_=None):
    model = RandomForestRegressor(8, random_state=0, device="cpu").fit(X, SIGNAL)
    return model.predict(np.tile(X, (9, 1))).tolist()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_several_threads_and_forked_children_can_call():
    expected = fit_and_predict()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fit_and_predict, range(8))) == [expected] * 8
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fit_and_predict).get(120) == expected


def test_ctrl_c_ends_a_long_fit_and_keeps_the_earlier_model():
    model = RandomForestRegressor(2, random_state=0).fit(X, SIGNAL)
    expected = model.predict(X)
    rows = np.random.default_rng(0).normal(size=(200_000, 7))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(n_estimators=2000, min_samples_leaf=50).fit(rows, rows[:, 0] % 0.01)
    signal.signal(signal.SIGINT, previous)
    assert time.monotonic() - started < 20  # The whole fit takes minutes.
    assert np.array_equal(model.predict(X), expected)


def test_ctrl_c_is_heard_while_a_small_tree_searches_subsets(monkeypatch):
    """Its rows are few, but all its nodes would take minutes."""
    random, ended = np.random.default_rng(0), threading.Event()
    rows, y = random.integers(16, size=(20_000, 40)), random.integers(60, size=20_000)
    model = gpuml.DecisionTreeClassifier(
        categorical_features=range(40), max_categories=16, n_jobs=1, device="cpu"
    ).fit(rows[:4], y[:4])

    def interrupted(*arguments, run=grower.run_jobs):
        assert threading.current_thread() is not threading.main_thread()
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        run(*arguments)
        ended.set()

    monkeypatch.setattr(grower, "run_jobs", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(rows, y)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert ended.wait(20)


def test_verbose_shows_progress(device, capsys):
    RandomForestRegressor(4, max_depth=2, verbose=True).fit(X, SIGNAL)
    assert "4/4" in capsys.readouterr().err


def test_permutation_importances_have_a_bar_of_their_own(capsys):
    quiet, verbose = (
        RandomForestRegressor(30, max_depth=2, oob_importance=True, random_state=0, verbose=shown)
        for shown in (0, 1)
    )
    importances = quiet.fit(X, SIGNAL).oob_importances_
    assert np.array_equal(verbose.fit(X, SIGNAL).oob_importances_, importances)
    assert capsys.readouterr().err.count(" 0/30") == 2
